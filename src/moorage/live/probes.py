"""Whether the scheduler is getting on with its work. A blocked event loop fails by not answering."""

import time
from collections.abc import Iterator
from typing import Any

from moorage.kube.watch import Watcher
from moorage.live.driver import Driver
from moorage.live.election import Election

UNREADY_AFTER = 10.0


class Probes:
    """Each method gives what is wrong, so nothing means yes."""

    def __init__(self, driver: Driver, election: Election | None, stuck_after: float) -> None:
        self._driver = driver
        self._stuck_after = stuck_after
        self._watchers: list[Watcher[Any]] = [
            watcher for kind, watcher in driver.mirror.watchers.items() if not kind.is_an_operators
        ]
        if election:
            self._watchers.append(election.watcher)

    def unhealthy(self) -> list[str]:
        """A restart would not help a scheduler that has yet to read the cluster."""
        return list(self._stuck(self._stuck_after)) if self._driver.mirror.synced.is_set() else []

    def unready(self) -> list[str]:
        unread = [str(watcher.resource) for watcher in self._watchers if not watcher.synced.is_set()]
        if unread or not self._driver.mirror.synced.is_set():
            return [f"not synced: {', '.join(unread)}"]
        return list(self._stuck_watches(min(UNREADY_AFTER, self._stuck_after))) or self.unhealthy()

    def _stuck(self, limit: float) -> Iterator[str]:
        if (waited := self._driver.unanswered_for) > limit:
            yield f"the scheduling loop has left news unread for {waited:.0f} s"
        yield from self._stuck_watches(limit)

    def _stuck_watches(self, limit: float) -> Iterator[str]:
        """A silent watch soon stops being current by itself, and an absent kind is only polled."""
        for watcher in self._watchers:
            silence = time.monotonic() - watcher.heard_at
            if watcher.served and not watcher.current and silence > limit:
                cause = f": {watcher.error}" if watcher.error else ""
                yield f"no news of {watcher.resource} for {silence:.0f} s{cause}"
