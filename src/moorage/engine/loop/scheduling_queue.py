"""The waiting jobs, in scheduling order, grouped into equivalence classes of jobs that fit or fail together.

Only a class's first job, its head, is tried. If the head does not fit, the whole class sleeps until
`Requeuer` wakes it. Awake and asleep match kube-scheduler's active queue and unschedulable pods.

The jobs of a class may differ in run time and age. If held room stopped the head, the first job that could
backfill that room is tried next, in a class of its own.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from heapq import heapify, heappop, heappush, heapreplace, nsmallest
from itertools import count, takewhile
from operator import itemgetter
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.pdb import PdbLedger
from moorage.engine.eviction.policies.base import Outlook
from moorage.engine.queues.order import QueueOrder
from moorage.engine.queues.users import rank_in_queue, user_usage
from moorage.engine.state.backfill_window import BackfillWindow
from moorage.engine.state.records import MINIMUM, JobInfo, JobStage, PodInfo, QueueInfo
from moorage.engine.state.shapes import Shape
from moorage.engine.state.totals import Totals
from moorage.model.reasons import PendingStatus
from moorage.model.tasks import Lifecycle

# Why a class's pods wait. The key is a pod's shape, with its worker group for a replica's hosts; or None, for
# all pods; or a run time, for the jobs up to that length, if their reason is not that of the head.
PendingStatuses = dict[Shape | tuple[Shape, str] | float | None, PendingStatus]

_POD_CREATION_LAG = 30.0  # pods made within this many seconds of their group count as being as old


class QueuedJob(Struct, order=True):
    """A job's entry in its class. The first four fields set the order; the next two break ties."""

    negated_priority: int
    stage: JobStage
    created: float
    key: str
    is_gang: bool
    serial: int
    job: JobInfo
    eq_class: EquivalenceClass
    run_time: float | None  # if all its pending pods state the same


class EquivalenceClass(Struct, eq=False):
    """Waiting jobs of one queue and user that are alike, in a heap. With strict order, all their jobs."""

    key: Hashable
    queue: QueueInfo
    user: str | None
    awake: bool = True
    head: QueuedJob = cast(QueuedJob, None)  # set by `add`; a class is dropped when it has no jobs
    _entries: dict[JobInfo, QueuedJob] = {}
    _heap: list[QueuedJob] = []  # stale entries are skipped
    _by_run_time: list[tuple[float, QueuedJob]] = []  # sorted; only the jobs that state one
    parent: EquivalenceClass | None = None  # the class from which its one job was taken, to backfill
    has_older_head: bool = False  # a younger job might borrow held room that was refused to the head

    # While the class sleeps: what could help it.
    min_request: list[int] = []  # a node with at least this much free, in every column of the node table
    waits_under: QueueInfo | None = None  # anything freed in this queue, whose limit it is over
    reads_neighbours: bool = False  # a change to what affinity, spread or volume rules read
    outlook: Outlook = Outlook.NONE  # what could give it victims
    asked: Totals = {}  # the least that it would ask of its queue
    retry_at: float = math.inf

    # Why its jobs wait. The status package fills these in, only when asked.
    statuses: PendingStatuses = {}
    statuses_at: float = -math.inf
    statuses_stale: bool = True

    def __len__(self) -> int:
        return len(self._entries)

    def jobs(self) -> list[JobInfo]:
        return list(self._entries)

    def first(self, count: int) -> list[JobInfo]:
        """Return up to `count` of the class's first jobs, without sorting them all."""
        found: list[JobInfo] = []
        frontier = [(self._heap[0], 0)] if self._heap else []
        while frontier and len(found) < count:
            entry, position = heappop(frontier)
            if self._entries.get(entry.job) is entry:
                found.append(entry.job)
            for child in range(2 * position + 1, min(2 * position + 3, len(self._heap))):
                heappush(frontier, (self._heap[child], child))
        return found

    def in_order(self) -> Iterator[JobInfo]:
        """Return the jobs that the class has now, sorted only as far as they are read."""
        entries, heap = self._entries.copy(), self._heap.copy()
        popped = (heappop(heap) for _ in range(len(heap)))
        return (entry.job for entry in popped if entries.get(entry.job) is entry)

    def add(self, entry: QueuedJob) -> None:
        self._entries[entry.job] = entry
        heappush(self._heap, entry)
        self.head = self._heap[0]
        if entry.run_time is not None:
            insort(self._by_run_time, (entry.run_time, entry))

    def shortest(self) -> JobInfo:
        return (self._by_run_time[0][1] if self._by_run_time else self.head).job

    def longest_within(self, run_time: float) -> tuple[float, QueuedJob] | None:
        """Return the longest run time up to that one, with a job that states it."""
        count = bisect_right(self._by_run_time, run_time, key=itemgetter(0))
        return self._by_run_time[count - 1] if count else None

    def first_within(self, window: BackfillWindow, now: float, after: QueuedJob) -> JobInfo | None:
        """Return the first job that comes after that entry, and is short or young enough for the window."""
        short = takewhile(lambda each: now + each[0] <= window.ends_by, self._by_run_time)
        found = [entry for _, entry in short]
        if window.created_after < math.inf:
            found += (entry for entry in self._entries.values() if entry.created > window.created_after)
        first = min((entry for entry in found if entry > after and entry.job is not after.job), default=None)
        return None if first is None else first.job

    def entry_of(self, job: JobInfo) -> QueuedJob:
        return self._entries[job]

    def statuses_of(self, job: JobInfo) -> PendingStatuses:
        statuses, own = self.statuses, self._entries[job].run_time
        if own is None or len(statuses) < 2:
            return statuses
        bound = min((key for key in statuses if isinstance(key, float) and own <= key), default=None)
        return statuses if bound is None else {None: statuses[bound]}

    def remove(self, job: JobInfo) -> bool:
        """Remove the job, and return whether any job is left."""
        entries, heap = self._entries, self._heap
        entry = entries.pop(job)
        if entry.run_time is not None:
            del self._by_run_time[bisect_left(self._by_run_time, (entry.run_time, entry))]
        if entry is self.head:
            heappop(heap)
            while heap and entries.get(heap[0].job) is not heap[0]:
                heappop(heap)
        elif len(heap) > 2 * len(entries) + 16:
            heap[:] = entries.values()
            heapify(heap)
        # A last head that pointed back would keep the class and its job until a full garbage collection.
        self.head = heap[0] if heap else replace(entry, eq_class=None)
        return bool(heap)


