"""Random nodes."""

from fractions import Fraction

from msgspec.structs import replace

from moorage.model.gpus import GPU, VGPU_CARDS, VGPU_CORES, VGPU_MEMORY, VGPU_NUMBER, CardSet, SharingProtocol
from moorage.model.nodes import HOSTNAME, Node
from moorage.objects import keys
from moorage.resources import Resources
from tests.support.world.queues import TIME_SHARED

CARD_MEMORY = 16_000  # MiB of each Volcano card
SLOTS = 3


def random_node(store):
    name, pick = store.name("node"), store.chance.choice
    cpus, gpus = pick([8, 16]), pick([2, 4, 8])
    if store.uses("volcano cards", 0.35):
        make = _vgpu_cards if store.has_vgpu else _volcano_cards
        devices, cards = make(pick([2, 3]), unhealthy=pick([(), (), ("0",)]))
    else:
        devices, cards = {GPU: gpus}, CardSet(SharingProtocol.KAI, GPU)
    return Node(
        name,
        Resources({"cpu": cpus} | devices),
        {HOSTNAME: name, "pool": pick("ab")},
        cards=cards,
        revocable_zone=TIME_SHARED if store.uses("time-sharing", 0.3) else None,
    )


def _volcano_cards(count, unhealthy):
    healthy = tuple(index for index in map(str, range(count)) if index not in unhealthy)
    devices = {keys.VOLCANO_GPU_NUMBER: len(healthy), keys.VOLCANO_GPU_MEMORY: count * CARD_MEMORY}
    memory = Fraction(CARD_MEMORY)
    return devices, CardSet(
        SharingProtocol.VOLCANO, keys.VOLCANO_GPU_NUMBER, memory, healthy, unhealthy=unhealthy
    )


def _vgpu_cards(count, unhealthy):
    cards = _volcano_cards(count, unhealthy)[1]
    each = {VGPU_CARDS: 1, VGPU_NUMBER: SLOTS, VGPU_MEMORY: CARD_MEMORY, VGPU_CORES: 100}
    devices = {name: amount * len(cards.healthy) for name, amount in each.items()}
    return devices, replace(cards, protocol=SharingProtocol.VGPU, resource=VGPU_CARDS, slots=SLOTS)
