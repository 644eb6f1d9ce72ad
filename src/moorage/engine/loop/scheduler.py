"""The scheduling loop, which `Engine.step` runs: try the waiting jobs in order, and collect the decisions.

A job that does not fit may evict pods, or get a hold: capacity that is kept for the job as it comes free. A
booking is a reservation with a start time, and has a hold until then.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from moorage.engine.eviction.policies.base import Outlook
from moorage.engine.eviction.solver import EvictionPlan, Solver
from moorage.engine.eviction.stale_gangs import StaleGangs
from moorage.engine.eviction.timeshare import TimeShare
from moorage.engine.loop.commit import Committer
from moorage.engine.loop.enqueue import GroupAdmission
from moorage.engine.loop.job_tracker import JobTracker
from moorage.engine.loop.nominations import Nominations
from moorage.engine.loop.placeholders import Placeholders
from moorage.engine.loop.replacements import Replacements
from moorage.engine.loop.requeue import Requeuer
from moorage.engine.loop.scheduling_queue import SchedulingQueue
from moorage.engine.moves.planner import MovePlan, MovePlanner
from moorage.engine.placement.allocate import AllocateFailure, Allocator
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.changes import Changes
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import Allocation, JobInfo, PodInfo
from moorage.model.decisions import Decision
from moorage.model.reasons import EvictionReason

# What things cost towards a step's limit, where placing one pod costs 1.
_FAILURE_COST = 4
_SEARCH_COST = 200
_MOST_SETS_SEARCHED = 3
_ADMISSION_PERIOD = 1.0
# Moves that must wait are planned again this long after their `worth_at`, since their loss grows meanwhile.
_MOVES_RECHECKED_AFTER = 60.0


@dataclass(slots=True)
class _Retry:
    """What a job's failed searches say of when to try again."""

    outlook: Outlook = Outlook.NONE
    at: float = math.inf

    def note(self, outlook: Outlook, at: float) -> None:
        self.outlook, self.at = max(self.outlook, outlook), min(self.at, at)


