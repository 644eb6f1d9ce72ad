"""A seeded week on 250 nodes of 8 GPUs at 90% offered load: strict order, no holds, and holds with backfill."""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from bench.figures import Figure, Options
from moorage.model.replay import Replay
from moorage.model.settings import Settings
from moorage.simulate.replay import replay
from moorage.simulate.trace import Trace, TraceNode, TracePod

HOUR = 3600
NODES, NODE_GPUS, LOAD, SEED = 250, 8, 0.9, 1
BIG = 128
# Most jobs are small and most GPU time goes to large ones, as in published traces of training clusters.
SIZES = {1: 30, 2: 12, 4: 12, 8: 20, 16: 9, 32: 6, 64: 5, 128: 3, 256: 2, 512: 1}
MEDIAN_RUN, LONGEST_RUN = 1.5 * HOUR, 24 * HOUR


def workload(span: float, seed: int, nodes: int = NODES) -> Trace:
    """Jobs with exact run times, until they add up to the offered load; they arrive evenly at random."""
    chance = random.Random(seed)
    sizes = {size: weight for size, weight in SIZES.items() if size <= nodes * NODE_GPUS / 3}
    work, jobs = LOAD * nodes * NODE_GPUS * span, []
    while work > 0:
        (size,) = chance.choices(list(sizes), list(sizes.values()))
        run = round(min(max(chance.lognormvariate(math.log(MEDIAN_RUN), 1), 60), LONGEST_RUN))
        jobs.append((round(chance.uniform(0, span)), size, run))
        work -= size * run
    pods = []
    for number, (arrival, size, run) in enumerate(sorted(jobs)):
        gpus, name = min(size, NODE_GPUS), f"job-{number:05}"
        pod = TracePod(
            name, 8000 * gpus, 65536 * gpus, gpus, arrival=arrival, duration=run, expected_runtime=run
        )
        pods += (
            [replace(pod, name=f"{name}.{i}", group=name) for i in range(size // gpus)]
            if size > gpus
            else [pod]
        )
    return Trace([TraceNode(f"node-{i:03}", 96_000, 1 << 20, NODE_GPUS) for i in range(nodes)], pods)


def _stating(trace: Trace, stated: Callable[[str, float], float | None]) -> Trace:
    pods = [
        replace(pod, expected_runtime=stated(pod.group or pod.name, pod.duration or 0)) for pod in trace.pods
    ]
    return replace(trace, pods=pods)


def _summary(trace: Trace, result: Replay, span: float) -> tuple[float, float, float]:
    """The GPU time used within the span in percent, and the p95 waits of big and of other jobs in hours."""
    sizes: dict[str, float] = {}
    waits: dict[str, float] = {}
    used = 0.0
    for outcome in result.outcomes:
        assert outcome.started is not None and outcome.ended is not None, f"{outcome.name} never ran"
        job = outcome.name.partition(".")[0]
        sizes[job] = sizes.get(job, 0) + outcome.gpus
        waits[job] = (outcome.started - outcome.arrived) / HOUR
        used += outcome.gpus * max(min(outcome.ended, span) - outcome.started, 0)
    big, small = (
        [wait for job, wait in waits.items() if (sizes[job] >= BIG) == side] for side in (True, False)
    )
    return 100 * used / (trace.gpus * span), *(statistics.quantiles(each, n=20)[-1] for each in (big, small))


def measure(options: Options) -> Iterator[Figure]:
    span = 7 * 24 * HOUR * options.scale
    exact = workload(span, SEED)
    padded = _stating(exact, lambda job, run: round(run * random.Random(job).uniform(1, 3)))
    yield Figure("jobs", len({pod.group or pod.name for pod in exact.pods}))
    results = {}
    for name, trace, settings in (
        ("strict order", exact, Settings(strict_order=True)),
        ("no holds", exact, Settings(holds=False)),
        ("holds, exact run times", exact, Settings()),
        ("holds, run times up to 3x too long", padded, Settings()),
        ("holds, no run times", _stating(exact, lambda job, run: None), Settings()),
    ):
        began = time.perf_counter()
        result = replay(trace, settings)
        seconds = time.perf_counter() - began
        used, big, small = results[name] = _summary(trace, result, span)
        yield Figure(f"{name}: utilisation", used, "%")
        yield Figure(f"{name}: p95 wait of jobs of {BIG} GPUs or more", big, "h")
        yield Figure(f"{name}: p95 wait of smaller jobs", small, "h")
        yield Figure(f"{name}: replay", seconds, "s", at_most=60)
        if trace is exact and settings == Settings():
            promised = [each for each in result.outcomes if each.first_estimate is not None]
            late = sum((each.started or 0) > (each.first_estimate or 0) for each in promised)
            yield Figure("pods of holders", len(promised))
            yield Figure("of those, started later than first estimated", late, at_most=0)
    (free_for_all, starved, _), (used, waited, _) = results["no holds"], results["holds, exact run times"]
    yield Figure("p95 wait of big jobs, holds over no holds", waited / starved, at_most=round(1 / 3, 3))
    yield Figure("utilisation lost to holds", free_for_all - used, "points", at_most=3)
