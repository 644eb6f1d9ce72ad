"""What an API server fills in that depends on the time or on other objects. The catalog does the rest."""

from moorage.objects import keys, kinds
from moorage.objects.scalars import format_time
from moorage.objects.wire import cluster, pod, storage
from moorage.objects.wire.meta import Metadata, Object
from moorage.offline.inventory import Inventory

_NAMESPACE_LABEL = "kubernetes.io/metadata.name"


def apply_defaults(inventory: Inventory, now: float) -> None:
    namespaces = set()
    for each in inventory.each(kinds.POD, pod.Pod):
        each.metadata.creation_timestamp = each.metadata.creation_timestamp or each.status.start_time
        namespaces.add(each.metadata.namespace)
    _default_storage_class(inventory)
    _name_namespaces(inventory, namespaces)
    present = format_time(now)
    for kind in kinds.KINDS:
        for held in inventory.objects[kind].values():
            held.metadata.creation_timestamp = held.metadata.creation_timestamp or present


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
