"""Keeps the last hour's moves in a ConfigMap, so that their limits outlive a restart or a failover.

A move is written before its pod is evicted. Every write names the version that it replaces, so shards, which
share the ConfigMap, cannot together exceed `maxMovesPerHour`.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.listing import Change
from moorage.live.records import is_outdated, record_watcher, version_of, write_record
from moorage.model.decisions import Evict
from moorage.model.events import EventSink
from moorage.model.moves import MOVE_WINDOW, Move, RecentMoves
from moorage.objects.moves import moves_manifest, parse_moves
from moorage.objects.writes.patches import Json

log = logging.getLogger(__name__)

TIMEOUT = 5.0


class MoveStore:
    """Every replica runs `follow`. No failure is raised: the engine then counts its moves in memory alone."""

    def __init__(self, client: Client, key: str, send_to_engine: EventSink) -> None:
        self._client, self._key, self._send_to_engine = client, key, send_to_engine
        self._watcher = record_watcher(client, key, self._on_changes)
        self._watcher.report_error = self._warn_once
        self._version: str | None = None  # None: there is no ConfigMap
        self._record = RecentMoves()
        self._most = 0
        self._enabled, self._writing = asyncio.Event(), asyncio.Lock()
        self._has_warned = False

    def configure(self, max_moves_per_hour: int) -> None:
        self._most = max_moves_per_hour
        if max_moves_per_hour:
            self._enabled.set()

    async def follow(self) -> None:
        await self._enabled.wait()
        await self._watcher.run()

    async def catch_up(self) -> None:
        """Return once the last leader's record is on its way to the engine, or cannot be read in time."""
        if self._enabled.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(TIMEOUT):
                    await self._watcher.refresh()

    async def add(self, victims: Sequence[Evict]) -> bool:
        """Record those victims that are moves. Return False if other shards have left too few moves."""
        new = [Move.of(each.task, each.to, time.time()) for each in victims if each.to]

        def with_new(moves: list[Move]) -> list[Move] | None:
            moves = _without(moves, victims) + new
            return moves if len(moves) <= self._most else None

        return not new or await self._update(with_new)

    async def remove(self, spared: Sequence[Evict]) -> None:
        if any(each.to for each in spared):
            await self._update(lambda moves: _without(moves, spared))

    async def _update(self, edit: Callable[[list[Move]], list[Move] | None]) -> bool:
        """Write what `edit` makes of the recent moves. Return False if it returns None."""
        try:
            async with self._writing, asyncio.timeout(TIMEOUT):
                while True:
                    since = time.time() - MOVE_WINDOW
                    moves = edit([move for move in self._record.moves if move.at > since])
                    if moves is None or await self._write(moves):
                        return moves is not None
                    await self._watcher.refresh()
        except TimeoutError:
            self._warn_once("no answer")
        except KubeError as error:
            self._warn_once(error)
        return True

    async def _write(self, moves: list[Move]) -> bool:
        """Return False if another write came first."""
        manifest, version = moves_manifest(self._key, moves), self._version
        try:
            written = await write_record(self._client, manifest, version)
        except KubeError as error:
            if is_outdated(error, version) and self._watcher.served:
                return False
            raise
        self._has_warned = False
        manifest["metadata"]["resourceVersion"] = written
        self._load(manifest)
        return True

    def _on_changes(self, changes: list[Change[Json]]) -> None:
        for change in changes:
            self._load(change.value)

    def _load(self, stored: Json | None) -> None:
        self._version, self._record = version_of(stored), RecentMoves()
        try:
            self._record = parse_moves(stored) if stored else self._record
        except ValueError as error:
            self._warn_once(f"{error}; the next move replaces it")
        self._send_to_engine([self._record])

    def _warn_once(self, cause: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = "cannot use the ConfigMap %s, so a restart may forget the last hour's moves: %s"
            log.warning(message, self._key, cause)


def _without(moves: list[Move], victims: Sequence[Evict]) -> list[Move]:
    uids = {each.task.uid for each in victims}
    return [move for move in moves if move.uid not in uids]
