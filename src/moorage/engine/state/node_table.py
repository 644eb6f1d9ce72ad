"""Node capacity and free resources as int64 arrays, so that filters and scores cover all nodes at once.

A row is a node's index in the arrays, a column is a resource, and a mask has one bool for each row.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.model.gpus import GPU
from moorage.model.nodes import Node
from moorage.model.reasons import Rule
from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, MEMORY, PODS

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Amounts = tuple[tuple[str, int], ...]  # in column units

CPU_COLUMN, MEMORY_COLUMN, PODS_COLUMN, GPU_COLUMN = range(4)
CEILING = 2**61  # no cell is larger, so adding two or three cannot wrap; summing many can
LOG_SIZE = 4096
NO_POD_LIMIT = 2**31


class ClearedBy(Enum):
    """What could make a rejected node pass the rule. Used by the victim search and the forecasts."""

    FREEING_ROOM = auto()  # evicting pods on that node
    EVICTING_BLOCKERS = auto()  # evicting the pods that the rule counts, on that node or near it
    TIME = auto()  # other pods coming and going, but no eviction
    NOTHING = auto()


class FilterResult(NamedTuple):
    """The nodes that one rule allows. The mask may be cached, so callers must not modify it."""

    rule: Rule
    allowed: Mask
    detail: str = ""
    cleared_by: ClearedBy = ClearedBy.NOTHING


def nanos_per_unit(resource: str) -> int:
    """Columns count millicores, and whole units of everything else, as the kubelet does."""
    return NANO // 1000 if resource == CPU else NANO


def in_units(resources: Resources) -> Amounts:
    return tuple((name, -(-n // nanos_per_unit(name))) for name, n in resources.nanos.items() if n > 0)


class NodeTable:
    """Every array and mask has `size` rows. A row with no node has nothing free.

    The arrays are replaced when they grow, so read them from here and key caches by `layout`.
    """

    def __init__(self) -> None:
        self.index = {CPU: CPU_COLUMN, MEMORY: MEMORY_COLUMN, PODS: PODS_COLUMN, GPU: GPU_COLUMN}
        self.rows: dict[str, int] = {}
        self.names: list[str] = []
        self.nodes: list[Node | None] = []
        self.size = 0
        self.capacity: Ints = np.zeros((0, len(self.index)), np.int64)
        self.free: Ints = self.capacity.copy()  # never below 0, so asking for nothing always fits
        self.layout = 0  # incremented when a node, or the number of rows or columns, changes
        self.clock = 0  # incremented at each change to a row
        self.version: Ints = np.zeros(0, np.int64)  # the clock just after each row's last change
        self.log: Ints = np.zeros(LOG_SIZE, np.int64)  # the row changed at clock c is at c % LOG_SIZE
        self.present: Mask = np.zeros(0, np.bool_)  # the rows that have a node
        self.clipped: dict[int, dict[str, int]] = {}  # by row, the exact amounts that `free` cannot hold
        self.claimed_gpus: dict[int, int] = {}  # by row, the GPUs that DRA has taken beyond pods' requests
        self.least_gpu_part = 1.0  # the least of a card that DRA gives for one `nvidia.com/gpu` in a request
        self.named_models: frozenset[str] = frozenset()  # the GPU models that queues name, as resources
        self._unused_rows: list[int] = []
        self._rank: Ints | None = None
        self._resize(8)

    def row_of(self, name: str) -> int:
        """Return the node's row, creating it if needed: a pod may be seen before its node, or outlive it."""
        row = self.rows.get(name)
        if row is None:
            if not self._unused_rows:
                self._resize(self.size + self.size // 4 + 8)
            row = self.rows[name] = self._unused_rows.pop()
            self.names[row] = name
            self._rank = None
        return row

    def set_node(self, row: int, node: Node | None) -> None:
        before, after = _capacity_of(self.nodes[row]), _capacity_of(node)
        if new_names := sorted(after.keys() - self.index.keys()):
            self.index.update({name: len(self.index) + i for i, name in enumerate(new_names)})
            self._resize(self.size)
        self.nodes[row], self.present[row] = node, node is not None
        self.layout += 1
        self.capacity[row] = 0
        for name, amount in after.items():
            self.capacity[row, self.index[name]] = min(amount, CEILING)
        self.take(row, before.items())
        self.take(row, after.items(), -1)

    def recycle(self, row: int) -> None:
        """Release a row for reuse. It must have neither a node nor pods."""
        del self.rows[self.names[row]]
        self._unused_rows.append(row)

    def take(self, row: int, amounts: Iterable[tuple[str, int]], times: int = 1) -> None:
        """Subtract `amounts` from what the row has free; `times=-1` gives them back."""
        index, cells, exact = self.index, self._free_cells, row not in self.clipped
        start = row * len(index)
        for name, amount in amounts:
            if exact and name in index:
                cell = start + index[name]
                if 0 <= (left := cells[cell] - amount * times) <= CEILING:
                    cells[cell] = left
                    continue
            self._set_free(row, name, self.exact_free(row, name) - amount * times)
        self.touch(row)

    def touch(self, row: int) -> None:
        """Mark the row as changed, so that cached scores for it are recomputed."""
        self._log_view[self.clock % LOG_SIZE] = row
        self.clock += 1
        self._version_view[row] = self.clock

    def exact_free(self, row: int, resource: str) -> int:
        """Return the unclipped free amount in column units; negative if the node is overcommitted."""
        if row in self.clipped and resource in self.clipped[row]:
            return self.clipped[row][resource]
        return self._free_cells[row * len(self.index) + self.index[resource]] if resource in self.index else 0

    def changed_since(self, clock: int) -> Ints:
        return np.flatnonzero(self.version > clock)

    def vector(self, amounts: Amounts) -> Ints:
        """Return `amounts` as one row. An oversized or unknown resource gives a vector that fits no node."""
        vector = np.zeros(len(self.index), np.int64)
        for name, amount in amounts:
            if name not in self.index:
                vector[PODS_COLUMN] = CEILING + 1
                break
            vector[self.index[name]] = min(amount, CEILING + 1)
        return vector

    def has(self, resource: str, amount: int) -> Mask:
        """Return the mask of rows with at least `amount` of the resource free."""
        if resource not in self.index:
            return self.mask_of(())
        return np.asarray(self.free[:, self.index[resource]] >= min(amount, CEILING + 1))

    def mask_of(self, rows: Iterable[int]) -> Mask:
        mask = np.zeros(self.size, np.bool_)
        mask[list(rows)] = True
        return mask

    @property
    def rank(self) -> Ints:
        """Each row's position when the nodes are sorted by name. Breaks ties between equal scores."""
        if self._rank is None:
            self._rank = np.empty(self.size, np.int64)
            self._rank[sorted(range(self.size), key=self.names.__getitem__)] = np.arange(self.size)
        return self._rank

    def _set_free(self, row: int, resource: str, amount: int) -> None:
        cell, clipped = 0, self.clipped.pop(row, {})
        if resource in self.index:
            cell = self.free[row, self.index[resource]] = min(max(amount, 0), CEILING)
        clipped.pop(resource, None)
        if amount != cell:
            clipped[resource] = amount
        if clipped:
            self.clipped[row] = clipped

    def _resize(self, size: int) -> None:
        added = size - self.size
        padding = ((0, added), (0, len(self.index) - self.free.shape[1]))
        self.capacity, self.free = np.pad(self.capacity, padding), np.pad(self.free, padding)
        self.version, self.present = np.pad(self.version, (0, added)), np.pad(self.present, (0, added))
        self.names += [""] * added
        self.nodes += [None] * added
        self._unused_rows += range(size - 1, self.size - 1, -1)
        self.size, self._rank = size, None
        self.layout += 1
        # A flat memoryview reaches one cell in a fraction of the time that NumPy takes.
        self._free_cells = self.free.reshape(-1).data
        self._version_view, self._log_view = self.version.data, self.log.data


def _capacity_of(node: Node | None) -> dict[str, int]:
    if node is None:
        return {}
    no_limit = {} if PODS in node.allocatable else {PODS: NO_POD_LIMIT}
    return dict(in_units(node.allocatable), **no_limit)
