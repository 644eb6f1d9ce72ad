"""GPU cards, and shares of them."""

from enum import StrEnum
from fractions import Fraction

from moorage.model.value import Key

GPU = "nvidia.com/gpu"
AMD_GPU = "amd.com/gpu"
MODEL_LABEL = "nvidia.com/gpu.product"  # a node's label, which names the model of its GPUs
_MODEL_PREFIX = f"{MODEL_LABEL}="


def model_resource(model: str) -> str:
    """Return the name under which queues count the GPUs of this model. No pod can request such a name."""
    return _MODEL_PREFIX + model


def is_model(resource: str) -> bool:
    return resource.startswith(_MODEL_PREFIX)


def model_name(resource: str) -> str:
    return resource.removeprefix(_MODEL_PREFIX)


class SharingProtocol(StrEnum):
    """Whose convention tells a pod which shared card to use."""

    KAI = "kai"
    VOLCANO = "volcano"


class Share(Key, frozen=True):
    """An equal part of each of `devices` cards on one node: a `fraction`, or else `memory` in MiB.

    Volcano's `gpu-number` is a fraction of 1. Resources parsed into a share are left out of the request.
    """

    protocol: SharingProtocol
    fraction: Fraction | None = None
    memory: Fraction | None = None
    devices: int = 1


class CardSet(Key, frozen=True):
    """The cards of a node that can be shared."""

    protocol: SharingProtocol
    resource: str  # the allocatable resource that counts the node's healthy cards
    memory: Fraction | None = None  # of each card, in MiB; None: shares by memory do not fit
    indices: tuple[int, ...] = ()  # the healthy cards, where the protocol names cards by index
    can_hand_out: bool = True  # False: shares are counted, but no new one is placed
    unhealthy: tuple[int, ...] = ()  # the indices of the other cards
