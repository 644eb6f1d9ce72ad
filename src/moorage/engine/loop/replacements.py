"""Keeps room for the replacement of each moved pod, and starts the replacement in it.

The room is a placeholder: a pod that exists only in the engine, with the moved pod's queue and priority. So a
job that could have evicted the moved pod can take the room, and no other can.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.engine.cache.job_cache import JobCache
from moorage.engine.eviction.tracker import EvictionTracker
from moorage.engine.loop.commit import Committer
from moorage.engine.loop.job_tracker import JobTracker
from moorage.engine.moves.destinations import find_destinations, replacement_of
from moorage.engine.moves.history import MoveHistory, may_replace
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.placement.gang_state import largest_first
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import violation
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.records import BOUND, RESERVED, TERMINATING, Allocation, JobInfo, PodInfo
from moorage.model.decisions import Evict
from moorage.model.events import Event, EvictionRefused, Gone
from moorage.model.moves import REPLACEMENT_SUFFIX, Move
from moorage.model.reasons import EvictionReason, PendingStatus, Reason, Rule
from moorage.model.tasks import Lifecycle, Task

# Seconds for which the room outlasts the moved pod, as some controllers replace a pod only once it is gone.
KEPT_FOR = 300.0
_NEVER_TRIED = PendingStatus(Reason.GATED, "it only keeps room")


@dataclass(eq=False)
class _KeptRoom:
    move: Move
    until: float  # `KEPT_FOR` after the moved pod has gone or counts as stuck; infinity until reviewed
    placeholder: PodInfo | None = None  # None if the moved pod was gone before this engine knew of the move
    replacement: Task | None = None


@dataclass(eq=False)
class Replacements:
    gangs: Gangs
    jobs: JobCache
    evictions: EvictionTracker
    history: MoveHistory
    tracker: JobTracker
    committer: Committer
    guard: JobGuard

    def __post_init__(self) -> None:
        self._cluster = self.gangs.cluster
        self.kept: dict[str, list[_KeptRoom]] = {}  # by controller

    @property
    def next_timer(self) -> float:
        return min((room.until for room in self._rooms()), default=math.inf) if self.kept else math.inf

    def keep(self, destinations: Sequence[Allocation]) -> None:
        """Record the moves of pods that have just been evicted, and keep these allocations for them."""
        for alloc in destinations:
            move = Move.of(alloc.pod.task, self._cluster.node_table.names[alloc.row], self._cluster.now)
            self.history.add(move)
            room = _KeptRoom(move, math.inf, self._placeholder(alloc))
            self.kept.setdefault(move.controller, []).append(room)

    def move(self, victims: Sequence[Allocation], destinations: Sequence[Allocation]) -> list[Evict]:
        """Move pods between two steps, for no job."""
        self.committer.decisions = []
        self.committer.evict([(alloc, EvictionReason.MOVED) for alloc in victims], None, destinations)
        self.keep(destinations)
        return [each for each in self.committer.decisions if isinstance(each, Evict)]

    def note_events(self, events: Sequence[Event]) -> None:
        """Find the refused moves and the replacements among events that have not been applied yet."""
        for event in events:
            if isinstance(event, EvictionRefused):  # its room may be gone already
                self.history.take_back(event.key, event.uid)
        if not self.kept:
            return
        latest = _latest_pods(events)
        for room in self._rooms():
            if known := room.replacement:
                task = latest.get(known.key, known)
                if not (task and task.uid == known.uid and _is_live(task)):
                    room.replacement = None  # it has ended, so its controller's next pod gets the room
        tasks = (task for task in latest.values() if task and task.controller in self.kept)
        for task in self._in_order(task for task in tasks if not self._pod(task.key, task.uid)):
            self._match(task, self.kept[task.controller])

    def review(self) -> list[JobInfo]:
        """Start the replacements that have come. Return the jobs of those that must look for other room."""
        if self.history.inherited:
            self._inherit()
        self.release_unneeded()
        self.tracker.sync_jobs()
        arrived: dict[JobInfo, dict[_KeptRoom, PodInfo]] = {}
        for room in self._rooms():
            pod = self._replacement(room)
            if pod and pod.is_pending and pod.job.eligible:
                arrived.setdefault(pod.job, {})[room] = pod
        for job, pods in arrived.items():
            with self.guard(job):
                self._hand_over(job, pods)
        self.tracker.sync_jobs()
        return [job for job in arrived if job.pending]

    def release_unneeded(self) -> None:
        """Give up the room of pods that have stayed, and of replacements that are late or placed already."""
        now = self._cluster.now
        for room in self._rooms():
            moved, pod = self._moved(room.move), self._replacement(room)
            if moved is None:
                room.until = min(room.until, now + KEPT_FOR)
            else:
                room.until = self.evictions.stuck_at(moved.pod) + KEPT_FOR
            has_stayed = moved is not None and moved.status is BOUND
            if has_stayed:
                self.history.take_back(room.move.pod, room.move.uid)
            is_taken = room.placeholder is not None and room.placeholder.allocation is None
            if has_stayed or is_taken or room.until <= now or (pod and pod.allocation):
                self._release(room)

    def _hand_over(self, job: JobInfo, arrived: dict[_KeptRoom, PodInfo]) -> None:
        """Start the pods in their room. If they do not fit it and no more are to come, give the room up."""
        cluster, rooms, pods = self._cluster, list(arrived), list(arrived.values())
        missing = [room for room in self._rooms() if room.move.group == job.key and room not in arrived]
        if job.is_gang and not self.gangs.satisfied(job):
            pods = list(dict.fromkeys([*pods, *(self.gangs.select(job, {}) or ())]))
            rooms += missing if len(pods) > len(rooms) else ()
        rows = {room: row for room in rooms if (row := cluster.node_table.rows.get(room.move.to)) is not None}
        nearby = (alloc for row in sorted(set(rows.values())) for alloc in cluster.allocations_on(row))
        leaving = [*nearby, *filter(None, (self._moved(room.move) for room in rooms))]
        leaving = [alloc for alloc in dict.fromkeys(leaving) if alloc.status is TERMINATING]
        named = {pod: rows[room] for room, pod in arrived.items() if room in rows}
        with cluster.trial():
            for alloc in allocations_of([room.placeholder for room in rooms if room.placeholder]):
                cluster.deallocate(alloc)
            at_once = self._place(job, pods, named, rows.values(), ())
            # Chosen without the terminating pods, or a sharer might join the card that is being emptied.
            later = self._place(job, pods, named, rows.values(), leaving) if leaving else None
            if at_once and later and any(alloc.cards for alloc in later):
                at_once = later if self._fit_now(later) else None
        if not (at_once or later) and missing:
            return
        for room in rooms:
            self._release(room)
        if allocs := at_once or later:
            for alloc in allocs:
                cluster.allocate(alloc)
            self.committer.start_or_nominate(job, allocs, () if at_once else [each.pod for each in leaving])

    def _place(
        self,
        job: JobInfo,
        pods: list[PodInfo],
        named: dict[PodInfo, int],
        rows: Iterable[int],
        without: Sequence[Allocation],
    ) -> list[Allocation] | None:
        """Return allocations on the `named` rows, or else on any of `rows`. The cluster is unchanged."""
        cluster, gangs, pods = self._cluster, self.gangs, largest_first(pods)
        with cluster.trial(), gangs.placer.waiving(Rule.HELD):
            for alloc in without:
                cluster.deallocate(alloc)
            with cluster.trial() as trial:
                fits = len(named) == len(pods) and not gangs.has_network_limits(job)
                if fits := fits and all(gangs.placer.place_on(pod, named[pod]) for pod in pods):
                    trial.keep()
            fits = fits or not gangs.place(job, pods, cluster.node_table.mask_of(rows))
            fits = fits and gangs.satisfied(job) and gangs.sub_gangs_met(job, pods)
            is_allowed = fits and not violation(cluster.queues, job, pods, later=bool(without))
            return allocations_of(pods) if is_allowed else None

    def _fit_now(self, allocs: list[Allocation]) -> bool:
        cluster = self._cluster
        with cluster.trial():
            for alloc in allocs:
                cluster.allocate(alloc)
            return not any(map(cluster.is_overcommitted, allocs))

    def _inherit(self) -> None:
        """Keep room again for the moves that an earlier leader has left unfinished."""
        cluster, moves = self._cluster, self.history.inherited
        self.history.inherited, rooms = [], list[_KeptRoom]()
        for move in moves:
            moved, row = self._moved(move), cluster.node_table.rows.get(move.to)
            if moved is None and move.at + KEPT_FOR > cluster.now:
                rooms.append(_KeptRoom(move, move.at + KEPT_FOR))
            elif moved and moved.status is TERMINATING and moved.pod.task.ours and row is not None:
                with self.guard(moved.pod.job):
                    with cluster.trial():
                        cluster.deallocate(moved)
                        found = find_destinations(self.gangs, [moved.pod], cluster.node_table.mask_of([row]))
                    rooms.append(_KeptRoom(move, math.inf, self._placeholder(found[0]) if found else None))
        for room in rooms:
            self.kept.setdefault(room.move.controller, []).append(room)
        tasks = (pod.task for pod in self.jobs.pods.values() if pod.task.controller in self.kept)
        for task in self._in_order(tasks) if rooms else ():
            self._match(task, [room for room in self.kept[task.controller] if may_replace(task, room.move)])

    def _in_order(self, tasks: Iterable[Task]) -> list[Task]:
        """Return first the pods that have a moved pod's name, since its room is theirs, then the oldest."""
        names = {room.move.pod for room in self._rooms()}
        return sorted(tasks, key=lambda task: (task.key not in names, task.created, task.key))

    def _match(self, task: Task, rooms: Sequence[_KeptRoom]) -> None:
        """Give the pod one of these rooms that is free: that of its own name, or else of its size, or any."""

        def likeness(room: _KeptRoom) -> tuple[bool, bool]:
            kept_for = room.placeholder.task.requirements if room.placeholder else None
            return room.move.pod == task.key, kept_for == task.requirements

        taken = {(room.replacement.key, room.replacement.uid) for room in rooms if room.replacement}
        free = [room for room in rooms if room.replacement is None]
        if free and task.ours and _is_live(task) and (task.key, task.uid) not in taken:
            max(free, key=likeness).replacement = task

    def _placeholder(self, destination: Allocation) -> PodInfo:
        pod, job = destination.pod, destination.pod.job
        task = replace(
            replacement_of(pod.task, self._cluster.now),
            key=pod.task.key + REPLACEMENT_SUFFIX,
            priority=job.priority,
            queue=job.queue_name,
            group=None,
            followers=(),
            follows="",
            is_placeholder=True,
            lifecycle=Lifecycle(preemptible=True, run_time=pod.run_time),
            obstacle=_NEVER_TRIED,
        )
        placeholder = self.jobs.add_pod(task, JobInfo(task.key, task.namespace, is_gang=False))
        self.jobs.kept_for_moves[placeholder.job] = placeholder
        self._cluster.allocate(replace(destination, pod=placeholder, status=RESERVED))
        self.jobs.set_status(placeholder, RESERVED)  # enters it in its queue's demand
        return placeholder

    def _release(self, room: _KeptRoom) -> None:
        rooms = self.kept[room.move.controller]
        rooms.remove(room)
        if not rooms:
            del self.kept[room.move.controller]
        if room.placeholder:
            del self.jobs.kept_for_moves[room.placeholder.job]
            self.jobs.remove_pod(room.placeholder)

    def _rooms(self) -> list[_KeptRoom]:
        return [room for rooms in self.kept.values() for room in rooms]

    def _moved(self, move: Move) -> Allocation | None:
        pod = self._pod(move.pod, move.uid)
        return pod.allocation if pod else None

    def _replacement(self, room: _KeptRoom) -> PodInfo | None:
        return self._pod(room.replacement.key, room.replacement.uid) if room.replacement else None

    def _pod(self, key: str, uid: str) -> PodInfo | None:
        pod = self.jobs.pods.get(key)
        return pod if pod and pod.task.uid == uid else None


def _latest_pods(events: Iterable[Event]) -> dict[str, Task | None]:
    """Return by key each pod as these events leave it, or None if it is gone."""
    latest: dict[str, Task | None] = {}
    for event in events:
        if isinstance(event, Task):
            latest[event.key] = event
        elif isinstance(event, Gone) and event.kind is Task:
            latest[event.key] = None
    return latest


def _is_live(task: Task) -> bool:
    return not task.finished and task.deleted is None
