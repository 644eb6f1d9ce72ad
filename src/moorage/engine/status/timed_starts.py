"""Finds when time alone lets a waiting job start, for `Explainer`. `WhatIf` tries each time first."""

import math
import sys
from typing import NamedTuple

from moorage.engine.eviction.timeshare import TimeShare
from moorage.engine.status.what_if import WhatIf

_MOST_SEARCHES = 8


class TimedEviction(NamedTuple):
    at: float
    victims: int


def first_opening(what_if: WhatIf, timeshare: TimeShare) -> float | None:
    """Return the first opening of time-shared nodes at which the job would fit beside what runs now."""
    if not any(pod.revocable for pod in what_if.job.pending.values()):
        return None
    for time in timeshare.openings():
        with timeshare.as_of(time), what_if.gangs.cluster.maintenance.starting_at(time):
            if what_if.starts():
                return time
    return None


def first_eviction(what_if: WhatIf, not_before: float) -> TimedEviction | None:
    """Return when enough protections will have ended for the job to evict, if some are in its way.

    It bisects between the next end of a protection and the last. If the searches run out first, the job
    can evict at the time returned, and perhaps earlier.
    """
    found = _evicting_at(what_if, not_before)
    time = earliest = max(what_if.solver.retry_at, not_before) if found is None else not_before
    if found is None and earliest < math.inf:
        found = _evicting_at(what_if, sys.float_info.max)
    for _ in range(_MOST_SEARCHES):
        if found is None or found.at <= earliest:
            break
        if sooner := _evicting_at(what_if, time):
            found = sooner
        else:
            retry_at = what_if.solver.retry_at
            earliest = retry_at if time < retry_at < math.inf else time
        time = (earliest + found.at) / 2
    return found._replace(at=max(found.at, not_before)) if found and found.at > -math.inf else None


def _evicting_at(what_if: WhatIf, time: float) -> TimedEviction | None:
    """Search without the protections that end by `time`. The result says when its victims' ones end."""
    queue, solver, now = what_if.job.queue, what_if.solver, what_if.gangs.cluster.now
    with solver.previewing(), solver.protections.as_of(time):
        victims = what_if.victim_pods()
    free_at = -math.inf
    for pod in victims:
        while (each := solver.protections.of(pod, queue, max(now, free_at))) and each.until <= time:
            free_at = each.until
    return TimedEviction(free_at, len(victims)) if victims else None
