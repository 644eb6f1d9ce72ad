"""The kubelet's NUMA admission, as `plan` predicts it, case by case."""

import json

import pytest

from tests.support.manifests import GPU, VOLCANO, gang, group, node, obj, plan, pod, pods, template
from tests.support.numa import SINGLE, container, cpus, zones

MISALIGNED = "NumaMisaligned"
EIGHT = {"cpu": 8}
SIDECAR = {"restartPolicy": "Always"}


def pinned(cpu, name="p", memory="1Gi", **options):
    return pod(name, cpu=cpu, memory=memory, **options)


def burstable(cpu, gpu=None):
    made = pinned(cpu, gpu=gpu)
    made["spec"]["containers"][0]["resources"]["limits"] = {GPU: gpu} if gpu else {}
    return made


def outcome(result, name="p"):
    return result.waiting.get(name) or result.by_name("placements")[name]["numa"]


def both(cpu, gpu):
    return {"cpu": cpu, GPU: gpu}


def with_memory(cpu, gibibytes, **more):
    return {"cpu": cpu, "memory": f"{gibibytes}Gi", **more}


def numatopology(cpu_manager, free):
    detail = {str(cpu): {"numa": cpu // 4, "socket": cpu // 4, "core": cpu} for cpu in range(8)}
    spec = {
        "policies": {"CPUManagerPolicy": cpu_manager, "TopologyManagerPolicy": SINGLE},
        "numares": {"cpu": {"allocatable": free, "capacity": 8}},
        "cpuDetail": detail,
    }
    return obj("nodeinfo.volcano.sh/v1alpha1", "Numatopology", "a", spec=spec)


CASES = {
    "the lowest zone that fits, not the tightest": (
        zones("a", SINGLE, *cpus(2, 8, 4), size=EIGHT),
        pinned(4),
        [1],
    ),
    "no zone is large enough": (zones("a", SINGLE, *cpus(8, 8)), pinned(10), MISALIGNED),
    "sparse and unordered ids": (zones("a", SINGLE, *cpus(8, 8, 1), ids=(40, 7, 2)), pinned(4), [7]),
    "the policy none aligns nothing": (zones("a", "none", *cpus(4, 4)), pinned(6), []),
    "best-effort spans what it must": (
        zones("a", "best-effort", *cpus(4, 1, 4), size=EIGHT),
        pinned(6),
        [0, 2],
    ),
    "best-effort spills outside its hint": (
        zones("a", "best-effort", both(8, 0), both(0, 4), size=both(8, 4)),
        pinned(4, gpu=1),
        [0, 1],
    ),
    "restricted takes the lowest bitmask": (
        zones("a", "restricted", *cpus(4, 6, 6, 8), size=EIGHT),
        pinned(12),
        [1, 2],
    ),
    "restricted refuses split room": (
        zones("a", "restricted", *cpus(4, 4), size=EIGHT),
        pinned(6),
        MISALIGNED,
    ),
    "restricted refuses unequal widths": (
        zones("a", "restricted", both(32, 4), both(32, 4)),
        pinned(8, gpu=8),
        MISALIGNED,
    ),
    "restricted takes equal widths": (
        zones("a", "restricted", both(32, 4), both(32, 4)),
        pinned(40, gpu=8),
        [0, 1],
    ),
    "a sidecar adds up in pod scope": (
        zones("a", SINGLE, *cpus(4, 4), scope="pod"),
        pinned(3, initContainers=[container("s", 2, **SIDECAR)]),
        MISALIGNED,
    ),
    "a sidecar keeps its CPUs in container scope": (
        zones("a", SINGLE, *cpus(4, 4)),
        pinned(3, initContainers=[container("s", 2, **SIDECAR)]),
        [0, 1],
    ),
    "an init container's CPUs are reused": (
        zones("a", SINGLE, *cpus(4, 4)),
        pinned(4, initContainers=[container("i", 3)]),
        [0],
    ),
    "an init container's CPUs fix the zone": (
        zones("a", SINGLE, *cpus(2, 8), size=EIGHT),
        pinned(4, initContainers=[container("i", 1)]),
        MISALIGNED,
    ),
    "an init container's memory does not fix the zone": (
        zones("a", SINGLE, with_memory(8, 2), with_memory(8, 8)),
        pinned("500m", memory="4Gi", initContainers=[container("i", "500m")]),
        [0, 1],
    ),
    "containers are not backtracked": (
        zones("a", SINGLE, *cpus(4, 2), size=EIGHT),
        pod("p", containers=[container("x", 2), container("y", 4)]),
        MISALIGNED,
    ),
    "fractional CPUs are shared": (zones("a", SINGLE, *cpus(8, 8)), pinned("10500m"), []),
    "burstable CPUs are shared": (zones("a", SINGLE, *cpus(8, 8)), burstable(10), []),
    "devices align at any QoS": (zones("a", SINGLE, both(8, 1), both(1, 2)), burstable(4, gpu=2), [1]),
    "pod-level resources pin nothing": (
        zones("a", SINGLE, *cpus(8, 8)),
        pinned(10, resources={"limits": {"cpu": 10, "memory": "1Gi"}}),
        [],
    ),
    "memory that no zone lists is not aligned": (
        zones("a", SINGLE, *cpus(8, 8)),
        pinned(4, memory="900Gi"),
        [0],
    ),
    "listed memory is aligned": (
        zones("a", SINGLE, with_memory(8, 2), with_memory(8, 8)),
        pinned(4, memory="4Gi"),
        [1],
    ),
    "hugepages go with memory": (
        zones("a", SINGLE, *(with_memory(8, 8, **{"hugepages-1Gi": size}) for size in ("1Gi", "4Gi"))),
        pinned(4, other={"hugepages-1Gi": "2Gi"}),
        [1],
    ),
    "host-level resources are left out": (
        zones("a", SINGLE, *cpus(8, 8)),
        pinned(4, other={"ephemeral-storage": "1Gi", "example.com/key": 1}),
        [0],
    ),
    "overhead is not aligned": (
        zones("a", SINGLE, *cpus(4, 4), scope="pod"),
        pinned(4, overhead={"cpu": 1}),
        [0],
    ),
    "Volcano's export": (numatopology("static", "2-7"), pinned(3), [1]),
    "the CPU manager is not static": (numatopology("none", "0-7"), pinned(6), []),
    "no export": ([], pinned(6), []),
    "an export with no zones": (zones("a", SINGLE), pinned(6), []),
    "amounts beyond 64 bits": (zones("a", SINGLE, {"cpu": "1e30"}, {"cpu": "1e30"}), pinned(6), [0]),
    "many zones": (zones("a", "restricted", *cpus(*[0] * 28, 8, 8), size=EIGHT), pinned(12), [28, 29]),
}


@pytest.mark.parametrize(("export", "waiting", "expected"), CASES.values(), ids=CASES)
def test_the_kubelets_choice_is_predicted(export, waiting, expected):
    other = {"ephemeral-storage": "9Gi", "example.com/key": 1, "hugepages-1Gi": "8Gi"}
    assert outcome(plan(node("a", gpu=8, other=other), export, waiting)) == expected


def test_each_placement_is_charged_to_its_own_zone_only():
    result = plan(node("a"), zones("a", SINGLE, *cpus(8, 8)), pods("p", 3, cpu=5, memory="1Gi"))
    assert [outcome(result, f"p-{i}") for i in range(3)] == [[0], [1], MISALIGNED]


def test_a_gang_that_fails_gives_its_zones_back():
    hopeless = gang("g", 3, cpu=5, memory="1Gi", age=9)
    result = plan(node("a"), zones("a", SINGLE, *cpus(8, 8)), hopeless, pods("z", 2, cpu=8, memory="1Gi"))
    assert result.placed.keys() == {"z-0", "z-1"}


def test_a_zone_with_single_zone_memory_cannot_join_a_multi_zone_set():
    export = zones("a", "restricted", with_memory(8, 8), with_memory(8, 8))
    wide = pinned(10, memory="10Gi")
    assert outcome(plan(node("a"), export, wide)) == [0, 1]
    assert outcome(plan(node("a"), export, wide, pinned(1, "first", age=9))) == MISALIGNED


def test_ignored_resources_are_not_aligned():
    objects = node("a", gpu=4), zones("a", SINGLE, both(8, 2), both(8, 2)), pinned(1, gpu=4)
    assert outcome(plan(*objects, settings={"ignoredResources": [GPU]})) == [0]


def test_zones_beyond_the_limit_raise_a_warning():
    result = plan(node("a"), zones("a", SINGLE, *cpus(*[2] * 40)), pinned(2))
    assert outcome(result) == [0]
    assert "NodeResourceTopology/a: only its first 32 zones" in result.warnings


@pytest.mark.parametrize(
    ("policy", "expected"), [(SINGLE, "b"), ("best-effort", "a"), ("restricted", None), ("none", "a")]
)
def test_a_pod_may_name_the_policy_of_its_node(policy, expected):
    exports = zones("a", "best-effort", *cpus(8, 8)), zones("b", SINGLE, *cpus(8, 8))
    result = plan(
        node("a"), node("b"), exports, pinned(2, annotations={"volcano.sh/numa-topology-policy": policy})
    )
    assert result.placed.get("p") == expected
    assert result.waiting.get("p") == (None if expected else "NumaMisaligned")


@pytest.mark.parametrize(
    ("scoring", "expected"),
    [("LeastAllocated", "roomy"), ("MostAllocated", "tight"), ("BalancedAllocation", "even")],
)
def test_allocation_based_scoring_strategies(scoring, expected):
    free = {"roomy": both(64, 4), "tight": both(4, 2), "even": both(12, 3)}
    cluster = [(node(name, gpu=8), zones(name, SINGLE, has, has)) for name, has in free.items()]
    assert plan(cluster, pinned(4, gpu=1), settings={"numaScoring": scoring}).placed == {"p": expected}


def test_fewer_zones_score_higher_and_then_closer_ones():
    costs = [[10, 30, 12], [30, 10, 30], [12, 30, 10]]
    free = {"a-far": (4, 4, 0), "b-near": (4, 0, 4), "c-one": (0, 6, 0)}
    cluster = [
        (node(n), zones(n, "best-effort", *cpus(*has), size=EIGHT, costs=costs)) for n, has in free.items()
    ]
    result = plan(cluster, pods("p", 3, cpu=6, memory="1Gi"))
    assert list(result.placed.values()) == ["c-one", "b-near", "a-far"]


def victim(name, cpu, zone=None, *, claims=None, preemptible=True):
    decision = {"numa": {str(zone): {"cpu": str(claims or cpu)}}}
    record = {} if zone is None else {"volcano.sh/topology-decision": json.dumps(decision)}
    return pinned(cpu, name, on="a", priority=1, preemptible=preemptible, annotations=record)


@pytest.mark.parametrize(
    ("running", "evicted", "expected"),
    [
        ([victim("x", 6, 0, preemptible=False), victim("y", 6, 1)], {"y"}, [1]),
        ([victim("x", 6, 0, preemptible=False), victim("y", 6)], set(), MISALIGNED),
        ([victim("x", 6), victim("y", 6)], {"x", "y"}, [0]),
        ([victim("x", 10, preemptible=False), victim("y", 2, 1, claims=6)], set(), MISALIGNED),
    ],
    ids=["known zones", "unknown zones", "every aligned pod", "a record of more than the pod asks"],
)
def test_a_victim_frees_its_zones_only_where_they_are_known(running, evicted, expected):
    result = plan(node("a"), zones("a", SINGLE, *cpus(2, 2), size=EIGHT), running, pinned(8, priority=9))
    assert (result.evicted.keys(), outcome(result)) == (evicted, expected)


def test_an_offline_export_includes_the_running_pods_whatever_its_fingerprint():
    export = zones(
        "a", SINGLE, *cpus(4, 0), size=EIGHT, nodeTopologyPodsFingerprint="pfp0v001ef46db3751d8e999"
    )
    assert outcome(plan(node("a"), export, victim("x", 4, 0), pinned(4))) == [0]


def test_a_later_pod_does_not_take_the_zone_that_an_eviction_is_clearing():
    running = victim("x", 4, 0), victim("y", 3, 1, preemptible=False)
    waiting = pinned(8, priority=9), pinned(4, "q")
    result = plan(node("a"), zones("a", SINGLE, *cpus(4, 5), size=EIGHT), running, waiting)
    assert (result.evicted.keys(), outcome(result), outcome(result, "q")) == ({"x"}, [0], [1])


@pytest.mark.parametrize(("free", "expected"), [((8, 5), None), ((5, 8), [0])])
def test_no_pod_is_placed_where_the_kubelet_would_give_it_a_reserved_zone(free, expected):
    tasks = [{"name": "t", "replicas": 1, "template": template(cpu=8, memory="1Gi")}]
    reservation = obj(VOLCANO, "Reservation", "r", age=60, spec={"tasks": tasks})
    result = plan(node("a"), zones("a", SINGLE, *cpus(*free), size=EIGHT), reservation, pinned(4))
    assert result.by_name("reservations")["r"]["phase"] == "Available"
    assert result.by_name("placements").get("p", {}).get("numa") == expected


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_what_no_zone_gives_as_allocatable_is_not_aligned(resource):
    export = zones("a", SINGLE, {GPU: 0, resource: 0}, {GPU: 4, resource: 0})
    for zone in export["zones"]:
        zone["resources"][1]["capacity"] = 32
    assert outcome(plan(node("a", gpu=4), export, pinned(4, gpu=1))) == [1]


def test_a_container_wider_than_a_zone_takes_a_whole_unused_zone_first():
    export = zones("a", "restricted", *cpus(7, 8), size=EIGHT)
    result = plan(node("a"), export, pinned(9, "wide", age=9), pinned(6))
    assert (outcome(result, "wide"), outcome(result)) == ([0, 1], [0])


def test_best_effort_refuses_memory_from_a_zone_that_serves_another_set():
    export, wide = zones("a", "best-effort", with_memory(8, 32), with_memory(8, 32)), pinned(1, memory="36Gi")
    assert outcome(plan(node("a"), export, wide)) == [0, 1]
    assert outcome(plan(node("a"), export, wide, pinned(1, "first", age=9))) == MISALIGNED


def test_pod_scope_picks_a_zone_without_regard_to_hugepages_that_only_an_init_container_asks_for():
    init = container("i", 1)
    init["resources"] = {"limits": {"cpu": 1, "memory": "1Gi", "hugepages-1Gi": "1Gi"}}
    host, waiting = node("a", other={"hugepages-1Gi": "8Gi"}), pinned(1, initContainers=[init])
    for sizes, expected in ((("0", "4Gi"), MISALIGNED), (("4Gi", "0"), [0])):
        export = zones(
            "a", SINGLE, *(with_memory(8, 8, **{"hugepages-1Gi": size}) for size in sizes), scope="pod"
        )
        assert outcome(plan(host, export, waiting)) == expected


def gpu_zones(name, *free):
    labels = {"nvidia.com/gpu.memory": "81920"}
    return node(name, gpu=sum(free), labels=labels), zones(
        name, SINGLE, *({GPU: n} for n in free), size={GPU: 2}
    )


def sharer(name, fraction="0.5", **options):
    return pod(name, annotations={"gpu-fraction": fraction}, **options)


@pytest.mark.parametrize(("free", "expected"), [((2, 1), MISALIGNED), ((1, 2), [1]), ((2, 2), [1])])
def test_a_gangs_holder_takes_its_zone_before_the_other_members(free, expected):
    members = group("g", 2), sharer("s", group="g"), pod("p", gpu=2, group="g")
    assert outcome(plan(gpu_zones("a", *free), members)) == expected


def test_a_card_is_charged_to_a_zone_once_however_many_share_it():
    result = plan(
        gpu_zones("a", 2, 2), sharer("s", age=9), sharer("t", age=8), pod("p", gpu=2, age=7), pod("q", gpu=1)
    )
    assert (outcome(result), outcome(result, "q")) == ([1], [0])


@pytest.mark.parametrize(
    ("export", "warns"),
    [
        (zones("a", SINGLE, *cpus(8, 8)), True),
        (zones("a", SINGLE, both(8, 2), both(8, 2)), False),
        (zones("a", "best-effort", *cpus(8, 8)), False),
        (numatopology("static", "0-7"), False),
    ],
)
def test_an_export_that_lacks_the_nodes_gpus_raises_a_warning(export, warns):
    assert ("no zone lists the node's nvidia.com/gpu" in plan(node("a", gpu=4), export).warnings) == warns
