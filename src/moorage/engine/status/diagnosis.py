"""Finds why a job does not fit, by retrying it in trials (undone afterwards) with some rules waived."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from moorage.engine.loop.scheduling_queue import PendingStatuses
from moorage.engine.placement.allocate import AllocateFailure, Allocator, allocations_of
from moorage.engine.queues.limits import LimitKind
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.fit import ROUND_UP
from moorage.engine.state.format import describe_ask, describe_refusals, title_of
from moorage.engine.state.records import RESERVED, Allocation, JobInfo, PodInfo
from moorage.engine.state.shapes import Shape
from moorage.model.dra import CLIQUE
from moorage.model.format import format_time, some_of
from moorage.model.reasons import PendingStatus, Reason, Refusal, Rule

_CAPACITY_RULES = (
    Rule.TOO_FEW_DEVICES,
    Rule.DEVICE_CONSTRAINT,
    Rule.DEVICES_TAKEN,
    Rule.ROOM,
    Rule.NUMA,
    Rule.MODEL_LIMIT,
    Rule.MAINTENANCE,
    Rule.HELD,
)
_NOTHING_TO_TRY = PendingStatus(Reason.GANG_INCOMPLETE, "its sub-gang lacks pods")
_NO_CLIQUE = f"the pods of its ComputeDomain must share a value of the node label {CLIQUE}, and none has room"
_NO_CARD = PendingStatus(
    Reason.UNSUPPORTED,
    "the only nodes that suit its share of a GPU have AMD cards or time-sliced ones, "
    "which cannot be handed to sharers",
)


def status_key(pod: PodInfo) -> Shape | tuple[Shape, str]:
    """The hosts of a replica start together, so they wait for more than a single pod of their shape does."""
    return (pod.shape, pod.task.replica.partition("/")[0]) if pod.task.replica else pod.shape


class Diagnosis:
    """Blames the first of: a queue limit, resources or filters, NUMA, network topology, held capacity."""

    def __init__(self, allocator: Allocator, manager: ReservationManager) -> None:
        self._allocator = allocator
        self._manager = manager
        self._gangs = allocator.gangs
        self._placer, self._cluster = (self._gangs.placer, self._gangs.cluster)

    def of(self, job: JobInfo) -> PendingStatuses:
        """Return why the job's pods wait, by shape (what a pod asks for). Empty if the job would fit now."""
        with self._placer.models.any_model(job):
            return self._of_job(job)

    def _of_job(self, job: JobInfo) -> PendingStatuses:
        with self._cluster.trial():
            result = self._allocator.attempt(job)
        if not (failures := result.failures):
            return {} if result.allocations else {None: _NOTHING_TO_TRY}
        if not self._gangs.satisfied(job):
            return {None: self._of_failure(job, failures[-1])}
        statuses: PendingStatuses = {}
        for failure in failures:
            status = self._of_failure(job, failure)
            statuses.update((key, status) for pod in failure.pods for key in (pod.shape, status_key(pod)))
        # A pod is never tried if the sub-gang that it would join cannot start.
        return dict.fromkeys((pod.shape for pod in job.pending.values()), status) | statuses

    def _of_failure(self, job: JobInfo, failure: AllocateFailure) -> PendingStatus:
        pods, violation = list(failure.pods), failure.violation
        cards, allowed = self._cluster.cards, self._cluster.kube.nodes.allowed
        for shape in dict.fromkeys(pod.shape for pod in pods):
            if shape.share and cards.only_closed(shape.share, allowed(shape.requirements.node)):
                return _NO_CARD
        if violation is not None:
            withheld = violation.kind is LimitKind.GUARANTEES
            return PendingStatus(Reason.QUEUE_LIMIT, f"it {violation}", withheld=withheld)
        if failure.model_violation is not None:
            message = f"it {failure.model_violation}; no node of its other GPU models can take it now"
            return PendingStatus(Reason.QUEUE_LIMIT, message, self._first_refused(pods)[1])
        with self._without_placeholders(job, pods, waived=(Rule.HELD, Rule.MAINTENANCE)):
            with self._placer.waiving(Rule.NUMA, Rule.NUMA_POLICY, Rule.CLIQUE):
                if not self._fits(job, pods, anywhere=True):
                    return self._no_room(pods)
            aligns = self._cluster.numa.active or any(pod.shape.requirements.numa_policy for pod in pods)
            with self._placer.waiving(Rule.CLIQUE):
                if aligns and not self._fits(job, pods, anywhere=True):
                    return self._refused(Reason.NUMA_MISALIGNED, pods)
            with self._cluster.trial():
                error = self._gangs.place(job, pods)
                rows = {alloc.row for alloc in allocations_of(pods)}
            if error is not None:
                in_clique = self._cluster.cliques.domain_of(error.pod) is not None
                message = error.detail or (_NO_CLIQUE if in_clique else "no network domain has room for it")
                return PendingStatus(Reason.TOPOLOGY_UNSATISFIED, message)
        if self._cluster.maintenance.windows:
            with self._without_placeholders(job, pods, waived=(Rule.HELD,)), self._cluster.trial():
                if self._gangs.place(job, pods):
                    return self._maintenance(pods, rows)
                rows = {alloc.row for alloc in allocations_of(pods)}
        return self._reserved(pods, rows)

    def _maintenance(self, pods: Sequence[PodInfo], rows: set[int]) -> PendingStatus:
        """Name the windows on `rows`, the nodes that the pods would get if there were none."""
        maintenance, names = self._cluster.maintenance, self._cluster.node_table.names
        closed = maintenance.closed(pods, self._cluster.now)
        windows = {row: each for row, each in maintenance.windows.items() if closed[row]}
        windows = {row: windows[row] for row in rows & windows.keys()} or windows
        start, end = min(each.start for each in windows.values()), max(each.end for each in windows.values())
        when = f"from {format_time(start)} to {format_time(end)}"
        message = f"it would fit, but for the maintenance of {some_of(names[row] for row in windows)} {when}"
        if start > self._cluster.now:
            is_timed = all(pod.run_time is not None for pod in pods)
            message += "; it would not end by then" if is_timed else "; it states no run time"
        return PendingStatus(Reason.RESERVED, message, self._first_refused(pods)[1])

    def _fits(self, job: JobInfo, pods: Sequence[PodInfo], *, anywhere: bool = False) -> bool:
        with self._cluster.trial():
            return self._gangs.place(job, pods, anywhere=anywhere) is None

    @contextmanager
    def _without_placeholders(
        self, job: JobInfo, pods: Sequence[PodInfo], waived: Sequence[Rule]
    ) -> Iterator[None]:
        with self._cluster.trial(), self._placer.waiving(*waived):
            for alloc in self._placeholders_in_way(pods):
                if alloc.pod.job is not job or job.reservation:
                    self._cluster.deallocate(alloc)
            yield

    def _placeholders_in_way(self, pods: Sequence[PodInfo]) -> list[Allocation]:
        """Return those on the nodes that would have room without them; all, if a rule between pods applies.

        A Reservation may have thousands, and every waiting job is diagnosed.
        """
        if not self._manager.may_have_placeholders:
            return []
        table = self._cluster.table()
        slots = np.flatnonzero(table.facts["in_use"] & (table.facts["status"] == RESERVED.value))
        if not any(map(self._cluster.kube.masks, pods)):
            rows, room = table.facts["row"][slots], table.free.copy()
            np.add.at(room, rows, table.asks[slots])
            room = np.maximum(room, 0) * ROUND_UP
            asks = map(table.ask_of, {pod.shape: pod for pod in pods}.values())
            slots = slots[np.logical_or.reduce([(room >= ask).all(axis=1) for ask in asks])[rows]]
        return [alloc for slot in slots.tolist() if (alloc := table.allocations[slot])]

    def _first_refused(self, pods: Sequence[PodInfo]) -> tuple[int, tuple[Refusal, ...]]:
        """Place the pods in order. Return the index and refusals of the first to fail, or of the last."""
        alternatives, found = self._cluster.dra.alternatives, []
        for skips in alternatives.orders_for_room(pods):
            with self._cluster.trial(), alternatives.skipping(skips):
                placed = next((i for i, pod in enumerate(pods[:-1]) if not self._placer.place(pod)), None)
                position = len(pods) - 1 if placed is None else placed
                found.append((position, self._placer.refusals(pods[position])))
        return max(found, key=lambda each: each[0])

    def _no_room(self, pods: Sequence[PodInfo]) -> PendingStatus:
        """Return the status of pods that do not fit even with NUMA, topology and held capacity waived."""
        allowed = self._cluster.kube.nodes.allowed
        for pod in pods:
            if not allowed(pod.shape.requirements.node).any() or (pod.task.mounts and self._unmatched(pod)):
                return self._status(Reason.NO_MATCHING_NODE, pods, pod, 0, self._placer.refusals(pod))
        position, refusals = self._first_refused(pods)
        ruled_out = sum(refusal.nodes for refusal in refusals if refusal.rule not in _CAPACITY_RULES)
        reason = Reason.NO_MATCHING_NODE if ruled_out == self._node_count() else Reason.INSUFFICIENT_RESOURCES
        return self._status(reason, pods, pods[position], position, refusals)

    def _unmatched(self, pod: PodInfo) -> bool:
        return any(not mask.allowed.any() for mask in self._cluster.kube.masks(pod))

    def _refused(self, reason: Reason, pods: Sequence[PodInfo]) -> PendingStatus:
        position, refusals = self._first_refused(pods)
        return self._status(reason, pods, pods[position], position, refusals)

    def _reserved(self, pods: Sequence[PodInfo], rows: set[int]) -> PendingStatus:
        """Name who holds room under the job's limits, or else on `rows`, the nodes that it would get."""
        manager = self._manager
        if held := manager.limit_holds.in_way_of(pods):
            return PendingStatus(Reason.RESERVED, f"it would fit, but {held}", held_under_limit=True)
        jobs = {hold.job for row in rows for hold in manager.holds.on_row(row) if hold.enforced}
        jobs |= {alloc.pod.job for alloc in manager.placeholders() if alloc.row in rows}
        owners = some_of(map(title_of, jobs - {pods[0].job}))
        refusals = self._first_refused(pods)[1]
        owners = owners or some_of(each.detail for each in refusals if each.rule is Rule.HELD)
        message = f"it would fit, but the room is held for {owners or 'another job'}"
        return PendingStatus(Reason.RESERVED, message, refusals)

    def _status(
        self, reason: Reason, pods: Sequence[PodInfo], pod: PodInfo, count: int, refusals: tuple[Refusal, ...]
    ) -> PendingStatus:
        ask = describe_ask(pod.shape)
        subject = f"it asks for {ask}"
        if len(pods) > 1:
            fit = f"only {count} fit{'s' * (count == 1)}; the next" if count else "none fits; the first"
            subject = f"{len(pods)} pods must start together and {fit} asks for {ask}"
        message = f"{subject}; {describe_refusals(refusals, self._node_count())}"
        return PendingStatus(reason, message, refusals)

    def _node_count(self) -> int:
        return int(self._cluster.kube.nodes.labels.present.sum())
