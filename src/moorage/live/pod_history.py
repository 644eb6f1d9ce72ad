"""Follows each pod from its creation to its end, for `moorage record`."""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.engine.status.gpu_use import gpus_in
from moorage.model.dra import ResourceClaim
from moorage.model.events import Event, Gone
from moorage.model.gpus import MODEL_LABEL
from moorage.model.groups import Group
from moorage.model.queues import DEFAULT_QUEUE
from moorage.model.recording import RecordedNode, RecordedRun
from moorage.model.replay import RunOutcome
from moorage.model.requirements import NodeRequirements
from moorage.model.selectors import Operator, Requirement
from moorage.model.settings import Settings
from moorage.model.tasks import Lifecycle, Phase, Task
from moorage.objects.keys import MADE_BY_US
from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, MEMORY

# No scheduler chose these disruptions, so a replay must not be credited with avoiding them.
_NOT_BY_A_SCHEDULER = frozenset(
    {"EvictionByEvictionAPI", "DeletionByTaintManager", "DeletionByPodGC", "TerminationByKubelet"}
)
_REPLACED_WITHIN = 3600.0
_MILLI = NANO // 1000


@dataclass(slots=True)
class _Pod:
    task: Task
    owner: Hashable  # what it has in common with a pod that would replace it
    run: RecordedRun
    gang: str | None = None  # the key of the group that counts it as a member
    is_settled: bool = False  # `run` has what counted at the bind, even once the group is gone
    is_priced: bool = False  # likewise for its GPUs, which may come from claims
    is_evicted: bool = False

    def run_until(self, end: float, outcome: RunOutcome) -> RecordedRun:
        end = max(end, self.run.start or self.run.submitted)
        return replace(self.run, end=end, outcome=RunOutcome.EVICTED if self.is_evicted else outcome)


