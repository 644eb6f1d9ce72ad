"""Checks the engine's incremental state against a slow, plain recount. Called by `Engine.validate`."""

from collections import Counter

from moorage.engine.cache.cluster import Cluster
from moorage.engine.queues.users import count_for_user
from moorage.engine.state.node_table import CEILING, in_units
from moorage.engine.state.records import TERMINATING, JobInfo, QueueInfo
from moorage.engine.state.totals import total
from moorage.model.gpus import GPU
from moorage.resources.names import MEMORY


def recount(cluster: Cluster, jobs: list[JobInfo]) -> None:
    """Raise AssertionError at the first difference."""
    allocs = list(cluster.allocations())
    _same("open trials", (cluster.open_trials, cluster.journal), (0, []))
    of_pods = {pod.allocation for job in jobs for pod in job.pods.values() if pod.allocation}
    _same("allocations", set(allocs), of_pods)
    for job in jobs:
        _recount_job(job)
    _recount_nodes(cluster)
    _recount_queues(cluster, jobs)
    cluster.table()
    for ledger in cluster.ledgers:
        ledger.validate(allocs)


def _recount_job(job: JobInfo) -> None:
    pods = job.pods.items()
    allocs = {key: pod.allocation for key, pod in pods if pod.allocation}
    staying = {key: alloc for key, alloc in allocs.items() if alloc.status is not TERMINATING}
    _same(f"allocations of {job.key}", job.allocations, staying)
    tasks = {key: pod.task for key, pod in pods if pod.allocation is None and pod.task.ours}
    live = {key: task for key, task in tasks.items() if not task.finished and task.deleted is None}
    waiting = {key for key, task in live.items() if not task.obstacle}
    _same(f"pending pods of {job.key}", set(job.pending), waiting)


def _recount_nodes(cluster: Cluster) -> None:
    node_table = cluster.node_table
    for row, node in enumerate(node_table.nodes):
        left = Counter(dict(in_units(node.allocatable))) if node else Counter()
        for alloc in cluster.allocations_on(row):
            left.subtract(dict(alloc.pod.shape.amounts))
        left[GPU] -= node_table.claimed_gpus.get(row, 0)
        left[MEMORY] -= cluster.cards.kept_for_holders(row)
        shared = node.cards.resource if node and node.cards else None  # `CardLedger` checks this one
        for name, column in node_table.index.items():
            if node and name != shared and name in node.allocatable:
                expected = min(max(left[name], 0), CEILING)
                _same(f"free {name} of {node.key}", node_table.free[row, column], expected)


def _recount_queues(cluster: Cluster, jobs: list[JobInfo]) -> None:
    for queue in cluster.queues.queues.values():
        below = [job for job in jobs if job.queue and queue in job.queue.path]
        allocs = [pod.allocation for job in below for pod in job.pods.values() if pod.allocation]
        staying = [alloc for alloc in allocs if alloc.status is not TERMINATING]
        pending = [pod.demand for job in below if job.eligible for pod in job.pending.values()]
        expected = (
            total(alloc.charge for alloc in allocs),
            total(alloc.charge for alloc in allocs if alloc.status is TERMINATING),
            total(alloc.charge for alloc in staying if alloc.pod.preemptible),
            total([*(alloc.charge for alloc in staying), *pending]),
        )
        _same(f"totals of queue {queue.name}", queue.totals, expected)
        _recount_users(queue)


def _recount_users(queue: QueueInfo) -> None:
    recounted = QueueInfo(queue.name, queue.number, {}, queue.past)
    for job in queue.jobs:
        for alloc in job.allocations.values():
            if job.user is not None:
                count_for_user(recounted, job.user, alloc, 1)
    _same(f"users of queue {queue.name}", queue.users, recounted.users)


def _same(what: str, kept: object, recounted: object) -> None:
    if kept != recounted:
        raise AssertionError(f"{what}: kept {kept}, recounted {recounted}")
