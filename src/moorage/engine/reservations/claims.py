"""Hands a Reservation's capacity to an owner job, by swapping placeholders for the job's pods."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from moorage.engine.cache.cluster import Cluster
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import violation
from moorage.engine.reservations.reservations import ReservationInfo, Reservations
from moorage.engine.state.records import NOMINATED, RESERVED, Allocation, JobInfo, PodInfo
from moorage.engine.state.shapes import Shape
from moorage.engine.state.totals import Totals, add, total
from moorage.model.reasons import Rule
from moorage.resources.names import PODS

_FEW = 8  # up to this many placeholders of a node, every count is tried


class _Placeholders:
    """The placeholders that have room, and the order in which a pod tries them."""

    def __init__(self, held: Iterable[Allocation]) -> None:
        self._by_row: dict[int, list[Allocation]] = {}
        for alloc in sorted(held, key=lambda alloc: (alloc.pod.shape.size, alloc.pod.task.key)):
            self._by_row.setdefault(alloc.row, []).append(alloc)
        self._by_shape: dict[Shape, list[Allocation]] = {}
        for alloc in sorted(chain(*self._by_row.values()), key=lambda alloc: alloc.pod.shape.size):
            self._by_shape.setdefault(alloc.pod.shape, []).append(alloc)
        self._resumable: dict[Shape, Iterator[list[Allocation]]] = {}
        self._uncovered: set[Shape] = set()

    def choices(self, pod: PodInfo, *, by_shape: bool) -> Iterator[list[Allocation]]:
        """Yield single placeholders that cover the pod, smallest first, and then several on one node.

        With `by_shape`, only its shape decides where the pod may go, so it resumes the last such search.
        """
        choices = self._choices(pod)
        return self._resumable.setdefault(pod.shape, choices) if by_shape else choices

    def _choices(self, pod: PodInfo) -> Iterator[list[Allocation]]:
        if pod.shape not in self._uncovered:
            choices = chain(self._singles(pod), self._several(pod))
            if first := next(choices, None):
                yield first
                yield from choices
            else:
                self._uncovered.add(pod.shape)

    def _singles(self, pod: PodInfo) -> Iterator[list[Allocation]]:
        for alike in self._by_shape.values():
            refused_on = -1
            for alloc in alike if _covers(dict(alike[0].pod.demand), pod) else ():
                if alloc.row != refused_on and _is_held(alloc):
                    yield [alloc]
                    refused_on = alloc.row if _is_held(alloc) else -1

    def _several(self, pod: PodInfo) -> Iterator[list[Allocation]]:
        """Yield a node's smallest placeholders. After a refusal, add more that may bring what lacked."""
        for on_row in self._by_row.values():
            group: list[Allocation] = []
            reserved: Totals = {}
            refused_with = 0  # how many resources the last refused group had
            for alloc in filter(_is_held, on_row):
                if not all(map(_is_held, group)):
                    group = list(filter(_is_held, group))
                    reserved, refused_with = total(each.pod.demand for each in group), 0
                group.append(alloc)
                add(reserved, alloc.pod.demand)
                worth_trying = len(group) > 1 and (len(group) <= _FEW or len(reserved) > refused_with)
                if worth_trying and _covers(reserved, pod):
                    yield list(group)
                    refused_with = len(reserved)


