"""The entry point for preemption, reclaim and evicting backfilled pods. Plans, but evicts nothing itself.

The scheduler and the reservation manager call `Solver.plan` for a job that does not fit. It asks the policies
for candidates, drops the protected ones (`Candidates`), and runs `Search` in a trial.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.engine.devices.dra.alternatives import NO_SKIPS
from moorage.engine.eviction import search_budget
from moorage.engine.eviction.candidates import Candidates, Harm, harm_of, loss_of
from moorage.engine.eviction.policies.base import EvictionPolicy, Outlook, Preemptor
from moorage.engine.eviction.protections import Protections
from moorage.engine.eviction.scenario import Scenario
from moorage.engine.eviction.search import Search, SearchResult
from moorage.engine.eviction.terminating_pods import TerminatingPods
from moorage.engine.eviction.time_to_stop import SHORTEST_WAIT, time_to_stop
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import Bound, LimitKind, is_bounded, violation
from moorage.engine.state.job_settings import may_preempt
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import BOUND, Allocation, JobInfo, PodInfo, QueueInfo
from moorage.model.reasons import EvictionReason


class EvictionPlan(NamedTuple):
    allocations: list[Allocation]  # for the job's pods; not yet applied to the cluster
    victims: list[tuple[Allocation, EvictionReason]]
    awaited: list[PodInfo]  # already terminating, or the holder pod of a shared GPU that will be emptied

    def loss(self, now: float) -> int:
        return loss_of((alloc for alloc, _ in self.victims), now)

    def harm(self, now: float) -> Harm:
        return harm_of([alloc for alloc, _ in self.victims], now)


class _Waits(NamedTuple):
    """What one search takes for granted of the seconds until its victims are gone."""

    assumed: float  # the job's nodes must still take it after so long
    too_slow: float  # pods that take so long are neither evicted nor awaited


class _Searched(NamedTuple):
    plans: list[EvictionPlan]
    candidates: Candidates
    trials: int


class Solver:
    """Plans evictions for one job at a time, and backs off from jobs whose searches are long and fail."""

    def __init__(
        self,
        gangs: Gangs,
        protections: Protections,
        policies: Sequence[Callable[[Preemptor], EvictionPolicy]],
    ) -> None:
        self._policies = policies
        self._cluster = gangs.cluster
        self._gangs = gangs
        self.protections = protections
        self._evictions = protections.evictions
        self._cached: tuple[object, TerminatingPods] | None = None
        self._backoffs: dict[object, float] = {}
        # After a failed `plan`, these tell the caller when to try again, and what the try has cost.
        self.retry_at = math.inf  # when a protection, delay or backoff ends
        self.outlook = Outlook.NONE
        self.has_searched = False

    def plan(
        self,
        job: JobInfo,
        pods: Sequence[PodInfo],
        *,
        backfilled: Mask | None = None,
        within: Mask | None = None,
        held_under: Bound | None = None,
    ) -> EvictionPlan | None:
        """Return allocations for all these pending pods, and the victims, or None. The cluster is unchanged.

        `backfilled` marks by slot the pods in room held for the job, and `within` its allowed nodes.
        `held_under` is a queue limit whose room another job holds, so that some victim must be under it.
        """
        cluster, evictions = self._cluster, self._evictions
        self.retry_at, self.outlook, self.has_searched = math.inf, Outlook.NONE, False
        may_find_room = evictions.terminating or cluster.queues.has_preemptible() or backfilled is not None
        if job.queue is None or not may_find_room:
            return None
        # Only the end of non-preemptible pods makes room in a quota, and only a hold can evict those.
        may_free_quota = backfilled is not None and not cluster.table().facts["preemptible"][backfilled].all()
        if not may_free_quota and held_under is not None and held_under.kind is LimitKind.QUOTA:
            return None
        stuck = evictions.stuck()
        preemptor = Preemptor(self._gangs, self.protections, pods, backfilled)
        if not may_free_quota and preemptor.exceeds_quota:
            return None
        key = job, len(pods), backfilled is None, within is None, *preemptor.asked
        evicts = self._may_evict(job, stuck, self._backoffs.get(key, -math.inf))
        policies = self._ask_policies(preemptor) if evicts else []
        if not (policies or evictions.terminating):
            return None
        if held_under is not None and not _has_candidates_in(preemptor, held_under.queue):
            return None
        terminating, examples = self._terminating(stuck), {pod.shape: pod for pod in pods}
        if not (policies or preemptor.violations or any(map(terminating.may_help, examples.values()))):
            return None
        if not all(cluster.fits_if_empty(shape).any() for shape in examples):
            self.retry_at, self.outlook = math.inf, Outlook.NONE
            return None
        self.has_searched = True
        for last_resort in (
            (False, True) if any(each.last_resort is not None for each in policies) else (True,)
        ):
            found = self._search_all(preemptor, policies, stuck, within, last_resort=last_resort)
            if found.plans:
                return min(found.plans, key=lambda plan: plan.harm(cluster.now))
            self.retry_at = min(self.retry_at, found.candidates.retry_at)
            is_large = len(found.candidates) > search_budget.MANY_CANDIDATES
            if is_large and found.trials > search_budget.TRIALS_BEFORE_BACKOFF:
                self._back_off(key, found.trials)
        return None

    def _search_all(
        self,
        preemptor: Preemptor,
        policies: Sequence[EvictionPolicy],
        stuck: list[PodInfo],
        within: Mask | None,
        *,
        last_resort: bool,
    ) -> _Searched:
        """Search for each order of the claims' alternatives, and again wherever victims stop too late."""
        cluster, pods = self._cluster, preemptor.pods
        # A lone pod's own search falls back on its node, so only a limit can call for more.
        may_fall_back = len(pods) > 1 or is_bounded(cluster.queues, preemptor.job)
        fallbacks = cluster.dra.alternatives.fallbacks(pods) if may_fall_back else ()
        choose = partial(Candidates, preemptor, policies, last_resort=last_resort)
        everyone = choose(math.inf)
        plans, trials, waits = [], 0, [_Waits(SHORTEST_WAIT, math.inf)]
        for each in islice(waits, search_budget.SEARCHES_BEFORE_A_WINDOW):  # `waits` grows meanwhile
            candidates = everyone if each.too_slow == math.inf else choose(each.too_slow)
            staying = [*stuck, *self._terminating(stuck).slower_than(each.too_slow)]
            terminating = self._terminating(staying)
            for skips in NO_SKIPS, *fallbacks:
                with cluster.dra.alternatives.skipping(skips):
                    scenario = Scenario(preemptor, candidates, terminating)
                    found = _search(scenario, staying, within, each.assumed)
                trials += scenario.trials
                if found and (wait := self._wait_into_window(found)):
                    halves = _Waits(each.assumed, wait), _Waits(wait, each.too_slow)
                    waits += [half for half in halves if half not in waits]
                elif found:
                    plans.append(found)
        return _Searched(plans, everyone, trials)

    def _wait_into_window(self, plan: EvictionPlan) -> float | None:
        """Return the wait for the plan's victims, if a maintenance window would keep the job out by then.

        The job must then take victims that stop sooner, or nodes that stay open for longer.
        """
        maintenance, now = self._cluster.maintenance, self._cluster.now
        if not (maintenance.windows and plan.victims):
            return None
        wait = time_to_stop([*(alloc.pod for alloc, _ in plan.victims), *plan.awaited], now)
        return wait if maintenance.refuses(plan.allocations, now + wait) else None

    @contextmanager
    def previewing(self) -> Iterator[None]:
        """For searches that only answer a user: a long one that fails does not put off the real one."""
        backoffs, self._backoffs = self._backoffs, {}
        try:
            yield
        finally:
            self._backoffs = backoffs

    def _may_evict(self, job: JobInfo, stuck: list[PodInfo], backoff_end: float) -> bool:
        if job.bind_refusal or not may_preempt(job) or self._evictions.has_stuck_plans(job, stuck):
            return False
        ready_at = max(self._evictions.delay_ends_at(job), backoff_end)
        if ready_at > self._cluster.now:
            self.retry_at = ready_at
        return ready_at <= self._cluster.now

    def _back_off(self, key: object, trials: int) -> None:
        """Keep a long search that failed from being repeated soon, however much the cluster changes."""
        now = self._cluster.now
        self._backoffs = {each: until for each, until in self._backoffs.items() if until > now}
        backoff = min(trials * search_budget.BACKOFF_PER_TRIAL, search_budget.LONGEST_BACKOFF)
        self._backoffs[key] = now + backoff

    def _terminating(self, stuck: list[PodInfo]) -> TerminatingPods:
        key = self._cluster.table().revision, len(self._evictions.terminating), stuck
        if self._cached is None or self._cached[0] != key:
            pods = self._evictions.terminating.keys() - stuck
            self._cached = key, TerminatingPods(self._cluster, pods)
        return self._cached[1]

    def _ask_policies(self, preemptor: Preemptor) -> list[EvictionPolicy]:
        """Return the policies that have candidates. A pod that several name goes to the first."""
        table, found = self._cluster.table(), []
        for policy in (each(preemptor) for each in self._policies):
            if (mask := policy.candidates(table)) is not None:
                preemptor.candidates[type(policy)] = own = mask & preemptor.unclaimed
                preemptor.unclaimed &= ~mask
                if own.any():
                    found.append(policy)
            self.retry_at = min(self.retry_at, policy.retry_at)
            self.outlook = max(
                self.outlook, policy.outlook or (Outlook.NONE if mask is None else Outlook.ANY_CHANGE)
            )
        return found


