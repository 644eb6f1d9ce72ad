"""Replays of one trace side by side, after what really happened if that is known: as tables, and as JSON."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from moorage.model.format import counted
from moorage.model.replay import OutcomeTotals, Replay
from moorage.views.amounts import duration_text
from moorage.views.text import table

T = TypeVar("T")
_ACTUAL = "actual"


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[object]]
    label_column: int  # the one that says which replay a row is from


class _Column(NamedTuple, Generic[T]):
    heading: str
    meaning: str
    cell: Callable[[T], object]


_Totals = _Column[OutcomeTotals]
_USEFUL = _Column[Replay](
    "USEFUL",
    "Useful GPU-hours, as a part of all the GPU time from the first arrival to the end.",
    lambda replay: f"{replay.useful:.2%}",
)
_ALLOCATED = _Column[Replay](
    "ALLOCATED", "The part of all GPUs that pods have at the end.", lambda replay: f"{replay.allocation:.2%}"
)
_FRAGMENTED = _Column[Replay](
    "FRAGMENTED",
    "The part of all GPUs that is free on partly used nodes, where large pods may not fit.",
    lambda replay: f"{replay.fragmentation:.2%}" if replay.policy else "",
)
_WORK: Sequence[_Totals] = (
    _Totals(
        "USEFUL GPU-HOURS",
        "GPUs times hours, in runs that were not evicted.",
        lambda totals: f"{totals.useful_gpu_hours:,.1f}",
    ),
    _Totals(
        "LOST GPU-HOURS",
        "GPUs times hours, in runs that were evicted. That work has to be done again.",
        lambda totals: f"{totals.lost_gpu_hours:,.1f}",
    ),
    _Totals("EVICTIONS", "How often a running pod was evicted.", lambda totals: f"{totals.evictions:,}"),
)
_WAITS: Sequence[_Totals] = (
    _Totals(
        "MEDIAN WAIT",
        "Half of the pods that started did so within this time of arriving.",
        lambda totals: duration_text(totals.median_wait),
    ),
    _Totals("P95 WAIT", "The same for 95% of them.", lambda totals: duration_text(totals.p95_wait)),
)
_REFUSED: _Totals = _Totals("REFUSED", "Pods that never started.", lambda totals: f"{totals.refused:,}")
_WAITING: _Totals = _Totals(
    "WAITING", "Pods that had not started by the end. They are not in the waits.", lambda t: f"{t.waiting:,}"
)
_AT_THE_END: Sequence[_Totals] = (
    _Totals("GPUS", "The GPUs that pods have at the end.", lambda totals: f"{totals.gpus:,.1f}"),
    _REFUSED,
    _Totals(
        "BELOW 90% LOAD",
        "Pods that were refused before 90% of the GPUs had been asked for.",
        lambda totals: f"{totals.refused_early:,}",
    ),
)


class _Layout(NamedTuple):
    """The headline has `before`, `totals` and `after`. The table by size has only `brief`."""

    before: Sequence[_Column[Replay]]
    totals: Sequence[_Totals]
    after: Sequence[_Column[Replay]]
    brief: Sequence[_Totals]

    @classmethod
    def of(cls, replay: Replay) -> "_Layout":
        if not replay.departures:
            return cls((_ALLOCATED, _FRAGMENTED), _AT_THE_END, (), _AT_THE_END)
        brief = (*_WAITS, _REFUSED if replay.until is None else _WAITING)
        return cls((_USEFUL,), (*_WORK, *brief), (_FRAGMENTED,), brief)

    def meanings(self) -> dict[str, str]:
        return {
            heading: meaning
            for part in (self.before, self.totals, self.after)
            for heading, meaning, _ in part
        }


def replay_table(replays: Sequence[Replay]) -> str:
    tables = (table(part.headers, part.rows) for part in replay_parts(replays))
    first, *others = replay_legend(replays).items()
    return "\n\n".join([replay_title(replays[0]), *tables, table(first, others)])


def replay_labels(replays: Sequence[Replay]) -> list[str]:
    """Name each replay by what sets it apart: its settings file, its policy, or both."""
    simulated = [each for each in replays if each.policy]
    files = len({each.config for each in simulated})

    def label(each: Replay) -> str:
        if each.policy is None:
            return _ACTUAL
        if files == 1:
            return each.policy.value
        return f"{each.config}" if files == len(simulated) else f"{each.config}, {each.policy}"

    return [label(each) for each in replays]


def replay_legend(replays: Sequence[Replay]) -> dict[str, str]:
    """Return what each column means, by its heading."""
    heading = _label_heading(replays)
    meaning = f"Moorage's {'packing policy' if heading == 'POLICY' else 'settings'} in the replay."
    if replays[0].policy is None:
        meaning += f' "{_ACTUAL}" is what happened in the traced cluster.'
    return {heading: meaning, **_Layout.of(replays[0]).meanings()}


def replay_title(first: Replay) -> str:
    counts = (first.total.pods, "pod"), (first.nodes, "node"), (first.gpus, "GPU")
    title = "{} on {} with {}".format(*(counted(*count) for count in counts))
    if first.until is not None:
        title += f", until {duration_text(first.until)}"
    return title + ("; averages over time" if first.departures else ", and no departures")


def replay_parts(replays: Sequence[Replay]) -> list[Table]:
    """Return the tables for all pods, by queue where there are several, and by pod size."""
    layout = _Layout.of(replays[0])
    rows = [
        [label, *_cells(each, layout.before), *_cells(each.total, layout.totals), *_cells(each, layout.after)]
        for label, each in zip(replay_labels(replays), replays, strict=True)
    ]
    parts = [Table("All pods", [_label_heading(replays), *layout.meanings()], rows, 0)]
    if len(replays[0].queues) > 1:
        parts.append(_breakdown("By queue", "QUEUE", replays, lambda each: each.queues, layout.totals))
    return [
        *parts,
        _breakdown("By size of pod", "GPUS A POD", replays, lambda each: each.sizes, layout.brief),
    ]


def replay_document(replays: Sequence[Replay]) -> dict[str, object]:
    first = replays[0]
    return {
        "nodes": first.nodes,
        "gpus": first.gpus,
        "pods": first.total.pods,
        "departures": first.departures,
        "untilSeconds": first.until,
        "actual": None if first.policy else _figures_document(first),
        "policies": [
            {"policy": each.policy.value, "config": each.config, **_figures_document(each)}
            for each in replays
            if each.policy
        ],
    }


def _label_heading(replays: Sequence[Replay]) -> str:
    return "SETTINGS" if len({each.config for each in replays if each.policy}) > 1 else "POLICY"


def _breakdown(
    title: str,
    heading: str,
    replays: Sequence[Replay],
    parts_of: Callable[[Replay], dict[str, OutcomeTotals]],
    columns: Sequence[_Totals],
) -> Table:
    labelled = list(zip(replay_labels(replays), replays, strict=True))
    rows = [
        [name, label, f"{totals.pods:,}", *_cells(parts_of(replay)[name], columns)]
        for name, totals in parts_of(replays[0]).items()
        for label, replay in labelled
    ]
    return Table(
        title, [heading, _label_heading(replays), "PODS", *(each.heading for each in columns)], rows, 1
    )


def _cells(source: T, columns: Sequence[_Column[T]]) -> list[object]:
    return [column.cell(source) for column in columns]


def _figures_document(replay: Replay) -> dict[str, object]:
    return {
        "usefulPercent": _percent(replay.useful) if replay.departures else None,
        "allocationPercent": _percent(replay.allocation),
        "peakAllocationPercent": _percent(replay.peak_allocation),
        "fragmentationPercent": _percent(replay.fragmentation) if replay.policy else None,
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
