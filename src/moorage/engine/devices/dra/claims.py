"""The ledger of claims: which devices are taken, by stored allocations and by the pods placed here.

A row is a node's index in the node table. The table's `nvidia.com/gpu` includes the cards of DRA, and a shape
asks for the whole cards that its claims are sure to take. This ledger corrects that column to the cards that
are really in use, so that packing, shares and the search for victims need not know about claims. Where a
request for `nvidia.com/gpu` gets only a part of a card, the card counts as free while another such part fits.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

from msgspec import Struct

from moorage.engine.devices.dra.inventory import Inventory
from moorage.engine.devices.dra.usage import Usage
from moorage.engine.state.changes import Changes
from moorage.engine.state.counts import add_count
from moorage.engine.state.node_table import NodeTable
from moorage.engine.state.protocols import Ledger
from moorage.engine.state.records import Allocation, PodInfo
from moorage.model.dra import (
    ClaimAllocation,
    DeviceClass,
    DeviceId,
    DeviceObject,
    DeviceResult,
    ResourceClaim,
    ResourceSlice,
)
from moorage.model.gpus import GPU
from moorage.model.nodes import Node
from moorage.model.settings import Settings
from moorage.model.tasks import Task
from moorage.resources import NANO

_LOG_SIZE = 65_536


class ClaimInfo(Struct, eq=False):
    """A claim that exists, or that a pod names."""

    stored: ResourceClaim | None = None
    pods: dict[str, PodInfo] = {}  # all that name it, by key
    users: dict[PodInfo, ClaimAllocation] = {}  # those that are allocated; changes in trials too
    asker: str = ""  # the pod whose queue's demand includes it, while nobody pays
    payer: PodInfo | None = None  # the user whose queue pays for a claim that pods may share
    bound: set[str] = set()  # the pods seen to run with the stored allocation
    is_pinned: bool = False  # the stored allocation stays even if all `users` go
    allocation: ClaimAllocation | None = None  # the one that counts
    awaited_cards: tuple[str, int] | None = None  # a node, and how many cards a waiting pod has on it


def claim_keys(task: Task) -> Iterator[str]:
    return filter(None, (*task.claims, task.extended_claim))


class ClaimLedger(Ledger):
    watches = get_args(DeviceObject)

    def __init__(self, node_table: NodeTable, settings: Settings) -> None:
        self.configure(settings)
        self._node_table = node_table
        self.inventory = Inventory()
        self.usage = Usage(self.inventory.devices)
        self.claims: dict[str, ClaimInfo] = {}
        # Claims whose pods have ended. Their devices count as free, but no pod may start on them until the
        # controller manager has cleared the allocation.
        self.lingering: dict[str, ClaimAllocation] = {}
        self.shared: set[str] = set()  # the claims that several allocated pods use
        self.stale_pods: dict[PodInfo, None] = {}  # whose devices, charge or demand may have changed
        self.changed_rows: list[int] = []  # a log of the rows whose own devices were taken, freed or changed
        self.log_start = 0  # how many entries have been dropped from the log
        self.shared_frees = 0  # incremented when a device that several nodes reach is freed
        self._requested: dict[int, int] = {}  # by row, the cards that are in shapes' requests already
        self._awaited: dict[str, int] = {}  # the sum of `awaited_cards`, by node

    def put(self, kind: type, key: str, obj: Any, changes: Changes) -> None:
        if kind is ResourceClaim:
            self._put_claim(key, obj, changes)
            return
        if kind is ResourceSlice:
            self.inventory.put_slice(key, obj)
        elif kind is DeviceClass:
            self.inventory.put_class(key, obj)
        else:
            self.inventory.put_rule(key, obj)
        changes.everything = True

    def configure(self, settings: Settings) -> None:
        self.counts_gpus = GPU not in settings.ignored_resources

    def refresh(self) -> list[Node]:
        """Apply the changes to slices, classes and taint rules. Return the nodes to put and report again."""
        for before, after in self.inventory.rebuild_pools():
            self.usage.redefine(before, after)
        for claim in self.claims.values():
            if claim.is_pinned and claim.pods and not claim.users:
                self._count_awaited(claim)
        self._node_table.least_gpu_part = float(self.inventory.gpu_costs()[0] / NANO)
        return self.inventory.take_stale_nodes()

    def node_changed(self, row: int) -> None:
        self._settle(row)

    def track(self, pod: PodInfo) -> None:
        """Note a pod that has claims, before it is allocated."""
        task = pod.task
        for key in claim_keys(task):
            claim = self.claims.get(key) or self.claims.setdefault(key, ClaimInfo())
            claim.pods[task.key] = pod
            if claim.asker not in claim.pods and not task.finished:
                claim.asker = task.key
            if task.node is not None and not task.finished:
                claim.bound.add(task.key)
            if claim.stored and claim.stored.allocation:
                self._review(key, claim)

    def untrack(self, pod: PodInfo) -> None:
        self.stale_pods.pop(pod, None)
        for key in claim_keys(pod.task):
            claim = self.claims[key]
            claim.pods.pop(pod.task.key, None)
            self._review(key, claim)

    def note_sharers(self, pod: PodInfo) -> None:
        """Have the other pods of a pod's claims looked at again, since one of them may have to pay."""
        for claim in map(self.claims.get, pod.task.claims):
            if claim is None or len(claim.pods) <= (pod.task.key in claim.pods):
                continue
            asker = claim.pods.get(claim.asker)
            if asker is None or asker.task.finished:
                asker = next((each for each in claim.pods.values() if not each.task.finished), None)
                claim.asker = asker.task.key if asker else ""
            heir = None if claim.payer else next(iter(claim.users), None)
            self.stale_pods.update((each, None) for each in (asker, heir) if each and each is not pod)

    def apply(self, alloc: Allocation, sign: int) -> None:
        devices, pod = alloc.devices, alloc.pod
        if devices is None:
            return
        add_count(self._requested, alloc.row, sign * devices.requested_cards)
        for choice in devices.claims:
            claim = self.claims.get(choice.claim)
            if claim is None:
                self._count(choice.allocation.results, sign)
                continue
            if sign > 0:
                claim.users[pod] = choice.allocation
            else:
                del claim.users[pod]
            (self.shared.add if len(claim.users) > 1 else self.shared.discard)(choice.claim)
            if choice.claim in devices.paid and claim.payer in (None, pod):
                claim.payer = pod if sign > 0 else None
            self._recount(claim)
        self._settle(alloc.row)

    def must_wait(self, alloc: Allocation) -> bool:
        """True if one of the pod's claims, devices or cards is still in a `lingering` allocation."""
        choices = alloc.devices.claims if alloc.devices else ()
        wanted = (each.device for c in choices for each in c.allocation.results if not each.admin_access)
        return any(c.claim in self.lingering for c in choices) or not self.unready_devices().isdisjoint(
            wanted
        )

    def has_shared_device(self, alloc: Allocation) -> bool:
        """True if the pod has a device that other nodes reach too."""
        choices = alloc.devices.claims if alloc.devices else ()
        return any(self._row_of(each.device) is None for c in choices for each in c.allocation.results)

    def unready_devices(self) -> set[DeviceId]:
        """Return the devices on which a pod would have to wait for a `lingering` allocation."""
        results = (each for allocation in self.lingering.values() for each in allocation.results)
        taken = (each.device for each in results if not each.admin_access)
        devices = self.inventory.devices
        return {
            near.id
            for each in taken
            if each in devices
            for near in devices[each].siblings or (devices[each],)
        }

    def validate(self, allocs: Sequence[Allocation]) -> None:
        usage, requested = Usage(self.inventory.devices), dict[int, int]()
        awaited: dict[str, int] = {}
        users: dict[str, set[PodInfo]] = {}
        for alloc in allocs:
            if alloc.devices:
                add_count(requested, alloc.row, alloc.devices.requested_cards)
                for choice in alloc.devices.claims:
                    if choice.claim in self.claims:
                        users.setdefault(choice.claim, set()).add(alloc.pod)
                    else:
                        usage.take_all(choice.allocation.results, 1)
        for key, claim in self.claims.items():
            assert claim.users.keys() == users.get(key, set()), f"the users of claim {key}"
            assert claim.allocation is _counting(claim), f"the allocation of claim {key}"
            assert claim.payer is None or claim.payer in claim.users, f"the payer of claim {key}"
            if claim.awaited_cards:
                add_count(awaited, *claim.awaited_cards)
            usage.take_all(claim.allocation.results if claim.allocation else (), 1)
        assert self.shared == {key for key, some in users.items() if len(some) > 1}, "the shared claims"
        assert vars(usage) == vars(self.usage), "the devices in use differ from a recount"
        assert (requested, awaited) == (self._requested, self._awaited), (
            "the cards in requests differ from a recount"
        )
        for row in range(self._node_table.size):
            assert self._node_table.claimed_gpus.get(row, 0) == self._correction(row), f"cards of row {row}"

    def _put_claim(self, key: str, stored: ResourceClaim | None, changes: Changes) -> None:
        claim = self.claims.get(key) or self.claims.setdefault(key, ClaimInfo())
        before, counted = claim.stored and claim.stored.allocation, claim.allocation
        after, was_lingering = stored and stored.allocation, key in self.lingering
        claim.stored = stored
        running = {name for name, pod in claim.pods.items() if pod.task.node and not pod.task.finished}
        claim.bound = running | (claim.bound & set(stored.reserved_for if stored else ()))
        self._review(key, claim)
        if before != after:
            self.stale_pods.update(dict.fromkeys(claim.pods.values()))
            changes.everything |= any(p.allocation is None and not p.task.node for p in claim.pods.values())
        if before and (before != after or (counted and not claim.allocation) or was_lingering):
            rows = {self._row_of(result.device) for result in before.results}
            changes.freed_rows.update(row for row in rows if row is not None)
            changes.everything |= None in rows
            changes.victims = True

    def _review(self, key: str, claim: ClaimInfo) -> None:
        """Decide whether the stored allocation would outlast the pods here, and whether it has."""
        stored, pods = claim.stored, claim.pods
        self.lingering.pop(key, None)
        claim.is_pinned = False
        if stored and stored.allocation:
            unseen = (name for name in stored.reserved_for if name not in claim.bound)
            others = any(name not in pods or not pods[name].task.finished for name in unseen)
            claim.is_pinned = others or not (stored.reserved_for or claim.bound)
            if not (claim.is_pinned or any(p.task.node and not p.task.finished for p in pods.values())):
                self.lingering[key] = stored.allocation
        self._recount(claim)
        if stored is None and not pods:
            del self.claims[key]

    def _recount(self, claim: ClaimInfo) -> None:
        before, after = claim.allocation, _counting(claim)
        if before is not after:
            claim.allocation = after
            if before:
                self._count(before.results, -1)
            if after:
                self._count(after.results, 1)
        if claim.awaited_cards or (after and not claim.users):
            self._count_awaited(claim)

    def _count_awaited(self, claim: ClaimInfo) -> None:
        """Leave free the cards that a waiting pod's claim has already, since its shape asks for them."""
        before, claim.awaited_cards = claim.awaited_cards, None
        pod = next(iter(claim.pods.values()), None)
        if pod and pod.task.node is None and claim.allocation and not claim.users:
            found = (self.inventory.devices.get(result.device) for result in claim.allocation.results)
            nodes = [device.node for device in found if device and device.card and device.node]
            if nodes:
                claim.awaited_cards = nodes[0], min(len(nodes), pod.shape.claimed_gpus)
        for cards, sign in (before, -1), (claim.awaited_cards, 1):
            if cards:
                add_count(self._awaited, cards[0], sign * cards[1])
                if cards[0] in self._node_table.rows:
                    self._settle(self._node_table.rows[cards[0]])

    def _count(self, results: Iterable[DeviceResult], sign: int) -> None:
        self.usage.take_all(results, sign)
        for row in {self._row_of(result.device) for result in results}:
            if row is not None:
                self._settle(row)
            elif sign < 0:
                self.shared_frees += 1

    def _row_of(self, device_id: DeviceId) -> int | None:
        device = self.inventory.devices.get(device_id)
        return self._node_table.rows.get(device.node) if device and device.node else None

    def _correction(self, row: int) -> int:
        node = self._node_table.nodes[row]
        if node is None:
            return 0
        in_use = self.usage.cards_on.get(node.key, 0) - self._awaited.get(node.key, 0)
        if parts := self.inventory.card_parts.get(node.key):
            in_use -= len(self.usage.cards.keys() & {p.device.card for p in parts if self.usage.allows(*p)})
        return max(in_use, 0) - self._requested.get(row, 0)

    def _settle(self, row: int) -> None:
        """Bring the row's free GPUs up to date, and log that its devices have changed."""
        node_table, log = self._node_table, self.changed_rows
        if change := self._correction(row) - node_table.claimed_gpus.get(row, 0):
            add_count(node_table.claimed_gpus, row, change)
            node_table.take(row, ((GPU, change),))
        if len(log) >= _LOG_SIZE:
            del log[: _LOG_SIZE // 2]
            self.log_start += _LOG_SIZE // 2
        log.append(row)


def _counting(claim: ClaimInfo) -> ClaimAllocation | None:
    """Return the stored allocation while something keeps it, else the one planned for the claim's users."""
    if claim.stored and claim.stored.allocation and claim.is_pinned:
        return claim.stored.allocation
    return next(iter(claim.users.values()), None)
