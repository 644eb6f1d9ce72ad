"""The part of the victim search that evicts to get a job under its queue's limits, once it fits on nodes."""

import numpy as np

from moorage.engine.eviction import search_budget
from moorage.engine.eviction.candidates import VictimGroup, allocations_in
from moorage.engine.eviction.exact import ExactSearch
from moorage.engine.eviction.scenario import Scenario
from moorage.engine.queues.limits import LimitViolation
from moorage.engine.queues.minimums import counted_for
from moorage.engine.state.fit import SLACK
from moorage.engine.state.node_table import GPU_COLUMN, Floats, Ints, Mask, nanos_per_unit
from moorage.engine.state.records import Allocation, PodInfo
from moorage.engine.state.totals import gpu_cost, total
from moorage.model.gpus import GPU, is_model

_SHORTLIST = 48  # candidates of each kind that are kept beyond twice as many as could suffice


def evict_for_limits(scenario: Scenario, allowed: Mask) -> bool:
    """With the job's pods placed, evict to cure each limit violation in turn. False if one remains."""
    while violation := scenario.violation():
        groups = scenario.candidates.groups(_shortlist(scenario, allowed, violation).tolist())
        gains = [[relief(group, violation)] for group in groups]
        if scenario.cluster.claims.claims:
            groups = _with_sharers(scenario, groups, allowed, violation)

        def goal(violation: LimitViolation = violation) -> list[Allocation] | None:
            still = scenario.violation()
            return None if still and still[:3] == violation[:3] else scenario.placed()

        exact = ExactSearch(scenario, groups, gains, [excess(violation)], goal)
        if not (allocs := exact.cheapest(search_budget.TRIES_PER_EXACT_SEARCH)):
            return False
        scenario.removed.evict(allocs)
    return True


def may_relieve(scenario: Scenario, allowed: Mask, violation: LimitViolation) -> bool:
    return bool(_reliefs(scenario, allowed, violation).sum() >= excess(violation))


def excess(violation: LimitViolation) -> float:
    return float(violation.asked - violation.left) * (1 - SLACK)


def relief(group: VictimGroup, violation: LimitViolation) -> float:
    """Return how much of the violated resource evicting the group frees under the limit."""
    job = group.allocations[0].pod.job
    if job.queue is None or violation.queue not in job.queue.path:
        return 0.0
    freed = total(alloc.charge for alloc in group.allocations)
    if len(group.allocations) == len(job.allocations):
        freed = counted_for(job, freed)
    return float(violation.queue.counted(freed).get(violation.resource, 0))


def _with_sharers(
    scenario: Scenario, groups: list[VictimGroup], allowed: Mask, violation: LimitViolation
) -> list[VictimGroup]:
    """Add to each group the pods under the same limit that would take over paying for its shared claims."""
    candidates, charges = scenario.candidates, scenario.cluster.dra.charges
    positions: dict[PodInfo, int] = {}

    def widened(group: VictimGroup) -> VictimGroup:
        others = charges.heirs(group.allocations).difference(alloc.pod for alloc in group.allocations)
        heirs = {pod for pod in others if pod.job.queue and violation.queue in pod.job.queue.path}
        if heirs and not positions:
            positions.update((candidates.allocation(at).pod, at) for at in np.flatnonzero(allowed).tolist())
        if not heirs or not heirs <= positions.keys():
            return group
        taken = [group]
        ways = candidates.groups(sorted(positions[pod] for pod in heirs))
        for each in sorted(ways, key=lambda way: len(way.allocations)):
            if not heirs.isdisjoint(alloc.pod for alloc in each.allocations):
                heirs.difference_update(alloc.pod for alloc in each.allocations)
                taken.append(each)
        return VictimGroup(tuple(allocations_in(taken)), min(each.started for each in taken))

    return list(map(widened, groups))


def _reliefs(scenario: Scenario, allowed: Mask, violation: LimitViolation) -> Floats:
    """Return an upper bound on each candidate's `relief`: columns round up, and any card share counts."""
    candidates, index = scenario.candidates, scenario.cluster.node_table.index
    amounts = np.zeros(len(candidates))
    folds_gpus = violation.resource == GPU and violation.queue.is_kai
    for name, column in index.items():
        if name == violation.resource or (folds_gpus and gpu_cost(name)):
            cost = max(gpu_cost(name) * (name != violation.resource), 1)
            amounts += candidates.asks[:, column] * (nanos_per_unit(name) * cost)
    if violation.resource == GPU:
        amounts = np.maximum(amounts, candidates.asks[:, -1] * nanos_per_unit(GPU))
    elif is_model(violation.resource):
        gpus = np.maximum(candidates.asks[:, GPU_COLUMN], candidates.asks[:, -1]) * nanos_per_unit(GPU)
        amounts = gpus * scenario.placer.models.rows_of(violation.resource)[candidates.rows]
    unused = scenario.cluster.queues.minimums.unused_under(violation.queue)
    if unused and (most := violation.queue.counted(unused.amounts).get(violation.resource, 0)):
        amounts += float(most) * (candidates.gang > 0)  # a gang that goes whole frees its `minResources`
    below = [each.number for each in scenario.cluster.queues.queues.values() if violation.queue in each.path]
    return amounts * (allowed & np.isin(candidates.queue, below))


def _shortlist(scenario: Scenario, allowed: Mask, violation: LimitViolation) -> Ints:
    """Return the positions of the candidates worth trying: the best value, the cheapest, the largest."""
    candidates, reliefs = scenario.candidates, _reliefs(scenario, allowed, violation)
    reliefs[[candidates.position_of(alloc) for alloc in scenario.removed.victims()]] = 0
    positions = np.flatnonzero(reliefs)
    rank = scenario.cluster.node_table.rank[candidates.rows[positions]]
    latest = positions[np.lexsort((rank, -candidates.started[positions]))]
    loss, pods = candidates.loss[latest], candidates.weight[latest]
    useful = np.minimum(candidates.with_rigid_gang(reliefs)[latest], excess(violation))
    kept = []
    for keys in (pods / useful, loss / useful), (pods, loss), (loss, pods / useful):
        order = latest[np.lexsort(keys)]
        enough = int(np.searchsorted(np.cumsum(reliefs[order]), excess(violation)))
        kept.append(order[: 2 * enough + _SHORTLIST])
    return np.unique(np.concatenate(kept))
