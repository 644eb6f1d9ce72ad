"""The hierarchy of queues, with each queue's usage, demand and fair share, and the capacity to divide."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import count

from moorage.engine.queues.fair_share import divide
from moorage.engine.queues.minimums import GroupMinimums
from moorage.engine.queues.model_quotas import unoffered
from moorage.engine.queues.quotas import find_rivals, shrink_guarantees, sum_guarantees, sum_quotas
from moorage.engine.queues.users import count_for_user
from moorage.engine.state.changes import Changes
from moorage.engine.state.gpu_models import without_model
from moorage.engine.state.node_access import access_of
from moorage.engine.state.node_table import NO_POD_LIMIT, NodeTable
from moorage.engine.state.protocols import Ledger, store
from moorage.engine.state.records import (
    ALLOCATED_TOTALS,
    BOUND,
    DEMAND_TOTALS,
    PREEMPTIBLE_TOTALS,
    TERMINATING,
    TERMINATING_TOTALS,
    Allocation,
    JobInfo,
    PendingDeltas,
    PodInfo,
    QueueInfo,
    UsageRecord,
)
from moorage.engine.state.shapes import Amount, Charge
from moorage.engine.state.totals import Totals, add, less, total
from moorage.model.gpus import GPU, SharingProtocol, is_model
from moorage.model.groups import Dialect
from moorage.model.nodes import Node
from moorage.model.queues import DEFAULT_QUEUE, KAI_DEFAULT_QUEUE, ROOT_QUEUE, Queue
from moorage.model.reasons import ObjectWarning
from moorage.model.settings import Borrowing, Settings
from moorage.resources import NANO
from moorage.resources.names import PODS

_MAX_DEPTH = 100


class QueueTree(Ledger):
    watches = (Queue,)

    def __init__(
        self,
        node_table: NodeTable,
        settings: Settings,
        allocations_on: Callable[[int], list[Allocation]],
        in_maintenance: Container[int] = (),
    ) -> None:
        self._node_table = node_table
        self._allocations_on, self._in_maintenance = allocations_on, in_maintenance
        self.stale = False  # Queues or settings have changed, and take effect at `relink`
        self.settings = settings
        self._numbers = count()
        self._deltas: PendingDeltas = {}
        self.past: dict[str, UsageRecord] = {}  # by queue name; a record outlives its queue
        self.has_past = False  # some usage is on record
        self.root = QueueInfo(ROOT_QUEUE, next(self._numbers), self._deltas, UsageRecord())
        self.queues: dict[str, QueueInfo] = {}
        self._detached: set[QueueInfo] = set()  # missing or in a broken tree, so not counted in `root`
        # `capacity`, less pods in no queue, plus queues' pods on unusable nodes, plus `_excess`.
        self.pool: Totals = {}
        self.leaving_pool: Totals = {}  # the part of `pool` that is terminating pods on unusable nodes
        self._excess: dict[int, Totals] = {}  # by usable row, what its bound pods hold beyond what it has
        self.capacity: Totals = {}  # of the usable nodes: ready, not cordoned, not in maintenance
        self.minimums = GroupMinimums(settings)
        self._whole: Totals = {}  # the capacity of all nodes, usable or not
        self._stated_guarantees: Totals = {}  # the sum over the tree, before any shrinking
        self.demand_revision = 0  # incremented whenever the shares may have changed
        self._model_revisions = 0  # the increments of `demand_revision` that `order_revision` leaves out
        self._definitions: dict[str, Queue] = {}
        self._usable_rows: dict[int, Node] = {}
        self.held_revision = 0
        self._holders: dict[QueueInfo, JobInfo] = {}
        self._held: dict[QueueInfo, list[tuple[QueueInfo, list[tuple[str, Amount]]]]] = {}
        self._rows: dict[int, Node] = {}
        self._pooled_rows: set[int] = set()
        self._divided_at = self._supposed_at = -1
        self._supposed: dict[object, dict[QueueInfo, Totals]] = {}  # results of `shares_with`
        self.relink()

    def put(self, kind: type, key: str, obj: Queue | None, changes: Changes) -> None:
        self.stale |= self._definitions.get(key) != obj
        store(self._definitions, key, obj)

    def configure(self, settings: Settings) -> None:
        self.settings = self.minimums.settings = settings
        self.stale = True

    def join(self, job: JobInfo) -> QueueInfo:
        queue = self.queues.get(job.queue_name) or self._queue(job.queue_name)
        queue.jobs[job] = None
        return queue

    def leave(self, job: JobInfo, queue: QueueInfo) -> None:
        del queue.jobs[job]
        if not (queue.jobs or queue.defined or queue.name in (DEFAULT_QUEUE, ROOT_QUEUE)):
            del self.queues[queue.name]
            self._detached.discard(queue)

    def apply(self, alloc: Allocation, sign: int) -> None:
        pod, charge = alloc.pod, alloc.charge
        queue = pod.job.queue
        if (queue is None) == (alloc.row in self._usable_rows):
            add(self.pool, charge, -sign if queue is None else sign)
            self.demand_revision += 1
            if queue is not None and alloc.status is TERMINATING:
                add(self.leaving_pool, charge, sign)
        if alloc.status is BOUND and (alloc.row in self._node_table.clipped or alloc.row in self._excess):
            self._count_excess(alloc.row)
        if queue is None:
            return
        queue.count(ALLOCATED_TOTALS, charge, sign)
        if (group := pod.job.group) is not None and group.min_resources is not None:
            self.minimums.apply(alloc, sign)
        if alloc.status is TERMINATING:
            queue.count(TERMINATING_TOTALS, charge, sign)
        elif pod.preemptible:
            queue.count(PREEMPTIBLE_TOTALS, charge, sign)
        if pod.job.user is not None and alloc.status is not TERMINATING:
            count_for_user(queue, pod.job.user, alloc, sign)

    def set_demand(self, pod: PodInfo, wanted: bool) -> None:
        """Add a pod to its queue's demand, or remove it. Does nothing if that is already so."""
        queue = pod.job.queue
        if pod.wanted != wanted and queue is not None:
            pod.wanted = wanted
            queue.count(DEMAND_TOTALS, pod.demand, 1 if wanted else -1)
            self.demand_revision += 1

    def settle_demand(self, pod: PodInfo, charge: Charge) -> None:
        """Count a pod that has just been placed as what it costs on its node."""
        revision, gains_model = self.demand_revision, without_model(charge) == pod.demand
        self.set_demand(pod, False)
        pod.demand = charge
        self.set_demand(pod, True)
        self._model_revisions += (self.demand_revision - revision) * gains_model

    @property
    def order_revision(self) -> int:
        """Return `demand_revision`, less the changes that only added a placed pod's GPU model to its demand.

        The queue order goes by this, so that the shares are not divided anew after each such placement.
        """
        return self.demand_revision - self._model_revisions

    def node_changed(self, row: int) -> None:
        allocs, after = self._allocations_on(row), self._node_table.nodes[row]
        for alloc in allocs:
            self.apply(alloc, -1)
        if known := self._rows.pop(row, None):
            add(self._whole, _capacity_of(known).items(), -1)
        if after is not None:
            self._rows[row] = after
            add(self._whole, _capacity_of(after).items())
        self._note_pool(row, after)
        before = self._usable_rows.pop(row, None)
        if after is not None and after.ready and not after.cordoned and row not in self._in_maintenance:
            self._usable_rows[row] = after
        for node, sign in ((before, -1), (self._usable_rows.get(row), 1)):
            room = _capacity_of(node).items() if node else ()
            add(self.pool, room, sign)
            add(self.capacity, room, sign)
        for alloc in allocs:
            self.apply(alloc, 1)
        self.demand_revision += 1

    def _count_excess(self, row: int) -> None:
        """Add to the pool what a node's pods hold beyond what it now has, as after a card has failed.

        Otherwise the loss would count twice: in the node's capacity, and against the room on other nodes.
        """
        excess: Totals = {}
        if node := self._usable_rows.get(row):
            held = total(alloc.charge for alloc in self._allocations_on(row) if alloc.status is BOUND)
            excess = {name: amount for name, amount in less(held, _capacity_of(node)).items() if amount > 0}
        if excess != self._excess.get(row, {}):
            add(self.pool, less(excess, self._excess.pop(row, {})).items())
            self.demand_revision += 1
            if excess:
                self._excess[row] = excess

    def _note_pool(self, row: int, node: Node | None) -> None:
        """Relink when the first node pool comes or the last goes: without any, KAI's queues need no rule."""
        had_pools = bool(self._pooled_rows)
        (self._pooled_rows.add if node and node.pool else self._pooled_rows.discard)(row)
        self.stale |= had_pools != bool(self._pooled_rows)

    def share(self, queue: QueueInfo) -> Mapping[str, Amount]:
        """Return the queue's fair share, recomputing all shares first if demand or capacity changed."""
        if self._divided_at != self.demand_revision:
            self._divided_at = self.demand_revision
            divide(self.root, self.pool, self.queues.values())
        return queue.share

    def uncorrected_shares(self) -> dict[QueueInfo, Totals]:
        """Return the shares by the stated weights, which are what past usage is measured against."""
        if any(queue.past.corrections for queue in self.queues.values()):
            self._divided_at = -1
            divide(self.root, self.pool, self.queues.values(), corrected=False)
        else:
            self.share(self.root)
        return {queue: queue.share for queue in self.queues.values()}

    def set_held(self, queue: QueueInfo, job: JobInfo | None, amounts: Totals) -> None:
        """Record the queue's holder and what it waits for. That counts only if there is past usage."""
        self._holders.pop(queue, None)
        for level, before in self._held.pop(queue, ()):
            add(level.held, before, -1)
        if job is not None and self.has_past:
            self._holders[queue] = job
            self._held[queue] = [(level, list(level.counted(amounts).items())) for level in queue.path]
            for level, after in self._held[queue]:
                add(level.held, after)
        self.held_revision += 1

    def holder_in(self, queue: QueueInfo) -> JobInfo | None:
        return self._holders.get(queue)

    def shares_with(self, demands: Mapping[QueueInfo, Totals]) -> dict[QueueInfo, Totals]:
        """Return every queue's share as it would be if these queues had that much more demand."""
        if self._supposed_at != self.demand_revision:
            self._supposed_at, self._supposed = self.demand_revision, {}
        charges = tuple((queue, tuple(demand.items())) for queue, demand in demands.items())
        if charges not in self._supposed:
            for times in (1, -1):
                for queue, charge in charges:
                    queue.count(DEMAND_TOTALS, charge, times)
                divide(self.root, self.pool, self.queues.values())
                self._supposed.setdefault(charges, {queue: queue.share for queue in self.queues.values()})
        return self._supposed[charges]

    def scale_guarantees(self) -> None:
        """Shrink the guarantees to the usable part of the cluster. Call it after nodes have changed."""
        if self._stated_guarantees:
            self._sum_guarantees_and_quotas()

    def named_models(self) -> frozenset[str]:
        """Return the GPU models of which some queue states a quota or a limit."""
        specs = self._definitions.values()
        return frozenset(filter(is_model, (name for spec in specs for name in (*spec.quota, *spec.limit))))

    def has_preemptible(self, outside: QueueInfo | None = None) -> bool:
        """True if any preemptible pod runs in a queue, other than that one."""
        in_tree = self.root.preemptible != (outside.preemptible if outside else {})
        return in_tree or any(queue.preemptible for queue in self._detached)

    def withholds(self, resource: str) -> bool:
        """True if guarantees of the resource are enforced: there are some, and the cluster can meet them."""
        return 0 < self._stated_guarantees.get(resource, 0) <= self._whole.get(resource, 0)

    def unavailability(self, job: JobInfo) -> str | None:
        """Return why the job's queue cannot take the job, or None if it can."""
        queue = job.queue
        if queue is None or queue.error:
            return f"queue {job.queue_name} {queue.error if queue else 'does not exist'}"
        if queue.children:
            return f"queue {job.queue_name} has child queues, and only a leaf takes jobs"
        for level in queue.path:
            if not level.spec.open:
                return f"queue {level.name} is closed"
            if level.spec.namespaces is not None and job.namespace not in level.spec.namespaces:
                return f"queue {level.name} is not open to namespace {job.namespace}"
        return None

    def warnings(self) -> list[ObjectWarning]:
        defined = [queue for queue in self.queues.values() if queue.defined]
        found = [(queue, f"takes no jobs: it {queue.error}") for queue in defined if queue.error]
        for resource in sorted(self._stated_guarantees):
            if not self.withholds(resource):
                message = f"guarantees of {resource} add up to more than the cluster has, so none is withheld"
                found += ((queue, message) for queue in defined if queue.spec.guarantee.nanos.get(resource))
        offered = {**dict.fromkeys(self.settings.ignored_resources, 0), **self._whole}
        found += ((queue, text) for queue in defined if self._rows for text in unoffered(queue, offered))
        if (kai := self.queues.get(KAI_DEFAULT_QUEUE)) and kai.is_kai and self._has_work_in_no_queue():
            message = (
                f"work that names neither a queue nor kai-scheduler is in the queue {DEFAULT_QUEUE}, "
                f"outside the limits of {kai.name}; set defaultQueue to {kai.name} to have it here"
            )
            found.append((kai, message))
        return [ObjectWarning(f"Queue/{queue.name}", message) for queue, message in found]

    def validate(self, allocs: Sequence[Allocation]) -> None:
        self.minimums.validate(allocs)

    def relink(self) -> list[QueueInfo]:
        """Rebuild the tree from the Queue objects. Return the queues whose jobs must be redefined."""
        self.stale = False
        before = {queue: _inherited_by_jobs(queue) for queue in self.queues.values()}
        self.root.flush()  # along the paths as they were
        self._add_to_parents(reversed(self._bottom_up()), -1)
        self._define()
        for queue in sorted(self.queues.values(), key=lambda queue: queue.name):
            if queue is not self.root:
                queue.path, queue.error = self._path_of(queue)
                if len(queue.path) > 1:
                    queue.path[1].children.append(queue)
        self._detached = {queue for queue in self.queues.values() if queue.error}
        bottom_up = self._bottom_up()
        self._add_to_parents(bottom_up, 1)
        self._sum_guarantees_and_quotas()
        find_rivals(bottom_up)
        for queue in (*bottom_up, self.root):
            queue.share_by = next(filter(None, (level.spec.share_by for level in queue.path)), None)
            queue.node_access = access_of(queue, self.settings, has_pools=bool(self._pooled_rows))
            queue.restricted = any(map(self._restricts, queue.path))
        self.minimums.relinked()
        return [each for each in self.queues.values() if _inherited_by_jobs(each) != before.get(each)]

    def _has_work_in_no_queue(self) -> bool:
        """True if some job is in the built-in default queue only because nothing names another."""
        jobs = self.queues[DEFAULT_QUEUE].jobs if self.settings.default_queue == DEFAULT_QUEUE else ()
        tasks = (pod.task for job in jobs if not (job.group and job.group.queue) for pod in job.pods.values())
        return any(not (task.queue or task.default_queue or task.lifecycle.critical) for task in tasks)

    def _queue(self, name: str) -> QueueInfo:
        queue = self.queues.get(name)
        if queue is None:
            past = self.past.setdefault(name, UsageRecord())
            queue = self.queues[name] = QueueInfo(name, next(self._numbers), self._deltas, past)
            queue.error = "does not exist"
            self._detached.add(queue)
        return queue

    def _define(self) -> None:
        """Give each queue its spec. A Volcano queue named `root` is the top; a KAI one is not special."""
        root = self._definitions.get(ROOT_QUEUE)
        if root is None or root.dialect is not Dialect.KAI:
            self.queues.setdefault(ROOT_QUEUE, self.root)
        elif self.queues.get(ROOT_QUEUE) is self.root:
            del self.queues[ROOT_QUEUE]
        for name in (DEFAULT_QUEUE, *self._definitions):
            self._queue(name)
        self.root.children, self.root.spec = [], Queue(ROOT_QUEUE, Dialect.IMPLIED)
        for name, queue in list(self.queues.items()):
            queue.children = []
            queue.defined = name in self._definitions
            queue.spec = self._definitions.get(name) or Queue(name, Dialect.IMPLIED)
            queue.is_kai = queue.spec.dialect is Dialect.KAI
            if not (queue.defined or queue.jobs or name in (DEFAULT_QUEUE, ROOT_QUEUE)):
                del self.queues[name]

    def _path_of(self, queue: QueueInfo) -> tuple[tuple[QueueInfo, ...], str | None]:
        """Return the queue's path to the root and None; or, if the path is broken, the queue and an error."""
        if not queue.defined and queue.name != DEFAULT_QUEUE:
            return (queue,), "does not exist"
        path = [queue]
        while (level := path[-1]) is not self.root:
            name = level.spec.parent
            parent = self.root if name is None else self.queues.get(name)
            if error := level.spec.error:
                where = "is unusable" if level is queue else f"is below the unusable queue {level.name}"
                return (queue,), f"{where}: {error}"
            if parent is None or not (parent.defined or parent is self.root or name == DEFAULT_QUEUE):
                return (queue,), f"is below {name}, which does not exist"
            if parent in path:
                return (queue,), f"is in or below a loop of parents through {parent.name}"
            if len(path) > _MAX_DEPTH:
                return (queue,), f"is more than {_MAX_DEPTH} levels deep"
            path.append(parent)
        return tuple(path), None

    def _bottom_up(self) -> list[QueueInfo]:
        linked = (queue for queue in self.queues.values() if len(queue.path) > 1)
        return sorted(linked, key=lambda queue: -len(queue.path))

    @staticmethod
    def _add_to_parents(queues: Iterable[QueueInfo], times: int) -> None:
        """Add each queue's totals to its parent's, or subtract them if `times` is -1."""
        for queue in queues:
            for parents, own in zip(queue.path[1].totals, queue.totals, strict=True):
                add(parents, own.items(), times)

    def _sum_guarantees_and_quotas(self) -> None:
        queues = self._bottom_up()
        self._stated_guarantees = sum_guarantees(queues, self.root)
        usable = {
            name: self.capacity.get(name, 0) for name in self._stated_guarantees if self.withholds(name)
        }
        sum_quotas((*queues, self.root), self._stated_guarantees, usable)
        shrink_guarantees((*queues, self.root), usable, self._whole)
        self.demand_revision += 1

    def _restricts(self, queue: QueueInfo) -> bool:
        keeps_to_quota = queue.has_rival and self.settings.borrowing is Borrowing.PREEMPTIBLE
        return bool(queue.spec.limit or queue.spec.guarantee) or queue.is_kai or keeps_to_quota


def _inherited_by_jobs(queue: QueueInfo) -> tuple[object, ...]:
    return queue.is_kai, queue.share_by, queue.node_access


def _capacity_of(node: Node) -> Totals:
    """Return the node's allocatable resources. Volcano's shared cards count as GPUs, as in charges."""
    room: Totals = {PODS: NO_POD_LIMIT * NANO, **node.allocatable.nanos}
    if node.cards and node.cards.protocol is not SharingProtocol.KAI and not room.get(GPU):
        room[GPU] = room.get(node.cards.resource, 0)
    if room.get(GPU) and (model := node.gpu_model):
        room[model] = room[GPU]
    return room
