"""Admits PodGroups (phase Inqueue), like Volcano's enqueue action: some controllers create no pods before."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from moorage.engine.eviction.evictable import ByQueue, Evictable
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import (
    LimitViolation,
    QueueRequest,
    crowded_out,
    exceeds_outright,
    is_bounded,
    margins_to_hold,
    violations,
)
from moorage.engine.queues.minimums import Usage, has_minimum
from moorage.engine.queues.users import reordered_by_user
from moorage.engine.reservations.limit_grants import LimitGrants
from moorage.engine.state.changes import Changes
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.protocols import Ledger, store
from moorage.engine.state.records import Allocation, JobInfo, QueueInfo
from moorage.engine.state.totals import Totals, add, less, total
from moorage.model.queues import NamespaceQuota
from moorage.model.reasons import PendingStatus, Reason


@dataclass
class _Promised:
    """What admitted groups still need."""

    jobs: set[JobInfo] = field(default_factory=set)
    by_queue: dict[QueueInfo, Usage] = field(default_factory=dict)
    by_namespace: dict[str, Totals] = field(default_factory=dict)

    def add(self, job: JobInfo, needed: Usage) -> None:
        self.jobs.add(job)
        for level in job.queue.path if job.queue else ():
            self.by_queue.setdefault(level, Usage()).add(needed)
        add(self.by_namespace.setdefault(job.namespace, {}), _quota_usage(job).items())

    def under(self, queue: QueueInfo) -> Usage:
        return self.by_queue.get(queue) or Usage()

    def request(self, needed: Usage, level: QueueInfo, freed: ByQueue) -> QueueRequest:
        """Return a request for `needed` on top of the promises under that queue, once `freed` is gone."""
        promised = self.under(level)
        charged = less(freed.get(level, {}), promised.amounts), less({}, promised.non_preemptible)
        return QueueRequest(needed.amounts, needed.non_preemptible, *charged)


@dataclass(eq=False)
class GroupAdmission(Ledger):
    """Admits a group that lacks pods if its minimum resources fit its queue's limits and ResourceQuotas."""

    watches = (NamespaceQuota,)

    gangs: Gangs
    reserved_for: Callable[[JobInfo], Iterable[Allocation]]
    grants: LimitGrants
    guard: JobGuard

    def __post_init__(self) -> None:
        self._cluster, self._queues = self.gangs.cluster, self.gangs.cluster.queues
        self._holds = self.grants.holds
        self._admitted: set[JobInfo] = set()
        self._unready: set[JobInfo] = set()  # gangs below their minimum
        self._blocked: set[JobInfo] = set()  # those of `_unready` with no pod that can be tried
        self._quotas: dict[str, NamespaceQuota] = {}
        self._seek_at = self._retry_at = math.inf  # when a group is due a hold; when a protection ends
        self._has_news = False  # since holds were last sought
        self.refusals: dict[JobInfo, PendingStatus] = {}

    @property
    def next_timer(self) -> float:
        return min(self._seek_at, self._retry_at)

    def put(self, kind: type, key: str, obj: NamespaceQuota | None, changes: Changes) -> None:
        store(self._quotas, key, obj)
        self._has_news = True

    def is_admitted(self, job: JobInfo) -> bool:
        return job in self._admitted or (job.group is not None and job.group.admitted)

    def follow(self, job: JobInfo) -> None:
        """Update the records of a gang that has changed. A gang that reaches its minimum is admitted."""
        self._blocked.discard(job)
        self._has_news = True
        if job.group is None or job.reservation is not None:
            self.forget(job)
        elif job.pods and self.gangs.satisfied(job):
            self._unready.discard(job)
            self.refusals.pop(job, None)
            self._admitted.add(job)
        else:
            self._unready.add(job)
            if not (job.pending and job.eligible):
                self._blocked.add(job)

    def forget(self, job: JobInfo) -> None:
        self._admitted.discard(job)
        self._blocked.discard(job)
        self._unready.discard(job)
        self.refusals.pop(job, None)

    def seek_holds(self, changes: Changes) -> bool:
        """Give holds to the groups that have waited long for admission. Return True if any got one.

        Call it before jobs are tried, or they would take the room first.
        """
        now = self._cluster.now
        if not (self._has_news or changes or self._seek_at <= now):
            return False
        self._has_news, self._seek_at, granted = False, math.inf, False
        promised = None
        for job in self._asking():
            with self.guard(job):
                if (due_at := self.grants.due_at(job)) > now:
                    self._seek_at = min(self._seek_at, due_at)
                    continue
                promised = promised or self._promised(self._blocked)
                if self._could_use_hold(job, promised):
                    granted |= self.grants.request_for_group(job)
                else:
                    self.grants.release(job)
        for hold in self._holds.by_queue.values():
            if self.is_admitted(hold.job):
                self.grants.await_pods(hold.job)
        return granted

    def review(self) -> list[JobInfo]:
        """Admit the groups that the limits now allow, in job order. Return those whose result changed."""
        self._retry_at = math.inf
        if not (asking := self._asking()):
            return []
        promised, changed = self._promised(self._unready), []
        evictable = Evictable(self._cluster, self.grants.protections)
        for job in asking:
            with self.guard(job):
                if job.pods and not self.gangs.incomplete(job):
                    continue
                beside = self._promised_before(job, promised) if self._holds.of(job) else promised
                refusal = self._queue_refusal(job, beside, evictable) or self._quota_refusal(job, promised)
                if refusal is None or refusal != self.refusals.get(job):
                    changed.append(job)
                if refusal is None:
                    self.refusals.pop(job, None)
                    self._admitted.add(job)
                    self.grants.await_pods(job)
                    promised.add(job, self._still_needed(job))
                else:
                    self.refusals[job] = refusal
        self._retry_at = evictable.retry_at
        return changed

    def violation(self, job: JobInfo) -> LimitViolation | None:
        """Return the first limit or quota that keeps the group from being admitted without evictions."""
        return next(self._violations(job, self._still_needed(job), self._promised(self._unready), {}), None)

    def limited(self) -> dict[JobInfo, LimitViolation]:
        """Return the first group of each queue that a limit keeps from being admitted, with that limit."""
        refused = (job for job, why in self.refusals.items() if why.reason is Reason.QUEUE_LIMIT)
        first = {job.queue: job for job in sorted(refused, key=lambda job: job.order, reverse=True)}
        return {job: found for job in first.values() if (found := self.violation(job))}

    def _asking(self) -> list[JobInfo]:
        asking = (job for job in self._blocked if not self.is_admitted(job))
        return reordered_by_user(sorted(asking, key=lambda job: job.order))

    def _promised(self, jobs: Iterable[JobInfo]) -> _Promised:
        promised = _Promised()
        for job in filter(self.is_admitted, jobs):
            promised.add(job, self._still_needed(job))
        return promised

    def _promised_before(self, holder: JobInfo, promised: _Promised) -> _Promised:
        """Return the promises but those to groups that the hold stops, as each would wait for the other."""

        def is_stopped(job: JobInfo) -> bool:
            pods = self.gangs.select(job, {}) if job.eligible else None
            held = self._holds.in_way_of(pods) if pods else None
            return held is not None and held.hold.job is holder

        return self._promised(job for job in promised.jobs if not is_stopped(job))

    def _could_use_hold(self, job: JobInfo, promised: _Promised) -> bool:
        """True if the group would be admitted once running pods have ended. `promised` has no known end."""
        group, queue = job.group, job.queue
        if not (group and group.ours and has_minimum(job) and queue and is_bounded(self._queues, job)):
            return False
        if (
            group.obstacle
            or job.allocations
            or self._cluster.settings.coexist
            or self._queues.unavailability(job)
        ):
            return False
        for level in queue.path:
            needed = self._still_needed(job)
            needed.add(promised.under(level))
            if exceeds_outright(self._queues, level, needed):
                return False
        return self._quota_refusal(job, promised) is None

    def _queue_refusal(self, job: JobInfo, promised: _Promised, evictable: Evictable) -> PendingStatus | None:
        """Return why the job's queue cannot admit the job on top of what is `promised`, or None.

        What the job could evict counts as free, since without pods it could never take that.
        """
        if job.group is not None and job.group.obstacle:
            return job.group.obstacle
        queue, unavailable = job.queue, self._queues.unavailability(job)
        if queue is None or unavailable:
            return PendingStatus(Reason.QUEUE_UNAVAILABLE, unavailable or "")
        needed = self._still_needed(job)
        if not (needed.amounts and is_bounded(self._queues, job)):
            return None
        if exceeded := list(self._violations(job, needed, promised, {})):
            wanted = total((needed.amounts.items(), promised.under(queue).amounts.items()))
            freed = evictable.by(job, wanted, exceeded, self._holds.backfilled_of(job))
            for violation in self._violations(job, needed, promised, freed) if freed else exceeded:
                start = self.grants.estimated_start(hold) if (hold := self._holds.of(job)) else None
                return PendingStatus(
                    Reason.QUEUE_LIMIT, f"not admitted: it {violation}", estimated_start=start
                )
        wanted_margins = (
            margin
            for level in (queue.path if self._holds.by_queue else ())
            for margin in margins_to_hold(self._queues, job, promised.request(needed, level, {}))
            if margin.bound.queue is level
        )
        held = self._holds.in_way_of_group(job, needed, wanted_margins, promised.jobs)
        return held and PendingStatus(Reason.RESERVED, f"not admitted: {held}", held_under_limit=True)

    def _violations(
        self, job: JobInfo, needed: Usage, promised: _Promised, freed: ByQueue
    ) -> Iterator[LimitViolation]:
        for level in job.queue.path if job.queue else ():
            found = violations(self._queues, job, promised.request(needed, level, freed), later=True)
            yield from (violation for violation in found if violation.queue is level)
        if job.queue and (violation := crowded_out(self._queues, job.queue, needed.amounts)):
            yield violation

    def _quota_refusal(self, job: JobInfo, promised: _Promised) -> PendingStatus | None:
        usage, beside = _quota_usage(job), promised.by_namespace.get(job.namespace, {})
        for key, quota in sorted(self._quotas.items()) if usage else ():
            for name, most in sorted(quota.hard.nanos.items()) if quota.namespace == job.namespace else ():
                asked = usage.get(name, 0)
                if asked and asked + quota.used.nanos.get(name, 0) + beside.get(name, 0) > most:
                    message = f"not admitted: ResourceQuota {key} has too little {name} left"
                    return PendingStatus(Reason.QUEUE_LIMIT, message)
        return None

    def _still_needed(self, job: JobInfo) -> Usage:
        """Return the part of the group's minimum resources that its queue does not count yet."""
        if job.allocations and has_minimum(job):
            return Usage()
        allocs = (*job.allocations.values(), *self.reserved_for(job))
        return self._queues.minimums.unused_beside(job, total(alloc.charge for alloc in allocs))


def _quota_usage(job: JobInfo) -> Mapping[str, int]:
    """Return what the job's pods will add to a ResourceQuota. Existing pods are already in its status."""
    usage = job.group.min_quota_usage if job.group and not job.pods else None
    return usage.nanos if usage else {}
