"""Polls the cluster for the live page, only while a browser is asking for it."""

import gc
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from moorage.errors import Failure, InputError, cause_of
from moorage.model.plan import PlanPreview
from moorage.views.html.document import cluster_document
from moorage.views.text import notice

_PAUSE_FACTOR = 4  # each poll lists the whole cluster, so a slow one is followed by a longer pause
_PATIENCE = 4.0  # seconds that a reading may take beyond twice the last one before the page is out of date


class SnapshotPoller:
    """Reads the cluster in a thread. `state` is replaced, never mutated; an error keeps the old data."""

    def __init__(self, read: Callable[[], PlanPreview], source: str, interval: float) -> None:
        self._read = read
        self._interval = interval
        self._wanted = threading.Event()
        self._current_until = math.inf
        self.state: dict[str, Any] = {"source": source, "cluster": None, "error": None, "serial": ""}

    def start(self) -> None:
        self._wanted.set()
        threading.Thread(target=self._poll, name="poller", daemon=True).start()

    def latest(self) -> dict[str, Any]:
        """Return the state without waiting, and ask the thread for a fresh one.

        It is marked `overdue` once the next reading should have come, long before a request times out.
        """
        self._wanted.set()
        state = self.state
        if time.monotonic() > self._current_until:
            return state | {"overdue": True, "serial": f"{state['serial']}-overdue"}
        return state

    def _poll(self) -> None:
        while self._wanted.wait():
            began = time.monotonic()
            update = self._fetch()
            if update["error"] != self.state["error"]:
                failure = update["error"]
                notice(f"the cluster cannot be read: {failure}" if failure else "the cluster is read again")
            gc.collect()  # each poll discards a whole engine, which has reference cycles
            took = 0 if update["error"] else time.monotonic() - began
            pause = max(self._interval, _PAUSE_FACTOR * took)
            self._current_until = time.monotonic() + pause + 2 * took + _PATIENCE
            self.state = self.state | update | {"serial": str(time.time_ns())}
            self._wanted.clear()
            time.sleep(pause)

    def _fetch(self) -> dict[str, Any]:
        try:
            return {"cluster": cluster_document(self._read(), live=True), "error": None}
        except (Failure, InputError, OSError) as error:
            return {"error": cause_of(error)}
        except Exception as error:  # the page must not go on looking live
            return {"error": f"{type(error).__name__}: {error} (a bug)"}
