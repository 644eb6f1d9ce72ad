"""What is known of each ask against a growing list of numbered cases."""

from collections.abc import Hashable

import numpy as np

from moorage.engine.numa.admission import UNKNOWN, Scores
from moorage.engine.rules.recent import Recent

BLANK = 0  # the number of the case that admits every pod, and scores 0
_KEPT_ASKS = 256


class ScoreCache:
    def __init__(self) -> None:
        self._kept: Recent[Hashable, list[Scores]] = Recent(
            lambda _: [np.zeros(BLANK + 1, np.int8)], _KEPT_ASKS
        )

    def of(self, ask: Hashable, cases: int) -> Scores:
        """By the case's number, for the caller to fill in where it is `UNKNOWN`."""
        kept = self._kept[ask]
        if missing := cases - len(kept[0]):
            kept[0] = np.concatenate((kept[0], np.full(missing, UNKNOWN, np.int8)))
        return kept[0]

    def clear(self) -> None:
        self._kept.clear()
