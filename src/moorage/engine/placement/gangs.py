"""The engine's questions about a job as a whole: is its minimum met, which pods come next, and do they fit?

A step is the set of pods that are placed together. Pods with equal requirements have one shape.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import groupby

from moorage.engine.filters.network.network import Network
from moorage.engine.placement.capacity import FitError
from moorage.engine.placement.gang_as_bound import GangAsBound, counts_as_bound, with_minimums
from moorage.engine.placement.gang_placer import GangPlacer, PodBatch, anchors_of
from moorage.engine.placement.gang_state import MAX_DEPTH, GangState, SubGang, is_limit, leaders_of
from moorage.engine.placement.placer import Placer
from moorage.engine.placement.pod_selection import PodSelection
from moorage.engine.state.job_settings import bound_as_now, leads_nobody
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import JobInfo, PodInfo
from moorage.engine.state.shapes import Shape
from moorage.model.tasks import BoundAs


class Gangs:
    def __init__(self, placer: Placer) -> None:
        self.placer, self.cluster = placer, placer.cluster
        self.network = Network(self.cluster.node_table)
        self._gang_placer = GangPlacer(self.cluster, placer, self.network)
        self._states: dict[JobInfo, GangState] = {}
        # Caches, in which each entry has the `_version` of the job that it is valid for.
        self._leaders: dict[JobInfo, tuple[tuple[int, int], frozenset[PodInfo]]] = {}
        self._as_bound: dict[JobInfo, tuple[tuple[int, int], GangAsBound | None]] = {}

    def forget(self, job: JobInfo) -> None:
        self._states.pop(job, None)
        self._leaders.pop(job, None)
        self._as_bound.pop(job, None)

    def leaders(self, job: JobInfo) -> frozenset[PodInfo]:
        if job not in self._leaders or self._leaders[job][0] != _version(job):
            self._leaders[job] = _version(job), leaders_of(job)
        return self._leaders[job][1]

    def structure(self, job: JobInfo) -> GangState | GangAsBound | None:
        """Return the counts of roles and sub-gangs that eviction goes by, or None if the job has neither."""
        if not _has_structure(job):
            return None
        state = self._state(job)
        if not job.bound_as:
            return state
        if job not in self._as_bound or self._as_bound[job][0] != _version(job):
            self._as_bound[job] = _version(job), counts_as_bound(state)
        return self._as_bound[job][1] or state

    def bound_as(self, pod: PodInfo) -> BoundAs:
        """Return what counts for the pod at present, to be recorded on it."""
        record, job = bound_as_now(pod), pod.job
        return with_minimums(record, pod, self._state(job)) if job.is_gang and _has_structure(job) else record

    def satisfied(self, job: JobInfo) -> bool:
        """True if the job's allocated and succeeded pods meet its minimum, including roles and sub-gangs."""
        if len(job.allocations) + len(job.succeeded) < _minimum(job):
            return False
        return not _has_structure(job) or self._state(job).satisfied

    def is_working(self, job: JobInfo) -> bool:
        """True if the job can do without its pending pods, which then go after others and get no hold."""
        return self.satisfied(job) and not leads_nobody(job)

    def sub_gangs_met(self, job: JobInfo, pods: Sequence[PodInfo]) -> bool:
        """True if every sub-gang that contains one of these pods meets its own minimum."""
        if not _has_structure(job):
            return True
        state = self._state(job)
        return all(sub_gang.met for pod in pods for sub_gang in state.sub_gang_of(pod).upwards())

    def incomplete(self, job: JobInfo) -> str | None:
        """Return a message on what the job lacks, if even its pending pods would not meet its minimum."""
        if self.satisfied(job):
            return None
        unplaced = sum(key not in job.allocations for key in job.pending)
        pods = len(job.allocations) + len(job.succeeded) + unplaced
        if pods < _minimum(job):
            return f"the group has {pods} of the {_minimum(job)} pods that it needs"
        if not _has_structure(job):
            return None
        state = self._state(job)
        return None if PodSelection(state, {}).next_step() else _lack(state)

    def sub_gang_incomplete(self, job: JobInfo, pod: PodInfo) -> str | None:
        """Return a message on what the pod's own sub-gang lacks, if that cannot be completed."""
        if not _has_structure(job):
            return None
        state = self._state(job)
        for sub_gang in state.sub_gang_of(pod).upwards():
            if sub_gang.parent and sub_gang not in state.lacks:
                can_meet = PodSelection(state, {}).can_meet(sub_gang)
                state.lacks[sub_gang] = None if can_meet else _sub_gang_lack(state, sub_gang)
            if lack := state.lacks.get(sub_gang):
                return lack
        return None

    def select(
        self, job: JobInfo, caps: Mapping[Shape, int], skipped: Container[str] = (), *, smallest: bool = False
    ) -> list[PodInfo] | None:
        """Return the job's next step: the pods that its minimum lacks, else one more pod or whole sub-gang.

        Takes at most `caps[shape]` pods of a shape, and none from the sub-gangs named in `skipped`.
        Where there is a choice, takes the largest pods unless `smallest` is set.
        """
        if not job.pending:
            return None
        return PodSelection(self._state(job), caps, skipped, smallest=smallest).next_step()

    def place(
        self, job: JobInfo, pods: Sequence[PodInfo], within: Mask | None = None, *, anywhere: bool = False
    ) -> FitError | None:
        """Place all of the pods, given largest first, or none. `anywhere` ignores the network limits."""
        if not pods:
            return None
        batch = _flat(pods) if anywhere else self.batch(job, pods)
        error, alternatives = self._place(batch, within), self.cluster.dra.alternatives
        # The first pods' preferred devices may be those that the rest need.
        for skips in alternatives.fallbacks(pods) if error and error.placed else ():
            with alternatives.skipping(skips):
                if (other := self._place(batch, within)) is None:
                    return None
            error = error if error and error.placed >= other.placed else other
        return error

    def _place(self, batch: PodBatch, within: Mask | None) -> FitError | None:
        # A whole domain may have to be passed over, which the choice for each pod cannot do.
        if (refusals := self.cluster.kubelet_refusals).refusing:
            trusted = refusals.trusted(batch.pods, within)
            if trusted is not None and self._gang_placer.place(batch, trusted) is None:
                return None
        return self._gang_placer.place(batch, within)

    def batch(self, job: JobInfo, pods: Sequence[PodInfo]) -> PodBatch:
        """Return the pods as a tree of batches, divided by the sub-gangs that have network limits."""
        if not self.has_network_limits(job):
            return _flat(pods)
        state = self._state(job)
        paths = {p: [s for s in state.sub_gang_of(p).upwards() if s.limit and s.parent][::-1] for p in pods}
        return PodBatch(list(pods), state.root if state.root.limit else None, _divide(pods, paths, 0))

    def has_network_limits(self, job: JobInfo) -> bool:
        group = job.group
        return group is not None and (
            is_limit(group.network)
            or any(is_limit(spec.network) for spec in group.sub_gangs)
            or any(is_limit(policy.network) for policy in group.sub_gang_policies)
        )

    def domains(self, job: JobInfo) -> Iterator[list[Mask]]:
        """Yield, tier by tier from the lowest, the domains that the job's own limit and placed pods allow."""
        if job.group is None:
            return
        if not is_limit(job.group.network):
            if len(cliques := self._cliques(job)) > 1:
                yield cliques
            return
        root = self._state(job).root
        assert root.limit
        anchors = anchors_of(root, self.cluster.node_table)
        for tier in self.network.allowed_tiers(root.limit).tried:
            domains = [tier.common(anchors)] if len(anchors) else range(len(tier.names))
            if masks := [tier.of_row == domain for domain in domains if domain]:
                yield masks

    def _cliques(self, job: JobInfo) -> list[Mask]:
        """Return the cliques that a gang with one ComputeDomain may use, with room for its other pods."""
        domains = {self.cluster.cliques.domain_of(pod) for pod in job.pending.values() if pod.task.claims}
        if len(domains - {None}) != 1:
            return []
        has_others = None in domains or not all(pod.task.claims for pod in job.pending.values())
        return self.network.clique_masks(has_others)

    def _state(self, job: JobInfo) -> GangState:
        state = self._states.get(job)
        if state is None or state.revision != job.revision:
            state = self._states[job] = GangState(job)
        state.sync()
        return state


