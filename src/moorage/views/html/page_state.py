"""The one state that a page draws: the cluster after a plan, or as it is now."""

from collections.abc import Iterator
from enum import StrEnum
from fractions import Fraction

from msgspec.structs import replace

from moorage.model.moves import REPLACEMENT_SUFFIX
from moorage.model.nodes import Node
from moorage.model.plan import PlanPreview
from moorage.model.reservations import ReservationPhase
from moorage.model.statuses import HoldStatus, NodePod, NodeStatus, QueueStatus, ReservationStatus
from moorage.model.value import Value
from moorage.resources import NANO, Resources


class PodState(StrEnum):
    PLACED = "placed"
    NEW = "new"
    RESERVED = "reserved"
    TERMINATING = "leaving"
    EVICTED = "evicted"  # on the node before the plan, and uses no resources after it


class NodeView(Value, frozen=True):
    status: NodeStatus
    free_gpus: Fraction
    pods: tuple[tuple[NodePod, PodState], ...]


class PageState(Value, frozen=True):
    views: tuple[NodeView, ...]
    queues: tuple[QueueStatus, ...]
    reservations: tuple[ReservationStatus, ...]
    holds: tuple[HoldStatus, ...]


def planned_state(preview: PlanPreview) -> PageState:
    plan = preview.plan
    new = {each.task.key for each in plan.placements}
    evicted = {each.task.key for each in plan.evictions}

    def pods(before: NodeStatus, after: NodeStatus) -> Iterator[tuple[NodePod, PodState]]:
        for each in after.pods:
            state = PodState.NEW if each.task.key in new else PodState.PLACED
            yield each, PodState.RESERVED if each.placeholder else state
        yield from ((each, PodState.EVICTED) for each in before.pods if each.task.key in evicted)

    pairs = zip(preview.nodes_before, preview.nodes_after, strict=True)
    views = tuple(NodeView(after, after.free_gpus, tuple(pods(before, after))) for before, after in pairs)
    return PageState(views, plan.report.queues, plan.report.reservations, plan.report.holds)


def current_state(preview: PlanPreview) -> PageState:
    """Return the state before the plan. The engine places placeholders only while planning, so they come from
    the planned nodes, and count only where the Reservation's status, or a move, records the same node.
    """
    report = preview.plan.report
    reservations = tuple(map(_as_recorded, report.reservations))
    recorded = {key: node for each in reservations for key, node in each.nodes.items()}
    recorded |= {move.pod + REPLACEMENT_SUFFIX: move.to for move in preview.recent_moves}
    views, reserved = [], list[tuple[NodePod, Node]]()
    for before, after in zip(preview.nodes_before, preview.nodes_after, strict=True):
        kept = [o for o in after.pods if o.placeholder and recorded.get(o.task.key) == after.node.key]
        pods = [(o, PodState.PLACED if o.task.deleted is None else PodState.TERMINATING) for o in before.pods]
        pods += ((each, PodState.RESERVED) for each in kept)
        free = before.free_gpus
        if kept:
            free = max(free - sum(each.gpus for each in kept), Fraction(0))
        views.append(NodeView(before, free, tuple(pods)))
        reserved += ((each, after.node) for each in kept)
    allocated = {each.reservation.key for each in reservations if each.nodes}
    holds = tuple(each for each in report.holds if not each.is_reservation or each.owner in allocated)
    queues = _with_reserved(preview.queues_before, reserved)
    return PageState(tuple(views), queues, reservations, holds)


def _as_recorded(status: ReservationStatus) -> ReservationStatus:
    reservation = status.reservation
    if reservation.phase is status.phase:
        return status
    nodes = {key: node for key, node in reservation.nodes.items() if key not in reservation.handed_over}
    if reservation.phase in (ReservationPhase.SUCCEEDED, ReservationPhase.FAILED):
        nodes = {}
    return replace(
        status,
        phase=reservation.phase,
        nodes=nodes,
        message=f"next it would be {status.phase}: {status.message}",
    )


def _with_reserved(
    queues: tuple[QueueStatus, ...], placeholders: list[tuple[NodePod, Node]]
) -> tuple[QueueStatus, ...]:
    by_name = {each.queue.key: each for each in queues}
    parents = {child: each.queue.key for each in queues for child in each.children}
    bounded = {name for each in queues for name in (*each.queue.quota, *each.queue.limit)}
    for placeholder, node in placeholders:
        charge = placeholder.task.requirements.request
        if node.gpu_model in bounded:
            charge += Resources.from_nanos({node.gpu_model: round(placeholder.gpus * NANO)})
        name, unvisited = placeholder.queue, set(by_name)
        while name is not None and name in unvisited:
            unvisited.remove(name)
            allocated = by_name[name].allocated + charge
            by_name[name] = replace(by_name[name], allocated=allocated)
            name = parents.get(name)
    return tuple(by_name.values())
