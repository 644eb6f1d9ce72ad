"""Counts how many of a gang's pods could fit in each network domain, so that hopeless ones are never tried.

A tier is one level of the network, such as racks. Its domains are numbered from 1, and 0 means none.
Pods with equal requirements have one shape, and a row is a node's index in the node table.
"""

from collections.abc import Hashable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.filters.network.tiers import Tier
from moorage.engine.state.fit import ROUND_UP, count_fits
from moorage.engine.state.node_table import CEILING, CPU_COLUMN, GPU_COLUMN, Floats, Ints, Mask
from moorage.engine.state.records import PodInfo
from moorage.engine.state.shapes import Shape


class FitError(NamedTuple):
    """Why some pods could not be placed together. If found by counting, the numbers are upper bounds."""

    pod: PodInfo  # the pod that did not fit
    placed: int  # how many were placed before it
    placed_alike: int  # how many of those have its shape
    detail: str = ""  # why a network limit could not be met
    sub_gang: str = ""  # the sub-gang with that limit, if not the whole job

    def after(self, earlier: Sequence[PodInfo]) -> "FitError":
        alike = sum(pod.shape is self.pod.shape for pod in earlier)
        return self._replace(placed=self.placed + len(earlier), placed_alike=self.placed_alike + alike)


_SHAPES_COUNTED = 8  # leaving out the smaller shapes only loosens the upper bound


def counted_as(shape: Shape) -> Hashable:
    """Return a key that is equal for shapes that differ only in inter-pod rules, which no count reads."""
    wanted = shape.requirements
    return shape if wanted.peers is None else (wanted.request, wanted.share, wanted.node, wanted.claims)


class Capacity:
    """A snapshot of upper bounds for `pods`, given largest first. Inter-pod rules can only lower them."""

    def __init__(self, cluster: Cluster, pods: Sequence[PodInfo], within: Mask | None) -> None:
        node_table = cluster.node_table
        self.rows: Ints = np.arange(node_table.size) if within is None else np.flatnonzero(within)
        alike: dict[Hashable, list[PodInfo]] = {}
        for pod in pods:
            alike.setdefault(counted_as(pod.shape), []).append(pod)
        self._alike = {some[0].shape: some for some in islice(alike.values(), _SHAPES_COUNTED)}
        self._free = node_table.free.take(self.rows, axis=0)
        if node_table.least_gpu_part < 1:  # a free card may take several pods
            parts = np.ceil(self._free[:, GPU_COLUMN] / node_table.least_gpu_part)
            self._free[:, GPU_COLUMN] = np.minimum(parts, CEILING)
        free, room = self._free, cluster.packer.room
        self._slots = [count_fits.run(shape.ask, free) * room(shape).take(self.rows) for shape in self._alike]
        for slots, some in zip(self._slots, self._alike.values(), strict=True):
            if some[0].task.claims:
                np.minimum(slots, cluster.dra.most_pods(some)[self.rows], out=slots)
        self._usable = sum(self._slots) > 0
        self._largest = pods[0].shape
        self._cluster, self._first = cluster, pods[0].task

    def room(self, tier: Tier) -> Floats:
        """For each domain, return how many of the largest pods fit or, for sharers, the free cards."""
        return self._free_in(tier, GPU_COLUMN) if self._largest.share else self._sum(tier, self._slots[0])

    def fitting(self, tier: Tier) -> Ints:
        """Return the domains that might fit all the pods, tightest first."""
        by_shape = zip(self._fits(tier), self._alike.values(), strict=True)
        fits = np.logical_and.reduce([fit >= len(alike) for fit, alike in by_shape])
        domains = np.flatnonzero(fits[1:]) + 1
        if len(domains) > 1:
            free = self._free_in(tier, CPU_COLUMN), self._free_in(tier, GPU_COLUMN)
            keys = *free, -self._preference(tier, domains), self.room(tier)
            domains = domains[np.lexsort([key[domains] for key in keys])]
        return domains

    def order_for_growth(self, tier: Tier, widest: Tier, domains: Ints, pods: int) -> Ints:
        """Put first the domains that fit `pods` of the largest pods, then those in a `widest` that does."""
        around = np.zeros(len(tier.names), np.int64)
        around[tier.of_row[self.rows]] = widest.of_row[self.rows]
        short = self._sum(widest, self._slots[0])[around] < pods, self._sum(tier, self._slots[0]) < pods
        return domains[np.lexsort([key[domains] for key in short])]

    def shortfall(self, tier: Tier, domain: int) -> FitError | None:
        """Return the first pod that the domain has no room for, or None if all might fit."""
        placed = 0
        for fits, alike in zip(self._fits(tier), self._alike.values(), strict=True):
            fit = int(fits[domain]) if domain else 0
            if fit < len(alike):
                return FitError(alike[fit], placed, 0).after(alike[:fit])
            placed += fit
        return None

    def copies(self, tier: Tier) -> int:
        """Return how many copies of the pods the tier could fit, each copy within one domain."""
        counts = [len(alike) for alike in self._alike.values()]
        times = [self._sum(tier, slots) // count for slots, count in zip(self._slots, counts, strict=True)]
        return int(np.min(times, axis=0)[1:].sum())

    def roomiest(self, tier: Tier) -> int:
        """Return the domain that could fit the most pods, or 0 if the tier has no domains."""
        held = np.sum(self._fits(tier), axis=0)[1:]
        return int(held.argmax()) + 1 if len(held) else 0

    def _preference(self, tier: Tier, domains: Ints) -> Floats:
        """For each domain, return how many of the largest pods fit on the first pod's preferred nodes."""
        kube = self._cluster.kube
        if not kube.has_preferences(self._first):
            return np.zeros(len(tier.names))
        open_rows = np.zeros(self._cluster.node_table.size, np.bool_)
        open_rows[self.rows] = (self._slots[0] > 0) & np.isin(tier.of_row[self.rows], domains)
        return self._sum(tier, self._slots[0] * kube.preferred(self._first, open_rows)[self.rows])

    def _fits(self, tier: Tier) -> list[Floats]:
        """For each shape and domain, return how many of the pods fit after those of the earlier shapes."""
        fits = []
        left: dict[int, Floats] = {}
        for slots, (shape, alike) in zip(self._slots, self._alike.items(), strict=True):
            fit = np.minimum(self._sum(tier, slots), len(alike))
            if len(self._alike) > 1:
                asked = {column: float(amount) for column, amount in enumerate(shape.ask) if amount}
                for column, amount in asked.items():
                    if column not in left:
                        left[column] = self._free_in(tier, column) * ROUND_UP
                    fit = np.minimum(fit, np.maximum(left[column] // amount, 0))
                for column, amount in asked.items():
                    left[column] -= fit * amount
            fits.append(fit)
        return fits

    def _free_in(self, tier: Tier, column: int) -> Floats:
        return self._sum(tier, self._free[:, column] * self._usable)

    def _sum(self, tier: Tier, by_row: Floats | Ints) -> Floats:
        return np.bincount(tier.of_row[self.rows], by_row, len(tier.names)).astype(np.float64, copy=False)
