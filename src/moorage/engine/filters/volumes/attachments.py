"""How many volumes of each CSI driver are attached to each node, and how many may be."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from moorage.engine.filters.nodes import NodeFilters
from moorage.engine.filters.volumes.inventory import Inventory
from moorage.engine.state.counts import add_count
from moorage.engine.state.node_table import CEILING, ClearedBy, FilterResult, Ints, NodeTable
from moorage.model.reasons import Rule

Disk = tuple[str, str]  # driver and handle; two claims or volumes can be one disk


class Attachments:
    """Keyed by node name, since a VolumeAttachment or CSINode may arrive before its node has a row."""

    def __init__(self, inventory: Inventory, node_table: NodeTable, nodes: NodeFilters) -> None:
        self.users: dict[Disk, Counter[str]] = {}  # by node
        self._inventory = inventory
        self._node_table = node_table
        self._nodes = nodes
        self._revision = nodes.revision
        self._attached: Counter[tuple[str, str]] = Counter()  # distinct disks, by driver and node
        self._room: dict[str, Ints] = {}  # by driver

    def change_claim(self, key: str, node: str, by: int) -> None:
        if disk := self._disk_of_claim(key):
            self._change(disk, node, by)

    def change_attachment(self, key: str, by: int) -> None:
        """Count a VolumeAttachment, which outlives its pod until the disk is really detached."""
        attachment = self._inventory.attachments.get(key)
        volume = self._inventory.volumes.get(attachment.volume or "") if attachment else None
        if attachment and volume and volume.driver:
            self._change((attachment.driver, volume.handle), attachment.node, by)

    def limits_changed(self) -> None:
        self._room.clear()

    def masks(self, claims: Iterable[str]) -> Iterator[FilterResult]:
        if not self._inventory.limits:
            return
        disks = {disk for key in claims if (disk := self._disk_of_claim(key))}
        rows = self._node_table.rows
        for driver, count in sorted(Counter(driver for driver, _ in disks).items()):
            new = np.full(self._node_table.size, count)
            for disk in disks:
                if disk[0] == driver:
                    new[[rows[node] for node in self.users.get(disk, ()) if node in rows]] -= 1
            allowed = (new == 0) | (new <= self._room_for(driver))
            yield FilterResult(Rule.ATTACH_LIMIT, allowed, driver, ClearedBy.EVICTING_BLOCKERS)

    def _disk_of_claim(self, key: str) -> Disk | None:
        claim = self._inventory.claims.get(key)
        if claim is None:
            return None
        if volume := self._inventory.volumes.get(claim.volume or ""):
            return (volume.driver, volume.handle) if volume.driver else None
        storage_class = self._inventory.classes.get(claim.storage_class)
        if storage_class is None or storage_class.provisioner is None:
            return None
        return storage_class.provisioner, f"to be made for {key}"

    def _change(self, disk: Disk, node: str, by: int) -> None:
        users, driver = self.users.setdefault(disk, Counter()), disk[0]
        before = len(users)
        add_count(users, node, by)
        if not users:
            del self.users[disk]
        if more := len(users) - before:
            add_count(self._attached, (driver, node), more)
            row, room = self._node_table.rows.get(node), self._room.get(driver)
            if row is not None and room is not None and row < len(room):
                room[row] -= more

    def _room_for(self, driver: str) -> Ints:
        if self._revision != self._nodes.revision:
            self._revision = self._nodes.revision
            self._room.clear()
        if driver not in self._room:
            room = self._room[driver] = np.full(self._node_table.size, CEILING)
            for node, reported in self._inventory.limits.items():
                if driver in reported.limits and node in self._node_table.rows:
                    limit = max(0, min(reported.limits[driver], CEILING))
                    room[self._node_table.rows[node]] = limit - self._attached[driver, node]
        return self._room[driver]
