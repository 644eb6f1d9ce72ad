"""Finds where the replacements of evicted pods would go, by placing each pod as if it were new."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from moorage.engine.eviction.time_to_stop import time_to_stop
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.placement.gang_state import largest_first
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import violation
from moorage.engine.state.gpu_models import OTHER_MODELS
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import Allocation, JobInfo, PodInfo
from moorage.model.tasks import Phase, Task


def find_destinations(
    gangs: Gangs, pods: Iterable[PodInfo], within: Mask | None = None
) -> list[Allocation] | None:
    """Return new allocations for all these deallocated pods, or None. The cluster is unchanged."""
    cluster, ordered = gangs.cluster, largest_first(pods)
    if any(map(names_a_claim, ordered)):
        return None
    by_job: dict[JobInfo, list[PodInfo]] = {}
    for pod in ordered:
        by_job.setdefault(pod.job, []).append(pod)
    rows = {job: _rows_for(gangs, some, within) for job, some in by_job.items()}
    any_model = dict.fromkeys(filter(gangs.placer.models.has_choice, ordered), OTHER_MODELS)
    wait = time_to_stop(ordered, cluster.now)  # some controllers replace a pod only once it is gone
    with (
        _as_replacements(ordered, cluster.now),
        gangs.placer.models.choosing(any_model),
        cluster.maintenance.after_evictions(wait),
        cluster.trial(),
    ):
        for job, some in by_job.items():
            mask = rows[job]
            fits = not gangs.place(job, some, mask) if job.is_gang else gangs.placer.place(some[0], mask)
            if not fits or cluster.queues.unavailability(job):
                return None
            if violation(cluster.queues, job, some, later=True):
                return None
        return allocations_of(ordered)


def _rows_for(gangs: Gangs, pods: Sequence[PodInfo], within: Mask | None) -> Mask | None:
    """Return the rows that one job's moved pods may go to, or None for any.

    Pods within their queue's quota of a GPU model must stay within a quota, or they could be reclaimed next.
    """
    for rows in gangs.placer.models.rows_within_quota(pods), gangs.cluster.maintenance.destinations(pods):
        if rows is not None:
            within = rows if within is None else rows & within
    return within


def names_a_claim(pod: PodInfo) -> bool:
    """True if the replacement would get the pod's own claim, whose devices stay put until the pod is gone."""
    return any(spec.shared for spec in pod.task.requirements.claims)


def replacement_of(task: Task, now: float) -> Task:
    """Return the pod as its controller would make it again: unbound, with its own claims and volumes anew."""
    return replace(
        task,
        uid=f"{task.uid}#replacement",
        created=now,
        mounts=tuple(mount for mount in task.mounts if not mount.ephemeral),
        claims=("",) * len(task.claims),
        node=None,
        nominated_node=None,
        phase=Phase.PENDING,
        ready=None,
        scheduled=None,
        started=None,
        deleted=None,
        cards=(),
        zones=None,
        extended_claim=None,
        promised_end=None,
    )


@contextmanager
def _as_replacements(pods: Sequence[PodInfo], now: float) -> Iterator[None]:
    """Show the filters new pods. A lone pod's job is new too, which puts it behind every hold."""
    before = [(pod, pod.task, pod.job.created) for pod in pods]
    try:
        for pod in pods:
            pod.task = replacement_of(pod.task, now)
            if not pod.job.is_gang:
                pod.job.created = now
        yield
    finally:
        for pod, task, created in before:
            pod.task, pod.job.created = task, created
