"""Moves: evictions of pods whose replacements have room kept for them on another node or card."""

from collections.abc import Mapping

from moorage.model.tasks import Task
from moorage.model.value import Value

MOVE_WINDOW = 3600.0  # seconds for which a move counts against `maxMovesPerHour`, and protects its job
REPLACEMENT_SUFFIX = "#replacement"  # after a moved pod's key, names the placeholder that keeps its room


class Move(Value, frozen=True):
    pod: str  # namespace/name
    uid: str
    controller: str  # see `Task.controller`
    group: str | None
    to: str  # the node that is kept for the replacement
    at: float

    @classmethod
    def of(cls, task: Task, to: str, at: float) -> "Move":
        return cls(task.key, task.uid, task.controller, task.group, to, at)


class RecentMoves(Value, frozen=True):
    """The record of the last hour's moves, which outlives the scheduler. All of its shards share one."""

    moves: tuple[Move, ...] = ()
    key: str = "moves"


class FreedNode(Value, frozen=True):
    """A node that `plan --free-nodes` empties. One that is empty already has no pods to move."""

    name: str
    pods: int
    lost_gpu_seconds: float


class FreedNodes(Value, frozen=True):
    wanted: int
    nodes: tuple[FreedNode, ...]  # the cheapest first
    obstacles: Mapping[str, int]  # by cause, how many GPU nodes cannot be emptied even alone
