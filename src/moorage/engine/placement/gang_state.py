"""A job's sub-gangs as one tree, in any dialect, with counts of the pods towards each minimum.

`Gangs` keeps one `GangState` for each job, and `PodSelection` picks pending pods from it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from moorage.engine.state.records import JobInfo, PodInfo
from moorage.engine.state.shapes import Shape
from moorage.model.groups import SubGangSpec
from moorage.model.network import NetworkLimit
from moorage.model.tasks import Task

MAX_DEPTH = 32
_SpecsByParent = dict[str | None, list[SubGangSpec]]


class EqualPods:
    """A bucket: the pending pods of one sub-gang that have the same shape and role, in selection order."""

    __slots__ = ("cursor", "index", "pods", "role", "shape")

    def __init__(self, first: PodInfo, index: int) -> None:
        self.shape, self.role, self.index = first.shape, first.task.role, index
        self.pods: list[PodInfo] = []
        self.cursor = 0  # no pod before this index can be selected


@dataclass(eq=False, repr=False)
class SubGang:
    """A sub-gang or, as the root, the job. `met` needs `min_pods` pods and `min_children` children met."""

    name: str
    parent: SubGang | None
    min_pods: int = 0
    min_children: int = 0
    limit: NetworkLimit | None = None

    def __post_init__(self) -> None:
        self.limit = self.limit if is_limit(self.limit) else None
        self.children: list[SubGang] = []
        self.buckets: list[EqualPods] = []  # largest pods first
        self.roles: set[str] = set()  # of the waiting pods beneath it
        self.index = 0  # among its parent's children
        self.bucket_cursor = self.child_cursor = 0  # nothing before these has a pod left to select

        # These cover the pods that count towards the minimum: allocated, succeeded or being selected.
        self.pods = 0
        self.succeeded = 0
        self.met_children = 0
        self.rows: dict[int, int] = {}  # placed pods on each node row; kept only with a network limit
        if parent := self.parent:
            self.index = len(parent.children)
            parent.children.append(self)
            parent.met_children += self.met

    @property
    def met(self) -> bool:
        return self.pods >= self.min_pods and self.met_children >= self.min_children

    @property
    def placed(self) -> int:
        return self.pods - self.succeeded

    @property
    def has_minimum(self) -> bool:
        return bool(self.min_pods or self.min_children)

    @cached_property
    def needed_children(self) -> int:
        """Return `min_children` less the children that need nothing, so that adding one changes nothing."""
        if not self.min_children:
            return 0
        always_met = sum(not (child.min_pods or child.needed_children) for child in self.children)
        return max(self.min_children - always_met, 0)

    def pending_count(self, shape: Shape) -> int:
        """Return how many pods of this shape were pending in this subtree when the buckets were filled."""
        own = sum(len(bucket.pods) for bucket in self.buckets if bucket.shape is shape)
        return own + sum(child.pending_count(shape) for child in self.children)

    def upwards(self) -> Iterator[SubGang]:
        sub_gang: SubGang | None = self
        while sub_gang:
            yield sub_gang
            sub_gang = sub_gang.parent

    def count(self, change: int) -> None:
        """Count one pod in (+1) or out (-1), here and in every ancestor."""
        sub_gang: SubGang | None = self
        child_change = 0
        while sub_gang:
            was_met = sub_gang.met
            sub_gang.pods += change
            sub_gang.met_children += child_change
            child_change = sub_gang.met - was_met
            sub_gang = sub_gang.parent


class SubGangTree:
    """Maps pods to sub-gangs. A Volcano policy is a node with no pods, whose children are its sub-gangs."""

    def __init__(self, job: JobInfo) -> None:
        group, with_replicas = job.group, job.pods.values() if job.has_replicas else ()
        self.too_deep = False
        self._hosts = Counter(pod.task.replica for pod in with_replicas if not pod.task.finished)
        for pod in with_replicas:
            self._hosts[pod.task.replica] = max(self._hosts[pod.task.replica], pod.task.hosts)
        self._replicas: dict[tuple[SubGang, str], SubGang] = {}
        self._policies = group.sub_gang_policies if group else ()
        self._by_name: dict[str, SubGang] = {}
        self._by_labels: dict[tuple[int, tuple[str, ...]], SubGang] = {}
        if group is None:
            self.root = SubGang("", None, 1)
            return
        children: _SpecsByParent = {}
        for spec in group.sub_gangs:
            children.setdefault(spec.parent, []).append(spec)
        needed = _needed(group.min_sub_gangs, children.get(None, [])) + len(self._policies)
        self.root = SubGang("", None, group.min_member, needed, group.network)
        self._policy_parents = [SubGang(p.name, self.root, 0, p.min_sub_gangs) for p in self._policies]
        self._grow(self.root, children.pop(None, []), children, 1)

    def sub_gang_of(self, task: Task) -> SubGang:
        """Return the pod's sub-gang. A replica's hosts form one of their own, below the stated one."""
        home, name = self._stated_sub_gang(task), task.replica
        if not name or self._hosts[name] < 2 or home.min_children:  # it must not count as a stated child
            return home
        if (home, name) not in self._replicas:
            self._replicas[home, name] = SubGang(name, home, self._hosts[name])
        return self._replicas[home, name]

    def _stated_sub_gang(self, task: Task) -> SubGang:
        for i, policy in enumerate(self._policies):
            values = tuple(task.labels.get(key, "") for key in policy.keys)
            if values and all(values) and policy.selector.matches(task.labels):
                if (i, values) not in self._by_labels:
                    name = "/".join((policy.name, *values))
                    parent = self._policy_parents[i]
                    self._by_labels[i, values] = SubGang(name, parent, policy.size, 0, policy.network)
                return self._by_labels[i, values]
        return self._by_name.get(task.sub_gang, self.root)

    def _grow(self, parent: SubGang, specs: list[SubGangSpec], children: _SpecsByParent, depth: int) -> None:
        if specs and depth > MAX_DEPTH:
            self.too_deep = True
            return
        for spec in specs:
            below = children.pop(spec.name, [])
            needed = _needed(spec.min_sub_gangs, below)
            child = SubGang(spec.name, parent, spec.min_member, needed, spec.network)
            self._by_name[spec.name] = child
            self._grow(child, below, children, depth + 1)


def is_limit(limit: NetworkLimit | None) -> bool:
    return limit is not None and (limit.required is not None or limit.preferred is not None)


def _needed(stated: int | None, specs: list[SubGangSpec]) -> int:
    return len(specs) if stated is None or not specs else stated


def leaders_of(job: JobInfo) -> frozenset[PodInfo]:
    """Return the pods that are marked as the gang's leaders, or that own others of it.

    A pod that has not started makes no leader of one that has, or anyone could shield a pod by naming it.
    """
    leaders = {pod for pod in job.pods.values() if pod.task.leads}
    for pod in job.pods.values():
        owner = job.pods.get(f"{job.namespace}/{pod.task.owner_pod}") if pod.task.owner_pod else None
        if owner and (owner.task.node is None or pod.task.node is not None or pod.task.key in job.bound_as):
            leaders.add(owner)
    return frozenset(leaders)


def largest_first(pods: Iterable[PodInfo]) -> list[PodInfo]:
    by_name = sorted(pods, key=precedence)
    return sorted(by_name, key=lambda pod: pod.shape.size, reverse=True)


def grouped_by_shape(pods: Iterable[PodInfo]) -> dict[Shape, list[PodInfo]]:
    found: dict[Shape, list[PodInfo]] = {}
    for pod in pods:
        found.setdefault(pod.shape, []).append(pod)
    return found


def precedence(pod: PodInfo) -> tuple[int, str]:
    """Sort key among pods of one size."""
    return -pod.task.rank, pod.task.key


class GangState:
    """Which pods of a job count towards its minimums, and which can be selected. Valid for one revision."""

    def __init__(self, job: JobInfo) -> None:
        self.job = job
        self.revision = job.revision
        self.tree = SubGangTree(job)
        self.root = self.tree.root
        self.role_minimums: Mapping[str, int] = job.group.role_minimums if job.group else {}
        self.roles: Counter[str] = Counter()
        self.lacks: dict[SubGang, str | None] = {}  # caches `Gangs.sub_gang_incomplete`
        self.placeholders: dict[str, list[PodInfo]] = {}  # the pending ones, by `Task.follows`
        self._sub_gang_of: dict[PodInfo, SubGang] = {}
        self.counted: set[PodInfo] = set()
        self.on_count: Callable[[PodInfo, int], None] | None = None  # told of each change to `counted`
        self._positions: dict[PodInfo, tuple[EqualPods, int]] = {}
        self._allocated: dict[str, tuple[PodInfo, int]] = {}
        self._deallocated = job.deallocated = set[str]()

        # A policy's sub-gangs are created as their pods are seen, so started ones come first.
        for key in sorted(job.allocations):
            self.sub_gang_of(job.allocations[key].pod)
        for key in sorted(job.succeeded):
            self.count(job.succeeded[key])
            for sub_gang in self.sub_gang_of(job.succeeded[key]).upwards():
                sub_gang.succeeded += 1
        self._fill_buckets()

    @property
    def satisfied(self) -> bool:
        return self.root.met and all(self.roles[role] >= least for role, least in self.role_minimums.items())

    def sub_gang_of(self, pod: PodInfo) -> SubGang:
        if not (self.root.children or pod.task.replica):
            return self.root
        sub_gang = self._sub_gang_of.get(pod)
        if sub_gang is None:
            sub_gang = self._sub_gang_of[pod] = self.tree.sub_gang_of(pod.task)
        return sub_gang

    def sync(self) -> None:
        """Catch up with the job's allocations. Only those that have changed are visited."""
        allocs = self.job.allocations
        while self._deallocated:
            if known := self._allocated.pop(self._deallocated.pop(), None):
                self.uncount(known[0])
                self._anchor(*known, -1)
        # Those that are left have never been removed, so they come first in `allocs`.
        for key in islice(reversed(allocs), len(allocs) - len(self._allocated)):
            alloc = allocs[key]
            self._allocated[key] = alloc.pod, alloc.row
            self.count(alloc.pod)
            self._anchor(alloc.pod, alloc.row, 1)

    def count(self, pod: PodInfo) -> None:
        self.counted.add(pod)
        self.roles[pod.task.role] += 1
        self.sub_gang_of(pod).count(1)
        if self.on_count:
            self.on_count(pod, 1)

    def uncount(self, pod: PodInfo) -> None:
        self.counted.discard(pod)
        self.roles[pod.task.role] -= 1
        home = self.sub_gang_of(pod)
        home.count(-1)
        if self.on_count:
            self.on_count(pod, -1)
        if pod in self._positions:
            bucket, position = self._positions[pod]
            bucket.cursor = min(bucket.cursor, position)
            home.bucket_cursor = min(home.bucket_cursor, bucket.index)
            while home.parent:
                home.parent.child_cursor = min(home.parent.child_cursor, home.index)
                home = home.parent

    def is_selectable(self, pod: PodInfo) -> bool:
        return pod not in self.counted and pod.task.key in self.job.pending

    @cached_property
    def members(self) -> dict[SubGang, list[PodInfo]]:
        """The pods beneath each sub-gang."""
        found: dict[SubGang, list[PodInfo]] = {}
        for _, pod in sorted(self.job.pods.items()):
            for sub_gang in self.sub_gang_of(pod).upwards():
                found.setdefault(sub_gang, []).append(pod)
        return found

    @cached_property
    def first_leader(self) -> PodInfo | None:
        """The pending leader to start the gang with, if none runs and it is in no sub-gang."""
        leaders = leaders_of(self.job)
        pending = {pod for pod in leaders if pod.task.key in self.job.pending}
        if not self.counted.isdisjoint(leaders - pending):
            return None
        return min(
            (pod for pod in pending if self.sub_gang_of(pod) is self.root), key=precedence, default=None
        )

    @cached_property
    def followed(self) -> dict[str, PodInfo]:
        """The pending pod that each set of followers waits for, by `Task.follows`."""
        pods = sorted(self.job.pending.values(), key=precedence, reverse=True)
        return {each.template.follows: pod for pod in pods for each in pod.task.followers}

    def head(self, bucket: EqualPods) -> PodInfo | None:
        """Return the bucket's first pod that can be selected."""
        while bucket.cursor < len(bucket.pods):
            pod = bucket.pods[bucket.cursor]
            if pod not in self.counted and pod.task.key in self.job.pending:
                return pod
            bucket.cursor += 1
        return None

    def is_exhausted(self, sub_gang: SubGang) -> bool:
        """True if the subtree has no pod left to select. Advances the cursors past what is used up."""
        buckets, children = sub_gang.buckets, sub_gang.children
        while sub_gang.bucket_cursor < len(buckets) and self.head(buckets[sub_gang.bucket_cursor]) is None:
            sub_gang.bucket_cursor += 1
        while sub_gang.child_cursor < len(children) and self.is_exhausted(children[sub_gang.child_cursor]):
            sub_gang.child_cursor += 1
        return sub_gang.bucket_cursor == len(buckets) and sub_gang.child_cursor == len(children)

    def _fill_buckets(self) -> None:
        buckets: dict[tuple[SubGang, Shape, str], EqualPods] = {}
        for pod in largest_first(self.job.pending.values()):
            sub_gang, role = self.sub_gang_of(pod), pod.task.role
            bucket = buckets.get((sub_gang, pod.shape, role))
            if bucket is None:
                bucket = buckets[sub_gang, pod.shape, role] = EqualPods(pod, len(sub_gang.buckets))
                sub_gang.buckets.append(bucket)
                for above in sub_gang.upwards():
                    above.roles.add(role)
            self._positions[pod] = bucket, len(bucket.pods)
            bucket.pods.append(pod)
            if pod.task.is_placeholder:
                self.placeholders.setdefault(pod.task.follows, []).append(pod)

    def _anchor(self, pod: PodInfo, row: int, change: int) -> None:
        for sub_gang in self.sub_gang_of(pod).upwards():
            if sub_gang.limit:
                sub_gang.rows[row] = sub_gang.rows.get(row, 0) + change
                if not sub_gang.rows[row]:
                    del sub_gang.rows[row]
