"""The pods that one job may evict: what the policies offer, less the protected ones. Built by the solver."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from moorage.engine.cache.allocation_table import AllocationTable, loss_rate
from moorage.engine.eviction.elastic import elastic_pods, elastic_sets
from moorage.engine.eviction.policies.base import EvictionPolicy, Preemptor
from moorage.engine.eviction.removed_pods import still_allocated
from moorage.engine.eviction.time_to_stop import time_to_stop
from moorage.engine.state.node_table import Floats, Ints, Mask
from moorage.engine.state.records import NOMINATED, TERMINATING, Allocation, JobInfo

Cost = tuple[int, int, list[float]]  # see `cost_of`
Harm = tuple[float, int, int]  # see `harm_of`


class VictimGroup(NamedTuple):
    """Pods that are evicted together: one pod, or a whole sub-gang or gang."""

    allocations: tuple[Allocation, ...]
    started: float  # the earliest start among them


class Candidates:
    """Parallel arrays that describe the candidates as they were before the search.

    A candidate's index in the arrays is its position. `rows` has each candidate's node.
    """

    def __init__(
        self, preemptor: Preemptor, policies: Sequence[EvictionPolicy], too_slow: float, *, last_resort: bool
    ) -> None:
        """Leaves out the pods whose `time_to_stop` is `too_slow` or more."""
        self._cluster = cluster = preemptor.cluster
        self._gang_rules = preemptor.gangs
        self._evictor, self._protections = preemptor.queue, preemptor.protections
        self.retry_at = math.inf  # when the next protection ends
        table = cluster.table()
        numbers = np.zeros(len(table.facts), np.int8)  # each pod's policy, counted from 1
        for number, policy in enumerate(policies, 1):
            named = preemptor.candidates[type(policy)]
            if not last_resort and policy.last_resort is not None:
                named = named & ~policy.last_resort
            numbers[named] = number
        slots = np.flatnonzero(numbers)
        if too_slow < math.inf:
            allocs = filter(None, (table.allocations[slot] for slot in slots.tolist()))
            slots = slots[[time_to_stop((alloc.pod,), cluster.now) < too_slow for alloc in allocs]]
        self._gangs = _GangFacts(table, slots)
        slots = self._evictable(table, slots)
        facts, gangs = table.facts, self._gangs
        self.gang: Ints = facts["gang"][slots]  # 0 for a lone pod
        self.rigid: Ints = self.gang * gangs.rigid[self.gang]  # the gang if it is rigid, else 0
        self.rows: Ints = facts["row"][slots]
        self.priority: Ints = facts["priority"][slots]
        self.queue: Ints = facts["queue"][slots]
        self.pdb: Ints = facts["pdb"][slots]
        self._pdb_left: Floats = preemptor.evictions.pdbs.left(table, slots)
        self.asks: Floats = table.asks[slots]
        self.weight: Ints = np.where(self.rigid, gangs.size[self.gang], 1)  # how many pods go with it
        self.started: Floats = np.where(self.rigid, gangs.earliest[self.gang], facts["started"][slots])
        self.loss_until = cluster.now  # the time to give `cost_of`
        rates = facts["loss_rate"][slots]
        self.own_loss: Floats = rates * np.floor(np.maximum(cluster.now - facts["started"][slots], 0))
        self.loss = self.with_rigid_gang(self.own_loss)
        self.loss_step = float(max(np.gcd.reduce(rates), 1))  # every loss is a multiple of it
        size = cluster.node_table.size
        # Positions sorted by node, and where each node's begin: see `on_row`.
        self.by_row: Ints = np.argsort(self.rows.astype(np.min_scalar_type(size)), kind="stable")
        self.first: Ints = np.append(0, np.cumsum(np.bincount(self.rows, minlength=size)))
        self.policy_of: dict[Allocation, EvictionPolicy] = {}  # of those that `groups` has seen
        self._policies = policies
        self._numbers, self._slots, self._allocations = numbers[slots], slots, table.allocations.copy()
        self._positions: dict[Allocation, int] = {}
        self._wholes: dict[JobInfo, VictimGroup | None] = {}

    def __len__(self) -> int:
        return len(self._slots)

    def allocation(self, position: int) -> Allocation:
        alloc: Allocation | None = self._allocations[self._slots.item(position)]
        assert alloc
        return alloc

    def position_of(self, alloc: Allocation) -> int:
        return self._positions[alloc]

    def of_policy(self, policy: EvictionPolicy) -> Mask:
        return np.equal(self._numbers, self._policies.index(policy) + 1)

    def on_row(self, row: int) -> Ints:
        return self.by_row[self.first[row] : self.first[row + 1]]

    def with_rigid_gang(self, amounts: Floats) -> Floats:
        """Return each candidate's amount, or the sum over its gang if that must go whole."""
        return np.where(self.rigid, np.bincount(self.rigid, amounts)[self.rigid], amounts)

    @property
    def are_rationed(self) -> bool:
        """True if a PDB or a policy limits the number of victims."""
        by_policy = any(each.most_victims < math.inf for each in self._policies)
        return by_policy or bool((self._pdb_left < math.inf).any())

    @contextmanager
    def ignoring_loss(self) -> Iterator[None]:
        """Count no GPU time as lost, so that a search takes the fewest pods."""
        real = self.loss_until, self.own_loss, self.loss
        self.loss_until, self.own_loss, self.loss = 0.0, np.zeros(len(self)), np.zeros(len(self))
        try:
            yield
        finally:
            self.loss_until, self.own_loss, self.loss = real

    def room_by_row(self, taken: Mask, wanted: Floats) -> Floats:
        """Return by node the most that evicting `taken` could free, of the resources that are wanted."""
        return self._room(np.flatnonzero(taken), wanted, self.rows, len(self.first) - 1)

    def room_in_all(self, taken: Mask, wanted: Floats) -> Floats:
        room: Floats = self._room(np.flatnonzero(taken), wanted, np.zeros_like(self.rows), 1)[0]
        return room

    def _room(self, positions: Ints, wanted: Floats, bins: Ints, count: int) -> Floats:
        """Sum what the pods free in each bin. Under a PDB, at most its largest pod per eviction left."""
        room = np.zeros((count, len(wanted)))
        covered = self._pdb_left[positions] < math.inf
        loose, capped = positions[~covered], positions[covered]
        keys = self.pdb[capped] * count + bins[capped]
        _, first, pair = np.unique(keys, return_index=True, return_inverse=True)
        for column in np.flatnonzero(wanted).tolist():
            room[:, column] = np.bincount(bins[loose], self.asks[loose, column], count)
            if len(capped):
                asks, largest = self.asks[capped, column], np.zeros(len(first))
                np.maximum.at(largest, pair, asks)
                most = np.minimum(np.bincount(pair, asks), largest * self._pdb_left[capped[first]])
                room[:, column] += np.bincount(bins[capped[first]], most, count)
        return room

    def may_go_whole(self, job: JobInfo) -> bool:
        return not job.is_gang or self._wholes.get(job) is not None

    def groups(self, positions: Iterable[int]) -> list[VictimGroup]:
        """Return the ways to evict these pods, alone or with a sub-gang or gang, the latest started first.

        Skips pods that the trial has already removed.
        """
        found: list[VictimGroup] = []
        gangs: dict[JobInfo, list[Allocation]] = {}
        now = self._cluster.now
        for position in positions:
            alloc = self._register(position)
            if alloc.pod.allocation is not alloc:
                continue
            if alloc.pod.job.is_gang:
                gangs.setdefault(alloc.pod.job, []).append(alloc)
            else:
                found.append(VictimGroup((alloc,), alloc.pod.start_time(now)))
        for job, allocs in gangs.items():
            whole = self._whole(job, self.gang.item(self._positions[allocs[0]]))
            for some in elastic_sets(self._gang_rules, job, allocs):
                if all(alloc in self._positions for alloc in some):
                    found.append(VictimGroup(tuple(some), min(alloc.pod.start_time(now) for alloc in some)))
            if whole:
                found.append(VictimGroup(tuple(still_allocated(whole.allocations)), whole.started))
        found.sort(key=lambda group: group.allocations[0].pod.task.key, reverse=True)
        found.sort(key=_eviction_order)
        return found

    def _register(self, position: int) -> Allocation:
        alloc = self.allocation(position)
        self._positions[alloc] = position
        self.policy_of[alloc] = self._policies[self._numbers.item(position) - 1]
        return alloc

    def _whole(self, job: JobInfo, gang: int) -> VictimGroup | None:
        """Return the whole gang as a group, or None if it is too young or has a pod that is no candidate."""
        if job not in self._wholes:
            now = self._cluster.now
            allocs = [self._register(position) for position in np.flatnonzero(self.gang == gang).tolist()]
            allocs.sort(key=lambda alloc: alloc.pod.task.key)
            until = self._protections.min_runtime_end(job, self._evictor)
            if until > now:
                self.retry_at = min(self.retry_at, until)
            free = until <= now and len(allocs) == len(job.allocations)
            self._wholes[job] = VictimGroup(tuple(allocs), self._gangs.earliest.item(gang)) if free else None
        return self._wholes[job]

    def _evictable(self, table: AllocationTable, slots: Ints) -> Ints:
        """Drop the pods that are protected or on a stuck node, and the rigid gangs that have such a pod."""
        cluster, facts, gangs = self._cluster, table.facts, self._gangs
        evictions, gang = self._protections.evictions, facts["gang"][slots]
        gang_started = np.where(gangs.rigid, gangs.latest, -math.inf)
        started = np.where(gang, gang_started[gang], facts["started"][slots])
        until = self._protections.until(table, slots, self._evictor, started)
        protected = until > cluster.now
        self.retry_at = float(until[protected].min(initial=math.inf))
        spent = _exceeds_pdb(evictions.pdbs.left(table, slots), facts["pdb"][slots], gang * gangs.rigid[gang])
        if spent.any():
            self.retry_at = min(self.retry_at, evictions.pdbs.next_release())
        free = ~(protected | spent | gangs.has_nominated[gang])
        free &= ~cluster.node_table.mask_of(evictions.stuck_rows(evictions.stuck()))[facts["row"][slots]]
        complete = np.bincount(gang[free], minlength=len(gangs.size)) == gangs.size
        kept: Ints = slots[free & (complete | ~gangs.rigid)[gang]]
        return kept


