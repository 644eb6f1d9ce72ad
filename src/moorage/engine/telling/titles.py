"""What a job is called in a message."""

from moorage.engine.jobs import Job


def title_of(job: Job) -> str:
    if job.reservation is not None:
        return job.reservation.key
    return job.group.title if job.group else job.key
