"""Why a pod or group waits: worked out by the engine, or read from what the scheduler last wrote."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from moorage.model.format import counted, some_of
from moorage.model.groups import GroupPhase
from moorage.model.plan import Answer, JobState, Plan
from moorage.model.reasons import PendingStatus, Reason
from moorage.model.reservations import ReservationPhase
from moorage.model.statuses import Explanation
from moorage.objects.scalars import parse_time
from moorage.objects.wire.meta import Object
from moorage.objects.writes.answers import read_answer
from moorage.objects.writes.patches import entries
from moorage.objects.writes.pods import PodConditionUpdate, parse_description
from moorage.offline.planner import Planner
from moorage.offline.targets import Target

_WARNINGS_SHOWN = 5


def planned_answer(planner: Planner, target: Target) -> Answer:
    """Answer from a plan of the whole cluster. The answer says if it holds only after that plan."""
    engine, keys = planner.engine, {pod.metadata.key for pod in target.pods}
    unplaced = [pod.metadata.key for pod in target.pods if not pod.spec.node_name]
    names = [target.key, *(unplaced[:1] if keys else (each.metadata.key for each in target.groups))]
    explained = (engine.explain(key, with_remedies=False) for key in names)
    present = next((each for each in explained if each and each.pending_status), None)
    leaving = len(engine.terminating())
    plan = planner.plan()
    waiting = [pending.task.key for pending in plan.report.pending if pending.task.key in keys]
    for key in [target.key, *waiting[:1]] if waiting else () if keys else names:
        if (found := engine.explain(key)) and (pending := found.pending_status):
            facts = (*found.facts, *_warnings(plan, target, pending.message))
            if len(waiting) < len(keys):
                facts = (f"that concerns {len(waiting)} of its {len(keys)} pods", *facts)
            answer = replace(
                _waiting_answer(target, pending, facts), remedies=found.remedies, standing=found.standing
            )
            return _apart_from_plan(answer, found, present, _yet_to_happen(plan, leaving))
    if any(each.task.key in keys for each in plan.placements):
        return _starting_answer(planner, plan, target)
    for status in plan.report.reservations if target.reservation else ():
        if status.reservation.key == target.key:
            return _reservation_answer(
                target.key, status.phase, status.reason, status.message, status.nodes.values()
            )
    recorded = recorded_answer(target)
    return replace(recorded, facts=(*recorded.facts, *_planned_changes(plan, target)))


def live_answer(planner: Planner, target: Target) -> Answer:
    """Like `planned_answer`, for a cluster, where the pods that a plan has added do not exist yet."""
    answer = planned_answer(planner, target)
    if not target.pods or any(pod.metadata.resource_version for pod in target.pods):
        return answer
    recorded = recorded_answer(Target(target.key, [], target.groups))
    if answer.state is JobState.STARTING and recorded.message.startswith("not admitted"):
        return recorded  # its pods would fit, but are made only once its minResources do
    note = f"it has no pods yet, so this is about the {counted(len(target.pods), 'pod')} that it will have"
    return replace(answer, facts=(note, *answer.facts))


def _yet_to_happen(plan: Plan, leaving: int) -> str:
    counts = {"started": len(plan.placements), "evicted": len(plan.evictions)}
    acts = " and ".join(f"{verb} {counted(count, 'pod')}" for verb, count in counts.items() if count)
    gone = f"{counted(leaving, 'terminating pod')} {'has' if leaving == 1 else 'have'} gone"
    return ", and ".join(filter(None, (acts and f"the scheduler has {acts}", gone if leaving else "")))


def _apart_from_plan(answer: Answer, planned: Explanation, present: Explanation | None, after: str) -> Answer:
    """Give the answer the standing from before the plan. If the plan changes the rest, name `after`."""
    if not after:
        return answer
    answer = replace(answer, standing=present.standing if present else ())
    status = present.pending_status if present else None
    if present and status and (status.message, present.facts) == (answer.message, planned.facts):
        return answer
    remedies = tuple(each.replace("start now", "start then", 1) for each in answer.remedies)
    return replace(answer, after=after, remedies=remedies)


def recorded_answer(target: Target) -> Answer:
    """Answer from what the scheduler last wrote. Needs only the target's own namespace."""
    if target.reservation:
        return _recorded_reservation(target.key, getattr(target.reservation, "status", {}))
    alive = [pod for pod in target.pods if not pod.status.has_ended]
    unplaced = [pod for pod in alive if not pod.spec.node_name]
    if alive and not unplaced:
        return Answer(target.key, JobState.PLACED, f"on {some_of(pod.spec.node_name for pod in alive)}")
    if target.pods and not alive:
        return Answer(target.key, JobState.ENDED, some_of(pod.status.phase for pod in target.pods))
    statuses = [(group.metadata.name, getattr(group, "status", {})) for group in target.groups]
    phases = tuple(
        f"its group {name} is {status['phase']}" for name, status in statuses if status.get("phase")
    )
    said = [(name, message) for name, status in statuses for message in _group_messages(status)]
    facts = (*phases, *(f"its group {name} says: {message}" for name, message in said))
    if not unplaced:
        is_admitted = any(status.get("phase") == GroupPhase.INQUEUE for _, status in statuses)
        for _, message in () if is_admitted else said:
            if pending := parse_description(message.split(" unschedulable: ", 1)[-1]):
                return _with_written(_waiting_answer(target, pending, ("it has no pods yet",)), target.groups)
        return Answer(
            target.key, JobState.WAITING, "it has no pods yet", facts=phases if is_admitted else facts
        )
    conditions = map(PodConditionUpdate.of, unplaced)
    if condition := next((each for each in conditions if each.reason or each.message), None):
        pending = parse_description(condition.message)
        if pending is None and condition.reason == "SchedulingGated":  # the API server's own condition
            pending = PendingStatus(Reason.GATED, condition.message)
        if pending:
            return _with_written(_waiting_answer(target, pending, ()), [*unplaced, *target.others])
        return Answer(target.key, JobState.WAITING, condition.message, condition.reason, facts=facts)
    message = f"no scheduler has looked at it; is one named {unplaced[0].spec.scheduler_name} running?"
    return Answer(target.key, JobState.WAITING, message, facts=facts)


