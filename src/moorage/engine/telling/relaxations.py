"""The ways to loosen one of a pod's own placement rules."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from moorage.model.needs import Needs, Toleration
from moorage.model.nodes import CORDON, Effect, Node, Taint
from moorage.model.selectors import Selector

Relaxation = tuple[str, Callable[[Needs], Needs]]

_MOST_TAINTS_TRIED = 8
_PEER_RULES = {
    "ports": "host ports",
    "affinity": "pod affinity",
    "anti_affinity": "pod anti-affinity",
    "spread": "topology spread",
}


def relaxations(stated: Collection[Needs], nodes: Iterable[Node | None]) -> Iterator[Relaxation]:
    for key in sorted({wanted.key for needs in stated for wanted in needs.node.selector.requirements}):
        yield f"without {key} in its node selector", partial(_without_selector_key, key)
    if any(needs.node.affinity is not None for needs in stated):
        yield (
            "without its required node affinity",
            lambda needs: replace(needs, node=replace(needs.node, affinity=None)),
        )
    if any(needs.numa_policy for needs in stated):
        yield "without its NUMA policy", lambda needs: replace(needs, numa_policy=None)
    for field, words in _PEER_RULES.items():
        if any(needs.peers and getattr(needs.peers, field) for needs in stated):
            yield f"without its {words}", partial(_without_peer_rule, field)
    present = [node for node in nodes if node is not None]
    if any(node.cordoned for node in present):
        yield "if nodes were not cordoned", partial(_tolerating, CORDON)
    taints = Counter(t for node in present for t in node.taints if t.effect is not Effect.PREFER_NO_SCHEDULE)
    del taints[CORDON]
    for taint in sorted(taints, key=lambda each: (-taints[each], each.key, each.value))[:_MOST_TAINTS_TRIED]:
        name = f"{taint.key}={taint.value}" if taint.value else taint.key
        yield f"if it tolerated the taint {name}:{taint.effect}", partial(_tolerating, taint)


def _without_selector_key(key: str, needs: Needs) -> Needs:
    rest = Selector(tuple(wanted for wanted in needs.node.selector.requirements if wanted.key != key))
    return replace(needs, node=replace(needs.node, selector=rest))


def _without_peer_rule(field: str, needs: Needs) -> Needs:
    return replace(needs, peers=needs.peers and replace(needs.peers, **{field: ()}))


def _tolerating(taint: Taint, needs: Needs) -> Needs:
    tolerations = (*needs.node.tolerations, Toleration(taint.key, taint.value, taint.effect))
    return replace(needs, node=replace(needs.node, tolerations=tolerations))
