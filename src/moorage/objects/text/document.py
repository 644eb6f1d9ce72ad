"""A parsed document, and where it came from."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Document:
    """Decimal numbers stay text, so that `0.1` and `1.10` lose nothing. Aliases share their values."""

    value: Any
    place: str  # such as "jobs.yaml:12"
    repeated_keys: tuple[str, ...] = ()  # one message for each key that a later one overrode
