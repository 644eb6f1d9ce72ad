"""Puts an equivalence class that does not fit to sleep, and wakes it only for a change that could help.

This is the role of kube-scheduler's queueing hints. A row is a node's index in the node table; a hold is
capacity kept for a job that has waited long; neighbours are the pods that affinity and spread rules read.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from operator import le

from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.policies.base import Outlook
from moorage.engine.loop.job_tracker import JobTracker
from moorage.engine.loop.scheduling_queue import EquivalenceClass, QueuedJob, SchedulingQueue
from moorage.engine.placement.allocate import AllocateFailure
from moorage.engine.queues.entitlement import may_reclaim
from moorage.engine.queues.limits import LimitKind
from moorage.engine.queues.users import rank_in_queue
from moorage.engine.reservations.holds import Hold
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.changes import Changes
from moorage.engine.state.node_table import NodeTable
from moorage.engine.state.records import JobInfo, QueueInfo
from moorage.engine.state.totals import Totals, total

_EVICTION_RETRY = 1.0  # victim searches are expensive, so changes are batched for this many seconds
_PATIENCE = 0.1  # a job that could reclaim only for a share is retried after this part of its wait so far
_EVICTORS_RETRIED = 20
_ANY_CHANGE = Outlook.ANY_CHANGE
_SWEEP_AFTER = 300.0  # all classes are retried this long after any change, in case a trigger was missed


class _WakeOrder:
    """Wakes one queue's classes in order, one at a time, as the first usually takes all that was freed."""

    def __init__(self, eq_classes: list[EquivalenceClass], helps: Callable[[EquivalenceClass], bool]) -> None:
        self._eq_classes = sorted(eq_classes, key=lambda eq_class: eq_class.head, reverse=True)
        self._helps = helps
        self._woken: QueuedJob | None = None
        self._sorted_for: Totals | None = None  # what the queue had when its users were last compared

    def advance(self, waiting: SchedulingQueue) -> bool:
        """Wake the next class once the last one woken has been tried. Return False when none is left."""
        if self._eq_classes and (queue := self._eq_classes[0].queue).share_by:
            self._sort_by_user(queue)
        last = self._woken
        if last is not None and last.eq_class.awake and last.eq_class.head is last:
            return True
        while self._eq_classes:
            eq_class = self._eq_classes.pop()
            if eq_class in waiting.asleep and self._helps(eq_class):
                waiting.wake(eq_class)
                self._woken = eq_class.head
                return True
        return False

    def _sort_by_user(self, queue: QueueInfo) -> None:
        """Sort the classes anew after a placement, which may have put another user first."""
        if self._sorted_for != queue.allocated:
            self._sorted_for, self._woken = dict(queue.allocated), None
            self._eq_classes.sort(key=lambda eq_class: rank_in_queue(eq_class.head.job), reverse=True)


class _FreedCapacity:
    """The free resources of the rows where something was freed, to test sleeping classes against."""

    def __init__(
        self, node_table: NodeTable, manager: ReservationManager, rows: list[int], queues: set[QueueInfo]
    ) -> None:
        self._queues = queues  # those in which it was freed
        self._node_table = node_table
        self._manager = manager
        self._rows = rows
        self._refresh()

    def might_help(self, eq_class: EquivalenceClass) -> bool:
        """Cheap check: the class waits for a queue limit, or each resource is free enough on some row."""
        return eq_class.waits_under in self._queues or all(map(le, eq_class.min_request, self._most))

    def helps(self, eq_class: EquivalenceClass) -> bool:
        """Like `might_help`, but up to date, and less what the hold of the class's own queue keeps."""
        if self._seen_at != self._node_table.clock:
            self._refresh()
        if not self.might_help(eq_class):
            return False
        holds, hold = self._manager.holds, self._manager.grants.by_queue.get(eq_class.queue)
        if hold is None or eq_class.waits_under in self._queues:
            return True
        if hold not in self._left_by:
            self._left_by[hold] = holds.left_free(hold, self._rows, self._free).max(axis=0).tolist()
        fits = all(map(le, eq_class.min_request, self._left_by[hold])) or not hold.enforced
        return (
            fits
            or not holds.blocks_all(hold, eq_class.head.job.pending.values())
            or not holds.blocks_all(hold, eq_class.shortest().pending.values())
        )

    def _refresh(self) -> None:
        self._seen_at = self._node_table.clock
        self._free = self._node_table.free[self._rows]
        self._most: list[int] = self._free.max(axis=0).tolist()
        self._left_by: dict[Hold, list[int]] = {}


