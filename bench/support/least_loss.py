"""The least GPU time that must be lost to empty some nodes of `full_cluster`, by integer programming."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import highspy

from bench.support.full_cluster import GPUS_PER_NODE, NOW
from moorage.model.groups import Group
from moorage.model.tasks import Task


def lost_seconds(pods: Iterable[Task]) -> float:
    return sum(NOW - (pod.started or NOW) for pod in pods)  # each has one GPU


def least_loss(candidates: Sequence[Task], groups: Iterable[Group], nodes: int) -> tuple[float, int]:
    """Return the GPU seconds that the best victims lose, and their number. Queues' shares are left out."""
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("mip_rel_gap", 1e-6)
    evicted = {pod.key: solver.addBinary(obj=lost_seconds([pod])) for pod in candidates}
    by_node, by_group = defaultdict(list), defaultdict(list)
    for pod in candidates:
        by_node[pod.node].append(evicted[pod.key])
        by_group[pod.group].append(evicted[pod.key])
    emptied = []
    for pods in by_node.values():
        if len(pods) == GPUS_PER_NODE:
            emptied.append(solver.addBinary())
            solver.addConstrs(pod >= emptied[-1] for pod in pods)
    solver.addConstr(sum(emptied) >= nodes)
    for group in groups:
        if members := by_group[group.key]:  # it loses at most its elastic pods, or else all
            whole = solver.addBinary()
            solver.addConstrs(pod >= whole for pod in members)
            solver.addConstr(sum(members) <= len(members) - group.min_member + group.min_member * whole)
    solver.run()
    return solver.getObjectiveValue(), round(sum(solver.vals(list(evicted.values()))))
