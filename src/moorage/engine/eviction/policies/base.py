"""The way to add a reason to evict: subclass `EvictionPolicy`, and list it in `Engine`.

Protections, gangs and PDBs are checked outside the policies. A slot is an index into the allocation table.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import ClassVar

from moorage.engine.cache.allocation_table import AllocationTable
from moorage.engine.eviction.claim_sharers import ClaimSharers
from moorage.engine.eviction.protections import Protections
from moorage.engine.eviction.removed_pods import RemovedPods
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import LimitKind, QueueRequest, violations
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import BOUND, Allocation, PodInfo, QueueInfo
from moorage.engine.state.totals import total
from moorage.model.reasons import EvictionReason

_SETTLING_TIME = 60.0


class Outlook(IntEnum):
    """What could give victims to a job for which a search has just failed. The highest counts."""

    NONE = 0  # only a change in who may be evicted
    ABOVE_SHARE = 1  # that too, or its queue coming within its quota or share
    WITHIN_SHARE = 2  # any change, but the job can wait, since past usage pays a share back
    ANY_CHANGE = 3


class Preemptor:
    """A job that wants to evict for some of its pending pods, as it stood before the search."""

    def __init__(
        self, gangs: Gangs, protections: Protections, pods: Sequence[PodInfo], backfilled: Mask | None = None
    ) -> None:
        self.gangs, self.cluster = gangs, gangs.cluster
        self.protections, self.evictions = protections, protections.evictions
        self.pods = pods
        self.job = job = pods[0].job
        assert job.queue is not None
        self.queue: QueueInfo = job.queue
        self.backfilled = backfilled  # by slot, the pods that run in room held for the job
        self.asked = total(pod.demand for pod in pods)
        request = QueueRequest(self.asked, total(pod.demand for pod in pods if not pod.preemptible), {}, {})
        self.violations = list(violations(self.cluster.queues, job, request, later=True))
        self.candidates: dict[type[EvictionPolicy], Mask] = {}  # by slot, from the policies asked so far

    @property
    def exceeds_quota(self) -> bool:
        """True if the job's non-preemptible pods exceed a quota, which no preemption can cure."""
        return any(violation.kind is LimitKind.QUOTA for violation in self.violations)

    @cached_property
    def unclaimed(self) -> Mask:
        """By slot, the other jobs' pods that could be victims and that no policy has named yet."""
        table = self.cluster.table()
        found, own = table.evictable(self.cluster.step), table.gang_number(self.job)
        return found & (table.facts["gang"] != own) if own else found

    @cached_property
    def sharers(self) -> ClaimSharers:
        return ClaimSharers(self.cluster.dra.charges)

    @cached_property
    def started_ahead(self) -> Mask:
        """By slot, the running pods that were started while the job was already waiting."""
        facts, job = self.cluster.table().facts, self.job
        since = job.created if self.evictions.last_eviction(job) > -math.inf else job.waiting_since()
        found: Mask = (facts["status"] == BOUND.value) & (facts["started"] > since)
        return found


class EvictionPolicy:
    """One reason to evict. The solver makes an instance for each search, and merges all their candidates."""

    reason: ClassVar[EvictionReason]
    last_resort: Mask | None = None  # set by `candidates`: search without these of its pods first
    outlook = Outlook.NONE  # set by `candidates`
    most_victims = math.inf  # if `accepts` limits their number, the search also tries the fewest pods
    retry_at = math.inf  # set by `candidates`: when time alone will yield more

    def __init__(self, preemptor: Preemptor) -> None:
        self.preemptor = preemptor

    def candidates(self, table: AllocationTable) -> Mask | None:
        """Return by slot the pods that may be evicted, or None, without a pass over pods, if none can be."""
        raise NotImplementedError

    def settled(self, pods: Mask) -> Mask:
        """Return these slots without the pods that were started ahead of the job within the last minute.

        Each eviction moves the shares, so without the pause queues could evict each other in turn.
        """
        cluster = self.preemptor.cluster
        if not cluster.queues.has_past:
            return pods
        settled_at = cluster.table().facts["started"] + _SETTLING_TIME
        fresh: Mask = pods & self.preemptor.started_ahead & (settled_at > cluster.now)
        self.retry_at = float(settled_at[fresh].min(initial=math.inf))
        return pods & ~fresh

    def may_accept(self, victims: Sequence[Allocation]) -> bool:
        """Cheap check before these victims are removed, which only saves trials. `accepts` decides."""
        return True

    def accepts(self, victims: Sequence[Allocation], removed: RemovedPods) -> bool:
        """Judge victims that the trial has just removed, together with all that it removed before."""
        return True

    def accepts_placement(
        self, victims: Sequence[Allocation], removed: RemovedPods, placed: Sequence[Allocation]
    ) -> bool:
        """Judge the removed victims again, now that the preemptor's pods are placed."""
        return True

    def exhausted_queues(self, victims: Sequence[Allocation]) -> Sequence[QueueInfo]:
        """Return the queues of these victims that can give no more, so that the search skips their pods."""
        return ()