class _GangFacts:
    """Arrays indexed by gang number in the allocation table, filled in for the gangs of `wanted` slots."""

    def __init__(self, table: AllocationTable, wanted: Ints) -> None:
        facts, count = table.facts, len(table.gangs)
        concerned = np.zeros(count, np.bool_)
        concerned[facts["gang"][wanted]] = True
        concerned[0] = False
        self.rigid: Mask = concerned.copy()
        jobs = (table.gangs[number] for number in np.flatnonzero(concerned).tolist())
        self.rigid[concerned] = [job is not None and elastic_pods(job) <= 0 for job in jobs]
        slots = np.flatnonzero(concerned[facts["gang"]])
        slots = slots[facts["status"][slots] != TERMINATING.value]
        gang, started = facts["gang"][slots], facts["started"][slots]
        self.size: Ints = np.bincount(gang, minlength=count)
        # Until a gang's nominated pods start, it is unknown which of its other pods are elastic.
        nominated = gang[facts["status"][slots] == NOMINATED.value]
        self.has_nominated: Mask = np.bincount(nominated, minlength=count) > 0
        self.earliest: Floats = np.full(count, math.inf)
        self.latest: Floats = np.full(count, -math.inf)
        np.minimum.at(self.earliest, gang, started)
        np.maximum.at(self.latest, gang, started)


