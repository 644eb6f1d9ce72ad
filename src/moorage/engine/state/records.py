"""The engine's records of pods, jobs, queues and allocations. `JobCache` and `QueueTree` maintain them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import Enum, IntEnum, auto
from fractions import Fraction

from msgspec import Struct

from moorage.engine.state.shapes import Amount, Charge, Shape
from moorage.engine.state.totals import Totals, add, gpu_cost, less
from moorage.model.dra import ClaimChoice
from moorage.model.gpus import GPU
from moorage.model.groups import Dialect, Group
from moorage.model.node_access import NodeAccess
from moorage.model.numa import ZoneAmounts
from moorage.model.queues import Queue, ShareBy
from moorage.model.reasons import PendingStatus
from moorage.model.reservations import Reservation
from moorage.model.storage import VolumeChoice
from moorage.model.tasks import BoundAs, Task


class AllocationStatus(Enum):
    ASSUMED = auto()  # placed by us, in a trial or for real, and not yet seen bound
    BOUND = auto()
    TERMINATING = auto()  # deleted, or being evicted
    NOMINATED = auto()  # kept for a pod that waits for its victims to terminate; may overlap their resources
    RESERVED = auto()  # a placeholder, of a reservation or for a leader's follower


# Reading a member off an Enum costs as much as a call, and placing one pod would do it a dozen times.
ASSUMED, BOUND, TERMINATING, NOMINATED, RESERVED = AllocationStatus


class DeviceUse(Struct, frozen=True, gc=False):
    """The devices that a pod has through DRA."""

    claims: tuple[ClaimChoice, ...]
    paid: tuple[str, ...]  # the shared claims that its queue pays for
    requested_cards: int  # how many of the GPUs that its shape asks for are among these devices
    gpus: float  # what it pays for on its own node, partitions as fractions


class Allocation(Struct, frozen=True, eq=False):
    """One pod's resources on one node. The pod must not change while this is allocated in the `Cluster`."""

    pod: PodInfo
    row: int  # the node's index in the node table
    charge: Charge  # what the pod's queue pays, with any GPU share as a fraction of a GPU
    status: AllocationStatus = AllocationStatus.ASSUMED
    cards: tuple[str, ...] = ()
    zones: ZoneAmounts | None = None
    volumes: tuple[VolumeChoice, ...] = ()
    devices: DeviceUse | None = None


class PodInfo(Struct, eq=False):
    """A pod (`task`), plus scheduling state and the values that it inherits from its group and queue."""

    task: Task
    shape: Shape
    job: JobInfo
    demand: Charge = ()  # what its queue would pay, estimated where that depends on the card
    allocation: Allocation | None = None
    preemptible: bool = False  # the pod opted in; `Protections` may still forbid its eviction
    revocable: bool = False
    run_time: float | None = None
    wanted: bool = False  # `demand` is counted in its queue's
    avoided: frozenset[str] = frozenset()  # the nodes where its bind has just failed
    calm_wait_since: float = math.inf  # since when the nominated pod has waited for calm NUMA zones
    published: PendingStatus | None = None  # the status last published for the pod
    in_turn: bool = False  # see `Task.in_turn`; set before the bind records it
    started_in: int = -1  # the step in which its Start may be withdrawn, if it is preemptible
    withdrawn_in: int = -1  # the step in which a Start was withdrawn; it is not withdrawn twice in one

    @property
    def is_pending(self) -> bool:
        """True if the pod is ours to place. A pod that a trial has placed is still pending."""
        return self.job.pending.get(self.task.key) is self

    def start_time(self, now: float) -> float:
        """Return when the pod started, or else when it was bound, or else `now`."""
        task = self.task
        return task.started if task.started is not None else now if task.scheduled is None else task.scheduled

    def end_time(self, now: float) -> float:
        """Return when the pod is expected to end, or infinity if it states no run time."""
        return math.inf if self.run_time is None else self.start_time(now) + self.run_time

    def promised_end(self, now: float) -> float:
        """Return the end time recorded when the pod was backfilled into a hold, or infinity.

        A pod read from a manifest can have no such record, so its stated run time counts instead.
        """
        if self.task.promised_end is not None:
            return self.task.promised_end
        return self.end_time(now) if self.task.from_manifest else math.inf


