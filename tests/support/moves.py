"""Manifests of pods that can be moved."""

from tests.support.manifests import node, pod

MOVES = {"maxMovesPerHour": 10}
TWO = [node("a", gpu=8), node("b", gpu=8)]


def owned(made, name=None, kind="ReplicaSet"):
    """The pod under a controller, which has the pod's own name unless one is given."""
    owner = {
        "apiVersion": "apps/v1",
        "kind": kind,
        "name": name or made["metadata"]["name"],
        "controller": True,
    }
    made["metadata"]["ownerReferences"] = [owner]
    return made


def movable(name, on=None, owner=None, kind="ReplicaSet", **options):
    return owned(pod(name, on=on, preemptible=True, **options), owner, kind)


def moves_of(result):
    """Each moved pod's destination. Nothing else may have been evicted."""
    rows = result.by_name("evictions")
    assert all(row["reason"] == "Moved" for row in rows.values())
    return {name: row["to"] for name, row in rows.items()}
