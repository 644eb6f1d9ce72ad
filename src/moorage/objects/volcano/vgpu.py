"""Volcano's vGPU scheme: requests, a node's register of cards, and the annotations for its device plugin.

Memory is in the plugin's own unit throughout, which is MiB unless it has a `gpuMemoryFactor`.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from moorage.model.gpus import (
    ALL_CORES,
    VGPU_CARDS,
    VGPU_CORES,
    VGPU_MEMORY,
    VGPU_NUMBER,
    CardSelector,
    CardSet,
    Share,
    SharingProtocol,
)
from moorage.model.requirements import PodRequirements
from moorage.objects import keys
from moorage.objects.amounts import valid_amounts
from moorage.objects.context import ParseIssues, UnsupportedError
from moorage.objects.scalars import parse_int, quoted
from moorage.objects.wire.pod import Container, Pod, PodSpec
from moorage.objects.writes.patches import Json
from moorage.resources import NANO, Resources

_ASKED = (VGPU_NUMBER, VGPU_MEMORY, keys.VGPU_PERCENTAGE, VGPU_CORES)
_HAMI_CORE = "hami-core"
_MOST = 2**31 - 1


def vgpu_share(pod: Pod, request: Resources) -> Share | None:
    """The share that a pod asks for, if any. Raises ValueError where the device plugin could not serve it."""
    if request.nanos.keys().isdisjoint(_ASKED):
        return None
    number, memory, percentage, cores = (request.amount(name).units for name in _ASKED)
    if not number:
        if memory or percentage or cores:
            raise ValueError(f"without {VGPU_NUMBER}, the device plugin would give the container no card")
        return None
    for name, percent in ((keys.VGPU_PERCENTAGE, percentage), (VGPU_CORES, cores)):
        if percent > 100:
            raise ValueError(f"{name} is a percentage of one card, and {percent} is above 100")
    if any(map(_asks, pod.spec.init_containers)) or sum(map(_asks, pod.spec.containers)) > 1:
        raise UnsupportedError("the vGPU device plugin serves one container of a pod, and no init container")
    if (mode := pod.metadata.annotations.get(keys.VGPU_MODE)) and mode != _HAMI_CORE:
        raise UnsupportedError(f"{keys.VGPU_MODE} is {quoted(mode)}, and only {_HAMI_CORE} is supported")
    share = Share(
        SharingProtocol.VGPU,
        devices=min(number, _MOST),
        cores=cores,
        selector=_selector(pod.metadata.annotations),
    )
    if memory and not percentage:
        return replace(share, memory=Fraction(memory))
    return replace(share, fraction=Fraction(percentage or 100, 100))


def _selector(annotations: Mapping[str, str]) -> CardSelector | None:
    def listed(text: str) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, text.split(","))))

    uuids, not_uuids, types, not_types = (annotations.get(key, "") for key in keys.VGPU_SELECTORS)
    lists = [*map(listed, (uuids, not_uuids, types.upper(), not_types.upper()))]
    return CardSelector(*lists) if any(lists) else None


def vgpu_request(request: Resources, share: Share) -> Resources:
    """Return the request with memory and cores over all cards, as nodes and queues count them."""
    totals = {VGPU_MEMORY: int(share.memory or 0), VGPU_CORES: share.cores}
    return _with_totals(request, {name: amount * share.devices for name, amount in totals.items()})


def _with_totals(request: Resources, totals: Mapping[str, int]) -> Resources:
    return Resources.from_nanos({**request.nanos, **{name: n * NANO for name, n in totals.items()}}).nonzero()


def _asks(container: Container) -> bool:
    stated = container.resources.requests | container.resources.limits if container.resources else {}
    return bool(valid_amounts({name: stated[name] for name in _ASKED if name in stated}, []).nonzero())


class _Registered(NamedTuple):
    uuid: str
    slots: int
    memory: int
    type: str
    is_healthy: bool
    mode: str


def vgpu_cards(register: str, issues: ParseIssues) -> CardSet | None:
    """Read a node's register. Its cards count as equal, with the least memory and slots of a usable one."""
    entries = (issues.optional(keys.VGPU_REGISTER, _registered, each) for each in _entries(register))
    cards = {card.uuid: card for card in entries if card}.values()
    if not cards:
        return None
    if modes := sorted({card.mode for card in cards} - {_HAMI_CORE}):
        issues.warn(f"{keys.VGPU_REGISTER}: cards in the mode {quoted(modes[0])} are not handed out")
    usable = [card for card in cards if card.is_healthy and card.mode == _HAMI_CORE]
    sizes = {card.memory for card in usable or cards}
    if len(sizes) > 1:
        issues.warn(f"{keys.VGPU_REGISTER}: its cards differ in size, and each counts as the smallest")
    healthy = tuple(card.uuid for card in usable)
    return CardSet(
        SharingProtocol.VGPU,
        VGPU_CARDS,
        Fraction(min(sizes)),
        healthy,
        unhealthy=tuple(sorted({card.uuid for card in cards}.difference(healthy))),
        slots=min(card.slots for card in usable or cards),
        types=tuple(card.type for card in usable),
    )


