"""Removes unused holders and stale card labels, and evicts sharers whose card has lost its holder.

Only the pods are consulted, so a new leader finishes whatever a crash left half done.
"""

import asyncio
import logging
from functools import partial

from moorage.live.evictor import Evictor
from moorage.live.gang_peers import inseparable_peers
from moorage.live.gpu_binding.holders import Holders
from moorage.live.gpu_binding.sharers import Sharers
from moorage.live.gpu_binding.usage import Card, CardKey, Usage
from moorage.live.informers import Informers
from moorage.live.write_queue import WriteQueue
from moorage.model.tasks import Task
from moorage.objects.kai.shares import labelled_cards
from moorage.objects.writes import events
from moorage.objects.writes.cards import is_our_holder

log = logging.getLogger(__name__)

LINGER = 0.25  # long enough for the engine to give a card that was just freed to a pending sharer
RECHECK_DELAY = 5.0


class HolderCleanup:
    def __init__(self, informers: Informers, holders: Holders, sharers: Sharers, evictor: Evictor) -> None:
        self.usage = Usage(self._enqueue_card, self._enqueue_pod)
        self.coexist = False
        self.synced = asyncio.Event()
        """Set while `usage` has a complete list of the pods. In a partial one, any holder may look unused."""
        self._informers = informers
        self._holders = holders
        self._sharers = sharers
        self._evictor = evictor
        self._write_queue = WriteQueue("the clean-up of shared cards", 16, self.synced, max_wait=0.0)
        self._running = False
        self._evicted: dict[str, Task] = {}  # by UID, until the watch shows that the pod is being deleted

    async def run(self) -> None:
        self._running = True
        self.reconcile_all()
        await self._write_queue.run()

    def reconcile_all(self) -> None:
        for card in self.usage.cards:
            self._enqueue_card(card)
        for pod in self.usage.labelled:
            self._enqueue_pod(pod)

    def _enqueue_card(self, key: CardKey, delay: float = LINGER) -> None:
        if self._running:
            self._write_queue.put(key, partial(self._clean_card, key), delay)

    def _enqueue_pod(self, key: str) -> None:
        if self._running and self._stale(key):
            self._write_queue.put(key, partial(self._clean_pod, key), LINGER)

    def _stale(self, key: str) -> Task | None:
        task = self.usage.labelled.get(key)
        return task if task and task.ours and key not in self.usage.claims else None

    async def _clean_pod(self, key: str) -> None:
        if task := self._stale(key):
            await self._sharers.undo(task, lambda: self._stale(key) is not None)

    async def _clean_card(self, key: CardKey) -> None:
        while not self.synced.is_set():
            await self.synced.wait()
        card = self.usage.cards.get(key)
        if card is None or key[0] not in self.usage.managed:
            return
        # One holder at a time, as the card may be claimed during any await. Its deletion triggers the next.
        if holder := next((pod for pod in card.holders.values() if self._can_remove(key, card, pod)), None):
            await self._holders.remove(card, holder)
        self._evicted = {uid: task for uid, task in self._evicted.items() if self._looks_alive(task)}
        handled: set[str] = set()  # the UIDs of pods that go, or stay, with an earlier sharer
        for sharer in self._holders.orphaned_sharers(card):
            if (
                sharer.foreign
                or sharer.uid in handled
                or sharer.uid in self._evicted
                or not self._looks_alive(sharer)
            ):
                continue
            if not self._holders.is_ours(sharer):
                log.warning("no holder is known for the card %s of %s, which was adopted", key[1], sharer.key)
                continue
            peers = inseparable_peers(self._informers, sharer)
            handled.update(peer.uid for peer in peers)
            # Noted before the await, in which the pod's other cards, or its peers', may be cleaned.
            self._evicted.update((task.uid, task) for task in (sharer, *peers))
            is_evicted = False
            try:
                is_evicted = await self._evictor.evict_to_repair(
                    sharer, events.card_lost(sharer, key[1]), peers
                )
            finally:
                if not is_evicted:
                    for task in (sharer, *peers):
                        self._evicted.pop(task.uid, None)
                    self._enqueue_card(key, RECHECK_DELAY)

    def _looks_alive(self, task: Task) -> bool:
        latest = self._informers.current(task)
        return latest is not None and latest.deleted is None

    def _can_remove(self, key: CardKey, card: Card, holder: Task) -> bool:
        if self.coexist and not is_our_holder(holder.labels):
            return False
        if holder.finished or holder.uid in card.deleting:
            return True
        if card.sharers or card.claimants:
            return False
        # KAI labels a pod with its card before it binds it, as we do.
        joining = (task for task in self.usage.labelled.values() if self.coexist and task.foreign)
        if any(key[1] in labelled_cards(task.labels) for task in joining):
            self._enqueue_card(key, RECHECK_DELAY)
            return False
        return True
