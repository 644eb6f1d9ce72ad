"""Alibaba's 2025 trace of inference pods."""

from collections.abc import Iterator

from moorage.simulate.csv_file import CsvFile, Layout
from moorage.simulate.formats.history import JobRun, PodSize
from moorage.simulate.trace import MAX_GPUS

_TIMES = ("creation_time", "scheduled_time", "deletion_time")
LAYOUT = Layout(
    ("instance_sn", "cpu_request", "gpu_request", "memory_request", *_TIMES),
    ("app_name",),
    may_be_empty=_TIMES,
)


def read(file: CsvFile) -> Iterator[JobRun]:
    for row in file.rows():
        created, scheduled, deleted = map(row.seconds, _TIMES)
        if created is None:  # before the trace began
            created, scheduled = 0.0, scheduled or 0.0
        gpus = row.integer("gpu_request", maximum=MAX_GPUS) or 0
        size = PodSize(row.scaled("cpu_request", 1000), row.scaled("memory_request", 1024), gpus)
        yield JobRun(
            row.text("instance_sn") or "", [size], row.queue("app_name"), created, scheduled, deleted
        )
