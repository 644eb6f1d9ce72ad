"""Turns the runs that a job history lists into the pods of a trace, by the same rules for every format."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from moorage.errors import InputError
from moorage.model.format import counted
from moorage.model.queues import DEFAULT_QUEUE, ROOT_QUEUE
from moorage.simulate.trace import MAX_PODS, MILLI_PER_GPU, ActualRun, TracePod

MOST_NODES = 100_000  # of one job
_CLOCK_CHANGE = 3600.0  # times with no zone go back by so much when daylight saving time ends


class PodSize(NamedTuple):
    cpu_milli: int
    memory_mib: int
    num_gpu: int
    gpu_milli: int = MILLI_PER_GPU


@dataclass(slots=True)
class JobRun:
    """One run of a job. Times are seconds on the history's own clock."""

    name: str
    pods: Sequence[PodSize]  # several are a gang
    queue: str | None
    submitted: float | None  # None: when it started
    start: float | None  # None: it never started
    end: float | None  # None: it was still running when the history was taken
    evicted: bool = False  # by its scheduler, so that the next run of the same name does the work again
    time_limit: float | None = None
    models: tuple[str, ...] = ()
    group: str | None = None  # a gang that other jobs are in too
    min_member: int | None = None
    priority: int = 0
    preemptible: bool | None = None


def split_over(nodes: int, cpu_milli: int, memory_mib: int, gpus: int) -> list[PodSize]:
    """Divide a job's totals into one pod for each node. The first pods get the GPUs that are left over."""
    each, left = divmod(gpus, nodes)
    cpu, memory = cpu_milli // nodes, memory_mib // nodes
    return [PodSize(cpu, memory, each + 1)] * left + [PodSize(cpu, memory, each)] * (nodes - left)


def pods_of(runs: Iterable[JobRun], source: str) -> tuple[list[TracePod], list[str]]:
    """Return the pods in order of arrival, on a clock that starts with the first of them, and warnings."""
    listed = list(runs)
    if not listed:
        raise InputError(f"{source}: there is no job in it")
    last = max(time or 0.0 for run in listed for time in (run.submitted, run.start, run.end))
    unstarted, backwards, timed = [], [], []
    for run in listed:
        if run.start is None:
            unstarted.append(run.name)
        elif run.end is not None and run.end < run.start - _CLOCK_CHANGE:
            backwards.append(run.name)
        else:
            arrival = run.start if run.submitted is None else min(run.submitted, run.start)
            end = last if run.end is None else max(run.end, run.start)
            timed.append(_Timed(arrival, run.start, end, run))
    if sum(len(each.run.pods) for each in timed) > MAX_PODS:
        raise InputError(f"{source}: more than the limit of {MAX_PODS:,} pods")
    warnings = [
        f"{source}: left out {counted(len(names), 'job')} that {cause}, such as {names[0]!r}"
        for names, cause in (
            (unstarted, "never started, for lack of a run time"),
            (backwards, "ended before the start"),
        )
        if names
    ]
    return _pods(_jobs(timed)), warnings


class _Timed(NamedTuple):
    arrival: float
    start: float
    end: float
    run: JobRun


def _jobs(timed: list[_Timed]) -> list[list[_Timed]]:
    """Join each evicted run to the next of its name. Any other run is a job of its own, as is a retry."""
    jobs: list[list[_Timed]] = []
    evicted: dict[str, list[_Timed]] = {}
    for each in sorted(timed, key=lambda each: (each.start, each.end, each.run.name)):
        if (job := evicted.pop(each.run.name, None)) is None:
            jobs.append(job := [])
        job.append(each)
        if each.run.evicted:
            evicted[each.run.name] = job
    return sorted(jobs, key=lambda job: job[0].arrival)


def _pods(jobs: list[list[_Timed]]) -> list[TracePod]:
    zero = jobs[0][0].arrival if jobs else 0.0
    sizes: Counter[str | None] = Counter()
    for job in jobs:
        sizes[job[0].run.group] += len(job[0].run.pods)
    seen: Counter[str] = Counter()
    leaders: dict[str, JobRun] = {}  # a gang has the queue and the minimum of its first job
    pods = []
    for job in jobs:
        run, arrival, duration = job[0].run, job[0].arrival - zero, job[-1].end - job[-1].start
        seen[run.name] += 1
        name = run.name if seen[run.name] == 1 else f"{run.name}#{seen[run.name]}"
        leader = leaders.setdefault(run.group, run) if run.group else run
        actual = tuple(ActualRun(each.start - zero, each.end - zero, each.run.evicted) for each in job)
        is_gang = len(run.pods) > 1
        pods += [
            TracePod(
                f"{name}/{index}" if is_gang else name,
                *size,
                run.models,
                arrival,
                duration,
                run.time_limit,
                run.group or (name if is_gang else None),
                leader.min_member and min(leader.min_member, sizes[run.group]),
                _queue(leader.queue),
                run.priority,
                run.preemptible,
                actual,
            )
            for index, size in enumerate(run.pods)
        ]
    return pods


def _queue(name: str | None) -> str:
    """Slurm has an account `root`, but Moorage's queue of that name is the parent of all and runs nothing."""
    return "root-jobs" if name == ROOT_QUEUE else name or DEFAULT_QUEUE
