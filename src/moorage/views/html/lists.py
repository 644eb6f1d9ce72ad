"""The cluster page's lists: pending jobs, the plan's placements and evictions, holds and reservations."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from moorage.model.gpus import GPU
from moorage.model.nodes import MaintenanceWindow
from moorage.model.plan import PlanPreview
from moorage.model.reasons import PendingStatus
from moorage.model.statuses import HoldStatus, NodeStatus, ReservationStatus
from moorage.model.tasks import Task
from moorage.resources import Resources
from moorage.resources.names import MEMORY
from moorage.views.amounts import amount_text, resources_text
from moorage.views.html.page_state import PageState

Row = dict[str, Any]


def waiting_rows(preview: PlanPreview, *, with_placed: bool) -> list[Row]:
    """List pending jobs, oldest first. Pods of one job that wait for the same reason share a row."""
    alike: dict[tuple[str, str | None, PendingStatus | None], list[Task]] = defaultdict(list)
    for pending_pod in preview.plan.report.pending:
        alike[pending_pod.job, pending_pod.queue, pending_pod.pending_status].append(pending_pod.task)
    if with_placed:
        queues = _queues_of_pods(preview)
        for placement in preview.plan.placements:
            task = placement.task
            alike[task.group or task.key, queues.get(task.key), None].append(task)
    titles = _job_titles(preview)
    rows: list[Row] = [
        {
            "name": titles.get(job, job),
            "queue": queue,
            "pods": [task.key for task in tasks],
            "requests": _requests_text(tasks),
            "since": min(task.created for task in tasks),
            "reason": pending_status and pending_status.reason,
            "message": pending_status.message if pending_status else "the scheduler would place it next",
            "start": pending_status and pending_status.estimated_start,
            "never": bool(pending_status and pending_status.never_fits),
        }
        for (job, queue, pending_status), tasks in alike.items()
    ]
    return sorted(rows, key=lambda row: (row["since"], row["name"]))


def move_rows(preview: PlanPreview) -> list[Row]:
    """Evictions, then placements, with one row for each job."""
    plan, queues, titles = preview.plan, _queues_of_pods(preview), _job_titles(preview)
    moves: dict[tuple[str, str, str], list[tuple[Task, str | None]]] = defaultdict(list)
    for each in plan.evictions:
        beneficiary = f" for {titles.get(each.beneficiary, each.beneficiary)}" if each.beneficiary else ""
        task = each.task
        moves["evict", task.group or task.key, each.reason + beneficiary].append((task, task.node))
    for placement in plan.placements:
        job = placement.task.group or placement.task.key
        moves["start", job, ""].append((placement.task, placement.node))
    return [
        {
            "name": titles.get(job, job),
            "queue": queues.get(pods[0][0].key),
            "kind": kind,
            "message": cause,
            "pods": [task.key for task, _ in pods],
            "nodes": sorted({node for _, node in pods if node}),
        }
        for (kind, job, cause), pods in moves.items()
    ]


def calendar_rows(page: PageState, preview: PlanPreview) -> list[Row]:
    """List holds, reservations and maintenance, soonest first. None is an unknown start or an open end."""
    booked = {each.owner: each for each in page.holds if each.is_reservation}
    titles = _job_titles(preview)
    rows = [_hold(each, titles.get(each.owner, each.owner)) for each in page.holds if not each.is_reservation]
    rows += (_reservation(each, booked.get(each.reservation.key)) for each in page.reservations)
    rows += _maintenance(page, preview.plan.report.now)
    return sorted(rows, key=lambda row: (row["start"] is None, row["start"] or 0, row["name"]))


def _maintenance(page: PageState, now: float) -> Iterator[Row]:
    """Yield a row for each window that has not ended, with all the nodes that have it."""
    by_window: dict[MaintenanceWindow, list[NodeStatus]] = defaultdict(list)
    for status in (view.status for view in page.views):
        if (window := status.node.maintenance) and window.end > now:
            by_window[window].append(status)
    for window, statuses in by_window.items():
        names = [each.node.key for each in statuses]
        yield {
            "name": names[0] if len(names) == 1 else "maintenance",
            "kind": "maintenance",
            "message": "maintenance: nothing starts here in this window",
            "gpus": sum(each.gpus for each in statuses),
            "nodes": names,
            "start": window.start,
            "end": window.end,
        }


def _hold(hold: HoldStatus, title: str) -> Row:
    return {
        "name": title,
        "owner": hold.owner,
        "queue": hold.queue,
        "kind": "hold",
        "message": "room is held for it while it waits",
        "gpus": float(hold.gpus),
        "nodes": hold.nodes,
        "start": hold.start,
        "end": hold.end,
    }


def _reservation(status: ReservationStatus, hold: HoldStatus | None) -> Row:
    reservation = status.reservation
    return {
        "name": reservation.key,
        "owner": reservation.key,
        "queue": hold.queue if hold else reservation.queue,
        "kind": "reservation",
        "message": f"{status.phase}: {status.message}",
        "phase": status.phase,
        "gpus": float(hold.gpus) if hold else 0,
        "nodes": sorted(set(status.nodes.values())),
        "start": reservation.start or reservation.created,
        "end": reservation.expires,
    }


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


def _queues_of_pods(preview: PlanPreview) -> dict[str, str | None]:
    nodes = (*preview.nodes_before, *preview.nodes_after)
    return {each.task.key: each.queue for node in nodes for each in node.pods}


def _job_titles(preview: PlanPreview) -> dict[str, str]:
    return {each.group.key: each.group.title for each in preview.plan.report.groups}
