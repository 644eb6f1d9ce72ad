"""Simulates a cluster around the engine: pods arrive, run where they are placed, and end or are evicted."""

import heapq
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.model.decisions import Decision, Evict, Placement, Start
from moorage.model.events import Event, Gone
from moorage.model.groups import Dialect, Group
from moorage.model.queues import Queue
from moorage.model.reasons import ObjectWarning
from moorage.model.replay import Outcome, Replay, Run, RunOutcome
from moorage.model.settings import Settings
from moorage.model.tasks import Lifecycle, Phase, Task
from moorage.simulate.cards import SimulatedCards
from moorage.simulate.summary import Measurement, summarise
from moorage.simulate.trace import MILLI_PER_GPU, Trace, TracePod

Progress = Callable[[int], None]
_NAMESPACE = "trace"
_MOST_TIMERS = 1000  # in a row once no pod is left to arrive; see `_serve_timers`


def replay(
    trace: Trace,
    settings: Settings,
    *,
    departures: bool = True,
    until: float | None = None,
    idle_until: float = 0.0,
    progress: Progress = lambda arrived: None,
) -> Replay:
    """Replay a trace and summarise it. `progress` is called with the number of pods that have arrived.

    `until` is a time at which a replay with departures stops. If it has none, and its last event comes
    before `idle_until`, the pods that never end run on to that time.
    """
    if departures:
        cluster = _SimulatedCluster(trace, settings)
        cluster.play_over_time(math.inf if until is None else until, progress)
        cluster.idle(idle_until)
    else:
        no_evictions = replace(settings, preempt=False, reclaim=False, holds=False, max_moves_per_hour=0)
        cluster = _SimulatedCluster(trace, no_evictions)
        cluster.fill(progress)
    outcomes = cluster.close()
    return summarise(trace, settings.policy, departures, until, outcomes, cluster.runs, cluster.samples)


def queue_warnings(trace: Trace, settings: Settings) -> list[ObjectWarning]:
    """Return the warnings about the trace's queues on its nodes, such as for a GPU model that none has."""
    engine = Engine(settings)
    engine.step([*(node.as_node() for node in trace.nodes), *trace.queues], 0.0, limit=0)
    return engine.cluster.queues.warnings()


@dataclass(eq=False, slots=True)
class _Pod:
    """A pod that has arrived."""

    spec: TracePod
    task: Task
    outcome: Outcome
    running_since: float | None = None


