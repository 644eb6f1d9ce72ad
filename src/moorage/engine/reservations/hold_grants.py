"""Decides which long-waiting jobs get a hold (see `holds.py`), and when a hold moves or is given up."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.protections import Protections
from moorage.engine.queues.entitlement import Standing, crowds_quotas, standing_of
from moorage.engine.queues.users import precedes
from moorage.engine.reservations.backfill import HoldClaim, HoldOwner
from moorage.engine.reservations.forecast import Forecast, Forecaster
from moorage.engine.reservations.hold_backoff import HoldBackoff
from moorage.engine.reservations.holds import Hold, Holds
from moorage.engine.reservations.limit_holds import LimitHolds
from moorage.engine.state.changes import Changes
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.job_settings import hold_due_at
from moorage.engine.state.node_table import Floats
from moorage.engine.state.records import TERMINATING, JobInfo, PodInfo, QueueInfo
from moorage.engine.state.totals import total
from moorage.model.gpus import AMD_GPU, GPU
from moorage.resources import NANO

_OVERDUE_AFTER = 30.0  # seconds that pods take to stop; a hold later than this looks for other nodes
_LIMITS_CHECKED = 15  # holds whose queue limits and standing are checked in one review, round robin
_CHECKS_PER_HOLD_AFTER = 5  # how often a hold is checked so in the time of `holdAfter`
_ALLOCATIONS_SEARCHED = 20_000  # per review, in looking for earlier starts; at least one hold is searched


@dataclass(eq=False)
class HoldGrants:
    """Keeps at most one hold in each queue: for its first job that has waited `holdAfter`."""

    cluster: Cluster
    protections: Protections
    forecaster: Forecaster
    holds: Holds
    limit_holds: LimitHolds
    guard: JobGuard
    by_queue: dict[QueueInfo, Hold] = field(default_factory=dict)  # in the order of their next review
    given_up: list[Hold] = field(default_factory=list)  # the scheduler retries the jobs that these blocked
    claims: dict[JobInfo, HoldClaim] = field(default_factory=dict)  # they outlast a move of the job's hold
    backoff: HoldBackoff = field(default_factory=HoldBackoff)
    _checked_at: int = 0  # the node table's clock at the last review
    _refusals_seen: int = 0  # `KubeletRefusals.additions` at the last review

    @property
    def next_timer(self) -> float:
        starts = (hold.start for hold in self.by_queue.values())
        return min(starts, default=math.inf) + _OVERDUE_AFTER

    def due_at(self, job: JobInfo) -> float:
        return hold_due_at(job, self.cluster.settings)

    def is_next(self, job: JobInfo) -> bool:
        """True if the job would get its queue's hold, provided that there is capacity to hold."""
        if job.queue is None or not self.backoff.allows(job, self.cluster.now):
            return False
        current = self.by_queue.get(job.queue)
        is_first = current is None or precedes(job, current.job)
        return is_first and self.due_at(job) <= self.cluster.now

    def grant(self, job: JobInfo, pods: Sequence[PodInfo]) -> None:
        """Make a hold for a job that `is_next`, from no sooner than its queue's limits will have room."""
        self.backoff.note_grant(job, self.cluster.now)
        if not self._make(job, pods):
            self.backoff.note_failure(job, self.cluster.now)

    def release(self, job: JobInfo) -> None:
        self.backoff.forget_failure(job)
        self.claims.pop(job, None)
        if job in self.holds.by_job:
            for queue, hold in list(self.by_queue.items()):
                if hold.job is job:
                    self._give_up(queue)

    def review(self, changes: Changes) -> None:
        """Drop holds that are no longer due, remake overdue or lost ones, and move some earlier."""
        if changes.everything or changes.changed_nodes:
            self.backoff.forget_failures()
        if not self.by_queue:
            return
        cluster = self.cluster
        size = len(cluster.table().allocations) + cluster.node_table.size
        searches = max(1, _ALLOCATIONS_SEARCHED // size)
        checked_at, self._checked_at = self._checked_at, cluster.node_table.clock
        changed = set(self.holds.changed_since(checked_at))
        refused = self._newly_refused()
        for position, (queue, hold) in enumerate(list(self.by_queue.items())):
            job, has_turn = hold.job, position < _LIMITS_CHECKED
            if self.by_queue.get(queue) is not hold:
                continue
            is_checked = has_turn and (changes.everything or self._is_due_a_check(hold))
            with self.guard(job):
                if not self._is_still_due(queue, hold, changes):
                    self.release(job)
                elif is_checked and self.limit_holds.stops(hold):
                    self.release(job)
                    self.backoff.note_failure(job, cluster.now)
                elif (
                    (is_checked and self._claim_of(job, hold.pods).standing is not hold.owner.standing)
                    or hold.start + _OVERDUE_AFTER <= cluster.now
                    or hold in refused
                    or (hold in changed and self._is_lost(hold, checked_at))
                ):
                    self._give_up(queue)
                    self.grant(job, hold.pods)
                elif has_turn:
                    self.by_queue[queue] = self.by_queue.pop(queue)
                    if (changes.freed_early or changes.changed_nodes) and position < searches:
                        beats = hold.forecast if hold.start == math.inf else Forecast(hold.start, -1)
                        self._make(job, hold.pods, beats)
        self._apply_max_held()

    def _is_due_a_check(self, hold: Hold) -> bool:
        now, under_limits = self.cluster.now, self.limit_holds.of(hold.job)
        if now >= hold.checked + self.cluster.settings.hold_after / _CHECKS_PER_HOLD_AFTER:
            hold.checked = now
        return hold.checked == now or bool(under_limits and under_limits.room_at > max(hold.start, now))

    def _is_still_due(self, queue: QueueInfo, hold: Hold, changes: Changes) -> bool:
        job = hold.job
        unchanged = job.eligible and job.queue is queue and hold.revision == job.revision
        return unchanged and not (changes.everything and self.due_at(job) > self.cluster.now)

    def _newly_refused(self) -> list[Hold]:
        """Return the holds on nodes that refuse their pods, if any node has just begun to refuse."""
        refusals, mask_of = self.cluster.kubelet_refusals, self.cluster.node_table.mask_of
        seen, self._refusals_seen = self._refusals_seen, refusals.additions
        holds = self.by_queue.values() if seen != refusals.additions else ()
        return [hold for hold in holds if refusals.trusted(hold.pods, mask_of(hold.allocations)) is not None]

    def _is_lost(self, hold: Hold, checked_at: int) -> bool:
        changed = hold.rows[self.cluster.node_table.version[hold.rows] > checked_at]
        return not self.holds.still_fits(hold, changed.tolist())

    def _claim_of(self, job: JobInfo, pods: Sequence[PodInfo]) -> HoldClaim:
        """Return the job's present claim. A turn lasts until the job starts, so that no drain is wasted."""
        before = self.claims.get(job)
        if before is not None and before.standing is Standing.IN_TURN:
            return before
        assert job.queue is not None
        asked = total(pod.demand for pod in pods)
        standing = standing_of(self.cluster.queues, job.queue, asked)
        if standing is Standing.IN_TURN and crowds_quotas(
            self.cluster.queues, job.queue, asked, self._turns()
        ):
            standing = Standing.OUT_OF_TURN
        is_continued = before is not None and (
            (standing is Standing.OUT_OF_TURN) == (before.standing is Standing.OUT_OF_TURN)
        )
        return HoldClaim(standing, before.since if before and is_continued else self.cluster.now)

    def _turns(self) -> Iterator[PodInfo]:
        """Yield the pods that wait in their queue's turn, and those that run in it until a known end."""
        table, now = self.cluster.table(), self.cluster.now
        ends = table.facts["ends"]
        running = table.facts["in_use"] & table.facts["in_turn"] & (ends > now) & (ends < math.inf)
        allocs = filter(None, (table.allocations[slot] for slot in np.flatnonzero(running).tolist()))
        yield from (alloc.pod for alloc in allocs if alloc.status is not TERMINATING)
        for hold in self.by_queue.values():
            if hold.owner.standing is Standing.IN_TURN:
                yield from hold.pods

    def _make(self, job: JobInfo, pods: Sequence[PodInfo], beats: Forecast | None = None) -> bool:
        """Add a hold that leaves room for senior holds, and give up the junior holds on the same nodes."""
        cluster, holds, queue = self.cluster, self.holds, job.queue
        assert queue is not None
        claim = self._claim_of(job, pods)
        owner = HoldOwner(job, cluster, self.protections, claim)
        enforced = [hold for hold in holds.by_job.values() if hold.enforced]
        senior = [hold for hold in enforced if hold.seniority < owner.seniority]
        plans = [hold.planned for hold in senior if hold is not self.by_queue.get(queue)]
        free_at, room_at = owner.free_times(), self.limit_holds.room_at(job, pods)
        if room_at == math.inf or (beats is None and not owner.fits_beside_guarantees(pods, free_at)):
            return False
        forecast = self.forecaster.soonest(job, pods, free_at, plans, beats=beats, not_before=room_at)
        if forecast is None:
            return False
        hold = Hold(owner, forecast, cluster)
        for other_queue, other in list(self.by_queue.items()):
            overlaps = other.seniority > hold.seniority and hold.allocations.keys() & other.allocations.keys()
            if overlaps or other_queue is queue:
                self._give_up(other_queue)
                if other_queue is queue:
                    self.claims.pop(other.job, None)
        holds.add(hold)
        self.by_queue[queue], self.claims[job] = hold, claim
        cluster.queues.set_held(queue, job, total(alloc.charge for alloc in forecast.allocations))
        if hold.start == math.inf:
            self._await_enough(hold, free_at)
        self._apply_max_held()
        return True

    def _await_enough(self, hold: Hold, free_at: Floats) -> None:
        """For a hold with no known start, mark just enough pods as awaited: soonest to end, then oldest."""
        cluster, table = self.cluster, self.cluster.table()
        for row in hold.allocations:
            candidates = sorted(
                (time, alloc.pod.start_time(cluster.now), alloc.pod.task.key, id(alloc), alloc.pod)
                for alloc in cluster.allocations_on(row)
                if not np.isnan(time := free_at[table.slot_of(alloc.pod)])
            )
            for *_, pod in candidates:
                if self.holds.still_fits(hold, [row]):
                    break
                hold.awaited.add(pod)

    def _give_up(self, queue: QueueInfo) -> None:
        hold = self.by_queue.pop(queue)
        self.holds.remove(hold.job)
        self.cluster.queues.set_held(queue, None, {})
        self.given_up.append(hold)

    def _apply_max_held(self) -> None:
        """Stop enforcing holds, other than the oldest, while they would idle more GPUs than `maxHeld`."""
        if len(self.by_queue) == 1 and next(iter(self.by_queue.values())).enforced:
            return
        capacity, idle_gpus = self.cluster.queues.capacity, self.holds.idle_gpus()
        gpus = float((capacity.get(GPU, 0) + capacity.get(AMD_GPU, 0)) / NANO)
        left = self.cluster.settings.max_held * gpus
        for position, hold in enumerate(sorted(self.by_queue.values(), key=lambda hold: hold.seniority)):
            idle = idle_gpus.get(hold, 0) if position else 0
            affordable = idle <= left + 1e-9
            if hold.enforced and not affordable:
                self.given_up.append(hold)
            self.holds.enforce(hold, affordable)
            left -= idle * affordable
