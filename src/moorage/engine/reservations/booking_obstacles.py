"""Says why no nodes will have room for a booking at its start time, for the Reservation's status."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from moorage.engine.reservations.forecast import NEVER, Forecaster
from moorage.engine.reservations.holds import Hold
from moorage.engine.state.format import describe_ask, title_of
from moorage.engine.state.node_table import Floats
from moorage.engine.state.records import Allocation, PodInfo
from moorage.model.format import format_time, some_of
from moorage.model.reasons import Rule


@dataclass(eq=False)
class BookingObstacles:
    """For the pods of one booking's minimum. `free_at` is from `HoldOwner.free_times`."""

    forecaster: Forecaster
    pods: Sequence[PodInfo]
    free_at: Floats
    concurrent: Sequence[Hold]  # the other bookings at that time

    def __post_init__(self) -> None:
        self._cluster, self._job = self.forecaster.cluster, self.pods[0].job

    def describe(self) -> str:
        """Blame the first of: running pods, other bookings, maintenance, and the nodes themselves."""
        cluster = self._cluster
        if planned := self._on_empty_nodes(self.concurrent):
            names = some_of(map(self._describe, self._blockers(planned)))
            return f"these pods may still run at its start time, and cannot be evicted: {names}"
        if planned := self._on_empty_nodes(()):
            rows = {alloc.row for alloc in planned}
            others = (hold.job for hold in self.concurrent if not rows.isdisjoint(hold.allocations))
            return f"the room is booked at that time by {some_of(map(title_of, others))}"
        closed = cluster.maintenance.closed(self.pods, cluster.now)
        closed &= np.logical_or.reduce(
            [cluster.fits_if_empty(each) for each in {pod.shape for pod in self.pods}]
        )
        with self.forecaster.gangs.placer.waiving(Rule.MAINTENANCE):
            if closed.any() and self.forecaster.has_enough_slots(self._job, self.pods, self._all_free()):
                names = some_of(cluster.node_table.names[row] for row in np.flatnonzero(closed))
                return f"it would run into the maintenance of {names}"
        return f"too few nodes can take {describe_ask(self.pods[0].shape)}, even when they are empty"

    def _all_free(self) -> Floats:
        """Return `free_at` with every pod that stays counted as ending at some time."""
        return np.where(
            self._cluster.table().facts["in_use"], np.nan_to_num(self.free_at, nan=math.inf), NEVER
        )

    def _on_empty_nodes(self, beside: Sequence[Hold]) -> Sequence[Allocation]:
        """Return where the pods would go if every running pod ended, on the nodes where the least must."""
        plans, open_rows = [hold.planned for hold in beside], ~self._cluster.maintenance.closed(self.pods, 0)
        found = self.forecaster.soonest(self._job, self.pods, self._all_free(), plans, within=open_rows)
        return found.allocations if found else ()

    def _blockers(self, planned: Sequence[Allocation]) -> list[Allocation]:
        """Return the pods that stay on these nodes, without those that would fit beside the booking."""
        cluster, table, rows = self._cluster, self._cluster.table(), {alloc.row for alloc in planned}
        present = [alloc for row in sorted(rows) for alloc in cluster.allocations_on(row)]
        staying = [alloc for alloc in present if np.isnan(self.free_at[table.slot_of(alloc.pod)])]
        booked = (each for hold in self.concurrent for each in hold.forecast.allocations if each.row in rows)
        blockers = []
        with cluster.trial():
            for alloc in present:
                cluster.deallocate(alloc)
            for alloc in (*planned, *booked):
                if alloc.pod.allocation is None:
                    cluster.allocate(alloc)
            for alloc in sorted(staying, key=lambda alloc: (alloc.pod.shape.size, alloc.pod.task.key)):
                cluster.allocate(alloc)
                if cluster.is_overcommitted(alloc):
                    cluster.deallocate(alloc)
                    blockers.append(alloc)
        return blockers or staying  # a rule between pods is in the way, if amounts are not

    def _describe(self, alloc: Allocation) -> str:
        pod, now = alloc.pod, self._cluster.now
        end = pod.end_time(now)
        name = title_of(pod.job) if pod.task.is_placeholder else pod.task.key
        until = f"until {format_time(end)}" if now < end < math.inf else "with no known end"
        return f"{name} (on {self._cluster.node_table.names[alloc.row]} {until})"
