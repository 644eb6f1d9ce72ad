"""Finds devices on one node for all of a pod's unallocated claims, by a depth-first search.

The rules are those of Kubernetes:

- `firstAvailable` takes the first alternative that lets the rest succeed.
- `All` takes every matching device that the node reaches. There must be one, none may be taken or tainted,
  and no pool may be incomplete.
- `matchAttribute` and `distinctAttribute` hold within one claim, and exclude devices without the attribute.
- `adminAccess` gets devices even if they are taken, and takes none. Counters and capacity must still be free.
- Counters are shared by the whole pool, whichever slice lists them. Only its newest generation counts.
- Capacity is rounded up by the `requestPolicy`. A request that omits one takes its default, or else all.
"""

from collections.abc import Container, Sequence
from itertools import takewhile
from typing import NamedTuple

from moorage.engine.devices.dra.inventory import NodeDevices
from moorage.engine.devices.dra.pools import Candidate, PoolDevice
from moorage.engine.devices.dra.usage import Usage
from moorage.model.dra import MOST_DEVICES, ClaimSpec, DeviceConstraint, DeviceId, DeviceRequest

STEPS = 20_000  # how many devices one search may take and give back


class Pick(NamedTuple):
    claim: int  # its index among the specs
    request: DeviceRequest
    candidate: Candidate


class SearchTooLongError(Exception):
    pass


