"""Says which moves would start a waiting job, where the setting `maxMovesPerHour` keeps them from it."""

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
    plan = planner.preview(job, pods)
    if plan is None or len(plan.destinations) <= planner.history.left():
        return ()
    names, victims = cluster.node_table.names, [alloc for alloc, _ in plan.evictions.victims]
    moved = some_of(alloc.pod.task.key for alloc in plan.destinations)
    nodes = some_of(names[alloc.row] for alloc in plan.destinations)
    hours = lost_gpu_seconds(victims, cluster.now) / 3600
    count = len(plan.destinations)
    cost = f"moving {counted(count, 'pod')} ({moved}) to {nodes}, which loses {hours:,.1f} GPU-hours of work"
    setting = f"maxMovesPerHour: {count + planner.history.count()}"
    return (f"it would start now with the setting {setting}, by {cost}",)
