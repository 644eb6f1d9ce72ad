"""The data that the cluster page draws. The format is private to this package and its scripts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from moorage.model.nodes import Node
from moorage.model.plan import PlanPreview
from moorage.model.statuses import QueueStatus
from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, MEMORY
from moorage.views.amounts import amount_text, resource_label
from moorage.views.html.lists import Row, calendar_rows, move_rows, waiting_rows
from moorage.views.html.page_state import NodeView, PageState, PodState, current_state, planned_state
from moorage.views.html.racks import by_rack, product
from moorage.views.queues import in_tree_order, queue_resources, queue_state


def cluster_document(preview: PlanPreview, *, live: bool) -> Row:
    """Return: the current state if `live`, else the state after the plan. Both list the plan."""
    plan, now = preview.plan, preview.plan.report.now
    page = current_state(preview) if live else planned_state(preview)
    return {
        "live": live,
        "now": now,
        "totals": _totals(page.views, now),
        "queues": [_queue(depth, status) for depth, status in in_tree_order(page.queues)],
        "racks": list(_racks(page, now)),
        "waiting": waiting_rows(preview, with_placed=live),
        "moves": move_rows(preview),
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


def _queue(depth: int, status: QueueStatus) -> Row:
    queue = status.queue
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
            for name in queue_resources(status)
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
    """Encode a node. Pods and holds are lists, as there may be 100,000; static/model.js names the fields."""
    node = view.status.node
    return {
        "name": node.key,
        "product": product(view.status),
        "unavailable": _unavailable_reason(node, now),
        "taints": [f"{each.key}{'=' * bool(each.value)}{each.value}:{each.effect}" for each in node.taints],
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
