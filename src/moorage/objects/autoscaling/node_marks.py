"""The annotations that keep autoscalers from removing a node, and the record of who has set them."""

from collections.abc import Mapping

import msgspec

from moorage.objects import keys
from moorage.objects.writes.patches import Json

_MARKS = (keys.SCALE_DOWN_DISABLED, keys.DO_NOT_DISRUPT)


class Keeper(msgspec.Struct):
    by: str
    was: dict[str, str | None] = {}  # the earlier value of each annotation that it has set


def keeper_of(annotations: Mapping[str, str]) -> Keeper | None:
    try:
        return msgspec.json.decode(annotations.get(keys.KEPT_BY, ""), type=Keeper)
    except (msgspec.DecodeError, RecursionError):
        return None


def keep_patch(annotations: Mapping[str, str], requester: str) -> Json:
    """Return the merge patch that marks the node, or {} if it has both marks, whoever set them."""
    if not (lacking := {key: annotations.get(key) for key in _MARKS if annotations.get(key) != "true"}):
        return {}
    earlier = keeper.was if (keeper := keeper_of(annotations)) else {}
    record = msgspec.json.encode(Keeper(requester, earlier | lacking)).decode()
    return {"metadata": {"annotations": dict.fromkeys(lacking, "true") | {keys.KEPT_BY: record}}}


def release_patch(annotations: Mapping[str, str], keeper: Keeper) -> Json:
    """Return the merge patch that undoes `keep_patch`, except where someone has changed a mark since."""
    restored = {
        key: keeper.was[key] for key in _MARKS if key in keeper.was and annotations.get(key) == "true"
    }
    return {"metadata": {"annotations": restored | {keys.KEPT_BY: None}}}
