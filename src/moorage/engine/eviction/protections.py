"""The one rule for what protects a pod from eviction, and until when.

The rule has a form for one pod and a form for arrays, and a test checks that they agree.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from moorage.engine.cache.allocation_table import AllocationTable, cooldown_of
from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.tracker import EvictionTracker
from moorage.engine.state.job_settings import minimum_as_bound
from moorage.engine.state.node_table import Floats, Ints
from moorage.engine.state.records import JobInfo, PodInfo, QueueInfo


class Protection(NamedTuple):
    until: float  # infinity if time alone does not end it
    cause: str  # for messages


class Protections:
    """Says whether a pod may be evicted.

    `evictor` is the queue of the job that would evict, or None if the eviction is for no job.
    """

    def __init__(self, cluster: Cluster, evictions: EvictionTracker) -> None:
        self._cluster = cluster
        self.evictions = evictions
        self._gang_starts: dict[tuple[object, ...], float] = {}
        self._cached_at = self._as_of = -math.inf

    @contextmanager
    def as_of(self, time: float) -> Iterator[None]:
        """Meanwhile, ignore the protections that end by that time."""
        before, self._as_of = self._as_of, time
        try:
            yield
        finally:
            self._as_of = before

    def of(
        self,
        pod: PodInfo,
        evictor: QueueInfo | None,
        at: float,
        *,
        elastic: bool = False,
        opted_in: bool = False,
    ) -> Protection | None:
        """Return the first protection that the pod, running or placed now, still has at that time.

        A minimum run time protects a gang as a whole, and so not a pod that leaves as an `elastic` one.
        With `opted_in`, the pod need not be preemptible.
        """
        cluster, job, pdb = self._cluster, pod.job, self.evictions.pdbs.covering(pod.task)
        at = max(at, self._as_of)
        if job.reservation is not None:
            return Protection(math.inf, "a reservation holds it")
        if not pod.task.ours:
            return Protection(math.inf, "another scheduler's pods hold it")
        if not (pod.preemptible or opted_in):
            return Protection(math.inf, "the running pods are not preemptible")
        bound, cooldown = cooldown_of(pod, cluster.now)
        if (cooldown := min(cooldown, cluster.settings.max_protection)) > 0 and bound + cooldown > at:
            return Protection(bound + cooldown, "the running pods are in their cool-down")
        joining = pod.allocation is None
        if not elastic and (until := self.min_runtime_end(job, evictor, joining=joining)) > at:
            return Protection(until, "the running jobs have not had their minimum run time")
        if pdb is not None and pdb.left(cluster.now) <= 0:
            return Protection(math.inf, "a PodDisruptionBudget allows no eviction")
        if (until := self.evictions.backoffs.get(pod, (-math.inf,))[0]) > at:
            return Protection(until, "the API server has just refused to evict the running pods")
        return None

    def until(self, table: AllocationTable, slots: Ints, evictor: QueueInfo, started: Floats) -> Floats:
        """The array form of `of`: return when the last protection ends for each slot of the table.

        `started` is when each pod's gang had its minimum, or minus infinity for an elastic pod. Opting in is
        left to the policies, since a hold may also evict a pod that has run past its stated end.
        """
        facts, until = table.facts, np.full(len(table.facts), -math.inf)
        for pod, (time, _) in self.evictions.backoffs.items():
            if pod.allocation:
                until[table.slot_of(pod)] = time
        until = until[slots]
        cooldown = np.minimum(facts["cooldown"][slots], self._cluster.settings.max_protection)
        if cooldown.any():
            until = np.where(cooldown > 0, np.maximum(until, facts["bound_at"][slots] + cooldown), until)
        queues = self._cluster.queues.queues.values()
        if any(each.spec.preempt_min_runtime or each.spec.reclaim_min_runtime for each in queues):
            by_number = np.zeros(max(queue.number for queue in queues) + 2)
            for queue in queues:
                by_number[queue.number] = _min_runtime(queue, evictor)
            runtime = by_number[facts["queue"][slots]]
            until = np.where(runtime > 0, np.maximum(until, started + runtime), until)
        until[until <= self._as_of] = -math.inf
        spent = self.evictions.pdbs.left(table, slots) <= 0
        until[spent | facts["critical"][slots] | ~facts["ours"][slots]] = math.inf
        return until

    def min_runtime_end(self, job: JobInfo, evictor: QueueInfo | None, *, joining: bool = False) -> float:
        """Return when the job has had its minimum run time, counted from when its minimum had started.

        With `joining`, a pod of the job is about to start, so a job below its minimum counts from now.
        """
        runtime, now = _min_runtime(job.queue, evictor), self._cluster.now
        if runtime <= 0:
            return -math.inf
        needed = max(minimum_as_bound(job) - len(job.succeeded), 1)
        if not job.allocations or (joining and len(job.allocations) < needed):
            return self._unless_ended(now + runtime)
        # Holds ask about every pod of a gang in turn, which without the cache would be quadratic.
        if self._cached_at != now:
            self._gang_starts, self._cached_at = {}, now
        key = job, job.revision, job.deallocations, len(job.allocations)
        if key not in self._gang_starts:
            starts = sorted(alloc.pod.start_time(now) for alloc in job.allocations.values())
            self._gang_starts[key] = starts[:needed][-1]
        return self._unless_ended(self._gang_starts[key] + runtime)

    def _unless_ended(self, end: float) -> float:
        return end if end > self._as_of else -math.inf


def _min_runtime(victim: QueueInfo | None, evictor: QueueInfo | None) -> float:
    """Return the nearest minimum run time up the victim's queue path; for reclaim, from where paths part."""
    if victim is None:
        return 0.0
    preempt = _first(level.spec.preempt_min_runtime for level in victim.path)
    if evictor is victim:
        return preempt
    if evictor is None:
        return max(preempt, _first(level.spec.reclaim_min_runtime for level in victim.path))
    parted = max(len(victim.path_outside(evictor)) - 1, 0)
    return _first(level.spec.reclaim_min_runtime for level in victim.path[parted:])


def _first(values: Iterable[float | None]) -> float:
    return next((value for value in values if value is not None), 0.0)
