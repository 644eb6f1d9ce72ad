"""A queue of background writes, deduplicated by key, that give way to binds."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass

from moorage.kube.errors import KubeError
from moorage.kube.rate_limit import RateLimit

log = logging.getLogger(__name__)

Write = Callable[[], Awaitable[None]]

INITIAL_BACKOFF, MAX_BACKOFF = 0.25, 30.0
WARNING_INTERVAL = 10.0


@dataclass(slots=True)
class _Entry:
    write: Write
    since: float
    failures: int = 0
    timer: asyncio.Handle | None = None  # set until the write is due
    due_at: float = 0.0


class WriteQueue:
    """Runs each write once `idle` is set, or after `max_wait` seconds so that none is starved.

    Failed writes are retried. Only a queue with a `capacity` drops writes: new ones while it is full, and
    those that keep failing. Such a queue stops waiting for `idle` once it is a quarter full.
    """

    def __init__(
        self,
        name: str,
        workers: int,
        idle: asyncio.Event,
        max_wait: float,
        *,
        per_second: float | None = None,
        capacity: int | None = None,
    ) -> None:
        self._name = name
        self._workers = workers
        self._idle = idle
        self._max_wait = max_wait
        self._limit = RateLimit(per_second, int(per_second)) if per_second else None
        self._capacity = capacity
        self._entries: dict[Hashable, _Entry] = {}
        self._due: asyncio.Queue[Hashable] = asyncio.Queue()
        self._warned_at = -WARNING_INTERVAL

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, key: Hashable, write: Write, delay: float = 0.0) -> None:
        """Queue a write. It replaces an unstarted one with the same key, and keeps the earlier due time."""
        if entry := self._entries.get(key):
            entry.write = write
            if entry.timer and not entry.failures and time.monotonic() + delay < entry.due_at:
                entry.timer.cancel()
                self._add(key, entry, delay)
        elif self._capacity is not None and len(self._entries) >= self._capacity:
            self._warn(f"{self._capacity} are waiting, so new ones are dropped")
        else:
            self._add(key, _Entry(write, time.monotonic()), delay)

    async def flush(self) -> None:
        """Returns once no write is due."""
        await self._due.join()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._workers):
                tasks.create_task(self._work())

    def _add(self, key: Hashable, entry: _Entry, delay: float) -> None:
        self._entries[key] = entry
        if delay > 0:
            entry.due_at = time.monotonic() + delay
            entry.timer = asyncio.get_running_loop().call_later(delay, self._add, key, entry, 0.0)
        else:
            entry.timer = None
            self._due.put_nowait(key)

    async def _work(self) -> None:
        while True:
            key = await self._due.get()
            if self._limit:
                await self._limit.acquire()
            left = self._entries[key].since + self._max_wait - time.monotonic()
            is_crowded = self._capacity is not None and len(self._entries) > self._capacity // 4
            if left > 0 and not is_crowded and not self._idle.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await self._idle.wait()
            entry = self._entries.pop(key)
            try:
                await entry.write()
            except KubeError as error:
                self._failed(key, entry, error)
            except Exception:
                log.exception("cannot write %s for %s", self._name, key)
            self._due.task_done()

    def _failed(self, key: Hashable, entry: _Entry, error: KubeError) -> None:
        if error.status in (404, 409):  # gone, changed meanwhile, or already there
            return
        self._warn(str(error))
        delay = INITIAL_BACKOFF * 2 ** min(entry.failures, 10)
        gives_up = self._capacity is not None and delay > 2 * MAX_BACKOFF
        if error.is_permanent or gives_up or key in self._entries:
            return
        entry.failures += 1
        self._add(key, entry, max(min(delay, MAX_BACKOFF), error.retry_after or 0.0))

    def _warn(self, cause: str) -> None:
        if time.monotonic() - self._warned_at >= WARNING_INTERVAL:
            self._warned_at = time.monotonic()
            log.warning("cannot write %s: %s", self._name, cause)
