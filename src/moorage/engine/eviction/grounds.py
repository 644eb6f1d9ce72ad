"""On what ground a job may evict each running pod, protections aside."""

import math

import numpy as np

from moorage.engine.cluster import Cluster
from moorage.engine.columns import Mask
from moorage.engine.eviction.candidates import REASONS, Grounds
from moorage.engine.eviction.departures import Departures
from moorage.engine.eviction.entitlement import Entitlement
from moorage.engine.eviction.protections import stale_at
from moorage.engine.gangs.gangs import Gangs
from moorage.engine.jobs import Job, Tenancy
from moorage.engine.queues.accounts import Account
from moorage.engine.seat_table import SeatTable
from moorage.model.reasons import EvictionReason


class Claims:
    """A pod that is open on several grounds goes as preempted, else as a guest, else as reclaimed."""

    def __init__(self, cluster: Cluster, gangs: Gangs, departures: Departures, job: Job) -> None:
        self._cluster = cluster
        self._gangs = gangs
        self._departures = departures
        self._job = job
        self.retry_at = math.inf  # when a gang goes stale
        self.possible = False  # there would be some if shares changed, or decided pods were seen bound

    def grounds(self, entitlement: Entitlement, guests: Mask | None) -> Grounds:
        cluster, job, own = self._cluster, self._job, self._job.account
        assert own
        table = cluster.table()
        facts = table.facts
        grounds = np.zeros(len(facts), np.int8)
        ours = facts["occupied"] & facts["ours"] & ~facts["critical"]
        opted = ours & facts["preemptible"]
        if cluster.settings.reclaim and cluster.queues.root.preemptible != own.preemptible:
            self.possible = True
            borrowers = [each for each in entitlement.find_borrowers() if not entitlement.shield_of(each)]
            if borrowers:
                grounds[opted & charged_to(table, borrowers)] = REASONS.index(EvictionReason.RECLAIMED)
        if guests is not None:
            grounds[ours & guests] = REASONS.index(EvictionReason.RESERVED)
        if cluster.settings.preempt and own.preemptible and (guests is None or job.reservation is None):
            outranked = self._outranked(table, opted & (facts["account"] == own.number))
            grounds[outranked] = REASONS.index(EvictionReason.PREEMPTED)
        if number := table.gang_number(job):
            grounds[facts["gang"] == number] = 0
        self.possible |= bool(grounds.any())
        grounds[facts["tenancy"] != Tenancy.BOUND.value] = 0
        return grounds

    def _outranked(self, table: SeatTable, neighbours: Mask) -> Mask:
        cluster, facts = self._cluster, table.facts
        stale = np.zeros(len(table.gangs), np.bool_)
        equals = neighbours & (facts["priority"] == self._job.priority)
        for number in np.flatnonzero(np.bincount(facts["gang"][equals])).tolist():
            gang = table.gangs[number]
            if gang and gang.group and gang is not self._job and not self._gangs.satisfied(gang):
                time = stale_at(gang, self._departures, cluster.settings, cluster.now)
                stale[number] = time <= cluster.now
                if time > cluster.now:
                    self.retry_at = min(self.retry_at, time)
        lower: Mask = neighbours & (facts["priority"] < self._job.priority)
        return lower | (equals & stale[facts["gang"]]) if stale.any() else lower


def charged_to(table: SeatTable, accounts: list[Account]) -> Mask:
    """By slot."""
    return np.isin(table.facts["account"], [account.number for account in accounts], kind="table")
