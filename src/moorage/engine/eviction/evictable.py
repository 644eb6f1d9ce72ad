"""Estimates what a group with no pods could preempt or reclaim under its limits, for admission.

With no pods there is nothing to search with, so this adds amounts up, and ignores nodes and gangs' minimums.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.protections import Protections
from moorage.engine.queues.entitlement import binding_overshoot, is_within_quota
from moorage.engine.queues.limits import LimitViolation
from moorage.engine.state.job_settings import may_preempt
from moorage.engine.state.records import BOUND, Allocation, JobInfo, QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.state.totals import Totals, add, less

ByQueue = dict[QueueInfo, Totals]  # each queue's figure includes its descendants'


class Evictable:
    """Caches its results, so an instance is valid for one state of the cluster only."""

    def __init__(self, cluster: Cluster, protections: Protections) -> None:
        self._cluster, self._queues = cluster, cluster.queues
        self._protections = protections
        self._found: dict[object, ByQueue] = {}
        self.retry_at = math.inf  # when a protection ends that kept a pod from being counted

    def by(
        self,
        job: JobInfo,
        needed: Totals,
        exceeded: Collection[LimitViolation],
        backfilled: Collection[Allocation],
    ) -> ByQueue:
        """Return what the job could free if it asked for `needed`. Its hold may evict `backfilled`."""
        queue = job.queue
        if queue is None or not may_preempt(job):
            return {}
        key = queue, job.priority, *needed.items(), *(each[:3] for each in exceeded), *backfilled
        if key not in self._found:
            victims = {*backfilled, *self._preempted(job, queue)}
            freed: ByQueue = {}
            _count(freed, victims)
            asked = {
                name: max(amount - freed.get(queue, {}).get(name, 0), 0) for name, amount in needed.items()
            }
            for other in self._queues.queues.values() if self._cluster.settings.reclaim else ():
                lacked = {each.resource for each in exceeded if each.queue in other.path}
                if lacked and other is not queue and other.jobs and other.preemptible:
                    floors = list(self._floors(queue, needed, asked, other))
                    self._reclaim(queue, other, lacked, floors, victims, freed)
            self._found[key] = freed
        return self._found[key]

    def _preempted(self, job: JobInfo, queue: QueueInfo) -> Iterator[Allocation]:
        if queue.preemptible and self._cluster.settings.preempt:
            yield from self._unprotected(
                (other for other in queue.jobs if other.priority < job.priority), queue
            )

    def _floors(
        self, queue: QueueInfo, needed: Totals, asked: Totals, other: QueueInfo
    ) -> Iterator[tuple[QueueInfo, Mapping[str, Amount]]]:
        """Yield each (queue, amounts) above which `other` must yield: by quota, then by share."""
        ours, theirs = queue.path_outside(other), other.path_outside(queue)
        if ours and theirs and all(level.spec.reclaimable for level in theirs):
            if is_within_quota(ours[-1], asked):
                yield theirs[-1], theirs[-1].quota
            shares = self._queues.shares_with({queue: needed})
            if not binding_overshoot(queue, asked, shares[queue]):
                yield other, shares[other]

    def _reclaim(
        self,
        queue: QueueInfo,
        other: QueueInfo,
        lacked: Collection[str],
        floors: Collection[tuple[QueueInfo, Mapping[str, Amount]]],
        victims: Collection[Allocation],
        freed: ByQueue,
    ) -> None:
        """Add to `freed` the pods of `other`, for as long as it is above a floor in a lacked resource."""

        def rest(level: QueueInfo) -> Totals:
            return less(level.staying(), level.counted(freed.get(level, {})))

        guarantors = [level for level in other.path_outside(queue) if level.guarantee]
        for alloc in self._unprotected(other.jobs, queue) if floors else ():
            if not any(
                rest(level).get(name, 0) > floor.get(name, 0) for level, floor in floors for name in lacked
            ):
                return
            breaks_guarantee = any(
                rest(level).get(name, 0) - amount < level.guarantee.get(name, 0)
                for level in guarantors
                for name, amount in alloc.charge
                if name in level.guarantee
            )
            if not breaks_guarantee and alloc not in victims:
                _count(freed, (alloc,))

    def _unprotected(self, jobs: Iterable[JobInfo], evictor: QueueInfo) -> Iterator[Allocation]:
        for alloc in (alloc for job in jobs for alloc in job.allocations.values()):
            if alloc.pod.preemptible and alloc.status is BOUND:
                if protection := self._protections.of(alloc.pod, evictor, self._cluster.now):
                    self.retry_at = min(self.retry_at, protection.until)
                else:
                    yield alloc


def _count(freed: ByQueue, allocs: Iterable[Allocation]) -> None:
    for alloc in allocs:
        for level in alloc.pod.job.queue.path if alloc.pod.job.queue else ():
            add(freed.setdefault(level, {}), alloc.charge)
