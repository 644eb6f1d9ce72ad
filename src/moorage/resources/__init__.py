"""Exact quantities and resource vectors."""

from moorage.resources.quantity import NANO, Quantity, QuantityError
from moorage.resources.vector import Difference, Resources, ShortfallError

__all__ = ["NANO", "Difference", "Quantity", "QuantityError", "Resources", "ShortfallError"]