@dataclass(eq=False)
class Requeuer:
    """Decides which sleeping classes to wake. Called by the `Scheduler`."""

    cluster: Cluster
    waiting: SchedulingQueue
    manager: ReservationManager
    tracker: JobTracker

    def __post_init__(self) -> None:
        self._sweep_at = math.inf
        self.wake_orders: list[_WakeOrder] = []
        self._any_reads_neighbours = False  # placing a pod might help some sleeping class

    @property
    def next_timer(self) -> float:
        return min(self.waiting.next_timer, self._sweep_at) if self.waiting.asleep else math.inf

    def sleep(
        self, job: JobInfo, failures: Sequence[AllocateFailure], *, outlook: Outlook, retry_at: float
    ) -> None:
        """Put the job's class to sleep, noting which changes could help it."""
        waiting = self.waiting
        if (before := waiting.class_of.get(job)) is None:
            return
        tried, parent, before.parent = before.entry_of(job), before.parent, None
        filtered = self._reads_neighbours(job)
        if filtered or parent is not None or waiting.is_misfiled(job):  # the rest of its class may differ
            self.tracker.update_queue(job, filtered=filtered, was_tried=True)
        if (eq_class := waiting.class_of.get(job)) is None:
            return
        if parent is not None:
            self._resume(parent, tried, outlook, retry_at)
        elif eq_class.awake and eq_class.head.job is job:
            eq_class.reads_neighbours, eq_class.outlook = filtered, outlook
            self._note_needs(eq_class, failures)
            waiting.sleep(eq_class, retry_at)
            waiting.try_to_backfill(eq_class, eq_class.head)

    def _resume(self, parent: EquivalenceClass, tried: QueuedJob, outlook: Outlook, retry_at: float) -> None:
        """Go on with a class after the job that was taken from it has failed to backfill.

        If that job is now a head, its class stays awake, since the job has yet to seek a hold.
        """
        waiting = self.waiting
        if waiting.class_of[tried.job] is not parent:
            waiting.wake(parent)
        elif not parent.awake:
            parent.outlook = max(parent.outlook, outlook)
            waiting.retry_by(parent, retry_at)
            waiting.try_to_backfill(parent, tried)

    def _reads_neighbours(self, job: JobInfo) -> bool:
        pods, kube = {pod.shape: pod for pod in job.pending.values()}.values(), self.cluster.kube
        return any(pod.task.requirements.peers or pod.task.mounts or kube.masks(pod) for pod in pods)

    def _note_needs(self, eq_class: EquivalenceClass, failures: Sequence[AllocateFailure]) -> None:
        """Note what the class's head lacks on nodes and in its queue, to test later changes against."""
        job = eq_class.head.job
        if eq_class.outlook:
            fewest = min((each.pods for each in failures), key=len, default=())
            eq_class.asked = total(pod.demand for pod in fewest)
        requests = [shape.ask.tolist() for shape in {pod.shape for pod in job.pending.values()}]
        eq_class.min_request = requests[0] if len(requests) == 1 else list(map(min, *requests))
        eq_class.waits_under = self._waits_under(job, failures)
        self._any_reads_neighbours |= eq_class.reads_neighbours

    def on_changes(self, changes: Changes, now: float) -> None:
        """Wake the classes that the changes could help, and those whose retry time has come."""
        waiting = self.waiting
        if not waiting.asleep:
            self._sweep_at = math.inf
        elif changes.everything:
            self._sweep_at = math.inf
            waiting.wake_where(lambda eq_class: True)
        elif changes:
            self._sweep_at = min(self._sweep_at, now + _SWEEP_AFTER)
            if changes.freed_rows:
                self._capacity_freed(changes.freed_rows, {self.cluster.queues.root, *changes.freed_in})
            if changes.queues:
                waiting.wake_where(lambda eq_class: eq_class.queue in changes.queues)
            if changes.neighbours:
                self.neighbours_changed()
            self._plan_retries(changes, now)
        if self._sweep_at <= now:
            self._sweep_at = math.inf
            for eq_class in waiting.asleep:
                waiting.retry_by(eq_class, now)
        waiting.run_timers(now)

    def _waits_under(self, job: JobInfo, failures: Sequence[AllocateFailure]) -> QueueInfo | None:
        """Return the queue in which a pod's end could help the job on any node; the root for any queue."""
        exceeded = [found for each in failures if (found := each.violation or each.model_violation)]
        if job.reservation is not None or any(each.kind is LimitKind.GUARANTEES for each in exceeded):
            return self.cluster.queues.root
        return min(exceeded, key=lambda each: len(each.queue.path)).queue if exceeded else None

    def _plan_retries(self, changes: Changes, now: float) -> None:
        """Have the classes retried to which the changes could give victims."""
        queues, soon = self.cluster.queues, now + _EVICTION_RETRY
        branches = {queue for queue in changes.freed_in if len(queue.path) == 2}
        for eq_class in self.waiting.asleep:
            outlook, queue = eq_class.outlook, eq_class.queue
            if eq_class.retry_at <= soon or not (outlook or changes.victims):
                continue
            has_less = len(queue.path) > 1 and queue.path[-2] in branches
            if (
                outlook is _ANY_CHANGE
                or changes.victims
                or (has_less and may_reclaim(queues, queue, eq_class.asked))
            ):
                self.waiting.retry_by(eq_class, soon)
            elif (waited := now - eq_class.head.created) < _SWEEP_AFTER / _PATIENCE:
                self.waiting.retry_by(eq_class, max(soon, now + _PATIENCE * waited))

    def _capacity_freed(self, freed: Collection[int], queues: set[QueueInfo]) -> None:
        capacity = _FreedCapacity(self.cluster.node_table, self.manager, list(freed), queues)
        by_queue: dict[QueueInfo, list[EquivalenceClass]] = {}
        for eq_class in filter(capacity.might_help, self.waiting.asleep):
            by_queue.setdefault(eq_class.queue, []).append(eq_class)
        self.wake_orders += (_WakeOrder(eq_classes, capacity.helps) for eq_classes in by_queue.values())

    def wake_next(self) -> None:
        """Wake the next classes that freed capacity or a released hold could help. Call between jobs."""
        grants = self.manager.grants
        while grants.given_up:
            hold = grants.given_up.pop()
            self._capacity_freed(hold.allocations, set(hold.queue.path if hold.queue else ()))
            if hold.queue not in grants.by_queue:
                asleep = [each for each in self.waiting.asleep if each.queue is hold.queue]
                self.wake_orders.append(_WakeOrder(asleep, lambda each: each.queue not in grants.by_queue))
        self.wake_orders = [order for order in self.wake_orders if order.advance(self.waiting)]

    def neighbours_changed(self) -> None:
        if self._any_reads_neighbours:
            self._any_reads_neighbours = False
            self.waiting.wake_where(lambda eq_class: eq_class.reads_neighbours)

    def retry_evictors(self) -> None:
        """Wake the first classes that might evict, while the pods just started can still be withdrawn."""
        evictors = (eq_class for eq_class in self.waiting.asleep if eq_class.outlook >= Outlook.WITHIN_SHARE)
        for eq_class in nsmallest(_EVICTORS_RETRIED, evictors, key=lambda each: each.head):
            self.waiting.wake(eq_class)
