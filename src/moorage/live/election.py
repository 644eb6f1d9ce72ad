"""Leader election on a Lease, by client-go's rules.

Clocks are never compared: a Lease expires once it has not changed for its duration, as timed locally.
The leader stops writing sooner than that: `renew_deadline` after it sent its last renewal.
"""

import asyncio
import logging
import math
import random
import socket
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass

from moorage.kube.client import Client
from moorage.kube.errors import ApiError, KubeError, NotSent
from moorage.kube.listing import Change
from moorage.kube.resource import LEASES
from moorage.kube.watch import Watcher
from moorage.live.rival_leases import RivalLeases
from moorage.objects.writes import leases
from moorage.objects.writes.leases import LeaseScope
from moorage.objects.writes.patches import Json

log = logging.getLogger(__name__)

RELEASE_TRIES, RELEASE_TIMEOUT = 4, 0.5


@dataclass(frozen=True, slots=True)
class ElectionConfig:
    scope: LeaseScope
    lease: str  # the election's name, or that of one shard's Lease in it
    namespace: str
    duration: int = 15
    renew_deadline: float = 10.0
    retry_period: float = 2.0


class Election:
    """While `watcher` runs, call `acquire` to become the leader, and then `renew_until_lost`."""

    def __init__(self, client: Client, config: ElectionConfig) -> None:
        self.config = config
        self._key = f"{config.namespace}/{config.lease}"
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.watcher: Watcher[Json] = Watcher(
            client, LEASES, dict, self._on_changes, namespace=config.namespace
        )
        self.acquired_expired = False  # the previous leader let the Lease expire instead of releasing it
        self.refusal = ""  # why the API server does not let us have the Lease, while it does not
        self.lost_at = math.inf  # when another replica took our Lease, until we stand by again
        self.watcher.report_error = lambda error: self._report("read", error)
        self._client = client
        self._rivals = RivalLeases(client, config.namespace, config.scope)
        self._others_seen = False
        self._seen: dict[str, Json] = {}
        self._expiries: dict[str, float] = {}
        self._written: Json | None = None  # our last write, which the watch may not have shown yet
        self._outdated = False  # a write conflicted with a version that the watch had not shown
        self._deadline = -math.inf
        self._leading = False
        self._lost_lease = False  # someone else has held the Lease since we won it
        self._changed = asyncio.Event()
        self._last_logged = ""

    def holds_lease(self) -> bool:
        return time.monotonic() < self._deadline and not self._lost_lease

    @property
    def others_have_led(self) -> bool:
        """True if another process may have written since this one started, so that its cache may lag."""
        return self._others_seen or self._rivals.ever_held

    def guard(self) -> None:
        """Raise `NotSent` once our Lease has run out, since another leader may already be writing."""
        if not self.holds_lease():
            raise NotSent("this scheduler's Lease has run out")

    async def acquire(self) -> None:
        await self.watcher.synced.wait()
        self._deadline, self._leading, self._lost_lease = -math.inf, False, False
        self.lost_at = math.inf
        while not self.holds_lease():
            if (left := self._others_time_left()) > 0:
                self.refusal, leader = "", leases.holder(self._latest()) or "another"
                self._log_once("standing by while %s leads, on the Lease %s", leader, self._key)
                await self._wait_for_change(left)
            else:
                await self._wait_for_change(await self._try_acquire_or_renew())
        self._leading = True
        self._log_once("leading as %s, on the Lease %s", self.identity, self._key)

    async def renew_until_lost(self) -> None:
        """Renew until another replica takes the Lease. Expiry alone is harmless, as nobody else has led."""
        pause = self.config.retry_period
        while True:
            await self._wait_for_change(pause)
            if self._lost_lease:
                break
            was_expired = not self.holds_lease()
            pause = await self._try_acquire_or_renew() or self.config.retry_period
            if was_expired and self.holds_lease():
                self._log_once("renewed the Lease, which had run out; writing again")
        self.lost_at = time.monotonic()
        log.warning("lost the Lease; standing by again", extra={"lease": self.config.lease})

    async def release(self) -> None:
        """Clear the Lease's holder, so that a standby can take over at once."""
        self._deadline = -math.inf
        for _ in range(RELEASE_TRIES):
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(RELEASE_TIMEOUT):
                    await self._refresh_if_outdated()
                    if leases.holder(self._latest()) == self.identity:
                        await self._write(leases.released(self._latest()))
                        log.info("released the Lease")
                    return

    async def _try_acquire_or_renew(self) -> float:
        """Take or renew the Lease if allowed. Return 0 on success, else the seconds until the next try."""
        config = self.config
        try:
            async with asyncio.timeout(config.renew_deadline / 2):
                await self._refresh_if_outdated()
                if self._others_time_left() > 0 or self._lost_lease:
                    return config.retry_period
                # The write must conflict if another replica takes the Lease while the rivals are listed.
                checked = self._latest()
                if not self.holds_lease() and await self._has_rival():
                    return config.retry_period * random.uniform(0.5, 1.5)  # or two could tie for ever
                if leases.holder(checked) != self.identity:
                    self.acquired_expired = self._expiries.get(config.lease, -math.inf) > -math.inf
                sent = time.monotonic()
                await self._write(leases.held(checked, self.identity, config.duration, config.scope))
                self.refusal = ""
                if self.holds_lease() or (await self._has_no_conflict() and not await self._has_rival()):
                    self._deadline = sent + config.renew_deadline
                    return 0.0
                return config.retry_period
        except (KubeError, TimeoutError) as error:
            if not (isinstance(error, ApiError) and error.status == 409):
                self._report("write", error)
            return config.retry_period if self.refusal else config.retry_period / 8

    def _report(self, verb: str, error: Exception) -> None:
        message = f"cannot {verb} the Lease {self._key}: {str(error) or 'no answer'}"
        is_missing = isinstance(error, ApiError) and error.status == 404 and "namespace" in error.message
        if is_missing or (isinstance(error, ApiError) and error.status == 403):
            self.refusal = message = (
                f"{message}. Nothing is scheduled without it: allow list, watch, create and update on leases "
                "there, name another namespace with --leader-elect-resource-namespace, or pass "
                "--leader-elect=false if no second scheduler can ever run"
            )
        self._log_once("%s", message, level=logging.WARNING)

    async def _has_rival(self) -> bool:
        """True if another Lease is held for our pods. Asked before a write, and after it in case of a tie."""
        if rivals := await self._rivals.holders():
            self._lost_lease |= self._leading
            message = "standing by while %s schedules the same pods; give both one Lease, or stop one"
            self._log_once(message, ", ".join(rivals), level=logging.WARNING)
        return bool(rivals)

    async def _has_no_conflict(self) -> bool:
        """True if no leader has another shard layout. Both write before they list, so one sees the other."""
        await self.watcher.refresh()
        now = time.monotonic()
        others = [name for name in sorted(self._seen) if self._conflicts(name) and self._expiries[name] > now]
        if others:
            self._log_once("waiting for the holders of %s, whose shards differ, to stop", ", ".join(others))
        return not others

    def _conflicts(self, name: str) -> bool:
        ours, theirs = self.config.scope, leases.scope(self._seen[name])
        return name != self.config.lease and theirs.election == ours.election and theirs.layout != ours.layout

    async def _refresh_if_outdated(self) -> None:
        if self._outdated:
            await self.watcher.refresh()
            self._outdated = False

    async def _write(self, lease: Json) -> None:
        name, namespace = self.config.lease, self.config.namespace
        self._written = None  # without a response, only the watch can show what was stored
        try:
            if "resourceVersion" in lease["metadata"]:
                self._written = await self._client.replace(LEASES.path(namespace, name), lease)
            else:
                self._written = await self._client.create(LEASES.path(namespace), lease)
        except ApiError as error:
            self._outdated = error.status in (404, 409)
            raise

    def _latest(self) -> Json:
        name = self.config.lease
        return self._written or self._seen.get(name) or leases.blank(name)

    def _others_time_left(self) -> float:
        if leases.holder(self._latest()) == self.identity:
            return 0.0
        return self._expiries.get(self.config.lease, -math.inf) - time.monotonic()

    def _on_changes(self, changes: list[Change[Json]]) -> None:
        for change in changes:
            name, lease = change.identity.name, change.value
            if lease is None:  # its expiry stays, as deleting a Lease does not stop its holder
                if self._seen.pop(name, None) and name == self.config.lease:
                    self._lost_lease |= self._leading and not self.holds_lease()
                    self._changed.set()
            elif name == self.config.lease or leases.scope(lease).election == self.config.scope.election:
                self._store(name, lease)

    def _store(self, name: str, lease: Json) -> None:
        holder = leases.holder(lease)
        is_others = holder not in ("", self.identity)
        self._others_seen |= is_others
        self._seen[name] = lease
        self._expiries[name] = time.monotonic() + leases.duration(lease) if is_others else -math.inf
        if name == self.config.lease and holder != self.identity:
            self._written, self._lost_lease = None, self._leading
            self._changed.set()
        elif not holder:
            self._changed.set()

    async def _wait_for_change(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        self._changed.clear()

    def _log_once(self, message: str, *arguments: str, level: int = logging.INFO) -> None:
        if self._last_logged != (text := message % arguments):
            self._last_logged = text
            log.log(level, message, *arguments, extra={"lease": self.config.lease})
