"""The eviction policy of moves: any queue's pods may go, if all of them fit elsewhere.

A pod that was started in this step only has its Start withdrawn. That needs no controller, and is no move.
"""

from collections.abc import Sequence

import numpy as np

from moorage.engine.cache.allocation_table import AllocationTable
from moorage.engine.eviction.policies.base import EvictionPolicy, Preemptor
from moorage.engine.eviction.removed_pods import RemovedPods
from moorage.engine.moves.destinations import find_destinations, names_a_claim
from moorage.engine.moves.history import MoveHistory, have_retries
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import BOUND, RESERVED, Allocation
from moorage.engine.state.shapes import Shape
from moorage.model.reasons import EvictionReason


class MovePods(EvictionPolicy):
    reason = EvictionReason.MOVED

    def __init__(self, preemptor: Preemptor, most: int, history: MoveHistory) -> None:
        super().__init__(preemptor)
        self.most_victims = most
        self._moved_lately, self._spent = history.moved_lately(), history.by_controller()
        self._with_room: dict[Shape, list[int]] = {}

    def candidates(self, table: AllocationTable) -> Mask | None:
        preemptor, facts = self.preemptor, table.facts
        if preemptor.violations:
            return None
        found: Mask = preemptor.unclaimed & facts["preemptible"] & (facts["status"] != RESERVED.value)
        found &= facts["priority"] <= preemptor.job.priority
        slots = np.flatnonzero(found)
        found[slots] = [self._may_move(table.allocations[slot]) for slot in slots.tolist()]
        return found if found.any() else None

    def may_accept(self, victims: Sequence[Allocation]) -> bool:
        moved = [alloc.pod.task for alloc in victims if alloc.status is BOUND]
        return len(moved) <= self.most_victims and have_retries(moved, self._spent)

    def accepts(self, victims: Sequence[Allocation], removed: RemovedPods) -> bool:
        return self.may_accept(removed.victims())

    def accepts_placement(
        self, victims: Sequence[Allocation], removed: RemovedPods, placed: Sequence[Allocation]
    ) -> bool:
        """True if every victim's replacement would fit at once.

        The room of terminating pods does not count, since a replacement must not have to wait for them.
        """
        with self.preemptor.cluster.trial():
            removed.restore(removed.terminating())
            pods = (alloc.pod for alloc in removed.victims())
            return find_destinations(self.preemptor.gangs, pods) is not None

    def _may_move(self, alloc: Allocation | None) -> bool:
        """Rule out at once a pod that plainly has nowhere to go, since trials cost far more.

        A gang's pod may stay on its node, and one with cards, zones or devices may change those alone.
        """
        assert alloc
        pod = alloc.pod
        is_replaced = pod.task.controller and have_retries([pod.task], self._spent)
        if (alloc.status is BOUND and not is_replaced) or self._moved_lately(pod.task):
            return False
        if pod.job.is_gang or alloc.cards or alloc.zones or alloc.devices:
            return not names_a_claim(pod)
        if (rows := self._with_room.get(pod.shape)) is None:
            room = self.preemptor.cluster.packer.room(pod.shape)
            rows = self._with_room[pod.shape] = np.flatnonzero(room)[:2].tolist()
        return bool(rows) and rows != [alloc.row]
