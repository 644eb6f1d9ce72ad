"""Finds the cheapest victims: priority by priority, domain by domain, greedily and then exactly."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorage.engine.columns import Mask
from moorage.engine.eviction.candidates import Unit, cost_of
from moorage.engine.eviction.case import Case
from moorage.engine.eviction.choice import Choice
from moorage.engine.eviction.headroom import excess, make_headroom, may_relieve, relief
from moorage.engine.eviction.prospects import Prospects
from moorage.engine.eviction.rows import RowSearch
from moorage.engine.eviction.sparing import spare
from moorage.engine.jobs import Seat
from moorage.engine.queues.limits import Breach

_NOBODY = -(2**63)  # the level at which only leaving pods go
_TRIALS = 3000  # past this many, only the highest level and the first domain that works are still tried
_FEW_CANDIDATES = 48  # so few are also searched set by set
_EXACT_TRIES = 400


class Found(NamedTuple):
    seats: list[Seat]
    victims: list[Seat]
    awaited: list[Seat]


class Search:
    """Works inside a trial, which it leaves as it found it."""

    def __init__(self, case: Case, breaches: Sequence[Breach], within: Mask | None) -> None:
        self._case = case
        self._breaches = breaches
        self._within = within
        self._prospects: dict[int, Prospects] = {}

    def run(self) -> Found | None:
        case = self._case
        levels = [_NOBODY] * bool(case.leaving) + np.unique(case.candidates.priority).tolist()
        if not levels or not self._may_work(levels[-1]):
            return None
        domains = list(self._domains())
        for level in levels[bisect_left(levels, True, hi=len(levels) - 1, key=self._may_work) :]:
            if (case.trials < _TRIALS or level == levels[-1]) and (found := self._at_level(level, domains)):
                return found
        return None

    def _prospects_at(self, level: int) -> Prospects:
        if level not in self._prospects:
            self._prospects[level] = Prospects(
                self._case, self._case.candidates.priority <= level, self._within
            )
        return self._prospects[level]

    def _may_work(self, level: int) -> bool:
        prospects = self._prospects_at(level)
        return prospects.may_fit() and all(
            may_relieve(self._case, prospects.allowed, b) for b in self._breaches
        )

    def _domains(self) -> Iterator[Mask | None]:
        """The widest that the job's network limit allows: a set that clears a narrower one clears these."""
        tiers = list(self._case.gangs.domains(self._case.job))
        if not tiers:
            yield self._within
        covered = np.zeros(self._case.cluster.columns.size, np.bool_)
        for masks in reversed(tiers):
            for mask in masks:
                if (mask & ~covered).any():
                    covered |= mask
                    yield mask if self._within is None else mask & self._within

    def _at_level(self, level: int, domains: list[Mask | None]) -> Found | None:
        case, prospects = self._case, self._prospects_at(level)
        hopeful = [domain for domain in domains if prospects.may_fit(domain)]
        bounds = [prospects.bound(domain) if len(hopeful) > 1 else (0, 0) for domain in hopeful]
        best: Found | None = None
        began = case.trials
        for index in sorted(range(len(hopeful)), key=bounds.__getitem__):
            if case.trials > began + _TRIALS * (1 if best else 4) or (
                best and bounds[index][0] > len(best.victims)
            ):
                break
            best = self._cheaper(best, self._in_domain(prospects, hopeful[index]))
        return best

    def _in_domain(self, prospects: Prospects, domain: Mask | None) -> Found | None:
        case = self._case
        with case.cluster.trial():
            found = (
                self._finish(prospects, domain)
                if RowSearch(case, prospects.allowed, domain).seat_all()
                else None
            )
        exact_already = len(case.members) == 1 and not case.job.account.restricted and not self._breaches  # type: ignore[union-attr]
        if not exact_already and not (found and not found.victims):
            found = self._cheaper(found, self._exactly(prospects, domain, found))
        return found

    def _finish(self, prospects: Prospects, domain: Mask | None) -> Found | None:
        """With the members seated somehow: meets the queue's bounds, checks the whole, and spares."""
        case = self._case
        if not make_headroom(case, prospects.allowed):
            return None
        if not case.is_local:
            hint = case.placed()
            case.unseat()
            if not case.seat_all(domain, hint):
                return None
        if not case.stands():
            return None
        spare(case, domain)
        return Found(
            case.placed(), case.clearing.victims(), [*case.clearing.leaving(), *case.clearing.holders()]
        )

    def _exactly(self, prospects: Prospects, domain: Mask | None, to_beat: Found | None) -> Found | None:
        case, candidates = self._case, self._case.candidates
        rows = prospects.rows if domain is None else prospects.rows & domain
        relevant = prospects.allowed
        if (case.is_local and not self._breaches) or np.count_nonzero(relevant) > _FEW_CANDIDATES:
            relevant = relevant & rows[candidates.rows]
        leaving = [seat for seat in case.leaving if rows[seat.row]]
        if np.count_nonzero(relevant) + len(leaving) > _FEW_CANDIDATES:
            return None
        units = candidates.units(np.flatnonzero(relevant).tolist())
        need = prospects.need(domain)
        short = np.flatnonzero(need > 0)

        def gain(unit: Unit) -> list[float]:
            freed = candidates.asks[[candidates.position_of(seat) for seat in unit.seats if rows[seat.row]]]
            return [*freed.sum(axis=0)[short].tolist(), *(relief(unit, breach) for breach in self._breaches)]

        def goal() -> list[Seat] | None:
            return case.placed() if case.seat_all(domain) and case.breach() is None else None

        choice = Choice(
            case, units, list(map(gain, units)), [*need[short].tolist(), *map(excess, self._breaches)], goal
        )
        with case.cluster.trial():
            case.clearing.let_leave(leaving)
            victims = choice.cheapest(
                max(_EXACT_TRIES * 4 // max(len(case.members), 4), 8), to_beat and to_beat.victims
            )
            if victims is None or (to_beat and victims is to_beat.victims):
                return None
            case.clearing.evict(victims)
            return self._finish(prospects, domain) if case.seat_all(domain) else None

    def _cheaper(self, one: Found | None, other: Found | None) -> Found | None:
        now = self._case.cluster.now
        return min(filter(None, (one, other)), key=lambda found: cost_of(found.victims, now), default=None)
