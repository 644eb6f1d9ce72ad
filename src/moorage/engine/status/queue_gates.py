"""Decides which waiting pods autoscalers get to see, so that no node is bought for work beyond a limit.

The room in each queue goes to its waiting pods in turn. A pod that gets none is not reported as
unschedulable, and keeps Volcano's queue allocation gate if it has one. That gate does not hold scheduling up:
a driver lifts it from any pod that it binds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count, islice

from msgspec.structs import replace

from moorage.engine.cache.job_cache import JobCache
from moorage.engine.loop.scheduling_queue import EquivalenceClass, SchedulingQueue
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import Bound, Margin, is_bounded, margins, request_of
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.records import JobInfo, PodInfo
from moorage.engine.state.shapes import Amount
from moorage.model.reasons import PendingStatus, Reason

_BEFORE_GATED = (Reason.INVALID_REQUEST, Reason.UNSUPPORTED, Reason.GATED)
_OTHERS_FIRST = "the room that is left in its queue is for pods that wait for nodes"


@dataclass(eq=False)
class _Claims:
    """The outcome of one review."""

    reviewed: set[JobInfo] = field(default_factory=set)
    open: set[PodInfo] = field(default_factory=set)  # the waiting pods that bounded queues have room for
    claimed: dict[Bound, Amount] = field(default_factory=dict)  # by those pods


@dataclass(eq=False)
class QueueGates:
    gangs: Gangs
    jobs: JobCache
    waiting: SchedulingQueue

    def __post_init__(self) -> None:
        self._queues = self.gangs.cluster.queues
        self._claims = _Claims()
        self._review: tuple[_Claims, Iterator[JobInfo]] | None = None  # the one under way

    def status_of(self, pod: PodInfo, status: PendingStatus) -> PendingStatus:
        """Return `status`, which is why the pod waits, or what to show instead if its queue has no room."""
        if not pod.task.queue_gated:
            is_beyond = status.more_nodes_help and not self._has_room(pod)
            return replace(status, beyond_limit=True) if is_beyond else status
        if status.reason in _BEFORE_GATED or (status.more_nodes_help and self._has_room(pod)):
            return status
        cause = _OTHERS_FIRST if status.more_nodes_help else status.message
        return PendingStatus(
            Reason.GATED, f"its queue allocation gate stays until its queue can take it: {cause}"
        )

    def review(self, guard: JobGuard, most_jobs: int | None = None) -> set[JobInfo] | None:
        """Give the room in each queue to waiting pods in turn. Return the jobs for which that has changed.

        After `most_jobs`, return None. The next such call goes on from there, and the last review counts
        meanwhile.
        """
        if self._review is None or most_jobs is None:
            fresh = _Claims()
            self._review = fresh, self._take_turns(fresh, guard)
        claims, turns = self._review
        if sum(1 for _ in islice(turns, most_jobs)) == most_jobs:
            return None
        before, self._claims, self._review = self._claims, claims, None
        return {pod.job for pod in before.open ^ claims.open}

    def _take_turns(self, claims: _Claims, guard: JobGuard) -> Iterator[JobInfo]:
        """Fill in `claims`, and yield each job that was looked at. A class is left at its first refusal."""
        queues, is_strict = self._queues, self.gangs.cluster.settings.strict_order
        gated = {pod.job for pod in self.jobs.queue_gated}
        has_gates = any(is_bounded(queues, job) for job in gated)
        turns: list[tuple[bool, tuple[int, float, str], int, JobInfo, EquivalenceClass]] = []
        rests: dict[EquivalenceClass, Iterator[JobInfo]] = {}  # of the classes that have not been refused
        lone_asks: dict[EquivalenceClass, list[Margin]] = {}
        serials = count()

        def add_next(eq_class: EquivalenceClass) -> None:
            if job := next(rests[eq_class], None):
                heappush(turns, (False, job.order, next(serials), job, eq_class))

        for eq_class in list(self.waiting.eq_classes() if has_gates else self.waiting.asleep):
            if is_bounded(queues, eq_class.head.job):
                claims.reviewed.update(eq_class.jobs())
                rests[eq_class] = eq_class.in_order()
                add_next(eq_class)
                yield eq_class.head.job
        while turns:
            is_late, order, serial, job, eq_class = heappop(turns)
            if job in gated and not is_late:  # jobs with no gate go first, as autoscalers act on them already
                heappush(turns, (True, order, serial, job, eq_class))
            elif eq_class in rests and job in self.waiting.class_of and is_bounded(queues, job):
                with guard(job):
                    is_typical = not (job.is_gang or is_strict)  # of its class
                    if is_typical and eq_class not in lone_asks:
                        lone_asks[eq_class] = self._asks(job, list(job.pending.values()))
                    if not self._claim(claims, job, lone_asks.get(eq_class)):
                        del rests[eq_class]
            if eq_class in rests:
                add_next(eq_class)
            yield job

    def _has_room(self, pod: PodInfo) -> bool:
        job, claims = pod.job, self._claims
        if pod.allocation is not None or not is_bounded(self._queues, job):
            return True
        if job not in claims.reviewed and not pod.task.queue_gated:  # it came after the last review
            claims.reviewed.add(job)
            self._claim(claims, job)
        return pod in claims.open

    def _claim(self, claims: _Claims, job: JobInfo, known_asks: list[Margin] | None = None) -> bool:
        """Count the job's pods against its queue's bounds while they fit. Return False if some do not."""
        claimed = claims.claimed
        for pods in self._steps(job):
            asks = self._asks(job, pods) if known_asks is None else known_asks
            if any(claimed.get(bound, 0) + asked > left for bound, asked, left in asks):
                return False
            claimed.update((bound, claimed.get(bound, 0) + asked) for bound, asked, _ in asks)
            claims.open.update(pods)
        return True

    def _asks(self, job: JobInfo, pods: Sequence[PodInfo]) -> list[Margin]:
        return list(margins(self._queues, job, request_of(pods), later=True))

    def _steps(self, job: JobInfo) -> Iterator[Sequence[PodInfo]]:
        """Yield the pods that the job's minimum lacks, and then each other pod."""
        minimum = self.gangs.select(job, {}) if job.is_gang and not self.gangs.satisfied(job) else None
        if minimum:
            yield minimum
        rest = set(job.pending.values()).difference(minimum or ())
        yield from ([pod] for pod in sorted(rest, key=lambda pod: (pod.task.queue_gated, pod.task.key)))
