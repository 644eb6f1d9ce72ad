"""Says why a job cannot be tried at all, whatever room the cluster has."""

from moorage.engine.placement.gangs import Gangs
from moorage.engine.state.records import JobInfo
from moorage.model.reasons import PendingStatus, Reason

_REASON_ORDER = {reason: position for position, reason in enumerate(Reason)}


def obstacle_of(job: JobInfo, gangs: Gangs) -> PendingStatus | None:
    """Return why the job cannot be tried at all: its group, too few pods or its queue. None if it can."""
    if job.is_gang:
        if job.group is None:
            return PendingStatus(Reason.GROUP_MISSING, f"its group {job.key} does not exist")
        if job.group.obstacle:
            return job.group.obstacle
        if lack := gangs.incomplete(job):
            return _pods_obstacle(job) or PendingStatus(Reason.GANG_INCOMPLETE, lack)
    unavailable = gangs.cluster.queues.unavailability(job)
    return PendingStatus(Reason.QUEUE_UNAVAILABLE, unavailable) if unavailable else None


def _pods_obstacle(job: JobInfo) -> PendingStatus | None:
    """Return the obstacle of a pod that the gang needs, if the gang has enough pods but some are blocked."""
    tasks = [pod.task for pod in job.pods.values() if pod.allocation is None]
    live = [task for task in tasks if not task.finished and task.deleted is None]
    blocked = [(_REASON_ORDER[why.reason], task.name, why) for task in live if (why := task.obstacle)]
    pods = len(job.allocations) + len(job.succeeded) + len(job.pending) + len(blocked)
    if not blocked or job.group is None or pods < job.group.min_member:
        return None
    _, name, obstacle = min(blocked, key=lambda each: each[:2])
    if job.reservation is not None:  # it has no pods, and its placeholders all carry its own error
        return obstacle
    return PendingStatus(obstacle.reason, f"its gang needs pod {name}: {obstacle.message}")
