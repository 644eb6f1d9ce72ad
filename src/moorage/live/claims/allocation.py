"""Allocates and reserves all claims of a gang before any of its pods is bound.

1. Each claim gets the finalizer `delete-protection`, and then its `allocation` and `reservedFor` together.
2. Extended resources that a class meets get a claim of their own, which the pod's status names.
3. Once the watch shows these writes, no other claim may have the same device, capacity or counters.
4. The devices' binding conditions are awaited, and step 3 is checked again.
"""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence

from moorage.kube.errors import ApiError
from moorage.live.bind_refusals import BindRefusals
from moorage.live.binder import Binder
from moorage.live.claims.cleanup import ClaimCleanup
from moorage.live.claims.conditions import await_binding_conditions
from moorage.live.claims.holders import DeviceHolders
from moorage.live.claims.writer import ClaimWriter
from moorage.live.informers import Informers
from moorage.live.pod_writes import is_denial
from moorage.live.prebind import PreBind, PreBindError
from moorage.model.decisions import Placement, Start
from moorage.model.dra import ClaimChoice
from moorage.objects.kinds import POD, RESOURCE_CLAIM
from moorage.objects.writes.extended_claims import extended_claim, extended_claim_key, pod_status_patch


class ClaimAllocations(PreBind):
    """Claim PreBind. The API server lets two claims hold one device, so this also looks for a rival.

    It looks once the watch shows the gang's allocations, and so every allocation that was written before.
    """

    def __init__(
        self,
        informers: Informers,
        writer: ClaimWriter,
        holders: DeviceHolders,
        cleanup: ClaimCleanup,
        binder: Binder,
        refusals: BindRefusals,
    ) -> None:
        self._informers = informers
        self._pods = informers.catalog.objects(POD)
        self._watcher = informers.watchers[RESOURCE_CLAIM]
        self._writer = writer
        self._holders = holders
        self._cleanup = cleanup
        self._binder = binder
        self._refusals = refusals

    def is_needed(self, start: Start) -> bool:
        return any(each.claims or self._names_a_stale_claim(each) for each in start.placements)

    async def prepare(self, start: Start) -> None:
        if not self._watcher.served:
            raise PreBindError(f"the scheduler needs list and watch on {self._watcher.resource}")
        self._cleanup.in_progress.update(each.task.uid for each in start.placements)
        users: dict[str, list[Placement]] = {}
        choices: dict[str, ClaimChoice] = {}
        for placement in start.placements:
            self._check_unchanged(placement)
            for choice, key in zip(placement.claims, _claim_keys(placement), strict=True):
                users.setdefault(key, []).append(placement)
                choices.setdefault(key, choice)
        with self._binder.in_backlog(len(start.placements)):
            await self._writer.until_seen(await self._write(choices, users))
            for placement in filter(self._names_a_stale_claim, start.placements):
                await self._writer.patch_pod_status(placement.task, pod_status_patch(placement.task, None))
        self._check_for_rivals(choices)
        if await await_binding_conditions(self._informers, users):
            self._check_for_rivals(choices)

    async def roll_back(self, unbound: Sequence[Placement]) -> None:
        await self._cleanup.release([(key, each.task) for each in unbound for key in _claim_keys(each)])

    async def _write(
        self, choices: dict[str, ClaimChoice], users: dict[str, list[Placement]]
    ) -> dict[str, str]:
        """Write the pods' own claims, then those for extended resources. Return each claim's new version."""
        own = {key: choice for key, choice in choices.items() if not choice.extended}
        versions = await _all_of([self._reserve(choice, users[key]) for key, choice in own.items()])
        extended = {key: choice for key, choice in choices.items() if choice.extended}
        versions += await _all_of([self._create(choice, users[key][0]) for key, choice in extended.items()])
        return dict(zip([*own, *extended], versions, strict=True))

    def _check_for_rivals(self, choices: dict[str, ClaimChoice]) -> None:
        for key in choices:
            if device := self._holders.contested(key):
                raise PreBindError(f"the device {device} of the claim {key} went to another claim too")

    async def _reserve(self, choice: ClaimChoice, users: list[Placement]) -> str:
        try:
            return await self._writer.reserve(choice, [each.task for each in users])
        except ApiError as error:
            raise self._failure(users[0], choice.claim, error) from error

    async def _create(self, choice: ClaimChoice, placement: Placement) -> str:
        task = placement.task
        if (pod := self._pods.get(task.key)) is None:
            raise PreBindError(f"{task.key} was deleted")
        claim = extended_claim(task, pod, choice)
        try:
            version = await self._writer.create(claim.choice, claim.manifest, task)
            await self._writer.patch_pod_status(task, claim.pod_patch)
        except ApiError as error:
            raise self._failure(placement, claim.choice.claim, error) from error
        return version

    def _failure(self, placement: Placement, key: str, error: ApiError) -> PreBindError:
        """A policy's refusal counts as a refused bind, so that the job evicts nobody for nothing."""
        cause = f"cannot write the claim {key}: {error}"
        if is_denial(error):
            self._refusals.note(placement.task, placement.node, cause)
        return PreBindError(cause)

    def _check_unchanged(self, placement: Placement) -> None:
        """During an earlier PreBind step, a claim can be replaced by a namesake, or a class edited."""
        task, latest = placement.task, self._informers.current(placement.task)
        if latest and (latest.claims, latest.requirements.claims) != (task.claims, task.requirements.claims):
            raise PreBindError(f"a claim or class of {task.key} changed after it was placed")

    def _names_a_stale_claim(self, placement: Placement) -> bool:
        """True if the pod's status names the claim of an earlier attempt, which a kubelet would wait for."""
        pod = self._pods.get(placement.task.key)
        if pod is None or pod.status.extended_resource_claim_status is None:
            return False
        return not any(choice.extended for choice in placement.claims)


def _claim_keys(placement: Placement) -> Iterator[str]:
    return (extended_claim_key(placement.task) if each.extended else each.claim for each in placement.claims)


async def _all_of(writes: list[Awaitable[str]]) -> list[str]:
    """Run the writes together. The first failure cancels the rest, before anything is rolled back."""
    if len(writes) < 2:
        return [await each for each in writes]
    tasks = [asyncio.ensure_future(each) for each in writes]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
