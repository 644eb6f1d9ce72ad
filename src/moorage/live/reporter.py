"""Turns the engine's statuses into desired API status, for the objects that this scheduler owns."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from moorage.live.event_renewal import LastingState
from moorage.live.observer import Observer
from moorage.live.recorder import Recorder
from moorage.live.status_writer import StatusWriter, Update, WritePriority
from moorage.live.tenants import NameHider
from moorage.model.decisions import Decision, Nominate, Placement, Start
from moorage.model.groups import GroupPhase
from moorage.model.reasons import Reason
from moorage.model.settings import Settings
from moorage.model.statuses import GroupStatus, PendingPod, QueueStatus, ReservationStatus, Status
from moorage.model.tasks import Task
from moorage.objects.kinds import POD, RESERVATION, Kind
from moorage.objects.wire.pod import Pod
from moorage.objects.writes import events
from moorage.objects.writes.groups import GROUP_KINDS, group_patch
from moorage.objects.writes.pods import (
    SCHEDULER_ERROR,
    UNSCHEDULABLE,
    PodConditionUpdate,
    condition_reason,
    describe,
    pod_status_patch,
)
from moorage.objects.writes.queues import QUEUE_KINDS, queue_patch
from moorage.objects.writes.reservations import reservation_patch

log = logging.getLogger(__name__)

# Pods are briefly pending for these reasons while their gang is being created, so the write is delayed.
TRANSIENT_REASONS = (Reason.GROUP_MISSING, Reason.GANG_INCOMPLETE)
TRANSIENT_DELAY = 2.0


class _HasStatus(Protocol):
    status: dict[str, Any]


@dataclass(frozen=True, slots=True)
class _DesiredStatus:
    task: Task
    wanted: PodConditionUpdate
    recorder: Recorder
    is_asked_for: Callable[[Task], bool]  # true if something other than its condition asks for its node
    bind_failure: str = ""  # the cause of the last one, until the pod is started again

    def __call__(self, stored: Pod) -> Update:
        current, wanted = PodConditionUpdate.of(stored), self.wanted
        if wanted.reason == UNSCHEDULABLE and self.is_asked_for(self.task):
            wanted = replace(wanted, reason=_headline(wanted)[1])
        if self.bind_failure and wanted.reason != SCHEDULER_ERROR:
            wanted = replace(wanted, message=f"{wanted.message}; its last bind failed: {self.bind_failure}")
        changes = pod_status_patch(current, wanted, time.time())
        is_new = bool(wanted.reason) and _headline(current) != _headline(wanted)
        written = self._record_event if is_new else None
        if current.nominated_node != wanted.nominated_node:
            return Update(changes, WritePriority.NOW, written=written)
        delay = TRANSIENT_DELAY if wanted.reason in TRANSIENT_REASONS else 0.0
        return Update(changes, WritePriority.SOON if is_new else WritePriority.MESSAGE_ONLY, delay, written)

    def _record_event(self) -> None:
        self.recorder.record(events.not_scheduled(self.task, self.wanted.message))


@dataclass(frozen=True, slots=True)
class _DesiredGroupStatus:
    status: GroupStatus
    update: Callable[[GroupStatus, _HasStatus], Update | None]

    def __call__(self, stored: _HasStatus) -> Update | None:
        return self.update(self.status, stored)


def _headline(waiting: PodConditionUpdate) -> tuple[str, str]:
    return waiting.reason, waiting.message.partition(":")[0]


class Reporter(Observer):
    """Feeds the `StatusWriter`. Only one shard has `writes_queues`, or each would undo the others' writes."""

    def __init__(
        self,
        writer: StatusWriter,
        recorder: Recorder,
        hider: NameHider,
        is_asked_for: Callable[[Task], bool],
        settings: Callable[[], Settings],
        writes_queues: bool,
    ) -> None:
        self._writes_queues = writes_queues
        self._writer = writer
        self._recorder = recorder
        self._hider = hider
        self._is_asked_for = is_asked_for
        self._settings = settings
        self._schema_warned = False

    def stepped(self, decisions: Sequence[Decision], seconds: float) -> None:
        for decision in decisions:
            if isinstance(decision, Nominate):
                self._update_pod(decision.task, nominated_node=decision.node or "")
        for decision in decisions:
            if isinstance(decision, Start):
                for placement in decision.placements:
                    self._writer.forget(POD, placement.task.key)

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None:
        message = f"BindFailed: {cause}"
        self._update_pod(placement.task, cause, reason=SCHEDULER_ERROR, message=message, nominated_node="")

    def statuses_changed(self, statuses: Sequence[Status]) -> None:
        set_desired = self._writer.set_desired
        for status in map(self._hider.status, statuses):
            match status:
                # The API server gives a gated pod its condition.
                case PendingPod(task, pending) if task.ours and pending.reason is not Reason.GATED:
                    self._update_pod(task, reason=condition_reason(pending), message=describe(pending))
                case GroupStatus(group) if group.ours and group.dialect in GROUP_KINDS:
                    kind = GROUP_KINDS[group.dialect]
                    set_desired(kind, group.key, group.uid, _DesiredGroupStatus(status, self._group))
                case QueueStatus(queue) if queue.dialect in QUEUE_KINDS:
                    set_desired(QUEUE_KINDS[queue.dialect], queue.key, None, partial(self._queue, status))
                case ReservationStatus(reservation) if reservation.ours:
                    desired = partial(self._reservation, status)
                    set_desired(RESERVATION, reservation.key, reservation.uid, desired)

    def waiting(self) -> Iterator[LastingState]:
        """Yield the pods and groups that wait, for their Events to be renewed."""
        for kind, key in self._writer.followed():
            match self._writer.desired_for(kind, key):
                case _DesiredStatus(task):
                    yield LastingState(task.uid, task.created, partial(self._why_waiting, kind, key))
                case _DesiredGroupStatus(status) if status.pending_status and self._is_ours(status):
                    group = status.group
                    yield LastingState(group.uid, group.created, partial(self._why_waiting, kind, key))

    def _why_waiting(self, kind: Kind, key: str) -> Iterator[events.EventSpec]:
        match self._writer.desired_for(kind, key):
            case _DesiredStatus(task, wanted) if wanted.reason:
                yield events.not_scheduled(task, wanted.message)
            case _DesiredGroupStatus(status) if pending := status.pending_status:
                yield events.EventSpec(kind, key, status.group.uid, UNSCHEDULABLE, describe(pending))

    def _is_ours(self, status: GroupStatus) -> bool:
        return bool(status.our_pods if status.pods else not self._settings().coexist)

    def _update_pod(self, task: Task, bind_failure: str = "", **changes: str) -> None:
        last = self._writer.desired_for(POD, task.key)
        wanted = PodConditionUpdate(nominated_node=task.nominated_node or "")
        if isinstance(last, _DesiredStatus):
            wanted, bind_failure = last.wanted, bind_failure or last.bind_failure
        desired = _DesiredStatus(
            task, replace(wanted, **changes), self._recorder, self._is_asked_for, bind_failure
        )
        self._writer.set_desired(POD, task.key, task.uid, desired)

    def _group(self, status: GroupStatus, stored: _HasStatus) -> Update | None:
        if not self._is_ours(status):
            return None
        kind = GROUP_KINDS[status.group.dialect]
        changes = group_patch(stored.status, status, time.time(), self._writer.resource(kind).api_version)
        if changes.get("phase") == GroupPhase.INQUEUE and not status.pods:
            return Update(changes, WritePriority.NOW)  # the group's controller creates pods only then
        group, pending = status.group, status.pending_status
        if pending is None:
            return Update(changes)
        is_new = f"{pending.reason}: " not in str(stored.status)
        event_spec = events.EventSpec(kind, group.key, group.uid, UNSCHEDULABLE, describe(pending))
        has_conditions = bool(changes.keys() & {"conditions", "schedulingConditions"})
        message_only = not is_new and has_conditions and len(changes) == 1
        return Update(
            changes,
            WritePriority.MESSAGE_ONLY if message_only else WritePriority.SOON,
            TRANSIENT_DELAY if pending.reason in TRANSIENT_REASONS else 0.0,
            partial(self._recorder.record, event_spec) if is_new and has_conditions else None,
        )

    def _queue(self, status: QueueStatus, stored: _HasStatus) -> Update | None:
        if self._settings().coexist or not self._writes_queues:
            return None
        return Update(queue_patch(stored.status, status))

    def _reservation(self, status: ReservationStatus, stored: _HasStatus) -> Update:
        changes = reservation_patch(stored.status, status, time.time())
        check = partial(self._check_kept, status) if changes.get("placements") else None
        return Update(changes, WritePriority.NOW, check=check)

    def _check_kept(self, status: ReservationStatus, kept: Any) -> None:
        if (isinstance(kept, dict) and kept.get("placements")) or self._schema_warned:
            return
        self._schema_warned = True
        message = (
            "the installed Reservation CRD drops status.placements, so reservations may move when the "
            "scheduler restarts; install Moorage's definition"
        )
        key, uid = status.reservation.key, status.reservation.uid
        log.warning("Reservation/%s: %s", key, message)
        self._recorder.record(events.EventSpec(RESERVATION, key, uid, "StatusDropped", message))
