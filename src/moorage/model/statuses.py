"""The statuses and reports that the engine publishes."""

from collections.abc import Mapping
from fractions import Fraction

from moorage.model.groups import Group, GroupPhase
from moorage.model.nodes import Node
from moorage.model.queues import Queue
from moorage.model.reasons import ObjectWarning, PendingStatus
from moorage.model.reservations import Reservation, ReservationPhase
from moorage.model.tasks import Task
from moorage.model.usage import QueueUsage
from moorage.model.value import Value
from moorage.resources import Resources


class PendingPod(Value, frozen=True):
    task: Task
    pending_status: PendingStatus
    job: str  # its group's key, or its own
    queue: str


class GroupStatus(Value, frozen=True):
    group: Group
    queue: str
    phase: GroupPhase
    pods: int
    our_pods: int  # how many of `pods` this scheduler places
    waiting: int
    bound: int  # excludes finished and terminating pods
    running: int
    succeeded: int
    failed: int
    requested: Resources
    allocated: Resources
    preemptible: bool
    pending_status: PendingStatus | None  # why its minimum waits, or why it is not admitted
    scheduled: int = 0  # the pods that the API server shows on a node, without those that failed


class QueueStatus(Value, frozen=True):
    """Amounts are summed over the queue's subtree."""

    queue: Queue
    allocated: Resources
    allocated_non_preemptible: Resources
    demand: Resources  # allocated and pending
    fair_share: Resources
    children: tuple[str, ...] = ()
    error: str | None = None  # why the queue accepts no jobs, if it is broken
    past: QueueUsage | None = None  # None if nothing is on record, and in `Engine.changes`


class ReservationStatus(Value, frozen=True):
    reservation: Reservation
    phase: ReservationPhase
    reason: str
    message: str
    allocatable: Resources
    allocated: Resources  # the part handed over to owners' pods
    nodes: Mapping[str, str]  # placeholder's key to node, for those that hold room
    handed_over: frozenset[str]
    current_owner: str | None


Status = PendingPod | GroupStatus | QueueStatus | ReservationStatus | ObjectWarning


class NodePod(Value, frozen=True):
    task: Task
    queue: str | None
    gpus: Fraction  # whole cards, or its share times its devices
    cards: tuple[str, ...] = ()
    placeholder: bool = False  # a reservation's placeholder, or a nominated pod
    end: float | None = None  # the expected end, if the pod states a run time
    devices: tuple[str, ...] = ()  # the names of those that it has through claims


class DriverStatus(Value, frozen=True):
    """The devices that one DRA driver publishes on one node."""

    driver: str
    total: int
    taken: int
    free: int  # leaves out those that are tainted, or overlap a partition that is taken
    tainted: tuple[str, ...]
    flaw: str  # why a pool gives no device
    by_pod: Mapping[str, int]


class NodeStatus(Value, frozen=True):
    node: Node
    gpus: int
    free_gpus: Fraction
    pods: tuple[NodePod, ...]
    domains: tuple[str, ...] = ()  # the network domains that contain the node, widest first
    drivers: tuple[DriverStatus, ...] = ()


class HoldStatus(Value, frozen=True):
    """Room held for a waiting job, or by a reservation."""

    owner: str
    queue: str
    is_reservation: bool
    start: float | None  # None: unknown
    end: float | None
    gpus: Fraction
    nodes: tuple[str, ...]
    node_gpus: tuple[Fraction, ...] = ()  # on each of `nodes`


class GpuTotals(Value, frozen=True):
    total: int
    free: Fraction
    fragmented: Fraction  # the free GPUs on nodes with some GPU in use


class Report(Value, frozen=True):
    """All statuses at one time, each kind sorted by key."""

    now: float
    pending: tuple[PendingPod, ...]
    groups: tuple[GroupStatus, ...]
    queues: tuple[QueueStatus, ...]
    reservations: tuple[ReservationStatus, ...]
    holds: tuple[HoldStatus, ...]
    warnings: tuple[ObjectWarning, ...]


class Explanation(Value, frozen=True):
    """Why a pod or job is pending, and what would let it start."""

    key: str
    pending_status: PendingStatus | None  # None: not pending
    facts: tuple[str, ...] = ()  # the numbers behind the cause
    remedies: tuple[str, ...] = ()  # smallest first, each shown to work by a trial
    standing: tuple[str, ...] = ()  # its queue's usage and fair share, and its place in that queue
