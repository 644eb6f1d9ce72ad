"""Finds changes that would let a waiting job start now, for `Explainer`. `WhatIf` tries each one first."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import compress
from typing import NamedTuple

from msgspec.structs import replace

from moorage.engine.loop.scheduling_queue import SchedulingQueue
from moorage.engine.placement.allocate import AllocateFailure
from moorage.engine.queues.limits import LimitKind, LimitViolation
from moorage.engine.queues.users import precedes
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.format import amount_of, describe_duration, title_of
from moorage.engine.state.records import PodInfo, QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.status.relaxations import relaxations, taint_relaxations, without_exclusive_topology
from moorage.engine.status.what_if import WhatIf, largest
from moorage.model.dra import ClaimSpec
from moorage.model.format import counted, some_of
from moorage.model.groups import Group
from moorage.model.network import NetworkLimit
from moorage.model.reasons import PendingStatus, Reason
from moorage.model.requirements import PodRequirements
from moorage.model.settings import Borrowing
from moorage.model.tasks import Task
from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, PODS

_MOST_SHOWN = 4
_MOST_PRIORITIES_TRIED = 4
_MOST_JOBS_AWAITED = 32
_MOST_RAISED = 4  # limits and quotas in one remedy
_GIBIBYTE = 2**30 * NANO


class _Remedy(NamedTuple):
    size: float  # how much the user gives up, from 0 to 1
    text: str


@dataclass(eq=False)
class Remedies:
    """Searches for one job's remedies. Each generator method below tries one kind of change."""

    what_if: WhatIf
    manager: ReservationManager
    waiting: SchedulingQueue

    def __post_init__(self) -> None:
        self._job, self._gangs = self.what_if.job, self.what_if.gangs
        self._cluster = self._gangs.cluster

    def find(
        self, status: PendingStatus, failure: AllocateFailure | None, *, brief: bool = False
    ) -> tuple[str, ...]:
        """Return the remedies that work, as sentences, the smallest change first.

        With `brief`, it tries only those that take few trials.
        """
        found = list(self._past_obstacle(status))
        if failure is not None and brief:
            found += *self._fewer_pods(failure.pods), *self._higher_limits(failure.violation)
        elif failure is not None:
            found += self._fewer_pods(failure.pods)
            found += self._smaller_requests(failure.pods)
            found += self._looser_rules(failure.pods)
            found += self._borrowing()
            found += self._shared_domain(failure.pods) or self._wider_network()
            found += self._higher_priority()
            found += self._higher_limits(failure.violation or failure.model_violation)
            found = found or list(self._after_others(failure.pods))
        texts = [remedy.text for remedy in sorted(found)[:_MOST_SHOWN]]
        if failure is not None and failure.violation and self._is_lifted_by_setting(failure.violation):
            texts.append("with the setting borrowing: anyone" + self._caveat(self._cluster.queues.root))
        return tuple(f"it would start now {text}" for text in texts)

    def for_admission(self) -> tuple[str, ...]:
        """Return the remedies for a group that its queue does not admit. Needs an `AdmissionWhatIf`."""
        return tuple(
            f"it would be admitted {each.text}" for each in self._higher_limits(self.what_if.violation())
        )

    def _past_obstacle(self, status: PendingStatus) -> Iterator[_Remedy]:
        """Remedies for a job that is not even tried: it is gated, lacks pods, or has no usable queue."""
        job, what_if = self._job, self.what_if
        if status.reason is Reason.GATED and what_if.starts_with_tasks(_ungated):
            yield _Remedy(0, "without its scheduling gates")
        if status.reason is Reason.GANG_INCOMPLETE and job.group and job.pending:
            pods = len(job.pending) + len(job.allocations) + len(job.succeeded)
            if what_if.starts_with_group(replace(job.group, min_member=pods)):
                yield _Remedy(0, f"with a minimum of {counted(pods, 'pod')}")
        if status.reason is Reason.QUEUE_UNAVAILABLE:
            for level in job.queue.path if job.queue else ():
                if what_if.starts_with_queue(level, replace(level.spec, open=True)):
                    yield _Remedy(0, f"if queue {level.name} were open")
            default = self._cluster.settings.default_queue
            with what_if.with_fields(queue=default):
                starts = what_if.starts()
            if starts:
                yield _Remedy(0.5, f"in queue {default}")

    def _fewer_pods(self, pods: Sequence[PodInfo]) -> Iterator[_Remedy]:
        group = self._job.group
        if group is None or self._gangs.satisfied(self._job):
            return

        def works(minimum: int) -> bool:
            roles = {role: 1 for role, least in group.role_minimums.items() if least}
            sub_gangs = tuple(replace(each, min_member=min(each.min_member, 1)) for each in group.sub_gangs)
            stated = group.sub_gang_policies
            policies = tuple(replace(each, min_sub_gangs=min(each.min_sub_gangs, 1)) for each in stated)
            smaller = replace(group, min_member=have + minimum, role_minimums=roles, sub_gangs=sub_gangs)
            return self.what_if.starts_with_group(replace(smaller, sub_gang_policies=policies))

        have = len(self._job.allocations) + len(self._job.succeeded)
        if fitting := largest(len(pods), works):
            enough, needed = have + fitting, have + len(pods)
            yield _Remedy(1 - enough / needed, f"with {counted(enough, 'pod')} instead of {needed}")

    def _smaller_requests(self, pods: Sequence[PodInfo]) -> Iterator[_Remedy]:
        asked = Resources()
        for pod in pods:
            asked = asked.maximum(pod.shape.request)
        each = " each" if len(pods) > 1 else ""
        for name, nanos in asked.nanos.items():
            step = _step_of(name, nanos)
            if name != PODS and (steps := self._most_steps(nanos, step, partial(_cap_request, name))):
                less, more = amount_of(name, steps * step), amount_of(name, nanos)
                yield _Remedy(1 - steps * step / nanos, f"with {less} {name}{each} instead of {more}")
        yield from self._smaller_share(pods, each)
        specs = (spec for pod in pods for spec in pod.shape.requirements.claims)
        count = max((one.count or 0 for spec in specs for some in spec.requests for one in some), default=0)
        if fewer := self._most_steps(count, 1, _cap_devices):
            yield _Remedy(1 - fewer / count, f"with {counted(fewer, 'device')}{each} instead of {count}")

    def _smaller_share(self, pods: Sequence[PodInfo], each: str) -> Iterator[_Remedy]:
        shares = [pod.shape.share for pod in pods if pod.shape.share]
        memory_unit = f" {shares[0].unit}" if shares else ""
        for field, step, unit in (("fraction", Fraction(1, 100), ""), ("memory", Fraction(1), memory_unit)):
            asked = max((getattr(share, field) or 0 for share in shares), default=0)
            if steps := self._most_steps(asked, step, partial(_cap_share, field)):
                most = steps * step
                yield _Remedy(float(1 - most / asked), f"with {float(most):g}{unit} of a GPU{each}")

    def _most_steps(self, asked: Amount, step: Amount, cap: Callable[..., PodRequirements]) -> int:
        """Return the most steps, below `asked`, at which `cap` lets the job start; 0 if there are none."""
        starts = self.what_if.starts_with_requirements
        return largest(math.ceil(asked / step), lambda steps: starts(partial(cap, steps * step)))

    def _looser_rules(self, pods: Sequence[PodInfo]) -> Iterator[_Remedy]:
        cluster, starts = self._cluster, self.what_if.starts_with_requirements
        reqs = pods[0].task.requirements.node
        for text, loosen in relaxations({pod.task.requirements for pod in pods}):
            if starts(loosen):
                yield _Remedy(0.4, text)
        selected = filter(None, compress(cluster.node_table.nodes, cluster.kube.nodes.selected(reqs)))
        if text := next((text for text, loosen in taint_relaxations(reqs, selected) if starts(loosen)), ""):
            yield _Remedy(0.4, text)

    def _borrowing(self) -> Iterator[_Remedy]:
        """Remedies that let the job borrow capacity: a run time that can backfill, or being evictable."""

        def starts(**fields: object) -> bool:
            starts_with = self.what_if.starts_with_tasks
            return starts_with(lambda task: replace(task, lifecycle=replace(task.lifecycle, **fields)))

        now = self._cluster.now
        times = [hold.start for hold in self.manager.holds.by_job.values()]
        times += (hold.start for hold in self.manager.limit_holds.by_queue.values())
        times += (window.start for window in self._cluster.maintenance.windows.values())
        gaps = {time - now for time in times if time < math.inf}
        for minutes in sorted({int(gap // 60) for gap in gaps if gap >= 60}, reverse=True):
            if starts(run_time=minutes * 60):
                yield _Remedy(0.2, f"if it stated a run time of {describe_duration(minutes * 60)} or less")
                break
        if starts(preemptible=True):
            yield _Remedy(0.3, "if it were preemptible")
        elif starts(revocable=True):
            yield _Remedy(0.3, "if it might use time-shared nodes")

    def _shared_domain(self, pods: Sequence[PodInfo]) -> list[_Remedy]:
        """`exclusive-topology` is read as terms on the pods and a limit on their gang, so drop both."""
        peers = filter(None, (pod.task.requirements.peers for pod in pods))
        labels = {term.topology_key for each in peers for term in each.exclusive}
        if not labels:
            return []
        with ExitStack() as changed:
            if group := self._job.group:
                changed.enter_context(
                    self.what_if.with_group(_with_limits(group, partial(_unless_by, labels)))
                )
            starts = self.what_if.starts_with_requirements(without_exclusive_topology)
        return [_Remedy(0.4, "without its exclusive-topology")] if starts else []

    def _wider_network(self) -> Iterator[_Remedy]:
        group = self._job.group
        if group is None or not self._gangs.has_network_limits(self._job):
            return
        if self.what_if.starts_with_group(_with_limits(group, _softened)):
            yield _Remedy(0.2, "if its network limit were a preference")

    def _higher_priority(self) -> Iterator[_Remedy]:
        job = self._job
        jobs = job.queue.jobs if job.queue and job.queue.preemptible else ()
        evictable = (each for each in jobs if any(a.pod.preemptible for a in each.allocations.values()))
        levels = sorted({other.priority + 1 for other in evictable if other.priority >= job.priority})
        for priority in levels[:_MOST_PRIORITIES_TRIED]:
            with self.what_if.with_fields(priority=priority):
                victims = self.what_if.victims()
            if victims:
                yield _Remedy(0.9, f"at priority {priority}, by evicting {counted(victims, 'pod')}")
                return

    def _higher_limits(self, violation: LimitViolation | None) -> Iterator[_Remedy]:
        """Raise each bound that stops the job in turn, such as a limit and then a quota of the same size."""
        changes: list[str] = []
        with ExitStack() as raised:
            while violation and violation.kind is not LimitKind.GUARANTEES and len(changes) < _MOST_RAISED:
                queue, name = violation.queue, violation.resource
                field = "limit" if violation.kind is LimitKind.LIMIT else "quota"
                before: Resources = getattr(queue.spec, field)
                enough = math.ceil(before.nanos.get(name, 0) + violation.asked - violation.left)
                spec = replace(queue.spec, **{field: Resources.from_nanos({**before.nanos, name: enough})})
                raised.enter_context(self.what_if.with_queue(queue, spec))
                changes.append(f"the {field} of queue {queue.name} were {amount_of(name, enough)} {name}")
                if self.what_if.starts():
                    break
                violation = self.what_if.violation()
            else:
                return
        yield _Remedy(0.6, f"if {' and '.join(changes)}{self._caveat(queue)}")

    def _is_lifted_by_setting(self, violation: LimitViolation) -> bool:
        return violation.kind is LimitKind.QUOTA and self.what_if.starts_with_borrowing(Borrowing.ANYONE)

    def _after_others(self, pods: Sequence[PodInfo]) -> Iterator[_Remedy]:
        """The last resort: a minimal set of running jobs whose end would let the job start."""
        awaited = self.manager.estimator.awaited(self._job, pods)
        if 0 < len(awaited) <= _MOST_JOBS_AWAITED and self.what_if.starts_without(awaited):
            for spared in list(awaited):
                if self.what_if.starts_without(other for other in awaited if other is not spared):
                    awaited.remove(spared)
            change = f"if {some_of(map(title_of, awaited))} ended"
            yield _Remedy(1, change + self._caveat(self._cluster.queues.root))

    def _caveat(self, queue: QueueInfo) -> str:
        """Return a caveat if other jobs under `queue` could take the capacity: a trial ignores them."""
        job = self._job
        contested = any(
            precedes(each.head.job, job) if each.queue is job.queue else queue in each.queue.path
            for each in self.waiting.eq_classes()
        )
        return ", unless another waiting job took the room first" if contested else ""


def _ungated(task: Task) -> Task:
    return replace(task, obstacle=None) if task.obstacle and task.obstacle.reason is Reason.GATED else task


def _cap_request(name: str, nanos: int, reqs: PodRequirements) -> PodRequirements:
    if numa := reqs.numa:
        containers = (replace(each, aligned=_capped(each.aligned, name, nanos)) for each in numa.containers)
        numa = replace(numa, containers=tuple(containers))
    return replace(reqs, request=_capped(reqs.request, name, nanos), numa=numa)


def _cap_share(field: str, most: Fraction, reqs: PodRequirements) -> PodRequirements:
    if reqs.share is None or (getattr(reqs.share, field) or 0) <= most:
        return reqs
    return replace(reqs, share=replace(reqs.share, **{field: most}))


def _cap_devices(most: int, reqs: PodRequirements) -> PodRequirements:
    def capped(spec: ClaimSpec) -> ClaimSpec:
        requests = (
            tuple(replace(r, count=r.count and min(r.count, most)) for r in some) for some in spec.requests
        )
        return replace(spec, requests=tuple(requests))

    return replace(reqs, claims=tuple(map(capped, reqs.claims)))


def _capped(resources: Resources, name: str, nanos: int) -> Resources:
    if resources.nanos.get(name, 0) <= nanos:
        return resources
    return Resources.from_nanos({**resources.nanos, name: nanos})


def _step_of(name: str, nanos: int) -> int:
    """Return the unit, in nanos, that a person would round a suggestion to."""
    if name == CPU:
        return NANO if nanos > 4 * NANO else NANO // 10
    if "/" in name:
        return NANO
    return _GIBIBYTE if nanos > 4 * _GIBIBYTE else _GIBIBYTE // 1024


def _with_limits(group: Group, edit: Callable[[NetworkLimit | None], NetworkLimit | None]) -> Group:
    return replace(
        group,
        network=edit(group.network),
        sub_gangs=tuple(replace(each, network=edit(each.network)) for each in group.sub_gangs),
        sub_gang_policies=tuple(
            replace(each, network=edit(each.network)) for each in group.sub_gang_policies
        ),
    )


def _unless_by(labels: set[str], limit: NetworkLimit | None) -> NetworkLimit | None:
    return None if limit and limit.by_label and limit.required in labels else limit


def _softened(limit: NetworkLimit | None) -> NetworkLimit | None:
    if limit is None or limit.required is None:
        return limit
    if limit.by_label:
        return None
    preferred = limit.required if limit.preferred is None else limit.preferred
    return replace(limit, required=None, preferred=preferred)
