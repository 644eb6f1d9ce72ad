"""Records the queue and preemptibility of running pods that another scheduler or an older Moorage bound."""

import asyncio
from collections.abc import Sequence
from functools import partial

from moorage.engine.engine import Engine
from moorage.kube.client import MERGE_PATCH, METADATA_ONLY, Client
from moorage.live.observer import Observer
from moorage.live.paths import path_of
from moorage.live.write_queue import WriteQueue
from moorage.model.events import Event
from moorage.model.groups import Group
from moorage.model.tasks import Task
from moorage.objects.kinds import POD
from moorage.objects.writes.pods import bound_as_patch

WRITES_PER_SECOND = 100


class Adoption(Observer):
    """Writes on each such pod what counts for it now, so that later edits to its group or owner do not."""

    def __init__(self, client: Client, engine: Engine, idle: asyncio.Event) -> None:
        self._client = client
        self._engine, self._jobs = engine, engine.jobs
        self._writes = WriteQueue("a running pod's queue", 2, idle, 30.0, per_second=WRITES_PER_SECOND)

    async def run(self) -> None:
        for pod in self._jobs.pods.values():
            self._consider(pod.task)
        await self._writes.run()

    def events_applied(self, events: Sequence[Event]) -> None:
        for event in events:
            if type(event) is Task and event.node is not None:
                self._consider(event)
            elif type(event) is Group and (job := self._jobs.gangs.get(event.key)):
                for allocation in job.allocations.values():
                    self._consider(allocation.pod.task)

    def _consider(self, task: Task) -> None:
        if _lacks_record(task):
            self._writes.put(task.key, partial(self._write, task.key))

    async def _write(self, key: str) -> None:
        pod = self._jobs.pods.get(key)
        if pod is None or not _lacks_record(pod.task) or (pod.job.is_gang and pod.job.group is None):
            return
        patch = bound_as_patch(pod.task, self._engine.bound_as(key))
        # The status subresource takes annotations too, so this needs no right to change a pod's spec.
        await self._client.request(
            "PATCH", path_of(POD, key, "status"), patch, content_type=MERGE_PATCH, accept=METADATA_ONLY
        )


def _lacks_record(task: Task) -> bool:
    """True for a running pod of ours that has no record, once its owners are known."""
    if task.bound_as is not None or task.node is None or not task.ours:
        return False
    return not (task.finished or task.deleted is not None or task.has_unread_owner)
