"""Changes to the input that answer "what if?"."""

from collections.abc import Collection

from moorage.errors import InputError
from moorage.objects import keys, kinds
from moorage.objects.wire import dra, pod
from moorage.offline.inventory import Inventory


def remove_nodes(inventory: Inventory, names: Collection[str]) -> None:
    """Remove nodes. Their pods turn pending; DaemonSet, static, holder and terminating ones are deleted."""
    for name in dict.fromkeys(names):
        if inventory.objects[kinds.NODE].pop(name, None) is None:
            raise InputError(f"--without-node: the input has no node {name!r}")
    leaving = set()
    for each in list(inventory.each(kinds.POD, pod.Pod)):
        if each.status.nominated_node_name in names:
            each.status.nominated_node_name = ""
        if each.spec.node_name not in names or each.status.has_ended:
            continue
        leaving.add(each.metadata.key)
        if _goes_with_its_node(each):
            del inventory.objects[kinds.POD][each.metadata.key]
        else:
            each.spec.node_name = ""
            each.status = pod.PodStatus(resource_claim_statuses=each.status.resource_claim_statuses)
    for claim in inventory.each(kinds.RESOURCE_CLAIM, dra.ResourceClaim) if leaving else ():
        consumers, namespace = claim.status.reserved_for, claim.metadata.namespace
        staying = tuple(each for each in consumers if f"{namespace}/{each.name}" not in leaving)
        if staying != consumers:
            claim.status = dra.ClaimStatus(claim.status.allocation if staying else None, staying)


def _goes_with_its_node(each: pod.Pod) -> bool:
    metadata = each.metadata
    return (
        metadata.deletion_timestamp is not None
        or metadata.namespace == keys.HOLDER_NAMESPACE
        or keys.MIRROR_POD in metadata.annotations
        or any(owner.kind in ("DaemonSet", "Node") for owner in metadata.owner_references)
    )
