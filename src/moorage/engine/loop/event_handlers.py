"""Applies events to the engine's state at the start of a step, and notes in `Changes` what to retry.

A row is a node's index in the node table. A deleted node keeps its row until nothing is left on it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from moorage.engine.cache.cluster import Cluster
from moorage.engine.cache.job_cache import JobCache
from moorage.engine.eviction.tracker import EvictionTracker
from moorage.engine.loop.job_tracker import JobTracker
from moorage.engine.placement.model_filter import ModelFilter
from moorage.engine.reservations.manager import ReservationManager
from moorage.engine.state.changes import Changes
from moorage.engine.state.records import ASSUMED, BOUND, TERMINATING, Allocation, JobInfo, PodInfo
from moorage.model.events import BindAllowed, BindFailed, BindRefused, Event, EvictionRefused, Gone
from moorage.model.gpus import GPU
from moorage.model.nodes import Node
from moorage.model.settings import Settings
from moorage.model.tasks import Task

Outcome = BindFailed | BindRefused | EvictionRefused
PodEvent = Task | Gone | BindAllowed | Outcome


@dataclass(eq=False)
class EventHandlers:
    cluster: Cluster
    jobs: JobCache
    changes: Changes
    evictions: EvictionTracker
    manager: ReservationManager
    tracker: JobTracker
    models: ModelFilter

    def __post_init__(self) -> None:
        self._ledgers = {kind: ledger for ledger in self.cluster.ledgers for kind in ledger.watches}
        self._emptied_rows: set[int] = set()

    def apply(self, events: Iterable[Event]) -> None:
        """Apply pod events last, so that each pod is entered once, under its final group, queue and node."""
        pod_events: list[PodEvent] = []
        self._pass_maintenance_edges()
        for event in events:
            if isinstance(event, (Task, BindFailed, BindRefused, BindAllowed, EvictionRefused)):
                pod_events.append(event)
            elif isinstance(event, Settings):
                self._configure(event)
            elif not isinstance(event, Gone):
                self._put(type(event), event.key, event)
            elif event.kind is Task:
                pod_events.append(event)
            else:
                self._put(event.kind, event.key, None)
        self._refresh_devices()
        if self.cluster.queues.stale:
            self._relink()
        if self.manager.reservations.to_admit:
            self.manager.reservations.admit()
        if self.changes.changed_nodes:
            self.cluster.queues.scale_guarantees()
            self.jobs.refresh_card_demand()
        for event in pod_events:
            if isinstance(event, Task):
                self._put_task(event)
            elif isinstance(event, BindAllowed):
                self._allow_binds(event)
            elif pod := self.jobs.pods.get(event.key):
                self._handle_pod_event(pod, event)
        self._refresh_devices()  # a pod may be the first to ask for some class's resource
        self.jobs.refresh_claims()
        self._refresh_models()
        if self._emptied_rows:
            self._recycle_rows()

    def _put(self, kind: type, key: str, obj: Any) -> None:
        if kind is Node:
            self._set_node(key, obj)
        else:
            self._ledgers[kind].put(kind, key, obj, self.changes)

    def _put_task(self, task: Task) -> None:
        if task.bound_as is not None and task.group is not None and not self.jobs.may_join_group(task):
            task = replace(task, group=None, followers=())
        pod = self.jobs.pods.get(task.key)
        before = pod.task if pod else None
        if pod is None or before is None:
            pod = self.jobs.add_task(task)
        elif before == task:
            return
        elif before.uid != task.uid or before.group != task.group:
            self._remove(pod, gone=before.uid != task.uid)
            pod, before = self.jobs.add_task(task), None
        else:
            alloc = pod.allocation
            self.jobs.update_task(pod, task)
            if task.finished:
                self.evictions.forget(pod)
                self._pod_ended(alloc)
        if pod.allocation is None:
            if task.kubelet_refusal:
                self.cluster.kubelet_refusals.note(pod)
            if task.nominated_node and task.key in pod.job.pending:
                self.tracker.note_nominated(pod.job)
        elif task.deleted is not None and (before is None or before.deleted is None):
            self.evictions.note_terminating(pod)
            self.changes.victims = True

    def _handle_pod_event(self, pod: PodInfo, event: Gone | Outcome) -> None:
        task, alloc = pod.task, pod.allocation
        if isinstance(event, Gone):
            self._remove(pod, gone=True)
        elif isinstance(event, BindRefused) and (event.uid, event.job) == (task.uid, pod.job.key):
            self.tracker.note_bind_refused(pod, event.node, event.cause)
        elif alloc is None or event.uid != task.uid:
            return
        elif isinstance(event, BindFailed) and alloc.status is ASSUMED:
            node = self.cluster.node_table.names[alloc.row] if event.node_at_fault else None
            self.jobs.unplace(pod)
            self.tracker.back_off(pod, node, event.retry_after)
        elif isinstance(event, EvictionRefused) and alloc.status is TERMINATING and task.deleted is None:
            self.jobs.set_status(pod, BOUND)
            self.evictions.note_refusal(pod, at_fault=event.at_fault)

    def _allow_binds(self, event: BindAllowed) -> None:
        pod = self.jobs.pods.get(event.key)
        for job in (self.jobs.gangs.get(event.key), pod.job if pod else None):
            if job is not None and job.key == event.key:
                self.tracker.note_bind_allowed(job, event.node)

    def _remove(self, pod: PodInfo, *, gone: bool) -> None:
        alloc = pod.allocation
        self.evictions.forget(pod)
        self.jobs.remove_task(pod)
        if gone:
            self._pod_ended(alloc)

    def _pod_ended(self, alloc: Allocation | None) -> None:
        """Tell the ledgers that a bound pod's allocation has ended for good."""
        if alloc is not None and alloc.pod.task.node is not None:
            for ledger in self.cluster.ledgers:
                ledger.pod_ended(alloc, self.cluster.now)
            if self.cluster.node_table.nodes[alloc.row] is None:
                self._emptied_rows.add(alloc.row)

    def _set_node(self, name: str, node: Node | None) -> None:
        cluster, node_table = self.cluster, self.cluster.node_table
        if node is None and name not in node_table.rows:
            return
        row, offered = node_table.row_of(name), set(cluster.claims.inventory.offered)
        node = cluster.claims.inventory.put_node(name, node)
        if offered != cluster.claims.inventory.offered.keys():
            cluster.dra.resources_changed()
        before = node_table.nodes[row]
        if before == node:
            return
        node_table.set_node(row, node)
        for ledger in cluster.ledgers:
            ledger.node_changed(row)
        if (before and before.cards) != (node and node.cards):
            for alloc in cluster.allocations_on(row):
                if alloc.pod.shape.share:  # a sharer's charge depends on the card
                    self.jobs.set_status(alloc.pod, alloc.status)
        if self.models.active and (before and before.gpu_model) != (node and node.gpu_model):
            for alloc in cluster.allocations_on(row):
                self.jobs.set_status(alloc.pod, alloc.status)
        self.changes.changed_nodes.add(row)
        self.changes.freed_rows.add(row)
        self.changes.neighbours = self.changes.victims = True
        if node is None:
            self._emptied_rows.add(row)

    def _pass_maintenance_edges(self) -> None:
        """Treat a node whose window nears, starts or ends as changed, and have all waiting jobs retried."""
        cluster = self.cluster
        if cluster.maintenance.next_timer <= cluster.now:
            for row in cluster.maintenance.pass_edges():
                cluster.queues.node_changed(row)
                cluster.node_table.touch(row)
                self.changes.changed_nodes.add(row)
                self.changes.everything = True

    def _refresh_devices(self) -> None:
        """Follow changed slices, classes and taint rules into the nodes, shapes and charges."""
        cluster = self.cluster
        if not cluster.claims.inventory.stale:
            return
        self.models.stale = True
        for node in cluster.claims.refresh():
            self._set_node(node.key, node)
            cluster.claims.node_changed(row := cluster.node_table.rows[node.key])
            allocs = cluster.allocations_on(row)
            cluster.claims.stale_pods.update((alloc.pod, None) for alloc in allocs if alloc.devices)
        cluster.queues.scale_guarantees()
        if cluster.dra.charges.reprice_requests():
            pending = (pod for job in self._all_jobs() for pod in job.pending.values())
            cluster.claims.stale_pods.update((pod, None) for pod in pending if GPU in pod.shape.request)
        repriced = cluster.dra.charges.reprice(cluster.shapes.claims())
        if repriced and (outdated := cluster.shapes.drop(repriced)):
            for job in self._all_jobs():
                if any(pod.shape in outdated for pod in job.pods.values()):
                    self.jobs.redefine(job, job.group)
        self.changes.everything = True

    def _refresh_models(self) -> None:
        """Update the demand of the pending pods that have gained or lost a choice of GPU models."""
        if self.models.active and (shapes := self.models.refresh()):
            pending = [pod for job in self._all_jobs() for pod in job.pending.values() if pod.shape in shapes]
            for pod in pending:
                self.jobs.unplace(pod)

    def _all_jobs(self) -> list[JobInfo]:
        reserved = [info.job for info in self.manager.reservations.by_key.values() if not info.ended]
        return [*self.jobs.jobs(), *reserved, *self.jobs.kept_for_moves]

    def _recycle_rows(self) -> None:
        cluster, node_table = self.cluster, self.cluster.node_table
        for row in self._emptied_rows:
            if not (node_table.nodes[row] or cluster.allocations_on(row) or self.manager.holds.on_row(row)):
                node_table.recycle(row)
        self._emptied_rows.clear()

    def _relink(self) -> None:
        """Rebuild the queue tree after Queues have changed, and have all waiting jobs retried."""
        queues = self.cluster.queues
        relinked = queues.relink()
        if self.models.set_named_models(queues.named_models()):
            for job in self._all_jobs():
                self.jobs.redefine(job, job.group)
        for queue in relinked:
            for job in list(queue.jobs):
                self.jobs.redefine(job, job.group)
        for queue in queues.queues.values():
            self.changes.jobs.update((job, None) for job in queue.jobs if job.pending or job.is_gang)
        self.changes.everything = True

    def _configure(self, settings: Settings) -> None:
        cluster = self.cluster
        if settings == cluster.settings:
            return
        cluster.settings = settings
        cluster.shapes.ignore(settings.ignored_resources)
        for ledger in cluster.ledgers:
            ledger.configure(settings)
        for job in self._all_jobs():
            self.jobs.redefine(job, job.group)
