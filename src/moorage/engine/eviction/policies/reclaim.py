"""Reclaim: a job evicts pods of other queues that use more than their quota, or more than their fair share.

Two queues are compared where their branches part, so a child's quota does not shield a parent that borrows.
This module has what both grounds need, and reclaim by quota; `reclaim_share.py` has the other.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from moorage.engine.cache.allocation_table import AllocationTable
from moorage.engine.eviction.claim_sharers import ClaimSharers
from moorage.engine.eviction.elastic import lost_together
from moorage.engine.eviction.policies.base import EvictionPolicy, Outlook
from moorage.engine.eviction.removed_pods import RemovedPods, gone_of
from moorage.engine.queues.entitlement import (
    branch_of,
    is_within_quota,
    quota_for,
)
from moorage.engine.queues.model_quotas import is_judged_by_model, models_with_quota
from moorage.engine.state.gpu_models import model_in
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import Allocation, JobInfo, QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.state.totals import Totals, less, total
from moorage.model.gpus import GPU
from moorage.model.reasons import EvictionReason
from moorage.resources.names import PODS, is_extended


class Threshold(NamedTuple):
    """A queue may lose a pod while it is above this in at least one of the resources."""

    queue: QueueInfo
    amounts: Mapping[str, Amount | float]

    def excess(self, sharers: ClaimSharers | None = None) -> dict[str, Amount | float]:
        """With `sharers`, as it would be if the queue paid for all the shared claims that it uses."""
        used = self.queue.staying()
        if sharers and self.queue in sharers.by_queue:
            used = total((used.items(), self.queue.counted(sharers.by_queue[self.queue]).items()))
        return {name: used[name] - most for name, most in self.amounts.items() if used.get(name, 0) > most}


class Reclaim(EvictionPolicy):
    """What both grounds share. Thresholds date from before the search; usage follows the trial."""

    reason = EvictionReason.RECLAIMED

    def borrowers(self, among: Iterable[QueueInfo]) -> dict[QueueInfo, list[Threshold]]:
        """Return the leaf queues among these that the job may take from, each with its thresholds."""
        raise NotImplementedError

    @cached_property
    def exemptions(self) -> dict[str, Mask]:
        """By cause, the slots of pods that are safe from this ground, although no protection applies."""
        return {}

    def candidates(self, table: AllocationTable) -> Mask | None:
        preemptor, facts = self.preemptor, table.facts
        own, queues = preemptor.queue, preemptor.cluster.queues
        if not (queues.settings.reclaim and queues.has_preemptible(outside=own)):
            return None
        self.outlook = Outlook.ABOVE_SHARE if queues.has_past else Outlook.ANY_CHANGE
        others = (
            each for each in queues.queues.values() if each.jobs and each is not own and each.preemptible
        )
        found = self.borrowers(others)
        self._thresholds = {queue: found[queue] for queue in found if not self.unreclaimable_ancestor(queue)}
        if not self._thresholds:
            return None
        return self.settled(_of_queues(table, self._thresholds) & facts["preemptible"])

    def may_accept(self, victims: Sequence[Allocation]) -> bool:
        gangs, sharers = self.preemptor.gangs, self.preemptor.sharers
        for queue, jobs in by_queue(victims).items():
            parts = [each for job, some in jobs.items() for each in lost_together(gangs, job, some)]
            going = [total(alloc.charge for alloc in each) for each in parts]
            losses = list(map(sharers.loss, parts)) if sharers else going
            if not all(was_above(each, losses, to_lose=going) for each in self._thresholds[queue]):
                return False
        return True

    def accepts(self, victims: Sequence[Allocation], removed: RemovedPods) -> bool:
        return self.may_lose(victims, removed, only_freed=False)

    def accepts_placement(
        self, victims: Sequence[Allocation], removed: RemovedPods, placed: Sequence[Allocation]
    ) -> bool:
        """True if the job is on the GPU models that it was judged on, and shared claims come free as counted.

        A claim's pods are removed one by one, so only now can it be required that none of them stays.
        """
        if self.preemptor.gangs.placer.models.active:
            unclaimed = models_with_quota(self.preemptor.queue) - self.preemptor.asked.keys()
            if any(model_in(alloc.charge) in unclaimed for alloc in placed):
                return False  # the job was not judged against its queue's quota of that model
        return not self.preemptor.sharers or self.may_lose(victims, removed, only_freed=True)

    def may_lose(self, victims: Sequence[Allocation], removed: RemovedPods, *, only_freed: bool) -> bool:
        """True if the victims' queues were above their thresholds. For `only_freed`, see `ClaimSharers`."""
        return all(
            not self.guarantor(queue, chain(*jobs.values()))
            and self._borrows_models(queue, jobs, removed)
            and all(
                was_above(each, self.losses(removed, queue, jobs, only_freed=only_freed))
                for each in self._thresholds[queue]
            )
            for queue, jobs in by_queue(victims).items()
        )

    def entitlement(self, branch: QueueInfo, resource: str, quota: Amount | float) -> Amount | float:
        """Return how much of a resource in its quota the branch keeps against this ground."""
        return quota

    def _borrows_models(self, queue: QueueInfo, jobs: Iterable[JobInfo], removed: RemovedPods) -> bool:
        """False if a victim is within its queue's quota of its GPU model, whatever other pods borrow."""
        preemptor = self.preemptor
        if not preemptor.gangs.placer.models.active or queue in preemptor.queue.path:
            return True
        branch, gone = branch_of(queue, preemptor.queue), removed.tried[queue]
        parts = (each for job in jobs for each in lost_together(preemptor.gangs, job, gone_of(gone[job])))
        for loss in map(preemptor.sharers.loss, parts):
            if is_judged_by_model(branch, loss):
                quota = quota_for(branch, loss).items()
                kept = {name: self.entitlement(branch, name, most) for name, most in quota if name != GPU}
                if not was_above(
                    Threshold(branch, kept), self.losses(removed, queue, jobs, only_freed=False)
                ):
                    return False
        return True

    def losses(
        self, removed: RemovedPods, queue: QueueInfo, likeliest: Iterable[JobInfo], *, only_freed: bool
    ) -> Iterator[Totals]:
        """Lazily yield all that the queue has lost in the trial, beginning with the `likeliest` jobs.

        Each loss is that of an elastic pod, a whole sub-gang or a whole job.
        """
        tried, preemptor = removed.tried[queue], self.preemptor
        for job in chain(likeliest, tried):
            if gone := gone_of(tried[job]):
                for some in lost_together(preemptor.gangs, job, gone):
                    yield preemptor.sharers.loss(some, only_freed=only_freed)

    def exhausted_queues(self, victims: Sequence[Allocation]) -> list[QueueInfo]:
        """Return every queue that is down to a threshold, whether or not it has victims.

        A branch's threshold is shared by its leaves, so one leaf's victims can exhaust the others too.
        """
        sharers, thresholds = self.preemptor.sharers, self._thresholds.items()
        return [queue for queue, some in thresholds if not all(each.excess(sharers) for each in some)]

    def unreclaimable_ancestor(self, borrower: QueueInfo) -> QueueInfo | None:
        """Return the first unreclaimable queue from the borrower up to below the common ancestor."""
        levels = borrower.path_outside(self.preemptor.queue)
        return next((level for level in levels if not level.spec.reclaimable), None)

    def guarantor(self, borrower: QueueInfo, victims: Iterable[Allocation]) -> QueueInfo | None:
        """Return the borrower or an ancestor that is below its guarantee without these victims, if any is."""
        levels = [level for level in borrower.path_outside(self.preemptor.queue) if level.spec.guarantee]
        victims = list(victims) if levels else []
        going = total(alloc.charge for alloc in victims if alloc.pod.allocation is alloc)
        taken = self.preemptor.sharers.loss(victims)
        for level in levels:
            left, stated = less(level.staying(), going), level.spec.guarantee.nanos
            if any(
                left.get(name, 0) < min(stated.get(name, 0), level.guarantee.get(name, 0)) for name in taken
            ):
                return level
        return None


