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


# Volcano's vGPU scheme. A node offers, and a queue is charged, each of these over all cards.
VGPU_NUMBER = "volcano.sh/vgpu-number"  # slots, of which a sharer takes one on each of its cards
VGPU_MEMORY = "volcano.sh/vgpu-memory"
VGPU_CORES = "volcano.sh/vgpu-cores"
VGPU_CARDS = "moorage.dev/vgpu-cards"  # stands for the number of cards, which no such node offers
ALL_CORES = 100

# The bytes that a holder pod requests. A kubelet evicts first the pods that use more than they request.
HOLDER_MEMORY = 96 * 2**20


class SharingProtocol(StrEnum):
    """Whose convention tells a pod which shared card to use."""

    KAI = "kai"
    VOLCANO = "volcano"
    VGPU = "vgpu"


class CardSelector(Key, frozen=True):
    """The vGPU cards that a pod accepts. An empty list asks nothing. A type may be any part of a card's."""

    uuids: tuple[str, ...] = ()
    not_uuids: tuple[str, ...] = ()
    types: tuple[str, ...] = ()  # these two in upper case
    not_types: tuple[str, ...] = ()

    def accepts(self, uuid: str, card_type: str) -> bool:
        is_named = card_type.upper().__contains__
        return (
            (not self.uuids or uuid in self.uuids)
            and uuid not in self.not_uuids
            and (not self.types or any(map(is_named, self.types)))
            and not any(map(is_named, self.not_types))
        )


class Share(Key, frozen=True):
    """An equal part of each of `devices` cards on one node: a `fraction`, or else `memory`.

    Volcano's `gpu-number` is a fraction of 1. Resources parsed into a share are left out of the request,
    except those of vGPU.
    """

    protocol: SharingProtocol
    fraction: Fraction | None = None
    memory: Fraction | None = None
    devices: int = 1
    cores: int = 0  # percent of each card's compute. With all of it, the pod has its cards to itself
    selector: CardSelector | None = None

    @property
    def needs_more_than_memory(self) -> bool:
        """True if a card with enough free memory may still not do."""
        return self.cores > 0 or self.selector is not None

    @property
    def cost_depends_on_card(self) -> bool:
        """True for memory, which is charged as a fraction, and for a fraction that is charged as memory."""
        return self.memory is not None or self.protocol is SharingProtocol.VGPU

    @property
    def unit(self) -> str:
        """The unit of `memory`. That of vGPU is a setting of its device plugin."""
        return VGPU_MEMORY if self.protocol is SharingProtocol.VGPU else "MiB"

    def memory_on(self, card: Fraction) -> int:
        """Return its whole memory on a card of this size. Never 0, which HAMi-core reads as no limit."""
        return max(int(self.memory or (self.fraction or 1) * card), 1)


class CardSet(Key, frozen=True):
    """The cards of a node that can be shared."""

    protocol: SharingProtocol
    resource: str  # the allocatable resource that counts the node's healthy cards
    memory: Fraction | None = None  # of each card, in MiB; None: shares by memory do not fit
    healthy: tuple[str, ...] = ()  # the names of the usable cards, unless the protocol is KAI's
    can_hand_out: bool = True  # False: shares are counted, but no new one is placed
    unhealthy: tuple[str, ...] = ()  # the names of the other cards
    slots: int | None = None  # the most sharers of one card
    holder_memory: int = 0  # the bytes that the holder pod of a newly shared card will take of the node
    types: tuple[str, ...] = ()  # of each healthy card, where the protocol is vGPU
