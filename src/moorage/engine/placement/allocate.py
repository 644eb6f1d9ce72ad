"""The allocate action: places a job's next step (see `Gangs.select`) in free capacity and queue limits."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from moorage.engine.placement.capacity import FitError
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import LimitViolation, is_bounded, violation
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import Allocation, JobInfo, PodInfo
from moorage.engine.state.shapes import Shape
from moorage.engine.state.totals import total


class AllocateFailure(NamedTuple):
    pods: Sequence[PodInfo]
    violation: LimitViolation | None = None  # None if the pods were within queue limits but did not fit
    model_violation: LimitViolation | None = None  # all that keeps them from free GPUs of one of their models


class AllocateResult(Struct):
    allocations: Sequence[Allocation]  # applied to the cluster; empty on failure
    failures: Sequence[AllocateFailure] = ()  # each set of pods that was tried, the largest first


class Allocator:
    def __init__(self, gangs: Gangs) -> None:
        self._placer = gangs.placer
        self._cluster = gangs.cluster
        self.gangs = gangs

    def attempt(self, job: JobInfo) -> AllocateResult:
        if not job.is_gang:
            (pod,) = job.pending.values()
            queues, share = self._cluster.queues, pod.shape.share
            bounded = is_bounded(queues, job)
            # The cost of a GPU memory share depends on the card, so a limit may rule out only some nodes.
            if not (bounded and share and share.cost_depends_on_card):
                exceeded = violation(queues, job, (pod,)) if bounded else None
                alloc = self._placer.place(pod) if exceeded is None else None
                if alloc is None:
                    return AllocateResult((), (AllocateFailure((pod,), exceeded),))
                if not (bounded and alloc.devices and alloc.charge != pod.demand):
                    return AllocateResult((alloc,))
                self._cluster.deallocate(alloc)  # its devices cost more here than they might elsewhere
        first = self._search(job, smallest=False)
        if not first.failures or self.gangs.satisfied(job) or _tried_all(job, first.failures[0]):
            return first
        # A large pod that fits may have left no room for the rest of the minimum, where small ones would.
        smallest = self.gangs.select(job, {}, smallest=True)
        if any(failure.pods == smallest for failure in first.failures):
            return first
        second = self._search(job, smallest=True)
        return second if second.allocations else AllocateResult((), [*first.failures, *second.failures])

    def _search(self, job: JobInfo, *, smallest: bool) -> AllocateResult:
        """Try ever smaller selections of pods until one is placed. `caps` limits the pods of each shape."""
        caps: dict[Shape, int] = {}
        skipped: set[str] = set()
        failures: list[AllocateFailure] = []
        while pods := self.gangs.select(job, caps, skipped, smallest=smallest):
            failure = self._try(job, pods, caps, skipped)
            if failure is None:
                return AllocateResult(allocations_of(pods))
            failures.append(failure)
            if _tried_all(job, failure):
                break
        return AllocateResult((), failures)

    def _try(
        self, job: JobInfo, pods: list[PodInfo], caps: dict[Shape, int], skipped: set[str]
    ) -> AllocateFailure | None:
        """Place the pods or, on failure, lower a cap or skip a sub-gang so that the next try differs."""
        if (exceeded := violation(self._cluster.queues, job, pods)) is None:
            outcome = self._place(job, pods)
            if isinstance(outcome, FitError):
                if outcome.sub_gang and outcome.sub_gang not in skipped:
                    skipped.add(outcome.sub_gang)
                else:
                    alike = sum(pod.shape is outcome.pod.shape for pod in pods)
                    caps[outcome.pod.shape] = min(outcome.placed_alike, alike - 1)
                return AllocateFailure(pods)
            if outcome is None or self._place_with_later_alternatives(job, pods):
                return None
            exceeded = outcome
        askers = (pod for pod in pods if exceeded.resource in exceeded.queue.counted(total([pod.demand])))
        shape = next(askers, pods[0]).shape  # only the group's `minResources` may name the resource
        caps[shape] = sum(pod.shape is shape for pod in pods) - 1
        return AllocateFailure(pods, exceeded)

    def _place(self, job: JobInfo, pods: list[PodInfo]) -> FitError | LimitViolation | None:
        """Place the pods. If they then pass a limit, try nodes where their cards or devices cost less."""
        exceeded: LimitViolation | None = None
        within: Mask | None = None
        while True:
            with self._cluster.trial() as trial:
                if error := self.gangs.place(job, pods, within):
                    return exceeded or error
                within = self._cheaper_rows(pods, within)
                if within is None or (exceeded := violation(self._cluster.queues, job, pods)) is None:
                    trial.keep()
                    return None

    def _place_with_later_alternatives(self, job: JobInfo, pods: list[PodInfo]) -> bool:
        alternatives = self._cluster.dra.alternatives
        for skips in alternatives.fallbacks(pods):
            with alternatives.skipping(skips):
                if self._place(job, pods) is None:
                    return True
        return False

    def _cheaper_rows(self, pods: list[PodInfo], within: Mask | None) -> Mask | None:
        """If some placed pods cost their queue more than estimated, return the nodes where they cost less."""
        for alloc in allocations_of(pods):
            if alloc.devices and alloc.charge != alloc.pod.demand:
                cheaper = self._cluster.dra.cheaper_rows(alloc)
                cheaper[alloc.row] = False
                return cheaper if within is None else cheaper & within
        costlier = [each for each in allocations_of(pods) if each.charge != each.pod.demand]
        shares = [(share, each.row) for each in costlier if (share := each.pod.shape.share)]
        if not shares:
            return None
        cheaper = self._cluster.cards.cheaper_rows(shares)
        return cheaper if within is None else cheaper & within


def _tried_all(job: JobInfo, failure: AllocateFailure) -> bool:
    """True if the failure covers every pending pod, so that there is no other selection to try."""
    return len(failure.pods) == len(job.pending)


def allocations_of(pods: Sequence[PodInfo]) -> list[Allocation]:
    return [pod.allocation for pod in pods if pod.allocation is not None]
