"""Moorage, a Kubernetes scheduler for shared GPU clusters. Only the names listed here are public."""

from importlib import import_module
from typing import TYPE_CHECKING

from moorage.resources import Difference, Quantity, QuantityError, Resources, ShortfallError

if TYPE_CHECKING:
    from moorage.objects.cards import GpuShareError, allocated_fraction
    from moorage.resources.pods import QosClass, pod_request, qos_class

__all__ = [
    "Difference",
    "GpuShareError",
    "QosClass",
    "Quantity",
    "QuantityError",
    "Resources",
    "ShortfallError",
    "allocated_fraction",
    "pod_request",
    "qos_class",
]

# Loaded on first use, so that no command starts more slowly for them.
_HOMES = {
    **dict.fromkeys(("GpuShareError", "allocated_fraction"), "moorage.objects.cards"),
    **dict.fromkeys(("QosClass", "pod_request", "qos_class"), "moorage.resources.pods"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'moorage' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
