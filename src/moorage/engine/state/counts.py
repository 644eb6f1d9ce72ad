"""Counts by key, in which a count of zero has no entry, so that memory follows what is present."""

from typing import TypeVar

K = TypeVar("K")


def add_count(counts: dict[K, int], key: K, change: int) -> int:
    """Add to a count, and return the new count."""
    if count := counts.get(key, 0) + change:
        counts[key] = count
    else:
        counts.pop(key, None)
    return count
