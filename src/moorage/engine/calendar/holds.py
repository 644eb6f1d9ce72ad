"""Held room, and the gate that keeps others from being in it when its time comes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from moorage.engine.calendar.forecast import Forecast
from moorage.engine.calendar.lending import Holder
from moorage.engine.calendar.room import fits_beside, room_left
from moorage.engine.cluster import Cluster
from moorage.engine.columns import Bar, Ints
from moorage.engine.jobs import Job, Member, Seat, Tenancy
from moorage.engine.placer import Placer
from moorage.model.gpus import AMD_GPU, GPU
from moorage.model.reasons import Rule


class Hold:
    """Seats that a job is to have from `start`, which is infinity where that is not known."""

    def __init__(self, holder: Holder, forecast: Forecast, cluster: Cluster, end: float = math.inf) -> None:
        self.holder = holder
        self.job = holder.job
        self.account = holder.job.account
        self.forecast = forecast
        self.start = forecast.start
        self.end = end
        self.made = cluster.now
        self.seniority = holder.seniority
        self.revision = holder.job.revision
        self.enforced = True
        self.awaited: set[Member] = set()  # counted on to leave, though they state no end
        self.seats: dict[int, list[Seat]] = {}
        for seat in forecast.seats:
            self.seats.setdefault(seat.row, []).append(seat)
        self.rows: Ints = np.array(list(self.seats), np.int64)
        self.spare: Ints = np.zeros((0, 0), np.int64)  # by position in `rows`, as of `versions`
        self.versions: Ints = self.rows

    @property
    def expected_end(self) -> float:
        return self.forecast.end if self.holder.booked is None else self.end

    def is_there_at(self, time: float) -> bool:
        return self.enforced and self.start <= time and (time < self.end or self.end == math.inf)

    def is_left_by(self, seat: Seat, now: float) -> bool:
        member = seat.member
        return (
            seat.tenancy is Tenancy.LEAVING
            or member in self.awaited
            or self.made < member.end_time(now) <= self.start < math.inf
            or self.holder.can_evict(member, self.start)
        )


class Holds:
    def __init__(self, placer: Placer, owns: Callable[[Job, Job], bool]) -> None:
        self._placer = placer
        self._cluster = placer.cluster
        self._owns = owns  # whether a job may claim a reservation's job
        self._on_row: dict[int, list[Hold]] = {}
        self._layout = -1
        self.by_job: dict[Job, Hold] = {}

    def add(self, hold: Hold) -> None:
        self.remove(hold.job)
        if not self.by_job:
            self._placer.gates.append(self)
        self.by_job[hold.job] = hold
        for row in hold.seats:
            self._on_row.setdefault(row, []).append(hold)
        self._forget_spare(hold)

    def remove(self, job: Job) -> bool:
        hold = self.by_job.pop(job, None)
        if hold is None:
            return False
        self._forget_spare(hold)
        for row in hold.seats:
            self._on_row[row].remove(hold)
            if not self._on_row[row]:
                del self._on_row[row]
        if not self.by_job:
            self._placer.gates.remove(self)
        return True

    def stands(self, hold: Hold, rows: Sequence[int]) -> bool:
        """Whether its seats on these of its rows will still fit."""
        columns, allowed = self._cluster.columns, self._cluster.rules.nodes.allowed
        return all(
            all(allowed(seat.member.shape.needs.node)[row] for seat in hold.seats[row])
            and fits_beside(columns, row, hold.seats[row], self._companions(hold, row))
            for row in rows
        )

    def on_row(self, row: int) -> Sequence[Hold]:
        return self._on_row.get(row, ())

    def enforce(self, hold: Hold, enforced: bool) -> None:
        if hold.enforced != enforced:
            hold.enforced = enforced
            self._forget_spare(hold)

    def idle_gpus(self, hold: Hold) -> int:
        """The free GPUs that it keeps from those who may not borrow them."""
        columns = self._cluster.columns
        gpus = [columns.index[name] for name in (GPU, AMD_GPU) if name in columns.index]
        kept = columns.free[hold.rows][:, gpus] - np.maximum(self._spare(hold)[:, gpus], 0)
        return sum(np.maximum(kept, 0).ravel().tolist())

    def never_lends(self, hold: Hold, members: Iterable[Member]) -> bool:
        """For pods of the holder's own queue: as time passes they can only end later."""
        return not any(
            member.preemptible or member.job is hold.job or self._lends(hold, member) for member in members
        )

    def left_free(self, hold: Hold, rows: list[int], free: Ints) -> Ints:
        """Of the free room on these rows, what the hold leaves."""
        if hold.seats.keys().isdisjoint(rows):
            return free
        spare, left = self._spare(hold), free.copy()
        for position, row in enumerate(rows):
            if row in hold.seats:
                left[position] = np.clip(spare[hold.rows == row][0], 0, free[position])
        return left

    def bars(self, member: Member) -> Sequence[Bar]:
        columns, ask = self._cluster.columns, member.shape.ask
        own = self.by_job.get(member.job)
        bars = []
        for hold in self.by_job.values():
            if hold is own or not hold.enforced or self._lends(hold, member):
                continue
            short = hold.rows[(np.maximum(self._spare(hold), 0) < ask).any(axis=1)]
            if own is not None:  # its own held seats are in those figures; `admits` decides there
                short = short[~np.isin(short, own.rows)]
            if len(short):
                allowed = np.ones(columns.size, np.bool_)
                allowed[short] = False
                bars.append(
                    Bar(
                        Rule.HELD, allowed, hold.job.reservation.key if hold.job.reservation else hold.job.key
                    )
                )
        return bars

    def admits(self, seat: Seat) -> bool:
        member = seat.member
        if not (member.shape.share or member.job in self.by_job):
            return True
        return not any(not self._lends(hold, member) for hold in self._overlapped(seat))

    def promised_end(self, seat: Seat) -> float | None:
        """The end that lets this occupied seat into held room, if that is what does."""
        if seat.row not in self._on_row or seat.member.run_time is None:
            return None
        end = seat.member.end_time(self._cluster.now)
        return end if any(end <= hold.start < math.inf for hold in self._on_row[seat.row]) else None

    def _overlapped(self, seat: Seat) -> Iterator[Hold]:
        columns, row, job = self._cluster.columns, seat.row, seat.member.job
        for hold in self._on_row.get(row, ()):
            if hold.enforced and hold.job is not job:
                held = hold.seats[row]
                shares_a_card = any(set(seat.cards) & set(each.cards) for each in held)
                if shares_a_card or not fits_beside(
                    columns, row, [seat], (*held, *self._companions(hold, row, job))
                ):
                    yield hold

    def _lends(self, hold: Hold, member: Member) -> bool:
        own = self.by_job.get(member.job)
        if own is not None and hold.holder.booked is None and own.seniority < hold.seniority:
            return True
        return (
            member.end_time(self._cluster.now) <= hold.start < math.inf
            or not hold.holder.is_behind(member)
            or hold.holder.can_evict(member, hold.start)
            or self._owns(member.job, hold.job)
        )

    def _companions(self, hold: Hold, row: int, without: Job | None = None) -> list[Seat]:
        """The seats that will be on the row, with the hold's, at its start."""
        now = self._cluster.now
        others = [
            other
            for other in self._on_row[row]
            if other is not hold and other.job is not without and other.is_there_at(hold.start)
        ]
        staying = [
            seat
            for seat in self._cluster.seats_on(row)
            if not (hold.is_left_by(seat, now) or any(seat.member in other.awaited for other in others))
        ]
        return staying + [seat for other in others for seat in other.seats[row]]

    def _spare(self, hold: Hold) -> Ints:
        columns = self._cluster.columns
        if self._layout != columns.layout:
            self._layout = columns.layout
            for each in self.by_job.values():
                self._forget_spare(each)
        versions = columns.version[hold.rows]
        for position in np.flatnonzero(versions != hold.versions).tolist():
            row = int(hold.rows[position])
            hold.spare[position] = room_left(columns, row, (*hold.seats[row], *self._companions(hold, row)))
        hold.versions = versions
        return hold.spare

    def _forget_spare(self, hold: Hold) -> None:
        for each in {hold, *(other for row in hold.seats for other in self._on_row[row])}:
            each.spare = np.zeros((len(each.rows), len(self._cluster.columns.index)), np.int64)
            each.versions = np.full(len(each.rows), -1)
