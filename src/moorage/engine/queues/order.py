"""Picks the queue whose job is tried next, like Volcano's QueueOrderFn. Called by `SchedulingQueue`."""

from collections.abc import Iterable

from moorage.engine.queues.fair_share import QueueRank, rank_of
from moorage.engine.queues.tree import QueueTree
from moorage.engine.state.records import QueueInfo


class QueueOrder:
    """Compares leaf queues by the ranks of their ancestors, at the level where their paths diverge."""

    def __init__(self, queues: QueueTree) -> None:
        self._queues = queues
        self._revision = -1, -1
        self._ranks: dict[QueueInfo, QueueRank] = {}

    def first(self, leaves: Iterable[QueueInfo]) -> QueueInfo:
        if self._revision != (revision := (self._queues.order_revision, self._queues.held_revision)):
            self._revision = revision
            self._queues.share(self._queues.root)
            self._ranks.clear()
        candidates, depth = list(leaves), 1
        while len(candidates) > 1:
            depth += 1
            branches = [leaf.path[-min(depth, len(leaf.path))] for leaf in candidates]
            best = min(set(branches), key=self._rank)
            candidates = [leaf for leaf, branch in zip(candidates, branches, strict=True) if branch is best]
            if best in candidates:
                return best
        return candidates[0]

    def changed(self, queue: QueueInfo) -> None:
        """Drop the cached ranks on the queue's path. Call it when the queue's usage has changed."""
        if self._ranks:
            for level in queue.path:
                self._ranks.pop(level, None)

    def _rank(self, queue: QueueInfo) -> QueueRank:
        found = self._ranks.get(queue)
        if found is None:
            found = self._ranks[queue] = rank_of(queue, self._queues.pool)
        return found
