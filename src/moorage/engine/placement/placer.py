"""Places one pod: filters the nodes, picks the best-scoring one, and assigns its cards, zones and volumes.

A row is a node's index in the node table. `within` is a mask of the rows that may be used; None allows all.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.placement.model_filter import ModelFilter
from moorage.engine.state.node_table import FilterResult, Mask
from moorage.engine.state.records import Allocation, PodInfo
from moorage.model.reasons import Refusal, Rule

_MOST_RISKY = 4  # after this many nodes whose kubelet might refuse the pod, try only calm nodes


class Placer:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.models = ModelFilter(cluster)
        self.waived: frozenset[Rule] = frozenset()

    def place(self, pod: PodInfo, within: Mask | None = None) -> Allocation | None:
        """Allocate the pod on its best node, if any fits. A node whose kubelet might refuse it comes last."""
        cluster = self.cluster
        if cluster.kubelet_refusals.refusing:
            trusted = cluster.kubelet_refusals.trusted((pod,), within)
            if trusted is not None and (alloc := self.place(pod, trusted)):
                return alloc
        for result in self.masks(pod):
            within = result.allowed if within is None else within & result.allowed
        aligns = cluster.numa.active and self._aligns()
        risky: list[Allocation] = []
        while (row := self._best_row(pod, within, aligns)) >= 0:
            if (alloc := self._assign(pod, row)) is not None:
                awaits_devices = alloc.devices and cluster.any_awaits_devices((alloc,))
                if not (awaits_devices or (aligns and cluster.numa.is_risky(alloc, cluster.now))):
                    cluster.allocate(alloc)
                    return alloc
                risky.append(alloc)
            others = ~cluster.node_table.mask_of((row,))
            if len(risky) == _MOST_RISKY and aligns:
                others &= cluster.numa.calm(cluster.now)
            within = others if within is None else within & others
        if not risky:
            return None
        cluster.allocate(risky[0])
        return risky[0]

    def place_on(self, pod: PodInfo, row: int) -> Allocation | None:
        return self.place(pod, self.cluster.node_table.mask_of((row,)))

    def candidates(self, pod: PodInfo, within: Mask | None = None) -> Mask:
        """Return the rows where the pod fits now."""
        for result in self.masks(pod):
            within = result.allowed if within is None else within & result.allowed
        return self._with_room(pod, within)

    def masks(self, pod: PodInfo) -> list[FilterResult]:
        """Run the filters. Rules that read only the node are not among them; for most pods none applies."""
        results: list[FilterResult] = []
        for each in self.cluster.filters[pod.shape].masking:
            if each.masks_for not in self.waived:
                results += each.masks(pod)
        return [result for result in results if result.rule not in self.waived] if self.waived else results

    @contextmanager
    def waiving(self, *rules: Rule) -> Iterator[None]:
        """Ignore these rules inside the block, to ask what would fit without them: NUMA or any in `masks`."""
        before, self.waived = self.waived, self.waived.union(rules)
        try:
            yield
        finally:
            self.waived = before

    def refusals(self, pod: PodInfo) -> tuple[Refusal, ...]:
        """Return how many nodes each rule rejects, among those that the earlier rules allow."""
        cluster, shape = self.cluster, pod.shape
        masks = [*cluster.kube.nodes.masks(shape.requirements.node), *self.masks(pod)]
        has = cluster.node_table.has
        masks += (FilterResult(Rule.ROOM, has(name, ask), name) for name, ask in reversed(shape.amounts))
        masks.append(FilterResult(Rule.ROOM, cluster.packer.room(shape), "share of a GPU"))
        if shape.share:
            unfit = cluster.cards.unfit_rows(shape.share)
            masks += (FilterResult(Rule.TOO_FEW_DEVICES, ~rows, cause) for cause, rows in unfit.items())
            masks.append(
                FilterResult(Rule.ROOM, cluster.cards.room_for_holders(shape), "memory for a holder")
            )
        masks.sort(key=lambda mask: _RULE_ORDER[mask.rule])
        if self._aligns():
            masks.append(FilterResult(Rule.NUMA, cluster.numa.admitted(shape, cluster.packer.room(shape))))
        left = cluster.node_table.present.copy()
        refusals = []
        for mask in masks:
            if count := int(np.count_nonzero(left & ~mask.allowed)):
                refusals.append(Refusal(mask.rule, count, mask.detail))
                left &= mask.allowed
        return tuple(refusals)

    def _best_row(self, pod: PodInfo, within: Mask | None, aligns: bool) -> int:
        cluster, shape = self.cluster, pod.shape
        if (access := shape.requirements.node.access) and access.groups and access.groups.has_preferences:
            within = cluster.kube.nodes.in_best_groups(access.groups, self._with_room(pod, within))
        if cluster.kube.has_preferences(pod.task):
            within = cluster.kube.preferred(pod.task, self._with_room(pod, within))
        if (shape.requirements.claims or cluster.claims.inventory.card_parts) and cluster.dra.has_preferences(
            pod
        ):
            within = cluster.dra.preferred(pod, self._with_room(pod, within))
        if self.models.active and self.models.is_undecided(pod):
            within = self.models.preferred(pod, self._with_room(pod, within))
        if aligns:
            room = cluster.packer.room(shape)
            within = cluster.numa.preferred(shape, room if within is None else room & within)
        best = cluster.packer.best(shape, within)
        for each in cluster.filters[shape].preferring if best >= 0 else ():
            if (last := each.last_choices(pod)) is not None and last[best]:
                others = ~last if within is None else within & ~last
                if (row := cluster.packer.best(shape, others)) >= 0:
                    best, within = row, others
        return best

    def _assign(self, pod: PodInfo, row: int) -> Allocation | None:
        chain, waived = self.cluster.filters, self.waived
        filters = chain[pod.shape]
        alloc = Allocation(pod, row, chain.charge(pod, row) if filters.charging else pod.shape.charge)
        for each in filters.assigning:
            if not (waived and each.assigns_for in waived):
                if (assigned := each.assign(alloc)) is None:
                    return None
                alloc = assigned
        return alloc

    def _with_room(self, pod: PodInfo, within: Mask | None) -> Mask:
        room = self.cluster.packer.room(pod.shape)
        if within is not None:
            room = room & within
        return self.cluster.numa.admitted(pod.shape, room) if self._aligns() else room

    def _aligns(self) -> bool:
        return self.cluster.numa.active and Rule.NUMA not in self.waived


_RULE_ORDER = {rule: position for position, rule in enumerate(Rule)}
