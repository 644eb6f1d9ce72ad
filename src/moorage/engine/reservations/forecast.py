"""Finds where and when a job will fit soonest as running pods end. Holds, bookings and estimates use it.

Array arithmetic picks candidate rows (indices in the node table), and a trial, which is undone, checks them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from moorage.engine.cache.allocation_table import AllocationTable
from moorage.engine.cache.cluster import Cluster
from moorage.engine.filters.network.tiers import outermost
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.placement.gang_state import grouped_by_shape
from moorage.engine.placement.gangs import Gangs
from moorage.engine.reservations.device_slots import with_devices
from moorage.engine.state.fit import find_free_slots
from moorage.engine.state.node_table import ClearedBy, Floats, Ints, Mask
from moorage.engine.state.records import Allocation, JobInfo, PodInfo
from moorage.model.reasons import Rule

NEVER = math.nan  # the end time of an allocation that never ends; infinity means at an unknown time

_MOST_DOMAINS_TRIED = 4
_SPARE_SLOTS = (0, 1, 4, 16, 64, 256)  # extra free slots to try, since filters may reject some


class PlannedAllocations:
    """Future allocations, not applied to the cluster, that a forecast must leave room for until `end`."""

    def __init__(self, allocs: Sequence[Allocation], end: float) -> None:
        self.allocations = allocs
        self.end = end
        self.rows: Ints = np.array([alloc.row for alloc in allocs], np.int64)
        self._taken: Floats = np.zeros((0, 0))

    def taken(self, table: AllocationTable) -> Floats:
        if self._taken.shape[1] != table.asks.shape[1]:
            self._taken = np.array([table.taken_by(alloc) for alloc in self.allocations])
        return self._taken


class Forecast(NamedTuple):
    start: float  # infinity if unknown
    lack: float  # how many pods' worth must be freed; where times are unknown, less counts as sooner
    allocations: Sequence[Allocation] = ()  # planned, not applied to the cluster

    @property
    def end(self) -> float:
        run_times = (alloc.pod.run_time for alloc in self.allocations)
        return self.start + max((math.inf if time is None else time for time in run_times), default=0.0)


class _FreeSlots(NamedTuple):
    """For one pod shape, each future chance to fit one more pod: its time, its `Forecast.lack`, its row."""

    needed: int
    times: Floats
    lacks: Floats
    rows: Ints  # the soonest first

    def within(self, mask: Mask | None) -> "_FreeSlots":
        if mask is None:
            return self
        kept = mask[self.rows]
        return _FreeSlots(self.needed, self.times[kept], self.lacks[kept], self.rows[kept])

    def no_sooner(self, by_row: Floats) -> "_FreeSlots":
        times = np.maximum(self.times, by_row[self.rows])
        order = np.argsort(times, kind="stable")
        return _FreeSlots(self.needed, times[order], self.lacks[order], self.rows[order])

    def put_off(self, time: float) -> "_FreeSlots":
        """Return the slots from that time on. Of those free by then the latest go first, to idle least."""
        order = np.argsort(np.where(self.times <= time, -self.times, math.inf), kind="stable")
        return _FreeSlots(
            self.needed, np.maximum(self.times[order], time), self.lacks[order], self.rows[order]
        )


@dataclass(eq=False)
class Forecaster:
    cluster: Cluster
    gangs: Gangs

    def soonest(
        self,
        job: JobInfo,
        pods: Sequence[PodInfo],
        free_at: Floats,
        plans: Sequence[PlannedAllocations] = (),
        *,
        within: Mask | None = None,
        beats: Forecast | None = None,
        not_before: float = -math.inf,
    ) -> Forecast | None:
        """Return the earliest placement of the pods, beside `plans` and sooner than `beats`, or None.

        `free_at` gives each allocation's end time, indexed as the allocation table, which must be up to date.
        Nodes whose kubelets refuse such pods are the last choice, however soon they are free.
        """
        refusals = self.cluster.kubelet_refusals
        trusted = refusals.trusted(pods, within) if refusals.refusing else None
        if trusted is not None:
            elsewhere = self.soonest(job, pods, free_at, plans, within=trusted, not_before=not_before)
            if elsewhere is not None:
                return elsewhere if beats is None or elsewhere[:2] < beats[:2] else None
        best, alternatives = None, self.cluster.dra.alternatives
        for skips in alternatives.orders_for_room(pods):
            with alternatives.skipping(skips):
                by_shape = self._free_slots(pods, free_at, plans, within)
                best = self._soonest(job, pods, by_shape, free_at, plans, best or beats, not_before) or best
        return best

    def _soonest(
        self,
        job: JobInfo,
        pods: Sequence[PodInfo],
        by_shape: list[_FreeSlots],
        free_at: Floats,
        plans: Sequence[PlannedAllocations],
        beats: Forecast | None,
        not_before: float,
    ) -> Forecast | None:
        choices = self._by_domain(job, by_shape)
        if self.cluster.maintenance.windows:
            choices = list(
                filter(None, (self._after_maintenance(pods, each, not_before) for each in choices))
            )
        choices = [self._idling_least(slots, not_before) for slots in choices]
        choices.sort(key=lambda slots: self._bound(slots, 0))
        for slots in choices[:_MOST_DOMAINS_TRIED]:
            for bound, rows in self._candidate_rows(slots):
                if beats is not None and bound[:2] >= beats[:2]:
                    break
                if allocs := self._try_place(job, pods, rows, bound.start, free_at, plans):
                    return bound._replace(allocations=allocs)
        return None

    def has_enough_slots(self, job: JobInfo, pods: Sequence[PodInfo], free_at: Floats) -> bool:
        """True if the pods would ever fit by count alone."""
        for skips in self.cluster.dra.alternatives.orders_for_room(pods):
            with self.cluster.dra.alternatives.skipping(skips):
                if self._by_domain(job, self._free_slots(pods, free_at, (), None)):
                    return True
        return False

    def _after_maintenance(
        self, pods: Sequence[PodInfo], slots: list[_FreeSlots], not_before: float
    ) -> list[_FreeSlots] | None:
        """Put off the slots whose nodes would refuse the job at its start, until their windows have ended.

        That may put off the start, and so close more nodes. A job whose start is unknown does without the
        nodes that refuse it now, and the result is None if too few are left.
        """
        maintenance, by_shape = self.cluster.maintenance, grouped_by_shape(pods).values()
        while all(len(each.rows) >= each.needed for each in slots):
            start = max(self._bound(slots, 0).start, not_before)
            closed = [
                (each, maintenance.closed(alike, start)) for each, alike in zip(slots, by_shape, strict=True)
            ]
            if not any((rows[each.rows] & (each.times <= start)).any() for each, rows in closed):
                return slots
            if start == math.inf:
                slots = [each.within(~rows) for each, rows in closed]
            else:
                slots = [each.no_sooner(np.where(rows, maintenance.ends, -math.inf)) for each, rows in closed]
        return None

    def _idling_least(self, slots: list[_FreeSlots], not_before: float) -> list[_FreeSlots]:
        """Put the slots off until the job can start, so that room which is free long before stays usable."""
        start = max(self._bound(slots, 0).start, not_before)
        start = start if start < math.inf else not_before
        return [each.put_off(start) for each in slots] if start > self.cluster.now else slots

    def _by_domain(self, job: JobInfo, by_shape: list[_FreeSlots]) -> list[list[_FreeSlots]]:
        """Return the free slots of each widest network domain that the job may use and that has enough."""
        domains: Sequence[Mask | None] = outermost(self.gangs.domains(job)) or [None]
        choices = ([each.within(domain) for each in by_shape] for domain in domains)
        return [slots for slots in choices if all(len(each.rows) >= each.needed for each in slots)]

    def _free_slots(
        self,
        pods: Sequence[PodInfo],
        free_at: Floats,
        plans: Sequence[PlannedAllocations],
        within: Mask | None,
    ) -> list[_FreeSlots]:
        cluster, table = self.cluster, self.cluster.table()
        free, rows, times, gains = table.free, table.facts["row"], free_at, table.asks
        if plans:
            taken = np.vstack([plan.taken(table) for plan in plans])
            planned_rows = np.concatenate([plan.rows for plan in plans])
            free = free.copy()
            np.subtract.at(free, planned_rows, taken)
            rows, gains = np.append(rows, planned_rows), np.vstack((gains, taken))
            ends = np.repeat([plan.end for plan in plans], [len(plan.rows) for plan in plans])
            times = np.append(times, ends)
        rows = np.ascontiguousarray(rows)
        known = np.flatnonzero(times < math.inf)
        by_time = np.append(known[np.argsort(times[known])], np.flatnonzero(times == math.inf))
        found = []
        for shape, alike in grouped_by_shape(pods).items():
            allowed = self._allowed(alike[-1], within)
            ask = table.ask_of(alike[-1])
            room, freed, count = free, gains, len(alike)
            if shape.requirements.claims and (devices := cluster.dra.columns(alike, table.allocations)):
                ask, room = np.append(ask, devices.ask), np.hstack((free, devices.free))
                freed = np.hstack(
                    (gains, np.pad(devices.gains, ((0, len(gains) - len(devices.gains)), (0, 0))))
                )
            when, lack, where = find_free_slots.run(room, allowed, ask, count, rows, times, freed, by_time)
            if cluster.dra.applies_to(shape) and not cluster.dra.reaches_shared(alike[0]):
                planned = [(alloc, plan.end) for plan in plans for alloc in plan.allocations]
                when, lack, where = with_devices(
                    self.gangs.placer, alike, (when, lack, where), free_at, planned
                )
            order = np.lexsort((cluster.node_table.rank[where], lack, when))
            found.append(_FreeSlots(count, when[order], lack[order], where[order]))
        return found

    def _allowed(self, pod: PodInfo, within: Mask | None) -> Mask:
        allowed = self.cluster.kube.nodes.allowed(pod.shape.requirements.node).copy()
        with self.gangs.placer.waiving(Rule.HELD):
            for mask in self.gangs.placer.masks(pod):
                if mask.cleared_by is ClearedBy.NOTHING:
                    allowed &= mask.allowed
        return allowed if within is None else allowed & within

    def _bound(self, slots: list[_FreeSlots], spare: int) -> Forecast:
        start = max(each.times[: each.needed + spare][-1] for each in slots)
        lack = sum(each.lacks[: each.needed + spare].sum() for each in slots)
        return Forecast(max(float(start), self.cluster.now), round(float(lack), 6))

    def _candidate_rows(self, slots: list[_FreeSlots]) -> Iterator[tuple[Forecast, set[int]]]:
        """Yield ever larger sets of rows, each with the time at which its slots are free."""
        needed = sum(each.needed for each in slots)
        tried = None
        for spare in sorted({*_SPARE_SLOTS, needed, 8 * needed}):
            rows = {row for each in slots for row in each.rows[: each.needed + spare].tolist()}
            bound = self._bound(slots, spare)
            if tried != (bound.start, rows):
                tried = bound.start, rows
                yield bound, rows

    def _try_place(
        self,
        job: JobInfo,
        pods: Sequence[PodInfo],
        rows: set[int],
        start: float,
        free_at: Floats,
        plans: Sequence[PlannedAllocations],
    ) -> list[Allocation]:
        """Return a trial placement of the pods on `rows`, as the cluster will be at `start`; [] if none."""
        cluster, table = self.cluster, self.cluster.table()
        present = (alloc for row in rows for alloc in cluster.allocations_on(row))
        gone = [alloc for alloc in present if free_at[table.slot_of(alloc.pod)] <= start]
        with cluster.trial(), self.gangs.placer.waiving(Rule.HELD), cluster.maintenance.starting_at(start):
            for alloc in gone:
                cluster.deallocate(alloc)
            for plan in plans:
                if not plan.end <= start:
                    for alloc in plan.allocations:
                        if alloc.row in rows and alloc.pod.allocation is None:
                            cluster.allocate(alloc)
            error = self.gangs.place(job, list(pods), cluster.node_table.mask_of(rows))
            return [] if error else allocations_of(pods)
