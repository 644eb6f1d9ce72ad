"""Evicts the pods of a gang all or not at all, whichever leader began.

Every pod but the first gets a condition that names the first. Evicting the first then commits: a pod whose
condition names a pod that has left must follow it. Until then nothing is lost, and the conditions can be
taken back. They are in the pods' status, which tenants cannot write.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from moorage.engine.engine import Engine
from moorage.kube.client import Client
from moorage.kube.rate_limit import Backoff
from moorage.live import pod_writes
from moorage.live.informers import Informers
from moorage.live.tenants import OTHER_JOB
from moorage.model.decisions import Evict
from moorage.model.events import EventSink, EvictionRefused
from moorage.model.reasons import EvictionReason
from moorage.model.tasks import Task
from moorage.objects.kinds import POD
from moorage.objects.writes.events import EventSpec, released
from moorage.objects.writes.eviction_intents import EvictionIntent, read_intent

log = logging.getLogger(__name__)

IN_FLIGHT = 32
FIRST_RETRY, LONGEST_RETRY = 0.5, 30.0
# The engine hears of a refusal only after this long, as it may then evict a second gang for the same job.
REFUSAL_PATIENCE = 30.0
TAKEOVER_WAIT = 5.0


class Repair(NamedTuple):
    """An eviction that the driver, not the engine, has decided on."""

    task: Task
    event_spec: EventSpec


Victim = Evict | Repair


@dataclass(eq=False)
class _GangEviction:
    intent: EvictionIntent
    rest: Sequence[Victim]
    is_committed: bool = False
    commits_by: float = 0.0  # until when an eviction of the first pod may still be on its way
    is_refused: bool = False  # for longer than `REFUSAL_PATIENCE`


class GangEvictions:
    """`evict_one` evicts a pod, reports that, and returns the refusal if there is one."""

    def __init__(
        self,
        client: Client,
        informers: Informers,
        engine: Engine,
        evict_one: Callable[[Victim], Awaitable[pod_writes.Refused | None]],
        send_to_engine: EventSink,
    ) -> None:
        self._client = client
        self._informers = informers
        self._engine = engine
        self._evict_one = evict_one
        self._send_to_engine = send_to_engine
        self._by_uid: dict[str, _GangEviction] = {}  # each pod's latest
        self._to_follow: asyncio.Queue[_GangEviction] = asyncio.Queue()
        self._slots = asyncio.Semaphore(IN_FLIGHT)

    def is_committed(self, task: Task) -> bool:
        return task.uid in self._by_uid and self._by_uid[task.uid].is_committed

    async def evict(self, first: Victim, rest: Sequence[Victim]) -> list[Victim]:
        """Return the victims whose refusal spared them all, or none once the first has gone.

        Those of `rest` that are refused after that are tried again in the background.
        """
        gang = self._begin(_intent(first.task, rest[0]), rest)
        recorded = await asyncio.gather(*(self._record(each.task, gang.intent) for each in rest))
        culprits = [each for each, ok in zip(rest, recorded, strict=True) if not ok]
        if not culprits and (refused := await self._evict_one(first)):
            culprits = [first]
            gang.commits_by = 0.0 if refused.denied else time.monotonic() + pod_writes.LONGEST_REQUEST
        if not culprits:
            gang.is_committed = True
            await self._evict_rest(gang)
        self._to_follow.put_nowait(gang)
        return culprits

    async def resume(self) -> None:
        """Take over the last leader's evictions. Await it before the engine decides, while `run` runs.

        The engine would otherwise bind new pods to a gang that is on its way out, or choose other victims.
        """
        found: dict[EvictionIntent, list[Victim]] = {}
        for task in self._informers.all(Task).values():
            intent = task.group and task.node and read_intent(self._informers.catalog.get(POD, task.key))
            if intent and self._engine.owns(task.key):
                found.setdefault(intent, []).append(_victim(task, intent))
        gangs = [self._begin(intent, rest) for intent, rest in found.items()]
        for gang in gangs:
            gang.commits_by = time.monotonic() + pod_writes.LONGEST_REQUEST
            gang.is_committed = self._has_first_left(gang)
            self._to_follow.put_nowait(gang)
        await self._informers.within(TAKEOVER_WAIT, lambda: not any(map(self._must_finish, gangs)))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._follow(await self._to_follow.get()))

    def _begin(self, intent: EvictionIntent, rest: Sequence[Victim]) -> _GangEviction:
        gang = _GangEviction(intent, list(rest))
        self._by_uid.update((each.task.uid, gang) for each in rest)
        return gang

    async def _follow(self, gang: _GangEviction) -> None:
        """Finish the eviction if it is or becomes committed, then erase the intent on pods that stay."""
        while not gang.is_committed and self._running(gang) and time.monotonic() < gang.commits_by:
            await asyncio.sleep(FIRST_RETRY)
            gang.is_committed = self._has_first_left(gang)
        if gang.is_committed:
            await self._finish(gang)
        await asyncio.gather(*(self._erase(each.task, gang) for each in self._running(gang)))
        for each in gang.rest:
            if self._by_uid.get(each.task.uid) is gang:
                del self._by_uid[each.task.uid]

    async def _finish(self, gang: _GangEviction) -> None:
        """Evict until no pod is left, or the gang runs at its minimum again with new pods."""
        backoff, report_at = Backoff(FIRST_RETRY, LONGEST_RETRY), time.monotonic() + REFUSAL_PATIENCE
        while self._running(gang):
            if self._must_finish(gang):
                await self._evict_rest(gang)
            await asyncio.sleep(backoff.delay())
            if (running := self._running(gang)) and self._is_whole(gang, running[0].task):
                log.info("%s runs at its minimum, so the rest of it is spared", running[0].task.group)
                self._tell_engine(running, at_fault=False)
                return
            if running and time.monotonic() >= report_at:
                gang.is_refused = True
                self._tell_engine(running, at_fault=True)

    async def _evict_rest(self, gang: _GangEviction) -> None:
        victims = self._running(gang)
        refusals = await asyncio.gather(*map(self._evict_one, victims))
        for each, refused in zip(victims, refusals, strict=True):
            if not refused:
                self._by_uid.pop(each.task.uid, None)

    def _tell_engine(self, staying: list[Victim], *, at_fault: bool) -> None:
        self._send_to_engine([EvictionRefused(each.task.key, each.task.uid, at_fault) for each in staying])

    def _running(self, gang: _GangEviction) -> list[Victim]:
        """Return the victims that have not left, and that no later eviction has taken over."""
        current = self._informers.current
        ours = (each for each in gang.rest if self._by_uid.get(each.task.uid) is gang)
        return [
            each
            for each in ours
            if (task := current(each.task)) and task.deleted is None and not task.finished
        ]

    def _must_finish(self, gang: _GangEviction) -> bool:
        """True if the rest must go: it lacks pods, or is all that is left of a gang taken as a whole."""
        keys = [each.task.key for each in self._running(gang)] if gang.is_committed else []
        if any(map(self._engine.is_below_minimum, keys)):
            return True
        placed = self._engine.placed_with(keys[0]) if keys and not gang.is_refused else []
        return bool(placed) and all(self._by_uid.get(task.uid) is gang for task in placed)

    def _is_whole(self, gang: _GangEviction, member: Task) -> bool:
        is_known = self._informers.up_to_date and self._has_first_left(gang)
        is_bound = all(task.node for task in self._engine.placed_with(member.key))
        return is_known and is_bound and not self._must_finish(gang)

    def _has_first_left(self, gang: _GangEviction) -> bool:
        first = self._informers.all(Task).get(gang.intent.first_key)
        return first is None or first.uid != gang.intent.first_uid or first.deleted is not None

    async def _record(self, task: Task, intent: EvictionIntent) -> bool:
        async with self._slots:
            refused = await pod_writes.record_intent(self._client, task, intent)
        if refused:
            log.warning(
                "%s is spared, as its eviction cannot be recorded on %s: %s",
                task.group,
                task.key,
                refused.cause,
            )
        return refused is None

    async def _erase(self, task: Task, gang: _GangEviction) -> None:
        async with self._slots:
            await pod_writes.erase_intent(self._client, task, lambda: self._by_uid.get(task.uid) is gang)


def _intent(first: Task, follower: Victim) -> EvictionIntent:
    if isinstance(follower, Repair):
        return EvictionIntent(first.key, first.uid, follower.event_spec.reason, None)
    beneficiary = follower.beneficiary
    if beneficiary and not beneficiary.startswith(f"{first.namespace}/"):
        beneficiary = OTHER_JOB  # the gang's owner can read the intent
    return EvictionIntent(first.key, first.uid, follower.reason.value, beneficiary)


def _victim(task: Task, intent: EvictionIntent) -> Victim:
    try:
        return Evict(task, EvictionReason(intent.reason), intent.beneficiary)
    except ValueError:
        return Repair(task, released(task))
