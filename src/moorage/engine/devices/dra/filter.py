"""The filter for pods with claims, or with extended resources that a DeviceClass meets.

A row is a node's index in the node table.
"""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from moorage.engine.devices.dra.alternatives import Alternatives
from moorage.engine.devices.dra.charges import Charges
from moorage.engine.devices.dra.claims import ClaimInfo, ClaimLedger
from moorage.engine.devices.dra.columns import DeviceColumns
from moorage.engine.devices.dra.node_fits import Ask, NodeFits
from moorage.engine.devices.dra.results import allocation_of
from moorage.engine.devices.dra.search import Pick, Search, SearchTooLongError
from moorage.engine.state.lru import LruCache
from moorage.engine.state.node_table import GPU_COLUMN, ClearedBy, FilterResult, Floats, Mask, NodeTable
from moorage.engine.state.protocols import Filter
from moorage.engine.state.records import Allocation, PodInfo
from moorage.engine.state.shapes import Charge, Shape
from moorage.model.dra import MOST_CONSUMERS, ClaimChoice, ClaimSpec, DeviceId
from moorage.model.gpus import GPU
from moorage.model.reasons import Rule
from moorage.model.requirements import NodeRequirements, PodRequirements
from moorage.model.selectors import NodeTerm
from moorage.resources import NANO

_ASKS_CACHED = 256
_EXTENDED = ClaimSpec()


