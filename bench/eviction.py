"""Victim search against exhaustive search, and its speed on 5,000 full nodes with 200 queues.

Times are the engine's CPU time from the event to the decision, with no API server.
"""

import gc
import statistics
import time
from collections.abc import Iterator, Sequence
from random import Random

from msgspec.structs import replace

from bench.figures import Figure, Options
from bench.support.exhaustive import Score, ask_engine
from bench.support.full_cluster import (
    BORROWERS,
    DEPARTMENTS,
    LARGE,
    NOW,
    ONE_BLOCK,
    OWNER,
    QUEUES,
    full_cluster,
    job,
    requirements,
)
from bench.support.least_loss import least_loss, lost_seconds
from bench.support.puzzles import make_puzzle
from moorage.engine.engine import Engine
from moorage.engine.warmup import warm_up
from moorage.model.decisions import Decision, Evict, Nominate, Start
from moorage.model.events import Event, EvictionRefused, Gone
from moorage.model.groups import Group
from moorage.model.settings import Settings
from moorage.model.tasks import Task

SLICE = 64  # the limit of one step, so that events are handled between steps
ARRIVALS, BUSY_SECONDS = 50, 20.0
IDLE_SECONDS = 900.0


def measure(options: Options) -> Iterator[Figure]:
    warm_up()
    yield from _quality(round(2000 * options.scale))
    engine = Engine(Settings())
    cluster = full_cluster(round(5000 * options.scale))
    engine.step(cluster, NOW)
    gc.freeze()
    nodes = max(round(512 * options.scale) // 8, 1)
    yield from _searches(engine, 8 * nodes)
    yield from _against_floors(engine, cluster, nodes)
    yield from _backlog(engine, round(50_000 * options.scale))


def _quality(puzzles: int) -> Iterator[Figure]:
    score = Score()
    for seed in range(puzzles):
        answer = ask_engine(make_puzzle(seed))
        score.add(answer, answer.oracle.best())
    yield Figure("small random clusters where evictions can place the job", score.solvable)
    yield Figure("of those, missed", 100 * score.missed / score.solvable, "%", at_most=1)
    yield Figure("of those, with too high a top priority", 100 * score.higher_priority / score.solvable, "%")
    yield Figure("of those, with a costlier set than the best", 100 * score.costlier / score.solvable, "%")
    yield Figure("GPU time lost beyond the least", 100 * (score.lost / score.least - 1), "%", at_most=5)


def _searches(engine: Engine, gpus: int) -> Iterator[Figure]:
    for verb, queue in (("preempts", LARGE), ("reclaims", OWNER)):
        for name, size, each, network, rounds, most in (
            ("a 1-GPU pod", 1, 1, None, 11, 20),
            ("an 8-GPU pod", 1, 8, None, 11, 20),
            (f"a gang of {gpus // 8} x 8 GPUs", gpus // 8, 8, None, 3, 1000),
            (f"a gang of {gpus} x 1 GPU", gpus, 1, None, 3, 1000),
            (f"a gang of {gpus // 16} x 1 GPU in one block", gpus // 16, 1, ONE_BLOCK, 3, 1000),
        ):
            runs = [
                _evict_for(engine, job("new", size, requirements(each), queue, 100, network))
                for _ in range(rounds)
            ]
            yield Figure(f"{name} {verb}", 1000 * statistics.median(s for s, _ in runs), "ms", at_most=most)
            victims = runs[0][1]
            yield Figure(f"{name} {verb}, victims", len(victims), at_least=1)
            yield Figure(f"{name} {verb}, GPU time lost", lost_seconds(victims) / 3600, "GPU-hours")


def _against_floors(engine: Engine, cluster: Sequence[Event], nodes: int) -> Iterator[Figure]:
    """Compare a reclaim's victims with one for each GPU, and with those that lose the least GPU time."""
    _, victims = _evict_for(engine, job("new", nodes, requirements(8), OWNER, 100))
    top = max(task.priority for task in victims)
    candidates = [e for e in cluster if isinstance(e, Task) and e.queue in BORROWERS and e.priority <= top]
    seconds, count = least_loss(candidates, (each for each in cluster if isinstance(each, Group)), nodes)
    name = f"a gang of {nodes} x 8 GPUs reclaims"
    for what, ratio in (
        ("victims beyond one for each GPU", len(victims) / (8 * nodes)),
        ("victims beyond those of the least loss", len(victims) / count),
        ("GPU time lost beyond the least", lost_seconds(victims) / seconds),
    ):
        yield Figure(f"{name}, {what}", 100 * (ratio - 1), "%", at_most=3)


def _evict_for(engine: Engine, events: list[Event]) -> tuple[float, list[Task]]:
    """Return the search time and the victims. Then withdraw the job and undo its evictions."""
    seconds, decisions = _timed(engine, events, NOW, None)
    victims = [decision.task for decision in decisions if isinstance(decision, Evict)]
    if victims and sum(isinstance(each, Nominate) for each in decisions) != sum(
        isinstance(e, Task) for e in events
    ):
        raise RuntimeError("pods were evicted for a part of a job")
    withdrawn = [Gone(type(event), event.key) for event in events if isinstance(event, Task | Group)]
    engine.step([*withdrawn, *(EvictionRefused(task.key, task.uid, at_fault=False) for task in victims)], NOW)
    return seconds, victims


def _backlog(engine: Engine, pods: int) -> Iterator[Figure]:
    """Measure a backlog that cannot run, and the latency of CPU-only pods that arrive beside it.

    Each waiting pod outranks nobody in a queue at its share, or else is too large for any node. The
    owner's department has none, since they could reclaim the quota that the owner leaves unused.
    """
    random = Random(1)
    queues = [each for each in range(len(BORROWERS) + 2, QUEUES) if (each - int(OWNER[1:])) % DEPARTMENTS]
    kinds = [(requirements(gpus, cpus), 100 * (gpus > 8)) for gpus in (1, 2, 8, 16) for cpus in (4, 8)]
    waiting: list[Event] = []
    for number in range(pods):
        asks, priority = random.choice(kinds)
        waiting += job(f"w{number}", 1, asks, f"q{random.choice(queues)}", priority)
    seconds, decisions = _timed(engine, waiting, NOW, None)
    yield Figure(f"{pods:,} pods that cannot run, taken in and tried", seconds, "s")
    yield Figure("decisions for them", len(decisions), at_most=0)
    gc.collect(1)
    began = time.process_time()
    gc.collect()  # as if they had all come after the first sync, which is the worst case
    yield Figure("a full garbage collection", 1000 * (time.process_time() - began), "ms", at_most=100)
    gc.freeze()

    yield from _beside(engine, "beside them", NOW)
    held = NOW + 2 * Settings().hold_after
    yield Figure("each queue's hold is made", _idle(engine, NOW + BUSY_SECONDS, held), "s")
    yield from _beside(engine, "beside them and their holds", held)
    idle = _idle(engine, held + BUSY_SECONDS, held + BUSY_SECONDS + IDLE_SECONDS)
    yield Figure("idle beside them for 15 minutes", 100 * idle / IDLE_SECONDS, "% of a core", at_most=2)


def _beside(engine: Engine, name: str, start: float) -> Iterator[Figure]:
    """Time new pods that fit. Each makes the backlog retry, so later ones arrive during the retries."""
    waits = []
    for number in range(1, ARRIVALS + 1):
        now = start + number * BUSY_SECONDS / ARRIVALS
        seconds, bound = _start_one(engine, f"fits-{now}", now)
        waits.append(seconds)
        _timed(engine, [bound], now, None)
    yield Figure(f"a pod that fits {name}, median", 1000 * statistics.median(waits), "ms")
    yield Figure(f"a pod that fits {name}, worst", 1000 * max(waits), "ms", at_most=100)


def _idle(engine: Engine, now: float, end: float) -> float:
    """Return the CPU time spent with no events, stepping only on the engine's timers."""
    spent = 0.0
    while (wake := engine.wake_at) is not None and wake < end:
        now = max(wake, now + 0.001)
        spent += _timed(engine, [], now, None)[0]
    return spent


def _start_one(engine: Engine, name: str, now: float) -> tuple[float, Task]:
    events, spent = job(name, 1, requirements(0, 1), f"q{QUEUES - 1}", 0), 0.0
    while events or engine.busy:
        seconds, decisions = _timed(engine, events, now, SLICE)
        events, spent = [], spent + seconds
        for decision in decisions:
            if isinstance(decision, Start):
                return spent, replace(decision.placements[0].task, node=decision.placements[0].node)
    raise RuntimeError("a pod that fits was not placed")


def _timed(
    engine: Engine, events: Sequence[Event], now: float, limit: int | None
) -> tuple[float, list[Decision]]:
    began = time.process_time()
    decisions = engine.step(events, now, limit)
    return time.process_time() - began, decisions
