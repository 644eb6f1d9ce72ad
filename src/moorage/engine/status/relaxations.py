"""The ways to loosen a pod's own placement rules, for `Remedies` to try. Each is a (text, edit) pair."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from moorage.model.nodes import CORDON, Effect, Node, Taint
from moorage.model.requirements import NodeRequirements, PodRequirements, Toleration
from moorage.model.selectors import Selector

Relaxation = tuple[str, Callable[[PodRequirements], PodRequirements]]

_MOST_TRIED = 8
_PEER_RULES = {
    "ports": "host ports",
    "affinity": "pod affinity",
    "anti_affinity": "pod anti-affinity",
    "spread": "topology spread",
}


def relaxations(stated: Collection[PodRequirements]) -> Iterator[Relaxation]:
    """Yield a relaxation for each selector key, affinity, NUMA policy and inter-pod rule that is stated."""
    for key in sorted({wanted.key for reqs in stated for wanted in reqs.node.selector.requirements}):
        yield f"without {key} in its node selector", partial(_without_selector_key, key)
    if any(reqs.node.affinity is not None for reqs in stated):
        text = "without its required node affinity"
        yield text, lambda reqs: replace(reqs, node=replace(reqs.node, affinity=None))
    if any(reqs.numa_policy for reqs in stated):
        yield "without its NUMA policy", lambda reqs: replace(reqs, numa_policy=None)
    for field, words in _PEER_RULES.items():
        if any(
            reqs.peers and set(getattr(reqs.peers, field)).difference(reqs.peers.exclusive) for reqs in stated
        ):
            yield f"without its {words}", partial(_without_peer_rule, field)


def taint_relaxations(reqs: NodeRequirements, nodes: Iterable[Node]) -> Iterator[Relaxation]:
    """Yield a toleration for each set of taints that keeps the pod off some node, the smallest sets first.

    Among sets of one size, the commonest comes first.
    """
    counts = Counter(_untolerated(node, reqs) for node in nodes)
    del counts[()]
    for taints in sorted(counts, key=lambda some: (len(some), -counts[some], repr(some)))[:_MOST_TRIED]:
        names = [_name(taint) for taint in taints if taint != CORDON]
        changes = ["nodes were not cordoned"] * (CORDON in taints)
        changes += [f"it tolerated the taint{'s' * (len(names) > 1)} {', '.join(names)}"] * bool(names)
        yield f"if {' and '.join(changes)}", partial(_tolerating, taints)


def without_exclusive_topology(reqs: PodRequirements) -> PodRequirements:
    if (peers := reqs.peers) is None:
        return reqs
    together, apart = (
        tuple(term for term in terms if term not in peers.exclusive)
        for terms in (peers.affinity, peers.anti_affinity)
    )
    return replace(reqs, peers=replace(peers, affinity=together, anti_affinity=apart, exclusive=()))


def _untolerated(node: Node, reqs: NodeRequirements) -> tuple[Taint, ...]:
    taints = {taint for taint in node.taints if taint.effect is not Effect.PREFER_NO_SCHEDULE}
    taints.update([CORDON] * node.cordoned)
    left = (taint for taint in taints if not any(each.tolerates(taint) for each in reqs.tolerations))
    return tuple(sorted(left, key=_name))


def _name(taint: Taint) -> str:
    return f"{taint.key}={taint.value}:{taint.effect}" if taint.value else f"{taint.key}:{taint.effect}"


def _without_selector_key(key: str, reqs: PodRequirements) -> PodRequirements:
    rest = Selector(tuple(wanted for wanted in reqs.node.selector.requirements if wanted.key != key))
    return replace(reqs, node=replace(reqs.node, selector=rest))


def _without_peer_rule(field: str, reqs: PodRequirements) -> PodRequirements:
    if (peers := reqs.peers) is None:
        return reqs
    kept = tuple(term for term in getattr(peers, field) if term in peers.exclusive)
    return replace(reqs, peers=replace(peers, **{field: kept}))


def _tolerating(taints: Iterable[Taint], reqs: PodRequirements) -> PodRequirements:
    tolerations = (*reqs.node.tolerations, *(Toleration(t.key, t.value, t.effect) for t in taints))
    return replace(reqs, node=replace(reqs.node, tolerations=tolerations))
