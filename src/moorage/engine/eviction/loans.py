"""Warnings about room that a queue is owed and cannot take back."""

from collections.abc import Sequence
from heapq import nsmallest

from moorage.engine.cluster import Cluster
from moorage.engine.columns import Mask
from moorage.engine.eviction.arithmetic import empty_fit
from moorage.engine.eviction.budgets import Budgets
from moorage.engine.eviction.entitlement import Entitlement
from moorage.engine.eviction.protections import apart, cooled_at, matured_at
from moorage.engine.gangs.gangs import Gangs
from moorage.engine.jobs import Job, Member, Seat, Tenancy
from moorage.engine.queues.accounts import Account
from moorage.engine.queues.limits import Bound
from moorage.engine.shapes import Amount
from moorage.engine.terms import may_preempt
from moorage.model.reasons import Problem
from moorage.resources.names import PODS

_JOBS_PER_QUEUE = 4  # in their order; more would seldom name another loan


class Loans:
    """Good for one state of the cluster."""

    def __init__(self, cluster: Cluster, gangs: Gangs, budgets: Budgets) -> None:
        self._cluster = cluster
        self._gangs = gangs
        self._budgets = budgets
        self._causes: dict[tuple[object, ...], str | None] = {}

    def problems(self) -> list[Problem]:
        """For each queue that is owed room, one warning on it and one on a queue that has the room."""
        accounts = [account for account in self._cluster.queues.accounts.values() if account.jobs]
        if len(accounts) < 2 or not any(self._excess(account) for account in accounts):
            return []
        found = {problem for owner in accounts for problem in self._owed_to(owner)}
        return sorted(found, key=lambda problem: (problem.object, problem.message))

    def _excess(self, account: Account) -> dict[str, Amount]:
        share, staying = self._cluster.queues.share(account), account.staying()
        return {name: over for name, amount in staying.items() if (over := amount - share.get(name, 0)) > 0}

    def _owed_to(self, owner: Account) -> list[Problem]:
        staying = owner.staying()
        if all(staying.get(name, 0) >= share for name, share in owner.share.items()):
            return []
        waiting = (job for job in owner.jobs if job.eligible and job.pending)
        for job in nsmallest(_JOBS_PER_QUEUE, waiting, key=lambda job: job.order):
            members = self._gangs.select(job, {}) if job.is_gang else list(job.pending.values())
            if members and (problems := self._owed_for(job, owner, members)):
                return problems
        return []

    def _owed_for(self, job: Job, owner: Account, members: Sequence[Member]) -> list[Problem]:
        entitlement = Entitlement(self._cluster, owner, members)
        if not entitlement.is_within_share_less({}) or any(
            b.bound is Bound.QUOTA for b in entitlement.breaches
        ):
            return []
        rows = self._usable_rows(members)
        for borrower in (
            sorted(entitlement.borrowers(), key=lambda account: account.name) if rows.any() else ()
        ):
            lent = self._excess(borrower).keys() & borrower.counted(entitlement.asked).keys()
            resource = min(lent, key=lambda name: (name == PODS, "/" not in name, name))
            if cause := self._cause(job, borrower, resource, rows, entitlement):
                loan = f"the {resource} lent to queue {borrower.name}"
                message = f"queue {owner.name} cannot take back {loan}: {cause}"
                return [Problem.about("Queue", account.name, message) for account in (owner, borrower)]
        return []

    def _usable_rows(self, members: Sequence[Member]) -> Mask:
        """Where some member would fit an empty node; none if another would fit nowhere."""
        cluster = self._cluster
        masks = [empty_fit(cluster, shape) for shape in {member.shape for member in members}]
        rows = cluster.columns.mask_of(())
        for mask in masks if all(mask.any() for mask in masks) else ():
            rows |= mask
        return rows

    def _cause(
        self, job: Job, borrower: Account, resource: str, rows: Mask, entitlement: Entitlement
    ) -> str | None:
        owner = entitlement.account
        barrier = None
        if not self._cluster.settings.reclaim:
            barrier = "reclaim is turned off"
        elif not may_preempt(job):
            barrier = f"{job.key} has preemptionPolicy Never"
        elif shield := entitlement.shield_of(borrower):
            barrier = f"queue {shield.name} is not reclaimable"
        key = *apart(borrower, owner), borrower, resource, barrier, rows.tobytes()
        if key not in self._causes:
            self._causes[key] = self._obstacles(borrower, owner, resource, rows, barrier)
        return self._causes[key]

    def _obstacles(
        self, borrower: Account, owner: Account, resource: str, rows: Mask, barrier: str | None
    ) -> str | None:
        """None if the loan is not on these rows, or if the pods that are free to go would repay it."""
        owed = self._excess(borrower)[resource]
        obstacles = set()
        for job in borrower.jobs:
            matured = matured_at(job, owner, self._cluster.now)
            for seat in job.seated.values():
                if rows[seat.row] and (amount := borrower.counted(dict(seat.charge)).get(resource, 0)):
                    if barrier:
                        return barrier
                    if obstacle := self._obstacle(seat, matured) or _guarantor(seat, borrower, owner):
                        obstacles.add(obstacle)
                    elif (owed := owed - amount) <= 0:
                        return None
        return "; ".join(sorted(obstacles)) or None

    def _obstacle(self, seat: Seat, matured: float) -> str | None:
        cluster, member = self._cluster, seat.member
        if seat.tenancy is Tenancy.RESERVED:
            return "a reservation holds it"
        if not member.task.ours:
            return "another scheduler's pods hold it"
        if not member.preemptible:
            return "its pods are not preemptible"
        if cooled_at(member, cluster.settings, cluster.now) > cluster.now:
            return "its pods are in their cool-down"
        if matured > cluster.now:
            return "its jobs have not had their minimum run time"
        allowance = self._budgets.covering(member.task)
        spent = allowance is not None and allowance.left(cluster.now) <= 0
        return "a PodDisruptionBudget allows no eviction" if spent else None


def _guarantor(seat: Seat, borrower: Account, owner: Account) -> str | None:
    for level in apart(borrower, owner):
        if guarantee := level.queue.guarantee.nanos:
            staying = level.staying()
            if any(staying.get(name, 0) - amount < guarantee.get(name, 0) for name, amount in seat.charge):
                return f"queue {level.name} would fall below its guarantee"
    return None
