"""Takes pods away inside a trial, and says whether the rules allow what has been taken."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from moorage.engine.cluster import Cluster
from moorage.engine.eviction.budgets import Allowance, Budgets
from moorage.engine.eviction.candidates import Candidates
from moorage.engine.eviction.entitlement import Entitlement
from moorage.engine.gangs.gangs import Gangs
from moorage.engine.jobs import Job, Seat
from moorage.engine.queues.accounts import Account, Tally, total
from moorage.model.reasons import EvictionReason


def is_gone(seat: Seat) -> bool:
    return seat.member.seat is not seat


def gone_of(seats: Iterable[Seat]) -> list[Seat]:
    return [seat for seat in seats if seat.member.seat is not seat]


class Clearing:
    """It only lists the seats that it has ever taken, so undoing a trial undoes it too."""

    def __init__(
        self,
        cluster: Cluster,
        gangs: Gangs,
        budgets: Budgets,
        job: Job,
        candidates: Candidates,
        entitlement: Entitlement,
    ) -> None:
        self._cluster = cluster
        self._gangs = gangs
        self._budgets = budgets
        self._job = job
        self._candidates = candidates
        self._entitlement = entitlement
        self._victims: dict[Seat, Allowance | None] = {}
        self._by_allowance: dict[Allowance, list[Seat]] = {}
        self._by_account: dict[Account | None, dict[Job, list[Seat]]] = {}
        self._leaving: dict[Seat, None] = {}
        self._holders: dict[tuple[int, str], Seat] = {}

    def victims(self) -> list[Seat]:
        return gone_of(self._victims)

    def leaving(self) -> list[Seat]:
        return gone_of(self._leaving)

    def holders(self) -> list[Seat]:
        """The holder pods of cards that were emptied: they follow their sharers out."""
        return gone_of(self._holders.values())

    def evict(self, seats: Iterable[Seat]) -> None:
        for seat in seats:
            if seat not in self._victims:
                job = seat.member.job
                allowance = self._victims[seat] = self._budgets.covering(seat.member.task)
                if allowance:
                    self._by_allowance.setdefault(allowance, []).append(seat)
                self._by_account.setdefault(job.account, {}).setdefault(job, []).append(seat)
            self._vacate(seat)

    def let_leave(self, seats: Iterable[Seat]) -> None:
        for seat in seats:
            self._leaving[seat] = None
            self._vacate(seat)

    def restore(self, seats: Iterable[Seat]) -> None:
        for seat in seats:
            holders = (self._holders.get((seat.row, card)) for card in seat.cards)
            for each in gone_of((seat, *filter(None, holders))):
                self._cluster.occupy(each)

    def allows(self, seats: Collection[Seat]) -> bool:
        """Whether the gangs, budgets and queues of these victims can bear all that they have lost."""
        for job in {seat.member.job for seat in seats if seat.member.job.is_gang}:
            if not job.seated:
                if not self._candidates.may_go_whole(job):
                    return False
            elif gone_of(self._by_account[job.account][job]) and not self._gangs.satisfied(job):
                return False
        for allowance in {self._victims[seat] for seat in seats}:
            if allowance and len(gone_of(self._by_allowance[allowance])) > allowance.left(self._cluster.now):
                return False
        entitlement = self._entitlement
        return all(
            not entitlement.broken_guarantee(account, taken)
            and entitlement.was_above_share(account, self._losses(account), entitlement.asked)
            for account, taken in self._reclaimed(seats).items()
        )

    def justifies(self, seats: Collection[Seat], placed: Sequence[Seat]) -> bool:
        """Whether the job, seated so, may reclaim these victims."""
        entitlement, accounts = self._entitlement, self._reclaimed(seats)
        if not accounts:
            return True
        lacked = entitlement.lacked(placed)
        return entitlement.is_within_share(seat.charge for seat in self._displaced()) and all(
            entitlement.was_above_share(account, self._losses(account), lacked) for account in accounts
        )

    def _vacate(self, seat: Seat) -> None:
        cluster = self._cluster
        if is_gone(seat):
            return
        cluster.vacate(seat)
        for holder in cluster.cards.idle_holders(seat.row) if seat.cards else ():
            if (card := holder.member.task.holds_card) in seat.cards and not is_gone(holder):
                self._holders[seat.row, card] = holder
                cluster.vacate(holder)

    def _reclaimed(self, seats: Iterable[Seat]) -> dict[Account, set[str]]:
        """The resources that these take back from each queue."""
        taken: dict[Account, set[str]] = {}
        for seat in gone_of(seats):
            account = seat.member.job.account
            if account and self._candidates.reasons[seat] is EvictionReason.RECLAIMED:
                taken.setdefault(account, set()).update(name for name, _ in seat.charge)
        return taken

    def _losses(self, account: Account) -> Iterator[Tally]:
        """What the queue lost with each pod, or whole gang."""
        for job, seats in reversed(self._by_account[account].items()):
            gone = gone_of(seats)
            if job.seated:
                yield from (dict(seat.charge) for seat in gone)
            else:
                yield total(seat.charge for seat in gone)

    def _displaced(self) -> Iterator[Seat]:
        """Its own queue's victims that are in its way. It may not evict others to get under its share."""
        rows = {seat.row for seat in self._job.seated.values()}
        for seats in self._by_account.get(self._job.account, {}).values():
            gone = gone_of(seats)
            if any(seat.row in rows for seat in gone):
                yield from gone
