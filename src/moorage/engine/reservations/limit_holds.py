"""Holds under limits: room under a queue's limits is kept for its first job that has waited `holdAfter`.

Without them, small jobs would take each part of a limit as it came free, and a large job would never start.
The backfill rules are those of holds on nodes. `limit_forecast.py` finds each hold's start.
"""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from moorage.engine.eviction.protections import Protections
from moorage.engine.placement.allocate import AllocateFailure
from moorage.engine.placement.gangs import Gangs
from moorage.engine.placement.model_choices import ModelChoices
from moorage.engine.queues.entitlement import Standing, is_within_quota, standing_of, stays_within
from moorage.engine.queues.limits import (
    Bound,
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
from moorage.engine.reservations.backfill import HoldClaim, HoldOwner, is_worth_lending
from moorage.engine.reservations.forecast import Forecaster
from moorage.engine.reservations.hold_backoff import HoldBackoff
from moorage.engine.reservations.holds import Hold, Holds
from moorage.engine.reservations.limit_forecast import ByBound, LimitHold
from moorage.engine.state.changes import Changes
from moorage.engine.state.format import title_of
from moorage.engine.state.gpu_models import model_in
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.job_settings import hold_due_at, may_preempt
from moorage.engine.state.node_table import ClearedBy, FilterResult
from moorage.engine.state.protocols import Filter, Ledger
from moorage.engine.state.records import TERMINATING, Allocation, JobInfo, PodInfo, QueueInfo
from moorage.engine.state.shapes import Charge, Shape
from moorage.engine.state.totals import Totals, total
from moorage.model.reasons import Rule

_PODS_AWAITED = 300.0  # seconds for which an admitted group keeps its hold while it lacks pods
_PODS_PER_PAUSE, _PAUSE = 256, 0.25  # a forecast over that many pods is not repeated for that many seconds
_PODS_PER_SECOND = 10_000  # that large forecasts may search, for all holds together


_Use = tuple[PodInfo, QueueInfo | None, bool, bool, float, Charge]  # preemptible, terminating, and its end


class HeldRoom(NamedTuple):
    """The hold that is in a job's way, and the bound under which the job would use its room."""

    hold: LimitHold
    bound: Bound

    def __str__(self) -> str:
        return f"the room {self.bound} is held for {title_of(self.hold.job)}"


@dataclass(eq=False)
class LimitHolds(Filter, Ledger):
    """At most one hold in each queue. As a filter, rejects every node for a pod that would delay a hold."""

    gangs: Gangs
    protections: Protections
    forecaster: Forecaster
    node_holds: Holds
    changes: Changes
    guard: JobGuard

    def __post_init__(self) -> None:
        self._cluster, self._queues = self.gangs.cluster, self.gangs.cluster.queues
        self._models = self.gangs.placer.models
        self.by_queue: dict[QueueInfo, LimitHold] = {}
        self._by_bound: dict[Bound, list[LimitHold]] = {}
        self._leaving: dict[PodInfo, dict[LimitHold, ByBound]] = {}
        self._touched: set[QueueInfo] = set()  # the queues that have gained or lost a hold
        self._changed: dict[
            _Use, int
        ] = {}  # the net changes in usage, so that a trial that is undone is none
        self._blocked: dict[JobInfo, set[QueueInfo]] = {}  # by holder, the queues whose jobs it has stopped
        self._pods_due: dict[JobInfo, float] = {}  # by when each admitted holder must have its pods
        self._rested_at = -math.inf  # when the next large forecast may be made anew
        self.backoff = HoldBackoff()

    @property
    def next_timer(self) -> float:
        renewals = map(self._renewal_time, self.by_queue.values())
        return min((*renewals, *self._pods_due.values()), default=math.inf)

    def due_at(self, job: JobInfo) -> float:
        return hold_due_at(job, self._cluster.settings)

    def of(self, job: JobInfo) -> LimitHold | None:
        hold = self.by_queue.get(job.queue) if job.queue else None
        return hold if hold and hold.job is job else None

    def request(self, job: JobInfo, failures: Sequence[AllocateFailure]) -> bool:
        """Grant a hold to a job that has just failed, if a limit or a hold is what it waits for.

        A job that waits only for nodes that it cannot hold loses its hold. Return True to ask for a review.
        """
        if not (failures and is_bounded(self._queues, job) and (self.of(job) or self._is_next(job))):
            return False
        limited = any(each.violation for each in failures)
        if not self._models.active:
            return self._request(job, failures, limited)
        pods = failures[-1].pods
        self._choose_models(job, pods)
        to_review = self._request(job, failures, limited or violation(self._queues, job, pods) is not None)
        if not self.of(job):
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
        blocked = not limited and self.in_way_of(failures[-1].pods) is not None
        if not (limited or blocked or job in self.node_holds.by_job):
            if self.of(job):
                # Without its hold the job may be behind another, which must not earn it a new one at once.
                self.release(job)
                self.backoff.note_failure(job, self._cluster.now)
            return False
        if hold := self.of(job):
            return hold.on_nodes_at != self._on_nodes_at(job)
        if not self._grant(job):
            return False
        if blocked and not self.in_way_of(failures[-1].pods):  # it is senior to the hold that stopped it
            self.changes.queues.add(job.queue)
        return True

    def request_for_group(self, job: JobInfo) -> bool:
        """Grant a hold to a group that waits for admission, if it is next. Return True if one was granted."""
        granted = self._is_next(job) and self._grant(job)
        if granted:
            job.waited_from = job.waiting_since()
        return granted

    def backfilled_of(self, job: JobInfo) -> list[Allocation]:
        """Return the unprotected pods that the job's hold may evict."""
        hold, now = self.of(job), self._cluster.now
        if hold is None or (slots := hold.owner.backfilled(hold.start)) is None:
            return []
        allocs = filter(None, compress(self._cluster.table().allocations, slots))
        return [alloc for alloc in allocs if hold.owner.can_evict(alloc.pod, now)]

    def await_pods(self, job: JobInfo) -> None:
        """Note that a group is admitted. Its hold lapses unless its pods come soon."""
        if (hold := self.of(job)) and not hold.pods:
            self._pods_due.setdefault(job, self._cluster.now + _PODS_AWAITED)

    def release(self, job: JobInfo) -> None:
        """Drop the job's hold, and have the jobs that it stopped, and its successor, retried."""
        self.backoff.forget_failure(job)
        if job in self._blocked:
            hold = next(each for each in self.by_queue.values() if each.job is job)
            self._remove(hold)
            self._pods_due.pop(job, None)
            self._touched.add(hold.queue)
            self.changes.queues |= {hold.queue, *self._blocked.pop(job)}
            job.waited_from = math.inf
            self._models.wait_for(job, {})

    def review(self) -> None:
        """Drop the holds that are no longer due, and forecast anew those whose limits' usage has changed."""
        changes, now = self.changes, self._cluster.now
        if changes.everything or changes.changed_nodes:
            self.backoff.forget_failures()
        if not self.by_queue:
            return
        levels, unevictable = self._take_changed_levels() if changes else ((), ())
        for hold in sorted(self.by_queue.values(), key=lambda hold: hold.owner.seniority):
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
        first = min(filter(_is_large, self.by_queue.values()), key=_review_time, default=None)
        if first is not None and self._renewal_time(first) <= now:
            self._rested_at = now + first.pods_searched / _PODS_PER_SECOND
            with self.guard(first.job):
                self._renew(first)

    def stops(self, node_hold: Hold) -> bool:
        """True if limits, or a hold under them, would keep the job from the nodes that it holds."""
        room_at = self.room_at(node_hold.job, node_hold.pods)
        return room_at == math.inf or room_at > max(node_hold.start, self._cluster.now)

    def room_at(self, job: JobInfo, pods: Sequence[PodInfo]) -> float:
        """Return from when limits and the holds under them let the pods start, or infinity if unknown."""
        exceeded, own = violation(self._queues, job, pods, later=True), self.of(job)
        if self.in_way_of(pods) is not None:
            return math.inf
        if exceeded is None:
            return self._cluster.now
        return math.inf if own is None else own.room_at

    def in_way_of(self, pods: Sequence[PodInfo]) -> HeldRoom | None:
        """Return the first hold whose room these pods of one job would use and may not, or None."""
        job = pods[0].job
        is_booked = job.reservation is not None and job.reservation.start is not None
        if not (self.by_queue and job.queue and is_bounded(self._queues, job)) or is_booked:
            return None
        for held in self._overlapped(job, margins_to_hold(self._queues, job, request_of(pods))):
            if self._is_behind(held.hold, pods) and not all(self._may_use(held.hold, pod) for pod in pods):
                self._blocked[held.hold.job].add(job.queue)
                held.hold.owner.note_refusal(pods[0], held.hold.start)
                return held
        return None

    def in_way_of_group(
        self, job: JobInfo, needed: Usage, wanted: Iterable[Margin], counted: Container[JobInfo]
    ) -> HeldRoom | None:
        """Like `in_way_of`, for a group with no pods. The margins already count the `counted` groups."""
        assert job.group is not None and job.queue is not None
        run_time = job.group.lifecycle.run_time
        end = math.inf if run_time is None else self._cluster.now + run_time
        for held in self._overlapped(job, wanted, counted):
            hold = held.hold
            yields = job.created > hold.job.created or (
                job.queue is hold.queue and job.priority < hold.job.priority
            )
            evictable = yields and not needed.non_preemptible and may_preempt(hold.job)
            is_behind = self._is_group_behind(hold, job, needed.amounts)
            if is_behind and not self._may_backfill(hold, end, evictable):
                return held
        return None

    def promised_end(self, alloc: Allocation) -> float | None:
        """Return the pod's end time if it runs under a limit that is held from no sooner than then."""
        queue, end = alloc.pod.job.queue, alloc.pod.end_time(self._cluster.now)
        holds = (hold for hold in self.by_queue.values() if end <= hold.start < math.inf)
        return (
            end if queue and any(each.queue in queue.path for hold in holds for each in hold.asked) else None
        )

    def estimated_start(self, hold: LimitHold) -> float | None:
        """Return when both the limits and the nodes will have room for the job, if that is known."""
        start = hold.start
        if hold.pods and start < math.inf and hold.job not in self.node_holds.by_job:
            forecast = self.forecaster.soonest(hold.job, hold.pods, hold.owner.free_times(), not_before=start)
            start = max(start, forecast.start if forecast else math.inf)
        return start if self._cluster.now < start < math.inf else None

    def applies_to(self, shape: Shape) -> bool:
        return bool(self.by_queue)

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        if Rule.HELD in self.gangs.placer.waived:
            return ()
        models, all_nodes = self._models, self._cluster.node_table.present
        return [
            FilterResult(Rule.HELD, ~rows, title_of(held.hold.job), ClearedBy.FREEING_ROOM)
            for rows in (models.each_model(pod) if models.is_undecided(pod) else (all_nodes,))
            if (held := self.in_way_of((pod,)))
        ]

    def apply(self, alloc: Allocation, sign: int) -> None:
        if not self.by_queue:
            return
        pod = alloc.pod
        use = (
            pod,
            pod.job.queue,
            pod.preemptible,
            alloc.status is TERMINATING,
            pod.end_time(self._cluster.now),
            alloc.charge,
        )
        if net := self._changed.pop(use, 0) + sign:
            self._changed[use] = net
        if alloc.status is not TERMINATING and alloc.pod in self._leaving:
            for hold, frees in self._leaving[alloc.pod].items():
                for bound, amount in frees.items():
                    hold.gained[bound] += sign * amount

    def _take_changed_levels(self) -> tuple[set[QueueInfo], set[QueueInfo]]:
        """Return the queues whose usage or holds have changed, and those where unevictable work may have."""
        uses = {(queue, preemptible) for _, queue, preemptible, *_ in self._changed}
        uses.update((queue, False) for queue in self._touched)
        self._changed, self._touched = {}, set()
        levels = [(level, preemptible) for queue, preemptible in uses if queue for level in queue.path]
        return {level for level, _ in levels}, {level for level, preemptible in levels if not preemptible}

    def _renewal_time(self, hold: LimitHold) -> float:
        return max(_review_time(hold), self._rested_at) if _is_large(hold) else _review_time(hold)

    def _is_next(self, job: JobInfo) -> bool:
        """True if the job would get its queue's hold. A reservation's owner has its room already."""
        now = self._cluster.now
        if self.due_at(job) > now or not self.backoff.allows(job, now):
            return False
        if (job.reservation and job.reservation.start is not None) or (job.group and job.group.reservation):
            return False
        current = self.by_queue.get(job.queue) if job.queue else None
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
        if current := self.by_queue.get(hold.queue):
            self.release(current.job)
        self.backoff.note_grant(job, self._cluster.now)
        self._blocked[job] = set()
        self._add(hold)
        self._touched.add(hold.queue)
        return True

    def _renew(self, hold: LimitHold) -> None:
        job, changes = hold.job, self.changes
        renewed = self._forecast(job, hold.start)
        if renewed is None:
            return self.release(job)
        was_postponed = hold.is_stale and _is_large(hold)
        if changes.freed_rows or was_postponed or (renewed.start, renewed.asked) != (hold.start, hold.asked):
            changes.queues |= self._blocked[job]
            self._blocked[job] = set()
        if hold.made < hold.start <= self._cluster.now:  # it may now evict pods that have outrun their end
            changes.queues.add(hold.queue)
        if renewed.pods:
            self._pods_due.pop(job, None)
        self._remove(hold)
        return self._add(renewed)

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
        others = {other: None for bound in hold.asked for other in self._by_bound.get(bound, ())}
        seniors = [
            other
            for other in others
            if other.queue is not hold.queue
            and other.owner.seniority < owner.seniority
            and (self._is_behind(other, pods) if pods else self._is_group_behind(other, job, whole.amounts))
        ]
        return hold if hold.forecast(self._cluster, free_at, seniors, earlier_start) else None

    def _claim_of(self, job: JobInfo, asked: Totals, wanted: Sequence[Margin]) -> HoldClaim:
        """Return the job's claim, which dates from its first hold. A turn lasts until the job starts."""
        assert job.queue is not None
        before = hold.claim if (hold := self.of(job)) else HoldClaim(Standing.WITHIN_SHARE, self._cluster.now)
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

    def _add(self, hold: LimitHold) -> None:
        if not self.by_queue:
            self.chain.clear()
        self.by_queue[hold.queue] = hold
        for bound in hold.asked:
            self._by_bound.setdefault(bound, []).append(hold)
        for pod, frees in hold.leaving.items():
            self._leaving.setdefault(pod, {})[hold] = frees

    def _remove(self, hold: LimitHold) -> None:
        del self.by_queue[hold.queue]
        if not self.by_queue:
            self.chain.clear()
        for bound in hold.asked:
            self._by_bound[bound].remove(hold)
            if not self._by_bound[bound]:
                del self._by_bound[bound]
        for pod in hold.leaving:
            del self._leaving[pod][hold]
            if not self._leaving[pod]:
                del self._leaving[pod]

    def _overlapped(
        self, job: JobInfo, wanted: Iterable[Margin], counted: Container[JobInfo] = ()
    ) -> Iterator[HeldRoom]:
        """Yield the holds whose room the job would use.

        A holder passes its juniors, so two cannot block each other. A hold lapses with its hold on nodes.
        """
        own = self.of(job)
        for margin in wanted:
            for hold in self._by_bound.get(margin.bound, ()):
                on_nodes = self.node_holds.by_job.get(hold.job)
                if (own and own.owner.seniority <= hold.owner.seniority) or (
                    on_nodes and not on_nodes.enforced
                ):
                    continue
                if margin.asked > hold.spare(margin) + (
                    hold.asked[margin.bound] if hold.job in counted else 0
                ):
                    yield HeldRoom(hold, margin.bound)

    def _is_behind(self, hold: LimitHold, pods: Sequence[PodInfo]) -> bool:
        queue = pods[0].job.queue
        if queue is not None and queue is not hold.queue:
            asked = total(pod.demand for pod in pods if pod.allocation is None)
            if is_within_quota(queue, asked):
                return False
            if not hold.pods:
                return self._is_above_share(hold, queue, asked, {})
        return any(map(hold.owner.is_behind, pods))

    def _is_group_behind(self, hold: LimitHold, job: JobInfo, asked: Totals) -> bool:
        queue = job.queue
        if queue is None or queue is hold.queue:
            return precedes(hold.job, job)
        return not is_within_quota(queue, asked) and self._is_above_share(hold, queue, asked, {queue: asked})

    def _is_above_share(
        self, hold: LimitHold, queue: QueueInfo, asked: Totals, demands: dict[QueueInfo, Totals]
    ) -> bool:
        """True if that much more takes the queue above its share, with groups that lack pods as demand."""
        if hold.claim.standing is Standing.IN_TURN:  # then no share counts
            return True
        if not hold.pods:
            demands = demands | {hold.queue: self._queues.minimums.unused_beside(hold.job, {}).amounts}
        return not stays_within(queue, asked, self._queues.shares_with(demands)[queue])

    def _may_use(self, hold: LimitHold, pod: PodInfo) -> bool:
        end = pod.end_time(self._cluster.now)
        return self._may_backfill(hold, end, hold.owner.can_evict(pod, hold.start))

    def _may_backfill(self, hold: LimitHold, end: float, evictable: bool) -> bool:
        """True if a job ends by the hold's start, or could be evicted then and is not known to need that."""
        lent = evictable and is_worth_lending(self._cluster.now, hold.start, end)
        return lent or end <= hold.start < math.inf


def _is_large(hold: LimitHold) -> bool:
    return hold.pods_searched >= _PODS_PER_PAUSE


def _review_time(hold: LimitHold) -> float:
    """Return when to forecast anew: at the start, or after a change and a pause that bounds the cost."""
    at_start = hold.start if hold.start > hold.made else math.inf
    after_pause = hold.made + hold.pods_searched // _PODS_PER_PAUSE * _PAUSE if hold.is_stale else math.inf
    return min(at_start, after_pause)
