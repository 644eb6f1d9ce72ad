"""Places a set of pods, all or none, keeping each sub-gang that has a network limit within one domain.

`Gangs.place` calls it. A tier is one level of the network, such as racks, and a domain is one rack.
Anchors are the node rows where a sub-gang already has pods: its new pods must share their domain.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.filters.network.network import Network
from moorage.engine.filters.network.tiers import AllowedTiers, Tier
from moorage.engine.placement.capacity import Capacity, FitError, counted_as
from moorage.engine.placement.gang_state import SubGang
from moorage.engine.placement.node_subset import NodeSubset
from moorage.engine.placement.placer import Placer
from moorage.engine.state.node_table import Ints, Mask, NodeTable
from moorage.engine.state.records import PodInfo
from moorage.model.format import counted
from moorage.model.reasons import Rule

_REORDERINGS = 4
_MOST_AFFINITY_DOMAINS = 8
_WORTH_COUNTING = 8  # with fewer pods or sub-gangs, placing them is quicker than counting first


@dataclass(eq=False)
class PodBatch:
    """Pods, largest first. With a `sub_gang`, they must go in one domain that its network limit allows."""

    pods: list[PodInfo]
    sub_gang: SubGang | None = None
    children: Sequence[PodBatch] = ()  # the same pods, divided further


def anchors_of(sub_gang: SubGang, node_table: NodeTable) -> Ints:
    """Return the rows of the sub-gang's placed pods, except deleted nodes, which are in no domain."""
    return np.array([row for row in sub_gang.rows if node_table.nodes[row]], np.int64)


@dataclass(eq=False)
class GangPlacer:
    cluster: Cluster
    placer: Placer
    network: Network

    def place(self, batch: PodBatch, within: Mask | None) -> FitError | None:
        if batch.sub_gang is None and len(batch.pods) >= _WORTH_COUNTING:
            error = Capacity(self.cluster, batch.pods, within).shortfall(self.network.whole, 1)
            if error:
                return error
        subset = NodeSubset(within)
        return self._in_one_domain(batch, subset) if batch.sub_gang else self._arrange(batch, subset)

    def _in_one_domain(self, batch: PodBatch, subset: NodeSubset) -> FitError | None:
        """Place the batch in one domain, trying the lowest tier first, and in it the tightest domain."""
        sub_gang = batch.sub_gang
        assert sub_gang and sub_gang.limit
        tiers = self.network.allowed_tiers(sub_gang.limit)
        capacity = Capacity(self.cluster, batch.pods, subset.mask)
        anchors = anchors_of(sub_gang, self.cluster.node_table)
        best = None
        for tier in tiers.tried:
            domains = capacity.fitting(tier)
            if len(anchors):
                domains = domains[domains == tier.common(anchors)]
            elif (pods := sub_gang.pending_count(batch.pods[0].shape)) > len(batch.pods):
                domains = capacity.order_for_growth(tier, tiers.tried[-1], domains, pods)
            for domain in subset.in_fill_order(tier, domains):
                mask = tier.of_row == domain
                if subset.mask is not None:
                    mask &= subset.mask
                error = self._arrange(batch, NodeSubset.of_domain(mask, tiers.below(tier), capacity, anchors))
                if error is None:
                    return None
                if best is None or error.placed > best.placed:
                    best = error
        return best if best and best.detail else _explain(batch, tiers, capacity, anchors, best)

    def _arrange(self, batch: PodBatch, subset: NodeSubset) -> FitError | None:
        """Place the children largest first. If that fails, try affinity domains and a few other orders."""
        order = list(batch.children)
        if hopeless := self._too_few_domains(order, subset):
            return hopeless
        first = error = self._attempt(order, subset, {})
        if error is None or (_interchangeable(order) and not error.pod.task.claims):
            return first
        for pinned in self._affinity_domains(error.pod, batch.pods, subset):
            if self._attempt(order, subset, pinned) is None:
                return None
        for _ in range(_REORDERINGS):
            if not error.placed or _interchangeable(order):
                break
            order = _moved_first(order, error.pod)
            error = self._attempt(order, subset, {})
            if error is None:
                return None
        return first

    def _too_few_domains(self, order: list[PodBatch], subset: NodeSubset) -> FitError | None:
        """Fail early if counting shows too few places for the first sub-gang and those equal to it."""
        first = order[0]
        if len(order) < _WORTH_COUNTING or not (first.sub_gang and first.sub_gang.limit):
            return None
        limit, shapes = first.sub_gang.limit, _shapes(first)
        alike = [b for b in order if b.sub_gang and b.sub_gang.limit == limit and _shapes(b) == shapes]
        capacity = Capacity(self.cluster, first.pods, subset.mask)
        tiers = self.network.allowed_tiers(limit).tried
        places = sum(capacity.copies(tier) for tier in tiers)
        if not 0 < places < len(alike):
            return None
        detail = f"at most {places} of its {len(alike)} sub-gangs find room in a {tiers[-1].title}"
        earlier = [pod for batch in alike[:places] for pod in batch.pods]
        return FitError(alike[places].pods[0], 0, 0, detail).after(earlier)

    def _attempt(
        self, order: Sequence[PodBatch], subset: NodeSubset, pinned: Mapping[PodInfo, Mask]
    ) -> FitError | None:
        """Place the batches in order, all or none. Pods that depend on others are retried after the rest."""
        subset.restart()
        placed: list[PodInfo] = []
        with self.cluster.trial() as trial:
            while order:
                deferred, before = [], len(placed)
                for batch in order:
                    count, error = self._place_batch(batch, subset, pinned)
                    placed += batch.pods[:count]
                    if error and not _depends_on_others(error.pod):
                        return error.after(placed)
                    if error:
                        deferred.append((error, batch if batch.sub_gang else PodBatch(batch.pods[count:])))
                if deferred and len(placed) == before:
                    return deferred[0][0].after(placed)
                order = [batch for _, batch in deferred]
            trial.keep()
        return None

    def _place_batch(
        self, batch: PodBatch, subset: NodeSubset, pinned: Mapping[PodInfo, Mask]
    ) -> tuple[int, FitError | None]:
        """Return how many of the batch's pods were placed, and what stopped the rest."""
        if batch.sub_gang:
            error = self._in_one_domain(batch, subset)
            return (0 if error else len(batch.pods)), error
        for count, pod in enumerate(batch.pods):
            if not subset.place(self.placer, pod, pinned.get(pod)):
                return count, FitError(pod, 0, 0)
        return len(batch.pods), None

    def _affinity_domains(
        self, failed: PodInfo, pods: list[PodInfo], subset: NodeSubset
    ) -> Iterator[dict[PodInfo, Mask]]:
        """For each domain with room for `failed` and the pods tied to it, yield masks that pin them there."""
        for tied, tier in self._tied_pods(failed, pods):
            # The roomiest go first, since counting ignores the rules that made the first try fail.
            domains = Capacity(self.cluster, tied, subset.mask).fitting(tier)[::-1]
            for domain in domains[:_MOST_AFFINITY_DOMAINS]:
                yield dict.fromkeys(tied, tier.of_row == domain)

    def _tied_pods(self, failed: PodInfo, pods: list[PodInfo]) -> Iterator[tuple[list[PodInfo], Tier]]:
        """Yield the pods tied to `failed` by affinity, a shared claim or a ComputeDomain, with their tier."""
        shape = failed.shape
        for term in peers.affinity if (peers := shape.requirements.peers) else ():
            selector = term.selector
            tied = [p for p in pods if p.shape is shape or (selector and selector.matches(p.task.labels))]
            if selector and any(selector.matches(pod.task.labels) for pod in tied):
                yield tied, self.network.label_tier(term.topology_key)
        for mount, label in self.cluster.kube.unbound_claims(failed.task):
            if len(tied := [pod for pod in pods if mount in pod.task.mounts]) > 1:
                yield tied, self.network.label_tier(label)
        if len(tied := self.cluster.dra.sharing(failed, pods)) > 1:
            yield tied, self.network.by_node
        domain = self.cluster.cliques.domain_of(failed)
        if domain is not None and Rule.CLIQUE not in self.placer.waived:
            yield [pod for pod in pods if self.cluster.cliques.domain_of(pod) == domain], self.network.cliques


