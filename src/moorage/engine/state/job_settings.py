"""Resolves the effective settings of a job or pod from the pods, PodGroup, queue and defaults."""

import math
from typing import NamedTuple

from moorage.engine.state.records import JobInfo, PodInfo
from moorage.model.settings import Settings
from moorage.model.tasks import BoundAs, Lifecycle

_KAI_PREEMPTIBLE_BELOW = 100
_UNSTATED = Lifecycle()


class JobIdentity(NamedTuple):
    priority: int
    created: float
    queue: str
    charged: bool  # another scheduler's work is charged only to a queue that it names


def identity_of(job: JobInfo, settings: Settings) -> JobIdentity:
    """Return the job's priority, creation time and queue: from its PodGroup if set, else from its pods.

    A gang keeps the queue and priority with which its running pods were bound.
    """
    group = job.group
    if records := job.bound_as.values():
        created = (group and group.created) or min(pod.task.created for pod in job.pods.values())
        return JobIdentity(min(each.priority for each in records), created, next(iter(records)).queue, True)
    if group is not None and group.priority is not None and group.queue is not None:
        return JobIdentity(group.priority, group.created, group.queue, True)
    tasks = [pod.task for pod in job.pods.values()]
    queue = (group and group.queue) or min((task.queue for task in tasks if task.queue), default=None)
    queue = queue or min((task.default_queue for task in tasks if task.default_queue), default=None)
    priority = group.priority if group else None
    return JobIdentity(
        max((task.priority for task in tasks), default=0) if priority is None else priority,
        (group and group.created) or min((task.created for task in tasks), default=0.0),
        queue or settings.default_queue,
        bool(queue) or not tasks or not all(task.foreign for task in tasks),
    )


def resolve_pod_settings(pod: PodInfo, settings: Settings) -> None:
    """Set the pod's lifecycle fields. The pod's own values override those of its group."""
    job, own = pod.job, pod.task.lifecycle
    shared = job.group.lifecycle if job.group else _UNSTATED
    pod.preemptible = opts_in(job, settings, own, pod.task.bound_as)
    if pod.task.node is not None:
        pod.in_turn = pod.task.in_turn
    pod.revocable = bool(shared.revocable if own.revocable is None else own.revocable)
    pod.run_time = shared.run_time if own.run_time is None else own.run_time


def opts_in(
    job: JobInfo, settings: Settings, own: Lifecycle = _UNSTATED, bound_as: BoundAs | None = None
) -> bool:
    """Return whether a pod of this job is preemptible, given the pod's `own` lifecycle settings.

    For a pod with a record of its bind, `own` already has what the group stated then.
    """
    shared = job.group.lifecycle if job.group and bound_as is None else _UNSTATED
    preemptible = shared.preemptible if own.preemptible is None else own.preemptible
    if preemptible is None and job.queue is not None and job.queue.is_kai:
        stated = own.kai_preemptible if shared.kai_preemptible is None else shared.kai_preemptible
        preemptible = (bound_as or job).priority < _KAI_PREEMPTIBLE_BELOW if stated is None else stated
    elif preemptible is None:
        preemptible = settings.preemptible_by_default
    return preemptible and not own.critical and job.reservation is None


def bound_as_now(pod: PodInfo) -> BoundAs:
    """Return what counts for the pod at present, to be recorded on it. `Gangs.bound_as` completes it."""
    job, own = pod.job, pod.task.lifecycle
    shared = job.group.lifecycle if job.group else _UNSTATED
    return BoundAs(
        job.queue_name,
        job.priority,
        shared.preemptible if own.preemptible is None else own.preemptible,
        own.kai_preemptible if shared.kai_preemptible is None else shared.kai_preemptible,
        shared.cooldown if own.cooldown is None else own.cooldown,
        job.group.min_member if job.group else None,
        0,
        (),
        job.group.evicted_whole if job.group else False,
        pod.task.leads,
        pod.task.owner_pod,
    )


def minimum_as_bound(job: JobInfo) -> int:
    """Return the minimum that counts for eviction. A raised one counts once a pod is bound under it."""
    stated, most = job.group.min_member if job.group else 1, 0
    for record in reversed(job.bound_as.values()):
        most = max(most, 1 if record.minimum is None else record.minimum)
        if most >= stated:
            return stated
    return most if job.bound_as else stated


def is_evicted_whole(job: JobInfo) -> bool:
    """True if the group lets no pod be evicted alone, and a pod was bound under that rule."""
    if job.group is None or not job.group.evicted_whole:
        return False
    return not job.bound_as or any(record.evicted_whole for record in reversed(job.bound_as.values()))


def hold_due_at(job: JobInfo, settings: Settings) -> float:
    """Return when the job will have waited long enough for a hold, or infinity if holds are off."""
    enabled = settings.holds and not settings.strict_order and not job.bind_refusal
    return job.waiting_since() + (0.0 if leads_nobody(job) else settings.hold_after) if enabled else math.inf


def leads_nobody(job: JobInfo) -> bool:
    """True if a leader runs alone while its followers wait, as when they outgrow the room kept for them.

    It does no work, whatever its gang's minimum, and more leaders must not take the room that it needs.
    """
    if len(job.allocations) != 1 or not next(iter(job.allocations.values())).pod.task.followers:
        return False
    return any(pod.task.follows and not pod.task.is_placeholder for pod in job.pending.values())


def may_preempt(job: JobInfo) -> bool:
    if job.group is not None and not job.group.lifecycle.preempts:
        return False
    tasks = job.reservation.tasks if job.reservation else (pod.task for pod in job.pending.values())
    return all(task.lifecycle.preempts for task in tasks)
