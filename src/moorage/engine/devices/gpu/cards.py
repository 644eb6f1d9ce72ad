"""Tracks how much of each shared GPU card is in use. `Packer` reads this to place pods that share a GPU.

A sharer is a pod that uses part of a card. A holder is a pod that keeps a whole card for its sharers.
A holder with no sharers keeps its card until it is gone, and sharers may join it unless it is terminating.
The counts come from the bound pods alone: a card that a pending pod names for itself is ignored.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import filterfalse, islice

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from moorage.engine.devices.gpu.card_kinds import NO_CARDS, CardKind, card_names, kind_of, part_of, units_of
from moorage.engine.state.node_table import Ints, Mask, NodeTable, in_units
from moorage.engine.state.protocols import Ledger
from moorage.engine.state.records import NOMINATED, RESERVED, TERMINATING, Allocation
from moorage.engine.state.shapes import Amount, Charge, Shape
from moorage.model.gpus import (
    ALL_CORES,
    GPU,
    VGPU_CARDS,
    VGPU_MEMORY,
    CardSelector,
    CardSet,
    Share,
    SharingProtocol,
)
from moorage.model.nodes import Node
from moorage.model.reasons import ObjectWarning
from moorage.resources import NANO
from moorage.resources.names import MEMORY


class _Card(Struct):
    used: int = 0  # in its kind's units
    sharers: int = 0
    cores: int = 0
    holders: tuple[Allocation, ...] = ()


class _NodeCards:
    """The shared cards in use on one node."""

    __slots__ = ("allocations", "cards", "healthy", "joinable", "kept", "kind", "listed", "taken", "unknown")

    def __init__(self, kind: CardKind, node: Node | None) -> None:
        self.kind = kind  # if the node changes, this object is replaced
        self.healthy: frozenset[str] | None = None  # these two, where the protocol has a fixed list of cards
        self.listed: frozenset[str] | None = None
        if node and node.cards and kind.protocol is not SharingProtocol.KAI:
            self.healthy = frozenset(node.cards.healthy)
            self.listed = self.healthy.union(node.cards.unhealthy)
        self.allocations: set[Allocation] = set()
        self.cards: dict[str, _Card] = {}
        self.joinable: list[tuple[int, str]] = []  # what is left on each card with room, least first
        self.unknown = 0  # cards of sharers that name none: each counts as a card that nobody may join
        self.taken = 0  # whole GPUs taken from the node table
        self.kept = 0  # bytes taken from it for holders that do not exist yet


_UNUSED = _NodeCards(NO_CARDS, None)


class CardLedger(Ledger):
    """A shared card counts as one whole GPU taken in the node table; its remainder is listed in `left`."""

    def __init__(self, node_table: NodeTable) -> None:
        self.kinds: list[CardKind] = [NO_CARDS]
        self.kind: Ints = np.zeros(0, np.int64)  # each row's index in `kinds`
        self.opened: Ints = np.zeros(0, np.int64)  # how many of a row's cards in use can be joined
        self.left: Ints = np.zeros((0, 8), np.int64)  # what is left on each of those, least first
        self._cores: Ints = np.zeros_like(self.left)  # the cores in use on each of those, if it counts them
        self._node_table = node_table
        self._usage: dict[int, _NodeCards] = {}
        self._by_size: dict[SharingProtocol | None, list[CardKind]] | None = None
        self.grow()

    def grow(self, width: int = 0) -> None:
        """Grow the arrays to the node table's size and to `width` cards a row. This replaces the arrays."""
        rows, slots = self._node_table.size - len(self.kind), max(width - self.left.shape[1], 0)
        if rows or slots:
            self.kind, self.opened = np.pad(self.kind, (0, rows)), np.pad(self.opened, (0, rows))
            self.left = np.pad(self.left, ((0, rows), (0, slots)))
            self._cores = np.pad(self._cores, ((0, rows), (0, slots)))
            self._opened_view, self._left_view = self.opened.data, self.left.data

    def node_changed(self, row: int) -> None:
        self.grow()
        allocs = list(self._usage[row].allocations) if row in self._usage else []
        for alloc in allocs:
            self.apply(alloc, -1)
        kind = kind_of(self._node_table.nodes[row])
        if kind not in self.kinds:
            self.kinds.append(kind)
        self.kind[row] = self.kinds.index(kind)
        self._by_size = None
        for alloc in allocs:
            self.apply(alloc, 1)

    def apply(self, alloc: Allocation, sign: int) -> None:
        pod, row = alloc.pod, alloc.row
        if not (pod.shape.share or pod.task.holds_card):
            return
        usage = self._usage.get(row) or self._usage.setdefault(row, self._unused_cards(row))
        (usage.allocations.add if sign > 0 else usage.allocations.remove)(alloc)
        _count(usage, alloc, sign)
        joinable, taken = _summarize(usage)
        if row >= len(self.kind) or len(joinable) > self.left.shape[1]:
            self.grow(len(joinable))
        self._opened_view[row] = len(joinable)
        for index, (amount, _) in enumerate(joinable):
            self._left_view[row, index] = amount
        if usage.kind.slots:
            self._cores[row, : len(joinable)] = [usage.cards[name].cores for _, name in joinable]
        if taken == usage.taken:
            self._node_table.touch(row)
        else:
            self._node_table.take(row, ((usage.kind.resource, taken - usage.taken),))
        if usage.kind.holder_memory and (kept := _kept_for_holders(usage, taken)) != usage.kept:
            self._node_table.take(row, ((MEMORY, kept - usage.kept),))
            usage.kept = kept
        usage.joinable, usage.taken = joinable, taken
        if not usage.allocations:
            del self._usage[row]

    def kind_on(self, row: int) -> CardKind:
        return self.kinds[self.kind.item(row)] if row < len(self.kind) else NO_CARDS

    def only_closed(self, share: Share, allowed: Mask) -> bool:
        """True if some allowed nodes have cards that suit the share, but none can hand out a card."""
        node_table, suited = self._node_table, set()
        for index, kind in enumerate(self.kinds):
            if kind.resource in node_table.index and replace(kind, closed=False).need(share):
                enough = node_table.capacity[:, node_table.index[kind.resource]] >= share.devices
                if (allowed & enough & (self.kind == index)).any():
                    suited.add(kind.closed)
        return suited == {True}

    def unfit_rows(self, share: Share) -> dict[str, Mask]:
        """Return, by cause, the rows whose cards could not take the share even if they were empty."""
        self.grow()
        causes = [kind.why_unfit(share) for kind in self.kinds]
        return {
            cause: np.array([each == cause for each in causes])[self.kind]
            for cause in sorted(set(filter(None, causes)))
        }

    def names(self, row: int, first: int, count: int) -> tuple[str, ...]:
        """Return the names of `count` cards from index `first` of `left[row]`, then of unused cards."""
        usage = self._usage.get(row, _UNUSED)
        if count == 1 and first < len(usage.joinable):
            return (usage.joinable[first][1],)
        names = [name for _, name in usage.joinable[first : first + count]]
        if len(names) < count:
            fresh = filterfalse(usage.cards.__contains__, self._possible_names(row))
            names += islice(fresh, count - len(names))
        return tuple(names if count == 1 else sorted(names, key=lambda name: (len(name), name)))

    def with_accepted_cards(self, share: Share) -> Mask:
        """Return the rows that have enough cards which the share's selector accepts, free or not."""
        enough = np.zeros(self._node_table.size, np.bool_)
        for row, node in enumerate(self._node_table.nodes):
            if node and node.cards:
                enough[row] = len(_accepted(node.cards, share.selector)) >= share.devices
        return enough

    def room_on_cards(self, share: Share) -> Mask:
        """Return the rows with enough accepted cards that each have the share's memory and its cores free."""
        node_table = self._node_table
        self.grow()
        needs = np.array([kind.need(share) or 0 for kind in self.kinds], np.int64)[self.kind]
        fitting = (self.left >= needs[:, None]) & (self._cores <= ALL_CORES - share.cores)
        fitting &= np.arange(self.left.shape[1]) < self.opened[:, None]
        unused = np.maximum(node_table.free[:, node_table.index[VGPU_CARDS]], 0) if needs.any() else 0
        room: Mask = (needs == 0) | (fitting.sum(axis=1) + unused >= share.devices)
        if share.selector:
            for row in np.flatnonzero(room & (needs > 0)).tolist():
                room[row] = bool(self.fitting(row, share, ()))
        return room

    def fitting(self, row: int, share: Share, chosen: tuple[str, ...]) -> tuple[str, ...]:
        """Return the cards chosen by memory if they suit the share, else the fullest that do, else none."""
        usage, kind, node = self._usage.get(row, _UNUSED), self.kind_on(row), self._node_table.nodes[row]
        accepted = _accepted(node.cards, share.selector) if node and node.cards else ()
        crowded = {name for name, card in usage.cards.items() if card.cores + share.cores > ALL_CORES}
        suited = set(accepted) - crowded
        if chosen and suited.issuperset(chosen):
            return chosen
        need = kind.need(share) or kind.units
        joined = [name for left, name in usage.joinable if left >= need and name in suited]
        unused = filterfalse(usage.cards.__contains__, accepted)
        names = [*joined, *islice(unused, max(self._node_table.exact_free(row, kind.resource), 0))]
        return tuple(sorted(names[: share.devices])) if len(names) >= share.devices else ()

    def has_room_for_holders(self, shape: Shape, row: int, cards: Iterable[str]) -> bool:
        """True if the node has the memory for the sharer and for the holders of the cards that it opens."""
        if not (each := self.kind_on(row).holder_memory):
            return True
        opened = len(set(cards) - self._usage.get(row, _UNUSED).cards.keys())
        asked = dict(shape.amounts).get(MEMORY, 0)
        return not opened or self._node_table.exact_free(row, MEMORY) >= asked + opened * each

    def room_for_holders(self, shape: Shape) -> Mask:
        """Return the rows that have the memory for the sharer and for a new holder of each of its cards."""
        each = max(kind.holder_memory for kind in self.kinds) * (shape.share.devices if shape.share else 0)
        room = self._node_table.has(MEMORY, dict(shape.amounts).get(MEMORY, 0) + each)
        exempt: Mask = np.array([not kind.holder_memory for kind in self.kinds])[self.kind]
        return room | exempt

    def kept_for_holders(self, row: int) -> int:
        usage = self._usage.get(row, _UNUSED)
        return _kept_for_holders(usage, _summarize(usage)[1])

    def idle_holders(self, row: int) -> list[Allocation]:
        """Return the node's holder pods that have no sharer. Their GPUs are free only once they are gone."""
        cards = self._usage[row].cards if row in self._usage else {}
        return [alloc for _, card in sorted(cards.items()) if not card.sharers for alloc in card.holders]

    def overfull(self, alloc: Allocation) -> bool:
        """True if one of the sharer's cards is overcommitted, or its node uses more cards than it has."""
        kind, cards = self.kind_on(alloc.row), self._usage[alloc.row].cards
        too_many = self._node_table.exact_free(alloc.row, kind.resource) < 0
        return too_many or any(
            card.used > kind.units or card.cores > ALL_CORES or card.sharers > (kind.slots or card.sharers)
            for card in filter(None, map(cards.get, alloc.cards))
        )

    def with_failed_card(self, allocations_on: Callable[[int], list[Allocation]]) -> list[int]:
        """Return the rows where KAI's sharers run, and more GPUs are in use than the node still offers.

        One of those GPUs has failed, and Kubernetes does not say which.
        """
        rows = []
        for row in self._node_table.clipped.keys() & self._usage.keys():
            kind, node = self.kind_on(row), self._node_table.nodes[row]
            if node and kind.protocol is SharingProtocol.KAI:
                cards: set[str] = set()
                whole = 0
                for alloc in allocations_on(row):
                    if alloc.status in (NOMINATED, RESERVED):
                        continue
                    if held := alloc.pod.task.holds_card:
                        cards.add(held)
                    else:
                        cards.update(alloc.cards)
                        whole += dict(alloc.pod.shape.amounts).get(kind.resource, 0)
                if whole + len(cards) > node.allocatable.amount(kind.resource).units:
                    rows.append(row)
        return rows

    def charge(self, shape: Shape, row: int | None) -> Charge:
        """Return a sharer's charge, with its share as GPUs. With no row, on the card where it is least."""
        share = shape.share
        if share is None or not share.cost_depends_on_card:
            return _with_share(shape, NO_CARDS)
        if row is not None:
            return _with_share(shape, self.kind_on(row))
        if self._by_size is None:
            present = [self.kinds[index] for index in np.flatnonzero(np.bincount(self.kind))]
            self._by_size = {}
            for kind in sorted((kind for kind in present if kind.memory), key=lambda kind: kind.memory or 0):
                self._by_size.setdefault(kind.protocol, []).append(kind)
        kinds = self._by_size.get(share.protocol)
        return _with_share(shape, kinds[-1 if share.memory else 0]) if kinds else shape.charge

    def cheaper_rows(self, placed: Sequence[tuple[Share, int]]) -> Mask:
        """Return the rows that charge less than the costliest of these, which have a share each.

        Larger cards charge less for memory, and smaller ones for a fraction. The first share decides which.
        """
        self.grow()
        sign = 1 if placed[0][0].memory else -1
        worst = min(sign * (self.kind_on(row).memory or 0) for _, row in placed)
        by_kind = [kind.memory is not None and sign * kind.memory > worst for kind in self.kinds]
        cheaper: Mask = np.array(by_kind)[self.kind]
        return cheaper

    def free_gpus(self, row: int) -> Fraction:
        """Return the node's free whole cards plus the remainders of its shared ones."""
        kind = self.kind_on(row)
        whole = max(self._node_table.exact_free(row, kind.resource), 0)
        if row not in self._usage or self._node_table.nodes[row] is None:
            return Fraction(whole)
        return whole + Fraction(sum(self.left[row, : self.opened[row]].tolist()), kind.units)

    def warnings(self) -> list[ObjectWarning]:
        found = [
            ObjectWarning.about("Pod", alloc.pod.task.key, error)
            for row, usage in self._usage.items()
            for alloc in usage.allocations
            if self._node_table.nodes[row] and (error := _error_of(alloc, usage))
        ]
        return sorted(found, key=lambda warning: warning.object)

    def validate(self, allocs: Iterable[Allocation]) -> None:
        """Check the ledger, and the node table's count of whole cards, against a recount."""
        recounted: dict[int, _NodeCards] = {}
        taken: Counter[int] = Counter()
        for alloc in allocs:
            kind = self.kind_on(alloc.row)
            taken[alloc.row] += dict(alloc.pod.shape.amounts).get(kind.resource, 0)
            if alloc.pod.shape.share or alloc.pod.task.holds_card:
                recounted.setdefault(alloc.row, self._unused_cards(alloc.row)).allocations.add(alloc)
                _count(recounted[alloc.row], alloc, 1)
        assert recounted.keys() == self._usage.keys(), "the rows with shared cards differ from a recount"
        for row, node in enumerate(self._node_table.nodes[: len(self.kind)]):
            kind, kept, usage = kind_of(node), self._usage.get(row, _UNUSED), recounted.get(row, _UNUSED)
            joinable, in_use = _summarize(usage)
            capacity = dict(in_units(node.allocatable)).get(kind.resource, 0) if node else 0
            whole = capacity - taken[row] - in_use
            whole -= self._node_table.claimed_gpus.get(row, 0) * (kind.resource == GPU)
            assert self.kind_on(row) == kind, f"row {row}"
            assert (kept.allocations, kept.joinable) == (usage.allocations, joinable), f"row {row}"
            assert self.left[row, : self.opened[row]].tolist() == [left for left, _ in joinable], f"row {row}"
            cores = [usage.cards[name].cores for _, name in joinable]
            assert not kind.slots or self._cores[row, : len(cores)].tolist() == cores, f"cores of row {row}"
            assert self._node_table.exact_free(row, kind.resource) == whole, f"whole cards of row {row}"

    def _unused_cards(self, row: int) -> _NodeCards:
        return _NodeCards(self.kind_on(row), self._node_table.nodes[row])

    def _possible_names(self, row: int) -> Iterable[str]:
        node = self._node_table.nodes[row]
        if node and node.cards and node.cards.protocol is not SharingProtocol.KAI:
            return node.cards.healthy
        return card_names(self._node_table.names[row])


