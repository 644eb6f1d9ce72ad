"""Writes Kubernetes Events in the background."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from moorage.kube.client import Client
from moorage.kube.resource import EVENTS
from moorage.live.observer import Observer
from moorage.live.tenants import NameHider
from moorage.live.write_queue import WriteQueue
from moorage.model.decisions import Evict, Placement
from moorage.model.tasks import Task
from moorage.objects.writes import events
from moorage.objects.writes.events import EventSpec

WRITE_TIMEOUT = 5.0


class Recorder(Observer):
    def __init__(self, client: Client, idle: asyncio.Event, hider: NameHider) -> None:
        self._client = client
        self._hider = hider
        self._routine = WriteQueue("Events", 32, idle, max_wait=120.0, capacity=100_000)
        self._urgent = WriteQueue("Events", 8, idle, max_wait=0.0, capacity=100_000)
        self.write_queues: Sequence[WriteQueue] = (self._urgent, self._routine)
        self._last_ns = 0

    def record(self, event_spec: EventSpec, *, urgent: bool = False) -> None:
        """Queue an Event. An urgent one does not wait for the binds in flight."""
        if event_spec.reason != events.SCHEDULED:  # which names only the pod, and is written for every pod
            event_spec = event_spec._replace(message=self._hider.text(event_spec.message, event_spec.key))
        self._last_ns = max(time.time_ns(), self._last_ns + 1)
        write_queue = self._urgent if urgent else self._routine
        write_queue.put(event_spec, partial(self._write, event_spec, self._last_ns))

    def bound(self, placement: Placement) -> None:
        self.record(events.scheduled(placement.task, placement.node))

    def bind_refused(self, task: Task, node: str, cause: str) -> None:
        self.record(events.bind_refused(task, node, cause))

    def evicted(self, decision: Evict) -> None:
        self.record(events.evicted(decision), urgent=True)

    def evicted_to_repair(self, event_spec: EventSpec) -> None:
        self.record(event_spec, urgent=True)

    async def _write(self, event_spec: EventSpec, at_ns: int) -> None:
        path, body = EVENTS.path(event_spec.namespace), events.event(event_spec, at_ns)
        await self._client.post_once(path, body, WRITE_TIMEOUT)
