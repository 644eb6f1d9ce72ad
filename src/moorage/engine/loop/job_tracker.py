"""Decides, whenever a job changes, whether the job belongs in the scheduling queue."""

import math
from dataclasses import dataclass

from moorage.engine.cache.job_cache import JobCache
from moorage.engine.eviction.stale_gangs import StaleGangs
from moorage.engine.filters.bind_failures import BindFailureFilter
from moorage.engine.loop.enqueue import GroupAdmission
from moorage.engine.loop.scheduling_queue import SchedulingQueue
from moorage.engine.placement.gangs import Gangs
from moorage.engine.placement.obstacles import obstacle_of
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.changes import Changes
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.records import MINIMUM, NOMINATED, JobInfo, JobStage, PodInfo

_AVOID_FOR = 60.0  # seconds for which a pod avoids a node where its bind failed
_SET_ASIDE_FOR = 300.0


@dataclass(eq=False)
class JobTracker:
    """Queues the jobs that can be tried, keeps others in backoff, and forgets those that are gone."""

    gangs: Gangs
    jobs: JobCache
    changes: Changes
    manager: ReservationManager
    admission: GroupAdmission
    waiting: SchedulingQueue
    bind_failures: BindFailureFilter
    stale: StaleGangs
    guard: JobGuard

    def __post_init__(self) -> None:
        self._cluster = self.gangs.cluster
        self._backoff: dict[JobInfo, float] = {}  # until when
        self._avoiding: dict[PodInfo, float] = {}
        self._nominated: dict[JobInfo, None] = {}  # whose pending pods carry a nominatedNodeName
        self.next_timer = math.inf

    def sync_jobs(self) -> None:
        """Update the eligibility and queue entry of every job that has changed."""
        changed = self.changes.jobs
        while changed:
            for job in list(changed):  # in arrival order, which is mostly the scheduling order
                try:
                    self._sync(job)
                except Exception as error:
                    changed.pop(job, None)
                    self.guard.record(job, error)

    def update_queue(self, job: JobInfo, *, filtered: bool = False, was_tried: bool = False) -> None:
        """Add the job to the scheduling queue, move it or remove it. See `Filter.key` for `filtered`."""
        if job.is_gang:
            self.changes.unpublished[job] = None
            self.admission.follow(job)
            self.stale.follow(job)
        may_wait = job.pending and job not in self._backoff
        if may_wait and job.queue and (job.eligible or self._needs_booking(job)):
            stage = self._stage(job) if job.is_gang else MINIMUM
            eq_class = self.waiting.add(job, job.queue, stage, filtered=filtered, was_tried=was_tried)
            if eq_class.statuses or not eq_class.awake:  # else it gets the class's first statuses
                self.changes.unpublished[job] = None
        else:
            self.waiting.remove(job)
            if (alloc := job.allocations.get(job.key)) is not None and alloc.status is NOMINATED:
                self.changes.unpublished[job] = None

    def set_aside(self, job: JobInfo) -> None:
        """Stop trying a job that hit a bug for a while, and free what was kept for the job."""
        self._backoff[job] = self._cluster.now + _SET_ASIDE_FOR
        self.next_timer = min(self.next_timer, self._backoff[job])
        self.waiting.remove(job)
        self.manager.release(job)
        self.changes.unpublished[job] = None
        for pod in list(job.pending.values()):  # a trial kept before the error may have placed the pod
            self.jobs.unplace(pod)

    def back_off(self, pod: PodInfo, node: str | None, seconds: float) -> None:
        """After a failed bind, back the pod's job off for `seconds`, and have the pod avoid `node`."""
        now = self._cluster.now
        if seconds > 0:
            self._backoff[pod.job] = now + seconds
            self.next_timer = min(self.next_timer, now + seconds)
        if node is not None:
            self.bind_failures.set_avoided(pod, pod.avoided | {node})
            self._avoiding[pod] = now + _AVOID_FOR
            self.next_timer = min(self.next_timer, now + _AVOID_FOR)

    def note_bind_refused(self, pod: PodInfo, node: str, cause: str) -> None:
        """Keep the pod's job from evicting and from holding room, since the job could not use that room."""
        pod.job.bind_refusal = cause
        self.back_off(pod, node, 0.0)
        self.manager.release(pod.job)
        self.changes.jobs[pod.job] = self.changes.unpublished[pod.job] = None

    def note_bind_allowed(self, job: JobInfo, node: str | None) -> None:
        """Let the job evict again. If it is welcome on a node that it avoids, it stops avoiding any."""
        job.bind_refusal = None
        for pod in job.pending.values():
            if node in pod.avoided:
                self.bind_failures.set_avoided(pod, frozenset())
        self.changes.jobs[job] = self.changes.unpublished[job] = None

    def run_timers(self) -> None:
        now, changed = self._cluster.now, self.changes.jobs
        if self.next_timer > now:
            return
        for job in [job for job, until in self._backoff.items() if until <= now]:
            del self._backoff[job]
            self.guard.faults.pop(job, None)
            changed[job] = None
        for pod in [pod for pod, until in self._avoiding.items() if until <= now]:
            del self._avoiding[pod]
            self.bind_failures.set_avoided(pod, frozenset())
            changed[pod.job] = None
        self.next_timer = min([math.inf, *self._backoff.values(), *self._avoiding.values()])

    def note_nominated(self, job: JobInfo) -> None:
        self._nominated[job] = None

    def forget_nominated(self, job: JobInfo) -> None:
        self._nominated.pop(job, None)

    def take_nominated(self) -> list[JobInfo]:
        jobs = sorted(self._nominated, key=lambda job: job.order)
        self._nominated.clear()
        return jobs

    def _sync(self, job: JobInfo) -> None:
        if job.is_gang and job.exists:
            self.jobs.refresh_identity(job)
        del self.changes.jobs[job]
        if not (job.pods or job.exists):
            self._forget(job)
            return
        if job.pending:
            blocked = obstacle_of(job, self.gangs) is not None
            early = job.reservation is not None and self.manager.reservations.is_early(job)
            if job.eligible == (blocked or early):
                self.jobs.set_eligible(job, not job.eligible)
        if not (job.eligible and job.pending) and (job.is_gang or not job.allocations):
            self.changes.unpublished[job] = None
        self.update_queue(job)
        if job.is_gang and (eq_class := self.waiting.class_of.get(job)) is not None and eq_class.key is job:
            self.waiting.wake(eq_class)

    def _needs_booking(self, job: JobInfo) -> bool:
        """True for a reservation with a future start time that has no hold yet and could get one."""
        manager = self.manager
        unbooked = manager.reservations.is_early(job) and job not in manager.holds.by_job
        return unbooked and obstacle_of(job, self.gangs) is None

    def _stage(self, job: JobInfo) -> JobStage:
        if self.gangs.is_working(job):
            return JobStage.EXTRA
        return JobStage.REPAIR if job.allocations else JobStage.MINIMUM

    def _forget(self, job: JobInfo) -> None:
        self.waiting.remove(job)
        self.manager.release(job)
        self.gangs.forget(job)
        self.admission.forget(job)
        self.stale.forget(job)
        self.changes.unpublished.pop(job, None)
        self.guard.faults.pop(job, None)
        self._backoff.pop(job, None)
        self._nominated.pop(job, None)
