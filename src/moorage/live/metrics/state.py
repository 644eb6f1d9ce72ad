"""Gauges of the current state. They are computed during a scrape, which yields to other work in between."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from moorage.live.driver import Driver
from moorage.live.metrics.queues import queue_metrics
from moorage.live.observer import Observer
from moorage.model.events import Event, Gone
from moorage.model.groups import Group, GroupPhase
from moorage.model.queues import Queue
from moorage.model.reasons import Reason
from moorage.model.statuses import GroupStatus, PendingPod, QueueStatus, Status
from moorage.model.tasks import Task


class State(Observer, Collector):
    """Collects the gauges. A standby omits the cluster's, so that a sum over replicas counts them once."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._pending: dict[str, tuple[Reason, str]] = {}  # by pod: its pending reason and its job
        self._groups: dict[str, tuple[str, GroupPhase]] = {}
        self._queues: dict[str, QueueStatus] = {}

    def events_applied(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Task):
                if self._pending and (event.node or event.deleted or event.finished or not event.ours):
                    self._pending.pop(event.key, None)
            elif isinstance(event, Group) and not event.ours:
                self._groups.pop(event.key, None)
            elif isinstance(event, Gone):
                self._forget(event)

    def _forget(self, gone: Gone) -> None:
        if gone.kind is Task:
            self._pending.pop(gone.key, None)
        elif gone.kind is Group:
            self._groups.pop(gone.key, None)
        elif gone.kind is Queue:
            self._queues.pop(gone.key, None)

    def statuses_changed(self, statuses: Sequence[Status]) -> None:
        for status in statuses:
            match status:
                case PendingPod(task, pending_status, job) if task.ours:
                    self._pending[task.key] = (pending_status.reason, job)
                case GroupStatus(group, queue, phase) if group.ours:
                    self._groups[group.key] = (queue, phase)
                case QueueStatus(queue):
                    self._queues[queue.key] = status

    def collect(self) -> Iterator[Metric]:
        driver, now = self._driver, time.monotonic()
        is_leader = driver.deciding and driver.holds_lease()
        yield GaugeMetricFamily("moorage_leader", "1 while this process decides.", float(is_leader))
        yield GaugeMetricFamily("moorage_binds_waiting", "Queued or in flight.", driver.binder.backlog)
        writes = sum(map(len, driver.write_queues))
        yield GaugeMetricFamily("moorage_writes_waiting", "Status and Events yet to be written.", writes)
        served = [watcher for watcher in driver.informers.watchers.values() if watcher.served]
        stale = {str(each.resource): 0.0 if each.current else now - each.last_response_at for each in served}
        yield _gauge("moorage_watch_stale_seconds", "0 while the kind is followed.", "resource", stale)
        if is_leader:
            yield from self._cluster()

    def _cluster(self) -> Iterator[Metric]:
        counts = Counter(reason for reason, _ in self._pending.values())
        pending = {reason.value: counts[reason] for reason in Reason}
        yield _gauge("moorage_pending_pods", "Pods that wait.", "reason", pending)
        jobs = len({job for _, job in self._pending.values()})
        yield GaugeMetricFamily("volcano_unschedule_job_count", "Jobs with a pod that waits.", jobs)
        gpus = self._driver.engine.gpu_totals()
        yield GaugeMetricFamily("moorage_gpus", "On this scheduler's ready nodes.", gpus.total)
        yield GaugeMetricFamily("moorage_gpus_free", "Unused cards and parts of cards.", float(gpus.free))
        fragmented = float(gpus.fragmented)
        yield GaugeMetricFamily("moorage_gpus_fragmented", "Free, on nodes with some GPU in use.", fragmented)
        nodes = self._driver.engine.cluster.node_table.nodes  # these have the resources that devices add
        offered = {name for node in nodes if node for name in node.allocatable}
        offered |= self._driver.engine.cluster.node_table.named_models
        yield from queue_metrics(list(self._queues.values()), offered, Counter(self._groups.values()))


def _gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
