"""The pods tracked on a node with NUMA zones, and which of them an export includes."""

import math
from typing import NamedTuple

from moorage.engine.devices.numa.layout import Layout, zone_request
from moorage.engine.state.node_table import Ints
from moorage.engine.state.records import Allocation
from moorage.model.gpus import GPU, SharingProtocol
from moorage.model.numa import ContainerKind, ContainerRequirements, NumaRequirements
from moorage.model.tasks import Phase
from moorage.resources import Resources

_HOLDER = NumaRequirements((ContainerRequirements(ContainerKind.MAIN, Resources({GPU: 1})),))


class TrackedPod:
    """A pod's life on one node. Times are ticks: per-node serial numbers that order decisions and events."""

    def __init__(self, allocation: Allocation, layout: Layout, tick: int, *, assumed: bool) -> None:
        self.allocation = allocation
        self.task = allocation.pod.task
        self.request = zone_request(allocation.pod.shape.requirements.numa, layout.names)
        self.assumed = tick if assumed else 0  # 0 if it was first seen bound
        self.bound = False
        self.arrived: float | None = tick  # None once an export has included the pod
        self.started = math.inf  # the kubelet had admitted the pod by this tick
        # Its init containers had given their memory back by this tick.
        self.initialized = math.inf if assumed or self.task.phase is Phase.PENDING else 0
        self.terminating: int | None = None  # from this tick on, the kubelet may free the pod's zones
        self.evicted = False  # by this scheduler, so only after the pods placed earlier were admitted
        self.left: int | None = None  # permanently if `gone`, otherwise only in a trial
        self.gone = False
        self.released = False  # an export has shown it gone

        # The pod's possible usage of each zone, likeliest first; empty if unknown.
        may_be_recorded = self.request.aligned and not assumed
        record = layout.recorded(allocation.zones, self.request) if may_be_recorded else None
        self.usages: list[Ints] = [] if record is None else [record]
        self.recorded = record is not None

        self.holders: dict[str, TrackedPod] = {}  # by card, those that binding this sharer may create

    def plan_holders(self, layout: Layout) -> None:
        for card in cards_with_holders(self.allocation, layout):
            holder = self.holders[card] = TrackedPod(self.allocation, layout, self.assumed, assumed=True)
            holder.request = zone_request(_HOLDER, layout.names)

    def may_precede(self, arrival: "TrackedPod") -> bool:
        """True if the kubelet may have freed this pod's zones, unnoticed, before it admitted `arrival`."""
        if self.terminating is None or arrival.arrived is None or arrival is self:
            return False
        earliest = max(self.arrived or 0, self.terminating if self.evicted else 0)
        return earliest < arrival.arrived < (self.left or math.inf) and self.terminating < arrival.started


class ExportMatch(NamedTuple):
    """One guess at which of the unconfirmed arrivals and departures an export includes."""

    arrivals: frozenset[TrackedPod] = frozenset()
    departures: frozenset[TrackedPod] = frozenset()

    def shows(self, pod: TrackedPod) -> bool:
        return (pod.arrived is None or pod in self.arrivals) and pod not in self.departures


def cards_with_holders(allocation: Allocation, layout: Layout) -> tuple[str, ...]:
    """Return the pod's shared cards, if a holder pod takes each of them from a zone."""
    is_held = allocation.cards and GPU in layout.names and allocation.pod.task.shares_by(SharingProtocol.KAI)
    return allocation.cards if is_held else ()
