"""NUMA admission by the sandbox's model of a kubelet, which shares no code with the engine, and exports."""

import copy

from moorage.model.gpus import GPU
from moorage.model.numa import ContainerKind, NodeZones, NumaPolicy, Zone
from moorage.model.tasks import Task
from moorage.resources import NANO, Resources
from moorage.sandbox.kubelet import layout
from moorage.sandbox.kubelet.exporter import fingerprint
from moorage.sandbox.kubelet.numa import NumaNode
from moorage.sandbox.kubelet.refusal import Refusal

_POLICIES = ["single-numa-node", "single-numa-node", "restricted", "restricted", "best-effort", "none"]


class Kubelets:
    """The kubelets of the nodes that have NUMA zones. Each admits a pod at the moment of its bind."""

    def __init__(self, store):
        self._store = store
        self.by_node = {}

    def add(self, node):
        """Splits the node's CPUs and GPUs between two zones, if it is to have any."""
        if not self._store.uses("numa", 0.75):
            return
        pick, amounts = self._store.chance.choice, node.allocatable.nanos
        half = {name: amounts[name] // NANO // 2 for name in ("cpu", GPU) if name in amounts}
        zones = layout.Zone(0, half), layout.Zone(1, half)
        self.by_node[node.key] = NumaNode(
            layout.Layout(
                zones, pick(_POLICIES), pick(["container", "pod"]), fingerprint=pick([True, True, False])
            )
        )
        self._export(node.key)

    def remove(self, node):
        if self.by_node.pop(node.key, None):
            self._store.remove(self._store.objects[NodeZones, node.key])

    def admit(self, placement):
        """Whether the node's kubelet, if it has zones, accepts the pod."""
        self._release_ended()
        kubelet = self.by_node.get(placement.node)
        return kubelet is None or _admit(kubelet, placement.task) is not None

    def predict(self, placement, earlier):
        """The zones that the pod would get after the `earlier` placements, or None if it would be refused."""
        self._release_ended()
        kubelet = copy.copy(self.by_node[placement.node])
        kubelet.pods = dict(kubelet.pods)
        for each in earlier:
            if each.node == placement.node:
                _admit(kubelet, each.task)
        return _admit(kubelet, placement.task)

    def export(self):
        """Publishes what each node's zones have free now. Until the next call, the exports fall behind."""
        self._release_ended()
        for name in self.by_node:
            self._export(name)

    def _release_ended(self):
        for kubelet in self.by_node.values():
            for key in list(kubelet.pods):
                task = self._store.objects.get((Task, key))
                if task is None or task.finished or task.node is None:  # a replacement may have the name
                    kubelet.release(key)

    def _export(self, name):
        kubelet = self.by_node[name]
        free, stated = kubelet.available(), kubelet.layout
        zones = tuple(
            Zone(zone.id, Resources(zone.capacity), zone.allocatable(),
                 Resources.from_nanos({resource: free[resource, zone.id] for resource in zone.capacity}))
            for zone in stated.zones
        )  # fmt: skip
        pods = fingerprint(kubelet.pods) if stated.fingerprint else None
        self._store.put_if_changed(
            NodeZones(
                name, zones, NumaPolicy(stated.policy), stated.scope == "pod", fingerprint=pods, lags=True
            )
        )


def _admit(kubelet, task):
    try:
        return kubelet.admit(task.key, _manifest(task))
    except Refusal:
        return None


def _manifest(task):
    """A pod whose containers ask for exactly what the task needs aligned."""
    spec = {"initContainers": [], "containers": []}
    for each in task.requirements.numa.containers if task.requirements.numa else ():
        container = {"resources": {"limits": each.aligned.to_dict() | {"memory": "1Gi"}}}
        if each.stage is ContainerKind.SIDECAR:
            container["restartPolicy"] = "Always"
        spec["containers" if each.stage is ContainerKind.MAIN else "initContainers"].append(container)
    return {"spec": spec}
