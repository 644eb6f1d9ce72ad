"""Maintenance windows: a node takes nothing in its window, and before it only what will be gone in time.

Nobody is evicted for a window. The node empties because it stops taking pods that would outlast it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from moorage.engine.state.backfill_window import BackfillWindow
from moorage.engine.state.node_table import ClearedBy, FilterResult, Floats, Mask, NodeTable
from moorage.engine.state.protocols import Filter, Ledger
from moorage.engine.state.records import Allocation, PodInfo
from moorage.engine.state.shapes import Shape
from moorage.model.nodes import MaintenanceWindow
from moorage.model.reasons import Rule

_NOTICE = 86400.0  # seconds before a window from which a pod with no known end must be preemptible


class Maintenance(Ledger, Filter):
    def __init__(self, node_table: NodeTable, now: Callable[[], float], backfill: BackfillWindow) -> None:
        self._node_table, self._now, self._backfill = node_table, now, backfill
        self.windows: dict[int, MaintenanceWindow] = {}  # by row; only those that have not ended
        self.under_way: set[int] = set()
        self.next_timer = math.inf  # when the next notice period or window starts, or a window ends
        self._times: tuple[float, ...] = ()  # when pods are taken to start, if not now
        self._arrays: Floats | None = None

    def node_changed(self, row: int) -> None:
        node, now = self._node_table.nodes[row], self._now()
        window = node.maintenance if node else None
        if not (window or row in self.windows):
            return
        had_any = bool(self.windows)
        self.windows.pop(row, None)
        self.under_way.discard(row)
        if window and now < window.end:
            self.windows[row] = window
            self.next_timer = min(self.next_timer, _next_edge(window, now))
            if window.start <= now:
                self.under_way.add(row)
        self._arrays = None
        if had_any != bool(self.windows):
            self.chain.clear()

    def pass_edges(self) -> list[int]:
        """Update the rows whose windows have reached an edge since `next_timer` was set, and return them."""
        now, due = self._now(), self.next_timer
        rows = [row for row, window in self.windows.items() if any(due <= at <= now for at in _edges(window))]
        for row in rows:
            self.node_changed(row)
        self.next_timer = min((_next_edge(each, now) for each in self.windows.values()), default=math.inf)
        return rows

    @property
    def ends(self) -> Floats:
        """By row, when the window ends; minus infinity where there is none."""
        ends: Floats = self._edges_by_row()[1]
        return ends

    def closed(self, pods: Iterable[PodInfo], time: float) -> Mask:
        """Return the rows that would refuse one of these pods at that time, or now if it is unknown.

        The placeholders of a booking are judged at its start time.
        """
        starts, ends = self._edges_by_row()
        closed = np.zeros(len(starts), np.bool_)
        time = self._now() if time == math.inf else max(time, self._now())
        for at, end, preemptible in {_stay_of(pod, time) for pod in pods}:
            in_time = end <= starts if end < math.inf else preemptible | (at < starts - _NOTICE)
            closed |= (at < ends) & ~(in_time & (at < starts))
        return closed

    @contextmanager
    def starting_at(self, *times: float) -> Iterator[None]:
        """Meanwhile, allow only the nodes that would take a pod at each of these times."""
        before, self._times = self._times, times
        try:
            yield
        finally:
            self._times = before

    def after_evictions(self, wait: float) -> AbstractContextManager[None]:
        """Meanwhile, allow only the nodes that would take a pod both now and after this wait for victims."""
        return self.starting_at(self._now(), self._now() + wait)

    def refuses(self, allocs: Iterable[Allocation], time: float) -> bool:
        """True if one of these pods could not start on its node at that time."""
        return any(each.row in self.windows and self.closed((each.pod,), time)[each.row] for each in allocs)

    def destinations(self, pods: Iterable[PodInfo]) -> Mask | None:
        """Return the rows to which one job's running pods may be moved, or None for any.

        A pod with no run time would lose its work a second time to a window that is near. So the job goes
        to such a node only if the nodes that it leaves have a window no later.
        """
        running = [pod for pod in pods if pod.task.node is not None] if self.windows else []
        if all(pod.run_time is not None for pod in running):
            return None
        rows = (self._node_table.rows[pod.task.node or ""] for pod in running)
        own = min((self.windows[row].start for row in rows if row in self.windows), default=math.inf)
        starts, ends = self._edges_by_row()
        allowed: Mask = (ends <= self._now()) | (starts >= own) | (self._now() < starts - _NOTICE)
        return allowed

    def applies_to(self, shape: Shape) -> bool:
        return bool(self.windows)

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        closed = np.logical_or.reduce([self.closed((pod,), time) for time in self._times or (self._now(),)])
        if not closed.any():
            return ()
        if pod.run_time is not None:
            self._backfill.note_end(float(self._edges_by_row()[0][closed].max()))
        return [FilterResult(Rule.MAINTENANCE, ~closed, "", ClearedBy.TIME)]

    def last_choices(self, pod: PodInfo) -> Mask | None:
        """Return the nodes that have a window, if the pod states no run time.

        Such a pod may still run when the window starts, and would then lose its work.
        """
        return self.ends > self._now() if pod.run_time is None else None

    def _edges_by_row(self) -> Floats:
        if self._arrays is None or self._arrays.shape[1] != self._node_table.size:
            self._arrays = np.full((2, self._node_table.size), -math.inf)
            for row, window in self.windows.items():
                self._arrays[:, row] = window.start, window.end
        return self._arrays


def _edges(window: MaintenanceWindow) -> tuple[float, float, float]:
    return window.start - _NOTICE, window.start, window.end


def _next_edge(window: MaintenanceWindow, now: float) -> float:
    return min((edge for edge in _edges(window) if edge > now), default=math.inf)


def _stay_of(pod: PodInfo, time: float) -> tuple[float, float, bool]:
    """Return when the pod would start and end if it were placed at that time, and if it is preemptible."""
    if pod.job.reservation is not None:
        time = max(time, pod.job.reservation.start or time)
    return time, pod.end_time(time), pod.preemptible
