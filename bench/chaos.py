"""Failover, faults and shards, judged by an audit of the API objects. `make chaos` runs it."""

import logging
from collections.abc import Iterator

from bench.figures import Figure, Options
from bench.support.chaos.arena import Arena
from bench.support.chaos.bill import Lives
from bench.support.chaos.shards import sharded_backlog
from bench.support.chaos.storm import audit_figures, failover_times, storm
from moorage.engine.warmup import warm_up
from moorage.sandbox.control_plane import ControlPlane

SEED = 1


def measure(options: Options) -> Iterator[Figure]:
    def scaled(number: int) -> int:
        return max(round(number * options.scale), 1)

    logging.getLogger("moorage.kube").setLevel(logging.ERROR)  # the kubelets notice each restart
    warm_up()  # or every scheduler would compile the kernels at once
    with ControlPlane() as plane, Lives.watched(plane) as lives, Arena.on(plane, SEED) as arena:
        yield from failover_times(arena, scaled(2))
        yield from storm(arena, options.kills or scaled(50), scaled(2))
        yield from audit_figures(arena)
        yield from lives.figures()
    with ControlPlane() as plane:
        yield from sharded_backlog(plane, scaled(300))
