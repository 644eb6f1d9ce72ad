"""The scheduler's entry point to holds and Reservations: builds this package's parts and coordinates them."""

import math
from collections.abc import Sequence

from moorage.engine.cache.job_cache import JobCache
from moorage.engine.eviction.solver import EvictionPlan, Solver
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.entitlement import Standing
from moorage.engine.reservations.backfill import HoldClaim, HoldOwner
from moorage.engine.reservations.booking import Booking
from moorage.engine.reservations.claims import ReservationClaims
from moorage.engine.reservations.estimates import Estimator
from moorage.engine.reservations.forecast import Forecaster
from moorage.engine.reservations.hold_grants import HoldGrants
from moorage.engine.reservations.holds import Hold, Holds
from moorage.engine.reservations.limit_grants import LimitGrants
from moorage.engine.reservations.limit_holds import LimitHolds
from moorage.engine.reservations.reservations import ReservationInfo, Reservations
from moorage.engine.state.changes import Changes
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import NOMINATED, RESERVED, Allocation, JobInfo, PodInfo
from moorage.model.reservations import ReservationPhase


class ReservationManager:
    def __init__(
        self, gangs: Gangs, solver: Solver, jobs: JobCache, changes: Changes, guard: JobGuard
    ) -> None:
        self._cluster = cluster = gangs.cluster
        self._solver, protections = solver, solver.protections
        self._jobs = jobs
        self._guard = guard
        forecaster = Forecaster(cluster, gangs)
        self.reservations = Reservations(cluster, jobs, changes)
        self.holds = Holds(cluster, self.reservations.owns, guard)
        self.limit_holds = LimitHolds(gangs, self.holds)
        self.limit_grants = LimitGrants(
            gangs, protections, forecaster, self.limit_holds, self.holds, changes, guard
        )
        self.grants = HoldGrants(cluster, protections, forecaster, self.holds, self.limit_holds, guard)
        self.booking = Booking(cluster, gangs, protections, forecaster, self.holds)
        self.claims = ReservationClaims(cluster, gangs, self.reservations)
        self.estimator = Estimator(cluster, gangs, protections, forecaster, self.holds)

    @property
    def next_timer(self) -> float:
        return min(self.reservations.next_timer, self.grants.next_timer, self.limit_grants.next_timer)

    def refresh(self) -> list[JobInfo]:
        """Restore newly read reservations and expire old ones. Return those restored that had been placed."""
        reservations, had_room = self.reservations, []
        for info in [info for info in reservations.by_key.values() if not info.restored]:
            with self._guard(info.job):
                info.restored = True
                owners = [job for job in self._jobs.gangs.values() if reservations.target_of(job) is info]
                self.claims.catch_up(info, sorted(owners, key=lambda job: job.order))
                if not info.ended and (info.nodes or info.reservation.phase is not ReservationPhase.PENDING):
                    had_room.append(info.job)
        for info in reservations.by_key.values():
            try:
                if not info.ended:
                    reservations.refresh(info)
            except Exception as error:
                self._guard.record(info.job, error)
        return had_room

    def review_bookings(self, *, changed: bool) -> list[JobInfo]:
        """Move the bookings whose capacity is lost. Return those whose start time has come."""
        started = []
        for hold in self.holds.bookings():
            job, info = hold.job, self.reservations.info_of(hold.job)
            try:
                if info is None or not job.pending:
                    self.release(job)
                elif not self.reservations.is_early(job):
                    started.append(job)
                elif changed and (
                    hold.revision != job.revision or not self.holds.still_fits(hold, list(hold.allocations))
                ):
                    self._book_again(info, hold)
            except Exception as error:
                self._guard.record(job, error)
        return started

    def _book_again(self, info: ReservationInfo, hold: Hold) -> None:
        """Look for new nodes for a booking whose hold no longer fits.

        If there are none it keeps the old hold, unless maintenance makes that useless.
        """
        nodes = info.nodes
        if self.booking.book(info):
            if info.nodes != nodes:
                self.grants.given_up.append(hold)
        elif self.holds.meets_maintenance(hold):
            self.release(info.job)
            self.reservations.changes.jobs[info.job] = None

    @property
    def may_have_placeholders(self) -> bool:
        return bool(self.reservations.by_key or self._jobs.follower_sets.by_name or self._jobs.kept_for_moves)

    def placeholders(self) -> list[Allocation]:
        """Return the room that placeholders have: for reservations, leaders' followers and moved pods."""
        allocs = [alloc for info in self.reservations.by_key.values() for alloc in info.allocations(RESERVED)]
        followers = (pod for each in self._jobs.follower_sets.by_name.values() for pod in each.placeholders)
        kept = (pod.allocation for pod in (*followers, *self._jobs.kept_for_moves.values()))
        return allocs + [alloc for alloc in kept if alloc and alloc.status is RESERVED]

    def place_reserved(self, job: JobInfo) -> Sequence[Allocation]:
        """Place a reservation on its stored or preferred nodes, or an owner job in its reservation."""
        if info := self.reservations.info_of(job):
            return self.booking.place_on_preferred_nodes(info)
        return self.claims.claim(job)

    def make_room(
        self, job: JobInfo, pods: list[PodInfo], backfilled: Mask | None, within: Mask | None
    ) -> EvictionPlan | None:
        """Plan evictions. An owner job counts its placeholders as free, and takes them if there is a plan."""
        info = self.reservations.target_of(job)
        if info is None:
            held = self.limit_holds.in_way_of(pods)
            bound = held.bound if held else None
            return self._solver.plan(job, pods, backfilled=backfilled, within=within, held_under=bound)
        if info.allocations(NOMINATED):  # evictions for the reservation are already under way
            return None
        placeholders = self.claims.claimable(job, pods)
        with self._cluster.trial():
            for alloc in placeholders:
                self._cluster.deallocate(alloc)
            plan = self._solver.plan(job, pods, backfilled=backfilled, within=within)
        if plan is not None:
            if placeholders:
                self.reservations.hand_over(info, [alloc.pod for alloc in placeholders], job)
            else:
                self.claims.fulfil(job, info, plan.allocations)
            info.claimed_by.update(pods)
        return plan

    def backfilled_of(self, job: JobInfo) -> Mask | None:
        """Return the allocation slots of the pods that the job may evict because of its hold or booking."""
        hold = self.holds.by_job.get(job)
        if not (job.is_booking or (hold and hold.enforced) or self.limit_holds.of(job)):
            return None
        claim = self.turn_of(job) or self.grants.claims.get(job)
        owner = HoldOwner(job, self._cluster, self._solver.protections, claim)
        return owner.backfilled(hold.start if hold else math.inf)

    def turn_of(self, job: JobInfo) -> HoldClaim | None:
        """Return the job's claim, on nodes or under a limit, if it holds against other queues' shares."""
        hold = self.limit_holds.of(job)
        claims = self.grants.claims.get(job), hold.claim if hold else None
        return next((claim for claim in claims if claim and claim.standing is Standing.IN_TURN), None)

    def release(self, job: JobInfo) -> None:
        """Drop the job's hold, because the job is placed or gone."""
        if self.limit_holds.by_queue or self.limit_grants.backoff:
            self.limit_grants.release(job)
        if not (self.holds.by_job or self.grants.backoff or self.grants.claims):
            return
        self.grants.release(job)
        if job in self.holds.by_job:
            self.grants.given_up.append(self.holds.by_job[job])
            self.holds.remove(job)
