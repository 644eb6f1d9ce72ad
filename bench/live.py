"""Moorage, kube-scheduler and bare binds on a real API server: 5,000 nodes and a backlog of 10,000 pods."""

from collections.abc import Iterator
from dataclasses import replace

from bench.figures import Figure, Options
from bench.support.backlog import Backlog
from bench.support.race import BARE_BINDS, KUBE_SCHEDULER, MOORAGE, Result, race

ROUNDS = 3
MOST_MEBIBYTES = 350
MEMORY_NOISE = 1.05


def measure(options: Options) -> Iterator[Figure]:
    backlog = Backlog(round(5_000 * options.scale), round(10_000 * options.scale))
    # These races last ten seconds, in which a virtual machine's speed can differ by a fifth.
    rounds = [
        (
            race(BARE_BINDS, backlog),
            race(MOORAGE, backlog, lone_pods=True),
            race(MOORAGE, replace(backlog, gang_size=100)),
        )
        for _ in range(ROUNDS)
    ]
    ranked = [sorted(results, key=lambda result: result.rate) for results in zip(*rounds, strict=True)]
    for name, results in zip(("bare binds", "Moorage singly", "Moorage in gangs"), ranked, strict=True):
        yield Figure(f"{name}, slowest round", results[0].rate, "pods/s")
        yield Figure(f"{name}, fastest round", results[-1].rate, "pods/s")
    ceiling, singly, in_gangs = (results[ROUNDS // 2] for results in ranked)
    yield Figure("bare binds (the ceiling)", ceiling.rate, "pods/s")

    peer = race(KUBE_SCHEDULER, backlog, lone_pods=True)
    yield Figure("kube-scheduler", peer.rate, "pods/s")
    yield Figure("kube-scheduler, CPU", peer.cpu_seconds, "s")
    yield Figure("kube-scheduler, peak memory", peer.peak_mebibytes, "MiB")
    yield Figure("kube-scheduler, Events that arrived", peer.events)
    yield Figure("kube-scheduler, first bind to last Event", peer.events_seconds, "s")
    yield Figure("kube-scheduler, create to bound", peer.lone_pod_milliseconds, "ms")

    yield from _compare("Moorage singly", singly, peer, ceiling, backlog)
    yield Figure(
        "Moorage, create to bound", singly.lone_pod_milliseconds, "ms", at_most=peer.lone_pod_milliseconds
    )
    yield from _compare("Moorage in gangs", in_gangs, peer, ceiling, backlog)

    fat = race(MOORAGE, replace(backlog, environment_bytes=100 << 10))
    name = "Moorage with 100 KiB of environment, peak memory"
    yield Figure(name, fat.peak_mebibytes, "MiB", at_most=MOST_MEBIBYTES)
    yield Figure(
        f"{name} over thin pods'", fat.peak_mebibytes / singly.peak_mebibytes, "x", at_most=MEMORY_NOISE
    )


def _compare(name: str, ours: Result, peer: Result, ceiling: Result, backlog: Backlog) -> Iterator[Figure]:
    yield Figure(name, ours.rate, "pods/s")
    yield Figure(f"{name}, over kube-scheduler", ours.rate / peer.rate, "x", at_least=4)
    yield Figure(f"{name}, of the ceiling", 100 * ours.rate / ceiling.rate, "%", at_least=75)
    yield Figure(f"{name}, CPU", ours.cpu_seconds, "s", at_most=peer.cpu_seconds / 3)
    yield Figure(f"{name}, peak memory", ours.peak_mebibytes, "MiB", at_most=MOST_MEBIBYTES)
    yield Figure(f"{name}, Events that arrived", ours.events, at_least=backlog.pods)
    yield Figure(f"{name}, first bind to last Event", ours.events_seconds, "s")
