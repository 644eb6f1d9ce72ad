"""The pod condition which says why Moorage evicts a pod. The Eviction API takes no reason."""

from moorage.model.format import format_time
from moorage.objects.context import ParseContext
from moorage.objects.wire.meta import TRUE
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.eviction_intents import read_intent
from moorage.objects.writes.patches import Json

CONDITION = "moorage.dev/EvictionRequested"
DISRUPTION = "DisruptionTarget"
_BY_EVICTION_API = "EvictionByEvictionAPI"
_VALID_FOR = 300.0  # an older request was refused, and someone else has evicted the pod since
_CLOCK_SKEW = 30.0  # between a node and the API server
_LONGEST_REASON = 63


def reason_patch(uid: str, reason: str, now: float) -> Json:
    """A strategic merge patch for `pods/status`. The API server refuses it for a pod with another UID."""
    condition = {
        "type": CONDITION,
        "status": "True",
        "reason": reason,
        "message": "Moorage has asked the API server to evict the pod",
        "lastTransitionTime": format_time(now),
    }
    return {"metadata": {"uid": uid}, "status": {"conditions": [condition]}}


def eviction_reason(pod: Pod, ended: float | None, context: ParseContext) -> str | None:
    """Return Moorage's reason for evicting the pod, or else Kubernetes'. None if it had ended by then."""
    found = {each.type: each for each in pod.status.conditions if each.status in TRUE}
    if (disruption := found.get(DISRUPTION)) is None:
        return None
    time = context.time(DISRUPTION, disruption.last_transition_time) or 0.0
    reason = disruption.reason or DISRUPTION
    if reason == _BY_EVICTION_API:
        if ended is not None and ended + _CLOCK_SKEW < time:
            return None
        request = found.get(CONDITION)
        if request and time - (context.time(CONDITION, request.last_transition_time) or 0.0) < _VALID_FOR:
            reason = request.reason or reason
        elif intent := read_intent(pod):
            reason = intent.reason or reason
    return reason[:_LONGEST_REASON]
