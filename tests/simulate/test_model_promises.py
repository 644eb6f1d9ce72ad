"""The three promises, on random histories of queues that compete for two GPU models."""

from functools import cache

import pytest

from moorage.model.replay import RunOutcome
from tests.support.gpu_models import History

SEEDS = range(10)
history_of = cache(History)


def is_owed(history, job):
    """True if the job arrives first in its queue, and its team's unused quotas could take it."""
    others = [run for run in history.running(job.arrives) if history.job_of[run.name] is not job]
    used = history.usage(others)
    unused = sum(max(history.quota[job.team, model] - used[job.team, model], 0) for model in job.models)
    is_first = all(other is job or other.team != job.team for other in history.waiting(job.arrives))
    return is_first and job.size <= unused


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_within_its_quotas_starts_at_once(seed):
    history = history_of(seed)
    owed = [job for job in history.jobs if is_owed(history, job)]
    assert [job.name for job in owed if job in history.waiting(job.arrives)] == []


def test_the_histories_make_owners_reclaim():
    reclaims = 0
    for history in map(history_of, SEEDS):
        evicted_at = {run.end for run in history.runs if run.outcome is RunOutcome.EVICTED}
        reclaims += sum(job.arrives in evicted_at and is_owed(history, job) for job in history.jobs)
    assert reclaims >= len(SEEDS) // 2


@pytest.mark.parametrize("seed", SEEDS)
def test_every_job_finishes_and_no_bound_is_passed(seed):
    history = history_of(seed)
    assert {run.name for run in history.runs if run.outcome is RunOutcome.FINISHED} == set(history.job_of)
    for at in history.times:
        running = history.running(at)
        kept = history.usage(run for run in running if not history.job_of[run.name].preemptible)
        assert all(gpus <= history.most(*key) for key, gpus in history.usage(running).items())
        assert all(gpus <= history.quota[key] for key, gpus in kept.items())


@pytest.mark.parametrize("seed", SEEDS)
def test_without_holds_no_preemptible_job_waits_that_fits(seed):
    history = history_of(seed, holds=False)
    for at in history.times:
        used = history.usage(history.running(at))
        for job in history.waiting(at):
            pods = 0
            for model in job.models:
                free = history.capacity[model] - sum(used[key] for key in used if key[1] == model)
                pods += min(free, history.most(job.team, model) - used[job.team, model]) // job.gpus
            assert not (job.preemptible and pods >= job.pods), (job.name, at)


@pytest.mark.parametrize("seed", SEEDS)
def test_only_borrowers_are_evicted_and_not_at_once(seed):
    """With no holds and one priority, every eviction is a reclaim."""
    history = history_of(seed, holds=False)
    for run in (each for each in history.runs if each.outcome is RunOutcome.EVICTED):
        before = [each for each in history.runs if each.start <= run.end <= each.end]
        own = [each for each in before if history.job_of[each.name] is history.job_of[run.name]]
        used = history.usage(before)
        assert any(used[key] > history.quota[key] for key in history.usage(own)), run
        assert run.end - run.start >= 60 or any(run.start < job.arrives <= run.end for job in history.jobs), (
            run
        )
