"""The cluster page's list of what waits, whichever scheduler it waits for."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from moorage.model.gpus import GPU
from moorage.model.plan import PlanPreview, UnboundPod
from moorage.model.reasons import PendingStatus
from moorage.model.tasks import Task
from moorage.resources import Resources
from moorage.resources.names import MEMORY
from moorage.views.amounts import amount_text, resources_text
from moorage.views.html.lists import Row, job_titles, queues_by_key

_SEEN_WITHIN = 20.0  # seconds in which a running scheduler binds a new pod or says why it waits


class _Cause(NamedTuple):
    reason: str
    message: str
    start: float | None = None
    never: bool = False
    next: bool = False

    @classmethod
    def of(cls, status: PendingStatus) -> "_Cause":
        return cls(status.reason, status.message, status.estimated_start, status.never_fits)


def waiting_rows(preview: PlanPreview, *, live: bool) -> list[Row]:
    """List pending jobs, oldest first. Pods of one job that wait for the same reason share a row."""
    schedulers = {each.task.key: each.scheduler for each in preview.unbound if live or each.task.foreign}
    alike: dict[tuple[str, str | None, str | None, _Cause], list[Task]] = defaultdict(list)
    for task, job, queue, cause in _waiting_pods(preview, live):
        alike[job, queue, schedulers.get(task.key), cause].append(task)
    titles = job_titles(preview)
    rows: list[Row] = [
        {
            "name": titles.get(job, job),
            "queue": queue,
            "scheduler": scheduler,
            "pods": [task.key for task in tasks],
            "requests": _requests_text(tasks),
            "since": min(task.created for task in tasks),
            **cause._asdict(),
        }
        for (job, queue, scheduler, cause), tasks in alike.items()
    ]
    rows += (
        {
            "name": each.group.title,
            "queue": each.queue,
            "pods": [],
            "requests": resources_text(each.group.min_resources or Resources()),
            "since": each.group.created or preview.plan.report.now,
            **_Cause.of(each.pending_status)._asdict(),
        }
        for each in preview.plan.report.groups
        if each.pending_status and not each.pods
    )
    return sorted(rows, key=lambda row: (row["since"], row["name"]))


def _waiting_pods(preview: PlanPreview, live: bool) -> Iterator[tuple[Task, str, str | None, _Cause]]:
    """Yield each pod with its job, its queue and why it waits."""
    report = preview.plan.report
    for pending in report.pending:
        yield pending.task, pending.job, pending.queue, _Cause.of(pending.pending_status)
    for each in preview.unbound:
        if each.task.foreign:
            yield each.task, each.task.group or each.task.key, each.task.queue, _foreign_cause(each)
    if live:
        queues, unbound = queues_by_key(preview), {each.task.key: each for each in preview.unbound}
        for task in (placement.task for placement in preview.plan.placements):
            cause = _placed_cause(unbound.get(task.key), report.now)
            yield task, task.group or task.key, queues.get(task.key), cause


def _foreign_cause(pod: UnboundPod) -> _Cause:
    if pod.said:
        detail = f"which says: {pod.said}"
    elif pod.task.obstacle:
        detail = f"and {pod.task.obstacle.message}"
    else:
        detail = "which has not looked at it; is that running?"
    return _Cause("Other scheduler", f"it is for the scheduler {pod.scheduler}, {detail}")


def _placed_cause(pod: UnboundPod | None, now: float) -> _Cause:
    if pod and not (pod.said or pod.task.from_manifest) and now - pod.task.created > _SEEN_WITHIN:
        question = f"is one named {pod.scheduler} running?"
        return _Cause("Not looked at", f"it could be placed, but no scheduler has looked at it; {question}")
    return _Cause("Would start", "its scheduler would place it next", next=True)


def _requests_text(tasks: list[Task]) -> str:
    shares = [task.requirements.share for task in tasks if task.requirements.share]
    cards = sum(share.fraction * share.devices for share in shares if share.fraction)
    mebibytes = sum(share.memory * share.devices for share in shares if share.memory and share.unit == "MiB")
    claimed: Counter[str] = Counter()  # by the class of each request's first alternative
    for spec in (spec for task in tasks for spec in task.requirements.claims):
        for request, *_ in spec.requests:
            claimed[request.device_class.key] += request.count or 0
    parts = (
        *(f"{name} {count or 'all'}" for name, count in claimed.items()),
        cards and f"shared gpu {amount_text(GPU, cards)}",
        mebibytes and f"gpu memory {amount_text(MEMORY, mebibytes * 2**20)}",
        resources_text(Resources.total(task.requirements.request for task in tasks)),
    )
    return ", ".join(part for part in parts if part)
