"""A plan as the JSON that scripts depend on."""

from typing import Any

from moorage.model.plan import Plan
from moorage.model.statuses import ReservationStatus
from moorage.views.amounts import optional_time


def plan_document(plan: Plan) -> dict[str, list[dict[str, Any]]]:
    report = plan.report
    document: dict[str, list[dict[str, Any]]] = {
        "placements": [
            {
                "pod": each.task.key,
                "node": each.node,
                "gpus": list(each.cards),
                "numa": sorted(each.zones or ()),
                "devices": each.devices,
            }
            for each in plan.placements
        ],
        "evictions": [
            {
                "pod": each.task.key,
                "node": each.task.node,
                "reason": each.reason.value,
                "for": each.beneficiary,
                **({"to": each.to} if each.to else {}),
            }
            for each in plan.evictions
        ],
        "pending": [
            {
                "pod": each.task.key,
                "reason": each.pending_status.reason.value,
                "message": each.pending_status.message,
                "estimatedStart": optional_time(each.pending_status.estimated_start),
            }
            for each in report.pending
        ],
        "groups": [
            {
                "group": each.group.key,
                "queue": each.queue,
                "phase": each.phase.value,
                "allocated": each.allocated.to_dict(),
            }
            for each in report.groups
        ],
        "queues": [
            {
                "queue": each.queue.key,
                "allocated": each.allocated.to_dict(),
                "fairShare": each.fair_share.to_dict(),
            }
            for each in report.queues
        ],
        "reservations": [
            {
                "reservation": each.reservation.key,
                "phase": each.phase.value,
                "allocatable": each.allocatable.to_dict(),
                "nodes": reserved_nodes(each),
            }
            for each in report.reservations
        ],
        "warnings": [{"object": each.object, "message": each.message} for each in report.warnings],
    }
    if plan.freed:
        document["freedNodes"] = [
            {"node": each.name, "pods": each.pods, "lostGpuHours": round(each.lost_gpu_seconds / 3600, 4)}
            for each in plan.freed.nodes
        ]
    return document


def reserved_nodes(status: ReservationStatus) -> list[str]:
    """Return the node of each placed placeholder, so a node may repeat."""
    return sorted(status.nodes.values())
