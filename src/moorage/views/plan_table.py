"""A plan for people to read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from moorage.model.format import counted
from moorage.model.plan import Plan
from moorage.model.reasons import PendingStatus
from moorage.model.statuses import PendingPod
from moorage.views.amounts import optional_time, resources_text
from moorage.views.plan_json import reserved_nodes
from moorage.views.queues import queue_table
from moorage.views.text import table


def plan_table(plan: Plan) -> str:
    """A section for each part that is not empty, then the totals."""
    report = plan.report
    freed = plan.freed.nodes if plan.freed else ()
    sections = {
        "Freed nodes": _section(
            ("NODE", "PODS MOVED", "LOST GPU-HOURS"),
            ((each.name, each.pods, f"{each.lost_gpu_seconds / 3600:,.1f}") for each in freed),
        ),
        "Placements": _section(
            ("POD", "NODE", "SHARED CARDS", "NUMA ZONES", "DEVICES"),
            (
                (
                    each.task.key,
                    each.node,
                    ",".join(each.cards),
                    ",".join(map(str, sorted(each.zones or ()))),
                    ",".join(each.devices),
                )
                for each in plan.placements
            ),
        ),
        "Evictions": _section(
            ("POD", "NODE", "REASON", "FOR", "TO"),
            (
                (each.task.key, each.task.node, each.reason, each.beneficiary or "", each.to or "")
                for each in plan.evictions
            ),
        ),
        "Pending": _section(("POD", "REASON", "EXPECTED", "MESSAGE"), _pending_rows(report.pending)),
        "Groups": _section(
            ("GROUP", "QUEUE", "PHASE", "PLACED", "MINIMUM", "ALLOCATED"),
            (
                (
                    each.group.key,
                    each.queue,
                    each.phase,
                    f"{each.bound}/{each.pods}",
                    each.group.min_member,
                    resources_text(each.allocated),
                )
                for each in report.groups
            ),
        ),
        "Queues": queue_table(report.queues),
        "Reservations": _section(
            ("RESERVATION", "PHASE", "ROOM", "NODES"),
            (
                (
                    each.reservation.key,
                    each.phase,
                    resources_text(each.allocatable),
                    ",".join(reserved_nodes(each)),
                )
                for each in report.reservations
            ),
        ),
        "Warnings": _section(
            ("OBJECT", "MESSAGE"), ((each.object, each.message) for each in report.warnings)
        ),
    }
    placed = counted(len(plan.placements), "pod")
    totals = f"{placed} placed, {len(plan.evictions):,} evicted, {len(report.pending):,} pending"
    return "\n\n".join([*(f"{title}\n{text}" for title, text in sections.items() if text), totals])


def _section(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a table without the columns that are empty in every row."""
    columns = [each for each in zip(headers, *rows, strict=True) if any(cell != "" for cell in each[1:])]
    if not columns:
        return ""
    kept_headers, *kept_rows = zip(*columns, strict=True)
    return table(kept_headers, kept_rows)


def _pending_rows(pending: Iterable[PendingPod]) -> Iterator[tuple[str, str, str, str]]:
    """Pods of one job that wait for the same reason give their message once."""
    alike: dict[tuple[str, PendingStatus], list[str]] = defaultdict(list)
    for pending_pod in pending:
        alike[pending_pod.job, pending_pod.pending_status].append(pending_pod.task.key)
    for (_, status), pods in alike.items():
        start = optional_time(status.estimated_start) or ""
        for pod in pods:
            yield pod, status.reason, start, status.message if pod == pods[0] else "(the same)"
