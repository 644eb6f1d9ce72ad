"""Keeps other pods out of the zones that nominated pods and reservations need.

The kubelet knows of neither, and gives a pod the lowest zones that fit even if others are free too.
"""

from typing import NamedTuple

import numpy as np

from moorage.engine.devices.numa.layout import Layout, ZoneRequest, zone_request
from moorage.engine.devices.numa.topology_manager import REFUSED, UNKNOWN, Scores
from moorage.engine.devices.numa.zone_scores import BLANK, ScoreCache
from moorage.engine.state.node_table import Ints
from moorage.model.numa import NumaRequirements


class ReservedZones(NamedTuple):
    layout: Layout
    now: list[Ints]  # the possible free amounts for a pod placed now
    later: list[Ints]  # the same once the terminating pods are gone
    requests: list[ZoneRequest]  # of the node's placeholders

    def is_broken_by(self, requirements: NumaRequirements) -> bool:
        request = zone_request(requirements, self.layout.names)
        usages = [self.layout.take(free, request).usage for free in self.now]
        admitted, clamp = self._count_admitted, self.layout.clamp
        return any(admitted(clamp(free - taken)) < admitted(free) for free in self.later for taken in usages)

    def _count_admitted(self, free: Ints) -> int:
        admitted = 0
        for request in self.requests:
            if (taken := self.layout.admit(free, request)) is not None:
                admitted, free = admitted + 1, free - taken
        return admitted


class ReservedZonesTable:
    """Each node's `ReservedZones`; equal ones are checked once. Only grows: replace it when `oversized`."""

    def __init__(self, rows: int) -> None:
        self.oversized = False
        self._rows: set[int] = set()
        self._by_row = np.full(rows, BLANK, np.intp)
        self._numbers: dict[object, int] = {}
        self._by_number: dict[int, ReservedZones] = {}
        self._results = ScoreCache()

    def set_row(self, row: int, reserved: ReservedZones | None) -> None:
        if reserved is not None:
            frees = (tuple(free.tobytes() for free in some) for some in (reserved.now, reserved.later))
            key = reserved.layout, *frees, *(request.key for request in reserved.requests)
            number = self._by_row[row] = self._numbers.setdefault(key, len(self._numbers) + 1)
            self._by_number.setdefault(number, reserved)
            self._rows.add(row)
            self.oversized = len(self._numbers) > 2 * len(self._by_row) + 4096
        elif row in self._rows:
            self._rows.remove(row)
            self._by_row[row] = BLANK

    def protect(self, requirements: NumaRequirements, scores: Scores) -> None:
        """Set `scores` to `REFUSED` on the nodes where this pod would take zones that a placeholder needs."""
        if not self._rows:
            return
        rows = np.flatnonzero((scores != REFUSED) & (self._by_row != BLANK))
        results, numbers = self._results.of(requirements, len(self._numbers) + 1), self._by_row[rows]
        for number in set(numbers[results[numbers] == UNKNOWN].tolist()):
            results[number] = REFUSED if self._by_number[number].is_broken_by(requirements) else 0
        scores[rows[results[numbers] == REFUSED]] = REFUSED
