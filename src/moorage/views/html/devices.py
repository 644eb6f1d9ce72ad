"""A node's devices beside its whole GPUs: MIG instances, other extended resources, and those of DRA."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from moorage.model.format import some_of
from moorage.model.gpus import AMD_GPU, GPU
from moorage.resources import NANO
from moorage.resources.names import is_accelerator, is_extended
from moorage.views.html.page_state import NodeView, PodState

_MIG_PREFIX = "nvidia.com/mig-"
# Resources that divide a card's memory or compute, or count the same cards again for a sharing scheme.
_NO_DEVICE = re.compile(r"^(volcano\.sh|moorage\.dev)/|mem|cores")


class Devices(NamedTuple):
    """Those of one extended resource or DRA driver."""

    name: str
    total: int
    taken: int
    free: int
    note: str
    is_drawn: bool  # on the map, as the node's GPUs are
    by_pod: Mapping[str, int]


def devices_of(view: NodeView) -> Iterator[Devices]:
    status = view.status
    present = [each.task for each, state in view.pods if state is not PodState.EVICTED]
    drivers = {each.driver for each in status.drivers if not status.gpus and is_accelerator(each.driver)}
    counted_elsewhere = {GPU, AMD_GPU, *(f"{each.driver}/devices" for each in status.drivers)}
    for name, nanos in sorted(status.node.allocatable.nanos.items()):
        if (
            nanos >= NANO
            and name not in counted_elsewhere
            and is_extended(name)
            and not _NO_DEVICE.search(name)
        ):
            asked = ((task.key, task.requirements.request.nanos.get(name)) for task in present)
            by_pod = Counter({key: amount // NANO for key, amount in asked if amount})
            total, taken = nanos // NANO, min(by_pod.total(), nanos // NANO)
            is_drawn = name.startswith(_MIG_PREFIX) or (is_accelerator(name) and not (status.gpus or drivers))
            yield Devices(name, total, taken, total - taken, "", is_drawn, by_pod)
    for each in status.drivers:
        note = each.flaw or (f"tainted: {some_of(each.tainted)}" if each.tainted else "")
        yield Devices(
            each.driver, each.total, each.taken, each.free, note, each.driver in drivers, each.by_pod
        )


def hardware_name(view: NodeView) -> str:
    """Return what a node with no rack and no product label is filed under."""
    if view.status.gpus:
        return "GPU nodes"
    drawn = next((each.name for each in devices_of(view) if each.is_drawn), "")
    return "MIG nodes" if drawn.startswith(_MIG_PREFIX) else drawn
