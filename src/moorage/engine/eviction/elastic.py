"""What a gang can lose and still work: its elastic pods, and whole sub-gangs above its minimum.

A pod that leads the gang is never elastic, nor is any pod of a group that is `evicted_whole`. Minimums count
as they were at the gang's binds; see `gang_as_bound.py`.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from moorage.engine.placement.gang_as_bound import GangAsBound
from moorage.engine.placement.gang_state import GangState, SubGang
from moorage.engine.placement.gangs import Gangs
from moorage.engine.state.job_settings import is_evicted_whole, minimum_as_bound
from moorage.engine.state.records import Allocation, JobInfo


def elastic_pods(job: JobInfo) -> int:
    """Return how many pods the job has above its minimum. Its roles and sub-gangs may still need some."""
    if is_evicted_whole(job):
        return 0
    return len(job.allocations) + len(job.succeeded) - minimum_as_bound(job)


def survives(gangs: Gangs, job: JobInfo, lost: Collection[Allocation]) -> bool:
    """True if the job still works now that these pods are deallocated, with no sub-gang left in part."""
    if lost and is_evicted_whole(job):
        return False
    if elastic_pods(job) < 0 or not gangs.leaders(job).isdisjoint(alloc.pod for alloc in lost):
        return False
    state = gangs.structure(job)
    return state is None or (state.satisfied and _none_in_part(state, lost))


def elastic_sets(gangs: Gangs, job: JobInfo, allocs: Iterable[Allocation]) -> Iterator[list[Allocation]]:
    """Yield the ways for the job to lose one of these pods and survive: alone, or with a sub-gang."""
    most = min(elastic_pods(job), len(job.allocations) - 1)
    if most <= 0:
        return
    leaders, state = gangs.leaders(job), gangs.structure(job)
    around: dict[SubGang, None] = {}
    for alloc in allocs:
        if alloc.pod in leaders:
            continue
        if state is None or _can_spare(state, [alloc]):
            yield [alloc]
        if state is not None:
            around.update(dict.fromkeys(state.sub_gang_of(alloc.pod).upwards()))
    for sub_gang in around:
        if state and _is_optional(sub_gang) and 1 < sub_gang.placed <= most:
            whole = [pod.allocation for pod in state.members[sub_gang] if pod.task.key in job.allocations]
            found = [alloc for alloc in whole if alloc and alloc.pod not in leaders]
            if len(found) == len(whole) and _can_spare(state, found):
                yield found


def lost_together(gangs: Gangs, job: JobInfo, victims: list[Allocation]) -> list[list[Allocation]]:
    """Divide a job's victims into the whole job, whole sub-gangs and single pods. Some may have gone."""
    going = [alloc for alloc in victims if alloc.pod.allocation is alloc]
    if len(going) == len(job.allocations):
        return [victims]
    state = gangs.structure(job)
    if state is None:
        return [[alloc] for alloc in victims]
    counts = Counter(each for alloc in going for each in state.sub_gang_of(alloc.pod).upwards())
    found: dict[object, list[Allocation]] = {}
    for alloc in victims:
        path = state.sub_gang_of(alloc.pod).upwards()
        whole = [each for each in path if each.has_minimum and each.placed == counts[each]]
        found.setdefault(whole[-1] if whole else alloc, []).append(alloc)
    return list(found.values())


def lost_sub_gangs(gangs: Gangs, job: JobInfo, lost: list[Allocation]) -> list[list[Allocation]]:
    """Return the deallocated pods of each sub-gang that has lost several, but not all that the job has."""
    found: dict[SubGang, list[Allocation]] = {}
    if state := gangs.structure(job):
        for alloc in lost:
            for sub_gang in state.sub_gang_of(alloc.pod).upwards():
                found.setdefault(sub_gang, []).append(alloc)
    return [some for sub_gang, some in found.items() if sub_gang.has_minimum and 1 < len(some) < len(lost)]


def _is_optional(sub_gang: SubGang) -> bool:
    """True if the sub-gang has a minimum of its own, and its parent does not need that met."""
    parent = sub_gang.parent
    return bool(parent and sub_gang.has_minimum and parent.met_children - sub_gang.met >= parent.min_children)


def _can_spare(state: GangState | GangAsBound, allocs: Collection[Allocation]) -> bool:
    for alloc in allocs:
        state.uncount(alloc.pod)
    works = state.satisfied and _none_in_part(state, allocs)
    for alloc in allocs:
        state.count(alloc.pod)
    return works


def _none_in_part(state: GangState | GangAsBound, lost: Iterable[Allocation]) -> bool:
    homes = {state.sub_gang_of(alloc.pod) for alloc in lost}
    return all(each.met or not each.placed for home in homes for each in home.upwards() if each.parent)
