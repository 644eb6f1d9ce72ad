"""The two ways to ask for nodes: a stand-in pod, and a ProvisioningRequest with its PodTemplates."""

import hashlib
import re
from collections.abc import Iterator, Sequence

import msgspec

from moorage.model.tasks import Task
from moorage.objects import keys
from moorage.objects.autoscaling.pod_sets import PodSet
from moorage.objects.wire.meta import TRUE, Condition, Named, Object, Wire
from moorage.objects.writes.patches import Json
from moorage.objects.writes.pods import SCHEDULED, UNSCHEDULABLE

ATOMIC_CLASS = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
MOST_POD_SETS = 32  # that a ProvisioningRequest may have
_ENDED = ("Failed", "BookingExpired", "CapacityRevoked")
_NAME_KEPT = 40

# Autoscalers add nodes only for a pod with this condition, and no scheduler gives it to a stand-in.
_WAITING = {
    "type": SCHEDULED,
    "status": "False",
    "reason": UNSCHEDULABLE,
    "message": "It stands in for shares of a GPU.",
}
STAND_IN_STATUS = {"status": {"conditions": [_WAITING]}}


class _PodSetReference(Wire):
    pod_template_ref: Named = msgspec.field(default_factory=Named)


class _Spec(Wire):
    pod_sets: tuple[_PodSetReference, ...] = ()


class _Status(Wire):
    conditions: tuple[Condition, ...] | None = None


class ProvisioningRequest(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def has_ended(self) -> bool:
        """True if the autoscaler will do no more for it."""
        return any(each.type in _ENDED and each.status in TRUE for each in self.status.conditions or ())

    @property
    def template_names(self) -> list[str]:
        return [each.pod_template_ref.name for each in self.spec.pod_sets]


def stand_in_pods(pod_set: PodSet, namespace: str, requester: str) -> Iterator[Json]:
    """Yield one pod for each of the set. A name stays the same for as long as that card is needed."""
    stated = pod_set.template["spec"]
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    spec = stated | {
        "containers": [each | {"securityContext": security} for each in stated["containers"]],
        "schedulerName": keys.STAND_IN_SCHEDULER,
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    stem = f"stand-in-{_digest(requester, spec)}"
    for index in range(pod_set.count):
        metadata = _metadata(f"{stem}-{index}", namespace, requester)
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def provisioning_request(
    job: str, owner: Task, pod_sets: Sequence[PodSet], requester: str
) -> tuple[Json, list[Json]]:
    """Return a request without its `apiVersion`, and its templates. All go with `owner`, a pod of the gang.

    A request cannot be changed, so its name depends on all that it asks for.
    """
    # The name of a gang that has no object may be invalid for one. A Workload's gangs have colons.
    stem = re.sub(r"[^a-z0-9.-]", "-", job.partition("/")[2].lower())[:_NAME_KEPT].rstrip(".-")
    name = f"{stem}-{_digest(requester, owner.uid, pod_sets)}"
    owners = {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid}]}
    templates, references = [], []
    for index, each in enumerate(pod_sets):
        metadata = _metadata(f"{name}-{index}", owner.namespace, requester) | owners
        templates.append(
            {"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": each.template}
        )
        references.append({"podTemplateRef": {"name": metadata["name"]}, "count": each.count})
    spec = {"provisioningClassName": ATOMIC_CLASS, "podSets": references}
    metadata = _metadata(name, owner.namespace, requester) | owners
    return {"kind": "ProvisioningRequest", "metadata": metadata, "spec": spec}, templates


def _metadata(name: str, namespace: str, requester: str) -> Json:
    return {
        "name": name,
        "namespace": namespace,
        "labels": keys.MADE_BY_US,
        "annotations": {keys.REQUESTED_BY: requester},
    }


def _digest(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:12]
