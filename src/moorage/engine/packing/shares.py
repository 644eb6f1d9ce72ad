"""The filters for pods that share a GPU. The test for a card's memory is inside the packing kernel."""

from collections.abc import Callable, Sequence

from moorage.engine.devices.gpu.cards import CardLedger
from moorage.engine.packing.packer import Packer
from moorage.engine.state.node_table import ClearedBy, FilterResult
from moorage.engine.state.protocols import Filter
from moorage.engine.state.records import NOMINATED, TERMINATING, Allocation, PodInfo
from moorage.engine.state.shapes import Charge, Shape
from moorage.model.reasons import Rule

_FAILED_CARD = "a shared GPU may have failed"


class GpuShareFilter(Filter):
    """Charges a sharer and picks its cards. It must be the first filter, as it ignores what others add."""

    def __init__(self, packer: Packer, allocations_on: Callable[[int], list[Allocation]]) -> None:
        self._packer = packer
        self._allocations_on = allocations_on

    def applies_to(self, shape: Shape) -> bool:
        return shape.share is not None

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        """No eviction helps, since it would not tell which card has failed."""
        node_table = self._packer.node_table
        if not (node_table.clipped and (rows := self._packer.cards.with_failed_card(self._allocations_on))):
            return ()
        return [FilterResult(Rule.ROOM, ~node_table.mask_of(rows), _FAILED_CARD, ClearedBy.TIME)]

    def charge(self, pod: PodInfo, row: int | None, charge: Charge) -> Charge:
        return self._packer.cards.charge(pod.shape, row)

    def assign(self, alloc: Allocation) -> Allocation | None:
        packer, row, share = self._packer, alloc.row, alloc.pod.shape.share
        cards = packer.cards_for(alloc.pod, row)
        if share and share.needs_more_than_memory and not (cards := packer.cards.fitting(row, share, cards)):
            return None
        if not packer.cards.has_room_for_holders(alloc.pod.shape, row, cards):
            return None
        if packer.node_table.exact_free(row, packer.cards.kind_on(row).resource) < 0:
            # Nominated pods wait for cards here, so only a card that will stay in use may be joined.
            staying = (a for a in self._allocations_on(row) if a.status not in (NOMINATED, TERMINATING))
            if not {card for each in staying for card in each.cards}.issuperset(cards):
                return None
        return Allocation(alloc.pod, row, alloc.charge, alloc.status, cards)


class VgpuFilter(Filter):
    """Allows the nodes on which a card has both the memory and the cores, and is one that the pod selects.

    The packer tests only memory, and a node's free memory may be on other cards than its free cores.
    """

    def __init__(self, cards: CardLedger) -> None:
        self._cards = cards

    def applies_to(self, shape: Shape) -> bool:
        return shape.share is not None and shape.share.needs_more_than_memory

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        share = pod.shape.share
        assert share is not None
        room = self._cards.room_on_cards(share)
        results = [FilterResult(Rule.ROOM, room, "memory and cores of one GPU", ClearedBy.FREEING_ROOM)]
        if share.selector:
            accepted = self._cards.with_accepted_cards(share)
            results.insert(0, FilterResult(Rule.TOO_FEW_DEVICES, accepted, "by GPU type or UUID"))
        return results
