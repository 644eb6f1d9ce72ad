"""One contender against one backlog, on a fresh control plane.

For profiling, run one alone: `python -m bench.support.race moorage --nodes 1000 --pods 2000`.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, fields

import psutil
import uvloop

from bench.support.backlog import NAMESPACE, SCHEDULER_NAME, ZONES, Backlog, node_name, pod_name
from bench.support.bare_claims import allocate_and_bind, await_claims, check_devices
from bench.support.observer import Binds, await_events, watch_binds
from moorage.kube.client import METADATA_ONLY, Client
from moorage.kube.config import load_config
from moorage.kube.resource import NODES, PODS, Resource
from moorage.live.binder import IN_FLIGHT
from moorage.sandbox.api import Json
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.processes import Process
from moorage.sandbox.scheduler import Scheduler

MOORAGE, KUBE_SCHEDULER, BARE_BINDS = "moorage", "kube-scheduler", "bare-binds"
GROUPS = Resource("scheduling.volcano.sh/v1beta1", "podgroups")
LONE_PODS = 41
QUIET_SECONDS = 0.1


@dataclass
class Result:
    rate: float = 0
    """Pods per second, from the first bind to the last."""
    cpu_seconds: float = 0
    """The contender's CPU time, from its start until its Events have arrived."""
    server_cpu_seconds: float = 0
    """The CPU time of the API server and etcd until the last bind, printed for profiling."""
    peak_mebibytes: float = 0
    events: int = 0
    events_seconds: float = 0
    """From the first bind until the last Event."""
    lone_pod_milliseconds: float = 0


def race(contender: str, backlog: Backlog, lone_pods: bool = False) -> Result:
    if contender == MOORAGE:  # as in the container image, kernels are compiled beforehand
        subprocess.run(
            [sys.executable, "-c", "from moorage.engine.warmup import warm_up; warm_up()"], check=True
        )
    with ControlPlane() as plane:
        result = uvloop.run(_race(plane, contender, backlog, lone_pods))
        _audit(plane, backlog)
        if backlog.claims:
            check_devices(plane.api)
    return result


async def _race(plane: ControlPlane, contender: str, backlog: Backlog, lone_pods: bool) -> Result:
    result = Result()
    async with Client(load_config(plane.kubeconfig), timeout=120) as client:
        await post_all(client, ((NODES.path(), node) for node in backlog.node_manifests()))
        await post_all(client, ((GROUPS.path(NAMESPACE), group) for group in backlog.group_manifests()))
        plane.api.create_all(backlog.device_manifests())
        await post_all(client, ((PODS.path(NAMESPACE), backlog.pod_manifest(i)) for i in range(backlog.pods)))
        claims = await_claims(plane, backlog) if backlog.claims else []
        server_before = cpu_seconds(plane.api_server, plane.etcd)
        async with watch_binds(client) as binds, asyncio.TaskGroup() as tasks:
            process = start_contender(plane, contender)
            if process:
                background = tasks.create_task(_monitor(process, result))
            else:
                tasks.create_task(
                    allocate_and_bind(client, backlog, claims) if claims else _bind_all(client, backlog)
                )
            first = await binds.time_of(1)
            seen_at_first = binds.seen
            result.rate = (backlog.pods - seen_at_first) / (await binds.time_of(backlog.pods) - first)
            result.server_cpu_seconds = cpu_seconds(plane.api_server, plane.etcd) - server_before
            if process:
                result.events, last_event = await await_events(client, backlog.pods)
                result.events_seconds, result.cpu_seconds = last_event - first, cpu_seconds(process)
                if lone_pods:
                    more = map(backlog.pod_manifest, range(backlog.pods, backlog.pods + LONE_PODS))
                    times = await lone_pod_seconds(client, binds, more)
                    result.lone_pod_milliseconds = 1000 * statistics.median(times)
                background.cancel()
    return result


