"""The volume filters, and the record of the claims and volumes that allocated pods use or have chosen.

A claim of a `WaitForFirstConsumer` class takes the first of these that the node can reach:

1. What was already chosen for it: by another pod that shares it, by its selected node, or by a `claimRef`.
2. The smallest available volume with its class, access modes, volume mode, attributes class and selector.
3. A new volume, if the class has a provisioner and allows the node, and any reported capacity has room.

A choice counts from the moment of placement, so no two claims get one volume. A failed gang keeps none.
"""

from collections.abc import Iterable, Iterator

from moorage.engine.filters.domain_counts import NodeCountsByKey
from moorage.engine.filters.nodes import NodeFilters
from moorage.engine.filters.volumes.attachments import Attachments
from moorage.engine.filters.volumes.available import AvailableVolumes, VolumeRequest
from moorage.engine.filters.volumes.inventory import Inventory
from moorage.engine.filters.volumes.node_affinity import by_affinity, by_zone_labels
from moorage.engine.filters.volumes.provisioning import Provisioning
from moorage.engine.state.counts import add_count
from moorage.engine.state.node_table import ClearedBy, FilterResult, Mask, NodeTable
from moorage.engine.state.records import Allocation
from moorage.model.nodes import HOSTNAME
from moorage.model.reasons import Rule
from moorage.model.storage import (
    AttachLimits,
    Attachment,
    Claim,
    Mount,
    Storage,
    StorageCapacity,
    StorageClass,
    Volume,
    VolumeChoice,
)
from moorage.model.tasks import Task

_ONE_POD = "ReadWriteOncePod"
_MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