def _registered(entry: str) -> _Registered:
    uuid, *fields = entry.split(",")
    if not uuid or ";" in uuid or len(fields) not in (4, 5):  # older plugins state no mode
        raise ValueError(f"{quoted(entry)} is not uuid,slots,memory,type,healthy,mode")
    slots, memory, card_type, healthy, mode, *_ = *fields, ""
    sizes = parse_int(slots, 1, _MOST), parse_int(memory, 1, _MOST)
    return _Registered(uuid, *sizes, card_type, healthy.lower() == "true", mode or _HAMI_CORE)


class Recorded(NamedTuple):
    """What one container has of one card."""

    uuid: str
    memory: int
    cores: int


def parse_record(text: str) -> list[Recorded]:
    recorded = []
    for entry in _entries(text):
        fields = entry.split(",")
        if len(fields) != 4 or not fields[0]:
            raise ValueError(f"{quoted(entry)} is not uuid,NVIDIA,memory,cores")
        uuid = fields[0].partition("[")[0]  # a MIG instance is uuid[position]
        recorded.append(Recorded(uuid, parse_int(fields[2], 0, _MOST), parse_int(fields[3], 0, _MOST)))
    return recorded


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.replace(";", ":").split(":") if entry.strip()]


def as_recorded(
    asked: PodRequirements, record: Sequence[Recorded]
) -> tuple[PodRequirements, tuple[str, ...]]:
    """Return a bound pod's requirements and cards. If it has unequal parts of them, the largest counts."""
    memory: Counter[str] = Counter()
    cores: Counter[str] = Counter()
    for entry in record:
        memory[entry.uuid] += entry.memory
        cores[entry.uuid] += entry.cores
    cards = tuple(sorted(memory))
    if asked.share and asked.share.fraction and asked.share.devices == len(cards):
        return asked, cards  # the record has only rounded its percentage down
    share = Share(SharingProtocol.VGPU, devices=len(cards), cores=min(max(cores.values()), ALL_CORES))
    if all(entry.memory for entry in record):
        share, total = replace(share, memory=Fraction(max(memory.values()))), memory.total()
    else:  # 0 is no limit
        share, total = replace(share, fraction=Fraction(1)), 0
    totals = {VGPU_NUMBER: len(record), VGPU_MEMORY: total, VGPU_CORES: cores.total()}
    return replace(asked, request=_with_totals(asked.request, totals), share=share), cards


def hand_out(spec: PodSpec, node: str, entries: Sequence[Recorded], now: float) -> dict[str, str]:
    """Return the Binding's annotations. The plugin reads position i of the record for container i."""
    position = next((index for index, container in enumerate(spec.containers) if _asks(container)), 0)
    record = ";" * position + "".join(f"{each.uuid},NVIDIA,{each.memory},{each.cores}:" for each in entries)
    return {
        keys.VGPU_NODE: node,
        **dict.fromkeys((keys.VGPU_IDS, keys.VGPU_TO_ALLOCATE), record),
        **dict.fromkeys((keys.VGPU_TIME, keys.BIND_TIME), str(int(now))),
        keys.BIND_PHASE: "allocating",
    }


def awaited_node(pod: Pod) -> str | None:
    """Return the node whose plugin would hand this pod's cards to the next container, whosever that is."""
    annotations = pod.metadata.annotations
    return annotations.get(keys.VGPU_NODE) if annotations.get(keys.VGPU_TO_ALLOCATE, "").strip(";:") else None


def withdrawal() -> Json:
    """The patch after which the plugin no longer takes a pod for the one that it serves."""
    return {"metadata": {"annotations": {keys.VGPU_TO_ALLOCATE: ""}}}


def opts_out(pod: Json) -> bool:
    """True if the container with the cards declares the variable for which the plugin preloads nothing."""
    return any(
        entry["name"] == "CUDA_DISABLE_CONTROL"
        for container in pod["spec"]["containers"]
        if VGPU_NUMBER in container.get("resources", {}).get("limits", {})
        for entry in container.get("env", ())
    )
