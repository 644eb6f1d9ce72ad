"""Preemption: a job evicts pods of lower priority in its own queue."""

import numpy as np

from moorage.engine.cache.allocation_table import AllocationTable
from moorage.engine.eviction.policies.base import EvictionPolicy
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import JobInfo
from moorage.model.reasons import EvictionReason


class Preempt(EvictionPolicy):
    """Offers the pods of lower priority, and gangs of equal priority that are stuck below their minimum."""

    reason = EvictionReason.PREEMPTED

    def candidates(self, table: AllocationTable) -> Mask | None:
        job, queue, facts = self.preemptor.job, self.preemptor.queue, table.facts
        if not self.preemptor.cluster.settings.preempt:
            return None
        by_priority = table.opted_in.get(queue.number, {})
        equals = by_priority.get(job.priority, ())
        stale = [table.gang_number(gang) for gang in equals if gang and self._is_stale(gang)]
        if not (stale or any(priority < job.priority for priority in by_priority)):
            return None
        lower = (facts["queue"] == queue.number) & (facts["priority"] < job.priority)
        found: Mask = facts["preemptible"] & (lower | np.isin(facts["gang"], stale) if stale else lower)
        return found

    def _is_stale(self, gang: JobInfo) -> bool:
        """True if the gang has been below its minimum for `holdAfter`.

        The time counts from the latest of its creation, a pod's start or loss, and its wait's start.
        """
        preemptor, now = self.preemptor, self.preemptor.cluster.now
        if gang.group is None or gang is preemptor.job or gang.succeeded or preemptor.gangs.satisfied(gang):
            return False
        times = [alloc.pod.start_time(now) for alloc in gang.allocations.values()]
        times.append(preemptor.evictions.last_loss(gang))
        if gang.created < now:  # a manifest with no creation time counts as created now
            times.append(gang.created)
        if gang.pending:
            times.append(gang.waiting_since())
        stale_at = max(times) + preemptor.cluster.settings.hold_after
        if stale_at > now:
            self.retry_at = min(self.retry_at, stale_at)
        return stale_at <= now
