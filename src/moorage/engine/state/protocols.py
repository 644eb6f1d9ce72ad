"""The two ways to add a kind of device or a placement rule. Subclass one, and override only what you need."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

from moorage.engine.state.changes import Changes
from moorage.engine.state.node_table import FilterResult, Mask
from moorage.engine.state.records import Allocation, PodInfo
from moorage.engine.state.shapes import Charge, Shape, ShapeCache
from moorage.model.reasons import ObjectWarning, Rule
from moorage.model.settings import Settings

T = TypeVar("T")


class Ledger:
    """State that is kept up to date from objects, nodes and allocations."""

    watches: ClassVar[tuple[type, ...]] = ()  # the model objects that are routed to `put`

    def put(self, kind: type, key: str, obj: Any, changes: Changes) -> None:
        """Store an object, or delete it if `obj` is None. Note in `changes` which waiting jobs to retry."""

    def node_changed(self, row: int) -> None:
        """Called after the node in this row of the node table was added, updated or deleted."""

    def apply(self, alloc: Allocation, sign: int) -> None:
        """Add (+1) or remove (-1) an allocation. The two must undo each other exactly: trials rely on it."""

    def pod_ended(self, alloc: Allocation, now: float) -> None:
        """Called once a bound pod has finished or is deleted. A trial never causes this call."""

    def configure(self, settings: Settings) -> None:
        """Called when the settings have changed."""

    def warnings(self) -> Sequence[ObjectWarning]:
        return ()

    def validate(self, allocs: Sequence[Allocation]) -> None:
        """Raise AssertionError if the state differs from a recount of these allocations."""


class Filter:
    """A placement rule. As in kube-scheduler, but called once for a pod and all nodes, not for each node."""

    masks_for: ClassVar[Rule | None] = None  # `masks` is skipped while this rule, its only one, is waived
    assigns_for: ClassVar[Rule | None] = None  # `assign` is skipped while this rule is waived

    chain: "FilterChain"  # set when the filter is registered

    def applies_to(self, shape: Shape) -> bool:
        """False skips the filter for pods of this shape, as PreFilter's Skip does in kube-scheduler.

        The answer is cached. Call `self.chain.clear()` when it may have changed.
        """
        return True

    def key(self, pod: PodInfo, filtered: bool) -> Hashable:
        """Return what the filter reads of `pod.task` beyond the shape, or None.

        Waiting pods with equal keys are tried as one. `filtered` says that other pods ruled out some node.
        """
        return None

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        """Return the nodes that each of the filter's rules allows. Leave out rules that do not apply."""
        return ()

    def last_choices(self, pod: PodInfo) -> Mask | None:
        """Return the nodes that the pod takes only if no other is as good before the packing policy."""
        return None

    def charge(self, pod: PodInfo, row: int | None, charge: Charge) -> Charge:
        """Return `charge` plus what the queue pays for the pod on this node (with no row, at least)."""
        return charge

    def assign(self, alloc: Allocation) -> Allocation | None:
        """Return the allocation with its cards, zones or volumes chosen, or None to reject the node."""
        return alloc


class ShapeFilters(Struct):
    """The filters that apply to one shape, by the methods they override: every pod pays for each call."""

    keying: list[Filter]
    masking: list[Filter]
    preferring: list[Filter]
    charging: list[Filter]
    assigning: list[Filter]


class FilterChain(ShapeCache[ShapeFilters]):
    """All filters in order, and as a dict a cache of those that apply to each shape."""

    def __init__(self, filters: Sequence[Filter]) -> None:
        super().__init__(self._applying_to)
        self._by_method = [
            overriding(filters, Filter, name) for name in ("key", "masks", "last_choices", "charge", "assign")
        ]
        self._filters = filters
        self._subsets: dict[tuple[Filter, ...], ShapeFilters] = {}
        for each in filters:
            each.chain = self

    def _applying_to(self, shape: Shape) -> ShapeFilters:
        subset = tuple([each for each in self._filters if each.applies_to(shape)])
        if subset not in self._subsets:
            self._subsets[subset] = ShapeFilters(
                *([f for f in some if f in subset] for some in self._by_method)
            )
        return self._subsets[subset]

    def charge(self, pod: PodInfo, row: int | None) -> Charge:
        charge = pod.shape.charge
        for each in self[pod.shape].charging:
            charge = each.charge(pod, row, charge)
        return charge


def overriding(plugins: Sequence[T], base: type, method: str) -> list[T]:
    return [each for each in plugins if getattr(type(each), method) is not getattr(base, method)]


def store(objects: dict[str, Any], key: str, obj: object) -> None:
    """Do to a dict what `Ledger.put` asks."""
    if obj is None:
        objects.pop(key, None)
    else:
        objects[key] = obj
