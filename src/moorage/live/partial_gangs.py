"""Releases the members of a gang whose start broke off and could not be completed.

A gang that started whole and lost a member later is left alone. The two are told apart by the pods, so
that a restart changes nothing: each member of a start names the next in a ring, and only in a start that
broke off does that lead to a pod that was never bound.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from moorage.kube.client import Client
from moorage.live import pod_writes
from moorage.live.binder import Binder
from moorage.live.mirror import Mirror
from moorage.live.observer import Observer
from moorage.model.decisions import Placement, Start
from moorage.model.groups import Group
from moorage.model.statuses import GroupStatus, Status
from moorage.model.tasks import Phase, Task
from moorage.objects.kinds import POD
from moorage.objects.writes.pods import bound_with

log = logging.getLogger(__name__)

# However late a scheduler comes upon such a gang, it tries for this long first.
LEAST_EFFORT = 5.0


class PartialGangs(Observer):
    def __init__(
        self, client: Client, mirror: Mirror, binder: Binder, observers: list[Observer], patience: float
    ) -> None:
        self._client = client
        self._mirror = mirror
        self._binder = binder
        self._observers = observers
        self._patience = patience
        self._suspects: asyncio.Queue[str] = asyncio.Queue()
        self._never_bound: dict[str, set[str]] = {}  # by suspect, as a deleted pod cannot speak for itself
        self._blocked: set[str] = set()

    def statuses_changed(self, statuses: Sequence[Status]) -> None:
        for status in statuses:
            if isinstance(status, GroupStatus) and status.group.ours and status.our_pods:
                if status.bound and status.verdict is not None:
                    self._suspect(status.group.key)
                    self._blocked.add(status.group.key)
                else:
                    self._blocked.discard(status.group.key)

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None:
        if placement.task.group:
            self._suspect(placement.task.group)
            self._never_bound[placement.task.group].add(placement.task.uid)

    def _suspect(self, group: str) -> None:
        if group not in self._never_bound:
            self._never_bound[group] = set()
            self._suspects.put_nowait(group)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._follow(await self._suspects.get()))

    async def _follow(self, group: str) -> None:
        pause = min(LEAST_EFFORT, self._patience)
        await asyncio.sleep(pause)
        while members := self._stranded(group):
            left = min(task.scheduled or 0.0 for task in members) + self._patience - time.time()
            if left <= 0 and self._mirror.up_to_date:
                await self._release(group)
            await asyncio.sleep(left if 0 < left < pause else pause)
        del self._never_bound[group]
        self._blocked.discard(group)

    async def _release(self, group: str) -> None:
        async with self._binder.suspended(group):
            await self._mirror.watchers[POD].refresh()
            members = self._stranded(group)
            for task in members:
                if refused := await pod_writes.evict(self._client, task):
                    log.warning(
                        "%s of the partly bound gang %s was not released: %s", task.key, group, refused.cause
                    )
                    continue
                log.warning("released %s: the rest of its gang %s could not be bound", task.key, group)
                for observer in self._observers:
                    observer.released(task)

    def _stranded(self, key: str) -> list[Task]:
        group = self._mirror.all(Group).get(key)
        members = [task for task in self._mirror.all(Task).values() if task.group == key]
        if group is None or (key not in self._blocked and _has_minimum(group, members)):
            return []
        following = {
            task.uid: bound_with(self._mirror.catalog.get(POD, task.key)) for task in members if task.node
        }
        never_bound = {task.uid for task in members} | self._never_bound[key]
        ranks = _distances(following, never_bound - following.keys())
        stranded = [task for task in members if task.uid in ranks and task.ours and _holds_room(task)]
        # The farthest go first, so that after a crash the others still lead to the break.
        return sorted(stranded, key=lambda task: -ranks[task.uid])


def _holds_room(task: Task) -> bool:
    return task.node is not None and task.deleted is None and not task.finished


def _has_minimum(group: Group, members: Collection[Task]) -> bool:
    roles = Counter(task.role for task in members if _holds_room(task) or task.phase is Phase.SUCCEEDED)
    return roles.total() >= group.min_member and roles >= Counter(group.role_minimums)


def _distances(following: Mapping[str, str], ends: Collection[str]) -> dict[str, int]:
    """For each pod from which the names lead to one of `ends`, in how many steps."""
    naming: dict[str, list[str]] = {}
    for uid, named in following.items():
        naming.setdefault(named, []).append(uid)
    distances: dict[str, int] = {}
    frontier, steps = list(ends), 0
    while frontier := [uid for named in frontier for uid in naming.get(named, ())]:
        steps += 1
        distances |= dict.fromkeys(frontier, steps)
    return distances
