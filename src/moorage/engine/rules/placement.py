"""All of kube-scheduler's rules behind one door."""

from collections.abc import Iterable, Sequence

from moorage.engine.columns import Bar, Columns, Mask
from moorage.engine.jobs import Seat
from moorage.engine.rules.nodes import NodeRules
from moorage.model.nodes import Namespace
from moorage.model.storage import Storage, VolumeChoice
from moorage.model.tasks import Task


class Rules:
    def __init__(self, columns: Columns) -> None:
        self.nodes = NodeRules(columns)

    def node_changed(self, row: int) -> None:
        self.nodes.node_changed(row)

    def put(self, obj: Namespace | Storage) -> None: ...

    def drop(self, kind: type, key: str) -> None: ...

    def add(self, seat: Seat) -> None: ...

    def remove(self, seat: Seat) -> None: ...

    def bars(self, task: Task) -> Sequence[Bar]:
        return ()

    def has_preferences(self, task: Task) -> bool:
        return False

    def preferred(self, task: Task, candidates: Mask) -> Mask:
        return candidates

    def volumes_for(self, task: Task, row: int) -> tuple[VolumeChoice, ...]:
        return ()

    def validate(self, seats: Iterable[Seat]) -> None: ...
