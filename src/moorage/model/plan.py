"""What the scheduler would do with a set of objects."""

from enum import StrEnum

from moorage.model.decisions import Evict, Placement
from moorage.model.moves import FreedNodes, Move
from moorage.model.statuses import NodeStatus, QueueStatus, Report
from moorage.model.tasks import Task
from moorage.model.value import Value


class Plan(Value, frozen=True):
    """Placements and evictions, sorted by pod, and a report of the state after them."""

    placements: tuple[Placement, ...]
    evictions: tuple[Evict, ...]
    report: Report  # its warnings include those from parsing the objects
    freed: FreedNodes | None = None  # if the plan was to empty nodes


class UnboundPod(Value, frozen=True):
    """A pod that has no node before the plan, whichever scheduler it names."""

    task: Task
    scheduler: str
    said: str  # the message of its PodScheduled condition; empty if no scheduler has written one


class PlanPreview(Value, frozen=True):
    """A cluster before a plan and after it."""

    plan: Plan
    nodes_before: tuple[NodeStatus, ...]
    nodes_after: tuple[NodeStatus, ...]
    queues_before: tuple[QueueStatus, ...]
    unbound: tuple[UnboundPod, ...]
    recent_moves: tuple[Move, ...]  # those of the hour before the plan
    max_moves_per_hour: int


class JobState(StrEnum):
    WAITING = "waiting"
    STARTING = "starting"  # the plan places it
    PLACED = "placed"
    ENDED = "ended"


class Answer(Value, frozen=True):
    """What `moorage why` says of a pod, group, reservation or workload."""

    key: str
    state: JobState
    message: str
    reason: str = ""
    estimated_start: float | None = None
    facts: tuple[str, ...] = ()
    remedies: tuple[str, ...] = ()
    standing: tuple[str, ...] = ()  # as in `Explanation`, and always of the present
    after: str = ""  # what has yet to happen before the message, facts and remedies hold
