"""Holds, and the filter that enforces them. A hold keeps capacity for a job from a future start time.

As in Slurm's backfill, other pods may use the capacity until then if they will end in time or can be evicted.
A row is a node's index in the node table, and a column is a resource's.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.reservations.backfill import HoldOwner
from moorage.engine.reservations.forecast import NEVER, Forecast, PlannedAllocations
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.node_table import (
    CEILING,
    GPU_COLUMN,
    ClearedBy,
    FilterResult,
    Ints,
    Mask,
    NodeTable,
)
from moorage.engine.state.protocols import Filter
from moorage.engine.state.records import TERMINATING, Allocation, JobInfo, PodInfo
from moorage.engine.state.shapes import Charge, Shape
from moorage.engine.state.totals import total
from moorage.model.gpus import AMD_GPU, GPU
from moorage.model.reasons import Rule

_FEW_HOLDS = 2


class Hold:
    """The allocations that a job is to get at `start`, which is infinity if unknown."""

    def __init__(self, owner: HoldOwner, forecast: Forecast, cluster: Cluster, end: float = math.inf) -> None:
        self.owner = owner
        self.job = owner.job
        self.queue = owner.job.queue
        self.forecast = forecast
        self.pods = [alloc.pod for alloc in forecast.allocations]
        self.start = forecast.start
        self.end = end
        self.made = cluster.now
        self.checked = cluster.now  # when its limits and its standing were last checked
        self.seniority = owner.seniority
        self.revision = owner.job.revision
        self.enforced = True  # False while it would idle more GPUs than `maxHeld` allows
        self.awaited: set[PodInfo] = set()  # pods that the hold waits for, though they state no end
        self.allocations: dict[int, list[Allocation]] = {}  # by row
        for alloc in forecast.allocations:
            self.allocations.setdefault(alloc.row, []).append(alloc)
        self.rows: Ints = np.array(list(self.allocations), np.int64)
        self.spare: Ints = np.zeros((0, 0), np.int64)  # for each of `rows`, what is unused at the start
        self.spare_at = -1  # the node table's clock when `spare` was computed
        self.planned = PlannedAllocations(forecast.allocations, NEVER)  # what other holds leave room for
        ends_at = forecast.end if owner.booked_start is None else end
        self.planned_until_end = PlannedAllocations(forecast.allocations, ends_at)  # for start estimates

    @cached_property
    def charge(self) -> Charge:
        return tuple(total(alloc.charge for alloc in self.forecast.allocations).items())

    def is_active_at(self, time: float) -> bool:
        return self.enforced and self.start <= time and (time < self.end or self.end == math.inf)

    def is_gone_by_start(self, alloc: Allocation, now: float) -> bool:
        pod = alloc.pod
        return (
            alloc.status is TERMINATING
            or pod in self.awaited
            or self.made < pod.end_time(now) <= self.start < math.inf
            or self.owner.can_evict(pod, self.start)
        )


class Holds(Filter):
    """All holds, by job and by row. As a filter, rejects the nodes where a pod would delay a hold."""

    masks_for = assigns_for = Rule.HELD

    def __init__(self, cluster: Cluster, owns: Callable[[JobInfo, JobInfo], bool], guard: JobGuard) -> None:
        self._cluster = cluster
        self._guard = guard  # other jobs' placements run a hold's code, and must not be blamed for its errors
        self._owns = owns  # whether the first job is an owner of the second, a reservation
        self._on_row: dict[int, list[Hold]] = {}
        self._rows: Ints | None = None  # the keys of `_on_row`
        self._layout = -1
        self.by_job: dict[JobInfo, Hold] = {}
        self._bookings: dict[JobInfo, Hold] = {}

    def add(self, hold: Hold) -> None:
        self.remove(hold.job)
        if not self.by_job:
            self.chain.clear()
        self.by_job[hold.job] = hold
        if hold.owner.booked_start is not None:
            self._bookings[hold.job] = hold
        for row in hold.allocations:
            self._on_row.setdefault(row, []).append(hold)
        self._reset_spare(hold)

    def remove(self, job: JobInfo) -> None:
        hold = self.by_job.pop(job, None)
        if hold is None:
            return
        self._bookings.pop(job, None)
        if not self.by_job:
            self.chain.clear()
        self._reset_spare(hold)
        for row in hold.allocations:
            self._on_row[row].remove(hold)
            if not self._on_row[row]:
                del self._on_row[row]

    def still_fits(self, hold: Hold, rows: Sequence[int]) -> bool:
        """True if the hold's allocations on these rows will still fit at its start."""
        node_table, allowed = self._cluster.node_table, self._cluster.kube.nodes.allowed
        return not self.meets_maintenance(hold) and all(
            all(allowed(alloc.pod.shape.requirements.node)[row] for alloc in hold.allocations[row])
            and _fits(node_table, row, hold.allocations[row], others := self._others(hold, row))
            and self._cluster.dra.would_fit(hold.allocations[row], others)
            for row in rows
        )

    def meets_maintenance(self, hold: Hold) -> bool:
        """True if a node of the hold would refuse its pods at its start, for a maintenance window."""
        maintenance = self._cluster.maintenance
        return any(
            maintenance.closed((alloc.pod for alloc in hold.allocations[row]), hold.start)[row]
            for row in maintenance.windows.keys() & hold.allocations.keys()
        )

    def on_row(self, row: int) -> Sequence[Hold]:
        return self._on_row.get(row, ())

    def bookings(self) -> list[Hold]:
        return list(self._bookings.values())

    def enforce(self, hold: Hold, enforced: bool) -> None:
        if hold.enforced != enforced:
            hold.enforced = enforced
            self._reset_spare(hold)

    @contextmanager
    def lifted(self, holds: Iterable[Hold]) -> Iterator[None]:
        """Enforce none of these holds meanwhile."""
        enforced = [hold for hold in holds if hold.enforced]
        for hold in enforced:
            self.enforce(hold, False)
        try:
            yield
        finally:
            for hold in enforced:
                self.enforce(hold, True)

    def changed_since(self, clock: int) -> Collection[Hold]:
        return self._holds_where(lambda rows: self._cluster.node_table.version[rows] > clock)

    def idle_gpus(self) -> dict[Hold, int]:
        """Return how many free GPUs each hold keeps idle. Holds that keep none may be absent."""
        node_table = self._cluster.node_table
        names = {GPU, AMD_GPU, *(kind.resource for kind in self._cluster.cards.kinds)}
        gpus = [node_table.index[name] for name in names if name in node_table.index]
        idle = {}
        for hold in self._holds_where(lambda rows: np.asarray(node_table.free[rows][:, gpus].any(axis=1))):
            kept = (node_table.free[hold.rows] - self._spare(hold))[:, gpus]
            idle[hold] = sum(np.maximum(kept, 0).ravel().tolist())
        return idle

    def blocks_all(self, hold: Hold, pods: Iterable[PodInfo]) -> bool:
        """True if none of the pods may ever use the hold's capacity. For pods of the hold's own queue."""
        return not any(pod.preemptible or pod.job is hold.job or self._may_use(hold, pod) for pod in pods)

    def left_free(self, hold: Hold, rows: list[int], free: Ints) -> Ints:
        """Return the part of `free`, the free resources on `rows`, that the hold does not need."""
        if hold.allocations.keys().isdisjoint(rows):
            return free
        spare, left = self._spare(hold), free.copy()
        for position, row in enumerate(rows):
            if row in hold.allocations:
                left[position] = np.minimum(spare[hold.rows == row][0], free[position])
        return left

    def applies_to(self, shape: Shape) -> bool:
        return bool(self.by_job)

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        """Return one mask for each hold in the way. Skips holds on full nodes, which is most when busy."""
        node_table, ask = self._cluster.node_table, pod.shape.ask
        own = self.by_job.get(pod.job)
        masks = []
        for hold in self._holds_where(lambda rows: np.asarray((node_table.free[rows] >= ask).all(axis=1))):
            if hold is own or not hold.enforced:
                continue
            short = hold.rows[(self._spare(hold) < ask).any(axis=1)]
            if own is not None:  # `_spare` counts the pod's own hold too, so `assign` decides on those rows
                short = short[~np.isin(short, own.rows)]
            if len(short) and not self._may_use(hold, pod):  # asked last, as it may need the fair shares
                allowed = np.ones(node_table.size, np.bool_)
                allowed[short] = False
                key = (hold.job.reservation or hold.job).key
                masks.append(FilterResult(Rule.HELD, allowed, key, ClearedBy.FREEING_ROOM))
        return masks

    def last_choices(self, pod: PodInfo) -> Mask | None:
        """Return the nodes where the pod would delay a hold or be evicted for it, even if it may."""
        if (booking := pod.job.reservation) and (booking.start or -math.inf) > self._cluster.now:
            return None  # it takes no room now, and its forecast leaves room for the bookings at its time
        node_table, ask, end = self._cluster.node_table, pod.shape.ask, pod.end_time(self._cluster.now)
        last = np.zeros(node_table.size, np.bool_)
        for hold in self._holds_where(lambda rows: np.asarray((node_table.free[rows] >= ask).all(axis=1))):
            is_own = hold.job is pod.job or self._owns(pod.job, hold.job)
            if hold.enforced and not (is_own or end <= hold.start < math.inf):
                last[hold.rows[(self._spare(hold) < ask).any(axis=1)]] = True
        return last

    def assign(self, alloc: Allocation) -> Allocation | None:
        """Decide what `masks` cannot: a pod whose card or devices are now known, or with its own hold."""
        pod = alloc.pod
        if not (pod.shape.share or alloc.devices or pod.job in self.by_job) or self._allows(alloc):
            return alloc
        if alloc.devices:  # other devices of the node may serve it
            held = (each for hold in self._on_row[alloc.row] for each in hold.allocations[alloc.row])
            if (other := self._cluster.dra.assign_around(alloc, held)) and self._allows(other):
                return other
        return None

    def promised_end(self, alloc: Allocation) -> float | None:
        """Return the pod's end time if ending by then is what lets this allocation use held capacity."""
        if alloc.row not in self._on_row or alloc.pod.run_time is None:
            return None
        end = alloc.pod.end_time(self._cluster.now)
        return end if any(end <= hold.start < math.inf for hold in self._on_row[alloc.row]) else None

    def _allows(self, alloc: Allocation) -> bool:
        return all(self._may_use(hold, alloc.pod) for hold in self._overlapped(alloc))

    def _overlapped(self, alloc: Allocation) -> Iterator[Hold]:
        node_table, row, job = self._cluster.node_table, alloc.row, alloc.pod.job
        for hold in self._on_row.get(row, ()):
            if hold.enforced and hold.job is not job:
                held = hold.allocations[row]
                shares_a_card = any(set(alloc.cards) & set(each.cards) for each in held)
                others = self._others(hold, row, job)
                if (
                    shares_a_card
                    or not _fits(node_table, row, [alloc], held + others)
                    or (alloc.devices and not self._cluster.dra.would_fit(held, [*others, alloc]))
                ):
                    yield hold

    def _may_use(self, hold: Hold, pod: PodInfo) -> bool:
        """True if the pod may use the capacity: it ranks ahead, ends in time, can be evicted or owns it."""
        own = self.by_job.get(pod.job)
        if own is not None and hold.owner.booked_start is None and own.seniority < hold.seniority:
            return True
        try:
            may_use = (
                pod.end_time(self._cluster.now) <= hold.start < math.inf
                or not hold.owner.is_behind(pod)
                or hold.owner.may_borrow(pod, hold.start)
                or self._owns(pod.job, hold.job)
            )
            if not may_use:
                hold.owner.note_refusal(pod, hold.start)
            return may_use
        except Exception as error:
            self._guard.record(hold.job, error)
            return True

    def _others(self, hold: Hold, row: int, without: JobInfo | None = None) -> list[Allocation]:
        """Return the other allocations, running or held, that will be on the row at the hold's start."""
        now = self._cluster.now
        others = [
            other
            for other in self._on_row[row]
            if other is not hold and other.job is not without and other.is_active_at(hold.start)
        ]
        staying = [
            alloc
            for alloc in self._cluster.allocations_on(row)
            if not (hold.is_gone_by_start(alloc, now) or any(alloc.pod in other.awaited for other in others))
        ]
        return staying + [alloc for other in others for alloc in other.allocations[row]]

    def _holds_where(self, test: Callable[[Ints], Mask]) -> Collection[Hold]:
        """Return the holds with a row that passes `test`, or all holds if too few to be worth testing."""
        if len(self.by_job) <= _FEW_HOLDS:
            return self.by_job.values()
        if self._rows is None:
            self._rows = np.array(sorted(self._on_row), np.int64)
        return {hold: None for row in self._rows[test(self._rows)].tolist() for hold in self._on_row[row]}

    def _spare(self, hold: Hold) -> Ints:
        node_table = self._cluster.node_table
        if self._layout != node_table.layout:
            self._layout = node_table.layout
            for each in self.by_job.values():
                self._reset_spare(each)
        if hold.spare_at != node_table.clock:
            try:
                for position in np.flatnonzero(node_table.version[hold.rows] > hold.spare_at).tolist():
                    row = int(hold.rows[position])
                    left = _room_left(node_table, row, hold.allocations[row] + self._others(hold, row))
                    hold.spare[position] = [max(amount, 0) for amount in left]
            except Exception as error:
                self._guard.record(hold.job, error)
            hold.spare_at = node_table.clock
        return hold.spare

    def _reset_spare(self, hold: Hold) -> None:
        self._rows = None
        for each in {hold, *(other for row in hold.allocations for other in self._on_row[row])}:
            each.spare = np.zeros((len(each.rows), len(self._cluster.node_table.index)), np.int64)
            each.spare_at = -1


