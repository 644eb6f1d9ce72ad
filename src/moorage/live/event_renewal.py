"""Writes the Events of lasting states again, before the API server expires them."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from moorage.kube.rate_limit import RateLimit
from moorage.objects.writes.events import EventSpec

PER_SECOND = 20  # so the default hour is enough for 72,000 objects
SWEEPS_PER_TTL = 60
STATES_PER_SLICE = 500


class LastingState(NamedTuple):
    key: Hashable
    since: float  # no later than its first Event
    describe: Callable[[], Iterable[EventSpec]]  # none once the state has ended


class EventRenewal:
    """Renews each Event after half of `ttl`, the oldest first.

    A new leader does not know when the last one renewed them, so it starts from when each state began.
    """

    def __init__(
        self,
        sources: Sequence[Callable[[], Iterable[LastingState]]],
        record: Callable[[EventSpec], None],
        ttl: float,
    ) -> None:
        self._sources = sources
        self._record = record
        self._ttl = ttl
        self._renewed: dict[Hashable, float] = {}
        self._rate = RateLimit(PER_SECOND, 1)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._ttl / SWEEPS_PER_TTL)
            for state in await self._due():
                await self._rate.acquire()
                for event_spec in state.describe():
                    self._record(event_spec)
                    self._renewed[state.key] = time.time()

    async def _due(self) -> list[LastingState]:
        """Return the states to renew now, and forget those that have ended."""
        limit, renewed, due = time.time() - self._ttl / 2, {}, []
        for number, state in enumerate(chain.from_iterable(each() for each in self._sources), 1):
            last = renewed[state.key] = self._renewed.get(state.key, state.since)
            if last <= limit:
                due.append((last, state))
            if number % STATES_PER_SLICE == 0:
                await asyncio.sleep(0)
        self._renewed = renewed
        return [state for _, state in sorted(due, key=itemgetter(0))]
