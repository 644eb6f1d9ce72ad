"""Which pods the admission webhook sees, and which of them it rejects."""

import json
from collections.abc import Iterable

from moorage.model.gpus import VGPU_NUMBER, SharingProtocol
from moorage.objects import keys
from moorage.objects.context import ParseIssues
from moorage.objects.core.requirements import pod_share
from moorage.objects.kai.shares import share_annotations
from moorage.objects.kinds import POD
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.patches import Json
from moorage.resources.pods import pod_request

MUTATE, VALIDATE = "/mutate", "/validate"

# An update matches only if it changes a request or adds a container, so an outage blocks no other write.
_ASKS_FOR_A_SHARE = f"""\
object.metadata.?annotations.orValue({{}}).exists(key,
  (key in {json.dumps([keys.GPU_FRACTION, keys.GPU_MEMORY, keys.GPU_DEVICES])}
    || key.matches({json.dumps(f"^{keys.CONTAINER_GPU_MEMORY.pattern}$")}))
  && object.metadata.annotations[key] != ""
  && (oldObject == null || request.?subResource.orValue("") == "ephemeralcontainers"
    || oldObject.metadata.?annotations[?key].orValue("") != object.metadata.annotations[key]))
|| (oldObject == null || request.?subResource.orValue("") == "ephemeralcontainers")
  && object.spec.?containers.orValue([]).exists(container, container.?resources.?limits.orValue({{}})
    .exists(name, name in {json.dumps([VGPU_NUMBER, keys.VOLCANO_GPU_MEMORY])}))"""


def configurations(name: str, scheduler_names: Iterable[str], client_config: Json) -> list[Json]:
    """Return the mutating and validating configurations. `client_config`: a `url` or `service`, no path."""
    conditions = [
        {"name": "ours", "expression": f"object.spec.schedulerName in {json.dumps(list(scheduler_names))}"},
        {"name": "shares-a-gpu", "expression": _ASKS_FOR_A_SHARE},
    ]

    def configuration(kind: str, route: str, operations: dict[str, list[str]], **more: str) -> Json:
        rules = [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": verbs}
            for resource, verbs in operations.items()
        ]
        webhook = {
            "name": "gpu-sharing.moorage.dev",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "clientConfig": _routed(client_config, route),
            "rules": rules,
            "matchConditions": conditions,
        }
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"{kind}WebhookConfiguration"}
        return {**header, "metadata": {"name": name}, "webhooks": [webhook | more]}

    mutated = {"pods": ["CREATE"], "pods/ephemeralcontainers": ["UPDATE"]}
    return [
        configuration("Mutating", MUTATE, mutated, reinvocationPolicy="IfNeeded"),
        configuration("Validating", VALIDATE, {"pods": ["CREATE", "UPDATE"]}),
    ]


def sharing_protocol(pod: Json) -> SharingProtocol | None:
    """Return how the pod asks for a share, if it does. Raises ValueError for invalid KAI annotations.

    Volcano's resources are left for the scheduler to judge, as its settings may ignore them.
    """
    wire, issues = POD.convert(pod), ParseIssues()
    if not isinstance(wire, Pod) or not wire.spec.containers:
        return None  # the API server rejects it with its own message
    share = pod_share(wire, pod_request(pod), issues)
    if issues.obstacle and share_annotations(wire.metadata.annotations):
        raise ValueError(issues.obstacle.message)
    return share.protocol if share else None


def _routed(client_config: Json, route: str) -> Json:
    if "url" in client_config:
        return client_config | {"url": client_config["url"] + route}
    return client_config | {"service": client_config["service"] | {"path": route}}
