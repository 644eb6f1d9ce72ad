"""The CPU time of replays in which queues ask for more than there is, so that they reclaim and hold room."""

import time
from collections.abc import Iterator

from bench.calendar import HOUR, MIXES, STARVING, World, workload
from bench.figures import Figure, Options
from moorage.engine.warmup import warm_up
from moorage.model.settings import Settings
from moorage.simulate.replay import replay

DAY = 24 * HOUR
SIZES = {size: weight for size, weight in MIXES[STARVING].items() if size <= 64}


def world(nodes: int, queues: int, load: float) -> World:
    """Return a cluster whose queues have equal quotas. Half the jobs are preemptible."""
    submits = {f"team-{number}": 1 for number in range(queues)}
    return World(SIZES, nodes, load=load, queues=submits, preemptible=0.5)


def _cpu(of: World, span: float) -> tuple[float, int, int]:
    """Return the seconds of CPU that the span takes to replay, and its numbers of pods and of jobs."""
    trace = workload(of, span)
    began = time.process_time()
    replay(trace, Settings(), until=span)
    jobs = {pod.group or pod.name for pod in trace.pods}
    return time.process_time() - began, len(trace.pods), len(jobs)


def _per_pod(of: World, span: float) -> float:
    seconds, pods, _ = _cpu(of, span)
    return 1000 * seconds / pods


def measure(options: Options) -> Iterator[Figure]:
    warm_up()
    span = 2 * DAY * options.scale
    calm, full = (_per_pod(world(50, 4, load), span) for load in (0.7, 1.1))
    yield Figure("a pod at 70% load", calm, "ms")
    yield Figure("a pod at 110% load", full, "ms")
    yield Figure("110% over 70%", full / calm, "times", at_most=8)
    longer = _per_pod(world(50, 4, 1.1), 10 * span)
    yield Figure("a pod among ten times the pods, over that", longer / full, "times", at_most=1)
    yield Figure(
        "a pod in ten times the queues, over that", _per_pod(world(50, 40, 1.1), span) / full, at_most=10
    )
    seconds, _, jobs = _cpu(world(250, 12, 1.05), 7 * DAY * options.scale)
    yield Figure(f"a week of {jobs:,} jobs at 105% load on 250 nodes", seconds, "s of CPU", at_most=60)
