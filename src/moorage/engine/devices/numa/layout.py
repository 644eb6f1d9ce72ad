"""Converts exports and pods to the matrices that the topology manager's kernels use."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations_with_replacement, islice
from typing import NamedTuple

import numpy as np

from moorage.engine.devices.numa import topology_manager
from moorage.engine.devices.numa.topology_manager import (
    BEST_EFFORT,
    FIRST_RESOURCE,
    MEM_SETS,
    MEM_USERS,
    RESTRICTED,
    SINGLE,
)
from moorage.engine.state.node_table import Ints, Mask
from moorage.model.numa import ContainerKind, NodeZones, NumaPolicy, NumaRequirements, Zone, ZoneAmounts
from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, MEMORY

ZONE_LIMIT = 32
LARGEST = 2**50  # cap on a zone's amounts, so that sums over zones and percentages cannot overflow
_LARGEST_REQUEST = LARGEST * ZONE_LIMIT + 1
_UNKNOWN_COST = 255
_MOST_SPLITS = 64
_POLICIES = {
    NumaPolicy.BEST_EFFORT: BEST_EFFORT,
    NumaPolicy.RESTRICTED: RESTRICTED,
    NumaPolicy.SINGLE_NUMA_NODE: SINGLE,
}


class ZoneRequest(NamedTuple):
    """What a pod requests of the zones: a row for each container, and a last row to align in pod scope."""

    amounts: Ints
    keeps: Mask  # False for an init container, whose resources later containers may reuse
    aligned: bool  # whether the pod requests any resource that the zones list
    key: tuple[bytes, tuple[bool, ...]]  # equal for pods that differ only in unlisted resources
    peak: Ints  # the most that it needs at once
    kept: Ints  # the sum over all but its init containers, which is what an exporter counts


class Admission(NamedTuple):
    zones: int
    usage: Ints  # of each zone, until the pod's init containers have ended
    lasting: Ints  # from then on; the same object if that frees nothing


@lru_cache(maxsize=8192)
def zone_request(requirements: NumaRequirements | None, names: tuple[str, ...]) -> ZoneRequest:
    rows, keeps = [], []
    kept = peak = Resources()
    in_main: set[str] = set()
    for container in requirements.containers if requirements else ():
        keeps.append(container.stage is not ContainerKind.INIT)
        rows.append(container.aligned)
        peak = peak.maximum(kept + container.aligned)
        if keeps[-1]:
            kept += container.aligned
        if container.stage is ContainerKind.MAIN:
            in_main.update(container.aligned.names())
    amounts = np.array([_cells(row, names, _LARGEST_REQUEST, NANO - 1) for row in (*rows, peak)], np.int64)
    most, total = amounts[-1].copy(), amounts[:-1][np.array(keeps, bool)].sum(axis=0)
    # The memory manager's hints for a whole pod overlook hugepages that no main container asks for.
    amounts[-1, FIRST_RESOURCE:] *= np.array([name in in_main or not is_memory(name) for name in names], bool)
    cache_key = amounts.tobytes(), tuple(keeps)
    return ZoneRequest(amounts, np.array([*keeps, True]), bool(amounts.any()), cache_key, most, total)


class Layout:
    """The static part of an export: everything but the available amounts. Identical nodes share one."""

    def __init__(self, export: NodeZones, ignored: frozenset[str]) -> None:
        zones = [zone for zone in export.zones if zone.capacity.names() or zone.available.names()]
        self.too_wide = len(zones) > ZONE_LIMIT
        zones = zones[:ZONE_LIMIT]
        listed = {name for zone in zones for name in (*zone.capacity, *zone.allocatable, *zone.available)}
        listed -= ignored if export.static_cpu_manager else ignored | {CPU}
        # An exporter lists CPU and memory as not allocatable where the kubelet's manager of them is off.
        pinned = {name for zone in zones for name in (*zone.allocatable.names(), *zone.available.names())}
        listed = {name for name in listed if name in pinned or not (name == CPU or is_memory(name))}
        memory = sorted(name for name in listed if is_memory(name))
        self.names = (*memory, *sorted(listed.difference(memory)))
        self.ids = tuple(zone.id for zone in zones)
        self.policy = export.policy
        self.static_cpu_manager = export.static_cpu_manager
        self.memory = slice(FIRST_RESOURCE, FIRST_RESOURCE + len(memory))

        self.empty = np.maximum(self._matrix([zone.allocatable for zone in zones]), self.available(export))
        self.sizes = np.maximum(self._matrix([zone.capacity for zone in zones]), self.empty)
        self.sizes[:, self.memory] = self.empty[:, self.memory]
        self.costs = np.array([self._costs(zone) for zone in zones], np.int64).reshape(len(zones), len(zones))
        policy = _POLICIES.get(export.policy, topology_manager.LENIENT)
        self.can_refuse = policy >= RESTRICTED  # for misalignment; `best-effort` refuses only memory
        cpus = FIRST_RESOURCE + self.names.index(CPU) if CPU in listed else -1
        self._devices = [column for column in range(self.memory.stop, self.empty.shape[1]) if column != cpus]
        settings = export.pod_scope, export.max_zones, cpus
        self.config, self._lenient_config = (
            np.array([*self.empty.shape, self.memory.stop, one, *settings], np.int64)
            for one in (policy, topology_manager.LENIENT)
        )
        self._last: tuple[Ints, ZoneRequest, Admission] | None = None
        self._ceiling = self.empty.copy()
        self._ceiling[:, :FIRST_RESOURCE] = LARGEST
        arrays = self.empty, self.sizes, self.costs, self.config
        self.key = self.names, self.ids, self.policy, self.static_cpu_manager, *(a.tobytes() for a in arrays)

    def available(self, export: NodeZones) -> Ints:
        return self._matrix([zone.available for zone in export.zones if zone.id in self.ids])

    def clamp(self, free: Ints) -> Ints:
        return np.minimum(np.maximum(free, 0), self._ceiling)

    def admit(self, free: Ints, request: ZoneRequest) -> Ints | None:
        """Return the pod's usage of each zone, or None if the kubelet would refuse it."""
        score, admission = self._run_admit(free, request, self.config)
        return None if score == topology_manager.REFUSED else admission.usage

    def take(self, free: Ints, request: ZoneRequest) -> Admission:
        """Return the pod's zones and usage. A pod that would be refused is allocated as under best-effort."""
        if self._last and self._last[0] is free and self._last[1] is request:
            return self._last[2]  # placing a pod asks twice: to choose its zones, then to charge them
        for config in (self.config, self._lenient_config):
            score, admission = self._run_admit(free, request, config)
            if score != topology_manager.REFUSED:
                break
        self._last = free, request, admission
        return admission

    def usages(self, free: Ints, request: ZoneRequest) -> list[Ints]:
        """Return the pod's possible usages. Of the devices in a set of zones, the kubelet may take any."""
        zones, taken, lasting = self.take(free, request)
        found = likeliest = [taken] if taken is lasting else [taken, lasting]
        if zones & zones - 1 and self.can_refuse:
            rows = [zone for zone in range(len(free)) if zones >> zone & 1]
            is_wide = self._merges(request).max(axis=0) > self.sizes.max(axis=0)
            for column in filter(is_wide.item, self._devices):
                found = [split for usage in found for split in _splits(free, usage, rows, column)]
        return likeliest + found[:_MOST_SPLITS] if len(found) > len(likeliest) else likeliest

    def record(self, zones: int, taken: Ints) -> ZoneAmounts:
        rows = enumerate(taken[:, FIRST_RESOURCE:].tolist())
        return {self.ids[zone]: _resources(self.names, tuple(row)) for zone, row in rows if zones >> zone & 1}

    def recorded(self, record: ZoneAmounts | None, request: ZoneRequest) -> Ints | None:
        """Return the usage in a pod's annotation. Users can edit that, so None if it exceeds the request."""
        if not record or not set(record) <= set(self.ids):
            return None
        taken = self._matrix([record.get(zone, Resources()) for zone in self.ids])
        if (taken.sum(axis=0) > request.amounts[:-1].sum(axis=0)).any():
            return None
        holding = np.flatnonzero(taken[:, self.memory].any(axis=1))
        if len(holding) and self.config[topology_manager.POLICY] != topology_manager.LENIENT:
            merges = self._merges(request)
            spans = (merges[:, self.memory] > self.empty[:, self.memory].max(axis=0)).any()
            if len(merges) == 1 and np.count_nonzero(taken, axis=0).max() > 1:  # one hint, of several zones
                spans, holding = True, np.flatnonzero([zone in record for zone in self.ids])
            taken[holding, MEM_USERS] = -1
            taken[holding, MEM_SETS] = -(1 << holding).sum() if spans else -(1 << holding)
        return taken

    def _merges(self, request: ZoneRequest) -> Ints:
        """Return the requests that are each aligned on their own: the pod's, or its containers'."""
        return request.amounts[-1:] if self.config[topology_manager.POD_SCOPE] else request.amounts[:-1]

    def _run_admit(self, free: Ints, request: ZoneRequest, config: Ints) -> tuple[int, Admission]:
        asked = request.amounts, request.keeps
        score, zones, usage, lasting = topology_manager.admit.run(
            free, self.sizes, self.costs, config, *asked, 0
        )
        is_same = len(request.keeps) == 2 or (usage == lasting).all()
        return score, Admission(zones, lasting if is_same else usage, lasting)

    def _matrix(self, zones: list[Resources]) -> Ints:
        cells = [_cells(amounts, self.names, LARGEST, 0) for amounts in zones]
        return np.array(cells, np.int64).reshape(len(zones), FIRST_RESOURCE + len(self.names))

    def _costs(self, zone: Zone) -> list[int]:
        costs = dict(zone.costs)
        return [min(max(costs.get(other, _UNKNOWN_COST), 0), LARGEST) for other in self.ids]


def _splits(free: Ints, usage: Ints, rows: list[int], column: int) -> Iterator[Ints]:
    """Yield `usage` with its total in `column` split among `rows` in each way that fits in `free`."""
    unused = min(max(int(free[rows, column].sum() - usage[rows, column].sum()), 0), _MOST_SPLITS)
    for left in islice(combinations_with_replacement(rows, unused), _MOST_SPLITS):
        split = usage.copy()
        split[rows, column] = [free[row, column] - left.count(row) for row in rows]
        if split[:, column].min() >= 0:
            yield split


def is_memory(resource: str) -> bool:
    return resource == MEMORY or resource.startswith("hugepages-")


@lru_cache(maxsize=4096)
def _resources(names: tuple[str, ...], amounts: tuple[int, ...]) -> Resources:
    return Resources.from_nanos({name: n * NANO for name, n in zip(names, amounts, strict=True) if n})


def _cells(amounts: Resources, names: tuple[str, ...], largest: int, rounding: int) -> list[int]:
    nanos = amounts.nanos
    units = [min(max((nanos.get(name, 0) + rounding) // NANO, 0), largest) for name in names]
    return [0] * FIRST_RESOURCE + units
