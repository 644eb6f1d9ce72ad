"""Whose turn it is. A line that failed sleeps until something happens that could help it."""

import math
from collections.abc import Callable, Hashable, Iterator
from heapq import heappop, heappush, heapreplace, nsmallest
from itertools import count

from moorage.engine.jobs import Job
from moorage.engine.lines import Entry, Line, Stage, likeness
from moorage.engine.queues.accounts import Account
from moorage.engine.queues.tree import Queues
from moorage.engine.queues.turns import Turns

# Lines whose time has come take turns, so that a new pod never waits for thousands of them.
_BATCH, _BETWEEN_BATCHES = 20, 0.2


class Backlog:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._turns = Turns(queues)
        self._lines: dict[Hashable, Line] = {}
        self._heads: dict[Account, list[Entry]] = {}  # of awake lines; stale entries are skipped
        self._serials = count()
        self.asleep: dict[Line, None] = {}
        self._first_retry = math.inf  # of any sleeping line, or sooner
        self._next_batch = -math.inf

    def __bool__(self) -> bool:
        """Whether some line is awake."""
        return len(self._lines) > len(self.asleep)

    @property
    def alarm(self) -> float:
        """No sleeping line is to be retried before this."""
        return max(self._first_retry, self._next_batch)

    @property
    def queues_awake(self) -> int:
        return len(self._heads)

    def lines(self) -> Iterator[Line]:
        return iter(self._lines.values())

    def file(self, job: Job, account: Account, stage: Stage, *, personal: bool = False) -> Line:
        if job.line is not None:
            self.remove(job)
        key = account if self._queues.settings.strict_order else likeness(job, stage, personal=personal)
        line = self._lines.get(key)
        if line is None:
            line = self._lines[key] = Line(key, account)
        entry = Entry(-job.priority, stage, job.created, job.key, job.is_gang, next(self._serials), job, line)
        line.add(entry)
        job.line = line
        if line.head is entry:
            self._offer(line)
        return line

    def remove(self, job: Job) -> None:
        line = job.line
        if line is None:
            return
        job.line = None
        was_head = line.head.job is job
        if not line.remove(job):
            del self._lines[line.key]
            self.asleep.pop(line, None)
            line.awake = False
        elif was_head:
            self._offer(line)

    def next(self) -> Job | None:
        """The job to try now. It stays the next until it is filed again, removed, or its line sleeps."""
        while heads := self._heads:
            account = next(iter(heads)) if len(heads) == 1 else self._turns.first(heads)
            heap = heads[account]
            while heap:
                entry = heap[0]
                if entry.line.head is entry and entry.line.awake:
                    return entry.job
                heappop(heap)
            del heads[account]
        return None

    def served(self, account: Account) -> None:
        """Call when a queue has been given something."""
        self._turns.changed(account)

    def sleep(self, line: Line, retry_at: float) -> None:
        line.awake, line.retry_at, line.verdicts_stale = False, retry_at, True
        self.asleep[line] = None
        self._first_retry = min(self._first_retry, retry_at)

    def wake(self, line: Line) -> None:
        if line in self.asleep:
            self._offer(line)

    def wake_where(self, helped: Callable[[Line], bool]) -> None:
        for line in list(filter(helped, self.asleep)):
            self._offer(line)

    def retry_by(self, line: Line, time: float) -> None:
        line.retry_at = min(line.retry_at, time)
        self._first_retry = min(self._first_retry, time)

    def ring(self, now: float) -> None:
        if self.alarm > now:
            return
        due = [line for line in self.asleep if line.retry_at <= now]
        if len(due) > _BATCH:
            due = nsmallest(_BATCH, due, key=lambda line: (-line.head.job.priority, line.retry_at, line.head))
            self._next_batch = now + _BETWEEN_BATCHES
        for line in due:
            self._offer(line)
        self._first_retry = min((line.retry_at for line in self.asleep), default=math.inf)

    def _offer(self, line: Line) -> None:
        """Wakes the line, with its present head. A new head may differ in age, which holds depend on."""
        if not line.awake:
            line.awake = True
            del self.asleep[line]
        heap = self._heads.get(line.account)
        if heap is None:
            self._heads[line.account] = [line.head]
        elif heap and heap[0].line is line and heap[0] is not line.head:  # most often: its last head has gone
            heapreplace(heap, line.head)
        elif len(heap) > 4 * len(self._lines) + 64:
            heap[:] = sorted(
                each.head for each in self.lines() if each.awake and each.account is line.account
            )
        else:
            heappush(heap, line.head)