class DeviceFilter(Filter):
    def __init__(
        self,
        ledger: ClaimLedger,
        node_table: NodeTable,
        allowed: Callable[[NodeRequirements], Mask],
        matching: Callable[[Iterable[NodeTerm]], Mask],
        allocations_on: Callable[[int], list[Allocation]],
    ) -> None:
        self._ledger = ledger
        self._node_table = node_table
        self._allowed = allowed
        self._matching = matching
        self._allocations_on = allocations_on
        self.charges = Charges(ledger, node_table)
        self.alternatives = Alternatives(ledger.inventory)
        self._fits: LruCache[Ask, NodeFits] = LruCache(
            lambda a: NodeFits(a, ledger, node_table), _ASKS_CACHED
        )
        self._asks = lru_cache(maxsize=_ASKS_CACHED)(self._ask_of)

    def claimed_gpus(self, requirements: PodRequirements) -> int:
        """Called for each new shape. Returns how many whole cards to add to its request."""
        self._ledger.inventory.note_asked(requirements.request.nanos)
        return self.charges.whole_cards(requirements) if requirements.claims else 0

    def resources_changed(self) -> None:
        """Call when devices add an extended resource to their first node, or to none any more."""
        self._asks.cache_clear()
        self.chain.clear()

    def applies_to(self, shape: Shape) -> bool:
        return bool(shape.requirements.claims or (self._ledger.inventory.offered and self._extended(shape)))

    def key(self, pod: PodInfo, filtered: bool) -> Hashable:
        specs, claims = pod.shape.requirements.claims, self._ledger.claims
        named = zip(pod.task.claims, specs, strict=True)
        return tuple([key for key, spec in named if spec.shared or (key and claims[key].allocation)]) or None

    def charge(self, pod: PodInfo, row: int | None, charge: Charge) -> Charge:
        return self.charges.demand(pod, charge) if row is None else charge

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        fits, allocated = self._fits_of(pod)
        masks = fits.masks()
        if fits.reaches_shared:  # a pod on another node may hold the device
            masks = [_cleared_by_blockers(m) if m.rule is Rule.DEVICES_TAKEN else m for m in masks]
        for key, claim in allocated.items():
            masks += self._masks_of_allocated(pod, key, claim)
        if fits.errors:
            allowed = self._allowed(pod.shape.requirements.node)
            if error := min((text for row, text in fits.errors.items() if allowed[row]), default=None):
                return [FilterResult(Rule.SELECTOR_FAILED, self._node_table.mask_of(()), error)]
        return masks

    def assign(self, alloc: Allocation) -> Allocation | None:
        return self._assign(alloc, ())

    def assign_around(self, alloc: Allocation, planned: Iterable[Allocation]) -> Allocation | None:
        """Choose the pod's devices again, where possible leaving those of the planned pods available."""
        results = (each for other in planned for _, c in _choices(other) for each in c.allocation.results)
        return self._assign(alloc, self._ledger.inventory.overlapping({each.device for each in results}))

    def _assign(self, alloc: Allocation, avoided: Container[DeviceId]) -> Allocation | None:
        pod, row, ledger = alloc.pod, alloc.row, self._ledger
        fits, allocated = self._fits_of(pod)
        node = self._node_table.nodes[row]
        assert node is not None
        devices, picks = ledger.inventory.on(node.key), fits.picks_on(row)
        specs = fits.specs_on(devices) if devices.pools or pod.task.claims else ()
        if specs is None or (specs and picks is None):
            return None
        if devices.has_cards and devices.node.allocatable.nanos.get(GPU) and self._exceeds_plugin(alloc):
            return None
        if not (specs or allocated):
            return alloc
        if picks and (avoided or ledger.lingering or devices.has_parts):
            picks = self._search(specs, row, avoided or ledger.unready_devices())
            if picks is None:
                return None
        choices, position = [], 0
        for key, spec in zip(pod.task.claims, pod.shape.requirements.claims, strict=True):
            if (claim := allocated.get(key)) and claim.allocation:
                is_new = not (claim.stored and claim.stored.allocation == claim.allocation)
                choices.append(ClaimChoice(key, spec, claim.allocation, is_new))
            else:
                choices.append(ClaimChoice(key, spec, allocation_of(picks or (), position, node.key)))
                position += 1
        if position < len(specs):
            allocation = allocation_of(picks or (), position, node.key)
            choices.append(ClaimChoice("", specs[-1], allocation, extended=True))
        return self.charges.with_devices(alloc, self.chain.charge(pod, row), choices)

    def restore(self, alloc: Allocation, earlier: Allocation | None) -> Allocation:
        """Return the allocation with the devices in its claims' status, or else those of `earlier`."""
        task, claims = alloc.pod.task, self._ledger.claims
        before = earlier.devices.claims if earlier and earlier.devices and earlier.row == alloc.row else ()
        planned = [choice for choice in before if not choice.extended]
        entries = list(zip(task.claims, alloc.pod.shape.requirements.claims, strict=True))
        choices = []
        for position, (key, spec) in enumerate(entries):
            stored = claims[key].stored if key else None
            if stored and stored.allocation and (task.node or claims[key].is_pinned):
                choices.append(ClaimChoice(key, spec, stored.allocation, is_new=False))
            elif len(planned) == len(entries):
                choices.append(replace(planned[position], claim=key, spec=spec))
        stored = claims[task.extended_claim].stored if task.extended_claim else None
        if stored and stored.allocation:
            choices.append(ClaimChoice(stored.key, _EXTENDED, stored.allocation, is_new=False, extended=True))
        else:
            choices += (replace(choice, claim="") for choice in before if choice.extended)
        bare = replace(alloc, devices=None)
        return self.charges.with_devices(bare, alloc.charge, choices) if choices else bare

    def has_preferences(self, pod: PodInfo) -> bool:
        """True if the pod's devices differ between nodes in ways that its shape does not show."""
        if not self.applies_to(pod.shape):
            return False
        fits = self._fits_of(pod)[0]
        return fits.has_choice or fits.most_gpus > pod.shape.request.nanos.get(GPU, 0)

    def preferred(self, pod: PodInfo, candidates: Mask) -> Mask:
        """Return the candidates that meet the first alternatives, open fewest cards, have fewest free."""
        fits = self._fits_of(pod)[0]
        unseen = fits.gpus > pod.shape.request.nanos.get(GPU, 0)
        free = np.minimum(self._node_table.free[:, GPU_COLUMN], 1023) / 1024
        ranks = np.where(candidates, fits.ranks + free * unseen, np.inf)
        best: Mask = candidates & (ranks == ranks.min())
        return best

    def suitable(self, shape: Shape) -> Mask:
        """Return the rows that have devices for the shape, whether or not those are free."""
        rows = self._node_table.present
        for mask in self._fits[self._asks(shape)].masks() if self.applies_to(shape) else ():
            if mask.cleared_by is ClearedBy.NOTHING:
                rows = rows & mask.allowed
        return rows

    def cheaper_rows(self, alloc: Allocation) -> Mask:
        """Return the rows where the pod's devices cost its queue less than in this allocation."""
        fits = self._fits[self._ask(alloc.pod.shape)]
        fits.masks()
        cheaper: Mask = fits.gpus < float(dict(alloc.charge).get(GPU, 0)) * (1 - 1e-9)
        return cheaper

    def reaches_shared(self, pod: PodInfo) -> bool:
        """True if the pod may get a device that pods on other nodes can take too."""
        if not self.applies_to(pod.shape):
            return False
        fits = self._fits_of(pod)[0]
        fits.masks()
        return fits.reaches_shared

    def is_local(self, pod: PodInfo) -> bool:
        """True if only the pods on its own node can affect the pod's devices."""
        return not (self.reaches_shared(pod) or any(spec.shared for spec in pod.shape.requirements.claims))

    def columns(self, pods: Sequence[PodInfo], allocs: Sequence[Allocation | None]) -> DeviceColumns | None:
        """Return the columns for pods of one shape, unless they share claims or have some allocated."""
        specs = pods[0].shape.requirements.claims
        if not specs or any(self._fits_of(pod)[1] for pod in pods):
            return None
        is_shared = any(len(self._ledger.claims[key].pods) > 1 for key in pods[0].task.claims if key)
        return None if is_shared else self._fits_of(pods[0])[0].columns(allocs)

    def free_devices(self, shape: Shape) -> Floats:
        """Return `DeviceColumns.free` as it is now."""
        return self._fits[self._ask(shape)].free()

    def most_pods(self, pods: Sequence[PodInfo]) -> Floats:
        """Return, by row, an upper bound on how many of these pods of one shape can get devices."""
        fits, allocated = self._fits_of(pods[0])
        if allocated or any(self._fits_of(pod)[1] for pod in pods):
            return np.full(self._node_table.size, np.inf)
        fits.masks()
        if any(spec.shared for spec in pods[0].shape.requirements.claims):
            return np.where(fits.copies > 0, np.inf, 0)
        return fits.copies

    def sharing(self, pod: PodInfo, pods: Iterable[PodInfo]) -> list[PodInfo]:
        """Return those of the pods that use one of this pod's claims which has no allocation yet."""
        claims = self._ledger.claims
        keys = {key for key in pod.task.claims if key in claims and claims[key].allocation is None}
        return [other for other in pods if not keys.isdisjoint(other.task.claims)]

    def would_fit(self, wanted: Sequence[Allocation], others: Iterable[Allocation]) -> bool:
        """True if the planned pods, all on one node, would get devices were `others` the only pods there."""
        if not any(alloc.devices for alloc in wanted):
            return True
        row, claims = wanted[0].row, self._ledger.claims
        others = [alloc for alloc in others if alloc.devices]
        kept = {key: choice for alloc in others for key, choice in _choices(alloc)}
        present = {key: choice for alloc in self._allocations_on(row) for key, choice in _choices(alloc)}
        asked = {
            key: c.spec for alloc in wanted for key, c in _choices(alloc) if c.is_new and key not in kept
        }
        staying = (key for key in present if key in claims and claims[key].is_pinned)
        kept |= {key: present[key] for key in staying}
        with self._supposing(present.values(), -1), self._supposing(kept.values(), 1):
            return self._search(list(asked.values()), row, ()) is not None

    @contextmanager
    def _supposing(self, choices: Iterable[ClaimChoice], sign: int) -> Iterator[None]:
        results = [result for choice in choices for result in choice.allocation.results]
        self._ledger.usage.take_all(results, sign)
        try:
            yield
        finally:
            self._ledger.usage.take_all(results, -sign)

    def _search(
        self, specs: Sequence[ClaimSpec], row: int, avoided: Container[DeviceId]
    ) -> list[Pick] | None:
        node, ledger = self._node_table.nodes[row], self._ledger
        if node is None:
            return None
        for thorough in (True, False):  # the other order is the one that `masks` tried
            with suppress(SearchTooLongError):
                devices = ledger.inventory.on(node.key)
                return Search(specs, devices, ledger.usage, avoided=avoided if thorough else None).run()
        return None

    def _fits_of(self, pod: PodInfo) -> tuple[NodeFits, dict[str, ClaimInfo]]:
        """Return the search results for what the pod has yet to be allocated, and its allocated claims."""
        ask, claims, keys = self._ask(pod.shape), self._ledger.claims, pod.task.claims
        allocated = {key: claims[key] for key in keys if key in claims and claims[key].allocation}
        if allocated:
            left = tuple(spec for key, spec in zip(keys, ask.specs, strict=True) if key not in allocated)
            ask = Ask(left, ask.resources)
        return self._fits[ask], allocated

    def _ask(self, shape: Shape) -> Ask:
        ask = self._asks(shape)
        if self.alternatives.skips:
            return Ask(tuple(map(self.alternatives.reordered, ask.specs)), ask.resources)
        return ask

    def _ask_of(self, shape: Shape) -> Ask:
        """Return what the shape asks of the search, as a cache key.

        The claims' configuration is left out. It does not affect the search, and differs by ComputeDomain.
        """
        specs = tuple(ClaimSpec(spec.requests, spec.constraints) for spec in shape.requirements.claims)
        return Ask(specs, self._extended(shape))

    def _extended(self, shape: Shape) -> tuple[tuple[str, int], ...]:
        offered, asked = self._ledger.inventory.offered, shape.requirements.request.nanos
        return tuple((n, -(-asked[n] // NANO)) for n in sorted(asked) if n in offered and n in shape.request)

    def _masks_of_allocated(self, pod: PodInfo, key: str, claim: ClaimInfo) -> Iterator[FilterResult]:
        assert claim.allocation
        name, reserved = key.partition("/")[2], claim.stored.reserved_for if claim.stored else ()
        if claim.allocation.nodes is not None:
            cleared_by = ClearedBy.NOTHING if claim.is_pinned else ClearedBy.TIME
            yield FilterResult(Rule.CLAIM_ELSEWHERE, self._matching(claim.allocation.nodes), name, cleared_by)
        is_planned = not (claim.stored and claim.stored.allocation == claim.allocation)
        if is_planned and any(map(self._ledger.usage.is_overcommitted, claim.allocation.results)):
            # A nominated pod shares the claim, and its victims still have the devices.
            yield FilterResult(
                Rule.DEVICES_TAKEN, self._node_table.mask_of(()), f"claim {name}", ClearedBy.TIME
            )
        if len(reserved) + len(claim.users) >= MOST_CONSUMERS:
            others = {*reserved, *(user.task.key for user in claim.users)} - {pod.task.key}
            if len(others) >= MOST_CONSUMERS:
                detail = f"claim {name} has {MOST_CONSUMERS} consumers"
                yield FilterResult(Rule.DEVICES_TAKEN, self._node_table.mask_of(()), detail, ClearedBy.TIME)

    def _exceeds_plugin(self, alloc: Allocation) -> bool:
        """On a node with GPUs from a device plugin and from DRA, true if the plugin's own are too few."""
        stated = self._ledger.inventory.on(self._node_table.names[alloc.row]).node.allocatable.nanos[GPU]
        shapes = (each.pod.shape for each in (alloc, *self._allocations_on(alloc.row)))
        asks = [shape.requirements.request.nanos.get(GPU, 0) for shape in shapes]
        return self._ledger.counts_gpus and asks[0] > 0 and sum(asks) > stated


def _choices(alloc: Allocation) -> Iterator[tuple[Hashable, ClaimChoice]]:
    """Yield the allocation's claims, each under a key that is the same for all pods that share it."""
    for position, choice in enumerate(alloc.devices.claims if alloc.devices else ()):
        yield choice.claim or (alloc.pod, position), choice


def _cleared_by_blockers(mask: FilterResult) -> FilterResult:
    return mask._replace(cleared_by=ClearedBy.EVICTING_BLOCKERS)
