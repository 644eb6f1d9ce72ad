"""Amounts and times rounded for reading. The JSON forms are exact."""

from fractions import Fraction

from moorage.model.format import format_time
from moorage.model.gpus import GPU, is_model, model_name
from moorage.resources import Resources
from moorage.resources.names import EPHEMERAL_STORAGE, HUGE_PAGES, MEMORY, PODS

_BYTE_UNITS = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_TIME_UNITS = ((2 * 86400, 86400, "d"), (2 * 3600, 3600, "h"), (120, 60, "m"))  # from, length, name


def amount_text(name: str, amount: Fraction) -> str:
    power = 0
    if name in (MEMORY, EPHEMERAL_STORAGE) or name.startswith(HUGE_PAGES):
        while amount >= 1024 and power < len(_BYTE_UNITS) - 1:
            amount, power = amount / 1024, power + 1
    if amount >= 10**9:
        return f"{float(amount):.3g}{_BYTE_UNITS[power]}"
    return f"{float(amount):.{1 if power else 3}f}".rstrip("0").rstrip(".") + _BYTE_UNITS[power]


def resource_label(name: str) -> str:
    return "gpu" if name == GPU else f"gpu:{model_name(name)}" if is_model(name) else name


def in_reading_order(names: set[str] | frozenset[str]) -> list[str]:
    """Sort resource names with GPUs first, and drop `pods`."""
    return sorted(names - {PODS}, key=lambda name: (name != GPU, not is_model(name), name))


def resources_text(resources: Resources) -> str:
    return ", ".join(
        f"{resource_label(name)} {amount_text(name, resources[name].fraction)}"
        for name in in_reading_order(frozenset(resources.nonzero()))
    )


def duration_text(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for least, length, unit in _TIME_UNITS:
        if seconds >= least:
            return f"{round(seconds / length, 1):,.10g}{unit}"
    return f"{seconds:.0f}s"


def optional_time(seconds: float | None) -> str | None:
    return None if seconds is None else format_time(seconds)
