"""A live cluster as input for the offline driver."""

from moorage.kube.config import ClusterConfig
from moorage.live.snapshot import Snapshot, namespace_snapshot, take_snapshot
from moorage.objects.kinds import NODE, POD
from moorage.offline.inventory import Inventory
from moorage.views.text import notice


def read_cluster(access: ClusterConfig) -> Inventory | None:
    """Return the cluster, or None if the user may not list all its pods and nodes."""
    snapshot = take_snapshot(access)
    return inventory_of(report_gaps(snapshot)) if snapshot.forbidden.keys().isdisjoint((POD, NODE)) else None


def read_cluster_or_namespace(access: ClusterConfig, namespace: str) -> tuple[Inventory, bool]:
    """Return the whole cluster and True if the user may read it; else one namespace and False."""
    snapshot = take_snapshot(access)
    if all(kind.owner for kind in snapshot.forbidden):
        return inventory_of(report_gaps(snapshot)), True
    snapshot = namespace_snapshot(access, namespace)
    if POD in snapshot.forbidden:
        raise snapshot.forbidden[POD]
    notice("you may not read the whole cluster, so this is what the scheduler last wrote")
    return inventory_of(snapshot), False


def report_gaps(snapshot: Snapshot) -> Snapshot:
    for gap in snapshot.gaps():
        notice(gap)
    return snapshot


def inventory_of(snapshot: Snapshot) -> Inventory:
    return Inventory.of(snapshot.manifests, "the cluster")
