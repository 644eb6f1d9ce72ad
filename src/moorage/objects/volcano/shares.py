"""GPU shares and cards in the format of Volcano's device plugin."""

from collections.abc import Mapping
from fractions import Fraction

from moorage.model.gpus import CardSet, Share, SharingProtocol
from moorage.objects import keys
from moorage.objects.context import ParseIssues
from moorage.objects.scalars import parse_int
from moorage.resources import Resources

_MEMORY_AND_NUMBER = (keys.VOLCANO_GPU_MEMORY, keys.VOLCANO_GPU_NUMBER)
SHARE_RESOURCES = (*_MEMORY_AND_NUMBER, keys.VGPU_PERCENTAGE)  # counted only as shares

_MAX_CARDS = 1024


def volcano_share(request: Resources) -> Share | None:
    if keys.VOLCANO_GPU_MEMORY not in request and keys.VOLCANO_GPU_NUMBER not in request:
        return None
    memory, number = (request.amount(name) for name in _MEMORY_AND_NUMBER)
    if memory and number:
        raise ValueError(f"{keys.VOLCANO_GPU_MEMORY} and {keys.VOLCANO_GPU_NUMBER} exclude each other")
    if number:
        return Share(SharingProtocol.VOLCANO, Fraction(1), devices=min(number.units, 2**31 - 1))
    return Share(SharingProtocol.VOLCANO, memory=memory.fraction) if memory else None


def volcano_card_memory(capacity: Resources) -> Fraction | None:
    """MiB of each card of a node that runs Volcano's device plugin."""
    memory, number = (capacity.amount(name) for name in _MEMORY_AND_NUMBER)
    return memory.fraction / number.units if memory and number else None


def volcano_cards(capacity: Resources, annotations: Mapping[str, str], issues: ParseIssues) -> CardSet | None:
    number = capacity.amount(keys.VOLCANO_GPU_NUMBER).units
    if number > _MAX_CARDS:
        issues.warn(f"{keys.VOLCANO_GPU_NUMBER}: only the first {_MAX_CARDS} cards are used")
    if not number:
        if not capacity.is_zero(keys.VOLCANO_GPU_MEMORY):
            issues.warn(
                f"it has {keys.VOLCANO_GPU_MEMORY} and no {keys.VOLCANO_GPU_NUMBER}, so it has no cards"
            )
        return None
    listed = (entry for entry in annotations.get(keys.UNHEALTHY_GPUS, "").split(",") if entry.strip())
    unhealthy = {issues.optional(keys.UNHEALTHY_GPUS, _card_index, entry) for entry in listed}
    indices = range(min(number, _MAX_CARDS))
    return CardSet(
        SharingProtocol.VOLCANO,
        keys.VOLCANO_GPU_NUMBER,
        volcano_card_memory(capacity),
        tuple(str(index) for index in indices if index not in unhealthy),
        unhealthy=tuple(str(index) for index in indices if index in unhealthy),
    )


def parse_card_indices(text: str) -> tuple[str, ...]:
    return tuple(str(index) for index in sorted({_card_index(entry) for entry in text.split(",")}))


def _card_index(text: str) -> int:
    return parse_int(text.strip(), 0, 2**31 - 1)
