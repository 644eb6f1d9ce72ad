"""The cluster page's lists: the plan's placements and evictions, past moves, and the calendar."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from moorage.model.format import counted, some_of
from moorage.model.nodes import MaintenanceWindow
from moorage.model.plan import PlanPreview
from moorage.model.statuses import HoldStatus, ReservationStatus
from moorage.model.tasks import Task
from moorage.views.html.page_state import NodeView, PageState, PodState

Row = dict[str, Any]


def plan_rows(preview: PlanPreview) -> list[Row]:
    """List evictions and moves, then placements, with one row for the pods of a job that share a cause."""
    plan, queues, titles = preview.plan, queues_by_key(preview), job_titles(preview)
    steps: dict[tuple[str, str, str, str | None], list[tuple[Task, str | None, str | None]]] = defaultdict(
        list
    )
    for each in plan.evictions:
        task, beneficiary = each.task, each.beneficiary
        purpose = f"for {titles.get(beneficiary, beneficiary)}" if beneficiary else each.purpose
        key = "move" if each.to else "evict", task.group or task.key, f"{each.reason} {purpose}"
        steps[*key, queues.get(beneficiary or "")].append((task, task.node, each.to))
    for placement in plan.placements:
        task = placement.task
        steps["start", task.group or task.key, "", None].append((task, placement.node, None))
    running = Counter(o.task.group for node in preview.nodes_before for o in node.pods if not o.placeholder)
    sizes = {each.group.key: each.pods for each in plan.report.groups}
    return [
        {
            "name": titles.get(job, job),
            "queue": queues.get(pods[0][0].key),
            "forQueue": for_queue,
            "kind": kind,
            "message": cause,
            "pods": [task.key for task, _, _ in pods],
            "of": sizes.get(job, 0) if kind == "start" else running[job],
            "nodes": sorted({node for _, node, _ in pods if node}),
            "to": sorted({to for _, _, to in pods if to}),
        }
        for (kind, job, cause, for_queue), pods in steps.items()
    ]


def moved_rows(preview: PlanPreview) -> list[Row]:
    """List the last hour's moves, newest first. A pod's queue is that of its controller's present pods."""
    queues = {each.task.controller: each.queue for node in preview.nodes_before for each in node.pods}
    return [
        {"name": move.pod, "queue": queues.get(move.controller), "to": [move.to], "at": move.at}
        for move in sorted(preview.recent_moves, key=lambda move: (-move.at, move.pod))
    ]


def calendar_rows(page: PageState, preview: PlanPreview) -> list[Row]:
    """List holds, reservations and maintenance, soonest first. None is an unknown start or an open end."""
    booked = {each.owner: each for each in page.holds if each.is_reservation}
    titles = job_titles(preview)
    rows = [_hold(each, titles.get(each.owner, each.owner)) for each in page.holds if not each.is_reservation]
    rows += (_reservation(each, booked.get(each.reservation.key)) for each in page.reservations)
    rows += _maintenance(page, preview.plan.report.now)
    return sorted(rows, key=lambda row: (row["start"] is None, row["start"] or 0, row["name"]))


def _maintenance(page: PageState, now: float) -> Iterator[Row]:
    """Yield a row for each window that has not ended, with all the nodes that have it."""
    by_window: dict[MaintenanceWindow, list[NodeView]] = defaultdict(list)
    for view in page.views:
        if (window := view.status.node.maintenance) and window.end > now:
            by_window[window].append(view)
    for window, views in by_window.items():
        names = [view.status.node.key for view in views]
        staying = [
            pod.task.key
            for view in views
            for pod, state in view.pods
            if state in (PodState.PLACED, PodState.NEW)
            and not (pod.task.lifecycle.per_node or pod.task.holds_card)
            and (pod.end is None or pod.end > window.start)
        ]
        verb = "may still run at its start" if window.start > now else "still there"
        yield {
            "name": names[0] if len(names) == 1 else "maintenance",
            "kind": "maintenance",
            "message": f"{counted(len(staying), 'pod')} {verb}: {some_of(staying)}" if staying else "",
            "pods": staying,
            "gpus": sum(view.status.gpus for view in views),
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
        "message": "",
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
        "message": status.message,
        "phase": status.phase,
        "gpus": float(hold.gpus) if hold else 0,
        "nodes": sorted(set(status.nodes.values())),
        "start": reservation.start or reservation.created,
        "end": reservation.expires,
    }


def queues_by_key(preview: PlanPreview) -> dict[str, str | None]:
    """Return the queue of each pod, group and reservation."""
    report, nodes = preview.plan.report, (*preview.nodes_before, *preview.nodes_after)
    return {
        **{each.task.key: each.queue for each in report.pending},
        **{each.task.key: each.queue for node in nodes for each in node.pods},
        **{each.reservation.key: each.reservation.queue for each in report.reservations},
        **{each.owner: each.queue for each in report.holds},
        **{each.group.key: each.queue for each in report.groups},
    }


def job_titles(preview: PlanPreview) -> dict[str, str]:
    return {each.group.key: each.group.title for each in preview.plan.report.groups}
