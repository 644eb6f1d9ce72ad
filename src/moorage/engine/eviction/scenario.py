"""The state that all steps of one victim search share. A row is a node's index in the node table."""

from collections.abc import Sequence

import numpy as np

from moorage.engine.devices.dra.columns import DeviceColumns
from moorage.engine.eviction.blockers import Blockers
from moorage.engine.eviction.candidates import Candidates
from moorage.engine.eviction.policies.base import Preemptor
from moorage.engine.eviction.removed_pods import RemovedPods
from moorage.engine.eviction.terminating_pods import TerminatingPods
from moorage.engine.eviction.validator import VictimValidator
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.placement.gang_state import grouped_by_shape
from moorage.engine.queues.limits import LimitViolation, QueueRequest, is_bounded, violations
from moorage.engine.state.fit import shortfall
from moorage.engine.state.node_table import ClearedBy, Floats, Ints, Mask
from moorage.engine.state.records import Allocation, PodInfo
from moorage.engine.state.shapes import Shape
from moorage.engine.state.totals import total


class Scenario:
    """One job's candidates and removed pods. Built before the trial, so its arrays show the real state."""

    def __init__(self, preemptor: Preemptor, candidates: Candidates, terminating: TerminatingPods) -> None:
        self.preemptor = preemptor
        self.gangs = gangs = preemptor.gangs
        self.placer = gangs.placer
        self.cluster = cluster = gangs.cluster
        self.job = job = preemptor.job
        self.pods = pods = preemptor.pods
        self.candidates = candidates
        self.removed = RemovedPods(cluster)
        self.validator = VictimValidator(preemptor, candidates, self.removed)
        self.is_bounded = is_bounded(cluster.queues, job)
        self.terminating = terminating
        leaving = terminating.allocations if cluster.claims.claims else ()
        self._leaving_payers = [alloc for alloc in leaving if alloc.devices and alloc.devices.paid]
        self.table = table = cluster.table()
        self.by_shape = grouped_by_shape(pods)
        self.asks = {shape: table.ask_of(some[0]) for shape, some in self.by_shape.items()}
        self.trials = 0  # placements tried so far; see `search_budget`
        # True if each pod's placement stays valid whatever happens on other nodes.
        self.is_local = not gangs.has_network_limits(job) and not any(
            pod.task.requirements.peers
            or cluster.kube.masks(pod)
            or not cluster.dra.is_local(pod)
            or cluster.cliques.domain_of(pod) is not None
            for pod in pods
        )
        self._blockers: dict[Shape, Blockers] = {}
        self._gains: dict[Shape, tuple[DeviceColumns | None, Floats]] = {}
        for first, *_ in self.by_shape.values():
            if cluster.dra.reaches_shared(first):
                self.blockers(first)
        self._request: QueueRequest | None = None
        self._charge_varies = self.placer.models.active or any(
            (s.share and s.share.cost_depends_on_card) or cluster.dra.applies_to(s) for s in self.by_shape
        )

    def lacks(self, pod: PodInfo, rows: Ints, free: Floats) -> Floats:
        """Return what these nodes lack for the pod, in the columns of `gains`. `free` is theirs."""
        lacks = shortfall(self.asks[pod.shape], free)
        if (columns := self._columns(pod)[0]) is None:
            return lacks
        # The devices of terminating pods are not counted as free, so nothing can be said of their nodes.
        devices = columns.ask - self.cluster.dra.free_devices(pod.shape)[rows]
        return np.hstack((lacks, devices * ~self.terminating.rows[rows, None]))

    def gains(self, pod: PodInfo) -> Floats:
        """Return what each candidate frees: the table's columns, and then the devices that the pod needs."""
        return self._columns(pod)[1]

    def _columns(self, pod: PodInfo) -> tuple[DeviceColumns | None, Floats]:
        if pod.shape not in self._gains:
            candidates, columns = self.candidates, None
            if pod.task.claims:
                allocs = list(map(candidates.allocation, range(len(candidates))))
                columns = self.cluster.dra.columns(self.by_shape[pod.shape], allocs)
            gains = np.hstack((candidates.asks, columns.gains)) if columns else candidates.asks
            self._gains[pod.shape] = columns, gains
        return self._gains[pod.shape]

    def open_rows(self, pod: PodInfo, within: Mask | None) -> Mask:
        """Return the nodes that no filter denies the pod, or only one that evictions might satisfy."""
        rows = self.cluster.kube.nodes.allowed(pod.shape.requirements.node)
        if within is not None:
            rows = rows & within
        for mask in self.placer.masks(pod):
            if mask.cleared_by is ClearedBy.EVICTING_BLOCKERS and (rows & ~mask.allowed).any():
                rows = rows & (mask.allowed | self.blockers(pod).reach)
            elif mask.cleared_by is not ClearedBy.FREEING_ROOM:
                rows = rows & mask.allowed
        return rows

    def blockers(self, pod: PodInfo) -> Blockers:
        """Return the pod's blockers: candidates by position, and terminating pods by negative index."""
        if pod.shape not in self._blockers:
            allocs = list(enumerate(map(self.candidates.allocation, range(len(self.candidates)))))
            allocs += enumerate(self.terminating.allocations, -len(self.terminating.allocations))
            self._blockers[pod.shape] = Blockers(self.cluster, pod.task, allocs)
        return self._blockers[pod.shape]

    def known_blockers(self, pod: PodInfo) -> Blockers | None:
        """Return the pod's blockers, or None if `open_rows` has not needed them."""
        return self._blockers.get(pod.shape)

    def placed(self) -> list[Allocation]:
        return allocations_of(self.pods)

    def placed_on(self, row: int) -> list[Allocation]:
        pending, allocs = self.job.pending, self.cluster.allocations_on(row)
        return [alloc for alloc in allocs if pending.get(alloc.pod.task.key) is alloc.pod]

    def unplace(self, allocs: Sequence[Allocation] | None = None) -> None:
        for alloc in self.placed() if allocs is None else allocs:
            self.cluster.deallocate(alloc)

    def violation(self) -> LimitViolation | None:
        """Return the first queue limit that the job exceeds. All of its pods must be placed."""
        if not self.is_bounded:
            return None
        if self._request is None or self._charge_varies:
            allocs = self.placed()
            amounts = total(alloc.charge for alloc in allocs)
            non_preemptible = total(alloc.charge for alloc in allocs if not alloc.pod.preemptible)
            self._request = QueueRequest(amounts, non_preemptible, amounts, non_preemptible)
        cluster = self.cluster
        found = violations(cluster.queues, self.job, self._request, later=True)
        if not cluster.claims.claims:
            return next(found, None)
        with cluster.dra.charges.passed_on((*self.removed.victims(), *self._leaving_payers), self.job.queue):
            return next(found, None)

    def place_all(self, within: Mask | None, hint: Sequence[Allocation] = ()) -> bool:
        """Place all the pods as an ordinary gang or, failing that, on their nodes in `hint`."""
        self.trials += len(self.pods)
        with self.cluster.trial() as trial:
            if not self.gangs.place(self.job, self.pods, within) and (not hint or self.is_valid()):
                trial.keep()
                return True
        if hint and not self.gangs.has_network_limits(self.job):
            with self.cluster.trial() as trial:
                if all(self.placer.place_on(alloc.pod, alloc.row) for alloc in hint):
                    trial.keep()
                    return True
        return False

    def is_valid(self) -> bool:
        """True if the placed job is within its queue's limits, and the policies accept its victims."""
        return self.violation() is None and self.validator.justifies(self.removed.victims(), self.placed())
