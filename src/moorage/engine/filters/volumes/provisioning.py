"""Where a volume can be dynamically provisioned for a claim."""

from collections import Counter

import numpy as np

from moorage.engine.filters.nodes import NodeFilters
from moorage.engine.filters.volumes.inventory import Inventory
from moorage.engine.state.counts import add_count
from moorage.engine.state.node_table import CEILING, Ints, Mask
from moorage.model.storage import Claim, StorageCapacity, VolumeChoice


class _Capacities:
    """One class's CSIStorageCapacity objects. Arrays `pool` and `row` pair each with each of its nodes."""

    def __init__(self, pools: list[StorageCapacity], nodes: NodeFilters) -> None:
        self.keys = [pool.key for pool in pools]
        self.position = {key: position for position, key in enumerate(self.keys)}
        self.selectors = [pool.nodes for pool in pools]
        rows = [np.flatnonzero(nodes.labels.matching(each) if each else ()) for each in self.selectors]
        self.row: Ints = np.concatenate([np.zeros(0, np.int64), *rows])
        self.pool: Ints = np.repeat(np.arange(len(pools)), np.array([len(reach) for reach in rows], np.int64))
        self.largest: Ints = np.zeros(len(pools), np.int64)  # the largest volume each can provision now


class Provisioning:
    """Counts volumes that are chosen but not yet provisioned against the capacity that the driver reports."""

    def __init__(self, inventory: Inventory, nodes: NodeFilters) -> None:
        self.assumed: Counter[str] = Counter()  # bytes, by pool
        self._inventory = inventory
        self._nodes = nodes
        self._revision = nodes.revision
        self._by_class: dict[str, _Capacities] = {}

    def pool_changed(self, key: str) -> None:
        pool = self._inventory.pools.get(key)
        for name, pools in list(self._by_class.items()):
            position = pools.position.get(key)
            belongs = pool is not None and pool.storage_class == name
            if pool and belongs and position is not None and pools.selectors[position] == pool.nodes:
                pools.largest[position] = self._largest(pool)
            elif belongs or position is not None:
                del self._by_class[name]

    def assume(self, choice: VolumeChoice, by: int) -> None:
        if choice.pool is not None:
            add_count(self.assumed, choice.pool, by * choice.size)
            self.pool_changed(choice.pool)

    def in_topology(self, claim: Claim) -> Mask:
        storage_class, labels = self._inventory.classes[claim.storage_class], self._nodes.labels
        if storage_class.provisioner is None:
            return np.zeros_like(labels.present)
        terms = storage_class.allowed_topologies
        return labels.matching_any(terms) if terms else labels.present

    def possible(self, claim: Claim) -> Mask:
        mask = self.in_topology(claim)
        if (pools := self._pools_limiting(claim)) is None:
            return mask
        has_room = np.zeros_like(mask)
        has_room[pools.row[_fitting_pairs(pools, claim)]] = True
        return mask & has_room

    def choice(self, claim: Claim, row: int, node: str) -> VolumeChoice:
        pools = self._pools_limiting(claim)
        if pools is None or not len(usable := pools.pool[_fitting_pairs(pools, claim) & (pools.row == row)]):
            return VolumeChoice(claim.key, None, node)
        return VolumeChoice(claim.key, None, node, pools.keys[usable[0]], claim.size)

    def _pools_limiting(self, claim: Claim) -> _Capacities | None:
        inventory, name = self._inventory, claim.storage_class
        driver = inventory.drivers.get(inventory.classes[name].provisioner or "")
        if driver is None or not driver.reports_capacity or not claim.size:
            return None
        if self._revision != self._nodes.revision:
            self._revision = self._nodes.revision
            self._by_class.clear()
        if name not in self._by_class:
            pools = [pool for _, pool in sorted(inventory.pools.items()) if pool.storage_class == name]
            self._by_class[name] = _Capacities(pools, self._nodes)
            self._by_class[name].largest[:] = [self._largest(pool) for pool in pools]
        return self._by_class[name]

    def _largest(self, pool: StorageCapacity) -> int:
        largest = pool.capacity if pool.largest_volume is None else pool.largest_volume
        if largest is not None and pool.capacity is not None and pool.key in self.assumed:
            largest = min(largest, pool.capacity - self.assumed[pool.key])
        return max(0, min(largest or 0, CEILING))


def _fitting_pairs(pools: _Capacities, claim: Claim) -> Mask:
    return np.greater_equal(pools.largest, min(claim.size, CEILING + 1)).take(pools.pool)
