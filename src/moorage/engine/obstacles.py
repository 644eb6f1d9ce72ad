"""What keeps a whole job waiting before room or limits come into it."""

from moorage.engine.gangs.gangs import Gangs
from moorage.engine.jobs import Job
from moorage.engine.queues.tree import Queues
from moorage.model.reasons import Reason, Verdict

_REASON_ORDER = {reason: position for position, reason in enumerate(Reason)}


def obstacle_of(job: Job, gangs: Gangs, queues: Queues) -> Verdict | None:
    if job.is_gang:
        if job.group is None:
            return Verdict(Reason.GROUP_MISSING, f"its group {job.key} does not exist")
        if job.group.obstacle:
            return job.group.obstacle
        if lack := gangs.incomplete(job):
            return _members_obstacle(job) or Verdict(Reason.GANG_INCOMPLETE, lack)
    unavailable = queues.unavailability(job)
    return Verdict(Reason.QUEUE_UNAVAILABLE, unavailable) if unavailable else None


def _members_obstacle(job: Job) -> Verdict | None:
    """Where the gang has enough pods, but some of them cannot be placed."""
    tasks = [member.task for member in job.members.values() if member.seat is None]
    blocked = [
        (_REASON_ORDER[task.obstacle.reason], task.name, task.obstacle)
        for task in tasks
        if task.obstacle and not task.finished and task.deleted is None
    ]
    pods = len(job.seated) + len(job.succeeded) + len(job.pending) + len(blocked)
    if not blocked or job.group is None or pods < job.group.min_member:
        return None
    _, name, obstacle = min(blocked, key=lambda each: each[:2])
    return Verdict(obstacle.reason, f"its gang needs pod {name}: {obstacle.message}")
