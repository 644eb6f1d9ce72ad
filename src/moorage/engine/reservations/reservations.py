"""Tracks Reservation objects from creation to hand-over or expiry.

Each becomes a gang of placeholders: pods that exist only in the engine, and take capacity until the pods of
an owner job replace them. A booking is a Reservation with a start time.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from moorage.engine.cache.cluster import Cluster
from moorage.engine.cache.job_cache import JobCache
from moorage.engine.state.changes import Changes
from moorage.engine.state.node_table import Ints
from moorage.engine.state.protocols import Ledger
from moorage.engine.state.records import RESERVED, Allocation, AllocationStatus, JobInfo, PodInfo
from moorage.model.groups import Dialect, Group
from moorage.model.reasons import ObjectWarning
from moorage.model.reservations import MAX_PLACEHOLDERS, Reservation, ReservationPhase
from moorage.model.statuses import ReservationStatus
from moorage.model.tasks import Phase, Task

_FINISHED = (ReservationPhase.SUCCEEDED, ReservationPhase.FAILED)
_MAX_BOOKINGS = 64  # in a namespace; each booking of a node is checked against all its others


@dataclass(eq=False)
class ReservationInfo:
    reservation: Reservation
    job: JobInfo
    nodes: dict[str, str]  # by placeholder key: the node where it is, was, or is booked
    handed_over: set[str]  # keys of the placeholders that owners have taken
    owner: str | None
    restored: bool = False  # False until the engine has acted on it; till then the stored status counts
    ended: ReservationPhase | None = None
    claimed_by: set[PodInfo] = field(default_factory=set)  # owner pods that have taken their part
    unbooked: str = ""  # why the last try to book it failed
    admitted: bool = False  # its placeholders exist
    over_limit: str | None = None  # the limit of its namespace that keeps it from being admitted
    preferred_rows: dict[str, tuple[int, Ints]] = field(default_factory=dict)  # by role, with their layout
    published: tuple[object, ReservationStatus] | None = None  # its last status, with the inputs as key

    @property
    def wait_for_limit(self) -> str | None:
        """Why it has no placeholders yet, in words."""
        if self.ended or self.over_limit is None:
            return None
        return f"a namespace may have {self.over_limit} at a time, so it waits for older reservations to end"

    def allocations(self, status: AllocationStatus) -> list[Allocation]:
        return [alloc for alloc in self.job.allocations.values() if alloc.status is status]


@dataclass(eq=False)
class Reservations(Ledger):
    watches = (Reservation,)

    cluster: Cluster
    jobs: JobCache
    changes: Changes
    by_key: dict[str, ReservationInfo] = field(default_factory=dict)
    to_admit: set[str] = field(default_factory=set)  # the namespaces whose reservations have changed

    @property
    def next_timer(self) -> float:
        now = self.cluster.now
        live = (info.reservation for info in self.by_key.values() if not info.ended)
        times = (time for each in live for time in (each.start, each.expires))
        return min((time for time in times if time is not None and time > now), default=math.inf)

    def put(self, kind: type, key: str, obj: Reservation | None, changes: Changes) -> None:
        if obj is None:
            self._drop(key)
        else:
            self._store(obj)

    def _store(self, reservation: Reservation) -> None:
        before = self.by_key.get(reservation.key)
        if before and not (before.restored and before.reservation.uid == reservation.uid):
            before = None  # not yet acted on, or recreated: the stored status counts instead of ours
        if before and (before.ended or _spec(before.reservation) == _spec(reservation)):
            before.reservation = reservation
            return
        self._drop(reservation.key)
        if not reservation.ours:
            return
        job = JobInfo(reservation.group, reservation.namespace, is_gang=True, reservation=reservation)
        if before:
            info = ReservationInfo(reservation, job, before.nodes, before.handed_over, before.owner)
        else:
            nodes, handed_over = dict(reservation.nodes), set(reservation.handed_over)
            info = ReservationInfo(reservation, job, nodes, handed_over, reservation.current_owner)
        self.by_key[reservation.key] = info
        if reservation.phase in _FINISHED:
            info.ended = reservation.phase
        self.to_admit.add(reservation.namespace)
        self.changes.everything = True

    def admit(self) -> None:
        """Create the placeholders of each namespace's oldest reservations, up to the namespace's limits.

        The others wait with none, so that small objects cannot use up the scheduler's memory and time.
        """
        live = [
            info for info in self.by_key.values() if info.job.namespace in self.to_admit and not info.ended
        ]
        self.to_admit = set()
        replicas, bookings = Counter[str](), Counter[str]()
        for info in sorted(live, key=lambda info: (info.reservation.created, info.reservation.key)):
            reservation, namespace = info.reservation, info.job.namespace
            if self._has_expired(reservation):
                continue
            replicas[namespace] += reservation.size
            bookings[namespace] += info.job.is_booking
            info.over_limit = None
            if replicas[namespace] > MAX_PLACEHOLDERS:
                info.over_limit = f"{MAX_PLACEHOLDERS:,} reserved replicas"
            elif info.job.is_booking and bookings[namespace] > _MAX_BOOKINGS:
                info.over_limit = f"{_MAX_BOOKINGS} bookings"
            if info.admitted and info.over_limit:
                self._remove_placeholders(info)
            elif not (info.admitted or info.over_limit):
                self._add_placeholders(info)

    def _add_placeholders(self, info: ReservationInfo) -> None:
        reservation, job = info.reservation, info.job
        info.admitted, info.restored = True, False
        self.jobs.redefine(job, _group_of(reservation))
        for task in reservation.placeholders():
            self.jobs.add_pod(_placeholder(task, reservation, task.key in info.handed_over), job)
        self.changes.everything = True

    def _has_expired(self, reservation: Reservation) -> bool:
        return reservation.expires is not None and reservation.expires <= self.cluster.now

    def _drop(self, key: str) -> None:
        if info := self.by_key.pop(key, None):
            self._remove_placeholders(info)

    def info_of(self, job: JobInfo) -> ReservationInfo | None:
        info = self.by_key.get(job.reservation.key) if job.reservation else None
        return info if info and info.job is job else None

    def is_early(self, job: JobInfo) -> bool:
        """True if the job is a booking whose start time has not come."""
        return job.reservation is not None and (job.reservation.start or -math.inf) > self.cluster.now

    def target_of(self, job: JobInfo) -> ReservationInfo | None:
        """Return the live reservation that the job claims, if the job is one of its owners."""
        info = self.by_key.get(job.group.reservation) if job.group and job.group.reservation else None
        return info if info and not info.ended and is_owner(job, info.reservation) else None

    def held_for(self, job: JobInfo) -> list[Allocation]:
        """Return the placeholders' allocations that the job could claim now."""
        info = self.target_of(job)
        return info.allocations(RESERVED) if info else []

    def owns(self, job: JobInfo, reservation_job: JobInfo) -> bool:
        info = self.target_of(job)
        return info is not None and info.job is reservation_job

    def record_nodes(self, job: JobInfo, allocs: Iterable[Allocation]) -> None:
        if info := self.info_of(job):
            names = self.cluster.node_table.names
            info.nodes.update({alloc.pod.task.key: names[alloc.row] for alloc in allocs})

    def hand_over(self, info: ReservationInfo, placeholders: Iterable[PodInfo], owner: JobInfo) -> None:
        for pod in placeholders:
            info.handed_over.add(pod.task.key)
            info.owner = owner.key
            self.jobs.update_task(pod, replace(pod.task, phase=Phase.SUCCEEDED))
        if len(info.job.succeeded) == len(info.job.pods):
            info.ended = ReservationPhase.SUCCEEDED
            self._remove_placeholders(info)

    def refresh(self, info: ReservationInfo) -> None:
        """Expire a reservation, start its booking, or free its placeholders whose node is lost."""
        reservation, job, allowed = info.reservation, info.job, self.cluster.kube.nodes.allowed
        if self._has_expired(reservation):
            info.ended = ReservationPhase.FAILED
            self._remove_placeholders(info)
        elif job.is_booking and job.pending and not (job.eligible or self.is_early(job)):
            self.changes.jobs[job] = None
        elif changed := self.changes.changed_nodes:
            for alloc in [a for a in job.allocations.values() if a.row in changed and a.status is RESERVED]:
                is_open = allowed(alloc.pod.shape.requirements.node)[alloc.row]
                is_open = is_open and not self.cluster.maintenance.refuses((alloc,), self.cluster.now)
                if not is_open or self._overfull(alloc):
                    self.jobs.unplace(alloc.pod)

    def warnings(self) -> list[ObjectWarning]:
        waiting = ((key, info.wait_for_limit) for key, info in self.by_key.items())
        found = [ObjectWarning.about("Reservation", key, message) for key, message in waiting if message]
        for job in self.jobs.gangs.values():
            if job.group and (key := job.group.reservation) and job.pending:
                info = self.by_key.get(key)
                if info is None or not is_owner(job, info.reservation):
                    fault = "does not name it as an owner" if info else "does not exist"
                    message = f"claims reservation {key}, which {fault}; it waits as any other job"
                    found.append(ObjectWarning.about("PodGroup", job.key, message))
        return found

    def _overfull(self, alloc: Allocation) -> bool:
        """True if the placeholder's node is overcommitted."""
        node_table, row = self.cluster.node_table, alloc.row
        return any(node_table.exact_free(row, name) < 0 for name, _ in alloc.pod.shape.amounts)

    def _remove_placeholders(self, info: ReservationInfo) -> None:
        job = info.job
        job.group, info.admitted = None, False
        self.to_admit.add(job.namespace)
        for pod in list(job.pods.values()):
            self.jobs.remove_pod(pod)
        self.changes.jobs[job] = None
        self.changes.everything = True