@lru_cache(maxsize=16384)
def _accepted(cards: CardSet, selector: CardSelector | None) -> tuple[str, ...]:
    if selector is None:
        return cards.healthy
    typed = zip(cards.healthy, cards.types, strict=False)  # only vGPU's cards have types
    return tuple(name for name, card_type in typed if selector.accepts(name, card_type))


def _summarize(usage: _NodeCards) -> tuple[list[tuple[int, str]], int]:
    """Return the cards that a sharer can join, and how many whole GPUs to take from the node table."""
    kind = usage.kind
    units, healthy, slots = kind.units, usage.healthy, kind.slots
    joinable, taken = [], usage.unknown
    for name, card in usage.cards.items():
        if healthy is not None and name not in healthy:
            continue  # the node does not count it
        has_room = card.used < units and not (slots and (card.sharers >= slots or card.cores >= ALL_CORES))
        if has_room and not (card.holders and any(map(_is_terminating, card.holders))):
            joinable.append((units - card.used, name))
        # A holder's own request counts its card already.
        held = card.holders and any(kind.resource in alloc.pod.shape.request for alloc in card.holders)
        if card.sharers and not held:
            taken += 1
    joinable.sort()
    return joinable, taken


def _kept_for_holders(usage: _NodeCards, taken: int) -> int:
    """Return the bytes for the holders that are still to come, so that no other pod is given them."""
    return (taken - usage.unknown) * usage.kind.holder_memory


