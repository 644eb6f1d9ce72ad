"""Each setting, and how its value is read."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from enum import StrEnum
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec

from moorage.model.settings import Borrowing, NumaScoring, Policy, Window
from moorage.objects.scalars import parse_delay
from moorage.objects.text.coerce import coerce

_Name = Annotated[str, msgspec.Meta(min_length=1)]
_match_window = re.compile(r"\s*(\d\d?):([0-5]\d)\s*-\s*(\d\d?):([0-5]\d)\s*", re.ASCII).fullmatch
_MINUTES_A_DAY = 24 * 60


def _typed(wanted: Any, description: str) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        try:
            return coerce(value, wanted, [])
        except msgspec.ValidationError:
            raise ValueError(f"{value!r:.80} is not {description}") from None

    return read


def _one_of(choices: type[StrEnum]) -> Callable[[Any], Any]:
    return _typed(choices, f"one of {', '.join(choices)}")


_flag = _typed(bool, "true or false")
_name = _typed(_Name, "a name")


def _duration(value: Any) -> float:
    return parse_delay(_typed(str, "a duration such as 90s or 1h30m")(value))


def _time_zone(value: Any) -> str:
    name: str = _name(value)
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(f"{name!r:.80} is not a time zone such as UTC or Europe/Paris") from None
    return name


def _windows(value: Any) -> dict[str, Window]:
    texts = _typed(dict[str, str], 'a mapping such as night: "22:00-06:00"')(value)
    return {zone: _window(zone, text) for zone, text in texts.items()}


def _window(zone: str, text: str) -> Window:
    if found := _match_window(text):
        opens, closes = (int(found[hour]) * 60 + int(found[hour + 1]) for hour in (1, 3))
        if opens < _MINUTES_A_DAY and closes <= _MINUTES_A_DAY:
            return Window(opens, closes % _MINUTES_A_DAY)
    raise ValueError(f"the window of {zone!r}, {text!r:.80}, is not like 22:00-06:00")


_READERS: dict[str, Callable[[Any], Any]] = {
    "policy": _one_of(Policy),
    "preemptibleByDefault": _flag,
    "borrowing": _one_of(Borrowing),
    "maxProtection": _duration,
    "holdAfter": _duration,
    "maxHeld": _typed(Annotated[float, msgspec.Meta(ge=0, le=1)], "a number from 0 to 1"),
    "usageHalfLife": _duration,
    "maxMovesPerHour": _typed(Annotated[int, msgspec.Meta(ge=0, le=1000)], "a whole number from 0 to 1000"),
    "coexist": _flag,
    "ignoredResources": _typed(frozenset[_Name], "a list of resource names"),
    "numaScoring": _one_of(NumaScoring),
    "timeZone": _time_zone,
    "revocableZones": _windows,
    "zoneEvictionPeriod": _duration,
    "defaultQueue": _name,
    "exclusiveNodeGroups": _flag,
    "preempt": _flag,
    "reclaim": _flag,
    "emptyClosedZones": _flag,
    "holds": _flag,
    "autoscaling": _flag,
    "strictOrder": _flag,
}


def read_fields(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `Settings`. A key with no value keeps its default. Raises ValueError."""
    fields = {}
    for key, value in keys.items():
        if key not in _READERS:
            close = get_close_matches(key[:80], _READERS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(_READERS)}"
            raise ValueError(f"unknown key {key!r:.80}; {hint}")
        try:
            if value is not None:
                fields[re.sub("[A-Z]", r"_\g<0>", key).lower()] = _READERS[key](value)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    return fields
