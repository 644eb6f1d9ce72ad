"""Moorage and kube-scheduler on 5,000 nodes: 2,000 pods with hostname anti-affinity and zone spread."""

from collections.abc import Iterator

from bench.figures import Figure, Options
from bench.support.backlog import Backlog
from bench.support.race import KUBE_SCHEDULER, MOORAGE, race


def measure(options: Options) -> Iterator[Figure]:
    backlog = Backlog(round(5_000 * options.scale), round(2_000 * options.scale), spread=True)
    peer = race(KUBE_SCHEDULER, backlog)
    yield Figure("kube-scheduler", peer.rate, "pods/s")
    ours = race(MOORAGE, backlog)
    yield Figure("Moorage", ours.rate, "pods/s")
    yield Figure("Moorage, over kube-scheduler", ours.rate / peer.rate, "x", at_least=3)
