"""Estimates when waiting jobs will start, if every pod runs for its stated time. Used for statuses only."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.protections import Protections
from moorage.engine.placement.gangs import Gangs
from moorage.engine.reservations.backfill import HoldOwner
from moorage.engine.reservations.forecast import NEVER, Forecaster, PlannedAllocations
from moorage.engine.reservations.holds import Holds
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.records import JobInfo, PodInfo
from moorage.model.reasons import Rule

_ALLOCATIONS_SEARCHED = 150_000
_FEWEST_JOBS, _MOST_JOBS = 3, 64


class Estimate(NamedTuple):
    start: float | None = None
    never_fits: bool = False


@dataclass(eq=False)
class Estimator:
    cluster: Cluster
    gangs: Gangs
    protections: Protections
    forecaster: Forecaster
    holds: Holds

    def affordable(self) -> int:
        """Return how many waiting jobs can be estimated cheaply on a cluster of this size."""
        size = len(self.cluster.table().allocations) + self.cluster.node_table.size
        return max(_FEWEST_JOBS, min(_MOST_JOBS, _ALLOCATIONS_SEARCHED // size))

    def estimate(self, jobs: Sequence[JobInfo], guard: JobGuard) -> dict[JobInfo, Estimate]:
        """Estimate every job with a hold, then `jobs` in order, each leaving room for those before it."""
        now = self.cluster.now
        estimates: dict[JobInfo, Estimate] = {}
        plans: list[PlannedAllocations] = []
        for hold in self.holds.by_job.values():
            start = max(hold.start, now)
            estimates[hold.job] = Estimate(start if hold.made < hold.start < math.inf else None)
            plans.append(hold.planned_until_end)
        for job in jobs:
            with guard(job):
                pods = None if job in estimates else self.gangs.select(job, {})
                if not pods:
                    continue
                free_at = HoldOwner(job, self.cluster, self.protections).free_times()
                if forecast := self.forecaster.soonest(job, pods, free_at, plans):
                    # A forecast of "now" for a job that is waiting counts on capacity that it cannot get.
                    estimates[job] = Estimate(forecast.start if now < forecast.start < math.inf else None)
                    plans.append(PlannedAllocations(forecast.allocations, forecast.end))
                elif self.never_fits(job):
                    estimates[job] = Estimate(never_fits=True)
        return estimates

    def awaited(self, job: JobInfo, pods: Sequence[PodInfo]) -> list[JobInfo]:
        """Return the jobs on the nodes that will have room for these pods soonest, the last to end first."""
        table = self.cluster.table()
        free_at = HoldOwner(job, self.cluster, self.protections).free_times()
        forecast = self.forecaster.soonest(job, pods, free_at)
        rows = {alloc.row for alloc in forecast.allocations} if forecast else ()
        ends = {
            alloc.pod.job: float(end)
            for row in rows
            for alloc in self.cluster.allocations_on(row)
            if not np.isnan(end := free_at[table.slot_of(alloc.pod)])
        }
        return sorted(ends, key=lambda other: (ends[other], other.key), reverse=True)

    def never_fits(self, job: JobInfo) -> bool:
        """True if the job would not fit an empty cluster, and has no smaller pods for its minimum."""
        pods = self.gangs.select(job, {}) or []
        if len(pods) < len(job.pending) and len({pod.shape for pod in job.pending.values()}) > 1:
            return False
        table = self.cluster.table()
        free_at = np.where(table.facts["in_use"], math.inf, NEVER)
        free_at[[table.slot_of(alloc.pod) for alloc in job.allocations.values()]] = NEVER
        with self.gangs.placer.waiving(Rule.OTHER_MODEL, Rule.MODEL_LIMIT):
            return not self.forecaster.has_enough_slots(job, pods, free_at)
