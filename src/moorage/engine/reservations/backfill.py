"""Backfill rules: which pods must stay out of a job's held capacity, and which the job may evict from it.

A slot is an allocation's index in the allocation table.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.protections import Protections
from moorage.engine.queues.entitlement import Standing, branch_of, is_within_quota, overshoot
from moorage.engine.queues.limits import fits_beside_guarantees
from moorage.engine.queues.users import precedes
from moorage.engine.reservations.forecast import NEVER
from moorage.engine.state.gpu_models import model_in
from moorage.engine.state.job_settings import may_preempt
from moorage.engine.state.node_table import Floats, Mask
from moorage.engine.state.records import (
    ASSUMED,
    RESERVED,
    TERMINATING,
    Allocation,
    JobInfo,
    PodInfo,
    QueueInfo,
)
from moorage.engine.state.totals import total
from moorage.resources.names import PODS

_SHORTEST_LOAN = 60.0  # seconds; a pod needs about that long to start and to stop


class HoldClaim(NamedTuple):
    standing: Standing
    since: float  # when the job first held room against other queues


class HoldOwner:
    """A snapshot of a job that has, or might get, a hold. Its claim on the capacity dates from `since`."""

    def __init__(
        self, job: JobInfo, cluster: Cluster, protections: Protections, claim: HoldClaim | None = None
    ) -> None:
        self.job = job
        self._cluster = cluster
        self._protections = protections
        self._preempts = may_preempt(job)
        self.booked_start = job.reservation.start if job.reservation else None
        waits = self.booked_start is None
        self.since = job.waiting_since() + cluster.settings.hold_after if waits else job.created
        # An evicted gang counts as new, or the gang and backfilled pods could evict each other for ever.
        self._created = max(job.created, protections.evictions.last_eviction(job))
        self.standing, claimed = claim or HoldClaim(Standing.WITHIN_SHARE, cluster.now)
        # Lower wins. Holds go in the order of their claims, or the oldest backlog would always win.
        self.seniority = waits, self.standing is Standing.OUT_OF_TURN, claimed * waits, self.since, job.order

    def is_behind(self, pod: PodInfo) -> bool:
        """True if the pod must respect this hold. Every pod must respect a booking.

        Other holds restrict later jobs of the same queue, and other queues' jobs as `Standing` says.
        """
        job = pod.job
        if self.booked_start is not None:
            return True
        if job.queue is None or job.queue is self.job.queue:
            return precedes(self.job, job)
        if self.standing is Standing.OUT_OF_TURN:
            return False
        assert self.job.queue is not None
        branch = branch_of(job.queue, self.job.queue)
        if is_within_quota(branch, dict(pod.demand), _pods_to_come(pod)) or _is_within_models(branch, pod):
            return False
        return self.standing is Standing.IN_TURN or self._above_share(job.queue, pod, _pods_to_come(pod))

    def may_borrow(self, pod: PodInfo, start: float) -> bool:
        """True if a pod may use the room until it is evicted. One known to outlast the loan may not."""
        now = self._cluster.now
        return is_worth_lending(now, start, pod.end_time(now)) and self.can_evict(pod, start)

    def note_refusal(self, pod: PodInfo, start: float) -> None:
        """Note which jobs like this refused pod's could use the room: shorter ones, or evictable ones."""
        window = self._cluster.backfill_window
        if pod.run_time is not None:
            window.note_end(start)
        is_lendable = pod.preemptible and self._preempts and (start == math.inf or pod.run_time is None)
        if is_lendable and pod.job.created <= self._created:
            window.note_age(self._created)

    def can_evict(self, pod: PodInfo, at: float) -> bool:
        """True if the pod, running or about to run, could be evicted for this job at `at` (infinity: now)."""
        job, mine, evictions = pod.job, self.job, self._protections.evictions
        if not (pod.preemptible and self._preempts):
            return False
        outranked = job.queue is mine.queue and job.priority < mine.priority
        now = self._cluster.now
        # If the job's start is known, a pod that states its end keeps the room until then.
        keeps_room = self.booked_start is None and at < math.inf and now < pod.end_time(now) < math.inf
        at = now if at == math.inf else at
        return (
            ((outranked and self._cluster.settings.preempt) or (not keeps_room and self._is_backfilled(pod)))
            and evictions.delay_ends_at(mine) <= at
            and not self._protections.of(pod, mine.queue, at)
            and not (pod.task.node is None and evictions.pdbs.will_cover(pod.task))
        )

    def backfilled(self, start: float) -> Mask | None:
        """Return the slots of the running pods that this job may evict with reason `Reserved`, or None."""
        table, now = self._cluster.table(), self._cluster.now
        facts = table.facts
        overran = facts["promised_end"] <= now
        if self.booked_start is not None:
            came_after = facts["started"] >= self.since
            if self.since < self.booked_start:  # a manifest may give no creation time
                overran &= came_after
            overran |= (facts["ends"] <= min(now, self.booked_start)) & came_after
        # Only pods in held capacity have a recorded `promised_end`, but their gang may have to go whole.
        if (gangs := facts["gang"][overran]).any():
            overran |= np.isin(facts["gang"], gangs[gangs > 0]) & np.isinf(facts["promised_end"])
        backfilled = table.evictable(self._cluster.step) & facts["ours"]
        backfilled &= facts["preemptible"] | overran
        if self.booked_start is None:
            backfilled &= (facts["created"] > self._created) & (facts["started"] >= self.since)
            if start < math.inf:
                backfilled &= (
                    overran
                    | (facts["ends"] <= now)
                    | np.isinf(facts["ends"])
                    | (facts["status"] == ASSUMED.value)
                )
            verdicts: dict[object, bool] = {}  # another queue's pods that are alike get the same
            for slot in np.flatnonzero(backfilled).tolist():
                alloc = table.allocations[slot]
                assert alloc is not None
                pod, job = alloc.pod, alloc.pod.job
                size = job.group and job.group.min_member
                key = job if job.queue is self.job.queue else (job.queue, pod.demand, pod.in_turn, size)
                if key not in verdicts:
                    verdicts[key] = self._is_backfilled(pod)
                backfilled[slot] = verdicts[key]
        return backfilled if backfilled.any() else None

    def free_times(self) -> Floats:
        """For each slot, return the time from which this job could use its resources, or `NEVER`.

        For a booking, whatever is not free by its start time is `NEVER`.
        """
        cluster, job = self._cluster, self.job
        table, now = cluster.table(), cluster.now
        facts = table.facts
        times: Floats = np.where(facts["ends"] > now, facts["ends"], math.inf)
        times[facts["permanent"] & np.isinf(times)] = NEVER
        times[facts["status"] == TERMINATING.value] = now
        evictable = facts["preemptible"] & facts["in_use"]
        if self.booked_start is None:
            times[facts["status"] == RESERVED.value] = NEVER
            same_queue = facts["queue"] == (job.queue and job.queue.number)
            outranked = same_queue & (facts["priority"] < job.priority)
            evictable &= outranked | ((facts["created"] > self._created) & (facts["started"] >= self.since))
        at = max(now, self.booked_start or now)
        for slot in np.flatnonzero(evictable).tolist():
            if (alloc := table.allocations[slot]) and self.can_evict(alloc.pod, at):
                times[slot] = now
        if at > now:
            times = np.where(times <= at, now, NEVER)
        times[[table.slot_of(alloc.pod) for alloc in job.allocations.values()]] = NEVER
        times[~facts["in_use"]] = NEVER
        return times

    def fits_beside_guarantees(self, pods: Sequence[PodInfo], free_at: Floats) -> bool:
        """True if the pods fit beside other queues' guarantees and what `free_at` says is never freed."""

        def staying() -> Iterator[Allocation]:
            allocs = self._cluster.table().allocations
            yield from filter(None, (allocs[slot] for slot in np.flatnonzero(np.isnan(free_at)).tolist()))

        return fits_beside_guarantees(self._cluster.queues, self.job, pods, staying())

    def _is_backfilled(self, pod: PodInfo) -> bool:
        """True if the pod came after this job's claim and must yield to it. Every pod yields to a booking."""
        if self.booked_start is not None:
            return True
        came_after = pod.job.created > self._created and pod.start_time(self._cluster.now) >= self.since
        may_evict = pod.job.queue is self.job.queue or not (pod.in_turn or self._would_be_reclaimed_by(pod))
        return came_after and may_evict and self.is_behind(pod)

    def _would_be_reclaimed_by(self, other: PodInfo) -> bool:
        """True if another queue's pod, evicted and resubmitted, might reclaim the capacity straight back."""
        queue, pod = self.job.queue, next(iter(self.job.pending.values()), None)
        if not (queue and pod and pod.preemptible and self._cluster.settings.reclaim):
            return False
        theirs, pods = other.job.queue, other.job.group.min_member if other.job.group else 1
        if theirs and self._above_share(theirs, other, pods, alone=True):  # too large ever to reclaim
            return False
        is_exposed = queue.spec.reclaimable and self.standing is not Standing.IN_TURN
        return is_exposed and self._above_share(queue, pod, _pods_to_come(pod))

    def _above_share(self, queue: QueueInfo, pod: PodInfo, pods: int, *, alone: bool = False) -> bool:
        """True if so many pods like this one pass the queue's share of any resource, in its quota or not."""
        over = overshoot(queue, total([pod.demand]), self._cluster.queues.share(queue), pods, alone=alone)
        return any(name != PODS for name in over)


def is_worth_lending(now: float, start: float, end: float) -> bool:
    """True if a job that ends at `end` might finish, or get work done, before its eviction at `start`."""
    return math.inf in (start, end) and not now < start < now + _SHORTEST_LOAN


def _is_within_models(queue: QueueInfo, pod: PodInfo) -> bool:
    """True if the pod's gang is divided among GPU models, within the queue's quota of each."""
    if not (pod.job.is_gang and model_in(pod.demand) in queue.quota):
        return False
    unplaced = (each for each in pod.job.pending.values() if each.allocation is None)
    return is_within_quota(queue, total(each.demand for each in unplaced if model_in(each.demand)))


def _pods_to_come(pod: PodInfo) -> int:
    """Return how many pods the job adds to its queue's usage if this one starts; 0 if it is placed."""
    job = pod.job
    lacking = (job.group.min_member if job.group else 1) - len(job.allocations) - len(job.succeeded)
    return 0 if pod.allocation else max(lacking, 1)