def _is_terminating(alloc: Allocation) -> bool:
    return alloc.status is TERMINATING


def _count(usage: _NodeCards, alloc: Allocation, times: int) -> None:
    """Add (+1) or remove (-1) a sharer or holder in the node's per-card counts."""
    shape, held = alloc.pod.shape, alloc.pod.task.holds_card
    if share := shape.share:
        names = _known_cards(alloc, share, usage)
        if len(names) < share.devices:
            usage.unknown += times * (share.devices - len(names))
        for name in names:
            card = usage.cards.pop(name) if name in usage.cards else _Card()
            card.used += times * _units_taken(shape, usage.kind)
            card.sharers += times
            card.cores += times * share.cores
            if card.sharers or card.holders:
                usage.cards[name] = card
    if held:
        card = usage.cards.pop(held) if held in usage.cards else _Card()
        holders = card.holders
        card.holders = (*holders, alloc) if times > 0 else tuple(h for h in holders if h is not alloc)
        if card.sharers or card.holders:
            usage.cards[held] = card


@lru_cache(maxsize=1024)
def _units_taken(shape: Shape, kind: CardKind) -> int:
    """Return the units taken of each card: all, if its size is unknown. Shapes hash faster than shares."""
    return (shape.share and units_of(shape.share, kind)) or kind.units


