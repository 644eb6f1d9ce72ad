"""Works out each queue's `guarantee`, `quota` and `has_rival` from what the tree's Queues state.

Queues are given children first. `usable` has what the usable nodes offer of each withheld resource.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction

from moorage.engine.queues.model_quotas import models_in
from moorage.engine.state.records import QueueInfo
from moorage.engine.state.totals import Totals, total
from moorage.model.gpus import GPU, is_model
from moorage.model.queues import Queue


def sum_guarantees(queues: Iterable[QueueInfo], root: QueueInfo) -> Totals:
    """Give each queue the larger of its own guarantee and its children's. Return the sum over the tree."""
    for queue in queues:
        queue.guarantee = total(child.guarantee.items() for child in queue.children)
        for name, amount in queue.spec.guarantee.nanos.items():
            if amount > queue.guarantee.get(name, 0):
                queue.guarantee[name] = amount
    root.guarantee = total(child.guarantee.items() for child in root.children)
    return dict(root.guarantee)


def sum_quotas(queues: Iterable[QueueInfo], guaranteed: Totals, usable: Totals) -> None:
    """Set each queue's quota. `guaranteed` is the result of `sum_guarantees`.

    A quota that is only a guarantee shrinks just as far as it must for all guarantees to be reclaimable.
    """
    parts = {name: Fraction(has) / guaranteed[name] for name, has in usable.items() if has < guaranteed[name]}
    for queue in queues:
        stated = queue.spec.quota.nanos.items()
        queue.quota = {name: amount for name, amount in stated if amount > queue.guarantee.get(name, 0)}
        below = total(child.quota.items() for child in queue.children)
        # Each model stands by itself: naming one gives up neither the others nor the children's CPUs.
        sums_all = not queue.is_kai and all(map(is_model, queue.spec.quota))
        summed = below if sums_all else models_in(below)
        queue.quota |= {name: amount for name, amount in summed.items() if name not in queue.spec.quota}
        for name, amount in queue.guarantee.items():
            queue.quota[name] = max(int(amount * parts.get(name, 1)), queue.quota.get(name, 0))


def shrink_guarantees(queues: Iterable[QueueInfo], usable: Totals, whole: Totals) -> None:
    """Shrink each guarantee to the usable part of `whole`, the capacity of all nodes."""
    for queue in queues:
        for name in usable.keys() & queue.guarantee.keys():
            queue.guarantee[name] = queue.guarantee[name] * usable[name] // whole[name]


def find_rivals(queues: Sequence[QueueInfo]) -> None:
    """Set `has_rival` below the root. A quota of nothing needs no protection, so it makes no rival."""
    owners = {queue for queue in queues if _has_quota(queue.spec)}
    in_subtree = Counter(level for owner in owners for level in owner.path)
    for queue in queues:
        related = in_subtree[queue] + sum(level in owners for level in queue.path[1:])
        queue.has_rival = bool(queue.spec.quota or queue.spec.guarantee) and len(owners) > related


def _has_quota(spec: Queue) -> bool:
    return bool(spec.quota.names() or spec.guarantee.names()) or GPU in spec.unlimited_quota
