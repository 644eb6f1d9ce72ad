"""Carries out evictions, a beneficiary's whole set or none of it."""

import asyncio
import logging
from collections.abc import Callable

from moorage.kube.client import Client
from moorage.live import pod_writes
from moorage.live.observer import Observer
from moorage.model.decisions import Evict
from moorage.model.events import Event, EvictionRefused

log = logging.getLogger(__name__)

IN_FLIGHT = 32


class Evictor:
    def __init__(
        self, client: Client, observers: list[Observer], tell_engine: Callable[[list[Event]], None]
    ) -> None:
        self._client = client
        self._observers = observers
        self._tell_engine = tell_engine
        self._sets: asyncio.Queue[list[Evict]] = asyncio.Queue()
        self._slots = asyncio.Semaphore(IN_FLIGHT)

    def submit(self, decisions: list[Evict]) -> None:
        sets: dict[str, list[Evict]] = {}
        for decision in decisions:
            sets.setdefault(decision.beneficiary or decision.task.group or decision.task.key, []).append(
                decision
            )
        for victims in sets.values():
            self._sets.put_nowait(victims)

    async def drain(self) -> None:
        await self._sets.join()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._evict_all(await self._sets.get()))

    async def _evict_all(self, victims: list[Evict]) -> None:
        # The API evicts pod by pod. Dry runs find most refusals before any job is lost for nothing.
        if len(victims) > 1:
            allowed = await asyncio.gather(*(self._evict(victim, dry_run=True) for victim in victims))
            if not all(allowed):
                spared = [victim.task for victim, may_go in zip(victims, allowed, strict=True) if may_go]
                self._tell_engine([EvictionRefused(task.key, task.uid, at_fault=False) for task in spared])
                victims = []
        await asyncio.gather(*map(self._evict, victims))
        self._sets.task_done()

    async def _evict(self, victim: Evict, dry_run: bool = False) -> bool:
        task = victim.task
        async with self._slots:
            refused = await pod_writes.evict(self._client, task, dry_run=dry_run)
        if refused:
            log.warning("%s was not evicted: %s", task.key, refused.cause)
            self._tell_engine([EvictionRefused(task.key, task.uid)])
            for observer in self._observers:
                observer.not_evicted(victim, refused.cause)
        elif not dry_run:
            fields = {"pod": task.key, "node": task.node, "reason": victim.reason, "for": victim.beneficiary}
            cause = victim.beneficiary or "its zone"
            log.info("evicted %s (%s) for %s", task.key, victim.reason, cause, extra=fields)
            for observer in self._observers:
                observer.evicted(victim)
        return refused is None
