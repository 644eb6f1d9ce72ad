"""A shape is a pod's requirements, interned: equal pods share one, and so share cached masks and scores."""

from collections.abc import Callable, Set
from fractions import Fraction
from typing import TypeVar

from moorage.engine.state.node_table import Ints, NodeTable, in_units
from moorage.model.dra import ClaimSpec
from moorage.model.gpus import AMD_GPU, GPU
from moorage.model.requirements import PodRequirements
from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, MEMORY

Amount = int | Fraction  # in units of 1e-9; a share of a card's memory need not be a whole number of them
Charge = tuple[tuple[str, Amount], ...]  # what a pod counts against its queue, by resource
V = TypeVar("V")

_UNUSED_KEPT = 256


class Shape:
    """Compared by identity: `Shapes` keeps one for each value of `requirements`."""

    __slots__ = (
        "_ask",
        "_nodes",
        "amounts",
        "charge",
        "claimed_gpus",
        "request",
        "requirements",
        "share",
        "size",
        "users",
    )

    def __init__(
        self,
        requirements: PodRequirements,
        node_table: NodeTable,
        ignored: frozenset[str],
        claimed_gpus: int = 0,
    ) -> None:
        self.requirements = requirements
        self.share = requirements.share
        self.claimed_gpus = 0 if GPU in ignored else claimed_gpus  # the whole cards that its claims take
        request = requirements.request
        if claimed_gpus:
            request += Resources.from_nanos({GPU: claimed_gpus * NANO})
        self.request = request.without(ignored) if ignored else request
        self.amounts = in_units(self.request)
        self.charge: Charge = tuple(item for item in self.request.nanos.items() if item[1] > 0)
        self.size = self._size()
        self.users = 0
        self._nodes = node_table
        self._ask = node_table.vector(self.amounts)

    @property
    def ask(self) -> Ints:
        """The request as a vector in the node table's columns, without any GPU share."""
        if len(self._ask) != len(self._nodes.index):
            self._ask = self._nodes.vector(self.amounts)
        return self._ask

    def _size(self) -> tuple[Amount, ...]:
        """Return a sort key that is larger for harder pods: by GPUs, other devices, CPU and memory."""
        nanos = self.request.nanos
        gpus: Amount = nanos.get(GPU, 0) + nanos.get(AMD_GPU, 0)
        card_memory: Amount = 0
        if share := self.share:
            gpus += (share.fraction or 0) * share.devices * NANO
            card_memory = (share.memory or 0) * share.devices
        devices = sum(amount for name, amount in nanos.items() if "/" in name)
        return gpus, card_memory, devices, nanos.get(CPU, 0), nanos.get(MEMORY, 0)


class ShapeCache(dict[Shape, V]):
    """Finds a value for each shape when first asked. Whenever it has doubled, it drops the unused shapes."""

    def __init__(self, find: Callable[[Shape], V]) -> None:
        self._find = find
        self._prune_at = _UNUSED_KEPT

    def __missing__(self, shape: Shape) -> V:
        if len(self) >= self._prune_at:
            for unused in [each for each in self if not each.users]:
                del self[unused]
            self._prune_at = 2 * len(self) + _UNUSED_KEPT
        found = self[shape] = self._find(shape)
        return found


class Shapes:
    """Interns the shapes of the pods now present, with a reference count for each."""

    def __init__(
        self, node_table: NodeTable, ignored: frozenset[str], claimed_gpus: Callable[[PodRequirements], int]
    ) -> None:
        self._claimed_gpus = claimed_gpus
        self._nodes = node_table
        self._ignored = ignored
        self._shapes: dict[PodRequirements, Shape] = {}

    def acquire(self, requirements: PodRequirements) -> Shape:
        shape = self._shapes.get(requirements)
        if shape is None:
            shape = Shape(requirements, self._nodes, self._ignored, self._claimed_gpus(requirements))
            self._shapes[requirements] = shape
        shape.users += 1
        return shape

    def release(self, shape: Shape) -> None:
        shape.users -= 1
        if not shape.users and self._shapes.get(shape.requirements) is shape:
            del self._shapes[shape.requirements]

    def claims(self) -> set[ClaimSpec]:
        return {spec for requirements in self._shapes for spec in requirements.claims}

    def drop(self, claims: Set[ClaimSpec]) -> set[Shape]:
        """Forget and return the shapes that have one of these claims, so that they are made anew."""
        outdated = {shape for key, shape in self._shapes.items() if not claims.isdisjoint(key.claims)}
        for shape in outdated:
            del self._shapes[shape.requirements]
        return outdated

    def ignore(self, resources: frozenset[str]) -> None:
        """Shapes acquired from now on leave these resources out."""
        self._ignored = resources
        self._shapes.clear()
