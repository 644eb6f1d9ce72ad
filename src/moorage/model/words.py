"""Counts and times, as every message and table gives them."""

from datetime import UTC, datetime
from fractions import Fraction

_FIRST_TIME, _LAST_TIME = -62135596800, 253402300799


def counted(number: int | Fraction, noun: str) -> str:
    """Such as `1 node`, `5,000 nodes` or `7.5 GPUs`."""
    digits = f"{number:,}" if isinstance(number, int) else f"{round(float(number), 3) or float(number):,.12g}"
    return f"{digits} {noun}{'' if number == 1 else 's'}"


def format_time(seconds: float) -> str:
    """The RFC 3339 form, in UTC and whole seconds, within the years 1 to 9999."""
    moment = datetime.fromtimestamp(int(min(max(seconds, _FIRST_TIME), _LAST_TIME)), UTC)
    return moment.isoformat().replace("+00:00", "Z")
