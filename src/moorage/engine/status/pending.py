"""Gives every waiting pod its status: a reason, a message and, for the first jobs, an estimated start."""

import math
from bisect import insort
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from heapq import nsmallest
from operator import attrgetter

from msgspec.structs import replace

from moorage.engine.loop.nominations import Nominations
from moorage.engine.loop.scheduling_queue import EquivalenceClass, PendingStatuses, SchedulingQueue
from moorage.engine.placement.allocate import Allocator
from moorage.engine.placement.obstacles import obstacle_of
from moorage.engine.queues.users import reordered_by_user
from moorage.engine.reservations.estimates import Estimate
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.format import describe_fault
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.records import NOMINATED, JobInfo, PodInfo
from moorage.engine.status.diagnosis import Diagnosis, status_key
from moorage.model.format import counted
from moorage.model.reasons import PendingStatus, Reason

AWAITS_TURN: PendingStatuses = {None: PendingStatus(Reason.RESERVED, "it would fit, and waits for its turn")}
_MOST_RUN_TIMES = 4  # that are diagnosed in a class, beside its head's
_WORTH_ESTIMATING = (
    Reason.INSUFFICIENT_RESOURCES,
    Reason.TOPOLOGY_UNSATISFIED,
    Reason.RESERVED,
    Reason.NUMA_MISALIGNED,
)


@dataclass(eq=False)
class PendingReasons:
    """Diagnoses each equivalence class once, by its first job, and derives each pod's status from that."""

    allocator: Allocator
    manager: ReservationManager
    waiting: SchedulingQueue
    nominations: Nominations
    faults: Mapping[JobInfo, Exception]

    def __post_init__(self) -> None:
        self._gangs, self._cluster = self.allocator.gangs, self.allocator.gangs.cluster
        self._diagnosis = Diagnosis(self.allocator, self.manager)
        self._estimates: dict[JobInfo, Estimate] = {}
        self.guard = JobGuard()  # a job whose status hits a bug is still scheduled

    def diagnose(self, eq_class: EquivalenceClass) -> PendingStatuses:
        """Return why the jobs of the class wait. The result is empty if they would fit now."""
        eq_class.statuses_stale = False
        job = eq_class.head.job
        with self.guard(job):
            self._cluster.backfill_window.close()
            statuses = self._diagnosis.of(job)
            if (status := statuses.get(None)) and (run_time := eq_class.head.run_time):
                statuses.update(self._of_shorter_jobs(eq_class, run_time, status))
            return statuses
        return {None: _error_status(self.guard.faults[job])}

    def _of_shorter_jobs(
        self, eq_class: EquivalenceClass, run_time: float, status: PendingStatus
    ) -> Iterator[tuple[float, PendingStatus]]:
        """Diagnose the jobs that would end before what stops the job just diagnosed, the longest first."""
        window = self._cluster.backfill_window
        for _ in range(_MOST_RUN_TIMES):
            found = eq_class.longest_within(window.ends_by - self._cluster.now)
            if status.reason is not Reason.RESERVED or found is None or found[0] >= run_time:
                return
            window.close()
            run_time, entry = found
            own = (self._diagnosis.of(entry.job) or AWAITS_TURN).get(None, status)
            if own != status:
                yield float(run_time), own
            status = own

    def diagnose_job(self, job: JobInfo) -> dict[PodInfo, PendingStatus]:
        """Like `of`, but first diagnose the job's class and update the estimates."""
        if (eq_class := self.waiting.class_of.get(job)) is not None:
            eq_class.statuses = self.diagnose(eq_class) or AWAITS_TURN
            self.estimate(also=job)
        return self.of(job)

    def estimate(self, also: JobInfo | None = None) -> list[JobInfo]:
        """Estimate starts for the first sleeping jobs and `also`. Return the jobs whose estimate changed."""
        estimator, before = self.manager.estimator, self._estimates
        asleep = self.waiting.asleep
        count = estimator.affordable() if any(map(_is_worth_estimating, asleep)) else 0
        first = _first_worth_estimating(asleep, count)
        entries = nsmallest(count, (each.entry_of(job) for each in first for job in each.first(count)))
        jobs = reordered_by_user(entry.job for entry in entries)
        self._estimates = estimator.estimate(jobs, self.guard)
        for hold in self.manager.limit_holds.by_queue.values():
            with self.guard(hold.job):
                self._estimates[hold.job] = Estimate(self.manager.limit_grants.estimated_start(hold))
        own = self.waiting.class_of.get(also) if also else None
        if also and own is not None and own in asleep and _is_worth_estimating(own) and also not in jobs:
            # A start time would be a guess without the jobs in between, but `never_fits` is certain.
            self._estimates[also] = Estimate(never_fits=estimator.never_fits(also))
        return [job for job in before | self._estimates if before.get(job) != self._estimates.get(job)]

    def first_estimate(self) -> float:
        """Return the earliest estimated start that lies ahead."""
        starts = (each.start for each in self._estimates.values() if each.start is not None)
        return min((start for start in starts if start > self._cluster.now), default=math.inf)

    def of(self, job: JobInfo) -> dict[PodInfo, PendingStatus]:
        """Return why each of the job's pods waits, leaving out pods whose class is not yet diagnosed."""
        with self.guard(job):
            return dict(self._statuses(job))
        pods = (pod for pod in job.pending.values() if not pod.task.is_placeholder)
        return dict.fromkeys(pods, _error_status(self.guard.faults[job]))

    def _statuses(self, job: JobInfo) -> Iterator[tuple[PodInfo, PendingStatus]]:
        eq_class = self.waiting.class_of.get(job)
        obstacle = obstacle_of(job, self._gangs) if job.pending else None
        if job in self.faults:
            obstacle = PendingStatus(Reason.UNSUPPORTED, describe_fault(self.faults[job], set_aside=True))
        statuses = eq_class.statuses_of(job) if eq_class else {}
        if self._cluster.settings.strict_order and eq_class and (first := eq_class.head.job) is not job:
            statuses = {None: PendingStatus(Reason.RESERVED, f"in strict order it waits behind {first.key}")}
        if eq_class is None and job.pending and obstacle is None:
            statuses = self._diagnosis.of(job) or AWAITS_TURN
        estimate = self._estimates.get(job)
        if estimate is not None:
            statuses = {
                shape: replace(status, estimated_start=estimate.start, never_fits=estimate.never_fits)
                for shape, status in statuses.items()
            }
        if note := _followers_note(job):
            statuses = {
                shape: replace(status, message=f"{status.message}; {note}")
                for shape, status in statuses.items()
            }
        if job.bind_refusal:
            note = f"it evicts nobody while its binds are refused: {job.bind_refusal}"
            statuses = {
                shape: replace(status, message=f"{status.message}; {note}", estimated_start=None)
                for shape, status in statuses.items()
            }
        for key, pod in job.pods.items():
            task, alloc = pod.task, pod.allocation
            if key in job.pending:
                status = obstacle or self._stranded(job, pod) or statuses.get(None)
                status = status or statuses.get(status_key(pod)) or statuses.get(pod.shape)
            elif alloc is not None:
                status = self._nominated(job, pod) if alloc.status is NOMINATED else None
            else:
                status = task.obstacle if task.ours and task.deleted is None and not task.finished else None
            if status is not None and not task.is_placeholder:
                yield pod, status

    def _stranded(self, job: JobInfo, pod: PodInfo) -> PendingStatus | None:
        """Return a status if the pod's own sub-gang lacks pods and so cannot start."""
        lack = self._gangs.sub_gang_incomplete(job, pod)
        return PendingStatus(Reason.GANG_INCOMPLETE, lack) if lack else None

    def _nominated(self, job: JobInfo, pod: PodInfo) -> PendingStatus:
        awaited = {other for each in self.nominations.by_job.get(job, ()) for other in each.awaited}
        ends = [each.task.deleted for each in awaited if each.task.deleted is not None]
        node = self._cluster.node_table.names[pod.allocation.row] if pod.allocation else ""
        kept = f"its room on node {node} is kept for it"
        if not awaited and self._cluster.any_risky(job.allocations.values()):
            cause = "the node is calm: a pod leaving now could make the kubelet choose NUMA zones that fail"
            return PendingStatus(Reason.NUMA_MISALIGNED, f"{kept} until {cause}")
        if not awaited and self._cluster.any_awaits_devices(job.allocations.values()):
            cause = "the controller manager has deallocated the claim of a pod that has ended"
            return PendingStatus(Reason.INSUFFICIENT_RESOURCES, f"{kept} until {cause}")
        message = f"{kept}, with {counted(len(awaited), 'pod')} still to leave"
        return PendingStatus(Reason.INSUFFICIENT_RESOURCES, message, estimated_start=max(ends, default=None))


