"""Victims that make room for more of a gang's pods than they are themselves."""

from collections.abc import Iterator

import numpy as np

from moorage.engine.columns import Floats, Ints, Mask
from moorage.engine.eviction.arithmetic import copies
from moorage.engine.eviction.candidates import Candidates

_REFUSALS = 64


def bargains(
    candidates: Candidates, open_: Mask, rows: Mask, free: Floats, ask: Floats, wanted: int, rank: Ints
) -> Iterator[int]:
    """Positions, the best value first, for as long as the caller's taking them leaves pods without room.

    The caller keeps `open_` and `free` up to date. A gang that can only go whole is named by one of its pods.
    """
    positions = np.flatnonzero(open_ & rows[candidates.rows])
    there = free[candidates.rows[positions]]
    hosted = copies(ask, there + candidates.asks[positions]) - copies(ask, there)
    gang = candidates.rigid[positions]
    hosted = np.where(gang, np.bincount(gang, hosted)[gang], hosted)
    good = hosted > candidates.weight[positions]
    positions, hosted = positions[good], hosted[good]
    order = np.lexsort((rank[candidates.rows[positions]], -candidates.started[positions]))
    positions, hosted = positions[order], hosted[order]
    refusals = 0
    while len(positions) and refusals < _REFUSALS:
        lacking = wanted - copies(ask, free)[rows].sum()
        value = np.minimum(hosted, lacking) / candidates.weight[positions] * open_[positions]
        if value[best := int(value.argmax())] <= 1:
            return
        yield positions.item(best)
        refusals += bool(open_[positions[best]])
        hosted[best] = 0
