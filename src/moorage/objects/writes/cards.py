"""The labels and annotations that record a sharer's cards, and the holder pod of a shared card."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from moorage.model.gpus import GPU, HOLDER_MEMORY
from moorage.model.selectors import whole_number
from moorage.objects import keys
from moorage.objects.kai.shares import card_labels
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.patches import Json

RECEIVED_A_FRACTION = {keys.RECEIVED_RESOURCE_TYPE: "Fraction"}
HANDED_BY_US = {keys.CARDS_HANDED: "true"}
NAME_VARIABLE, NAMESPACE_VARIABLE = "POD_NAME", "POD_NAMESPACE"


@dataclass(frozen=True, slots=True)
class HolderSpec:
    image: str
    service_account: str = keys.HOLDER_APP
    runtime_class: str = ""  # or `gpu_operator.AUTO`
    priority_class: str = ""


def volcano_annotations(pod: Pod, cards: Sequence[str], nanoseconds: int) -> dict[str, str]:
    """Also resets `gpu-assigned`: a copy of a running pod has it set, and the device plugin would skip it."""
    unserved = {keys.GPU_ASSIGNED: "false"} if keys.GPU_ASSIGNED in pod.metadata.annotations else {}
    return {keys.GPU_INDEX: ",".join(cards), keys.PREDICATE_TIME: str(nanoseconds), **unserved}


def card_label_patch(labels: Mapping[str, str], cards: Sequence[str]) -> Json:
    """Return the patch that sets the labels of these cards and removes those of any others."""
    wanted = {keys.GPU_GROUP if len(cards) == 1 else keys.GPU_GROUP_PREFIX + card: card for card in cards}
    return {"metadata": {"labels": dict.fromkeys(card_labels(labels)) | wanted}}


def was_handed_cards(pod: Pod) -> bool:
    return RECEIVED_A_FRACTION.items() <= pod.metadata.annotations.items()


def was_handed_cards_by_us(pod: Pod) -> bool:
    return HANDED_BY_US.items() <= pod.metadata.annotations.items()


def is_our_holder(labels: Mapping[str, str]) -> bool:
    return keys.MADE_BY_US.items() <= labels.items()


def enforcement(is_enforced: bool) -> dict[str, str]:
    return {keys.SHARE_ENFORCED: str(is_enforced).lower()}


def device_patch(device: str, mebibytes: int | None) -> Json:
    size = {keys.CARD_MEMORY: str(mebibytes)} if mebibytes else {}
    return {"metadata": {"annotations": {keys.HOLDER_DEVICE: device, **size}}}


def device_of(holder: Pod) -> str:
    return holder.metadata.annotations.get(keys.HOLDER_DEVICE, "")


def memory_of(holder: Pod) -> int | None:
    """Return the MiB of the holder's GPU. KAI's holders do not report it."""
    return whole_number(holder.metadata.annotations.get(keys.CARD_MEMORY)) or None


def waiting_reason(holder: Pod) -> str:
    """Return why the holder's container is not running, as its kubelet says. Empty if it does not say."""
    states = (status.state for status in holder.status.container_statuses)
    return next((state.waiting.reason for state in states if state and state.waiting), "")


def holder_pod(node: str, card: str, spec: HolderSpec) -> Json:
    """Build a holder pod. It tolerates all taints."""
    fields = {NAME_VARIABLE: "metadata.name", NAMESPACE_VARIABLE: "metadata.namespace"}
    container = {
        "name": "resource-reservation",
        "image": spec.image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["holder"],
        "env": [
            *(
                {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
                for name, path in fields.items()
            ),
            {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"},
        ],
        "resources": {"requests": {GPU: "1", "memory": str(HOLDER_MEMORY)}, "limits": {GPU: "1"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": True,  # the image names the user, since OpenShift refuses a pod that does
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    classes = {"runtimeClassName": spec.runtime_class, "priorityClassName": spec.priority_class}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"gpu-reservation-{hashlib.sha256(f'{node}/{card}'.encode()).hexdigest()[:16]}",
            "namespace": keys.HOLDER_NAMESPACE,
            "labels": {keys.HOLDER_LABEL: keys.HOLDER_APP, keys.GPU_GROUP: card, **keys.MADE_BY_US},
            "annotations": {keys.DO_NOT_DISRUPT: "true"},
        },
        "spec": {
            "nodeName": node,
            "serviceAccountName": spec.service_account,
            "enableServiceLinks": False,
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
            **{field: name for field, name in classes.items() if name},
        },
    }