class ReclaimQuota(Reclaim):
    """A job within its queue's quota takes from any queue above its own quota, whatever the shares.

    Shares are capped by demand, so free room that the job cannot use would otherwise protect the borrower.
    """

    def borrowers(self, among: Iterable[QueueInfo]) -> dict[QueueInfo, list[Threshold]]:
        own, asked = self.preemptor.queue, self.preemptor.asked
        claims = {level: quota_for(level, asked) for level in own.path[:-1] if is_within_quota(level, asked)}
        found = {}
        if claims:
            self.outlook = Outlook.ANY_CHANGE
        for queue in among if claims else ():
            if claim := claims.get(own.path[-2] if queue.error else branch_of(own, queue)):
                if queue.error or queue in own.path:
                    # A parent's quota is for its children. A queue outside the tree has just what it states.
                    quota = queue.spec.quota.nanos if queue.error else {}
                    threshold = Threshold(
                        queue, {name: quota.get(name, 0) for name in queue.counted(dict.fromkeys(claim, 1))}
                    )
                else:
                    threshold = _quota_threshold(branch_of(queue, own), claim, asked)
                if threshold.excess(self.preemptor.sharers):
                    found[queue] = [threshold]
        return found

    def candidates(self, table: AllocationTable) -> Mask | None:
        lent = super().candidates(table)
        if lent is not None:
            # A leaf within its own quota would only go on to reclaim from the sibling that borrows.
            asked = self.preemptor.asked
            modest = [queue for queue in self._thresholds if is_within_quota(queue, asked, 0)]
            if 0 < len(modest) < len(self._thresholds):
                self.last_resort = lent & _of_queues(table, modest)
        return lent


