"""A kubelet's NUMA admission: its CPU, memory and device managers under the topology manager.

It is tested against a real kubelet. Unlike that, it takes a wide container's devices from the lowest zones
and not at random, and its init containers end at once.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import mean
from typing import NamedTuple

from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, HUGE_PAGES, MEMORY
from moorage.sandbox.api import Json
from moorage.sandbox.kubelet.hints import Hint, Zones, hints_for, merge, zone_sets
from moorage.sandbox.kubelet.layout import Layout
from moorage.sandbox.kubelet.refusal import ALLOCATION_FAILED, MISALIGNED, Refusal

Request = Counter[str]  # nano-units by resource
Amounts = Counter[tuple[str, int]]  # nano-units by resource and zone


class _Container(NamedTuple):
    request: Request
    is_init: bool  # not a sidecar: it exits before the next container starts


@dataclass
class Allocation:
    """The resources that one pod has in each zone. `reusable*` is what its init containers left behind."""

    taken: Amounts = field(default_factory=Counter)
    zones: set[int] = field(default_factory=set)
    """The zones that the topology manager picked; none under the policy `none`."""
    memory_sets: set[Zones] = field(default_factory=set)
    reusable: Amounts = field(default_factory=Counter)
    reusable_memory: Counter[tuple[str, Zones]] = field(default_factory=Counter)
    idle_memory: Amounts = field(default_factory=Counter)
    """The same memory, by zone. Unlike CPUs and devices, it is given back once the init containers end."""
    init_memory_sets: set[Zones] = field(default_factory=set)


class NumaNode:
    """One node's NUMA allocations. Pods are passed as manifests and keyed by `namespace/name`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.pods: dict[str, Allocation] = {}
        self._ids = frozenset(zone.id for zone in layout.zones)
        self._sets = zone_sets(self._ids)
        self._capacity = _by_zone((zone.id, Resources(zone.capacity)) for zone in layout.zones)
        self._allocatable = _by_zone((zone.id, zone.allocatable()) for zone in layout.zones)
        self._listed = {resource for resource, _ in self._capacity}

    def admit(self, key: str, pod: Json) -> list[int]:
        """Allocates the pod and returns its zones, or raises Refusal and changes nothing."""
        self.pods[key] = self.allocation_for(pod)
        return sorted(self.pods[key].zones)

    def would_admit(self, pod: Json) -> bool:
        try:
            self.allocation_for(pod)
        except Refusal:
            return False
        return True

    def release(self, key: str) -> None:
        self.pods.pop(key, None)

    def available(self) -> Amounts:
        return self._allocatable - sum((alloc.taken for alloc in self.pods.values()), Amounts())

    def listed_as_available(self) -> Amounts:
        """Returns what an exporter sees as free, which includes what finished init containers still hold."""
        return self.available() + sum((alloc.reusable for alloc in self.pods.values()), Amounts())

    def allocation_for(self, pod: Json) -> Allocation:
        """Returns what the pod would get now, without allocating it, or raises Refusal."""
        alloc = Allocation()
        containers = list(self._containers(pod["spec"]))
        whole_pod = (
            self._best_zones(_pod_request(containers, pod["spec"]), alloc)
            if self.layout.scope == "pod"
            else None
        )
        for container in containers:
            zones = whole_pod or self._best_zones(container.request, alloc)
            alloc.zones.update(zones or ())
            for resource, amount in _units(container.request).items():
                self._take_units(resource, amount, zones or self._ids, alloc, container.is_init)
            if memory := _memory(container.request):
                self._take_memory(memory, zones or frozenset(), alloc, container.is_init)
        alloc.taken -= alloc.idle_memory  # here, init containers end at once
        return alloc

    def _containers(self, spec: Json) -> Iterator[_Container]:
        initial = spec.get("initContainers", [])
        containers = [*initial, *spec["containers"]]
        exclusive = not spec.get("resources") and all(map(_is_guaranteed, containers))
        for index, container in enumerate(containers):
            limits = Resources(container.get("resources", {}).get("limits")).nanos
            request = +Request({name: amount for name, amount in limits.items() if name in self._listed})
            if not exclusive or request[CPU] % NANO:
                del request[CPU]
            if not exclusive:
                request -= _memory(request)
            yield _Container(request, index < len(initial) and container.get("restartPolicy") != "Always")

    def _best_zones(self, request: Request, alloc: Allocation) -> Zones | None:
        policy = self.layout.policy
        if policy == "none":
            return None
        providers = [self._unit_hints(name, amount, alloc) for name, amount in _units(request).items()]
        if _memory(request) and (memory_hints := self._memory_hints(_memory(request), alloc)):
            providers.append(memory_hints)
        if not providers:
            return None
        if policy == "single-numa-node":
            providers = [
                [hint for hint in hints if hint.preferred and len(hint.zones) == 1] for hints in providers
            ]
        best = merge(providers, self._ids, self._distance)
        if not best.preferred and policy != "best-effort":
            raise Refusal(MISALIGNED, f"its resources cannot be aligned as the policy {policy} demands")
        return best.zones

    def _distance(self, zones: Zones) -> float:
        if not self.layout.prefer_closest or self.layout.policy == "single-numa-node":
            return 0
        return mean(zone.cost(other) for zone in self.layout.zones if zone.id in zones for other in zones)

    def _unit_hints(self, resource: str, amount: int, alloc: Allocation) -> list[Hint]:
        usable = self.available() - alloc.taken + alloc.reusable
        tied_to = {zone for zone in self._ids if alloc.reusable[resource, zone]}
        return hints_for(
            self._sets,
            lambda zones: _sum_over(self._capacity, resource, zones) >= amount,
            lambda zones: tied_to <= zones and _sum_over(usable, resource, zones) >= amount,
        )

    def _memory_hints(self, request: Request, alloc: Allocation) -> list[Hint]:
        free = self.available() - alloc.taken
        in_use = alloc.memory_sets.union(
            alloc.init_memory_sets, *(other.memory_sets for other in self.pods.values())
        )

        def fits_now(zones: Zones) -> bool:
            if self.layout.lock_memory and any(other & zones and other != zones for other in in_use):
                return False
            usable = {name: _sum_over(free, name, zones) for name in request}
            return all(usable[name] + alloc.reusable_memory[name, zones] >= request[name] for name in request)

        def fits_when_empty(zones: Zones) -> bool:
            return all(_sum_over(self._allocatable, name, zones) >= request[name] for name in request)

        return hints_for(self._sets, fits_when_empty, fits_now)

    def _take_units(self, resource: str, amount: int, zones: Zones, alloc: Allocation, is_init: bool) -> None:
        free = self.available() - alloc.taken
        if resource == CPU:
            cpus = self._pick_cpus(free + alloc.reusable, amount, zones)
            cpus += self._pick_cpus(free + alloc.reusable, amount - cpus.total(), self._ids - zones)
            reused, fresh = cpus & alloc.reusable, cpus - alloc.reusable
        else:
            order = [*sorted(zones), *sorted(self._ids - zones)]
            reused = _take(alloc.reusable, resource, amount, order)
            fresh = _take(free, resource, amount - reused.total(), order)
        if reused.total() + fresh.total() < amount:
            raise Refusal(ALLOCATION_FAILED, f"too little {resource} is free")
        alloc.taken += fresh
        alloc.reusable = alloc.reusable + fresh if is_init else alloc.reusable - reused

    def _pick_cpus(self, usable: Amounts, amount: int, zones: Zones) -> Amounts:
        """Takes whole unused zones while the request is that large, and the rest from the fullest zones."""
        fullest_first = sorted(zones, key=lambda zone: (usable[CPU, zone], zone))
        picked = Amounts()
        for zone in fullest_first:
            if usable[CPU, zone] == self._capacity[CPU, zone] <= amount - picked.total():
                picked[CPU, zone] = usable[CPU, zone]
        return picked + _take(usable - picked, CPU, amount - picked.total(), fullest_first)

    def _take_memory(self, request: Request, picked: Zones, alloc: Allocation, is_init: bool) -> None:
        free = self.available() - alloc.taken
        is_short = any(_sum_over(free, name, picked) < amount for name, amount in request.items())
        may_widen = is_short and self.layout.policy in ("none", "best-effort")
        hints = (hint.zones for hint in self._memory_hints(request, alloc))
        zones = next((zones for zones in hints if zones == picked or (may_widen and zones > picked)), None)
        if zones is None:
            raise Refusal(ALLOCATION_FAILED, "no set of NUMA zones has its memory free")
        (alloc.init_memory_sets if is_init else alloc.memory_sets).add(zones)
        for resource, amount in request.items():
            reused = min(amount, alloc.reusable_memory[resource, zones])
            fresh = _take(free, resource, amount - reused, sorted(zones))
            alloc.taken += fresh
            alloc.reusable_memory[resource, zones] += amount - reused if is_init else -reused
            if is_init:
                alloc.idle_memory += fresh
            else:
                alloc.idle_memory -= _take(alloc.idle_memory, resource, reused, sorted(zones))


