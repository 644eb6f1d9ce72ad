"""Watches the metadata of owners whose kinds Moorage does not know, from the time that a pod needs one."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from moorage.kube.client import Client
from moorage.kube.discovery import NO_SUCH_KIND, discover
from moorage.kube.errors import KubeError
from moorage.kube.listing import Change
from moorage.kube.resource import Resource
from moorage.kube.watch import Watcher
from moorage.model.events import Event
from moorage.objects.catalog import Catalog
from moorage.objects.kinds import OTHER_OWNER
from moorage.objects.owners.others import owner_key
from moorage.objects.wire.meta import Object
from moorage.objects.wire.workloads import OtherOwner

log = logging.getLogger(__name__)

DISCOVERY_POLL = 10.0
DISCOVERY_PAUSE = 0.2  # so that pods which name ever new kinds cannot flood the API server


class OtherOwners:
    """A watch lasts once it has begun, so there are at most as many as the cluster has kinds."""

    def __init__(self, client: Client, catalog: Catalog, publish: Callable[[list[Event]], None]) -> None:
        self._client = client
        self._catalog = catalog
        self._publish = publish
        self._watchers: dict[str, Watcher[Object]] = {}
        self._wake = asyncio.Event()

    def check(self, _: list[Event]) -> None:
        """Look for the kinds that the objects read last have named."""
        if self._catalog.awaits_owner_kinds:
            self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wake.clear()
                try:
                    await self._start_watches(tasks)
                except KubeError as error:
                    log.warning("cannot look up the kinds of some pods' owners, will try again: %s", error)
                await asyncio.sleep(DISCOVERY_PAUSE)
                with suppress(TimeoutError):
                    async with asyncio.timeout(DISCOVERY_POLL):
                        await self._wake.wait()

    async def _start_watches(self, tasks: asyncio.TaskGroup) -> None:
        wanted = self._catalog.missing_owner_kinds()
        for kind in wanted & self._watchers.keys():
            if self._watchers[kind].synced.is_set():
                self._report_access(kind, self._watchers[kind].served)
        new = wanted - self._watchers.keys()
        resources = await discover(self._client, new) if new else {}
        for kind in sorted(new):
            if resource := resources.get(kind):
                deliver = partial(self._on_changes, kind, resource)
                watcher = Watcher(self._client, resource, Object, deliver, optional=True, metadata_only=True)
                watcher.on_served = partial(self._report_access, kind)
                self._watchers[kind] = watcher
                tasks.create_task(watcher.run())
            else:
                self._publish(self._catalog.set_owner_access(kind, NO_SUCH_KIND))

    def _report_access(self, kind: str, is_served: bool) -> None:
        cause = "" if is_served else f"the scheduler needs list and watch on {self._watchers[kind].resource}"
        self._publish(self._catalog.set_owner_access(kind, cause))

    def _on_changes(self, kind: str, resource: Resource, changes: list[Change[Object]]) -> None:
        events: list[Event] = []
        for change in changes:
            if change.value is None:
                key = owner_key(kind, change.identity.namespace, change.identity.name)
                events += self._catalog.remove(OTHER_OWNER, key)
            else:
                owner = OtherOwner(change.value.metadata, resource.api_version, kind.partition(".")[0])
                events += self._catalog.put(OTHER_OWNER, owner)
        self._publish(events)
