"""How long a job may have to wait for the pods that make room for it."""

from collections.abc import Iterable

from moorage.engine.state.records import PodInfo

SHORTEST_WAIT = 60.0  # seconds; that for a pod with the default grace period
_TEARDOWN = 30.0  # seconds from the end of a pod's grace period until its room is used again


def time_to_stop(pods: Iterable[PodInfo], now: float) -> float:
    """Return the seconds until these pods, if evicted now, will be gone at the latest."""
    return max(SHORTEST_WAIT, _TEARDOWN + max((_grace_left(pod, now) for pod in pods), default=0.0))


def _grace_left(pod: PodInfo, now: float) -> float:
    task = pod.task
    if task.deleted is not None:
        return task.deleted - now
    never_runs = task.is_placeholder or pod.job.reservation is not None
    return 0.0 if never_runs or task.holds_card else task.grace_period  # a holder is deleted with no grace
