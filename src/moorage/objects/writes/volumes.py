"""What the volume controller and provisioners take as the scheduler's choice. Both are merge patches."""

from moorage.model.storage import Claim
from moorage.objects import keys
from moorage.objects.writes.patches import Json


def prebinding(claim: Claim) -> Json:
    """For a PersistentVolume: the controller completes it, or undoes it if the claim gets another."""
    namespace, _, name = claim.key.partition("/")
    reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name}
    return {
        "metadata": {"annotations": {keys.BOUND_BY_CONTROLLER: "yes"}},
        "spec": {"claimRef": reference | {"uid": claim.uid}},
    }


def node_selection(node: str) -> Json:
    """For a PersistentVolumeClaim: its provisioner makes a volume that this node can reach."""
    return {"metadata": {"annotations": {keys.SELECTED_NODE: node}}}
