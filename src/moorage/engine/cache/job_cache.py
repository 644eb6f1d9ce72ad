"""Keeps the PodInfo and JobInfo records, and their allocations, in step with pod and PodGroup events."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.engine.cache.cluster import Cluster
from moorage.engine.cache.follower_sets import FollowerSets
from moorage.engine.queues.users import user_of
from moorage.engine.state.changes import Changes
from moorage.engine.state.job_settings import identity_of, resolve_pod_settings
from moorage.engine.state.node_access import requirements_of
from moorage.engine.state.protocols import Ledger
from moorage.engine.state.records import (
    ASSUMED,
    BOUND,
    TERMINATING,
    Allocation,
    AllocationStatus,
    JobInfo,
    PodInfo,
)
from moorage.model.groups import Group
from moorage.model.reasons import ObjectWarning
from moorage.model.tasks import BoundAs, Phase, Task

_KEEPS_QUEUE = "it stays in queue {} while its pods run, and moves to {} once they have all ended"


class JobCache(Ledger):
    """Owns every pod and job. A pod is changed in three steps: `_detach`, modify, `_attach`."""

    watches = (Group,)

    def __init__(self, cluster: Cluster, changes: Changes) -> None:
        self._cluster = cluster
        self.changes = changes
        self.pods: dict[str, PodInfo] = {}
        self.gangs: dict[str, JobInfo] = {}
        self.follower_sets = FollowerSets()
        self.kept_for_moves: dict[JobInfo, PodInfo] = {}  # the placeholders of moved pods' replacements
        self.queue_gated: dict[PodInfo, None] = {}  # the unbound pods that have the queue allocation gate
        self._by_card_size: dict[PodInfo, None] = {}  # pending pods whose demand depends on the card size

    def jobs(self) -> Iterator[JobInfo]:
        yield from self.gangs.values()
        yield from (pod.job for pod in self.pods.values() if not pod.job.is_gang)

    def add_task(self, task: Task) -> PodInfo:
        if task.group is None:
            job = JobInfo(task.key, task.namespace, is_gang=False, eligible=True)
        else:
            job = self._gang(task.group, task.namespace)
        pod = self.pods[task.key] = self.add_pod(task, job)
        return pod

    def add_pod(self, task: Task, job: JobInfo) -> PodInfo:
        """Add a pod to `job` but not to `pods`. Placeholders are added this way."""
        shape = self._cluster.shapes.acquire(task.requirements)
        pod = job.pods[task.key] = PodInfo(task, shape, job, shape.charge)
        if not job.is_gang:
            self._identify_lone(job, task)
        elif len(job.pods) == 1:  # later pods may change the result; see `refresh_identity`
            self._identify(job)
        if task.node_pool or (job.queue and job.queue.node_access) or (job.group and job.group.node_pool):
            self._reshape(pod)
        self._attach(pod, None)
        self.changes.neighbours |= task.node is not None
        self.changes.demand = True
        return pod

    def update_task(self, pod: PodInfo, task: Task) -> None:
        before, job = pod.task, pod.job
        alloc = self._detach(pod)
        pod.task = task
        queue = job.queue
        if not job.is_gang:
            self._identify_lone(job, task)
        resized = task.requirements is not before.requirements and task.requirements != before.requirements
        if resized or job.queue is not queue or task.node_pool != before.node_pool:
            self._reshape(pod)
        self._attach(pod, alloc)
        new = pod.allocation
        kept = alloc and new and (alloc.row, alloc.charge, alloc.cards) == (new.row, new.charge, new.cards)
        if alloc and not kept:
            self.note_freed(alloc)
        if (alloc or new) and not (kept and (task.labels, task.deleted) == (before.labels, before.deleted)):
            self.changes.neighbours = True
        self.changes.demand |= pod.preemptible or new is None
        if new and not (alloc and alloc.status is ASSUMED):
            was = before.lifecycle, before.deleted, before.node
            self.changes.victims |= was != (task.lifecycle, task.deleted, task.node)

    def remove_task(self, pod: PodInfo) -> None:
        del self.pods[pod.task.key]
        self.remove_pod(pod)

    def remove_pod(self, pod: PodInfo) -> None:
        job = pod.job
        if alloc := self._detach(pod):
            self.note_freed(alloc)
        if pod.task.claims:
            self._cluster.claims.note_sharers(pod)
        self._cluster.shapes.release(pod.shape)
        del job.pods[pod.task.key]
        job.bound_as.pop(pod.task.key, None)
        self.changes.demand = True
        self._delete_if_empty(job)

    def put(self, kind: type, key: str, obj: Group | None, changes: Changes) -> None:
        job = self._gang(key, obj.namespace) if obj else self.gangs.get(key)
        if job is None:
            return
        if obj and job.group and replace(job.group, admitted=obj.admitted) == obj:
            job.group = obj
            changes.jobs[job] = None
        else:
            self.redefine(job, obj)
            self._delete_if_empty(job)

    def warnings(self) -> list[ObjectWarning]:
        return [
            ObjectWarning.about("PodGroup", job.key, _KEEPS_QUEUE.format(job.queue_name, job.group.queue))
            for job in self.gangs.values()
            if job.bound_as and job.group and job.group.queue not in (None, job.queue_name)
        ]

    def redefine(self, job: JobInfo, group: Group | None) -> None:
        """Set the job's group, and recompute all that depends on the group, the queue or the settings."""
        detached = [(pod, self._detach(pod)) for pod in job.pods.values()]
        job.group = group
        self._identify(job)
        for pod in job.pods.values():
            self._reshape(pod)
        for pod, alloc in detached:
            self._attach(pod, alloc)
        self.changes.jobs[job] = None
        self.changes.victims |= bool(job.allocations)

    def refresh_identity(self, job: JobInfo) -> None:
        """Redefine a gang if the priority, age, queue or user that it inherits from its pods has changed."""
        identity = *identity_of(job, self._cluster.settings), user_of(job)
        if identity != (job.priority, job.created, job.queue_name, job.queue is not None, job.user):
            self.redefine(job, job.group)

    def set_eligible(self, job: JobInfo, eligible: bool) -> None:
        job.eligible = eligible
        for pod in job.pending.values():
            self._cluster.queues.set_demand(pod, eligible)

    def commit(self, alloc: Allocation, status: AllocationStatus) -> None:
        """Make a trial's allocation permanent, with the given status. The pod stops being pending."""
        pod = alloc.pod
        pod.job.pending.pop(pod.task.key, None)
        pod.published = None
        if alloc.devices and alloc.devices.paid:
            self._cluster.claims.note_sharers(pod)
        if alloc.status is not status:
            self._cluster.deallocate(alloc)
            self._cluster.allocate(replace(alloc, status=status))
        if pod.demand is not alloc.charge:
            self._by_card_size.pop(pod, None)
            if pod.demand != alloc.charge:
                self._cluster.queues.settle_demand(pod, alloc.charge)

    def record_start(self, pod: PodInfo, bound_as: BoundAs) -> BoundAs:
        """Hold the gang of a pod that has just been committed to what its bind records, and return that."""
        if pod.job.is_gang:
            pod.job.bound_as[pod.task.key] = bound_as
        return bound_as

    def may_join_group(self, task: Task) -> bool:
        """False if the pod was bound in another queue than the rest of its gang."""
        job, own = self.gangs.get(task.group or ""), task.bound_as
        if job is not None and own is not None and not task.finished:
            for key, other in job.bound_as.items():
                if key != task.key:
                    return other.queue == own.queue
        return True

    def set_status(self, pod: PodInfo, status: AllocationStatus) -> None:
        alloc = self._detach(pod)
        self._attach(pod, alloc and replace(alloc, status=status))

    def unplace(self, pod: PodInfo) -> None:
        """Drop the allocation of a pod that is not bound, which makes the pod pending again."""
        if alloc := self._detach(pod):
            self.note_freed(alloc)
        self._attach(pod, None)

    def refresh_card_demand(self) -> None:
        """Update the demand of pending pods that ask for GPU memory, in case the largest card changed."""
        for pod in list(self._by_card_size):
            if pod.allocation is None and pod.demand != self._cluster.filters.charge(pod, None):
                self.unplace(pod)

    def refresh_claims(self) -> None:
        """Update the pods whose claims or devices have changed, or that now pay for a shared claim."""
        cluster, stale = self._cluster, self._cluster.claims.stale_pods
        while stale:
            pod = next(iter(stale))
            del stale[pod]
            if (alloc := pod.allocation) is None:
                if pod.is_pending:
                    self.unplace(pod)
                continue
            fresh = cluster.dra.restore(replace(alloc, charge=cluster.filters.charge(pod, alloc.row)), alloc)
            if (fresh.charge, fresh.devices) != (alloc.charge, alloc.devices):
                self.set_status(pod, alloc.status)

    def _detach(self, pod: PodInfo) -> Allocation | None:
        """Take the pod out of every ledger, so that it may be modified. Return its former allocation."""
        cluster, job, task, alloc = self._cluster, pod.job, pod.task, pod.allocation
        if alloc is not None:
            cluster.deallocate(alloc)
        cluster.queues.set_demand(pod, False)
        if not task.finished:
            cluster.packer.mix.count(pod.shape, -1)
        job.pending.pop(task.key, None)
        job.succeeded.pop(task.key, None)
        self._by_card_size.pop(pod, None)
        if task.follows or task.followers:
            self.follower_sets.remove(pod)
        if task.queue_gated:
            self.queue_gated.pop(pod, None)
        if task.claims or task.extended_claim:
            cluster.claims.untrack(pod)
        job.revision += 1
        self.changes.jobs[job] = None
        return alloc

    def _attach(self, pod: PodInfo, earlier: Allocation | None) -> None:
        """Enter the pod in the ledgers as finished, allocated or pending. `earlier` is from `_detach`."""
        cluster, job, task, shape = self._cluster, pod.job, pod.task, pod.shape
        resolve_pod_settings(pod, cluster.settings)
        if job.is_gang:
            _note_bound_as(job, task, is_placed=earlier is not None)
            if task.replica:
                job.has_replicas = True
        job.revision += 1
        self.changes.jobs[job] = None
        if task.follows or task.followers:
            self.follower_sets.add(pod)
        if task.claims or task.extended_claim:
            cluster.claims.track(pod)
        if task.finished:
            if task.phase is Phase.SUCCEEDED:
                job.succeeded[task.key] = pod
            return
        cluster.packer.mix.count(shape, 1)
        if (earlier or task.node) and (alloc := self._allocation_of(pod, earlier)):
            if task.claims or task.extended_claim or (earlier and earlier.devices):
                alloc = cluster.dra.restore(alloc, earlier)
            pod.demand = alloc.charge
            cluster.allocate(alloc)
            cluster.queues.set_demand(pod, alloc.status is not TERMINATING)
        elif task.ours and task.obstacle is None and task.deleted is None:
            chain = cluster.filters
            pod.demand = chain.charge(pod, None) if chain[shape].charging else shape.charge
            if shape.share and shape.share.cost_depends_on_card:
                self._by_card_size[pod] = None
            if task.queue_gated:
                self.queue_gated[pod] = None
            job.pending[task.key] = pod
            cluster.queues.set_demand(pod, job.eligible)

    def _allocation_of(self, pod: PodInfo, earlier: Allocation | None) -> Allocation | None:
        cluster, task, shape = self._cluster, pod.task, pod.shape
        if task.node is None:
            if earlier is None or task.deleted is not None:
                return None
            return replace(earlier, charge=cluster.filters.charge(pod, earlier.row))
        row = cluster.node_table.row_of(task.node)
        cards, zones, terminating = task.cards, task.zones, task.deleted is not None
        if earlier is not None and earlier.row == row:
            cards, zones = cards or earlier.cards, zones or earlier.zones
            terminating |= earlier.status is TERMINATING
        charge = () if task.holds_card and not shape.share else cluster.filters.charge(pod, row)
        return Allocation(pod, row, charge, TERMINATING if terminating else BOUND, cards, zones)

    def note_freed(self, alloc: Allocation) -> None:
        changes, now = self.changes, self._cluster.now
        changes.freed_rows.add(alloc.row)
        if (queue := alloc.pod.job.queue) is not None:
            changes.freed_in.update(queue.path)
        if alloc.devices:
            self._cluster.claims.note_sharers(alloc.pod)
        changes.freed_early |= alloc.pod.end_time(now) != now
        changes.neighbours = True

    def _reshape(self, pod: PodInfo) -> None:
        shapes, before = self._cluster.shapes, pod.shape
        pod.shape = shapes.acquire(requirements_of(pod.task, pod.job))
        shapes.release(before)

    def _gang(self, key: str, namespace: str) -> JobInfo:
        job = self.gangs.get(key)
        if job is None:
            job = self.gangs[key] = JobInfo(key, namespace, is_gang=True)
        return job

    def _identify(self, job: JobInfo) -> None:
        job.priority, job.created, queue, charged = identity_of(job, self._cluster.settings)
        self._enter_queue(job, queue, charged)
        job.user = user_of(job)

    def _identify_lone(self, job: JobInfo, task: Task) -> None:
        job.priority, job.created = task.priority, task.created
        charged = bool(task.queue) or not task.foreign
        queue = task.queue or task.default_queue or self._cluster.settings.default_queue
        self._enter_queue(job, queue, charged)
        job.user = user_of(job) if job.queue and job.queue.share_by else None  # spares most pods the call

    def _enter_queue(self, job: JobInfo, queue: str, charged: bool) -> None:
        queues = self._cluster.queues
        if job.queue is not None:
            if charged and job.queue is queues.queues.get(queue):
                return
            queues.leave(job, job.queue)
        job.queue_name = queue
        job.queue = queues.join(job) if charged else None

    def _delete_if_empty(self, job: JobInfo) -> None:
        if not job.exists:
            self._enter_queue(job, job.queue_name, charged=False)
            if self.gangs.get(job.key) is job:
                del self.gangs[job.key]


def _note_bound_as(job: JobInfo, task: Task, *, is_placed: bool) -> None:
    """Update `job.bound_as`. A pod whose bind is under way keeps the entry that `record_start` made."""
    if task.bound_as is not None and not task.finished:
        job.bound_as[task.key] = task.bound_as
    elif job.bound_as and (task.node is not None or task.finished or not is_placed):
        job.bound_as.pop(task.key, None)