def _with_written(answer: Answer, subjects: Iterable[Object]) -> Answer:
    """Add the newest answer that the scheduler has left on these objects, if it is for the same reason."""
    found = (each for subject in subjects if (each := read_answer(subject.metadata)))
    written = max(
        (each for each in found if each.reason == answer.reason), key=lambda each: each.at, default=None
    )
    if written is None:
        return answer
    try:
        start = parse_time(written.estimated_start) if written.estimated_start else answer.estimated_start
    except ValueError:
        start = answer.estimated_start
    facts = (*answer.facts, *written.facts, f"the scheduler wrote these details at {written.at}")
    return replace(
        answer, standing=written.standing, facts=facts, remedies=written.remedies, estimated_start=start
    )


def _waiting_answer(target: Target, status: PendingStatus, facts: tuple[str, ...]) -> Answer:
    return Answer(target.key, JobState.WAITING, status.message, status.reason, status.estimated_start, facts)


def _starting_answer(planner: Planner, plan: Plan, target: Target) -> Answer:
    keys = {pod.metadata.key for pod in target.pods}
    nodes = [each.node for each in plan.placements if each.task.key in keys]
    jobs = keys | {each.task.group for each in plan.placements if each.task.key in keys}
    own = [each for each in plan.evictions if each.beneficiary and each.beneficiary in jobs]
    victims = [each.task.key for each in own if not each.to]
    facts = [f"first it evicts {some_of(victims)}"] if victims else []
    if moves := [f"{each.task.key} to {each.to}" for each in own if each.to]:
        facts.append(f"first it moves {some_of(moves)}")
    there, tasks = set(nodes), planner.tasks.values()
    if terminating := [task.key for task in tasks if task.deleted is not None and task.node in there]:
        facts.append(f"it may have to wait for pods that are terminating there: {some_of(terminating)}")
    stored = [pod for pod in target.pods if pod.metadata.resource_version and not pod.spec.node_name]
    if stored:
        said = PodConditionUpdate.of(stored[0]).message
        advice = f"if it still waits, check that a scheduler named {stored[0].spec.scheduler_name} is running"
        facts.append(f"its scheduler last said: {said}" if said else advice)
    facts += _warnings(plan, target)
    return Answer(target.key, JobState.STARTING, f"on {some_of(nodes)}", facts=tuple(facts))


def _reservation_answer(key: str, phase: str, reason: str, message: str, nodes: Iterable[str]) -> Answer:
    if phase == ReservationPhase.AVAILABLE:
        return Answer(key, JobState.PLACED, f"on {some_of(nodes)}", facts=(f"{phase}: {message}",))
    if phase in (ReservationPhase.SUCCEEDED, ReservationPhase.FAILED):
        return Answer(key, JobState.ENDED, f"{phase}: {message}")
    return Answer(key, JobState.WAITING, message, reason)


def _recorded_reservation(key: str, status: dict[str, Any]) -> Answer:
    (state,) = entries([status.get("state")]) or [{"message": "no scheduler has looked at it"}]
    nodes = (str(each["node"]) for each in entries(status.get("placements")) if each.get("node"))
    phase, reason, message = (str(state.get(field, "")) for field in ("phase", "reason", "message"))
    return _reservation_answer(key, phase, reason, message, nodes)


def _planned_changes(plan: Plan, target: Target) -> Iterator[str]:
    """Describe what the plan does to a target that has no pod to place: eviction, or admission."""
    keys = {pod.metadata.key for pod in target.pods}
    if evictions := [each for each in plan.evictions if each.task.key in keys]:
        causes = some_of(
            f"{each.reason} for {each.beneficiary}" if each.beneficiary else each.reason for each in evictions
        )
        yield f"the scheduler would now evict {some_of(each.task.key for each in evictions)}: {causes}"
    admitted = (each.group.key for each in plan.report.groups if each.phase is GroupPhase.INQUEUE)
    if not keys and not {each.metadata.key for each in target.groups}.isdisjoint(admitted):
        yield "its queue admits it, so it waits only for its controller to make the pods"


def _warnings(plan: Plan, target: Target, said: str = "") -> list[str]:
    """Return the warnings on the target's own objects, except any that repeats the message `said`."""
    namespace, _, name = target.key.partition("/")
    names = {name, *(each.metadata.name for each in (*target.pods, *target.groups))}
    nearby = (each for each in plan.report.warnings if each.namespace == namespace)
    own = (each for each in nearby if each.object.rpartition("/")[2] in names)
    about = [each for each in own if not (said and said in each.message)]
    return [f"warning on {each.object}: {each.message}" for each in about[:_WARNINGS_SHOWN]]


def _group_messages(status: dict[str, Any]) -> Iterator[str]:
    conditions = entries(status.get("conditions") or status.get("schedulingConditions"))
    # Conditions are never cleared, so only the newest one is current.
    newest = max(conditions, key=lambda each: str(each.get("lastTransitionTime")), default={})
    for each in entries(newest.get("reasons")) or [newest]:
        if each.get("message"):
            yield str(each["message"])
