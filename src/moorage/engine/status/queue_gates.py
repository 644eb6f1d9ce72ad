"""Decides which waiting pods autoscalers get to see, so that no node is bought for work beyond a limit.

The room in each queue goes to its waiting pods in turn. A pod that gets none is not reported as
unschedulable, and keeps Volcano's queue allocation gate if it has one. That gate does not hold scheduling up:
a driver lifts it from any pod that it binds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
class QueueGates:
    gangs: Gangs
    jobs: JobCache
    waiting: SchedulingQueue

    def __post_init__(self) -> None:
        self._queues = self.gangs.cluster.queues
        self._open: set[PodInfo] = set()  # the waiting pods that bounded queues have room for
        self._claimed: dict[Bound, Amount] = {}  # by those pods
        self._reviewed: set[JobInfo] = set()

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

    def review(self, guard: JobGuard) -> set[JobInfo]:
        """Give the room in each queue to waiting pods in turn. Return the jobs for which that has changed."""
        before, self._open, self._claimed = self._open, set(), {}
        gated = {pod.job for pod in self.jobs.queue_gated if is_bounded(self._queues, pod.job)}
        class_of = self.waiting.class_of
        classes = self.waiting.eq_classes() if gated else self.waiting.asleep
        self._reviewed = {
            job for each in classes if is_bounded(self._queues, each.head.job) for job in each.jobs()
        }
        refused: set[EquivalenceClass] = set()
        lone_asks: dict[EquivalenceClass, list[Margin]] = {}
        # Jobs with no gate go first, as autoscalers act on them already.
        for job in sorted(self._reviewed, key=lambda job: (job in gated, job.order)):
            if (eq_class := class_of[job]) not in refused:
                with guard(job):
                    is_typical = not (job.is_gang or self.gangs.cluster.settings.strict_order)  # of its class
                    if is_typical and eq_class not in lone_asks:
                        lone_asks[eq_class] = self._asks(job, list(job.pending.values()))
                    if not self._claim(job, lone_asks.get(eq_class)):
                        refused.add(eq_class)
        return {pod.job for pod in before ^ self._open}

    def _has_room(self, pod: PodInfo) -> bool:
        job = pod.job
        if pod.allocation is not None or not is_bounded(self._queues, job):
            return True
        if job not in self._reviewed and not pod.task.queue_gated:  # it came after the last review
            self._reviewed.add(job)
            self._claim(job)
        return pod in self._open

    def _claim(self, job: JobInfo, known_asks: list[Margin] | None = None) -> bool:
        """Count the job's pods against its queue's bounds while they fit. Return False if some do not."""
        claimed = self._claimed
        for pods in self._steps(job):
            asks = self._asks(job, pods) if known_asks is None else known_asks
            if any(claimed.get(bound, 0) + asked > left for bound, asked, left in asks):
                return False
            claimed.update((bound, claimed.get(bound, 0) + asked) for bound, asked, _ in asks)
            self._open.update(pods)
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