def _eviction_order(group: VictimGroup) -> tuple[float, int, int]:
    pod = group.allocations[0].pod
    return -group.started, pod.job.priority, pod.task.rank


def _exceeds_pdb(left: Floats, pdb: Ints, rigid: Ints) -> Mask:
    """Return for each pod whether evicting it, with its rigid gang, would exceed its PDB."""
    going = np.ones(len(left), np.int64)
    tied = np.flatnonzero((left < math.inf) & (rigid > 0))
    if len(tied):
        keys = pdb[tied] * (rigid.max() + 1) + rigid[tied]
        _, pair, counts = np.unique(keys, return_inverse=True, return_counts=True)
        going[tied] = counts[pair]
    return going > left


def allocations_in(groups: Iterable[VictimGroup]) -> list[Allocation]:
    return list(dict.fromkeys(alloc for group in groups for alloc in group.allocations))


def loss_of(allocs: Iterable[Allocation], now: float) -> int:
    """Return the GPU time that evicting these pods loses: each one's `loss_rate` times its whole seconds."""
    return sum(loss_rate(alloc) * int(max(now - alloc.pod.start_time(now), 0)) for alloc in allocs)


def cost_of(allocs: Sequence[Allocation], now: float) -> Cost:
    """Sort key for sets of victims: the least GPU time lost, the fewest pods, then the latest started."""
    starts = sorted(alloc.pod.start_time(math.inf) for alloc in allocs)
    return loss_of(allocs, now), len(allocs), [-start for start in starts]


def harm_of(allocs: Sequence[Allocation], now: float) -> Harm:
    """Sort key for the results of several searches: the victims' top priority, their loss, their number."""
    top = max((alloc.pod.job.priority for alloc in allocs), default=-math.inf)
    return top, loss_of(allocs, now), len(allocs)
