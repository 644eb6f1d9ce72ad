"""The engine's records of pods, of the jobs that they form, and of the room that they take."""

from __future__ import annotations

import math
from enum import Enum, auto
from typing import TYPE_CHECKING

from msgspec import Struct

from moorage.engine.shapes import Charge, Shape
from moorage.model.groups import Group
from moorage.model.numa import ZoneAmounts
from moorage.model.reasons import Verdict
from moorage.model.reservations import Reservation
from moorage.model.storage import VolumeChoice
from moorage.model.tasks import Task

if TYPE_CHECKING:
    from moorage.engine.lines import Line
    from moorage.engine.queues.accounts import Account

_NO_NODES: frozenset[str] = frozenset()


class Tenancy(Enum):
    DECIDED = auto()  # placed by us, in a trial or for real, and not yet seen bound
    BOUND = auto()
    LEAVING = auto()  # terminating, or being evicted
    NOMINATED = auto()  # kept for a pod that waits for others to leave; it may overlap their room
    RESERVED = auto()  # a reservation's placeholder


# Reading a member off an Enum costs as much as a call, and placing one pod would do it a dozen times.
DECIDED, LEAVING = Tenancy.DECIDED, Tenancy.LEAVING


class Seat(Struct, frozen=True, eq=False):
    """The room that one pod takes. Nothing about its member changes while the seat is occupied."""

    member: Member
    row: int
    charge: Charge  # what its queue pays, with any share as a fraction of a GPU
    tenancy: Tenancy = Tenancy.DECIDED
    cards: tuple[str, ...] = ()
    zones: ZoneAmounts | None = None
    volumes: tuple[VolumeChoice, ...] = ()


class Member:
    """A pod, with what follows for it from its group, its queue and the settings."""

    __slots__ = (
        "demand",
        "job",
        "preemptible",
        "revocable",
        "run_time",
        "seat",
        "shape",
        "shunned",
        "task",
        "told",
        "wanted",
    )

    def __init__(self, task: Task, shape: Shape, job: Job) -> None:
        self.task = task
        self.shape = shape
        self.job = job
        self.seat: Seat | None = None
        self.preemptible = False  # it opted in; protections come on top
        self.revocable = False
        self.run_time: float | None = None
        self.demand: Charge = (
            shape.charge
        )  # what its queue would pay, estimated where that depends on the card
        self.wanted = False  # `demand` is counted in its queue's
        self.shunned = _NO_NODES  # where its bind has just failed
        self.told: Verdict | None = None  # the last that was given out as a change

    def start_time(self, now: float) -> float:
        """When it started or, failing that, was bound; a pod that has done neither is taken to start now."""
        task = self.task
        return task.started if task.started is not None else now if task.scheduled is None else task.scheduled

    def end_time(self, now: float) -> float:
        """Infinity where it states no run time."""
        return math.inf if self.run_time is None else self.start_time(now) + self.run_time

    def promised_end(self, now: float) -> float:
        """The end that let it into held room; for a pod that can have no record, the one that it states."""
        if self.task.promised_end is not None:
            return self.task.promised_end
        return self.end_time(now) if self.task.from_manifest else math.inf


class Job:
    """A gang, or a lone pod."""

    __slots__ = (
        "account",
        "created",
        "eligible",
        "group",
        "is_gang",
        "key",
        "line",
        "members",
        "namespace",
        "pending",
        "priority",
        "queue",
        "reservation",
        "revision",
        "seated",
        "succeeded",
        "vacated",
    )

    def __init__(self, key: str, namespace: str, *, is_gang: bool) -> None:
        self.key = key
        self.namespace = namespace
        self.is_gang = is_gang
        self.group: Group | None = None  # None for a lone pod, and for a gang whose group is missing
        self.priority = 0
        self.created = 0.0
        self.queue = ""
        self.account: Account | None = None  # None if its group is missing, or it is not ours to charge
        self.reservation: Reservation | None = None  # set where its members are a reservation's placeholders
        self.eligible = False  # nothing but room and limits keeps its pending members waiting
        self.line: Line | None = None  # where it waits its turn
        self.revision = 0  # moves when its group or members change, but not when a pending member is placed
        self.vacated = 0  # moves when it loses a seat, in a trial too

        # Each by the pod's key.
        self.members: dict[str, Member] = {}
        self.pending: dict[str, Member] = {}  # ours to place; a member leaves only once a decision is kept
        self.seated: dict[str, Seat] = {}  # all but the leaving; this follows trials
        self.succeeded: dict[str, Member] = {}

    @property
    def order(self) -> tuple[int, float, str]:
        return -self.priority, self.created, self.key

    @property
    def exists(self) -> bool:
        return bool(self.members) or self.group is not None

    def waiting_since(self) -> float:
        return min(member.task.created for member in self.pending.values())
