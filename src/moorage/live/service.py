"""The scheduler process: probes and metrics over HTTP, signals, leader terms and shutdown."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from moorage.kube.client import Client
from moorage.kube.config import ClusterConfig
from moorage.live.driver import Options
from moorage.live.election import Election, ElectionConfig
from moorage.live.metrics.activity import Activity
from moorage.live.probes import Probes
from moorage.live.term import LeaderTerm
from moorage.serving import listening, stop_signal


@dataclass(frozen=True, slots=True)
class ServiceConfig:
    host: str
    port: int
    election_config: ElectionConfig | None = None
    qps: float | None = None
    burst: int = 1
    stuck_after: float = 120.0


async def serve(cluster: ClusterConfig, options: Options, service: ServiceConfig) -> None:
    """Schedule until SIGTERM or SIGINT. A leader that loses its Lease drops its state and stands by."""
    stop = stop_signal()
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    activity = Activity(registry)
    routes = _Routes(registry)
    server = listening(routes.app, service.host, service.port)
    async with server, _election(cluster, service.election_config) as election:
        while not stop.is_set():
            async with Client(cluster, qps=service.qps, burst=service.burst) as client:
                term = LeaderTerm(client, options, election)
                term.driver.observers.append(activity)
                routes.probes = Probes(term.driver, election, service.stuck_after)
                registry.register(term.state)
                if gc.get_freeze_count():
                    gc.unfreeze()  # or the previous term's cache would never be freed
                    gc.collect()
                await term.run(stop)
                registry.unregister(term.state)


@asynccontextmanager
async def _election(cluster: ClusterConfig, config: ElectionConfig | None) -> AsyncIterator[Election | None]:
    if config is None:
        yield None
        return
    # A client of its own, so that the Lease never waits behind binds or a rate limit.
    async with Client(cluster, retry_for=0) as client, asyncio.TaskGroup() as tasks:
        election = Election(client, config)
        following = tasks.create_task(election.watcher.run())
        try:
            yield election
        finally:
            await election.release()
            following.cancel()


class _Routes:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.probes: Probes | None = None
        self._registry = registry
        self.app = web.Application()
        handlers = {"/healthz": self._healthz, "/readyz": self._readyz, "/metrics": self._metrics}
        self.app.add_routes([web.get(path, handler) for path, handler in handlers.items()])

    async def _healthz(self, _: web.Request) -> web.Response:
        return _probe_response(self.probes.unhealthy() if self.probes else [])

    async def _readyz(self, _: web.Request) -> web.Response:
        return _probe_response(self.probes.unready() if self.probes else ["starting"])

    async def _metrics(self, _: web.Request) -> web.Response:
        texts = []
        for family in self._registry.collect():
            texts.append(generate_latest(_Family(family)))
            await asyncio.sleep(0)  # formatting hundreds of queues in one go would delay scheduling
        return web.Response(body=b"".join(texts), headers={"Content-Type": CONTENT_TYPE_LATEST})


@dataclass(frozen=True, slots=True)
class _Family(Collector):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


def _probe_response(failures: list[str]) -> web.Response:
    return web.Response(text="\n".join(failures or ["ok"]) + "\n", status=503 if failures else 200)
