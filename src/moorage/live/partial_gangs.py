"""Evicts the bound pods of a gang whose binding was interrupted and could not be completed.

A gang that was fully bound and lost a pod later is left alone. The pods alone distinguish the two cases,
so a restart changes nothing: each pod's Binding names the next pod in a ring, and only after an
interrupted bind does that chain lead to a pod that was never bound. If that pod has been deleted, the
gang's `BindMarks` tell.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from moorage.live.bind_marks import BindMarks
from moorage.live.binder import Binder
from moorage.live.evictor import Evictor
from moorage.live.gang_peers import has_minimum, is_active
from moorage.live.informers import Informers
from moorage.live.observer import Observer
from moorage.live.pod_writes import LONGEST_REQUEST
from moorage.model.decisions import Placement, Start
from moorage.model.groups import Group
from moorage.model.statuses import GroupStatus, Status
from moorage.model.tasks import Task
from moorage.objects.kinds import POD
from moorage.objects.writes import events
from moorage.objects.writes.pods import bound_with

# However old a partial gang is when found, the scheduler first tries for this long to complete it.
MIN_RETRY_TIME = 5.0
BETWEEN_JUDGEMENTS = 1.0  # seconds, as each reads every pod


@dataclass(slots=True)
class _PartialGang:
    blocked: bool = False  # the engine reports the gang as pending, though some pods are bound
    never_bound: set[str] = field(default_factory=set)  # UIDs, remembered in case the pods are deleted
    just_bound: list[Task] = field(default_factory=list)  # the watch may not show it yet


class PartialGangs(Observer):
    def __init__(
        self, informers: Informers, binder: Binder, evictor: Evictor, marks: BindMarks, timeout: float
    ) -> None:
        self._informers = informers
        self._binder = binder
        self._evictor = evictor
        self._marks = marks
        self._timeout = timeout
        self._suspects: dict[str, _PartialGang] = {}
        self._new_suspects: asyncio.Queue[str] = asyncio.Queue()

    def statuses_changed(self, statuses: Sequence[Status]) -> None:
        for status in statuses:
            if isinstance(status, GroupStatus) and status.group.ours and status.our_pods:
                blocked = status.bound > 0 and status.pending_status is not None
                if blocked or status.group.key in self._suspects:
                    self._suspect(status.group.key).blocked = blocked

    def bound(self, placement: Placement) -> None:
        if suspect := self._suspects.get(placement.task.group or ""):
            suspect.just_bound.append(placement.task)

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None:
        if placement.task.group:
            self._suspect(placement.task.group).never_bound.add(placement.task.uid)

    def _suspect(self, group: str) -> _PartialGang:
        if group not in self._suspects:
            self._suspects[group] = _PartialGang()
            self._new_suspects.put_nowait(group)
        return self._suspects[group]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._judge_marks())
            while True:
                tasks.create_task(self._monitor(await self._new_suspects.get()))

    async def _judge_marks(self) -> None:
        """Erase an earlier leader's marks where its binds were all made, before a member can be lost."""
        self._marks.events_applied(self._informers.all(Task).values())
        while True:
            by_group: dict[str | None, list[Task]] = {
                key: [] for key in await self._marks.groups_with_open_marks()
            }
            for task in self._informers.all(Task).values():
                if task.group in by_group and (task.group or task.bind_mark):
                    by_group[task.group].append(task)
            for group, pods in by_group.items():
                if group and self._steps_to_unbound(pods, ()):
                    self._suspect(group)
                else:
                    self._marks.erase(filter(self._marks.is_open, pods))
            await asyncio.sleep(BETWEEN_JUDGEMENTS)

    async def _monitor(self, group: str) -> None:
        pause = min(MIN_RETRY_TIME, self._timeout)
        await asyncio.sleep(pause)
        while pods := self._stranded(group):
            left = min(task.scheduled or 0.0 for task in pods) + self._timeout - time.time()
            if left <= 0 and self._informers.up_to_date:
                await self._release(group)
            await asyncio.sleep(left if 0 < left < pause else pause)
        del self._suspects[group]
        self._marks.erase(filter(self._marks.is_open, self._pods_of(group)))

    async def _release(self, group: str) -> None:
        async with self._binder.suspended(group):
            await self._wait_for_cache(self._suspects[group].just_bound, lambda task: task.node is not None)
            evict = self._evictor.evict_to_repair
            released = [task for task in self._stranded(group) if await evict(task, events.released(task))]
            # Until the engine sees these pods terminating, it would count them and bind the rest.
            await self._wait_for_cache(released, lambda task: task.deleted is not None)

    async def _wait_for_cache(self, tasks: Collection[Task], shows: Callable[[Task], bool]) -> None:
        """Return once the cached version of each pod satisfies `shows`, or the pod is gone."""
        current = self._informers.current
        await self._informers.until(lambda: all(map(shows, filter(None, map(current, tasks)))))

    def _pods_of(self, group: str) -> list[Task]:
        return [task for task in self._informers.all(Task).values() if task.group == group]

    def _stranded(self, key: str) -> list[Task]:
        group, pods = self._informers.all(Group).get(key), self._pods_of(key)
        if group is None or (not self._suspects[key].blocked and has_minimum(group, pods)):
            return []
        ranks = self._steps_to_unbound(pods, self._suspects[key].never_bound)
        stranded = [task for task in pods if task.uid in ranks and task.ours and is_active(task)]
        # The marked pods go last, and the farthest first, so that after a crash the rest are still found.
        return sorted(stranded, key=lambda task: (task.bind_mark, -ranks[task.uid]))

    def _steps_to_unbound(self, pods: Collection[Task], never_bound: Collection[str]) -> dict[str, int]:
        """Map the UID of each pod whose ring leads to a pod that was never bound to the number of steps."""
        catalog = self._informers.catalog
        following = {task.uid: bound_with(catalog.get(POD, task.key)) for task in pods if task.node}
        ends = {task.uid for task in pods}.union(never_bound)
        for began in {task.scheduled or 0.0 for task in pods if self._marks.is_open(task)}:
            along = (task for task in pods if abs((task.scheduled or 0.0) - began) <= LONGEST_REQUEST)
            ends.update(filter(None, (following.get(task.uid) for task in along)))
        return _distances(following, ends - following.keys())


def _distances(following: Mapping[str, str], ends: Collection[str]) -> dict[str, int]:
    """Map each pod whose chain in `following` leads to one of `ends` to the number of steps."""
    named_by: dict[str, list[str]] = {}
    for uid, named in following.items():
        named_by.setdefault(named, []).append(uid)
    distances: dict[str, int] = {}
    frontier, steps = list(ends), 0
    while frontier := [uid for named in frontier for uid in named_by.get(named, ())]:
        steps += 1
        distances |= dict.fromkeys(frontier, steps)
    return distances
