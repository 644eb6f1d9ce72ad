"""Callbacks through which the driver notifies its parts and the metrics."""

from collections.abc import Sequence

from moorage.model.bill import Amounts
from moorage.model.decisions import Decision, Evict, Placement, Start
from moorage.model.events import Event
from moorage.model.statuses import Status
from moorage.model.tasks import Task
from moorage.objects.writes.events import EventSpec


class Observer:
    """Override the callbacks that you need, and append to `Driver.observers`. No callback may block."""

    def events_applied(self, events: Sequence[Event]) -> None:
        """The engine has applied these events. Also called on a standby."""

    def stepped(self, decisions: Sequence[Decision], seconds: float) -> None:
        """The engine ran one step, which took `seconds`."""

    def statuses_changed(self, statuses: Sequence[Status]) -> None: ...

    def bound(self, placement: Placement) -> None: ...

    def gang_bound(self, start: Start) -> None:
        """Every pod of a `Start` that has several is bound."""

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None: ...

    def bind_refused(self, task: Task, node: str, cause: str) -> None:
        """A policy refuses the pod's bind for a new cause, so its job evicts nobody."""

    def evicted(self, decision: Evict) -> None: ...

    def evicted_to_repair(self, event_spec: EventSpec) -> None:
        """The driver, not the engine, evicted a pod: for a late bind, a partial gang or a lost card."""

    def not_evicted(self, task: Task) -> None: ...

    def billed(self, added: Amounts) -> None:
        """This process has added so much to the stored bill."""
