"""The scheduler's core, shared by all drivers: events in, decisions out. It does no I/O and has no clock."""

import math
from collections.abc import Sequence

from moorage.engine.cache.cluster import Cluster
from moorage.engine.cache.job_cache import JobCache
from moorage.engine.eviction.model_solver import ModelSolver
from moorage.engine.eviction.policies.preempt import Preempt
from moorage.engine.eviction.policies.reclaim import ReclaimQuota
from moorage.engine.eviction.policies.reclaim_share import ReclaimShare
from moorage.engine.eviction.policies.reserved import EvictForBooking, EvictForHold
from moorage.engine.eviction.protections import Protections
from moorage.engine.eviction.stale_gangs import StaleGangs
from moorage.engine.eviction.timeshare import TimeShare
from moorage.engine.eviction.tracker import EvictionTracker
from moorage.engine.filters.bind_failures import BindFailureFilter
from moorage.engine.loop.commit import Committer
from moorage.engine.loop.enqueue import GroupAdmission
from moorage.engine.loop.event_handlers import EventHandlers
from moorage.engine.loop.job_tracker import JobTracker
from moorage.engine.loop.nominations import Nominations
from moorage.engine.loop.replacements import Replacements
from moorage.engine.loop.requeue import Requeuer
from moorage.engine.loop.scheduler import Scheduler
from moorage.engine.loop.scheduling_queue import SchedulingQueue
from moorage.engine.moves.free_nodes import NodeEmptier
from moorage.engine.moves.planner import MovePlanner
from moorage.engine.packing.shares import GpuShareFilter, VgpuFilter
from moorage.engine.placement.gangs import Gangs
from moorage.engine.placement.model_allocator import ModelAllocator
from moorage.engine.placement.placer import Placer
from moorage.engine.queues.usage import UsageLedger
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.changes import Changes
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.kernels import compile_kernels
from moorage.engine.state.protocols import Filter, Ledger
from moorage.engine.state.records import TERMINATING, JobInfo
from moorage.engine.status.autoscaling import NodeNeeds
from moorage.engine.status.explanation import Explainer
from moorage.engine.status.gpu_use import gpu_use
from moorage.engine.status.pending import PendingReasons
from moorage.engine.status.publisher import StatusPublisher
from moorage.engine.status.queue_gates import QueueGates
from moorage.engine.status.statuses import JobStatuses, gpu_totals, node_statuses, queue_statuses
from moorage.engine.status.unreclaimable import BlockedReclaims
from moorage.engine.validate import recount
from moorage.model.bill import GpuUse
from moorage.model.decisions import Decision, Evict
from moorage.model.events import Event
from moorage.model.moves import FreedNodes
from moorage.model.nodes import Node
from moorage.model.reasons import ObjectWarning
from moorage.model.settings import Settings
from moorage.model.statuses import Explanation, GpuTotals, NodeStatus, QueueStatus, Report, Status
from moorage.model.tasks import BoundAs, Task
from moorage.model.usage import PastUsage
from moorage.resources.names import PODS

_WORTH_COMPILING = 20_000  # nodes times events so far; below it, loading Numba takes longer than the work


