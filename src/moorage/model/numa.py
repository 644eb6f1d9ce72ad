"""NUMA zones, and what a pod needs of them."""

from collections.abc import Mapping
from enum import StrEnum

from moorage.model.value import Key, Value
from moorage.resources import Resources


class NumaPolicy(StrEnum):
    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"


class ContainerKind(StrEnum):
    INIT = "init"
    SIDECAR = "sidecar"
    MAIN = "main"


class ContainerRequirements(Key, frozen=True):
    """What the kubelet aligns: devices always, plus whole CPUs, memory and hugepages if Guaranteed."""

    stage: ContainerKind
    aligned: Resources


class NumaRequirements(Key, frozen=True):
    containers: tuple[ContainerRequirements, ...]  # init containers and sidecars first, in the spec's order


class Zone(Key, frozen=True):
    id: int
    capacity: Resources
    allocatable: Resources
    available: Resources
    costs: tuple[tuple[int, int], ...] = ()  # (zone id, distance), sorted


class NodeZones(Value, frozen=True):
    """One export of a node's zones."""

    key: str  # the node's name
    zones: tuple[Zone, ...]  # sorted by id
    policy: NumaPolicy = NumaPolicy.NONE
    pod_scope: bool = False
    static_cpu_manager: bool = True
    lists_devices: bool = True  # False: this kind of export has only CPUs
    max_zones: int = 8
    fingerprint: str | None = None
    fingerprints_exclusive_pods: bool = False  # False: the fingerprint covers all pods
    lags: bool = False  # may be older than the pods, as in a live cluster; else includes every bound pod


ZoneAmounts = Mapping[int, Resources]  # a pod's usage, by zone id