class Search:
    """Takes devices in `usage` as it goes, and has given them all back when `run` returns.

    Prefers the first alternative of each request, then parts of cards that are in use already. If `avoided`
    is given, it takes those devices last, and spends more time on keeping large partitions available.
    """

    def __init__(
        self,
        specs: Sequence[ClaimSpec],
        devices: NodeDevices,
        usage: Usage,
        avoided: Container[DeviceId] | None = None,
        steps: int = STEPS,
    ) -> None:
        self._specs = specs
        self._devices = devices
        self._usage = usage
        self._avoided = avoided
        self._steps = steps
        self._requests = [(claim, some) for claim, spec in enumerate(specs) for some in spec.requests]
        self._picks: list[Pick] = []

    def run(self) -> list[Pick] | None:
        """Return a pick for each device, or None if there is no solution. Raises SearchTooLongError."""
        if len(self._requests) == 1 and not self._specs[self._requests[0][0]].constraints:
            claim, (request, *others) = self._requests[0]
            if request.count and not others:
                # With no counters, one device never excludes another, so there is nothing to search for.
                usable = self._usable(request)
                if not self._devices.has_counters:
                    enough = request.count <= min(len(usable), MOST_DEVICES)
                    return (
                        [Pick(claim, request, each) for each in usable[: request.count]] if enough else None
                    )
        try:
            return list(self._picks) if self._may_suffice() and self._meet(0) else None
        finally:
            while self._picks:
                self._give_back()

    def _may_suffice(self) -> bool:
        """False if some request finds too few devices alone, or the exact ones do together."""
        if len(self._requests) < 2:
            return True
        needed, found = 0, set[PoolDevice]()
        for _, alternatives in self._requests:
            usable = [self._usable(request) for request in alternatives]
            if all(len(some) < (r.count or 1) for r, some in zip(alternatives, usable, strict=True)):
                return False
            candidates = [each for some in usable for each in some]
            if not (alternatives[0].admin_access or any(each.consumed is not None for each in candidates)):
                needed += min(request.count or 1 for request in alternatives)
                found.update(each.device for each in candidates)
        return needed <= len(found)

    def _meet(self, position: int) -> bool:
        """Meet the request at this position, and all that follow it."""
        if position == len(self._requests):
            return True
        claim, alternatives = self._requests[position]
        room = MOST_DEVICES - sum(pick.claim == claim for pick in self._picks)
        for request in alternatives:
            usable, count = self._usable(request), request.count
            if count is None:
                matches = self._devices.matches(request)
                if not matches.candidates or matches.unusable or self._devices.flaw:
                    continue
                count = len(matches.candidates)
            if count <= room and self._choose(position, request, usable, count):
                return True
        return False

    def _choose(self, position: int, request: DeviceRequest, usable: list[Candidate], count: int) -> bool:
        """Pick `count` more devices for the request, in the order of `usable`, and go on to the next."""
        if not count:
            return self._meet(position + 1)
        claim = self._requests[position][0]
        failed: set[object] = set()
        for index in range(len(usable) - count + 1):
            candidate = usable[index]
            if not self._may_take(claim, request, candidate) or (failed and self._kind(candidate) in failed):
                continue
            self._steps -= 1
            if self._steps < 0:
                raise SearchTooLongError
            self._picks.append(Pick(claim, request, candidate))
            self._usage.take(candidate.device.id, candidate.consumed, 1)
            rest = usable[index + 1 :]
            if count > 1 and candidate.device.counters:
                rest = self._sorted(
                    [each for each in rest if self._usage.allows(*each, request.admin_access)]
                )
            if self._choose(position, request, rest, count - 1):
                return True
            self._give_back()
            failed.add(self._kind(candidate))
        return False

    def _give_back(self) -> None:
        device, consumed = self._picks.pop().candidate
        self._usage.take(device.id, consumed, -1)

    def _usable(self, request: DeviceRequest) -> list[Candidate]:
        candidates, allows = self._devices.matches(request).candidates, self._usage.allows
        if request.admin_access:
            return [each for each in candidates if allows(*each, True)]
        return self._sorted([each for each in candidates if allows(*each)])

    def _sorted(self, usable: list[Candidate]) -> list[Candidate]:
        in_use = self._usage.cards
        if self._avoided is not None:
            usable.sort(key=self._order)
            if usable and (siblings := usable[0].device.siblings):
                best = self._order(usable[0])
                tied = list(
                    takewhile(lambda c: c.device.siblings is siblings and self._order(c) == best, usable)
                )
                usable[: len(tied)] = sorted(tied, key=self._excluded_by)
        elif in_use and self._devices.has_parts:
            usable.sort(key=lambda candidate: candidate.device.card not in in_use)
        return usable

    def _order(self, candidate: Candidate) -> tuple[bool, bool, float]:
        """Sort key: after the devices to avoid or to wait for, the one on the fullest card comes first."""
        device, usage = candidate.device, self._usage
        parts = [usage.counters.get(counter, 0) / limit for counter, _, limit in device.counters if limit]
        parts += (
            usage.consumed.get((device.id, k), 0) / (c.value or 1) for k, c in device.spec.capacity.items()
        )
        fullness = max(parts, default=0.0) + (device.card in usage.cards)
        return device.id in (self._avoided or ()), bool(device.spec.binding_conditions), -fullness

    def _excluded_by(self, candidate: Candidate) -> float:
        """Return how much of the card's other partitions, by size, taking this one would make unavailable."""
        usage, (device, consumed) = self._usage, candidate
        available = [other for other in device.siblings if other is not device and usage.allows(other, None)]
        usage.take(device.id, consumed, 1)
        lost = sum(float(other.part) or 1 for other in available if not usage.allows(other, None))
        usage.take(device.id, consumed, -1)
        return lost

    def _may_take(self, claim: int, request: DeviceRequest, candidate: Candidate) -> bool:
        device, consumed = candidate
        if not self._usage.allows(device, consumed, request.admin_access):
            return False
        for pick in self._picks if consumed is None else ():
            # Admin access gets the devices of other claims, but no claim lists a device twice.
            if pick.candidate.device is device and pick.claim == claim:
                return False
        return all(self._keeps(each, claim, request, device) for each in self._specs[claim].constraints)

    def _keeps(self, rule: DeviceConstraint, claim: int, request: DeviceRequest, device: PoolDevice) -> bool:
        if not request.is_among(rule.requests):
            return True
        value = _attribute(device, rule)
        return value[1] is not None and all(
            (_attribute(pick.candidate.device, rule) == value) != rule.distinct
            for pick in self._picks
            if pick.claim == claim and pick.request.is_among(rule.requests)
        )

    def _kind(self, candidate: Candidate) -> object:
        """Return a key that is equal for devices that could swap places in any solution."""
        device = candidate.device
        if device.counters or device.spec.shareable or any(p.candidate.device is device for p in self._picks):
            return device
        requests = (request for _, alternatives in self._requests for request in alternatives)
        wanted = [
            any(each.device is device for each in self._devices.matches(r).candidates) for r in requests
        ]
        attributes = (_attribute(device, rule) for spec in self._specs for rule in spec.constraints)
        return (device.id in self._usage.takers, *wanted, *attributes)  # admin access may pick a taken one


def _attribute(device: PoolDevice, rule: DeviceConstraint) -> tuple[type, object]:
    value = device.spec.attributes.get(rule.attribute)
    return type(value), value
