"""How the parts of the driver, and metrics, hear of what happens."""

from collections.abc import Sequence

from moorage.model.decisions import Decision, Evict, Placement, Start
from moorage.model.statuses import Status
from moorage.model.tasks import Task


class Observer:
    """Override what you need, and add it to the driver's `observers`. No method may wait."""

    def stepped(self, decisions: Sequence[Decision], seconds: float) -> None:
        """The engine ran for a slice."""

    def statuses_changed(self, statuses: Sequence[Status]) -> None: ...

    def bound(self, placement: Placement) -> None: ...

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None: ...

    def evicted(self, decision: Evict) -> None: ...

    def not_evicted(self, decision: Evict, cause: str) -> None: ...

    def released(self, task: Task) -> None:
        """A member of a gang that could not be completed was evicted."""

    def undone(self, task: Task) -> None:
        """A pod was evicted because an earlier leader's bind put it on room that was taken."""
