"""Finds what is wrong in a cluster from its API objects alone, with none of the scheduler's code."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from typing import Any, NamedTuple

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
CARD_MEMORY, CARD_COUNT = "volcano.sh/gpu-memory", "volcano.sh/gpu-number"
GROUP = "scheduling.k8s.io/group-name"
SLOT = "example.com/slot"
DEVICE = "example.com/device"  # an extended resource that a DeviceClass meets
DEVICES = "example.com/devices"  # a node's label, and a pod's annotation: how many it has or claims
HOLDERS = "kai-resource-reservation"


class Fault(StrEnum):
    NODE = "overcommitted nodes"
    CARD = "overcommitted cards"
    GANG = "parts of gangs"
    HOLDER = "leaked holder pods"
    UNHELD = "shared cards with no holder"
    DEVICE = "devices held twice"
    ALLOCATION = "leaked allocations"
    UNALLOCATED = "bound pods without their devices"
    STRANDED = "stranded jobs that fit"


class Finding(NamedTuple):
    fault: Fault
    subject: str
    node: str = ""


class Snapshot(NamedTuple):
    nodes: list[Json]
    pods: list[Json]
    groups: list[Json]
    reservations: list[Json]
    claims: Sequence[Json] = ()


@dataclass
class Audit:
    """Tracks findings over time. One that stays open for more than `patience` seconds is `lasting`."""

    patience: float
    counts_from: float = 0.0  # when the last outage ended, in which nothing could clear a finding
    open: dict[Finding, float] = field(default_factory=dict)  # with when each was first seen
    seen: set[Finding] = field(default_factory=set)
    lasting: set[Finding] = field(default_factory=set)

    def record(self, snapshot: Snapshot, now: float) -> None:
        self.open = {finding: self.open.get(finding, now) for finding in findings(snapshot)}
        self.seen.update(self.open)
        if now - self.counts_from > self.patience:
            self.lasting.update(each for each, since in self.open.items() if now - since > self.patience)


def findings(snapshot: Snapshot) -> Iterator[Finding]:
    live = [pod for pod in snapshot.pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]
    nodes = {name_of(node): _NodeUsage(node) for node in snapshot.nodes}
    for pod in filter(node_of, live):
        nodes[node_of(pod)].add(pod)
    for usage in nodes.values():
        yield from usage.findings()
    for reservation in snapshot.reservations:
        size = _limit(reservation["spec"]["tasks"][0]["template"], GPU)
        for placement in reservation.get("status", {}).get("placements") or ():
            if not placement.get("handedOver"):
                nodes[placement["node"]].reserved += size
    yield from _claim_findings(snapshot.claims, live, nodes)
    yield from _job_findings(live, snapshot.groups, list(nodes.values()))


def name_of(manifest: Json) -> str:
    return manifest["metadata"]["name"]


def node_of(pod: Json) -> str:
    return pod["spec"].get("nodeName", "")


def job_of(pod: Json) -> str:
    return _annotation(pod, GROUP) or name_of(pod)


def is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


class _NodeUsage:
    def __init__(self, node: Json) -> None:
        self.name = name_of(node)
        capacity = node["status"]["capacity"]
        self.gpus = int(capacity.get(GPU, 0))
        self.indexed_cards = int(capacity.get(CARD_COUNT, 0))
        self.card_memory = int(capacity.get(CARD_MEMORY, 0)) // max(self.indexed_cards, 1)
        self.whole = self.reserved = 0
        self.free_slots = int(capacity.get(SLOT, 0))
        self.free_devices = int(node["metadata"].get("labels", {}).get(DEVICES, 0))
        self.shares: dict[str, Fraction] = defaultdict(Fraction)  # by the card's label or index
        self.devices: dict[str, Fraction] = defaultdict(Fraction)  # by what the kubelet handed over
        self.holders: dict[str, list[str]] = defaultdict(list)  # UIDs by card

    def add(self, pod: Json) -> None:
        self.whole += _limit(pod, GPU)
        self.free_slots -= _limit(pod, SLOT)
        label = pod["metadata"].get("labels", {}).get("runai-gpu-group", "")
        if pod["metadata"]["namespace"] == HOLDERS:
            self.holders[label].append(pod["metadata"].get("uid", ""))
        elif share := self._share(pod):
            self.shares[label or _annotation(pod, "volcano.sh/gpu-index")] += share
        if device := _annotation(pod, "sandbox.moorage.dev/devices"):
            for each in device.split(",") if pod["metadata"]["namespace"] != HOLDERS else ():
                self.devices[each] += self._share(pod) or 1

    def findings(self) -> Iterator[Finding]:
        if self.whole > self.gpus or self.free_slots < 0:
            yield Finding(Fault.NODE, self.name, self.name)
        for card, used in (self.shares | self.devices).items():
            if used > 1:
                yield Finding(Fault.CARD, card, self.name)
        for card, holders in self.holders.items():
            for uid in sorted(holders)[card in self.shares :]:
                yield Finding(Fault.HOLDER, f"{card}/{uid}", self.name)
        for card in self.shares.keys() - self.holders.keys() if self.gpus else ():
            yield Finding(Fault.UNHELD, card, self.name)

    def fit_count(self, pod: Json) -> int:
        """How many pods like `pod` the node could take now."""
        if wanted := _devices_wanted(pod):
            return max(self.free_devices, 0) // wanted
        if _limit(pod, SLOT):
            return max(self.free_slots, 0) // _limit(pod, SLOT)
        idle = max(self.gpus - self.whole - self.reserved, 0)
        if _limit(pod, CARD_MEMORY):
            idle = max(self.indexed_cards - len(self.shares), 0)
        if not (_limit(pod, CARD_MEMORY) or _annotation(pod, "gpu-fraction")):
            return idle // _limit(pod, GPU) if _limit(pod, GPU) else 1
        share = self._share(pod)
        used = [*self.shares.values(), *[Fraction(0)] * idle]
        return sum(max((1 - each) // share, 0) for each in used) if share else 0

    def _share(self, pod: Json) -> Fraction:
        """The fraction of a card that the pod asks for; 0 if it shares no card of this node's kind."""
        if self.gpus:
            return Fraction(_annotation(pod, "gpu-fraction") or 0)
        return Fraction(_limit(pod, CARD_MEMORY), self.card_memory) if self.card_memory else Fraction(0)


