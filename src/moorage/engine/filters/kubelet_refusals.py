"""Remembers the nodes whose kubelets keep refusing pods, so that they are the last choice for like pods.

A refused pod fails for good and frees its room at once, so packing alone would send the next one there too.
Pods are alike if they ask for the same kind of device. Refusals of pods with no device speak for all pods.
"""

from collections.abc import Callable, Iterable
from math import inf
from typing import NamedTuple

import numpy as np

from moorage.engine.state.node_table import Mask, NodeTable
from moorage.engine.state.protocols import Ledger
from moorage.engine.state.records import PodInfo
from moorage.engine.state.shapes import Shape
from moorage.model.gpus import GPU
from moorage.model.reasons import ObjectWarning
from moorage.resources.names import is_extended

_SEVERAL = 3
_REMEMBERED_MINUTES = 30
_ANY_POD = ""  # in place of a device's name


class _Refusal(NamedTuple):
    forgotten_at: float
    pod: tuple[str, str]  # key and UID
    reason: str


class KubeletRefusals(Ledger):
    """A refusal outlives its pod, since controllers delete failed pods at once."""

    def __init__(self, node_table: NodeTable, now: Callable[[], float]) -> None:
        self._node_table, self._now = node_table, now
        self.refusing: dict[str, set[str]] = {}  # by device, the nodes with several refusals
        self.additions = 0  # how often a node has been added to `refusing` by a refusal
        self._latest: dict[tuple[str, str], list[_Refusal]] = {}  # by node and device, oldest first
        self._valid_until = inf
        self._masks: dict[str, Mask] = {}

    def note(self, pod: PodInfo) -> None:
        """Record that the pod's kubelet has refused it. Seeing the same pod again changes nothing."""
        task = pod.task
        assert task.node is not None and task.kubelet_refusal is not None
        at = min(task.started or task.scheduled or task.created, self._now())
        refusal = _Refusal(at + 60 * _REMEMBERED_MINUTES, (task.key, task.uid), task.kubelet_refusal)
        for device in _devices(pod.shape) or [_ANY_POD]:
            latest = self._latest.setdefault((task.node, device), [])
            if all(each.pod != refusal.pod for each in latest):
                latest[:] = sorted([*latest, refusal])[-_SEVERAL:]
                self._valid_until = min(self._valid_until, latest[0].forgotten_at)
                if len(latest) == _SEVERAL and task.node not in self.refusing.get(device, ()):
                    self.additions += 1
                    self.refusing.setdefault(device, set()).add(task.node)
                    self._masks.pop(device, None)

    def node_changed(self, row: int) -> None:
        self._masks.clear()

    def trusted(self, pods: Iterable[PodInfo], within: Mask | None) -> Mask | None:
        """Return `within` less the nodes that refuse pods like these, or None if that leaves none out."""
        self._forget_old()
        shapes = {pod.shape for pod in pods} if self.refusing else ()
        devices = {_ANY_POD}.union(*map(_devices, shapes)) & self.refusing.keys()
        if not devices:
            return None
        rows = self._node_table.present if within is None else within
        refusing: Mask = np.logical_or.reduce([self._mask(device) for device in devices])
        return rows & ~refusing if (rows & refusing).any() else None

    def warnings(self) -> list[ObjectWarning]:
        self._forget_old()
        found = []
        for device, names in self.refusing.items():
            pods = f"pods that ask for {device}" if device else "pods"
            for name in names & self._node_table.rows.keys():
                reasons = ", ".join(sorted({each.reason for each in self._latest[name, device]}))
                message = (
                    f"its kubelet has refused several {pods} within {_REMEMBERED_MINUTES} minutes "
                    f"({reasons}), so it is the last choice for {'such' if device else 'all'} pods"
                )
                found.append(ObjectWarning.about("Node", name, message))
        return found

    def _mask(self, device: str) -> Mask:
        mask, rows = self._masks.get(device), self._node_table.rows
        if mask is None or len(mask) != self._node_table.size:
            refusing = (rows[name] for name in self.refusing[device] if name in rows)
            mask = self._masks[device] = self._node_table.mask_of(refusing)
        return mask

    def _forget_old(self) -> None:
        now = self._now()
        if now < self._valid_until:
            return
        recent = ((key, [r for r in some if r.forgotten_at > now]) for key, some in self._latest.items())
        self._latest = {key: some for key, some in recent if some}
        self._valid_until = min((some[0].forgotten_at for some in self._latest.values()), default=inf)
        self.refusing, self._masks = {}, {}
        for (name, device), some in self._latest.items():
            if len(some) == _SEVERAL:
                self.refusing.setdefault(device, set()).add(name)


def _devices(shape: Shape) -> set[str]:
    """Return the kinds of device that the shape asks for. A share of a card counts as a GPU."""
    named = {name for name, _ in shape.amounts if is_extended(name)}
    return named | {GPU} if shape.share else named
