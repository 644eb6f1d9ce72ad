"""Decides which long-waiting jobs get a hold under limits (see `limit_holds.py`), and keeps each up to date.

`limit_forecast.py` finds each hold's start.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from moorage.engine.eviction.protections import Protections
from moorage.engine.placement.allocate import AllocateFailure
from moorage.engine.placement.gangs import Gangs
from moorage.engine.placement.model_choices import ModelChoices
from moorage.engine.queues.entitlement import Standing, standing_of
from moorage.engine.queues.limits import (
    LimitKind,
    Margin,
    exceeds_outright,
    is_bounded,
    margins_to_hold,
    request_of,
    violation,
)
from moorage.engine.queues.minimums import Usage
from moorage.engine.queues.users import precedes
from moorage.engine.reservations.backfill import HoldClaim, HoldOwner
from moorage.engine.reservations.forecast import Forecaster
from moorage.engine.reservations.hold_backoff import HoldBackoff
from moorage.engine.reservations.holds import Holds
from moorage.engine.reservations.limit_forecast import LimitHold
from moorage.engine.reservations.limit_holds import LimitHolds
from moorage.engine.state.changes import Changes
from moorage.engine.state.gpu_models import model_in
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.job_settings import hold_due_at
from moorage.engine.state.records import JobInfo, PodInfo
from moorage.engine.state.totals import Totals

_PODS_AWAITED = 300.0  # seconds for which an admitted group keeps its hold while it lacks pods
_PODS_PER_PAUSE, _PAUSE = 256, 0.25  # a forecast over that many pods is not repeated for that many seconds
_PODS_PER_SECOND = 10_000  # that large forecasts may search, for all holds together


@dataclass(eq=False)
class LimitGrants:
    """Keeps at most one hold in each queue: for its first job that has waited `holdAfter`."""

    gangs: Gangs
    protections: Protections
    forecaster: Forecaster
    holds: LimitHolds
    node_holds: Holds
    changes: Changes
    guard: JobGuard

    def __post_init__(self) -> None:
        self._cluster, self._queues = self.gangs.cluster, self.gangs.cluster.queues
        self._models = self.gangs.placer.models
        self._pods_due: dict[JobInfo, float] = {}  # by when each admitted holder must have its pods
        self._rested_at = -math.inf  # when the next large forecast may be made anew
        self.backoff = HoldBackoff()

    @property
    def next_timer(self) -> float:
        renewals = map(self._renewal_time, self.holds.by_queue.values())
        return min((*renewals, *self._pods_due.values()), default=math.inf)

    def due_at(self, job: JobInfo) -> float:
        return hold_due_at(job, self._cluster.settings)

    def request(self, job: JobInfo, failures: Sequence[AllocateFailure]) -> bool:
        """Grant a hold to a job that has just failed, if a limit or a hold is what it waits for.

        A job that waits only for nodes that it cannot hold loses its hold. Return True to ask for a review.
        """
        if not (failures and is_bounded(self._queues, job) and (self.holds.of(job) or self._is_next(job))):
            return False
        limited = any(each.violation for each in failures)
        if not self._models.active:
            return self._request(job, failures, limited)
        pods = failures[-1].pods
        self._choose_models(job, pods)
        to_review = self._request(job, failures, limited or violation(self._queues, job, pods) is not None)
        if not self.holds.of(job):
            self._models.wait_for(job, {})
        return to_review

    def _choose_models(self, job: JobInfo, pods: Sequence[PodInfo]) -> None:
        """Have pods that may use several GPU models wait for those of their held nodes, or the nearest."""
        models = self._models
        if on_nodes := self.node_holds.by_job.get(job):
            planned = (alloc for alloc in on_nodes.forecast.allocations if models.has_choice(alloc.pod))
            models.wait_for(job, {alloc.pod: model_in(alloc.charge) for alloc in planned})
        elif (choices := ModelChoices(models, pods)).pods:
            models.wait_for(job, choices.nearest())

    def _request(self, job: JobInfo, failures: Sequence[AllocateFailure], limited: bool) -> bool:
        assert job.queue is not None
        blocked = not limited and self.holds.in_way_of(failures[-1].pods) is not None
        if not (limited or blocked or job in self.node_holds.by_job):
            if self.holds.of(job):
                # Without its hold the job may be behind another, which must not earn it a new one at once.
                self.release(job)
                self.backoff.note_failure(job, self._cluster.now)
            return False
        if hold := self.holds.of(job):
            return hold.on_nodes_at != self._on_nodes_at(job)
        if not self._grant(job):
            return False
        # The job is retried if its new hold is senior to the one that stopped it.
        if blocked and not self.holds.in_way_of(failures[-1].pods):
            self.changes.queues.add(job.queue)
        return True

    def request_for_group(self, job: JobInfo) -> bool:
        """Grant a hold to a group that waits for admission, if it is next. Return True if one was granted."""
        granted = self._is_next(job) and self._grant(job)
        if granted:
            job.waited_from = job.waiting_since()
        return granted

    def await_pods(self, job: JobInfo) -> None:
        """Note that a group is admitted. Its hold lapses unless its pods come soon."""
        if (hold := self.holds.of(job)) and not hold.pods:
            self._pods_due.setdefault(job, self._cluster.now + _PODS_AWAITED)

    def release(self, job: JobInfo) -> None:
        """Drop the job's hold, and have the jobs that it stopped, and its successor, retried."""
        self.backoff.forget_failure(job)
        if job in self.holds.blocked:
            hold = next(each for each in self.holds.by_queue.values() if each.job is job)
            self.holds.remove(hold)
            self._pods_due.pop(job, None)
            self.holds.touched.add(hold.queue)
            self.changes.queues |= {hold.queue, *self.holds.blocked.pop(job)}
            job.waited_from = math.inf
            self._models.wait_for(job, {})

    def review(self) -> None:
        """Drop the holds that are no longer due, and forecast anew those whose limits' usage has changed."""
        changes, now = self.changes, self._cluster.now
        if changes.everything or changes.changed_nodes:
            self.backoff.forget_failures()
        if not self.holds.by_queue:
            return
        levels, unevictable = self.holds.take_changed_levels() if changes else ((), ())
        for hold in sorted(self.holds.by_queue.values(), key=lambda hold: hold.owner.seniority):
            job = hold.job
            with self.guard(job):
                hold.is_stale |= any(
                    bound.queue in (unevictable if bound.kind is LimitKind.QUOTA else levels)
                    for bound in hold.asked
                )
                hold.is_stale |= hold.on_nodes_at != self._on_nodes_at(job)
                hold.is_stale |= changes.everything
                if not self._is_still_due(hold):
                    self.release(job)
                elif hold.revision != job.revision or (not _is_large(hold) and _review_time(hold) <= now):
                    self._renew(hold)
        # Large forecasts take turns, so that many holds under one limit cannot stall a step.
        first = min(filter(_is_large, self.holds.by_queue.values()), key=_review_time, default=None)
        if first is not None and self._renewal_time(first) <= now:
            self._rested_at = now + first.pods_searched / _PODS_PER_SECOND
            with self.guard(first.job):
                self._renew(first)

    def estimated_start(self, hold: LimitHold) -> float | None:
        """Return when both the limits and the nodes will have room for the job, if that is known."""
        start = hold.start
        if hold.pods and start < math.inf and hold.job not in self.node_holds.by_job:
            forecast = self.forecaster.soonest(hold.job, hold.pods, hold.owner.free_times(), not_before=start)
            start = max(start, forecast.start if forecast else math.inf)
        return start if self._cluster.now < start < math.inf else None

    def _renewal_time(self, hold: LimitHold) -> float:
        return max(_review_time(hold), self._rested_at) if _is_large(hold) else _review_time(hold)

    def _is_next(self, job: JobInfo) -> bool:
        """True if the job would get its queue's hold. A reservation's owner has its room already."""
        now = self._cluster.now
        if self.due_at(job) > now or not self.backoff.allows(job, now):
            return False
        if job.is_booking or (job.group and job.group.reservation):
            return False
        current = self.holds.by_queue.get(job.queue) if job.queue else None
        return (current is None or precedes(job, current.job)) and not (
            job.pods and self.gangs.is_working(job)
        )

    def _is_still_due(self, hold: LimitHold) -> bool:
        job, now = hold.job, self._cluster.now
        if job.queue is not hold.queue or not job.exists or self._queues.unavailability(job):
            return False
        if job.eligible and job.pending:
            return self.due_at(job) <= now and not self.gangs.is_working(job)
        return not hold.pods and self.due_at(job) <= now < self._pods_due.get(job, math.inf)

    def _grant(self, job: JobInfo) -> bool:
        hold = self._forecast(job, math.inf)
        if hold is None:
            self.backoff.note_failure(job, self._cluster.now)
            return False
        if current := self.holds.by_queue.get(hold.queue):
            self.release(current.job)
        self.backoff.note_grant(job, self._cluster.now)
        self.holds.blocked[job] = set()
        self.holds.add(hold)
        self.holds.touched.add(hold.queue)
        return True

    def _renew(self, hold: LimitHold) -> None:
        job, changes = hold.job, self.changes
        renewed = self._forecast(job, hold.start)
        if renewed is None:
            return self.release(job)
        was_postponed = hold.is_stale and _is_large(hold)
        has_moved = (renewed.start, renewed.asked) != (hold.start, hold.asked)
        if changes.freed_rows or was_postponed or has_moved or renewed.spares_more_than(hold):
            changes.queues |= self.holds.blocked[job]
            self.holds.blocked[job] = set()
        if hold.made < hold.start <= self._cluster.now:  # it may now evict pods that have outrun their end
            changes.queues.add(hold.queue)
        if renewed.pods:
            self._pods_due.pop(job, None)
        self.holds.remove(hold)
        return self.holds.add(renewed)

    def _forecast(self, job: JobInfo, earlier_start: float) -> LimitHold | None:
        """Return a hold for the job's minimum, or None if its limits or the nodes will never have room."""
        queues = self._queues
        pods = (job.eligible and self.gangs.select(job, {}, smallest=True)) or []
        ask = request_of(pods)
        whole = Usage(ask.amounts, ask.non_preemptible) if pods else queues.minimums.unused_beside(job, {})
        ask = ask._replace(amounts=whole.amounts, non_preemptible=whole.non_preemptible)
        wanted = list(margins_to_hold(queues, job, ask))
        if not (wanted and job.queue) or any(
            exceeds_outright(queues, each, whole) for each in job.queue.path
        ):
            return None
        claim = self._claim_of(job, ask.amounts, wanted)
        owner = HoldOwner(job, self._cluster, self.protections, claim)
        free_at = owner.free_times()
        if pods:
            has_nodes = job in self.node_holds.by_job or self.forecaster.has_enough_slots(job, pods, free_at)
            if not (has_nodes and owner.fits_beside_guarantees(pods, free_at)):
                return None
        elif any(amount > queues.capacity.get(name, 0) for name, amount in whole.amounts.items()):
            return None
        hold = LimitHold(owner, claim, pods, wanted)
        hold.on_nodes_at = self._on_nodes_at(job)
        others = {other: None for bound in hold.asked for other in self.holds.by_bound.get(bound, ())}
        seniors = [
            other
            for other in others
            if other.queue is not hold.queue
            and other.owner.seniority < owner.seniority
            and (
                self.holds.is_behind(other, pods)
                if pods
                else self.holds.is_group_behind(other, job, whole.amounts)
            )
        ]
        return hold if hold.forecast(self._cluster, free_at, seniors, earlier_start) else None

    def _claim_of(self, job: JobInfo, asked: Totals, wanted: Sequence[Margin]) -> HoldClaim:
        """Return the job's claim, which dates from its first hold. A turn lasts until the job starts."""
        assert job.queue is not None
        before = (
            hold.claim
            if (hold := self.holds.of(job))
            else HoldClaim(Standing.WITHIN_SHARE, self._cluster.now)
        )
        if before.standing is Standing.IN_TURN:
            return before
        # Shares include the room that guarantees withhold, so a job within its share may still need a turn.
        withheld = (each.bound.resource for each in wanted if each.bound.kind is LimitKind.GUARANTEES)
        asked = asked | {name: self._queues.pool.get(name, 0) for name in withheld}
        in_turn = standing_of(self._queues, job.queue, asked) is Standing.IN_TURN
        return HoldClaim(Standing.IN_TURN, before.since) if in_turn else before

    def _on_nodes_at(self, job: JobInfo) -> float:
        node_hold = self.node_holds.by_job.get(job)
        return node_hold.start if node_hold else -math.inf


def _is_large(hold: LimitHold) -> bool:
    return hold.pods_searched >= _PODS_PER_PAUSE


def _review_time(hold: LimitHold) -> float:
    """Return when to forecast anew: at the start, or after a change and a pause that bounds the cost."""
    at_start = hold.start if hold.start > hold.made else math.inf
    after_pause = hold.made + hold.pods_searched // _PODS_PER_PAUSE * _PAUSE if hold.is_stale else math.inf
    return min(at_start, after_pause)
