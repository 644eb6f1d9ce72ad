"""Waiting jobs that are alike stand in one line: when its head does not fit, none of them does."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from enum import IntEnum
from heapq import heapify, heappop, heappush

from msgspec import Struct

from moorage.engine.jobs import Job, Member
from moorage.engine.queues.accounts import Account
from moorage.engine.shapes import Shape
from moorage.model.reasons import Verdict

Verdicts = dict[Shape | None, Verdict]  # under None, the one for every pod of a minimum

_POD_CREATION_LAG = 30.0  # pods made within this many seconds of their group count as being as old


class Stage(IntEnum):
    """Which of a priority's jobs go first."""

    REPAIR = 0  # it runs below its minimum
    MINIMUM = 1
    EXTRA = 2


class Entry(Struct, order=True):
    """A job's place in a line. The first four fields set the order; the next two keep entries distinct."""

    negated_priority: int
    stage: Stage
    created: float
    key: str
    is_gang: bool
    serial: int
    job: Job
    line: Line


class Line:
    __slots__ = (
        "_entries",
        "_heap",
        "account",
        "awake",
        "head",
        "key",
        "least",
        "might_evict",
        "reads_neighbours",
        "retry_at",
        "verdicts",
        "verdicts_at",
        "verdicts_stale",
        "waits_for_queue",
    )

    def __init__(self, key: Hashable, account: Account) -> None:
        self.key = key
        self.account = account
        self.awake = True
        self.head: Entry  # of its first job; a line is dropped when it has none
        self._entries: dict[Job, Entry] = {}
        self._heap: list[Entry] = []

        # While it sleeps: what could help it.
        self.least: list[int] = []  # room on a node, of at least this in every column
        self.waits_for_queue = False
        self.reads_neighbours = False
        self.might_evict = False
        self.retry_at = math.inf

        # Why it waits, worked out only when someone asks.
        self.verdicts: Verdicts = {}
        self.verdicts_at = -math.inf
        self.verdicts_stale = True

    def __len__(self) -> int:
        return len(self._entries)

    def jobs(self) -> list[Job]:
        return list(self._entries)

    def first(self, count: int) -> list[Job]:
        """Up to `count` of its first jobs, in no order, without sorting them all."""
        found: list[Job] = []
        frontier = [(self._heap[0], 0)] if self._heap else []
        while frontier and len(found) < count:
            entry, position = heappop(frontier)
            if self._entries.get(entry.job) is entry:
                found.append(entry.job)
            for child in range(2 * position + 1, min(2 * position + 3, len(self._heap))):
                heappush(frontier, (self._heap[child], child))
        return found

    def add(self, entry: Entry) -> None:
        self._entries[entry.job] = entry
        heappush(self._heap, entry)
        self.head = self._heap[0]

    def entry_of(self, job: Job) -> Entry:
        return self._entries[job]

    def remove(self, job: Job) -> bool:
        """Whether any job is left."""
        entries, heap = self._entries, self._heap
        if entries.pop(job) is self.head:
            heappop(heap)
            while heap and entries.get(heap[0].job) is not heap[0]:
                heappop(heap)
        elif len(heap) > 2 * len(entries) + 16:
            heap[:] = entries.values()
            heapify(heap)
        if heap:
            self.head = heap[0]
        return bool(heap)


def turn_of(job: Job) -> tuple[int, int, float, str]:
    """Its place among its queue's jobs. One that is in no line counts as waiting for its minimum."""
    stage = job.line.entry_of(job).stage if job.line else Stage.MINIMUM
    return -job.priority, stage, job.created, job.key


def likeness(job: Job, stage: Stage, *, personal: bool) -> Hashable:
    """Equal for jobs that fit or fail together. `personal` jobs met a rule that reads their labels."""
    group = job.group
    if group is None:
        for member in job.pending.values():
            return job.account, job.priority, _member_likeness(member, personal)
    elif not (job.seated or job.succeeded or group.parts or group.part_policies or group.reservation):
        kinds = Counter(
            (_member_likeness(member, personal), member.task.role) for member in job.pending.values()
        )
        minimums = group.min_member, frozenset(group.role_minimums.items())
        if job.reservation is None and not group.preemption_delay:
            # Only a line's head is offered a hold, so it must also be the one that has waited longest.
            since = job.waiting_since()
            return (
                job.account,
                job.priority,
                stage,
                frozenset(kinds.items()),
                minimums,
                group.network,
                group.tenure,
                since if abs(since - job.created) > _POD_CREATION_LAG else None,
            )
    return job


def _member_likeness(member: Member, personal: bool) -> Hashable:
    task = member.task
    kind = member.shape, member.preemptible, member.revocable, member.run_time, task.tenure, member.shunned
    if personal or task.mounts or task.needs.peers:
        return kind, task.namespace, frozenset(task.labels.items()), task.mounts
    return kind
