"""How the engine's CPU time grows with the number of bookings, on 1,000 nodes that run a job each."""

import statistics
import time
from collections.abc import Iterator
from random import Random

from bench.figures import Figure, Options
from bench.support.full_cluster import GPUS_PER_NODE, NOW, requirements
from moorage.engine.engine import Engine
from moorage.engine.warmup import warm_up
from moorage.model.events import Event
from moorage.model.gpus import GPU
from moorage.model.nodes import Node
from moorage.model.reservations import Reservation, ReservationPhase
from moorage.model.settings import Settings
from moorage.model.statuses import ReservationStatus
from moorage.model.tasks import Lifecycle, Phase, Task
from moorage.resources import Resources

NODES, ROUNDS = 1_000, 5
HOUR = 3600.0
PER_NAMESPACE = 50


def measure(options: Options) -> Iterator[Figure]:
    warm_up()
    few = max(round(50 * options.scale), 1)
    rounds = [(_book(few), _book(10 * few)) for _ in range(ROUNDS)]
    few_seconds, many_seconds = map(statistics.median, zip(*rounds, strict=True))
    yield Figure(f"{few} bookings", 1000 * few_seconds, "ms")
    yield Figure(f"{10 * few} bookings", 1000 * many_seconds, "ms")
    yield Figure(f"{10 * few} bookings over {few}", many_seconds / few_seconds, "x", at_most=10)


def _book(count: int) -> float:
    """Return the CPU time from the Reservations' events until all their statuses are known."""
    engine, random = Engine(Settings()), Random(0)
    engine.step(list(_cluster(random)), NOW)
    engine.changes(10 * NODES)
    bookings = [_booking(random, number) for number in range(count)]
    began = time.process_time()
    engine.step(bookings, NOW)
    statuses = []
    while engine.has_changes:
        statuses += engine.changes(NODES)
    seconds = time.process_time() - began
    phases = [each.phase for each in statuses if isinstance(each, ReservationStatus)]
    if phases != [ReservationPhase.AVAILABLE] * count:
        raise RuntimeError("not every booking was made")
    return seconds


def _cluster(random: Random) -> Iterator[Event]:
    room = Resources({"cpu": 96, "memory": "1Ti", GPU: GPUS_PER_NODE, "pods": 110})
    for number in range(NODES):
        yield Node(f"n{number}", room, {})
        yield Task(
            f"ml/p{number}",
            "",
            "ml",
            requirements(GPUS_PER_NODE),
            lifecycle=Lifecycle(run_time=random.uniform(0.5, 4) * HOUR),
            node=f"n{number}",
            phase=Phase.RUNNING,
            started=NOW,
        )


def _booking(random: Random, number: int) -> Reservation:
    """One to eight nodes for one to eight hours, at some time in the next week."""
    namespace, nodes = f"team-{number // PER_NAMESPACE}", random.randint(1, 8)
    key, start = f"{namespace}/b{number}", NOW + random.uniform(1, 168) * HOUR
    task = Task(f"{key}-t", f"{key}-t", namespace, requirements(GPUS_PER_NODE), role="t", group=key)
    end = start + random.uniform(1, 8) * HOUR
    return Reservation(
        key, namespace, "", (task,), nodes, NOW, replicas={"t": nodes}, start=start, expires=end
    )
