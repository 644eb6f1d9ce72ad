"""Microsoft's Philly trace: its job log, which is JSON, and its list of machines."""

from collections.abc import Iterator

import msgspec

from moorage.errors import InputError
from moorage.simulate.csv_file import Layout, Row, parse_moment
from moorage.simulate.formats.history import JobRun, PodSize
from moorage.simulate.trace import AMPLE_CPU_MILLI, AMPLE_MEMORY_MIB, MAX_CARDS, TraceNode

MACHINES = Layout(("machineId", "number of GPUs"), ("single GPU mem",))
_QUEUE_FIELDS = ("vc", "user", "status")


class _Server(msgspec.Struct, gc=False):
    gpus: list[str]


class _Attempt(msgspec.Struct, gc=False):
    start_time: str | None
    detail: list[_Server] | None
    end_time: str | None = None


class _Job(msgspec.Struct, gc=False):
    jobid: str | int
    submitted_time: str | None
    attempts: list[_Attempt] | None
    vc: str | int | None = None
    user: str | int | None = None
    status: str | None = None


def machine(row: Row, name: str) -> TraceNode:
    gpus = row.integer("number of GPUs", maximum=MAX_CARDS) or 0
    return TraceNode(name, AMPLE_CPU_MILLI, AMPLE_MEMORY_MIB, gpus, row.name("single GPU mem") or "")


def read(data: bytes, source: str, queue_field: str | None) -> Iterator[JobRun]:
    """Read a list of jobs or, as `jq -c '.[]'` writes them, one job a line."""
    if (field := queue_field or "vc") not in _QUEUE_FIELDS:
        raise InputError(f"--queue-by: Philly's jobs have no {field!r}; use {', '.join(_QUEUE_FIELDS)}")
    try:
        is_list = data.lstrip().startswith(b"[")
        jobs = msgspec.json.decode(data, type=list[_Job]) if is_list else _decode_lines(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{source}: not Philly's cluster_job_log: {error}") from None
    for job in jobs:
        try:
            yield from _runs(job, str(getattr(job, field) or ""))
        except ValueError as error:
            raise InputError(f"{source}: job {job.jobid!r}: {error}") from None


_decode_lines = msgspec.json.Decoder(_Job).decode_lines


def _runs(job: _Job, queue: str) -> list[JobRun]:
    """The log does not say why an attempt ended, so each is a job, submitted when the one before ended."""
    runs, name, submitted, attempts = [], str(job.jobid), _time(job.submitted_time), job.attempts or []
    for attempt in attempts:
        start, end = _time(attempt.start_time), _time(attempt.end_time)
        pods = [PodSize(0, 0, len(server.gpus)) for server in attempt.detail or ()]
        if start is not None and pods and (end is not None or attempt is attempts[-1]):
            runs.append(JobRun(name, pods, queue, submitted, start, end))
        submitted = end or start or submitted
    return runs or [JobRun(name, [], queue, submitted, None, None)]


def _time(text: str | None) -> float | None:
    return parse_moment(text)[0] if text and text != "None" else None
