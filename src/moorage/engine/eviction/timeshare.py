"""Time-shared nodes: Volcano's revocable zones, which revocable pods may use during a daily window."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from moorage.engine.eviction.elastic import elastic_sets
from moorage.engine.eviction.pdb import PdbState
from moorage.engine.eviction.protections import Protections
from moorage.engine.placement.gangs import Gangs
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.node_table import FilterResult, Mask
from moorage.engine.state.protocols import Filter, Ledger
from moorage.engine.state.records import BOUND, Allocation, JobInfo, PodInfo
from moorage.engine.state.shapes import Shape
from moorage.model.reasons import ObjectWarning, Rule
from moorage.model.settings import Window
from moorage.model.tasks import Phase

_DAY = 24 * 60
_HORIZON = 3600.0  # the longest wait for a window's edge, since daylight saving time may move it
_NO_WINDOW = "it takes no pods, as the setting revocableZones has no window for its zone {}"


def is_open(window: Window, minute: float) -> bool:
    if window.opens < window.closes:
        return window.opens <= minute <= window.closes
    return minute >= window.opens or minute <= window.closes


class TimeShare(Ledger, Filter):
    """Filters nodes by their zone's window, and picks the pods to evict, in rounds, once a zone closes."""

    def __init__(self, gangs: Gangs, protections: Protections, guard: JobGuard) -> None:
        self._cluster = gangs.cluster
        self._guard = guard
        self._gangs = gangs
        self._protections = protections
        self._zones: dict[int, str] = {}
        self._rounds: dict[str, float] = {}  # when each job last lost pods, by its key
        self._masks: tuple[object, Mask, Mask] | None = None
        self._as_of = -math.inf

    @property
    def active(self) -> bool:
        return bool(self._zones)

    def node_changed(self, row: int) -> None:
        self.chain.clear()
        node = self._cluster.node_table.nodes[row]
        if node and node.revocable_zone:
            self._zones[row] = node.revocable_zone
        else:
            self._zones.pop(row, None)
        self._masks = None

    def warnings(self) -> list[ObjectWarning]:
        names, windows = self._cluster.node_table.names, self._cluster.settings.revocable_zones
        return [
            ObjectWarning(f"Node/{names[row]}", _NO_WINDOW.format(zone))
            for row, zone in self._zones.items()
            if zone not in windows
        ]

    def applies_to(self, shape: Shape) -> bool:
        return self.active

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        node_table, open_zones = self._cluster.node_table, self._open_zones()
        key = node_table.size, open_zones
        if self._masks is None or self._masks[0] != key:
            closed = (row for row, zone in self._zones.items() if zone not in open_zones)
            self._masks = key, ~node_table.mask_of(self._zones), ~node_table.mask_of(closed)
        _, unzoned, not_closed = self._masks
        return [FilterResult(Rule.REVOCABLE_ZONE, not_closed if pod.revocable else unzoned)]

    def next_change(self) -> float:
        """Return the time of the next opening, closing or round of evictions."""
        if not self._zones:
            return math.inf
        cluster, minute, in_use = self._cluster, self._minute(), set(self._zones.values())
        windows = [window for zone, window in cluster.settings.revocable_zones.items() if zone in in_use]
        edges = [edge for window in windows for edge in (window.opens, window.closes + 1 / 60)]
        waits = [min((edge - minute) % _DAY * 60 or _DAY * 60, _HORIZON) for edge in edges]
        if self._overstaying():
            waits.append(cluster.settings.zone_eviction_period)
        rounds = (time + cluster.settings.zone_eviction_period for time in self._rounds.values())
        times = [*(cluster.now + max(wait, 1e-3) for wait in waits), *(t for t in rounds if t > cluster.now)]
        return min(times, default=math.inf)

    def openings(self) -> list[float]:
        """Return when each closed zone that has nodes opens next, the soonest first."""
        local, windows = self._local_time(), self._cluster.settings.revocable_zones
        midnight, times = local.replace(hour=0, minute=0, second=0, microsecond=0), set()
        for zone in (windows.keys() & self._zones.values()).difference(self._open_zones()):
            today = midnight + timedelta(minutes=windows[zone].opens)
            times.add((today if today > local else today + timedelta(days=1)).timestamp())
        return sorted(times)

    @contextmanager
    def as_of(self, time: float) -> Iterator[None]:
        """Meanwhile, the zones are open or closed as they will be at that time."""
        before, self._as_of = self._as_of, time
        try:
            yield
        finally:
            self._as_of = before

    def victims(self) -> list[Allocation]:
        """Return the pods to evict now. Each job that loses some is then left alone for a period."""
        cluster = self._cluster
        period = cluster.settings.zone_eviction_period
        self._rounds = {key: time for key, time in self._rounds.items() if time + period > cluster.now}
        by_job: dict[JobInfo, list[Allocation]] = {}
        for alloc in self._overstaying():
            if alloc.pod.job.key not in self._rounds:
                by_job.setdefault(alloc.pod.job, []).append(alloc)
        victims: list[Allocation] = []
        charged: Counter[PdbState] = Counter()
        for job in sorted(by_job, key=lambda job: job.order, reverse=True):
            with self._guard(job):
                if taken := self._take(job, by_job[job], charged):
                    self._rounds[job.key] = cluster.now
                    victims += taken
        return victims

    def _take(self, job: JobInfo, allocs: list[Allocation], charged: Counter[PdbState]) -> list[Allocation]:
        """Return one job's victims: elastic pods or a spare sub-gang, or else the whole gang.

        A job with a JobDisruptionBudget follows that instead, and so may fall below its minimum.
        """
        cluster, now = self._cluster, self._cluster.now
        has_run, most = self._protections.min_runtime_end(job, None) <= now, _allowed_per_round(job)
        has_budget = job.group is not None and job.group.disruption is not None
        allocs.sort(key=lambda alloc: (alloc.pod.start_time(now), alloc.pod.task.key), reverse=True)
        allocs.sort(key=lambda alloc: job.is_gang and alloc.pod in self._gangs.leaders(job))
        taken: list[Allocation] = []
        with cluster.trial():
            for alloc in allocs:
                if len(taken) >= most:
                    break
                if alloc.pod.allocation is not alloc:
                    continue
                ways = [[alloc]] if has_run and has_budget else elastic_sets(self._gangs, job, [alloc])
                some = min(ways, key=len, default=[])
                if all(each.status is BOUND for each in some) and self._charge(some, charged):
                    for each in some:
                        cluster.deallocate(each)
                    taken += some
        if taken or has_budget or not has_run:
            return taken
        whole = [alloc for _, alloc in sorted(job.allocations.items()) if alloc.status is BOUND]
        return whole if self._charge(whole, charged) else []

    def _charge(self, allocs: list[Allocation], charged: Counter[PdbState]) -> bool:
        """Add these pods to `charged`. False, with nothing added, if one is protected or exceeds a PDB."""
        now, pods = self._cluster.now, [alloc.pod for alloc in allocs]
        if any(self._protections.of(pod, None, now, elastic=True) for pod in pods):
            return False
        costs = Counter(filter(None, (self._protections.evictions.pdbs.covering(pod.task) for pod in pods)))
        if any(charged[state] + cost > state.left(now) for state, cost in costs.items()):
            return False
        charged.update(costs)
        return True

    def _overstaying(self) -> list[Allocation]:
        """As in Volcano, a zone with no window keeps its pods: a missing setting must not cost work."""
        if not self._cluster.settings.empty_closed_zones:
            return []
        closed_zones = self._cluster.settings.revocable_zones.keys() - self._open_zones()
        closed = [row for row, zone in self._zones.items() if zone in closed_zones]
        allocs = [alloc for row in closed for alloc in self._cluster.allocations_on(row)]
        bound = [alloc for alloc in allocs if alloc.status is BOUND]
        return [alloc for alloc in bound if alloc.pod.preemptible and alloc.pod.task.ours]

    def _open_zones(self) -> list[str]:
        minute, windows = self._minute(), self._cluster.settings.revocable_zones
        return [zone for zone, window in windows.items() if is_open(window, minute)]

    def _minute(self) -> float:
        """Return the minutes since local midnight, to the second."""
        local = self._local_time()
        return local.hour * 60 + local.minute + local.second / 60

    def _local_time(self) -> datetime:
        name = self._cluster.settings.time_zone
        zone: tzinfo = UTC if name == "UTC" else ZoneInfo(name)
        return datetime.fromtimestamp(max(self._cluster.now, self._as_of), zone)


def _allowed_per_round(job: JobInfo) -> int:
    disruption = job.group.disruption if job.group else None
    if disruption is None:
        return 1
    amount = -(-disruption.amount * len(job.pods) // 100) if disruption.percent else disruption.amount
    allocs = job.allocations.values()
    running = sum(alloc.status is BOUND and alloc.pod.task.phase is Phase.RUNNING for alloc in allocs)
    if disruption.is_min_available:
        return running - amount
    return amount - (sum(not pod.task.finished for pod in job.pods.values()) - running)
