"""Pod affinity and anti-affinity: the incoming pod's terms, and existing pods' terms that match it.

If no pod anywhere matches a pod's required affinity and the pod matches its own terms, any node with the
topology labels will do. Otherwise the first of a set of such pods could never start.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from moorage.engine.filters.domain_counts import DomainCounts, DomainSpec, NodeCounts, NodeCountsByKey
from moorage.engine.filters.labels import ABSENT
from moorage.engine.filters.pod_counts import PodCounter, PodSet
from moorage.engine.filters.terms import Namespaces, TermIndex
from moorage.engine.state.node_table import ClearedBy, FilterResult, Ints
from moorage.engine.state.records import Allocation, AllocationStatus
from moorage.model.reasons import Rule
from moorage.model.requirements import PeerRequirements, PodPreference, PodTerm
from moorage.model.tasks import Task

_REQUIRED_AFFINITY_WEIGHT = 1  # kube-scheduler's `hardPodAffinityWeight`
# Placeholders may never run, so they count for anti-affinity but satisfy no required affinity.
_PLACEHOLDERS = (AllocationStatus.NOMINATED, AllocationStatus.RESERVED)


class ExistingPodTerms:
    """The weighted terms of allocated pods, each with how many pods on each node have it."""

    def __init__(self, namespaces: Namespaces) -> None:
        self.counts: NodeCountsByKey[PodPreference] = NodeCountsByKey()
        self._namespaces = namespaces
        self._index: TermIndex[PodPreference] = TermIndex()

    def change(self, preference: PodPreference, row: int, by: int) -> None:
        if preference not in self.counts:
            self._index.add(preference, (preference.term,))
        self.counts.change(preference, row, by)
        if preference not in self.counts:
            self._index.remove(preference)

    def matching(self, task: Task) -> list[tuple[PodPreference, NodeCounts]]:
        if not self.counts:
            return []
        matches = self._namespaces.matches
        return [(one, self.counts[one]) for one in self._index.candidates(task) if matches(one.term, task)]


class Affinity:
    def __init__(self, pod_counter: PodCounter, domain_counts: DomainCounts, namespaces: Namespaces) -> None:
        self._pod_counter = pod_counter
        self._domain_counts = domain_counts
        self._namespaces = namespaces
        self.anti_terms = ExistingPodTerms(namespaces)
        self.preferred = ExistingPodTerms(namespaces)

    def change(self, peers: PeerRequirements, row: int, by: int) -> None:
        for term in peers.anti_affinity:
            self.anti_terms.change(PodPreference(-1, term), row, by)
        for term in peers.affinity:
            self.preferred.change(PodPreference(_REQUIRED_AFFINITY_WEIGHT, term), row, by)
        for preference in peers.preferences:
            self.preferred.change(preference, row, by)

    def own_masks(self, task: Task, peers: PeerRequirements) -> Iterator[FilterResult]:
        if peers.affinity:
            yield from self._affinity_masks(task, peers)
        for term in peers.anti_affinity:
            counts = self._pod_counter.counts(PodSet((term,)))
            mask = self._anti_mask(Rule.POD_ANTI_AFFINITY, term.topology_key, [counts])
            yield mask._replace(detail=_detail(term, peers)) if peers.exclusive else mask

    def existing_pod_masks(self, task: Task) -> list[FilterResult]:
        by_key: dict[str, list[NodeCounts]] = {}
        for ban, counts in self.anti_terms.matching(task):
            by_key.setdefault(ban.term.topology_key, []).append(counts)
        # Sorted, so that the refusal's message does not depend on the order of placement.
        return [self._anti_mask(Rule.OTHERS_ANTI_AFFINITY, key, by_key[key]) for key in sorted(by_key)]

    def scores(self, task: Task, rows: Ints) -> Ints:
        own = task.requirements.peers.preferences if task.requirements.peers else ()
        weighted = [(preference, self._pod_counter.counts(PodSet((preference.term,)))) for preference in own]
        scores = np.zeros(len(rows), np.int64)
        for preference, counts in weighted + self.preferred.matching(task):
            spec = DomainSpec(preference.term.topology_key)
            scores += preference.weight * self._domain_counts.sums_at(counts, spec, rows)
        return scores

    def validate(self, allocations: Iterable[Allocation]) -> None:
        recount = Affinity(self._pod_counter, self._domain_counts, self._namespaces)
        for allocation in allocations:
            if peers := allocation.pod.task.requirements.peers:
                recount.change(peers, allocation.row, 1)
        assert self.anti_terms.counts.as_dict() == recount.anti_terms.counts.as_dict(), "anti-affinity"
        assert self.preferred.counts.as_dict() == recount.preferred.counts.as_dict(), "preferences"

    def _affinity_masks(self, task: Task, peers: PeerRequirements) -> Iterator[FilterResult]:
        """Yield a mask for each required affinity term. Only pods that match all of the terms count."""
        terms = peers.affinity
        counts = self._pod_counter.counts(PodSet(terms, _PLACEHOLDERS))
        found = [self._domain_counts.sums(counts, DomainSpec(term.topology_key)) for term in terms]
        none_found = not any(sums.any() for sums, _ in found)
        is_first_match = none_found and all(self._namespaces.matches(term, task) for term in terms)
        for term, (sums, domain_map) in zip(terms, found, strict=True):
            domains = domain_map.domains
            allowed = domains != ABSENT if is_first_match else np.greater(sums, 0).take(domains)
            yield FilterResult(Rule.POD_AFFINITY, allowed, _detail(term, peers), ClearedBy.TIME)

    def _anti_mask(self, rule: Rule, key: str, counts: list[NodeCounts]) -> FilterResult:
        allowed = self._domain_counts.empty_domains(counts, DomainSpec(key))
        return FilterResult(rule, allowed, key, ClearedBy.EVICTING_BLOCKERS)


def _detail(term: PodTerm, peers: PeerRequirements) -> str:
    return f"exclusive-topology: {term.topology_key}" if term in peers.exclusive else term.topology_key
