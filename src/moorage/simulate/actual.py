"""What really happened to a trace's pods, added up in the same way as a replay."""

import math
from collections.abc import Iterator

from moorage.model.replay import Outcome, Replay, Run, RunOutcome
from moorage.simulate.summary import running_total, summarise
from moorage.simulate.trace import MILLI_PER_GPU, Trace, TracePod


def actual_history(trace: Trace, until: float | None = None, idle_until: float = 0.0) -> Replay:
    """Add up the pods' actual runs. The arguments are those of `replay`."""
    pods = sorted(
        (pod for pod in trace.pods if pod.arrival < (until or math.inf)), key=lambda pod: pod.arrival
    )
    ends = (run.start if run.end is None else run.end for pod in pods for run in pod.actual)
    end = until or max(idle_until, pods[-1].arrival, *ends)
    outcomes, runs = [], []
    changes: list[tuple[float, float, float, float]] = [(end, 0, 0, 0)]
    for pod in pods:
        own = list(_runs(pod, end, until is not None))
        lost = [run for run in own if run.outcome is RunOutcome.EVICTED]
        outcomes.append(
            Outcome(
                pod.name,
                pod.queue,
                pod.thousandths / MILLI_PER_GPU,
                pod.arrival,
                0.0,
                started=own[0].start if own else None,
                gpu_seconds=sum(run.gpus * (run.end - run.start) for run in own),
                lost_gpu_seconds=sum(run.gpus * (run.end - run.start) for run in lost),
                evictions=len(lost),
            )
        )
        runs += own
        part = pod.thousandths / max(trace.gpus * MILLI_PER_GPU, 1)
        changes.append((pod.arrival, 0, 0, 1))
        for number, run in enumerate(own, 1):
            waits_again = run.outcome is RunOutcome.EVICTED and number < len(pod.actual)
            changes += (run.start, part, 0, -1), (run.end, -part, 0, waits_again)
    return summarise(trace, None, True, until, outcomes, runs, running_total(changes))


def _runs(pod: TracePod, end: float, is_stopped: bool) -> Iterator[Run]:
    gpus = pod.thousandths / MILLI_PER_GPU
    for run in pod.actual:
        start = max(run.start, pod.arrival)
        if is_stopped and start >= end:
            return
        if run.end is None or run.end > end:
            yield Run(pod.name, pod.queue, gpus, "", start, end, RunOutcome.RUNNING)
        else:
            outcome = RunOutcome.EVICTED if run.evicted else RunOutcome.FINISHED
            yield Run(pod.name, pod.queue, gpus, "", start, max(run.end, start), outcome)
