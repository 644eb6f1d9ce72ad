"""What `moorage record` sees of a live cluster. Times are Unix times."""

from moorage.model.queues import DEFAULT_QUEUE
from moorage.model.replay import RunOutcome
from moorage.model.value import Value


class RecordedNode(Value, frozen=True):
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str


class RecordedRun(Value, frozen=True):
    """One pod, from its creation to its end."""

    pod: str  # namespace/name; a pod that replaces an evicted one goes by the name of that
    namespace: str
    submitted: float
    start: float | None = None  # None: it was never bound
    end: float | None = None
    outcome: RunOutcome = RunOutcome.RUNNING
    cpu_milli: int = 0
    memory_mib: int = 0
    num_gpu: int = 0
    gpu_milli: int = 0  # of each card
    models: tuple[str, ...] = ()
    queue: str = DEFAULT_QUEUE
    group: str | None = None
    min_member: int | None = None
    priority: int = 0
    preemptible: bool | None = None
    expected_runtime: float | None = None
