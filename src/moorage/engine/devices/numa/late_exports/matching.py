"""Infers which pods a late export includes: by its fingerprint, else by its amounts, else by pod age."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, islice
from struct import pack
from typing import NamedTuple

import numpy as np
from xxhash import xxh64_hexdigest, xxh64_intdigest

from moorage.engine.devices.numa.late_exports.amounts import listed_range
from moorage.engine.devices.numa.late_exports.pods import ExportMatch, TrackedPod
from moorage.engine.devices.numa.layout import Layout, is_memory
from moorage.engine.devices.numa.topology_manager import FIRST_RESOURCE
from moorage.engine.state.node_table import Ints
from moorage.model.numa import ContainerKind, NodeZones
from moorage.model.tasks import Task
from moorage.resources.names import CPU

EXPORT_LAG = 120.0  # twice the exporters' default period
_MOST_GUESSES = 1024


class MatchResult(NamedTuple):
    matches: list[ExportMatch]
    proven: bool = False  # by the fingerprint
    review_at: float = math.inf  # when the pods' age will rule some of the matches out


def fingerprint(pod_hashes: Iterable[int]) -> str:
    ordered = sorted(pod_hashes)
    return "pfp0v001" + xxh64_hexdigest(pack(f"<{len(ordered)}Q", *ordered))


@lru_cache(maxsize=4096)
def pod_hash(namespace: str, name: str) -> int:
    return xxh64_intdigest(name.encode(errors="replace"), xxh64_intdigest(namespace.encode(errors="replace")))


def match_export(
    export: NodeZones, layout: Layout, pods: Sequence[TrackedPod], received: int, now: float
) -> MatchResult:
    """Return the possible matches of an export. `received` is the tick at which the export arrived."""
    matches = _by_fingerprint(export, layout, pods, received)
    proven = bool(matches)
    if len(matches) != 1:
        aligned = [pod for pod in pods if pod.request.aligned]
        # A pod that began to leave after the export came could make a torn export add up by chance.
        later = {pod for pod in aligned if (pod.terminating or 0) > received}
        guesses = matches or [each for each in _guesses(aligned, received) if not later & each.departures]
        used = layout.empty - layout.available(export)
        guesses = _by_totals(guesses, used, aligned)
        matches = _by_zones(guesses, used, aligned) or matches or _fallback_matches(aligned, received)
    matches, review_at = _by_age(matches, now)
    return MatchResult(matches, proven, review_at)


def _in_doubt(pods: Sequence[TrackedPod], received: int) -> tuple[list[TrackedPod], list[TrackedPod]]:
    """Return the ordered arrivals and departures, except those the scheduler caused after the export came."""
    arrivals = [pod for pod in pods if pod.arrived is not None and pod.assumed < received]
    departures = [
        t for t in pods if t.terminating is not None and not (t.evicted and t.terminating > received)
    ]
    arrivals.sort(key=lambda pod: pod.arrived or 0)
    departures.sort(key=lambda pod: (not pod.gone, pod.left or pod.terminating))
    return arrivals, departures


def _guesses(pods: Sequence[TrackedPod], received: int) -> Iterator[ExportMatch]:
    """Yield each prefix of the arrivals paired with each prefix of the departures, most up to date first."""
    arrivals, departures = _in_doubt(pods, received)
    cuts = (
        (len(arrivals) - late, len(departures) - (lag - late))
        for lag in range(len(arrivals) + len(departures) + 1)
        for late in range(max(0, lag - len(departures)), min(lag, len(arrivals)) + 1)
    )
    for arrived, departed in islice(cuts, _MOST_GUESSES):
        shown = frozenset(arrivals[:arrived])
        if all(pod.arrived is None or pod in shown for pod in departures[:departed]):
            yield ExportMatch(shown, frozenset(departures[:departed]))


def _by_fingerprint(
    export: NodeZones, layout: Layout, pods: Sequence[TrackedPod], received: int
) -> list[ExportMatch]:
    if export.fingerprint is None:
        return []
    if export.fingerprints_exclusive_pods:
        pods = [pod for pod in pods if _is_exclusive(pod.task, layout)]
    hashes = {pod: pod_hash(pod.task.namespace, pod.task.name) for pod in pods}
    guesses, wanted = _guesses(pods, received), export.fingerprint
    return [each for each in guesses if fingerprint(hashes[pod] for pod in pods if each.shows(pod)) == wanted]


def _is_exclusive(task: Task, layout: Layout) -> bool:
    return any(
        name == CPU or is_memory(name) or name in layout.names
        for container in (task.requirements.numa.containers if task.requirements.numa else ())
        if container.stage is not ContainerKind.INIT
        for name in container.aligned.names()
    )


def _by_totals(guesses: list[ExportMatch], used: Ints, aligned: list[TrackedPod]) -> list[ExportMatch]:
    """Keep the guesses whose pods add up exactly: without their init containers or, for Volcano, with them.

    Anything looser lets part of a pod that is being admitted pass for what an init container holds.
    """
    if not aligned:
        return guesses
    shown = np.array([[guess.shows(pod) for pod in aligned] for guess in guesses], np.int64)
    ways = np.array([(pod.request.kept, pod.request.peak) for pod in aligned])
    totals = np.tensordot(shown.reshape(len(guesses), len(aligned)), ways, 1)
    return list(compress(guesses, (totals == used.sum(axis=0)).all(axis=2).any(axis=1)))


def _by_zones(guesses: list[ExportMatch], used: Ints, aligned: list[TrackedPod]) -> list[ExportMatch]:
    """Keep the guesses that add up in each zone. If none does, a pod's zones were mispredicted: keep all."""
    # But keep none if pods found at startup may add up by chance, in place of others that left earlier.
    were_found = any(pod.recorded and pod.arrived is not None for pod in aligned)
    if not (guesses and aligned) or (len(guesses) == 1 and not were_found):
        return guesses
    shown = np.array([[guess.shows(pod) for pod in aligned] for guess in guesses], np.int64)
    least, most = np.tensordot(shown, np.array([listed_range(t, len(used)) for t in aligned]), 1).swapaxes(
        0, 1
    )
    fits = ((least <= used) & (used <= most))[..., FIRST_RESOURCE:].all(axis=(1, 2))
    return list(compress(guesses, fits)) or ([] if were_found else guesses)


def _fallback_matches(aligned: list[TrackedPod], received: int) -> list[ExportMatch]:
    """Return the fallback matches: no departure frees anything, and any arrival may still be missing."""
    arrivals, departures = _in_doubt(aligned, received)
    gone = frozenset(pod for pod in departures if pod.gone and pod.assumed < received)
    staying = [pod for pod in arrivals if pod not in gone]
    return [ExportMatch(gone.union(staying[:arrived]), gone) for arrived in range(len(staying), -1, -1)]


def _by_age(matches: list[ExportMatch], now: float) -> tuple[list[ExportMatch], float]:
    """Drop the matches that omit a pod old enough to be exported. Also return when the next pod will be."""
    if len(matches) < 2:
        return matches, math.inf
    arrivals = [match.arrivals for match in matches]
    disputed = frozenset.union(*arrivals) - frozenset.intersection(*arrivals)
    tasks = {pod: pod.task for pod in disputed if pod.bound}
    due = {pod: (task.started or task.scheduled or task.created) + EXPORT_LAG for pod, task in tasks.items()}
    old = {pod for pod, time in due.items() if time <= now}
    kept = [match for match in matches if old <= match.arrivals] or matches
    return kept, min((time for time in due.values() if time > now), default=math.inf)
