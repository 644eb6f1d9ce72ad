"""Nominations: capacity kept for a job until terminating pods are gone, or until NUMA zones are calm.

As with kube-scheduler's nominatedNodeName, but for a gang's pods together. A node is calm when no pod has
come or gone for ten seconds; before that, a departure may make the kubelet refuse a pod for its NUMA zones.
A holder is the pod that reserves a shared GPU. `Committer` emits the Start and Nominate decisions.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from moorage.engine.cache.job_cache import JobCache
from moorage.engine.devices.dra.alternatives import NO_SKIPS
from moorage.engine.eviction.tracker import EvictionTracker
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.placement.gang_state import largest_first
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import is_bounded, violation
from moorage.engine.state.changes import Changes
from moorage.engine.state.records import (
    BOUND,
    NOMINATED,
    TERMINATING,
    Allocation,
    AllocationStatus,
    JobInfo,
    PodInfo,
)
from moorage.engine.state.shapes import Shape
from moorage.model.reasons import Rule


@dataclass(eq=False)
class Nomination:
    pods: list[PodInfo]
    awaited: Sequence[PodInfo]  # the terminating pods whose capacity `pods` will get


@dataclass(eq=False)
class Nominations:
    """Each job's nominations. They start in the order made, so a gang's minMember pods go before its rest."""

    gangs: Gangs
    evictions: EvictionTracker
    jobs: JobCache

    def __post_init__(self) -> None:
        self._placer, self._cluster = self.gangs.placer, self.gangs.cluster
        self.by_job: dict[JobInfo, list[Nomination]] = {}
        self.next_timer = math.inf  # when an awaited pod will be long past its grace period, or a node calm
        self._reviewed_at = -1  # the node table's clock

    def to_review(self, changes: Changes) -> Iterator[JobInfo]:
        """Yield, in order, the jobs whose nominations the changes could let start or make invalid.

        A review takes several trials, and hundreds of pods may be waiting for their victims at once.
        """
        cluster, jobs = self._cluster, list(self.by_job)
        if not jobs or changes.everything or changes.changed_nodes or self.next_timer <= cluster.now:
            self.next_timer = math.inf
        else:
            freed = cluster.node_table.free[list(changes.freed_rows)]
            fits_freed = cache(lambda shape: bool((freed >= shape.ask).all(axis=1).any()))
            jobs = [job for job in jobs if not self._still_waits(job, fits_freed)]
        yield from sorted(jobs, key=lambda job: job.order)
        self._reviewed_at = cluster.node_table.clock  # only now, since the reviews' trials advance it

    def _still_waits(self, job: JobInfo, fits_freed: Callable[[Shape], bool]) -> bool:
        """True for a lone pod whose node and victims are as they were, and that no freed room can take."""
        if job.is_gang or is_bounded(self._cluster.queues, job):
            return False
        nomination = self.by_job[job][0]
        if not (nomination.awaited and self._is_intact(job, nomination)):
            return False
        (alloc,), awaited = allocations_of(nomination.pods), nomination.awaited
        return (
            self._cluster.node_table.version[alloc.row] <= self._reviewed_at
            and all(pod.allocation and pod.allocation.status is TERMINATING for pod in awaited)
            and not (alloc.devices or alloc.pod.shape.requirements.peers or fits_freed(alloc.pod.shape))
        )

    def add(self, job: JobInfo, allocs: Sequence[Allocation], awaited: Sequence[PodInfo]) -> None:
        """Record a nomination for pending pods that `Cluster.allocate` has already been given."""
        for alloc in allocs:
            self.jobs.commit(alloc, NOMINATED)
        for pod in _holders(awaited, BOUND):  # a holder is deleted once its last sharer is gone
            self.jobs.set_status(pod, TERMINATING)
            self.evictions.note_terminating(pod)
        nomination = Nomination([alloc.pod for alloc in allocs], awaited)
        self.by_job.setdefault(job, []).append(nomination)
        self._set_timer(nomination)

    def recover(self, job: JobInfo) -> bool:
        """Adopt the nominated nodes that the job's pods carry, as after a restart. True if any was."""
        cluster, rows = self._cluster, self._cluster.node_table.rows
        pending = [pod for _, pod in sorted(job.pending.items())]
        named = [(pod, rows[pod.task.nominated_node]) for pod in pending if pod.task.nominated_node in rows]
        if not named:
            return False
        nearby = [alloc.pod for row in {row for _, row in named} for alloc in cluster.allocations_on(row)]
        awaited = self._worth_awaiting(nearby)
        with cluster.trial():
            for alloc in allocations_of(awaited):
                cluster.deallocate(alloc)
            pods = [pod for pod, _ in named]
            valid = self._place(job, named, later=True)
            if valid and (placeholders := [pod for pod in pending if pod.task.is_placeholder]):
                pods += placeholders  # nothing recorded their nodes
                valid = not self.gangs.place(job, largest_first(placeholders))
                valid = valid and not self._is_blocked(job, pods, later=True)
            valid = valid and self.gangs.satisfied(job)
            allocs = allocations_of(pods) if valid else []
        for alloc in allocs:
            cluster.allocate(alloc)
        if allocs:
            self.add(job, allocs, awaited)
        return bool(allocs)

    def take_ready(self, job: JobInfo) -> list[PodInfo]:
        """If the pods of the job's first nomination can start now, place them, drop it and return them."""
        nominations = self.by_job[job]
        return nominations.pop(0).pods if nominations and self._try_start(job, nominations[0]) else []

    def count_valid(self, job: JobInfo) -> int:
        """Recheck the job's nominations and their timers. Return how many, from the first, are valid."""
        nominations = self.by_job[job]
        invalid = (index for index, each in enumerate(nominations) if not self._is_valid(job, each))
        return next(invalid, len(nominations))

    def cancel(self, job: JobInfo, keep: int = 0) -> list[PodInfo]:
        """End all but the first `keep` of the job's nominations, and return their pods."""
        nominations = self.by_job.get(job, [])
        for holder in _holders([pod for each in nominations[keep:] for pod in each.awaited], TERMINATING):
            self.jobs.set_status(holder, BOUND)
            self.evictions.forget(holder)
        pods = [pod for each in nominations[keep:] for pod in each.pods]
        for pod in pods:
            pod.calm_wait_since = math.inf
        del nominations[keep:]
        if not nominations:
            self.by_job.pop(job, None)
        return pods

    def _try_start(self, job: JobInfo, nomination: Nomination) -> bool:
        """Place the pods on their nominated nodes, or else on any others. False if they cannot start."""
        if not self._is_intact(job, nomination):
            return False
        cluster, pods = self._cluster, nomination.pods
        with cluster.trial() as trial:
            nominated, named = allocations_of(pods), self._unplace(pods)
            fits = self._place(job, named, later=False) or self._place_elsewhere(job, nomination)
            if fits and self._first_meets_minimums(job):
                trial.keep()
                self._note_freed(nominated)
                return True
        return False

    def _first_meets_minimums(self, job: JobInfo) -> bool:
        """True if the gang and its sub-gangs meet their minimums with the job's first nomination alone."""
        first, *later = self.by_job[job]
        with self._cluster.trial():
            for alloc in allocations_of([pod for each in later for pod in each.pods]):
                self._cluster.deallocate(alloc)
            return self.gangs.satisfied(job) and self.gangs.sub_gangs_met(job, first.pods)

    def _note_freed(self, nominated: list[Allocation]) -> None:
        """Retry other jobs if a pod has left its nominated node, or its NUMA zones are now final."""
        for alloc in nominated:
            if alloc.zones or (alloc.pod.allocation and alloc.pod.allocation.row != alloc.row):
                self.jobs.note_freed(alloc)

    def _is_valid(self, job: JobInfo, nomination: Nomination) -> bool:
        """True if the nominated pods will still fit once the awaited pods are gone. Updates `awaited`."""
        if not (self._is_intact(job, nomination) and self.gangs.satisfied(job)):
            return False
        if nomination is self.by_job[job][0] and not self._first_meets_minimums(job):
            return False
        cluster = self._cluster
        rows = {alloc.row for alloc in allocations_of(nomination.pods)}
        nearby = [alloc.pod for row in rows for alloc in cluster.allocations_on(row)]
        nomination.awaited = self._worth_awaiting([*nomination.awaited, *nearby])
        self._set_timer(nomination)
        with cluster.trial():
            for alloc in allocations_of(nomination.awaited):
                cluster.deallocate(alloc)
            return self._place(job, self._unplace(nomination.pods), later=True)

    def _set_timer(self, nomination: Nomination) -> None:
        calm_at = self._cluster.numa.calm_at(allocations_of(nomination.pods), self._cluster.now)
        if calm_at < math.inf and not nomination.awaited:
            for pod in nomination.pods:
                pod.calm_wait_since = min(pod.calm_wait_since, self._cluster.now)
        self.next_timer = min(self.next_timer, calm_at, *map(self.evictions.stuck_at, nomination.awaited))

    def _is_intact(self, job: JobInfo, nomination: Nomination) -> bool:
        """True if the job still has its queue and group, and all the pods are still nominated and ours."""
        if self._cluster.queues.unavailability(job) or (job.is_gang and job.group is None):
            return False
        pods = nomination.pods
        return all(pod.allocation and pod.allocation.status is NOMINATED and pod.task.ours for pod in pods)

    def _worth_awaiting(self, pods: Sequence[PodInfo]) -> list[PodInfo]:
        """Return those of the pods that are terminating and not yet stuck."""
        terminating = [pod for pod in pods if pod.allocation and pod.allocation.status is TERMINATING]
        return [pod for pod in dict.fromkeys(terminating) if self.evictions.stuck_at(pod) > self._cluster.now]

    def _unplace(self, pods: list[PodInfo]) -> list[tuple[PodInfo, int]]:
        allocs = allocations_of(pods)
        for alloc in allocs:
            self._cluster.deallocate(alloc)
        return [(alloc.pod, alloc.row) for alloc in allocs]

    def _place(self, job: JobInfo, named: list[tuple[PodInfo, int]], *, later: bool) -> bool:
        """Place the pods on the named rows. Other jobs' holds are ignored: the room was freed for these."""
        cluster, pods = self._cluster, [pod for pod, _ in named]

        def place() -> bool:
            if self.gangs.has_network_limits(job):
                return not self.gangs.place(job, pods, cluster.node_table.mask_of(row for _, row in named))
            return all(self._placer.place_on(pod, row) for pod, row in named)

        with self._placer.waiving(Rule.HELD):
            return self._place_unblocked(job, pods, place, later=later)

    def _place_elsewhere(self, job: JobInfo, nomination: Nomination) -> bool:
        """Place the pods on any node, or on any calm one if they wait for calm and have tried the rest."""
        cluster, pods = self._cluster, nomination.pods
        waits_for_calm = pods[0].calm_wait_since < math.inf
        within = cluster.numa.calm(cluster.now) if waits_for_calm else None
        return self._place_unblocked(job, pods, lambda: not self.gangs.place(job, pods, within), later=False)

    def _place_unblocked(
        self, job: JobInfo, pods: list[PodInfo], place: Callable[[], bool], *, later: bool
    ) -> bool:
        """Call `place` for each order of the claims' alternatives, until nothing blocks the placed pods."""
        alternatives = self._cluster.dra.alternatives
        for skips in NO_SKIPS, *alternatives.fallbacks(pods):
            with self._cluster.trial() as trial, alternatives.skipping(skips):
                if place() and not self._is_blocked(job, pods, later=later):
                    trial.keep()
                    return True
        return False

    def _is_blocked(self, job: JobInfo, pods: list[PodInfo], *, later: bool) -> bool:
        """True if a queue limit, the kubelet or a claim stops them. `later`: once awaited pods are gone."""
        if violation(self._cluster.queues, job, pods, later=later):
            return True
        allocs = allocations_of(pods)
        return not later and (self._cluster.any_risky(allocs) or self._cluster.any_awaits_devices(allocs))


def _holders(pods: Sequence[PodInfo], status: AllocationStatus) -> list[PodInfo]:
    """Return the holders among the pods that have this status and are not being deleted."""
    holders = (pod for pod in dict.fromkeys(pods) if pod.task.holds_card and pod.task.deleted is None)
    return [pod for pod in holders if pod.allocation and pod.allocation.status is status]
