"""A kubelet's NUMA admission: its CPU, memory and device managers under the topology manager."""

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

Ask = Counter[str]  # billionths by resource
Amounts = Counter[tuple[str, int]]  # billionths by resource and zone


class _Container(NamedTuple):
    ask: Ask
    ends_early: bool  # an ordinary init container


@dataclass
class Allocation:
    """What one pod holds."""

    taken: Amounts = field(default_factory=Counter)
    zones: set[int] = field(default_factory=set)
    """The zones that the topology manager picked; none under the policy `none`."""
    memory_sets: set[Zones] = field(default_factory=set)
    reusable: Amounts = field(default_factory=Counter)
    reusable_memory: Counter[tuple[str, Zones]] = field(default_factory=Counter)


class NumaNode:
    """Pods are manifests, and are known by `namespace/name`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.pods: dict[str, Allocation] = {}
        self._ids = frozenset(zone.id for zone in layout.zones)
        self._sets = zone_sets(self._ids)
        self._capacity = _by_zone((zone.id, Resources(zone.capacity)) for zone in layout.zones)
        self._allocatable = _by_zone((zone.id, zone.allocatable()) for zone in layout.zones)
        self._listed = {resource for resource, _ in self._capacity}

    def admit(self, key: str, pod: Json) -> list[int]:
        """Returns the zones picked, or raises Refusal and changes nothing."""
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
        return self._allocatable - sum((held.taken for held in self.pods.values()), Amounts())

    def allocation_for(self, pod: Json) -> Allocation:
        """What the pod would get now."""
        held = Allocation()
        containers = list(self._containers(pod["spec"]))
        whole_pod = self._pick(_peak(containers), held) if self.layout.scope == "pod" else None
        for container in containers:
            zones = whole_pod or self._pick(container.ask, held)
            held.zones.update(zones or ())
            for resource, amount in _units(container.ask).items():
                self._take_units(resource, amount, zones or self._ids, held, container.ends_early)
            if memory := _memory(container.ask):
                self._take_memory(memory, zones or frozenset(), held, container.ends_early)
        return held

    def _containers(self, spec: Json) -> Iterator[_Container]:
        initial = spec.get("initContainers", [])
        containers = [*initial, *spec["containers"]]
        exclusive = not spec.get("resources") and all(map(_is_guaranteed, containers))
        for index, container in enumerate(containers):
            limits = Resources(container.get("resources", {}).get("limits")).nanos
            ask = +Ask({name: amount for name, amount in limits.items() if name in self._listed})
            if not exclusive or ask[CPU] % NANO:
                del ask[CPU]
            if not exclusive:
                ask -= _memory(ask)
            yield _Container(ask, index < len(initial) and container.get("restartPolicy") != "Always")

    def _pick(self, ask: Ask, held: Allocation) -> Zones | None:
        policy = self.layout.policy
        if policy == "none":
            return None
        offers = [self._unit_hints(resource, amount, held) for resource, amount in _units(ask).items()]
        if _memory(ask) and (memory_hints := self._memory_hints(_memory(ask), held)):
            offers.append(memory_hints)
        if not offers:
            return None
        if policy == "single-numa-node":
            offers = [[hint for hint in offer if hint.preferred and len(hint.zones) == 1] for offer in offers]
        best = merge(offers, self._ids, self._distance)
        if not best.preferred and policy != "best-effort":
            raise Refusal(MISALIGNED, f"its resources cannot be aligned as the policy {policy} demands")
        return best.zones

    def _distance(self, zones: Zones) -> float:
        if not self.layout.prefer_closest or self.layout.policy == "single-numa-node":
            return 0
        return mean(zone.cost(other) for zone in self.layout.zones if zone.id in zones for other in zones)

    def _unit_hints(self, resource: str, amount: int, held: Allocation) -> list[Hint]:
        usable = self.available() - held.taken + held.reusable
        tied_to = {zone for zone in self._ids if held.reusable[resource, zone]}
        return hints_for(
            self._sets,
            lambda zones: _within(self._capacity, resource, zones) >= amount,
            lambda zones: tied_to <= zones and _within(usable, resource, zones) >= amount,
        )

    def _memory_hints(self, ask: Ask, held: Allocation) -> list[Hint]:
        free = self.available() - held.taken
        in_use = held.memory_sets.union(*(other.memory_sets for other in self.pods.values()))

        def fits_now(zones: Zones) -> bool:
            if self.layout.lock_memory and any(other & zones and other != zones for other in in_use):
                return False
            return all(
                _within(free, name, zones) + held.reusable_memory[name, zones] >= ask[name] for name in ask
            )

        return hints_for(
            self._sets,
            lambda zones: all(_within(self._allocatable, name, zones) >= ask[name] for name in ask),
            fits_now,
        )

    def _take_units(
        self, resource: str, amount: int, zones: Zones, held: Allocation, ends_early: bool
    ) -> None:
        order = [*sorted(zones), *sorted(self._ids - zones)]
        reused = _draw(held.reusable, resource, amount, order)
        fresh = _draw(self.available() - held.taken, resource, amount - reused.total(), order)
        if reused.total() + fresh.total() < amount:
            raise Refusal(ALLOCATION_FAILED, f"too little {resource} is free")
        held.taken += fresh
        held.reusable = held.reusable + fresh if ends_early else held.reusable - reused

    def _take_memory(self, ask: Ask, picked: Zones, held: Allocation, ends_early: bool) -> None:
        zones = next((hint.zones for hint in self._memory_hints(ask, held) if picked <= hint.zones), None)
        if zones is None:
            raise Refusal(ALLOCATION_FAILED, "no set of NUMA zones has its memory free")
        held.memory_sets.add(zones)
        for resource, amount in ask.items():
            reused = min(amount, held.reusable_memory[resource, zones])
            held.taken += _draw(self.available() - held.taken, resource, amount - reused, sorted(zones))
            held.reusable_memory[resource, zones] += amount - reused if ends_early else -reused


def _is_guaranteed(container: Json) -> bool:
    resources = container.get("resources", {})
    limits, requests = Resources(resources.get("limits")).nanos, Resources(resources.get("requests")).nanos
    return all(
        limits.get(name) and requests.get(name, limits[name]) == limits[name] for name in (CPU, MEMORY)
    )


def _peak(containers: list[_Container]) -> Ask:
    running, peak = Ask(), Ask()
    for ask, ends_early in containers:
        peak |= running + ask
        if not ends_early:
            running += ask
    return peak


def _memory(ask: Ask) -> Ask:
    return Ask({name: ask[name] for name in ask if name == MEMORY or name.startswith(HUGE_PAGES)})


def _units(ask: Ask) -> Ask:
    """CPUs and devices."""
    return ask - _memory(ask)


def _by_zone(zones: Iterable[tuple[int, Resources]]) -> Amounts:
    return Amounts({(name, zone): amount for zone, has in zones for name, amount in has.nanos.items()})


def _within(amounts: Amounts, resource: str, zones: Zones) -> int:
    return sum(amounts[resource, zone] for zone in zones)


def _draw(source: Amounts, resource: str, amount: int, order: list[int]) -> Amounts:
    drawn = Amounts()
    for zone in order:
        drawn[resource, zone] = min(source[resource, zone], amount - drawn.total())
    return +drawn
