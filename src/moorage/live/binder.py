"""Executes `Start` decisions: runs each gang's PreBind steps, then binds its pods in parallel."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from moorage.engine.engine import Engine
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.live import pod_writes
from moorage.live.bind_refusals import BindRefusals
from moorage.live.informers import Informers
from moorage.live.observer import Observer
from moorage.live.prebind import PreBind, PreBindError
from moorage.model.decisions import Placement, Start
from moorage.model.events import BindFailed, Event, EventSink
from moorage.model.nodes import Node
from moorage.model.tasks import Task
from moorage.objects.keys import BIND_MARK
from moorage.objects.kinds import POD
from moorage.objects.writes.pods import binding, forged_annotations

log = logging.getLogger(__name__)

IN_FLIGHT = 64
MARKED_PODS = 2  # of a gang, so that a mark is left if one is deleted; see `bind_marks.py`
INITIAL_BACKOFF, MAX_BACKOFF = 0.25, 30.0


@dataclass(slots=True, eq=False)
class _GangBind:
    """The progress of one `Start`, from PreBind until each pod is bound or rolled back."""

    start: Start
    prebinds: list[PreBind]
    remaining: int
    preparing: asyncio.Task[None] | None = None
    waited: bool = False
    begun: bool = False
    failure: str | None = None  # once set, no further pod is sent
    retry_now: bool = False  # skips the backoff, so that no other job takes the capacity first
    at_fault: set[str] = field(default_factory=set)
    unbound: list[Placement] = field(default_factory=list)
    turns: dict[int, asyncio.Future[bool]] = field(default_factory=dict)  # by index: whether it was bound


class Binder:
    """Binds pods. Each placement ends as bound, or as a `BindFailed` passed to `send_to_engine`."""

    def __init__(
        self,
        client: Client,
        informers: Informers,
        engine: Engine,
        refusals: BindRefusals,
        observers: list[Observer],
        send_to_engine: EventSink,
    ) -> None:
        self.prebinds: list[PreBind] = []
        self.backlog = 0  # binds that are queued or in flight
        self.idle = asyncio.Event()
        self.idle.set()
        self._client = client
        self._informers = informers
        self._engine = engine
        self._refusals = refusals
        self._observers = observers
        self._send_to_engine = send_to_engine
        self._tasks = asyncio.TaskGroup()
        self._queue: asyncio.Queue[tuple[_GangBind, int]] = asyncio.Queue()
        self._gangs: set[_GangBind] = set()
        self._preparing: list[_GangBind] = []
        self._sending: dict[asyncio.Future[bool], str] = {}
        self._last_turns: dict[str, asyncio.Task[None]] = {}  # by node, while pods are bound in turn there
        self._progress = asyncio.Event()
        self._suspended: set[str] = set()
        self._failed: set[_GangBind] = set()  # with unbound pods that the engine still counts on
        self._backoffs: dict[str, tuple[float, float]] = {}  # job: (last delay, when it failed)
        informers.on_events.append(self._cancel_stale_prebinds)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._tasks:
            for _ in range(IN_FLIGHT):
                self._tasks.create_task(self._work())
            yield

    def submit(self, start: Start) -> None:
        prebinds = [each for each in self.prebinds if each.is_needed(start)]
        gang = _GangBind(start, prebinds, len(start.placements))
        self._gangs.add(gang)
        if start.job in self._suspended:
            gang.failure, gang.prebinds = "its gang is being released", []
        ahead = self._to_follow(start.placements, self._preparing) if self._preparing else []
        if gang.prebinds or ahead:
            # A holder reaches its kubelet in PreBind, which must not be before the pods placed earlier do.
            holders = [each for each in start.placements if self._needs_holder(each)]
            first = self._to_follow(holders, self._gangs - {gang}) if holders else []
            self._preparing.append(gang)
            gang.preparing = asyncio.create_task(self._prepare(gang, first, ahead))
            self._tasks.create_task(self._enqueue_once_prepared(gang, gang.preparing))
        else:
            self._enqueue(gang)

    def events_applied(self, events: list[Event]) -> None:
        """Cancel PreBind on nodes that are no longer ours, and let gangs that waited for a holder go on."""
        if self._preparing and any(isinstance(event, Node) for event in events):
            self._cancel_stale_prebinds(events)
        if self._preparing and any(isinstance(event, Task) and event.holds_card for event in events):
            self._notify_progress()

    @contextmanager
    def in_backlog(self, pods: int) -> Iterator[None]:
        """Count pods as backlog while a PreBind step or an eviction writes, so that others give way."""
        self.idle.clear()
        self.backlog += pods
        try:
            yield
        finally:
            self._leave_backlog(pods)

    async def wait_for_backlog(self, backlog: int) -> None:
        while self.backlog > backlog:
            await self._progress.wait()

    async def drain(self) -> None:
        """Finish the gangs that have a bind done or in flight, and abandon the others."""
        await self._finish_or_abandon(list(self._gangs), "the scheduler is stopping")

    @asynccontextmanager
    async def suspended(self, job: str) -> AsyncIterator[None]:
        """Finish or abandon the job's binds, and fail any new ones until the block ends."""
        self._suspended.add(job)
        try:
            gangs = [gang for gang in self._gangs if gang.start.job == job]
            await self._finish_or_abandon(gangs, "its gang was not complete in time")
            yield
        finally:
            self._suspended.discard(job)

    async def _finish_or_abandon(self, gangs: Collection[_GangBind], cause: str) -> None:
        for gang in gangs:
            if not gang.begun:
                self._abandon(gang, cause)
        while not self._gangs.isdisjoint(gangs):
            await self._progress.wait()

    def _abandon(self, gang: _GangBind, cause: str) -> None:
        gang.failure = gang.failure or cause
        if gang.preparing:
            gang.preparing.cancel()

    async def _prepare(self, gang: _GangBind, first: list[_GangBind], ahead: list[_GangBind]) -> None:
        """Run PreBind once the gangs in `first` are bound, then wait until those `ahead` are prepared."""
        placements = gang.start.placements
        while self._to_follow(placements, self._gangs.intersection(first)):
            await self._progress.wait()
        with _failing(gang):
            for prebind in gang.prebinds:
                await prebind.prepare(gang.start)
        while not gang.failure and self._to_follow(placements, (each for each in ahead if each.preparing)):
            await self._progress.wait()
        failures = (other.failure for other in self._to_follow(placements, ahead))
        gang.failure = gang.failure or next(filter(None, failures), None)

    def _to_follow(self, placements: Iterable[Placement], earlier: Iterable[_GangBind]) -> list[_GangBind]:
        """The gangs that must bind before these pods, whose predicted NUMA zones assume that order."""
        if not (nodes := self._nodes_with_zones(placements)):
            return []
        return [gang for gang in earlier if nodes & self._nodes_with_zones(gang.start.placements)]

    def _nodes_with_zones(self, placements: Iterable[Placement]) -> set[str]:
        return {each.node for each in placements if each.zones or self._needs_holder(each)}

    def _needs_holder(self, placement: Placement) -> bool:
        return bool(placement.cards) and self._engine.needs_holder(placement.task.key)

    async def _enqueue_once_prepared(self, gang: _GangBind, preparing: asyncio.Task[None]) -> None:
        try:
            await asyncio.wait([preparing])
        finally:
            preparing.cancel()
        gang.preparing, gang.waited = None, True
        self._preparing.remove(gang)
        self._enqueue(gang)
        self._notify_progress()

    def _cancel_stale_prebinds(self, events: list[Event]) -> None:
        for gang in self._preparing:
            if cause := self._stale_cause(gang.start.placements):
                self._abandon(gang, cause)

    def _stale_cause(self, placements: Collection[Placement]) -> str | None:
        for placement in placements:
            task = self._informers.current(placement.task)
            if task is None or task.deleted is not None:
                return f"{placement.task.key} was deleted"
            if placement.node not in self._informers.all(Node):
                return f"the node {placement.node} is gone"
            if not self._engine.manages(placement.node):
                return f"the node {placement.node} is no longer this scheduler's"
        return None

    def _overcommit_cause(self, placements: Collection[Placement]) -> str | None:
        for placement in placements:
            if self._engine.overcommits(placement.task.key):
                return f"the room of {placement.task.key} on {placement.node} was taken while it waited"
        return None

    def _misalignment_cause(self, placements: Collection[Placement]) -> str | None:
        """A pod's zones assume that earlier pods arrive. The engine hears otherwise after the roll-back."""
        for placement in (each for each in placements if each.zones):
            if any(placement.node in self._nodes_with_zones(gang.unbound) for gang in self._failed):
                return f"a pod that was to reach {placement.node} first did not"
            if self._engine.is_misaligned(placement.task.key):
                return f"the zones of {placement.task.key} on {placement.node} changed while it waited"
        return None

    def _zone_risk(self, placements: Collection[Placement]) -> str | None:
        for placement in placements:
            if placement.zones and self._engine.risks_refusal(placement.task.key):
                return f"{placement.node} is not calm, which may change the zones of {placement.task.key}"
        return None

    def _enqueue(self, gang: _GangBind) -> None:
        for index, placement in enumerate(gang.start.placements):
            if (gang.prebinds or self._last_turns) and self._takes_turn(gang, placement):
                turn = self._send_in_turn(gang, index, self._last_turns.get(placement.node))
                self._last_turns[placement.node] = self._tasks.create_task(turn)
            else:
                self._send(gang, index)

    def _send(self, gang: _GangBind, index: int) -> None:
        self.idle.clear()
        self.backlog += 1
        self._queue.put_nowait((gang, index))

    def _takes_turn(self, gang: _GangBind, placement: Placement) -> bool:
        follows_one = placement.ordered and placement.node in self._last_turns
        return follows_one or any(prebind.binds_alone(placement) for prebind in gang.prebinds)

    async def _send_in_turn(self, gang: _GangBind, index: int, earlier: asyncio.Task[None] | None) -> None:
        """A pod that waits here takes no worker and is no backlog, so that it delays no other node."""
        placement = gang.start.placements[index]
        if earlier:
            await asyncio.wait([earlier])
        gang.waited = True
        with _failing(gang):
            for prebind in gang.prebinds:
                if not gang.failure and prebind.binds_alone(placement):
                    await prebind.wait_for_turn(placement)
        gang.turns[index] = asyncio.get_running_loop().create_future()
        self._send(gang, index)
        if await gang.turns[index]:
            current = self._informers.current
            await self._informers.until(lambda: not (task := current(placement.task)) or task.node)
        if self._last_turns[placement.node] is asyncio.current_task():
            del self._last_turns[placement.node]

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            gang, index = await self._queue.get()
            placement = gang.start.placements[index]
            earlier = []
            if placement.ordered:
                earlier = [each for each, node in self._sending.items() if node == placement.node]
            outcome: asyncio.Future[bool] = gang.turns.get(index) or loop.create_future()
            self._sending[outcome] = placement.node
            if not all([await each for each in earlier]):
                gang.failure = gang.failure or f"a pod that was to reach {placement.node} first did not"
            is_bound = await self._bind(gang, index)
            del self._sending[outcome]
            outcome.set_result(is_bound)
            self._record_outcome(gang, placement, is_bound)

    async def _bind(self, gang: _GangBind, index: int) -> bool:
        placements = gang.start.placements
        placement, task = placements[index], placements[index].task
        gang.failure = gang.failure or self._stale_cause([placement] if gang.begun else placements)
        if gang.waited and not gang.begun:
            gang.failure = gang.failure or self._overcommit_cause(placements)
        if not gang.begun:
            gang.failure = gang.failure or self._misalignment_cause(placements)
        if not (gang.begun or gang.failure):
            gang.failure = self._zone_risk(placements)
            # Trying again at once would create and delete its holders without end.
            gang.retry_now = gang.failure is not None and not any(each.cards for each in placements)
        if gang.failure:
            return False
        gang.begun = True
        annotations = dict.fromkeys(forged_annotations(self._informers.catalog.get(POD, task.key)), "")
        for prebind in gang.prebinds:
            annotations.update(prebind.annotations(placement))
        # Each pod names the next, in a ring, so that the pods themselves show an interrupted gang bind.
        following = placements[(index + 1) % len(placements)].task.uid if len(placements) > 1 else None
        if following and index < MARKED_PODS:
            annotations[BIND_MARK] = "true"
        refused = await pod_writes.bind(self._client, task, binding(placement, following, annotations))
        if refused:
            gang.failure = gang.failure or f"{task.key} was not bound to {placement.node}: {refused.cause}"
            if refused.denied:
                gang.at_fault.add(task.key)
                self._refusals.note(task, placement.node, refused.cause)
        return refused is None

    def _record_outcome(self, gang: _GangBind, placement: Placement, is_bound: bool) -> None:
        if is_bound:
            for observer in self._observers:
                observer.bound(placement)
        else:
            gang.unbound.append(placement)
            self._failed.add(gang)
        gang.remaining -= 1
        if gang.remaining == 0 and gang.unbound:
            self._tasks.create_task(self._roll_back(gang))
        elif gang.remaining == 0:
            self._gangs.remove(gang)
            self._backoffs.pop(gang.start.job, None)
            if len(gang.start.placements) > 1:
                for observer in self._observers:
                    observer.gang_bound(gang.start)
        self._leave_backlog(1)

    def _leave_backlog(self, pods: int) -> None:
        self.backlog -= pods
        if self.backlog == 0:
            self.idle.set()
        self._notify_progress()

    async def _roll_back(self, gang: _GangBind) -> None:
        job, cause = gang.start.job, str(gang.failure)
        log.warning("%s: %d of %d not bound: %s", job, len(gang.unbound), len(gang.start.placements), cause)
        for prebind in reversed(gang.prebinds):
            try:
                await prebind.roll_back(gang.unbound)
            except Exception as error:
                log.error("cannot roll %s back: %s", job, error, exc_info=not isinstance(error, KubeError))
        delay = 0.0 if gang.retry_now else self._next_backoff(job)
        tasks, at_fault = [placement.task for placement in gang.unbound], gang.at_fault
        self._send_to_engine([BindFailed(task.key, task.uid, task.key in at_fault, delay) for task in tasks])
        for placement in gang.unbound:
            for observer in self._observers:
                observer.not_bound(gang.start, placement, cause)
        self._gangs.remove(gang)
        self._failed.remove(gang)
        self._notify_progress()

    def _next_backoff(self, job: str) -> float:
        """Return the job's retry delay, which doubles with each consecutive failure."""
        now = time.monotonic()
        last, _ = self._backoffs.pop(job, (INITIAL_BACKOFF / 2, now))
        self._backoffs[job] = (min(2 * last, MAX_BACKOFF), now)
        while now - self._backoffs[oldest := next(iter(self._backoffs))][1] > 4 * MAX_BACKOFF:
            del self._backoffs[oldest]
        return self._backoffs[job][0]

    def _notify_progress(self) -> None:
        self._progress.set()
        self._progress.clear()


@contextmanager
def _failing(gang: _GangBind) -> Iterator[None]:
    """Record an error of a PreBind step as the gang's failure."""
    try:
        yield
    except PreBindError as error:
        gang.failure = gang.failure or str(error)
        gang.at_fault.update(error.at_fault)
    except KubeError as error:
        gang.failure = gang.failure or str(error)
    except Exception as error:
        log.exception("cannot prepare %s", gang.start.job)
        gang.failure = gang.failure or repr(error)
