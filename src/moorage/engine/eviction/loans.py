"""Warnings about room that a queue is owed and cannot take back."""

from collections import Counter

from moorage.engine.cluster import Cluster
from moorage.engine.eviction.budgets import Budgets
from moorage.engine.eviction.entitlement import Entitlement
from moorage.engine.eviction.protections import apart, cooled_at, matured_at
from moorage.engine.gangs.gangs import Gangs
from moorage.engine.jobs import Job, Member, Seat, Tenancy
from moorage.engine.queues.accounts import Account
from moorage.engine.terms import may_preempt
from moorage.model.reasons import Problem
from moorage.resources.names import PODS

_JOBS_PER_QUEUE = 4  # in their order; more would seldom name another loan
_PODS_PER_BORROWER = 1000


def loan_problems(cluster: Cluster, gangs: Gangs, budgets: Budgets) -> list[Problem]:
    """One for each queue that is owed room, and for each queue that has it."""
    accounts = [account for account in cluster.queues.accounts.values() if account.jobs]
    if len(accounts) < 2 or not any(_exceeds_share(cluster, account) for account in accounts):
        return []
    loans = _Loans(cluster, gangs, budgets)
    return sorted(
        {problem for owner in accounts for problem in loans.owed_to(owner)},
        key=lambda p: (p.object, p.message),
    )


def _exceeds_share(cluster: Cluster, account: Account) -> bool:
    share = cluster.queues.share(account)
    return any(amount > share.get(name, 0) for name, amount in account.staying().items())


class _Loans:
    def __init__(self, cluster: Cluster, gangs: Gangs, budgets: Budgets) -> None:
        self._cluster = cluster
        self._gangs = gangs
        self._budgets = budgets
        self._causes: dict[tuple[Account, Account, str], str | None] = {}

    def owed_to(self, owner: Account) -> list[Problem]:
        waiting = sorted(
            (job for job in owner.jobs if job.eligible and job.pending), key=lambda job: job.order
        )
        for job in waiting[:_JOBS_PER_QUEUE]:
            if not (members := self._gangs.select(job, {})):
                continue
            entitlement = Entitlement(self._cluster, owner, members)
            borrowers = sorted(entitlement.find_borrowers(), key=lambda account: account.name)
            if entitlement.overshoot:
                continue
            for borrower in borrowers:
                share, staying = borrower.share, borrower.staying()
                lent = [
                    name
                    for name in borrower.counted(entitlement.asked)
                    if staying.get(name, 0) > share.get(name, 0)
                ]
                resource = min(lent, key=lambda name: (name == PODS, "/" not in name, name))
                if cause := self._cause(job, borrower, resource, entitlement):
                    loan = f"the {resource} lent to queue {borrower.name}"
                    message = f"queue {owner.name} cannot take back {loan}: {cause}"
                    return [Problem(f"Queue/{account.name}", message) for account in (owner, borrower)]
        return []

    def _cause(self, job: Job, borrower: Account, resource: str, entitlement: Entitlement) -> str | None:
        owner = job.account
        assert owner
        if not self._cluster.settings.reclaim:
            return "reclaim is turned off"
        if not may_preempt(job):
            return f"{job.key} has preemptionPolicy Never"
        if shield := entitlement.shield_of(borrower):
            return f"queue {shield.name} is not reclaimable"
        key = apart(borrower, owner)[-1:] or [borrower], resource
        cached = borrower, key[0][0], resource
        if cached not in self._causes:
            self._causes[cached] = self._commonest_obstacle(borrower, owner, resource)
        return self._causes[cached]

    def _commonest_obstacle(self, borrower: Account, owner: Account, resource: str) -> str | None:
        """None if the pods that are free to go would repay the loan."""
        owed = borrower.staying()[resource] - borrower.share.get(resource, 0)
        obstacles: Counter[str] = Counter()
        for job in borrower.jobs:
            matured = matured_at(job, owner, self._cluster.now)
            for seat in job.seated.values():
                if amount := borrower.counted(dict(seat.charge)).get(resource, 0):
                    if obstacle := self._obstacle(seat, matured, owner):
                        obstacles[obstacle] += 1
                    elif (owed := owed - amount) <= 0:
                        return None
        return "; ".join(sorted(obstacles)) or None

    def _obstacle(self, seat: Seat, matured: float, owner: Account) -> str | None:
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
        if allowance and allowance.left(cluster.now) <= 0:
            return "a PodDisruptionBudget allows no eviction"
        return _guarantor(member, seat, owner)


def _guarantor(member: Member, seat: Seat, owner: Account) -> str | None:
    for level in apart(member.job.account, owner) if member.job.account else ():
        guarantee = level.queue.guarantee.nanos
        if guarantee and any(
            level.staying().get(name, 0) - amount < guarantee.get(name, 0) for name, amount in seat.charge
        ):
            return f"queue {level.name} would fall below its guarantee"
    return None
