"""What a job is called in a message."""

from moorage.engine.jobs import Job


def title_of(job: Job) -> str:
    """A group that was made for a workload goes by the workload's name."""
    if job.reservation is not None:
        return job.reservation.key
    owner = job.group.owners[0].name if job.group and job.group.owners else ""
    return f"{job.namespace}/{owner}" if owner and owner in job.key else job.key