class JobStage(IntEnum):
    """Orders waiting jobs of equal priority, lowest first."""

    REPAIR = 0  # a running gang that has fallen below its minimum
    MINIMUM = 1  # a job that has yet to start
    EXTRA = 2  # a gang that has its minimum and wants more


MINIMUM = JobStage.MINIMUM


class JobInfo(Struct, eq=False):
    """The unit of scheduling: a gang (the pods of one PodGroup), or a lone pod."""

    key: str
    namespace: str
    is_gang: bool
    group: Group | None = None  # None for a lone pod, and for a gang whose group is missing
    priority: int = 0
    created: float = 0.0
    queue_name: str = ""
    queue: QueueInfo | None = None  # None if its group is missing, or it is not ours to charge
    user: str | None = None  # its namespace or label value, in a queue that has `share_by`
    reservation: Reservation | None = None  # set if the job's pods are a reservation's placeholders
    eligible: bool = False  # only free capacity and queue limits keep its pending pods waiting
    bind_refusal: str | None = None  # why a policy refuses its binds; meanwhile it evicts and holds nothing
    stage: JobStage = JobStage.MINIMUM  # as of when it entered the scheduling queue
    waited_from: float = math.inf  # set while it keeps a hold that it got before it had pods
    revision: int = 0  # incremented when its group or pods change, but not when a pending pod is placed
    deallocations: int = 0  # incremented when one of its pods is deallocated, in a trial too
    deallocated: set[str] | None = None  # the keys of those pods since `GangState.sync`, if it has a state

    # Each by the pod's key.
    pods: dict[str, PodInfo] = {}
    pending: dict[str, PodInfo] = {}  # ours to place; a pod is removed at commit, not in a trial
    allocations: dict[str, Allocation] = {}  # all but the terminating ones; changes in trials too
    succeeded: dict[str, PodInfo] = {}
    has_replicas: bool = False  # a pod of it has had a `Task.replica`
    bound_as: dict[str, BoundAs] = {}  # of a gang's started pods; all have the same queue

    def __repr__(self) -> str:
        """Show only the key, since the default would recurse into every other job and pod."""
        return f"Job({self.key!r})"

    @property
    def order(self) -> tuple[int, float, str]:
        return -self.priority, self.created, self.key

    @property
    def position(self) -> tuple[int, int, float, str]:
        """Sort key of the job among its own user's waiting jobs. `precedes` compares any two of a queue."""
        return -self.priority, self.stage, self.created, self.key

    @property
    def exists(self) -> bool:
        return bool(self.pods) or self.group is not None

    @property
    def is_booking(self) -> bool:
        """True if the job is a reservation with a start time."""
        return self.reservation is not None and self.reservation.start is not None

    def waiting_since(self) -> float:
        """Return when its oldest pending pod was created or, if it has none, the job itself."""
        oldest = min((pod.task.created for pod in self.pending.values()), default=self.created)
        return min(oldest, self.waited_from)


ALLOCATED_TOTALS, TERMINATING_TOTALS, PREEMPTIBLE_TOTALS, DEMAND_TOTALS = range(4)  # indices in `totals`
# By (queue, index in `totals`, charge): how many times to add the charge to the queue and its ancestors.
PendingDeltas = dict[tuple["QueueInfo", int, Charge], int]


class UsageRecord(Struct):
    """The engine's copy of a `QueueUsage`, which `UsageLedger` keeps up to date."""

    used: dict[str, float] = {}
    entitled: dict[str, float] = {}
    by_user: dict[str, dict[str, float]] = {}
    corrections: dict[str, Fraction] = {}  # by resource, the factor on the queue's weight where it is not 1

    def lag(self, resource: str) -> float:
        """Return how many resource-seconds the queue is behind its share; negative if it is ahead."""
        return self.entitled.get(resource, 0.0) - self.used.get(resource, 0.0)


