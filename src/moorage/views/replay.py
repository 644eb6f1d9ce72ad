"""Replays of one trace under several policies, side by side: as tables, and as JSON."""

from collections.abc import Callable, Mapping, Sequence

from moorage.model.format import counted
from moorage.model.replay import OutcomeTotals, Replay
from moorage.views.amounts import duration_text
from moorage.views.text import table

_Columns = Mapping[str, Callable[[OutcomeTotals], object]]
_Table = tuple[list[str], list[list[object]]]  # headers and rows

_REFUSED: _Columns = {"REFUSED": lambda totals: f"{totals.refused:,}"}
_WAITING: _Columns = {"WAITING": lambda totals: f"{totals.waiting:,}"}
_WAITS: _Columns = {
    "MEDIAN WAIT": lambda totals: duration_text(totals.median_wait),
    "P95 WAIT": lambda totals: duration_text(totals.p95_wait),
}
_WORK: _Columns = {
    "GPU-HOURS": lambda totals: f"{totals.gpu_hours:,.1f}",
    "EVICTIONS": lambda totals: f"{totals.evictions:,}",
    "LOST GPU-HOURS": lambda totals: f"{totals.lost_gpu_hours:,.1f}",
    "USEFUL GPU-HOURS": lambda totals: f"{totals.useful_gpu_hours:,.1f}",
}
_AT_THE_END: _Columns = {
    "GPUS": lambda totals: f"{totals.gpus:,.1f}",
    **_REFUSED,
    "BELOW 90% LOAD": lambda totals: f"{totals.refused_early:,}",
}


def replay_table(replays: Sequence[Replay]) -> str:
    return "\n\n".join([replay_title(replays[0]), *(table(*part) for part in replay_parts(replays))])


def replay_title(first: Replay) -> str:
    counts = (first.total.pods, "pod"), (first.nodes, "node"), (first.gpus, "GPU")
    title = "{} on {} with {}".format(*(counted(*count) for count in counts))
    if first.until is not None:
        title += f", until {duration_text(first.until)}"
    return title + ("; averages over time" if first.departures else ", and no departures")


def replay_parts(replays: Sequence[Replay]) -> list[_Table]:
    """Return the tables by policy, by pod size and, where there are several queues, by queue."""
    first = replays[0]
    brief = columns = _AT_THE_END
    if first.departures:
        brief = {**(_REFUSED if first.until is None else _WAITING), **_WAITS}
        columns = {**brief, **_WORK}
    headline = [
        [each.policy, f"{each.allocation:.2%}", f"{each.fragmentation:.2%}", *_cells(each.total, columns)]
        for each in replays
    ]
    parts = [
        (["POLICY", "ALLOCATED", "FRAGMENTED", *columns], headline),
        _breakdown("GPUS A POD", replays, lambda replay: replay.sizes, brief),
    ]
    if len(first.queues) > 1:
        parts.append(_breakdown("QUEUE", replays, lambda replay: replay.queues, columns))
    return parts


def replay_document(replays: Sequence[Replay]) -> dict[str, object]:
    first = replays[0]
    return {
        "nodes": first.nodes,
        "gpus": first.gpus,
        "pods": first.total.pods,
        "departures": first.departures,
        "untilSeconds": first.until,
        "policies": [_policy_document(replay) for replay in replays],
    }


def _breakdown(
    heading: str,
    replays: Sequence[Replay],
    parts_of: Callable[[Replay], dict[str, OutcomeTotals]],
    columns: _Columns,
) -> _Table:
    rows = [
        [name, replay.policy, f"{totals.pods:,}", *_cells(parts_of(replay)[name], columns)]
        for name, totals in parts_of(replays[0]).items()
        for replay in replays
    ]
    return [heading, "POLICY", "PODS", *columns], rows


def _cells(totals: OutcomeTotals, columns: _Columns) -> list[object]:
    return [cell(totals) for cell in columns.values()]


def _policy_document(replay: Replay) -> dict[str, object]:
    return {
        "policy": replay.policy.value,
        "allocationPercent": _percent(replay.allocation),
        "peakAllocationPercent": _percent(replay.peak_allocation),
        "fragmentationPercent": _percent(replay.fragmentation),
        "durationSeconds": replay.duration,
        **_totals_document(replay.total),
        "sizes": [{"size": size, **_totals_document(totals)} for size, totals in replay.sizes.items()],
        "queues": [{"queue": queue, **_totals_document(totals)} for queue, totals in replay.queues.items()],
    }


def _totals_document(totals: OutcomeTotals) -> dict[str, object]:
    return {
        "pods": totals.pods,
        "placed": totals.pods - totals.refused - totals.waiting,
        "refused": totals.refused,
        "waiting": totals.waiting,
        "refusedBelow90PercentLoad": totals.refused_early,
        "placedGpus": round(totals.gpus, 3),
        "medianWaitSeconds": totals.median_wait and round(totals.median_wait, 3),
        "p95WaitSeconds": totals.p95_wait and round(totals.p95_wait, 3),
        "gpuHours": round(totals.gpu_hours, 4),
        "lostGpuHours": round(totals.lost_gpu_hours, 4),
        "usefulGpuHours": round(totals.useful_gpu_hours, 4),
        "evictions": totals.evictions,
        "moves": totals.moves,
        "lostToMovesGpuHours": round(totals.moved_gpu_hours, 4),
    }


def _percent(part: float) -> float:
    return round(100 * part, 4)
