"""Divides the cluster among queues, top down, in exact fractions: quota first, then the surplus by weight.

Quota is Volcano's `deserved`, and is lent when idle. A guarantee is never lent. A limit is `capability`.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from math import lcm

from moorage.engine.queues.model_quotas import models_in
from moorage.engine.state.records import QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.state.totals import Totals, add, gpu_cost, less
from moorage.model.gpus import GPU, is_model
from moorage.resources import NANO
from moorage.resources.names import PODS

QueueRank = tuple[bool, int, float, str]

LAG_PER_SHARE = 3600.0  # a lag of this many seconds of its share weighs as much as the whole share


def divide(root: QueueInfo, pool: Totals, queues: Iterable[QueueInfo], *, corrected: bool = True) -> None:
    """Set every queue's `usable_demand` and `share`. `pool` is the capacity to divide."""
    for queue in queues:
        queue.share, queue.usable_demand = {}, {}
    _cap_demand(root)
    pool = _with_other_gpus(root, pool)
    root.share = {
        name: max(0, min(wanted, pool.get(name, 0) - _idle_guarantees(root, name, pool)))
        for name, wanted in root.usable_demand.items()
    }
    _divide_among_children(root, pool, corrected)


def rank_of(queue: QueueInfo, pool: Totals) -> QueueRank:
    """Return a sort key for sibling queues: below their share first, then by priority, then least full.

    What a job holds counts as used, or the queue's later jobs would keep taking the share that it waits for.
    A queue that is an hour of its share behind in past usage counts as one whole share less full, and one
    that is as far ahead counts as having its share, once it has its quota.
    Fullness leaves out `pods`, and each resource of which the queue has all that it wants.
    The shares must be up to date.
    """
    fullness, reached = [], False
    staying = queue.staying()
    for name, share in queue.share.items():
        used = staying.get(name, 0)
        if name == PODS or is_satisfied(queue, name, used, share) or not (share or pool.get(name)):
            continue
        if queue.usable_demand[name] <= used and is_model(name):
            continue  # none of its waiting pods needs this model
        used += queue.held.get(name, 0)
        reached |= used >= share
        if share:
            behind = queue.past.lag(name) * NANO / (float(share) * LAG_PER_SHARE)
            reached |= behind < -1 and not queue.quota.get(name, 0) > used
            fullness.append(float(used / share) - behind)
        else:
            fullness.append(math.inf if used else 1.0)
    return reached, -queue.spec.priority, max(fullness, default=0.0), queue.name


def is_satisfied(queue: QueueInfo, resource: str, used: Amount, share: Amount) -> bool:
    """True if the queue has all that it wants of a resource, and no more than its share."""
    return queue.usable_demand[resource] <= used <= share


def _cap_demand(queue: QueueInfo) -> None:
    """Set `usable_demand` throughout the subtree: each queue's demand, capped by its limit, bottom up."""
    own = queue.demand
    if queue.children:
        below: Totals = {}
        for child in queue.children:
            own = less(own, child.demand)
            _cap_demand(child)
            add(below, child.usable_demand.items())
        add(below, own.items())
        own = below
    limit = queue.spec.limit.nanos
    demand = queue.counted(own)
    queue.usable_demand = {name: min(amount, limit.get(name, amount)) for name, amount in demand.items()}


def _with_other_gpus(root: QueueInfo, pool: Totals) -> Totals:
    """Return the pool with AMD and MIG devices counted as GPUs, as far as KAI queues ask for them."""
    pool = dict(pool)
    for name, wanted in root.demand.items():
        if cost := gpu_cost(name):
            moved = min(pool.get(name, 0), max(0, wanted - root.usable_demand.get(name, 0)))
            add(pool, ((name, -moved), (GPU, moved * cost)))
    return pool


def _idle_guarantees(queue: QueueInfo, resource: str, pool: Totals) -> Amount:
    """Return how much the queue's descendants are guaranteed but have no demand for."""
    if not 0 < queue.guarantee.get(resource, 0) <= pool.get(resource, 0):
        return 0
    idle: Amount = 0
    for child in queue.children:
        own = child.guarantee.get(resource, 0) - child.usable_demand.get(resource, 0)
        idle += max(own, _idle_guarantees(child, resource, pool))
    return idle


def _divide_among_children(parent: QueueInfo, pool: Totals, corrected: bool) -> None:
    if not parent.children:
        return
    claimants: dict[str, list[QueueInfo]] = {}
    for child in parent.children:
        for name in child.usable_demand:
            claimants.setdefault(name, []).append(child)
    for name, children in claimants.items():
        weights = _integer_weights(children, name, corrected)
        for child, share in _split(parent.share.get(name, 0), weights, name, pool).items():
            child.share[name] = share
    for child in parent.children:
        _divide_among_children(child, pool, corrected)


def _split(
    amount: Amount, weights: dict[QueueInfo, int], resource: str, pool: Totals
) -> dict[QueueInfo, Amount]:
    """Divide `amount` among siblings: each one's quota, then the rest by weighted water-filling."""
    children = list(weights)
    wants = {child: child.usable_demand[resource] for child in children}
    if sum(wants.values()) <= amount and all(weights.values()):
        return wants
    shares = {child: min(wants[child], _quota(child, resource, amount, pool)) for child in children}
    surplus = amount - sum(shares.values())
    if surplus <= 0:  # quotas that add up to more than there is are not scaled down
        return shares
    unmet = [child for child in children if weights[child] and shares[child] < wants[child]]
    common = lcm(*(weights[child] for child in unmet))
    unmet.sort(key=lambda child: (wants[child] - shares[child]) * (common // weights[child]), reverse=True)
    weight = sum(weights[child] for child in unmet)
    while unmet:
        child = unmet[-1]
        lack = wants[child] - shares[child]
        if lack * weight > surplus * weights[child]:
            break
        shares[child] += lack
        surplus -= lack
        weight -= weights[unmet.pop()]
    parts = {each: _exact(surplus * each, weight) for each in {weights[child] for child in unmet}}
    for child in unmet:
        shares[child] += parts[weights[child]]
    return shares


def _integer_weights(children: list[QueueInfo], resource: str, corrected: bool) -> dict[QueueInfo, int]:
    """Return the weights scaled to integers. Fractions are too slow to use at every pod event."""
    ratios = [_weight(child, resource, corrected).as_integer_ratio() for child in children]
    scale = lcm(*(denominator for _, denominator in ratios))
    return {child: top * scale // bottom for child, (top, bottom) in zip(children, ratios, strict=True)}


def _weight(queue: QueueInfo, resource: str, corrected: bool) -> Fraction:
    weight = queue.spec.weights.get(resource, queue.spec.weight)
    factor = queue.past.corrections.get(resource) if corrected else None
    return weight if factor is None else weight * factor


def _exact(dividend: Amount, divisor: int) -> Amount:
    quotient = Fraction(dividend, divisor)
    return quotient.numerator if quotient.denominator == 1 else quotient


def _quota(queue: QueueInfo, resource: str, whole: Amount, pool: Totals) -> Amount:
    if resource in queue.spec.unlimited_quota:
        return whole
    quota = queue.quota.get(resource, 0)
    if not quota and resource == GPU and queue.quota:
        quota = sum(models_in(queue.quota).values())
    return quota - _idle_guarantees(queue, resource, pool) if queue.children else quota
