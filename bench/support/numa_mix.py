"""Seeded nodes and pods that cover the kubelet's NUMA policies, scopes and kinds of container."""

from copy import deepcopy
from random import Random
from typing import Any

from moorage.resources import Resources
from moorage.sandbox.kubelet.layout import Layout, Zone
from moorage.sandbox.kubelet.machine import Machine
from moorage.sandbox.kubelet.numa import NumaNode
from moorage.sandbox.kubelet.refusal import Refusal

Json = dict[str, Any]

GPU, NIC, HUGE_PAGES = "nvidia.com/gpu", "example.com/nic", "hugepages-1Gi"
STRICT = ("restricted", "single-numa-node")


def random_layout(random: Random, policies: tuple[str, ...] = STRICT, **settings: Any) -> Layout:
    """Two to four zones with sparse ids, which may list memory, and need not all have devices."""
    ids = sorted(random.sample(range(6), random.choice((2, 2, 3, 4))))
    memory = {"memory": "32Gi", HUGE_PAGES: "4Gi"} if random.random() < 0.5 else {}
    cpus = random.choice((8, 12, 16))
    zones = tuple(
        Zone(
            zone,
            {"cpu": cpus, GPU: random.choice((0, 2, 2, 4)), NIC: random.choice((0, 1, 2)), **memory},
            {"cpu": random.choice((0, 0, 2))},
            {other: 10 if other == zone else 12 + 4 * abs(other - zone) for other in ids},
        )
        for zone in ids
    )
    return Layout(zones, random.choice(policies), random.choice(("container", "pod")), **settings)


def node_of(name: str, layout: Layout) -> Json:
    host = Resources({"memory": "128Gi", HUGE_PAGES: "8Gi", "pods": 110})
    amounts = host.to_dict() | Resources.total(zone.allocatable() for zone in layout.zones).to_dict()
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "annotations": layout.annotation()},
        "status": {"capacity": amounts, "allocatable": amounts},
    }


def machine_of(name: str, layout: Layout) -> Machine:
    machine = Machine(name)
    machine.allocatable = Resources(node_of(name, layout)["status"]["allocatable"])
    machine.numa = NumaNode(layout)
    return machine


def admits(machine: Machine, pod: Json) -> bool:
    if machine.numa and not machine.numa.would_admit(pod):
        return False
    try:
        deepcopy(machine).admit(pod)
    except Refusal:
        return False
    return True


def random_pod(random: Random, name: str, annotations: dict[str, str] | None = None) -> Json:
    guaranteed = random.random() < 0.85
    first = [_container(random, f"first-{i}", guaranteed) for i in range(random.choice((0, 0, 0, 1, 1, 2)))]
    for container in first:
        if random.random() < 0.4:
            container["restartPolicy"] = "Always"
    main = [_container(random, f"main-{i}", guaranteed) for i in range(random.choice((1, 1, 1, 2)))]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "uid": name, "annotations": annotations or {}},
        "spec": {"schedulerName": "moorage", "initContainers": first, "containers": main},
    }


def _container(random: Random, name: str, guaranteed: bool) -> Json:
    limits = {
        "cpu": random.choice(("1", "1", "2", "2", "3", "4", "6", "1500m", "14")),
        "memory": random.choice(("1Gi", "1Gi", "2Gi", "4Gi", "8Gi", "12Gi", "40Gi")),
        GPU: random.choice(("0", "0", "0", "0", "1", "1", "2", "4")),
        NIC: random.choice("00000001"),
        HUGE_PAGES: random.choice(("0", "0", "0", "0", "1Gi", "2Gi")),
    }
    limits = {resource: amount for resource, amount in limits.items() if amount != "0"}
    requests = limits if guaranteed else limits | {"memory": "512Mi"}
    return {"name": name, "image": "example", "resources": {"limits": limits, "requests": requests}}
