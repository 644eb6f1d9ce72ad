"""The data that the cluster page draws. The format is private to this package and its scripts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from moorage.model.gpus import is_model, model_name
from moorage.model.nodes import Node
from moorage.model.plan import PlanPreview
from moorage.model.statuses import QueueStatus
from moorage.model.usage import QueueUsage
from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, MEMORY
from moorage.views.amounts import amount_text, in_reading_order, resource_label
from moorage.views.html.devices import devices_of
from moorage.views.html.lists import Row, calendar_rows, moved_rows, plan_rows
from moorage.views.html.page_state import NodeView, PageState, PodState, current_state, planned_state
from moorage.views.html.racks import by_rack, product
from moorage.views.html.waiting import waiting_rows
from moorage.views.queues import in_tree_order, queue_resources, queue_state

_HOUR = 3600


def cluster_document(preview: PlanPreview, *, live: bool) -> Row:
    """Return the current state if `live`, else the state after the plan. Both list the plan."""
    plan, now = preview.plan, preview.plan.report.now
    page = current_state(preview) if live else planned_state(preview)
    return {
        "live": live,
        "now": now,
        "totals": _totals(page.views, now),
        "queues": [_queue(depth, status) for depth, status in in_tree_order(page.queues)],
        "racks": list(_racks(page, now)),
        "waiting": waiting_rows(preview, live=live),
        "plan": plan_rows(preview),
        "moved": moved_rows(preview),
        "maxMoves": preview.max_moves_per_hour,
        "models": _models(page, now),
        "calendar": calendar_rows(page, preview),
        "warnings": [{"name": each.object, "message": each.message} for each in plan.report.warnings],
    }


def _totals(views: Sequence[NodeView], now: float) -> Row:
    usable = [view for view in views if not _unavailable_reason(view.status.node, now)]
    gpus, idle = sum(view.status.gpus for view in views), sum(view.free_gpus for view in views)
    reserved = sum(each.gpus for view in views for each, state in view.pods if state is PodState.RESERVED)
    return {
        "nodes": len(views),
        "closedNodes": len(views) - len(usable),
        "gpus": gpus,
        "used": _number(max(gpus - idle - reserved, 0)),
        "reserved": _number(reserved),
        "free": _number(sum(view.free_gpus for view in usable)),
        "scattered": _number(sum(view.free_gpus for view in usable if view.free_gpus < view.status.gpus)),
    }


def _models(page: PageState, now: float) -> list[Row]:
    """List the GPU models of which some queue has a quota or a limit."""
    named = {
        name for each in page.queues for name in (*each.queue.quota, *each.queue.limit) if is_model(name)
    }
    by_model: dict[str, list[NodeView]] = defaultdict(list)
    for view in page.views:
        by_model[view.status.node.gpu_model].append(view)
    return [
        {"name": model_name(name), "resource": resource_label(name), **_totals(by_model[name], now)}
        for name in sorted(named)
    ]


def _queue(depth: int, status: QueueStatus) -> Row:
    queue, past = status.queue, status.past or QueueUsage()
    columns = {"used": status.allocated, "share": status.fair_share, "demand": status.demand}
    columns |= {"quota": queue.quota, "limit": queue.limit}
    return {
        "name": queue.key,
        "depth": depth,
        "leaf": not status.children,
        "state": queue_state(status),
        "resources": {
            resource_label(name): {
                column: [float(amounts[name].fraction), amount_text(name, amounts[name].fraction)]
                for column, amounts in columns.items()
                if name in amounts
            }
            for name in in_reading_order(
                {*queue_resources(status), *status.allocated.nonzero(), *filter(is_model, queue.quota)}
            )
        },
        "hours": {
            resource_label(name): [past.used.get(name, 0) / _HOUR, past.entitled.get(name, 0) / _HOUR]
            for name in sorted({*past.used, *past.entitled})
        },
    }


def _racks(page: PageState, now: float) -> Iterator[Row]:
    reserved = {pod.task.key for view in page.views for pod, state in view.pods if state is PodState.RESERVED}
    drawn = {each.reservation.key for each in page.reservations if not reserved.isdisjoint(each.nodes)}
    holds: dict[str, list[list[object]]] = defaultdict(list)
    for hold in page.holds:
        if not (hold.is_reservation and hold.owner in drawn):
            for node, gpus in zip(hold.nodes, hold.node_gpus, strict=True):
                holds[node].append([hold.owner, hold.queue, _number(gpus), hold.start])
    for path, views in by_rack(page.views):
        yield {
            "path": path,
            "nodes": [_node(view, holds.get(view.status.node.key, []), now) for view in views],
        }


def _node(view: NodeView, holds: list[list[object]], now: float) -> Row:
    """Encode a node. Pods, holds and devices are lists, to save room; static/model.js names the fields."""
    node, window = view.status.node, view.status.node.maintenance
    return {
        "name": node.key,
        "product": product(view.status),
        "unavailable": _unavailable_reason(node, now),
        "taints": [f"{each.key}{'=' * bool(each.value)}{each.value}:{each.effect}" for each in node.taints],
        "maintenance": [window.start, window.end] if window and window.end > now else None,
        "devices": list(devices_of(view)),
        "gpus": view.status.gpus,
        "free": _number(view.free_gpus),
        "allocatable": _cpu_and_memory(node.allocatable),
        "pods": [
            [
                each.task.key,
                each.queue,
                state,
                _number(each.gpus),
                each.cards,
                each.task.group,
                each.end,
                *_cpu_and_memory(each.task.requirements.request),
                each.devices,
            ]
            for each, state in view.pods
            if each.task.holds_card is None
        ],
        "holds": holds,
    }


def _unavailable_reason(node: Node, now: float) -> str:
    if node.maintenance and node.maintenance.start <= now < node.maintenance.end:
        return "in maintenance"
    if not node.ready:
        return "not ready"
    return "cordoned" if node.cordoned else "" if node.managed else "not managed by this scheduler"


def _cpu_and_memory(resources: Resources) -> tuple[float, int]:
    return resources.nanos.get(CPU, 0) / NANO, resources.nanos.get(MEMORY, 0) // NANO


def _number(amount: Fraction | int) -> float:
    return round(float(amount), 4)
