"""What allocations have taken: whole devices, parts of their capacity, counters and GPU cards."""

from collections.abc import Iterable, Mapping

from moorage.engine.devices.dra.pools import CardId, CounterId, PoolDevice
from moorage.engine.state.counts import add_count
from moorage.model.dra import DeviceId, DeviceResult, NamedAmounts, qualified


class Usage:
    """Holds counts, not flags: a nominated pod's devices are its victim's too."""

    def __init__(self, devices: Mapping[DeviceId, PoolDevice]) -> None:
        self._devices = devices
        self.takers: dict[DeviceId, int] = {}
        self.sharers: dict[DeviceId, int] = {}  # those takers that have only a part of the capacity
        self.consumed: dict[tuple[DeviceId, str], int] = {}  # by device and qualified name
        self.counters: dict[CounterId, int] = {}
        self.cards: dict[CardId, int] = {}  # how many of each card's devices are in use
        self.cards_on: dict[str, int] = {}  # how many of each node's cards are in use

    def allows(self, device: PoolDevice, consumed: NamedAmounts | None, admin_access: bool = False) -> bool:
        """True if the device, or these amounts of its capacity, can be allocated.

        Admin access gets a device that is taken. As in kube-scheduler, it still needs counters and capacity.
        """
        device_id = device.id
        if device_id in self.takers and not (admin_access and consumed is None):
            if consumed is None or self.takers[device_id] != self.sharers.get(device_id):
                return False
        else:
            for counter, amount, limit in device.counters:
                if self.counters.get(counter, 0) + amount > limit:
                    return False
        if consumed:
            for (key, capacity), (_, amount) in zip(device.spec.capacity.items(), consumed, strict=True):
                if self.consumed.get((device_id, key), 0) + amount > capacity.value:
                    return False
        return True

    def is_overcommitted(self, result: DeviceResult) -> bool:
        """True if an allocation that is counted here overlaps another in this device."""
        device = self._devices.get(result.device)
        if device is None or result.admin_access:
            return False
        takers, capacity = self.takers.get(device.id, 0), device.spec.capacity
        return (
            takers > max(self.sharers.get(device.id, 0), 1)
            or any(self.counters.get(counter, 0) > limit for counter, _, limit in device.counters)
            or any(self.consumed.get((device.id, key), 0) > each.value for key, each in capacity.items())
        )

    def take(self, device_id: DeviceId, consumed: NamedAmounts | None, sign: int) -> None:
        """Add (+1) or remove (-1) one allocation. The device need not be in any slice."""
        if consumed is not None:
            add_count(self.sharers, device_id, sign)
            for name, amount in consumed:
                add_count(self.consumed, (device_id, qualified(name, device_id[0])), sign * amount)
        if add_count(self.takers, device_id, sign) == (sign > 0) and (device := self._devices.get(device_id)):
            self._occupy(device, sign)

    def take_all(self, results: Iterable[DeviceResult], sign: int) -> None:
        for result in results:
            if not result.admin_access:
                self.take(result.device, result.consumed, sign)

    def redefine(self, before: Iterable[PoolDevice], after: Iterable[PoolDevice]) -> None:
        """Follow a pool whose slices have changed, and with them its counters and cards."""
        for devices, sign in (before, -1), (after, 1):
            for device in {device.id: device for device in devices}.values():
                if device.id in self.takers:
                    self._occupy(device, sign)

    def _occupy(self, device: PoolDevice, sign: int) -> None:
        for counter, amount, _ in device.counters:
            add_count(self.counters, counter, sign * amount)
        if device.card and add_count(self.cards, device.card, sign) == (sign > 0) and device.node:
            add_count(self.cards_on, device.node, sign)
