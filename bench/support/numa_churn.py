"""Pods come and go on real kubelets, which enforce NUMA policies and whose zones are exported late."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import count, islice
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from bench.support.numa_mix import GPU, STRICT, Json, random_layout, random_pod
from moorage.objects import keys
from moorage.objects.writes.cards import device_patch
from moorage.resources.pods import pod_request
from moorage.sandbox.api import Api, Refused
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.scheduler import Scheduler
from moorage.sandbox.webhook import start_webhook
from tests.support.cluster import namespace, pod
from tests.support.live import VOLCANO, gang_pod, manifest
from tests.support.real_kubelet.device_plugin import DevicePlugin
from tests.support.real_kubelet.node import RealNode
from tests.support.real_kubelet.runtime import Container
from tests.support.waiting import eventually

WAVE_PERIOD = 0.5
LONGEST_LIFE = 8  # waves
MOST_BEHIND = 3  # waves by which the scheduler and the kubelets may trail, on a slow machine
EXPORT_DELAY = 2.0
FEW_WRITES = {"eventRecordQPS": 1, "eventBurst": 1, "nodeStatusUpdateFrequency": "8s"}
RUNTIME_CLASS = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}}

Job = list[Json]  # one pod, or the pods of a gang with its sharers first


class Outcome(NamedTuple):
    admitted: dict[str, int]  # how many pods of each kind
    refusals: list[tuple[str, str]]
    torn_exports: int
    waiting: int
    needlessly_waiting: list[str]


def churn(plane: ControlPlane, *, nodes: int, pods: int, seed: int, quiet: float) -> Outcome:
    """Creates and deletes jobs until about `pods` were admitted, then leaves more than the nodes can hold.

    Four nodes have each policy with each scope. One in three exports no fingerprint.
    The run ends once no pod has been bound for `quiet` seconds.
    """
    random, api = Random(seed), plane.api
    api.create_all([namespace(keys.HOLDER_NAMESPACE), RUNTIME_CLASS | {"handler": "nvidia"}])
    with ExitStack() as stack:
        kubelets = [stack.enter_context(_node(plane, index, random)) for index in range(nodes)]
        scheduler = Scheduler(plane, "--leader-elect=false")
        start_webhook(plane, ["moorage"])
        for kubelet in kubelets:
            kubelet.wait_until_ready()
            kubelet.keep_exporting()
        scheduler.wait_until(scheduler.ready)

        jobs = (_random_job(random, f"p{index}") for index in count())
        passed = _come_and_go(api, random, jobs, kubelets, pods)
        staying = list(islice(jobs, 6 * nodes))
        for job in staying:
            _create(api, job)
        bound = _settle(api, quiet)
        for process in (scheduler, *(kubelet.kubelet for kubelet in kubelets)):
            process.check_running()
        scheduler.terminate()

        admitted = _kinds([each for job in passed + staying for each in job], kubelets)
        refusals = [refusal for kubelet in kubelets for refusal in kubelet.refusals()]
        waiting = [job for job in staying if job[-1]["metadata"]["name"] not in bound]
        oracle = _Oracle(api)
        needless = [job[-1]["metadata"]["name"] for job in waiting if oracle.admits(job)]
        torn = sum(kubelet.torn_exports for kubelet in kubelets)
        return Outcome(admitted, refusals, torn, len(waiting), needless)


def _node(plane: ControlPlane, index: int, random: Random) -> RealNode:
    layout = random_layout(random, fingerprint=index % 3 != 2, export_delay=EXPORT_DELAY)
    layout = replace(layout, policy=STRICT[index % 2], scope="pod" if index % 4 in (1, 2) else "container")
    layout.zones[0].reserved["cpu"] = 1  # a static CPU manager needs one
    node = RealNode(
        plane,
        f"n{index}",
        layout,
        settings=FEW_WRITES,
        on_start=lambda container: _report_card(plane.api, container),
    )
    for plugin in node.plugins:
        _export_in_allocate(node, plugin)
    return node


def _report_card(api: Api, container: Container) -> None:
    """Does a holder's work, since no container runs."""
    if container.namespace == keys.HOLDER_NAMESPACE:
        with suppress(Refused):  # it may have been deleted
            api.patch(
                "pods",
                container.pod,
                device_patch(container.env["NVIDIA_VISIBLE_DEVICES"], None),
                container.namespace,
            )


def _export_in_allocate(node: RealNode, plugin: DevicePlugin) -> None:
    allocate = plugin.allocate

    def export_first(ids: list[str]) -> Json:
        node.make_next_export()
        return allocate(ids)

    plugin.allocate = export_first


def _random_job(random: Random, name: str) -> Job:
    chance = random.random()
    if chance < 0.1:
        share = {keys.GPU_FRACTION: "0.6"}  # so that each needs a card of its own
        sharers = [gang_pod(name, f"{name}-{index}", 0, share) for index in range(random.choice((1, 1, 2)))]
        size = {"cpu": random.choice(("2", "500m")), "memory": "1Gi"}
        return [*sharers, gang_pod(name, f"{name}-whole", 2, resources=size)]
    if chance < 0.2:
        cpus = {"cpu": str(random.choice((9, 13, 17, 20))), "memory": random.choice(("4Gi", "36Gi"))}
        return [random.choice((pod(name, resources=cpus), pod(name, random.choice((3, 5)))))]
    # Many random pods fit on no node, so most are the smaller of two.
    return [min((random_pod(random, name) for _ in range(1 + (chance < 0.8))), key=_size)]


