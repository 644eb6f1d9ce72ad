"""A real API server: 5,000 full nodes, 40,000 running pods, 200 queues and 50,000 pods that cannot run."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from itertools import count, islice

import uvloop

from bench.figures import Figure, Options
from bench.support.backlog import NAMESPACE, SCHEDULER_NAME, Backlog, node_name
from bench.support.observer import watch_binds
from bench.support.race import LONE_PODS, cpu_seconds, lone_pod_seconds, post_all
from moorage.engine.warmup import warm_up
from moorage.kube.client import Client
from moorage.kube.config import load_config
from moorage.kube.resource import NODES, PODS, Resource
from moorage.model.settings import Settings
from moorage.sandbox.api import Json
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.processes import Process
from moorage.sandbox.scheduler import Scheduler

QUEUES = Resource("scheduling.volcano.sh/v1beta1", "queues")
QUEUE_COUNT = 200
PODS_PER_ROUND = 5
SETTLED, PATIENCE, IDLE_SECONDS = 0.05, 500.0, 20.0
# By then every queue's hold is due, and the scheduler has begun to retry all that waits.
TIMERS_DUE = Settings().hold_after + 10


def measure(options: Options) -> Iterator[Figure]:
    warm_up()
    with ControlPlane() as plane:
        yield from uvloop.run(_measure(plane, round(5_000 * options.scale)))


async def _measure(plane: ControlPlane, nodes: int) -> list[Figure]:
    backlog, running = Backlog(nodes), 8 * nodes
    fitting = (_pod(backlog, index, gpu=False) for index in count(18 * nodes))
    async with Client(load_config(plane.kubeconfig), timeout=120) as client:
        await post_all(client, ((NODES.path(), node) for node in backlog.node_manifests()))
        await post_all(client, ((QUEUES.path(), _queue(number)) for number in range(QUEUE_COUNT)))
        pods = (_pod(backlog, i, node=node_name(i // 8) if i < running else None) for i in range(18 * nodes))
        await post_all(client, ((PODS.path(NAMESPACE), pod) for pod in pods))
        async with watch_binds(client) as binds:
            await binds.time_of(running)
            scheduler = Scheduler(plane, f"--scheduler-name={SCHEDULER_NAME}")
            scheduler.wait_until(scheduler.ready)
            (first,) = await lone_pod_seconds(client, binds, islice(fitting, 1))
            began, elapsed = time.monotonic(), 0.0
            busy = await lone_pod_seconds(client, binds, islice(fitting, LONE_PODS))
            while (await _cpu_load(scheduler, 3) > SETTLED or elapsed < TIMERS_DUE) and elapsed < PATIENCE:
                busy += await lone_pod_seconds(client, binds, islice(fitting, PODS_PER_ROUND))
                elapsed = time.monotonic() - began
            idle = await _cpu_load(scheduler, IDLE_SECONDS)
            quiet = await lone_pod_seconds(client, binds, islice(fitting, LONE_PODS))
    return [
        Figure("the first pod that fits, during the first pass", 1000 * first, "ms", at_most=100),
        Figure("writing why the others wait, making holds and retrying them", elapsed, "s"),
        Figure("pods that fit, meanwhile", len(busy)),
        Figure("a pod that fits, meanwhile, median", 1000 * statistics.median(busy), "ms", at_most=100),
        Figure("a pod that fits, meanwhile, worst", 1000 * max(busy), "ms", at_most=100),
        Figure("a pod that fits, afterwards, median", 1000 * statistics.median(quiet), "ms"),
        Figure("a pod that fits, afterwards, worst", 1000 * max(quiet), "ms", at_most=100),
        Figure("idle", 100 * idle, "% of a core", at_most=2),
    ]


async def _cpu_load(process: Process, seconds: float) -> float:
    before = cpu_seconds(process)
    await asyncio.sleep(seconds)
    return (cpu_seconds(process) - before) / seconds


def _queue(number: int) -> Json:
    return {"apiVersion": QUEUES.api_version, "kind": "Queue", "metadata": {"name": f"q{number}"}, "spec": {}}


def _pod(backlog: Backlog, index: int, *, node: str | None = None, gpu: bool = True) -> Json:
    pod = backlog.pod_manifest(index)
    pod["metadata"]["annotations"] = {"scheduling.volcano.sh/queue-name": f"q{index // 40 % QUEUE_COUNT}"}
    if node:
        pod["spec"]["nodeName"] = node
    if not gpu:
        pod["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "1"}}
    return pod
