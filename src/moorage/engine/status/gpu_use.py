"""How many GPUs a bound pod is billed for."""

from fractions import Fraction

from moorage.engine.cache.cluster import Cluster
from moorage.engine.state.records import PodInfo
from moorage.engine.state.shapes import Amount, Charge
from moorage.engine.state.totals import gpu_cost
from moorage.model.bill import GpuUse
from moorage.model.gpus import AMD_GPU, GPU, MODEL_LABEL
from moorage.model.tasks import Task

_MIG_SLICE = Fraction(1, 7)


def gpu_use(cluster: Cluster, task: Task, pod: PodInfo | None) -> GpuUse:
    """Return what the pod's queue pays for it. `pod` is what the engine has under its name, if anything.

    A pod that has ended has no allocation, and its claims no devices, so it counts as what it asked for.
    """
    pod = pod if pod and pod.task.uid == task.uid else None
    row = cluster.node_table.rows.get(task.node or "")
    node = None if row is None else cluster.node_table.nodes[row]
    if pod and pod.allocation:
        gpus = gpus_in(pod.allocation.charge)
    else:
        shape = cluster.shapes.acquire(task.requirements)
        gpus = gpus_in(cluster.cards.charge(shape, row if node else None))
        gpus += cluster.dra.charges.least_beyond(shape, is_extended=task.extended_claim is not None)
        cluster.shapes.release(shape)
    queue = pod.job.queue_name if pod else task.queue or task.default_queue or cluster.settings.default_queue
    return GpuUse(queue, node.labels.get(MODEL_LABEL, "") if node else None, round(gpus))


def gpus_in(charge: Charge) -> Amount:
    gpus: Amount = 0
    for name, amount in charge:
        if name in (GPU, AMD_GPU):
            gpus += amount
        elif slices := gpu_cost(name):
            gpus += amount * slices * _MIG_SLICE
    return gpus