# Classes that are due a retry wake in batches, so that a new pod never waits for thousands of them.
_BATCH, _BETWEEN_BATCHES = 20, 0.2


class SchedulingQueue:
    """Picks the next job: the queue by `QueueOrder`, then the first head among its awake classes.

    Each user of a queue has a heap of heads, since the order between users changes with every placement.
    """

    def __init__(self, cluster: Cluster, pdbs: PdbLedger) -> None:
        self._cluster = cluster
        self._pdbs = pdbs
        self.order = QueueOrder(cluster.queues)
        self._eq_classes: dict[Hashable, EquivalenceClass] = {}
        # Of awake classes, by queue and user. Stale entries are skipped.
        self._heads: dict[QueueInfo, dict[str | None, list[QueuedJob]]] = {}
        self._serials = count()
        self.asleep: dict[EquivalenceClass, None] = {}
        self.class_of: dict[JobInfo, EquivalenceClass] = {}
        self._first_retry = math.inf  # of any sleeping class, or sooner
        self._next_batch = -math.inf

    def __bool__(self) -> bool:
        """True if some class is awake."""
        return len(self._eq_classes) > len(self.asleep)

    @property
    def next_timer(self) -> float:
        """The earliest time at which a sleeping class may be due a retry."""
        return max(self._first_retry, self._next_batch)

    @property
    def queues_awake(self) -> int:
        return len(self._heads)

    def eq_classes(self) -> Iterator[EquivalenceClass]:
        return iter(self._eq_classes.values())

    def add(
        self,
        job: JobInfo,
        queue: QueueInfo,
        stage: JobStage,
        *,
        filtered: bool = False,
        was_tried: bool = False,
    ) -> EquivalenceClass:
        """Add the job, or move it to the class where it now belongs. Return that class."""
        if job in self.class_of:
            self.remove(job)
        is_strict = self._cluster.settings.strict_order
        key = (queue, job.user) if is_strict else self._class_key(job, stage, filtered)
        entry = self._file(job, queue, stage, key)
        eq_class = entry.eq_class
        if eq_class.head is entry or not (eq_class.awake or was_tried or _fails_like_head(entry)):
            self._activate(eq_class)
        return eq_class

    def try_to_backfill(self, eq_class: EquivalenceClass, after: QueuedJob) -> None:
        """Wake the sleeping class's next job that could use the held room which was refused to `after`."""
        window = self._cluster.backfill_window
        eq_class.has_older_head |= window.created_after < math.inf
        if len(eq_class) == 1 or self._cluster.settings.strict_order:
            return
        if job := eq_class.first_within(window, self._cluster.now, after):
            stage = job.stage
            self.remove(job)
            own = self._file(job, eq_class.queue, stage, job).eq_class
            own.parent = eq_class
            self._activate(own)

    def remove(self, job: JobInfo) -> None:
        eq_class = self.class_of.pop(job, None)
        if eq_class is None:
            return
        job.stage = MINIMUM
        was_head = eq_class.head.job is job
        if not eq_class.remove(job):
            del self._eq_classes[eq_class.key]
            self.asleep.pop(eq_class, None)
            eq_class.awake = False
            if eq_class.parent is not None:  # another of its jobs may backfill too
                self.wake(eq_class.parent)
        elif was_head:
            self._activate(eq_class)

    def is_misfiled(self, job: JobInfo) -> bool:
        """True if the job belongs in another class, as PodDisruptionBudgets have changed since it came."""
        eq_class = self.class_of.get(job) if self._pdbs.has_seen_any else None
        if eq_class is None or self._cluster.settings.strict_order:
            return False
        return eq_class.key != self._class_key(job, job.stage, False)

    def next(self) -> JobInfo | None:
        """Return the job to try now. It stays next until it is re-added or removed, or its class sleeps."""
        while heads := self._heads:
            queue = next(iter(heads)) if len(heads) == 1 else self.order.first(heads)
            by_user = heads[queue]
            if len(by_user) == 1:
                (heap,) = by_user.values()
                job = _first_job(heap)
            else:
                jobs = [job for heap in by_user.values() if (job := _first_job(heap))]
                if len(jobs) < len(by_user):
                    heads[queue] = {user: heap for user, heap in by_user.items() if heap}
                job = min(jobs, key=rank_in_queue, default=None)
            if job is not None:
                return job
            del heads[queue]
        return None

    def sleep(self, eq_class: EquivalenceClass, retry_at: float) -> None:
        eq_class.awake, eq_class.retry_at, eq_class.statuses_stale = False, retry_at, True
        self.asleep[eq_class] = None
        self._first_retry = min(self._first_retry, retry_at)

    def wake(self, eq_class: EquivalenceClass) -> None:
        if eq_class in self.asleep:
            self._activate(eq_class)

    def wake_where(self, helped: Callable[[EquivalenceClass], bool]) -> None:
        for eq_class in list(filter(helped, self.asleep)):
            self._activate(eq_class)

    def retry_by(self, eq_class: EquivalenceClass, time: float) -> None:
        eq_class.retry_at = min(eq_class.retry_at, time)
        self._first_retry = min(self._first_retry, time)

    def run_timers(self, now: float) -> None:
        if self.next_timer > now:
            return
        due = [eq_class for eq_class in self.asleep if eq_class.retry_at <= now]
        if len(due) > _BATCH:
            due = nsmallest(_BATCH, due, key=_retry_order)
            self._next_batch = now + _BETWEEN_BATCHES
        for eq_class in due:
            self._activate(eq_class)
        self._first_retry = min((eq_class.retry_at for eq_class in self.asleep), default=math.inf)

    def _file(self, job: JobInfo, queue: QueueInfo, stage: JobStage, key: Hashable) -> QueuedJob:
        eq_class = self._eq_classes.get(key)
        if eq_class is None:
            eq_class = self._eq_classes[key] = EquivalenceClass(key, queue, job.user)
        serial, run_time = next(self._serials), _run_time_of(job)
        entry = QueuedJob(
            -job.priority, stage, job.created, job.key, job.is_gang, serial, job, eq_class, run_time
        )
        eq_class.add(entry)
        self.class_of[job], job.stage = eq_class, stage
        return entry

    def _class_key(self, job: JobInfo, stage: JobStage, filtered: bool) -> Hashable:
        """Return a key that is equal for jobs that fit or fail together. See `Filter.key` for `filtered`."""
        group = job.group
        if group is None:
            for pod in job.pending.values():
                return job.queue, job.user, job.priority, not job.bind_refusal, self._pod_key(pod, filtered)
            return job
        is_special = group.sub_gangs or group.sub_gang_policies or group.reservation or group.preemption_delay
        if is_special or job.has_replicas or job.allocations or job.succeeded or job.reservation is not None:
            return job
        differ = _run_time_of(job) is None
        pods = job.pending.values()
        kinds = Counter(
            (self._pod_key(pod, filtered), pod.task.role, differ and pod.run_time) for pod in pods
        )
        minimums = group.min_member, group.min_resources, frozenset(group.role_minimums.items())
        request = frozenset(kinds.items()), minimums, group.network, _untimed(group.lifecycle)
        # Only a class's head can get a hold, so the head must also be the job that waited longest.
        since = job.waiting_since()
        late_since = since if abs(since - job.created) > _POD_CREATION_LAG else None
        return job.queue, job.user, job.priority, not job.bind_refusal, stage, *request, late_since

    def _pod_key(self, pod: PodInfo, filtered: bool) -> Hashable:
        lifecycle, is_timed = pod.task.lifecycle, pod.run_time is not None
        if is_timed:
            lifecycle = _untimed(lifecycle)
        key: Hashable = pod.shape, pod.preemptible, pod.revocable, is_timed, lifecycle, pod.avoided
        if pod.preemptible and (pdbs := self._pdbs.will_cover(pod.task)):  # it may not borrow held room
            key = key, pdbs
        for each in self._cluster.filters[pod.shape].keying:
            if (part := each.key(pod, filtered)) is not None:
                key = key, part
        return key

    def _activate(self, eq_class: EquivalenceClass) -> None:
        """Wake the class and push its head. A new head wakes a class too, as holds depend on job age."""
        if not eq_class.awake:
            eq_class.awake = True
            del self.asleep[eq_class]
        queue, user = eq_class.queue, eq_class.user
        by_user = self._heads.get(queue)
        if by_user is None:
            self._heads[queue] = {user: [eq_class.head]}
        elif (heap := by_user.get(user)) is None:
            by_user[user] = [eq_class.head]
        elif heap and heap[0].eq_class is eq_class and heap[0] is not eq_class.head:
            heapreplace(heap, eq_class.head)  # the usual case: the class's previous head has gone
        elif len(heap) > 4 * len(self._eq_classes) + 64:
            awake = (each for each in self.eq_classes() if each.awake)
            heap[:] = sorted(each.head for each in awake if each.queue is queue and each.user == user)
        else:
            heappush(heap, eq_class.head)