def _claim_findings(
    claims: Sequence[Json], pods: list[Json], nodes: dict[str, _NodeUsage]
) -> Iterator[Finding]:
    """Finds devices in two claims, allocations that no bound pod has, and bound pods that lack theirs."""
    bound = {pod["metadata"].get("uid"): pod for pod in pods if node_of(pod)}
    held: Counter[tuple[str, str]] = Counter()
    got: Counter[str] = Counter()  # devices of its own node, by pod
    for claim in claims:
        status = claim.get("status", {})
        results = status.get("allocation", {}).get("devices", {}).get("results", ())
        users = [each["uid"] for each in status.get("reservedFor", ()) if each["uid"] in bound]
        held.update((each["pool"], each["device"]) for each in results)
        got.update(uid for uid in users for each in results if each["pool"] == node_of(bound[uid]))
        if results and not users:
            yield Finding(Fault.ALLOCATION, name_of(claim))
    for (node, device), count in held.items():
        nodes[node].free_devices -= 1
        if count > 1:
            yield Finding(Fault.DEVICE, f"{node}/{device}", node)
    for uid, pod in bound.items():
        if got[uid] != _devices_wanted(pod) and not is_terminating(pod):
            yield Finding(Fault.UNALLOCATED, name_of(pod))


def _devices_wanted(pod: Json) -> int:
    return _limit(pod, DEVICE) + int(_annotation(pod, DEVICES) or 0)


def _job_findings(pods: list[Json], groups: list[Json], nodes: list[_NodeUsage]) -> Iterator[Finding]:
    """Finds gangs that run in part, and pending jobs that fit. Assumes that a job's pods are all alike."""
    minimums = {name_of(group): group["spec"]["minMember"] for group in groups}
    jobs = defaultdict(list)
    for pod in pods:
        if pod["metadata"]["namespace"] != HOLDERS and not is_terminating(pod):
            jobs[job_of(pod)].append(pod)
    for job, job_pods in jobs.items():
        bound = sum(map(bool, map(node_of, job_pods)))
        lacking = minimums.get(job, 1) - bound
        if bound and lacking > 0:
            yield Finding(Fault.GANG, job)
        if 0 < lacking <= min(len(job_pods) - bound, sum(node.fit_count(job_pods[0]) for node in nodes)):
            yield Finding(Fault.STRANDED, job)


def _annotation(pod: Json, key: str) -> str:
    return pod["metadata"].get("annotations", {}).get(key, "")


def _limit(pod: Json, resource: str) -> int:
    text = pod["spec"]["containers"][0].get("resources", {}).get("limits", {}).get(resource, "0")
    return int(text.replace("k", "000"))
