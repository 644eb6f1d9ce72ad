"""The output of Slurm's `sacct --parsable2`, with whichever columns it was asked for."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from moorage.errors import InputError
from moorage.simulate.csv_file import CsvFile, Layout, Row
from moorage.simulate.formats.history import MOST_NODES, JobRun, PodSize, split_over

_COLUMNS = (
    "JobID,Account,Partition,QOS,Submit,Eligible,Start,End,ElapsedRaw,Timelimit,ReqTRES,AllocTRES,State"
)
_ADVICE = f"run sacct -a -X -D -P -S START -E END -o {_COLUMNS}"
LAYOUT = Layout(
    ("JobID", "Submit", "Start"),
    (
        *("Eligible", "End", "Elapsed", "ElapsedRaw", "Timelimit", "TimelimitRaw", "State"),
        *("NNodes", "ReqTRES", "AllocTRES", "Account", "Partition"),
    ),
    may_be_empty=("Submit", "Start"),
    aliases={"JobIDRaw": "JobID"},
    advice=_ADVICE,
)

_DURATION = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,6}):(\d\d)(?:\.\d+)?", re.ASCII)
_NO_DURATION = frozenset({"", "unlimited", "partition_limit", "invalid", "unknown", "none"})
_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)", re.ASCII | re.IGNORECASE)
_GPU = "gres/gpu"


class _Tres(NamedTuple):
    """A job's totals."""

    nodes: int
    cpu_milli: int
    memory_mib: int
    gpus: int
    models: tuple[str, ...]


def read(file: CsvFile) -> Iterator[JobRun]:
    for choice in (("AllocTRES", "ReqTRES"), ("End", "Elapsed", "ElapsedRaw")):
        if file.columns.keys().isdisjoint(choice):
            raise InputError(f"{file.source}: the header has none of {', '.join(choice)}; {_ADVICE}")
    runs: dict[tuple[str, float | None, float | None], JobRun] = {}
    steps: dict[str, Row] = {}
    for row in file.rows():
        job, is_step, _ = (row.text("JobID") or "").partition(".")
        if is_step:
            steps.setdefault(job, row)  # it repeats its job's resources
        else:
            run = _run(row, job)
            runs[job, run.submitted, run.start] = run  # dumps of adjoining periods both list a job
    jobs = {job for job, _, _ in runs}
    if orphan := next((row for job, row in steps.items() if job not in jobs), None):
        raise orphan.error("JobID", f"{orphan.text('JobID')!r} is a step, and its job has no row")
    if runs and not any(run.pods[0].num_gpu for run in runs.values()):
        file.warnings.append(f"{file.source}: no job has {_GPU}; is that in Slurm's AccountingStorageTRES?")
    _separate_tries(runs.values())
    return iter(runs.values())


def _separate_tries(runs: Iterable[JobRun]) -> None:
    """Give each later try of a heterogeneous job a gang of its own, since a requeued job keeps its ID."""
    tries: Counter[str] = Counter()
    started = (run for run in runs if run.group and run.start is not None)
    for run in sorted(started, key=lambda run: run.start or 0.0):
        tries[run.name] += 1
        if tries[run.name] > 1:
            run.group = f"{run.group}#{tries[run.name]}"


def _run(row: Row, job: str) -> JobRun:
    start, end = row.time("Start"), row.time("End")
    elapsed = row.integer("ElapsedRaw") if row.has("ElapsedRaw") else _duration(row, "Elapsed")
    if start is not None and elapsed is not None:
        end = start + elapsed  # right across a change of the clocks, and known for a running job
    limit = _time_limit(row)
    if limit and start is not None and end is not None:
        limit = max(limit, end - start)  # Slurm takes some seconds to end a job at its limit
    requested, allocated = _tres(row, "ReqTRES"), _tres(row, "AllocTRES")
    pods = [PodSize(0, 0, 0)]
    if row.has("AllocTRES") and not allocated and not elapsed:
        start = None  # some versions give a job that was cancelled while it waited a start
    elif tres := allocated or requested:
        nodes = tres.nodes or row.integer("NNodes", maximum=MOST_NODES) or 1
        pods = split_over(nodes, tres.cpu_milli, tres.memory_mib, tres.gpus)
    elif start is not None:
        raise row.error("AllocTRES" if row.has("AllocTRES") else "ReqTRES", "a value is missing")
    whole, is_part, _ = job.partition("+")
    return JobRun(
        job,
        pods,
        row.queue("Account" if row.has("Account") else "Partition"),
        row.time("Eligible") or row.time("Submit"),  # the wait for a dependency is not the scheduler's
        start,
        end,
        evicted=(row.text("State") or "").upper().startswith("PREEMPTED"),
        time_limit=limit or None,
        models=requested.models if requested else (),
        group=f"{whole}+" if is_part else None,
    )


def _time_limit(row: Row) -> float | None:
    if row.has("Timelimit") or (row.text("TimelimitRaw") or "").lower() in _NO_DURATION:
        return _duration(row, "Timelimit")
    return 60.0 * (row.integer("TimelimitRaw") or 0)


def _duration(row: Row, column: str) -> float | None:
    text = row.name(column) or ""
    if text.lower() in _NO_DURATION:
        return None
    if not (found := _DURATION.fullmatch(text)):
        raise row.error(column, f"{text[:40]!r} is not a duration such as 1-12:00:00 or 30:00")
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)


def _tres(row: Row, column: str) -> _Tres | None:
    try:
        return _parse_tres(text) if (text := row.name(column)) else None
    except ValueError as error:
        raise row.error(column, str(error)) from None


@lru_cache(maxsize=4096)
def _parse_tres(text: str) -> _Tres:
    amounts: dict[str, float] = {}
    typed: dict[str, float] = {}
    for entry in text.split(","):
        name, is_pair, value = (part.strip() for part in entry.partition("="))
        kind, _, model = name.partition(":")
        if is_pair and (kind := kind.lower()) not in ("node", "cpu", "mem", _GPU):
            continue
        if not (found := _AMOUNT.fullmatch(value)):
            raise ValueError(f"{entry[:40]!r} is not an amount such as cpu=32 or mem=64G")
        power = " KMGTP".index(found[2].upper() or ("M" if kind == "mem" else " "))
        (typed if model else amounts)[model or kind] = float(found[1]) * 1024**power
    if (nodes := int(amounts.get("node", 0))) > MOST_NODES:
        raise ValueError(f"{nodes:,} nodes are more than the limit of {MOST_NODES:,}")
    gpus = amounts.get(_GPU, sum(typed.values()))  # the typed and the untyped entries are the same GPUs
    cpu_milli, memory_mib = int(amounts.get("cpu", 0) * 1000), int(amounts.get("mem", 0)) >> 20
    return _Tres(nodes, cpu_milli, memory_mib, int(gpus), tuple(sorted(typed)))
