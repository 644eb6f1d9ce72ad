"""Watches every kind that the scheduler reads, and caches the objects."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from moorage.kube.client import Client
from moorage.kube.listing import Change, Identity
from moorage.kube.resource import CRDS
from moorage.kube.watch import Watcher
from moorage.live.other_owners import OtherOwners
from moorage.live.paths import resource_of
from moorage.model.events import Event, EventSink, Gone
from moorage.model.tasks import Task
from moorage.objects import kinds
from moorage.objects.catalog import Catalog
from moorage.objects.kinds import KINDS, NODE, POD, RUNTIME_CLASS, Kind
from moorage.objects.wire.meta import Metadata, Object, Unreadable

T = TypeVar("T")
Wire = Object | Unreadable

OPERATOR_SYNC_TIMEOUT = 10.0
_KINDS_WITH_DECISIONS = (
    POD,
    kinds.RESERVATION,
    kinds.VOLCANO_GROUP,
    kinds.VOLUME,
    kinds.CLAIM,
    kinds.RESOURCE_CLAIM,
)


class Informers:
    """Turns watches into model events. `all` has the latest model objects, and `catalog` their wire forms.

    `on_wire` listeners get each API object (None if deleted); `on_events` listeners then get the events.
    """

    def __init__(self, client: Client, catalog: Catalog, watched: Iterable[Kind] = KINDS) -> None:
        self.catalog = catalog
        self.synced = asyncio.Event()
        self.on_wire: list[Callable[[Kind, str, Wire | None], None]] = []
        self.on_events: list[EventSink] = []
        # The API server has already put a RuntimeClass's overhead and selectors into its pods.
        self.watchers = {kind: self._watcher(client, kind) for kind in watched if kind is not RUNTIME_CLASS}
        self._crds = Watcher(client, CRDS, Object, self._crds_changed, optional=True, metadata_only=True)
        self._objects: dict[type, dict[str, Any]] = defaultdict(dict)
        self._changed = asyncio.Event()
        # Pods are listed beside the other kinds but applied last, so that each is parsed once, with its
        # class, owner and group already known. This is None from then on.
        self._early_pods: deque[list[Change[Wire]]] | None = deque()
        self._other_owners = OtherOwners(client, catalog, self.publish)
        self.on_events.append(self._other_owners.check)

    def all(self, kind: type[T]) -> Mapping[str, T]:
        """The model's objects of one class, by key."""
        return self._objects[kind]

    def current(self, task: Task) -> Task | None:
        """Return the pod's latest version, or None if it is gone, even if a new pod has its name."""
        latest = self.all(Task).get(task.key)
        return latest if latest is not None and latest.uid == task.uid else None

    @property
    def up_to_date(self) -> bool:
        watchers, claims = self.watchers, self.watchers[kinds.RESOURCE_CLAIM]
        has_claims = claims.current or not self.catalog.objects(kinds.RESOURCE_SLICE)
        return self.synced.is_set() and watchers[POD].current and watchers[NODE].current and has_claims

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def within(self, seconds: float, condition: Callable[[], object]) -> bool:
        """Like `until`, but gives up after that long. Return whether the condition holds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.until(condition)
        return bool(condition())

    async def catch_up(self) -> None:
        """Return once the cache shows everything that another scheduler wrote before this call."""
        await self.synced.wait()
        needed = (self.watchers[kind] for kind in _KINDS_WITH_DECISIONS if self.watchers[kind].served)
        await asyncio.gather(*(each.refresh() for each in needed))

    async def run(self, preparation: Awaitable[object] | None = None) -> None:
        """Follow the cluster. It does not count as synced until `preparation` is done as well."""
        others = {kind: watcher for kind, watcher in self.watchers.items() if kind is not POD}
        async with asyncio.TaskGroup() as tasks:
            for watcher in self.watchers.values():
                tasks.create_task(watcher.run())
            for kind, watcher in others.items():
                if not kind.is_operator_owner:
                    await watcher.synced.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(OPERATOR_SYNC_TIMEOUT):
                    for watcher in others.values():
                        await watcher.synced.wait()
            await self._apply_early_pods()
            await self.watchers[POD].synced.wait()
            tasks.create_task(self._other_owners.run())
            await self.within(OPERATOR_SYNC_TIMEOUT, lambda: not self.catalog.awaits_owner_kinds)
            if preparation:
                await preparation
            self.synced.set()
            tasks.create_task(self._crds.run())

    async def _apply_early_pods(self) -> None:
        while self._early_pods:
            self._apply(POD, self._early_pods.popleft())
            await asyncio.sleep(0)
        self._early_pods = None

    def publish(self, events: list[Event]) -> None:
        """Store the catalog's events in the cache, then notify the listeners and the callers of `until`."""
        for event in events:
            if isinstance(event, Gone):
                self._objects[event.kind].pop(event.key, None)
            else:
                self._objects[type(event)][event.key] = event  # type: ignore[union-attr]
        for listener in self.on_events:
            listener(events)
        self._changed.set()
        self._changed.clear()

    def _watcher(self, client: Client, kind: Kind) -> Watcher[Wire]:
        deliver = partial(self._on_changes, kind)
        watcher: Watcher[Wire] = Watcher(
            client, resource_of(kind), kind.wire, deliver, optional=kind.optional, fallback_decode=kind.decode
        )
        watcher.on_served = lambda served: self.publish(self.catalog.set_served(kind, served))
        return watcher

    def _crds_changed(self, changes: list[Change[Object]]) -> None:
        names = {change.identity.name for change in changes if not change.deleted}
        for watcher in self.watchers.values():
            if str(watcher.resource) in names:
                watcher.poll_soon()

    def _on_changes(self, kind: Kind, changes: list[Change[Wire]]) -> None:
        if kind is POD and self._early_pods is not None:
            self._early_pods.append(changes)
        else:
            self._apply(kind, changes)

    def _apply(self, kind: Kind, changes: list[Change[Wire]]) -> None:
        events: list[Event] = []
        for change in changes:
            key, wire = change.identity.key, change.value
            if change.error is not None:
                wire = _unreadable(kind, change.identity, change.error)
            if wire is None:
                events += self.catalog.remove(kind, key)
            else:
                events += self.catalog.put(kind, wire)
            for listener in self.on_wire:
                listener(kind, key, wire)
        self.publish(events)


def _unreadable(kind: Kind, identity: Identity, cause: str) -> Unreadable:
    metadata = Metadata(identity.name, identity.namespace, identity.uid, identity.resource_version)
    return Unreadable(kind.wire(metadata=metadata), cause)
