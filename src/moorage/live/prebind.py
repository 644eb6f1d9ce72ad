"""Work that must finish before any pod of a gang is bound, like kube-scheduler's PreBind."""

from collections.abc import Collection, Mapping, Sequence

from moorage.model.decisions import Placement, Start


class PreBindError(Exception):
    """A PreBind step failed. `at_fault` has the keys of the pods that should try another node."""

    def __init__(self, message: str, at_fault: Collection[str] = ()) -> None:
        super().__init__(message)
        self.at_fault = at_fault


class PreBind:
    """One PreBind step. The steps of one `Start` run in order, while other gangs go on binding."""

    def is_needed(self, start: Start) -> bool:
        """True if this step applies to `start`. If not, no other method is called for it."""
        raise NotImplementedError

    async def prepare(self, start: Start) -> None:
        """Do the work, or raise PreBindError or KubeError. Cancelled if a pod or its node goes away."""

    def binds_alone(self, placement: Placement) -> bool:
        """True if the pod must reach its node by itself. Such pods are bound in turn on each node."""
        return False

    async def wait_for_turn(self, placement: Placement) -> None:
        """Called for such a pod once the cache shows those before it as bound. Raises as `prepare` does."""

    def annotations(self, placement: Placement) -> Mapping[str, str]:
        """Return annotations for the pod's Binding. Called in the order in which binds are sent."""
        return {}

    async def roll_back(self, unbound: Sequence[Placement]) -> None:
        """Undo whatever `prepare` did for pods that will not be bound. The engine still has them assumed."""
