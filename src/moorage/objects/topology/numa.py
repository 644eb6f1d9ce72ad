"""NUMA zones, from NodeResourceTopology and from Volcano's Numatopology."""

import re
from collections import Counter

import msgspec

from moorage.model.numa import NodeZones, NumaPolicy, Zone, ZoneAmounts
from moorage.objects import keys
from moorage.objects.amounts import parse_amount, parse_amounts, valid_amounts
from moorage.objects.context import ParseContext, ParseIssues
from moorage.objects.scalars import one_of, parse_int, quoted
from moorage.objects.wire import plugins, volcano
from moorage.objects.wire.meta import ResourceList
from moorage.resources import Resources
from moorage.resources.names import CPU

_MAX_ZONES = 64
_MAX_CPUS = 2**16
_ZONE_NAME = re.compile(r"node-([0-9]{1,9})")
_OLD_POLICIES = {
    f"{name}{level}Level": (policy, level == "Pod")
    for name, policy in (
        ("SingleNUMANode", NumaPolicy.SINGLE_NUMA_NODE),
        ("Restricted", NumaPolicy.RESTRICTED),
        ("BestEffort", NumaPolicy.BEST_EFFORT),
    )
    for level in ("Pod", "Container")
}


class _Decision(msgspec.Struct):
    numa: dict[int, ResourceList] = {}


def parse_decision(text: str) -> ZoneAmounts | None:
    """Parse the topology-decision annotation: the NUMA zones recorded on a pod when it was bound."""
    try:
        zones = msgspec.json.decode(text, type=_Decision).numa
    except (msgspec.DecodeError, RecursionError):
        raise ValueError(f'{quoted(text)} is not of the form {{"numa":{{"0":{{"cpu":"2"}}}}}}') from None
    if not all(0 <= zone < _MAX_ZONES for zone in zones):
        raise ValueError(f"a zone's id must be from 0 to {_MAX_ZONES - 1}")
    return {zone: parse_amounts(zones[zone]) for zone in sorted(zones)} or None


def read_resource_topology(export: plugins.NodeResourceTopology, context: ParseContext) -> tuple[NodeZones]:
    attributes = {attribute.name: attribute.value for attribute in export.attributes}
    policy, pod_scope = _OLD_POLICIES.get(next(iter(export.topology_policies), ""), (NumaPolicy.NONE, False))
    scopes = ("pod", "container")
    scope = context.value(attributes, "topologyManagerScope", lambda text: one_of("scope", text, scopes))
    most = context.value(attributes, "topologyManagerMaxNUMANodes", lambda text: parse_int(text, 2))
    fingerprint = attributes.get("nodeTopologyPodsFingerprint")
    method = attributes.get("nodeTopologyPodsFingerprintMethod")
    return (
        NodeZones(
            export.metadata.name,
            _zones(export.zones, context),
            context.value(attributes, "topologyManagerPolicy", _parse_policy) or policy,
            scope == "pod" if scope else pod_scope,
            max_zones=min(most or 8, 1024),
            fingerprint=fingerprint or export.metadata.annotations.get(keys.FINGERPRINT) or None,
            fingerprints_exclusive_pods=bool(fingerprint) and method == "with-exclusive-resources",
            lags=context.live,
        ),
    )


def read_numatopology(export: volcano.Numatopology, context: ParseContext) -> tuple[NodeZones]:
    spec = export.spec
    cpus = {
        cpu: detail
        for name, detail in spec.cpu_detail.items()
        if (cpu := context.optional("cpuDetail", _cpu_id, name, detail)) is not None
    }
    reserve = context.optional("resReserved", parse_amount, spec.res_reserved.get(CPU, 0))
    # The exported set still holds the reserved CPUs, which the kubelet takes from its lowest cores.
    by_core = sorted(cpus, key=lambda cpu: (cpus[cpu].socket, cpus[cpu].core, cpu))
    usable = by_core[reserve.units if reserve else 0 :]
    try:
        free = _parse_cpu_set(spec.numares.get(CPU, volcano.CpuSet()).allocatable)
    except ValueError as error:
        context.warn(f"numares.cpu: {error}; no CPU counts as free")
        free = set()
    total, allocatable, unused = (
        Counter(cpus[cpu].numa for cpu in counted) for counted in (cpus, usable, free.intersection(usable))
    )
    zones = tuple(
        Zone(zone, Resources(cpu=total[zone]), Resources(cpu=allocatable[zone]), Resources(cpu=unused[zone]))
        for zone in sorted(total)
    )
    policy = context.value(spec.policies, "TopologyManagerPolicy", _parse_policy) or NumaPolicy.NONE
    static = spec.policies.get("CPUManagerPolicy") == "static"
    name = export.metadata.name
    return (
        NodeZones(name, zones, policy, static_cpu_manager=static, lists_devices=False, lags=context.live),
    )


def _parse_policy(text: str) -> NumaPolicy:
    return one_of("policy", text, tuple(NumaPolicy))


def _zone_id(name: str) -> int | None:
    match = _ZONE_NAME.fullmatch(name)
    return int(match[1]) if match and int(match[1]) < _MAX_ZONES else None


def _zones(listed: tuple[plugins.Zone, ...], issues: ParseIssues) -> tuple[Zone, ...]:
    zones: dict[int, Zone] = {}
    for zone in listed:
        if zone.type != "Node":
            continue
        number = _zone_id(zone.name)
        if number is None or number in zones:
            name = quoted(zone.name)
            issues.warn(f"zone {name} is ignored: each needs its own name from node-0 to node-63")
        else:
            zones[number] = _zone(number, zone, issues)
    return tuple(zones[number] for number in sorted(zones))


def _zone(number: int, zone: plugins.Zone, issues: ParseIssues) -> Zone:
    capacity: ResourceList = {}
    allocatable: ResourceList = {}
    available: ResourceList = {}
    for each in zone.resources:
        capacity[each.name] = _first(each.capacity, each.allocatable, each.available)
        allocatable[each.name] = _first(each.allocatable, each.capacity, each.available)
        available[each.name] = _first(each.available, each.allocatable, each.capacity)
    errors: list[str] = []
    amounts = [valid_amounts(stated, errors) for stated in (capacity, allocatable, available)]
    if errors:
        issues.warn(f"zone {zone.name}: {errors[0]}; it counts as 0")
        amounts = [Resources(dict.fromkeys(capacity, 0)) + each for each in amounts]
    distances = ((_zone_id(cost.name), cost.value) for cost in zone.costs)
    costs = {other: max(0, min(value, 2**31)) for other, value in distances if other is not None}
    return Zone(number, amounts[0], amounts[1], amounts[2], tuple(sorted(costs.items())))


def _first(*amounts: str | int | float | None) -> str | int | float:
    return next((amount for amount in amounts if amount is not None), 0)


def _cpu_id(name: str, detail: volcano.CpuDetail) -> int:
    if not 0 <= detail.numa < _MAX_ZONES:
        raise ValueError(f"a zone's id must be from 0 to {_MAX_ZONES - 1}")
    return parse_int(name, 0, _MAX_CPUS)


def _parse_cpu_set(text: str) -> set[int]:
    """Parse a Linux CPU list such as `0-3,8`."""
    mask = 0
    for span in filter(None, map(str.strip, text.split(","))):
        first, dash, last = span.partition("-")
        low = parse_int(first, 0, _MAX_CPUS)
        high = parse_int(last, low, _MAX_CPUS) if dash else low
        mask |= (2 << high) - (1 << low)
    return {cpu for cpu, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"}
