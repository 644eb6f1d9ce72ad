"""Makes the result of a trial (a placement that can be undone) final, and turns it into decisions."""

from collections.abc import Sequence
from dataclasses import dataclass

from moorage.engine.cache.cluster import Cluster
from moorage.engine.cache.job_cache import JobCache
from moorage.engine.eviction.needless import needless_victims
from moorage.engine.eviction.solver import EvictionPlan
from moorage.engine.eviction.tracker import EvictionTracker
from moorage.engine.loop.job_tracker import JobTracker
from moorage.engine.loop.nominations import Nominations
from moorage.engine.loop.scheduling_queue import SchedulingQueue
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.changes import Changes
from moorage.engine.state.records import (
    ASSUMED,
    BOUND,
    NOMINATED,
    RESERVED,
    TERMINATING,
    Allocation,
    JobInfo,
    PodInfo,
)
from moorage.model.decisions import Decision, Evict, Nominate, Placement, Start
from moorage.model.gpus import SharingProtocol
from moorage.model.reasons import EvictionReason


@dataclass(eq=False)
class Committer:
    """Starts, nominates and evicts pods for the `Scheduler`, and collects the step's decisions."""

    cluster: Cluster
    jobs: JobCache
    changes: Changes
    evictions: EvictionTracker
    manager: ReservationManager
    nominations: Nominations
    waiting: SchedulingQueue
    tracker: JobTracker

    def __post_init__(self) -> None:
        # The scheduler resets each of these once it has acted on it.
        self.decisions: list[Decision] = []
        self.placed_some = False
        self.started_preemptible = False
        self.plans: list[tuple[JobInfo, EvictionPlan]] = []  # this step's
        self.disturbed_holds = False  # a pod was placed on a held node, or a booking was made

    def start_or_nominate(
        self, job: JobInfo, allocs: Sequence[Allocation], awaited: Sequence[PodInfo] = ()
    ) -> None:
        """Start the pods, or nominate them if they wait for `awaited`, earlier nominations or NUMA zones."""
        if (
            awaited
            or job in self.nominations.by_job
            or (self.cluster.claims.lingering and self.cluster.any_awaits_devices(allocs))
            or (self.cluster.numa.active and self.cluster.any_risky(allocs))
        ):
            self._nominate(job, allocs, awaited)
        else:
            self.start(job, allocs)

    def start(self, job: JobInfo, allocs: Sequence[Allocation]) -> None:
        """Commit the allocations: as a Start decision, or as placeholders if the job is a reservation."""
        manager = self.manager
        if manager.grants.claims or manager.limit_holds.by_queue:
            self._note_turn(job, allocs)
        manager.release(job)
        if len(allocs) > 1 and self.cluster.numa.active:
            allocs = _in_order_of_placing(job, allocs)
        status = ASSUMED if job.reservation is None else RESERVED
        for alloc in allocs:
            self.jobs.commit(alloc, RESERVED if alloc.pod.task.is_placeholder else status)
            if alloc.pod.preemptible:
                self._note_tentative(alloc.pod)
        if job.reservation is not None:
            manager.reservations.record_nodes(job, allocs)
            self.changes.everything = True  # its owners may be waiting
        else:
            if bound := _of_pods(allocs) if job.is_gang else allocs:
                self.decisions.append(Start(job.key, tuple(map(self._placement, bound))))
            if job.is_gang and (info := manager.reservations.target_of(job)):
                manager.claims.fulfil(job, info, allocs)
        self._after_placing(job, allocs)

    def _nominate(self, job: JobInfo, allocs: Sequence[Allocation], awaited: Sequence[PodInfo]) -> None:
        names = self.cluster.node_table.names
        self._note_turn(job, allocs)
        if len(allocs) > 1 and self.cluster.numa.active:
            allocs = _in_order_of_placing(job, allocs)
        self.nominations.add(job, allocs, awaited)
        self.changes.unpublished[job] = None
        self.manager.release(job)
        if job.reservation is None:
            self.decisions += (Nominate(alloc.pod.task, names[alloc.row]) for alloc in _of_pods(allocs))
        else:
            self.manager.reservations.record_nodes(job, allocs)
        self._after_placing(job, allocs)

    def commit_plan(self, job: JobInfo, plan: EvictionPlan, destinations: Sequence[Allocation] = ()) -> None:
        """Evict the plan's victims, and nominate the job's pods for the capacity that this frees.

        A victim that was started in this step has its Start withdrawn instead, and so loses nothing. A
        placeholder just loses its room. `destinations` are where the victims of a move go.
        """
        self._withdraw_starts([alloc.pod for alloc, _ in plan.victims if alloc.status is ASSUMED])
        for pod in [alloc.pod for alloc, _ in plan.victims if alloc.status is RESERVED]:
            self.jobs.unplace(pod)
        plan = plan._replace(victims=[each for each in plan.victims if each[0].status is BOUND])
        self.evict(plan.victims, job, destinations)
        self.plans.append((job, plan))
        for alloc in plan.allocations:
            self.cluster.allocate(alloc)
        awaited = [*plan.awaited, *(alloc.pod for alloc, _ in plan.victims)]
        self.start_or_nominate(job, plan.allocations, awaited)

    def spare_victims(self) -> None:
        """Take back this step's evictions that its later evictions have made needless."""
        victims, moved = needless_victims(self.plans, self.nominations.gangs)
        for pod in victims:
            self.jobs.set_status(pod, BOUND)
            self.evictions.note_refusal(pod, at_fault=False)
        spared, by_pod = {pod.task.key for pod in victims}, {alloc.pod.task.key: alloc for alloc in moved}
        self.decisions = [
            each
            for each in self.decisions
            if isinstance(each, Start) or each.task.key not in (spared if isinstance(each, Evict) else by_pod)
        ]
        for alloc in by_pod.values():
            self._move_nomination(alloc)

    def _move_nomination(self, alloc: Allocation) -> None:
        """Nominate a single pod for another node, where it waits for the pods that are terminating."""
        self.nominations.cancel(alloc.pod.job)
        self.jobs.unplace(alloc.pod)
        leaving = [each.pod for each in self.cluster.allocations_on(alloc.row) if each.status is TERMINATING]
        self.cluster.allocate(alloc)
        self._nominate(alloc.pod.job, [alloc], leaving)

    def evict(
        self,
        victims: Sequence[tuple[Allocation, EvictionReason]],
        for_job: JobInfo | None,
        destinations: Sequence[Allocation] = (),
    ) -> None:
        name = (for_job.reservation or for_job).key if for_job else None
        nodes = {alloc.pod: self.cluster.node_table.names[alloc.row] for alloc in destinations}
        for alloc, reason in victims:
            self.jobs.set_status(alloc.pod, TERMINATING)
            self.evictions.note_eviction(alloc.pod, for_job)
            self.decisions.append(Evict(alloc.pod.task, reason, name, nodes.get(alloc.pod)))

    def restore_nominations(self, job: JobInfo) -> None:
        """Adopt the nominations that the job's pods carry, as after a restart, or else clear them."""
        if not (job.eligible and self.nominations.recover(job)):
            tasks = [pod.task for _, pod in sorted(job.pending.items())]
            self.decisions += (Nominate(task, None) for task in tasks if task.nominated_node)
        self.tracker.update_queue(job)

    def review_nominations(self, job: JobInfo) -> None:
        """Start the job's nominated pods that now fit, and withdraw the nominations that never will."""
        while pods := self.nominations.take_ready(job):
            self.start(job, allocations_of(pods))
        self.withdraw(job, self.nominations.count_valid(job))

    def withdraw(self, job: JobInfo, keep: int = 0) -> None:
        """Cancel all but the first `keep` of the job's nominations, and free their room."""
        for pod in self.nominations.cancel(job, keep):
            self.tracker.forget_nominated(job)
            pod.in_turn = False
            if pod.allocation is not None and pod.allocation.status is NOMINATED:
                self.jobs.unplace(pod)
                if job.reservation is None and not pod.task.is_placeholder:
                    self.decisions.append(Nominate(pod.task, None))

    def _note_turn(self, job: JobInfo, allocs: Sequence[Allocation]) -> None:
        if self.manager.turn_of(job):
            for alloc in allocs:
                alloc.pod.in_turn = True

    def _note_tentative(self, pod: PodInfo) -> None:
        """Let a later job of this step take the pod's place, unless a reservation has been used up for it."""
        group, step = pod.job.group, self.cluster.step
        pod.started_in = -1 if pod.withdrawn_in == step or (group and group.reservation) else step
        self.started_preemptible = True

    def _withdraw_starts(self, pods: Sequence[PodInfo]) -> None:
        if not pods:
            return
        keys, kept = {pod.task.key for pod in pods}, list[Decision]()
        for decision in self.decisions:
            if not isinstance(decision, Start):
                kept.append(decision)
            elif rest := tuple(each for each in decision.placements if each.task.key not in keys):
                kept.append(decision if len(rest) == len(decision.placements) else Start(decision.job, rest))
        here = {each.task.key for d in self.decisions if isinstance(d, Start) for each in d.placements}
        kept += (
            Nominate(pod.task, None) for pod in pods if pod.task.nominated_node or pod.task.key not in here
        )
        self.decisions = kept
        for pod in pods:
            pod.withdrawn_in, pod.in_turn = self.cluster.step, False
            self.jobs.unplace(pod)

    def _placement(self, alloc: Allocation) -> Placement:
        cluster, holds, task = self.cluster, self.manager.holds, alloc.pod.task
        limit_holds = self.manager.limit_holds
        promised_end = holds.promised_end(alloc) if holds.by_job else None
        by_volcano = bool(alloc.cards) and task.shares_by(SharingProtocol.VOLCANO)
        return Placement(
            task,
            cluster.node_table.names[alloc.row],
            alloc.cards,
            alloc.zones,
            alloc.volumes,
            promised_end or (limit_holds.promised_end(alloc) if limit_holds.by_queue else None),
            # Bind in order: otherwise even equal pods could swap NUMA zones, making both records wrong.
            by_volcano or bool(alloc.zones),
            alloc.pod.in_turn,
            self.jobs.record_start(alloc.pod, self.nominations.gangs.bound_as(alloc.pod)),
            alloc.devices.claims if alloc.devices else (),
        )

    def _after_placing(self, job: JobInfo, allocs: Sequence[Allocation]) -> None:
        holds = self.manager.holds
        self.placed_some = True
        if self.cluster.claims.stale_pods:
            self.jobs.refresh_claims()
        if holds.by_job and any(holds.on_row(alloc.row) for alloc in allocs):
            self.disturbed_holds = True
        if job.queue is not None:
            self.waiting.order.changed(job.queue)
        if job.is_gang:
            self.tracker.update_queue(job)
        else:
            self.waiting.remove(job)


def _in_order_of_placing(job: JobInfo, allocs: Sequence[Allocation]) -> list[Allocation]:
    """Return the allocations in the order in which they were placed.

    The kubelet picks the predicted NUMA zones only if it admits the pods in that order.
    """
    order = {alloc: position for position, alloc in enumerate(job.allocations.values())}
    return sorted(allocs, key=order.__getitem__)


def _of_pods(allocs: Sequence[Allocation]) -> list[Allocation]:
    """Leave out the placeholders, of which no driver knows."""
    return [alloc for alloc in allocs if not alloc.pod.task.is_placeholder]
