"""What a driver tells cluster autoscalers: the pods that lack nodes, and the nodes that must stay."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.engine.loop.nominations import Nominations
from moorage.engine.placement.gangs import Gangs
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.records import NOMINATED, RESERVED, JobInfo, PodInfo
from moorage.model.tasks import Task


@dataclass(eq=False)
class NodeNeeds:
    """Goes by the statuses that were last published. Each task has the node pool that counts for it."""

    gangs: Gangs
    manager: ReservationManager
    nominations: Nominations

    def lacking_nodes(self, job: JobInfo) -> list[Task]:
        """Return the job's pods that more nodes would start."""
        return _tasks(pod for pod in job.pending.values() if pod.published and pod.published.more_nodes_help)

    def needs_all_at_once(self, job: JobInfo) -> bool:
        """True for a gang below a minimum of several pods, which some of the nodes would not start."""
        return job.group is not None and job.group.min_member > 1 and not self.gangs.satisfied(job)

    def lacking_minimum(self, job: JobInfo) -> list[Task]:
        """Return the pods that the gang's minimum lacks, if more nodes would start them."""
        pods = [pod for pod in self.gangs.select(job, {}) or () if not pod.task.is_placeholder]
        return _tasks(pods) if all(pod.published and pod.published.more_nodes_help for pod in pods) else []

    def kept_nodes(self) -> set[str]:
        """Return the nodes with room that is kept for pods which are not bound, and so may look idle."""
        allocs = (
            *self.manager.placeholders(),
            *(alloc for job in self.nominations.by_job for alloc in job.allocations.values()),
        )
        rows = {alloc.row for alloc in allocs if alloc.status in (NOMINATED, RESERVED)}
        rows.update(
            row for hold in self.manager.holds.by_job.values() if hold.enforced for row in hold.allocations
        )
        return {self.gangs.cluster.node_table.names[row] for row in rows}


def _tasks(pods: Iterable[PodInfo]) -> list[Task]:
    def with_pool(pod: PodInfo) -> Task:
        access = pod.shape.requirements.node.access
        return replace(pod.task, node_pool=access.pool) if access else pod.task

    return list(map(with_pool, pods))
