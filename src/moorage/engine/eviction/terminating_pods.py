"""What the victim search knows of the room that terminating pods are about to free."""

import math

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.time_to_stop import time_to_stop
from moorage.engine.state.fit import shortfall
from moorage.engine.state.node_table import Floats, Mask
from moorage.engine.state.records import TERMINATING, Allocation, PodInfo


class TerminatingPods:
    """The terminating pods that are not stuck, and what they will free, for one state of the cluster."""

    def __init__(self, cluster: Cluster, pods: set[PodInfo]) -> None:
        self._cluster = cluster
        self._table = table = cluster.table()
        allocs = (pod.allocation for pod in pods if pod.allocation and pod.allocation.status is TERMINATING)
        self.allocations = sorted(allocs, key=lambda alloc: alloc.pod.task.key)
        self.by_row: dict[int, list[Allocation]] = {}
        for alloc in self.allocations:
            self.by_row.setdefault(alloc.row, []).append(alloc)
        self.rows: Mask = cluster.node_table.mask_of(self.by_row)
        self.free: Floats = table.free.copy()  # by node, once these pods are gone
        slots = [table.slot_of(alloc.pod) for alloc in self.allocations]
        np.add.at(self.free, table.facts["row"][slots], table.asks[slots])
        self._most: Floats = self.free[self.rows].max(axis=0, initial=0)

    def slower_than(self, seconds: float) -> list[PodInfo]:
        """Return the pods that may take this long, or longer, to go."""
        pods = (alloc.pod for alloc in self.allocations) if seconds < math.inf else ()
        return [pod for pod in pods if time_to_stop((pod,), self._cluster.now) >= seconds]

    def may_help(self, pod: PodInfo) -> bool:
        """True if waiting for these pods might fit the pod on a node. Queue limits are not considered."""
        if not self.allocations:
            return False
        roomy = (shortfall(self._table.ask_of(pod), self._most) <= 0).all()
        return bool(roomy or self._cluster.kube.masks(pod))
