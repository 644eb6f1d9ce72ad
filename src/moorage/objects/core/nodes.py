"""Nodes and namespaces."""

from functools import lru_cache

from moorage.model.gpus import AMD_GPU, GPU, HOLDER_MEMORY, VGPU_NUMBER, CardSet, SharingProtocol
from moorage.model.nodes import Effect, MaintenanceWindow, Namespace, Node, Taint
from moorage.model.selectors import whole_number
from moorage.objects import keys
from moorage.objects.amounts import valid_amounts
from moorage.objects.cards import labelled_card_memory
from moorage.objects.context import ParseContext, ParseIssues
from moorage.objects.scalars import parse_time, quoted
from moorage.objects.volcano.shares import SHARE_RESOURCES, volcano_cards
from moorage.objects.volcano.vgpu import vgpu_cards
from moorage.objects.wire import cluster as wire
from moorage.objects.wire.meta import TRUE, Metadata
from moorage.resources import Resources
from moorage.resources.names import MEMORY, PODS

_EFFECTS = {effect.value: effect for effect in Effect}


def read_node(node: wire.Node, context: ParseContext) -> tuple[Node]:
    metadata, status = node.metadata, node.status
    stated = status.allocatable or status.capacity
    allocatable, errors = _allocatable(tuple(stated.items()))
    for error in errors:
        context.warn(f"allocatable: {error}; it counts as 0")
    cards = _vgpu_cards(node, context) or _volcano_cards(node, context)
    if cards:
        offered = valid_amounts(stated, []).get(cards.resource)
        healthy = len(cards.healthy)
        usable = healthy if offered is None else min(healthy, offered.units)
        allocatable = allocatable.replace(cards.resource, usable)
    parsed = Node(
        metadata.name,
        allocatable,
        metadata.labels,
        tuple(_taint(taint, context) for taint in node.spec.taints),
        # The unreadable field may have been a taint, so cordon the node.
        cordoned=node.spec.unschedulable or context.obstacle is not None,
        ready=all(each.status in TRUE for each in status.conditions if each.type == "Ready"),
        cards=cards or _vendor_cards(allocatable, metadata, context),
        revocable_zone=metadata.labels.get(keys.REVOCABLE_ZONE) or None,
        pool=metadata.labels.get(keys.NODE_POOL) or None,
        group=metadata.labels.get(keys.NODE_GROUP) or None,
        features=frozenset(status.declared_features),
        maintenance=context.value(metadata.annotations, keys.MAINTENANCE, _maintenance_window),
    )
    return (parsed,)


@lru_cache(maxsize=256)  # the nodes of one kind state the same amounts
def _allocatable(amounts: tuple[tuple[str, str | int | float], ...]) -> tuple[Resources, tuple[str, ...]]:
    """Return the amounts that parse, and a message for each that does not."""
    stated = dict(amounts)
    errors: list[str] = []
    allocatable = valid_amounts(stated, errors).schedulable(ignored=SHARE_RESOURCES)
    if PODS in stated and PODS not in allocatable:
        allocatable = allocatable.replace(PODS, 0)
    return allocatable, tuple(errors)


def read_namespace(namespace: wire.Namespace, _: ParseContext) -> tuple[Namespace]:
    metadata = namespace.metadata
    return (Namespace(metadata.name, metadata.labels | {keys.NAMESPACE_NAME: metadata.name}),)


def _maintenance_window(text: str) -> MaintenanceWindow:
    times = text.split("/")
    if len(times) != 2:
        raise ValueError(f"{quoted(text)} is not START/END, as in 2026-01-01T14:00:00Z/2026-01-01T16:00:00Z")
    start, end = (parse_time(time.strip()) for time in times)
    if end <= start:
        raise ValueError(f"{quoted(text)} does not end after it starts")
    return MaintenanceWindow(start, end)


def _taint(taint: wire.Taint, issues: ParseIssues) -> Taint:
    if taint.effect not in _EFFECTS:
        key, effect = quoted(taint.key), quoted(taint.effect)
        issues.warn(f"taint {key}: its unknown effect {effect} counts as NoSchedule")
    return Taint(taint.key, _EFFECTS.get(taint.effect, Effect.NO_SCHEDULE), taint.value)


def _vgpu_cards(node: wire.Node, issues: ParseIssues) -> CardSet | None:
    """The register stays on a node whose plugin is down, and on one that now has another plugin."""
    if not (register := node.metadata.annotations.get(keys.VGPU_REGISTER)):
        return None
    offered = valid_amounts(node.status.allocatable or node.status.capacity, []).nonzero()
    is_replaced = VGPU_NUMBER not in offered and (GPU in offered or keys.VOLCANO_GPU_NUMBER in offered)
    return None if is_replaced else vgpu_cards(register, issues)


def _volcano_cards(node: wire.Node, issues: ParseIssues) -> CardSet | None:
    stated = node.status.allocatable | node.status.capacity
    capacity = {name: stated[name] for name in SHARE_RESOURCES if name in stated}
    return volcano_cards(valid_amounts(capacity, []), node.metadata.annotations, issues) if capacity else None


def _vendor_cards(allocatable: Resources, metadata: Metadata, context: ParseContext) -> CardSet | None:
    labels = metadata.labels
    try:
        memory = labelled_card_memory(labels)
    except ValueError as error:
        context.warn(f"{error}; it takes no GPU memory requests")
        memory = None
    offered = [name for name in (GPU, AMD_GPU) if name in allocatable]
    if not offered:
        # The node's device plugin may be down, while running pods still hold shares of its cards.
        return CardSet(SharingProtocol.KAI, GPU, memory) if memory else None
    resource = next((name for name in offered if not allocatable.is_zero(name)), offered[0])
    # Two holders could get replicas of one card, whose shares would then add up to more than it has.
    is_replicated = (whole_number(labels.get(keys.NVIDIA_REPLICAS)) or 1) > 1
    is_real = context.live or bool(metadata.resource_version)  # a plan of a snapshot must agree with `run`
    can_hand_out = not (is_replicated if resource == GPU else is_real)
    holder_memory = HOLDER_MEMORY if context.live and can_hand_out and MEMORY in allocatable else 0
    return CardSet(
        SharingProtocol.KAI, resource, memory, can_hand_out=can_hand_out, holder_memory=holder_memory
    )