class Engine:
    """Wires the parts together. A driver calls `step`, acts on the decisions, then reads the statuses."""

    def __init__(self, settings: Settings) -> None:
        self._changes = changes = Changes()
        self._guard = guard = JobGuard()
        self.cluster = cluster = Cluster(settings)
        self.jobs = jobs = JobCache(cluster, changes)
        self.placer = Placer(cluster)
        self._gangs = gangs = Gangs(self.placer)
        allocator, evictions = ModelAllocator(gangs), EvictionTracker(cluster)
        self.protections = protections = Protections(cluster, evictions)
        # A new reason to evict is one more entry here. Of several reasons for one pod, the first counts.
        policies = [EvictForBooking, Preempt, EvictForHold, ReclaimQuota, ReclaimShare]
        solver = ModelSolver(gangs, protections, policies)
        self._timeshare = timeshare = TimeShare(gangs, protections, guard)
        self._manager = manager = ReservationManager(gangs, solver, jobs, changes, guard)
        moves = MovePlanner(gangs, solver, manager)
        stale = StaleGangs(allocator, protections, guard)
        self._usage = UsageLedger(cluster.queues)
        admission = GroupAdmission(gangs, manager.reservations.held_for, manager.limit_grants, guard)

        bind_failures = BindFailureFilter(cluster.node_table)
        # A new kind of device or placement rule is one more entry here. Each list is called in order.
        ledgers: list[Ledger] = [
            cluster.cards, cluster.maintenance, cluster.queues, cluster.kube, cluster.numa, cluster.packer,
            jobs, cluster.kubelet_refusals, gangs.network, evictions.pdbs, timeshare, stale,
            manager.reservations, manager.limit_holds, admission, self._usage, moves.history, cluster.claims,
            cluster.cliques,
        ]  # fmt: skip
        filters: list[Filter] = [
            GpuShareFilter(cluster.packer, cluster.allocations_on), cluster.kube, cluster.numa, cluster.dra,
            cluster.cliques, bind_failures, timeshare, manager.holds, manager.limit_holds, self.placer.models,
            VgpuFilter(cluster.cards), cluster.maintenance,
        ]  # fmt: skip
        cluster.register(ledgers, filters)

        self._waiting = waiting = SchedulingQueue(cluster, evictions.pdbs)
        self._tracker = tracker = JobTracker(
            gangs, jobs, changes, manager, admission, waiting, bind_failures, stale, guard
        )
        requeuer = Requeuer(cluster, waiting, manager, tracker)
        nominations = Nominations(gangs, evictions, jobs)
        committer = Committer(cluster, jobs, changes, evictions, manager, nominations, waiting, tracker)
        self._replacements = Replacements(gangs, jobs, evictions, moves.history, tracker, committer, guard)
        self._handlers = EventHandlers(
            cluster, jobs, changes, evictions, manager, tracker, gangs.placer.models
        )
        self._scheduler = Scheduler(
            allocator, solver, timeshare, manager, changes, waiting, tracker, requeuer, nominations,
            admission, committer, stale, moves, self._replacements, guard
        )  # fmt: skip

        self._pending = pending = PendingReasons(allocator, manager, waiting, nominations, guard.faults)
        self._explainer = Explainer(
            jobs, allocator, solver, moves, manager, waiting, admission, pending, timeshare
        )
        self.node_needs = NodeNeeds(gangs, manager, nominations)
        self._publisher = StatusPublisher(
            cluster, jobs, manager, waiting, changes.unpublished, pending, QueueGates(gangs, jobs, waiting),
            JobStatuses(gangs, manager, admission, waiting),
            lambda guard: BlockedReclaims(gangs, protections, only_loans=True).warnings(
                guard, admission.limited()
            )
        )  # fmt: skip
        self._timers = (
            requeuer,
            nominations,
            manager,
            tracker,
            admission,
            stale,
            self._replacements,
            cluster.maintenance,
        )
        self._events_seen = 0
        self._zones_change_at = math.inf

    def step(
        self, events: Sequence[Event], now: float, limit: int | None = None, *, tentative: bool = False
    ) -> list[Decision]:
        """Apply the events, then decide all that can be decided, or about `limit` pods' worth.

        A limit of 0 decides nothing: a standby replica uses it to keep its state current. `tentative` says
        that no earlier Start has been carried out, so a `Nominate` with no node may withdraw one.
        """
        cluster = self.cluster
        # Asked before the clock moves, since some parts report only the timers that lie ahead.
        is_woken = bool(events) or self._next_timer() <= now
        cluster.now = now
        cluster.step += not tentative
        if limit == 0:
            self._usage.pause()
        else:
            self._usage.advance(now)
        if self._replacements.kept or cluster.settings.max_moves_per_hour:
            self._replacements.note_events(events)
        self._handlers.apply(events)
        self._events_seen += len(events)
        if self._events_seen * cluster.node_table.size > _WORTH_COMPILING:
            compile_kernels()
        self._tracker.run_timers()
        self._publisher.run_timers()
        if cluster.numa.match_exports(now) or self._zones_change_at <= now:
            self._changes.everything = True
        if limit == 0:
            self._tracker.sync_jobs()
            self._changes.everything |= is_woken
            self._publisher.note_change()
            cluster.table()  # keep it filled, or the first search as leader would have to fill it all
            return []
        self._usage.advance(now)  # a stored record among the events decays up to now
        active = is_woken or self.busy
        decisions = self._scheduler.run(limit)
        self._zones_change_at = self._timeshare.next_change() if self._timeshare.active else math.inf
        if active:
            self._publisher.note_change()
        return decisions

    def reconsider(self) -> None:
        """Make the next step retry every waiting job, without waiting for their timers."""
        self._changes.everything = True

    @property
    def busy(self) -> bool:
        """True if another step, even with no events, has something to try."""
        return self._scheduler.busy

    @property
    def wake_at(self) -> float | None:
        """The time at which a timer next calls for a step, or None."""
        soonest = min(self._next_timer(), self._publisher.next_timer)
        return soonest if soonest < math.inf else None

    def _next_timer(self) -> float:
        """Return when time alone next changes the state. The publisher's timers change only statuses."""
        timers = (each.next_timer for each in self._timers)
        return min(self._zones_change_at, self.cluster.numa.wake_at or math.inf, *timers)

    @property
    def has_changes(self) -> bool:
        return self._publisher.has_changes

    def changes(self, limit: int | None = None) -> list[Status]:
        """Return about `limit` of the statuses that have changed since they were last returned."""
        statuses = self._publisher.changes(limit)
        while self._publisher.missed:
            self._waiting.wake(self._publisher.missed.pop())
        return statuses

    @property
    def published_warnings(self) -> set[ObjectWarning]:
        """The warnings that `changes` has returned and that still hold."""
        return self._publisher.published_warnings

    def report(self) -> Report:
        return self._publisher.report()

    def past_usage(self) -> PastUsage | None:
        """Return the record to store, as of the last step. Give it to a later engine as an event."""
        return self._usage.record()

    def count_usage(self, now: float) -> None:
        """Bring past usage up to `now`, and decide nothing."""
        self.cluster.queues.share(self.cluster.queues.root)  # the weights' corrections are set against these
        self._usage.advance(now)

    @property
    def is_in_use(self) -> bool:
        """True if some queue uses anything, so that past usage grows."""
        return any(name != PODS for name in self.cluster.queues.root.staying())

    def explain(self, key: str, *, with_remedies: bool = True) -> Explanation | None:
        """Explain why a pod or group waits. Return None if there is none with that key."""
        return self._explainer.explain(key, with_remedies=with_remedies)

    def explain_published(self, job: JobInfo) -> Explanation | None:
        """Like `explain`, for use between steps: it does not affect what `changes` returns."""
        return self._explainer.explain_published(job)

    def free_nodes(self, count: int) -> tuple[FreedNodes, list[Evict]]:
        """Empty up to `count` GPU nodes by the cheapest moves. The caller must keep other pods off them."""
        found = NodeEmptier(self._gangs, self.protections).plan(count)
        return found.freed, self._replacements.move(found.victims, found.destinations)

    def held_from(self) -> dict[str, float]:
        """Return the planned start time of each job that has a hold, where that time is known."""
        holds = self._manager.holds.by_job.values()
        return {hold.job.key: hold.start for hold in holds if hold.enforced and hold.start < math.inf}

    def nodes(self) -> list[NodeStatus]:
        return node_statuses(self.cluster, self._gangs.network)

    def queues(self) -> list[QueueStatus]:
        return queue_statuses(self.cluster.queues)

    def gpu_totals(self) -> GpuTotals:
        return gpu_totals(self.cluster)

    def gpu_use(self, task: Task) -> GpuUse:
        """Return what a bound pod is billed for. It may have finished, or be gone."""
        return gpu_use(self.cluster, task, self.jobs.pods.get(task.key))

    def terminating(self) -> list[str]:
        """Return the keys of the terminating and evicted pods, and of the card holders that go with them."""
        allocs = self.cluster.allocations()
        return sorted(alloc.pod.task.key for alloc in allocs if alloc.status is TERMINATING)

    def lingering_claims(self) -> list[str]:
        """Return the keys of the claims whose pods have all ended, which a controller will deallocate."""
        return sorted(self.cluster.claims.lingering)

    def node(self, name: str) -> Node | None:
        node_table = self.cluster.node_table
        return node_table.nodes[node_table.rows[name]] if name in node_table.rows else None

    def manages(self, name: str) -> bool:
        """True if the node exists, and this scheduler may place pods on it."""
        node = self.node(name)
        return node is not None and node.managed

    def owns(self, key: str) -> bool:
        """True if the pod exists, and this scheduler may evict it."""
        return key in self.jobs.pods and self.jobs.pods[key].task.ours

    def is_below_minimum(self, key: str) -> bool:
        """True if the pod's gang or sub-gang lacks pods, or its leader. Victims count as gone."""
        pod, gangs = self.jobs.pods.get(key), self._gangs
        if pod is None or not pod.job.is_gang:
            return False
        job = pod.job
        leaders = [each.task.key for each in gangs.leaders(job)]
        is_led = not leaders or any(each in job.allocations or each in job.succeeded for each in leaders)
        return not (is_led and gangs.satisfied(job) and gangs.sub_gangs_met(job, [pod]))

    def bound_as(self, key: str) -> BoundAs:
        """Return what counts for this pod at present, to be recorded on it."""
        return self._gangs.bound_as(self.jobs.pods[key])

    def placed_with(self, key: str) -> list[Task]:
        """Return the pods of this pod's job that are bound or about to be, and are no victims."""
        pod = self.jobs.pods.get(key)
        return [each.pod.task for each in pod.job.allocations.values()] if pod else []

    def overcommits(self, key: str) -> bool:
        """True if the pod's node is overcommitted in some resource that this pod requests."""
        alloc = pod.allocation if (pod := self.jobs.pods.get(key)) else None
        cluster = self.cluster
        return bool(alloc and cluster.node_table.nodes[alloc.row] and cluster.is_overcommitted(alloc))

    def risks_refusal(self, key: str) -> bool:
        """True if the kubelet might now reject the pod: its NUMA zones became unsure after it was placed."""
        pod = self.jobs.pods.get(key)
        return bool(pod and pod.allocation and self.cluster.any_risky([pod.allocation]))

    def needs_holder(self, key: str) -> bool:
        """True if this placed sharer's holder, which is yet to be seen, will take a GPU from a NUMA zone."""
        pod = self.jobs.pods.get(key)
        return bool(pod and pod.allocation and self.cluster.numa.needs_holder(pod.allocation))

    def is_misaligned(self, key: str) -> bool:
        """True if the kubelet would now reject this placed pod, as what came before it took other zones."""
        pod = self.jobs.pods.get(key)
        return bool(pod and pod.allocation and not self.cluster.numa.admits(pod.allocation))

    def validate(self) -> None:
        """Raise any error that a guard caught, or AssertionError if the state differs from a recount."""
        for error in (*self._guard.faults.values(), *self._pending.guard.faults.values()):
            raise error
        reserved = (info.job for info in self._manager.reservations.by_key.values())
        recount(self.cluster, [*self.jobs.jobs(), *reserved, *self.jobs.kept_for_moves])
