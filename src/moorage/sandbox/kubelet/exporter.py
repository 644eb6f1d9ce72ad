"""Builds the NodeResourceTopology that a topology exporter would publish for a node.

Like a real exporter, it leaves out the CPUs and devices that only an init container asked for.
"""

from collections.abc import Iterable, Sequence

import xxhash

from moorage.resources import Resources
from moorage.sandbox.api import Json
from moorage.sandbox.kubelet.layout import Layout, Zone
from moorage.sandbox.kubelet.numa import NumaNode

TOPOLOGY_VERSION = "topology.node.k8s.io/v1alpha2"
COLUMNS = ("capacity", "allocatable", "available")

ZoneAmounts = dict[tuple[str, int], Sequence[object]]  # the COLUMNS, by resource and zone


def export(name: str, node: NumaNode) -> Json:
    free = node.listed_as_available()
    amounts: ZoneAmounts = {}
    for zone in node.layout.zones:
        available = Resources.from_nanos({resource: free[resource, zone.id] for resource in zone.capacity})
        columns = (Resources(zone.capacity), zone.allocatable(), available)
        for resource in zone.capacity:
            amounts[resource, zone.id] = [column[resource] for column in columns]
    return manifest(name, node.layout, amounts, node.pods)


def manifest(name: str, layout: Layout, amounts: ZoneAmounts, pod_keys: Iterable[str]) -> Json:
    attributes: dict[str, str] = {
        "topologyManagerPolicy": layout.policy,
        "topologyManagerScope": layout.scope,
    }
    if layout.fingerprint:
        attributes["nodeTopologyPodsFingerprint"] = fingerprint(pod_keys)
        attributes["nodeTopologyPodsFingerprintMethod"] = "all"
    return {
        "apiVersion": TOPOLOGY_VERSION,
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "attributes": [{"name": key, "value": value} for key, value in attributes.items()],
        "zones": [_zone(zone, layout, amounts) for zone in layout.zones],
    }


def fingerprint(pod_keys: Iterable[str]) -> str:
    hashes = []
    for key in pod_keys:
        namespace, name = key.encode().split(b"/")
        hashes.append(xxhash.xxh64_intdigest(name, seed=xxhash.xxh64_intdigest(namespace)))
    return "pfp0v001" + xxhash.xxh64_hexdigest(b"".join(one.to_bytes(8, "little") for one in sorted(hashes)))


def _zone(zone: Zone, layout: Layout, amounts: ZoneAmounts) -> Json:
    return {
        "name": f"node-{zone.id}",
        "type": "Node",
        "costs": [{"name": f"node-{other.id}", "value": zone.cost(other.id)} for other in layout.zones],
        "resources": [
            {"name": resource, **dict(zip(COLUMNS, map(str, columns), strict=True))}
            for (resource, zone_id), columns in amounts.items()
            if zone_id == zone.id
        ],
    }
