"""For one set of claims, the result of the search on every node. Only changed nodes are searched again."""

from collections.abc import Sequence

import numpy as np

from moorage.engine.devices.dra.causes import Cause, lasting_cause, passing_cause, selector_error
from moorage.engine.devices.dra.claims import ClaimLedger
from moorage.engine.devices.dra.columns import DeviceColumns, count_free, counted_requests, worth_of
from moorage.engine.devices.dra.inventory import NodeDevices
from moorage.engine.devices.dra.search import STEPS, Pick, Search, SearchTooLongError
from moorage.engine.state.node_table import ClearedBy, FilterResult, Floats, NodeTable
from moorage.engine.state.records import Allocation
from moorage.model.dra import ClaimSpec, DeviceId, DeviceRequest
from moorage.model.gpus import GPU
from moorage.model.reasons import Rule
from moorage.model.value import Key
from moorage.resources import NANO
from moorage.resources.names import is_accelerator

_LONG_SEARCHES, _FEW_STEPS = 8, 500  # after so many searches that ran out, the others get fewer steps
_MOST_DETAILS = 8
_NO_CLASS = Cause(Rule.TOO_FEW_DEVICES, f"no DeviceClass has the extendedResourceName {GPU}")


class Ask(Key, frozen=True):
    specs: tuple[ClaimSpec, ...]  # of the claims that have no allocation
    resources: tuple[tuple[str, int], ...]  # the extended resources that a class may have to meet


