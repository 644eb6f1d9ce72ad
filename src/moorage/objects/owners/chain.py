"""Finding the owners of a pod."""

from typing import NamedTuple

from moorage.model.reasons import Reason, Verdict
from moorage.objects.kinds import OWNER_KINDS, Kind, kind_of
from moorage.objects.owners.table import RULES
from moorage.objects.reading import Reading
from moorage.objects.wire.meta import Metadata, Object

_LONGEST_CHAIN = 8
_NAMED_BY_LABEL = {
    rule.named_by: kind for kind in OWNER_KINDS if (rule := RULES.get(kind.kind)) and rule.named_by
}


class Owner(NamedTuple):
    kind: Kind
    wire: Object


def owners_of(pod: Metadata, reading: Reading) -> list[Owner]:
    """The owners that have been seen, nearest first. One that is still to come becomes an obstacle."""
    chain: list[Owner] = []
    owned = pod
    while len(chain) < _LONGEST_CHAIN and (owner := _controller(owned, reading)):
        chain.append(owner)
        owned = owner.wire.metadata
    for label, kind in _NAMED_BY_LABEL.items():
        # A label outlives an owner that orphaned its pods, so nothing waits on the strength of one.
        name = pod.labels.get(label)
        unseen = name and all(each.kind is not kind for each in chain)
        if unseen and (wire := reading.lookup(kind, f"{pod.namespace}/{name}")):
            chain.append(Owner(kind, wire))
    return chain


def _controller(metadata: Metadata, reading: Reading) -> Owner | None:
    if not metadata.owner_references:
        return None
    reference = metadata.owner_references[0]
    if not reference.controller:
        reference = next((each for each in metadata.owner_references if each.controller), reference)
    kind = kind_of(reference.api_version, reference.kind)
    if kind is None or not kind.owner:
        return None
    name, uid = reference.name, reference.uid
    wire: Object | None = reading.lookup(kind, f"{metadata.namespace}/{name}")
    if wire is not None and (not uid or wire.metadata.uid in ("", uid)):
        return Owner(kind, wire)
    if reading.awaits(kind, makes_gangs=kind.kind in RULES):
        reading.block(Verdict(Reason.GROUP_MISSING, f"waits for its owner, {kind.kind}/{name}, to be seen"))
    return None
