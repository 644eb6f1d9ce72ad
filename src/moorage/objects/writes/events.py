"""Events, as `kubectl describe` shows them."""

import os
import socket
from typing import NamedTuple

from moorage.model.decisions import Evict
from moorage.model.format import format_time
from moorage.model.tasks import Task
from moorage.objects.kinds import POD, Kind
from moorage.objects.writes.patches import Json, shortened

COMPONENT = "moorage"
INSTANCE = f"{socket.gethostname()[:100]}_{os.getpid()}"
SCHEDULED = "Scheduled"
# A name is at most 253 characters, with the suffix that makes it unique.
MAX_PREFIX_LENGTH = 230


class EventSpec(NamedTuple):
    """The content of a Kubernetes Event about one object."""

    kind: Kind
    key: str
    uid: str
    reason: str
    message: str
    warning: bool = True

    @property
    def namespace(self) -> str:
        """The Event's namespace, which is `default` for a cluster-scoped object."""
        return self.key.rpartition("/")[0] or "default"


def scheduled(task: Task, node: str) -> EventSpec:
    message = f"Successfully assigned {task.key} to {node}"
    return EventSpec(POD, task.key, task.uid, SCHEDULED, message, False)


def not_scheduled(task: Task, message: str) -> EventSpec:
    return EventSpec(POD, task.key, task.uid, "FailedScheduling", message)


def bind_refused(task: Task, node: str, cause: str) -> EventSpec:
    message = f"Its job evicts nobody until a bind would be accepted. A bind to {node} is refused: {cause}"
    return EventSpec(POD, task.key, task.uid, "BindRefused", message)


def evicted(decision: Evict) -> EventSpec:
    task = decision.task
    cause = f"to make room {decision.purpose}" if decision.beneficiary else decision.purpose
    if decision.to:
        cause += f"; room is kept on {decision.to} for its replacement"
    return EventSpec(POD, task.key, task.uid, decision.reason.value, f"Evicted from {task.node} {cause}")


def released(task: Task) -> EventSpec:
    message = f"Released from {task.node}, as another pod of its gang {task.group} could not be bound or stay"
    return EventSpec(POD, task.key, task.uid, "GangReleased", message)


def card_lost(task: Task, card: str) -> EventSpec:
    cause = f"the holder of its card {card} is gone, so another pod could get its GPU"
    return EventSpec(POD, task.key, task.uid, "CardLost", f"Evicted from {task.node}: {cause}")


def device_lost(task: Task, cause: str) -> EventSpec:
    message = f"Evicted from {task.node}, where it cannot start: {cause}"
    return EventSpec(POD, task.key, task.uid, "DeviceLost", message)


def late_bind(task: Task) -> EventSpec:
    message = f"Evicted from {task.node}, as its bind arrived after that room had gone to another pod"
    return EventSpec(POD, task.key, task.uid, "LateBind", message)


def event(spec: EventSpec, at_ns: int) -> Json:
    """Build the Event. Its name depends only on the object and time, so a retry creates no duplicate."""
    namespace, _, name = spec.key.rpartition("/")
    when = format_time(at_ns // 10**9)
    return {
        "metadata": {"name": f"{name[:MAX_PREFIX_LENGTH].rstrip('.-')}.{at_ns:x}"},
        "involvedObject": {
            "apiVersion": spec.kind.api_version,
            "kind": spec.kind.kind,
            "namespace": namespace,
            "name": name,
            "uid": spec.uid,
        },
        "type": "Warning" if spec.warning else "Normal",
        "reason": spec.reason,
        "message": shortened(spec.message),
        "source": {"component": COMPONENT},
        "reportingComponent": COMPONENT,
        "reportingInstance": INSTANCE,
        "firstTimestamp": when,
        "lastTimestamp": when,
        "count": 1,
    }


def reporter(stored: Json) -> str:
    """Name the program that wrote an Event, and its instance where the Event has that."""
    source = stored.get("source") or {}
    component: str = stored.get("reportingComponent") or source.get("component") or "an unnamed program"
    instance = stored.get("reportingInstance") or source.get("host")
    return f"{component} ({instance})" if instance else component
