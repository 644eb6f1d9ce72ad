"""Moorage, kube-scheduler and bare binds on a real API server: 5,000 nodes and a backlog of 10,000 pods."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

from bench.figures import Figure, Options
from bench.support.backlog import Backlog
from bench.support.race import BARE_BINDS, KUBE_SCHEDULER, MOORAGE, Result, race

ROUNDS = 9
MAX_MEBIBYTES = 220
MEMORY_NOISE = 1.05


def measure(options: Options) -> Iterator[Figure]:
    backlog = Backlog(round(5_000 * options.scale), round(10_000 * options.scale))
    # A virtual machine's speed can differ by a fifth from one race to the next, so races alternate.
    rounds = [
        (
            race(MOORAGE, backlog, lone_pods=True),
            race(BARE_BINDS, backlog),
            race(MOORAGE, replace(backlog, gang_size=100)),
        )
        for _ in range(ROUNDS)
    ]
    singly, ceilings, in_gangs = zip(*rounds, strict=True)
    yield from _rates("bare binds (the ceiling)", ceilings)

    peer = race(KUBE_SCHEDULER, backlog, lone_pods=True)
    yield Figure("kube-scheduler", peer.rate, "pods/s")
    yield Figure("kube-scheduler, CPU", peer.cpu_seconds, "s")
    yield Figure("kube-scheduler, peak memory", peer.peak_mebibytes, "MiB")
    yield Figure("kube-scheduler, Events that arrived", peer.events)
    yield Figure("kube-scheduler, first bind to last Event", peer.events_seconds, "s")
    yield Figure("kube-scheduler, create to bound", peer.lone_pod_milliseconds, "ms")

    thin = _mean(singly)
    yield from _compare("Moorage singly", singly, peer, ceilings, backlog)
    most = round(peer.lone_pod_milliseconds * 2 / 3, 2)
    yield Figure("Moorage, create to bound", thin.lone_pod_milliseconds, "ms", at_most=most)
    yield from _compare("Moorage in gangs", in_gangs, peer, ceilings, backlog)

    fat = race(MOORAGE, replace(backlog, environment_bytes=100 << 10))
    name = "Moorage with 100 KiB of environment, peak memory"
    yield Figure(name, fat.peak_mebibytes, "MiB", at_most=MAX_MEBIBYTES)
    yield Figure(
        f"{name} over thin pods'", fat.peak_mebibytes / thin.peak_mebibytes, "x", at_most=MEMORY_NOISE
    )


def _mean(rounds: Sequence[Result]) -> Result:
    return Result(*map(statistics.mean, zip(*map(astuple, rounds), strict=True)))


def _rates(name: str, rounds: Sequence[Result]) -> Iterator[Figure]:
    yield Figure(name, _mean(rounds).rate, "pods/s")
    yield Figure(f"{name}, slowest round", min(each.rate for each in rounds), "pods/s")
    yield Figure(f"{name}, fastest round", max(each.rate for each in rounds), "pods/s")


def _compare(
    name: str, rounds: Sequence[Result], peer: Result, ceilings: Sequence[Result], backlog: Backlog
) -> Iterator[Figure]:
    ours = _mean(rounds)
    shares = [100 * each.rate / ceiling.rate for each, ceiling in zip(rounds, ceilings, strict=True)]
    yield from _rates(name, rounds)
    yield Figure(f"{name}, over kube-scheduler", ours.rate / peer.rate, "x", at_least=4)
    yield Figure(f"{name}, of the ceiling", statistics.mean(shares), "%", at_least=88)
    yield Figure(f"{name}, its standard error", statistics.stdev(shares) / len(shares) ** 0.5, "points")
    yield Figure(f"{name}, CPU", ours.cpu_seconds, "s", at_most=peer.cpu_seconds / 3)
    yield Figure(f"{name}, peak memory", ours.peak_mebibytes, "MiB", at_most=MAX_MEBIBYTES)
    yield Figure(f"{name}, Events that arrived", ours.events, at_least=backlog.pods)
    yield Figure(f"{name}, first bind to last Event", ours.events_seconds, "s")
