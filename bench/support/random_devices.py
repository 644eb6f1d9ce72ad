"""Seeded random device classes, slices and claims. Few distinct values, so that selectors and rules collide.

Two things are avoided because of kube-scheduler 1.34.3. It takes devices from an incomplete pool, which 1.35
does not. And with the gate DRAConsumableCapacity it checks the capacity of a request's nth device against the
nth of the slice, and crashes if there is none. So only every third cluster needs that gate, and there each
request is for one device and each card has a slice to itself.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any

from bench.support.random_storage import Json, manifest

DRA = "resource.k8s.io/v1"
GPU, NIC, FABRIC = "gpu.nvidia.com", "nic.example.com", "fabric.example.com"
EXTENDED = "nvidia.com/gpu"
ROOT = "resource.kubernetes.io/pcieRoot"
RACKS = ("1", "2", "3")
CLASSES = {"gpu": (GPU, "gpu"), "mig": (GPU, "mig"), "nic": (NIC, "nic"), "link": (FABRIC, "link")}
TAINTS = [
    {"key": key, "value": "79", "effect": effect}
    for key in ("example.com/xid", "example.com/hot")
    for effect in ("NoSchedule", "NoExecute")
]
TOLERATIONS = [
    {"operator": "Exists"},
    {"key": "example.com/xid", "operator": "Exists"},
    {"key": "example.com/xid", "value": "79", "effect": "NoSchedule"},
    {"key": "example.com/hot", "value": "80"},
]
_OF_GPU, _MEMORY = f"device.attributes['{GPU}']", f"device.capacity['{GPU}'].memory"
_ON_A_ROOT = "device.attributes['resource.kubernetes.io'].?pcieRoot.orValue('') == 'pci0'"
# By driver: selectors, each with the same test of a device's manifest in Python.
SELECTORS: dict[str, dict[str, Callable[[Json], object]]] = {
    GPU: {
        f"{_MEMORY}.compareTo(quantity('80Gi')) >= 0": lambda it: _memory(it) >= 81920,
        f"{_MEMORY}.isLessThan(quantity('81920Mi'))": lambda it: _memory(it) < 81920,
        f"{_MEMORY} == quantity('40960Mi')": lambda it: _memory(it) == 40960,
        f"{_MEMORY}.add(quantity('1Gi')).isGreaterThan(quantity('21Gi'))": lambda it: _memory(it) > 20480,
        f"{_OF_GPU}.capability.isGreaterThan(semver('8.9.0'))": lambda it: _of(it, "capability") != "8.0.0",
        f"{_OF_GPU}.capability.major() in [8, 10]": lambda it: _of(it, "capability") != "9.0.0",
        f"{_OF_GPU}.productName.lowerAscii().matches('^nvidia h[0-9]+')": lambda it: (
            "H100" in _of(it, "productName")
        ),
        f"cel.bind(it, {_OF_GPU}, it.index % 2 == 0 || it.productName.endsWith('A100'))": lambda it: (
            _of(it, "index") % 2 == 0 or "A100" in _of(it, "productName")
        ),
        f"!has({_OF_GPU}.ecc) || {_OF_GPU}.ecc": lambda it: _of(it, "ecc") is not False,
        f"'ecc' in {_OF_GPU}": lambda it: _of(it, "ecc") is not None,
        "!device.allowMultipleAllocations": lambda it: not it.get("allowMultipleAllocations"),
        _ON_A_ROOT: lambda it: _of(it, ROOT) == "pci0",
    },
    NIC: {
        _ON_A_ROOT: lambda it: _of(it, ROOT) == "pci0",
        f"device.attributes['{NIC}'].index < 2": lambda it: _of(it, "index") < 2,
        f"size({_OF_GPU}) == 0": lambda _: True,
    },
    FABRIC: {f"device.attributes['{FABRIC}'].index != 1": lambda it: _of(it, "index") != 1},
}
PREDICATES = SELECTORS[GPU] | SELECTORS[NIC] | SELECTORS[FABRIC]
POLICIES = (
    None,
    {"default": "20Gi", "validValues": ["10Gi", "20Gi", "40Gi"]},
    {"default": "8Gi", "validRange": {"min": "8Gi", "max": "56Gi", "step": "16Gi"}},
)


def mebibytes(quantity: str) -> int:
    return int(quantity[:-2]) << {"Mi": 0, "Gi": 10}[quantity[-2:]]


def _memory(device: Json) -> int:
    return mebibytes(device["capacity"]["memory"]["value"])


def _of(device: Json, attribute: str) -> Any:
    return next(iter(device["attributes"].get(attribute, {}).values()), None)


class RandomDevices(random.Random):
    """Generates one cluster, in a namespace of its own. Call `infrastructure` first."""

    def __init__(self, seed: int, nodes: int) -> None:
        super().__init__(seed)
        self.namespace = f"devices-{seed}"
        self._nodes = [f"n{index}" for index in range(nodes)]
        self.uses_capacity = seed % 3 == 0
        self._slices: list[Json] = []
        self._allocated: list[str] = []  # names of claims

    def infrastructure(self) -> Iterator[Json]:
        """Yields the classes, nodes, slices, and the claims that hold devices already."""
        for name, (driver, device_type) in CLASSES.items():
            test = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{device_type}'"
            spec = {"selectors": [{"cel": {"expression": test}}]}
            yield manifest(
                DRA,
                "DeviceClass",
                name,
                spec=spec | ({"extendedResourceName": EXTENDED} if name == "gpu" else {}),
            )
        yield from map(self._node, self._nodes)
        self._add_fabric()
        yield from self._slices
        current = [each["spec"] for each in self._slices if each["spec"]["pool"]["generation"] > 1]
        for spec in current:
            for device in spec["devices"][: 1 if "sharedCounters" in spec else None]:
                if self._chance(0.2):
                    yield self._held(spec, device)
        if self._chance(0.5):
            selector = {"driver": GPU, "pool": self.choice(self._nodes)}
            selector |= {"device": "gpu-0"} if self._chance(0.5) else {}
            spec = {"deviceSelector": selector, "taint": self.choice(TAINTS)}
            yield manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", "rule", spec=spec)

    def pending_pod(self, name: str) -> tuple[Json, list[Json]]:
        """Returns a pod, and the claims that only it uses."""
        limits = {EXTENDED: str(self._count((1, 1, 2, 4)))} if self._chance(0.15) else {}
        count = self.choice((0, 0, 1) if limits else (1, 1, 1, 2))
        claims = [self._claim(f"{name}-{index}", self._devices()) for index in range(count)]
        names = [each["metadata"]["name"] for each in claims]
        if self._allocated and self._chance(0.06):
            names.append(self.choice(self._allocated))
        spec = {
            "containers": [{"name": "main", "image": "example", "resources": {"limits": limits}}],
            "resourceClaims": [{"name": each, "resourceClaimName": each} for each in names],
        }
        return manifest("v1", "Pod", name, self.namespace, spec=spec), claims

    def _chance(self, probability: float) -> bool:
        return self.random() < probability

    def _count(self, choices: tuple[int, ...]) -> int:
        return 1 if self.uses_capacity else self.choice(choices)

    def _node(self, name: str) -> Json:
        capacity = {"cpu": "64", "memory": "512Gi", "pods": "110"}
        divided = "shared" if self.uses_capacity else "partitioned"
        match self.choice(("whole", "whole", "whole", divided, divided, divided, "plugin")):
            case "whole":
                self._add_pool(GPU, name, [[self._card(index)] for index in range(self.randint(1, 8))])
            case "partitioned":
                self._add_pool(GPU, name, [self._partitions(index) for index in range(self.randint(1, 2))])
            case "shared":
                self._add_pool(GPU, name, [[self._shared_card(index)] for index in range(self.randint(1, 2))])
            case "plugin":
                capacity[EXTENDED] = str(self.choice((1, 2, 8)))
        if self._chance(0.7):
            self._add_pool(NIC, name, [[self._device("nic", index)] for index in range(self.randint(1, 4))])
        status = {"capacity": capacity, "conditions": [{"type": "Ready", "status": "True"}]}
        return manifest("v1", "Node", name, labels={"rack": self.choice(RACKS)}, status=status)

    def _add_fabric(self) -> None:
        """Adds devices that several nodes reach, in each of the three ways to say so."""

        def in_a_rack() -> Json:
            term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": [self.choice(RACKS)]}]}
            return {"nodeSelector": {"nodeSelectorTerms": [term]}}

        links = [[self._device("link", index)] for index in range(5)]
        self._add_pool(FABRIC, "racks/one", links[:2], in_a_rack())
        self._add_pool(FABRIC, "everywhere", links[2:3], {"allNodes": True})
        links[3][0] |= in_a_rack()
        links[4][0] |= {"nodeName": self.choice(self._nodes)}
        for index in (3, 4):  # kube-scheduler 1.34.3 miscounts such a pool's slices if it has more devices
            self._add_pool(FABRIC, f"by-device-{index}", [links[index]], {"perDeviceNodeSelection": True})

    def _add_pool(self, driver: str, name: str, cards: list[list[Json]], where: Json | None = None) -> None:
        """Adds a pool's slices, and at times an outdated one. A card's partitions have their own slice."""
        together = len(cards[0]) == 1 and not self.uses_capacity and self._chance(0.7)
        parts = [[card[0] for card in cards]] if together else cards
        outdated = [[self._card(9)]] if driver == GPU and self._chance(0.2) else []
        for generation, slices in ((2, parts), (1, outdated)):
            for devices in slices:
                pool = {"name": name, "generation": generation, "resourceSliceCount": len(slices)}
                spec = {"driver": driver, "pool": pool, "devices": devices, **(where or {"nodeName": name})}
                if whole := next((each for each in devices if each["name"].startswith("whole")), None):
                    (used,) = whole["consumesCounters"]
                    spec["sharedCounters"] = [{"name": used["counterSet"], "counters": used["counters"]}]
                self._slices.append(manifest(DRA, "ResourceSlice", f"slice-{len(self._slices)}", spec=spec))

    def _device(self, device_type: str, index: int) -> Json:
        attributes = {"type": {"string": device_type}, "index": {"int": index}}
        if self._chance(0.9):
            attributes[ROOT] = {"string": self.choice(("pci0", "pci1"))}
        taints = {"taints": [self.choice(TAINTS)]} if self._chance(0.08) else {}
        return {"name": f"{device_type}-{index}", "attributes": attributes, **taints}

    def _card(self, index: int) -> Json:
        card = self._device("gpu", index)
        product, version, memory = self.choice(
            (
                ("A100", "8.0.0", "40Gi"),
                ("H100", "9.0.0", "80Gi"),
                ("H100", "9.0.0", "81559Mi"),
                ("B200", "10.0.0", "180Gi"),
            )
        )
        card["attributes"] |= {
            "productName": {"string": f"NVIDIA {product}"},
            "capability": {"version": version},
        }
        if self._chance(0.5):
            card["attributes"]["ecc"] = {"bool": self._chance(0.7)}
        return card | {"capacity": {"memory": {"value": memory}}}

    def _shared_card(self, index: int) -> Json:
        policy = self.choice(POLICIES)
        memory = {"value": "80Gi", **({"requestPolicy": policy} if policy else {})}
        return self._card(index) | {"allowMultipleAllocations": True, "capacity": {"memory": memory}}

    def _partitions(self, index: int) -> list[Json]:
        """A card of four memory slices: whole, in halves and in quarters."""
        card, devices = self._card(index), []
        for first, size in ((0, 4), (0, 2), (2, 2), (0, 1), (1, 1), (2, 1), (3, 1)):
            counters = {f"slice-{each}": {"value": "1"} for each in range(first, first + size)}
            kind = {"type": {"string": "gpu" if size == 4 else "mig"}}
            devices.append(
                {
                    "name": f"whole-{index}" if size == 4 else f"part-{index}-{first}-{size}",
                    "attributes": card["attributes"] | kind,
                    "capacity": {"memory": {"value": f"{20 * size}Gi"}},
                    "consumesCounters": [{"counterSet": f"card-{index}", "counters": counters}],
                }
            )
        return self.sample(devices, len(devices))

    def _held(self, spec: Json, device: Json) -> Json:
        name, device_class = f"held-{len(self._allocated)}", device["attributes"]["type"]["string"]
        self._allocated.append(name)
        result = {
            "request": "r",
            "driver": spec["driver"],
            "pool": spec["pool"]["name"],
            "device": device["name"],
        }
        if device.get("allowMultipleAllocations"):
            share = f"00000000-0000-4000-8000-{len(self._allocated):012}"
            result |= {"shareID": share, "consumedCapacity": {"memory": self.choice(("40Gi", "56Gi"))}}
        allocation: Json = {"devices": {"results": [result]}}
        where = device if "perDeviceNodeSelection" in spec else spec
        if "nodeName" in where:
            here = {"key": "metadata.name", "operator": "In", "values": [where["nodeName"]]}
            allocation["nodeSelector"] = {"nodeSelectorTerms": [{"matchFields": [here]}]}
        elif "nodeSelector" in where:
            allocation["nodeSelector"] = where["nodeSelector"]
        claim = self._claim(name, {"requests": [{"name": "r", "exactly": {"deviceClassName": device_class}}]})
        return claim | {"status": {"allocation": allocation}}

    def _claim(self, name: str, devices: Json) -> Json:
        return manifest(DRA, "ResourceClaim", name, self.namespace, spec={"devices": devices})

    def _devices(self) -> Json:
        requests = [self._request(f"r{index}") for index in range(self.choice((1, 1, 1, 2, 2, 3)))]
        # A device that `All` takes and a constraint forbids is an error, which gives no answer for any node.
        if "allocationMode" in repr(requests) or self._chance(0.65):
            return {"requests": requests}
        names = [each["name"] for each in requests]
        names += [f"{each['name']}/a0" for each in requests if "firstAvailable" in each]
        rule = "distinctAttribute" if self.uses_capacity and self._chance(0.6) else "matchAttribute"
        constraint = {rule: self.choice((ROOT, ROOT, f"{GPU}/productName", f"{GPU}/index"))}
        if self._chance(0.4):
            constraint["requests"] = self.sample(names, self.randint(1, len(names)))
        return {"requests": requests, "constraints": [constraint]}

    def _request(self, name: str) -> Json:
        if self._chance(0.2):
            return {
                "name": name,
                "firstAvailable": [{"name": f"a{each}", **self._ask()} for each in range(2)],
            }
        return {"name": name, "exactly": self._ask() | ({"adminAccess": True} if self._chance(0.05) else {})}

    def _ask(self) -> Json:
        part = "gpu" if self.uses_capacity else "mig"
        device_class = self.choice(("gpu", "gpu", "gpu", part, part, "nic", "nic", "link"))
        driver = CLASSES[device_class][0]
        ask: Json = {"deviceClassName": device_class}
        ask |= (
            {"allocationMode": "All"}
            if self._chance(0.1) and not self.uses_capacity
            else {"count": self._count((1, 1, 1, 2, 2, 3))}
        )
        if self._chance(0.4):
            ask["selectors"] = [{"cel": {"expression": self.choice(list(SELECTORS[driver]))}}]
        if self._chance(0.2):
            ask["tolerations"] = [self.choice(TOLERATIONS)]
        if driver == GPU and self.uses_capacity and self._chance(0.6):
            ask["capacity"] = {"requests": {"memory": self.choice(("5Gi", "15Gi", "30Gi", "41Gi", "60Gi"))}}
        return ask
