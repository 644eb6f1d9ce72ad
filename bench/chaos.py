"""Failover, faults, shards and memory, judged by an audit of the API objects. `make chaos` runs it."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator

from bench.figures import Figure, Options
from bench.support.chaos.arena import Arena
from bench.support.chaos.bill import Lives
from bench.support.chaos.shards import sharded_backlog
from bench.support.chaos.storm import audit_figures, failover_times, storm
from moorage.engine.warmup import warm_up
from moorage.sandbox.control_plane import ControlPlane

SEED = 1
MAX_GROWTH = 1.03


def measure(options: Options) -> Iterator[Figure]:
    def scaled(number: int) -> int:
        return max(round(number * options.scale), 1)

    logging.getLogger("moorage.kube").setLevel(logging.ERROR)  # the kubelets notice each restart
    warm_up()  # or every scheduler would compile the kernels at once
    command = [sys.executable, "-m", "bench.support.chaos.lifetimes", str(scaled(200_000))]
    # The memory run goes alongside at low priority: the storm mostly waits for Leases to run out.
    with subprocess.Popen(command, stdout=subprocess.PIPE) as lifetimes:
        try:
            os.setpriority(os.PRIO_PROCESS, lifetimes.pid, 19)
            with ControlPlane() as plane, Lives.watched(plane) as lives, Arena.on(plane, SEED) as arena:
                yield from failover_times(arena, scaled(2))
                yield from storm(arena, options.kills or scaled(50), scaled(2))
                yield from audit_figures(arena)
                yield from lives.figures()
            with ControlPlane() as plane:
                yield from sharded_backlog(plane, scaled(300))
            yield from _memory(lifetimes.communicate()[0])
        finally:
            lifetimes.kill()


def _memory(output: bytes) -> Iterator[Figure]:
    if not output:
        raise RuntimeError("the memory run failed; its traceback is above")
    result = json.loads(output)
    _, early, *later = result["mebibytes"]
    yield Figure("pods bound and ended, in process", result["binds"])
    yield Figure("of them, evicted", result["evictions"])
    yield Figure("resident memory after a fifth of them", early, "MiB")
    yield Figure("resident memory, the most after that", max(later), "MiB", at_most=round(early * MAX_GROWTH))
