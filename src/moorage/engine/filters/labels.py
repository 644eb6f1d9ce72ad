"""Node labels as columns of small integers, so that a selector is a few array operations."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np

from moorage.engine.state.lru import LruCache
from moorage.engine.state.node_table import Ints, Mask, NodeTable
from moorage.model.selectors import Labels, NodeTerm, Operator, Requirement, Selector

T = TypeVar("T", bound=Hashable)

ABSENT = 0
_KEYS_KEPT = 128


class Column(Generic[T]):
    """One value or none for each row. Rows with equal values have equal ids, and ids are reused."""

    def __init__(self, values: Iterable[T | None]) -> None:
        self.id_of: dict[T | None, int] = {None: ABSENT}
        number = self.id_of.setdefault
        self.ids: Ints = np.array([number(value, len(self.id_of)) for value in values], np.int64)
        self.values: list[T | None] = list(self.id_of)  # by id; None also for an id that is not in use
        self._uses: list[int] = np.bincount(self.ids, minlength=len(self.values)).tolist()
        self._unused: list[int] = []

    def set(self, row: int, value: T | None) -> bool:
        """Return whether the row's value changed."""
        old = int(self.ids[row])
        if self.values[old] == value:
            return False
        self._uses[old] -= 1
        if old != ABSENT and not self._uses[old]:
            del self.id_of[self.values[old]]
            self.values[old] = None
            self._unused.append(old)
        self.ids[row] = new = self.id_of[value] if value in self.id_of else self._new_id(value)
        self._uses[new] += 1
        return True

    def grow(self, size: int) -> None:
        self.ids = np.pad(self.ids, (0, size - len(self.ids)))

    def among(self, values: Iterable[T]) -> Mask:
        ids = [self.id_of[value] for value in values if value in self.id_of]
        if len(ids) == 1:
            return np.equal(self.ids, ids[0])
        wanted = np.zeros(len(self.values), np.bool_)
        wanted[ids] = True
        return wanted.take(self.ids)

    def where(self, test: Callable[[T], bool]) -> Mask:
        """Return the rows that have a value which passes `test`. Each distinct value is tested once."""
        return np.array([value is not None and test(value) for value in self.values]).take(self.ids)

    def _new_id(self, value: T | None) -> int:
        if not self._unused:
            self._unused.append(len(self.values))
            self.values.append(None)
            self._uses.append(0)
        new = self.id_of[value] = self._unused.pop()
        self.values[new] = value
        return new


class NodeLabels:
    """Matches selectors against all nodes. Masks exclude rows with no node, and callers may modify them."""

    def __init__(self, node_table: NodeTable) -> None:
        self._node_table = node_table
        self._labels: list[Labels | None] = []
        self._by_key: LruCache[str, Column[str]] = LruCache(self._read_column, _KEYS_KEPT)

    @property
    def present(self) -> Mask:
        """The rows that have a node. Read-only."""
        return self._node_table.present

    def node_changed(self, row: int) -> bool:
        """Return whether the node was added, removed or relabelled."""
        self._grow()
        node = self._node_table.nodes[row]
        labels = node.labels if node else None
        if labels == self._labels[row]:
            return False
        self._labels[row] = labels
        for key, column in self._by_key.items():
            column.set(row, labels.get(key) if labels else None)
        return True

    def column(self, key: str) -> Column[str]:
        """Return one label's values by row, valid until `node_table.layout` changes."""
        self._grow()
        return self._by_key[key]

    def matching(self, selector: Selector) -> Mask:
        return self._matching_all(selector.requirements)

    def matching_any(self, terms: Iterable[NodeTerm]) -> Mask:
        mask = np.zeros(self._node_table.size, np.bool_)
        for term in terms:
            if term.labels or term.names:
                matched = self._matching_all(term.labels)
                for wanted in term.names:
                    named = self.named(wanted.values)
                    matched &= named if wanted.operator is Operator.IN else ~named
                mask |= matched
        return mask

    def named(self, names: Iterable[str]) -> Mask:
        rows = self._node_table.rows
        return self._node_table.mask_of(rows[name] for name in names if name in rows) & self.present

    def _matching_all(self, requirements: Iterable[Requirement]) -> Mask:
        mask = self.present.copy()
        for wanted in requirements:
            column = self.column(wanted.key)
            match wanted.operator:
                case Operator.IN:
                    mask &= column.among(wanted.values)
                case Operator.NOT_IN:
                    mask &= ~column.among(wanted.values)
                case Operator.EXISTS:
                    mask &= column.ids != ABSENT
                case Operator.DOES_NOT_EXIST:
                    mask &= column.ids == ABSENT
                case _:
                    mask &= column.where(wanted.accepts)
        return mask

    def _read_column(self, key: str) -> Column[str]:
        return Column(labels.get(key) if labels else None for labels in self._labels)

    def _grow(self) -> None:
        if added := self._node_table.size - len(self._labels):
            self._labels += [None] * added
            for column in self._by_key.values():
                column.grow(self._node_table.size)
