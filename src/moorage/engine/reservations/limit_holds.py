"""Holds under limits: room under a queue's limits is kept for its first job that has waited `holdAfter`.

Without them, small jobs would take each part of a limit as it came free, and a large job would never start.
This filter enforces them, by the backfill rules of holds on nodes. `limit_grants.py` says who has one.
"""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.entitlement import Standing, binding_overshoot, is_within_quota
from moorage.engine.queues.limits import (
    Bound,
    Margin,
    is_bounded,
    margins_to_hold,
    request_of,
    violation,
)
from moorage.engine.queues.minimums import Usage
from moorage.engine.queues.users import precedes
from moorage.engine.reservations.backfill import is_worth_lending
from moorage.engine.reservations.holds import Hold, Holds
from moorage.engine.reservations.limit_forecast import ByBound, LimitHold
from moorage.engine.state.format import title_of
from moorage.engine.state.job_settings import may_preempt
from moorage.engine.state.node_table import ClearedBy, FilterResult
from moorage.engine.state.protocols import Filter, Ledger
from moorage.engine.state.records import TERMINATING, Allocation, JobInfo, PodInfo, QueueInfo
from moorage.engine.state.shapes import Charge, Shape
from moorage.engine.state.totals import Totals, total
from moorage.model.reasons import Rule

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
    node_holds: Holds

    def __post_init__(self) -> None:
        self._cluster, self._queues = self.gangs.cluster, self.gangs.cluster.queues
        self._models = self.gangs.placer.models
        self.by_queue: dict[QueueInfo, LimitHold] = {}
        self.by_bound: dict[Bound, list[LimitHold]] = {}
        self._leaving: dict[PodInfo, dict[LimitHold, ByBound]] = {}
        self.touched: set[QueueInfo] = set()  # the queues that have gained or lost a hold
        self._changed: dict[_Use, int] = {}  # net changes in usage, so that an undone trial is none
        self.blocked: dict[JobInfo, set[QueueInfo]] = {}  # by holder, the queues whose jobs it has stopped

    def of(self, job: JobInfo) -> LimitHold | None:
        hold = self.by_queue.get(job.queue) if job.queue else None
        return hold if hold and hold.job is job else None

    def backfilled_of(self, job: JobInfo) -> list[Allocation]:
        """Return the unprotected pods that the job's hold may evict."""
        hold, now = self.of(job), self._cluster.now
        if hold is None or (slots := hold.owner.backfilled(hold.start)) is None:
            return []
        allocs = filter(None, compress(self._cluster.table().allocations, slots))
        return [alloc for alloc in allocs if hold.owner.can_evict(alloc.pod, now)]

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
        if not (self.by_queue and job.queue and is_bounded(self._queues, job)) or job.is_booking:
            return None
        for held in self._overlapped(job, margins_to_hold(self._queues, job, request_of(pods))):
            if self.is_behind(held.hold, pods) and not all(self._may_use(held.hold, pod) for pod in pods):
                self.blocked[held.hold.job].add(job.queue)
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
            is_behind = self.is_group_behind(hold, job, needed.amounts)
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

    def add(self, hold: LimitHold) -> None:
        if not self.by_queue:
            self.chain.clear()
        self.by_queue[hold.queue] = hold
        for bound in hold.asked:
            self.by_bound.setdefault(bound, []).append(hold)
        for pod, frees in hold.leaving.items():
            self._leaving.setdefault(pod, {})[hold] = frees

    def remove(self, hold: LimitHold) -> None:
        del self.by_queue[hold.queue]
        if not self.by_queue:
            self.chain.clear()
        for bound in hold.asked:
            self.by_bound[bound].remove(hold)
            if not self.by_bound[bound]:
                del self.by_bound[bound]
        for pod in hold.leaving:
            del self._leaving[pod][hold]
            if not self._leaving[pod]:
                del self._leaving[pod]

    def take_changed_levels(self) -> tuple[set[QueueInfo], set[QueueInfo]]:
        """Return the queues whose usage or holds have changed, and those where unevictable work may have."""
        uses = {(queue, preemptible) for _, queue, preemptible, *_ in self._changed}
        uses.update((queue, False) for queue in self.touched)
        self._changed, self.touched = {}, set()
        levels = [(level, preemptible) for queue, preemptible in uses if queue for level in queue.path]
        return {level for level, _ in levels}, {level for level, preemptible in levels if not preemptible}

    def is_behind(self, hold: LimitHold, pods: Sequence[PodInfo]) -> bool:
        queue = pods[0].job.queue
        if queue is not None and queue is not hold.queue:
            asked = total(pod.demand for pod in pods if pod.allocation is None)
            if is_within_quota(queue, asked):
                return False
            if not hold.pods:
                return self._is_above_share(hold, queue, asked, {})
        return any(map(hold.owner.is_behind, pods))

    def is_group_behind(self, hold: LimitHold, job: JobInfo, asked: Totals) -> bool:
        queue = job.queue
        if queue is None or queue is hold.queue:
            return precedes(hold.job, job)
        return not is_within_quota(queue, asked) and self._is_above_share(hold, queue, asked, {queue: asked})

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

    def _overlapped(
        self, job: JobInfo, wanted: Iterable[Margin], counted: Container[JobInfo] = ()
    ) -> Iterator[HeldRoom]:
        """Yield the holds whose room the job would use.

        A holder passes its juniors, so two cannot block each other. A hold lapses with its hold on nodes.
        """
        own = self.of(job)
        for margin in wanted:
            for hold in self.by_bound.get(margin.bound, ()):
                on_nodes = self.node_holds.by_job.get(hold.job)
                if (own and own.owner.seniority <= hold.owner.seniority) or (
                    on_nodes and not on_nodes.enforced
                ):
                    continue
                if margin.asked > hold.spare(margin) + (
                    hold.asked[margin.bound] if hold.job in counted else 0
                ):
                    yield HeldRoom(hold, margin.bound)

    def _is_above_share(
        self, hold: LimitHold, queue: QueueInfo, asked: Totals, demands: dict[QueueInfo, Totals]
    ) -> bool:
        """True if that much more takes the queue above its share, with groups that lack pods as demand."""
        if hold.claim.standing is Standing.IN_TURN:  # then no share counts
            return True
        if not hold.pods:
            demands = demands | {hold.queue: self._queues.minimums.unused_beside(hold.job, {}).amounts}
        return bool(binding_overshoot(queue, asked, self._queues.shares_with(demands)[queue]))

    def _may_use(self, hold: LimitHold, pod: PodInfo) -> bool:
        end = pod.end_time(self._cluster.now)
        return self._may_backfill(hold, end, hold.owner.can_evict(pod, hold.start))

    def _may_backfill(self, hold: LimitHold, end: float, evictable: bool) -> bool:
        """True if a job ends by the hold's start, or could be evicted then and is not known to need that."""
        lent = evictable and is_worth_lending(self._cluster.now, hold.start, end)
        return lent or end <= hold.start < math.inf
