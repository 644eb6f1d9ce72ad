"""The topology manager's merge of hints, by plain enumeration."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

Zones = frozenset[int]


class Hint(NamedTuple):
    zones: Zones
    preferred: bool


def zone_sets(ids: Iterable[int]) -> list[Zones]:
    """Every non-empty set, narrowest first and then by bitmask."""
    ids = list(ids)
    sets = (frozenset(some) for size in range(len(ids)) for some in itertools.combinations(ids, size + 1))
    return sorted(sets, key=lambda zones: (len(zones), _bitmask(zones)))


def hints_for(
    sets: Sequence[Zones], fits_when_empty: Callable[[Zones], bool], fits_now: Callable[[Zones], bool]
) -> list[Hint]:
    width = min((len(zones) for zones in sets if fits_when_empty(zones)), default=0)
    return [Hint(zones, len(zones) == width) for zones in sets if fits_now(zones)]


def merge(offers: Sequence[Sequence[Hint]], every_zone: Zones, distance: Callable[[Zones], float]) -> Hint:
    """The best result of taking one hint from each resource's offer. An empty offer spoils every result."""
    results = []
    for choice in itertools.product(*(offer or [Hint(every_zone, False)] for offer in offers)):
        if common := every_zone.intersection(*(hint.zones for hint in choice)):
            results.append(Hint(common, all(hint == Hint(common, True) for hint in choice)))
    target = max((min(len(hint.zones) for hint in offer) for offer in offers if offer), default=0)

    def rank(hint: Hint) -> tuple[float, ...]:
        size = len(hint.zones)
        width = (0, size) if hint.preferred else (1, -size) if size <= target else (2, size)
        return (*width, distance(hint.zones), _bitmask(hint.zones))

    return min(results, key=rank, default=Hint(every_zone, False))


def _bitmask(zones: Zones) -> int:
    return sum(1 << zone for zone in zones)