def _known_cards(alloc: Allocation, share: Share, usage: _NodeCards) -> tuple[str, ...]:
    """Return the sharer's cards that the node has. Names from another sharing protocol don't count."""
    if usage.kind.protocol is not share.protocol:
        return ()
    if usage.listed is not None:
        return tuple(usage.listed.intersection(alloc.cards))
    return alloc.cards if len(alloc.cards) < 2 else tuple(set(alloc.cards))


def _error_of(alloc: Allocation, usage: _NodeCards) -> str | None:
    share = alloc.pod.shape.share
    if share is None:
        return None
    if len(_known_cards(alloc, share, usage)) < share.devices:
        return "it shares a GPU but does not say which of its node's, so a whole card is set aside for it"
    if units_of(share, usage.kind) is None:
        return "it asks for GPU memory on a node whose card size is unknown, so it counts as a whole card"
    return None


@lru_cache(maxsize=1024)
def _with_share(shape: Shape, kind: CardKind) -> Charge:
    if (share := shape.share) is None:
        return shape.charge
    part = part_of(share, kind) or Fraction(1)
    whole, rest = divmod(part.numerator * share.devices * NANO, part.denominator)
    amount: Amount = whole + Fraction(rest, part.denominator) if rest else whole
    charge = dict(shape.charge)
    charge[GPU] = charge.get(GPU, 0) + amount
    if share.protocol is SharingProtocol.VGPU and share.fraction and kind.memory:
        charge[VGPU_MEMORY] = share.memory_on(kind.memory) * share.devices * NANO
    return tuple(charge.items())