def _size(each: Json) -> tuple[int, int]:
    request = pod_request(each).nanos
    return request.get(GPU, 0), request["cpu"]


def _create(api: Api, job: Job) -> None:
    if len(job) > 1:
        group = job[0]["metadata"]["name"].partition("-")[0]
        api.create(manifest(VOLCANO, "PodGroup", group, minMember=len(job)))
    api.create_all(job)


def _come_and_go(
    api: Api, random: Random, jobs: Iterator[Job], kubelets: list[RealNode], pods: int
) -> list[Job]:
    """Creates jobs in waves and deletes each later, one in three with no warning. Returns those jobs."""
    waves: list[list[Job]] = []
    endings: dict[int, list[Job]] = defaultdict(list)
    while (is_short := sum(len(kubelet.admitted()) for kubelet in kubelets) < pods) or endings:
        began, wave = time.monotonic(), len(waves)
        waves.append(list(islice(jobs, max(len(kubelets) * 3 // 4, 3) if is_short else 0)))
        for job in waves[wave]:
            _create(api, job)
            endings[wave + random.randint(1, LONGEST_LIFE)].append(job)
        for job in endings.pop(wave, ()):
            grace = random.choice((0, None, None))
            for each in job:
                api.delete("pods", each["metadata"]["name"], grace=grace)
        for job in waves[wave - MOST_BEHIND] if wave >= MOST_BEHIND else ():
            _wait_for_an_answer(api, job[-1]["metadata"]["name"], began + 5 * WAVE_PERIOD)
        time.sleep(max(0, began + WAVE_PERIOD - time.monotonic()))
    return [job for wave in waves for job in wave]


def _wait_for_an_answer(api: Api, name: str, deadline: float) -> None:
    """Waits until the pod is gone, has reached a kubelet, or is told to wait."""
    while time.monotonic() < deadline and (found := api.find("pods", name)):
        status = found["status"]
        if "startTime" in status or (status.get("conditions") and "nodeName" not in found["spec"]):
            return
        time.sleep(0.2)


def _settle(api: Api, quiet: float) -> set[str]:
    """Returns the names of the bound pods, once no bind or phase has changed for `quiet` seconds."""
    bound: dict[str, str] = {}
    since = time.monotonic()
    while time.monotonic() < since + quiet:
        pods = api.items("pods", fieldSelector="spec.nodeName!=")
        if (phases := {each["metadata"]["name"]: each["status"]["phase"] for each in pods}) != bound:
            bound, since = phases, time.monotonic()
        time.sleep(0.5)
    return set(bound)


def _kinds(pods: list[Json], kubelets: Sequence[RealNode]) -> dict[str, int]:
    """Counts the pods that a kubelet has admitted."""
    node_of = {name: kubelet for kubelet in kubelets for name in kubelet.admitted()}
    admitted = [each for each in pods if each["metadata"]["name"] in node_of]

    def is_wide(each: Json) -> bool:
        zones = node_of[each["metadata"]["name"]].layout.zones
        return any(
            float(container["resources"]["limits"].get(name, "0").replace("m", "e-3"))
            > max(int(zone.capacity[name]) for zone in zones)
            for container in each["spec"]["containers"]
            for name in ("cpu", GPU)
        )

    return {
        "in all": len(admitted),
        "with init containers or sidecars": sum(
            bool(each["spec"].get("initContainers")) for each in admitted
        ),
        "wider than a zone": sum(map(is_wide, admitted)),
        "in gangs with sharers": sum("-" in each["metadata"]["name"] for each in admitted),
    }


class _Oracle:
    """Asks the kubelets themselves, by binding copies of a job's pods. A holder stands in for a sharer."""

    def __init__(self, api: Api) -> None:
        self._api, self._serial = api, count()
        self._nodes = {node["metadata"]["name"]: node["status"]["allocatable"] for node in api.items("nodes")}

    def admits(self, job: Job) -> bool:
        holders = [pod("holder", 1) for _ in job[:-1]]
        return self._admits_in_turn(job[-1:]) and (not holders or self._admits_in_turn([*holders, job[-1]]))

    def _admits_in_turn(self, pods: list[Json]) -> bool:
        spec = pods[0]["spec"]
        containers = (*spec.get("initContainers", ()), *spec["containers"])
        asked = {name for container in containers for name in container["resources"]["limits"]}
        for node, allocatable in self._nodes.items():
            if any(allocatable.get(name, "0") == "0" for name in asked):
                continue  # a kubelet does not check a device that it has never heard of
            name = f"copy-{next(self._serial)}"
            self._api.create(pod(name) | {"spec": spec | {"nodeName": node}})
            fits = self._verdict(name) and (len(pods) == 1 or self._admits_in_turn(pods[1:]))
            self._api.delete("pods", name, grace=0)
            if fits:
                return True
        return False

    def _verdict(self, name: str) -> bool:
        eventually(lambda: "startTime" in self._api.get("pods", name)["status"])
        return bool(self._api.get("pods", name)["status"]["phase"] != "Failed")
