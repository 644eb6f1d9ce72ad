"""A simulated node's NUMA hardware and kubelet settings."""

from typing import Annotated, Literal

import msgspec

from moorage.resources import Resources

LAYOUT_ANNOTATION = "sandbox.moorage.dev/numa"
LOCAL_COST, REMOTE_COST = 10, 20
MAX_ZONES = 8

Policy = Literal["none", "best-effort", "restricted", "single-numa-node"]


class Zone(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    id: Annotated[int, msgspec.Meta(ge=0, lt=64)]
    capacity: dict[str, str | int]
    reserved: dict[str, str | int] = {}
    costs: dict[int, int] = {}

    def allocatable(self) -> Resources:
        return Resources(self.capacity) - Resources(self.reserved)

    def cost(self, other: int) -> int:
        return self.costs.get(other, LOCAL_COST if other == self.id else REMOTE_COST)


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, rename="camel"):
    """A node's NUMA setup. The CPU manager is static; so is the memory manager if the zones list memory."""

    zones: Annotated[tuple[Zone, ...], msgspec.Meta(min_length=1, max_length=MAX_ZONES)]
    policy: Policy = "single-numa-node"
    scope: Literal["container", "pod"] = "container"
    prefer_closest: bool = False
    """The topology manager's option `prefer-closest-numa-nodes`."""
    lock_memory: bool = True
    """The memory manager's rule that a zone serves only one set of zones at a time."""
    export_delay: float = 1.0
    """Seconds by which the NodeResourceTopology lags behind a change."""
    fingerprint: bool = True
    """Whether the NodeResourceTopology has a fingerprint of the pods that it counts."""

    def annotation(self) -> dict[str, str]:
        """Returns the annotation that gives a Node this layout. Set it when creating the Node."""
        return {LAYOUT_ANNOTATION: msgspec.json.encode(self).decode()}
