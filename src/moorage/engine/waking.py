"""Puts failed lines to sleep, and wakes only those that a change could help."""

import math
from collections.abc import Collection, Sequence
from operator import le

from moorage.engine.attempts import Failure
from moorage.engine.backlog import Backlog
from moorage.engine.columns import Columns
from moorage.engine.jobs import Job
from moorage.engine.lines import Line
from moorage.engine.news import News

_EVICTION_RETRY = 1.0  # searches for victims are dear, so changes that might yield some gather this long
_BATCH, _BETWEEN_BATCHES = 20, 0.2  # and the lines take turns, so that a new pod never waits for all of them
_SWEEP_AFTER = 300.0  # all lines are retried this long after any change, in case a trigger was missed


class Waker:
    def __init__(self, columns: Columns, backlog: Backlog) -> None:
        self._columns = columns
        self._backlog = backlog
        self._sweep_at = math.inf
        self.has_neighbourly = False  # some sleeping line may be helped by a pod being placed

    @property
    def alarm(self) -> float:
        return min(self._backlog.alarm, self._sweep_at) if self._backlog.asleep else math.inf

    def sleep(
        self, line: Line, job: Job, failures: Sequence[Failure], *, might_evict: bool, retry_at: float
    ) -> None:
        shapes = {member.shape for member in job.pending.values()}
        line.least = [min(column) for column in zip(*(shape.ask.tolist() for shape in shapes), strict=True)]
        line.waits_for_queue = job.reservation is not None or any(failure.breach for failure in failures)
        line.might_evict = might_evict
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

    def room_freed(self, rows: Collection[int]) -> None:
        most = self._columns.free[list(rows)].max(axis=0).tolist()
        self._backlog.wake_where(lambda line: line.waits_for_queue or all(map(le, line.least, most)))

    def neighbours_changed(self) -> None:
        if self.has_neighbourly:
            self.has_neighbourly = False
            self._backlog.wake_where(lambda line: line.reads_neighbours)
