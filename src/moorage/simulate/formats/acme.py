"""The Acme traces of the clusters Seren and Kalos."""

from collections.abc import Iterator

from moorage.simulate.csv_file import CsvFile, Layout
from moorage.simulate.formats.history import MOST_NODES, JobRun, split_over
from moorage.simulate.trace import MAX_GPUS

# `queue` is the wait in seconds, and Kalos's `duration` includes that wait, so neither is read.
LAYOUT = Layout(
    ("job_id", "node_num", "gpu_num", "cpu_num", "submit_time", "start_time", "end_time"),
    ("type", "mem_per_pod_GB"),
    may_be_empty=("start_time", "end_time"),
)


def read(file: CsvFile) -> Iterator[JobRun]:
    for row in file.rows():
        nodes = row.integer("node_num", maximum=MOST_NODES) or 1
        cpu_milli, memory_mib = row.scaled("cpu_num", 1000), nodes * row.scaled("mem_per_pod_GB", 1024)
        yield JobRun(
            (row.text("job_id") or "").removesuffix(".0"),  # as pandas may save Seren's numbers
            split_over(nodes, cpu_milli, memory_mib, row.integer("gpu_num", maximum=MAX_GPUS) or 0),
            row.queue("type"),
            row.time("submit_time"),
            row.time("start_time"),
            row.time("end_time"),
        )
