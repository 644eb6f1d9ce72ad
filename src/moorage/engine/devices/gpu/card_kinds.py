"""Kinds of GPU card, the integer unit in which shares of a card are counted, and card names."""

import itertools
import math
import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

import xxhash

from moorage.model.gpus import ALL_CORES, AMD_GPU, GPU, CardSet, Share, SharingProtocol
from moorage.model.nodes import Node
from moorage.model.value import Key

_MOST_UNITS = 10**18
_USABLE_STEM = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,51}")


class CardKind(Key, frozen=True):
    resource: str = GPU
    protocol: SharingProtocol | None = None  # None: the cards cannot be shared
    memory: Fraction | None = None
    units: int = _MOST_UNITS  # in one card
    closed: bool = False  # no card can be handed to a new sharer
    slots: int | None = None
    holder_memory: int = 0

    def need(self, share: Share) -> int | None:
        """Return the units that a new sharer takes of each card, or None if this kind cannot take it."""
        amount = units_of(share, self) if share.protocol is self.protocol and not self.closed else None
        return amount if amount and amount <= self.units else None

    def why_unfit(self, share: Share) -> str | None:
        """Return why even an empty card of this kind cannot take the share, or None if it can."""
        if self.need(share):
            return None
        if share.protocol is not self.protocol or self.closed:
            return "no GPU can be shared in this way"
        return "its GPUs are smaller than the share" if self.memory else "the size of its GPUs is unknown"


NO_CARDS = CardKind()


@lru_cache(maxsize=4096)
def units_of(share: Share, kind: CardKind) -> int | None:
    """Return the units that a share takes of each card. None for a memory share if the size is unknown."""
    return None if (part := part_of(share, kind)) is None else math.ceil(part * kind.units)


def part_of(share: Share, kind: CardKind) -> Fraction | None:
    """Return the part of each card that a share keeps from others. None if `units_of` is."""
    part = share.fraction or (share.memory / kind.memory if share.memory and kind.memory else None)
    return max(part, Fraction(1)) if part and share.cores == ALL_CORES else part


def kind_of(node: Node | None) -> CardKind:
    if node is None:
        return NO_CARDS
    if node.cards:
        return _kind_of(node.cards)
    amounts = node.allocatable.nanos
    return CardKind(AMD_GPU) if amounts.get(AMD_GPU) and not amounts.get(GPU) else NO_CARDS


@lru_cache(maxsize=256)
def _kind_of(cards: CardSet) -> CardKind:
    memory, closed = cards.memory or None, not cards.can_hand_out
    return CardKind(
        cards.resource, cards.protocol, memory, _units(memory), closed, cards.slots, cards.holder_memory
    )


def _units(memory: Fraction | None) -> int:
    """Return the units in a card: its size times a power of ten.

    Whole MiB and nine-digit fractions (twelve on real cards) are then exact. Finer ones are rounded up.
    """
    size = memory.numerator if memory and memory.numerator <= 10**9 else 1
    return int(size * 10 ** (len(str(_MOST_UNITS // size)) - 1))


def card_names(node: str) -> Iterator[str]:
    """Yield card names that are valid as label values and label names, and unique to this node."""
    stem = node if _USABLE_STEM.fullmatch(node) else xxhash.xxh128_hexdigest(node.encode(errors="replace"))
    return map(f"{stem}-{{}}".format, itertools.count())
