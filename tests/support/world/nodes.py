"""Random nodes."""

from fractions import Fraction

from msgspec.structs import replace

from moorage.model.gpus import GPU, VGPU_CARDS, VGPU_CORES, VGPU_MEMORY, VGPU_NUMBER, CardSet, SharingProtocol
from moorage.model.nodes import HOSTNAME, MaintenanceWindow, Node
from moorage.objects import keys
from moorage.resources import Resources
from tests.support.world.gpu_models import random_model_label
from tests.support.world.queues import TIME_SHARED

CARD_MEMORY = 16_000  # MiB of each Volcano card
SLOTS = 3
DAY = 86_400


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
        {HOSTNAME: name, "pool": pick("ab")}
        | (random_model_label(store) if store.uses("gpu models", 0.9) else {}),
        cards=cards,
        revocable_zone=TIME_SHARED if store.uses("time-sharing", 0.3) else None,
    )


def announce_maintenance(store):
    """Gives a node a window that is under way, near, or a little over a day ahead, or cancels its window."""
    if node := store.one_of(store.all(Node)):
        start = store.now + store.chance.choice([-10, 20, 100, 120, 400, 500, DAY + 20])
        window = MaintenanceWindow(start, start + store.chance.choice([21, 130, 300]))
        store.put(replace(node, maintenance=window if store.chance.random() < 0.85 else None))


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
