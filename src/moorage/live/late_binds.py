"""Undoes a bind that an earlier leader sent, if it lands on capacity that has been allocated since."""

import asyncio
import time
from collections.abc import Sequence

from moorage.engine.engine import Engine
from moorage.live.claims.lost_devices import LostDevices
from moorage.live.evictor import Evictor
from moorage.live.gang_peers import is_active, peers_to_release
from moorage.live.informers import Informers
from moorage.live.observer import Observer
from moorage.live.pod_writes import LONGEST_REQUEST
from moorage.live.rival_binds import RivalBinds
from moorage.model.decisions import Decision, Placement, Start
from moorage.model.events import Event, Gone
from moorage.model.nodes import Node
from moorage.model.tasks import Task
from moorage.objects.writes.events import late_bind

# The kubelet may reject one of two conflicting pods by itself, and then nothing is left to undo.
KUBELET_GRACE = 1.0
RETRY = 5.0


class LateBinds(Observer):
    """Evicts pods whose late bind overcommits a node. A bind is late if we did not send the pod there."""

    def __init__(
        self,
        informers: Informers,
        engine: Engine,
        evictor: Evictor,
        rivals: RivalBinds,
        lost_devices: LostDevices,
    ) -> None:
        self._lost_devices = lost_devices
        self._rivals = rivals
        self._informers = informers
        self._engine = engine
        self._evictor = evictor
        self._leading = False
        self._pending: dict[str, Placement | None] = {}  # with the placement being bound, if any
        self._unmanaged: set[str] = set()  # nodes
        self._suspects: asyncio.Queue[Task] = asyncio.Queue()

    def events_applied(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Task):
                self._on_pod(event)
            elif isinstance(event, Node) and event.managed:
                self._unmanaged.discard(event.key)
            elif isinstance(event, Node):
                self._unmanaged.add(event.key)
            elif isinstance(event, Gone) and event.kind is Task:
                self._pending.pop(event.key, None)
            elif isinstance(event, Gone) and event.kind is Node:
                self._unmanaged.discard(event.key)

    def stepped(self, decisions: Sequence[Decision], seconds: float) -> None:
        for decision in decisions:
            if isinstance(decision, Start):
                self._pending.update((placement.task.key, placement) for placement in decision.placements)

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None:
        if self._pending.get(placement.task.key) is placement:
            self._pending[placement.task.key] = None

    def suspect_recent(self) -> None:
        """Check all recent binds, since the previous leader may have died before it checked them."""
        since = time.time() - LONGEST_REQUEST
        recent = [task for task in self._informers.all(Task).values() if (task.scheduled or 0.0) >= since]
        for task in sorted(recent, key=lambda task: (task.scheduled, task.key)):
            self._suspect(task)

    async def run(self) -> None:
        self._leading = True
        while True:
            suspects = [await self._suspects.get()]
            while not self._suspects.empty():
                suspects.append(self._suspects.get_nowait())
            suspects = [task for task in suspects if self._engine.overcommits(task.key)]
            await asyncio.sleep(KUBELET_GRACE if suspects else 0)
            for task in reversed(suspects):  # the last pod bound is the one that overcommits
                if self._overcommits(task):
                    await self._undo(task)

    def _on_pod(self, task: Task) -> None:
        if task.foreign:
            return
        if task.node is None:
            self._pending.setdefault(task.key, None)
        elif task.key in self._pending:
            sent = self._pending.pop(task.key)
            as_sent = sent is not None and sent.node == task.node and set(sent.cards) == set(task.cards)
            if not as_sent and self._leading:
                self._suspect(task)
                if task.ours and task.node not in self._unmanaged:
                    self._rivals.note(task)

    def _suspect(self, task: Task) -> None:
        if not task.foreign and task.node not in self._unmanaged:
            self._suspects.put_nowait(task)
            if task.claims or task.extended_claim:
                self._lost_devices.suspect(task.key)

    def _overcommits(self, task: Task) -> bool:
        latest = self._informers.current(task)
        if latest is None or not is_active(latest) or not self._engine.overcommits(task.key):
            return False
        # Terminating pods still count. Once they are gone this pod may fit, so check again later.
        tasks = self._informers.all(Task).values()
        if any(other.node == task.node and other.deleted and not other.finished for other in tasks):
            asyncio.get_running_loop().call_later(KUBELET_GRACE, self._suspect, task)
            return False
        return True

    async def _undo(self, late: Task) -> None:
        if not await self._evictor.evict_to_repair(
            late, late_bind(late), peers_to_release(self._informers, late)
        ):
            asyncio.get_running_loop().call_later(RETRY, self._suspect, late)
            return
        await self._informers.until(lambda: not (latest := self._informers.current(late)) or latest.deleted)
