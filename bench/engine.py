"""The engine alone: pods placed in a second, from the events that bring them to the decisions."""

import gc
import random
import time
from collections.abc import Iterator, Sequence
from statistics import median

from bench.figures import Figure, Options
from bench.support.baseline import COMMIT, baseline
from bench.support.device_cluster import claims_and_tasks, nodes_and_slices
from moorage.engine.engine import Engine
from moorage.engine.warmup import warm_up
from moorage.gc_tuning import collect_seldom
from moorage.model.decisions import Start
from moorage.model.dra import ResourceClaim
from moorage.model.events import Gone
from moorage.model.settings import Settings
from moorage.model.tasks import Task
from moorage.simulate.trace import TraceNode, TracePod

# Cores, GiB, GPUs and model, and how many of every ten nodes are of that type.
NODE_TYPES = (
    *[(128, 1024, 8, "H100")] * 4,
    *[(96, 768, 8, "A100")] * 3,
    (64, 512, 4, "L40S"),
    (48, 256, 2, "L4"),
    (64, 256, 0, ""),
)
# Forty shapes: GPUs and thousandths of each, by cores for each GPU, by the models allowed.
SIZES = ((0, 1000), (1, 250), (1, 500), (1, 1000), (2, 1000))
SHAPES = [
    TracePod("", cores * max(gpus, 1) * milli, cores * max(gpus, 1) * milli * 4, gpus, milli, models)
    for gpus, milli in SIZES
    for cores in (4, 6, 8, 10)
    for models in ((), ("A100", "H100"))
]


def measure(options: Options) -> Iterator[Figure]:
    warm_up()
    collect_seldom()  # as every command does
    nodes = round(5_000 * options.scale)
    alike = rate(nodes, 2 * nodes)
    yield Figure(f"{nodes:,} nodes, empty", alike, "placements/s", at_least=20_000)
    yield from _against_baseline(nodes)
    different = rate(nodes, 2 * nodes, different=True)
    yield Figure(f"{nodes:,} nodes, empty, every pod different", different, "placements/s", at_least=2_000)
    crowded = rate(nodes, nodes // 2, 0.85, different=True)
    yield Figure(f"{nodes:,} nodes, 85% full, every pod different", crowded, "placements/s", at_least=2_000)
    first, later = claim_rates(nodes, 2 * nodes)
    name = f"{nodes:,} nodes of 8 devices, claims from 4 templates"
    yield Figure(f"{name}, first round", first, "placements/s", at_least=5_000)
    yield Figure(f"{name}, later rounds", later, "placements/s", at_least=5_000)
    name = f"{10 * nodes:,} nodes and {20 * nodes:,} pods"
    yield Figure(name, rate(10 * nodes, 20 * nodes, rounds=1), "placements/s", at_least=round(alike / 3))
    yield Figure(
        f"{10 * nodes:,} nodes and {2 * nodes:,} pods, every one different",
        rate(10 * nodes, 2 * nodes, different=True, rounds=1),
        "placements/s",
        at_least=round(2_000 / 3),
    )


def _against_baseline(nodes: int) -> Iterator[Figure]:
    """The baseline and this tree take turns, because a virtual machine's speed changes within seconds."""
    code = (
        "from bench import engine; engine.warm_up(); engine.collect_seldom(); "
        f"print(engine.rate({nodes}, {nodes // 2}, 0.85))"
    )
    with baseline() as run:
        turns = [(rate(nodes, nodes // 2, 0.85), float(run(code))) for _ in range(3)]
    ours, theirs = map(median, zip(*turns, strict=True))
    name = f"{nodes:,} nodes, 85% full"
    yield Figure(name, ours, "placements/s", at_least=20_000)
    yield Figure(f"{name}, commit {COMMIT}", theirs, "placements/s")
    yield Figure(f"{name}, over that commit", ours / theirs, "x", at_least=2)


def rate(nodes: int, pods: int, full: float = 0.0, different: bool = False, rounds: int = 3) -> float:
    """Placements a second, as the median of `rounds` rounds. A round's pods are deleted before the next."""
    rng = random.Random(0)
    engine = cluster(nodes, full, rng, different)
    return median(
        timed_round(engine, make_tasks(f"new-{number}", pods, rng, different)) for number in range(rounds)
    )


def claim_rates(nodes: int, pods: int) -> tuple[float, float]:
    """The rate of a first round, which matches the templates against every device, and of later ones."""
    rng, engine, rates = random.Random(0), Engine(Settings()), []
    engine.step(nodes_and_slices(nodes), 0.0)
    for number in range(4):
        claims, tasks = claims_and_tasks(f"new-{number}", pods, rng)
        rates.append(timed_round(engine, tasks, claims))
    return rates[0], median(rates[1:])


def timed_round(engine: Engine, tasks: list[Task], claims: Sequence[ResourceClaim] = ()) -> float:
    """Counts CPU time, so that the figure holds on a busy machine too."""
    gc.collect()
    began = time.process_time()
    decisions = engine.step([*claims, *tasks], 1.0)
    seconds = time.process_time() - began
    placed = sum(len(decision.placements) for decision in decisions if isinstance(decision, Start))
    assert placed == len(tasks), f"only {placed} of {len(tasks)} pods were placed"
    engine.step([Gone(type(each), each.key) for each in (*tasks, *claims)], 1.0)
    return placed / seconds


def cluster(nodes: int, full: float, rng: random.Random, different: bool) -> Engine:
    """An engine with `full` of its GPUs in use. It is filled, then random pods end, to scatter free GPUs."""
    engine = Engine(Settings())
    types = (NODE_TYPES[number % len(NODE_TYPES)] for number in range(nodes))
    specs = [
        TraceNode(f"node-{number}", cores * 1000, memory * 1024, gpus, model)
        for number, (cores, memory, gpus, model) in enumerate(types)
    ]
    engine.step([spec.as_node() for spec in specs], 0.0)
    if full:
        tasks = make_tasks("old", 9 * nodes, rng, different)
        placed = {
            placement.task.key
            for decision in engine.step(tasks, 0.0)
            if isinstance(decision, Start)
            for placement in decision.placements
        }
        engine.step([Gone(Task, task.key) for task in tasks if task.key not in placed], 0.0)
        totals = engine.gpu_totals()
        departures = round(len(placed) * (1 - full * totals.total / (totals.total - totals.free)))
        engine.step([Gone(Task, key) for key in rng.sample(sorted(placed), departures)], 0.0)
    return engine


def make_tasks(prefix: str, count: int, rng: random.Random, different: bool) -> list[Task]:
    tasks = []
    for number in range(count):
        pod = rng.choice(SHAPES)
        cpu, memory = pod.cpu_milli, pod.memory_mib
        if different:
            cpu, memory = cpu + number % 499, memory + number // 499
        requirements = TracePod("", cpu, memory, pod.num_gpu, pod.gpu_milli, pod.models).requirements
        tasks.append(
            Task(
                f"bench/{prefix}-{number}", f"{prefix}-{number}", "bench", requirements, float(number - count)
            )
        )
    return tasks
