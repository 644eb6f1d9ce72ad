"""How soon a new process decides: with an empty cache of kernels, and on a large cluster."""

import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import uvloop

from bench.figures import Figure, Options
from bench.support.backlog import NAMESPACE, SCHEDULER_NAME, SHAPES, Backlog, pod_name
from bench.support.observer import watch_binds
from bench.support.race import cpu_seconds, post_all
from moorage.engine.warmup import warm_up
from moorage.kube.client import METADATA_LIST, Client
from moorage.kube.config import load_config
from moorage.kube.resource import NODES, PODS
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.processes import Process
from moorage.sandbox.scheduler import MOORAGE, Scheduler

ROUNDS = 5
FIRST_RUN_SECONDS = 3
SETTLE_SECONDS = 1.0
TRACE = Path(__file__).parent.parent / "examples" / "trace"


def measure(options: Options) -> Iterator[Figure]:
    warm_up()
    yield from _first_simulations()
    with ControlPlane() as plane:
        backlog = Backlog(round(5_000 * options.scale), round(10_000 * options.scale))
        yield from uvloop.run(_first_binds(plane, backlog))


def _first_simulations() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        nodes, pods = Path(name, "nodes.csv"), Path(name, "pods.csv")
        nodes.write_text(
            "sn,cpu_milli,memory_mib,gpu\n" + "".join(f"n{i},96000,786432,8\n" for i in range(500))
        )
        pods.write_text(
            "name,cpu_milli,memory_mib,num_gpu\n"
            + "".join(
                f"p{i},{1000 * cpus},{1024 * gibibytes},1\n" for i, (cpus, gibibytes) in enumerate(SHAPES)
            )
        )
        yield from _simulate_twice("40 pods on 500 nodes", Path(name), FIRST_RUN_SECONDS)
    yield from _simulate_twice("the example trace", TRACE, None)


def _simulate_twice(name: str, trace: Path, target: float | None) -> Iterator[Figure]:
    """Replay a trace from start to exit, with the filled cache and with an empty one."""
    with tempfile.TemporaryDirectory() as folder:
        warm_seconds, warm_runs = _simulate(trace, Path(folder, "warm.csv"), {})
        cold_seconds, cold_runs = _simulate(trace, Path(folder, "cold.csv"), {"NUMBA_CACHE_DIR": folder})
    yield Figure(f"simulate, {name}", warm_seconds, "s")
    yield Figure(f"simulate, {name}, after an install", cold_seconds, "s", at_most=target)
    yield Figure(f"simulate, {name}, runs that differ", len(warm_runs ^ cold_runs), at_most=0)


def _simulate(trace: Path, runs: Path, variables: dict[str, str]) -> tuple[float, set[str]]:
    flags = [f"--nodes={trace}/nodes.csv", f"--pods={trace}/pods.csv", f"--runs={runs}"]
    began = time.monotonic()
    subprocess.run(
        [*MOORAGE, "simulate", *flags], env=os.environ | variables, check=True, capture_output=True
    )
    return time.monotonic() - began, set(runs.read_text().splitlines())


async def _first_binds(plane: ControlPlane, backlog: Backlog) -> list[Figure]:
    """Start the contenders in turn on one cluster. Each is killed at its first bind."""

    def moorage(**variables: str) -> Process:
        flags = f"--scheduler-name={SCHEDULER_NAME}", "--leader-elect=false"
        return Scheduler(plane, *flags, env=variables)

    async with Client(load_config(plane.kubeconfig), timeout=120) as client:
        await post_all(client, ((NODES.path(), node) for node in backlog.node_manifests()))
        ours, peers = [], []
        for _ in range(ROUNDS):
            ours.append(await _first_bind(client, backlog, moorage))
            peers.append(
                await _first_bind(client, backlog, lambda: plane.start_kube_scheduler(SCHEDULER_NAME))
            )
        with tempfile.TemporaryDirectory() as empty:
            cold, _ = await _first_bind(client, backlog, lambda: moorage(NUMBA_CACHE_DIR=empty))
    (seconds, cpu), (peer_seconds, peer_cpu) = (
        map(statistics.median, zip(*each, strict=True)) for each in (ours, peers)
    )
    return [
        Figure("kube-scheduler, start to first bind", peer_seconds, "s"),
        Figure("kube-scheduler, CPU until then", peer_cpu, "s"),
        Figure("Moorage, start to first bind", seconds, "s"),
        Figure("Moorage, CPU until then", cpu, "s"),
        Figure("Moorage over kube-scheduler", seconds / peer_seconds, "x", at_most=1.5),
        Figure("the first run after an install, start to first bind", cold, "s", at_most=FIRST_RUN_SECONDS),
    ]


async def _first_bind(client: Client, backlog: Backlog, start: Callable[[], Process]) -> tuple[float, float]:
    """Return the seconds and the CPU time from the start to a bind. The whole backlog waits at the start."""
    bound = {"fieldSelector": "spec.nodeName!=", "gracePeriodSeconds": 0}
    await client.request("DELETE", PODS.path(NAMESPACE), params=bound, accept=METADATA_LIST)
    listed = msgspec.json.decode(await client.request("GET", PODS.path(NAMESPACE), accept=METADATA_LIST))
    waiting = {pod["metadata"]["name"] for pod in listed["items"] or ()}
    missing = (index for index in range(backlog.pods) if pod_name(index) not in waiting)
    await post_all(client, ((PODS.path(NAMESPACE), backlog.pod_manifest(index)) for index in missing))
    await asyncio.sleep(SETTLE_SECONDS)
    async with watch_binds(client) as binds:
        began, process = time.monotonic(), start()
        try:
            result = await binds.time_of(1) - began, cpu_seconds(process)
        finally:
            process.kill()
    await asyncio.sleep(SETTLE_SECONDS)  # binds that were under way arrive
    return result
