"""The admission kernels against the sandbox's kubelet, which enumerates hints plainly."""

from copy import copy
from itertools import combinations
from random import Random

import numpy as np
import pytest

from bench.support.numa_mix import STRICT, random_layout, random_pod
from moorage.engine.devices.numa import topology_manager
from moorage.engine.devices.numa.late_exports.matching import fingerprint, pod_hash
from moorage.engine.devices.numa.late_exports.races import free_after
from moorage.engine.devices.numa.layout import Layout, zone_request
from moorage.engine.devices.numa.zone_scores import ZoneScores
from moorage.engine.state.kernels import compile_kernels
from moorage.objects import kinds
from moorage.objects.catalog import Catalog
from moorage.resources import NANO
from moorage.sandbox.kubelet.exporter import export
from moorage.sandbox.kubelet.numa import NumaNode
from moorage.sandbox.kubelet.refusal import Refusal
from tests.support.numa import container


def modelled(kind, manifest):
    (model,) = Catalog().put(kind, kind.convert(manifest))
    return model


def free_on(kubelet, layout):
    free = kubelet.available()
    locks = [0] * topology_manager.FIRST_RESOURCE
    return np.array([locks + [free[name, zone] // NANO for name in layout.names] for zone in layout.ids])


def admissions(seed, policies, new_pod=random_pod, **settings):
    """Fill a kubelet with random pods, yielding the kubelet and each pod just before its admission."""
    random = Random(seed)
    kubelet = NumaNode(random_layout(random, policies, **settings))
    for index in range(10):
        pod = new_pod(random, f"p{index}")
        layout = Layout(modelled(kinds.RESOURCE_TOPOLOGY, export("n", kubelet)), frozenset())
        yield kubelet, pod, layout, free_on(kubelet, layout), modelled(kinds.POD, pod).requirements.numa
        if kubelet.would_admit(pod):
            kubelet.admit(f"default/p{index}", pod)


def admit(run, layout, free, requirements, scoring=0):
    request = zone_request(requirements, layout.names)
    return run(free, layout.sizes, layout.costs, layout.config, request.amounts, request.keeps, scoring)


def amounts_of(record):
    return {(name, zone): nanos for zone, taken in record.items() for name, nanos in taken.nanos.items()}


@pytest.mark.parametrize("policy", STRICT)
def test_strict_policies_admit_and_take_exactly_as_the_kubelet_does(policy):
    results = []
    for seed in range(40):
        locks = 0
        for kubelet, pod, layout, free, requirements in admissions(seed, (policy,)):
            free[:, : topology_manager.FIRST_RESOURCE] = locks
            score, zones, _, taken = admit(topology_manager.admit.source, layout, free, requirements)
            results.append(kubelet.would_admit(pod))
            assert (score != topology_manager.REFUSED) == results[-1], (seed, pod)
            if results[-1]:
                expected, record = kubelet.allocation_for(pod), layout.record(zones, taken)
                assert (set(record), amounts_of(record)) == (expected.zones, expected.taken), (seed, pod)
                locks = locks - taken[:, : topology_manager.FIRST_RESOURCE]
    assert 0.2 < np.mean(results) < 0.8


def with_some_gone(kubelet):
    for staying in range(len(kubelet.pods) + 1):
        for keys in combinations(kubelet.pods, staying):
            later = copy(kubelet)
            later.pods = {key: kubelet.pods[key] for key in keys}
            yield later


def small_containers(random, name):
    """Build a pod so small that many fit a node, so that a departure often changes the chosen zones."""
    first, *main = (
        container(
            f"c{index}", random.choice((1, 2, 4, 6)), random.choice(("1Gi", "12Gi", "40Gi")[: 2 + index])
        )
        for index in range(random.choice((2, 2, 3)))
    )
    if random.random() < 0.3:
        first["restartPolicy"] = "Always"
    return random_pod(random, name) | {"spec": {"initContainers": [first], "containers": main}}


def test_certain_admission_and_predicted_free_amounts_hold_whichever_pods_leave():
    amounts = np.s_[:, topology_manager.FIRST_RESOURCE :]
    misled, results = 0, []
    # In 52 a departure changes how a wide container is split; in 142 it opens a zone to another memory set.
    for seed in (*range(30), 52, 142):
        locks = 0
        for kubelet, pod, layout, free, requirements in admissions(
            seed, STRICT, (random_pod, small_containers)[seed % 2]
        ):
            if not kubelet.would_admit(pod):
                continue
            free[:, : topology_manager.FIRST_RESOURCE] = locks
            locks = (
                locks
                - admit(topology_manager.admit.run, layout, free, requirements)[3][
                    :, : topology_manager.FIRST_RESOURCE
                ]
            )
            rests, is_admission_certain = free_after(layout, free, zone_request(requirements, layout.names))
            results.append(is_admission_certain)
            for later in with_some_gone(kubelet):
                if not later.would_admit(pod):
                    assert not is_admission_certain, (seed, pod)
                    misled += 1
                    continue
                later.admit("default/next", pod)
                left = free_on(later, layout)
                assert any((rest <= left)[amounts].all() for rest in rests), (seed, pod)
    assert misled > 0
    assert np.mean(results) > 0.8


def test_best_effort_takes_what_the_kubelet_does_and_refuses_the_memory_that_it_refuses():
    spread = refused = 0
    for seed in range(60):
        locks = 0
        for kubelet, pod, layout, free, requirements in admissions(seed, ("best-effort",)):
            free[:, : topology_manager.FIRST_RESOURCE] = locks
            score, zones, _, taken = admit(topology_manager.admit.source, layout, free, requirements)
            try:
                expected = kubelet.allocation_for(pod)
            except Refusal as refusal:
                is_for_memory = "memory" in str(refusal)
                assert score == topology_manager.REFUSED or not is_for_memory, (seed, pod)
                refused += is_for_memory
                continue
            assert score != topology_manager.REFUSED, (seed, pod)
            record = layout.record(zones, taken)
            assert amounts_of(record) == expected.taken, (seed, pod)
            locks = locks - taken[:, : topology_manager.FIRST_RESOURCE]
            spread += len(record) > 1
    assert spread > 15 and refused > 15


@pytest.mark.parametrize("scoring", range(4))
def test_compiled_scores_of_many_nodes_equal_plain_scores_of_each(scoring):
    compile_kernels()
    cases = [case[2:] for seed in range(5) for case in admissions(seed, (*STRICT, "best-effort"))]
    states = ZoneScores(len(cases), scoring)
    for row, (layout, free, _) in enumerate(cases):
        states.set_row(row, layout, [free])
    for _, _, requirements in cases[:8]:
        scores = states.scores(requirements, np.ones(len(cases), np.bool_))
        plain = [
            admit(topology_manager.admit.source, layout, free, requirements, scoring)[0]
            for layout, free, _ in cases
        ]
        assert plain == ([100] * len(cases) if scores is None else scores.tolist())


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ([], "pfp0v001ef46db3751d8e999"),
        (["default/a"], "pfp0v00173ac1f6debaedf3d"),
        (["default/a", "default/b", "kube-system/coredns-0"], "pfp0v001eea9bf4c24f0cb13"),
    ],
)
def test_fingerprints(pods, expected):
    assert fingerprint(pod_hash(*key.split("/")) for key in pods) == expected
