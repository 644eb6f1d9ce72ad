"""The liveness and readiness checks. A blocked event loop fails them by not responding."""

import time
from collections.abc import Iterator
from typing import Any

from moorage.kube.watch import Watcher
from moorage.live.driver import Driver
from moorage.live.election import Election

UNREADY_AFTER = 10.0


class Probes:
    """Each check returns a list of failures, which is empty if it passes."""

    def __init__(self, driver: Driver, election: Election | None, stuck_after: float) -> None:
        self._driver = driver
        self._election = election
        self._stuck_after = stuck_after
        self._watchers: list[Watcher[Any]] = [
            watcher for kind, watcher in driver.informers.watchers.items() if not kind.is_operator_owner
        ]
        if election:
            self._watchers.append(election.watcher)

    def unhealthy(self) -> list[str]:
        """Liveness. Always passes before the first sync, since a restart would not help then."""
        return list(self._stuck(self._stuck_after)) if self._driver.informers.synced.is_set() else []

    def unready(self) -> list[str]:
        if self._election and self._election.refusal:
            return [self._election.refusal]
        unsynced = [str(watcher.resource) for watcher in self._watchers if not watcher.synced.is_set()]
        if unsynced or not self._driver.informers.synced.is_set():
            return [f"not synced: {', '.join(unsynced)}"]
        return list(self._stuck_watches(min(UNREADY_AFTER, self._stuck_after))) or self.unhealthy()

    def _stuck(self, limit: float) -> Iterator[str]:
        if (waited := self._driver.oldest_event_age) > limit:
            yield f"the scheduling loop has left news unread for {waited:.0f} s"
        if self._election and (since := time.monotonic() - self._election.lost_at) > limit:
            yield f"the Lease was lost {since:.0f} s ago, and this replica is still no standby"
        yield from self._stuck_watches(limit)

    def _stuck_watches(self, limit: float) -> Iterator[str]:
        """Describe the watches that are down. A silent one times out by itself; absent kinds have none."""
        for watcher in self._watchers:
            silence = time.monotonic() - watcher.last_response_at
            if watcher.served and not watcher.current and silence > limit:
                cause = f": {watcher.error}" if watcher.error else ""
                yield f"no news of {watcher.resource} for {silence:.0f} s{cause}"
