"""A list of names in a message."""

from collections.abc import Iterable

_SHOWN = 5


def some_of(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    more = len(distinct) - _SHOWN
    return ", ".join(distinct[:_SHOWN]) + (f" and {more} more" if more > 0 else "")
