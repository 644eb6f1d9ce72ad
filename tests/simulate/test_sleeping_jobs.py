"""No job sleeps that could start, preempt or reclaim its quota, on random histories of competing queues."""

import dataclasses
import math

import pytest
from msgspec.structs import replace

from moorage.engine.queues.entitlement import is_within_quota
from moorage.engine.state.totals import total
from moorage.model.decisions import Evict
from moorage.model.nodes import MaintenanceWindow, Node
from moorage.model.reasons import EvictionReason
from moorage.model.reservations import Reservation
from moorage.model.settings import Settings
from moorage.model.tasks import Task
from moorage.simulate.replay import _SimulatedCluster
from moorage.simulate.trace import TracePod
from tests.support.teams import HOUR, Teams

RETRIED_WITHIN = 2.0  # seconds; the engine batches victim searches for one


class WatchedCluster(_SimulatedCluster):
    """A replay that looks for missed jobs two seconds after the last pod came, went or started."""

    def __init__(self, seed):
        teams = Teams(seed, jobs=30)
        self.dice, self.missed, self.checks, self.changed_at = teams.dice, [], 0, 0.0
        for index, job in enumerate(teams.jobs):
            if index and self.dice.random() < 0.5:  # so that many jobs differ only in run time and age
                own = {"name": job.name, "arrives": job.arrives, "lasts": job.lasts}
                teams.jobs[index] = dataclasses.replace(teams.jobs[index - 1], **own)
        super().__init__(teams.trace(), Settings(holds=seed % 5 < 4))
        self.span = teams.jobs[-1].arrives + 4 * HOUR
        if seed % 2:
            self._events = [self.serviced(each) if type(each) is Node else each for each in self._events]
        if seed % 4 > 1:
            self._events += map(self.booking, range(2))

    def period(self):
        start = self.dice.randint(HOUR, self.span)
        return start, start + self.dice.randint(HOUR, 3 * HOUR)

    def serviced(self, node):
        window = MaintenanceWindow(*self.period())
        return replace(node, maintenance=window) if self.dice.random() < 0.6 else node

    def booking(self, number):
        key, (start, end) = f"trace/r{number}", self.period()
        requirements = TracePod("", 1000, 1000, self.dice.choice([4, 8])).requirements
        task = Task(f"{key}-t", key, "trace", requirements, role="t", group=f"{key}-r", is_placeholder=True)
        return Reservation(key, "trace", "r", (task,), 1, start=start, expires=end)

    def _record_estimates(self):
        """A trace has no Reservations, so a replay cannot record theirs."""

    def _decide(self):
        if self._events:
            self.changed_at = self._now
        return super()._decide()

    def _serve_timers(self, bound):
        """Stop to check once nothing has changed for `RETRIED_WITHIN`, if that is before the next event."""
        while (at := self.changed_at + RETRIED_WITHIN) < min(bound, self._next_end()):
            super()._serve_timers(at)
            if at == self.changed_at + RETRIED_WITHIN:
                self._now = at
                self._run_until_idle()
                if self.changed_at < at:
                    self.check()
                    break
        super()._serve_timers(bound)

    def check(self):
        """Note the jobs that would fit and, now and then, those that would evict if they were retried."""
        engine = self._engine
        waiting = [job for job in engine._waiting.class_of if job.reservation is None]
        self.checks += bool(waiting)
        for job in waiting:
            with engine.cluster.trial():
                if engine._scheduler.allocator.attempt(job).allocations:
                    self.missed.append((self._now, job.key, "fits"))
        if self.dice.random() < 0.3:  # not always, or no job would sleep through several changes
            self.force_retries({job.key for job in waiting if is_owed(job)})

    def force_retries(self, owed):
        engine = self._engine
        engine.reconsider()
        decisions = engine.step([], self._now)
        first = decisions[0] if decisions else None  # the later ones may follow from it
        if isinstance(first, Evict) and (
            first.reason is EvictionReason.PREEMPTED or first.beneficiary in owed
        ):
            self.missed.append((self._now, first.beneficiary, first.reason))
        for placement in self._carry_out(decisions):
            self._run(placement)
        self._run_until_idle()


def is_owed(job):
    """A job that could reclaim only for a share may sleep longer, since past usage pays that back."""
    asked = total(pod.demand for pod in job.pending.values())
    return all(is_within_quota(level, asked) for level in job.queue.path[:-1])


# In 180, a hold under a limit is forecast anew, and leaves more room with the same start.
@pytest.mark.parametrize("seed", [*range(16), 180])
def test_no_job_sleeps_that_could_start(seed):
    cluster = WatchedCluster(seed)
    cluster.play_over_time(math.inf, lambda arrived: None)
    cluster._engine.validate()
    assert cluster.checks
    assert cluster.missed == []
