"""A busy week of 8-GPU pods among small preemptible ones in four queues, with and without moves."""

import math
import random
import statistics
import time
from collections.abc import Generator, Iterator
from typing import NamedTuple

from bench.figures import Figure, Options
from moorage.model.gpus import GPU
from moorage.model.groups import Dialect
from moorage.model.queues import Queue
from moorage.model.replay import RunOutcome
from moorage.model.settings import Borrowing, Settings
from moorage.resources import Resources
from moorage.simulate.replay import replay
from moorage.simulate.trace import Trace, TraceNode, TracePod

HOUR = 3600
NODE_GPUS, SEED = 8, 1
SIZES = {1: 12, 2: 4, 8: 1}  # the frequency of each number of GPUs
LONGEST_RUN = 16  # times the median
QUEUES = "abcd"
IN_QUOTAS = 0.75  # the part of the GPUs that equal quotas add up to
MOVES_PER_HOUR = 16


class World(NamedTuple):
    nodes: int
    load: float
    median_run: float  # longer on more nodes, so that each week has about as many pods


WORLDS = World(32, 0.9, 4 * HOUR), World(12, 0.8, 1.5 * HOUR)


def workload(world: World, span: float) -> Trace:
    """Return pods that state no run time and arrive at random, and that add up to the offered load."""
    rng, pods = random.Random(SEED), []
    work = world.load * world.nodes * NODE_GPUS * span
    while work > 0:
        (gpus,) = rng.choices(list(SIZES), list(SIZES.values()))
        run = round(
            min(max(rng.lognormvariate(math.log(world.median_run), 1), 60), LONGEST_RUN * world.median_run)
        )
        pods.append(
            TracePod(
                f"pod-{len(pods):05}", 8000 * gpus, 65536 * gpus, gpus, arrival=round(rng.uniform(0, span)),
                duration=run, queue=rng.choice(QUEUES), preemptible=gpus < NODE_GPUS,
            )
        )  # fmt: skip
        work -= gpus * run
    nodes = [TraceNode(f"node-{index:03}", 96_000, 1 << 20, NODE_GPUS) for index in range(world.nodes)]
    quota = Resources({GPU: int(IN_QUOTAS * world.nodes * NODE_GPUS / len(QUEUES))})
    return Trace(nodes, pods, [Queue(name, Dialect.VOLCANO, quota=quota) for name in QUEUES])


class _Summary(NamedTuple):
    big_wait: float  # p95, in hours
    lost: float  # percent of the GPU time used, in runs that were evicted for any reason


def _replayed(name: str, trace: Trace, moves: int) -> Generator[Figure, None, _Summary]:
    """The 8-GPU pods may borrow though they cannot be evicted, or they would wait for quota and not room."""
    began = time.process_time()
    result = replay(trace, Settings(max_moves_per_hour=moves, borrowing=Borrowing.ANYONE))
    yield Figure(f"{name}: replay", time.process_time() - began, "s of CPU")
    arrivals = {outcome.name: outcome.arrived for outcome in result.outcomes}
    finished = [run for run in result.runs if run.outcome is RunOutcome.FINISHED]
    assert len(finished) == len(trace.pods)
    big, small = (
        [(run.start - arrivals[run.name]) / HOUR for run in finished if (run.gpus == NODE_GPUS) == side]
        for side in (True, False)
    )
    summary = _Summary(_p95(big), 100 * result.total.lost_gpu_hours / result.total.gpu_hours)
    yield Figure(f"{name}: p95 wait of {len(big)} 8-GPU pods", summary.big_wait, "h")
    yield Figure(f"{name}: their mean wait", statistics.fmean(big or [math.nan]), "h")
    yield Figure(f"{name}: p95 wait of {len(small):,} small pods, to the run that finished", _p95(small), "h")
    yield Figure(f"{name}: lost GPU time", summary.lost, "%")
    yield Figure(f"{name}: lost to moves", 100 * result.total.moved_gpu_hours / result.total.gpu_hours, "%")
    yield Figure(f"{name}: moves", result.total.moves)
    yield Figure(f"{name}: other evictions", result.total.evictions - result.total.moves)
    return summary


def _p95(values: list[float]) -> float:
    return statistics.quantiles(values, n=20, method="inclusive")[-1] if len(values) > 1 else math.nan


def measure(options: Options) -> Iterator[Figure]:
    for world in WORLDS:
        trace = workload(world, 7 * 24 * HOUR * options.scale)
        title = f"{world.nodes} nodes at {world.load:.0%}"
        without = yield from _replayed(f"{title}, no moves", trace, 0)
        moved = yield from _replayed(f"{title}, moves", trace, MOVES_PER_HOUR)
        ratio = moved.big_wait / without.big_wait if without.big_wait else math.nan
        yield Figure(f"{title}: p95 wait of 8-GPU pods, moves over no moves", ratio, at_most=0.5)
        yield Figure(
            f"{title}: moves add to the lost GPU time", moved.lost - without.lost, "points", at_most=1
        )
