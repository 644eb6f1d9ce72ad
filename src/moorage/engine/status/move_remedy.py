"""Says which moves would start a waiting job, where the setting `maxMovesPerHour` keeps them from it."""

import sys
from collections.abc import Sequence

from moorage.engine.cache.allocation_table import lost_gpu_seconds
from moorage.engine.cache.cluster import Cluster
from moorage.engine.moves.planner import MovePlanner
from moorage.engine.state.records import JobInfo, PodInfo
from moorage.model.format import counted, some_of


def move_remedy(
    planner: MovePlanner, cluster: Cluster, job: JobInfo, pods: Sequence[PodInfo]
) -> tuple[str, ...]:
    """Return one sentence, or none if no moves would do or the scheduler may make them already."""
    plan = planner.plan(job, pods, most=sys.maxsize)
    if plan is None or len(plan.destinations) <= planner.history.left():
        return ()
    names, victims = cluster.node_table.names, [alloc for alloc, _ in plan.evictions.victims]
    moves = some_of(f"{alloc.pod.task.key} to {names[alloc.row]}" for alloc in plan.destinations)
    hours = lost_gpu_seconds(victims, cluster.now) / 3600
    allowed = len(victims) + planner.history.count()
    cost = f"moving {counted(len(victims), 'pod')} ({moves}), which loses {hours:,.1f} GPU-hours of work"
    return (f"it would start now with the setting maxMovesPerHour: {allowed}, by {cost}",)