@dataclass(eq=False)
class ReservationClaims:
    cluster: Cluster
    gangs: Gangs
    reservations: Reservations

    def claim(self, job: JobInfo) -> list[Allocation]:
        """Place the job's next step, using as much of its reservation as fits, and hand that part over.

        Later steps that find placeholders follow at once: their room is the job's already.
        """
        info = self.reservations.target_of(job)
        if not (info and (held := info.allocations(RESERVED))):
            return []
        placeholders = _Placeholders(held)
        allocs: list[Allocation] = []
        taken: list[PodInfo] = []
        while pods := self.gangs.select(job, {}):
            with self.cluster.trial() as trial:
                released = self._take_all(pods, placeholders)
                if not (released and self._place_rest(job, pods, released)):
                    break
                if violation(self.cluster.queues, job, pods):
                    break
                trial.keep()
            allocs += allocations_of(pods)
            taken += (alloc.pod for alloc in released)
        if taken:
            self.reservations.hand_over(info, taken, job)
            info.claimed_by.update(alloc.pod for alloc in allocs)
        return allocs

    def claimable(self, job: JobInfo, pods: Sequence[PodInfo]) -> list[Allocation]:
        """Return the placeholders that these pods would take if the rest of the pods had room."""
        with self.cluster.trial():
            return self._take_all(pods, _Placeholders(self.reservations.held_for(job)))

    def fulfil(self, job: JobInfo, info: ReservationInfo, allocs: Sequence[Allocation]) -> None:
        """Hand over one unplaced placeholder for each owner pod that found capacity by itself."""
        allocs = [alloc for alloc in allocs if alloc.pod not in info.claimed_by]
        if not allocs:
            return
        waiting = [*info.job.pending.values(), *(alloc.pod for alloc in info.allocations(NOMINATED))]
        # By stored node (all are under None too), then by shape: smallest shape first, next pod last.
        stacks: dict[str | None, dict[Shape, list[PodInfo]]] = {}
        for pod in sorted(
            sorted(waiting, key=lambda pod: pod.task.key, reverse=True), key=lambda p: p.shape.size
        ):
            for node in {None, info.nodes.get(pod.task.key)}:
                stacks.setdefault(node, {}).setdefault(pod.shape, []).append(pod)
        names = self.cluster.node_table.names
        matched: dict[PodInfo, None] = {}
        for alloc in allocs:
            for stack in chain(*(stacks.get(node, {}).values() for node in (names[alloc.row], None))):
                while stack and stack[-1] in matched:
                    stack.pop()
                if stack and _covers(dict(stack[-1].demand), alloc.pod):
                    matched[stack.pop()] = None
                    break
        if matched:
            self.reservations.hand_over(info, matched, job)

    def catch_up(self, info: ReservationInfo, owners: Sequence[JobInfo]) -> None:
        """After a restart, hand over what owners took before the stored status could record it."""
        known = len(info.handed_over)
        stored = Counter(node for key, node in info.nodes.items() if key not in info.handed_over)
        names = self.cluster.node_table.names
        for job in owners:
            allocs = sorted(job.allocations.values(), key=lambda a: (stored[names[a.row]], a.pod.task.key))
            if not info.ended:
                self.fulfil(job, info, allocs[known:])
            known = max(0, known - len(allocs))

    def _take_all(self, pods: Sequence[PodInfo], placeholders: _Placeholders) -> list[Allocation]:
        """Place each pod in the first of its choices that works. Return the placeholders that they took."""
        released: list[Allocation] = []
        for pod in pods:
            has_rules = pod.shape.requirements.peers or pod.avoided or self.cluster.kube.masks(pod)
            choices = placeholders.choices(pod, by_shape=not (has_rules or pod.task.mounts))
            released += next((allocs for allocs in choices if self._swap(pod, allocs)), ())
        return released

    def _swap(self, pod: PodInfo, placeholders: list[Allocation]) -> bool:
        with self.cluster.trial() as trial, self.gangs.placer.waiving(Rule.HELD):
            for alloc in placeholders:
                self.cluster.deallocate(alloc)
            if self.gangs.placer.place_on(pod, placeholders[0].row):
                trial.keep()
        return pod.allocation is not None

    def _place_rest(self, job: JobInfo, pods: list[PodInfo], released: list[Allocation]) -> bool:
        rows = self.cluster.node_table.mask_of(alloc.row for alloc in released)
        # Network limits can be checked only by placing all the pods together.
        if self.gangs.has_network_limits(job):
            for alloc in allocations_of(pods):
                self.cluster.deallocate(alloc)
        rest = [pod for pod in pods if pod.allocation is None]
        return not self.gangs.place(job, rest, rows) or not self.gangs.place(job, rest)


def _is_held(alloc: Allocation) -> bool:
    return alloc.pod.allocation is alloc


def _covers(reserved: Totals, pod: PodInfo) -> bool:
    """True if the pod asks for no more than is reserved, in the resources that are reserved."""
    return all(amount <= reserved.get(name, amount) for name, amount in pod.demand if name != PODS)
