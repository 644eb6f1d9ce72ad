"""The bill: GPU time by day and account. Times are whole seconds, and amounts are 1e-9 GPU-seconds."""

from collections.abc import Mapping
from typing import NamedTuple

from moorage.model.value import Value

DAY = 86400
OTHER = "(other)"  # stands for the names that there is no room for


class Account(NamedTuple):
    queue: str
    namespace: str
    model: str  # empty if the node names none
    reason: str = ""  # empty for time used; else the time was lost to an eviction for this reason


Amounts = dict[Account, dict[int, int]]  # by the day's number since 1970, in UTC


class GpuUse(Value, frozen=True):
    queue: str
    model: str | None  # None if the node is unknown
    gpus: int  # in units of 1e-9


class Life(Value, frozen=True):
    """The time for which one pod has had GPUs."""

    uid: str
    account: Account
    steps: tuple[tuple[int, int], ...]  # from each time on, it has so many GPUs, in units of 1e-9
    end: int | None = None
    eviction: str | None = None  # the reason, if an eviction ended it

    @property
    def start(self) -> int:
        return self.steps[0][0]

    @property
    def has_gpus(self) -> bool:
        """False for a pod whose claims have only other devices, or are paid for by another pod."""
        return any(gpus for _, gpus in self.steps)


class Bill(Value, frozen=True):
    """The latest days, and how far each pod has been counted.

    A pod that is not listed has been counted up to `at` if it started before `since`, and else not at all.
    """

    at: int
    since: int
    amounts: Amounts = {}
    running: Mapping[str, int] = {}  # by UID, the time up to which the pod has been counted
    ended: Mapping[str, int] = {}  # by UID, the end of a pod that has been counted whole
    pods_version: str = ""  # the resourceVersion up to which all changes to pods had been seen


class BillRow(NamedTuple):
    names: tuple[str, ...]  # the value of each field that the rows are divided by
    used: int
    lost: dict[str, int]  # by reason


def add_amount(amounts: Amounts, account: Account, day: int, amount: int) -> None:
    days = amounts.setdefault(account, {})
    days[day] = days.get(day, 0) + amount


def days_in(amounts: Amounts) -> set[int]:
    return {day for days in amounts.values() for day in days}


def only_days(amounts: Amounts, wanted: set[int]) -> Amounts:
    """Return a copy that has no other days."""
    kept = ((key, {day: days[day] for day in days if day in wanted}) for key, days in amounts.items())
    return {key: days for key, days in kept if days}


def with_days(amounts: Amounts, newer: Amounts) -> Amounts:
    """Return a copy in which each day that `newer` has is replaced whole, so that doing it twice is safe."""
    merged = only_days(amounts, days_in(amounts) - days_in(newer))
    for account, days in newer.items():
        merged.setdefault(account, {}).update(days)
    return merged
