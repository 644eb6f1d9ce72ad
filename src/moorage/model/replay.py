"""The results of replaying a trace. Times are seconds on the trace's clock; cluster fractions are 0 to 1."""

from enum import StrEnum

from moorage.model.settings import Policy
from moorage.model.value import Value


class RunOutcome(StrEnum):
    FINISHED = "finished"
    EVICTED = "evicted"
    RUNNING = "running"  # when the replay ended


class Run(Value, frozen=True):
    """One stay of a pod on a node. A pod that is evicted starts over, in another run."""

    name: str
    queue: str
    gpus: float
    node: str
    start: float
    end: float
    outcome: RunOutcome


class Outcome(Value, frozen=True):
    """The result for one pod. A pod that was evicted and restarted shows its last node."""

    name: str
    queue: str
    gpus: float
    arrived: float
    load: float  # the GPUs requested by all pods up to this one, divided by the cluster's GPUs
    started: float | None = None  # the first start; None if the pod never started
    ended: float | None = None
    node: str | None = None
    cards: tuple[int, ...] = ()
    gpu_seconds: float = 0.0  # in all its runs
    lost_gpu_seconds: float = 0.0  # of those, in runs that were evicted
    evictions: int = 0
    first_estimate: float | None = None  # the start time estimated when its job first got a hold
    moves: int = 0  # of its evictions
    moved_gpu_seconds: float = 0.0  # of those lost, in runs that a move ended


class OutcomeTotals(Value, frozen=True):
    """Totals over a set of pods. Waits are None if no pod started, or if the replay ignores time."""

    pods: int
    refused: int  # never started, in a replay that ran to its end
    waiting: int  # had not started yet, in a replay that was stopped at a set time
    refused_early: int  # while less than 90% of the cluster's GPUs had been asked for
    median_wait: float | None
    p95_wait: float | None
    gpus: float  # of the pods that started
    gpu_hours: float
    lost_gpu_hours: float
    evictions: int
    moves: int  # of those evictions
    moved_gpu_hours: float  # of those lost, in runs that a move ended

    @property
    def useful_gpu_hours(self) -> float:
        """The GPU-hours of the runs that were not evicted."""
        return self.gpu_hours - self.lost_gpu_hours


class Sample(Value, frozen=True):
    """Averages over the interval of the replay that ends at `at`."""

    at: float  # a time; with no departures, the load
    allocation: float
    fragmentation: float
    waiting: float  # pods; with no departures, those refused so far
    wait: float | None  # of the pods that started in this interval
    useful: float  # the part of `allocation` that is in runs which were not evicted


class Replay(Value, frozen=True):
    """Allocation and fragmentation are averages over time or, with no departures, the final state."""

    policy: Policy | None  # None: no replay, but what happened in the traced cluster
    departures: bool
    until: float | None  # the time at which it was told to stop
    nodes: int
    gpus: int
    duration: float
    allocation: float
    peak_allocation: float
    fragmentation: float  # free GPU on nodes that have some GPU in use
    total: OutcomeTotals
    sizes: dict[str, OutcomeTotals]  # smallest first: "0", "<1", "1", "2" ... GPUs a pod
    queues: dict[str, OutcomeTotals]
    series: tuple[Sample, ...]
    outcomes: tuple[Outcome, ...]  # in order of arrival
    runs: tuple[Run, ...]  # in order of start
    config: str | None = None  # the file that its settings came from

    @property
    def useful(self) -> float:
        """The part of the cluster's GPU time that went to runs which were not evicted."""
        available = self.gpus * self.duration
        return self.total.useful_gpu_hours * 3600 / available if available else 0.0
