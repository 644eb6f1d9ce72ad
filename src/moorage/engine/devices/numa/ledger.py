"""Predicts which kubelets' Topology Managers would admit a pod, and in which NUMA zones.

An export is a node's NodeResourceTopology object. Exports lag behind the pods, so each node has a `History`
that replays the pods since its export. A node is calm once no pod has come or gone for a while.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from weakref import WeakValueDictionary

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from moorage.engine.devices.numa import topology_manager
from moorage.engine.devices.numa.late_exports.history import History
from moorage.engine.devices.numa.late_exports.matching import EXPORT_LAG
from moorage.engine.devices.numa.late_exports.pods import TrackedPod
from moorage.engine.devices.numa.layout import ZONE_LIMIT, Layout, zone_request
from moorage.engine.devices.numa.reserved_zones import ReservedZonesTable
from moorage.engine.devices.numa.zone_scores import ZoneScores
from moorage.engine.state.changes import Changes
from moorage.engine.state.node_table import FilterResult, Mask, NodeTable
from moorage.engine.state.protocols import Filter, Ledger, store
from moorage.engine.state.records import BOUND, TERMINATING, Allocation, PodInfo
from moorage.engine.state.shapes import Shape
from moorage.model.gpus import AMD_GPU, GPU
from moorage.model.numa import NodeZones, NumaPolicy
from moorage.model.reasons import ObjectWarning, Rule
from moorage.model.settings import NumaScoring, Settings

_SCORINGS = {
    NumaScoring.LEAST_NUMA_NODES: topology_manager.LEAST_ZONES,
    NumaScoring.LEAST_ALLOCATED: topology_manager.LEAST_ALLOCATED,
    NumaScoring.MOST_ALLOCATED: topology_manager.MOST_ALLOCATED,
    NumaScoring.BALANCED_ALLOCATION: topology_manager.BALANCED,
}
_MOST_REMOVED = 4096
_ZONE_REFUSALS = ("TopologyAffinityError", "UnexpectedAdmissionError")
CALM_AFTER = 10.0  # seconds with no pod coming or going, after which a node counts as calm
PATIENCE = 300.0  # seconds until a pod is bound anyway: a busy node, or a whole gang's, may never be calm


class NumaLedger(Ledger, Filter):
    """`masks` checks only the node's policy. Alignment is checked by `admitted` and `preferred`."""

    watches = (NodeZones,)
    assigns_for = Rule.NUMA

    def __init__(
        self, node_table: NodeTable, settings: Settings, allocations_on: Callable[[int], list[Allocation]]
    ) -> None:
        self.active = False  # some node has zones
        self.wake_at: float | None = None  # when `match_exports` has work though nothing has changed
        self._node_table = node_table
        self._settings = settings
        self._allocations_on = allocations_on
        self._exports: dict[str, NodeZones] = {}
        self._histories: dict[int, History] = {}  # of the rows with both a node and an export
        self._layouts: WeakValueDictionary[object, Layout] = WeakValueDictionary()
        self._removed: dict[tuple[History, str, str], TrackedPod] = {}  # removed, but may come back as bound
        self._zone_scores: ZoneScores | None = None
        self._reserved = ReservedZonesTable(0)
        self._stale: set[int] = set()  # rows that are out of date in the two tables above
        self._calm_at = np.zeros(0)  # by row
        self._to_review: set[int] = set()
        self._review_at: dict[int, float] = {}
        self._closed_until: dict[int, float] = {}  # by row, after its kubelet refused a pod
        self._policy_masks: dict[NumaPolicy, Mask] = {}

    def configure(self, settings: Settings) -> None:
        before, self._settings, self._zone_scores = self._settings, settings, None
        if before.ignored_resources != settings.ignored_resources:
            for row, history in list(self._histories.items()):
                self._attach(row, history.export)

    def put(self, kind: type, key: str, obj: NodeZones | None, changes: Changes) -> None:
        before, row = self._exports.get(key), self._node_table.rows.get(key)
        store(self._exports, key, obj)
        changes.everything |= obj is None
        if row is None or before == obj:
            return
        if obj is None:
            self.node_changed(row)
            return
        if self._node_table.nodes[row]:
            self._attach(row, obj)
        # A new fingerprint alone frees nothing here; `match_exports` reports what it reveals.
        if before is None or replace(before, fingerprint=obj.fingerprint) != obj:
            changes.freed_rows.add(row)
            self._reopen(row)

    def node_changed(self, row: int) -> None:
        node = self._node_table.nodes[row]
        export = self._exports.get(node.key) if node else None
        if export and row not in self._histories:
            self._attach(row, export)
        elif not export and row in self._histories:
            del self._histories[row]
            self._calm_times()[row] = -math.inf
            self.active = bool(self._histories)
            self._stale.add(row)
            self._policy_masks.clear()

    def apply(self, alloc: Allocation, sign: int) -> None:
        if alloc.row not in self._histories:
            return
        history, task = self._histories[alloc.row], alloc.pod.task
        self._stale.add(alloc.row)
        if sign > 0:
            history.add(alloc, self._removed.pop((history, task.key, task.uid), None))
            if alloc.status in (BOUND, TERMINATING):
                self._pod_bound(alloc, history)
        elif removed := history.remove(alloc):
            self._removed[history, removed.task.key, removed.task.uid] = removed
            if len(self._removed) > 2 * _MOST_REMOVED:
                self._removed = dict(list(self._removed.items())[_MOST_REMOVED:])

    def pod_ended(self, alloc: Allocation, now: float) -> None:
        task = alloc.pod.task
        row = self._node_table.rows.get(task.node or "", -1)
        if history := self._histories.get(row):
            if task.kubelet_refusal in _ZONE_REFUSALS and history.was_placed_here(alloc):
                history.set_closed(True)
                self._closed_until[row] = now + EXPORT_LAG
                self._to_review.add(row)
            if history.forget(task):
                self._delay_calm(row, history, now)
            self._stale.add(row)
            if history.in_doubt:
                self._to_review.add(row)

    def match_exports(self, now: float) -> bool:
        """Match late exports to pods, and return whether any zones changed. Call it outside trials."""
        if self.wake_at is not None and self.wake_at <= now:
            self._to_review.update(row for row, time in self._review_at.items() if time <= now)
            for row in [row for row, time in self._closed_until.items() if time <= now]:
                self._reopen(row)
        if not self._to_review:
            return False
        changed, table = False, self._zone_scores
        for row in self._to_review:
            self._review_at.pop(row, None)
            history = self._histories.get(row)
            if history is None:
                continue
            if history.in_doubt and (again := history.review(now)) < math.inf:
                self._review_at[row] = again
            self._stale.add(row)
            if not (table and row < table.rows and table.has_states(row, history.layout, history.outcomes())):
                changed = True
        self._to_review.clear()
        self.wake_at = min((*self._review_at.values(), *self._closed_until.values()), default=None)
        return changed

    def applies_to(self, shape: Shape) -> bool:
        return bool(shape.requirements.numa or shape.requirements.numa_policy or shape.share)

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        """A pod that names a policy other than `none` needs it on the node, with the static CPU manager."""
        policy = pod.shape.requirements.numa_policy
        if policy is None:
            return ()
        mask = self._policy_masks.get(policy)
        if mask is None or len(mask) != self._node_table.size:
            layouts = ((row, history.layout) for row, history in self._histories.items())
            rows = (row for row, layout in layouts if layout.policy is policy and layout.static_cpu_manager)
            mask = self._policy_masks[policy] = self._node_table.mask_of(rows) | (policy is NumaPolicy.NONE)
        return [FilterResult(Rule.NUMA_POLICY, mask, policy)]

    def admitted(self, shape: Shape, candidates: Mask) -> Mask:
        scores = self._scores(shape, candidates)
        return candidates if scores is None else scores >= 0

    def preferred(self, shape: Shape, candidates: Mask) -> Mask:
        """Return the admitted candidates that have the best NUMA score."""
        scores = self._scores(shape, candidates)
        return candidates if scores is None else np.equal(scores, max(scores.max(), 0))

    def assign(self, alloc: Allocation) -> Allocation | None:
        history = self._histories.get(alloc.row)
        if history is None or history.layout.policy is NumaPolicy.NONE:
            return alloc
        layout = history.layout
        # A gang's holders are created before any of its pods is bound, so they must be placed first too.
        if alloc.cards and self.needs_holder(alloc) and history.has_gpus_for(alloc.pod.job):
            return None
        ask = zone_request(alloc.pod.shape.requirements.numa, layout.names)
        if not ask.aligned:
            return alloc
        admission = layout.take(history.outcomes()[0], ask)
        return replace(alloc, zones=layout.record(admission.zones, admission.lasting))

    def needs_holder(self, alloc: Allocation) -> bool:
        """True if binding this sharer creates a holder pod, whose zone may get another pod refused."""
        history = self._histories.get(alloc.row)
        return history is not None and history.layout.can_refuse and history.needs_holder(alloc)

    def admits(self, alloc: Allocation) -> bool:
        """True if the kubelet would still admit this pod, which was placed earlier."""
        history = self._histories.get(alloc.row)
        return history is None or not alloc.zones or history.admits(alloc)

    def is_risky(self, alloc: Allocation, now: float) -> bool:
        """True if the node is not calm, and another pod ending could make the kubelet reject this one."""
        pod = alloc.pod
        if alloc.zones and alloc.row in self._closed_until:
            return True
        if not alloc.zones or self._calm_times()[alloc.row] <= now or pod.job.reservation:
            return False
        patient = now < pod.calm_wait_since + PATIENCE
        return patient and not self._histories[alloc.row].is_admission_certain(alloc)

    def calm(self, now: float) -> Mask:
        return self._calm_times() <= now

    def calm_at(self, allocs: Iterable[Allocation], now: float) -> float:
        """Return the next time at which the node of one of these allocations becomes calm."""
        times = self._calm_times()[[alloc.row for alloc in allocs]].tolist()
        return min((time for time in times if time > now), default=math.inf)

    def warnings(self) -> list[ObjectWarning]:
        found = ((history.export.key, self._faults(row, history)) for row, history in self._histories.items())
        faults = sorted((key, fault) for key, some in found for fault in some)
        return [ObjectWarning.about("NodeResourceTopology", key, fault) for key, fault in faults]

    def validate(self, allocs: Sequence[Allocation]) -> None:
        """Check the incrementally updated state against a replay from each export."""
        table = self._current_scores()
        for row, history in self._histories.items():
            assert set(history.allocations()) == set(self._allocations_on(row)), history.export.key
            history.clear_caches()
            assert table.has_states(row, history.layout, history.outcomes()), history.export.key

    def _faults(self, row: int, history: History) -> Iterator[str]:
        layout, node = history.layout, self._node_table.nodes[row]
        if layout.too_wide:
            yield f"only its first {ZONE_LIMIT} zones with resources are used"
        if node and layout.can_refuse and layout.ids and history.export.lists_devices:
            for name in {GPU, AMD_GPU} - {*layout.names, *self._settings.ignored_resources}:
                if not node.allocatable.is_zero(name):
                    yield (
                        f"no zone lists the node's {name}, so its kubelet may refuse pods that ask for some; "
                        "restart the exporter if it started before the device plugin"
                    )

    def _reopen(self, row: int) -> None:
        if self._closed_until.pop(row, None) is not None:
            self._to_review.add(row)
            if history := self._histories.get(row):
                history.set_closed(False)

    def _attach(self, row: int, export: NodeZones) -> None:
        layout = Layout(export, self._settings.ignored_resources)
        layout = self._layouts.setdefault(layout.key, layout)
        history = self._histories.get(row)
        if history is None or history.layout is not layout:
            self._policy_masks.clear()
        if history and (history.layout.names, history.layout.ids) == (layout.names, layout.ids):
            history.replace(export, layout)
        else:
            history = self._histories[row] = History(export, layout)
            for alloc in self._allocations_on(row):
                self.apply(alloc, 1)
        self.active = True
        self._stale.add(row)
        if history.in_doubt:
            self._to_review.add(row)

    def _scores(self, shape: Shape, candidates: Mask) -> topology_manager.Scores | None:
        requirements = shape.requirements.numa
        if not (requirements and self.active):
            return None
        scores = self._current_scores().scores(requirements, candidates)
        if scores is not None:
            self._reserved.protect(requirements, scores)
        return scores

    def _pod_bound(self, alloc: Allocation, history: History) -> None:
        """Delay the node's calm, since a new pod is the likeliest to end or never start.

        The delay runs from the pod's bind time, which survives a restart of the scheduler. A holder causes
        none, or the gang that it was created for could never find its node calm.
        """
        task, request = alloc.pod.task, zone_request(alloc.pod.shape.requirements.numa, history.layout.names)
        if request.aligned and not task.holds_card:
            self._delay_calm(alloc.row, history, task.scheduled or task.created)
        if history.in_doubt or not request.keeps.all():  # an init container may have freed memory
            self._to_review.add(alloc.row)

    def _delay_calm(self, row: int, history: History, time: float) -> None:
        if history.export.lags and history.layout.can_refuse:
            times = self._calm_times()
            times[row] = max(times[row], time + CALM_AFTER)

    def _calm_times(self) -> NDArray[np.float64]:
        if missing := self._node_table.size - len(self._calm_at):
            self._calm_at = np.concatenate((self._calm_at, np.full(missing, -math.inf)))
        return self._calm_at

    def _current_scores(self) -> ZoneScores:
        table, size = self._zone_scores, self._node_table.size
        if table is None or table.rows != size or table.oversized or self._reserved.oversized:
            table = self._zone_scores = ZoneScores(size, _SCORINGS[self._settings.numa_scoring])
            self._reserved, self._stale = ReservedZonesTable(size), set(self._histories)
        for row in self._stale:
            if history := self._histories.get(row):
                table.set_row(row, history.layout, history.outcomes())
            else:
                table.clear_row(row)
            self._reserved.set_row(row, history.reserved_zones() if history else None)
        self._stale.clear()
        return table
