"""Finds queues that cannot reclaim their quota or their fair share, for warnings and explanations."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, reduce
from heapq import nsmallest
from operator import and_
from typing import NamedTuple

from moorage.engine.eviction.policies.base import Preemptor
from moorage.engine.eviction.policies.reclaim import Reclaim, ReclaimQuota
from moorage.engine.eviction.policies.reclaim_share import ReclaimShare
from moorage.engine.eviction.protections import Protections
from moorage.engine.placement.gangs import Gangs
from moorage.engine.placement.model_choices import ModelChoices
from moorage.engine.queues.entitlement import is_far_ahead
from moorage.engine.queues.limits import LimitKind, LimitViolation
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.job_settings import may_preempt, opts_in
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import Allocation, JobInfo, PodInfo, QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.model.reasons import ObjectWarning
from moorage.model.requirements import PodRequirements
from moorage.model.tasks import Task
from moorage.resources.names import PODS

_JOBS_PER_QUEUE = 4  # the first in order; more would seldom find another borrower


class BlockedReclaim(NamedTuple):
    """`borrower` cannot be evicted, though above its quota or share of a resource that `owner` waits for."""

    owner: QueueInfo
    borrower: QueueInfo
    resource: str
    cause: str

    def __str__(self) -> str:
        lent = f"the {self.resource} lent to queue {self.borrower.name}"
        return f"queue {self.owner.name} cannot take back {lent}: {self.cause}"


class BlockedReclaims:
    """Caches its results, so an instance is valid for one state of the cluster only.

    With `only_loans`, it leaves out the room that past usage gives to another queue, which is not owed.
    """

    def __init__(self, gangs: Gangs, protections: Protections, *, only_loans: bool = False) -> None:
        self._only_loans = only_loans
        self._cluster = cluster = gangs.cluster
        self._gangs = gangs
        self._protections = protections
        self._causes: dict[tuple[object, ...], str | None] = {}
        self._queues = [queue for _, queue in sorted(cluster.queues.queues.items()) if queue.jobs]

    def warnings(self, guard: JobGuard, unadmitted: Mapping[JobInfo, LimitViolation]) -> list[ObjectWarning]:
        """For each queue that cannot reclaim its share, return a warning on it and one on the borrower.

        `unadmitted` has groups that wait for admission, each with the limit that stops it.
        """
        if len(self._queues) < 2:
            return []
        owed = {queue: self._owed_to(queue, guard) for queue in self._queues}
        for job, violation in unadmitted.items():
            if job.queue is not None and not owed.get(job.queue):
                with guard(job):
                    owed[job.queue] = self.blocking_admission(job, violation)
        found = filter(None, owed.values())
        about = [(queue, blocked) for blocked in found for queue in (blocked.owner, blocked.borrower)]
        return [ObjectWarning.about("Queue", queue.name, str(blocked)) for queue, blocked in about]

    @cached_property
    def _above_share(self) -> list[QueueInfo]:
        shares = ((queue, self._cluster.queues.share(queue)) for queue in self._queues)
        return [
            queue
            for queue, share in shares
            if any(x > share.get(name, 0) for name, x in queue.staying().items())
        ]

    def _owed_to(self, owner: QueueInfo, guard: JobGuard) -> BlockedReclaim | None:
        staying, shares = owner.staying(), self._cluster.queues.share(owner)
        has_claim = self._above_share or any(level.quota for level in owner.path[:-1])
        if not has_claim or all(staying.get(name, 0) >= share for name, share in shares.items()):
            return None
        waiting = (job for job in owner.jobs if job.eligible and job.pending)
        for job in nsmallest(_JOBS_PER_QUEUE, waiting, key=lambda job: job.order):
            with guard(job):
                pods = self._gangs.select(job, {}) if job.is_gang else list(job.pending.values())
                if pods and (blocked := self.blocking(job, pods)):
                    return blocked
        return None

    def blocking(self, job: JobInfo, pods: Sequence[PodInfo]) -> BlockedReclaim | None:
        """Return the first reclaim that these waiting pods are entitled to and that is blocked, or None."""
        models = self._gangs.placer.models
        with models.any_model(job):
            choices = ModelChoices(models, pods)
            for choice in choices.to_search() if choices.pods else [({}, frozenset[str]())]:
                with models.choosing(*choice):
                    if blocked := self._blocking(pods):
                        return blocked
        return None

    def _blocking(self, pods: Sequence[PodInfo]) -> BlockedReclaim | None:
        preemptor = Preemptor(self._gangs, self._protections, pods)
        if any(
            each.kind is LimitKind.LIMIT and each.queue is preemptor.queue for each in preemptor.violations
        ):
            return None  # what other queues give back makes no room under its own limit
        if preemptor.exceeds_quota or not (rows := self._usable_rows(pods)).any():
            return None
        grounds: list[tuple[Reclaim, list[QueueInfo]]] = [(ReclaimQuota(preemptor), self._queues)]
        if not (self._only_loans and is_far_ahead(self._cluster.queues, preemptor.queue, preemptor.asked)):
            grounds.append((ReclaimShare(preemptor), self._above_share))
        return self._first_blocked(preemptor, grounds, rows)

    def blocking_admission(self, job: JobInfo, violation: LimitViolation) -> BlockedReclaim | None:
        """Like `blocking`, for a group with no pods, whose `minResources` stand in as one pod on any node."""
        cluster = self._cluster
        if violation.kind is LimitKind.QUOTA or not (job.group and job.group.min_resources):
            return None
        task = Task(job.key, "", job.namespace, PodRequirements(job.group.min_resources))
        shape = cluster.shapes.acquire(task.requirements)
        try:
            pod = PodInfo(task, shape, job, shape.charge, preemptible=opts_in(job, cluster.settings))
            preemptor = Preemptor(self._gangs, self._protections, [pod])
            under = [queue for queue in self._queues if violation.queue in queue.path]
            return self._first_blocked(
                preemptor, [(ReclaimQuota(preemptor), under)], cluster.node_table.present
            )
        finally:
            cluster.shapes.release(shape)

    def _first_blocked(
        self, preemptor: Preemptor, grounds: Iterable[tuple[Reclaim, list[QueueInfo]]], rows: Mask
    ) -> BlockedReclaim | None:
        for reclaim, among in grounds:
            others = (queue for queue in among if queue is not preemptor.queue and queue.allocated)
            for borrower, thresholds in reclaim.borrowers(others).items():
                if not (excess := thresholds[0].excess()):
                    continue  # it only uses a claim that another queue pays for
                resource = min(excess, key=lambda name: (name == PODS, "/" not in name, name))
                if cause := self._cause(reclaim, borrower, resource, excess[resource], rows):
                    return BlockedReclaim(preemptor.queue, borrower, resource, cause)
        return None

    def _usable_rows(self, pods: Sequence[PodInfo]) -> Mask:
        """Return the nodes where some pod would fit if they were empty; none if any pod would fit nowhere."""
        cluster = self._cluster
        masks = []
        for pod in {(pod.shape, pod.demand): pod for pod in pods}.values():
            allowed = (each.allowed for each in self._gangs.placer.models.masks(pod))
            masks.append(reduce(and_, allowed, cluster.fits_if_empty(pod.shape)))
        rows = cluster.node_table.mask_of(())
        for mask in masks if all(mask.any() for mask in masks) else ():
            rows |= mask
        return rows & ~cluster.maintenance.closed(pods, cluster.now)

    def _cause(
        self, reclaim: Reclaim, borrower: QueueInfo, resource: str, owed: Amount | float, rows: Mask
    ) -> str | None:
        """Say what protects the borrower's pods on these nodes. None if it has none, or enough can go."""
        job, owner = reclaim.preemptor.job, reclaim.preemptor.queue
        barrier = None
        if not self._cluster.settings.reclaim:
            barrier = "reclaim is turned off"
        elif not may_preempt(job):
            barrier = f"{job.key} has preemptionPolicy Never"
        elif shield := reclaim.unreclaimable_ancestor(borrower):
            barrier = f"queue {shield.name} is not reclaimable"
        key = *borrower.path_outside(owner), borrower, resource, owed, barrier, rows.tobytes(), type(reclaim)
        if key not in self._causes:
            causes, skips_turns = set(), self._only_loans and isinstance(reclaim, ReclaimShare)
            for alloc in (each for other in borrower.jobs for each in other.allocations.values()):
                if (
                    owed > 0
                    and rows[alloc.row]
                    and (amount := borrower.counted(dict(alloc.charge)).get(resource))
                ):
                    is_lent = not (skips_turns and alloc.pod.in_turn)
                    if is_lent and (cause := barrier or self._obstacle(reclaim, borrower, alloc)):
                        causes.add(cause)
                    else:
                        owed -= amount
            self._causes[key] = "; ".join(sorted(causes)) if owed > 0 else None
        return self._causes[key]

    def _obstacle(self, reclaim: Reclaim, borrower: QueueInfo, alloc: Allocation) -> str | None:
        if protection := self._protections.of(alloc.pod, reclaim.preemptor.queue, self._cluster.now):
            return protection.cause
        if level := reclaim.guarantor(borrower, [alloc]):
            return f"queue {level.name} would fall below its guarantee"
        slot = self._cluster.table().slot_of(alloc.pod)
        return next((cause for cause, exempt in reclaim.exemptions.items() if exempt[slot]), None)
