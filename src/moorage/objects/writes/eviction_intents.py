"""The pod condition which records that a pod is to be evicted along with another of its gang."""

import re
from typing import NamedTuple

from moorage.model.format import format_time
from moorage.objects.wire.meta import TRUE
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.patches import Json

# Not DisruptionTarget, which the disruption controller resets after two minutes.
CONDITION = "moorage.dev/GangEviction"
_MESSAGE = re.compile(r"Is evicted once (\S+) \((\S+)\) is(?:, for (.+))?")


class EvictionIntent(NamedTuple):
    first_key: str  # the pod that is evicted first
    first_uid: str
    reason: str  # that of the eviction's Event
    beneficiary: str | None


def read_intent(pod: Pod) -> EvictionIntent | None:
    for condition in pod.status.conditions:
        if condition.type == CONDITION and condition.status in TRUE:
            found = _MESSAGE.fullmatch(condition.message)
            return EvictionIntent(found[1], found[2], condition.reason, found[3]) if found else None
    return None


def intent_patch(uid: str, intent: EvictionIntent, now: float) -> Json:
    """A strategic merge patch for `pods/status`. The API server refuses it for a pod with another UID."""
    beneficiary = f", for {intent.beneficiary}" if intent.beneficiary else ""
    condition = {
        "type": CONDITION,
        "status": "True",
        "reason": intent.reason,
        "message": f"Is evicted once {intent.first_key} ({intent.first_uid}) is{beneficiary}",
        "lastTransitionTime": format_time(now),
    }
    return {"metadata": {"uid": uid}, "status": {"conditions": [condition]}}


def removal_patch() -> Json:
    return {"status": {"conditions": [{"type": CONDITION, "$patch": "delete"}]}}
