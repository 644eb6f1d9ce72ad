"""Finds nodes for a Reservation's placeholders: now or, for a booking, at its start time.

The "stored" nodes are those in `ReservationInfo.nodes`. A row is a node's index in the node table.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.protections import Protections
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import exceeds_outright, violation
from moorage.engine.queues.minimums import Usage
from moorage.engine.reservations.backfill import HoldOwner
from moorage.engine.reservations.booking_obstacles import BookingObstacles
from moorage.engine.reservations.forecast import Forecast, Forecaster
from moorage.engine.reservations.holds import Hold, Holds
from moorage.engine.reservations.reservations import ReservationInfo
from moorage.engine.state.node_table import Floats, Ints, Mask
from moorage.engine.state.records import Allocation, JobInfo, PodInfo
from moorage.engine.state.totals import total


@dataclass(eq=False)
class Booking:
    cluster: Cluster
    gangs: Gangs
    protections: Protections
    forecaster: Forecaster
    holds: Holds

    def place_on_preferred_nodes(self, info: ReservationInfo) -> list[Allocation]:
        """Place the job's next step, each placeholder on its stored or a preferred node where it fits."""
        job = info.job
        if not (info.nodes or info.reservation.preferred_nodes):
            return []
        pods = self.gangs.select(job, {}) or []
        with self.cluster.trial() as trial:
            for rows_for in (self._stored, self._preferred):
                for pod in pods:
                    if pod.allocation is None and (rows := rows_for(info, [pod])) is not None:
                        self.gangs.placer.place(pod, rows)
            rest = [pod for pod in pods if pod.allocation is None]
            if self.gangs.place(job, rest) or violation(self.cluster.queues, job, pods):
                return []
            trial.keep()
        return allocations_of(pods)

    def booked_rows(self, info: ReservationInfo) -> Mask | None:
        pending = info.job.pending
        return self._mask([self._rows(node for key, node in info.nodes.items() if key in pending)])

    def book(self, info: ReservationInfo) -> bool:
        """Add a hold from the booking's start, for all its placeholders or, failing that, for its minimum.

        A booking that is already late holds the capacity that will be free soonest.
        """
        job, reservation = info.job, info.reservation
        start, end = reservation.start or 0.0, reservation.expires or math.inf
        bookings = self.holds.bookings()
        concurrent = [
            hold for hold in bookings if hold.start < end and start < hold.end and hold.job is not job
        ]
        owner = HoldOwner(job, self.cluster, self.protections)
        free_at = owner.free_times()
        all_pods = sorted(job.pending.values(), key=lambda pod: pod.task.key)
        all_pods.sort(key=lambda pod: pod.shape.size, reverse=True)
        minimum, info.unbooked = self.gangs.select(job, {}) or [], ""
        for pods in filter(None, (all_pods, minimum)):
            if self._exceeds_limits(job, pods, concurrent):
                info.unbooked = "it would pass a limit or quota of its queue, with the bookings at that time"
            elif not owner.fits_beside_guarantees(pods, free_at):
                info.unbooked = "it does not fit beside other queues' guarantees and the pods that stay"
            elif forecast := self._forecast(info, pods, free_at, concurrent):
                self.holds.add(Hold(owner, Forecast(start, 0, forecast.allocations), self.cluster, end))
                names = self.cluster.node_table.names
                info.nodes = {alloc.pod.task.key: names[alloc.row] for alloc in forecast.allocations}
                info.unbooked = ""
                return True
            elif pods is minimum and start > self.cluster.now:
                info.unbooked = BookingObstacles(self.forecaster, pods, free_at, concurrent).describe()
        return False

    def _forecast(
        self, info: ReservationInfo, pods: Sequence[PodInfo], free_at: Floats, concurrent: Sequence[Hold]
    ) -> Forecast | None:
        """Try the stored nodes, then the preferred, then all. A booking cannot wait for a window to end."""
        plans = [hold.planned for hold in concurrent]
        open_rows = ~self.cluster.maintenance.closed(pods, self.cluster.now)
        hints = (self._stored(info, pods), self._preferred(info, pods))
        for within in (*(rows & open_rows for rows in hints if rows is not None), open_rows):
            if forecast := self.forecaster.soonest(info.job, pods, free_at, plans, within=within):
                return forecast
        return None

    def _exceeds_limits(self, job: JobInfo, pods: Sequence[PodInfo], concurrent: Sequence[Hold]) -> bool:
        """Check queue limits. A booking is charged only from its start, so only concurrent ones count."""
        for level in job.queue.path if job.queue else ():
            beside = [hold for hold in concurrent if hold.job.queue and level in hold.job.queue.path]
            charged = total([*(pod.demand for pod in pods), *(hold.charge for hold in beside)])
            if exceeds_outright(self.cluster.queues, level, Usage(charged, charged)):
                return True
        return False

    def _stored(self, info: ReservationInfo, pods: Sequence[PodInfo]) -> Mask | None:
        return self._mask([self._rows(info.nodes.get(pod.task.key, "") for pod in pods)])

    def _preferred(self, info: ReservationInfo, pods: Sequence[PodInfo]) -> Mask | None:
        preferred, known = info.reservation.preferred_nodes, info.preferred_rows
        layout, roles = self.cluster.node_table.layout, {pod.task.role for pod in pods}
        for role in roles:
            if role not in known or known[role][0] != layout:
                known[role] = layout, self._rows(preferred.get(role, ()))
        return self._mask(known[role][1] for role in roles)

    def _rows(self, names: Iterable[str]) -> Ints:
        rows = self.cluster.node_table.rows
        return np.array([rows[name] for name in set(names) if name in rows], np.int64)

    def _mask(self, parts: Iterable[Ints]) -> Mask | None:
        mask = self.cluster.node_table.mask_of(())
        for rows in parts:
            mask[rows] = True
        return mask if mask.any() else None
