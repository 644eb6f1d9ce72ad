"""Why one pod or group waits, with the numbers and what would let it start."""

from moorage.engine.parts import Parts
from moorage.engine.telling.facts import facts_of
from moorage.engine.telling.remedies import Remedies
from moorage.engine.telling.waits import Waits
from moorage.model.statuses import Explanation


def explain(parts: Parts, waits: Waits, key: str) -> Explanation | None:
    """None where no pod or group has that key."""
    asked_for = parts.roster.members.get(key)
    job = asked_for.job if asked_for else parts.roster.gangs.get(key)
    if job is None:
        return None
    verdicts = waits.afresh(job)
    in_order = sorted(verdicts, key=lambda member: (member.task.key not in job.pending, member.task.key))
    member = asked_for or next(iter(in_order), None)
    verdict = verdicts.get(member) if member else parts.admission.refusals.get(job)
    if verdict is None or member is None or member.seat is not None:
        return Explanation(key, verdict)
    with parts.cluster.trial():
        failures = parts.attempts.attempt(job).failures if job.eligible and job.pending else ()
    own = [failure for failure in failures if any(each.shape is member.shape for each in failure.members)]
    failure = next(iter((own if parts.gangs.satisfied(job) else []) or failures[-1:]), None)
    facts = tuple(facts_of(parts, job, verdict, failure)) if failure else ()
    return Explanation(key, verdict, facts, Remedies(parts, job).find(verdict, failure))
