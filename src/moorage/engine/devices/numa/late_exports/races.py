"""Which zones a pod may get if other pods leave unannounced before the kubelet admits it.

More room can do harm. The kubelet gives each container the lowest set of zones that fits and never
backtracks, so a freed zone may draw a container to where it blocks the next container or pod.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from moorage.engine.devices.numa import topology_manager
from moorage.engine.devices.numa.layout import Layout, ZoneRequest
from moorage.engine.devices.numa.topology_manager import FIRST_RESOURCE, SPARE, TAKEN, USABLE, next_hint
from moorage.engine.state.node_table import Ints


def free_after(layout: Layout, free: Ints, request: ZoneRequest) -> tuple[list[Ints], bool]:
    """Return the least left free by each way of admitting the pod, and whether admission is certain.

    Each zone may have anything from `free` up to its whole allocatable amount.
    """
    rests, is_certain = _free_after(layout, free.tobytes(), *request.key)
    if layout.config[topology_manager.POD_SCOPE] and (overlooked := request.peak - request.amounts[-1]).any():
        return [layout.clamp(rest - overlooked) for rest in rests], False
    return rests, is_certain


@lru_cache(maxsize=4096)
def _free_after(layout: Layout, free: bytes, asks: bytes, kept: tuple[bool, ...]) -> tuple[list[Ints], bool]:
    start = np.zeros((topology_manager.PLANES, *layout.empty.shape), np.int64)
    start[USABLE] = np.frombuffer(free, np.int64).reshape(layout.empty.shape)
    ways, is_admission_certain = [start], True
    rows = np.frombuffer(asks, np.int64).reshape(len(kept) + 1, -1).copy()  # kernels need it writable
    merges = list(zip(rows, (*kept, True), strict=True))
    for amounts, keeps in merges[-1:] if layout.config[topology_manager.POD_SCOPE] else merges[:-1]:
        if not amounts.any():
            continue
        following = {}
        for work in ways:
            certain = next_hint.run(work[USABLE], work[SPARE], layout.sizes, layout.config, amounts, 0)
            is_admission_certain = is_admission_certain and bool(certain)
            for way in _next_states(layout, work, amounts, keeps, certain):
                following[way.tobytes()] = way
        ways = list(following.values())
    return [work[USABLE] - work[SPARE] for work in ways], is_admission_certain


def _next_states(layout: Layout, work: Ints, amounts: Ints, keeps: bool, certain: int) -> Iterator[Ints]:
    """Yield the state after each possible hint, up to `certain` (the hint if none leaves, or 0)."""
    most = layout.empty - work[TAKEN] + work[SPARE]
    hint = 0
    while hint := next_hint.run(most, work[SPARE], layout.sizes, layout.config, amounts, hint):
        way = work.copy()
        if hint != certain:
            _free_just_enough(layout, way[USABLE], most, amounts, hint)
        topology_manager.allocate.run(way, layout.sizes, layout.config, amounts, hint, keeps)
        if hint & hint - 1:
            _assume_worst_split(layout, work, way, amounts, hint, keeps)
        yield way
        if hint == certain:
            return


def _assume_worst_split(
    layout: Layout, before: Ints, way: Ints, amounts: Ints, hint: int, keeps: bool
) -> None:
    """Let each zone of the hint give all the CPUs and devices it can, since departures change the split."""
    part = np.s_[[zone for zone in range(len(layout.ids)) if hint >> zone & 1], layout.memory.stop :]
    given = np.minimum(before[USABLE][part], amounts[layout.memory.stop :])
    if keeps:
        way[USABLE][part] = before[USABLE][part] - given
        way[SPARE][part] = np.minimum(way[SPARE][part], way[USABLE][part])
    else:
        way[SPARE][part] = np.maximum(way[SPARE][part], given)


def _free_just_enough(layout: Layout, usable: Ints, most: Ints, amounts: Ints, hint: int) -> None:
    zones = [zone for zone in range(len(usable)) if hint >> zone & 1]
    for zone in zones:
        short = np.maximum(amounts - usable[zones].sum(axis=0), 0)
        usable[zone] += np.minimum(short, np.maximum(most[zone] - usable[zone], 0))
        is_locked = usable[zone, topology_manager.MEM_SETS] != usable[zone, topology_manager.MEM_USERS] * hint
        if is_locked and amounts[layout.memory].any():
            usable[zone, :FIRST_RESOURCE] = most[zone, :FIRST_RESOURCE]
