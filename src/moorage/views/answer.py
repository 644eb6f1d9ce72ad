"""The answer to "why does it wait?"."""

from typing import Any

from moorage.model.format import format_time
from moorage.model.plan import Answer, JobState
from moorage.views.amounts import duration_text, optional_time
from moorage.views.text import printable

_HEADLINES = {
    JobState.WAITING: "waits",
    JobState.STARTING: "can start now",
    JobState.PLACED: "does not wait: it is placed",
    JobState.ENDED: "has ended",
}


def answer_text(answer: Answer, now: float) -> str:
    headline = f"{answer.key} {_HEADLINES[answer.state]}"
    if answer.state is not JobState.WAITING:
        lines = [f"{headline}{':' if answer.state is JobState.ENDED else ''} {answer.message}"]
    else:
        lines = [headline + (f": {answer.reason}" if answer.reason else "")]
        if answer.after:
            lines += [
                *(f"  {fact}" for fact in answer.standing),
                "",
                f"Once {answer.after}, which is not so yet:",
            ]
        lines.append(f"  {answer.message}")
    lines += [f"  {fact}" for fact in (*(() if answer.after else answer.standing), *answer.facts)]
    if answer.remedies:
        lines += ["", "What would let it start:", *(f"  - {remedy}" for remedy in answer.remedies)]
    if (start := answer.estimated_start) is not None:
        ahead = f", in {duration_text(start - now)}" if start > now else ""
        lines += ["", f"Expected to start at {format_time(start)}{ahead}"]
    elif answer.state is JobState.WAITING:
        lines += ["", "No start time is known"]
    return "\n".join(map(printable, lines))


def answer_document(answer: Answer) -> dict[str, Any]:
    return {
        "name": answer.key,
        "state": answer.state.value,
        "reason": str(answer.reason) or None,
        "message": answer.message,
        "estimatedStart": optional_time(answer.estimated_start),
        "facts": [*answer.standing, *answer.facts],
        "after": answer.after or None,
        "remedies": list(answer.remedies),
    }
