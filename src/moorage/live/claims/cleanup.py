"""Releases claims that are reserved for pods of ours which are not being bound. Nothing in Kubernetes does.

Only the objects are consulted, so a new leader clears whatever a crash or a late write left behind.
"""

import asyncio
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from moorage.engine.engine import Engine
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.live import pod_writes
from moorage.live.claims.writer import ClaimWriter
from moorage.live.informers import Informers, Wire
from moorage.live.observer import Observer
from moorage.live.write_queue import WriteQueue
from moorage.model.decisions import Placement, Start
from moorage.model.statuses import PendingPod, Status
from moorage.model.tasks import Task
from moorage.objects.keys import EXTENDED_RESOURCE_CLAIM
from moorage.objects.kinds import RESOURCE_CLAIM, Kind
from moorage.objects.wire.dra import ResourceClaim

log = logging.getLogger(__name__)

LINGER = 2.0  # long enough for the engine to place the pod on the devices that it has
RESUME_TIMEOUT = 5.0


class ClaimCleanup(Observer):
    def __init__(self, client: Client, informers: Informers, engine: Engine, writer: ClaimWriter) -> None:
        self.in_progress: set[str] = set()  # the UIDs of pods, from PreBind until bound or rolled back
        self._client = client
        self._informers = informers
        self._claims = informers.catalog.objects(RESOURCE_CLAIM)
        self._pods = engine.jobs.pods  # unlike the informers' pods, these know which shard they belong to
        self._writer = writer
        self._write_queue = WriteQueue("the release of claims", 16, informers.synced, max_wait=0.0)

    async def run(self) -> None:
        self._informers.on_wire.append(self._on_wire)
        for key in self._claims:
            self._consider(key)
        await self._write_queue.run()

    async def resume(self) -> None:
        """Delete the claims that a former leader made for unbound pods' extended resources.

        This comes before the first decision. The engine cannot reuse such a claim, so its pod would evict
        others to get devices that it holds already.
        """
        claims = self._claims.items()
        extended = [key for key, claim in claims if EXTENDED_RESOURCE_CLAIM in claim.metadata.annotations]
        cleanups = [self._clean(key) for key in extended if self._idle_holders(key)]
        with suppress(TimeoutError):  # `run` tries again whatever fails
            async with asyncio.timeout(RESUME_TIMEOUT):
                await asyncio.gather(*cleanups, return_exceptions=True)

    def bound(self, placement: Placement) -> None:
        if self.in_progress:
            self.in_progress.discard(placement.task.uid)

    def not_bound(self, start: Start, placement: Placement, cause: str) -> None:
        self.in_progress.discard(placement.task.uid)

    def statuses_changed(self, statuses: Sequence[Status]) -> None:
        """Check a waiting pod's claims too: the pod may have come from another shard, or be pinned by one."""
        for status in statuses:
            if isinstance(status, PendingPod) and status.task.claims and status.task.ours:
                for key in status.task.claims:
                    self._consider(key)
                    if status.pending_status.reason.fits_no_node and self._is_unused(key):
                        self._write_queue.put((key, None), partial(self._deallocate, key), LINGER)

    async def release(self, reserved: Collection[tuple[str, Task]]) -> None:
        """Release these claims of pods that were not bound. What fails is tried again in the background."""
        by_claim: dict[str, list[Task]] = {}
        for key, task in reserved:
            self.in_progress.discard(task.uid)
            by_claim.setdefault(key, []).append(task)

        async def release(key: str, tasks: list[Task]) -> None:
            try:
                await self._release(key, tasks)
            except KubeError as error:
                log.warning("cannot release the claim %s yet: %s", key, error)
                self._enqueue(key)

        await asyncio.gather(*(release(key, tasks) for key, tasks in by_claim.items()))

    def _on_wire(self, kind: Kind, key: str, wire: Wire | None) -> None:
        if kind is RESOURCE_CLAIM and wire is not None:
            self._consider(key)

    def _consider(self, key: str) -> None:
        if any(task.uid not in self.in_progress for task in self._idle_holders(key)):
            self._enqueue(key)

    def _enqueue(self, key: str) -> None:
        self._write_queue.put(key, partial(self._clean, key), LINGER)

    async def _clean(self, key: str) -> None:
        holders = self._idle_holders(key)
        if any(task.uid in self.in_progress for task in holders):
            self._enqueue(key)  # the new attempt may not use this claim
        stale = []
        for task in holders:
            # The cache may not show a bind yet, and a bound pod must keep its devices.
            if task.uid not in self.in_progress and (
                task.node or await pod_writes.is_unbound(self._client, task)
            ):
                stale.append(task)
        if stale:
            log.info("releasing the claim %s, as %s does not use it", key, stale[0].key)
            await self._release(key, stale)

    async def _release(self, key: str, tasks: list[Task]) -> None:
        def is_unwanted() -> bool:
            latest = (self._informers.current(task) for task in tasks)
            return not any(task and (task.uid in self.in_progress or _uses(task, key)) for task in latest)

        await self._writer.release(key, {task.uid for task in tasks}, is_unwanted)

    async def _deallocate(self, key: str) -> None:
        await self._writer.release(key, (), partial(self._is_unused, key))

    def _is_unused(self, key: str) -> bool:
        claim: ResourceClaim | None = self._claims.get(key)
        return bool(claim and claim.status.allocation and not claim.status.reserved_for)

    def _idle_holders(self, key: str) -> list[Task]:
        """The pods of ours that have the claim, by a reservation or as its owner, and do not run with it."""
        claim: ResourceClaim | None = self._claims.get(key)
        if claim is None:
            return []
        is_extended = EXTENDED_RESOURCE_CLAIM in claim.metadata.annotations
        holders = []
        for each in claim.metadata.owner_references if is_extended else claim.status.reserved_for:
            pod = self._pods.get(f"{claim.metadata.namespace}/{each.name}")
            task = self._informers.current(pod.task) if pod and pod.task.ours else None
            if task and task.uid == each.uid and not (task.node and (not is_extended or _uses(task, key))):
                holders.append(task)
        return holders


def _uses(task: Task, key: str) -> bool:
    return task.node is not None and (key in task.claims or key == task.extended_claim)
