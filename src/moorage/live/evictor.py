"""Executes evictions. The victims chosen for one preemptor go together, or are all spared."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from moorage.engine.engine import Engine
from moorage.kube.client import Client
from moorage.live import pod_writes
from moorage.live.bind_refusals import BindRefusals
from moorage.live.binder import Binder
from moorage.live.gang_evictions import GangEvictions, Repair, Victim
from moorage.live.informers import Informers
from moorage.live.move_store import MoveStore
from moorage.live.observer import Observer
from moorage.model.decisions import Decision, Evict, Nominate
from moorage.model.events import EventSink, EvictionRefused
from moorage.model.tasks import Task
from moorage.objects.writes.events import EventSpec, released

log = logging.getLogger(__name__)

IN_FLIGHT = 32


@dataclass(eq=False)
class _Plan:
    """The victims chosen for one beneficiary."""

    units: list[list[Evict]]  # each goes whole or not at all
    nominees: list[tuple[Task, str]]
    groups: set[str | None]
    # Plans that take elastic pods of a gang whose rest this one takes. A pod that they spare would run alone.
    earlier: list["_Plan"]
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    succeeded: bool = False


class Evictor:
    def __init__(
        self,
        client: Client,
        informers: Informers,
        engine: Engine,
        binder: Binder,
        refusals: BindRefusals,
        moves: MoveStore,
        observers: list[Observer],
        send_to_engine: EventSink,
    ) -> None:
        self._client = client
        self._engine = engine
        self._binder = binder
        self._refusals = refusals
        self._moves = moves
        self._observers = observers
        self._send_to_engine = send_to_engine
        self.gangs = GangEvictions(client, informers, engine, self._evict, send_to_engine)
        self._plans: asyncio.Queue[_Plan] = asyncio.Queue()
        self._unsettled: set[_Plan] = set()
        self._slots = asyncio.Semaphore(IN_FLIGHT)

    def submit(self, decisions: Sequence[Decision]) -> None:
        victim_sets: dict[str, list[Evict]] = {}
        for each in decisions:
            if isinstance(each, Evict):
                victim_sets.setdefault(each.beneficiary or each.task.group or each.task.key, []).append(each)
        nominees: dict[str | None, list[tuple[Task, str]]] = {}
        for each in decisions if victim_sets else ():
            if isinstance(each, Nominate) and each.node:
                nominees.setdefault(each.task.group or each.task.key, []).append((each.task, each.node))
        for victims in victim_sets.values():
            self._add_plan(victims, nominees.get(victims[0].beneficiary, []))

    async def evict_to_repair(self, task: Task, event_spec: EventSpec, peers: Sequence[Task] = ()) -> bool:
        """Evict a pod to repair the fault that `event_spec` describes, and release these peers of its gang.

        Return False if that is refused, and nobody was evicted.
        """
        repair = Repair(task, event_spec)
        if peers:
            return not await self.gangs.evict(repair, [Repair(peer, released(peer)) for peer in peers])
        return not await self._evict(repair)

    async def drain(self) -> None:
        await self._plans.join()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.gangs.run())
            while True:
                tasks.create_task(self._carry_out(await self._plans.get()))

    def _add_plan(self, victims: list[Evict], nominees: list[tuple[Task, str]]) -> None:
        """Queue the victims, each alone or with its gang. A gang's leader is never the first to go."""
        units: dict[tuple[str | None, str], list[Evict]] = {}
        for each in sorted(victims, key=lambda each: (each.task.leads, each.task.rank)):
            task = each.task
            with_gang = self._engine.is_below_minimum(task.key) and not self.gangs.is_committed(task)
            units.setdefault((task.group, "" if with_gang else task.key), []).append(each)
        broken = {group for group, lone_pod in units if not lone_pod}
        earlier = [each for each in self._unsettled if not broken.isdisjoint(each.groups)] if broken else []
        plan = _Plan(list(units.values()), nominees, {group for group, _ in units}, earlier)
        self._unsettled.add(plan)
        self._plans.put_nowait(plan)

    async def _carry_out(self, plan: _Plan) -> None:
        victims = [victim for unit in plan.units for victim in unit]
        for each in plan.earlier:
            await each.settled.wait()
        if not all(each.succeeded for each in plan.earlier):
            self._spare(victims, [])
        elif await self._passes_dry_runs(victims, plan.nominees):
            if await self._moves.add(victims):
                plan.succeeded = all(await asyncio.gather(*map(self._evict_unit, plan.units)))
            else:
                self._spare(victims, [])
        plan.settled.set()
        self._unsettled.remove(plan)
        self._plans.task_done()

    async def _passes_dry_runs(self, victims: list[Evict], nominees: list[tuple[Task, str]]) -> bool:
        """Try the beneficiary's binds and the evictions, so that nobody is evicted for nothing.

        If one is refused, tell the engine that all victims are spared, and return False.
        """
        culprits = []
        if not await self._refusals.refuses_any(nominees):
            if len(victims) == 1:
                return True
            refusals = await asyncio.gather(*(self._request(each.task, dry_run=True) for each in victims))
            culprits = [each for each, refused in zip(victims, refusals, strict=True) if refused]
            if not culprits:
                return True
        self._spare(victims, culprits)
        return False

    async def _evict_unit(self, unit: list[Evict]) -> bool:
        first, *rest = unit
        culprits: Sequence[Victim]
        if rest:
            culprits = await self.gangs.evict(first, rest)
        else:
            culprits = unit if await self._evict(first) else []
        if culprits:
            await self._moves.remove(unit)
            self._spare(unit, culprits)
        return not culprits

    def _spare(self, victims: list[Evict], culprits: Sequence[Victim]) -> None:
        at_fault, tasks = {each.task.uid for each in culprits}, (each.task for each in victims)
        self._send_to_engine([EvictionRefused(task.key, task.uid, task.uid in at_fault) for task in tasks])

    async def _evict(self, victim: Victim) -> pod_writes.Refused | None:
        task, reason = victim.task, ""
        if self._engine.gpu_use(task).gpus and not self.gangs.is_committed(task):  # its intent has the reason
            reason = victim.event_spec.reason if isinstance(victim, Repair) else victim.reason.value
        if refused := await self._request(task, reason):
            return refused
        if isinstance(victim, Repair):
            fields = {"pod": task.key, "node": task.node, "reason": victim.event_spec.reason}
            log.warning("%s: %s", task.key, victim.event_spec.message, extra=fields)
            for observer in self._observers:
                observer.evicted_to_repair(victim.event_spec)
        else:
            fields = {"pod": task.key, "node": task.node, "reason": victim.reason, "for": victim.beneficiary}
            log.info("evicted %s (%s) %s", task.key, victim.reason, victim.purpose, extra=fields)
            for observer in self._observers:
                observer.evicted(victim)
        return None

    async def _request(
        self, task: Task, reason: str = "", dry_run: bool = False
    ) -> pod_writes.Refused | None:
        """Record any reason and evict in one turn, or all victims' reasons would be written first."""
        async with self._slots:
            with self._binder.in_backlog(1):  # a start waits for it, so routine writes give way
                if reason:
                    await pod_writes.record_reason(self._client, task, reason)
                refused = await pod_writes.evict(self._client, task, dry_run=dry_run)
        if refused:
            log.warning("%s was not evicted: %s", task.key, refused.cause)
            for observer in self._observers:
                observer.not_evicted(task)
        return refused