def _room_left(node_table: NodeTable, row: int, allocs: Iterable[Allocation]) -> list[int]:
    """Return the node's capacity minus `allocs`, by column. A shared card counts once, as a whole GPU."""
    left: list[int] = node_table.capacity[row].tolist()
    cards: set[object] = set()
    for alloc in allocs:
        pod = alloc.pod
        if pod.task.holds_card:
            cards.add(pod.task.holds_card)
            continue
        for name, amount in pod.shape.amounts:
            if name in node_table.index:
                left[node_table.index[name]] -= amount
        if alloc.devices:  # for a part of a card, `would_fit` decides
            left[GPU_COLUMN] += max(alloc.devices.requested_cards - int(alloc.devices.gpus), 0)
        if share := pod.shape.share:
            cards.update(alloc.cards or ((pod, device) for device in range(min(share.devices, 64))))
    node = node_table.nodes[row]
    if cards and node and node.cards and node.cards.resource in node_table.index:
        left[node_table.index[node.cards.resource]] -= len(cards)
    return [max(amount, -CEILING) for amount in left]


def _fits(node_table: NodeTable, row: int, wanted: list[Allocation], others: Iterable[Allocation]) -> bool:
    """True if `wanted` fits beside `others` in the columns that it uses. The rest may be overcommitted."""
    alone, together = _room_left(node_table, row, wanted), _room_left(node_table, row, (*wanted, *others))
    whole = node_table.capacity[row].tolist()
    fits = all(left >= 0 or rest == full for left, rest, full in zip(together, alone, whole, strict=True))
    return fits and node_table.nodes[row] is not None
