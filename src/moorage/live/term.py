"""One driver's lifetime: it follows the cluster, leads once elected, and ends on a stop or a lost Lease."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from moorage.kube.client import Client
from moorage.live.driver import Driver, Options
from moorage.live.election import Election
from moorage.live.late_binds import LateBinds
from moorage.live.metrics.state import State
from moorage.live.observer import Observer
from moorage.live.rival_binds import RivalBinds
from moorage.model.decisions import Placement
from moorage.model.statuses import PendingPod, Status

log = logging.getLogger(__name__)

DRAIN_TIMEOUT = 20.0
FLUSH_TIMEOUT = 0.5


class LeaderTerm:
    """Runs a `Driver` as standby and then as leader. The process makes a new one for each term."""

    def __init__(self, client: Client, options: Options, election: Election | None) -> None:
        self.driver = driver = Driver(client, options)
        self.state = State(driver)
        self._election = election
        self._rival_binds = RivalBinds(client)
        self._late_binds = LateBinds(
            driver.informers, driver.engine, driver.evictor, self._rival_binds, driver.lost_devices
        )
        driver.observers += (self._late_binds, self.state)
        if log.isEnabledFor(logging.DEBUG):
            driver.observers.append(_DecisionLog())
        if election:
            client.before_write = election.guard
            driver.holds_lease = election.holds_lease

    async def run(self, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(self.driver.follow())
            leading = tasks.create_task(self._lead_until_lost())
            stopping = tasks.create_task(stop.wait())
            await asyncio.wait([leading, stopping], return_when=asyncio.FIRST_COMPLETED)
            if self.driver.deciding and self.driver.holds_lease():
                log.info("stopping, once the gangs being bound are whole")
                with suppress(TimeoutError):
                    async with asyncio.timeout(DRAIN_TIMEOUT):
                        await self.driver.drain()
                    async with asyncio.timeout(FLUSH_TIMEOUT):
                        await self.driver.flush()
            for task in (following, leading, stopping):
                task.cancel()

    async def _lead_until_lost(self) -> None:
        await self.driver.informers.synced.wait()
        if self._election is None:
            await self._lead()
            return
        await self._election.acquire()
        async with asyncio.TaskGroup() as tasks:
            leading = tasks.create_task(self._take_over(self._election))
            await self._election.renew_until_lost()
            leading.cancel()

    async def _take_over(self, election: Election) -> None:
        if election.others_have_led:
            await self.driver.informers.catch_up()
            log.info("caught up with the last leader's writes")
        if election.acquired_expired:
            self._late_binds.suspect_recent()
        await self._lead()

    async def _lead(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if not self.driver.options.dry_run:
                tasks.create_task(self._late_binds.run())
                tasks.create_task(self._rival_binds.run())
            await self.driver.lead()


class _DecisionLog(Observer):
    """Logs each bind and pending pod at debug level, as they are too many for the usual log."""

    def bound(self, placement: Placement) -> None:
        fields = {"pod": placement.task.key, "node": placement.node}
        log.debug("bound %s to %s", placement.task.key, placement.node, extra=fields)

    def statuses_changed(self, statuses: Sequence[Status]) -> None:
        for status in statuses:
            if isinstance(status, PendingPod):
                key, reason = status.task.key, status.pending_status.reason
                fields = {"pod": key, "job": status.job, "queue": status.queue, "reason": reason}
                log.debug("%s waits: %s: %s", key, reason, status.pending_status.message, extra=fields)
