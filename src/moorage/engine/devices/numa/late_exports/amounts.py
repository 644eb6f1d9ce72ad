"""Checks an export's amounts against the pods that it includes.

An exporter counts only the containers that run for a pod's whole life. It leaves out what init containers
hold beyond that, and all or part of a pod that the kubelet is admitting just then.
"""

from collections.abc import Sequence

import numpy as np

from moorage.engine.devices.numa.late_exports.pods import TrackedPod
from moorage.engine.devices.numa.layout import Layout
from moorage.engine.devices.numa.topology_manager import FIRST_RESOURCE, POD_SCOPE
from moorage.engine.state.node_table import Ints, Mask


def listed_range(pod: TrackedPod, zones: int) -> tuple[Ints, Ints]:
    """Return the least and the most that an export which includes the pod shows of it in each zone."""
    if not pod.usages:
        most = np.tile(pod.request.peak, (zones, 1))
        return 0 * most, most
    return np.min([_listed(pod, usage) for usage in pod.usages], axis=0), np.max(pod.usages, axis=0)


def is_whole(layout: Layout, pod: TrackedPod, usage: Ints) -> bool:
    """False if the usage was predicted in a state too full for the pod, and so not in the real one."""
    needed = pod.request.peak.copy()
    needed[layout.memory] = pod.request.kept[layout.memory]
    return bool((usage.sum(axis=0) >= needed)[FIRST_RESOURCE:].all())


def correct_usages(layout: Layout, shown: Sequence[TrackedPod], used: Ints) -> None:
    """Drop the predicted usages that an export contradicts: a departure can change the kubelet's choice.

    A pod whose init containers hold more than exports show is then looked for in each zone, or that much
    would have to be kept free in all of them.
    """
    _drop_contradicted(shown, shown, used)
    for pod in shown:
        if not pod.usages and _hides_some_in_one_zone(layout, pod):
            alone = (layout.empty * row[:, None] for row in np.eye(len(used), dtype=np.int64))
            fitting = (free for free in alone if layout.admit(free, pod.request) is not None)
            pod.usages = [layout.take(free, pod.request).lasting for free in fitting]
            _drop_contradicted([pod], shown, used)


def drop_initial_usages(pod: TrackedPod, layout: Layout, tick: float) -> None:
    """Drop the usages that include the memory of init containers, if those had ended by this tick."""
    if len(pod.usages) > 1 and pod.initialized < tick:
        kept = pod.request.kept[layout.memory].sum()
        pod.usages = [usage for usage in pod.usages if usage[:, layout.memory].sum() <= kept] or pod.usages


def unlisted(layout: Layout, shown: Sequence[TrackedPod], used: Ints, tick: float) -> tuple[Ints, Ints]:
    """Return the least and the most that these pods held at this tick beyond the `used` of their export."""
    kept, held, by_zone, spare = np.zeros((4, *used.shape), np.int64)
    for pod in shown:
        most = np.max(pod.usages, axis=0) if pod.usages else pod.request.peak
        total = np.max([usage.sum(axis=0) for usage in pod.usages], axis=0) if pod.usages else most.copy()
        if pod.initialized < tick:
            total[layout.memory] = pod.request.kept[layout.memory]
        kept += pod.request.kept
        held += total
        by_zone += most
        spare += np.minimum(most, total - pod.request.kept)
    listed = np.minimum(used, by_zone).sum(axis=0)  # any more in a zone is another pod's, which may have left
    torn = np.maximum(kept - listed, 0)
    in_all = held - listed
    missing: Ints = np.maximum(np.minimum.reduce([in_all, by_zone - used, spare + torn]), 0)
    missing[:, :FIRST_RESOURCE] = 0
    certain = np.clip(in_all - (missing.sum(axis=0) - missing), 0, missing)  # what no other zone can hold
    return certain, missing


def _hides_some_in_one_zone(layout: Layout, pod: TrackedPod) -> bool:
    """True if an init container leaves CPUs or devices over, and no container can be in another zone."""
    request, part = pod.request, np.s_[layout.memory.stop :]
    left_over = (request.peak > request.kept)[part]
    if layout.config[POD_SCOPE] or not left_over.any():
        return bool(left_over.any())
    # What the first container leaves over ties each later one that asks for the same resource to its zone.
    rows = np.flatnonzero(request.amounts[:-1].any(axis=1))
    return not request.keeps[rows[0]] and bool((left_over & request.amounts[rows, part].all(axis=0)).any())


def _drop_contradicted(pods: Sequence[TrackedPod], shown: Sequence[TrackedPod], used: Ints) -> None:
    certain = {pod: listed_range(pod, len(used))[0] for pod in shown}
    total = sum(certain.values(), np.zeros_like(used))
    # A resource of which the export shows less than the pods hold proves nothing.
    counted: Mask = sum(pod.request.kept for pod in shown) <= used.sum(axis=0)
    counted[:FIRST_RESOURCE] = False
    for pod in pods:
        room = np.maximum(used - total + certain[pod], 0)
        pod.usages = [usage for usage in pod.usages if (_listed(pod, usage) <= room)[:, counted].all()]


def _listed(pod: TrackedPod, usage: Ints) -> Ints:
    """Return the least of this usage that an export shows in each zone."""
    least: Ints = np.maximum(usage - np.maximum(usage.sum(axis=0) - pod.request.kept, 0), 0)
    return least
