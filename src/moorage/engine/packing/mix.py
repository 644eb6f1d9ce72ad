"""The mix: the kinds of pod now present, rounded so that its summary seldom changes.

The summary depends only on those pods, not on their order or history, so a restart makes the same choices.
"""

import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from moorage.engine.state.counts import add_count
from moorage.engine.state.shapes import Shape
from moorage.model.gpus import AMD_GPU, GPU, Share
from moorage.model.requirements import NodeRequirements
from moorage.model.value import Key
from moorage.resources import NANO
from moorage.resources.names import CPU, MEMORY

# One absurd request must not bend the averages.
_MOST_GPUS, _MOST_CPU, _MOST_MEMORY = 16, 512_000, 8 << 40
_FEWEST_SHARERS = 32  # fewer sharers are too small a sample to predict future ones


class PodClass(Key, frozen=True):
    """The rounded request of a class of GPU pods."""

    cpu: int
    memory: int
    gpus: int  # whole GPUs
    resource: str
    share: Share | None
    node: NodeRequirements


class MixSummary(NamedTuple):
    """The rounded mix. Weights are proportional to pod counts."""

    classes: dict[PodClass, int]
    others: int  # the weight of the pods that request no GPU
    shares: dict[Share, int]  # empty while there are few sharers
    cpu_per_gpu: int
    memory_per_gpu: int


class Mix:
    def __init__(self) -> None:
        self.pending_changes: dict[Shape, int] = {}  # count changes since the last summary
        self._class_counts: dict[PodClass, int] = {}
        self._shares: dict[Share, int] = {}
        self._gpu_pods = self._sharers = self._others = 0
        self._cpu = self._memory = self._hundredths = 0
        self._shift = 0
        self._class_weights: dict[PodClass, int] | None = None
        self._share_weights: dict[Share, int] | None = None

    def count(self, shape: Shape, times: int) -> None:
        """Record that pods of this shape were added or, if `times` is negative, removed."""
        if change := self.pending_changes.pop(shape, 0) + times:
            self.pending_changes[shape] = change

    def summary(self, bits: int) -> MixSummary:
        """Summarize the mix. The weights total about `2**bits`; with fewer bits they change less often."""
        for shape, times in self.pending_changes.items():
            self._apply(shape, times)
        self.pending_changes.clear()
        shift = max(self._gpu_pods.bit_length() - bits, 0)
        if self._class_weights is None or shift != self._shift:
            self._shift = shift
            self._class_weights = {c: w for c, n in self._class_counts.items() if (w := _steps(n, shift))}
        if self._share_weights is None:
            # Rare small shares fill the gaps that others leave, so none is rounded away.
            self._share_weights = {share: _round_down(n, 1) for share, n in self._shares.items()}
        hundredths = self._hundredths or 1
        others = _round_down(self._others >> shift, 3)
        shares = self._share_weights if self._sharers >= _FEWEST_SHARERS else {}
        cpu, memory = self._cpu * 100 // hundredths, self._memory * 100 // hundredths
        return MixSummary(self._class_weights, others, shares, _round_down(cpu, 4), _round_down(memory, 4))

    def _apply(self, shape: Shape, times: int) -> None:
        kind, cpu, memory, hundredths = _describe(shape)
        if kind is None:
            self._others += times
            return
        self._gpu_pods += times
        self._cpu += cpu * times
        self._memory += memory * times
        self._hundredths += hundredths * times
        count = add_count(self._class_counts, kind, times)
        if _steps(count - times, self._shift) != _steps(count, self._shift):
            self._class_weights = None
        if kind.share and hundredths != 100 * kind.share.devices:
            self._sharers += times
            count = add_count(self._shares, kind.share, times)
            if (count - times).bit_length() != count.bit_length():
                self._share_weights = None


@lru_cache(maxsize=1024)
def _describe(shape: Shape) -> tuple[PodClass | None, int, int, int]:
    """Return the shape's class (None if it needs no GPU), and its CPU, memory and hundredths of a GPU."""
    nanos = shape.request.nanos
    resource = AMD_GPU if nanos.get(AMD_GPU) else GPU
    gpus = min(nanos.get(resource, 0) // NANO, _MOST_GPUS)
    share, hundredths = _round_share(shape.share) if shape.share else (None, 100 * gpus)
    cpu = min(nanos.get(CPU, 0) * 1000 // NANO, _MOST_CPU)
    memory = min(nanos.get(MEMORY, 0) // NANO, _MOST_MEMORY)
    node = shape.requirements.node
    kind = PodClass(_round_down(cpu, 3), _round_down(memory, 3), gpus, resource, share, node)
    return kind if hundredths else None, cpu, memory, hundredths


@lru_cache(maxsize=1024)
def _round_share(share: Share) -> tuple[Share, int]:
    """Round a share so that similar ones are equal. Also return its rough total in hundredths of a GPU."""
    devices = min(share.devices, _MOST_GPUS)
    if share.fraction:
        hundredths = math.ceil(share.fraction * 100)
        return Share(share.protocol, Fraction(hundredths, 100), devices=devices), hundredths * devices
    memory = Fraction(_round_down(math.ceil(share.memory or 1), 7))
    return Share(share.protocol, memory=memory, devices=devices), 50 * devices


def _steps(count: int, shift: int) -> int:
    """Return `count / 2**shift`, rounded to the nearest integer."""
    return (count + (1 << shift >> 1)) >> shift


def _round_down(number: int, bits: int) -> int:
    """Round `number` down to its leading `bits` bits."""
    dropped = max(number.bit_length() - bits, 0)
    return number >> dropped << dropped
