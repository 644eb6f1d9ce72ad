"""Counters and histograms of what the scheduler does, kept across leader terms."""

import time
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric, UnknownMetricFamily
from prometheus_client.registry import Collector

from moorage.live.observer import Observer
from moorage.model.bill import OTHER, Account, Amounts
from moorage.model.decisions import Decision, Evict, Placement, Start
from moorage.model.reasons import EvictionReason
from moorage.model.statuses import PendingPod, Status
from moorage.model.tasks import Task
from moorage.objects.writes.events import EventSpec
from moorage.resources import NANO

SLICE_BUCKETS = tuple(0.25 * 2**power for power in range(16))  # to 8 s
WAIT_BUCKETS = tuple(500.0 * 2**power for power in range(19))  # to 36 hours
MOST_ACCOUNTS = 5000  # series of the bill; tenants choose some of their labels

_ACTIONS = {
    EvictionReason.PREEMPTED: "preempt",
    EvictionReason.RECLAIMED: "reclaim",
    EvictionReason.ZONE_CLOSED: "zone",
    EvictionReason.RESERVED: "reserve",
    EvictionReason.STALE: "stale",
    EvictionReason.MOVED: "move",
}


class Activity(Observer, Collector):
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: Sequence[float], *labels: str) -> Histogram:
            return Histogram(f"volcano_{name}_milliseconds", text, labels, buckets=buckets, registry=registry)

        self._slices = histogram("e2e_scheduling_latency", "A slice of work that decided.", SLICE_BUCKETS)
        self._job_waits = histogram(
            "e2e_job_scheduling_latency", "From a start's oldest pod to its placement.", WAIT_BUCKETS
        )
        self._pod_waits = histogram(
            "task_scheduling_latency", "From a pod's creation to its bind.", WAIT_BUCKETS, "stage"
        ).labels("Bound")
        attempts = counter("volcano_schedule_attempts", "Pods bound, told to wait, or not bound.", "result")
        results = ("scheduled", "unschedulable", "error")
        self._scheduled, self._unschedulable, self._errors = map(attempts.labels, results)
        plans = counter("volcano_eviction_transactions", "Sets of victims chosen.", "action")
        self._plans = {reason: plans.labels(action) for reason, action in _ACTIONS.items()}
        self._evictions = counter("moorage_evictions", "Pods evicted.", "reason")
        for reason in (*EvictionReason, "GangReleased", "LateBind", "CardLost", "DeviceLost"):
            self._evictions.labels(reason)  # starting at 0 makes a series' first increase visible
        self._refusals = counter("moorage_evictions_refused", "Evictions that the API server refused.")
        names = "queue_name", "pod_namespace", "model"
        self._used = counter("moorage_gpu_seconds", "GPU time added to the bill.", *names)
        self._lost = counter("moorage_gpu_lost_seconds", "GPU time lost to eviction.", *names, "reason")
        self._accounts: set[Account] = set()
        self._preemptions = 0
        self._last_victims = 0
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """Yield the preemption metrics directly, since a Counter would add `_total` to Volcano's name."""
        yield UnknownMetricFamily("volcano_total_preemption_attempts", "Preemptions.", self._preemptions)
        yield GaugeMetricFamily("volcano_pod_preemption_victims", "Of the last one.", self._last_victims)

    def stepped(self, decisions: Sequence[Decision], seconds: float) -> None:
        if not decisions:
            return
        self._slices.observe(1000 * seconds)
        victims: dict[tuple[EvictionReason, str | None], int] = {}
        for decision in decisions:
            if isinstance(decision, Start):
                oldest = min(placement.task.created for placement in decision.placements)
                self._job_waits.observe(_milliseconds_since(oldest))
            elif isinstance(decision, Evict):
                plan = (decision.reason, decision.beneficiary)
                victims[plan] = victims.get(plan, 0) + 1
        for (reason, _), count in victims.items():
            self._plans[reason].inc()
            if reason is EvictionReason.PREEMPTED:
                self._preemptions += 1
                self._last_victims = count

    def statuses_changed(self, statuses: Sequence[Status]) -> None:
        self._unschedulable.inc(sum(isinstance(status, PendingPod) for status in statuses))

    def bound(self, placement: Placement) -> None:
        self._scheduled.inc()
        self._pod_waits.observe(_milliseconds_since(placement.task.created))

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None:
        self._errors.inc()

    def evicted(self, decision: Evict) -> None:
        self._evictions.labels(decision.reason).inc()

    def evicted_to_repair(self, event_spec: EventSpec) -> None:
        self._evictions.labels(event_spec.reason).inc()

    def not_evicted(self, task: Task) -> None:
        self._refusals.inc()

    def billed(self, added: Amounts) -> None:
        for account, days in added.items():
            if len(self._accounts) < MOST_ACCOUNTS:
                self._accounts.add(account)
            names = account[:3] if account in self._accounts else (OTHER, OTHER, OTHER)
            series = (
                self._lost.labels(*names, account.reason) if account.reason else self._used.labels(*names)
            )
            series.inc(sum(days.values()) / NANO)


def _milliseconds_since(moment: float) -> float:
    return max(1000 * (time.time() - moment), 0.0)
