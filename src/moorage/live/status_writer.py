"""Reconciles the stored status of pods, groups, queues and reservations with the desired status."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import msgspec

from moorage.kube.client import JSON, MERGE_PATCH, METADATA_ONLY, STRATEGIC_PATCH, Client
from moorage.kube.errors import KubeError
from moorage.kube.nesting import decode_deep
from moorage.kube.resource import Resource
from moorage.live.informers import Informers, Wire
from moorage.live.write_queue import WriteQueue
from moorage.objects.kinds import POD, VOLCANO_GROUP, Kind
from moorage.objects.wire.meta import Object
from moorage.objects.writes.patches import Json, at_version

log = logging.getLogger(__name__)

WRITE_TIMEOUT = 5.0
# Status patches are expensive for the API server. More at once gain little, and delay new pods' binds.
ROUTINE_IN_FLIGHT = 2
SPACING, MAX_SPACING = 0.5, 60.0


class WritePriority(Enum):
    NOW = auto()  # others act on it, or a restart would need it
    SOON = auto()
    MESSAGE_ONLY = auto()


@dataclass(frozen=True, slots=True)
class Update:
    changes: Json
    priority: WritePriority = WritePriority.SOON
    delay: float = 0.0
    written: Callable[[], None] | None = None
    check: Callable[[Any], None] | None = None  # called with the status that the server stored


DesiredFn = Callable[[Any], Update | None]  # from the stored wire object to the update that it needs


@dataclass(slots=True)
class _Target:
    uid: str
    desired: DesiredFn
    based_on: str = ""  # the version that the last write changed
    not_before: float = 0.0
    writes: int = 0  # for this `desired`; many mean that another controller writes there too


class _Response(Object):
    status: Any = None


_decode_response = msgspec.json.Decoder(_Response).decode


class StatusWriter:
    """Compares each new version of an object with its desired status, so lost or undone writes are redone."""

    def __init__(self, client: Client, informers: Informers, idle: asyncio.Event) -> None:
        self._client = client
        self._informers = informers
        self._targets: dict[tuple[Kind, str], _Target] = {}
        self._by_priority = {
            WritePriority.NOW: WriteQueue("status", 16, idle, max_wait=0.0),
            WritePriority.SOON: WriteQueue("status", ROUTINE_IN_FLIGHT, idle, max_wait=5.0),
            WritePriority.MESSAGE_ONLY: WriteQueue(
                "status", ROUTINE_IN_FLIGHT, idle, max_wait=30.0, per_second=20
            ),
        }
        self.write_queues: Sequence[WriteQueue] = tuple(self._by_priority.values())
        informers.on_wire.append(self._stored_changed)

    def set_desired(self, kind: Kind, key: str, uid: str | None, desired: DesiredFn) -> None:
        stored = self._informers.catalog.get(kind, key)
        if stored is None or uid not in (None, stored.metadata.uid):
            return
        target = self._targets.setdefault((kind, key), _Target(stored.metadata.uid, desired))
        if target.writes > 1:
            target.not_before = min(target.not_before, time.monotonic() + SPACING)
        target.desired, target.writes = desired, 0
        self._reconcile(kind, key)

    def desired_for(self, kind: Kind, key: str) -> DesiredFn | None:
        target = self._targets.get((kind, key))
        return target.desired if target else None

    def resource(self, kind: Kind) -> Resource:
        """Return the kind's resource, in the version that the API server serves."""
        return self._informers.watchers[kind].resource

    def followed(self) -> list[tuple[Kind, str]]:
        """Return the kind and key of each object that has a desired status."""
        return list(self._targets)

    def forget(self, kind: Kind, key: str) -> None:
        self._targets.pop((kind, key), None)

    def reconcile_all(self) -> None:
        for kind, key in list(self._targets):
            self._reconcile(kind, key)

    def _stored_changed(self, kind: Kind, key: str, wire: Wire | None) -> None:
        if (kind, key) in self._targets:
            self._reconcile(kind, key)

    def _due(self, kind: Kind, key: str) -> tuple[_Target, Object, Update] | None:
        target, stored = self._targets.get((kind, key)), self._informers.catalog.get(kind, key)
        is_bound = kind is POD and stored is not None and stored.spec.node_name
        if target is None or stored is None or stored.metadata.uid != target.uid or is_bound:
            self.forget(kind, key)
            return None
        if stored.metadata.resource_version == target.based_on:  # the watch has yet to show the last write
            return None
        try:
            update = target.desired(stored)
        except Exception as error:  # a tenant may have stored anything, which must affect only this object
            log.error("cannot work out the status of the %s %s: %r", kind.kind, key, error)
            return None
        return (target, stored, update) if update and update.changes else None

    def _reconcile(self, kind: Kind, key: str) -> None:
        if due := self._due(kind, key):
            target, _, update = due
            at_once = update.priority is WritePriority.NOW and target.writes < 2
            delay = 0.0 if at_once else max(update.delay, target.not_before - time.monotonic())
            write_queue = self._by_priority[update.priority]
            write_queue.put((kind, key, bool(delay)), partial(self._write, kind, key), delay)

    async def _write(self, kind: Kind, key: str) -> None:
        if not (due := self._due(kind, key)):
            return
        target, stored, update = due
        target.based_on = stored.metadata.resource_version
        target.not_before = time.monotonic() + min(SPACING * 2 ** min(target.writes, 10), MAX_SPACING)
        target.writes += 1
        desired = target.desired
        try:
            response = await self._patch(kind, key, stored, update)
        except KubeError as error:
            if error.is_permanent:
                self._on_unchanged(kind, key, target, desired)
            elif error.status != 409:
                target.based_on = ""
            raise
        if response.metadata.resource_version == target.based_on:  # the patch changed nothing
            self._on_unchanged(kind, key, target, desired)
        if update.written:
            update.written()
        if update.check:
            update.check(response.status)

    def _on_unchanged(self, kind: Kind, key: str, target: _Target, tried: DesiredFn) -> None:
        """After a write that changed nothing, apply any newer `desired`: no event or retry would."""
        target.based_on = ""
        if target.desired is not tried:
            self._reconcile(kind, key)

    async def _patch(self, kind: Kind, key: str, stored: Object, update: Update) -> _Response:
        namespace, _, name = key.rpartition("/")
        subresource = "" if kind is VOLCANO_GROUP else "status"  # it has no such subresource
        response = await self._client.request(
            "PATCH",
            self.resource(kind).path(namespace, name, subresource),
            # Without the version, a late write could mark a pod unschedulable after it was bound.
            at_version(stored.metadata.resource_version, {"status": update.changes}),
            content_type=STRATEGIC_PATCH if kind is POD else MERGE_PATCH,
            accept=JSON if update.check else METADATA_ONLY,
            timeout=WRITE_TIMEOUT,
        )
        return decode_deep(_decode_response, response)
