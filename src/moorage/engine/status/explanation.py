"""Answers `moorage why`: the reason that one pod or group waits, the facts behind it, and remedies."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

import numpy as np
from msgspec.structs import replace

from moorage.engine.cache.cluster import Cluster
from moorage.engine.cache.job_cache import JobCache
from moorage.engine.eviction.solver import Solver
from moorage.engine.eviction.timeshare import TimeShare
from moorage.engine.loop.enqueue import GroupAdmission
from moorage.engine.loop.scheduling_queue import SchedulingQueue
from moorage.engine.moves.planner import MovePlanner
from moorage.engine.placement.allocate import AllocateFailure, Allocator
from moorage.engine.queues.limits import LimitViolation
from moorage.engine.queues.model_quotas import models_in
from moorage.engine.queues.users import precedes
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.format import amount_of
from moorage.engine.state.job_settings import may_preempt
from moorage.engine.state.node_table import nanos_per_unit
from moorage.engine.state.records import JobInfo, PodInfo, QueueInfo
from moorage.engine.state.shapes import Amount, Shape
from moorage.engine.state.totals import total
from moorage.engine.status.move_remedy import move_remedy
from moorage.engine.status.pending import PendingReasons
from moorage.engine.status.remedies import Remedies
from moorage.engine.status.timed_starts import first_eviction, first_opening
from moorage.engine.status.unreclaimable import BlockedReclaims
from moorage.engine.status.what_if import AdmissionWhatIf, WhatIf
from moorage.model.format import counted, format_time
from moorage.model.gpus import AMD_GPU, GPU, Share, is_model
from moorage.model.reasons import PendingStatus, Reason
from moorage.model.statuses import Explanation
from moorage.resources import NANO
from moorage.resources.names import CPU, PODS


@dataclass(eq=False)
class Explainer:
    jobs: JobCache
    allocator: Allocator
    solver: Solver
    moves: MovePlanner
    manager: ReservationManager
    waiting: SchedulingQueue
    admission: GroupAdmission
    pending: PendingReasons
    timeshare: TimeShare

    def __post_init__(self) -> None:
        self._gangs, self._cluster = self.allocator.gangs, self.allocator.gangs.cluster

    def explain(self, key: str, *, with_remedies: bool = True) -> Explanation | None:
        """Explain the pod or group with this key. Return None if there is none."""
        asked_for = self.jobs.pods.get(key)
        job = asked_for.job if asked_for else self.jobs.gangs.get(key)
        if job is None:
            return None
        return self._explain(key, job, asked_for, self.pending.diagnose_job(job), with_remedies=with_remedies)

    def explain_published(self, job: JobInfo) -> Explanation | None:
        """Explain a job of a running scheduler, by the statuses that it has. Return None after a bug."""
        with self.pending.guard(job), self.solver.previewing():
            brief = len(job.pending) > _MOST_PODS_TRIED
            return self._explain(job.key, job, None, self.pending.of(job), brief=brief)
        return None

    def _explain(
        self,
        key: str,
        job: JobInfo,
        asked_for: PodInfo | None,
        statuses: dict[PodInfo, PendingStatus],
        *,
        with_remedies: bool = True,
        brief: bool = False,
    ) -> Explanation:
        in_order = sorted(statuses, key=lambda pod: (pod.task.key not in job.pending, pod.task.key))
        pod = asked_for or next(iter(in_order), None)
        status = statuses.get(pod) if pod else self.admission.refusals.get(job)
        if status is None or (pod and pod.allocation is not None):
            return Explanation(key, status)
        if pod is None:
            return self._explain_refusal(key, job, status)
        with self._cluster.trial():
            failures = self.allocator.attempt(job).failures if job.eligible and job.pending else ()
        own = [failure for failure in failures if any(each.shape is pod.shape for each in failure.pods)]
        failure = next(iter((own if self._gangs.satisfied(job) else []) or failures[-1:]), None)
        what_if = WhatIf(job, self.jobs, self.allocator, self.solver)
        if opens_at := failure and first_opening(what_if, self.timeshare):
            status = replace(_starting_by(status, opens_at), never_fits=False)
        facts = tuple(self._facts(job, status, failure)) if failure else ()
        if opens_at:
            facts += (f"it can start when time-shared nodes open, at {format_time(opens_at)}",)
        standing: tuple[str, ...] = ()
        if job.eligible and job.queue and not status.never_fits and status.reason not in _UNRELATED_TO_LOAD:
            asked = total(each.demand for each in (failure.pods if failure else [pod]))
            violation = (failure.violation or failure.model_violation) if failure else None
            standing = self._standing(job, job.queue, asked, violation)
            status, delay = self._with_delay(what_if, status)
            status, protected = self._with_protections(what_if, status, brief=brief)
            facts += delay + protected
        remedies = Remedies(what_if, self.manager, self.waiting)
        found = remedies.find(status, failure, brief=brief) if with_remedies else ()
        if failure and with_remedies and not brief:
            found = *move_remedy(self.moves, self._cluster, job, failure.pods), *found
        return Explanation(key, status, facts, found, standing)

    def _explain_refusal(self, key: str, job: JobInfo, status: PendingStatus) -> Explanation:
        """Explain a group that has no pods, and is not admitted."""
        if not (job.group and job.queue and status.reason in (Reason.QUEUE_LIMIT, Reason.RESERVED)):
            return Explanation(key, status)
        what_if = AdmissionWhatIf(job, self.jobs, self.allocator, self.solver, self.admission)
        asked = job.group.min_resources.nanos if job.group.min_resources else {}
        violation = what_if.violation()
        standing = self._standing(job, job.queue, asked, violation)
        blocked = violation and BlockedReclaims(self._gangs, self.solver.protections).blocking_admission(
            job, violation
        )
        facts = (str(blocked),) if blocked else ()
        return Explanation(
            key, status, facts, Remedies(what_if, self.manager, self.waiting).for_admission(), standing
        )

    def _standing(
        self, job: JobInfo, queue: QueueInfo, asked: Mapping[str, Amount], violation: LimitViolation | None
    ) -> tuple[str, ...]:
        """Return the queue's usage against its fair share, and the job's place in the queue."""
        ahead = self._count_ahead(job)
        place = f"behind {counted(ahead, 'waiting job')}" if ahead else "the first waiting job"
        names = (violation.resource,) if violation else models_in(asked)
        counts = queue.counted(asked)
        if not (
            name := next((name for name in (*names, *_GPUS, CPU) if name in counts or is_model(name)), None)
        ):
            return (f"it is {place} in queue {job.queue_name}",)
        used, share = queue.staying().get(name, 0), self._cluster.queues.share(queue).get(name, 0)
        usage = f"queue {job.queue_name} uses {_amount(name, used)}"
        return f"{usage}, and its fair share is {amount_of(name, share)}", f"it is {place} in that queue"

    def _count_ahead(self, job: JobInfo) -> int:
        refused, jobs = self.admission.refusals, job.queue.jobs if job.queue else ()
        waiting = (other for other in jobs if (other.eligible and other.pending) or other in refused)
        return sum(precedes(other, job) for other in waiting)

    def _with_delay(self, what_if: WhatIf, status: PendingStatus) -> tuple[PendingStatus, tuple[str, ...]]:
        """Return the status, with the end of a preemption delay as its start if that is all it waits for."""
        ends_at = self.solver.protections.evictions.delay_ends_at(what_if.job)
        if ends_at <= self._cluster.now:
            return status, ()
        fact = f"it evicts nobody until its preemption delay ends, at {format_time(ends_at)}"
        with what_if.with_fields(preemption_delay=0.0):
            victims = what_if.victims()
        if not victims:
            return status, (fact,)
        return _starting_by(status, ends_at), (
            f"{fact}; then it can start by evicting {counted(victims, 'pod')}",
        )

    def _with_protections(
        self, what_if: WhatIf, status: PendingStatus, *, brief: bool
    ) -> tuple[PendingStatus, tuple[str, ...]]:
        """Return the status, with the end of its victims' protections as its start if no job is ahead."""
        if brief or not self._cluster.queues.has_preemptible():
            return status, ()
        now, delay_end = self._cluster.now, self.solver.protections.evictions.delay_ends_at(what_if.job)
        with what_if.with_fields(preemption_delay=0.0) if delay_end > now else nullcontext():
            found = first_eviction(what_if, max(now, delay_end))
        if found is None:
            return status, ()
        fact = f"from {format_time(found.at)} it can start by evicting {counted(found.victims, 'pod')}"
        if self._count_ahead(what_if.job):
            return status, (f"{fact}, unless another waiting job takes the room first",)
        return _starting_by(status, found.at), (fact,)

    def _facts(self, job: JobInfo, status: PendingStatus, failure: AllocateFailure) -> Iterator[str]:
        lacks_room = status.reason is Reason.INSUFFICIENT_RESOURCES
        if lacks_room and (lack := _shortage(self._cluster, failure.pods)):
            yield lack
        if status.never_fits:
            beside = "beside its gang's running pods, " if job.allocations else ""
            yield f"it would not fit {beside}even if every other pod were gone"
        elif job.queue is not None and status.reason not in _UNRELATED_TO_LOAD:
            if hold := self.manager.holds.by_job.get(job):
                yield f"room on {counted(len(hold.allocations), 'node')} is being held for it"
            if self.manager.limit_holds.of(job):
                yield "room under its queue's limits is being held for it"
            if causes := self._preemption_obstacles(job, job.queue):
                yield f"it cannot preempt in queue {job.queue_name}: {'; '.join(sorted(causes))}"
            if blocked := BlockedReclaims(self._gangs, self.solver.protections).blocking(job, failure.pods):
                yield str(blocked)

    def _preemption_obstacles(self, job: JobInfo, queue: QueueInfo) -> set[str]:
        """Return the reasons why the job cannot preempt the pods of lower priority in its queue."""
        cluster = self._cluster
        outranked = [other for other in queue.jobs if other.allocations and other.priority < job.priority]
        if outranked and not cluster.settings.preempt:
            return {"preemption is turned off"}
        if outranked and not may_preempt(job):
            return {"it has preemptionPolicy Never"}
        pods = (alloc.pod for other in outranked for alloc in other.allocations.values())
        return {each.cause for pod in pods if (each := self.solver.protections.of(pod, queue, cluster.now))}


