"""Moorage, kube-scheduler and bare binds on a real API server: 5,000 nodes and a backlog of 10,000 pods."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bench.figures import Figure, Options
from bench.support.backlog import Backlog
from bench.support.race import BARE_BINDS, KUBE_SCHEDULER, MOORAGE, Result, race

ROUNDS = 5
MOST_MEBIBYTES = 350
MEMORY_NOISE = 1.05


def measure(options: Options) -> Iterator[Figure]:
    backlog = Backlog(round(5_000 * options.scale), round(10_000 * options.scale))
    # A virtual machine's speed drifts by a fifth, so each race is held against the ceiling run beside it.
    rounds = [
        (
            race(MOORAGE, backlog, lone_pods=True),
            race(BARE_BINDS, backlog),
            race(MOORAGE, replace(backlog, gang_size=100)),
        )
        for _ in range(ROUNDS)
    ]
    singly, ceilings, in_gangs = zip(*rounds, strict=True)
    yield from _spread("bare binds (the ceiling)", [result.rate for result in ceilings], "pods/s")

    peer = race(KUBE_SCHEDULER, backlog, lone_pods=True)
    yield Figure("kube-scheduler", peer.rate, "pods/s")
    yield Figure("kube-scheduler, CPU", peer.cpu_seconds, "s")
    yield Figure("kube-scheduler, peak memory", peer.peak_mebibytes, "MiB")
    yield Figure("kube-scheduler, Events that arrived", peer.events)
    yield Figure("kube-scheduler, first bind to last Event", peer.events_seconds, "s")
    yield Figure("kube-scheduler, create to bound", peer.lone_pod_milliseconds, "ms")

    thin = _median(singly)
    yield from _compare("Moorage singly", singly, peer, ceilings, backlog)
    yield Figure(
        "Moorage, create to bound", thin.lone_pod_milliseconds, "ms", at_most=peer.lone_pod_milliseconds
    )
    yield from _compare("Moorage in gangs", in_gangs, peer, ceilings, backlog)

    fat = race(MOORAGE, replace(backlog, environment_bytes=100 << 10))
    name = "Moorage with 100 KiB of environment, peak memory"
    yield Figure(name, fat.peak_mebibytes, "MiB", at_most=MOST_MEBIBYTES)
    yield Figure(
        f"{name} over thin pods'", fat.peak_mebibytes / thin.peak_mebibytes, "x", at_most=MEMORY_NOISE
    )


def _median(results: Sequence[Result]) -> Result:
    return sorted(results, key=lambda result: result.rate)[len(results) // 2]


def _spread(name: str, values: list[float], unit: str, at_least: float | None = None) -> Iterator[Figure]:
    yield Figure(name, statistics.median(values), unit, at_least=at_least)
    yield Figure(f"{name}, lowest round", min(values), unit)
    yield Figure(f"{name}, highest round", max(values), unit)


def _compare(
    name: str, rounds: Sequence[Result], peer: Result, ceilings: Sequence[Result], backlog: Backlog
) -> Iterator[Figure]:
    ours = _median(rounds)
    shares = [100 * each.rate / ceiling.rate for each, ceiling in zip(rounds, ceilings, strict=True)]
    yield from _spread(name, [each.rate for each in rounds], "pods/s")
    yield Figure(f"{name}, over kube-scheduler", ours.rate / peer.rate, "x", at_least=4)
    yield from _spread(f"{name}, of the ceiling", shares, "%", at_least=75)
    yield Figure(f"{name}, CPU", ours.cpu_seconds, "s", at_most=peer.cpu_seconds / 3)
    yield Figure(f"{name}, peak memory", ours.peak_mebibytes, "MiB", at_most=MOST_MEBIBYTES)
    yield Figure(f"{name}, Events that arrived", ours.events, at_least=backlog.pods)
    yield Figure(f"{name}, first bind to last Event", ours.events_seconds, "s")
