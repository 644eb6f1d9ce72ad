"""Puts failed lines to sleep, and wakes only those that a change could help."""

import math
from collections.abc import Collection, Sequence
from operator import le

from moorage.engine.attempts import Failure
from moorage.engine.backlog import Backlog
from moorage.engine.calendar.calendar import Calendar
from moorage.engine.calendar.holds import Hold
from moorage.engine.columns import Columns
from moorage.engine.jobs import Job
from moorage.engine.lines import Line
from moorage.engine.news import News
from moorage.engine.queues.accounts import Account

_EVICTION_RETRY = 1.0  # searches for victims are dear, so changes that might yield some gather this long
_BATCH, _BETWEEN_BATCHES = 20, 0.2  # and the lines take turns, so that a new pod never waits for all of them
_SWEEP_AFTER = 300.0  # all lines are retried this long after any change, in case a trigger was missed


class Waker:
    def __init__(self, columns: Columns, backlog: Backlog, calendar: Calendar) -> None:
        self._columns = columns
        self._backlog = backlog
        self._calendar = calendar
        self._sweep_at = math.inf
        self.successors: dict[Account, list[Line]] = {}  # that may get a queue's hold, the first last
        self.has_neighbourly = False  # some sleeping line may be helped by a pod being placed

    @property
    def alarm(self) -> float:
        return min(self._backlog.alarm, self._sweep_at) if self._backlog.asleep else math.inf

    def sleep(self, line: Line, job: Job, failures: Sequence[Failure], retry_at: float) -> None:
        members = job.pending.values()
        asks = [shape.ask.tolist() for shape in {member.shape for member in members}]
        line.least = asks[0] if len(asks) == 1 else list(map(min, *asks))
        line.waits_for_queue = job.reservation is not None or any(failure.breach for failure in failures)
        hold = self._calendar.waiting.by_account.get(line.account)
        line.barred_by = hold if hold and self._calendar.holds.never_lends(hold, members) else None
        self.has_neighbourly |= line.reads_neighbours
        self._backlog.sleep(line, retry_at)

    def hear(self, news: News, now: float) -> None:
        backlog = self._backlog
        if not backlog.asleep:
            self._sweep_at = math.inf
        elif news.everything or self._sweep_at <= now:
            self._sweep_at = math.inf
            backlog.wake_where(lambda line: True)
        elif news:
            self._sweep_at = min(self._sweep_at, now + _SWEEP_AFTER)
            if news.freed_rows:
                self.room_freed(news.freed_rows)
            if news.neighbours:
                self.neighbours_changed()
            hopeful = (line for line in backlog.asleep if line.might_evict or news.victims)
            for place, line in enumerate(hopeful):
                backlog.retry_by(line, now + _EVICTION_RETRY + place // _BATCH * _BETWEEN_BATCHES)
        backlog.ring(now)

    def room_freed(self, freed: Collection[int]) -> None:
        rows, holds = list(freed), self._calendar.holds
        free = self._columns.free[rows]
        most: dict[Hold | None, list[int]] = {None: free.max(axis=0).tolist()}

        def helped(line: Line) -> bool:
            hold = line.barred_by
            if hold is not None and hold not in most:
                most[hold] = holds.left_free(hold, rows, free).max(axis=0).tolist()
            return line.waits_for_queue or all(map(le, line.least, most[hold]))

        self._backlog.wake_where(helped)

    def pass_holds_on(self) -> None:
        """Offers the room of holds given up, and wakes their queues' lines in turn until one has a hold."""
        waiting = self._calendar.waiting
        while waiting.given_up:
            hold = waiting.given_up.pop()
            self.room_freed(hold.seats)
            if hold.account is not None and hold.account not in waiting.by_account:
                lines = (line for line in self._backlog.asleep if line.account is hold.account)
                self.successors[hold.account] = sorted(lines, key=lambda line: line.head, reverse=True)
        for account, lines_left in list(self.successors.items()):
            if account in waiting.by_account or not lines_left:
                del self.successors[account]
            else:
                self._backlog.wake(lines_left.pop())

    def neighbours_changed(self) -> None:
        if self.has_neighbourly:
            self.has_neighbourly = False
            self._backlog.wake_where(lambda line: line.reads_neighbours)
