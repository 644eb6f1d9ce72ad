"""What one queue uses and wants."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import ceil
from typing import TYPE_CHECKING

from moorage.engine.shapes import Amount
from moorage.model.gpus import AMD_GPU, GPU
from moorage.model.groups import Dialect
from moorage.model.queues import Queue
from moorage.resources import Resources

if TYPE_CHECKING:
    from moorage.engine.jobs import Job

Tally = dict[str, Amount]

_MIG_PROFILE = re.compile(r"nvidia\.com/mig-(?:[0-9]{1,2}c\.)?([0-9]{1,2})g\.")


class Account:
    """Tallies cover the queue's subtree. An account outlives its Queue while jobs still name it."""

    def __init__(self, name: str, number: int) -> None:
        self.name = name
        self.number = number  # names it in arrays
        self.queue = Queue(name, Dialect.IMPLIED)
        self.defined = False
        self.flaw: str | None = None
        self.path: tuple[Account, ...] = (self,)  # up to the root; itself alone if its tree is broken
        self.children: list[Account] = []
        self.jobs: dict[Job, None] = {}
        self.restricted = False  # some limit or quota on its path can forbid a job

        self.allocated: Tally = {}  # every seat
        self.leaving: Tally = {}  # of those, the ones on their way out
        self.preemptible: Tally = {}  # of those that stay, the ones that opted in
        self.demand: Tally = {}  # those that stay, and pending pods that could be placed

        # In the queue's own terms; see `counted`. Read shares through `Queues.share`, which refreshes them.
        self.guarantee: Tally = {}  # its own or its children's, whichever is more
        self.usable_demand: Tally = {}  # its demand, capped by the limits in its subtree
        self.share: Tally = {}

    @property
    def is_kai(self) -> bool:
        return self.queue.dialect is Dialect.KAI

    @property
    def tallies(self) -> tuple[Tally, ...]:
        return self.allocated, self.leaving, self.preemptible, self.demand

    def counted(self, amounts: Mapping[str, Amount]) -> Mapping[str, Amount]:
        """The amounts as this queue's quota counts them: KAI has one figure for every kind of GPU."""
        if not self.is_kai or not any(map(gpu_cost, amounts)):
            return amounts
        folded: Tally = {}
        for name, amount in amounts.items():
            cost = gpu_cost(name)
            add(folded, ((GPU, amount * cost) if cost else (name, amount),))
        return folded

    def staying(self) -> Mapping[str, Amount]:
        """What it will have once its leaving pods are gone, in its own terms."""
        return self.counted(less(self.allocated, self.leaving) if self.leaving else self.allocated)


@lru_cache(maxsize=1024)
def gpu_cost(resource: str) -> int:
    """How many of KAI's `gpu` one of these costs; 0 for `nvidia.com/gpu` itself and for what is no GPU."""
    profile = _MIG_PROFILE.match(resource)
    return int(profile[1]) if profile else int(resource == AMD_GPU)


def add(tally: Tally, amounts: Iterable[tuple[str, Amount]], times: int = 1) -> None:
    for name, amount in amounts:
        if times != 1:
            amount *= times
        if name in tally:
            amount += tally[name]
        if amount:
            tally[name] = amount
        else:
            tally.pop(name, None)


def total(charges: Iterable[Iterable[tuple[str, Amount]]]) -> Tally:
    tally: Tally = {}
    for charge in charges:
        add(tally, charge)
    return tally


def less(tally: Mapping[str, Amount], part: Mapping[str, Amount]) -> Tally:
    rest = dict(tally)
    add(rest, part.items(), -1)
    return rest


def as_resources(tally: Mapping[str, Amount]) -> Resources:
    """Rounded up at 1e-9, as quantities are."""
    return Resources.from_nanos({name: ceil(amount) for name, amount in sorted(tally.items())})
