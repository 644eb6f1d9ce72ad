"""Keeps the engine's past usage in a ConfigMap, so that it outlives a restart or a failover."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from moorage.engine.engine import Engine
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.listing import Change
from moorage.kube.rate_limit import Backoff
from moorage.live.observer import Observer
from moorage.live.records import is_outdated, record_watcher, version_of, write_record
from moorage.model.decisions import Decision
from moorage.model.events import Event, Gone
from moorage.model.usage import PastUsage
from moorage.objects.usage import format_record, parse_record, record_manifest, record_text
from moorage.objects.writes.patches import Json

log = logging.getLogger(__name__)

FIRST_WRITE, WRITE_PERIOD = 2.0, 60.0
READ_TIMEOUT, LAST_WRITE_TIMEOUT = 5.0, 2.0


class UsageStore(Observer):
    """Every replica runs `follow`. A leader awaits `catch_up`, then runs `keep_saving` and ends with `flush`.

    A write names the version that the watch last showed, so it replaces only a record that has been read.
    No failure is raised: the engine then counts in memory alone. `restore` gives the engine a record at once.
    """

    def __init__(
        self,
        client: Client,
        key: str,
        scheduler_names: Collection[str],
        engine: Engine,
        restore: Callable[[Event], None],
    ) -> None:
        self._client, self._key, self._scheduler_names = client, key, scheduler_names
        self._engine, self._restore = engine, restore
        self._watcher = record_watcher(client, key, self._on_changes)
        self._watcher.report_error = lambda error: self._warn_once("read", error)
        self._stored: Json | None = None
        self._is_usable = True  # False: the stored record cannot be parsed, and must not be overwritten
        self._last_sent: str | None = None
        self._enabled, self._unsaved = asyncio.Event(), asyncio.Event()
        self._is_saving = False
        self._warned: set[str] = set()

    def set_enabled(self, enabled: bool) -> None:
        """Follow the setting `usageHalfLife`. An engine forgets its past while that is 0."""
        if not enabled:
            self._enabled.clear()
        elif not self._enabled.is_set():
            self._enabled.set()
            if self._watcher.synced.is_set():
                self._load()

    async def follow(self) -> None:
        await self._enabled.wait()
        await self._watcher.run()

    async def catch_up(self) -> None:
        """Return once the engine has the last leader's record, or that cannot be read in time."""
        if self._enabled.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(READ_TIMEOUT):
                    await self._watcher.refresh()
            if not self._watcher.synced.is_set():
                self._warn_once("read", "no answer")

    def stepped(self, decisions: Sequence[Decision], seconds: float) -> None:
        if not self._unsaved.is_set() and self._engine.is_in_use:
            self._unsaved.set()

    async def keep_saving(self) -> None:
        """Write soon after the first usage, then each minute while anything runs, and once after that."""
        self._is_saving = True
        retries = Backoff(first=FIRST_WRITE, longest=WRITE_PERIOD)
        delay = FIRST_WRITE
        while True:
            await self._enabled.wait()
            await self._unsaved.wait()
            await asyncio.sleep(delay)
            if await self._save():
                retries.reset()
                delay = WRITE_PERIOD
            else:
                delay = retries.delay()

    async def flush(self) -> None:
        """Write what has been used since the last write, if this replica is the one that writes."""
        if self._is_saving and self._unsaved.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(LAST_WRITE_TIMEOUT):
                    await self._save()

    async def _save(self) -> bool:
        """Return True if the record was written."""
        self._engine.count_usage(time.time())
        if not self._engine.is_in_use:
            self._unsaved.clear()
        if not (usage := self._engine.past_usage()):
            return False
        if self._watcher.served and self._is_usable and await self._write(usage):
            return True
        self._unsaved.set()
        return False

    async def _write(self, usage: PastUsage) -> bool:
        self._last_sent = format_record(usage, self._scheduler_names)
        manifest, stored = record_manifest(self._key, self._last_sent), self._stored
        try:
            await write_record(self._client, manifest, version_of(stored))
        except KubeError as error:
            if not is_outdated(error, version_of(stored)):
                self._warn_once("write", error)
            return False
        self._warned.clear()
        return True

    def _on_changes(self, changes: list[Change[Json]]) -> None:
        for change in changes:
            self._stored = change.value
            if change.value is None:
                log.info("the ConfigMap %s was deleted, so past usage starts from nothing", self._key)
            if change.value is None or record_text(change.value) != self._last_sent:
                self._load()

    def _load(self) -> None:
        self._is_usable, self._last_sent = True, None
        if self._stored is None:
            self._restore(Gone(PastUsage, "usage"))
            return
        try:
            usage = parse_record(record_text(self._stored)).usage
        except ValueError as error:
            self._is_usable = False
            self._warn_once("use", f"{error}; it is left as it is, so delete it to start anew")
        else:
            self._warned.discard("use")
            self._restore(usage)

    def _warn_once(self, verb: str, cause: object) -> None:
        if verb not in self._warned:
            self._warned.add(verb)
            message = "cannot %s the ConfigMap %s, so a restart may forget past usage: %s"
            log.warning(message, verb, self._key, cause)