@dataclass(eq=False)
class Scheduler:
    """Pops jobs off the scheduling queue, and starts each, makes room for it, or puts its class to sleep."""

    allocator: Allocator
    solver: Solver
    timeshare: TimeShare
    manager: ReservationManager
    changes: Changes
    waiting: SchedulingQueue
    tracker: JobTracker
    requeuer: Requeuer
    nominations: Nominations
    admission: GroupAdmission
    committer: Committer
    stale: StaleGangs
    moves: MovePlanner
    replacements: Replacements
    guard: JobGuard

    def __post_init__(self) -> None:
        self._cluster = self.allocator.gangs.cluster
        gangs, jobs = self.allocator.gangs, self.committer.jobs
        self._placeholders = Placeholders(gangs, jobs, self.tracker, self.committer, self.guard)
        self._spent = 0
        self._hold_seekers: list[JobInfo] = []
        self._admit_by = math.inf

    @property
    def busy(self) -> bool:
        has_work = self.waiting or self.changes or self.committer.placed_some or self.manager.grants.given_up
        to_admit = self.manager.reservations.to_admit
        return bool(has_work or to_admit or self.requeuer.wake_orders or self.guard.unhandled)

    def run(self, limit: int | None) -> list[Decision]:
        """Schedule until nothing is left to try, or until about `limit` pods' worth of work is done."""
        self.committer.decisions, self.committer.plans, self._spent = [], [], 0
        self._review()
        while limit is None or self._spent < limit:
            if (
                self.changes.jobs
                or self.changes.queues
                or self.committer.disturbed_holds
                or self.guard.unhandled
            ):
                self._process_changes()
            if self.manager.grants.given_up or self.requeuer.wake_orders:
                self.requeuer.wake_next()
            if self._hold_seekers:
                with self.guard(seeker := self._hold_seekers.pop()):
                    self._seek_hold(seeker)
            elif job := self.waiting.next():
                self._schedule_guarded(job)
            elif self.committer.placed_some:
                self.committer.placed_some = False
                self.requeuer.neighbours_changed()
            elif self.committer.started_preemptible:
                self.committer.started_preemptible = False
                self.requeuer.retry_evictors()
            else:
                break
        if len(self.committer.plans) > 1:
            with self.guard(self.committer.plans[-1][0]):
                self.committer.spare_victims()
                self.replacements.release_unneeded()
        self._admit()
        return self.committer.decisions

    def _review(self) -> None:
        """Update reservations, nominations, time-shared nodes, stale gangs and holds.

        Runs first, so that no waiting job takes capacity promised to another.
        """
        nominations, waiting = self.nominations, self.waiting
        urgent = self.manager.refresh() + self._placeholders.review()
        changed = bool(self.changes) or nominations.next_timer <= self._cluster.now
        self.tracker.sync_jobs()
        for job in self.tracker.take_nominated():
            with self.guard(job):
                self.committer.restore_nominations(job)
        if changed:
            for job in nominations.to_review(self.changes):
                with self.guard(job):
                    self.committer.review_nominations(job)
        if self.replacements.kept or self.moves.history.inherited:
            urgent += self.replacements.review()
        if self.timeshare.active:
            victims = [(alloc, EvictionReason.ZONE_CLOSED) for alloc in self.timeshare.victims()]
            self.committer.evict(victims, None)
        while self.stale.below_minimum and (gang := self.stale.victims(recheck=self.changes.everything)):
            self.committer.evict([(alloc, EvictionReason.STALE) for alloc in gang], None)
        urgent += self.manager.review_bookings(changed=changed)
        asleep = len(waiting.asleep)
        self._process_changes()
        self.requeuer.wake_next()
        for job in sorted(set(urgent), key=lambda job: job.order):
            while job in waiting.class_of and waiting.class_of[job].awake:
                self._schedule_guarded(job)
        if changed or len(waiting.asleep) != asleep:
            self._hold_seekers = self._find_hold_seekers()

    def _admit(self) -> None:
        """Admit groups that lack pods once the jobs with pods have been tried, or after a second of that."""
        now = self._cluster.now
        self._admit_by = min(self._admit_by, now + _ADMISSION_PERIOD)
        if self._admit_by <= now or not self.busy:
            self._admit_by = math.inf
            self.changes.unpublished.update(dict.fromkeys(self.admission.review()))

    def _set_aside_failed(self) -> None:
        while self.guard.unhandled:
            job = self.guard.unhandled.pop()
            self.committer.withdraw(job)
            self.tracker.set_aside(job)

    def _process_changes(self) -> None:
        """Act on `Changes`. Holds are reviewed only on real changes, so two cannot keep swapping."""
        self._set_aside_failed()
        self._placeholders.review()
        self.tracker.sync_jobs()
        self.manager.grants.review(self.changes)
        self.manager.limit_grants.review()
        self.committer.disturbed_holds = self.admission.seek_holds(self.changes)
        self.requeuer.on_changes(self.changes, self._cluster.now)
        self.changes.clear()

    def _find_hold_seekers(self) -> list[JobInfo]:
        """Return the jobs due a hold, which must be granted before another queue's job takes the capacity."""
        if self.waiting.queues_awake < 2:
            return []
        heads = (eq_class.head.job for eq_class in self.waiting.eq_classes() if eq_class.awake)
        grants = self.manager.grants
        seekers = filter(grants.is_next, heads)
        # Popped from the end: the job due earliest goes first, as its hold would displace the others.
        return sorted(seekers, key=lambda job: (grants.due_at(job), job.order), reverse=True)

    def _seek_hold(self, job: JobInfo) -> None:
        if job not in self.waiting.class_of or not job.eligible or not self.manager.grants.is_next(job):
            return
        with self._cluster.trial():
            failures = self.allocator.attempt(job).failures
        self._spent += _FAILURE_COST
        self._request_hold(job, failures)

    def _schedule_guarded(self, job: JobInfo) -> None:
        try:
            self._schedule(job)
        except Exception as error:
            self.guard.record(job, error)
            self._set_aside_failed()

    def _schedule(self, job: JobInfo) -> None:
        """Try one job: book it if its start time lies ahead, else place it, else make room for it."""
        manager = self.manager
        allocs: Sequence[Allocation] = ()
        failures: Sequence[AllocateFailure] = ()
        self._cluster.backfill_window.close()
        if job.is_gang and manager.reservations.by_key:
            if manager.reservations.is_early(job):
                return self._book(job)
            allocs = manager.place_reserved(job)
        if not allocs:
            result = self.allocator.attempt(job)
            allocs, failures = result.allocations, result.failures
        if not allocs:
            return self._make_room(job, failures)
        self._spent += len(allocs)
        return self.committer.start_or_nominate(job, allocs)

    def _book(self, job: JobInfo) -> None:
        info = self.manager.reservations.info_of(job)
        self._spent += _SEARCH_COST
        if info is not None and self.manager.booking.book(info):
            self.committer.disturbed_holds = True
            self.tracker.update_queue(job)
        else:
            self.requeuer.sleep(job, (), outlook=Outlook.NONE, retry_at=math.inf)

    def _make_room(self, job: JobInfo, failures: Sequence[AllocateFailure]) -> None:
        """Wait for terminating pods, move or evict; failing that, seek a hold and try backfilled pods too.

        If nothing works, the job's class sleeps.
        """
        manager, now, retry = self.manager, self._cluster.now, _Retry()
        self._spent += _FAILURE_COST
        moves = self._find_moves(job, failures, retry)
        if moves and moves.worth_at <= now:
            return self._move(job, moves)
        backfilled = manager.backfilled_of(job) if job.reservation else None
        found = self._find_victims(job, failures, backfilled, retry)
        if not found and (backfilled := self._hold_for_backfilled(job, failures)) is not None:
            found = self._find_victims(job, failures, backfilled, retry)
        if found:
            plan, within = found
            return self._move(job, moves) if moves and plan.victims else self._carry_out(job, plan, within)
        hold = manager.holds.by_job.get(job)
        times = (retry.at, manager.grants.due_at(job), hold.start if hold else math.inf)
        retry_at = min((time for time in times if time > now), default=math.inf)
        return self.requeuer.sleep(job, failures, outlook=retry.outlook, retry_at=retry_at)

    def _find_moves(
        self, job: JobInfo, failures: Sequence[AllocateFailure], retry: _Retry
    ) -> MovePlan | None:
        """Return moves that would make room, even if the job has not yet waited long enough for them."""
        if not (self._cluster.settings.max_moves_per_hour and self._cluster.queues.has_preemptible()):
            return None
        for pods, within in self._sets_to_search(job, failures):
            moves = self.moves.plan(job, pods, within)
            self._spent += _SEARCH_COST * self.moves.searched
            retry.note(Outlook.ANY_CHANGE, self.moves.retry_at)
            if moves:
                retry.note(Outlook.ANY_CHANGE, moves.worth_at + _MOVES_RECHECKED_AFTER)
                return moves
        return None

    def _find_victims(
        self, job: JobInfo, failures: Sequence[AllocateFailure], backfilled: Mask | None, retry: _Retry
    ) -> tuple[EvictionPlan, Mask | None] | None:
        """Return the first plan that works, with the nodes to which its search was confined."""
        for pods, within in self._sets_to_search(job, failures):
            if plan := self.manager.make_room(job, list(pods), backfilled, within):
                self._spent += _SEARCH_COST
                return plan, within
            retry.note(self.solver.outlook, self.solver.retry_at)
            self._spent += _SEARCH_COST * self.solver.has_searched
        return None

    def _hold_for_backfilled(self, job: JobInfo, failures: Sequence[AllocateFailure]) -> Mask | None:
        """Request a hold, and return the pods that it may evict, unless the first search had them already."""
        held = self.manager.holds.by_job
        was_held = job in held
        self._request_hold(job, failures)
        return None if job.reservation and was_held == (job in held) else self.manager.backfilled_of(job)

    def _move(self, job: JobInfo, moves: MovePlan) -> None:
        self.committer.commit_plan(job, moves.evictions, moves.destinations)
        self.replacements.keep(moves.destinations)

    def _carry_out(self, job: JobInfo, plan: EvictionPlan, within: Mask | None) -> None:
        """Commit the plan. One that reclaims uses held room instead, if that loses less of others' work."""
        manager, now = self.manager, self._cluster.now
        holds = [hold for hold in manager.grants.by_queue.values() if hold.job is not job]
        if holds and any(reason is EvictionReason.RECLAIMED for _, reason in plan.victims):
            with manager.holds.lifted(holds):
                allocs = self.allocator.attempt(job).allocations
                if not allocs and not manager.reservations.target_of(job):
                    other = self.solver.plan(job, [alloc.pod for alloc in plan.allocations], within=within)
                    plan = min(plan, other or plan, key=lambda each: each.loss(now))
            if allocs:
                return self.committer.start_or_nominate(job, allocs)
        return self.committer.commit_plan(job, plan)

    def _sets_to_search(
        self, job: JobInfo, failures: Sequence[AllocateFailure]
    ) -> list[tuple[Sequence[PodInfo], Mask | None]]:
        """Return the (pods, nodes) to search victims for: the first sets and the last, booked nodes first."""
        sets = [failure.pods for failure in failures]
        sets = sets[: _MOST_SETS_SEARCHED - 1] + sets[_MOST_SETS_SEARCHED - 1 :][-1:]
        manager = self.manager
        info = manager.reservations.info_of(job)
        booked = manager.booking.booked_rows(info) if info else None
        trusted = self._cluster.kubelet_refusals.trusted(sets[0], None) if sets else None
        hints = [rows for rows in (booked, trusted) if rows is not None]
        return [(pods, within) for within in (*hints, None) for pods in sets]

    def _request_hold(self, job: JobInfo, failures: Sequence[AllocateFailure]) -> None:
        """Book or grant a hold for the job if it is due one: on nodes, and under limits.

        A job that a limit stops holds nodes only once it is known when the limit will have room.
        """
        if self.waiting.class_of[job].parent is not None:  # the head of its class comes first
            return
        grants, limit_holds = self.manager.grants, self.manager.limit_holds
        no_room = [each for each in failures if not (each.violation or limit_holds.in_way_of(each.pods))]
        info = self.manager.reservations.info_of(job)
        if info is not None and job.is_booking:
            if no_room and job not in self.manager.holds.by_job:
                self._spent += _SEARCH_COST
                self.committer.disturbed_holds |= self.manager.booking.book(info)
        elif no_room and grants.is_next(job) and not self.allocator.gangs.is_working(job):
            self._spent += _SEARCH_COST
            with self.allocator.gangs.placer.models.any_model(job):
                grants.grant(job, no_room[-1].pods)
        if self.manager.limit_grants.request(job, failures):
            self._spent += _SEARCH_COST
            self.committer.disturbed_holds = True
        own = None if no_room else limit_holds.of(job)
        if own and own.pods and grants.is_next(job) and limit_holds.room_at(job, own.pods) < math.inf:
            self._spent += _SEARCH_COST
            grants.grant(job, own.pods)
            self.committer.disturbed_holds = True