class NodeFits:
    """A row is a node's index in the node table."""

    def __init__(self, ask: Ask, ledger: ClaimLedger, node_table: NodeTable) -> None:
        self._ask = ask
        self._ledger = ledger
        self._node_table = node_table
        self._picks: dict[int, list[Pick]] = {}  # for each row where the claims fit
        self.errors: dict[int, str] = {}  # for each row where a selector fails
        self.reaches_shared = False  # if so, `masks` may allow too much, and `picks_on` corrects a row
        self.has_choice = False  # `ranks` may differ
        self.ranks: Floats = np.zeros(0)  # by row; lower is better
        self.gpus: Floats = np.zeros(0)  # by row, what the picks cost in 1e-9 GPUs
        self.copies: Floats = np.zeros(0)  # by row, an upper bound on how many times the claims fit
        self.most_gpus = 0.0  # at least the highest of `gpus`
        self._counted = counted_requests(ask.specs)
        self._free: Floats = np.zeros((0, 0))
        self._uncounted: set[int] = set()
        self._causes: dict[int, Cause] = {}
        self._lasting: dict[int, tuple[NodeDevices, Cause | None]] = {}
        self._masks: dict[Cause, FilterResult] = {}
        self._counts: dict[Cause, int] = {}
        self._seen, self._shared_frees, self._long_searches = -1, ledger.shared_frees, 0

    def masks(self) -> list[FilterResult]:
        """Bring all rows up to date, and return a mask for each cause that rules out some."""
        ledger, size = self._ledger, self._node_table.size
        log, seen = ledger.changed_rows, self._seen - ledger.log_start
        if len(self.ranks) != size or seen < 0:
            self.ranks, self.gpus, self.copies = np.zeros(size), np.zeros(size), np.zeros(size)
            self._free = np.zeros((size, len(self._counted)))
            self._causes, self._masks, self._counts = {}, {}, {}
            self._search_rows(range(size))
        elif seen < len(log):
            self._search_rows(sorted(set(log[seen:])))
        if self._shared_frees != ledger.shared_frees and self.reaches_shared:
            for row in [row for row, why in self._causes.items() if why.rule is Rule.DEVICES_TAKEN]:
                self._open(row)
                self.copies[row] = np.inf
        self._seen, self._shared_frees = ledger.log_start + len(log), ledger.shared_frees
        return [self._masks[cause] for cause, count in self._counts.items() if count]

    def picks_on(self, row: int) -> list[Pick] | None:
        if self._seen != self._ledger.log_start + len(self._ledger.changed_rows):
            self.masks()
        if self.reaches_shared:
            self._search_rows((row,))
        return self._picks.get(row)

    def columns(self, allocs: Sequence[Allocation | None]) -> DeviceColumns:
        """Return the requests' columns, with the gains of these allocations."""
        requests, nodes = self._counted, self._node_table.nodes
        gains = np.zeros((len(allocs), len(requests)))
        for column, request in enumerate(requests):
            worths: dict[int, dict[DeviceId, float]] = {}
            for index, alloc in enumerate(allocs):
                if alloc and alloc.devices and (node := nodes[alloc.row]):
                    if (worth := worths.get(alloc.row)) is None:
                        worth = worths[alloc.row] = worth_of(request, self._ledger.inventory.on(node.key))
                    results = [each for choice in alloc.devices.claims for each in choice.allocation.results]
                    gains[index, column] = sum([worth.get(each.device, 0.0) for each in results])
        return DeviceColumns(np.array([request.count for request in requests], float), self.free(), gains)

    def free(self) -> Floats:
        """Return `DeviceColumns.free`, which is counted only once it is asked for."""
        self.masks()
        inventory, usage = self._ledger.inventory, self._ledger.usage
        for row in self._uncounted:
            if node := self._node_table.nodes[row]:
                self._free[row] = [count_free(each, inventory.on(node.key), usage) for each in self._counted]
        self._uncounted.clear()
        return self._free

    def specs_on(self, devices: NodeDevices) -> tuple[ClaimSpec, ...] | None:
        """Return the specs and, last, one for the resources that the node lacks. None if no class has one."""
        stated, classes = devices.node.allocatable.nanos, self._ledger.inventory.by_resource
        lacked = [(name, count) for name, count in self._ask.resources if not stated.get(name)]
        if not lacked:
            return self._ask.specs
        if any(name not in classes for name, _ in lacked):
            return None
        requests = ((DeviceRequest(name, classes[name], count=count),) for name, count in lacked)
        return *self._ask.specs, ClaimSpec(tuple(requests))

    def _search_rows(self, rows: Sequence[int]) -> None:
        self._long_searches = 0
        self._uncounted.update(rows)
        for row in rows:
            self._picks.pop(row, None)
            self.errors.pop(row, None)
            self.copies[row] = 0
            node = self._node_table.nodes[row]
            cause = self._search(row, self._ledger.inventory.on(node.key)) if node else None
            self._open(row)
            if cause is not None:
                self._note(row, cause)

    def _search(self, row: int, devices: NodeDevices) -> Cause | None:
        if not (devices.pools or self._ask.specs):
            return None  # the node's allocatable resources decide
        specs, usage = self.specs_on(devices), self._ledger.usage
        if specs is None:
            return _NO_CLASS
        self.reaches_shared = self.reaches_shared or (devices.has_shared and _match_shared(specs, devices))
        if error := selector_error(specs, devices, usage):
            self.errors[row] = error
            return None
        steps = STEPS if self._long_searches < _LONG_SEARCHES else _FEW_STEPS
        try:
            picks = Search(specs, devices, usage, steps=steps).run()
        except SearchTooLongError:
            self._long_searches += 1
            return Cause(Rule.DEVICES_TAKEN, "the search for them was cut short")
        if picks is not None:
            self._picks[row] = picks
            self._rank(row, devices, specs, picks)
            self.copies[row] = _most_copies(specs, devices)
            return None
        if row not in self._lasting or self._lasting[row][0] is not devices:
            cause = lasting_cause(specs, devices, min(steps, _FEW_STEPS * 4))
            if cause and cause.rule is Rule.NO_DEVICE and lasting_cause(self._ask.specs, devices, 0) is None:
                cause = cause._replace(rule=Rule.TOO_FEW_DEVICES)  # an extended resource is merely short
            self._lasting[row] = devices, cause
        return self._lasting[row][1] or passing_cause(specs, devices, usage)

    def _rank(self, row: int, devices: NodeDevices, specs: Sequence[ClaimSpec], picks: list[Pick]) -> None:
        """Rank by the alternatives met, then by the cards opened, or by another vendor's that are free."""
        gpus, passed_over, opened = 0.0, 0, set()
        for _, request, (device, consumed) in picks:
            if device.card and not request.admin_access:
                gpus += float(device.gpus(consumed))
                if device.card not in self._ledger.usage.cards:
                    opened.add(device.card)
        for claim, spec in enumerate(specs):
            for alternatives in spec.requests:
                if len(alternatives) > 1:
                    chosen = {pick.request for pick in picks if pick.claim == claim}
                    passed_over += next(i for i, each in enumerate(alternatives) if each in chosen)
        self.gpus[row], self.most_gpus = gpus, max(gpus, self.most_gpus)
        rank = passed_over * 4096 + len(opened) - gpus // NANO
        if picks and not gpus and devices.has_other_accelerators:
            first = picks[0].request
            if is_accelerator(picks[0].candidate.device.id[0]) and not first.admin_access:
                rank += min(count_free(first, devices, self._ledger.usage), 1023) / 1024
        self.ranks[row] = rank
        self.has_choice |= rank != 0

    def _open(self, row: int) -> None:
        if (cause := self._causes.pop(row, None)) is not None:
            self._counts[cause] -= 1
            self._masks[cause].allowed[row] = True

    def _note(self, row: int, cause: Cause) -> None:
        if cause not in self._masks and len(self._masks) >= _MOST_DETAILS:
            cause = Cause(cause.rule)  # each mask costs every placement some time
        if cause not in self._masks:
            cleared_by = ClearedBy.FREEING_ROOM if cause.rule is Rule.DEVICES_TAKEN else ClearedBy.NOTHING
            allowed = np.ones(self._node_table.size, np.bool_)
            self._masks[cause] = FilterResult(cause.rule, allowed, cause.detail, cleared_by)
        self._causes[row] = cause
        self._counts[cause] = self._counts.get(cause, 0) + 1
        self._masks[cause].allowed[row] = False


def _most_copies(specs: Sequence[ClaimSpec], devices: NodeDevices) -> float:
    """Return an upper bound on how many times the claims fit the node, counting taken devices too.

    This loose bound is enough to show that a node has only one ComputeDomain channel.
    """
    most = np.inf
    for request, *others in (alternatives for spec in specs for alternatives in spec.requests):
        if not (others or request.admin_access or devices.has_parts):
            most = min(
                most, len(devices.matches(request).candidates) // request.count if request.count else 1
            )
    return most


def _match_shared(specs: Sequence[ClaimSpec], devices: NodeDevices) -> bool:
    requests = (request for spec in specs for alternatives in spec.requests for request in alternatives)
    return any(each.device.node is None for r in requests for each in devices.matches(r).candidates)