class _SimulatedCluster:
    def __init__(self, trace: Trace, settings: Settings) -> None:
        self.samples: list[Measurement] = []
        self.runs: list[Run] = []
        self._trace = trace
        self._engine = Engine(settings)
        self._cards = SimulatedCards(trace.nodes)
        self._capacity = max(trace.gpus * MILLI_PER_GPU, 1)
        self._now = 0.0
        self._requested_milli = self._waiting = 0
        self._pods: dict[str, _Pod] = {}
        self._ends: list[tuple[float, str, str]] = []  # a heap of time, key and UID
        self._gang_pods: dict[str, list[_Pod]] = {}  # those that have arrived and were not refused
        self._unfinished = Counter(pod.group for pod in trace.pods if pod.group)
        stated = {pod.group: pod.min_member for pod in trace.pods if pod.group and pod.min_member}
        self._minimums = {**self._unfinished, **stated}
        defined = {queue.key for queue in trace.queues}
        implied = sorted({pod.queue for pod in trace.pods} - defined)
        self._events: list[Event] = [node.as_node() for node in trace.nodes]
        self._events += (replace(queue, namespaces=None) for queue in trace.queues)
        self._events += (Queue(name, Dialect.VOLCANO) for name in implied)

    def fill(self, progress: Progress) -> None:
        """Submit pods one at a time, with no departures. A gang's pods wait until its minimum has arrived."""
        for count, spec in enumerate(self._trace.pods, 1):
            pod = self._arrive(spec)
            self._decide()
            if pod.running_since is None and not spec.group:
                self._events.append(Gone(Task, pod.task.key))
            elif pod.running_since is None and spec.group:
                self._refuse_gang(spec.group)
            self._sample(self._requested_milli / self._capacity)
            progress(count)

    def play_over_time(self, until: float, progress: Progress) -> None:
        """Submit pods as they arrive, up to `until` or, if that is infinite, up to the last event."""
        arrivals = sorted(self._trace.pods, key=lambda pod: pod.arrival)[::-1]
        while True:
            bound = min(arrivals[-1].arrival if arrivals else math.inf, until)
            self._serve_timers(bound)
            if (now := min(self._next_end(), bound)) == until:
                break
            self._advance(now)
            while arrivals and arrivals[-1].arrival <= now:
                self._arrive(arrivals.pop())
            self._run_until_idle()
            self._sample(now)
            progress(len(self._pods))
        if until < math.inf:
            self._advance(until)
            self._sample(until)
        elif self.samples:
            self._now = self.samples[-1][0]  # the timers since then changed nothing

    def idle(self, until: float) -> None:
        if until > self._now:
            self._now = until
            self._sample(until)

    def close(self) -> list[Outcome]:
        """Count the runs that still go on up to now, and return each pod's outcome."""
        for pod in self._pods.values():
            if pod.running_since is not None:
                self._stop(pod, RunOutcome.RUNNING)
        return [pod.outcome for pod in self._pods.values()]

    def _serve_timers(self, bound: float) -> None:
        """Step the engine at each of its timers before `bound` and the next end of a pod, while pods wait.

        With no bound, timers might go on for ever, or keep evicting the pods that would end. Only so many
        of those are served.
        """
        left = _MOST_TIMERS
        while self._waiting and left:
            timer, next_end = self._engine.wake_at, self._next_end()
            if timer is None or not self._now < timer < min(next_end, bound):
                return
            self._now, stopped, waiting = timer, len(self.runs), self._waiting
            self._run_until_idle()
            evicted = len(self.runs) > stopped
            if evicted or self._waiting != waiting:
                self._sample(timer)
            if bound == math.inf and (evicted or next_end == math.inf):
                left -= 1

    def _next_end(self) -> float:
        while self._ends and self._pods[self._ends[0][1]].task.uid != self._ends[0][2]:
            heapq.heappop(self._ends)  # that run was evicted
        return self._ends[0][0] if self._ends else math.inf

    def _advance(self, now: float) -> None:
        """Move the clock on, and finish the pods that end then."""
        self._now = now
        while self._next_end() <= now:
            self._finish(self._pods[heapq.heappop(self._ends)[1]])

    def _arrive(self, spec: TracePod) -> _Pod:
        self._requested_milli += spec.thousandths
        self._waiting += 1
        task = Task(
            f"{_NAMESPACE}/{spec.name}",
            "0",
            _NAMESPACE,
            spec.requirements,
            self._now,
            priority=spec.priority,
            queue=spec.queue,
            group=spec.group and f"{_NAMESPACE}/{spec.group}",
            controller=spec.name,
            lifecycle=Lifecycle(spec.preemptible, spec.preemptible, run_time=spec.expected_runtime),
        )
        load = self._requested_milli / self._capacity
        outcome = Outcome(spec.name, spec.queue, spec.thousandths / MILLI_PER_GPU, self._now, load)
        pod = self._pods[task.key] = _Pod(spec, task, outcome)
        if spec.group and task.group:
            if spec.group not in self._gang_pods:
                group = Group(task.group, _NAMESPACE, Dialect.IMPLIED, created=self._now, queue=spec.queue)
                self._events.append(replace(group, min_member=self._minimums[spec.group]))
            self._gang_pods.setdefault(spec.group, []).append(pod)
        self._events.append(task)
        return pod

    def _refuse_gang(self, name: str) -> None:
        pods = self._gang_pods[name]
        if len(pods) >= self._minimums[name]:
            self._events += (Gone(Task, pod.task.key) for pod in pods if pod.running_since is None)
            self._gang_pods[name] = [pod for pod in pods if pod.running_since is not None]

    def _run_until_idle(self) -> None:
        """Step the engine until it decides nothing more, reporting each started pod as a cluster would."""
        while True:
            for placement in self._decide():
                self._run(placement)
            if not self._events:
                break
        self._record_estimates()

    def _record_estimates(self) -> None:
        for job, start in self._engine.held_from().items():
            pods = self._gang_pods.get(job.partition("/")[2]) or [self._pods[job]]
            if pods[0].outcome.first_estimate is None:
                for pod in pods:
                    pod.outcome = replace(pod.outcome, first_estimate=start)

    def _decide(self) -> list[Placement]:
        events, self._events = self._events, []
        return self._carry_out(self._engine.step(events, self._now))

    def _carry_out(self, decisions: list[Decision]) -> list[Placement]:
        placements: list[Placement] = []
        for decision in decisions:
            if isinstance(decision, Start):
                placements += decision.placements
                for placement in decision.placements:
                    self._start(placement)
            elif isinstance(decision, Evict):
                self._evict(self._pods[decision.task.key], is_move=decision.to is not None)
        return placements

    def _start(self, placement: Placement) -> None:
        pod = self._pods[placement.task.key]
        cards = self._cards.allocate(pod.spec, placement.node, placement.cards)
        started = self._now if pod.outcome.started is None else pod.outcome.started
        pod.outcome = replace(pod.outcome, started=started, node=placement.node, cards=cards)
        pod.running_since = self._now
        self._waiting -= 1

    def _run(self, placement: Placement) -> None:
        pod, now = self._pods[placement.task.key], self._now
        if (task := pod.task).uid != placement.task.uid:
            return  # evicted in the same step
        bound = replace(task, node=placement.node, cards=placement.cards)
        bound = replace(bound, promised_end=placement.promised_end, in_turn=placement.in_turn)
        self._events.append(replace(bound, phase=Phase.RUNNING, ready=True, scheduled=now, started=now))
        if pod.spec.duration is not None:
            heapq.heappush(self._ends, (now + pod.spec.duration, task.key, task.uid))

    def _finish(self, pod: _Pod) -> None:
        started = pod.running_since
        self._stop(pod, RunOutcome.FINISHED)
        pod.outcome = replace(pod.outcome, ended=self._now)
        name = pod.spec.group
        if not name:
            self._events.append(Gone(Task, pod.task.key))
            return
        # A pod that has succeeded still counts towards its gang's minimum.
        self._events.append(replace(pod.task, node=pod.outcome.node, phase=Phase.SUCCEEDED, started=started))
        self._unfinished[name] -= 1
        if not self._unfinished[name]:
            self._events += (Gone(Task, gang_pod.task.key) for gang_pod in self._gang_pods.pop(name))
            self._events.append(Gone(Group, f"{_NAMESPACE}/{name}"))

    def _evict(self, pod: _Pod, *, is_move: bool) -> None:
        """Stop a pod and recreate it at once, as its controller would. The work so far is lost."""
        lost, evictions = pod.outcome.lost_gpu_seconds + self._gpu_seconds_of(pod), pod.outcome.evictions + 1
        self._stop(pod, RunOutcome.EVICTED)
        if is_move:
            moved = pod.outcome.moved_gpu_seconds + lost - pod.outcome.lost_gpu_seconds
            pod.outcome = replace(pod.outcome, moves=pod.outcome.moves + 1, moved_gpu_seconds=moved)
        pod.outcome = replace(pod.outcome, lost_gpu_seconds=lost, evictions=evictions)
        pod.task = replace(pod.task, uid=str(evictions), created=self._now)
        self._events += (Gone(Task, pod.task.key), pod.task)
        self._waiting += 1

    def _stop(self, pod: _Pod, how: RunOutcome) -> None:
        outcome, start = pod.outcome, pod.running_since
        assert outcome.node is not None and start is not None
        self.runs.append(Run(outcome.name, outcome.queue, outcome.gpus, outcome.node, start, self._now, how))
        self._cards.deallocate(pod.spec, outcome.node, outcome.cards)
        pod.outcome = replace(outcome, gpu_seconds=outcome.gpu_seconds + self._gpu_seconds_of(pod))
        pod.running_since = None

    def _gpu_seconds_of(self, pod: _Pod) -> float:
        assert pod.running_since is not None
        return pod.outcome.gpus * (self._now - pod.running_since)

    def _sample(self, at: float) -> None:
        cards, capacity = self._cards, self._capacity
        self.samples.append((at, cards.allocated / capacity, cards.fragmented / capacity, self._waiting))
