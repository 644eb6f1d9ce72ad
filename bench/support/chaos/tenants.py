"""A stream of gangs, sharers, claims, urgent jobs and reservations, and the controllers that run them."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import count

from bench.support.chaos.audit import (
    CARD_COUNT,
    CARD_MEMORY,
    DEVICE,
    DEVICES,
    SLOT,
    Json,
    is_terminating,
    job_of,
    name_of,
    node_of,
)
from moorage.sandbox.api import Api, Refused
from moorage.sandbox.devices import GPU_DRIVER
from tests.support.cluster import node, pod
from tests.support.live import VOLCANO, VOLCANO_GROUPS, gang, manifest
from tests.support.live_claims import dra_node, dra_object, from_template, template
from tests.support.sharing import sharer

RESERVATIONS = "reservations.scheduling.volcano.sh"
PREEMPTIBLE = {"volcano.sh/preemptable": "true"}
CLASSES = [
    {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 100,
    },
    {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "nvidia"},
        "handler": "nvidia",
    },
]
UNBINDABLE = "doomed-2"
SLOTS = 12  # the size of the gangs during whose eviction the leader is killed
DEVICES_PER_NODE = 4
MAX_WAITING = 10
ARRIVALS_PER_TICK = 2
RESOURCES = {"Pod": "pods", "PodGroup": VOLCANO_GROUPS, "Reservation": RESERVATIONS}


def cluster() -> list[Json]:
    """The nodes and classes of a cluster that is small enough to be full most of the time."""
    indexed = node("indexed", 0, resources={CARD_COUNT: "2", CARD_MEMORY: "32768", SLOT: str(SLOTS)})
    return [*CLASSES, indexed, *(node(f"n{index}") for index in range(6)), *_dra_objects()]


def _dra_objects() -> Iterator[Json]:
    yield dra_object("DeviceClass", GPU_DRIVER, extendedResourceName=DEVICE)
    yield from (template(f"of-{count}", count=count) for count in (1, 2))
    for index in range(3):
        host, cards = dra_node(f"dra{index}", DEVICES_PER_NODE)
        host["metadata"]["labels"][DEVICES] = str(DEVICES_PER_NODE)
        yield from (host, cards)


@dataclass
class _Job:
    kind: str
    manifests: list[Json]
    run_time: float
    created: int = 0  # of the manifests; each step can be repeated after the API server was away
    running_since: float | None = None
    ending: bool = False

    @property
    def size(self) -> int:
        return sum(each["kind"] == "Pod" for each in self.manifests)


class Tenants:
    """Submits and ends jobs. A job runs for a few seconds once all its pods run, or ends if one fails.

    So a gang that is partly bound never goes away by itself. Nor does one that is partly evicted: a job that
    has had a pod evicted ends only once none of its pods is left running.
    """

    def __init__(self, api: Api, seed: int) -> None:
        self.submitting = True
        self.finishing = True
        self.jobs: dict[str, _Job] = {}
        self.completed: Counter[str] = Counter()
        self.evicted: Counter[str] = Counter()  # jobs that ended so, by kind
        self._api = api
        self._random = random.Random(seed)
        self._arrivals: list[tuple[str, _Job]] = []  # from another thread

    def tick(self, pods: list[Json], disputed_nodes: Collection[str], now: float) -> None:
        """Ends and submits jobs. Jobs on a node with an open finding run on, so the scheduler must fix it."""
        job_pods = defaultdict(list)
        for each in pods:
            job_pods[job_of(each)].append(each)
        for name, job in list(self.jobs.items()):
            if job.created == len(job.manifests) and not job.ending:
                self._update_job(job, job_pods[name], disputed_nodes, now)
            if job.ending:
                self._delete(job)
                del self.jobs[name]
        while self._arrivals:
            self.jobs.update([self._arrivals.pop()])
        waiting = sum(job.running_since is None for job in self.jobs.values())
        for _ in range(min(MAX_WAITING - waiting, ARRIVALS_PER_TICK) if self.submitting else 0):
            self._submit(taken={*self.jobs, *job_pods})
        for job in self.jobs.values():
            self._create(job)

    def _update_job(self, job: _Job, pods: list[Json], disputed_nodes: Collection[str], now: float) -> None:
        if any(each["status"]["phase"] == "Failed" for each in pods):
            job.ending = True
        elif len(pods) < job.size or any(map(is_terminating, pods)):
            job.ending = not any(node_of(each) and not is_terminating(each) for each in pods)
            self.evicted[job.kind] += job.ending
        elif all(each["status"]["phase"] == "Running" for each in pods):
            job.running_since = job.running_since or now
            disputed = any(node_of(each) in disputed_nodes for each in pods)
            if self.finishing and not disputed and now > job.running_since + job.run_time:
                job.ending = True
                self.completed[job.kind] += 1

    def submit_victim_gang(self, name: str) -> None:
        """Submits a gang that takes every `SLOT`, and runs until it is evicted."""
        manifests = gang(name, SLOTS, 0, resources={SLOT: "1"}, annotations=PREEMPTIBLE)
        self._arrivals.append((name, _Job("victims", manifests, math.inf)))

    def submit_evictor(self, name: str) -> None:
        """Submits a pod that needs the room of just one pod of that gang."""
        urgent = pod(name, resources={SLOT: "1"}, priorityClassName="urgent")
        self._arrivals.append((name, _Job("evictors", [urgent], 0)))

    def submit_unbindable_gang(self) -> None:
        """Submits a gang that fits anywhere. The caller must refuse the binds of its pod `UNBINDABLE`."""
        self._arrivals.append(("doomed", _Job("doomed", gang("doomed", 3, 0), 0)))

    def _submit(self, taken: Collection[str]) -> None:
        """Adds a random job. A job's name is used again as soon as its pods are gone."""
        kinds: dict[str, tuple[int, Callable[[str], list[Json]]]] = {
            "gangs": (4, self._gang),
            "sharers": (4, self._sharer),
            "claim gangs": (3, self._claim_gang),
            "urgent jobs": (1, self._urgent),
            "reservations": (1, self._reservation),
        }
        (kind,) = self._random.choices(list(kinds), [weight for weight, _ in kinds.values()])
        name = next(name for number in count() if (name := f"{kind.split()[0]}-{number}") not in taken)
        self.jobs[name] = _Job(kind, kinds[kind][1](name), self._random.uniform(1, 6))

    def _gang(self, name: str) -> list[Json]:
        return gang(name, self._random.randint(2, 5), self._random.choice((1, 2, 4)), annotations=PREEMPTIBLE)

    def _sharer(self, name: str) -> list[Json]:
        if self._random.random() < 0.3:
            return [pod(name, resources={CARD_MEMORY: self._random.choice(("4096", "8192", "12288"))})]
        return [sharer(name, self._random.choice(("0.25", "0.4", "0.5", "0.75")), PREEMPTIBLE)]

    def _claim_gang(self, name: str) -> list[Json]:
        """A gang that gets devices from a template, or as an extended resource. Some preempt the others."""
        size, each = self._random.randint(2, 4), self._random.choice((1, 2))
        group = {"priorityClassName": "urgent"} if self._random.random() < 0.2 else {}
        if self._random.random() < 0.3:
            return gang(name, size, 0, group, resources={DEVICE: str(each)}, annotations=PREEMPTIBLE)
        annotations = PREEMPTIBLE | {DEVICES: str(each)}
        return gang(name, size, 0, group, annotations=annotations, **from_template(f"of-{each}"))

    def _urgent(self, name: str) -> list[Json]:
        return gang(name, self._random.randint(1, 2), 8, {"priorityClassName": "urgent"})

    def _reservation(self, name: str) -> list[Json]:
        task = {"name": "worker", "replicas": 2, "template": {"spec": pod("", 2)["spec"]}}
        owners = [{"labelSelector": {"matchLabels": {"owns": name}}}]
        group, *job_pods = gang(name, 2, 2)
        group["metadata"] |= {
            "labels": {"owns": name},
            "annotations": {"scheduling.volcano.sh/target-reservation": name},
        }
        return [manifest(VOLCANO, "Reservation", name, tasks=[task], owners=owners), group, *job_pods]

    def _create(self, job: _Job) -> None:
        for each in job.manifests[job.created :]:
            try:
                self._api.create(each)
            except Refused as refusal:
                if refusal.status != 409:
                    raise
            job.created += 1
            if each["kind"] == "Reservation":  # its owner comes later
                return

    def _delete(self, job: _Job) -> None:
        for each in reversed(job.manifests):
            try:
                self._api.delete(RESOURCES[each["kind"]], name_of(each))
            except Refused as refusal:
                if refusal.status != 404:
                    raise
