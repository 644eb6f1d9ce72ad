"""Picks the victims that make room for several of a gang's pods, which look too costly for any one of them.

A victim hosts the pods that fit only once it is gone. A row is a node's index in the node table.
"""

from collections.abc import Iterator

import numpy as np

from moorage.engine.eviction.bounds import running_total
from moorage.engine.eviction.candidates import Candidates
from moorage.engine.state.fit import SLACK, count_fits
from moorage.engine.state.node_table import Floats, Ints, Mask

_REFUSALS = 64  # `worth_taking` gives up once the caller has declined this many


class LargeVictims:
    """The open candidates on `rows` that host several pods of size `ask`. One pod stands for a rigid gang."""

    def __init__(self, candidates: Candidates, open_: Mask, rows: Mask, free: Floats, ask: Floats) -> None:
        self._candidates, self._open, self._rows, self._free, self._ask = candidates, open_, rows, free, ask
        positions = np.flatnonzero(open_ & rows[candidates.rows])
        hosted = self._hosted_by(positions)
        self._large, self._hosted = positions[hosted > 1], hosted[hosted > 1]
        self._small = positions[hosted <= 1]

    def __len__(self) -> int:
        return len(self._large)

    def worth_taking(self, wanted: int, floors: Floats, rank: Ints) -> Iterator[int]:
        """Yield those that cost less than the small victims that they spare, the least for each pod first.

        `floors` is by row the least loss for one pod. Stops once `wanted` pods fit. The caller evicts each
        victim, and updates `open_` and `free`.
        """
        candidates, refusals = self._candidates, 0
        order = np.lexsort((rank[candidates.rows[self._large]], -candidates.started[self._large]))
        positions, hosted = self._large[order], self._hosted[order]
        loss, weight = candidates.loss[positions], candidates.weight[positions]
        prices, portions = self._offers(floors)
        room, paid = running_total(portions), running_total(portions * prices)
        # For each large victim, how many pods small victims host at a lower price.
        cheaper = room[np.searchsorted(prices, loss / hosted * (1 - SLACK))]
        while refusals < _REFUSALS:
            lacking = wanted - count_fits.run(self._ask, self._free)[self._rows].sum()
            used = np.minimum(hosted, lacking) * self._open[positions]
            worth = used > 1
            if lacking <= room[-1] * (1 + SLACK):
                spared = np.interp(lacking, room, paid) - np.interp(lacking - used, room, paid)
                worth &= np.where(weight < used, loss <= spared * (1 + SLACK), loss < spared * (1 - SLACK))
            if not len(some := np.flatnonzero(worth)):
                return
            price = loss[some] / np.clip(lacking - cheaper[some], 1, used[some])
            some = some[price == price.min()]
            best = some[(weight[some] / used[some]).argmin()]
            yield positions.item(best)
            refusals += bool(self._open[positions[best]])
            hosted[best] = 0

    def _hosted_by(self, positions: Ints) -> Floats:
        """Return how many pods each candidate hosts, with its rigid gang."""
        candidates = self._candidates
        rows, gang = candidates.rows[positions], candidates.rigid[positions]
        keys = np.where(gang, gang * len(self._free) + rows, -1 - positions)
        # A part is what one victim, or one rigid gang, has on one node.
        _, first, part = np.unique(keys, return_index=True, return_inverse=True)
        hosted = self._hosted_on(rows[first], positions, part)
        return np.where(gang, np.bincount(gang[first], hosted)[gang], hosted[part])

    def _hosted_on(self, rows: Ints, positions: Ints, bins: Ints) -> Floats:
        """Return how many pods each bin of candidates hosts on its row."""
        before = self._free[rows]
        after = before.copy()
        for column in np.flatnonzero(self._ask).tolist():
            after[:, column] += np.bincount(bins, self._candidates.asks[positions, column], len(rows))
        return count_fits.run(self._ask, after) - count_fits.run(self._ask, before)

    def _offers(self, floors: Floats) -> tuple[Floats, Floats]:
        """Estimate the small victims' loss for each pod hosted, ascending, and how much of a pod each hosts.

        They share what they host together on a node by what they free of its scarcest resource.
        """
        candidates, small, columns = self._candidates, self._small, np.flatnonzero(self._ask)
        rows, bins = np.unique(candidates.rows[small], return_inverse=True)
        scarcest = columns[(self._free[rows][:, columns] / self._ask[columns]).argmin(axis=1)]
        gains = candidates.asks[small, scarcest[bins]]
        hosted = self._hosted_on(rows, small, bins) * np.isfinite(floors[rows])
        useful = gains * hosted[bins] > 0
        small, bins, gains = small[useful], bins[useful], gains[useful]
        portions = gains * hosted[bins] / np.bincount(bins, gains)[bins]
        prices = np.maximum(candidates.own_loss[small] / portions, floors[rows][bins])
        order = np.argsort(prices)
        return prices[order], portions[order]