class PodHistory:
    """Pods that exist at `began` count as created then. An engine that decides nothing prices their GPUs."""

    def __init__(self, began: float) -> None:
        self.informed_at = began  # when the watch of pods was last known to work
        self._began = began
        self._engine = Engine(Settings())
        self._pods: dict[str, _Pod] = {}
        self._finished: dict[str, str] = {}  # the UIDs of pods that have ended and still exist, by key
        self._gangs: dict[str, tuple[str, set[str]]] = {}  # by key: its name in the trace, and its pods
        self._unreplaced: dict[Hashable, deque[tuple[float, str]]] = {}  # evicted pods' times and names

    def observe(self, events: Sequence[Event], now: float) -> list[RecordedRun]:
        """Return the runs that these events end."""
        self._engine.step(events, now, limit=0)
        ended: list[RecordedRun] = []
        for event in events:
            if isinstance(event, Task):
                ended += self._put(event, now)
            elif isinstance(event, Group) and event.key in self._gangs:
                for key in list(self._gangs[event.key][1]):
                    self._describe(self._pods[key])
            elif isinstance(event, ResourceClaim) and (
                claim := self._engine.cluster.claims.claims.get(event.key)
            ):
                for key in self._pods.keys() & {user.task.key for user in claim.users}:
                    self._price(self._pods[key])
            elif isinstance(event, Gone) and event.kind is Task:
                self._finished.pop(event.key, None)
                if event.key in self._pods:
                    ended.append(self._end(event.key, now))
        return ended

    def unfinished(self) -> list[RecordedRun]:
        """Return the runs that still go on, and the pods that still wait."""
        for pod in self._pods.values():
            self._describe(pod)
        return [pod.run_until(self.informed_at, RunOutcome.RUNNING) for pod in self._pods.values()]

    def nodes(self) -> list[RecordedNode]:
        """Return the nodes, less what their DaemonSets and static pods take."""
        found = []
        for status in self._engine.nodes():
            node, daemons = status.node, [pod.task for pod in status.pods if pod.task.lifecycle.per_node]
            taken = _cpu_and_memory(Resources.total(task.requirements.request for task in daemons))
            cpu, memory = (
                max(a - b, 0) for a, b in zip(_cpu_and_memory(node.allocatable), taken, strict=True)
            )
            gpus = max(status.gpus, math.ceil(gpus_in(tuple(node.allocatable.nanos.items())) / NANO))
            found.append(RecordedNode(node.key, cpu, memory, gpus, node.labels.get(MODEL_LABEL, "")))
        return found

    def forget_unreplaced(self, now: float) -> None:
        """Stop expecting a replacement for the pods that were evicted long ago."""
        for owner, evicted in list(self._unreplaced.items()):
            while evicted and evicted[0][0] < now - _REPLACED_WITHIN:
                evicted.popleft()
            if not evicted:
                del self._unreplaced[owner]

    def _put(self, task: Task, now: float) -> list[RecordedRun]:
        if not _is_work(task) or self._finished.get(task.key) == task.uid:
            return []
        pod = self._pods.get(task.key)
        if pod is None and task.finished and (task.ended or task.created) < self._began:
            return []
        pod = pod or self._add(task)
        if task.node and pod.run.start is None:
            start = task.scheduled or task.started or (task.created if pod.task.node else now)
            pod.run = replace(pod.run, start=max(start, pod.run.submitted))
        pod.task = task
        self._describe(pod)
        is_stopping = task.deleted is not None or task.phase is Phase.FAILED
        if is_stopping and task.eviction and task.eviction not in _NOT_BY_A_SCHEDULER and not pod.is_evicted:
            pod.is_evicted = True
            self._unreplaced.setdefault(pod.owner, deque()).append((now, pod.run.pod))
        if not task.finished:
            return []
        self._finished[task.key] = task.uid
        return [self._end(task.key, now)]

    def _add(self, task: Task) -> _Pod:
        owner = task.controller or task.group or task.key, task.requirements.request
        evicted = self._unreplaced.get(owner)
        name = evicted.popleft()[1] if evicted else task.key
        run = RecordedRun(name, task.namespace, max(task.created, self._began))
        pod = self._pods[task.key] = _Pod(task, owner, run)
        return pod

    def _describe(self, pod: _Pod) -> None:
        """Fill in what the pod asks for. Its group and its claims may be seen later than the pod."""
        self._price(pod)
        if pod.is_settled:
            return
        task, asked = pod.task, pod.task.requirements
        group = job.group if (job := self._engine.jobs.gangs.get(task.group or "")) else None
        own, shared = task.lifecycle, group.lifecycle if group else Lifecycle()
        marks = (own.preemptible, shared.preemptible, shared.kai_preemptible, own.kai_preemptible)
        cpu_milli, memory_mib = _cpu_and_memory(asked.request)
        pod.run = replace(
            pod.run,
            cpu_milli=cpu_milli,
            memory_mib=memory_mib,
            models=_models(asked.node),
            queue=(group and group.queue) or task.queue or task.default_queue or DEFAULT_QUEUE,
            group=self._join_gang(pod),
            min_member=max(group.min_member, 1) if group else 1 if task.group else None,
            priority=task.priority if group is None or group.priority is None else group.priority,
            preemptible=False if own.critical else next((mark for mark in marks if mark is not None), None),
            expected_runtime=own.run_time or shared.run_time,
        )
        pod.is_settled = task.node is not None and (group is not None or task.group is None)

    def _price(self, pod: _Pod) -> None:
        if pod.is_priced:
            return
        task, share, claims = pod.task, pod.task.requirements.share, self._engine.cluster.claims.claims
        if gpus := self._engine.gpu_use(task).gpus:
            cards = share.devices if share else math.ceil(gpus / NANO)
            pod.run = replace(pod.run, num_gpu=cards, gpu_milli=min(max(gpus // cards // _MILLI, 1), 1000))
        keys = filter(None, (*task.claims, task.extended_claim))
        pod.is_priced = task.node is not None and all(
            key in claims and claims[key].allocation for key in keys
        )

    def _join_gang(self, pod: _Pod) -> str | None:
        """Return the gang's name in the trace. A group whose pods have all ended starts a new gang."""
        self._leave_gang(pod, unless=(key := pod.task.group))
        if key is None:
            return None
        name, members = self._gangs.setdefault(key, (f"{key}@{pod.run.submitted:.0f}", set()))
        members.add(pod.task.key)
        pod.gang = key
        return name

    def _leave_gang(self, pod: _Pod, unless: str | None = None) -> None:
        if pod.gang is not None and pod.gang != unless:
            members = self._gangs[pod.gang][1]
            members.discard(pod.task.key)
            if not members:
                del self._gangs[pod.gang]
            pod.gang = None

    def _end(self, key: str, now: float) -> RecordedRun:
        pod = self._pods.pop(key)
        self._describe(pod)
        self._leave_gang(pod)
        # With no time on the pod, it may have ended at any moment since the watch last worked.
        end = pod.task.ended or min(pod.task.deleted or self.informed_at, now)
        return pod.run_until(end, RunOutcome.FINISHED)


def _is_work(task: Task) -> bool:
    """False for DaemonSet and static pods, for holders, and for the stand-ins that autoscalers are shown."""
    return not (task.lifecycle.per_node or task.holds_card or MADE_BY_US.items() <= task.labels.items())


def _cpu_and_memory(resources: Resources) -> tuple[int, int]:
    """Return millicores and MiB."""
    return resources.nanos.get(CPU, 0) // _MILLI, resources.nanos.get(MEMORY, 0) // NANO >> 20


def _models(node: NodeRequirements) -> tuple[str, ...]:
    """Return the GPU models to which a node selector or each term of an affinity confines the pod."""

    def named(requirements: Sequence[Requirement]) -> tuple[str, ...]:
        return next((r.values for r in requirements if (r.key, r.operator) == (MODEL_LABEL, Operator.IN)), ())

    terms = [named(term.labels) for term in node.affinity or ()]
    allowed = {model for term in terms for model in term} if all(terms) else set()
    return named(node.selector.requirements) or tuple(sorted(allowed))
