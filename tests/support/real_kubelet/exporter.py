"""Makes a NodeResourceTopology from the kubelet's pod-resources API, as topology exporters do."""

from collections import Counter
from pathlib import Path

from moorage.sandbox.kubelet.exporter import manifest
from tests.support.real_kubelet.hardware import Hardware
from tests.support.real_kubelet.protocols import POD_RESOURCES, call


def export(name: str, hardware: Hardware, socket: Path) -> dict:
    allocatable = Counter()
    for resource, amount, zones in _blocks(call(socket, POD_RESOURCES, "GetAllocatableResources"), hardware):
        allocatable[resource, zones[0]] += amount
    pods = call(socket, POD_RESOURCES, "List").pod_resources
    available = allocatable.copy()
    for container in (container for pod in pods for container in pod.containers):
        for resource, amount, zones in _blocks(container, hardware):
            for zone in zones:  # The API does not say how memory is split among its zones.
                taken = min(amount, available[resource, zone])
                available[resource, zone] -= taken
                amount -= taken
    capacity = dict(allocatable) | {("cpu", zone): len(cpus) for zone, cpus in hardware.cpus.items()}
    amounts = {key: (total, allocatable[key], available[key]) for key, total in capacity.items()}
    return manifest(name, hardware.layout, amounts, [f"{pod.namespace}/{pod.name}" for pod in pods])


def _blocks(resources, hardware: Hardware):
    """Yields the resource, amount and zones of each part of a container's share, or of the allocatable."""
    for zone, cpus in hardware.cpus.items():
        yield "cpu", sum(cpu in cpus for cpu in resources.cpu_ids), [zone]
    for devices in resources.devices:
        if zones := [node.ID for node in devices.topology.nodes]:
            yield devices.resource_name, len(devices.device_ids), zones
    for block in resources.memory:
        yield block.memory_type, block.size, [node.ID for node in block.topology.nodes]