def _is_guaranteed(container: Json) -> bool:
    resources = container.get("resources", {})
    limits, requests = Resources(resources.get("limits")).nanos, Resources(resources.get("requests")).nanos
    effective = {**limits, **requests}
    return all(limits.get(name) and effective[name] == limits[name] for name in (CPU, MEMORY))


def _pod_request(containers: list[_Container], spec: Json) -> Request:
    """Returns the pod's peak, less any kind of memory that no main container asks for."""
    running, peak = Request(), Request()
    for request, is_init in containers:
        peak |= running + request
        if not is_init:
            running += request
    in_main = {name for request, _ in containers[-len(spec["containers"]) :] for name in request}
    return Request({name: peak[name] for name in peak if name in in_main or name not in _memory(peak)})


def _memory(request: Request) -> Request:
    return Request({name: request[name] for name in request if name == MEMORY or name.startswith(HUGE_PAGES)})


def _units(request: Request) -> Request:
    """Returns the CPUs and devices of a request, which are handed out in whole units."""
    return request - _memory(request)


def _by_zone(zones: Iterable[tuple[int, Resources]]) -> Amounts:
    return Amounts({(name, zone): amount for zone, owned in zones for name, amount in owned.nanos.items()})


def _sum_over(amounts: Amounts, resource: str, zones: Zones) -> int:
    return sum(amounts[resource, zone] for zone in zones)


def _take(source: Amounts, resource: str, amount: int, order: list[int]) -> Amounts:
    taken = Amounts()
    for zone in order:
        taken[resource, zone] = min(source[resource, zone], amount - taken.total())
    return +taken
