"""Follows the marks that say that a gang's bind may not be complete.

The Bindings of a gang's first pods carry a mark, which is erased once every pod of the gang is bound. A
scheduler that finds one can tell a member that was deleted unbound from one that was lost later.
"""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial

from moorage.kube.client import MERGE_PATCH, METADATA_ONLY, Client
from moorage.live.binder import MARKED_PODS
from moorage.live.observer import Observer
from moorage.live.paths import path_of
from moorage.live.write_queue import WriteQueue
from moorage.model.decisions import Decision, Placement, Start
from moorage.model.events import Event, Gone
from moorage.model.tasks import Task
from moorage.objects.kinds import POD
from moorage.objects.writes.pods import without_bind_mark


class BindMarks(Observer):
    def __init__(self, client: Client, idle: asyncio.Event) -> None:
        self.write_queue = WriteQueue("the end of a gang's bind", 2, idle, 5.0)
        self._client = client
        self._explained: dict[str, str] = {}  # UID by key, of pods whose bind is under way here or complete
        self._found: set[str | None] = set()  # the groups with other marks
        self._has_found = asyncio.Event()

    def is_open(self, task: Task) -> bool:
        """True if the pod has the mark of a bind that may have been interrupted."""
        return task.bind_mark and task.ours and self._explained.get(task.key) != task.uid

    async def groups_with_open_marks(self) -> set[str | None]:
        """Wait for groups in which such a mark has turned up since the last call."""
        await self._has_found.wait()
        self._has_found.clear()
        found, self._found = self._found, set()
        return found

    def erase(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            self._explained[task.key] = task.uid
            self.write_queue.put(task.key, partial(self._erase, task))

    def events_applied(self, events: Iterable[Event]) -> None:
        for event in events:
            if type(event) is Task:
                if event.bind_mark:
                    if self.is_open(event):
                        self._found.add(event.group)
                        self._has_found.set()
                elif self._explained and event.node is not None:
                    self._explained.pop(event.key, None)
            elif type(event) is Gone and event.kind is Task:
                self._explained.pop(event.key, None)

    def stepped(self, decisions: Sequence[Decision], seconds: float) -> None:
        for each in decisions:
            if type(each) is Start and len(each.placements) > 1:
                self._explained.update((task.key, task.uid) for task in _marked(each))

    def gang_bound(self, start: Start) -> None:
        for task in _marked(start):
            self.write_queue.put(task.key, partial(self._erase, task))

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None:
        for task in _marked(start):
            self._explained.pop(task.key, None)

    async def _erase(self, task: Task) -> None:
        path, patch = path_of(POD, task.key, "status"), without_bind_mark(task)
        await self._client.request("PATCH", path, patch, content_type=MERGE_PATCH, accept=METADATA_ONLY)


def _marked(start: Start) -> list[Task]:
    return [placement.task for placement in start.placements[:MARKED_PODS]]
