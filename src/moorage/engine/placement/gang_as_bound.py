"""A gang's counts under the minimums that its pods were bound with. Eviction goes by these.

Each bind records the minimums that the pod counts towards. One that is raised or added later counts for
eviction only once a pod is bound under it, so that the edit shields no pod that was elastic.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorage.engine.placement.gang_state import GangState, SubGang
from moorage.engine.state.job_settings import minimum_as_bound
from moorage.engine.state.records import PodInfo
from moorage.model.tasks import BoundAs


class _Minimum(NamedTuple):
    pods: int = 0
    children: int = 0  # see `SubGang.needed_children`


class GangAsBound:
    """A copy of a `GangState`'s tree with lower minimums. It follows the state's counts."""

    def __init__(self, state: GangState, lowered: dict[SubGang, _Minimum], roles: dict[str, int]) -> None:
        self._state, self._role_minimums = state, roles
        self._roles: Counter[str] = Counter()
        self._copies: dict[SubGang, SubGang] = {}
        self.root = self._copy(state.root, None, lowered)
        self.members = {self._copies[each]: pods for each, pods in state.members.items()}
        for each, copy in self._copies.items():
            copy.succeeded = each.succeeded
        for pod in state.counted:
            self.count(pod)
        state.on_count = self.count

    @property
    def satisfied(self) -> bool:
        return self.root.met and all(self._roles[role] >= n for role, n in self._role_minimums.items())

    def sub_gang_of(self, pod: PodInfo) -> SubGang:
        return self._copies[self._state.sub_gang_of(pod)]

    def count(self, pod: PodInfo, change: int = 1) -> None:
        self._roles[pod.task.role] += change
        self.sub_gang_of(pod).count(change)

    def uncount(self, pod: PodInfo) -> None:
        self.count(pod, -1)

    def _copy(self, stated: SubGang, parent: SubGang | None, lowered: dict[SubGang, _Minimum]) -> SubGang:
        least = lowered.get(stated) or _minimum_of(stated)
        copy = self._copies[stated] = SubGang(stated.name, parent, least.pods)
        children = [self._copy(child, copy, lowered) for child in stated.children]
        copy.met_children = sum(child.met for child in children)  # with no pod counted yet
        copy.min_children = least.children and least.children + copy.met_children
        if stated.min_children <= len(children):
            copy.min_children = min(copy.min_children, len(children))
        return copy


def counts_as_bound(state: GangState) -> GangAsBound | None:
    """Return the gang's counts under its pods' records, or None if no minimum is above those."""
    job, members = state.job, state.members  # which also creates every pod's sub-gang
    recorded: dict[SubGang, _Minimum] = {}
    roles: dict[str, int] = {}
    for pod in members.get(state.root, ()):
        if (record := _record_of(pod, state)) is not None:
            by_name = {name: _Minimum(pods, children) for name, pods, children in record.sub_gangs}
            for each in state.sub_gang_of(pod).upwards():
                own, most = by_name.get(each.name, _Minimum()), recorded.get(each, _Minimum())
                recorded[each] = _Minimum(*map(max, own, most))
            roles[pod.task.role] = max(roles.get(pod.task.role, 0), record.role_minimum)
    if state.root in recorded:
        recorded[state.root] = recorded[state.root]._replace(pods=minimum_as_bound(job))
    lowered = {each: _Minimum(*map(min, most, _minimum_of(each))) for each, most in recorded.items()}
    roles = {role: min(least, roles.get(role, least)) for role, least in state.role_minimums.items()}
    if roles == state.role_minimums and all(least == _minimum_of(each) for each, least in lowered.items()):
        return None
    return GangAsBound(state, lowered, roles)


def with_minimums(record: BoundAs, pod: PodInfo, state: GangState) -> BoundAs:
    """Add to a record the minimums of the pod's role and of the sub-gangs that it is in."""
    role_minimum = state.role_minimums.get(pod.task.role, 0)
    return replace(record, role_minimum=role_minimum, sub_gangs=tuple(_minimums_above(pod, state)))


def _minimums_above(pod: PodInfo, state: GangState) -> Iterator[tuple[str, int, int]]:
    for each in state.sub_gang_of(pod).upwards():
        pods = each.min_pods if each.parent else 0  # the gang's own is `BoundAs.minimum`
        if pods or each.needed_children:
            yield each.name, pods, each.needed_children


def _record_of(pod: PodInfo, state: GangState) -> BoundAs | None:
    """Return what the pod was bound with, or None if it does not run.

    A running pod with no record counts as bound under the minimums that the group states now.
    """
    task = pod.task
    if task.is_placeholder or task.finished:
        return None
    record = state.job.bound_as.get(task.key)
    return with_minimums(BoundAs(""), pod, state) if record is None and task.node is not None else record


def _minimum_of(sub_gang: SubGang) -> _Minimum:
    return _Minimum(sub_gang.min_pods, sub_gang.needed_children)
