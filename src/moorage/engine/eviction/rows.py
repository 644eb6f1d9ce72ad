"""Makes room for one pod at a time, each on the row where that costs least."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from moorage.engine.columns import Ints, Mask
from moorage.engine.eviction.bounds import bound_rows
from moorage.engine.eviction.candidates import Unit
from moorage.engine.eviction.case import Case
from moorage.engine.eviction.choice import Choice
from moorage.engine.jobs import Member, Seat
from moorage.engine.seat_table import SLACK, Floats
from moorage.engine.shapes import Shape

_TRIES_PER_ROW = 64
_TRIALS_TO_FIND = 1000  # for one pod, before it is given up
_TRIALS_TO_IMPROVE = 400  # shared among the job's pods, once each has some row


class _Ranking:
    """What each row costs one shape: a bound, until the row is solved."""

    def __init__(self, size: int) -> None:
        self.fewest: Floats = np.full(size, math.inf)
        self.latest: Floats = np.full(size, -math.inf)
        self.current: Mask = np.zeros(size, np.bool_)
        self.solved: dict[int, list[Seat]] = {}

    def best(self, rows: Mask, rank: Ints) -> int:
        """Among equals, one that is solved already; -1 if there is none."""
        fewest = np.where(rows, self.fewest, math.inf)
        if (least := fewest.min()) == math.inf:
            return -1
        tied = np.flatnonzero(fewest == least)
        tied = tied[self.latest[tied] == self.latest[tied].max()]
        if solved := [row for row in self.solved if row in tied]:
            tied = np.array(solved)
        return int(tied[rank[tied].argmin()])

    def settle(self, row: int, seats: list[Seat] | None, now: float) -> None:
        self.fewest[row] = math.inf if seats is None else len(seats)
        if seats is None:
            self.solved.pop(row, None)
        else:
            self.solved[row] = seats
            self.latest[row] = min((seat.member.start_time(now) for seat in seats), default=math.inf)


class RowSearch:
    """Works inside a trial. `allowed` are the candidates that it may take, by position."""

    def __init__(self, case: Case, allowed: Mask, within: Mask | None) -> None:
        self._case = case
        self._open = allowed.copy()
        self._within = within
        self._free = case.free.copy()
        self._rankings: dict[Shape, _Ranking] = {}

    def seat_all(self) -> bool:
        """A pod that finds no room gets a second turn, as it may have to be near a later one."""
        put_off = []
        for member in self._case.members:
            if not self._seat(member):
                if not ((peers := member.shape.needs.peers) and peers.affinity):
                    return False
                put_off.append(member)
        return len(put_off) < len(self._case.members) and all(map(self._seat, put_off))

    def evict(self, seats: Sequence[Seat]) -> None:
        case = self._case
        case.clearing.evict(seats)
        for seat in seats:
            self._free[seat.row] += case.table.taken_by(seat)
            self._open[case.candidates.position_of(seat)] = False
        self._outdate({seat.row for seat in seats})

    def _seat(self, member: Member) -> bool:
        case = self._case
        seat = case.placer.place(member, self._within)
        if seat is None and (row := self._clear_a_row(member)) >= 0:
            seat = case.placer.place_on(member, row)
        if seat is not None:
            self._free[seat.row] -= case.table.taken_by(seat)
            self._outdate((seat.row,))
        return seat is not None

    def _outdate(self, rows: Iterable[int]) -> None:
        for row in rows:
            for ranking in self._rankings.values():
                ranking.current[row] = False
                ranking.solved.pop(row, None)

    def _clear_a_row(self, member: Member) -> int:
        case, columns = self._case, self._case.cluster.columns
        rows = case.open_rows(member, self._within)
        ranking = self._ranking(member, rows)
        began, found_at = case.trials, math.inf
        fresh: set[int] = set()
        while (row := ranking.best(rows, columns.rank)) >= 0:
            if row not in fresh and case.trials > found_at + _TRIALS_TO_IMPROVE / len(case.members):
                row = ranking.best(columns.mask_of(fresh), columns.rank)
            if row in fresh:
                self._let_leave(member, row)
                self.evict(ranking.solved[row])
                return row
            if not fresh and case.trials > began + _TRIALS_TO_FIND:
                break
            seats = self._solve(member, row, ranking.solved.get(row))
            ranking.settle(row, seats, case.cluster.now)
            if seats is not None:
                fresh.add(row)
                found_at = min(found_at, case.trials)
        return -1

    def _ranking(self, member: Member, wanted: Mask) -> _Ranking:
        case, candidates = self._case, self._case.candidates
        ranking = self._rankings.get(member.shape)
        if ranking is None:
            ranking = self._rankings[member.shape] = _Ranking(len(wanted))
        rows = np.flatnonzero(wanted & ~ranking.current)
        needs = shortfall(case.asks[member.shape], self._free[rows])
        fewest, latest = bound_rows.run(
            rows,
            needs,
            candidates.first,
            candidates.by_row,
            self._open,
            candidates.asks,
            candidates.weight,
            candidates.started,
            candidates.rigid,
        )
        if case.leaving or case.known_rivals(member):
            maybe_free = case.cluster.columns.mask_of(case.leaving_on)
            if rivals := case.known_rivals(member):
                maybe_free |= rivals.reach
            maybe_free = maybe_free[rows] & (needs <= 0).all(axis=1)
            fewest[maybe_free], latest[maybe_free] = 0, math.inf
        ranking.fewest[rows], ranking.latest[rows], ranking.current[rows] = fewest, latest, True
        return ranking

    def _solve(self, member: Member, row: int, earlier: list[Seat] | None) -> list[Seat] | None:
        """What was found for an earlier pod is kept if budgets and shares still allow it."""
        case = self._case
        case.trials += 1
        positions = case.candidates.on_row(row).tolist()
        if rivals := case.known_rivals(member):
            positions = list({*positions, *(number for number in rivals.near(row) if number >= 0)})
        units = case.candidates.units(position for position in positions if self._open[position])
        need = shortfall(case.asks[member.shape], self._free[row])
        short = np.flatnonzero(need > 0)
        gains = [self._gain(unit, row)[short].tolist() for unit in units]
        choice = Choice(case, units, gains, need[short].tolist(), lambda: self._seat_on(member, row))
        with case.cluster.trial():
            self._let_leave(member, row)
            if earlier is not None and choice.works(earlier := [s for s in earlier if s.member.seat is s]):
                return earlier
            return choice.cheapest(_TRIES_PER_ROW)

    def _seat_on(self, member: Member, row: int) -> list[Seat] | None:
        case = self._case
        if case.placer.place_on(member, row) is None:
            return None
        return [seat for seat in case.cluster.seats_on(row) if seat.member.task.key in case.job.pending]

    def _let_leave(self, member: Member, row: int) -> None:
        case = self._case
        case.clearing.let_leave(case.leaving_on.get(row, ()))
        if rivals := case.known_rivals(member):
            case.clearing.let_leave(case.leaving[number] for number in rivals.near(row) if number < 0)

    def _gain(self, unit: Unit, row: int) -> Floats:
        candidates = self._case.candidates
        gain: Floats = candidates.asks[[candidates.position_of(s) for s in unit.seats if s.row == row]].sum(
            axis=0
        )
        return gain


def shortfall(ask: Floats, free: Floats) -> Floats:
    """What is missing of each column that is asked for, erring low."""
    return np.where(ask > 0, ask * (1 - SLACK) - free - SLACK * np.abs(free), 0.0)
