"""Evicts a pod that was bound and cannot start, as its devices are gone or another scheduler's pod has them.

Either takes a write that lands after the check before the bind: a rival's allocation, or the bind or the
release of a leader that has been replaced. A pod that has started is never evicted for it.
"""

import logging
from functools import partial

from moorage.engine.devices.dra.inventory import matches_term
from moorage.engine.engine import Engine
from moorage.live.claims.holders import DeviceHolders
from moorage.live.evictor import Evictor
from moorage.live.gang_peers import is_active, peers_to_release
from moorage.live.informers import Informers
from moorage.live.observer import Observer
from moorage.live.write_queue import WriteQueue
from moorage.model.decisions import Placement, Start
from moorage.model.dra import ResourceClaim
from moorage.model.nodes import Node
from moorage.model.tasks import Phase, Task
from moorage.objects.kinds import RESOURCE_CLAIM
from moorage.objects.writes.events import device_lost

log = logging.getLogger(__name__)

GRACE = 3.0  # for the watches to catch up, and for the kubelet to start one of two rivals


class LostDevices(Observer):
    def __init__(
        self, informers: Informers, engine: Engine, holders: DeviceHolders, evictor: Evictor
    ) -> None:
        self._informers = informers
        self._pods = engine.jobs.pods  # unlike the informers' pods, these know which shard they belong to
        self._holders = holders
        self._evictor = evictor
        self._checks = WriteQueue("the eviction of pods without devices", 4, informers.synced, max_wait=0.0)

    async def run(self) -> None:
        self._holders.on_change.append(self._claim_changed)
        await self._checks.run()

    def suspect(self, key: str) -> None:
        """Check the pod in a moment, if it is bound by then."""
        self._checks.put(key, partial(self._check, key), GRACE)

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None:
        if placement.claims:
            self.suspect(placement.task.key)

    def _claim_changed(self, before: ResourceClaim | None, after: ResourceClaim | None) -> None:
        for pod in set(before.reserved_for if before else ()).difference(after.reserved_for if after else ()):
            if pod in self._pods:
                self.suspect(pod)
        if after and not before and (device := self._holders.contested(after.key)):
            log.warning("the claim %s was allocated %s, which is taken", after.key, device)
            for claim in self._holders.neighbours(after.key).values():
                for pod in claim.reserved_for:
                    self.suspect(pod)

    async def _check(self, key: str) -> None:
        task = self._unstarted(key)
        if task is None:
            return
        if self._cause(task):
            await self._informers.watchers[RESOURCE_CLAIM].refresh()
            task = self._unstarted(key)
            if task is None or (self._informers.up_to_date and await self._evict(task)):
                return
        if self._cause(task) or any(map(self._holders.contested, _claims_of(task))):
            self.suspect(key)

    async def _evict(self, task: Task) -> bool:
        cause = self._cause(task)
        if cause is None:
            return False
        peers = peers_to_release(self._informers, task)
        return await self._evictor.evict_to_repair(task, device_lost(task, cause), peers)

    def _unstarted(self, key: str) -> Task | None:
        pod = self._pods.get(key)
        task = self._informers.current(pod.task) if pod and pod.task.ours else None
        return task if task and is_active(task) and task.phase is Phase.PENDING else None

    def _cause(self, task: Task) -> str | None:
        node = self._informers.all(Node).get(task.node or "")
        for key in _claims_of(task):
            claim = self._informers.all(ResourceClaim).get(key)
            if claim is None or claim.allocation is None:
                return f"its claim {key} has no devices"
            terms = claim.allocation.nodes
            if node and terms is not None and not any(matches_term(node, term) for term in terms):
                return f"its claim {key} has the devices of another node"
            if device := self._holders.contested(key, self._has_a_bound_pod):
                return f"its device {device} was also given to another pod"
        return None

    def _has_a_bound_pod(self, claim: ResourceClaim) -> bool:
        tasks = map(self._informers.all(Task).get, claim.reserved_for)
        return any(task and is_active(task) for task in tasks)


def _claims_of(task: Task) -> list[str]:
    return [key for key in (*task.claims, task.extended_claim) if key]