def _has_candidates_in(preemptor: Preemptor, queue: QueueInfo) -> bool:
    facts, queues = preemptor.cluster.table().facts, preemptor.cluster.queues.queues.values()
    below = [each.number for each in queues if queue in each.path]
    return any(np.isin(facts["queue"][mask], below).any() for mask in preemptor.candidates.values())


def _search(
    scenario: Scenario, stuck: list[PodInfo], within: Mask | None, wait: float
) -> EvictionPlan | None:
    cluster, policy_of = scenario.cluster, scenario.candidates.policy_of
    with cluster.trial(), cluster.maintenance.after_evictions(wait):
        for alloc in allocations_of(stuck):  # stuck terminating pods count under queue limits again
            cluster.deallocate(alloc)
            cluster.allocate(replace(alloc, status=BOUND))
        found = Search(scenario, within).run()
        if found is None:
            return None
        awaited = dict.fromkeys([*found.awaited, *_awaited_under_limits(scenario, found)])
    victims = sorted(found.victims, key=lambda alloc: alloc.pod.task.key)
    reasons = [(alloc, policy_of[alloc].reason) for alloc in victims]
    return EvictionPlan(found.allocations, reasons, [alloc.pod for alloc in awaited])


def _awaited_under_limits(scenario: Scenario, found: SearchResult) -> list[Allocation]:
    """Return the terminating pods, on any node, that keep the job's queue at a limit."""
    cluster = scenario.cluster
    if not (scenario.terminating.allocations and scenario.is_bounded):
        return []
    with cluster.trial():
        for alloc in (*found.victims, *found.awaited):
            cluster.deallocate(alloc)
        exceeded = violation(cluster.queues, scenario.job, scenario.pods)
    if exceeded is None:
        return []
    queues = ((alloc, alloc.pod.job.queue) for alloc in scenario.terminating.allocations)
    return [alloc for alloc, queue in queues if queue and exceeded.queue in queue.path]
