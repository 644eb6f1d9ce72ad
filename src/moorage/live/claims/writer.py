"""The writes to one claim. Each names the version that it is for, so one that lands late does no harm."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import msgspec

from moorage.kube.client import JSON, MERGE_PATCH, STRATEGIC_PATCH, Client
from moorage.kube.errors import KubeError
from moorage.kube.listing import identify
from moorage.kube.rate_limit import Backoff
from moorage.live.binder import IN_FLIGHT
from moorage.live.informers import Informers
from moorage.live.paths import path_of, resource_of
from moorage.live.pod_writes import TIMEOUTS
from moorage.live.prebind import PreBindError
from moorage.model.dra import ClaimChoice
from moorage.model.tasks import Task
from moorage.objects.keys import EXTENDED_RESOURCE_CLAIM
from moorage.objects.kinds import POD, RESOURCE_CLAIM
from moorage.objects.wire.dra import ResourceClaim
from moorage.objects.writes import claims
from moorage.objects.writes.patches import Json, at_version

T = TypeVar("T")

MAX_ATTEMPTS = 8
WATCH_TIMEOUT = 60.0  # longer than a silent watch lasts


class ClaimWriter:
    """Retries conflicts and unknown outcomes from a fresh read. Writes to one claim take turns."""

    def __init__(self, client: Client, informers: Informers) -> None:
        self._client = client
        self._informers = informers
        self._cached = informers.catalog.objects(RESOURCE_CLAIM)
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def reserve(self, choice: ClaimChoice, tasks: Sequence[Task]) -> str:
        """Allocate the claim if need be, and reserve it for the pods. Return the version that shows it."""

        async def attempt(number: int) -> str:
            known = None if number else self._cached.get(choice.claim)
            # An allocated claim may need no write, and then nothing would tell that the cache is behind.
            if known is None or known.status.allocation:
                known = msgspec.convert(await self.read(choice.claim), ResourceClaim | None)
            return await self._reserve(known, choice, tasks, _timeout(number))

        async with self._lock(choice.claim), self._slots:
            return await _retrying(attempt)

    async def create(self, choice: ClaimChoice, manifest: Json, task: Task) -> str:
        """Create the claim for a pod's extended resources, then allocate and reserve it."""
        path = resource_of(RESOURCE_CLAIM).path(task.namespace)

        async def attempt(number: int) -> str:
            if number == 0 or (stored := await self.read(choice.claim)) is None:
                version = await self._send("POST", path, manifest, JSON, _timeout(number))
                return await self._allocate(choice, [task], version, _timeout(number))
            known = msgspec.convert(stored, ResourceClaim)
            asked = {each.name: each.exactly and each.exactly.count for each in known.spec.devices.requests}
            if asked != {each.name: each.count for (each,) in choice.spec.requests}:
                raise PreBindError(f"the claim {choice.claim} is left from an earlier attempt")
            return await self._reserve(known, choice, [task], _timeout(number))

        async with self._lock(choice.claim), self._slots:
            return await _retrying(attempt)

    async def patch_pod_status(self, task: Task, patch: Json) -> None:
        path = path_of(POD, task.key, "status")
        async with self._slots:
            await _retrying(lambda number: self._send("PATCH", path, patch, MERGE_PATCH, _timeout(number)))

    async def release(self, key: str, uids: Collection[str], is_unwanted: Callable[[], bool]) -> None:
        """Undo `reserve` or `create` for these pods, and return once the watch shows it.

        With no `uids`, clear an allocation that has no consumers. `is_unwanted` is asked before each attempt.
        """
        async with self._lock(key):
            async with self._slots:
                version = await _retrying(partial(self._release, key, uids, is_unwanted))
            if version:
                await self._informers.within(
                    WATCH_TIMEOUT, lambda: key not in self._cached or self._shows(key, version)
                )

    async def until_seen(self, versions: dict[str, str]) -> None:
        """Return once the cache has these versions of claims, and so every allocation written before them."""
        unseen = list(versions.items())

        def shows_all() -> bool:
            while unseen and self._shows(*unseen[-1]):
                unseen.pop()
            return not unseen

        if not await self._informers.within(WATCH_TIMEOUT, shows_all):
            raise PreBindError(f"the watch has not shown the allocation of the claim {unseen[-1][0]}")

    async def read(self, key: str) -> Json | None:
        stored: Json | None = await self._client.find(path_of(RESOURCE_CLAIM, key))
        return stored

    async def _reserve(
        self, known: ResourceClaim | None, choice: ClaimChoice, tasks: Sequence[Task], timeout: float
    ) -> str:
        key = choice.claim
        if known is None or known.metadata.deletion_timestamp:
            raise PreBindError(f"the claim {key} was deleted")
        version, stored = known.metadata.resource_version, known.status.allocation
        if stored is None:
            if not choice.is_new:
                raise PreBindError(f"the claim {key} lost its allocation")
            version = await self._patch(key, "", version, claims.ADD_FINALIZER, timeout)
            return await self._allocate(choice, tasks, version, timeout)
        held = sorted((each.driver, each.pool, each.device) for each in stored.devices.results)
        if held != sorted(each.device for each in choice.allocation.results):
            raise PreBindError(f"the claim {key} has been allocated other devices")
        reserved = {each.uid for each in known.status.reserved_for}
        if missing := [task for task in tasks if task.uid not in reserved]:
            patch = claims.reservation_patch(known.status.reserved_for, missing)
            return await self._patch(key, "status", version, patch, timeout)
        return version

    async def _allocate(
        self, choice: ClaimChoice, tasks: Sequence[Task], version: str, timeout: float
    ) -> str:
        patch = claims.allocation_patch(choice, tasks, time.time())
        return await self._patch(choice.claim, "status", version, patch, timeout)

    async def _release(
        self, key: str, uids: Collection[str], is_unwanted: Callable[[], bool], attempt: int
    ) -> str | None:
        stored, timeout = await self.read(key), _timeout(attempt)
        if stored is None or not is_unwanted():
            return None
        metadata, is_allocated = stored["metadata"], "allocation" in stored.get("status", ())
        version: str = metadata["resourceVersion"]
        if patch := claims.release_patch(stored, uids):
            version = await self._patch(key, "status", version, patch, timeout)
            is_allocated = "allocation" not in patch["status"]
        if not is_allocated and claims.has_finalizer(stored):
            # This also makes a new version, which stops an allocation that is still on its way.
            version = await self._patch(key, "", version, claims.REMOVE_FINALIZER, timeout)
        if not is_allocated and EXTENDED_RESOURCE_CLAIM in metadata.get("annotations", ()):
            await self._client.delete(path_of(RESOURCE_CLAIM, key), uid=metadata["uid"])
        return version

    async def _patch(self, key: str, subresource: str, version: str, patch: Json, timeout: float) -> str:
        path, content_type = (
            path_of(RESOURCE_CLAIM, key, subresource),
            MERGE_PATCH if subresource else STRATEGIC_PATCH,
        )
        return await self._send("PATCH", path, at_version(version, patch), content_type, timeout)

    async def _send(self, method: str, path: str, body: Json, content_type: str, timeout: float) -> str:
        answer = await self._client.write_once(method, path, body, content_type, timeout)
        return identify(msgspec.Raw(answer)).resource_version

    def _lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    def _shows(self, key: str, version: str) -> bool:
        """Whether the cache has this version or a later one. Versions of one resource are ordered numbers."""
        cached = self._cached.get(key)
        return cached is not None and int(cached.metadata.resource_version) >= int(version)


def _timeout(attempt: int) -> float:
    return TIMEOUTS[min(attempt, len(TIMEOUTS) - 1)]


async def _retrying(attempt: Callable[[int], Awaitable[T]]) -> T:
    backoff = Backoff()
    for number in range(MAX_ATTEMPTS - 1):
        try:
            return await attempt(number)
        except KubeError as error:
            if not _needs_another_read(error):
                raise
            await asyncio.sleep(backoff.delay(error.retry_after))
    return await attempt(MAX_ATTEMPTS - 1)


def _needs_another_read(error: KubeError) -> bool:
    return error.status in (401, 404, 409, 429) or error.may_have_applied