def _untimed(lifecycle: Lifecycle) -> Lifecycle:
    return replace(lifecycle, run_time=None)


def _run_time_of(job: JobInfo) -> float | None:
    """Return the run time that all pending pods state. A gang that has started is alone in its class."""
    if not job.is_gang:
        for pod in job.pending.values():
            return pod.run_time
    run_times = () if job.allocations else {pod.run_time for pod in job.pending.values()}
    return next(iter(run_times)) if len(run_times) == 1 else None


def _fails_like_head(entry: QueuedJob) -> bool:
    """False if the job might backfill where the head of its sleeping class could not."""
    head = entry.eq_class.head
    is_shorter = entry.run_time is not None and head.run_time is not None and entry.run_time < head.run_time
    return not (is_shorter or entry.eq_class.has_older_head)


def _first_job(heads: list[QueuedJob]) -> JobInfo | None:
    """Return the first job in a heap of heads, after dropping the stale entries before it."""
    while heads:
        entry = heads[0]
        if entry.eq_class.head is entry and entry.eq_class.awake:
            return entry.job
        heappop(heads)
    return None


def _retry_order(eq_class: EquivalenceClass) -> tuple[object, ...]:
    head = eq_class.head
    usage = () if eq_class.user is None else user_usage(head.job)
    return head.negated_priority, eq_class.retry_at, usage, head
