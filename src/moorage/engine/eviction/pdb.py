"""PodDisruptionBudgets: which one covers a pod, and how many evictions each still allows."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from moorage.engine.cache.allocation_table import UNKNOWN, AllocationTable
from moorage.engine.cache.cluster import Cluster
from moorage.engine.filters.terms import TermIndex
from moorage.engine.state.changes import Changes
from moorage.engine.state.node_table import Floats, Ints
from moorage.engine.state.protocols import Ledger
from moorage.engine.state.records import PodInfo
from moorage.model.queues import Pdb
from moorage.model.requirements import PodTerm
from moorage.model.selectors import Selector
from moorage.model.tasks import Phase, Task

_STATUS_LAG = 120.0  # a PDB's status is assumed to count a victim this many seconds after it is gone
NO_PDB, _SEVERAL = 0, 1  # PDB numbers in the allocation table; real PDBs have higher ones
_NONE: frozenset[tuple[str, Selector | None]] = frozenset()


class PdbState:
    """A PDB, and our evictions that its status does not count yet."""

    def __init__(self, pdb: Pdb) -> None:
        self.pdb = pdb
        self.unseen: dict[PodInfo, float] = {}  # each such victim, and when its charge expires

    def left(self, now: float) -> int:
        if self.unseen:
            self.unseen = {pod: until for pod, until in self.unseen.items() if until > now}
        return (self.pdb.allowed or 0) - len(self.unseen)

    def selects(self, task: Task) -> bool:
        selector = self.pdb.selector
        return task.namespace == self.pdb.namespace and selector is not None and selector.matches(task.labels)

    def charges(self, task: Task) -> bool:
        """True if evicting the pod uses up the PDB. As in the API, pending and spare unready pods do not."""
        pdb = self.pdb
        if pdb.allowed is None or task.phase is Phase.PENDING:
            return pdb.allowed is None
        return bool(task.ready) or not (pdb.always_allows_unready or (pdb.healthy and task.ready is False))


class PdbLedger(Ledger):
    watches = (Pdb,)

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._states: dict[str, PdbState] = {}
        self._index: TermIndex[PdbState] = TermIndex()
        self._allows_none = PdbState(Pdb("", "", None))
        self._charged: dict[PodInfo, PdbState] = {}
        self._numbers: dict[PdbState, int] = {}  # each PDB's number in the allocation table
        self._rematch = True
        self.has_seen_any = False

    def put(self, kind: type, key: str, obj: Pdb | None, changes: Changes) -> None:
        changes.victims = self.has_seen_any = True
        if obj is None:
            self._drop(key)
            return
        state = self._states.get(key)
        if state is None or _match_key(state.pdb) != _match_key(obj):
            self._drop(key)
            state = self._states[key] = state or PdbState(obj)
            self._index.add(state, [PodTerm("", obj.selector, (obj.namespace,))])
            self._rematch = True
        state.pdb = obj
        # The API server charges the PDB before it deletes the pod.
        state.unseen = {
            pod: until
            for pod, until in state.unseen.items()
            if pod.task.name not in obj.disrupted and pod.task.deleted is None and until == math.inf
        }

    def _drop(self, key: str) -> None:
        if state := self._states.pop(key, None):
            self._index.remove(state)
            self._rematch = True

    def covering(self, task: Task) -> PdbState | None:
        """Return the PDB that evicting the pod is charged to. Under two PDBs, one that allows nothing."""
        found = [state for state in self._index.candidates(task) if state.selects(task)]
        if len(found) > 1:
            return self._allows_none
        return found[0] if found and found[0].charges(task) else None

    def would_exceed(self, pods: Iterable[PodInfo]) -> bool:
        """True if evicting all these pods would take more than some PDB allows now."""
        costs = Counter(filter(None, (self.covering(pod.task) for pod in pods)))
        return any(cost > state.left(self._cluster.now) for state, cost in costs.items())

    def will_cover(self, task: Task) -> frozenset[tuple[str, Selector | None]]:
        """Return the key and selector of each PDB that will cover this pending pod once it runs."""
        if not self._states:
            return _NONE
        found = (state.pdb for state in self._index.candidates(task) if state.selects(task))
        return frozenset((pdb.key, pdb.selector) for pdb in found)

    def charge(self, pod: PodInfo) -> None:
        if state := self.covering(pod.task):
            state.unseen[pod] = math.inf
            self._charged[pod] = state

    def refund(self, pod: PodInfo) -> None:
        if state := self._charged.pop(pod, None):
            state.unseen.pop(pod, None)

    def forget(self, pod: PodInfo) -> None:
        """Start the timeout of a charge, now that the evicted pod is gone."""
        state = self._charged.pop(pod, None)
        if state and pod in state.unseen:
            state.unseen[pod] = self._cluster.now + _STATUS_LAG

    def next_release(self) -> float:
        """Return when the next charge that no status has confirmed expires."""
        times = (until for state in self._numbers for until in state.unseen.values())
        return min((until for until in times if until > self._cluster.now), default=math.inf)

    def left(self, table: AllocationTable, slots: Ints) -> Floats:
        """Return for each slot of the allocation table how many evictions its PDB allows now."""
        if not self._states:
            return np.full(len(slots), math.inf)
        numbers = table.facts["pdb"]
        if self._rematch:
            numbers[:], self._rematch = UNKNOWN, False
            everyone = self._allows_none, *self._states.values()
            self._numbers = {each: number for number, each in enumerate(everyone, _SEVERAL)}
        for slot in slots[numbers[slots] == UNKNOWN].tolist():
            alloc = table.allocations[slot]
            # An unready pod's charge depends on the PDB's health, so `VictimValidator` looks it up instead.
            state = self.covering(alloc.pod.task) if alloc and alloc.pod.task.ready is not False else None
            numbers[slot] = self._numbers[state] if state else NO_PDB
        now = self._cluster.now
        left: Floats = np.array([math.inf, *(each.left(now) for each in self._numbers)])[numbers[slots]]
        return left


def _match_key(pdb: Pdb) -> tuple[object, ...]:
    """Return the fields of a PDB whose change makes pods' cached matches stale."""
    return pdb.selector, pdb.always_allows_unready, pdb.allowed is None
