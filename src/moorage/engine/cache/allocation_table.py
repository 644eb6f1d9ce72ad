"""All allocations as NumPy arrays, for the victim search and forecasts, where loops over pods are too slow.

A slot is an allocation's index in `facts`, `asks` and `allocations`; a row is a node's index in the node
table. Get the table from `Cluster.table`, which refreshes it.
"""

from collections.abc import Iterable

import numpy as np

from moorage.engine.state.fit import SLACK
from moorage.engine.state.node_table import GPU_COLUMN, Floats, Mask, NodeTable
from moorage.engine.state.protocols import Ledger
from moorage.engine.state.records import ASSUMED, BOUND, RESERVED, Allocation, JobInfo, PodInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.state.totals import gpu_cost
from moorage.model.gpus import GPU
from moorage.resources import NANO

UNKNOWN = -1
_GPU_PARTS = 48_000  # so that thousandths, thirds and 128ths of a GPU are whole numbers
_MOST_PARTS = 2**40

_FACTS = np.dtype(
    [
        ("in_use", np.bool_),  # the other fields of a free slot mean nothing
        ("row", np.int64),
        ("status", np.int8),  # the value of an AllocationStatus
        ("ours", np.bool_),
        ("preemptible", np.bool_),
        ("permanent", np.bool_),
        ("priority", np.int64),  # of its job
        ("queue", np.int64),  # QueueInfo.number, or -1
        ("created", np.float64),  # of its job
        ("started", np.float64),
        ("loss_rate", np.int64),
        ("ends", np.float64),  # infinity where unknown; it may have passed
        ("promised_end", np.float64),  # infinity where there is none
        ("in_turn", np.bool_),
        ("started_in", np.int64),
        ("critical", np.bool_),
        ("bound_at", np.float64),
        ("cooldown", np.float64),  # seconds from `bound_at`, as the pod or its group states
        ("gang", np.int64),  # its job's index in `gangs`; 0 for a lone pod, and in a free slot
        ("pdb", np.int64),  # UNKNOWN until its PodDisruptionBudget is looked up
    ]
)


def cooldown_of(pod: PodInfo, now: float) -> tuple[float, float]:
    """Return when the pod was bound, and the cool-down that the pod or its group states."""
    task, group, own = pod.task, pod.job.group, pod.task.lifecycle.cooldown
    stated = group.lifecycle.cooldown if own is None and group and not task.bound_as else own
    return pod.start_time(now) if task.scheduled is None else task.scheduled, stated or 0.0


def loss_rate(alloc: Allocation) -> int:
    """Return the GPUs whose time is lost with the pod, as `gpu_parts`. 0 until it has started."""
    return 0 if alloc.pod.task.started is None else gpu_parts(alloc.charge)


def lost_gpu_seconds(allocs: Iterable[Allocation], now: float) -> float:
    return sum(loss_rate(each) * max(now - each.pod.start_time(now), 0) for each in allocs) / _GPU_PARTS


