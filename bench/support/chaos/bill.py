"""Checks the bill against a sum over the pods' lives, made from a watch with none of the scheduler's code."""

import json
import ssl
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction

import httpx2

from bench.figures import Figure
from bench.support.chaos.audit import CARD_MEMORY, DEVICE, DEVICES, GPU, HOLDERS, Json, node_of
from moorage.sandbox.api import Refused
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.scheduler import MOORAGE
from tests.support.waiting import eventually

INDEXED_CARD_MEMORY = 16384  # of the node `indexed`
WRITE_WAIT = 8.0  # two of the scheduler's periods, and more
MOST_ERROR = 1.0  # per cent


@dataclass
class _Life:
    gpus: Fraction
    start: float
    end: float | None = None
    is_evicted: bool = False


class Lives:
    """Every pod with GPUs that the API server has shown, from its bind until it finished or was gone."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._lives: dict[str, _Life] = {}

    @classmethod
    @contextmanager
    def watched(cls, plane: ControlPlane) -> Iterator["Lives"]:
        lives, done = cls(plane), threading.Event()
        with ThreadPoolExecutor(1) as thread:
            watching = thread.submit(lives._watch_until, done)
            try:
                yield lives
            finally:
                done.set()
        watching.result()

    def figures(self) -> Iterator[Figure]:
        """Call while a scheduler runs, once the jobs have finished."""
        with suppress(AssertionError):
            eventually(lambda: all(each.end for each in list(self._lives.values())))
        ended = time.time()
        time.sleep(WRITE_WAIT)
        total, summed = self._bill()["total"], Counter[str]()
        for life in list(self._lives.values()):
            for name in ("gpuHours", "lostGpuHours") if life.is_evicted else ("gpuHours",):
                summed[name] += float(life.gpus) * max((life.end or ended) - life.start, 0)
        yield Figure(f"GPU-seconds in the lives of {len(self._lives):,} pods", summed["gpuHours"], at_least=1)
        yield Figure("of them, in pods that were evicted", summed["lostGpuHours"])
        for name, title in (("gpuHours", "used"), ("lostGpuHours", "lost")):
            error = 100 * abs(3600 * total[name] - summed[name]) / max(summed[name], 1)
            yield Figure(f"the bill's error in GPU time {title}", error, "%", at_most=MOST_ERROR)
        unexplained = 3600 * total["lostTo"].get("EvictionByEvictionAPI", 0)
        yield Figure("GPU-seconds lost with no reason of Moorage's on record", unexplained)

    def _bill(self) -> Json:
        command = [*MOORAGE, "usage", f"--kubeconfig={self._plane.kubeconfig}", "-o", "json"]
        return json.loads(subprocess.check_output(command))

    def _watch_until(self, done: threading.Event) -> None:
        plane, version = self._plane, ""
        trusted = ssl.create_default_context(cafile=plane.ca_file)
        headers = {"Authorization": f"Bearer {plane.token}"}
        with httpx2.Client(base_url=plane.url, verify=trusted, headers=headers, trust_env=False) as client:
            while not done.is_set():
                try:
                    version = self._watch(client, version or self._list())
                except (OSError, Refused, httpx2.HTTPError):  # the API server is restarting
                    version = ""
                    time.sleep(0.05)

    def _list(self) -> str:
        listing = self._plane.api.request("GET", "/api/v1/pods")
        for pod in listing["items"]:
            self._note(pod, is_gone=False)
        for uid in self._lives.keys() - {pod["metadata"]["uid"] for pod in listing["items"]}:
            self._lives[uid].end = self._lives[uid].end or int(time.time())
        return listing["metadata"]["resourceVersion"]

    def _watch(self, client: httpx2.Client, version: str) -> str:
        """Follows the pods for a second. Returns the version to go on from, or "" if it must list."""
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": "1"}
        with client.stream("GET", "/api/v1/pods", params=query, timeout=30) as response:
            for line in response.raise_for_status().iter_lines():
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return ""
                self._note(event["object"], is_gone=event["type"] == "DELETED")
                version = event["object"]["metadata"]["resourceVersion"]
        return version

    def _note(self, pod: Json, *, is_gone: bool) -> None:
        metadata, status = pod["metadata"], pod["status"]
        if not node_of(pod) or metadata["namespace"] == HOLDERS or not (gpus := _gpus(pod)):
            return
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        start = _seconds(conditions["PodScheduled"]["lastTransitionTime"])
        life = self._lives.setdefault(metadata["uid"], _Life(gpus, start))
        if life.end is None:
            life.is_evicted = "DisruptionTarget" in conditions
            if status["phase"] in ("Succeeded", "Failed"):
                ends = [each["state"].get("terminated") for each in status.get("containerStatuses", ())]
                life.end = max((_seconds(each["finishedAt"]) for each in ends if each), default=start)
            elif is_gone:
                life.end = int(time.time())


def _gpus(pod: Json) -> Fraction:
    limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
    notes = pod["metadata"].get("annotations", {})
    amounts = limits.get(GPU, 0), limits.get(DEVICE, 0), notes.get(DEVICES, 0), notes.get("gpu-fraction", 0)
    return sum(map(Fraction, amounts), Fraction(int(limits.get(CARD_MEMORY, 0)), INDEXED_CARD_MEMORY))


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
