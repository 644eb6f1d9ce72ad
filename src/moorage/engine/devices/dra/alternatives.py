"""Lets a job take later alternatives of `firstAvailable` where the first ones would keep it from starting.

The search on a node falls back only for one pod's own requests. It knows neither the queue's limit nor the
rest of the gang, so callers that fail on those try again with each of `fallbacks`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations_with_replacement, islice

from msgspec.structs import replace

from moorage.engine.devices.dra.inventory import Inventory
from moorage.engine.state.records import PodInfo
from moorage.engine.state.shapes import Amount
from moorage.model.dra import MOST_DEVICES, ClaimSpec, DeviceRequest

Request = tuple[DeviceRequest, ...]  # its alternatives
Skips = Mapping[Request, int]  # how many of each request's alternatives are put last

NO_SKIPS: Skips = {}
_MOST_FALLBACKS = 7  # enough for one request with the most alternatives that Kubernetes allows


class Alternatives:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self.skips = NO_SKIPS

    def fallbacks(self, pods: Iterable[PodInfo]) -> list[Skips]:
        """Return the other orders to try: those that skip fewest first, and then the cheapest of all.

        Pods with equal requests fall back together. There are none while the caller is trying one.
        """
        shapes = () if self.skips else dict.fromkeys(pod.shape for pod in pods if pod.task.claims)
        specs = (spec for shape in shapes for spec in shape.requirements.claims)
        requests = list(dict.fromkeys(each for spec in specs for each in spec.requests if len(each) > 1))
        if not requests:
            return []
        found = list(islice(_by_skips(requests), _MOST_FALLBACKS))
        cheapest = {each: skipped for each in requests if (skipped := self._cheapest(each))}
        return [*found, cheapest] if cheapest and cheapest not in found else found

    def orders_for_room(self, pods: Sequence[PodInfo]) -> list[Skips]:
        """Return all the orders to try where no limit counts. A lone pod's own search falls back already."""
        return [NO_SKIPS, *(self.fallbacks(pods) if len(pods) > 1 else ())]

    @contextmanager
    def skipping(self, skips: Skips) -> Iterator[None]:
        before, self.skips = self.skips, skips or self.skips
        try:
            yield
        finally:
            self.skips = before

    def reordered(self, spec: ClaimSpec) -> ClaimSpec:
        """Return the claim with the skipped alternatives last. They stay, since the others may run out."""
        skipped = ((each, self.skips.get(each, 0)) for each in spec.requests)
        return replace(spec, requests=tuple(each[count:] + each[:count] for each, count in skipped))

    def _cheapest(self, request: Request) -> int:
        def price(position: int) -> tuple[Amount, int]:
            devices = request[position].count or MOST_DEVICES
            return devices * self._inventory.cost(request[position]).gpus, devices

        return min(range(len(request)), key=price)


def _by_skips(requests: list[Request]) -> Iterator[Skips]:
    """Yield each way to skip some alternatives, by their number. Later requests give way first."""
    for total in range(1, sum(len(each) - 1 for each in requests) + 1):
        for chosen in combinations_with_replacement(requests[::-1], total):
            if all(chosen.count(each) < len(each) for each in chosen):
                yield {each: chosen.count(each) for each in chosen}