def gpu_parts(amounts: Iterable[tuple[str, Amount]]) -> int:
    """Return the GPUs of every kind among these amounts, in whole parts so that sums are exact."""
    nanos = sum(amount * (name == GPU or gpu_cost(name)) for name, amount in amounts)
    return min(-(-nanos * _GPU_PARTS // NANO), _MOST_PARTS)


class AllocationTable(Ledger):
    """`apply` only marks a pod as changed, so placing pods costs next to nothing until `refresh`.

    `asks`, `capacity` and `free` have the node table's columns plus one: GPUs, whole or shared, of whichever
    kind the node has.
    """

    def __init__(self, node_table: NodeTable) -> None:
        self._node_table = node_table
        self._slots: dict[PodInfo, int] = {}
        self._free_slots: list[int] = []
        self._changed: dict[PodInfo, None] = {}
        self._layout = -1
        self._card_columns = np.zeros(0, np.int64)
        self._gang_slots: dict[JobInfo, list[int]] = {}  # each gang's number, and how many slots it has
        self._free_numbers: list[int] = []
        self.gangs: list[JobInfo | None] = [None]
        # How many of our preemptible pods there are: by queue number, priority, and gang or else None.
        self.opted_in: dict[int, dict[int, dict[JobInfo | None, int]]] = {}
        self.allocations: list[Allocation | None] = []
        self.facts = np.zeros(0, _FACTS)
        self.asks: Floats = np.zeros((0, len(node_table.index) + 1))
        self.capacity: Floats = self.asks.copy()  # by row
        self.free: Floats = self.asks.copy()  # by row; negative where overcommitted
        self.revision = 0

    def apply(self, alloc: Allocation, sign: int) -> None:
        pod = alloc.pod
        if pod.allocation is not None or pod in self._slots:
            self._changed[pod] = None
        else:
            self._changed.pop(pod, None)

    def refresh(self, now: float) -> None:
        """Update the arrays to the current allocations, including those of an open trial."""
        if self._layout != self._node_table.layout:
            self._follow_layout()
        for pod in self._changed:
            slot, alloc = self._slots.get(pod), pod.allocation
            if slot is not None:
                if self.allocations[slot] is alloc:
                    continue
                self._clear(pod, slot)
            if alloc is not None:
                self._fill(alloc, now)
        self._changed.clear()

    def slot_of(self, pod: PodInfo) -> int:
        return self._slots[pod]

    def evictable(self, step: int) -> Mask:
        """By slot, the bound pods, their followers' placeholders, and Starts that can still be withdrawn."""
        status = self.facts["status"]
        tentative = (status == ASSUMED.value) & (self.facts["started_in"] == step)
        tentative |= (status == RESERVED.value) & self.facts["preemptible"]  # a reservation's never are
        found: Mask = self.facts["in_use"] & ((status == BOUND.value) | tentative)
        return found

    def gang_number(self, job: JobInfo) -> int:
        return self._gang_slots[job][0] if job in self._gang_slots else 0

    def ask_of(self, pod: PodInfo) -> Floats:
        """Return the least that a pending pod would take from any node."""
        shared = dict(pod.demand).get(GPU, 0) if pod.shape.share else 0
        ask = np.append(pod.shape.ask, float(shared / NANO))
        if (part := self._node_table.least_gpu_part) < 1:
            ask[GPU_COLUMN] -= (ask[GPU_COLUMN] - pod.shape.claimed_gpus) * (1 - part)
        return ask

    def taken_by(self, alloc: Allocation) -> Floats:
        """Return what an allocation takes from its node, whether or not it is in the table."""
        node_table, shape = self._node_table, alloc.pod.shape
        taken = np.zeros(self.asks.shape[1])
        for name, amount in shape.amounts:
            if name in node_table.index:
                taken[node_table.index[name]] = amount
        if alloc.devices:
            taken[GPU_COLUMN] += alloc.devices.gpus - alloc.devices.requested_cards
        card_column = self._card_columns[alloc.row]
        if alloc.pod.task.holds_card and card_column >= 0:
            taken[card_column] = 0  # its card comes free when the sharers go, so it is counted on them
        elif shape.share:
            taken[-1] = dict(alloc.charge).get(GPU, 0) / NANO
            if card_column >= 0:
                taken[card_column] += taken[-1]
        elif card_column >= 0:
            taken[-1] = taken[card_column]
        return taken

    def validate(self, allocs: Iterable[Allocation]) -> None:
        """Check a refreshed table against one built from scratch."""
        fresh = AllocationTable(self._node_table)
        for alloc in allocs:
            fresh.apply(alloc, 1)
        fresh.refresh(0.0)
        assert set(fresh.allocations) - {None} == set(self.allocations) - {None}, "allocation table: pods"
        assert fresh.opted_in == self.opted_in, "allocation table: count of preemptible pods"
        assert set(fresh.gangs) == set(self.gangs), "allocation table: gangs"
        assert (abs(fresh.free - self.free) <= 1e-6 + SLACK * abs(fresh.free)).all(), "allocation table: free"

    def _fill(self, alloc: Allocation, now: float) -> None:
        if not self._free_slots:
            self._grow()
        pod, task, job = alloc.pod, alloc.pod.task, alloc.pod.job
        slot = self._slots[pod] = self._free_slots.pop()
        self.allocations[slot] = alloc
        self.facts[slot] = (
            True,
            alloc.row,
            alloc.status.value,
            task.ours,
            pod.preemptible,
            task.lifecycle.permanent,
            job.priority,
            job.queue.number if job.queue else -1,
            job.created,
            pod.start_time(now),
            loss_rate(alloc),
            pod.end_time(now),
            pod.promised_end(now),
            pod.in_turn,
            pod.started_in,
            task.lifecycle.critical,
            *cooldown_of(pod, now),
            self._count_gang(job, 1) if job.is_gang else 0,
            UNKNOWN,
        )
        self.asks[slot] = self.taken_by(alloc)
        self._adjust_free(alloc.row, -self.asks[slot])
        if task.ours and pod.preemptible:
            self._count_opted_in(job.queue.number if job.queue else -1, job.priority, job, 1)

    def _clear(self, pod: PodInfo, slot: int) -> None:
        facts = self.facts[slot]
        self._adjust_free(facts["row"], self.asks[slot])
        if facts["ours"] and facts["preemptible"]:
            self._count_opted_in(int(facts["queue"]), int(facts["priority"]), pod.job, -1)
        del self._slots[pod]
        self.allocations[slot] = None
        self.facts["in_use"][slot] = False
        self.asks[slot] = 0
        self._free_slots.append(slot)
        if pod.job.is_gang:
            self.facts["gang"][slot] = 0
            self._count_gang(pod.job, -1)

    def _count_opted_in(self, queue: int, priority: int, job: JobInfo, change: int) -> None:
        by_priority = self.opted_in.setdefault(queue, {})
        counts, gang = by_priority.setdefault(priority, {}), job if job.is_gang else None
        counts[gang] = counts.get(gang, 0) + change
        if not counts[gang]:
            del counts[gang]
            if not counts:
                del by_priority[priority]
                if not by_priority:
                    del self.opted_in[queue]

    def _count_gang(self, job: JobInfo, change: int) -> int:
        """Add `change` to the gang's count of slots and return its number, which is recycled at zero."""
        if job not in self._gang_slots:
            if not self._free_numbers:
                self._free_numbers.append(len(self.gangs))
                self.gangs.append(None)
            self._gang_slots[job] = [self._free_numbers.pop(), 0]
        entry = self._gang_slots[job]
        entry[1] += change
        self.gangs[entry[0]] = job if entry[1] else None
        if not entry[1]:
            self._free_numbers.append(self._gang_slots.pop(job)[0])
        return entry[0]

    def _adjust_free(self, row: int, change: Floats) -> None:
        self.free[row] += change
        self.revision += 1
        if abs(change).max() > 2**52:  # too large to cancel exactly, so recount at the next refresh
            self._layout = -1

    def _grow(self) -> None:
        added = len(self.allocations) // 2 + 16
        self._free_slots += range(len(self.allocations) + added - 1, len(self.allocations) - 1, -1)
        self.allocations += [None] * added
        self.facts = np.concatenate((self.facts, np.zeros(added, _FACTS)))
        self.asks = np.pad(self.asks, ((0, added), (0, 0)))

    def _follow_layout(self) -> None:
        node_table, index = self._node_table, self._node_table.index
        self._layout = node_table.layout
        cards_by_row = (node.cards if node else None for node in node_table.nodes)
        card_columns = np.array([index.get(cards.resource, -1) if cards else -1 for cards in cards_by_row])
        stale = card_columns != np.pad(self._card_columns, (0, node_table.size - len(self._card_columns)))
        self._card_columns = card_columns
        if self.asks.shape[1] != len(index) + 1:
            self.asks, stale[:] = np.zeros((len(self.allocations), len(index) + 1)), True
        for slot in np.flatnonzero(self.facts["in_use"] & stale[self.facts["row"]]).tolist():
            if alloc := self.allocations[slot]:
                self.asks[slot] = self.taken_by(alloc)
        cards = np.where(card_columns >= 0, node_table.capacity[np.arange(node_table.size), card_columns], 0)
        self.capacity = np.column_stack((node_table.capacity, cards)).astype(np.float64)
        used = [np.bincount(self.facts["row"], asks, node_table.size) for asks in self.asks.T]
        self.free = self.capacity - np.column_stack(used)
        self.revision += 1
