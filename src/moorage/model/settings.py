"""The scheduler's settings."""

from collections.abc import Mapping
from enum import StrEnum

from moorage.model.queues import DEFAULT_QUEUE
from moorage.model.value import Value


class Policy(StrEnum):
    DEFAULT = "default"
    BEST_FIT = "best-fit"
    FGD = "fgd"
    SPREAD = "spread"


class Borrowing(StrEnum):
    ANYONE = "anyone"
    PREEMPTIBLE = "preemptible"


class NumaScoring(StrEnum):
    LEAST_NUMA_NODES = "LeastNUMANodes"
    LEAST_ALLOCATED = "LeastAllocated"
    MOST_ALLOCATED = "MostAllocated"
    BALANCED_ALLOCATION = "BalancedAllocation"


class Window(Value, frozen=True):
    """A daily window in minutes after local midnight, inclusive. Crosses midnight if `opens >= closes`."""

    opens: int
    closes: int


class Settings(Value, frozen=True):
    policy: Policy = Policy.DEFAULT
    preemptible_by_default: bool = False
    borrowing: Borrowing = Borrowing.PREEMPTIBLE
    max_protection: float = 24 * 3600.0
    hold_after: float = 300.0
    max_held: float = 0.1
    usage_half_life: float = 168 * 3600.0  # 0 leaves past usage out
    max_moves_per_hour: int = 0  # pods
    coexist: bool = False
    ignored_resources: frozenset[str] = frozenset()
    numa_scoring: NumaScoring = NumaScoring.LEAST_NUMA_NODES
    time_zone: str = "UTC"
    revocable_zones: Mapping[str, Window] = {}
    zone_eviction_period: float = 60.0
    default_queue: str = DEFAULT_QUEUE
    exclusive_node_groups: bool = False  # a node group takes only the work of queues that name it
    preempt: bool = True
    reclaim: bool = True
    empty_closed_zones: bool = True
    holds: bool = True
    autoscaling: bool = True  # ask autoscalers for nodes, and keep them off held ones
    strict_order: bool = False  # a job that waits for room blocks the later jobs of its queue
