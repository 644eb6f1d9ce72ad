"""What an API server fills in when an object is created."""

from moorage.objects import keys, kinds
from moorage.objects.scalars import format_time
from moorage.objects.wire import cluster, pod, storage, volcano
from moorage.objects.wire.meta import Metadata, Object
from moorage.offline.inventory import Inventory

_NAMESPACE_LABEL = "kubernetes.io/metadata.name"


def apply_defaults(inventory: Inventory, now: float) -> None:
    runtimes = {
        each.metadata.name: each for each in inventory.each(kinds.RUNTIME_CLASS, cluster.RuntimeClass)
    }
    namespaces = set()
    for each in inventory.each(kinds.POD, pod.Pod):
        _default_pod(each.spec, runtimes.get(each.spec.runtime_class_name))
        each.metadata.creation_timestamp = each.metadata.creation_timestamp or each.status.start_time
        namespaces.add(each.metadata.namespace)
    for reservation in inventory.each(kinds.RESERVATION, volcano.Reservation):
        for task in reservation.spec.tasks:
            _default_pod(task.template.spec, runtimes.get(task.template.spec.runtime_class_name))
    for node in inventory.each(kinds.NODE, cluster.Node):
        node.status.allocatable = node.status.allocatable or node.status.capacity
    _default_storage_class(inventory)
    _name_namespaces(inventory, namespaces)
    present = format_time(now)
    for kind in kinds.KINDS:
        for held in inventory.objects[kind].values():
            held.metadata.creation_timestamp = held.metadata.creation_timestamp or present


def _default_pod(spec: pod.PodSpec, runtime: cluster.RuntimeClass | None) -> None:
    containers = spec.containers + spec.init_containers
    for container in containers:
        if container.resources and container.resources.limits:
            container.resources.requests = container.resources.limits | container.resources.requests
        if spec.host_network:
            for port in container.ports:
                port.host_port = port.host_port or port.container_port
    if spec.resources:
        # Where containers ask for a resource, the pod's request is their sum and not the pod's limit.
        asked = {name for each in containers if each.resources for name in each.resources.requests}
        unasked = {name: amount for name, amount in spec.resources.limits.items() if name not in asked}
        spec.resources.requests = unasked | spec.resources.requests
    if runtime:
        spec.overhead = spec.overhead or runtime.overhead.pod_fixed
        spec.node_selector = runtime.scheduling.node_selector | spec.node_selector
        spec.tolerations += tuple(t for t in runtime.scheduling.tolerations if t not in spec.tolerations)


def _default_storage_class(inventory: Inventory) -> None:
    """Of several default classes, the newest is given, and then the first by name."""
    marked = [
        each.metadata
        for each in inventory.each(kinds.STORAGE_CLASS, Object)
        if each.metadata.annotations.get(keys.DEFAULT_STORAGE_CLASS) == "true"
    ]
    if not marked:
        return
    chosen = max(sorted(marked, key=lambda each: each.name), key=lambda each: each.creation_timestamp or "")
    for claim in inventory.each(kinds.CLAIM, storage.PersistentVolumeClaim):
        if (
            claim.spec.storage_class_name is None
            and keys.BETA_STORAGE_CLASS not in claim.metadata.annotations
        ):
            claim.spec.storage_class_name = chosen.name


def _name_namespaces(inventory: Inventory, in_use: set[str]) -> None:
    """Namespace selectors can match a namespace's name, whether or not its manifest is there."""
    held = inventory.objects[kinds.NAMESPACE]
    for name in sorted(in_use - held.keys()):
        held[name] = cluster.Namespace(Metadata(name=name))
    for name, namespace in held.items():
        namespace.metadata.labels = namespace.metadata.labels | {_NAMESPACE_LABEL: name}
