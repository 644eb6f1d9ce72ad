"""Gives the same random claims and slices to Moorage and the real kube-scheduler, and compares what fits.

kube-scheduler 1.34.3 itself breaks the rules of allocation at times, so exhaustive search is the judge.
Where the schedulers disagree, kube-scheduler is also asked again, about the same pod in plainer terms.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bench.differential import engine_with
from bench.figures import Figure, Options
from bench.support.exhaustive_devices import ExhaustiveSearch
from bench.support.oracle import Oracle
from bench.support.random_devices import RandomDevices
from bench.support.random_storage import manifest
from bench.support.restated_devices import restated
from moorage.sandbox.api import Api, Json
from moorage.sandbox.control_plane import DRA_GATES, ControlPlane

CLUSTERS, NODES, PODS = 20, 10, 100
ADMIN_ACCESS = {"resource.kubernetes.io/admin-access": "true"}


@dataclass
class Outcome:
    comparisons: int = 0  # of one pod with one node
    fits: int = 0
    disagreements: int = 0
    unexplained: list[str] = field(default_factory=list)  # disagreements that remain on restated pods
    their_errors: int = 0  # by exhaustive search, as are ours
    our_errors: list[str] = field(default_factory=list)


class Dispute(NamedTuple):
    pod: Json
    claims: list[Json]
    node: str
    fits: bool  # by Moorage


def measure(options: Options) -> Iterator[Figure]:
    with ControlPlane(crds=False) as plane:
        outcome = compare(plane, range(max(1, round(CLUSTERS * options.scale))), PODS)
    sys.stderr.writelines(f"{each}\n" for each in (*outcome.our_errors, *outcome.unexplained))
    yield Figure("pods", outcome.comparisons // NODES, at_least=2000)
    yield Figure("pods compared with nodes", outcome.comparisons)
    yield Figure("of them, fitting", outcome.fits)
    yield Figure("disagreements with kube-scheduler", outcome.disagreements)
    yield Figure("of them, left when the pod is restated", len(outcome.unexplained), at_most=0)
    yield Figure("verdicts of kube-scheduler that exhaustive search refutes", outcome.their_errors)
    yield Figure("pods for which it refutes a verdict of Moorage", len(outcome.our_errors), at_most=0)


def compare(plane: ControlPlane, seeds: Iterable[int], pods: int) -> Outcome:
    outcome, api = Outcome(), plane.api
    for seed in seeds:
        generator = RandomDevices(seed, NODES)
        objects = [api.create(manifest("v1", "Namespace", generator.namespace, labels=ADMIN_ACCESS))]
        objects += _create(api, list(generator.infrastructure()))
        pending = [generator.pending_pod(f"pending-{index}") for index in range(pods)]
        objects += _create(api, [claim for _, claims in pending for claim in claims])
        capacity_gate = f"--feature-gates=DRAConsumableCapacity={generator.uses_capacity}"
        with Oracle(plane, DRA_GATES, capacity_gate, chooses=False) as oracle:
            answers = [oracle.ask(pod) for pod, _ in pending]
        engine = engine_with([*objects, *(answer.stored for answer in answers)])
        judge = ExhaustiveSearch(objects)
        disputes: list[Dispute] = []
        for answer, (asked_pod, claims) in zip(answers, pending, strict=True):
            pod = engine.jobs.pods["{namespace}/{name}".format_map(answer.stored["metadata"])]
            rows = () if pod.task.obstacle else np.flatnonzero(engine.placer.candidates(pod))
            fits = {engine.cluster.node_table.names[row] for row in rows}
            right = {node for node in engine.cluster.node_table.rows if judge.fits(answer.stored, node)}
            outcome.comparisons += NODES
            outcome.fits += len(right)
            disputes += (
                Dispute(asked_pod, claims, node, node in fits) for node in sorted(fits ^ answer.fits)
            )
            outcome.their_errors += len(answer.fits ^ right)
            if fits != right:
                asked = json.dumps(
                    [answer.stored["spec"]["containers"][0]["resources"], *(c["spec"] for c in claims)]
                )
                verdicts = (
                    f"fits {sorted(fits)}, not {sorted(right)}; kube-scheduler has {sorted(answer.fits)}"
                )
                outcome.our_errors.append(f"{pod.task.key} {verdicts}: {asked}")
        outcome.disagreements += len(disputes)
        if disputes:
            outcome.unexplained += _unexplained(plane, capacity_gate, disputes, objects)
        api.request("DELETE", api.path("resourceclaims", namespace=generator.namespace))
        for resource in ("nodes", "resourceslices", "deviceclasses", "devicetaintrules"):
            api.request("DELETE", api.path(resource))
    return outcome


def _unexplained(plane: ControlPlane, gate: str, disputes: list[Dispute], objects: list[Json]) -> list[str]:
    """Returns the disputes in which kube-scheduler contradicts Moorage on the restated pods too."""
    nodes = {each["metadata"]["name"]: each for each in objects if each["kind"] == "Node"}
    slices = [each for each in objects if each["kind"] == "ResourceSlice"]
    plainer = [list(restated(each.pod, each.claims, nodes[each.node], slices)) for each in disputes]
    plane.api.create_all([claim for some in plainer for each in some for claim in each.claims])
    with Oracle(plane, DRA_GATES, gate, chooses=False) as oracle:
        return [
            f"{json.dumps([pod['metadata'], *(each['spec'] for each in claims)])} on {node}: ours is {fits}"
            for (pod, claims, node, fits), some in zip(disputes, plainer, strict=True)
            if any(node in oracle.ask(each.pod).fits for each in some) != fits
        ]


def _create(api: Api, manifests: list[Json]) -> list[Json]:
    """Creates the objects, with the claims' allocations, and returns them as the API server stores them."""
    stored = api.create_all(manifests)
    for index, each in enumerate(manifests):
        if each["kind"] == "ResourceClaim" and "status" in each:
            name, namespace = each["metadata"]["name"], each["metadata"]["namespace"]
            stored[index] = api.patch(
                "resourceclaims", f"{name}/status", {"status": each["status"]}, namespace
            )
    return stored