def _followers_note(job: JobInfo) -> str:
    """Return what to say of the followers that a waiting leader must have room for."""
    if not job.is_gang or job.allocations:
        return ""
    tasks = [pod.task for pod in job.pending.values()]
    notes = (each.note for task in tasks for each in task.followers)
    return next(notes, "") if any(task.is_placeholder for task in tasks) else ""


def _is_worth_estimating(eq_class: EquivalenceClass) -> bool:
    """A queue's bound stops a job with refusals on only some nodes, so that it may yet start on others."""
    return any(
        status.reason in _WORTH_ESTIMATING or (status.reason is Reason.QUEUE_LIMIT and status.refusals)
        for status in eq_class.statuses.values()
    )


def _first_worth_estimating(eq_classes: Iterable[EquivalenceClass], count: int) -> list[EquivalenceClass]:
    """Like `nsmallest` by head, but up to ten times faster: only early classes have their statuses read."""
    first: list[EquivalenceClass] = []
    for eq_class in eq_classes if count else ():
        if (len(first) < count or eq_class.head < first[-1].head) and _is_worth_estimating(eq_class):
            insort(first, eq_class, key=attrgetter("head"))
            del first[count:]
    return first


def _error_status(error: Exception) -> PendingStatus:
    return PendingStatus(Reason.UNSUPPORTED, describe_fault(error, set_aside=False))