def _version(job: JobInfo) -> tuple[int, int]:
    """Return the key under which a job's leaders and counts are cached.

    The revision alone is not enough, since a start adds to `bound_as` before the revision changes.
    """
    return job.revision, len(job.bound_as)


def _minimum(job: JobInfo) -> int:
    return job.group.min_member if job.group else 1


def _has_structure(job: JobInfo) -> bool:
    group = job.group
    stated = group is not None and bool(group.role_minimums or group.sub_gangs or group.sub_gang_policies)
    return stated or job.has_replicas


def _flat(pods: Sequence[PodInfo]) -> PodBatch:
    return PodBatch(list(pods), None, _runs(pods))


def _runs(pods: Sequence[PodInfo]) -> list[PodBatch]:
    return [PodBatch(list(run)) for _, run in groupby(pods, lambda pod: pod.shape)]


def _divide(pods: Sequence[PodInfo], paths: Mapping[PodInfo, list[SubGang]], depth: int) -> list[PodBatch]:
    """Split into batches: larger pods first, then sub-gangs with placed pods, then larger sub-gangs."""
    limited: dict[SubGang, list[PodInfo]] = {}
    for pod in pods:
        if depth < len(paths[pod]):
            limited.setdefault(paths[pod][depth], []).append(pod)
    children = [PodBatch(own, sub, _divide(own, paths, depth + 1)) for sub, own in limited.items()]
    children.sort(key=lambda b: (bool(b.sub_gang and b.sub_gang.rows), len(b.pods)), reverse=True)
    children += _runs([pod for pod in pods if depth >= len(paths[pod])])
    return sorted(children, key=lambda batch: batch.pods[0].shape.size, reverse=True)


def _lack(state: GangState) -> str:
    if state.tree.too_deep:
        return f"its sub-gangs nest more than {MAX_DEPTH} deep"
    job = state.job
    waiting = [pod.task.role for key, pod in job.pending.items() if key not in job.allocations]
    for role, least in sorted(state.role_minimums.items()):
        if (pods := state.roles[role] + waiting.count(role)) < least:
            return f"role {role} has {pods} of the {least} pods that it needs"
    return _sub_gang_lack(state, state.root)


def _sub_gang_lack(state: GangState, sub_gang: SubGang) -> str:
    name = f"sub-gang {sub_gang.name}" if sub_gang.parent else "the group"
    short = [child for child in sub_gang.children if not PodSelection(state, {}).can_meet(child)]
    complete = len(sub_gang.children) - len(short)
    if short and (sub_gang.min_children <= complete or sub_gang.min_children == len(sub_gang.children)):
        return _sub_gang_lack(state, short[0])
    if complete < sub_gang.min_children:
        return f"{name} has {complete} of the {sub_gang.min_children} complete sub-gangs that it needs"
    if sub_gang.children:
        return f"{name} has too few pods in complete sub-gangs for its minimum of {sub_gang.min_pods}"
    pods = sub_gang.pods + sum(pod.allocation is None for bucket in sub_gang.buckets for pod in bucket.pods)
    return f"{name} has {pods} of the {sub_gang.min_pods} pods that it needs"
