"""Amounts and refusals in words."""

from collections.abc import Sequence
from fractions import Fraction

from moorage.engine.shapes import Shape
from moorage.model.reasons import Refusal
from moorage.resources.names import PODS


def counted(number: int | Fraction, noun: str) -> str:
    return f"{float(number):g} {noun}{'' if number == 1 else 's'}"


def describe_ask(shape: Shape) -> str:
    parts = [f"{amount} {name}" for name, amount in sorted(shape.request.nonzero().items()) if name != PODS]
    if share := shape.share:
        amount = f"{float(share.fraction):g}" if share.fraction else f"{float(share.memory or 0):g} MiB"
        parts.append(
            f"{amount} of a GPU" if share.devices == 1 else f"{amount} of each of {share.devices} GPUs"
        )
    return ", ".join(parts) or "no resources"


def describe_refusals(refusals: Sequence[Refusal], nodes: int) -> str:
    if not nodes:
        return "the cluster has no nodes"
    return f"of {counted(nodes, 'node')}: {', '.join(map(str, refusals)) or 'none suits the gang as a whole'}"
