"""Gives the same random clusters and pods to Moorage and to the real kube-scheduler, and compares them.

An extender records which nodes pass kube-scheduler's filters and which it picks, and refuses the bind. The
run fails if the two disagree on whether a pod fits a node, or if Moorage's preferences rank another above it.
"""

import copy
import json
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bench.figures import Figure, Options
from bench.support.oracle import Answer, Oracle
from bench.support.random_cluster import RandomCluster
from moorage.engine.engine import Engine
from moorage.engine.state.node_table import Mask
from moorage.model.settings import Settings
from moorage.objects.catalog import Catalog
from moorage.offline.defaults import apply_defaults
from moorage.offline.inventory import Inventory
from moorage.offline.manifests import LocatedManifest
from moorage.sandbox.api import Api, Json
from moorage.sandbox.control_plane import ControlPlane

CLUSTERS, NODES, RUNNING_PODS, PENDING_PODS = 6, 20, 40, 50
AN_HOUR = 3600


@dataclass
class Outcome:
    comparisons: int = 0  # of one pod with one node
    fits: int = 0
    choices: int = 0  # pods for which preferences left only some of the nodes that fit
    disagreements: list[str] = field(default_factory=list)


def measure(options: Options) -> Iterator[Figure]:
    with ControlPlane(crds=False) as plane:
        outcome = compare(plane, range(max(1, round(CLUSTERS * options.scale))))
    print(*outcome.disagreements, sep="\n", end="", file=sys.stderr)
    yield Figure("pods compared with nodes", outcome.comparisons, at_least=5000)
    yield Figure("of them, fitting", outcome.fits)
    yield Figure("choices that preferences narrowed", outcome.choices)
    yield Figure("disagreements with kube-scheduler", len(outcome.disagreements), at_most=0)


def compare(plane: ControlPlane, seeds: Iterable[int]) -> Outcome:
    outcome = Outcome()
    for seed in seeds:
        generator = RandomCluster(seed, NODES)
        objects = _build(plane.api, generator)
        pods = [generator.pending_pod(f"pending-{index}") for index in range(PENDING_PODS)]
        with Oracle(plane) as oracle:
            answers = [oracle.ask(pod) for pod in pods]
        # Half as a file has them, and half as the API server stores them, with its defaults filled in.
        pods[::2] = [answer.stored for answer in answers[::2]]
        engine = engine_with([*objects, *pods])
        for answer in answers:
            _compare_pod(engine, answer, outcome)
        _clear(plane.api, generator)
    return outcome


def _build(api: Api, generator: RandomCluster) -> list[Json]:
    """Creates every object but the pending pods, and returns them as the API server stores them."""
    running = [generator.running_pod(f"running-{index}") for index in range(RUNNING_PODS)]
    namespaces = api.create_all(generator.namespaces())
    manifests = [*generator.nodes(), *generator.storage.objects(), *running]
    objects = api.create_all(manifests)
    for index, manifest in enumerate(manifests):
        kind, metadata = manifest["kind"], manifest["metadata"]
        path = api.path(f"{manifest['apiVersion']}/{kind}", metadata["name"], metadata.get("namespace"))
        if "status" in manifest and kind != "Node":
            merge = {"Content-Type": "application/merge-patch+json"}
            objects[index] = api.request("PATCH", f"{path}/status", {"status": manifest["status"]}, merge)
        elif kind in ("Pod", "PersistentVolumeClaim") and generator.random() < (
            0.15 if kind == "Pod" else 0.02
        ):
            objects[index] = api.request("DELETE", path, {"gracePeriodSeconds": AN_HOUR})
    return namespaces + objects


def _clear(api: Api, generator: RandomCluster) -> None:
    """Removes what would affect the next cluster."""
    for namespace in generator.namespace_names:
        api.request("DELETE", api.path("pods", namespace=namespace), {"gracePeriodSeconds": 0})
    for resource in ("nodes", "csinodes"):
        api.request("DELETE", api.path(resource))


def engine_with(manifests: list[Json]) -> Engine:
    inventory = Inventory()
    for manifest in copy.deepcopy(manifests):
        inventory.add(LocatedManifest(manifest, "generated"))
    apply_defaults(inventory, time.time())
    catalog, engine = Catalog(None), Engine(Settings())
    wires = ((kind, wire) for kind, objects in inventory.objects.items() for wire in objects.values())
    engine.step([event for kind, wire in wires for event in catalog.put(kind, wire)], 0.0, limit=0)
    return engine


def _compare_pod(engine: Engine, answer: Answer, outcome: Outcome) -> None:
    def names(mask: Mask) -> set[str]:
        return {engine.cluster.node_table.names[row] for row in np.flatnonzero(mask)}

    metadata, rules = answer.stored["metadata"], engine.cluster.kube
    pod = engine.jobs.pods[f"{metadata['namespace']}/{metadata['name']}"]
    candidates = engine.placer.candidates(pod)
    fits = set() if pod.task.obstacle else names(candidates)
    best = names(rules.preferred(pod.task, candidates)) if rules.has_preferences(pod.task) else fits
    outcome.comparisons += NODES
    outcome.fits += len(answer.fits)
    outcome.choices += answer.chosen is not None and best != fits
    if fits != answer.fits:
        refusals = pod.task.obstacle or ", ".join(map(str, engine.placer.refusals(pod)))
        difference = f"fits {sorted(fits)} ({refusals}), not {sorted(answer.fits)} ({answer.message})"
    elif answer.chosen is not None and answer.chosen not in best:
        difference = f"prefers {sorted(best)}, not {answer.chosen}"
    else:
        return
    outcome.disagreements.append(f"{pod.task.key} {difference}: {json.dumps(answer.stored['spec'])}")
