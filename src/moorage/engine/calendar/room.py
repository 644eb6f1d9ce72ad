"""What a node would have left if only certain seats were on it."""

from collections.abc import Iterable

from moorage.engine.columns import CEILING, Columns
from moorage.engine.jobs import Seat


def room_left(columns: Columns, row: int, seats: Iterable[Seat]) -> list[int]:
    """By column, and negative where they do not fit. A shared card counts once, and whole."""
    left: list[int] = columns.capacity[row].tolist()
    cards: set[object] = set()
    for seat in seats:
        member = seat.member
        if member.task.holds_card:
            cards.add(member.task.holds_card)
            continue
        for name, amount in member.shape.amounts:
            if name in columns.index:
                left[columns.index[name]] -= amount
        if share := member.shape.share:
            cards.update(seat.cards or ((member, device) for device in range(min(share.devices, 64))))
    node = columns.nodes[row]
    if cards and node and node.cards and node.cards.resource in columns.index:
        left[columns.index[node.cards.resource]] -= len(cards)
    return [max(amount, -CEILING) for amount in left]


def fits_beside(columns: Columns, row: int, wanted: list[Seat], others: Iterable[Seat]) -> bool:
    """Only the columns that `wanted` takes from count, as a node may be overcommitted in others."""
    alone, together = room_left(columns, row, wanted), room_left(columns, row, (*wanted, *others))
    whole = columns.capacity[row].tolist()
    fits = all(
        left >= 0 or rest == all_of_it for left, rest, all_of_it in zip(together, alone, whole, strict=True)
    )
    return fits and columns.nodes[row] is not None
