"""A real API server with 1,000 full nodes, where every start needs an eviction, against kube-scheduler."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import uvloop

from bench.figures import Figure, Options
from bench.support.backlog import GPUS, NAMESPACE, Backlog, node_name
from bench.support.race import KUBE_SCHEDULER, MOORAGE, cpu_seconds, post_all, start_contender
from moorage.engine.warmup import warm_up
from moorage.kube.client import Client
from moorage.kube.config import load_config
from moorage.kube.listing import Change
from moorage.kube.resource import NODES, PODS, Resource
from moorage.kube.watch import Watcher
from moorage.objects.wire.meta import Object
from moorage.sandbox.api import Json
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.processes import Process

PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "priorityclasses")
URGENT = "urgent"
SETTLE_SECONDS, PATIENCE = 2.0, 300.0


class _Result(NamedTuple):
    rate: float
    victims: int
    cpu_milliseconds: float  # for each start
    server_cpu_milliseconds: float


def measure(options: Options) -> Iterator[Figure]:
    warm_up()
    nodes, starts = round(1_000 * options.scale), round(500 * options.scale)
    results = []
    for name, contender in (("kube-scheduler", KUBE_SCHEDULER), ("Moorage", MOORAGE)):
        with ControlPlane() as plane:
            results.append(result := uvloop.run(_race(plane, contender, nodes, starts)))
        yield Figure(name, result.rate, "starts/s")
        yield Figure(f"{name}, victims", result.victims, at_most=starts if contender == MOORAGE else None)
        yield Figure(f"{name}, CPU for each start", result.cpu_milliseconds, "ms")
        yield Figure(f"{name}, the servers' CPU for each start", result.server_cpu_milliseconds, "ms")
    peer, ours = results
    yield Figure("Moorage over kube-scheduler", ours.rate / peer.rate, "x", at_least=3)


async def _race(plane: ControlPlane, contender: str, nodes: int, starts: int) -> _Result:
    """Time a running scheduler from the creation of the first urgent pod until the last is bound."""
    backlog, running, servers = Backlog(nodes), GPUS * nodes, (plane.api_server, plane.etcd)
    bound: set[str] = set()

    def note(changes: list[Change[Object]]) -> None:
        bound.update(change.identity.name for change in changes)

    async def until_bound(process: Process, count: int) -> None:
        async with asyncio.timeout(PATIENCE):
            while len(bound) < count:
                process.check_running()
                await asyncio.sleep(0.01)

    async with Client(load_config(plane.kubeconfig), timeout=120) as client, asyncio.TaskGroup() as tasks:
        await client.create(PRIORITY_CLASSES.path(), {"metadata": {"name": URGENT}, "value": 1000})
        await post_all(client, ((NODES.path(), node) for node in backlog.node_manifests()))
        await post_all(client, ((PODS.path(NAMESPACE), _running(backlog, i)) for i in range(running)))
        selectors = {"fieldSelector": "spec.nodeName!=", "labelSelector": URGENT}
        watching = tasks.create_task(
            Watcher(client, PODS, Object, note, selectors=selectors, metadata_only=True).run()
        )
        process = start_contender(plane, contender)
        assert process
        first, *rest = (_urgent(backlog, running + index) for index in range(starts + 1))
        await client.create(PODS.path(NAMESPACE), first)  # once it is bound, the scheduler has started
        await until_bound(process, 1)
        await asyncio.sleep(SETTLE_SECONDS)
        began, cpu, server_cpu = time.monotonic(), cpu_seconds(process), cpu_seconds(*servers)
        await post_all(client, ((PODS.path(NAMESPACE), pod) for pod in rest))
        await until_bound(process, starts + 1)
        seconds = time.monotonic() - began
        cpu, server_cpu = cpu_seconds(process) - cpu, cpu_seconds(*servers) - server_cpu
        watching.cancel()
    placed = Counter(pod["spec"]["nodeName"] for pod in plane.api.items("pods", resourceVersion="0"))
    if max(placed.values()) > GPUS:
        raise RuntimeError("a node has more pods than GPUs")
    victims = running + starts - placed.total()
    return _Result(starts / seconds, victims, 1000 * cpu / starts, 1000 * server_cpu / starts)


def _running(backlog: Backlog, index: int) -> Json:
    """With no grace period, the API server removes an evicted pod at once, and no kubelet is needed."""
    pod = backlog.pod_manifest(index)
    pod["metadata"]["annotations"] = {"volcano.sh/preemptable": "true"}
    pod["spec"] |= {"nodeName": node_name(index // GPUS), "terminationGracePeriodSeconds": 0}
    return pod


def _urgent(backlog: Backlog, index: int) -> Json:
    pod = backlog.pod_manifest(index)
    pod["metadata"]["labels"] = {URGENT: "true"}
    pod["spec"]["priorityClassName"] = URGENT
    return pod
