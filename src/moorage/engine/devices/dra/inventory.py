"""The cluster's pools, and the devices that each node reaches. Changes wait for `ClaimLedger.refresh`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage.engine.devices.dra.pools import NO_MATCHES, Candidate, Matches, Pool, PoolDevice, match, order_of
from moorage.engine.state.protocols import store
from moorage.engine.state.shapes import Amount
from moorage.model.dra import (
    CLASS_RESOURCE_PREFIX,
    GPU_DRIVER,
    DeviceClass,
    DeviceId,
    DeviceRequest,
    DeviceTaintRule,
    NodeReach,
    ResourceSlice,
)
from moorage.model.gpus import GPU
from moorage.model.nodes import Node
from moorage.model.selectors import NodeTerm
from moorage.resources import NANO, Resources
from moorage.resources.names import is_accelerator

PoolKey = tuple[str, str]
_REQUESTS_CACHED = 64
_MOST_SHARES = 256


def matches_term(node: Node, term: NodeTerm) -> bool:
    by_name = all(each.accepts(node.key) for each in term.names)
    by_label = all(each.accepts(node.labels.get(each.key)) for each in term.labels)
    return by_name and by_label and bool(term.labels or term.names)


def _reaches(reach: NodeReach, node: Node) -> bool:
    return reach.node in (None, node.key) and (reach.term is None or matches_term(node, reach.term))


class NodeDevices:
    """The pools that one node reaches."""

    __slots__ = (
        "_matches",
        "by_id",
        "flaw",
        "has_cards",
        "has_counters",
        "has_other_accelerators",
        "has_parts",
        "has_shared",
        "node",
        "pools",
    )

    def __init__(self, node: Node, pools: Iterable[Pool], by_id: Mapping[DeviceId, PoolDevice]) -> None:
        self.by_id = by_id  # has those of other nodes too
        self.node = node  # as its object states it
        self.pools = sorted(pools, key=lambda pool: pool.key)
        self.flaw = next((pool.flaw for pool in self.pools if pool.flaw), "")
        self.has_shared = any(pool.node is None for pool in self.pools)
        self.has_counters = any(pool.has_counters for pool in self.pools)
        self.has_parts = any(pool.has_parts for pool in self.pools)
        self.has_other_accelerators = any(map(_has_other_accelerators, self.pools))
        self.has_cards = any(pool.key[0] == GPU_DRIVER for pool in self.pools)
        self._matches: dict[DeviceRequest, Matches] = {}

    def matches(self, request: DeviceRequest) -> Matches:
        pools = self.pools
        if len(pools) == 1 and pools[0].node:
            return pools[0].matches(request)
        found = self._matches.get(request)
        if found is None:
            if len(self._matches) >= _REQUESTS_CACHED:
                self._matches.clear()
            found = self._matches[request] = self._merge(request) if pools else NO_MATCHES
        return found

    def _merge(self, request: DeviceRequest) -> Matches:
        parts = [
            pool.matches(request)
            if len(pool.reaches) == 1 or pool.flaw
            else match(request, (each for each in pool.devices if _reaches(each.spec.reach, self.node)))
            for pool in self.pools
        ]
        errors = []
        if any(part.errors for part in parts):
            errors = [e for part in parts for e in part.errors or [(c.device, "") for c in part.candidates]]
        candidates = sorted((each for part in parts for each in part.candidates), key=order_of)
        return Matches(candidates, errors, max(p.unusable for p in parts), max(p.mismatch for p in parts))


class Cost(NamedTuple):
    """The least that a device which matches a request costs."""

    gpus: Amount = 0  # for its queue, in 1e-9
    is_whole_card: bool = False  # every such device takes one card of its node


class Inventory:
    def __init__(self) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.pools: dict[PoolKey, Pool] = {}
        self.devices: dict[DeviceId, PoolDevice] = {}
        self.stale = False
        self.by_resource: dict[str, DeviceClass] = {}  # the class that meets each extended resource
        self.offered: dict[str, set[str]] = {}  # the nodes to which devices add each resource
        # By node, the devices that give a request for `nvidia.com/gpu` only a part of a card.
        self.card_parts: dict[str, list[Candidate]] = {}
        self._with_plugin: set[str] = set()  # the nodes whose own allocatable has `nvidia.com/gpu`
        self._asked_for: set[str] = set()  # the extended resources that some pod has requested
        self._nodes: dict[str, Node] = {}
        self._slices: dict[str, ResourceSlice] = {}
        self._rules: dict[str, DeviceTaintRule] = {}
        self._slices_of: dict[PoolKey, dict[str, ResourceSlice]] = {}
        self._local: dict[str, dict[PoolKey, Pool]] = {}  # by node
        self._shared: dict[PoolKey, Pool] = {}
        self._views: dict[str, NodeDevices] = {}
        self._costs: dict[DeviceRequest, Counter[Cost]] = {}
        self._stale_pools: dict[PoolKey, None] = {}
        self._stale_nodes: set[str] = set()

    def put_slice(self, key: str, new: ResourceSlice | None) -> None:
        if old := self._slices.get(key):
            del self._slices_of[old.driver, old.pool][key]
            self._stale_pools[old.driver, old.pool] = None
        if new:
            self._slices_of.setdefault((new.driver, new.pool), {})[key] = new
            self._stale_pools[new.driver, new.pool] = None
        store(self._slices, key, new)
        self.stale = True

    def put_rule(self, key: str, new: DeviceTaintRule | None) -> None:
        for rule in filter(None, (self._rules.get(key), new)):
            touched = (p for p in self.pools if rule.driver in (None, p[0]) and rule.pool in (None, p[1]))
            self._stale_pools.update(dict.fromkeys(touched))
        store(self._rules, key, new)
        self.stale = True

    def put_class(self, key: str, new: DeviceClass | None) -> None:
        store(self.classes, key, new)
        # Of two classes for one resource, the newer wins, and then the first by name.
        by_name = sorted(self.classes.values(), key=lambda each: each.key, reverse=True)
        named = (each for each in sorted(by_name, key=lambda each: each.created) if each.extended_resource)
        before, self.by_resource = self.by_resource, {str(each.extended_resource): each for each in named}
        self.by_resource |= {CLASS_RESOURCE_PREFIX + each.key: each for each in by_name}
        if any(before.get(name) != self.by_resource.get(name) for name in self._asked_for):
            self._stale_nodes.update(self._nodes)
        self.stale = True

    def note_asked(self, resources: Iterable[str]) -> None:
        """Record that a pod requests these resources.

        Nodes list a class's resource only from then on, since each resource adds a column to the node table.
        """
        for name in resources:
            if name not in self._asked_for and "/" in name:
                self._asked_for.add(name)
                if name in self.by_resource:
                    self._stale_nodes.update(self._nodes)
                    self.stale = True

    def put_node(self, name: str, node: Node | None) -> Node | None:
        """Store the node, and return it with what its devices add to its allocatable resources."""
        store(self._nodes, name, node)
        self._views.pop(name, None)
        self.card_parts.pop(name, None)
        self._note_plugin(name, bool(node and node.allocatable.nanos.get(GPU)))
        for resource in list(self.offered):
            self.offered[resource].discard(name)
            if not self.offered[resource]:
                del self.offered[resource]
        if node is None or not (name in self._local or self._shared):
            return node
        view, stated = self.on(name), node.allocatable.nanos
        cards = {device.card for pool in view.pools if pool.node for device in pool.devices if device.card}
        added = {GPU: len(cards)}
        # Other vendors' accelerators are listed, so that packing keeps other pods away from their nodes.
        for pool in filter(_has_other_accelerators, view.pools):
            resource = f"{pool.key[0]}/devices"
            added[resource] = added.get(resource, 0) + len(pool.devices)
        for resource in self._asked_for & self.by_resource.keys():
            if not stated.get(resource):
                found = view.matches(DeviceRequest(resource, self.by_resource[resource])).candidates
                others = (each for each in found if not (resource == GPU and each.device.card in cards))
                added[resource] = added.get(resource, 0) + sum(_most_allocations(*each) for each in others)
                if resource == GPU and (parts := list(filter(_is_part_of_card, found))):
                    self.card_parts[name] = parts
        more = {
            resource: stated.get(resource, 0) + count * NANO for resource, count in added.items() if count
        }
        for resource in more:
            self.offered.setdefault(resource, set()).add(name)
        # A holder pod gets no claim, so only a device plugin's cards can be shared through one.
        plugins = node.cards if node.cards and (stated.get(node.cards.resource) or not cards) else None
        return (
            replace(node, allocatable=Resources.from_nanos({**stated, **more}), cards=plugins)
            if more
            else node
        )

    def on(self, name: str) -> NodeDevices:
        """Return the devices of a node that exists."""
        view = self._views.get(name)
        if view is None:
            node = self._nodes[name]
            shared = (pool for pool in self._shared.values() if _serves(pool, node))
            view = self._views[name] = NodeDevices(
                node, [*self._local.get(name, {}).values(), *shared], self.devices
            )
        return view

    def overlapping(self, devices: set[DeviceId]) -> set[DeviceId]:
        """Return the devices, and the partitions that could not be allocated beside one of them."""
        found = set(devices)
        for device in filter(None, map(self.devices.get, devices)):
            left = {counter: limit - amount for counter, amount, limit in device.counters}
            found.update(
                other.id
                for other in device.siblings
                if any(amount > left.get(counter, amount) for counter, amount, _ in other.counters)
            )
        return found

    def rebuild_pools(self) -> Iterator[tuple[Sequence[PoolDevice], Sequence[PoolDevice]]]:
        """Rebuild the pools that have changed. Yields each one's devices, before and after."""
        for key in self._stale_pools:
            old, new = self.pools.pop(key, None), None
            if old:
                self._enter(old, -1)
            if self._slices_of.get(key):
                new = self.pools[key] = Pool(self._slices_of[key].values(), self._rules.values())
                self._enter(new, 1)
            else:
                self._slices_of.pop(key, None)
            yield old.devices if old else (), new.devices if new else ()
        self._stale_pools.clear()

    def take_stale_nodes(self) -> list[Node]:
        """Return the nodes to give to `put_node` again, since their devices have changed."""
        nodes = [self._nodes[name] for name in sorted(self._stale_nodes) if name in self._nodes]
        self._stale_nodes.clear()
        self.stale = False
        return nodes

    def cost(self, request: DeviceRequest) -> Cost:
        costs = self._costs_of(request)
        return min(costs, default=Cost()) if len(costs) < 2 else Cost(min(costs).gpus)

    def gpu_costs(self) -> tuple[Amount, Amount]:
        """Return the least and the most that one `nvidia.com/gpu` in a pod's request can cost, in 1e-9."""
        if GPU not in self._asked_for or GPU not in self.by_resource:
            return NANO, NANO
        costs = [each.gpus for each in self._costs_of(DeviceRequest(GPU, self.by_resource[GPU]))] or [NANO]
        most = NANO if self._with_plugin else max(each or NANO for each in costs)  # 0 if not NVIDIA's driver
        return min(costs) or NANO // _MOST_SHARES, most

    def _note_plugin(self, name: str, has_plugin: bool) -> None:
        had_any = bool(self._with_plugin)
        (self._with_plugin.add if has_plugin else self._with_plugin.discard)(name)
        self.stale |= GPU in self.by_resource and had_any != bool(self._with_plugin)

    def _costs_of(self, request: DeviceRequest) -> Counter[Cost]:
        costs = self._costs.get(request)
        if costs is None:
            if len(self._costs) >= 16 * _REQUESTS_CACHED:
                self._costs.clear()
            costs = self._costs[request] = Counter()
            for pool in self.pools.values():
                _count_costs(costs, pool, request, 1)
        return costs

    def _enter(self, pool: Pool, sign: int) -> None:
        index = self._local.setdefault(pool.node, {}) if pool.node else self._shared
        if sign > 0:
            index[pool.key] = pool
            self.devices.update((device.id, device) for device in pool.devices)
        else:
            del index[pool.key]
            for device in pool.devices:
                self.devices.pop(device.id, None)
        if pool.node is None:
            self._stale_nodes.update(name for name, node in self._nodes.items() if _serves(pool, node))
        else:
            self._stale_nodes.add(pool.node)
            if not index:
                del self._local[pool.node]
        for request, costs in self._costs.items():
            _count_costs(costs, pool, request, sign)


def _has_other_accelerators(pool: Pool) -> bool:
    return pool.node is not None and pool.key[0] != GPU_DRIVER and is_accelerator(pool.key[0])


def _is_part_of_card(candidate: Candidate) -> bool:
    device, consumed = candidate
    return bool(device.node and device.card) and device.gpus(consumed) < NANO


def _serves(pool: Pool, node: Node) -> bool:
    return any(_reaches(reach, node) for reach in pool.reaches)


def _count_costs(costs: Counter[Cost], pool: Pool, request: DeviceRequest, sign: int) -> None:
    """Count the pool once under each cost that its devices have."""
    for gpus in {device.gpus(consumed) for device, consumed in pool.matches(request).candidates}:
        cost = Cost(gpus, gpus == NANO and pool.node is not None)
        costs[cost] += sign
        if costs[cost] <= 0:
            del costs[cost]


def _most_allocations(device: PoolDevice, consumed: tuple[tuple[str, int], ...] | None) -> int:
    if consumed is None:
        return 1
    sizes = zip(device.spec.capacity.values(), consumed, strict=True)
    return min([_MOST_SHARES, *(capacity.value // amount for capacity, (_, amount) in sizes if amount)])
