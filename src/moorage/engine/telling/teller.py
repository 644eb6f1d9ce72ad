"""Gives out statuses: all at once, or those that changed."""

import math
from collections.abc import Callable, Hashable, Sequence

from moorage.engine.jobs import Job
from moorage.engine.lines import Line, Verdicts
from moorage.engine.parts import Parts
from moorage.engine.telling import statuses
from moorage.engine.telling.waits import IN_TURN, Waits
from moorage.model.reasons import Problem, Verdict
from moorage.model.statuses import GroupStatus, Report, ReservationStatus, Status, Wait

_DIAGNOSIS_COST = 20  # towards the limit, where one status costs 1
_RETELL_AFTER = 60.0  # a long line hears that only the numbers in its message moved no more often than this
_SHORT_LINE = 20
_DEAR_PERIOD = 5.0  # between workings-out of estimates and warnings


class Teller:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.waits = Waits(parts)
        self._told: dict[Hashable, Status] = {}
        self._told_groups: dict[str, GroupStatus] = {}
        self._told_problems: set[Problem] = set()
        self._stale_lines: list[Line] = []
        self._surveys: dict[
            Callable[[], Sequence[Status]], None
        ] = {}  # of the whole cluster, due in this order
        self._jobs_have_turn = False  # slices alternate, so that neither surveys nor jobs are starved
        self._changed = False
        self._dear_stale = False
        self._dear_at = -math.inf  # when they were last worked out; never, where nobody asks for changes

    @property
    def alarm(self) -> float:
        return self._dear_at + _DEAR_PERIOD if self._dear_stale and not self._dear_due else math.inf

    @property
    def has_changes(self) -> bool:
        return bool(
            self._changed or self._stale_lines or self._surveys or self._parts.untold or self._dear_due
        )

    @property
    def _dear_due(self) -> bool:
        return self._dear_stale and self._dear_at + _DEAR_PERIOD <= self._parts.cluster.now

    def note_change(self) -> None:
        self._changed = self._dear_stale = True

    def changes(self, limit: int | None) -> list[Status]:
        parts, left = self._parts, math.inf if limit is None else limit
        found: list[Status] = []
        if self._changed and not self._stale_lines and self._shared_changes not in self._surveys:
            self._changed = False
            self._surveys[self._shared_changes] = None
            self._stale_lines = [line for line in parts.backlog.asleep if line.verdicts_stale]
            parts.untold.update(dict.fromkeys(parts.admission.review()))
        while self._stale_lines and left > 0:
            left -= _DIAGNOSIS_COST
            self._rediagnose(self._stale_lines.pop())
        if self._dear_due and not self._stale_lines:
            # A change that is still to be looked at may bring lines that need an estimate too.
            self._dear_stale, self._dear_at = self._changed, parts.cluster.now
            self._surveys.update(dict.fromkeys((self._estimate, self._new_problems)))
        if limit is None:
            while self._surveys:
                found += self._survey()
        elif self._surveys and left == limit and not (self._jobs_have_turn and parts.untold):
            self._jobs_have_turn = True
            return self._survey()
        self._jobs_have_turn, left = False, max(left, 1)
        while parts.untold and left > 0:
            job, _ = parts.untold.popitem()
            changes = self._job_changes(job)
            found += changes
            left -= max(len(changes), 1)
        return found

    def report(self) -> Report:
        parts = self._parts
        parts.untold.update(dict.fromkeys(parts.admission.review()))
        for line in list(parts.backlog.lines()):
            self._set_verdicts(line, self.waits.diagnose(line))
        parts.untold.update(dict.fromkeys(self.waits.estimate()))
        pending: list[Wait] = []
        groups: list[GroupStatus] = []
        for job in parts.roster.jobs():
            waits = [Wait(member.task, verdict, job.key, job.queue) for member, verdict in self.waits.of(job)]
            pending += waits
            if job.group is not None:
                groups.append(statuses.group_status(parts, job, job.group, _verdicts_of(waits)))
        for job in (entry.job for entry in parts.calendar.reservations.entries.values()):
            if job.group is not None:
                groups.append(statuses.group_status(parts, job, job.group, []))
        return Report(
            parts.cluster.now,
            tuple(sorted(pending, key=lambda wait: wait.task.key)),
            tuple(sorted(groups, key=lambda status: status.group.key)),
            tuple(statuses.queue_statuses(parts)),
            tuple(self._reservations()),
            tuple(statuses.hold_statuses(parts)),
            tuple(statuses.problems(parts)),
        )

    def _rediagnose(self, line: Line) -> None:
        if line.awake or not len(line):
            return
        verdicts = self.waits.diagnose(line)
        job = line.head.job
        if not verdicts and job.eligible:
            self._parts.backlog.wake(line)  # it would fit, so a trigger was missed
        elif len(line) <= _SHORT_LINE or self._is_news(line, verdicts):
            self._set_verdicts(line, verdicts)

    def _is_news(self, line: Line, verdicts: Verdicts) -> bool:
        reasons = [
            {shape: verdict.reason for shape, verdict in each.items()} for each in (verdicts, line.verdicts)
        ]
        return reasons[0] != reasons[1] or line.verdicts_at + _RETELL_AFTER <= self._parts.cluster.now

    def _set_verdicts(self, line: Line, verdicts: Verdicts) -> None:
        verdicts = verdicts or IN_TURN
        if verdicts != line.verdicts:
            line.verdicts, line.verdicts_at = verdicts, self._parts.cluster.now
            self._parts.untold.update(dict.fromkeys(line.jobs()))

    def _survey(self) -> list[Status]:
        """Each is a slice of its own: it takes milliseconds on a large cluster, in which no pod is bound."""
        survey = next(iter(self._surveys))
        del self._surveys[survey]
        return list(survey())

    def _estimate(self) -> list[Status]:
        """The new estimates are told with their jobs."""
        self._parts.untold.update((job, None) for job in self.waits.estimate() if job.exists)
        return []

    def _new_problems(self) -> list[Problem]:
        self._told_groups = {
            key: told for key, told in self._told_groups.items() if key in self._parts.roster.gangs
        }
        problems = statuses.problems(self._parts)
        new = [problem for problem in problems if problem not in self._told_problems]
        self._told_problems = set(problems)
        return new

    def _shared_changes(self) -> list[Status]:
        present: dict[Hashable, Status] = {
            # By identity: a queue that was made again is equal to the last, but has lost its status.
            **{id(status.queue): status for status in statuses.queue_statuses(self._parts)},
            **{status.reservation.key: status for status in self._reservations()},
        }
        told, self._told = self._told, present
        return [status for key, status in present.items() if told.get(key) != status]

    def _job_changes(self, job: Job) -> list[Status]:
        if job.reservation is not None:
            return []
        found: list[Status] = []
        waits = []
        for member, verdict in self.waits.of(job):
            waits.append(Wait(member.task, verdict, job.key, job.queue))
            if member.told != verdict:
                member.told = verdict
                found.append(waits[-1])
        if job.group is not None:
            status = statuses.group_status(self._parts, job, job.group, _verdicts_of(waits))
            if self._told_groups.get(job.key) != status:
                self._told_groups[job.key] = status
                found.append(status)
        return found

    def _reservations(self) -> list[ReservationStatus]:
        entries = sorted(self._parts.calendar.reservations.entries.items())
        return [statuses.reservation_status(self._parts, entry) for _, entry in entries if entry.restored]


def _verdicts_of(waits: list[Wait]) -> list[Verdict]:
    return [
        wait.verdict
        for wait in sorted(waits, key=lambda wait: (wait.task.obstacle is not None, wait.task.key))
    ]
