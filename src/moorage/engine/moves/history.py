"""The moves of the last hour: how many more are allowed, and which jobs must not be moved again."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from moorage.engine.cache.cluster import Cluster
from moorage.engine.state.changes import Changes
from moorage.engine.state.protocols import Ledger
from moorage.model.moves import MOVE_WINDOW, Move, RecentMoves
from moorage.model.tasks import Task

_CLOCK_SKEW = 10.0  # seconds by which the API server may date a replacement before its move


def may_replace(task: Task, move: Move) -> bool:
    """True if the moved pod's controller has made this pod since the move."""
    is_new = task.created >= move.at - _CLOCK_SKEW and not task.from_manifest
    return is_new and task.controller == move.controller and task.uid != move.uid


def have_retries(tasks: Iterable[Task], spent: Mapping[str, int]) -> bool:
    """True if no Job would fail for losing these pods, beyond those that `spent` has by controller."""
    lost = Counter[str]()
    for task in tasks:
        if task.retries is not None:
            lost[task.controller] += 1
            if lost[task.controller] + spent.get(task.controller, 0) > task.retries:
                return False
    return True


class MoveHistory(Ledger):
    """The stored record, and this engine's own moves, which the record shows only after a while."""

    watches = (RecentMoves,)

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._stored: dict[tuple[str, str], Move] = {}  # by the pod's key and UID
        self._own: dict[tuple[str, str], Move] = {}
        self.inherited: list[Move] = []  # made by another engine; whoever keeps their room empties this

    def put(self, kind: type, key: str, obj: RecentMoves | None, changes: Changes) -> None:
        stored = {(move.pod, move.uid): move for move in obj.moves} if obj else {}
        unknown = stored.keys() - self._stored.keys() - self._own.keys()
        unknown |= {(move.pod, move.uid) for move in self.inherited}
        self.inherited = [move for key, move in stored.items() if key in unknown]
        changes.victims |= bool(self._stored.keys() - stored.keys())
        self._stored = stored

    def add(self, move: Move) -> None:
        since = self._cluster.now - MOVE_WINDOW
        self._own = {key: each for key, each in self._own.items() if each.at > since}
        self._own[move.pod, move.uid] = move

    def take_back(self, pod: str, uid: str) -> None:
        """Forget a move whose pod has stayed."""
        self._own.pop((pod, uid), None)

    def count(self) -> int:
        return len(self._recent())

    def left(self) -> int:
        """Return how many pods may be moved now."""
        return max(self._cluster.settings.max_moves_per_hour - self.count(), 0)

    def by_controller(self) -> Counter[str]:
        """Count the hour's moves. A Job's status may not show them among its failures yet."""
        return Counter(move.controller for move in self._recent())

    def next_expiry(self) -> float:
        return min((move.at + MOVE_WINDOW for move in self._recent()), default=math.inf)

    def moved_lately(self) -> Callable[[Task], bool]:
        """Return a test for whether a pod is of a gang that was moved, or may stand for a pod that was."""
        moves = sorted(self._recent(), key=lambda move: move.at, reverse=True)
        groups = {move.group for move in moves if move.group}
        earliest = {move.controller: move for move in moves}

        def test(task: Task) -> bool:
            move = earliest.get(task.controller)
            return task.group in groups or (move is not None and may_replace(task, move))

        return test

    def _recent(self) -> list[Move]:
        since = self._cluster.now - MOVE_WINDOW
        return [move for move in (self._stored | self._own).values() if move.at > since]
