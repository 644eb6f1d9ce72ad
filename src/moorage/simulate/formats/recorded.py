"""The pods that `moorage record` writes: one row for each run."""

from collections.abc import Iterable, Iterator

from moorage.model.format import format_time
from moorage.model.recording import RecordedRun
from moorage.model.replay import RunOutcome
from moorage.simulate.csv_file import CsvFile, Layout, csv_text
from moorage.simulate.formats.history import JobRun, PodSize
from moorage.simulate.trace import MAX_GPUS, MILLI_PER_GPU

_TIMES = ("submit_time", "start_time", "end_time")
LAYOUT = Layout(
    ("pod", *_TIMES, "outcome", "cpu_milli", "memory_mib", "num_gpu"),
    (
        *("gpu_milli", "gpu_spec", "namespace", "queue", "group", "min_member"),
        *("priority", "preemptible", "expected_runtime"),
    ),
    may_be_empty=("start_time", "end_time"),
)
HEADER = csv_text([(*LAYOUT.required, *LAYOUT.optional)])
_UNSTARTED = "pending"
_OUTCOMES = (*RunOutcome, _UNSTARTED)


def rows_text(runs: Iterable[RecordedRun]) -> str:
    return csv_text(
        (
            run.pod,
            *(None if time is None else format_time(time) for time in (run.submitted, run.start, run.end)),
            _UNSTARTED if run.start is None else run.outcome.value,
            *(run.cpu_milli, run.memory_mib, run.num_gpu, run.gpu_milli, "|".join(run.models)),
            *(run.namespace, run.queue, run.group, run.min_member, run.priority),
            None if run.preemptible is None else str(run.preemptible).lower(),
            run.expected_runtime,
        )
        for run in runs
    )


def read(file: CsvFile) -> Iterator[JobRun]:
    for row in file.rows():
        if (outcome := (row.text("outcome") or "").lower()) not in _OUTCOMES:
            raise row.error("outcome", f"{outcome[:40]!r} is not one of {', '.join(_OUTCOMES)}")
        num_gpu = row.integer("num_gpu", maximum=MAX_GPUS) or 0
        gpu_milli = row.integer("gpu_milli", 1 if num_gpu else 0, MILLI_PER_GPU) or MILLI_PER_GPU
        yield JobRun(
            row.text("pod") or "",
            [PodSize(row.integer("cpu_milli") or 0, row.integer("memory_mib") or 0, num_gpu, gpu_milli)],
            row.queue("queue"),
            row.time("submit_time"),
            row.time("start_time"),
            row.time("end_time"),
            outcome == RunOutcome.EVICTED,
            row.seconds("expected_runtime") or None,
            row.names("gpu_spec"),
            row.name("group"),
            row.integer("min_member") or None,
            row.integer("priority", -(2**31), 2**31 - 1) or 0,
            row.boolean("preemptible"),
        )
