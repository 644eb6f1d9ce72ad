"""Plans the moves that would start one job. The victim search chooses them, under the policy `MovePods`."""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.engine.cache.allocation_table import gpu_parts
from moorage.engine.eviction.model_solver import ModelSolver
from moorage.engine.eviction.policies.base import EvictionPolicy, Preemptor
from moorage.engine.eviction.solver import EvictionPlan, Solver
from moorage.engine.moves.destinations import find_destinations
from moorage.engine.moves.history import MoveHistory
from moorage.engine.moves.policy import MovePods
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.placement.gangs import Gangs
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.fit import shortfall
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import BOUND, TERMINATING, Allocation, JobInfo, PodInfo

_LOSS_WEIGHT = 0.75  # a GPU-hour that moves lose counts as this many that the job has waited


class MovePlan(NamedTuple):
    evictions: EvictionPlan
    destinations: list[Allocation]  # one for each running victim's pod; not applied to the cluster
    worth_at: float  # from when the job has waited long enough for what the moves lose


class MovePlanner:
    def __init__(self, gangs: Gangs, solver: Solver, manager: ReservationManager) -> None:
        self._gangs, self._cluster, self._manager = gangs, gangs.cluster, manager
        self._evictions = solver.protections.evictions
        self._solver = ModelSolver(gangs, solver.protections, [self._policy])
        self._most = 0
        self.history = MoveHistory(gangs.cluster)
        # About the last `plan`.
        self.searched = False
        self.retry_at = math.inf  # when a protection ends, or an earlier move stops counting

    def plan(self, job: JobInfo, pods: Sequence[PodInfo], within: Mask | None) -> MovePlan | None:
        """Return the cheapest moves that the hour allows and that start these pods. Changes nothing."""
        return self._plan(job, pods, within, self.history.left())

    def preview(self, job: JobInfo, pods: Sequence[PodInfo]) -> MovePlan | None:
        """Like `plan`, but with any number of moves, to answer a user."""
        with self._solver.previewing():
            return self._plan(job, pods, None, sys.maxsize)

    def _plan(self, job: JobInfo, pods: Sequence[PodInfo], within: Mask | None, most: int) -> MovePlan | None:
        manager, self._most = self._manager, most
        self.searched, self.retry_at = False, self.history.next_expiry()
        if not self._most or manager.reservations.target_of(job) or not self._is_enough_free(pods):
            return None
        own = manager.holds.by_job.get(job)
        with manager.holds.lifted([own] if own else ()):  # the job gives its hold up when it starts
            found = self._solver.plan(job, pods, within=within)
            self.searched = self._solver.has_searched
            self.retry_at = min(self.retry_at, self._solver.retry_at)
            destinations = self._destinations(found) if found else None
        return (
            None
            if found is None or destinations is None
            else MovePlan(found, destinations, self._worth_at(job, pods, found))
        )

    def _worth_at(self, job: JobInfo, pods: Sequence[PodInfo], plan: EvictionPlan) -> float:
        """Return when the job will have waited long enough to justify the work that the moves lose.

        The job waits first because most waits end by themselves, and past usage makes up for a wait.
        Nothing makes up for lost work.
        """
        cluster = self._cluster
        idle_rate = sum(gpu_parts(pod.demand) for pod in pods)
        if not (cluster.queues.has_past and idle_rate):
            return -math.inf
        wait = _LOSS_WEIGHT * plan.loss(cluster.now) / idle_rate
        worth_at = job.waiting_since() - cluster.settings.hold_after + wait
        ends = [alloc.pod.end_time(cluster.now) for alloc, _ in plan.victims]
        end_soon = ends and all(cluster.now < end <= cluster.now + wait for end in ends)
        return max(worth_at, *ends) if end_soon else worth_at

    def _policy(self, preemptor: Preemptor) -> EvictionPolicy:
        return MovePods(preemptor, self._most, self.history)

    def _is_enough_free(self, pods: Sequence[PodInfo]) -> bool:
        """True if the whole cluster has enough free for the pods. Moves only gather room, and add none."""
        table = self._cluster.table()
        free = np.maximum(table.free, 0).sum(axis=0)
        if self._evictions.terminating:
            leaving = table.facts["in_use"] & (table.facts["status"] == TERMINATING.value)
            free += table.asks[leaving].sum(axis=0)
        return bool((shortfall(np.sum([table.ask_of(pod) for pod in pods], axis=0), free) <= 0).all())

    def _destinations(self, plan: EvictionPlan) -> list[Allocation] | None:
        cluster, victims = self._cluster, [alloc for alloc, _ in plan.victims]
        holders = allocations_of([pod for pod in plan.awaited if pod.task.holds_card])
        with cluster.trial():
            for alloc in (*victims, *holders):
                cluster.deallocate(alloc)
            for alloc in plan.allocations:
                cluster.allocate(alloc)
            found = find_destinations(self._gangs, (alloc.pod for alloc in victims))
        running = {alloc.pod for alloc in victims if alloc.status is BOUND}
        return found and [alloc for alloc in found if alloc.pod in running]
