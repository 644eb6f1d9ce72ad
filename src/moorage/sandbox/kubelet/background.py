"""The simulated kubelets in a thread of their own."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from moorage.kube.client import Client
from moorage.kube.config import load_config
from moorage.sandbox.kubelet.fleet import Fleet
from moorage.sandbox.kubelet.machine import Machine


class Kubelets:
    """Runs a kubelet for every node, including nodes created later, for the length of a `with` block."""

    def __init__(self, kubeconfig: Path, pod_labels: str = "") -> None:
        self.refusals: list[tuple[str, str]] = []
        """The `namespace/name` and reason of each pod that a kubelet rejected."""
        self._kubeconfig, self._pod_labels = kubeconfig, pod_labels
        self._synced = threading.Event()
        self._stopping = threading.Event()
        self._thread = ThreadPoolExecutor(1, "kubelets")

    def __enter__(self) -> Self:
        self._future = self._thread.submit(asyncio.run, self._serve())
        try:
            while not self._synced.wait(0.05):
                self.check_running()
        except BaseException:
            self._stopping.set()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.shutdown()
        self._future.result()

    @property
    def machines(self) -> list[Machine]:
        """The simulated nodes. The kubelets' thread changes them, so read only while no pod changes."""
        return self._fleet.machines

    def check_running(self) -> None:
        """Raises the exception that stopped the kubelets, if any."""
        if self._future.done():
            self._future.result()

    async def _serve(self) -> None:
        async with Client(load_config(self._kubeconfig)) as client:
            self._fleet = Fleet(client, lambda pod, reason: self.refusals.append((pod, reason)))
            running = asyncio.create_task(self._fleet.run(self._synced.set, self._pod_labels))
            while not self._stopping.is_set() and not running.done():
                await asyncio.sleep(0.05)
            running.cancel()
            with suppress(asyncio.CancelledError):
                await running