class UserAllocation(Struct):
    """The GPUs and CPUs that one user has in a queue, without terminating pods."""

    total: Totals = {}
    by_job: dict[JobInfo, Totals] = {}


class QueueInfo:
    """A queue and the resource totals of its subtree. Outlives the Queue object while jobs name it."""

    def __init__(self, name: str, number: int, deltas: PendingDeltas, past: UsageRecord) -> None:
        self.name = name
        self.past = past
        self.number = number  # the queue's id in the allocation table
        self.spec = Queue(name, Dialect.IMPLIED)
        self.defined = self.is_kai = False
        self.error: str | None = None
        self.path: tuple[QueueInfo, ...] = (self,)  # up to the root; itself alone if its tree is broken
        self.children: list[QueueInfo] = []
        self.jobs: dict[JobInfo, None] = {}
        self.share_by: ShareBy | None = None  # the nearest on its path
        self.node_access: NodeAccess | None = None  # None: its work may use any node
        self.users: dict[str, UserAllocation] = {}  # those that have something allocated
        self.restricted = False  # some limit or quota on its path can forbid a job
        self.has_rival = False  # it states a quota, and a queue that is not above or below it has one too

        self._totals: tuple[Totals, ...] = ({}, {}, {}, {})
        self._deltas = deltas  # one for the whole tree

        # Converted by `counted`. Read shares through `QueueTree.share`, which refreshes them.
        self.guarantee: Totals = {}  # the more of its own and its children's; shrinks with a cordon
        self.quota: Totals = {}  # at least the guarantee; for a Volcano parent with none, its children's
        self.usable_demand: Totals = {}  # its demand, capped by the limits in its subtree
        self.share: Totals = {}
        self.held: Totals = {}  # what the jobs in its subtree that have a hold wait for

    @property
    def totals(self) -> tuple[Totals, ...]:
        """The four totals, with pending deltas applied. Read the property again after any change."""
        if self._deltas:
            self.flush()
        return self._totals

    @property
    def allocated(self) -> Totals:
        """The charges of all allocations, including the terminating ones."""
        return self.totals[ALLOCATED_TOTALS]

    @property
    def terminating(self) -> Totals:
        return self.totals[TERMINATING_TOTALS]

    @property
    def preemptible(self) -> Totals:
        """The charges of preemptible pods that are not terminating."""
        return self.totals[PREEMPTIBLE_TOTALS]

    @property
    def demand(self) -> Totals:
        """The charges of allocations that are not terminating, and of eligible jobs' pending pods."""
        return self.totals[DEMAND_TOTALS]

    def count(self, which: int, charge: Charge, times: int) -> None:
        """Add `charge` to one of the totals, lazily: a trial that is undone never walks up the tree."""
        key = self, which, charge
        if times := times + self._deltas.pop(key, 0):
            self._deltas[key] = times

    def flush(self) -> None:
        """Apply the pending deltas of all queues."""
        for (queue, which, charge), times in self._deltas.items():
            for level in queue.path:
                add(level._totals[which], charge, times)
        self._deltas.clear()

    def counted(self, amounts: Mapping[str, Amount]) -> Mapping[str, Amount]:
        """Return the amounts as this queue counts them: a KAI queue has one figure for all kinds of GPU."""
        if not self.is_kai or not any(map(gpu_cost, amounts)):
            return amounts
        folded: Totals = {}
        for name, amount in amounts.items():
            cost = gpu_cost(name)
            add(folded, ((GPU, amount * cost) if cost else (name, amount),))
        return folded

    def staying(self) -> Mapping[str, Amount]:
        """Return the queue's usage without its terminating pods, converted by `counted`."""
        allocated, terminating, _, _ = self.totals
        return self.counted(less(allocated, terminating) if terminating else allocated)

    def path_outside(self, other: QueueInfo) -> list[QueueInfo]:
        """Return the queues on this one's path, from itself upwards, that are not on the other's path."""
        return [level for level in self.path if level not in other.path]
