"""A trace in memory, and the resampling behind `--inflate`."""

import random
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.model.gpus import GPU, MODEL_LABEL, CardSet, Share, SharingProtocol
from moorage.model.nodes import Node
from moorage.model.queues import DEFAULT_QUEUE, Queue
from moorage.model.requirements import NodeRequirements, PodRequirements
from moorage.model.selectors import Operator, Requirement, Selector
from moorage.model.value import Value
from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, MEMORY, PODS

MILLI_PER_GPU = 1000
MAX_PODS = 2_000_000
MAX_CARDS = 1024  # of one node
MAX_GPUS = 1_000_000  # in one row of a trace
AMPLE_CPU_MILLI, AMPLE_MEMORY_MIB = 100_000_000, 1 << 30  # for a node of which only the GPUs are known


class TraceNode(Value, frozen=True):
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str = ""

    def as_node(self) -> Node:
        allocatable = {**_nanos(self.cpu_milli, self.memory_mib), GPU: self.gpus * NANO}
        labels = {MODEL_LABEL: self.model} if self.model else {}
        cards = CardSet(SharingProtocol.KAI, GPU) if self.gpus else None
        return Node(self.name, Resources.from_nanos(allocatable), labels, cards=cards)


class ActualRun(Value, frozen=True):
    """One stay of a pod on a node in the cluster that was traced."""

    start: float
    end: float | None  # None: it never ended
    evicted: bool = False


class TracePod(Value, frozen=True):
    name: str
    cpu_milli: int
    memory_mib: int
    num_gpu: int
    gpu_milli: int = MILLI_PER_GPU  # of each card
    models: tuple[str, ...] = ()  # empty: any
    arrival: float = 0.0
    duration: float | None = None  # None: it never ends
    expected_runtime: float | None = None  # what the scheduler is told
    group: str | None = None
    min_member: int | None = None  # None: all the pods of its group
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    preemptible: bool | None = None  # None: as the settings say
    actual: tuple[ActualRun, ...] = ()  # the scheduler is never told

    @property
    def thousandths(self) -> int:
        return self.num_gpu * self.gpu_milli

    @property
    def requirements(self) -> PodRequirements:
        return _requirements(self.cpu_milli, self.memory_mib, self.num_gpu, self.gpu_milli, self.models)


class Trace(Value, frozen=True):
    nodes: Sequence[TraceNode]
    pods: Sequence[TracePod]
    queues: Sequence[Queue] = ()  # any other queue that a pod names gets the default weight

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)


def inflate(trace: Trace, ratio: float, seed: int) -> Trace:
    """Shuffle the jobs, then add copies or drop the last ones, to request `ratio` times the GPUs."""
    wanted = round(ratio * trace.gpus * MILLI_PER_GPU)
    asked_once = sum(pod.thousandths for pod in trace.pods)
    if not wanted or not asked_once:
        raise InputError("--inflate needs nodes that have GPUs and pods that ask for them")
    if len(trace.pods) * wanted // asked_once > MAX_PODS:
        raise InputError(f"--inflate {ratio:g} would make more than the limit of {MAX_PODS:,} pods")
    rng, jobs = random.Random(seed), _jobs(trace.pods)
    unused = rng.sample(jobs, len(jobs))
    taken = {name for pod in trace.pods for name in (pod.name, pod.group)}
    pods: list[TracePod] = []
    while wanted > 0:
        job = unused.pop() if unused else _copy(rng.choice(jobs), len(pods), taken)
        pods += (replace(pod, actual=()) for pod in job)  # this mix of jobs never ran
        wanted -= sum(pod.thousandths for pod in job)
    return replace(trace, pods=pods)


def _jobs(pods: Sequence[TracePod]) -> list[list[TracePod]]:
    jobs: dict[str | int, list[TracePod]] = {}
    for number, pod in enumerate(pods):
        jobs.setdefault(pod.group or number, []).append(pod)
    return list(jobs.values())


def _copy(job: list[TracePod], number: int, taken: set[str | None]) -> list[TracePod]:
    suffix = f"-copy-{number}"
    while any(name + suffix in taken for pod in job for name in (pod.name, pod.group) if name):
        suffix += "x"
    return [replace(pod, name=pod.name + suffix, group=pod.group and pod.group + suffix) for pod in job]


def _nanos(cpu_milli: int, memory_mib: int) -> dict[str, int]:
    return {CPU: cpu_milli * NANO // 1000, MEMORY: (memory_mib << 20) * NANO}


@lru_cache(maxsize=4096)
def _requirements(
    cpu_milli: int, memory_mib: int, num_gpu: int, gpu_milli: int, models: tuple[str, ...]
) -> PodRequirements:
    request, share = {**_nanos(cpu_milli, memory_mib), PODS: NANO}, None
    if num_gpu and gpu_milli < MILLI_PER_GPU:
        share = Share(SharingProtocol.KAI, Fraction(gpu_milli, MILLI_PER_GPU), devices=num_gpu)
    elif num_gpu:
        request[GPU] = num_gpu * NANO
    selector = Selector((Requirement(MODEL_LABEL, Operator.IN, models),) if models else ())
    return PodRequirements(Resources.from_nanos(request), share, NodeRequirements(selector))
