"""Reclaim by fair share. With past usage it evicts less, since a queue that waits is paid back later."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from moorage.engine.cache.allocation_table import AllocationTable, gpu_parts
from moorage.engine.eviction import search_budget
from moorage.engine.eviction.policies.base import Outlook
from moorage.engine.eviction.policies.preempt import Preempt
from moorage.engine.eviction.policies.reclaim import Reclaim, Threshold, by_queue, was_above
from moorage.engine.eviction.removed_pods import RemovedPods, gone_of
from moorage.engine.queues.entitlement import (
    binding_overshoot,
    branch_of,
    is_far_ahead,
    overshoot,
    quota_for,
)
from moorage.engine.queues.users import precedes
from moorage.engine.state.gpu_models import model_in
from moorage.engine.state.job_settings import may_preempt
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import Allocation, QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.state.totals import Totals, less, total
from moorage.model.gpus import GPU, VGPU_CARDS, VGPU_CORES, VGPU_MEMORY, VGPU_NUMBER

_LOSS_WEIGHT = 4  # a lost GPU-hour counts as this many that a queue waits for, and gets back later
_RETRY_WHEN_AHEAD = 600.0  # a queue's lead shrinks with no event to tell of it


class ReclaimShare(Reclaim):
    """A job within its queue's share takes from queues that are above theirs in a resource that it lacks."""

    def borrowers(self, among: Iterable[QueueInfo]) -> dict[QueueInfo, list[Threshold]]:
        own, queues, asked = self.preemptor.queue, self.preemptor.cluster.queues, self.preemptor.asked
        # A job that is behind its queue's hold comes after the holder in the queue's share too.
        wanted = total((asked.items(), self._held_ahead().items()))
        self._overshoots = {
            level: binding_overshoot(level, wanted, queues.share(level)) for level in own.path[:-1]
        }
        given_up = own.preemptible if Preempt in self.preemptor.candidates else {}
        if not self._is_within_share(own, given_up):
            return {}
        self.outlook = max(self.outlook, Outlook.WITHIN_SHARE)
        # In a resource where its own queue is above its share too, the borrower could reclaim straight back.
        above = overshoot(own, asked, queues.share(own)).keys() - self._overshoots.get(own, {}).keys()
        names, found = {name: 1 for name in asked if name not in above}, {}
        for queue in among:
            if not queue.error and self._is_within_share(branch_of(own, queue), given_up):
                levels = dict.fromkeys((queue, branch_of(queue, own)))
                thresholds = [
                    Threshold(each, {n: each.share.get(n, 0) for n in each.counted(names)}) for each in levels
                ]
                if all(each.excess(self.preemptor.sharers) for each in thresholds):
                    found[queue] = thresholds
        return found

    @cached_property
    def exemptions(self) -> dict[str, Mask]:
        """Exempt the pods whose queue had its turn or that end soon, or all if the job's queue is far ahead.

        Past usage makes up for a share that a queue has waited for, but nothing makes up for lost work.
        """
        cluster = self.preemptor.cluster
        table, now = cluster.table(), cluster.now
        facts = table.facts
        found = {"it was that queue's turn, by past usage": facts["in_turn"]}
        if not cluster.queues.has_past:
            return found
        if is_far_ahead(cluster.queues, self.preemptor.queue, self.preemptor.asked):
            self.retry_at = min(self.retry_at, now + _RETRY_WHEN_AHEAD)
            return {
                f"queue {self.preemptor.queue.name} is far ahead of its share in past usage": facts["in_use"]
            }
        left, rates = facts["ends"] - now, facts["loss_rate"]
        ends_soon = (left > 0) & (left <= cluster.settings.max_protection)
        rates = np.where(facts["gang"], np.bincount(facts["gang"], rates)[facts["gang"]], rates)
        gained = np.minimum(rates, gpu_parts(self.preemptor.asked.items())) * np.where(ends_soon, left, 0)
        return found | {
            "it was lent until the running pods' stated end": ends_soon & self.preemptor.started_ahead,
            "the running pods state an end, and evicting them would lose too much GPU time": ends_soon
            & (_LOSS_WEIGHT * rates * (now - facts["started"]) > gained),
        }

    def candidates(self, table: AllocationTable) -> Mask | None:
        preemptor, facts, cluster = self.preemptor, table.facts, self.preemptor.cluster
        if (lent := super().candidates(table)) is None:
            return None
        self._free = cluster.node_table.free.copy()
        self._idle = less(cluster.queues.pool, cluster.queues.root.allocated)
        for exempt in self.exemptions.values():
            lent &= ~exempt
        if not self._overshoots.get(preemptor.queue):
            return lent
        # The job is within its share only after preempting, so it can reclaim only on its victims' nodes.
        # Among many pods that seldom works, so it is tried last, and not for a large gang.
        lent &= preemptor.unclaimed
        if sum(map(np.count_nonzero, (lent, *preemptor.candidates.values()))) <= search_budget.FEW_CANDIDATES:
            return lent
        self.last_resort = lent = lent & np.isin(facts["row"], facts["row"][preemptor.candidates[Preempt]])
        return lent if len(preemptor.pods) <= search_budget.FEW_PODS and lent.any() else None

    def may_lose(self, victims: Sequence[Allocation], removed: RemovedPods, *, only_freed: bool) -> bool:
        """True if the victims' queues were above both their shares and their quotas.

        A queue within its quota would take the room straight back.
        """
        for queue, jobs in by_queue(victims).items():
            branch = branch_of(queue, self.preemptor.queue)
            quota = branch.quota and quota_for(branch, self.preemptor.sharers.loss(chain(*jobs.values())))
            if quota and not was_above(
                Threshold(branch, quota), self.losses(removed, queue, jobs, only_freed=only_freed)
            ):
                return False
        return super().may_lose(victims, removed, only_freed=only_freed)

    def entitlement(self, branch: QueueInfo, resource: str, quota: Amount | float) -> Amount | float:
        return max(quota, branch.share.get(resource, 0))

    def accepts_placement(
        self, victims: Sequence[Allocation], removed: RemovedPods, placed: Sequence[Allocation]
    ) -> bool:
        if self._would_be_preempted or not super().accepts_placement(victims, removed, placed):
            return False
        own, lacked = self.preemptor.queue, dict.fromkeys(self._lacked(placed), 1)
        displaced = (
            total(each.charge for each in self._displaced(removed)) if any(self._overshoots.values()) else {}
        )
        for queue, jobs in by_queue(victims).items():
            if not all(self._is_within_share(level, displaced) for level in (own, branch_of(own, queue))):
                return False
            for level, share in self._thresholds[queue]:
                in_lacked = Threshold(
                    level, {name: share[name] for name in level.counted(lacked) if name in share}
                )
                if not was_above(in_lacked, self.losses(removed, queue, jobs, only_freed=True)):
                    return False
        return True

    @cached_property
    def _would_be_preempted(self) -> bool:
        """True if a waiting job of the same queue would take the room from this one, judged by amounts.

        That job could not reclaim the room itself, so it would soon be reclaimed, and all would begin again.
        """
        job, own, queues = self.preemptor.job, self.preemptor.queue, self.preemptor.cluster.queues
        if not (queues.settings.preempt and all(pod.preemptible for pod in self.preemptor.pods)):
            return False
        higher = (
            each for each in own.jobs if each.priority > job.priority and each.eligible and each.pending
        )
        room = total((self.preemptor.asked.items(), own.preemptible.items(), self._idle.items()))
        minimums = (self.preemptor.gangs.select(each, {}) for each in higher if may_preempt(each))
        return any(
            all(amount <= room.get(name, 0) for name, amount in total(pod.demand for pod in pods).items())
            for pods in filter(None, minimums)
        )

    def _held_ahead(self) -> Totals:
        own, job = self.preemptor.queue, self.preemptor.job
        holder = self.preemptor.cluster.queues.holder_in(own)
        ahead = holder is not None and precedes(holder, job)
        return {name: own.held[name] for name in own.held.keys() & self.preemptor.asked} if ahead else {}

    def _is_within_share(self, level: QueueInfo, given_up: Mapping[str, Amount]) -> bool:
        """True if the job leaves this queue on its path within its share, once these amounts are given up."""
        freed = level.counted(given_up)
        return all(freed.get(name, 0) >= over for name, over in self._overshoots.get(level, {}).items())

    def _displaced(self, removed: RemovedPods) -> Iterator[Allocation]:
        """Yield the victims from the job's own queue that are in its way. Only those count as given up."""
        rows = {alloc.row for alloc in self.preemptor.job.allocations.values()}
        for allocs in removed.tried.get(self.preemptor.queue, {}).values():
            gone = gone_of(allocs)
            if any(alloc.row in rows for alloc in gone):
                yield from gone

    def _lacked(self, placed: Iterable[Allocation]) -> set[str]:
        """Return the resources that were short on the nodes where the job is placed, or under its limits."""
        by_row: dict[int, list[Allocation]] = {}
        for alloc in placed:
            by_row.setdefault(alloc.row, []).append(alloc)
        lacked = {violation.resource for violation in self.preemptor.violations}
        for row, some in by_row.items():
            aligned = (name for each in some for amounts in (each.zones or {}).values() for name in amounts)
            claimed = (GPU for each in some if each.devices and each.devices.gpus)
            lacked.update(self._short_on(row, some) or (*aligned, *claimed))
        if GPU in lacked:
            lacked.update(filter(None, (model_in(each.charge) for some in by_row.values() for each in some)))
        return lacked

    def _short_on(self, row: int, allocs: list[Allocation]) -> set[str]:
        cluster = self.preemptor.cluster
        index, card = cluster.node_table.index, cluster.cards.kind_on(row).resource
        wanted: Counter[str] = Counter()
        for shape in (alloc.pod.shape for alloc in allocs):
            wanted.update(dict(shape.amounts))
            if shape.share:
                wanted[card] += shape.share.devices
        free = self._free[row]
        short = {name for name, amount in wanted.items() if name in index and amount > free[index[name]]}
        if card in short and any(alloc.cards for alloc in allocs):
            short |= {GPU, VGPU_NUMBER, VGPU_MEMORY, VGPU_CORES} if card == VGPU_CARDS else {GPU}
        return short