_SHAPES_COUNTED = 8
_MOST_PODS_TRIED = (
    128  # each remedy places them several times, and a running scheduler binds nothing meanwhile
)
_GPUS = (GPU, AMD_GPU)
_UNRELATED_TO_LOAD = (Reason.NO_MATCHING_NODE, Reason.UNSUPPORTED)


def _starting_by(status: PendingStatus, time: float) -> PendingStatus:
    return replace(status, estimated_start=min(time, status.estimated_start or time))


def _shortage(cluster: Cluster, pods: Sequence[PodInfo]) -> str | None:
    """Describe the first shape of pod that one resource alone leaves without room. GPUs are checked first."""
    for shape, count in islice(Counter(pod.shape for pod in pods).items(), _SHAPES_COUNTED):
        rows = np.flatnonzero(cluster.kube.nodes.allowed(shape.requirements.node)).tolist()
        if shape.share is not None and (unfit := _unfit_cards(cluster, shape.share, rows)):
            return unfit
        for name, each in sorted(shape.amounts, key=lambda amount: amount[0] not in _GPUS):
            room = [max(cluster.node_table.exact_free(row, name), 0) // each for row in rows]
            if sum(room) < count and name != PODS:
                asked = each * nanos_per_unit(name)
                need = _amount(name, asked) + (f" for each of {count} pods" if count > 1 else " on one node")
                rests = [_free(cluster, row, name) - fit * asked for row, fit in zip(rows, room, strict=True)]
                return f"it needs {need}; {_nodes_with(room)}" + _left_over(name, rests, more=any(room))
        if shape.share is not None:
            return _share_shortage(cluster, shape, rows)
    return None


def _unfit_cards(cluster: Cluster, share: Share, rows: list[int]) -> str | None:
    """Return why the share would not fit even an empty card of these nodes, or None if it would."""
    kinds = {cluster.cards.kind_on(row) for row in rows}
    if any(kind.need(share) for kind in kinds):
        return None
    usable = [kind for kind in kinds if kind.protocol is share.protocol and not kind.closed]
    if not usable:
        return "no node that matches has cards that can be shared in the way that it asks"
    if sizes := [kind.memory for kind in usable if kind.memory]:
        return (
            f"it needs more memory than the largest card that matches has: {int(max(sizes)):,} {share.unit}"
        )
    return "it asks for GPU memory, and no node that matches states the size of its cards"


def _share_shortage(cluster: Cluster, shape: Shape, rows: list[int]) -> str:
    room = cluster.packer.room(shape)
    if shape.share and shape.share.needs_more_than_memory:
        room = room & cluster.cards.room_on_cards(shape.share)
    room = room & ~cluster.node_table.mask_of(cluster.cards.with_failed_card(cluster.allocations_on))
    nodes = int(room[rows].sum())
    free = sum((cluster.cards.free_gpus(row) for row in rows), Fraction(0))
    have = f"{counted(nodes, 'node')} can" if nodes else "no node can"
    return f"{have} take such a share; {counted(free, 'GPU')} {_is(free)} free in all on the nodes that match"


def _free(cluster: Cluster, row: int, name: str) -> Amount:
    """Return the node's free amount of a resource in nanos, counting what is left of shared cards."""
    if name == cluster.cards.kind_on(row).resource:
        return cluster.cards.free_gpus(row) * NANO
    return max(cluster.node_table.exact_free(row, name), 0) * nanos_per_unit(name)


def _nodes_with(room: list[int]) -> str:
    nodes, pods = sum(map(bool, room)), sum(room)
    have = f"{counted(nodes, 'node')} have" if nodes > 1 else f"{nodes or 'no'} node has"
    return f"{have} that free" + (f", enough for {pods} pods" if pods != nodes else "")


def _left_over(name: str, rests: list[Amount], *, more: bool) -> str:
    """Describe fragmentation. `rests` are the nanos that each node has free beyond the pods that fit."""
    pieces = [rest for rest in rests if rest > 0]
    if not pieces:
        return ""
    where = "but scattered" if len(pieces) > 1 else "on one node"
    if name not in _GPUS:
        return f"; {amount_of(name, sum(pieces))}{' more' * more} {name} is free {where}"
    gpus = Fraction(sum(pieces), NANO)
    return f"; {counted(gpus, 'more ' * more + 'GPU')} {_is(gpus)} free {where}"


def _amount(name: str, nanos: Amount) -> str:
    return counted(Fraction(nanos, NANO), "GPU") if name in _GPUS else f"{amount_of(name, nanos)} {name}"


def _is(number: Fraction) -> str:
    return "is" if number == 1 else "are"
