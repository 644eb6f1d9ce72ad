"""Which rack the map draws a node in."""

import re
from collections.abc import Iterable

from moorage.model.gpus import MODEL_LABEL
from moorage.model.statuses import NodeStatus
from moorage.views.html.devices import hardware_name
from moorage.views.html.page_state import NodeView

# Widest first. Of each level's labels, the first that a node has counts.
_LEVELS = (
    ("topology.kubernetes.io/zone",),
    (
        "topology.kubernetes.io/block",
        "cloud.google.com/gce-topology-block",
        "network.topology.nvidia.com/spine",
        "topology.k8s.aws/network-node-layer-2",
    ),
    (
        "topology.kubernetes.io/rack",
        "rack",
        "cloud.google.com/gce-topology-subblock",
        "network.topology.nvidia.com/leaf",
        "topology.k8s.aws/network-node-layer-3",
        "nvidia.com/gpu.clique",
    ),
)
_PRODUCT_LABELS = (MODEL_LABEL, "amd.com/gpu.product-name", "cloud.google.com/gke-accelerator")
_DIGITS = re.compile(r"\d+", re.ASCII)


def by_rack(node_views: Iterable[NodeView]) -> list[tuple[tuple[str, ...], list[NodeView]]]:
    """Group nodes by rack path, widest domain first. Nodes with no rack come last, by GPU product."""
    racks: dict[tuple[bool, bool, tuple[str, ...]], list[NodeView]] = {}
    for view in sorted(node_views, key=lambda view: _natural_key(view.status.node.key)):
        status = view.status
        if path := status.domains or _labelled_path(status):
            key = (False, False, path)
        else:
            hardware = hardware_name(view)
            key = (True, not hardware, (product(status) or hardware or "No GPUs",))
        racks.setdefault(key, []).append(view)
    order = sorted(racks, key=lambda key: (key[:2], [*map(_natural_key, key[2])]))
    return [(key[2], racks[key]) for key in order]


def product(status: NodeStatus) -> str:
    return _first_value(status, _PRODUCT_LABELS)


def _labelled_path(status: NodeStatus) -> tuple[str, ...]:
    return tuple(filter(None, (_first_value(status, labels) for labels in _LEVELS)))


def _first_value(status: NodeStatus, labels: tuple[str, ...]) -> str:
    return next(filter(None, map(status.node.labels.get, labels)), "")


def _natural_key(name: str) -> str:
    """Sorts node-9 before node-10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(12), name)
