"""The outer loop of the victim search: finds the lowest top priority, then the least `cost_of`.

For each priority and network domain it runs the greedy `NodeSearch`, and among few candidates tries to beat
that with `ExactSearch`. Called by the solver.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.engine.eviction import search_budget
from moorage.engine.eviction.bounds import FitBounds
from moorage.engine.eviction.candidates import Cost, VictimGroup, cost_of
from moorage.engine.eviction.domain_search import place_batch
from moorage.engine.eviction.exact import ExactSearch
from moorage.engine.eviction.node_search import NodeSearch
from moorage.engine.eviction.queue_limits import evict_for_limits, excess, may_relieve, relief
from moorage.engine.eviction.reprieve import reprieve
from moorage.engine.eviction.scenario import Scenario
from moorage.engine.eviction.search_budget import FEW_CANDIDATES, FEW_PODS
from moorage.engine.filters.network.tiers import outermost
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import Allocation

_WAIT_ONLY = -(2**63)  # a level below every priority: only wait for terminating pods


class SearchResult(NamedTuple):
    allocations: list[Allocation]
    victims: list[Allocation]
    awaited: list[Allocation]  # terminating pods and GPU holder pods that must also be gone


class Search:
    """Runs inside a trial, and leaves the state unchanged. A level is the highest priority to evict."""

    def __init__(self, scenario: Scenario, within: Mask | None) -> None:
        self._scenario = scenario
        self._violations = scenario.preemptor.violations
        self._within = within
        self._bounds: dict[int, FitBounds] = {}

    def run(self) -> SearchResult | None:
        scenario = self._scenario
        levels = [_WAIT_ONLY] if scenario.terminating.allocations else []
        levels += np.unique(scenario.candidates.priority).tolist()
        if not levels or not self._may_work(levels[-1]):
            return None
        del levels[: bisect_left(levels, True, hi=len(levels) - 1, key=self._may_work)]
        domains = self._domains()
        if len(scenario.pods) > FEW_PODS and len(domains) == 1 and len(scenario.candidates) > FEW_CANDIDATES:
            # Starting afresh at each level would cost a large gang too much, but a queue limit may need it.
            if found := self._greedily(levels, domains[0]):
                top = max((alloc.pod.job.priority for alloc in found.victims), default=levels[0])
                # Once a higher priority goes anyway, its pods may cost less than those taken before.
                return self._cheaper(found, self._greedily([top], domains[0])) if top > levels[0] else found
            levels = levels[1:][-1:] if self._violations else []
        for level in levels:
            affordable = scenario.trials < search_budget.TRIALS_PER_SEARCH or level == levels[-1]
            if affordable and (found := self._at_level(level, domains)):
                return found
        return None

    def _bounds_at(self, level: int) -> FitBounds:
        if level not in self._bounds:
            allowed = self._scenario.candidates.priority <= level
            self._bounds[level] = FitBounds(self._scenario, allowed, self._within)
        return self._bounds[level]

    def _may_work(self, level: int) -> bool:
        bounds = self._bounds_at(level)
        reliefs = (may_relieve(self._scenario, bounds.allowed, each) for each in self._violations)
        return bounds.may_fit() and all(reliefs)

    def _domains(self) -> list[Mask | None]:
        """Return the widest domains that the job's network limit allows. They contain all narrower ones."""
        within, domains = self._within, outermost(self._scenario.gangs.domains(self._scenario.job))
        return [domain if within is None else domain & within for domain in domains] or [within]

    def _at_level(self, level: int, domains: list[Mask | None]) -> SearchResult | None:
        scenario, bounds = self._scenario, self._bounds_at(level)
        viable = [domain for domain in domains if bounds.may_fit(domain)]
        costs = [bounds.bound(domain) if len(viable) > 1 else (0, 0, 0) for domain in viable]
        best: SearchResult | None = None
        began = scenario.trials
        for index in sorted(range(len(viable)), key=costs.__getitem__):
            most = search_budget.TRIALS_TO_IMPROVE_A_DOMAIN if best else search_budget.TRIALS_TO_FIND_A_DOMAIN
            if scenario.trials > began + most or (best and costs[index][:2] > self._cost(best)[:2]):
                break
            found = self._greedily([level], viable[index])
            if (len(scenario.pods) > 1 or scenario.is_bounded) and not (found and not found.victims):
                found = self._cheaper(found, self._exactly(bounds, viable[index], found))
            best = self._cheaper(best, found)
        return best

    def _greedily(self, levels: Sequence[int], domain: Mask | None) -> SearchResult | None:
        """Search by loss, and failing that for the fewest pods, since cheap victims can use up a PDB."""
        candidates = self._scenario.candidates
        found = self._pod_by_pod(levels, domain)
        if found is None and len(self._scenario.pods) > 1 and candidates.are_rationed:
            with candidates.ignoring_loss():
                return self._pod_by_pod(levels, domain)
        return found

    def _pod_by_pod(self, levels: Sequence[int], domain: Mask | None) -> SearchResult | None:
        """Run `NodeSearch`, with large victims first and then without. Exact if one pod lacks only room."""
        scenario, rows, best = self._scenario, self._bounds_at(levels[-1]).rows, None
        for large_first in (True, False):
            search = NodeSearch(scenario, levels, rows, large_first=large_first)
            with scenario.cluster.trial():
                if place_batch(search, scenario.gangs.batch(scenario.job, scenario.pods), domain):
                    best = self._cheaper(best, self._finish(search.allowed, domain))
            if not search.took_large or (best and len(scenario.pods) > FEW_PODS):
                break
        return best

    def _finish(self, allowed: Mask, domain: Mask | None) -> SearchResult | None:
        """With the pods placed, evict for queue limits, validate the whole, and reprieve unneeded victims."""
        scenario, removed = self._scenario, self._scenario.removed
        if not evict_for_limits(scenario, allowed):
            return None
        if not scenario.is_local:
            hint = scenario.placed()
            scenario.unplace()
            if not scenario.place_all(domain, hint):
                return None
        if not scenario.is_valid():
            return None
        reprieve(scenario, domain)
        awaited = [*removed.terminating(), *removed.holders()]
        return SearchResult(scenario.placed(), removed.victims(), awaited)

    def _exactly(
        self, bounds: FitBounds, domain: Mask | None, to_beat: SearchResult | None
    ) -> SearchResult | None:
        """Search all sets of victims in the domain. None if there are too many, or none beats `to_beat`."""
        scenario, candidates = self._scenario, self._scenario.candidates
        rows, relevant = bounds.rows_in(domain), bounds.allowed
        if (scenario.is_local and not self._violations) or np.count_nonzero(relevant) > FEW_CANDIDATES:
            relevant = relevant & rows[candidates.rows]
        terminating = [alloc for alloc in scenario.terminating.allocations if rows[alloc.row]]
        if np.count_nonzero(relevant) + len(terminating) > FEW_CANDIDATES:
            return None
        groups = candidates.groups(np.flatnonzero(relevant).tolist())
        lacking = bounds.need(domain)
        short = np.flatnonzero(lacking > 0)

        def gain(group: VictimGroup) -> list[float]:
            positions = [candidates.position_of(alloc) for alloc in group.allocations if rows[alloc.row]]
            freed = candidates.asks[positions].sum(axis=0)
            return [*freed[short].tolist(), *(relief(group, each) for each in self._violations)]

        def goal() -> list[Allocation] | None:
            return scenario.placed() if scenario.place_all(domain) and scenario.violation() is None else None

        need = [*lacking[short].tolist(), *map(excess, self._violations)]
        exact = ExactSearch(scenario, groups, list(map(gain, groups)), need, goal)
        known = to_beat.victims if to_beat else None
        with scenario.cluster.trial():
            scenario.removed.remove_terminating(terminating)
            tries = search_budget.TRIALS_FOR_EXACT_SEARCH // max(len(scenario.pods), 4) + 1
            victims = exact.cheapest(tries, known)
            if victims is None or victims is known:
                return None
            scenario.removed.evict(victims)
            return self._finish(bounds.allowed, domain) if scenario.place_all(domain) else None

    def _cheaper(self, one: SearchResult | None, other: SearchResult | None) -> SearchResult | None:
        return min(filter(None, (one, other)), key=self._cost, default=None)

    def _cost(self, found: SearchResult) -> Cost:
        return cost_of(found.victims, self._scenario.candidates.loss_until)
