"""What claims cost a pod's queue: the GPUs that it gets, or at least will get, through them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from moorage.engine.devices.dra.claims import ClaimInfo, ClaimLedger
from moorage.engine.state.gpu_models import charged_on
from moorage.engine.state.node_table import NodeTable
from moorage.engine.state.records import (
    ALLOCATED_TOTALS,
    PREEMPTIBLE_TOTALS,
    TERMINATING,
    Allocation,
    DeviceUse,
    PodInfo,
    QueueInfo,
)
from moorage.engine.state.shapes import Amount, Charge, Shape
from moorage.model.dra import GPU_DRIVER, ClaimChoice, ClaimSpec, DeviceRequest, DeviceResult
from moorage.model.gpus import GPU
from moorage.model.requirements import PodRequirements
from moorage.resources import NANO

_SPECS_CACHED = 4096


class Charges:
    """Amounts are in 1e-9 GPUs. A claim that pods may share is charged to one of them."""

    def __init__(self, ledger: ClaimLedger, node_table: NodeTable) -> None:
        self._ledger, self._node_table = ledger, node_table
        self._least: dict[ClaimSpec, tuple[int, Amount]] = {}
        self._requested_gpu: Amount = NANO  # what one `nvidia.com/gpu` in a pending pod's request counts as

    def reprice_requests(self) -> bool:
        """Return whether the demand of pods that request `nvidia.com/gpu` has changed with the devices.

        It is the most that they can cost, or a few shared cards would let such pods reclaim whole ones.
        """
        before, self._requested_gpu = self._requested_gpu, self._ledger.inventory.gpu_costs()[1]
        return before != self._requested_gpu

    def reprice(self, in_use: Iterable[ClaimSpec]) -> set[ClaimSpec]:
        """Return those of the claims whose least cost has changed with the devices."""
        before, self._least = self._least, {}
        return {spec for spec in in_use if before.get(spec) != self._least_of(spec)}

    def whole_cards(self, requirements: PodRequirements) -> int:
        """Return how many whole cards the pod's own claims take on any node. Its shape asks for them."""
        return sum([self._least_of(spec)[0] for spec in requirements.claims if not spec.shared])

    def demand(self, pod: PodInfo, charge: Charge) -> Charge:
        """Return `charge` plus the least that the pending pod's claims cost beyond its shape's request."""
        gpus: Amount = -pod.shape.claimed_gpus * NANO
        if self._requested_gpu != NANO:
            gpus -= pod.shape.requirements.request.nanos.get(GPU, 0) // NANO * (NANO - self._requested_gpu)
        for key, spec in zip(pod.task.claims, pod.shape.requirements.claims, strict=True):
            claim = self._ledger.claims.get(key) if spec.shared else None
            if claim is None:
                gpus += self._least_of(spec)[1]
            elif claim.payer is None and claim.asker == pod.task.key:
                allocation = claim.allocation
                gpus += self._cost(allocation.results)[0] if allocation else self._least_of(spec)[1]
        return self._plus(charge, gpus)

    def least_beyond(self, shape: Shape, *, is_extended: bool) -> Amount:
        """Return the least that a pod's own claims cost beyond its shape's request.

        `is_extended` says that a claim was made for its extended resources.
        """
        inventory = self._ledger.inventory
        own = (each for each in shape.requirements.claims if not each.shared)
        gpus: Amount = sum(self._least_of(spec)[1] for spec in own) - shape.claimed_gpus * NANO
        for name, amount in shape.charge if is_extended else ():
            if name != GPU and (device_class := inventory.by_resource.get(name)):
                gpus += amount // NANO * inventory.cost(DeviceRequest(name, device_class)).gpus
        return gpus if self._ledger.counts_gpus else 0

    def with_devices(self, alloc: Allocation, base: Charge, choices: Sequence[ClaimChoice]) -> Allocation:
        """Return the allocation with these devices, and with their cost added to `base`, its shape's."""
        pod, claims = alloc.pod, self._ledger.claims
        gpus: Amount = 0
        on_node: Amount = 0
        paid: tuple[str, ...] = ()
        requested, own = 0, 0
        for choice in choices:
            results = choice.allocation.results
            if not choice.extended:
                own += 1
            elif asked := pod.shape.requirements.request.nanos.get(GPU, 0) // NANO:
                requested += min(sum([result.device[0] == GPU_DRIVER for result in results]), asked)
            if choice.spec.shared and choice.claim in claims:
                if claims[choice.claim].payer not in (None, pod):
                    continue
                paid += (choice.claim,)
            cost, local = self._cost(results)
            gpus, on_node = gpus + cost, on_node + local
        if own == len(pod.task.claims):  # else the shape's request stands for devices that are unknown
            requested += pod.shape.claimed_gpus
        requested *= self._ledger.counts_gpus
        use = DeviceUse(tuple(choices), paid, requested, float(on_node / NANO))
        charge = charged_on(self._node_table, alloc.row, self._plus(base, gpus - requested * NANO))
        return Allocation(pod, alloc.row, charge, alloc.status, alloc.cards, alloc.zones, alloc.volumes, use)

    @contextmanager
    def passed_on(self, leaving: Iterable[Allocation], queue: QueueInfo | None) -> Iterator[None]:
        """Meanwhile, charge each claim that these pods paid for to one of its pods that stay, if any does.

        Any of them may be the next to pay, so this takes the one that shares the most limits with `queue`.
        """
        owed: list[tuple[QueueInfo, int, Charge]] = []
        path = set(queue.path if queue else ())
        for key in dict.fromkeys(key for alloc in leaving if alloc.devices for key in alloc.devices.paid):
            claim = self._ledger.claims[key]
            if claim.allocation is None or (claim.payer and _stays(claim.payer)):
                continue
            heirs = [(pod.job.queue, pod.preemptible) for pod in filter(_stays, claim.users) if pod.job.queue]
            if heirs:
                heir, preemptible = max(heirs, key=lambda each: len(path.intersection(each[0].path)))
                charge = self._charge_for(claim)
                owed.append((heir, ALLOCATED_TOTALS, charge))
                if preemptible:
                    owed.append((heir, PREEMPTIBLE_TOTALS, charge))
        for heir, which, charge in owed:
            heir.count(which, charge, 1)
        try:
            yield
        finally:
            for heir, which, charge in owed:
                heir.count(which, charge, -1)

    def heirs(self, payers: Iterable[Allocation]) -> set[PodInfo]:
        """Return the pods, these included, that use a claim which these pay for and are not terminating."""
        keys = (key for alloc in payers if alloc.devices for key in alloc.devices.paid)
        return {pod for key in keys for pod in self._ledger.claims[key].users if _stays(pod)}

    def unpaid(self) -> list[tuple[ClaimInfo, Charge]]:
        """Return the claims that have a pod which does not pay, each with what its payer is charged."""
        claims = (self._ledger.claims[key] for key in sorted(self._ledger.shared))
        return [(claim, charge) for claim in claims if (charge := self._charge_for(claim))]

    def _charge_for(self, claim: ClaimInfo) -> Charge:
        """Return what the payer of a shared claim is charged for it."""
        charge = self._plus((), self._cost(claim.allocation.results)[0]) if claim.allocation else ()
        row = next((pod.allocation.row for pod in claim.users if pod.allocation), None)
        return charge if row is None else charged_on(self._node_table, row, charge)

    def _cost(self, results: Iterable[DeviceResult]) -> tuple[Amount, Amount]:
        """Return what the devices cost, and how much of that is on their pod's node."""
        devices = self._ledger.inventory.devices
        gpus: Amount = 0
        local: Amount = 0
        for result in results:
            if result.admin_access or result.device[0] != GPU_DRIVER:
                continue
            if device := devices.get(result.device):
                gpus += (cost := device.gpus(result.consumed))
                local += cost if device.node else 0
            elif result.consumed is None and "-mig-" not in result.device[2]:
                gpus += NANO  # its slice is gone, as while its driver restarts
        return gpus, local

    def _least_of(self, spec: ClaimSpec) -> tuple[int, Amount]:
        """Return the fewest whole cards that the claim can take, and the least that it can cost."""
        found = self._least.get(spec)
        if found is None:
            cards, cost = 0, self._ledger.inventory.cost
            gpus: Amount = 0
            for alternatives in spec.requests:
                costs = [((each.count or 1) * (not each.admin_access), cost(each)) for each in alternatives]
                cards += min(count * each.is_whole_card for count, each in costs)
                gpus += min(count * each.gpus for count, each in costs)
            if len(self._least) >= _SPECS_CACHED:
                self._least.clear()
            found = self._least[spec] = cards, gpus
        return found

    def _plus(self, charge: Charge, gpus: Amount) -> Charge:
        if not (gpus and self._ledger.counts_gpus):
            return charge
        amounts = dict(charge)
        amounts[GPU] = amounts.get(GPU, 0) + gpus
        return tuple(item for item in amounts.items() if item[1] > 0)


def _stays(pod: PodInfo) -> bool:
    return pod.allocation is not None and pod.allocation.status is not TERMINATING
