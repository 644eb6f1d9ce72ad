"""Publishes the statuses of pods, groups, queues and reservations: all at once, or those that changed.

Changes are taken in small slices between scheduling steps. A survey is a pass over the whole cluster for one
kind of status: queues, reservations, estimates or warnings.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from moorage.engine.cache.cluster import Cluster
from moorage.engine.cache.job_cache import JobCache
from moorage.engine.loop.scheduling_queue import EquivalenceClass, PendingStatuses, SchedulingQueue
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.format import describe_fault
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.records import JobInfo, PodInfo
from moorage.engine.status.pending import AWAITS_TURN, PendingReasons
from moorage.engine.status.queue_gates import QueueGates
from moorage.engine.status.statuses import JobStatuses, hold_statuses, queue_statuses
from moorage.model.reasons import ObjectWarning, PendingStatus
from moorage.model.statuses import GroupStatus, PendingPod, QueueStatus, Report, ReservationStatus, Status

K = TypeVar("K")
S = TypeVar("S", bound=Status)

_DIAGNOSIS_COST = 20  # towards the limit, where one status costs 1
_REPUBLISH_AFTER = 60.0  # seconds between updates to a large class, if only its messages change
_SMALL_CLASS = 20
_JOBS_PER_GATE_SLICE = 250
_EXPENSIVE_PERIOD = 5.0  # seconds between surveys of estimates and warnings
_PERIOD_PER_QUEUE = 0.005  # between queue surveys, so that hundreds are not surveyed after every pod


class _Throttle:
    """Rate limit for a survey that is to run after changes."""

    def __init__(self) -> None:
        self.stale = False
        self.not_before = -math.inf  # stays so if nobody asks for changes

    def is_due(self, now: float) -> bool:
        return self.stale and self.not_before <= now

    def next_timer(self, now: float) -> float:
        return self.not_before if self.stale and now < self.not_before else math.inf


@dataclass(eq=False)
class StatusPublisher:
    """Remembers what was last published, and returns what differs. Called by `Engine`."""

    cluster: Cluster
    jobs: JobCache
    manager: ReservationManager
    waiting: SchedulingQueue
    unpublished: dict[JobInfo, None]
    pending: PendingReasons
    gates: QueueGates
    builder: JobStatuses
    reclaims: Callable[[JobGuard], list[ObjectWarning]]

    def __post_init__(self) -> None:
        self.missed: list[EquivalenceClass] = []  # asleep although they would fit; for the loop to wake
        self._published_queues: dict[int, QueueStatus] = {}
        self._published_reservations: dict[str, ReservationStatus] = {}
        self._published_groups: dict[str, GroupStatus] = {}
        self.published_warnings: set[ObjectWarning] = set()
        self._stale_classes: list[EquivalenceClass] = []
        self._surveys: dict[Callable[[], Sequence[Status]], None] = {}  # those due, in order
        self._jobs_have_turn = False  # slices alternate, so that neither surveys nor jobs are starved
        self._changed = False
        self._queues, self._expensive = _Throttle(), _Throttle()
        self._postponed: set[EquivalenceClass] = set()  # large classes whose new messages are held back
        self._republish_at = self._first_estimate = math.inf

    @property
    def next_timer(self) -> float:
        now = self.cluster.now
        surveys = self._queues.next_timer(now), self._expensive.next_timer(now)
        return min(*surveys, self._republish_at, self._first_estimate)

    @property
    def has_changes(self) -> bool:
        now = self.cluster.now
        is_due = self._queues.is_due(now) or self._expensive.is_due(now)
        return bool(self._changed or self._stale_classes or self._surveys or self.unpublished or is_due)

    def run_timers(self) -> None:
        """Have held-back messages published, and the estimates redone once an estimated start has passed."""
        now = self.cluster.now
        if self._republish_at <= now:
            for eq_class in self._postponed:
                eq_class.statuses_stale = True
            self._postponed, self._republish_at = set(), math.inf
            self.note_change()
        if self._first_estimate <= now:
            self._first_estimate, self._expensive.stale = math.inf, True

    def note_change(self) -> None:
        self._changed = self._queues.stale = self._expensive.stale = True

    def changes(self, limit: int | None) -> list[Status]:
        """Return the next slice of changed statuses, about `limit` statuses' worth of work; all if None."""
        left = math.inf if limit is None else limit
        found: list[Status] = []
        if self._changed and not self._stale_classes and self._reservation_changes not in self._surveys:
            self._changed = False
            if self.manager.reservations.by_key or self._published_reservations:
                self._surveys[self._reservation_changes] = None
            self._stale_classes = [each for each in self.waiting.asleep if each.statuses_stale]
        while self._stale_classes and left > 0:
            left -= _DIAGNOSIS_COST
            self._rediagnose(self._stale_classes.pop())
        if not self._stale_classes:
            self._add_throttled_surveys()
        if limit is None:
            while self._surveys:
                found += self._survey()
        elif self._surveys and left == limit and not (self._jobs_have_turn and self.unpublished):
            self._jobs_have_turn = True
            return self._survey()
        self._jobs_have_turn, left = False, max(left, 1)
        while self.unpublished and left > 0:
            job, _ = self.unpublished.popitem()
            changes = self._job_changes(job)
            found += changes
            left -= max(len(changes), 1)
        return found

    def report(self) -> Report:
        """Return every status, worked out afresh."""
        for eq_class in list(self.waiting.eq_classes()):
            self._set_statuses(eq_class, self.pending.diagnose(eq_class))
        self._estimate()
        self._review_gates(None)
        pending: list[PendingPod] = []
        groups: list[GroupStatus] = []
        for job in self.jobs.jobs():
            reasons = self.pending.of(job)
            pending += (self._pending_pod(pod, why) for pod, why in reasons.items())
            groups += self._group_status(job, reasons)
        for info in self.manager.reservations.by_key.values():
            groups += self._group_status(info.job, {})
        return Report(
            self.cluster.now,
            tuple(sorted(pending, key=lambda each: each.task.key)),
            tuple(sorted(groups, key=lambda status: status.group.key)),
            tuple(queue_statuses(self.cluster.queues)),
            tuple(self._reservations()),
            tuple(hold_statuses(self.manager, self.cluster.node_table.names)),
            tuple(self._warnings()),
        )

    def _rediagnose(self, eq_class: EquivalenceClass) -> None:
        if eq_class.awake or not len(eq_class):
            return
        statuses = self.pending.diagnose(eq_class)
        job = eq_class.head.job
        if not statuses and job.eligible:
            self.missed.append(eq_class)
        elif len(eq_class) <= _SMALL_CLASS or self._worth_republishing(eq_class, statuses):
            self._set_statuses(eq_class, statuses)
        elif statuses != eq_class.statuses:
            self._postponed.add(eq_class)
            self._republish_at = min(self._republish_at, eq_class.statuses_at + _REPUBLISH_AFTER)

    def _worth_republishing(self, eq_class: EquivalenceClass, statuses: PendingStatuses) -> bool:
        """True if a large class's reasons have changed, or its last statuses are old enough to republish."""
        new = {shape: status.reason for shape, status in statuses.items()}
        old = {shape: status.reason for shape, status in eq_class.statuses.items()}
        return new != old or eq_class.statuses_at + _REPUBLISH_AFTER <= self.cluster.now

    def _set_statuses(self, eq_class: EquivalenceClass, statuses: PendingStatuses) -> None:
        statuses = statuses or AWAITS_TURN
        if statuses != eq_class.statuses:
            eq_class.statuses, eq_class.statuses_at = statuses, self.cluster.now
            self.unpublished.update(dict.fromkeys(eq_class.jobs()))

    def _add_throttled_surveys(self) -> None:
        cluster, queues, expensive = self.cluster, self._queues, self._expensive
        if queues.is_due(cluster.now):
            queues.stale = False
            queues.not_before = cluster.now + _PERIOD_PER_QUEUE * len(cluster.queues.queues)
            self._surveys[self._queue_changes] = None
        if expensive.is_due(cluster.now) and self._review_gates not in self._surveys:
            # A change that is still to be looked at may bring more classes that need an estimate.
            expensive.stale, expensive.not_before = self._changed, cluster.now + _EXPENSIVE_PERIOD
            self._surveys.update(dict.fromkeys((self._estimate, self._review_gates, self._new_warnings)))

    def _survey(self) -> list[Status]:
        """Run the next survey. Each gets a whole slice, since it can delay binds by milliseconds."""
        survey = next(iter(self._surveys))
        del self._surveys[survey]
        return list(survey())

    def _estimate(self) -> list[Status]:
        """Update the estimates. Returns nothing, as they are published with a job's statuses."""
        self.unpublished.update((job, None) for job in self.pending.estimate() if job.exists)
        self._first_estimate = self.pending.first_estimate()
        return []

    def _review_gates(self, most_jobs: int | None = _JOBS_PER_GATE_SLICE) -> list[Status]:
        """Like `_estimate`, for the gates. With a backlog, this survey takes several slices."""
        if (changed := self.gates.review(self.pending.guard, most_jobs)) is None:
            self._surveys[self._review_gates] = None
        else:
            self.unpublished.update((job, None) for job in changed if job.exists)
        return []

    def _new_warnings(self) -> list[ObjectWarning]:
        gangs = self.jobs.gangs
        self._published_groups = {key: each for key, each in self._published_groups.items() if key in gangs}
        warnings = self._warnings()
        new = [warning for warning in warnings if warning not in self.published_warnings]
        self.published_warnings = set(warnings)
        return new

    def _queue_changes(self) -> list[QueueStatus]:
        """Return the changed queues, by identity: a re-created Queue is equal, but has lost its status."""
        statuses = queue_statuses(self.cluster.queues, with_past=False)  # past usage changes all the time
        return _changes(self._published_queues, {id(status.queue): status for status in statuses})

    def _reservation_changes(self) -> list[ReservationStatus]:
        present = {status.reservation.key: status for status in self._reservations()}
        return _changes(self._published_reservations, present)

    def _job_changes(self, job: JobInfo) -> list[Status]:
        if job.reservation is not None:
            return []
        found: list[Status] = []
        reasons = self.pending.of(job)
        for pod, status in reasons.items():
            shown = self.gates.status_of(pod, status)
            if pod.published != shown:
                pod.published = shown
                found.append(PendingPod(pod.task, shown, job.key, job.queue_name))
        for group in self._group_status(job, reasons):
            if self._published_groups.get(job.key) != group:
                self._published_groups[job.key] = group
                found.append(group)
        return found

    def _pending_pod(self, pod: PodInfo, status: PendingStatus) -> PendingPod:
        return PendingPod(pod.task, self.gates.status_of(pod, status), pod.job.key, pod.job.queue_name)

    def _group_status(self, job: JobInfo, reasons: dict[PodInfo, PendingStatus]) -> list[GroupStatus]:
        if job.group is not None:
            with self.pending.guard(job):
                pods = sorted(reasons, key=lambda pod: (pod.task.obstacle is not None, pod.task.key))
                return [self.builder.group_status(job, job.group, [reasons[pod] for pod in pods])]
        return []

    def _reservations(self) -> Iterator[ReservationStatus]:
        for _, info in sorted(self.manager.reservations.by_key.items()):
            try:
                if info.restored:
                    yield self.builder.reservation_status(info)
            except Exception as error:
                self.pending.guard.record(info.job, error)

    def _warnings(self) -> list[ObjectWarning]:
        guard = self.pending.guard
        found = {warning for ledger in self.cluster.ledgers for warning in ledger.warnings()}
        found.update(self.reclaims(guard))
        guard.faults, guard.unhandled = {job: error for job, error in guard.faults.items() if job.exists}, []
        for job, error in (guard.faults | dict(self.pending.faults)).items():
            message = describe_fault(error, set_aside=job in self.pending.faults)
            found.add(ObjectWarning.about("PodGroup" if job.is_gang else "Pod", job.key, message))
        return sorted(found, key=lambda warning: (warning.object, warning.message))


def _changes(published: dict[K, S], present: dict[K, S]) -> list[S]:
    """Return the statuses in `present` that differ from `published`, and update `published`."""
    changes = [status for key, status in present.items() if published.get(key) != status]
    published.clear()
    published.update(present)
    return changes
