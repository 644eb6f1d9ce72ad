"""Holder pods, which keep a GPU from the device plugin from a card's first sharer until its last is gone."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from moorage.kube.client import METADATA_ONLY, Client
from moorage.kube.errors import ApiError, KubeError
from moorage.kube.resource import PODS
from moorage.live.gpu_binding.usage import Card, CardKey, Usage
from moorage.live.informers import Informers
from moorage.live.paths import path_of
from moorage.live.prebind import PreBindError
from moorage.model.decisions import Placement
from moorage.model.tasks import Task
from moorage.objects.gpu_operator import gpu_runtime
from moorage.objects.kinds import CLUSTER_POLICY, POD
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.cards import (
    HolderSpec,
    device_of,
    holder_pod,
    memory_of,
    waiting_reason,
    was_handed_cards,
    was_handed_cards_by_us,
)

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 16
WATCH_TIMEOUT = 3.0
PULL_TIMEOUT = 600.0
_BEING_CREATED = "ContainerCreating"  # what a kubelet reports while it pulls the image


class Holders:
    def __init__(self, client: Client, informers: Informers, spec: HolderSpec, timeout: float) -> None:
        self._client = client
        self._informers = informers
        self._spec = spec
        self._timeout = timeout
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)

    async def device(self, placement: Placement, name: str, usage: Usage) -> str:
        """Return the GPU UUID of a card that the pod has claimed, creating its holder if there is none."""
        key, node = placement.task.key, placement.node
        if key not in usage.claims:
            raise PreBindError(f"{key} was deleted or bound")
        card = usage.cards[node, name]
        if not await _wait_until(
            card, lambda: not any(map(card.is_unusable, card.holders.values())), self._timeout
        ):
            raise PreBindError(f"the earlier holder of card {name} on {node} has not left", [key])
        if card.holder is None:
            if self.orphaned_sharers(card) or any(card.claimants.values()):
                raise PreBindError(f"card {name} on {node} has lost its holder", [key])
            if (node, name) not in usage.creations and card.claimants:
                usage.track_creation((node, name), asyncio.create_task(self._create((node, name), card)))
            if creation := usage.creations.get((node, name)):
                await asyncio.shield(creation)
        await self._wait_for_report(card)
        holder = card.holder
        if holder is None or card.is_unusable(holder) or not (device := self._device(holder)):
            raise PreBindError(f"the holder of card {name} on {node} {self._failure_cause(card)}", [key])
        if key in card.claimants:
            card.claimants[key] = holder.uid
        return device

    def card_memory(self, card: Card) -> int | None:
        return memory_of(pod) if card.holder and (pod := self._wire(card.holder)) else None

    def orphaned_sharers(self, card: Card) -> list[Task]:
        """Return the sharers of a card with no holder. The device plugin may reassign their GPU."""
        sharers = () if card.holder else card.sharers.values()
        return [task for task in sharers if (pod := self._wire(task)) and was_handed_cards(pod)]

    def is_ours(self, sharer: Task) -> bool:
        """True if Moorage gave the sharer its cards. Another scheduler's holder may be elsewhere."""
        return (pod := self._wire(sharer)) is not None and was_handed_cards_by_us(pod)

    async def remove(self, card: Card, holder: Task) -> None:
        """Delete a holder. It is marked before the first await, so that no new sharer takes its device."""
        card.deleting.add(holder.uid)
        await self._client.delete(path_of(POD, holder.key), uid=holder.uid, grace=0)
        log.info("removed %s, the holder of card %s on %s", holder.key, holder.holds_card, holder.node)

    async def _create(self, key: CardKey, card: Card) -> None:
        """Create the card's holder. Return once the watch shows it, or the wait times out."""
        runtime = gpu_runtime(self._informers.catalog.objects(CLUSTER_POLICY).values())
        body = holder_pod(
            *key, replace(self._spec, runtime_class=runtime.class_for(self._spec.runtime_class))
        )
        path = PODS.path(body["metadata"]["namespace"])
        try:
            async with self._slots:
                await self._client.request("POST", path, body, accept=METADATA_ONLY)
        except KubeError as error:
            may_exist = error.may_have_applied or error.status == 409 if isinstance(error, ApiError) else True
            if not (may_exist and await _wait_until(card, lambda: bool(card.holders), WATCH_TIMEOUT)):
                raise PreBindError(f"cannot create a holder for card {key[1]}: {error}") from error
        await _wait_until(card, lambda: bool(card.holders), self._timeout)

    async def _wait_for_report(self, card: Card) -> None:
        """Wait for the holder to report or fail. Its time-out starts again once its image has been pulled."""

        def is_pulling() -> bool:
            return not self._is_settled(card) and self._waiting_reason(card.holder) == _BEING_CREATED

        await _wait_until(card, lambda: self._is_settled(card) or is_pulling(), self._timeout)
        if is_pulling() and await _wait_until(card, lambda: not is_pulling(), PULL_TIMEOUT):
            await _wait_until(card, lambda: self._is_settled(card), self._timeout)

    def _waiting_reason(self, holder: Task | None) -> str:
        return waiting_reason(pod) if holder and (pod := self._wire(holder)) else ""

    def _is_settled(self, card: Card) -> bool:
        holder = card.holder
        return holder is None or card.is_unusable(holder) or bool(self._device(holder))

    def _failure_cause(self, card: Card) -> str:
        for holder in card.holders.values():
            if not card.is_unusable(holder):
                reason = self._waiting_reason(holder)
                waited = PULL_TIMEOUT if reason == _BEING_CREATED else self._timeout
                return (
                    f"did not report its GPU within {waited:g} s{f' ({reason})' if reason else ''}; "
                    "see the Events and the log of "
                    f"{holder.key}, and check that the node can pull {self._spec.image} (--holder-image)"
                )
            if holder.finished and (pod := self._wire(holder)):
                return f"failed: {pod.status.reason or pod.status.phase}"
        return "was deleted"

    def _device(self, holder: Task) -> str:
        return device_of(pod) if (pod := self._wire(holder)) else ""

    def _wire(self, task: Task) -> Pod | None:
        pod: Pod | None = self._informers.catalog.get(POD, task.key)
        return pod if pod and pod.metadata.uid == task.uid else None


async def _wait_until(card: Card, condition: Callable[[], bool], timeout: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not condition():
                await card.changed.wait()
    return condition()
