"""Builds the status objects of groups, reservations, queues, holds and nodes from the engine's state."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from moorage.engine.cache.cluster import Cluster
from moorage.engine.filters.network.network import Network
from moorage.engine.loop.enqueue import GroupAdmission
from moorage.engine.loop.scheduling_queue import SchedulingQueue
from moorage.engine.placement.gangs import Gangs
from moorage.engine.placement.obstacles import obstacle_of
from moorage.engine.queues.tree import QueueTree
from moorage.engine.queues.usage import usage_of
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.reservations.reservations import ReservationInfo
from moorage.engine.state.records import NOMINATED, RESERVED, TERMINATING, Allocation, JobInfo
from moorage.engine.state.totals import as_resources, less, total
from moorage.engine.status.drivers import driver_statuses
from moorage.model.gpus import AMD_GPU, GPU
from moorage.model.groups import Group, GroupPhase
from moorage.model.nodes import Node
from moorage.model.reasons import PendingStatus
from moorage.model.reservations import ReservationPhase
from moorage.model.statuses import (
    GpuTotals,
    GroupStatus,
    HoldStatus,
    NodePod,
    NodeStatus,
    QueueStatus,
    ReservationStatus,
)
from moorage.model.tasks import Phase
from moorage.resources import NANO, Resources


@dataclass(eq=False)
class JobStatuses:
    """Builds the status of a PodGroup or a Reservation."""

    gangs: Gangs
    manager: ReservationManager
    admission: GroupAdmission
    waiting: SchedulingQueue

    def group_status(self, job: JobInfo, group: Group, statuses: list[PendingStatus]) -> GroupStatus:
        """Return a PodGroup's status. `statuses` are those of the group's waiting pods."""
        pods = [pod for pod in job.pods.values() if not pod.task.is_placeholder]
        phases = Counter(pod.task.phase for pod in pods)
        taken = [alloc for pod in pods if (alloc := pod.allocation) and alloc.status is not NOMINATED]
        bound = [alloc for alloc in taken if alloc.status is not TERMINATING]
        finished = phases[Phase.SUCCEEDED] + phases[Phase.FAILED]
        kept = sum(
            alloc.status is RESERVED and alloc.pod.task.is_placeholder for alloc in job.allocations.values()
        )
        short = len(bound) + kept + len(job.succeeded) < max(group.min_member, 1) or not self.gangs.satisfied(
            job
        )
        first = statuses[0] if short and statuses else None
        pending_status = first or self.admission.refusals.get(job)
        if short and any(alloc.pod.task.phase is Phase.RUNNING for alloc in bound):
            phase = GroupPhase.UNKNOWN
        elif len(taken) + kept + finished >= max(group.min_member, 1) and not (short and statuses):
            phase = GroupPhase.RUNNING if taken else GroupPhase.COMPLETED
        else:
            phase = GroupPhase.INQUEUE if self.admission.is_admitted(job) else GroupPhase.PENDING
        return GroupStatus(
            group,
            job.queue_name,
            phase,
            pods=len(pods),
            our_pods=sum(pod.task.ours for pod in pods),
            waiting=len(statuses),
            bound=len(bound),
            running=phases[Phase.RUNNING],
            succeeded=phases[Phase.SUCCEEDED],
            failed=phases[Phase.FAILED],
            requested=as_resources(total(pod.demand for pod in pods if not pod.task.finished)),
            allocated=as_resources(total(alloc.charge for alloc in taken)),
            preemptible=bool(pods) and all(pod.preemptible for pod in pods),
            pending_status=pending_status,
            scheduled=sum(pod.task.node is not None and pod.task.phase is not Phase.FAILED for pod in pods),
        )

    def reservation_status(self, info: ReservationInfo) -> ReservationStatus:
        """Return a Reservation's status. It is asked for after every change, so it is kept while it holds."""
        job, early = info.job, self.manager.reservations.is_early(info.job)
        eq_class = self.waiting.class_of.get(job)
        causes = list(eq_class.statuses.values()) if eq_class and not early else []
        progress = job.revision, job.deallocations, len(job.pending), self.manager.holds.by_job.get(job)
        closed = self.gangs.cluster.queues.unavailability(job)
        basis = (
            id(info.reservation),
            progress,
            early,
            info.ended,
            info.over_limit,
            closed,
            causes,
            info.unbooked,
        )
        if info.published is None or info.published[0] != basis:
            info.published = basis, self._reservation_status(info, causes)
        return info.published[1]

    def _reservation_status(self, info: ReservationInfo, causes: list[PendingStatus]) -> ReservationStatus:
        reservation, job, names = info.reservation, info.job, self.gangs.cluster.node_table.names
        hold = self.manager.holds.by_job.get(job)
        booked = hold.forecast.allocations if hold and hold.owner.booked_start is not None else ()
        allocs = (*booked, *job.allocations.values())
        nodes = {alloc.pod.task.key: names[alloc.row] for alloc in allocs}
        nodes = {key: name for key, name in nodes.items() if key not in info.handed_over}
        early = self.manager.reservations.is_early(job)
        ready = len(nodes) if early else len(info.allocations(RESERVED))
        wanted = reservation.size - len(info.handed_over)
        lent = ", which is lent until the start time" if early and ready else ""
        message = f"{ready} of {wanted} tasks have room{lent}"
        phase: ReservationPhase
        if info.ended is ReservationPhase.FAILED:
            phase, reason, message = info.ended, "Expired", "it has expired"
        elif info.ended:
            phase, reason, message = info.ended, "AllSucceeded", "all its room is handed over"
        elif ready == wanted > 0:
            phase, reason = ReservationPhase.AVAILABLE, "AllAvailable"
        elif nodes or info.handed_over:
            phase, reason = ReservationPhase.WAITING, "PartiallyAvailable"
        else:
            phase, reason = ReservationPhase.PENDING, "NoAvailableTasks"
        if info.wait_for_limit:
            message += f": {info.wait_for_limit}"
        elif not info.ended and ready < wanted:
            known = (each.message for each in (obstacle_of(job, self.gangs), *causes) if each)
            if cause := next(known, info.unbooked if early else ""):
                message += f": {cause}"
        handed_over = reservation.tasks_of(info.handed_over).values()
        return ReservationStatus(
            reservation,
            phase,
            reason,
            message,
            Resources.total(
                task.requirements.request * reservation.replicas_of(task) for task in reservation.tasks
            ),
            Resources.total(task.requirements.request for task in handed_over),
            dict(sorted(nodes.items())),
            frozenset(info.handed_over),
            info.owner,
        )


