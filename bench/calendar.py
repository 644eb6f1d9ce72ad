"""Seeded weeks with and without holds: one queue on 250 8-GPU nodes, and four that borrow from each other."""

import math
import random
import statistics
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from bench.figures import Figure, Options
from moorage.model.gpus import GPU
from moorage.model.groups import Dialect
from moorage.model.queues import Queue
from moorage.model.replay import Replay, RunOutcome
from moorage.model.settings import Settings
from moorage.resources import Resources
from moorage.simulate.replay import replay
from moorage.simulate.trace import Trace, TraceNode, TracePod

HOUR = 3600
NODE_GPUS, SEED = 8, 1
BIG = 128
# Each mix gives the frequency of each job size, and is named for the big jobs' part of the GPU time. With a
# small part, a stream of small jobs starves them, which holds prevent; with a large one they queue anyway.
_EVEN = {2**power: 512 >> power for power in range(10)}
STARVING = "10%"
MIXES = {
    STARVING: {size: weight * (1 if size >= BIG else 4) for size, weight in _EVEN.items()},
    "30%": _EVEN,
    "60%": {1: 30, 2: 12, 4: 12, 8: 20, 16: 9, 32: 6, 64: 5, 128: 3, 256: 2, 512: 1},
}
MEDIAN_RUN, LONGEST_RUN = 1.5 * HOUR, 24 * HOUR
IN_QUOTAS = 0.75  # the part of the GPUs that equal quotas add up to


class World(NamedTuple):
    """A cluster, and the jobs that it is offered."""

    sizes: Mapping[int, float]  # the frequency of each number of GPUs
    nodes: int = 250
    big: int = BIG  # the GPUs from which a job counts as big
    load: float = 0.9
    sigma: float = 1.0  # of the logarithm of run times
    queues: Mapping[str, int] = {}  # how often each submits
    preemptible: float = 1.0  # the part of the jobs that are, if there are queues


def _shared_mix(part: float) -> World:
    """Return a small cluster of four queues, where `part` of the GPU time goes to big jobs."""
    small, big = (1, 2, 4, 8), (16, 32, 64)
    sizes = {size: (1 - part) / len(small) / size for size in small}
    sizes |= {size: part / len(big) / size for size in big}
    return World(sizes, 32, min(big), queues=dict.fromkeys("abcd", 1))


SHARED_MIXES = {f"{part:.0%}": _shared_mix(part) for part in (0.1, 0.3, 0.6)}
BUSY = World({1: 12, 2: 4, 8: 3, 16: 1, 32: 1, 48: 1}, 16, 16, 1.05, 0.9, {"a": 2, "b": 1, "c": 1, "d": 1})


