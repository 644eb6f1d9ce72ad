"""Scores by the state of a node's zones, so that nodes in one state are judged once."""

import numpy as np

from moorage.engine.columns import Ints, Mask
from moorage.engine.kernels import kernel
from moorage.engine.numa.admission import FIRST_RESOURCE, REFUSED, RULE_COUNT, UNKNOWN, Scores, score_states
from moorage.engine.numa.layout import Layout, ask_of
from moorage.engine.rules.recent import Recent
from moorage.model.numa import NumaNeeds

MOST_OUTCOMES = 8
_KEPT_ASKS = 256


@kernel
def unscored(candidates: Mask, outcomes: Ints, counts: Ints, scores: Scores) -> Ints:
    """The candidates' states that have no score yet, each once."""
    found = np.empty(len(scores), np.int64)
    count = 0
    for row in range(len(candidates)):
        for outcome in range(counts[row] if candidates[row] else 0):
            state = outcomes[outcome, row]
            if scores[state] == UNKNOWN:
                scores[state] = REFUSED
                found[count] = state
                count += 1
    return found[:count]


@kernel
def score_rows(candidates: Mask, outcomes: Ints, counts: Ints, scores: Scores) -> Scores:
    """A row scores as its likeliest state does, if all of its states admit the pod; with no zones, 0."""
    by_row = np.full(len(candidates), REFUSED, np.int8)
    for row in range(len(candidates)):
        if candidates[row]:
            by_row[row] = scores[outcomes[0, row]] if counts[row] else 0
            for outcome in range(1, counts[row]):
                if scores[outcomes[outcome, row]] == REFUSED:
                    by_row[row] = REFUSED
    return by_row


class States:
    """States are only ever added, so a score stays true. A new table replaces one that is `crowded`."""

    def __init__(self, rows: int, scoring: int) -> None:
        self.rows = rows
        self._scoring = scoring
        self._outcomes = np.zeros((MOST_OUTCOMES, rows), np.int64)
        self._counts = np.zeros(rows, np.int64)
        self._names: tuple[str, ...] = ()
        self._states: dict[tuple[Layout, bytes], int] = {}
        self._layouts: dict[Layout, int] = {}
        self._frees, self._layout_of = np.zeros((64, 1, 1), np.int64), np.zeros(64, np.int64)
        self._sizes, self._costs = np.zeros((1, 1, 1), np.int64), np.zeros((1, 1, 1), np.int64)
        self._rules, self._resources = np.zeros((1, RULE_COUNT), np.int64), np.zeros((1, 1), np.int64)
        self._scores: Recent[tuple[bytes, bytes], list[Scores]] = Recent(
            lambda _: [np.zeros(0, np.int8)], _KEPT_ASKS
        )

    @property
    def crowded(self) -> bool:
        return len(self._states) > 4 * int(self.rows) + 4096

    def set_row(self, row: int, layout: Layout, outcomes: list[Ints]) -> None:
        self._counts[row] = len(outcomes)
        for position, free in enumerate(outcomes):
            self._outcomes[position, row] = self._state(layout, free)

    def clear_row(self, row: int) -> None:
        self._counts[row] = 0

    def holds(self, row: int, layout: Layout, outcomes: list[Ints]) -> bool:
        states = [self._states.get((layout, free.tobytes())) for free in outcomes]
        return bool(states == self._outcomes[: self._counts[row], row].tolist())

    def scores(self, needs: NumaNeeds, candidates: Mask) -> Scores | None:
        """`REFUSED` for each row but the candidates that admit the pod. None if nothing is aligned."""
        ask = ask_of(needs, self._names)
        if not ask.aligned:
            return None
        kept = self._scores[ask.amounts.tobytes(), ask.keeps.tobytes()]
        if missing := len(self._layout_of) - len(kept[0]):
            kept[0] = np.concatenate((kept[0], np.full(missing, UNKNOWN, np.int8)))
        scores = kept[0]
        wanted = unscored.run(candidates, self._outcomes, self._counts, scores)
        if len(wanted):
            layouts = self._sizes, self._costs, self._rules, self._resources
            score_states.run(wanted, scores, (self._frees, self._layout_of), layouts, *ask[:2], self._scoring)
        return score_rows.run(candidates, self._outcomes, self._counts, scores)

    def _state(self, layout: Layout, free: Ints) -> int:
        key = layout, free.tobytes()
        state = self._states.get(key)
        if state is None:
            state = self._states[key] = len(self._states)
            self._frees = _stored(self._frees, state, free)
            self._layout_of = _stored(self._layout_of, state, np.array(self._layout(layout)))
        return state

    def _layout(self, layout: Layout) -> int:
        index = self._layouts.get(layout)
        if index is None:
            index = self._layouts[layout] = len(self._layouts)
            if new_names := tuple(name for name in layout.names if name not in self._names):
                self._names += new_names
                self._scores.clear()
            columns = [0] * FIRST_RESOURCE + [
                FIRST_RESOURCE + self._names.index(name) for name in layout.names
            ]
            self._sizes = _stored(self._sizes, index, layout.sizes)
            self._costs = _stored(self._costs, index, layout.costs)
            self._rules = _stored(self._rules, index, layout.rules)
            self._resources = _stored(self._resources, index, np.array(columns))
        return index


def _stored(table: Ints, index: int, entry: Ints) -> Ints:
    """The table, grown if need be, with the entry in the corner of its place."""
    wanted = (len(table) if index < len(table) else 2 * index, *map(max, table.shape[1:], entry.shape))
    if wanted != table.shape:
        table = np.pad(table, [(0, new - old) for new, old in zip(wanted, table.shape, strict=True)])
    corner: list[int | slice] = [index, *(slice(size) for size in entry.shape)]
    table[tuple(corner)] = entry
    return table