def queue_statuses(queues: QueueTree, *, with_past: bool = True) -> list[QueueStatus]:
    return [
        QueueStatus(
            queue.spec,
            as_resources(queue.allocated),
            as_resources(less(less(queue.allocated, queue.terminating), queue.preemptible)),
            as_resources(queue.demand),
            as_resources(queues.share(queue)),
            tuple(child.name for child in queue.children if child.defined or child.jobs),
            queue.error,
            usage_of(queue.past) if with_past else None,
        )
        for _, queue in sorted(queues.queues.items())
        if queue.defined or (queue.jobs and queue.error is None and queue is not queues.root)
    ]


def hold_statuses(manager: ReservationManager, names: Sequence[str]) -> list[HoldStatus]:
    """Return the enforced holds and the reservations that have capacity. `names` are node names, by row."""

    def status(job: JobInfo, allocs: Iterable[Allocation], start: float, end: float) -> HoldStatus:
        gpus: dict[str, Fraction] = {}
        for alloc in sorted(allocs, key=lambda alloc: names[alloc.row]):
            gpus[names[alloc.row]] = gpus.get(names[alloc.row], 0) + _gpus_of(alloc)
        return HoldStatus(
            job.reservation.key if job.reservation else job.key,
            job.queue_name,
            job.reservation is not None,
            start if start < math.inf else None,
            end if end < math.inf else None,
            sum(gpus.values(), Fraction(0)),
            tuple(gpus),
            tuple(gpus.values()),
        )

    found = [
        status(hold.job, hold.forecast.allocations, hold.start, hold.planned_until_end.end)
        for hold in manager.holds.by_job.values()
        if hold.enforced
    ]
    for info in manager.reservations.by_key.values():
        reservation = info.reservation
        if info.job.allocations and info.job not in manager.holds.by_job:
            start, end = reservation.start or reservation.created, reservation.expires or math.inf
            found.append(status(info.job, info.job.allocations.values(), start, end))
    return sorted(found, key=lambda each: each.owner)


def _gpus_of(alloc: Allocation) -> Fraction:
    return Fraction(sum(amount for name, amount in alloc.charge if name in (GPU, AMD_GPU))) / NANO


def node_statuses(cluster: Cluster, network: Network) -> list[NodeStatus]:
    found = []
    for _, row in sorted(cluster.node_table.rows.items()):
        if node := cluster.node_table.nodes[row]:
            allocs = sorted(cluster.allocations_on(row), key=lambda alloc: alloc.pod.task.key)
            pods = tuple(_node_pod(alloc, cluster.now) for alloc in allocs)
            free = cluster.cards.free_gpus(row)
            drivers = tuple(driver_statuses(cluster.claims, node.key, allocs))
            found.append(NodeStatus(node, _gpu_count(node), free, pods, network.domains_around(row), drivers))
    return found


def _node_pod(alloc: Allocation, now: float) -> NodePod:
    pod, end = alloc.pod, alloc.pod.end_time(now)
    queue = pod.job.queue_name if pod.job.queue else None
    is_planned = alloc.status in (NOMINATED, RESERVED)
    claims = alloc.devices.claims if alloc.devices else ()
    devices = tuple(each.device[2] for claim in claims for each in claim.allocation.results)
    known_end = end if end < math.inf else None
    return NodePod(pod.task, queue, _gpus_of(alloc), alloc.cards, is_planned, known_end, devices)


def gpu_totals(cluster: Cluster) -> GpuTotals:
    """Count the GPUs of our ready nodes. Free GPUs on a partly used node count as fragmented."""
    total, free, fragmented = 0, Fraction(0), Fraction(0)
    for row, node in enumerate(cluster.node_table.nodes):
        if node and node.managed and node.ready and (count := _gpu_count(node)):
            left = cluster.cards.free_gpus(row)
            total += count
            if left:
                free += left
                fragmented += left if left < count else 0
    return GpuTotals(total, free, fragmented)


def _gpu_count(node: Node) -> int:
    nanos = node.allocatable.nanos
    names = (node.cards.resource,) if node.cards else (GPU, AMD_GPU)
    return sum(nanos.get(name, 0) for name in names) // NANO