def workload(world: World, span: float) -> Trace:
    """Return jobs with exact run times and uniformly random arrivals, that add up to the offered load."""
    rng, opt_ins, capacity = random.Random(SEED), random.Random(SEED + 1), world.nodes * NODE_GPUS
    work, jobs = world.load * capacity * span, []
    while work > 0:
        (size,) = rng.choices(list(world.sizes), list(world.sizes.values()))
        run = round(min(max(rng.lognormvariate(math.log(MEDIAN_RUN), world.sigma), 60), LONGEST_RUN))
        jobs.append((round(rng.uniform(0, span)), size, run))
        work -= size * run
    pods = []
    for number, (arrival, size, run) in enumerate(sorted(jobs)):
        gpus, name = min(size, NODE_GPUS), f"job-{number:05}"
        pod = TracePod(
            name, 8000 * gpus, 65536 * gpus, gpus, arrival=arrival, duration=run, expected_runtime=run
        )
        if world.queues:
            (queue,) = rng.choices(list(world.queues), list(world.queues.values()))
            pod = replace(pod, queue=queue, preemptible=opt_ins.random() < world.preemptible)
        pods += (
            [replace(pod, name=f"{name}.{i}", group=name) for i in range(size // gpus)]
            if size > gpus
            else [pod]
        )
    nodes = [TraceNode(f"node-{i:03}", 96_000, 1 << 20, NODE_GPUS) for i in range(world.nodes)]
    quota = Resources({GPU: int(IN_QUOTAS * capacity / max(len(world.queues), 1))})
    return Trace(nodes, pods, [Queue(name, Dialect.VOLCANO, quota=quota) for name in world.queues])


def _with_stated_times(trace: Trace, stated: Callable[[str, float], float | None]) -> Trace:
    pods = [
        replace(pod, expected_runtime=stated(pod.group or pod.name, pod.duration or 0)) for pod in trace.pods
    ]
    return replace(trace, pods=pods)


class _Summary(NamedTuple):
    useful: float  # percent of the GPU time within the span, in runs that finished
    lost: float  # likewise, in runs that were evicted
    big_wait: float  # p95, in hours until the start of the run that finished
    small_wait: float
    small_mean_wait: float


def _summary(result: Replay, big: int, span: float) -> _Summary:
    for outcome in result.outcomes:
        assert outcome.ended is not None, f"{outcome.name} never finished"
    arrivals = {outcome.name: outcome.arrived for outcome in result.outcomes}
    sizes: dict[str, float] = {}
    waits: dict[str, float] = {}
    percent = dict.fromkeys(RunOutcome, 0.0)
    for run in result.runs:
        percent[run.outcome] += 100 * run.gpus * max(min(run.end, span) - run.start, 0) / (result.gpus * span)
        if run.outcome is RunOutcome.FINISHED:
            job = run.name.partition(".")[0]
            sizes[job] = sizes.get(job, 0) + run.gpus
            waits[job] = (run.start - arrivals[run.name]) / HOUR
    large, small = ([waits[job] for job in waits if (sizes[job] >= big) == side] for side in (True, False))
    useful, lost = percent[RunOutcome.FINISHED], percent[RunOutcome.EVICTED]
    return _Summary(useful, lost, _p95(large), _p95(small), statistics.fmean(small or [math.nan]))


def _p95(values: list[float]) -> float:
    return statistics.quantiles(values, n=20, method="inclusive")[-1] if len(values) > 1 else math.nan


def _waits(name: str, summary: _Summary, big: int) -> Iterator[Figure]:
    yield Figure(f"{name}: p95 wait of jobs of {big} GPUs or more", summary.big_wait, "h")
    yield Figure(f"{name}: p95 wait of smaller jobs", summary.small_wait, "h")


def _effect(name: str, without: _Summary, held: _Summary, target: float | None = None) -> Iterator[Figure]:
    """Report what holds gain for big jobs, and what the smaller ones pay."""
    ratio = held.big_wait / without.big_wait if without.big_wait else math.nan
    yield Figure(f"{name}: p95 wait of big jobs, holds over no holds", ratio, at_most=target)
    yield Figure(
        f"{name}: holds add to the p95 wait of smaller jobs", held.small_wait - without.small_wait, "h"
    )
    added = held.small_mean_wait - without.small_mean_wait
    yield Figure(f"{name}: holds add to the mean wait of smaller jobs", added, "h")


def _replayed(name: str, trace: Trace, settings: Settings, span: float) -> Generator[Figure, None, _Summary]:
    began = time.process_time()
    result = replay(trace, settings)
    yield Figure(f"{name}: replay", time.process_time() - began, "s of CPU", at_most=60)
    summary = _summary(result, BIG, span)
    yield Figure(f"{name}: utilisation", summary.useful, "%")
    yield from _waits(name, summary, BIG)
    estimated = [each for each in result.outcomes if each.first_estimate is not None]
    if estimated and all(pod.expected_runtime == pod.duration for pod in trace.pods):
        late = sum((each.started or 0) > (each.first_estimate or 0) for each in estimated)
        yield Figure(
            f"{name}: of {len(estimated)} holders' pods, later than first estimated", late, at_most=0
        )
    return summary


def _one_queue(span: float) -> Iterator[Figure]:
    for mix, sizes in MIXES.items():
        exact = workload(World(sizes), span)
        yield Figure(f"{mix}: jobs", len({pod.group or pod.name for pod in exact.pods}))
        no_holds = yield from _replayed(f"{mix}, no holds", exact, Settings(holds=False), span)
        held = yield from _replayed(f"{mix}, holds", exact, Settings(), span)
        yield from _effect(mix, no_holds, held, round(1 / 3, 3) if mix == STARVING else None)
        yield Figure(f"{mix}: utilisation lost to holds", no_holds.useful - held.useful, "points", at_most=3)
        yield from _replayed(f"{mix}, strict order", exact, Settings(strict_order=True), span)
        if mix == STARVING:
            padded = _with_stated_times(exact, lambda job, run: round(run * random.Random(job).uniform(1, 3)))
            yield from _replayed(f"{mix}, holds, times up to 3x too long", padded, Settings(), span)
            yield from _replayed(
                f"{mix}, holds, no times", _with_stated_times(exact, lambda *_: None), Settings(), span
            )


def _several_queues(
    title: str, world: World, span: float, least_useful: float | None = None, most_lost: float | None = None
) -> Iterator[Figure]:
    """Report a week without holds and with them. The targets are for the latter, which is the default."""
    trace, summaries = workload(world, span), []
    yield Figure(f"{title}: jobs", len({pod.group or pod.name for pod in trace.pods}))
    for holds in (False, True):
        name, began = f"{title}, {'holds' if holds else 'no holds'}", time.process_time()
        summary = _summary(replay(trace, Settings(holds=holds)), world.big, span)
        yield Figure(f"{name}: replay", time.process_time() - began, "s of CPU")
        yield Figure(f"{name}: useful work", summary.useful, "%", at_least=least_useful if holds else None)
        yield Figure(f"{name}: lost GPU time", summary.lost, "%", at_most=most_lost if holds else None)
        yield from _waits(name, summary, world.big)
        summaries.append(summary)
    yield from _effect(title, summaries[0], summaries[1])


def measure(options: Options) -> Iterator[Figure]:
    span = 7 * 24 * HOUR * options.scale
    yield from _one_queue(span)
    for mix, world in SHARED_MIXES.items():
        yield from _several_queues(f"four queues, {mix}", world, span)
    yield from _several_queues("busy cluster", BUSY, span, least_useful=90, most_lost=3)
