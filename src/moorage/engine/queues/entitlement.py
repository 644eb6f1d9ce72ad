"""What a queue's quota, share and past usage entitle one of its jobs to, against other queues."""

import math
from collections.abc import Iterable, Mapping
from enum import Enum, auto

from moorage.engine.queues.fair_share import LAG_PER_SHARE
from moorage.engine.queues.model_quotas import models_in
from moorage.engine.queues.tree import QueueTree
from moorage.engine.queues.usage import relative_lag
from moorage.engine.state.records import PodInfo, QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.state.totals import Totals, add
from moorage.model.gpus import GPU
from moorage.resources.names import PODS, is_extended


class Standing(Enum):
    """How strongly a waiting job may hold room against other queues."""

    WITHIN_SHARE = auto()  # against jobs that would take their queue above its share
    IN_TURN = auto()  # it needs more than its queue's share, and the queue is behind: against all but quotas
    OUT_OF_TURN = auto()  # the same, but the queue is ahead; or the queue is far ahead: against none


def branch_of(queue: QueueInfo, other: QueueInfo) -> QueueInfo:
    """Return the queue's ancestor, or itself, just below where its path and the other's part."""
    return next((level for level in reversed(queue.path) if level not in other.path), queue)


def quota_for(queue: QueueInfo, asked: Mapping[str, Amount]) -> dict[str, Amount | float]:
    """Return the queue's quota in those resources of a request that the quota names.

    A quota that names none of the devices asked for gives no claim at all. Otherwise a queue with a CPU quota
    and one with a GPU quota could take the same node from each other for ever. For the same reason,
    quotas by model give no claim to a gang that borrows another model too.
    """
    asked, unlimited = queue.counted(asked), queue.spec.unlimited_quota
    named = {name: math.inf if name in unlimited else queue.quota.get(name, 0) for name in asked}
    named = {name: amount for name, amount in named.items() if amount}
    if (models := models_in(named)) and sum(asked[name] for name in models) < asked.get(GPU, 0):
        named = {name: amount for name, amount in named.items() if name not in models}
    return named if any(map(is_extended, named)) or not any(map(is_extended, asked)) else {}


def is_within_quota(queue: QueueInfo, asked: Mapping[str, Amount], times: int = 1) -> bool:
    """True if the queue has a quota for the request, and stays within it with `times` such requests more."""
    quota = quota_for(queue, asked)
    if not quota:
        return False
    used, asked = queue.staying(), queue.counted(asked)
    return all(used.get(name, 0) + asked[name] * times <= most for name, most in quota.items())


def overshoot(
    queue: QueueInfo,
    asked: Mapping[str, Amount],
    share: Mapping[str, Amount],
    times: int = 1,
    *,
    alone: bool = False,
) -> Totals:
    """Return how far `times` such requests would take the queue above this share, where they would.

    With `alone`, the queue's present usage is left out.
    """
    used = {} if alone else queue.staying()
    after = ((name, used.get(name, 0) + amount * times) for name, amount in queue.counted(asked).items())
    return {name: amount - share.get(name, 0) for name, amount in after if amount > share.get(name, 0)}


def binding_overshoot(queue: QueueInfo, asked: Mapping[str, Amount], share: Mapping[str, Amount]) -> Totals:
    """Return `overshoot` in the resources that the queue's quota names, or in all if it names none."""
    named = quota_for(queue, asked)
    return {name: over for name, over in overshoot(queue, asked, share).items() if name in named or not named}


def may_reclaim(queues: QueueTree, queue: QueueInfo, asked: Mapping[str, Amount]) -> bool:
    """True if the request leaves the queue within its share, or it or an ancestor within its quota."""
    within_quota = (is_within_quota(level, asked) for level in queue.path[:-1])
    return not binding_overshoot(queue, asked, queues.share(queue)) or any(within_quota)


def standing_of(queues: QueueTree, queue: QueueInfo, asked: Mapping[str, Amount]) -> Standing:
    """Return the standing of a job that asks for this. It is `WITHIN_SHARE` unless past usage is clear."""
    lags, at_share = [], False
    for level in _contested(queues, queue):
        for name in binding_overshoot(level, asked, queues.share(level)).keys() - {PODS}:
            lags.append(relative_lag(level, name))
            at_share |= level.staying().get(name, 0) >= level.share.get(name, 0) > 0
    margin = queues.settings.hold_after
    if not lags:
        return Standing.OUT_OF_TURN if is_far_ahead(queues, queue, asked) else Standing.WITHIN_SHARE
    if at_share or min(lags) < -margin:
        return Standing.OUT_OF_TURN
    return Standing.IN_TURN if min(lags) > margin else Standing.WITHIN_SHARE


def crowds_quotas(
    queues: QueueTree, queue: QueueInfo, asked: Mapping[str, Amount], in_turn: Iterable[PodInfo]
) -> bool:
    """True if the request and these pods, which have a turn, leave too little for busy queues' quotas.

    One of the large jobs would then soon be reclaimed, so the turns are better taken one after the other.
    """
    own = queue.path[-2]
    quotas = {each: each.quota for each in queues.root.children if each.demand and each is not own}
    if not any(quotas.values()):
        return False
    taken: dict[QueueInfo, Totals] = {}
    for pod in in_turn:
        if (theirs := pod.job.queue) and len(theirs.path) > 1:
            add(taken.setdefault(theirs.path[-2], {}), pod.demand)

    def needed(name: str) -> Amount:
        branches = quotas.keys() | taken.keys()
        return sum(
            max(quotas.get(each, {}).get(name, 0), taken.get(each, {}).get(name, 0)) for each in branches
        )

    contested = {name for amounts in taken.values() for name in amounts if is_extended(name)} & asked.keys()
    return any(asked[name] + needed(name) > queues.pool.get(name, 0) for name in contested)


def is_far_ahead(queues: QueueTree, queue: QueueInfo, asked: Mapping[str, Amount]) -> bool:
    """True if the request passes the quota of a queue on this path that is an hour of its share ahead."""
    queues.share(queue)
    names = [name for name in asked if is_extended(name)] or asked.keys() - {PODS}
    return any(
        not is_within_quota(level, asked)
        and all(relative_lag(level, name) < -LAG_PER_SHARE for name in level.counted(dict.fromkeys(names, 1)))
        for level in (_contested(queues, queue) if names else ())
    )


def _contested(queues: QueueTree, queue: QueueInfo) -> list[QueueInfo]:
    """Return the queues on the path that compete with a sibling. Without past usage there are none."""
    levels = queue.path[:-1] if queues.has_past else ()
    return [level for level in levels if sum(bool(each.demand) for each in level.path[1].children) > 1]
