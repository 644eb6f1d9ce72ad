"""The memory of a node's GPU cards, and the fraction of a card that a pod has."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from moorage.model.gpus import Share, SharingProtocol
from moorage.objects import keys
from moorage.objects.amounts import parse_amounts
from moorage.objects.context import ParseIssues
from moorage.objects.kai.shares import kai_share
from moorage.objects.scalars import parse_int, quoted
from moorage.objects.volcano.shares import volcano_card_memory, volcano_share
from moorage.objects.volcano.vgpu import vgpu_cards, vgpu_share
from moorage.objects.wire import tolerant
from moorage.objects.wire.cluster import Node
from moorage.objects.wire.meta import Unreadable
from moorage.objects.wire.pod import Pod
from moorage.resources import NANO, Quantity, Resources
from moorage.resources.pods import pod_request

_MIB = 2**20
_FROM_FIRST_DIGIT = re.compile(r"[0-9].*", re.DOTALL)


class GpuShareError(ValueError):
    """A pod's fraction of a card cannot be computed; the message says why."""


def labelled_card_memory(labels: Mapping[str, str]) -> Fraction | None:
    """Return MiB per card from the GPU vendors' labels, or None if absent. Raises ValueError if invalid."""
    nvidia = None
    if keys.NVIDIA_MEMORY in labels:
        try:
            stated = parse_int(labels[keys.NVIDIA_MEMORY], 1)
            nvidia = Fraction(stated // _MIB or stated)  # no card has a TiB, so such a value is bytes
        except ValueError as error:
            raise ValueError(f"label {keys.NVIDIA_MEMORY}: {error}") from None
    amd_keys = sorted(key for key in labels if key.startswith(keys.AMD_MEMORY_PREFIX))
    amd = [_amd_memory(key, size[0]) for key in amd_keys if (size := _FROM_FIRST_DIGIT.search(key))]
    if nvidia and amd:
        raise ValueError("it has both NVIDIA's and AMD's GPU memory labels")
    return min(amd) if amd else nvidia


def allocated_fraction(pod: Mapping[str, Any], node: Mapping[str, Any] | None = None) -> Quantity:
    """The part of each of its cards that a pod has, rounded up to a billionth.

    Both arguments are manifests. The node is needed only for a request in memory. Raises GpuShareError.
    """
    try:
        wire = _convert(pod, Pod, "the pod")
        containers = [container.name for container in (*wire.spec.init_containers, *wire.spec.containers)]
        share = kai_share(wire.metadata.annotations, containers) or _resource_share(wire, pod_request(pod))
        if share is None:
            wanted = f"{keys.GPU_FRACTION} or {keys.GPU_MEMORY}"
            raise ValueError(f"the pod asks for no share of a GPU: it has no {wanted}")
        return Quantity(1) * (share.fraction or (share.memory or 0) / _card_memory(node, share.protocol))
    except ValueError as error:
        raise GpuShareError(str(error)) from None


def _resource_share(pod: Pod, request: Resources) -> Share | None:
    return vgpu_share(pod, request) or volcano_share(request)


def _convert(manifest: Mapping[str, Any], wire: type[Pod | Node], what: str) -> Any:
    read = tolerant.convert(manifest, wire)
    if isinstance(read, Unreadable):
        raise ValueError(f"{what} cannot be read: {read.cause}")
    return read


def _card_memory(node: Mapping[str, Any] | None, protocol: SharingProtocol) -> Fraction:
    if node is None:
        raise ValueError("the pod asks for GPU memory, so its node is needed, and none was given")
    wire = _convert(node, Node, "the node")
    vgpu = vgpu_cards(wire.metadata.annotations.get(keys.VGPU_REGISTER, ""), ParseIssues())
    if protocol is SharingProtocol.VGPU and vgpu and vgpu.memory:
        return vgpu.memory
    try:
        capacity = parse_amounts(wire.status.allocatable | wire.status.capacity)
        memory = volcano_card_memory(capacity) or labelled_card_memory(wire.metadata.labels)
        if memory is None:
            nvidia, amd = keys.NVIDIA_MEMORY, keys.AMD_MEMORY_PREFIX
            raise ValueError(f"it has neither the label {nvidia} nor a {amd}.* one")
    except ValueError as error:
        raise ValueError(f"the card size of node {quoted(wire.metadata.name)} is unknown: {error}") from None
    return memory


def _amd_memory(key: str, size: str) -> Fraction:
    try:
        nanos = Quantity.parse(size).nanos
    except ValueError:
        nanos = 0
    if not 0 < nanos < 2**63 * NANO or nanos % NANO:
        raise ValueError(f"label {quoted(key)}: {quoted(size)} is not a size in bytes such as 192G")
    return Fraction(nanos // NANO, 10**6)
