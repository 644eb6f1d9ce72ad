"""Why one pod or group waits, with the numbers and what would let it start."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from moorage.engine.jobs import Job, Member
from moorage.engine.parts import Parts
from moorage.engine.queues.accounts import total
from moorage.engine.telling.remedies import Remedies
from moorage.engine.telling.waits import Waits
from moorage.engine.words import amount_of, counted
from moorage.model.gpus import AMD_GPU, GPU
from moorage.model.reasons import Reason, Verdict
from moorage.model.statuses import Explanation
from moorage.resources import NANO
from moorage.resources.names import CPU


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
    facts = tuple(_facts(parts, job, failure.members, verdict)) if failure else ()
    return Explanation(key, verdict, facts, Remedies(parts, job).find(verdict, failure))


def _facts(parts: Parts, job: Job, members: Sequence[Member], verdict: Verdict) -> Iterator[str]:
    if verdict.reason is Reason.INSUFFICIENT_RESOURCES:
        yield from _gpu_facts(parts, members)
    if verdict.never_fits:
        yield "it would not fit even if every other pod were gone"
    if hold := parts.calendar.holds.by_job.get(job):
        yield f"room on {counted(len(hold.seats), 'node')} is being held for it"
    if job.account is not None:
        asked = job.account.counted(total(member.demand for member in members))
        if name := next((name for name in (GPU, AMD_GPU, CPU) if name in asked), None):
            used, share = (
                job.account.staying().get(name, 0),
                parts.cluster.queues.share(job.account).get(name, 0),
            )
            has, fair = amount_of(name, used), amount_of(name, share)
            yield f"queue {job.queue} has {has} {name}, and its fair share is {fair}"
        if ahead := sum(
            other.order < job.order for other in job.account.jobs if other.eligible and other.pending
        ):
            yield f"it is behind {counted(ahead, 'waiting job')} in that queue"


def _gpu_facts(parts: Parts, members: Sequence[Member]) -> Iterator[str]:
    """Where the free GPUs are, for the largest of the pods."""
    cluster, shape = parts.cluster, members[0].shape
    columns = cluster.columns
    rows = np.flatnonzero(cluster.rules.nodes.allowed(shape.needs.node)).tolist()
    free = [cluster.cards.free_gpus(row) for row in rows]
    name = next((name for name in (GPU, AMD_GPU) if shape.request.nanos.get(name)), None)
    if shape.share is not None:
        yield f"{counted(sum(free, Fraction(0)), 'GPU')} free in all on the nodes that match"
    elif name is not None:
        each, pods = shape.request.nanos[name] // NANO, sum(member.shape is shape for member in members)
        room = [max(columns.exact_free(row, name), 0) // each for row in rows]
        yield f"needs {counted(each, 'GPU')} " + (f"for each of {pods} pods" if pods > 1 else "on one node")
        yield f"nodes with that many free: {sum(map(bool, room))}, enough for {counted(sum(room), 'pod')}"
        if scattered := sum(free, Fraction(0)) - sum(room) * each:
            yield f"{counted(scattered, 'more GPU')} free but scattered"