def start_contender(plane: ControlPlane, contender: str) -> Process | None:
    if contender == MOORAGE:
        return Scheduler(plane, f"--scheduler-name={SCHEDULER_NAME}")
    return plane.start_kube_scheduler(SCHEDULER_NAME) if contender == KUBE_SCHEDULER else None


async def _monitor(process: Process, result: Result) -> None:
    """Samples the process's memory, and ends the race if the process dies."""
    handle = psutil.Process(process.pid)
    while True:
        process.check_running()
        result.peak_mebibytes = max(result.peak_mebibytes, handle.memory_info().rss / 2**20)
        await asyncio.sleep(0.1)


async def _bind_all(client: Client, backlog: Backlog) -> None:
    def binding(index: int) -> tuple[str, Json]:
        body = {"metadata": {"name": pod_name(index)}, "target": {"name": node_name(index % backlog.nodes)}}
        return PODS.path(NAMESPACE, pod_name(index), "binding"), body

    await post_all(client, map(binding, range(backlog.pods)))


async def post_all(client: Client, requests: Iterable[tuple[str, Json]]) -> None:
    remaining = iter(requests)

    async def post() -> None:
        for path, body in remaining:
            await client.post_once(path, body, timeout=120)

    await asyncio.gather(*(post() for _ in range(IN_FLIGHT)))


async def lone_pod_seconds(client: Client, binds: Binds, pods: Iterable[Json]) -> list[float]:
    """For each pod in turn, the time from sending it to seeing it bound."""
    times = []
    for pod in pods:
        await asyncio.sleep(QUIET_SECONDS)
        sent, bound = time.monotonic(), binds.seen
        await client.request("POST", PODS.path(NAMESPACE), pod, accept=METADATA_ONLY)
        times.append(await binds.time_of(bound + 1) - sent)
    return times


def cpu_seconds(*processes: Process) -> float:
    times = [psutil.Process(process.pid).cpu_times() for process in processes]
    return float(sum(spent.user + spent.system for spent in times))


def _audit(plane: ControlPlane, backlog: Backlog) -> None:
    """Raises unless every pod was bound within the placement rules, or the rate would mean nothing."""
    if waiting := plane.api.items("pods", fieldSelector="spec.nodeName=", resourceVersion="0"):
        raise RuntimeError(f"{len(waiting)} pods were never bound")
    if backlog.environment_bytes:  # a gigabyte to read, for the same placements as with thin pods
        return
    pods = plane.api.items("pods", resourceVersion="0")
    placements = [(pod["metadata"].get("labels", {}).get("app"), pod["spec"]["nodeName"]) for pod in pods]
    if max(Counter(node for _, node in placements).values()) > 8:
        raise RuntimeError("a node has more pods than GPUs")
    if backlog.spread:
        in_zone = Counter((app, int(node.removeprefix("node-")) % ZONES) for app, node in placements)
        counts = [[in_zone[app, zone] for zone in range(ZONES)] for app in {app for app, _ in placements}]
        if len(set(placements)) < len(placements) or any(max(app) - min(app) > 1 for app in counts):
            raise RuntimeError("anti-affinity or spread was broken")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.support.race", description=__doc__)
    parser.add_argument("contender", choices=(MOORAGE, KUBE_SCHEDULER, BARE_BINDS))
    parser.add_argument("--lone-pods", action="store_true", help="also time create to bound")
    parser.add_argument("--spread", action="store_true", help="hostname anti-affinity and zone spread")
    parser.add_argument("--claims", action="store_true", help="GPUs by DRA, from a claim template")
    for size in fields(Backlog):
        if size.type is int:
            parser.add_argument(f"--{size.name.replace('_', '-')}", type=int, default=size.default)
    sizes = vars(parser.parse_args())
    print(race(sizes.pop("contender"), lone_pods=sizes.pop("lone_pods"), backlog=Backlog(**sizes)))
