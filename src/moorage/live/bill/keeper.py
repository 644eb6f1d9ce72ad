"""Keeps the stored bill up to date with the meter."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.errors import Failure
from moorage.kube.client import Client
from moorage.kube.errors import ApiError, NotSent
from moorage.live.bill.counting import closed_days, count, new_bill
from moorage.live.bill.history import ended_pods
from moorage.live.bill.meter import Meter
from moorage.live.bill.records import BillRecords
from moorage.live.informers import Informers
from moorage.live.observer import Observer
from moorage.model.bill import Amounts, Bill, days_in, only_days
from moorage.model.events import Event
from moorage.model.format import format_time
from moorage.model.tasks import Task
from moorage.objects.kinds import POD

T = TypeVar("T")
log = logging.getLogger(__name__)

TICK = 1.0
SHORTEST_PERIOD, LONGEST_PERIOD = 3.0, 60.0
_PERIOD_PER_POD = 0.005  # a write takes longer with more pods, so it is made less often
_QUIET_FACTOR = 4
STANDBY_MEMORY = 900.0  # seconds for which a standby keeps an ended pod, which the leader bills sooner
HISTORY_TRIES, _HISTORY_PAUSE = 3, 0.2
LAST_WRITE_TIMEOUT = 1.0  # it delays the failover, and the next leader can count the same time


class BillKeeper(Observer):
    """Every replica runs `follow`. The leader also runs `keep_saving`, and ends with `flush`.

    Each write names the version that it has added to. So whatever other leaders write, and whatever becomes
    of a request, nothing is counted twice. No failure is raised: the meter keeps what is not yet stored.
    """

    def __init__(
        self,
        client: Client,
        key: str,
        informers: Informers,
        engine: Engine,
        node_labels: Collection[tuple[str, str]],
        observers: list[Observer],
        backlog_age: Callable[[], float],
    ) -> None:
        self._client, self._informers, self._observers = client, informers, observers
        self._backlog_age = backlog_age  # of the oldest event that the engine has yet to apply
        self._records = BillRecords(client, key)
        self._meter = Meter(engine, node_labels)
        self._pods = informers.watchers[POD]
        self._version = ""  # of the pods that the meter has seen
        self._stored: tuple[Bill, str | None] | None = None  # None until it is read, and after a failure
        self._unconfirmed: tuple[Bill, Amounts] | None = None  # a write that may have been applied
        self._has_history = asyncio.Event()  # clear while the meter may lack the last state of deleted pods
        self._gaps: asyncio.Queue[tuple[str, str, int]] = asyncio.Queue()  # what relists have skipped
        self._is_saving = False
        self._saving = asyncio.Lock()
        self._warned: set[str] = set()

    def events_applied(self, events: Sequence[Event]) -> None:
        self._meter.observe(events, self._note_time())
        if self._has_history.is_set():  # or the next leader would not read what this one has yet to
            self._version = self._pods.version

    async def follow(self) -> None:
        await self._informers.synced.wait()
        self._version, self._pods.on_relisted = self._pods.version, self._note_gap
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_history(self._version))
            tasks.create_task(self._tick())

    async def _tick(self) -> None:
        refreshed_at = 0.0
        while True:
            await asyncio.sleep(TICK)
            now = self._note_time()
            if now - refreshed_at >= self._meter.unsettled * _PERIOD_PER_POD:
                self._meter.refresh(refreshed_at := now)
            if not self._is_saving:
                self._meter.forget_before(now - STANDBY_MEMORY)

    async def keep_saving(self) -> None:
        """Write a few seconds after a pod has begun or ended, and less often while pods only run."""
        self._is_saving = True
        self._meter.observe(self._informers.all(Task).values(), time.time())  # a standby forgets ended pods
        saved_changes, due_at = -1, 0.0
        while True:
            changes, pause = self._meter.changes, max(len(self._meter) * _PERIOD_PER_POD, SHORTEST_PERIOD)
            if (changes != saved_changes or time.monotonic() >= due_at) and await self._save():
                saved_changes, due_at = changes, time.monotonic() + min(_QUIET_FACTOR * pause, LONGEST_PERIOD)
            await asyncio.sleep(min(pause, LONGEST_PERIOD))

    async def flush(self) -> None:
        if self._is_saving:
            with suppress(TimeoutError):
                async with asyncio.timeout(LAST_WRITE_TIMEOUT):
                    await self._save()

    async def _save(self) -> bool:
        """Return True if the stored bill has all that the meter had."""
        await self._has_history.wait()
        async with self._saving:
            try:
                return await self._add_to_stored()
            except Failure as error:
                self._stored = None
                self._warn(error)
                return False

    async def _add_to_stored(self) -> bool:
        stored, version = self._stored = self._stored or await self._load()
        closed = closed_days(stored)
        archived = closed if await self._archive(only_days(stored.amounts, closed)) else set()
        now = self._note_time()
        if not (self._informers.up_to_date and self._has_history.is_set()) or self._meter.is_catching_up(now):
            return False  # the meter may have pods as running that ended long ago
        now, lives = now - self._backlog_age(), self._meter.lives()
        if not (lives or archived):
            return True
        stored = replace(stored, amounts=only_days(stored.amounts, days_in(stored.amounts) - archived))
        bill, added = await asyncio.to_thread(count, stored, lives, int(now), self._version)
        self._stored, self._unconfirmed = None, (bill, added)
        self._stored = bill, await self._records.write_latest(bill, version)
        self._confirm(bill)
        self._meter.forget(lives)
        if archived == closed:
            self._warned.clear()
        return True

    def _note_time(self) -> float:
        now = time.time()
        if self._informers.up_to_date:
            self._meter.note_informed(now)
        return now

    async def _load(self) -> tuple[Bill, str | None]:
        stored, version = await self._records.read_latest()
        if stored is None:
            archived = days_in(await self._records.read_months())
            return new_bill(int(time.time()), max(archived, default=0) + 1), None
        self._confirm(stored)
        return stored, version

    def _confirm(self, stored: Bill) -> None:
        """Report what the last write added, if this is the bill that it wrote."""
        if self._unconfirmed and replace(self._unconfirmed[0], amounts=stored.amounts) == stored:
            for observer in self._observers:
                observer.billed(self._unconfirmed[1])
        self._unconfirmed = None

    def _note_gap(self, since: str, until: str) -> None:
        self._has_history.clear()
        self._gaps.put_nowait((since, until, int(self._meter.informed_at)))

    async def _follow_history(self, listed_version: str) -> None:
        """Give the meter the last state of deleted pods, as a list does not say whether they were evicted.

        The first gap is from the last write to the first list. A standby reads the gaps too, since the API
        server may have dropped that history by the time that it leads.
        """
        with suppress(Failure):  # a write reports it
            if stored := (await _with_retries(self._records.read_latest))[0]:
                await self._read_gap(stored.pods_version, listed_version, stored.at)
        while True:
            if self._gaps.empty():
                self._has_history.set()
            await self._read_gap(*await self._gaps.get())

    async def _read_gap(self, since: str, until: str, last_seen: int) -> None:
        async def read() -> None:
            async for task in ended_pods(self._client, self._informers.catalog, since, until):
                self._meter.add_missed_end(task, last_seen, time.time())

        try:
            await _with_retries(read)
        except Failure as error:
            message = "pods that were deleted while this scheduler did not watch are billed only up to %s: %s"
            log.info(message, format_time(last_seen), error)

    async def _archive(self, closed: Amounts) -> bool:
        """Return True if the days are now in their months. If not, the latest days are still written."""
        try:
            await self._records.archive(closed)
        except Failure as error:
            self._warn(error)
            return False
        return True

    def _warn(self, error: Failure) -> None:
        is_overtaken = isinstance(error, ApiError) and error.status == 409
        if not (is_overtaken or isinstance(error, NotSent) or str(error) in self._warned):
            self._warned.add(str(error))
            log.warning("cannot save the bill in %s, and will try again: %s", self._records.key, error)


async def _with_retries(attempt: Callable[[], Awaitable[T]]) -> T:
    for _ in range(HISTORY_TRIES - 1):
        with suppress(Failure):
            return await attempt()
        await asyncio.sleep(_HISTORY_PAUSE)
    return await attempt()