def is_owner(job: JobInfo, reservation: Reservation) -> bool:
    group = job.group
    if group is None or job.namespace != reservation.namespace:
        return False
    if any(selector.matches(group.labels) for selector in reservation.owner_selectors):
        return True
    known = [(owner.kind, owner.name, owner.uid) for owner in group.owners]
    known.append(("PodGroup", group.key.partition("/")[2], group.uid))
    known += (("Pod", pod.task.name, pod.task.uid) for pod in job.pods.values())
    return any(
        wanted.kind in ("", kind) and wanted.name in ("", name) and (wanted.uid in ("", uid) or not uid)
        for wanted in reservation.owner_references
        if wanted.name or wanted.uid
        for kind, name, uid in known
    )


def _spec(reservation: Reservation) -> Reservation:
    pending = ReservationPhase.PENDING
    return replace(reservation, phase=pending, nodes={}, handed_over=frozenset(), current_owner=None)


def _group_of(reservation: Reservation) -> Group:
    return Group(
        reservation.group,
        reservation.namespace,
        Dialect.IMPLIED,
        created=reservation.created,
        priority=reservation.priority,
        queue=reservation.queue,
        min_member=reservation.min_available,
    )


def _placeholder(task: Task, reservation: Reservation, handed_over: bool) -> Task:
    """Return a placeholder that ends at the expiry time. Once handed over, it counts as succeeded."""
    run_time = None if reservation.expires is None else reservation.expires - reservation.created
    phase, created = Phase.SUCCEEDED if handed_over else Phase.PENDING, reservation.created
    lifecycle = replace(task.lifecycle, run_time=run_time, permanent=True)
    return replace(task, created=created, started=created, phase=phase, lifecycle=lifecycle)
