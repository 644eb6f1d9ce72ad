"""Adds up what happened in a replay."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.model.replay import Outcome, OutcomeTotals, Replay, Run, RunOutcome, Sample
from moorage.model.settings import Policy
from moorage.simulate.trace import Trace

Measurement = tuple[float, float, float, int]  # a `Sample`'s first four fields, valid until the next one
Floats = NDArray[np.float64]
K = TypeVar("K", float, str)

_SERIES_POINTS = 200
_EARLY_LOAD = 0.9


def summarise(
    trace: Trace,
    policy: Policy | None,
    departures: bool,
    until: float | None,
    outcomes: Sequence[Outcome],
    runs: Sequence[Run],
    samples: Sequence[Measurement] | Floats,
) -> Replay:
    table = np.array(samples if len(samples) else [(0, 0, 0, 0)], np.float64)
    start, end = table[0, 0], table[-1, 0]
    over_time = departures and end > start
    allocation, fragmentation, _ = _averages(table, np.array([start, end]))[0] if over_time else table[-1, 1:]
    add_up = partial(_totals, departures=departures, stopped=until is not None)
    sizes = _split(outcomes, lambda each: 0.5 if 0 < each.gpus < 1 else math.ceil(each.gpus))
    return Replay(
        policy,
        departures,
        until,
        len(trace.nodes),
        trace.gpus,
        float(end - start) if departures else 0.0,
        float(allocation),
        float(table[:, 1].max()),
        float(fragmentation),
        add_up(outcomes),
        {"<1" if size == 0.5 else str(size): add_up(part) for size, part in sizes},
        {queue: add_up(part) for queue, part in _split(outcomes, lambda outcome: outcome.queue)},
        _series(table, outcomes if departures else (), _lost(runs, trace.gpus, end)) if end > start else (),
        tuple(outcomes),
        tuple(sorted(runs, key=lambda run: run.start)),
    )


def running_total(changes: Sequence[Sequence[float]]) -> Floats:
    """Turn rows of a time and some changes into one row for each time, with the totals from then on."""
    table = np.array(changes, np.float64)
    table = table[table[:, 0].argsort()]
    table[:, 1:] = table[:, 1:].cumsum(axis=0).round(9)
    totals: Floats = table[np.append(np.diff(table[:, 0]) > 0, True)]
    return totals


def _lost(runs: Sequence[Run], gpus: int, end: float) -> Floats:
    """Return the part of the GPUs that is in runs which will be evicted, over time."""
    changes = [(end, 0.0)]
    for run in runs:
        if run.outcome is RunOutcome.EVICTED and gpus:
            changes += (run.start, run.gpus / gpus), (run.end, -run.gpus / gpus)
    return running_total(changes)


def _split(outcomes: Sequence[Outcome], key: Callable[[Outcome], K]) -> list[tuple[K, list[Outcome]]]:
    parts: dict[K, list[Outcome]] = {}
    for outcome in outcomes:
        parts.setdefault(key(outcome), []).append(outcome)
    return sorted(parts.items())


def _totals(outcomes: Sequence[Outcome], *, departures: bool, stopped: bool) -> OutcomeTotals:
    unstarted = [outcome for outcome in outcomes if outcome.started is None]
    waits = [outcome.started - outcome.arrived for outcome in outcomes if outcome.started is not None]
    median, p95 = np.percentile(waits, (50, 95)).tolist() if waits and departures else (None, None)
    return OutcomeTotals(
        len(outcomes),
        0 if stopped else len(unstarted),
        len(unstarted) if stopped else 0,
        0 if departures else sum(outcome.load < _EARLY_LOAD for outcome in unstarted),
        median,
        p95,
        math.fsum(outcome.gpus for outcome in outcomes if outcome.started is not None),
        math.fsum(outcome.gpu_seconds for outcome in outcomes) / 3600,
        math.fsum(outcome.lost_gpu_seconds for outcome in outcomes) / 3600,
        sum(outcome.evictions for outcome in outcomes),
        sum(outcome.moves for outcome in outcomes),
        math.fsum(outcome.moved_gpu_seconds for outcome in outcomes) / 3600,
    )


def _averages(table: Floats, edges: Floats) -> Floats:
    """Return the time-weighted mean of each sampled value between each two consecutive edges."""
    at, values = table[:, 0], table[:, 1:]
    areas = np.vstack([np.zeros(values.shape[1]), np.cumsum(values[:-1] * np.diff(at)[:, None], axis=0)])
    at_edges = np.column_stack([np.interp(edges, at, area) for area in areas.T])
    averages: Floats = np.diff(at_edges, axis=0) / np.diff(edges)[:, None]
    return averages


def _series(table: Floats, timed: Sequence[Outcome], lost: Floats) -> tuple[Sample, ...]:
    edges = np.unique(np.linspace(table[0, 0], table[-1, 0], _SERIES_POINTS + 1))
    starts = [(each.started, each.started - each.arrived) for each in timed if each.started is not None]
    times, waits = np.array(starts).reshape(-1, 2).T
    counts = np.histogram(times, edges)[0].tolist()
    totals = np.histogram(times, edges, weights=waits)[0].tolist()
    means = np.hstack([_averages(table, edges), _averages(lost, edges)]).tolist()
    return tuple(
        Sample(at, allocation, fragmentation, waiting, total / count if count else None, allocation - wasted)
        for at, (allocation, fragmentation, waiting, wasted), count, total in zip(
            edges[1:].tolist(), means, counts, totals, strict=True
        )
    )
