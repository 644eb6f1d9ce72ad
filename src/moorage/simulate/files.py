"""A trace's files: nodes and pods in, whatever their format, and placements and runs out."""

import re
from collections.abc import Iterable

from moorage.errors import InputError
from moorage.model.queues import DEFAULT_QUEUE
from moorage.model.replay import Outcome, Run
from moorage.objects.text.encoding import to_utf8
from moorage.simulate.csv_file import CsvFile, Layout, Row, csv_text
from moorage.simulate.formats import acme, alibaba, philly, recorded, slurm
from moorage.simulate.formats.history import pods_of
from moorage.simulate.trace import (
    MAX_CARDS,
    MAX_GPUS,
    MAX_PODS,
    MILLI_PER_GPU,
    ActualRun,
    TraceNode,
    TracePod,
)

_NODES = Layout(("sn", "cpu_milli", "memory_mib", "gpu"), ("model",))
_PODS = Layout(
    ("name", "cpu_milli", "memory_mib", "num_gpu"),
    (
        *("gpu_milli", "gpu_spec", "group", "min_member", "queue", "priority", "preemptible"),
        *("creation_time", "scheduled_time", "deletion_time", "expected_runtime"),
    ),
    advice="it needs name, cpu_milli, memory_mib, num_gpu, or one of the formats that --help lists",
)
_HISTORIES = (
    (recorded.LAYOUT, recorded.read),
    (slurm.LAYOUT, slurm.read),
    (acme.LAYOUT, acme.read),
    (alibaba.LAYOUT, alibaba.read),
)
_JSON = re.compile(rb'\s*(\[\s*[{\]]|\{\s*")')


def read_nodes(data: bytes, source: str) -> tuple[list[TraceNode], list[str]]:
    """Return the nodes, and warnings."""
    file = CsvFile(data, source, _NODES, philly.MACHINES)
    lines: dict[str, int] = {}
    node = _node if file.layout is _NODES else philly.machine
    nodes = [node(row, _unique(row, file.required[0], lines)) for row in file.rows()]
    if not nodes:
        raise InputError(f"{source}: there is no node below the header")
    return nodes, file.warnings


def read_pods(data: bytes, source: str, queue_column: str | None = None) -> tuple[list[TracePod], list[str]]:
    """Return the pods, and warnings. The file's header says which format it has."""
    if _JSON.match(data := to_utf8(data, source)):
        return pods_of(philly.read(data, source, queue_column), source)
    file = CsvFile(data, source, _PODS, *(layout for layout, _ in _HISTORIES), queue_column=queue_column)
    for layout, read in _HISTORIES:
        if file.layout is layout:
            pods, warnings = pods_of(read(file), source)
            return pods, file.warnings + warnings
    return _listed_pods(file), file.warnings


def nodes_csv(nodes: Iterable[TraceNode]) -> str:
    rows = ((node.name, node.cpu_milli, node.memory_mib, node.gpus, node.model) for node in nodes)
    return csv_text([(*_NODES.required, *_NODES.optional), *rows])


def placements_csv(outcomes: Iterable[Outcome]) -> str:
    rows = ((each.name, each.node, "|".join(map(str, each.cards))) for each in outcomes if each.node)
    return csv_text([("name", "node", "gpus"), *rows])


def runs_csv(runs: Iterable[Run]) -> str:
    rows = ((r.name, r.queue, r.node, _seconds(r.start), _seconds(r.end), r.outcome.value) for r in runs)
    return csv_text([("name", "queue", "node", "start", "end", "outcome"), *rows])


def _seconds(time: float) -> str:
    return str(round(time, 6)).removesuffix(".0")


def _node(row: Row, name: str) -> TraceNode:
    cpu_milli, memory_mib = row.integer("cpu_milli") or 0, row.integer("memory_mib") or 0
    gpus = row.integer("gpu", maximum=MAX_CARDS) or 0
    return TraceNode(name, cpu_milli, memory_mib, gpus, row.name("model") or "")


def _listed_pods(file: CsvFile) -> list[TracePod]:
    """Read Moorage's own list of pods, in the file's order."""
    pods: list[TracePod] = []
    lines: dict[str, int] = {}
    first_seen: dict[tuple[str, str], tuple[object, int]] = {}
    for row in file.rows():
        pods.append(pod := _pod(row, _unique(row, "name", lines)))
        if pod.group:
            values: dict[str, object] = {
                "min_member": pod.min_member,
                file.queue_column or "queue": pod.queue,
            }
            _check_group(row, pod.group, values, first_seen)
        if len(pods) > MAX_PODS:
            raise InputError(f"{file.source}:{row.line}: more than the limit of {MAX_PODS:,} pods")
    return pods


def _pod(row: Row, name: str) -> TracePod:
    num_gpu = row.integer("num_gpu", maximum=MAX_GPUS) or 0
    gpu_milli = row.integer("gpu_milli", 1 if num_gpu else 0, MILLI_PER_GPU) or MILLI_PER_GPU
    arrival, scheduled = row.seconds("creation_time") or 0.0, row.seconds("scheduled_time")
    return TracePod(
        name,
        row.integer("cpu_milli") or 0,
        row.integer("memory_mib") or 0,
        num_gpu,
        gpu_milli,
        row.names("gpu_spec"),
        arrival,
        _duration(row, arrival),
        row.seconds("expected_runtime") or None,
        row.name("group"),
        row.integer("min_member") or None,
        row.queue("queue") or DEFAULT_QUEUE,
        row.integer("priority", -(2**31), 2**31 - 1) or 0,
        row.boolean("preemptible"),
        () if scheduled is None else (ActualRun(scheduled, row.seconds("deletion_time")),),
    )


def _duration(row: Row, arrival: float) -> float | None:
    """Return the pod's run time, without the time that it was pending in the traced cluster."""
    scheduled, end = row.seconds("scheduled_time"), row.seconds("deletion_time")
    start, column = (arrival, "creation_time") if scheduled is None else (scheduled, "scheduled_time")
    if end is not None and end < start:
        message = f"{row.text('deletion_time')} is before its {column}, {row.text(column)}"
        raise row.error("deletion_time", message)
    return None if end is None else end - start


def _unique(row: Row, column: str, lines: dict[str, int]) -> str:
    name = row.text(column) or ""
    if lines.setdefault(name, row.line) != row.line:
        raise row.error(column, f"{name!r} is on line {lines[name]} too")
    return name


def _check_group(
    row: Row, group: str, values: dict[str, object], first_seen: dict[tuple[str, str], tuple[object, int]]
) -> None:
    for column, value in values.items():
        if value is not None:
            first, line = first_seen.setdefault((group, column), (value, row.line))
            if first != value:
                raise row.error(column, f"{value!r}, but line {line} has {first!r} for the group {group!r}")
