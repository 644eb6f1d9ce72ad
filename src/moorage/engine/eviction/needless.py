"""Finds victims that several eviction plans, taken together, can do without.

Each plan spares what it can by itself. But a later plan may evict a large pod that frees room for both jobs,
on a node or under a limit.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from moorage.engine.eviction.candidates import cost_of
from moorage.engine.eviction.elastic import survives
from moorage.engine.eviction.solver import EvictionPlan
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import is_bounded, violation
from moorage.engine.queues.minimums import has_minimum
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import BOUND, NOMINATED, TERMINATING, Allocation, JobInfo, PodInfo
from moorage.model.reasons import Rule

Plans = Sequence[tuple[JobInfo, EvictionPlan]]


class Spared(NamedTuple):
    victims: list[PodInfo]
    moved: list[Allocation]  # new places for nominated pods whose victims stay; not applied to the cluster


def needless_victims(plans: Plans, gangs: Gangs) -> Spared:
    """Return victims that can all stay, trying the costliest first. The cluster is unchanged."""
    cluster, spared = gangs.cluster, Spared([], [])
    found: dict[tuple[int, JobInfo], list[Allocation]] = {}
    by_job: dict[JobInfo, list[Allocation]] = {}
    for index, (_, plan) in enumerate(plans):
        for alloc, _ in plan.victims:
            found.setdefault((index, alloc.pod.job), []).append(alloc)
            by_job.setdefault(alloc.pod.job, []).append(alloc)
    last = max((index for index, _ in found), default=0)
    doubtful = [key for key in found if key[0] < last]
    if not doubtful:
        return spared
    doubtful.sort(key=lambda key: cost_of(found[key], cluster.now), reverse=True)
    bounded, victims = _bounded_plans(plans, gangs), list(chain.from_iterable(found.values()))
    payers = [alloc for alloc in victims if alloc.devices and alloc.devices.paid]
    freed = cluster.node_table.mask_of(alloc.row for alloc in victims)
    with cluster.trial():
        _remove_terminating(gangs, {alloc.row for alloc in victims})
        for index, job in doubtful:
            staying = [replace(alloc, status=BOUND) for alloc in found[index, job]]
            with cluster.trial() as trial:
                moved = _restore(staying, plans[index][0], freed, gangs)
                if moved is None or _exceeds_limits(chain([plans[index]], bounded), payers, gangs):
                    continue
                lost = [alloc for alloc in by_job[job] if alloc.pod.allocation is None]
                if job.is_gang and not survives(gangs, job, lost):
                    continue
                trial.keep()
                spared.victims.extend(alloc.pod for alloc in staying)
                spared.moved.extend(moved)
    return spared


def _bounded_plans(plans: Plans, gangs: Gangs) -> Plans:
    """Return the plans that limits could forbid. Of those that ask the same of one queue, one will do."""
    distinct = {}
    for job, plan in plans:
        if is_bounded(gangs.cluster.queues, job):
            asked = tuple((alloc.charge, alloc.pod.preemptible) for alloc in plan.allocations)
            distinct[job if has_minimum(job) else job.queue, asked] = job, plan
    return list(distinct.values())


def _exceeds_limits(
    plans: Iterable[tuple[JobInfo, EvictionPlan]], payers: list[Allocation], gangs: Gangs
) -> bool:
    """True if some plan's job now passes a limit. `payers` are the victims that pay for shared claims."""
    for job, plan in plans:
        with gangs.cluster.dra.charges.passed_on(payers, job.queue):
            if violation(gangs.cluster.queues, job, [alloc.pod for alloc in plan.allocations], later=True):
                return True
    return False


def _remove_terminating(gangs: Gangs, rows: Iterable[int]) -> None:
    for row in rows:
        for alloc in gangs.cluster.allocations_on(row):
            if alloc.status is TERMINATING:
                gangs.cluster.deallocate(alloc)


def _restore(
    staying: list[Allocation], beneficiary: JobInfo, freed: Mask, gangs: Gangs
) -> list[Allocation] | None:
    """Put the victims back, and return the allocations that had to move for it, or None if some cannot.

    Only a beneficiary that is a single pod moves, and only to the `freed` nodes.
    """
    cluster = gangs.cluster
    for alloc in staying:
        cluster.allocate(alloc)
    own = list(beneficiary.allocations.values())
    rows = {alloc.row for alloc in (*staying, *own)}
    if _nominees_fit(rows, gangs):
        return []
    if beneficiary.is_gang or not own or own[0].status is not NOMINATED:
        return None
    cluster.deallocate(own[0])
    moved = gangs.placer.place(own[0].pod, freed)
    if moved is None or moved.row in rows:
        return None
    cluster.deallocate(moved)
    cluster.allocate(moved := replace(moved, status=NOMINATED))
    return [moved] if _nominees_fit({*rows, moved.row}, gangs) else None


def _nominees_fit(rows: set[int], gangs: Gangs) -> bool:
    """True if the pods that are nominated for these nodes fit there once terminating pods are gone."""
    cluster, placer = gangs.cluster, gangs.placer
    around = [alloc for row in sorted(rows) for alloc in cluster.allocations_on(row)]
    nominated = [alloc for alloc in around if alloc.status is NOMINATED]
    with cluster.trial(), placer.waiving(Rule.HELD):
        _remove_terminating(gangs, rows)
        for alloc in nominated:
            cluster.deallocate(alloc)
        return all(placer.place_on(alloc.pod, alloc.row) for alloc in nominated)
