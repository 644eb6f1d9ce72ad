"""Checks a trace's pods against its nodes, which may come from elsewhere."""

from collections.abc import Sequence
from fractions import Fraction

from msgspec.structs import replace

from moorage.model.format import counted
from moorage.simulate.trace import TraceNode, TracePod


def with_models_of(nodes: Sequence[TraceNode], pods: Sequence[TracePod], *, optional: bool) -> list[TracePod]:
    """Spell the pods' models as the nodes do. If they are `optional` and no node states one, drop them."""
    offered = {node.model for node in nodes if node.model}
    spellings = {model.lower(): model for model in sorted(offered)}

    def spelt(models: tuple[str, ...]) -> tuple[str, ...]:
        if optional and not offered:
            return ()
        return tuple(each if each in offered else spellings.get(each.lower(), each) for each in models)

    return [replace(pod, models=spelt(pod.models)) if pod.models else pod for pod in pods]


def unfit_warning(nodes: Sequence[TraceNode], pods: Sequence[TracePod]) -> str | None:
    """Describe the pods that fit on no node even when it is empty."""
    kinds = {replace(node, name="") for node in nodes}
    fits: dict[tuple[object, ...], bool] = {}
    unfit = []
    for pod in pods:
        if (size := (pod.cpu_milli, pod.memory_mib, pod.num_gpu, pod.models)) not in fits:
            fits[size] = any(_fits(pod, node) for node in kinds)
        if not fits[size]:
            unfit.append(pod)
    if not unfit:
        return None
    first = unfit[0]
    gpus = counted(first.num_gpu, "GPU") + (f" ({' or '.join(first.models)})" if first.models else "")
    asked = f"{gpus}, {counted(Fraction(first.cpu_milli, 1000), 'CPU')} and {first.memory_mib:,} MiB"
    return f"no node can take {counted(len(unfit), 'pod')}, such as {first.name!r}, which asks for {asked}"


def _fits(pod: TracePod, node: TraceNode) -> bool:
    has_room = (
        pod.num_gpu <= node.gpus and pod.cpu_milli <= node.cpu_milli and pod.memory_mib <= node.memory_mib
    )
    return has_room and (not pod.models or node.model in pod.models)
