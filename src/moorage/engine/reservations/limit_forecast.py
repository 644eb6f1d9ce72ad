"""A hold under limits, and the forecast of when they will have room for its job as running pods end.

A bound is one resource of a queue's limit, of its quota for work that is not preemptible, or of the pool
beside unused guarantees.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.queues.limits import Bound, LimitKind, Margin, guaranteed_under
from moorage.engine.queues.minimums import Usage, has_minimum
from moorage.engine.reservations.backfill import HoldClaim, HoldOwner
from moorage.engine.state.node_table import Floats
from moorage.engine.state.records import TERMINATING, Allocation, JobInfo, PodInfo, QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.state.totals import total
from moorage.model.gpus import GPU

ByBound = dict[Bound, Amount]


class _Departure(NamedTuple):
    """Room that comes free at `time`, which is infinity if unknown."""

    time: float
    started: float
    key: str
    pod: PodInfo | None  # None for a senior hold's job, which has yet to start
    frees: ByBound


class LimitHold:
    """What a job is to get under each of its bounds at `start`, which is infinity if unknown."""

    def __init__(
        self, owner: HoldOwner, claim: HoldClaim, pods: Sequence[PodInfo], margins: Sequence[Margin]
    ) -> None:
        assert owner.job.queue is not None
        self.owner, self.claim = owner, claim
        self.job, self.queue, self.revision = owner.job, owner.job.queue, owner.job.revision
        self.pods = pods  # none for a group that waits for admission, or for its pods after that
        self.asked: ByBound = {each.bound: each.asked for each in margins}
        self._left: ByBound = {each.bound: each.left for each in margins}
        self.room_at = self.start = math.inf  # `start` is also no sooner than the job's hold on nodes
        self.on_nodes_at = -math.inf
        self.leaving: dict[PodInfo, ByBound] = {}  # what each pod that goes by the start frees
        self.gained: ByBound = dict.fromkeys(self.asked, 0)  # how much more each bound has left at the start
        self.pods_searched = 0
        self.is_stale = False  # usage has changed since the forecast
        self.made = -math.inf

    @property
    def end(self) -> float:
        run_times = (pod.run_time for pod in self.pods)
        return self.start + max((math.inf if time is None else time for time in run_times), default=math.inf)

    def spare(self, margin: Margin) -> Amount:
        """Return how much of the margin's bound will be left once the job has started."""
        gained = self.gained[margin.bound]
        if self.is_stale and self.start == math.inf:  # other pods than those awaited may have ended
            gained = min(gained, 0)
        return margin.left + gained - self.asked[margin.bound]

    def spares_more_than(self, earlier: "LimitHold") -> bool:
        """True if this forecast leaves others room under some bound, and more than an earlier one does."""
        return any(
            self.gained[bound] > max(earlier.gained.get(bound, 0), asked - self._left[bound])
            for bound, asked in self.asked.items()
        )

    def forecast(
        self, cluster: Cluster, free_at: Floats, seniors: Iterable["LimitHold"], earlier_start: float
    ) -> bool:
        """Find the start and the pods that go by then. Return False if the bounds will never have room.

        `free_at` is from `HoldOwner.free_times`, and `earlier_start` is the start that was last forecast.
        """
        self.made = cluster.now
        for bound in self.asked:
            guaranteed, unused = guaranteed_under(cluster.queues, bound, self.queue)
            if guaranteed and self.asked[bound] > bound.queue.spec.limit.nanos[bound.resource] - guaranteed:
                return False
            self.gained[bound] -= unused
        departures = list(self._departures(cluster, free_at, earlier_start))
        for senior in seniors:
            shared = {bound: amount for bound, amount in senior.asked.items() if bound in self.asked}
            for bound, amount in shared.items():
                self.gained[bound] -= amount
            departures.append(_Departure(senior.end, math.inf, senior.job.key, None, shared))
        departures.sort(key=lambda departure: departure[:3])
        for bound in self.asked:
            if bound.kind is LimitKind.GUARANTEES:
                self._leave_out_guaranteed(bound, departures)
        self.room_at, lacking, passed_over = cluster.now, self._lacking(), []
        for departure in departures:
            if lacking.isdisjoint(departure.frees):
                passed_over.append(departure)
            else:
                self._count(departure)
                self.room_at, lacking = max(self.room_at, departure.time), self._lacking()
        self.start = max(self.room_at, self.on_nodes_at)
        for departure in passed_over:
            if departure.time <= (self.start if self.start < math.inf else cluster.now):
                self._count(departure)
        return not lacking

    def _leave_out_guaranteed(self, bound: Bound, departures: Sequence[_Departure]) -> None:
        """Count only what other queues free above their guarantees, since the rest is withheld again."""
        name, above = bound.resource, dict[QueueInfo, Amount]()
        for departure in departures:
            queue = departure.pod.job.queue if departure.pod and bound in departure.frees else None
            path = queue.path if queue else ()
            owners = [each for each in path if name in each.guarantee and each not in self.queue.path]
            for each in owners:
                above.setdefault(each, max(each.staying().get(name, 0) - each.guarantee[name], 0))
            if owners:
                freed = min(departure.frees.pop(bound), *(above[each] for each in owners))
                above.update((each, above[each] - freed) for each in owners)
                if freed:
                    departure.frees[bound] = freed

    def _lacking(self) -> set[Bound]:
        return {each for each, asked in self.asked.items() if asked > self._left[each] + self.gained[each]}

    def _count(self, departure: _Departure) -> None:
        for bound, amount in departure.frees.items():
            self.gained[bound] += amount
        if departure.pod is not None:
            self.leaving[departure.pod] = departure.frees

    def _departures(self, cluster: Cluster, free_at: Floats, earlier_start: float) -> Iterator[_Departure]:
        """Yield a departure for each pod that ever goes. A group's `minResources` go with its last pod."""
        table, now, minimums = cluster.table(), cluster.now, cluster.queues.minimums
        levels = {bound.queue for bound in self.asked}
        below = [each.number for each in cluster.queues.queues.values() if not levels.isdisjoint(each.path)]
        slots = np.flatnonzero(table.facts["in_use"] & np.isin(table.facts["queue"], below)).tolist()
        self.pods_searched = len(slots)
        if cluster.claims.claims and any(bound.resource == GPU for bound in self.asked):
            free_at = _with_last_sharers(cluster, free_at, slots)
        groups: dict[JobInfo, list[tuple[float, Allocation]]] = {}
        for slot in slots:
            alloc, time = table.allocations[slot], float(free_at[slot])
            if alloc is None or alloc.status is TERMINATING:
                continue
            pod = alloc.pod
            # A pod may have been let in because its protection ends by the start.
            if now < earlier_start < math.inf and not time <= earlier_start:
                time = earlier_start if self.owner.can_evict(pod, earlier_start) else time
            if has_minimum(pod.job):
                groups.setdefault(pod.job, []).append((time, alloc))
            elif not math.isnan(time):
                yield self._departure(time, now, [alloc], Usage())
        for job, timed in groups.items():
            times = [time for time, _ in timed]
            if not any(map(math.isnan, times)):
                yield self._departure(max(times), now, [alloc for _, alloc in timed], minimums.unused_by(job))

    def _departure(self, time: float, now: float, allocs: list[Allocation], unused: Usage) -> _Departure:
        pod = allocs[0].pod
        kept = (alloc.charge for alloc in allocs if not alloc.pod.preemptible)
        usage = Usage(total(alloc.charge for alloc in allocs), total(kept))
        usage.add(unused)
        path: Sequence[QueueInfo] = pod.job.queue.path if pod.job.queue else ()
        frees = {
            bound: part for bound in self.asked if bound.queue in path and (part := bound.part_of(usage))
        }
        return _Departure(time, pod.start_time(now), pod.task.key, pod, frees)


def _with_last_sharers(cluster: Cluster, free_at: Floats, slots: Sequence[int]) -> Floats:
    """Put off each pod that pays for a shared claim until its sharers in `slots` go, as they pay next."""
    allocs, times = cluster.table().allocations, free_at.copy()
    sharers = {alloc: slot for slot in slots if (alloc := allocs[slot]) and alloc.devices}
    slot_of = {alloc.pod: slot for alloc, slot in sharers.items()}
    for alloc, slot in sharers.items():
        if heirs := [slot_of[pod] for pod in cluster.dra.charges.heirs([alloc]) if pod in slot_of]:
            times[slot] = free_at[heirs].max()
    return times
