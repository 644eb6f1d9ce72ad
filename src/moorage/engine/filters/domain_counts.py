"""Counts by node row, and their sums over topology domains."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

import numpy as np

from moorage.engine.filters.labels import ABSENT
from moorage.engine.filters.nodes import NodeFilters, Tolerations
from moorage.engine.state.counts import add_count
from moorage.engine.state.lru import LruCache
from moorage.engine.state.node_table import Ints, Mask
from moorage.model.requirements import NodeRequirements
from moorage.model.value import Key

K = TypeVar("K", bound=Hashable)

_DOMAIN_MAPS_KEPT = 64
_SUMS_KEPT = 256


class DomainSpec(Key, frozen=True):
    """How nodes are grouped into topology domains, and which nodes are counted."""

    key: str | None  # None: each node is a domain
    other_keys: tuple[str, ...] = ()  # only nodes that have these labels too count
    selected_by: NodeRequirements | None = None
    tolerated_by: Tolerations | None = None


EACH_NODE = DomainSpec(None)


class DomainMap:
    """A snapshot of each node's domain under a `DomainSpec`. Nodes in no domain are in `ABSENT`."""

    __slots__ = ("counted", "counted_domains", "domains", "size")

    def __init__(self, domains: Ints, counted: Mask) -> None:
        self.domains = domains  # of each row
        self.counted = np.where(counted, domains, ABSENT)
        self.size = int(domains.max()) + 1
        self.counted_domains = np.flatnonzero(np.bincount(self.counted)[1:]) + 1


class NodeCounts:
    """Sparse counts by row, since most terms concern few nodes. Also updates the cached domain sums."""

    __slots__ = ("rows", "sums")

    def __init__(self) -> None:
        self.rows: dict[int, int] = {}
        self.sums: dict[DomainMap, Ints] = {}

    def change(self, row: int, by: int) -> None:
        add_count(self.rows, row, by)
        for domain_map, sums in self.sums.items():
            if row < len(domain_map.counted) and (domain := domain_map.counted[row]):
                sums[domain] += by


class NodeCountsByKey(dict[K, NodeCounts], Generic[K]):
    """A `NodeCounts` for each key that has a nonzero count."""

    def change(self, key: K, row: int, by: int) -> None:
        counts = self.get(key)
        if counts is None:
            counts = self[key] = NodeCounts()
        counts.change(row, by)
        if not counts.rows:
            del self[key]

    def as_dict(self) -> dict[K, dict[int, int]]:
        return {key: counts.rows for key, counts in self.items()}


class DomainCounts:
    """Sums `NodeCounts` over domains, with a cache. Callers must not modify or keep the results."""

    def __init__(self, nodes: NodeFilters) -> None:
        self._nodes = nodes
        self._revision = nodes.revision
        self._domain_maps: LruCache[DomainSpec, DomainMap] = LruCache(self._map_domains, _DOMAIN_MAPS_KEPT)
        self._sums = LruCache(_start_sums, _SUMS_KEPT, _stop_sums)

    def sums(self, counts: NodeCounts, spec: DomainSpec) -> tuple[Ints, DomainMap]:
        """Return the sum for each domain (0 for `ABSENT`), and the map from rows to domains."""
        if self._revision != self._nodes.revision:
            self._revision = self._nodes.revision
            self._domain_maps.clear()
            self._sums.clear()
        domain_map = self._domain_maps[spec]
        return self._sums[counts, domain_map], domain_map

    def sums_at(self, counts: NodeCounts, spec: DomainSpec, rows: Ints) -> Ints:
        """Return, for each of `rows`, the sum over its domain."""
        sums, domain_map = self.sums(counts, spec)
        return sums.take(domain_map.domains.take(rows))

    def empty_domains(self, counters: Sequence[NodeCounts], spec: DomainSpec) -> Mask:
        """Return the rows that are in no domain, or in a domain where all `counters` are zero."""
        sums, domain_map = self.sums(counters[0], spec)
        for counts in counters[1:]:
            sums = sums + self._sums[counts, domain_map]
        return np.equal(sums, 0).take(domain_map.domains)

    def validate(self) -> None:
        for (counts, domain_map), sums in self._sums.items():
            assert np.array_equal(sums, _sum_up(counts, domain_map)), "a domain's sum has drifted"

    def _map_domains(self, spec: DomainSpec) -> DomainMap:
        nodes, labels = self._nodes, self._nodes.labels
        counted = labels.present.copy()
        for key in spec.other_keys:
            counted &= labels.column(key).ids != ABSENT
        if spec.selected_by is not None:
            counted &= nodes.selected(spec.selected_by)
        if spec.tolerated_by is not None:
            counted &= nodes.tolerated(spec.tolerated_by)
        if spec.key is None:
            return DomainMap(np.arange(1, len(counted) + 1), counted)
        return DomainMap(labels.column(spec.key).ids.copy(), counted)


def _sum_up(counts: NodeCounts, domain_map: DomainMap) -> Ints:
    rows = np.fromiter(counts.rows, np.int64, len(counts.rows))
    amounts = np.fromiter(counts.rows.values(), np.int64, len(rows))
    known = rows < len(domain_map.counted)
    sums = np.zeros(domain_map.size, np.int64)
    np.add.at(sums, domain_map.counted[rows[known]], amounts[known])
    sums[ABSENT] = 0
    return sums


def _start_sums(key: tuple[NodeCounts, DomainMap]) -> Ints:
    counts, domain_map = key
    sums = counts.sums[domain_map] = _sum_up(counts, domain_map)
    return sums


def _stop_sums(key: tuple[NodeCounts, DomainMap], _: Ints) -> None:
    counts, domain_map = key
    del counts.sums[domain_map]
