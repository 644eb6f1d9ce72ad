"""The annotation in which the scheduler leaves its answer to `moorage why` for a waiting job's owner."""

import msgspec

from moorage.objects import keys
from moorage.objects.wire.meta import Metadata
from moorage.objects.writes.patches import Json


class WrittenAnswer(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    reason: str  # the answer holds only while the job waits for this reason
    standing: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()
    remedies: tuple[str, ...] = ()
    estimated_start: str = ""  # only where it is not the one in the condition
    at: str = ""


def answer_patch(uid: str, answer: WrittenAnswer | None) -> Json:
    """A merge patch that sets or removes the answer. The UID keeps it off a later object of that name."""
    text = msgspec.json.encode(answer).decode() if answer else None
    return {"metadata": {"uid": uid, "annotations": {keys.WHY: text}}}


def read_answer(metadata: Metadata) -> WrittenAnswer | None:
    try:
        return msgspec.json.decode(metadata.annotations.get(keys.WHY, ""), type=WrittenAnswer)
    except (msgspec.DecodeError, RecursionError):
        return None
