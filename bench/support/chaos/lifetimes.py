"""The scheduler's memory over many pod lifetimes: `python -m bench.support.chaos.lifetimes PODS`.

Everything of `moorage run` but its HTTP client runs in this process, against a fake that plays the API
server and the kubelets and keeps only live objects. A real API server would take far longer.
"""

import asyncio
import gc
import random
import ssl
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
import uvloop
from prometheus_client import CollectorRegistry, ProcessCollector

from bench.support.chaos.audit import CARD_COUNT, CARD_MEMORY, Json, name_of
from bench.support.chaos.tenants import PREEMPTIBLE
from moorage.kube.client import Client, Params
from moorage.kube.config import ClusterConfig
from moorage.kube.credentials import FixedToken
from moorage.live.driver import Options
from moorage.live.gpu_binding.kai import GpuBindingConfig
from moorage.live.metrics.activity import Activity
from moorage.live.term import LeaderTerm
from moorage.model.format import format_time
from moorage.objects.writes.cards import HolderSpec
from tests.support.cluster import node, pod
from tests.support.live import VOLCANO, gang, manifest

NODES = 60
WAVE = 500  # pods
SAMPLES = 10
_PATHS = {
    "Pod": "/api/v1/pods",
    "Node": "/api/v1/nodes",
    "PodGroup": f"/apis/{VOLCANO}/podgroups",
    "Reservation": f"/apis/{VOLCANO}/reservations",
}


class _RefusingToken(FixedToken):
    """Fails any request that the fake does not handle: a real request needs a token to connect."""

    async def token(self) -> str | None:
        raise NotImplementedError("the stand-in must answer this kind of request too")


class FakeApiServer(Client):
    def __init__(self) -> None:
        super().__init__(
            ClusterConfig("https://127.0.0.1", "default", ssl.create_default_context(), _RefusingToken(None))
        )
        self.objects: dict[tuple[str, str], Json] = {}
        self.binds = self.evictions = 0
        self._version = 0
        self._watch_events: dict[str, asyncio.Queue[bytes]] = defaultdict(asyncio.Queue)

    def create_object(self, new: Json) -> None:
        stamps = {"uid": f"uid-{self._version}", "creationTimestamp": format_time(time.time())}
        new["metadata"] |= stamps | ({} if new["kind"] == "Node" else {"namespace": "default"})
        self.objects[new["kind"], name_of(new)] = new
        self._publish("ADDED", new)

    def delete_object(self, kind: str, name: str) -> None:
        if gone := self.objects.pop((kind, name), None):
            self._publish("DELETED", gone)

    async def post_once(self, path: str, body: object, timeout: float) -> None:
        await self.request("POST", path, body)

    async def request(self, method: str, path: str, body: Any = None, **_: Any) -> bytearray:
        await asyncio.sleep(0)
        if path.endswith("/binding") and (bound := self.objects.get(("Pod", name_of(body)))):
            bound["spec"]["nodeName"] = body["target"]["name"]
            bound["metadata"]["annotations"] = (
                bound["metadata"]["annotations"] | body["metadata"]["annotations"]
            )
            bound["status"] = {"phase": "Running", "startTime": format_time(time.time())}
            self.binds += 1
            self._publish("MODIFIED", bound)
        elif path.endswith("/eviction") and "dryRun" not in body["deleteOptions"]:
            self.evictions += 1
            self.delete_object("Pod", name_of(body))
        kept = body.get("status") if method == "PATCH" else None
        return bytearray(msgspec.json.encode({"metadata": {"resourceVersion": "1"}, "status": kept}))

    @asynccontextmanager
    async def stream(self, path: str, params: Params, **_: Any) -> AsyncIterator[AsyncIterator[bytes]]:
        async def chunks(events: asyncio.Queue[bytes]) -> AsyncIterator[bytes]:
            while True:
                yield b"".join([await events.get(), *(events.get_nowait() for _ in range(events.qsize()))])

        yield chunks(self._watch_events[path])

    def _publish(self, change: str, changed: Json) -> None:
        self._version += 1
        changed["metadata"]["resourceVersion"] = str(self._version)
        line = msgspec.json.encode({"type": change, "object": changed}) + b"\n"
        self._watch_events[_PATHS[changed["kind"]]].put_nowait(line)


def _wave(number: int, rng: random.Random) -> Iterator[Json]:
    """One wave's objects. No name or label comes twice, requests vary, and some pods never fit."""
    task = {"name": "worker", "replicas": 2, "template": {"spec": pod("", 1)["spec"]}}
    yield manifest(
        VOLCANO, "Reservation", f"r{number}", tasks=[task], owners=[{"object": {"name": "nobody"}}]
    )
    for index in range(WAVE // 10):
        name = f"w{number}-{index}"
        cpu = {"cpu": f"{rng.randint(1, 400) * 10}m"}
        yield from gang(name, 6, resources=cpu, annotations=PREEMPTIBLE, labels={"job": name})
        yield pod(f"{name}-shared", resources={CARD_MEMORY: str(rng.randint(1, 4096))})
        yield pod(f"{name}-huge", 16) if index % 10 == 0 else pod(f"{name}-plain", resources=cpu)
        yield from (pod(f"{name}-lone-{each}", 1, annotations=PREEMPTIBLE) for each in range(2))


async def _run_waves(server: FakeApiServer, term: LeaderTerm, pods: int) -> list[float]:
    registry, rng = CollectorRegistry(), random.Random(0)
    ProcessCollector(registry=registry)
    term.driver.observers.append(Activity(registry))
    await term.driver.informers.synced.wait()
    for index in range(NODES):
        indexed = {CARD_COUNT: "8", CARD_MEMORY: "131072"} if index < 4 else {}
        server.create_object(node(f"n{index}", 0 if indexed else 8, resources=indexed))
    waves, mebibytes = max(pods // WAVE, SAMPLES), []
    for number in range(1, waves + 1):
        expected = server.binds + WAVE - WAVE // 100
        for each in _wave(number, rng):
            server.create_object(each)
        await _until_bound(server, expected)
        for index in range(8):  # more whole nodes than are free
            server.create_object(pod(f"w{number}-urgent-{index}", 8, priority=1))
        await _until_bound(server, expected + 8)
        await term.driver.flush()
        for kind, name in [key for key in server.objects if key[0] != "Node"]:
            server.delete_object(kind, name)
        await asyncio.sleep(0.01)
        if number * SAMPLES // waves > len(mebibytes):
            gc.collect()
            mebibytes.append((registry.get_sample_value("process_resident_memory_bytes") or 0) / 2**20)
    return mebibytes


async def _until_bound(server: FakeApiServer, binds: int) -> None:
    async with asyncio.timeout(600):  # it runs at the lowest priority, beside the storm
        while server.binds < binds:
            await asyncio.sleep(0.005)


async def _measure(pods: int) -> dict[str, Any]:
    gpu_binding = GpuBindingConfig(HolderSpec("moorage", "", "", ""))
    options = Options(
        frozenset({"moorage"}), gpu_binding, "default/moorage-usage", bill_record="default/moorage-bill"
    )
    async with FakeApiServer() as server, asyncio.TaskGroup() as tasks:
        term, stop = LeaderTerm(server, options, None), asyncio.Event()
        tasks.create_task(term.run(stop))
        mebibytes = await _run_waves(server, term, pods)
        stop.set()
    return {"mebibytes": mebibytes, "binds": server.binds, "evictions": server.evictions}


if __name__ == "__main__":
    print(msgspec.json.encode(uvloop.run(_measure(int(sys.argv[1])))).decode())