def _shapes(batch: PodBatch) -> list[Hashable]:
    return [counted_as(pod.shape) for pod in batch.pods]


def _depends_on_others(pod: PodInfo) -> bool:
    """True if placing other pods could make a node feasible for this one."""
    peers = pod.shape.requirements.peers
    return peers is not None and bool(peers.affinity or peers.spread)


def _interchangeable(order: Sequence[PodBatch]) -> bool:
    """True if the batches are so alike that every order would give the same result."""
    shape, size = order[0].pods[0].shape, len(order[0].pods)
    limit = order[0].sub_gang and order[0].sub_gang.limit
    return shape.requirements.peers is None and all(
        len(batch.pods) == size
        and (batch.sub_gang and batch.sub_gang.limit) == limit
        and all(pod.shape is shape and not pod.task.mounts and not pod.avoided for pod in batch.pods)
        for batch in order
    )


def _moved_first(order: Sequence[PodBatch], failed: PodInfo) -> list[PodBatch]:
    """Move to the front the failed pod's whole sub-gang, or else that pod and the equal pods after it."""
    index = next(i for i, batch in enumerate(order) if failed in batch.pods)
    before, batch, after = order[:index], order[index], order[index + 1 :]
    position = batch.pods.index(failed)
    if batch.sub_gang or not position:
        return [batch, *before, *after]
    return [PodBatch(batch.pods[position:]), *before, PodBatch(batch.pods[:position]), *after]


def _explain(
    batch: PodBatch, tiers: AllowedTiers, capacity: Capacity, anchors: Ints, best: FitError | None
) -> FitError:
    assert batch.sub_gang
    name, pods = batch.sub_gang.name, counted(len(batch.pods), "pod")
    error, detail = best or FitError(batch.pods[0], 0, 0), tiers.error
    if tiers.tried:
        tier = tiers.tried[-1]
        home = _anchor_domain(tiers.tried, anchors)
        if not len(anchors):
            # A branch may skip tiers, so the roomiest domain need not be of the widest.
            shortfalls = (capacity.shortfall(each, capacity.roomiest(each)) for each in reversed(tiers.tried))
            error = best or max(filter(None, shortfalls), key=lambda each: each.placed, default=error)
            detail = f"no {tier.title} has room for {pods} together; the best takes {error.placed}"
        elif home:
            error = best or capacity.shortfall(*home) or error
            domain = home[0].names[home[1]]
            detail = f"its pods are in {domain}, which has room for {error.placed} of the {pods} still needed"
        else:
            detail = f"its bound pods are not within one {tier.title}"
    return error._replace(detail=f"sub-gang {name}: {detail}" if name else detail, sub_gang=name)


def _anchor_domain(tiers: Sequence[Tier], anchors: Ints) -> tuple[Tier, int] | None:
    """Return the widest domain that contains all the anchors, with its tier."""
    homes = ((tier, tier.common(anchors)) for tier in reversed(tiers) if len(anchors))
    return next((home for home in homes if home[1]), None)
