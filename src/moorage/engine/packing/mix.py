"""The kinds of pod now present, rounded so that the picture seldom changes.

It is a function of those pods alone, not of their order or history, so a restart makes the same choices.
"""

import math
from collections.abc import Hashable
from fractions import Fraction
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from moorage.engine.shapes import Shape
from moorage.model.gpus import AMD_GPU, GPU, Share
from moorage.model.needs import NodeNeeds
from moorage.resources import NANO
from moorage.resources.names import CPU, MEMORY

K = TypeVar("K", bound=Hashable)

# One absurd request must not bend the averages.
_MOST_GPUS, _MOST_CPU, _MOST_MEMORY = 16, 512_000, 8 << 40
_FEWEST_SHARERS = 32  # fewer say too little about those to come


class Want(NamedTuple):
    """What a kind of GPU pod asks for, roughly."""

    cpu: int
    memory: int
    gpus: int  # whole ones
    resource: str
    share: Share | None
    node: NodeNeeds


class Picture(NamedTuple):
    """Weights are in proportion to how many pods there are."""

    wants: dict[Want, int]
    others: int  # the weight of the pods that want no GPU
    shares: dict[Share, int]  # empty while there are few sharers
    cpu_per_gpu: int
    memory_per_gpu: int


class _Tally(Generic[K]):
    """Counts, rounded to a step that doubles as needed to keep their sum within `bits` bits."""

    def __init__(self, bits: int) -> None:
        self.total = 0
        self.shift = 0
        self._bits = bits
        self._counts: dict[K, int] = {}
        self._rounded: dict[K, int] | None = None

    def add(self, key: K, times: int) -> None:
        before = self._counts.pop(key, 0)
        if before + times:
            self._counts[key] = before + times
        self.total += times
        shift = max(self.total.bit_length() - self._bits, 0)
        half = 1 << shift >> 1
        if shift != self.shift or (before + half) >> shift != (before + times + half) >> shift:
            self.shift, self._rounded = shift, None

    def rounded(self) -> dict[K, int]:
        if self._rounded is None:
            shift, half = self.shift, 1 << self.shift >> 1
            self._rounded = {key: (n + half) >> shift for key, n in self._counts.items() if n >= half}
        return self._rounded


class Mix:
    def __init__(self) -> None:
        self.unread: dict[Shape, int] = {}  # changes since the last picture
        self._wants: _Tally[Want] = _Tally(7)
        self._shares: _Tally[Share] = _Tally(5)
        self._others = 0
        self._cpu = self._memory = self._hundredths = 0

    def count(self, shape: Shape, times: int) -> None:
        if change := self.unread.pop(shape, 0) + times:
            self.unread[shape] = change

    def picture(self) -> Picture:
        for shape, times in self.unread.items():
            self._read(shape, times)
        self.unread.clear()
        shares, hundredths = self._shares, self._hundredths or 1
        return Picture(
            self._wants.rounded(),
            _coarse(self._others >> self._wants.shift, 3),
            shares.rounded() if shares.total >= _FEWEST_SHARERS else {},
            _coarse(self._cpu * 100 // hundredths, 4),
            _coarse(self._memory * 100 // hundredths, 4),
        )

    def _read(self, shape: Shape, times: int) -> None:
        nanos = shape.request.nanos
        resource = AMD_GPU if nanos.get(AMD_GPU) else GPU
        gpus = min(nanos.get(resource, 0) // NANO, _MOST_GPUS)
        share, hundredths = _rough(shape.share) if shape.share else (None, 100 * gpus)
        if not hundredths:
            self._others += times
            return
        cpu = min(nanos.get(CPU, 0) * 1000 // NANO, _MOST_CPU)
        memory = min(nanos.get(MEMORY, 0) // NANO, _MOST_MEMORY)
        self._wants.add(
            Want(_coarse(cpu, 3), _coarse(memory, 3), gpus, resource, share, shape.needs.node), times
        )
        if share and share.fraction != 1:
            self._shares.add(share, times)
        self._cpu += cpu * times
        self._memory += memory * times
        self._hundredths += hundredths * times


@lru_cache(maxsize=1024)
def _rough(share: Share) -> tuple[Share, int]:
    """A like share that more pods have, and about how many hundredths of a GPU it is in all."""
    devices = min(share.devices, _MOST_GPUS)
    if share.fraction:
        hundredths = math.ceil(share.fraction * 100)
        return Share(share.protocol, Fraction(hundredths, 100), devices=devices), hundredths * devices
    memory = Fraction(_coarse(math.ceil(share.memory or 1), 7))
    return Share(share.protocol, memory=memory, devices=devices), 50 * devices


def _coarse(number: int, bits: int) -> int:
    """Keeps only the leading bits."""
    dropped = max(number.bit_length() - bits, 0)
    return number >> dropped << dropped
