"""Adds up what happened in a replay."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.model.replay import Outcome, OutcomeTotals, Replay, Run, Sample
from moorage.model.settings import Policy
from moorage.simulate.trace import Trace

Measurement = tuple[float, float, float, int]  # a `Sample`'s first four fields, valid until the next one
Floats = NDArray[np.float64]
K = TypeVar("K", float, str)

_SERIES_POINTS = 200
_EARLY_LOAD = 0.9


def summarise(
    trace: Trace,
    policy: Policy,
    departures: bool,
    until: float | None,
    outcomes: Sequence[Outcome],
    runs: Sequence[Run],
    samples: Sequence[Measurement],
) -> Replay:
    table = np.array(samples or [(0, 0, 0, 0)], np.float64)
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
        _series(table, outcomes if departures else ()) if end > start else (),
        tuple(outcomes),
        tuple(sorted(runs, key=lambda run: run.start)),
    )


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


def _series(table: Floats, timed: Sequence[Outcome]) -> tuple[Sample, ...]:
    edges = np.unique(np.linspace(table[0, 0], table[-1, 0], _SERIES_POINTS + 1))
    starts = [(each.started, each.started - each.arrived) for each in timed if each.started is not None]
    times, waits = np.array(starts).reshape(-1, 2).T
    counts = np.histogram(times, edges)[0].tolist()
    totals = np.histogram(times, edges, weights=waits)[0].tolist()
    return tuple(
        Sample(at, allocation, fragmentation, waiting, total / count if count else None)
        for at, (allocation, fragmentation, waiting), count, total in zip(
            edges[1:].tolist(), _averages(table, edges).tolist(), counts, totals, strict=True
        )
    )
