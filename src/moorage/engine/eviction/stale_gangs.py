"""Releases a gang that has been below its minimum for its `stalenessGracePeriod`, as KAI does."""

import math
from dataclasses import dataclass

from moorage.engine.eviction.protections import Protection, Protections
from moorage.engine.placement.allocate import Allocator
from moorage.engine.placement.obstacles import obstacle_of
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.protocols import Ledger
from moorage.engine.state.records import BOUND, RESERVED, Allocation, JobInfo
from moorage.model.reasons import ObjectWarning
from moorage.model.tasks import Phase

_RECHECK_AFTER = 5.0  # seconds, for a gang whose grace period is over and that has been spared


@dataclass(slots=True)
class _History:
    """What has been seen of a gang that states a grace period."""

    below_since: float | None = None  # when it was first seen below its minimum, if it is now
    was_whole: bool = False  # so `below_since` is exact
    has_succeeded: bool = False  # remembered, since a succeeded pod may be deleted
    protected_by: str | None = None


@dataclass(eq=False)
class StaleGangs(Ledger):
    """A stale gang goes whole, preemptible or not. Every other protection counts."""

    allocator: Allocator
    protections: Protections
    guard: JobGuard

    def __post_init__(self) -> None:
        self._gangs, self._cluster = self.allocator.gangs, self.allocator.gangs.cluster
        self._histories: dict[JobInfo, _History] = {}
        self.below_minimum: dict[JobInfo, float] = {}  # when to look at each gang next

    @property
    def next_timer(self) -> float:
        return min(self.below_minimum.values(), default=math.inf)

    def follow(self, job: JobInfo) -> None:
        """Update the record of a gang that has changed."""
        if job.group is None or job.group.stale_after is None or not job.group.ours:
            self.forget(job)
            return
        history = self._histories.setdefault(job, _History())
        history.has_succeeded = bool(job.succeeded or (history.has_succeeded and job.allocations))
        is_whole = self._gangs.satisfied(job)
        history.was_whole |= is_whole
        if is_whole or history.has_succeeded or not job.allocations:
            history.below_since = None
            self.below_minimum.pop(job, None)
        else:
            history.below_since = history.below_since or self._cluster.now
            self.below_minimum[job] = self._cluster.now

    def forget(self, job: JobInfo) -> None:
        if self._histories.pop(job, None):
            self.below_minimum.pop(job, None)

    def victims(self, *, recheck: bool) -> list[Allocation]:
        """Return the pods of the first gang that must go now. `recheck` looks at spared gangs early."""
        now = self._cluster.now
        due = [job for job, at in self.below_minimum.items() if recheck or at <= now]
        for job in sorted(due, key=lambda job: job.order, reverse=True):
            self.below_minimum[job] = now + _RECHECK_AFTER
            with self.guard(job):
                if allocs := self._take(job):
                    del self.below_minimum[job]
                    return allocs
        return []

    def warnings(self) -> list[ObjectWarning]:
        return [
            ObjectWarning.about("PodGroup", job.key, f"it is stale, and cannot be evicted: {cause}")
            for job in self.below_minimum
            if (cause := self._histories[job].protected_by)
        ]

    def _take(self, job: JobInfo) -> list[Allocation]:
        history, now = self._histories[job], self._cluster.now
        assert job.group and job.group.stale_after is not None and history.below_since is not None
        history.protected_by = None
        since = history.below_since if history.was_whole else min(_last_loss(job), history.below_since)
        if (stale_at := since + job.group.stale_after) > now:
            self.below_minimum[job] = stale_at
            return []
        allocs = [alloc for _, alloc in sorted(job.allocations.items()) if alloc.status is not RESERVED]
        if any(alloc.status is not BOUND for alloc in allocs) or self._could_be_repaired(job):
            return []
        protection = self._protection(allocs)
        history.protected_by = protection.cause if protection else None
        return [] if protection else allocs

    def _could_be_repaired(self, job: JobInfo) -> bool:
        """True if the pods that the gang lacks fit now, and only wait for their turn."""
        if not job.pending or obstacle_of(job, self._gangs):
            return False
        with self._cluster.trial():
            return bool(self.allocator.attempt(job).allocations)

    def _protection(self, allocs: list[Allocation]) -> Protection | None:
        now, pods = self._cluster.now, [alloc.pod for alloc in allocs]
        for pod in pods:
            if pod.task.lifecycle.critical:
                return Protection(math.inf, "it has a system pod")
            if protection := self.protections.of(pod, None, now, opted_in=True):
                return protection
        if self.protections.evictions.pdbs.would_exceed(pods):
            return Protection(math.inf, "a PodDisruptionBudget does not allow all of its pods to go")
        return None


def _last_loss(job: JobInfo) -> float:
    """Return since when the objects show the gang to be below its minimum, or infinity if they do not.

    This is for a gang that was never seen whole, as in a file or after a restart. A pod that is gone leaves
    no trace but its replacement.
    """
    tasks = [pod.task for pod in job.pods.values() if pod.task.key not in job.allocations]
    bound = (task for task in tasks if task.node is not None)
    losses = [(task.ended if task.phase is Phase.FAILED else None) or task.deleted for task in bound]
    signs = [time for time in (*losses, job.group and job.group.stale_since) if time]
    signs = signs or [task.created for task in tasks if task.node is None]
    if not signs:
        return math.inf
    starts = (alloc.pod.start_time(math.inf) for alloc in job.allocations.values())
    return max(*signs, *starts)
