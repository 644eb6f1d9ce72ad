"""Bindings, evictions and the scheduler's part of a pod's status."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from moorage.model.decisions import Placement
from moorage.model.format import format_time
from moorage.model.numa import ZoneAmounts
from moorage.model.reasons import PendingStatus, Reason
from moorage.model.tasks import BoundAs, Task
from moorage.objects import keys
from moorage.objects.bound_as import format_bound_as
from moorage.objects.scalars import parse_time
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.patches import Json, shortened

SCHEDULED = "PodScheduled"
# The only reason that makes cluster autoscalers add nodes.
UNSCHEDULABLE = "Unschedulable"
SCHEDULER_ERROR = "SchedulerError"
_DESCRIPTION = re.compile(rf"({'|'.join(Reason)}): (.*?)\.?(?: Estimated start: (\S+)\.)?", re.DOTALL)


def binding(placement: Placement, next_uid: str | None, annotations: Mapping[str, str]) -> Json:
    """Build a Binding. The API server checks its pod UID, and merges its annotations into the pod."""
    task = placement.task
    recorded = dict(annotations)
    if placement.bound_as:
        recorded[keys.BOUND_AS] = format_bound_as(placement.bound_as)
    if next_uid:
        recorded[keys.BOUND_WITH] = next_uid
    if placement.zones:
        recorded[keys.TOPOLOGY_DECISION] = _topology_decision(placement.zones)
    if placement.promised_end is not None:
        recorded[keys.PROMISED_END] = format_time(placement.promised_end)
    if placement.in_turn:
        recorded[keys.IN_TURN] = "true"
    metadata = {"name": task.name, "uid": task.uid, "annotations": recorded}
    target = {"kind": "Node", "name": placement.node}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}


def stale_binding(task: Task, node: str) -> Json:
    """Build a Binding that admission takes as real, and that then conflicts, as no pod has its version."""
    body = binding(Placement(task, node), None, {})
    body["metadata"]["resourceVersion"] = "1"
    return body


def bound_as_patch(task: Task, bound_as: BoundAs) -> Json:
    """A merge patch for a pod that is already bound. The UID keeps it off a later pod of the same name."""
    return {"metadata": {"uid": task.uid, "annotations": {keys.BOUND_AS: format_bound_as(bound_as)}}}


def without_bind_mark(task: Task) -> Json:
    return {"metadata": {"uid": task.uid, "annotations": {keys.BIND_MARK: None}}}


def _topology_decision(zones: ZoneAmounts) -> str:
    by_zone = {str(zone): zones[zone].to_dict() for zone in sorted(zones)}
    return msgspec.json.encode({"numa": by_zone}).decode()


def bound_with(pod: Pod) -> str:
    return pod.metadata.annotations.get(keys.BOUND_WITH, "")


def forged_annotations(pod: Pod) -> tuple[str, ...]:
    """Return the keys that only Moorage should set, at bind time, but that the pod already has."""
    recorded = (keys.BIND_MARK, keys.BOUND_WITH, keys.TOPOLOGY_DECISION, keys.PROMISED_END, keys.IN_TURN)
    return tuple(key for key in recorded if key in pod.metadata.annotations)


def without_gates(task: Task) -> Json:
    """A merge patch for a pod whose only gate is ours. No gate can be added to a pod, so no other is lost."""
    return {"metadata": {"uid": task.uid}, "spec": {"schedulingGates": None}}


def eviction(task: Task, *, dry_run: bool = False) -> Json:
    options: Json = {"preconditions": {"uid": task.uid}} | ({"dryRun": ["All"]} if dry_run else {})
    metadata = {"name": task.name}
    return {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}


def describe(pending_status: PendingStatus) -> str:
    """Format the reason, message and estimated start for pod conditions and Events."""
    text = f"{pending_status.reason}: {pending_status.message.rstrip('.')}."
    if pending_status.beyond_limit:
        text += " It asks for no nodes, as the pods ahead of it would fill its queue."
    if pending_status.estimated_start is not None:
        return f"{text} Estimated start: {format_time(pending_status.estimated_start)}."
    if pending_status.never_fits:
        return f"{text} It never fits this cluster."
    return f"{text} Estimated start: unknown." if pending_status.more_nodes_help else text


def parse_description(text: str) -> PendingStatus | None:
    """Parse what `describe` wrote, as far as the text allows. None for another scheduler's message."""
    found = _DESCRIPTION.fullmatch(text)
    if found is None:
        return None
    try:
        start = parse_time(found[3] or "")
    except ValueError:
        start = None
    return PendingStatus(Reason(found[1]), found[2], estimated_start=start)


def condition_reason(pending_status: PendingStatus) -> str:
    return UNSCHEDULABLE if pending_status.more_nodes_help else pending_status.reason.value


@dataclass(frozen=True, slots=True)
class PodConditionUpdate:
    """A pod's PodScheduled condition and nominated node. An empty reason leaves the condition as it is."""

    reason: str = ""
    message: str = ""
    nominated_node: str = ""

    @classmethod
    def of(cls, pod: Pod) -> "PodConditionUpdate":
        for condition in pod.status.conditions:
            if condition.type == SCHEDULED and condition.status == "False":
                return cls(condition.reason, condition.message, pod.status.nominated_node_name)
        return cls(nominated_node=pod.status.nominated_node_name)


def pod_status_patch(stored: PodConditionUpdate, wanted: PodConditionUpdate, now: float) -> Json:
    """The changes to `status`, as a strategic merge patch."""
    patch: Json = {}
    message = shortened(wanted.message)
    if wanted.reason and (wanted.reason, message) != (stored.reason, stored.message):
        condition = {"type": SCHEDULED, "status": "False", "reason": wanted.reason, "message": message}
        transition = {} if stored.reason else {"lastTransitionTime": format_time(now)}
        patch["conditions"] = [condition | transition]
    if wanted.nominated_node != stored.nominated_node:
        patch["nominatedNodeName"] = wanted.nominated_node or None
    return patch
