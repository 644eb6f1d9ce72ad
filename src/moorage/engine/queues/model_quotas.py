"""How quotas by GPU model relate to a queue's quota of `nvidia.com/gpu`, and the warnings about both."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from moorage.engine.state.records import QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.state.totals import gpu_cost
from moorage.model.format import some_of
from moorage.model.gpus import GPU, MODEL_LABEL, is_model, model_name

T = TypeVar("T")


def models_in(amounts: Mapping[str, T]) -> dict[str, T]:
    return {name: amount for name, amount in amounts.items() if is_model(name)}


def models_with_quota(queue: QueueInfo) -> set[str]:
    """Return the models of which the queue, or an ancestor below the root, has a quota."""
    return {name for level in queue.path[:-1] for name in models_in(level.quota)}


def is_judged_by_model(queue: QueueInfo, amounts: Mapping[str, Amount]) -> bool:
    """True if only the queue's quotas by model say whether these GPUs are borrowed.

    A queue that borrows one model then keeps its quota of another. A quota of all GPUs that is less than
    those of the models together still counts, since it is meant to bind.
    """
    quotas = models_in(queue.quota)
    covered = sum(amounts.get(name, 0) for name in quotas)
    together = sum(quotas.values())
    return 0 < amounts.get(GPU, 0) <= covered and queue.quota.get(GPU, together) >= together


def unoffered(queue: QueueInfo, offered: Mapping[str, Amount]) -> Iterator[str]:
    """Yield a warning for each model that the queue names, and each resource that it limits, on no node."""
    spec = queue.spec
    for model in sorted(models_in({**spec.quota.nanos, **spec.limit.nanos}).keys() - offered.keys()):
        present = some_of(map(model_name, models_in(offered))) or "none"
        yield f"no node has GPUs whose {MODEL_LABEL} is {model_name(model)}; the nodes have {present}"
    for name in sorted(spec.limit.nanos.keys() - offered.keys()):
        # Every KAI queue has a limit on GPUs, which is 0 unless stated, and which covers other kinds too.
        is_covered = queue.is_kai and (
            spec.limit.is_zero(name) or (name == GPU and any(map(gpu_cost, offered)))
        )
        if not (is_model(name) or is_covered):
            yield f"it has a limit on {name}, which no node offers"
