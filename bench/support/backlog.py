"""The objects that wait in the API server when a live race starts."""

from collections.abc import Iterator
from dataclasses import dataclass

from moorage.model.nodes import HOSTNAME
from moorage.objects import keys
from moorage.sandbox.api import Json

SCHEDULER_NAME = "bench"
NAMESPACE = "default"
ZONE = "topology.kubernetes.io/zone"
ZONES = 10
APPS = 20
SHAPES = [(cpus, gibibytes) for cpus in range(1, 9) for gibibytes in (4, 8, 16, 32, 64)]


@dataclass(frozen=True)
class Backlog:
    nodes: int = 5_000
    pods: int = 10_000
    gang_size: int = 1
    environment_bytes: int = 0
    spread: bool = False
    """Each pod avoids the nodes of its own app, and its app spreads evenly over the zones."""

    def node_manifests(self) -> Iterator[Json]:
        capacity = {"cpu": "96", "memory": "768Gi", "pods": "110", "nvidia.com/gpu": "8"}
        for index in range(self.nodes):
            labels = {HOSTNAME: node_name(index), ZONE: f"zone-{index % ZONES}"}
            yield {
                "metadata": {"name": node_name(index), "labels": labels},
                "status": {"capacity": capacity, "conditions": [{"type": "Ready", "status": "True"}]},
            }

    def group_manifests(self) -> Iterator[Json]:
        for first in range(0, self.pods, self.gang_size) if self.gang_size > 1 else ():
            yield {
                "apiVersion": "scheduling.volcano.sh/v1beta1",
                "kind": "PodGroup",
                "metadata": {"name": f"gang-{first // self.gang_size}"},
                "spec": {"minMember": min(self.gang_size, self.pods - first)},
            }

    def pod_manifest(self, index: int) -> Json:
        job = index // self.gang_size
        cpus, gibibytes = SHAPES[job % len(SHAPES)]
        limits = {"cpu": str(cpus), "memory": f"{gibibytes}Gi", "nvidia.com/gpu": "1"}
        container: Json = {"name": "main", "image": "example", "resources": {"limits": limits}}
        metadata: Json = {"name": pod_name(index)}
        spec: Json = {"schedulerName": SCHEDULER_NAME, "containers": [container]}
        if self.gang_size > 1:
            metadata["annotations"] = {keys.VOLCANO_GROUP: f"gang-{job}"}
        if self.environment_bytes:
            container["env"] = [{"name": "FILLER", "value": str(index).ljust(self.environment_bytes, "x")}]
        if self.spread:
            metadata["labels"] = {"app": f"app-{index % APPS}"}
            spec |= _spread_rules({"matchLabels": metadata["labels"]})
        return {"metadata": metadata, "spec": spec}


def node_name(index: int) -> str:
    return f"node-{index:05}"


def pod_name(index: int) -> str:
    return f"pod-{index:05}"


def _spread_rules(own_app: Json) -> Json:
    apart = {"labelSelector": own_app, "topologyKey": HOSTNAME}
    even = {"labelSelector": own_app, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "topologySpreadConstraints": [even],
    }
