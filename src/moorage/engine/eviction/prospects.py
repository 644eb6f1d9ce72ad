"""What arithmetic alone says of a job's chances if some candidates went."""

import math
from itertools import islice

import numpy as np

from moorage.engine.columns import Floats, Mask
from moorage.engine.eviction.arithmetic import copies, shortfall
from moorage.engine.eviction.case import Case
from moorage.model.reasons import Rule

_SHAPES_COUNTED = 8  # leaving the smaller ones out only loosens the answer


class Prospects:
    def __init__(self, case: Case, allowed: Mask, within: Mask | None) -> None:
        self._case = case
        self.allowed = allowed
        candidates = case.candidates
        self._wanted: Floats = np.sum([case.asks[s] * len(some) for s, some in case.alike.items()], axis=0)
        cleared = case.leaving.free + candidates.room_by_row(allowed, self._wanted)
        self.rows: Mask = np.zeros(len(case.leaving.free), np.bool_)  # where some member might go
        self._copies: list[tuple[Floats, int]] = []
        for shape, some in islice(case.alike.items(), _SHAPES_COUNTED):
            # Its own pods, once placed, may open rows that affinity and spread close now.
            with case.placer.waiving(*((Rule.POD_AFFINITY, Rule.SPREAD) if len(case.members) > 1 else ())):
                rows = case.open_rows(some[0], within) | case.open_rows(some[-1], within)
            self._copies.append((copies(case.asks[shape], cleared) * rows, len(some)))
            self.rows |= self._copies[-1][0] > 0
        if len(case.alike) > _SHAPES_COUNTED:
            self.rows[:] = True if within is None else within

    def may_fit(self, domain: Mask | None = None) -> bool:
        rows = self.rows if domain is None else self.rows & domain
        if any(fit[rows].sum() < count for fit, count in self._copies):
            return False
        if len(self._case.members) == 1:
            return True
        candidates = self._case.candidates
        freed = candidates.room_in_all(self.allowed & rows[candidates.rows], self._wanted)
        return bool((self.need(domain) <= freed).all())

    def need(self, domain: Mask | None) -> Floats:
        """What the job lacks even if all the free room in the domain were on one node."""
        return shortfall(
            self._wanted,
            _pooled(self._case.leaving.free, self.rows if domain is None else self.rows & domain),
        )

    def bound(self, domain: Mask | None) -> tuple[float, float]:
        """A floor on the victims, and how lately so many started, negated: lower is better."""
        candidates, need = self._case.candidates, self.need(domain)
        rows = self.rows if domain is None else self.rows & domain
        positions = np.flatnonzero(self.allowed & rows[candidates.rows])
        fewest = 0
        for column in np.flatnonzero(need > 0).tolist():
            largest = np.cumsum(np.sort(candidates.asks[positions, column])[::-1])
            fewest = max(fewest, int(np.searchsorted(largest, need[column])) + 1)
        if not 0 < fewest <= len(positions):
            return fewest, -math.inf
        return fewest, -float(np.sort(candidates.started[positions])[-fewest])


def _pooled(free: Floats, rows: Mask) -> Floats:
    pooled: Floats = np.maximum(free[rows], 0).sum(axis=0)
    return pooled
