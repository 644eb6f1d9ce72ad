"""Finds the cheapest GPU nodes to empty by moves, for `plan --free-nodes`.

The rules of moves apply, except those of priority and of the hour: no job asks for these moves.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from moorage.engine.cache.allocation_table import lost_gpu_seconds
from moorage.engine.eviction.candidates import Harm, harm_of
from moorage.engine.eviction.elastic import survives
from moorage.engine.eviction.protections import Protections
from moorage.engine.moves.destinations import find_destinations
from moorage.engine.moves.history import have_retries
from moorage.engine.placement.gangs import Gangs
from moorage.engine.state.fit import ROUND_UP
from moorage.engine.state.node_table import GPU_COLUMN, Floats
from moorage.engine.state.records import TERMINATING, Allocation, JobInfo
from moorage.model.moves import FreedNode, FreedNodes

_PLACEMENTS_TO_IMPROVE = 5000  # trial placements spent on other sets, once the cheapest nodes have been tried


class Emptied(NamedTuple):
    freed: FreedNodes
    victims: list[Allocation]
    destinations: list[Allocation]  # not applied to the cluster


class _Choice(NamedTuple):
    rows: tuple[int, ...]
    victims: list[Allocation]
    destinations: list[Allocation]


@dataclass(eq=False)
class NodeEmptier:
    gangs: Gangs
    protections: Protections

    def __post_init__(self) -> None:
        self._cluster = self.gangs.cluster
        self._placements = 0

    def plan(self, count: int) -> Emptied:
        """Return how to empty `count` nodes, or as many as can be. The cluster is unchanged."""
        cluster, obstacles, alone = self._cluster, Counter[str](), list[_Choice]()
        for row in self._gpu_rows():
            if isinstance(found := self._try((row,)), str):
                obstacles[found] += 1
            else:
                alone.append(found)
        alone.sort(key=lambda each: (self._harm(each.victims), cluster.node_table.rank[each.rows[0]]))
        best = self._best(alone, count)
        nodes = []
        for row in best.rows:
            own = [alloc for alloc in best.victims if alloc.row == row]
            nodes.append(
                FreedNode(cluster.node_table.names[row], len(own), lost_gpu_seconds(own, cluster.now))
            )
        return Emptied(FreedNodes(count, tuple(nodes), obstacles), best.victims, best.destinations)

    def _gpu_rows(self) -> list[int]:
        """Return the nodes with GPUs that take pods. To empty a cordoned one frees nothing."""
        node_table, has_gpus = self._cluster.node_table, _gpus(self._cluster.table().capacity) > 0
        nodes = ((row, node_table.nodes[row]) for row in np.flatnonzero(has_gpus).tolist())
        return [row for row, node in nodes if node and node.managed and node.ready and not node.cordoned]

    def _best(self, alone: list[_Choice], count: int) -> _Choice:
        """Search the sets depth first and the cheapest nodes first, which begins with the greedy set."""
        idle = [each.rows[0] for each in alone if not each.victims][:count]
        busy = [each for each in alone if each.victims]
        best = _Choice(tuple(idle), [], [])
        table = self._cluster.table()
        costs = np.maximum(_gpus(table.free), 0)  # by row: the free GPUs that go if that node is emptied
        spare = costs.sum() * ROUND_UP
        for (row,), victims, _ in busy:
            costs[row] += _gpus(table.asks[[table.slot_of(a.pod) for a in victims if a.row == row]]).sum()
        stack, give_up_at = [(best, 0)], None
        while stack and (give_up_at is None or self._placements < give_up_at):
            chosen, index = stack.pop()
            most = min(len(chosen.rows) + len(busy) - index, count)
            if most == len(chosen.rows) or most < len(best.rows):
                give_up_at = give_up_at or self._placements + _PLACEMENTS_TO_IMPROVE
                continue
            stack.append((chosen, index + 1))
            rows = (*chosen.rows, *busy[index].rows)
            self._placements += 1
            floor = self._harm(list(dict.fromkeys([*chosen.victims, *busy[index].victims])))
            is_dearer = most == len(best.rows) and floor >= self._harm(best.victims)
            if is_dearer or costs[list(rows)].sum() > spare:
                continue
            if not isinstance(found := self._try(rows), str):
                best = min(best, found, key=lambda each: (-len(each.rows), self._harm(each.victims)))
                stack.append((found, index + 1))
        return best

    def _harm(self, victims: list[Allocation]) -> Harm:
        return harm_of(victims, self._cluster.now)

    def _try(self, rows: tuple[int, ...]) -> _Choice | str:
        """Return the moves that empty all these nodes, or why there are none."""
        cluster, by_job = self._cluster, dict[JobInfo, list[Allocation]]()
        for alloc in (alloc for row in rows for alloc in cluster.allocations_on(row)):
            task = alloc.pod.task
            if not (task.holds_card or task.lifecycle.per_node or alloc.status is TERMINATING):
                by_job.setdefault(alloc.pod.job, []).append(alloc)
        victims: list[Allocation] = []
        with cluster.trial():
            for job, allocs in by_job.items():
                if isinstance(found := self._remove(job, allocs), str):
                    return found
                victims += found
            if self.protections.evictions.pdbs.would_exceed(alloc.pod for alloc in victims):
                return "a PodDisruptionBudget allows too few evictions"
            if not have_retries((alloc.pod.task for alloc in victims), {}):
                return "a Job would fail for the loss of its pods"
            self._placements += len(victims)
            elsewhere = ~cluster.node_table.mask_of(rows)
            destinations = find_destinations(self.gangs, (alloc.pod for alloc in victims), elsewhere)
        return (
            "its pods do not fit elsewhere" if destinations is None else _Choice(rows, victims, destinations)
        )

    def _remove(self, job: JobInfo, allocs: list[Allocation]) -> list[Allocation] | str:
        """Deallocate and return these pods, or their whole gang if it needs them. Or say why they stay."""
        cluster = self._cluster
        with cluster.trial():
            for alloc in allocs:
                cluster.deallocate(alloc)
            elastic = bool(job.allocations) and survives(self.gangs, job, allocs)
        victims = allocs if elastic else list(job.allocations.values())
        for pod in (alloc.pod for alloc in victims):
            if protection := self.protections.of(pod, None, cluster.now, elastic=elastic):
                return protection.cause
            if not pod.task.controller or pod.task.node is None:
                return "no controller would replace one of its pods"
        for alloc in victims:
            cluster.deallocate(alloc)
        return victims


def _gpus(amounts: Floats) -> Floats:
    """Return the GPUs in each line of the allocation table's columns, be they cards or DRA devices."""
    return np.maximum(amounts[:, -1], amounts[:, GPU_COLUMN])
