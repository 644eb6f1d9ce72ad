"""What a queue would pay for the shared claims that its pods use and another queue's pod pays for.

Such a pod costs its queue nothing now, but becomes the payer once the others are evicted. Reclaim judges its
queue as it would be then, since the claim is freed only if all its pods go.
"""

from collections.abc import Iterable

from moorage.engine.devices.dra.charges import Charges
from moorage.engine.devices.dra.claims import ClaimInfo
from moorage.engine.state.records import Allocation, PodInfo, QueueInfo
from moorage.engine.state.shapes import Charge
from moorage.engine.state.totals import Totals, add, total


class ClaimSharers:
    """Built before a victim search's trial."""

    def __init__(self, charges: Charges) -> None:
        self._unpaid: dict[PodInfo, dict[ClaimInfo, Charge]] = {}
        self.by_queue: dict[QueueInfo, Totals] = {}  # what each queue, parents included, would pay on top
        for claim, charge in charges.unpaid():
            paying = claim.payer.job.queue if claim.payer else None
            queues = {pod: pod.job.queue for pod in claim.users if pod.job.queue not in (None, paying)}
            for pod in queues:
                self._unpaid.setdefault(pod, {})[claim] = charge
            levels = {level for queue in queues.values() if queue for level in queue.path}
            for level in levels.difference(paying.path if paying else ()):
                add(self.by_queue.setdefault(level, {}), charge)

    def __bool__(self) -> bool:
        return bool(self._unpaid)

    def loss(self, allocs: Iterable[Allocation], *, only_freed: bool = False) -> Totals:
        """Return what these pods pay and would pay. `only_freed` leaves out claims that keep another pod."""
        allocs = list(allocs)
        unpaid = {c: charge for each in allocs for c, charge in self._unpaid.get(each.pod, {}).items()}
        inherited = (charge for claim, charge in unpaid.items() if not (only_freed and _is_kept(claim)))
        return total((*(each.charge for each in allocs), *inherited))


def _is_kept(claim: ClaimInfo) -> bool:
    return any(pod.task.key in pod.job.allocations for pod in claim.users)
