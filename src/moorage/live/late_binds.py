"""Undoes a bind that an earlier leader sent, if it lands on room that has been given out since."""

import asyncio
import logging
import time
from collections.abc import Sequence

from moorage.engine.engine import Engine
from moorage.kube.client import Client
from moorage.live import pod_writes
from moorage.live.mirror import Mirror
from moorage.live.observer import Observer
from moorage.model.decisions import Decision, Placement, Start
from moorage.model.events import Event, Gone
from moorage.model.groups import Group
from moorage.model.nodes import Node
from moorage.model.tasks import Task

log = logging.getLogger(__name__)

# A kubelet turns one of two such pods away by itself, and then nothing is left to undo.
KUBELET_GRACE = 1.0
RETRY = 5.0
# The API server gives up a request after a minute, so no bind lands later than that.
LATEST = 60.0


class LateBinds(Observer):
    """A bind is late if a pod that we saw waiting turns up where we did not send it."""

    def __init__(self, client: Client, mirror: Mirror, engine: Engine, observers: list[Observer]) -> None:
        self._client = client
        self._mirror = mirror
        self._engine = engine
        self._observers = observers
        self._waiting: dict[str, Placement | None] = {}  # with where we are sending each
        self._left_alone: set[str] = set()  # nodes
        self._suspects: asyncio.Queue[Task] = asyncio.Queue()

    def filter(self, events: list[Event]) -> list[Event]:
        for event in events:
            if isinstance(event, Task):
                self._see(event)
            elif isinstance(event, Node) and event.managed:
                self._left_alone.discard(event.key)
            elif isinstance(event, Node):
                self._left_alone.add(event.key)
            elif isinstance(event, Gone) and event.kind is Task:
                self._waiting.pop(event.key, None)
            elif isinstance(event, Gone) and event.kind is Node:
                self._left_alone.discard(event.key)
        return events

    def stepped(self, decisions: Sequence[Decision], seconds: float) -> None:
        for decision in decisions:
            if isinstance(decision, Start):
                self._waiting.update((placement.task.key, placement) for placement in decision.placements)

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None:
        if self._waiting.get(placement.task.key) is placement:
            self._waiting[placement.task.key] = None

    def suspect_recent(self) -> None:
        """The last leader may not have lived to check the binds of its last moments."""
        since = time.time() - LATEST
        recent = [task for task in self._mirror.all(Task).values() if (task.scheduled or 0.0) >= since]
        for task in sorted(recent, key=lambda task: (task.scheduled, task.key)):
            self._suspect(task)

    async def run(self) -> None:
        self._observers.append(self)
        while True:
            suspects = [await self._suspects.get()]
            while not self._suspects.empty():
                suspects.append(self._suspects.get_nowait())
            suspects = [task for task in suspects if self._engine.overcommits(task.key)]
            await asyncio.sleep(KUBELET_GRACE if suspects else 0)
            for task in reversed(suspects):  # the latest is the one too many
                if self._overcommits(task):
                    await self._undo(task)

    def _see(self, task: Task) -> None:
        if task.foreign:
            return
        if task.node is None:
            self._waiting.setdefault(task.key, None)
        elif task.key in self._waiting:
            sent = self._waiting.pop(task.key)
            as_sent = sent is not None and sent.node == task.node and set(sent.cards) == set(task.cards)
            if not as_sent and self in self._observers:
                self._suspect(task)

    def _suspect(self, task: Task) -> None:
        if not task.foreign and task.node not in self._left_alone:
            self._suspects.put_nowait(task)

    def _overcommits(self, task: Task) -> bool:
        latest = self._mirror.current(task)
        if latest is None or not _is_staying(latest) or not self._engine.overcommits(task.key):
            return False
        # Pods that are leaving still count. Once they have gone, there may be room for this one.
        tasks = self._mirror.all(Task).values()
        if any(other.node == task.node and other.deleted and not other.finished for other in tasks):
            asyncio.get_running_loop().call_later(KUBELET_GRACE, self._suspect, task)
            return False
        return True

    async def _undo(self, late: Task) -> None:
        if refused := await pod_writes.evict(self._client, late):
            log.warning("%s overcommits %s, and was not evicted: %s", late.key, late.node, refused.cause)
            asyncio.get_running_loop().call_later(RETRY, self._suspect, late)
            return
        fields = {"pod": late.key, "node": late.node}
        log.warning("evicted %s: its bind came late, and overcommitted %s", late.key, late.node, extra=fields)
        for observer in self._observers:
            observer.undone(late)
        for mate in self._useless_without(late):
            if not await pod_writes.evict(self._client, mate):
                for observer in self._observers:
                    observer.released(mate)
        await self._mirror.until(lambda: not (latest := self._mirror.current(late)) or latest.deleted)

    def _useless_without(self, late: Task) -> list[Task]:
        """The members that were bound with it, if the gang is now below its minimum."""
        group = self._mirror.all(Group).get(late.group or "")
        mates = [
            task
            for task in self._mirror.all(Task).values()
            if group and task.group == group.key and task.uid != late.uid and task.node and _is_staying(task)
        ]
        if group is None or len(mates) >= group.min_member:
            return []
        return [task for task in mates if (task.scheduled or 0.0) >= (late.scheduled or 0.0) - LATEST]


def _is_staying(task: Task) -> bool:
    return task.deleted is None and not task.finished