class VolumeBinding:
    """Covers kube-scheduler's VolumeBinding, VolumeZone, ReadWriteOncePod and attach limit checks."""

    def __init__(self, node_table: NodeTable, nodes: NodeFilters) -> None:
        self._node_table = node_table
        self._labels = nodes.labels
        self._inventory = Inventory()
        self._available = AvailableVolumes(nodes)
        self._provisioning = Provisioning(self._inventory, nodes)
        self._attachments = Attachments(self._inventory, node_table, nodes)
        self._nodes = nodes
        self._users: NodeCountsByKey[str] = NodeCountsByKey()  # by claim
        self._choices: dict[VolumeChoice, int] = {}  # how many allocations share each choice
        self._choosers: dict[str, dict[Allocation, VolumeChoice]] = {}  # by claim
        self._taken: dict[str, int] = {}  # by volume

    def replace(self, kind: type, key: str, new: Storage | None) -> None:
        self._count_disks(kind, key, -1)
        self._inventory.replace(kind, key, new)
        self._count_disks(kind, key, 1)
        if kind is Volume:
            self._update_available(key)
        elif kind is StorageCapacity:
            self._provisioning.pool_changed(key)
        elif kind is AttachLimits:
            self._attachments.limits_changed()

    def change(self, allocation: Allocation, by: int) -> None:
        for mount in allocation.pod.task.mounts:
            self._users.change(mount.claim, allocation.row, by)
            self._attachments.change_claim(mount.claim, self._node_table.names[allocation.row], by)
        for choice in allocation.volumes:
            choosers = self._choosers.setdefault(choice.claim, {})
            if by > 0:
                choosers[allocation] = choice
            else:
                del choosers[allocation]
            if not choosers:
                del self._choosers[choice.claim]
            self._count_choice(choice, by)

    def masks(self, task: Task) -> Iterator[FilterResult]:
        for mount in task.mounts:
            if error := self._inventory.error(mount, task.uid):
                nowhere = self._node_table.mask_of(())
                yield FilterResult(Rule.CLAIM_UNUSABLE, nowhere, f"{mount.claim} {error}")
                return
        claims = self._claims_of(task)
        for claim in claims:
            if _ONE_POD in claim.access_modes and self._in_use(claim):
                nowhere = self._node_table.mask_of(())
                yield FilterResult(Rule.CLAIM_IN_USE, nowhere, claim.key, ClearedBy.EVICTING_BLOCKERS)
        for mount in task.mounts:
            claim = self._inventory.claims[mount.claim]
            if claim.bound and claim.volume:
                volume = self._inventory.volumes[claim.volume]
                allowed = by_affinity(self._labels, volume.affinity)
                yield FilterResult(Rule.VOLUME_AFFINITY, allowed, claim.key)
                if volume.labels and not mount.ephemeral:
                    yield FilterResult(Rule.VOLUME_AFFINITY, by_zone_labels(self._labels, volume), claim.key)
        unbound = [claim for claim in claims if not claim.bound]
        requests = self._open_requests(unbound)
        met = self._available.met(tuple(requests.values())) if requests else ()
        has_volume = dict(zip(requests, met, strict=True))
        for claim in unbound:
            if claim.key in has_volume:
                allowed = has_volume[claim.key] | self._provisioning.possible(claim)
            else:
                allowed = self._constrained_nodes(claim, task)
            yield FilterResult(Rule.NO_VOLUME, allowed, claim.key)
        yield from self._attachments.masks(claim.key for claim in claims)

    def choices(self, task: Task, row: int) -> tuple[VolumeChoice, ...]:
        unbound = self._unbound(task)
        requests = self._open_requests(unbound)
        volumes = self._available.pick(tuple(requests.values()), row) if requests else []
        picked = dict(zip(requests, volumes, strict=True))
        return tuple(self._choice(claim, picked.get(claim.key), row) for claim in unbound)

    def topology_keys(self, task: Task) -> Iterator[tuple[Mount, str]]:
        for key, request in self._open_requests(self._unbound(task)).items():
            labels = self._available.labels_read(request.storage_class)
            provisioner = self._inventory.classes[request.storage_class].provisioner
            if provisioner and not request.access_modes & _MANY_NODES:
                labels.add(HOSTNAME)
            yield from ((Mount(key), label) for label in sorted(labels))

    def validate(self, allocations: Iterable[Allocation]) -> None:
        recount = VolumeBinding(self._node_table, self._nodes)
        for obj in self._inventory.objects():
            recount.replace(type(obj), obj.key, obj)
        for allocation in allocations:
            recount.change(allocation, 1)
        assert self._state() == recount._state(), "the volume records have drifted"

    def _state(self) -> tuple[object, ...]:
        ledgers = set(self._available.names), self._provisioning.assumed, self._attachments.users
        return self._users.as_dict(), self._choices, self._choosers, self._taken, *ledgers

    def _claims_of(self, task: Task) -> list[Claim]:
        """Return the pod's claims, smallest first, which is the order in which they get volumes."""
        known = self._inventory.claims
        claims = {mount.claim: known[mount.claim] for mount in task.mounts if mount.claim in known}
        return sorted(claims.values(), key=lambda claim: claim.size)

    def _unbound(self, task: Task) -> list[Claim]:
        usable = {mount.claim for mount in task.mounts if not self._inventory.error(mount, task.uid)}
        return [claim for claim in self._claims_of(task) if claim.key in usable and not claim.bound]

    def _in_use(self, claim: Claim) -> bool:
        """True if an allocated pod uses the claim. Pods whose node is gone do not count."""
        users = self._users.get(claim.key)
        return users is not None and any(self._node_table.nodes[row] for row in users.rows)

    def _open_requests(self, unbound: Iterable[Claim]) -> dict[str, VolumeRequest]:
        """Return the requests of the claims that have no selected node, chosen volume or pre-bound volume."""
        unchosen = [each for each in unbound if each.selected_node is None and each.key not in self._choosers]
        return {claim.key: VolumeRequest.of(claim) for claim in unchosen if not self._pre_bound(claim)}

    def _pre_bound(self, claim: Claim) -> Volume | None:
        return next(filter(VolumeRequest.of(claim).can_use, self._inventory.pre_bound_to(claim)), None)

    def _constrained_nodes(self, claim: Claim, task: Task) -> Mask:
        """Return the nodes for an unbound claim with a selected node, chosen volume or pre-bound volume."""
        labels, provisioning = self._labels, self._provisioning
        if choosers := self._choosers.get(claim.key):
            choice = next(iter(choosers.values()))
            if choice.volume is not None:
                volume = self._inventory.volumes.get(choice.volume)
                return by_affinity(labels, volume.affinity if volume else ())
            # A gang could never start if all who share a new volume had to fit on the node that asks for it.
            same_gang = task.group and any(allocation.pod.task.group == task.group for allocation in choosers)
            if same_gang and claim.access_modes & _MANY_NODES:
                return provisioning.in_topology(claim)
            return labels.named((choice.node,))
        if claim.selected_node is not None:
            return labels.named((claim.selected_node,)) & provisioning.possible(claim)
        volume = self._pre_bound(claim)
        return by_affinity(labels, volume.affinity if volume else ()) | provisioning.possible(claim)

    def _choice(self, claim: Claim, picked: Volume | None, row: int) -> VolumeChoice:
        if choosers := self._choosers.get(claim.key):
            return next(iter(choosers.values()))
        node = self._node_table.names[row]
        pre_bound = self._pre_bound(claim) if claim.selected_node is None else None
        if pre_bound and by_affinity(self._labels, pre_bound.affinity)[row]:
            picked = pre_bound
        if picked:
            return VolumeChoice(claim.key, picked.key, node)
        return self._provisioning.choice(claim, row, node)

    def _count_choice(self, choice: VolumeChoice, by: int) -> None:
        was_made = choice in self._choices
        add_count(self._choices, choice, by)
        if was_made != (choice in self._choices):
            self._provisioning.assume(choice, by)
            if choice.volume is not None:
                add_count(self._taken, choice.volume, by)
                self._update_available(choice.volume)

    def _update_available(self, name: str) -> None:
        volume = self._inventory.volumes.get(name)
        is_free = volume and volume.available and volume.claim is None and name not in self._taken
        self._available.replace(name, volume if is_free else None)

    def _count_disks(self, kind: type, key: str, by: int) -> None:
        """Add or subtract the attachments of the disks whose identity depends on this object."""
        inventory = self._inventory
        claims: Iterable[str] = (key,) if kind is Claim else self._users if kind is StorageClass else ()
        attachments: Iterable[str] = (key,) if kind is Attachment else ()
        if kind is Volume:
            claims = inventory.claims_naming.get(key, ())
            attachments = inventory.attachments_naming.get(key, ())
        for claim in claims:
            if claim in self._users:
                for row, count in self._users[claim].rows.items():
                    self._attachments.change_claim(claim, self._node_table.names[row], by * count)
        for attachment in attachments:
            self._attachments.change_attachment(attachment, by)
