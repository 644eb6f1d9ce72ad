"""Counts a node's DRA devices by driver."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from moorage.engine.devices.dra.claims import ClaimLedger
from moorage.engine.state.records import Allocation
from moorage.model.statuses import DriverStatus


def driver_statuses(claims: ClaimLedger, node: str, allocs: Sequence[Allocation]) -> Iterator[DriverStatus]:
    """Yield a status for each driver. A pool that several nodes reach belongs to none of them."""
    if not claims.inventory.pools:
        return
    usage, own = claims.usage, (pool for pool in claims.inventory.on(node).pools if pool.node)
    for driver, found in groupby(own, key=lambda pool: pool.key[0]):
        pools = list(found)
        devices = {device.id: device for pool in pools for device in pool.devices}
        usable = (each for pool in pools if not pool.flaw for each in pool.devices if not each.taints)
        yield DriverStatus(
            driver,
            total=len(devices),
            taken=sum(each in usage.takers for each in devices),
            free=sum(usage.allows(each, None) for each in usable),
            tainted=tuple(each.spec.name for each in devices.values() if each.taints),
            flaw=next((pool.flaw for pool in pools if pool.flaw), ""),
            by_pod=Counter(
                alloc.pod.task.key
                for alloc in allocs
                for claim in (alloc.devices.claims if alloc.devices else ())
                for result in claim.allocation.results
                if result.device in devices and not result.admin_access
            ),
        )
