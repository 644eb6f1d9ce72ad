"""Says when a job may seek a hold again."""

import math

from moorage.engine.state.records import JobInfo

_AFTER_FAILURE = 60.0
_GRANTS_PER_SECOND = 4


class HoldBackoff:
    """Pauses a job after a failure, and after several grants, so that holds stop displacing each other."""

    def __init__(self) -> None:
        self._until: dict[JobInfo, float] = {}
        self._grants: dict[JobInfo, int] = {}  # since `_counted_from`
        self._counted_from = -math.inf

    def __bool__(self) -> bool:
        return bool(self._until)

    def allows(self, job: JobInfo, now: float) -> bool:
        is_spent = now < self._counted_from + 1 and self._grants.get(job, 0) >= _GRANTS_PER_SECOND
        return self._until.get(job, -math.inf) <= now and not is_spent

    def note_grant(self, job: JobInfo, now: float) -> None:
        if now >= self._counted_from + 1:
            self._counted_from, self._grants = now, {}
        self._grants[job] = self._grants.get(job, 0) + 1

    def note_failure(self, job: JobInfo, now: float) -> None:
        self._until[job] = now + _AFTER_FAILURE

    def forget_failure(self, job: JobInfo) -> None:
        self._until.pop(job, None)

    def forget_failures(self) -> None:
        self._until.clear()
