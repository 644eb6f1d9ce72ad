"""Which pod is allocated on which node, and trials: tentative changes that are undone unless kept."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from moorage.engine.cache.allocation_table import AllocationTable
from moorage.engine.devices.dra.claims import ClaimLedger
from moorage.engine.devices.dra.cliques import Cliques
from moorage.engine.devices.dra.filter import DeviceFilter
from moorage.engine.devices.gpu.cards import CardLedger
from moorage.engine.devices.numa.ledger import NumaLedger
from moorage.engine.filters.kube import KubeFilters
from moorage.engine.filters.kubelet_refusals import KubeletRefusals
from moorage.engine.filters.maintenance import Maintenance
from moorage.engine.packing.packer import Packer
from moorage.engine.queues.tree import QueueTree
from moorage.engine.state.backfill_window import BackfillWindow
from moorage.engine.state.node_table import Mask, NodeTable
from moorage.engine.state.protocols import Filter, FilterChain, Ledger, overriding
from moorage.engine.state.records import NOMINATED, RESERVED, TERMINATING, Allocation, PodInfo
from moorage.engine.state.shapes import Shape, Shapes
from moorage.model.settings import Settings


class Cluster:
    """The scheduler's cache of nodes and allocations. Passes each change on to the registered ledgers.

    Every ledger is a function of the current allocations, so `allocate` and `deallocate` undo each other.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.now = 0.0
        self.step = 0  # counts the steps whose decisions were handed out as final
        self.node_table = NodeTable()
        self.cards = CardLedger(self.node_table)
        self.kube = KubeFilters(self.node_table)
        nodes = self.kube.nodes
        self.claims = ClaimLedger(self.node_table, settings)
        self.dra = DeviceFilter(
            self.claims, self.node_table, nodes.allowed, nodes.labels.matching_any, self.allocations_on
        )
        self.cliques = Cliques(lambda key: nodes.labels.column(key).ids)
        self.shapes = Shapes(self.node_table, settings.ignored_resources, self.dra.claimed_gpus)
        self.kubelet_refusals = KubeletRefusals(self.node_table, lambda: self.now)
        self.numa = NumaLedger(self.node_table, settings, self.allocations_on)
        self.packer = Packer(self.node_table, self.cards, self.kube.nodes, settings)
        self.backfill_window = BackfillWindow()
        self.maintenance = Maintenance(self.node_table, lambda: self.now, self.backfill_window)
        self.queues = QueueTree(self.node_table, settings, self.allocations_on, self.maintenance.under_way)
        self._table = AllocationTable(self.node_table)
        self.journal: list[tuple[Allocation, bool]] = []  # what open trials allocated (True) or deallocated
        self.open_trials = 0
        self._allocations: dict[int, dict[PodInfo, Allocation]] = {}
        self.register([], [])

    def register(self, ledgers: Sequence[Ledger], filters: Sequence[Filter]) -> None:
        self.ledgers: Sequence[Ledger] = [*ledgers, self._table]
        self.filters = FilterChain(filters)
        self._applies = [ledger.apply for ledger in overriding(self.ledgers, Ledger, "apply")]

    def allocations_on(self, row: int) -> list[Allocation]:
        return list(self._allocations[row].values()) if row in self._allocations else []

    def allocations(self) -> Iterator[Allocation]:
        return (alloc for allocs in self._allocations.values() for alloc in allocs.values())

    def table(self) -> AllocationTable:
        """Return the allocation table, refreshed. It does not follow later changes until the next call."""
        self._table.refresh(self.now)
        return self._table

    def allocate(self, alloc: Allocation) -> None:
        pod, row = alloc.pod, alloc.row
        pod.allocation = alloc
        if row in self._allocations:
            self._allocations[row][pod] = alloc
        else:
            self._allocations[row] = {pod: alloc}
        if alloc.status is not TERMINATING:
            pod.job.allocations[pod.task.key] = alloc
        self.node_table.take(row, pod.shape.amounts)
        for apply in self._applies:
            apply(alloc, 1)
        if self.open_trials:
            self.journal.append((alloc, True))

    def deallocate(self, alloc: Allocation) -> None:
        pod, row = alloc.pod, alloc.row
        pod.allocation = None
        del self._allocations[row][pod]
        pod.job.allocations.pop(pod.task.key, None)
        pod.job.deallocations += 1
        if pod.job.deallocated is not None:
            pod.job.deallocated.add(pod.task.key)
        self.node_table.take(row, pod.shape.amounts, -1)
        for apply in self._applies:
            apply(alloc, -1)
        if self.open_trials:
            self.journal.append((alloc, False))

    def any_risky(self, allocs: Iterable[Allocation]) -> bool:
        """True if one of these pods must wait for its node's NUMA zones to be calm before it is bound."""
        return self.numa.active and any(self.numa.is_risky(alloc, self.now) for alloc in allocs)

    def any_awaits_devices(self, allocs: Iterable[Allocation]) -> bool:
        """True if one of these pods must wait for the claim of a pod that has ended to be deallocated."""
        return bool(self.claims.lingering) and any(map(self.claims.must_wait, allocs))

    def is_overcommitted(self, alloc: Allocation) -> bool:
        """True if the node lacks a resource that this pod uses, ignoring nominees and placeholders."""
        shape = alloc.pod.shape
        with self.trial():
            for other in self.allocations_on(alloc.row):
                if other is not alloc and other.status in (NOMINATED, RESERVED):
                    self.deallocate(other)
            short = any(self.node_table.exact_free(alloc.row, name) < 0 for name, _ in shape.amounts)
            return short or (shape.share is not None and self.cards.overfull(alloc))

    def fits_if_empty(self, shape: Shape) -> Mask:
        """Return the nodes that the shape may use, and would fit on if no pod ran there."""
        rows = self.kube.nodes.allowed(shape.requirements.node)
        for column in np.flatnonzero(shape.ask).tolist():
            rows = rows & (self.node_table.capacity[:, column] >= shape.ask[column])
        return rows

    def trial(self) -> "Trial":
        return Trial(self)


class Trial:
    """A transaction, like Volcano's Statement: leaving the `with` block without `keep` undoes its changes.

    Trials nest, and an outer one undoes what an inner one kept.
    """

    __slots__ = ("_cluster", "_kept", "_mark")

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._mark = len(cluster.journal)
        self._kept = False

    def keep(self) -> None:
        self._kept = True

    def __enter__(self) -> Self:
        self._cluster.open_trials += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        cluster = self._cluster
        still_open = cluster.open_trials - 1
        if error is not None or not self._kept:
            cluster.open_trials = 0
            while len(cluster.journal) > self._mark:
                alloc, allocated = cluster.journal.pop()
                (cluster.deallocate if allocated else cluster.allocate)(alloc)
        cluster.open_trials = still_open
        if not still_open:
            cluster.journal.clear()
