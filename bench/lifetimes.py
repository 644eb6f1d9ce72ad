"""The memory of `moorage run` over 200,000 pod lifetimes on a real API server. `make chaos` runs it."""

import random
from collections.abc import Iterator

import psutil
import uvloop

from bench.figures import Figure, Options
from bench.support.chaos.audit import CARD_COUNT, CARD_MEMORY, HOLDERS, Json
from bench.support.chaos.tenants import CLASSES, PREEMPTIBLE, RESERVATIONS, RESOURCES
from bench.support.race import post_all
from moorage.engine.warmup import warm_up
from moorage.kube.client import Client
from moorage.kube.config import load_config
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.devices import GPU_DRIVER
from moorage.sandbox.kubelet.background import Kubelets
from moorage.sandbox.scheduler import Scheduler
from moorage.sandbox.webhook import start_webhook
from tests.support.cluster import namespace, node, pod
from tests.support.live import VOLCANO, VOLCANO_GROUPS, gang, manifest
from tests.support.live_claims import CLAIM_CONTROLLER, dra_node, dra_object, from_template, template
from tests.support.sharing import sharer
from tests.support.waiting import eventually

WAVE = 2000  # pods that are bound
GANGS, GANG_SIZE, LONE, OF_EACH_DEVICE_KIND, URGENT, TOO_LARGE = 20, 16, 20, 16, 2, 5
NODES = 44  # of 8 GPUs: a wave leaves fewer whole nodes free than its urgent pods need
DELETED_AT_ONCE = 200  # all of them could outlast the API server's request timeout
SAMPLES = 10
MAX_GROWTH = 1.03
_AT_ONCE = {"terminationGracePeriodSeconds": 0}


def measure(options: Options) -> Iterator[Figure]:
    warm_up()
    with ControlPlane() as plane:
        yield from lifetimes(plane, max(round(200_000 * options.scale / WAVE), SAMPLES))


def lifetimes(plane: ControlPlane, waves: int) -> Iterator[Figure]:
    """Yields the scheduler's memory after each tenth of the waves, and its growth after the first fifth."""
    plane.api.create_all(_cluster())
    plane.start_controller_manager(CLAIM_CONTROLLER)
    start_webhook(plane, ["moorage"])
    rng, samples, evicted = random.Random(0), [], 0
    with Kubelets(plane.kubeconfig, pod_labels="!job"):  # running all pods would triple the time
        process, libraries = psutil.Process(Scheduler(plane).pid), 0
        for number in range(1, waves + 1):
            evicted += _run_wave(plane, f"w{number}", rng)
            if number * SAMPLES // waves > len(samples):
                memory = process.memory_info()
                libraries = max(libraries, memory.shared)  # the kernel may drop these pages, and hide growth
                samples.append((memory.rss - memory.shared + libraries) / 2**20)
                yield Figure(f"resident memory after {number * WAVE:,} lifetimes", samples[-1], "MiB")
    yield Figure("pods that were evicted", evicted, at_least=1)
    early, *later = samples[len(samples) // 5 - 1 :]
    yield Figure("the most, over that after a fifth", max(later, default=early) / early, at_most=MAX_GROWTH)


def _cluster() -> Iterator[Json]:
    yield namespace(HOLDERS)
    yield from CLASSES
    yield from (dra_object("DeviceClass", GPU_DRIVER), template("one"))
    yield from dra_node("dra", OF_EACH_DEVICE_KIND)
    yield from (node(f"n{index}") for index in range(NODES))
    for index in range(4):
        yield node(f"indexed{index}", 0, resources={CARD_COUNT: "8", CARD_MEMORY: "131072"})


def _run_wave(plane: ControlPlane, name: str, rng: random.Random) -> int:
    """Submits a wave, waits until all that fits is bound, and deletes it. Returns how many were evicted."""
    api = plane.api

    async def submit() -> None:
        async with Client(load_config(plane.kubeconfig)) as client:
            paths = {kind: api.path(resource, namespace="default") for kind, resource in RESOURCES.items()}
            await post_all(client, ((paths[each["kind"]], each) for each in _wave(name, rng)))

    def await_binds() -> None:
        some = f"{api.path('pods', namespace='default')}?fieldSelector=spec.nodeName=&limit={TOO_LARGE + 1}"
        eventually(lambda: len(api.request("GET", some)["items"]) == TOO_LARGE, 300)

    uvloop.run(submit())
    await_binds()
    api.create_all(
        pod(f"{name}-urgent-{i}", 8, priorityClassName="urgent", **_AT_ONCE) for i in range(URGENT)
    )
    await_binds()
    left, some = 0, f"{api.path('pods', namespace='default')}?limit={DELETED_AT_ONCE}"
    while deleted := api.request("DELETE", some)["items"]:
        left += len(deleted)
    for resource in (VOLCANO_GROUPS, RESERVATIONS):
        api.request("DELETE", api.path(resource, namespace="default"))
    return WAVE + TOO_LARGE - left


def _wave(wave: str, rng: random.Random) -> Iterator[Json]:
    """One wave's objects. No name or label comes twice, requests vary, and some pods never fit."""

    def options(job: str) -> Json:
        cpu = {"cpu": f"{rng.randint(1, 400)}m"}
        return {"resources": cpu, "labels": {"job": job}, "annotations": PREEMPTIBLE} | _AT_ONCE

    task = {"name": "worker", "replicas": 2, "template": {"spec": pod("", 1)["spec"]}}
    yield manifest(VOLCANO, "Reservation", wave, tasks=[task], owners=[{"object": {"name": "nobody"}}])
    for index in range(GANGS):
        yield from gang(f"{wave}-{index}", GANG_SIZE, **options(f"{wave}-{index}"))
    yield from (pod(f"{wave}-lone-{index}", 1, **options(wave)) for index in range(LONE))
    for index in range(OF_EACH_DEVICE_KIND):
        memory = {CARD_MEMORY: str(rng.randint(1, 4096))}
        yield pod(f"{wave}-indexed-{index}", resources=memory, **_AT_ONCE)
        yield sharer(f"{wave}-sharer-{index}", f"0.{rng.randint(10, 25)}", **_AT_ONCE)
        yield pod(f"{wave}-claim-{index}", **from_template("one"), **_AT_ONCE)
    rest = WAVE - GANGS * GANG_SIZE - LONE - 3 * OF_EACH_DEVICE_KIND - URGENT
    yield from (pod(f"{wave}-plain-{index}", **options(f"{wave}-plain-{index}")) for index in range(rest))
    yield from (pod(f"{wave}-huge-{index}", 16) for index in range(TOO_LARGE))
