"""The room that comes free with no eviction."""

import numpy as np

from moorage.engine.cluster import Cluster
from moorage.engine.columns import Floats, Mask
from moorage.engine.eviction.arithmetic import shortfall
from moorage.engine.jobs import Member, Seat, Tenancy


class Leaving:
    """The leaving pods that are counted on, for one revision of the seat table."""

    def __init__(self, cluster: Cluster, members: set[Member]) -> None:
        self._cluster = cluster
        self._table = table = cluster.table()
        seats = (member.seat for member in members if member.seat and member.seat.tenancy is Tenancy.LEAVING)
        self.seats = sorted(seats, key=lambda seat: seat.member.task.key)
        self.by_row: dict[int, list[Seat]] = {}
        for seat in self.seats:
            self.by_row.setdefault(seat.row, []).append(seat)
        self.rows: Mask = cluster.columns.mask_of(self.by_row)
        self.free: Floats = table.free.copy()  # once they are gone
        slots = [table.slot_of(seat.member) for seat in self.seats]
        np.add.at(self.free, table.facts["row"][slots], table.asks[slots])
        self._most: Floats = self.free[self.rows].max(axis=0, initial=0)

    def may_help(self, member: Member) -> bool:
        """On a node, that is: their going also makes room under limits."""
        if not self.seats:
            return False
        roomy = (shortfall(self._table.ask_of(member), self._most) <= 0).all()
        return bool(roomy or self._cluster.rules.bars(member.task))
