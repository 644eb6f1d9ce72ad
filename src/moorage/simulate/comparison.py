"""Replays one trace under several settings, beside what really happened."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from msgspec.structs import replace

from moorage.model.replay import Replay, RunOutcome
from moorage.model.settings import Settings
from moorage.simulate.actual import actual_history
from moorage.simulate.replay import Progress, replay
from moorage.simulate.trace import Trace


class Candidate(NamedTuple):
    settings: Settings
    config: str | None  # the file that they came from


def compare(
    trace: Trace,
    candidates: Sequence[Candidate],
    departures: bool,
    until: float | None,
    progress_bar: Callable[[str, int], AbstractContextManager[Progress]],
) -> list[Replay]:
    """Return what happened, if the trace says so, and then a replay for each candidate."""

    def result(candidate: Candidate | None, idle_until: float = 0.0) -> Replay:
        if candidate is None:
            return actual_history(trace, until, idle_until)
        settings = candidate.settings
        with progress_bar(settings.policy, len(trace.pods)) as progress:
            found = replay(
                trace, settings, departures=departures, until=until, idle_until=idle_until, progress=progress
            )
        return replace(found, config=candidate.config)

    has_history = departures and any(pod.actual for pod in trace.pods)
    compared = [None, *candidates] if has_history else list(candidates)
    results = [result(each) for each in compared]
    longest = max(each.duration for each in results)
    for index, each in enumerate(results):
        # Pods that never end would otherwise do the most work under whichever scheduler takes longest.
        if each.duration < longest and any(run.outcome is RunOutcome.RUNNING for run in each.runs):
            results[index] = result(compared[index], each.outcomes[0].arrived + longest)
    return results
