"""The queues and settings of the random cluster."""

from fractions import Fraction

from msgspec.structs import replace

from moorage.model.gpus import GPU
from moorage.model.groups import Dialect
from moorage.model.queues import Queue
from moorage.model.settings import Policy, Settings, Window
from moorage.objects import keys
from moorage.resources import Resources
from tests.support.world.gpu_models import with_random_models

LIMITS = {"team": 12, "left": 8}
KAI_QUOTA = 3  # GPUs for the pods of the queue `kai` that are not preemptible
MIN_RUNTIME = 100.0
TIME_SHARED = "night"
LEAVES = ["left", "right", "alone", "kai", "default"]

_NOT_GPUS = frozenset({"cpu", "pods", keys.VOLCANO_GPU_MEMORY, keys.VOLCANO_GPU_NUMBER})
_QUEUES = [
    Queue("team", Dialect.VOLCANO, limit=Resources({GPU: LIMITS["team"]})),
    Queue("left", Dialect.VOLCANO, "team", Resources({GPU: 2}), limit=Resources({GPU: LIMITS["left"]})),
    Queue("right", Dialect.VOLCANO, "team", weight=Fraction(2)),
    Queue("alone", Dialect.VOLCANO, guarantee=Resources({GPU: 2})),
    Queue("kai", Dialect.KAI, quota=Resources({GPU: KAI_QUOTA}), unlimited_quota=_NOT_GPUS),
]


def add_queues(store):
    """Only top queues state a minimum run time, which then holds against every other queue."""
    for queue in _QUEUES:
        protected = queue.parent is None and store.uses("protections", 0.5)
        runtime = MIN_RUNTIME if protected else None
        queue = with_random_models(store, queue)
        store.put(replace(queue, preempt_min_runtime=runtime, reclaim_min_runtime=runtime))


def min_runtime_of(store, task):
    queue = store.objects.get((Queue, store.job_of(task).queue))
    top = store.objects.get((Queue, queue.parent), queue) if queue else None
    return (top and top.preempt_min_runtime) or 0


def random_settings(store):
    """A history starts at 00:16, so the time-shared nodes close early in it. One window opens again."""
    pick = store.chance.choice
    window = pick([Window(0, 19), Window(23, 18)])
    settings = Settings(hold_after=120, max_held=pick([0.1, 1]), revocable_zones={TIME_SHARED: window})
    if "moves" not in store.features:
        return settings
    # Spreading scatters the free room, and with no past usage a job does not wait before it moves others.
    return replace(
        settings,
        max_moves_per_hour=pick([1, 2, 6]),
        policy=pick([settings.policy, Policy.SPREAD, Policy.SPREAD]),
        usage_half_life=pick([0, settings.usage_half_life]),
    )
