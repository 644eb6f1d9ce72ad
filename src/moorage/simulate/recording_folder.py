"""The folder that `moorage record` writes: `pods.csv` and `nodes.csv`."""

import fcntl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import astuple

from moorage.errors import InputError
from moorage.model.recording import RecordedNode, RecordedRun
from moorage.simulate.files import nodes_csv, read_nodes
from moorage.simulate.formats.recorded import HEADER, rows_text
from moorage.simulate.trace import TraceNode

PODS_FILE, NODES_FILE = "pods.csv", "nodes.csv"


class RecordingFolder:
    def __init__(self, pods: BinaryIO, nodes: Path) -> None:
        self.written = 0
        self._pods, self._nodes = pods, nodes
        self._largest = _size(read_nodes(nodes.read_bytes(), str(nodes))[0] if nodes.exists() else ())

    def add_runs(self, runs: Sequence[RecordedRun]) -> None:
        if runs:
            self._pods.write(rows_text(runs).encode())
            self._pods.flush()
            self.written += len(runs)

    def offer_nodes(self, offered: Sequence[RecordedNode]) -> None:
        """Keep the cluster at its largest. All the nodes that an autoscaler ever added would be too many."""
        nodes = [TraceNode(*astuple(node)) for node in offered]
        if nodes and _size(nodes) >= self._largest:
            self._largest = _size(nodes)
            draft = self._nodes.with_name(f".{NODES_FILE}.new")
            draft.write_text(nodes_csv(nodes), "utf-8")
            draft.replace(self._nodes)


@contextmanager
def open_recording(folder: Path) -> Iterator[RecordingFolder]:
    """Start a recording in the folder, or add to the one that is there."""
    pods, nodes, header = folder / PODS_FILE, folder / NODES_FILE, HEADER.encode()
    if nodes.exists() and not pods.exists():
        raise InputError(f"{nodes} is not from moorage record; give another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = pods.open("a+b")
    except OSError as error:
        raise InputError(f"{pods} cannot be written: {error.strerror}") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another moorage record is writing to {folder}") from None
        file.seek(0)
        if not (begins := file.read(len(header))):
            file.write(header)
            file.flush()
        elif begins != header:
            raise InputError(f"{pods} is not from moorage record; give another folder")
        else:
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))  # a full disk cuts a row
        yield RecordingFolder(file, nodes)


def _size(nodes: Sequence[TraceNode]) -> tuple[int, int]:
    return sum(node.gpus for node in nodes), len(nodes)
