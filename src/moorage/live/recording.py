"""Watches a cluster for `moorage record`. It only ever lists and watches."""

import asyncio
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from moorage.kube.client import Client
from moorage.kube.config import ClusterConfig
from moorage.kube.errors import KubeError
from moorage.live.informers import Informers
from moorage.live.paths import resource_of
from moorage.live.pod_history import PodHistory
from moorage.model.recording import RecordedNode, RecordedRun
from moorage.objects import kinds
from moorage.objects.catalog import Catalog
from moorage.serving import stop_signal

_WATCHED = (
    *(kinds.POD, kinds.NODE, kinds.NAMESPACE, kinds.PRIORITY_CLASS),
    *(kinds.DEVICE_CLASS, kinds.RESOURCE_SLICE, kinds.CLAIM_TEMPLATE, kinds.RESOURCE_CLAIM),
    *(kinds.KAI_QUEUE, *kinds.OWNER_KINDS, *kinds.POD_GROUPS, kinds.WORKLOAD),
)
_TICK = 0.25
_NODES_EVERY = 60.0
_RETRY_SECONDS = 2.0
_LONGEST_DRAIN = 5.0


class Sink(Protocol):
    def add_runs(self, runs: Sequence[RecordedRun]) -> None: ...

    def offer_nodes(self, nodes: Sequence[RecordedNode]) -> None: ...


async def record_cluster(
    config: ClusterConfig, sink: Sink, seconds: float | None, tell: Callable[[str], None]
) -> None:
    """Hand each pod to `sink` when it ends, and all the others after `seconds` or on a signal."""
    stop, loop = stop_signal(), asyncio.get_running_loop()
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        loop.add_signal_handler(signal.SIGHUP, stop.set)
    async with Client(config, retry_for=_RETRY_SECONDS) as client:
        recording = _Recording(client, sink, tell)
        watching = asyncio.create_task(recording.watch())
        watching.add_done_callback(lambda _: stop.set())
        try:
            await recording.follow(stop, seconds)
        finally:
            recording.finish()
            if not watching.cancel():
                watching.result()
            await asyncio.wait([watching])


class _Recording:
    def __init__(self, client: Client, sink: Sink, tell: Callable[[str], None]) -> None:
        self._client, self._sink, self._tell = client, sink, tell
        self._history = history = PodHistory(float(int(time.time())))
        self._informers = informers = Informers(client, Catalog(live=True), _WATCHED)
        self._pods = informers.watchers[kinds.POD]
        informers.on_events.append(lambda events: sink.add_runs(history.observe(events, time.time())))
        for kind, watcher in informers.watchers.items():
            watcher.report_error = partial(self._report, kind)

    async def watch(self) -> None:
        for kind in _WATCHED:
            if not kind.optional:  # a watch would try for ever, so a wrong address or role fails here
                await self._client.get(resource_of(kind).path(), {"limit": 1})
        await self._informers.run()

    async def follow(self, stop: asyncio.Event, seconds: float | None) -> None:
        while not self._informers.synced.is_set():
            if stop.is_set():
                return
            await asyncio.sleep(_TICK / 5)
        if seconds is not None:
            asyncio.get_running_loop().call_later(seconds, stop.set)
        self._tell(f"recording {self._client.config.server}; Ctrl-C ends it and keeps everything")
        nodes_due = 0.0
        while not stop.is_set():
            if time.monotonic() >= nodes_due:
                nodes_due = time.monotonic() + _NODES_EVERY
                self._sink.offer_nodes(self._history.nodes())
                self._history.forget_unreplaced(time.time())
            await self._tick()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_DRAIN):
                await self._drain()

    def finish(self) -> None:
        if self._informers.synced.is_set():
            self._informers.on_events.clear()
            self._sink.add_runs(self._history.unfinished())
            self._sink.offer_nodes(self._history.nodes())

    async def _drain(self) -> None:
        """Wait for a cut watch to resume, and for the changes that are still on their way."""
        seen = None
        while seen is None or seen != self._pods.version or not self._pods.current:
            seen = self._pods.version if self._pods.current else None
            await self._tick()
            await self._tick()

    async def _tick(self) -> None:
        was_current = self._pods.current
        await asyncio.sleep(_TICK)
        if was_current and self._pods.current:
            self._history.informed_at = time.time()

    def _report(self, kind: kinds.Kind, error: KubeError) -> None:
        """An outage cuts every watch, so after the start only that of pods is reported."""
        if kind is kinds.POD or not self._informers.synced.is_set():
            self._tell(f"cannot follow {resource_of(kind)}, will try again: {error}")