def _quota_threshold(branch: QueueInfo, claim: Iterable[str], asked: Mapping[str, Amount]) -> Threshold:
    """Return the quota above which a branch borrows. It has none of a device that its quota leaves out."""
    unlimited = branch.spec.unlimited_quota
    claimed = branch.counted({name: 1 for name in claim if is_extended(name)})
    names = [name for name in branch.counted(asked) if name != PODS and name not in unlimited]
    if branch.quota or unlimited:
        names = [name for name in names if name in branch.quota or name in claimed]
    if is_judged_by_model(branch, asked):
        names = [name for name in names if name != GPU]
    return Threshold(branch, {name: branch.quota.get(name, 0) for name in names})


def was_above(threshold: Threshold, losses: Iterable[Totals], to_lose: Sequence[Totals] = ()) -> bool:
    """True if the losses can be ordered so that the queue is above the threshold before each of them.

    Usage only falls, so checking the last one is enough. `to_lose` has yet to be removed in the trial.
    """
    queue = threshold.queue
    used, going = queue.staying(), queue.counted(total(loss.items() for loss in to_lose))
    gaps = [(name, most - used.get(name, 0) + going.get(name, 0)) for name, most in threshold.amounts.items()]
    return any(gap < 0 for _, gap in gaps) or any(
        loss.get(name, 0) > gap for loss in map(queue.counted, losses) for name, gap in gaps
    )


def _of_queues(table: AllocationTable, queues: Iterable[QueueInfo]) -> Mask:
    return np.isin(table.facts["queue"], [queue.number for queue in queues], kind="table")


def by_queue(victims: Iterable[Allocation]) -> dict[QueueInfo, dict[JobInfo, list[Allocation]]]:
    found: dict[QueueInfo, dict[JobInfo, list[Allocation]]] = {}
    for alloc in victims:
        if queue := alloc.pod.job.queue:
            found.setdefault(queue, {}).setdefault(alloc.pod.job, []).append(alloc)
    return found
