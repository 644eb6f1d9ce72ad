"""Claims in queues, eviction, holds, reservations and gangs."""

import pytest

from moorage.resources import Quantity
from tests.support.claims import (
    CLASSES,
    DOMAIN,
    LARGE,
    NIC,
    NVIDIA,
    allocated,
    ask,
    card,
    claim,
    claim_template,
    device,
    device_class,
    devices_of,
    host,
    mig_host,
    pool,
    profile,
    running,
    using,
)
from tests.support.manifests import GPU, VOLCANO, gang, minutes, node, obj, plan, pod, pods, queue, template

TEMPLATES = [
    claim_template("one"),
    claim_template("large", ask(where=LARGE)),
    claim_template("all", ask(allocationMode="All")),
    claim_template("half", profile(2)),
    claim_template("nic", ask(of="nic")),
    claim_template("imex", ask("channel", "channel")),
]
LOW = {"preemptible": True, "priority": 1}


def planned(*objects, **options):
    return plan(CLASSES, TEMPLATES, *objects, **options)


def gpus_of(result, name):
    return float(Quantity(result.by_name("queues")[name]["allocated"].get(GPU, 0)))


SHAREABLE = [node("a"), pool("a", [card(0, allowMultipleAllocations=True)])]
INSTANCES = [
    device(f"mig-{index}", {"type": "mig", "profile": "2g", "parentUUID": "u"}, {"memory": "40Gi"})
    for index in range(2)
]


@pytest.mark.parametrize(
    ("objects", "options", "each", "gpus"),
    [
        ([host("a", 4)], using("one", "large"), 2, 4),
        ([host("a", 3)], using("all"), 1, 3),
        ([mig_host("a")], using("half"), 1, 0.5),
        ([node("a"), pool("a", INSTANCES)], using("half"), 1, 0.5),
        (
            [SHAREABLE, claim_template("t", ask(capacity={"requests": {"memory": "20Gi"}}))],
            using("t"),
            3,
            0.75,
        ),
        ([host("a", 4), claim("c", ask(count=2))], using(claims=["c"]), 3, 2),
        ([host("a", 4), claim_template("t", ask(adminAccess=True))], using("t"), 2, 0),
        ([host("a", 4)], {"other": {f"deviceclass.resource.kubernetes.io/{NVIDIA}": 2}}, 2, 4),
        ([host("a", 4), device_class(NVIDIA, extendedResourceName=GPU)], {"gpu": 2}, 2, 4),
        ([node("a"), pool("a", [device("n")], NIC)], using("nic"), 1, 0),
    ],
)
def test_what_a_queue_pays(objects, options, each, gpus):
    result = planned(
        objects, queue("x", capability={GPU: max(int(gpus), 1)}), pods("p", each, queue="x", **options)
    )
    assert (len(result.placed), gpus_of(result, "x")) == (each, gpus)


def test_a_shared_claim_is_still_paid_for_once_its_first_pod_is_gone():
    sharers = [
        pod(name, on="a", queue="x", terminating=name == "r0", **using(claims=["c"])) for name in ("r0", "r1")
    ]
    result = planned(host("a", 2), queue("x"), sharers, allocated("c", "a", ["gpu-0"], ["r0", "r1"]))
    assert gpus_of(result, "x") == 1


def test_all_goes_to_a_node_where_it_stays_within_the_limit():
    limited = [queue("x", capability={GPU: 3}), pods("p", 2, queue="x", **using("all"))]
    result = planned(host("a", 4, cpu=1), host("b", 2), host("c", 2), limited)
    assert (result.placed, result.waiting) == ({"p-0": "b"}, {"p-1": "QueueLimit"})


def test_a_whole_card_is_freed_by_evicting_the_partitions_of_one_card():
    parts = {"x": "gpu-0-mig-1g-0", "y": "gpu-0-mig-1g-3", "z": "gpu-1-mig-2g-0"}
    held = [running(name, "a", part, **(LOW if name != "z" else {})) for name, part in parts.items()]
    result = planned(mig_host("a", 2), held, pod("p", priority=9, **using("one")))
    assert (set(result.evicted), devices_of(result)) == ({"x", "y"}, {"p": ["a/gpu-0"]})


@pytest.mark.parametrize(("second", "evicted"), [(LOW, {"r0", "r1"}), ({}, set())])
def test_a_shared_claim_is_freed_only_with_all_its_consumers(second, evicted):
    sharers = [
        pod("r0", on="a", **LOW, **using(claims=["c"])),
        pod("r1", on="a", **second, **using(claims=["c"])),
    ]
    held = allocated("c", "a", ["gpu-0"], ["r0", "r1"])
    assert set(planned(host("a", 1), sharers, held, pod("p", priority=9, **using("one"))).evicted) == evicted


def test_the_cheapest_holder_of_a_matching_card_is_found_among_many_cheaper_pods():
    cluster = [
        [
            host(f"n{number}", ["40Gi"] * 3 + ["80Gi"]),
            [running(f"x{number}-{i}", f"n{number}", f"gpu-{i}", ran=1, **LOW) for i in range(3)],
            running(f"large{number}", f"n{number}", "gpu-3", ran=100 if number == 97 else 200, **LOW),
        ]
        for number in range(100)
    ]
    assert set(planned(cluster, pod("p", priority=9, **using("large"))).evicted) == {"large97"}


def test_volcanos_quota_by_device_class_raises_a_warning():
    result = planned(queue("x", capability={"deviceclass/nic": 1, "memory.deviceclass/nic": 1}))
    assert result.warnings.count("deviceclass/nic is not a resource that queues are charged for") == 2


def test_a_limit_is_not_met_by_evicting_one_pod_of_a_shared_claim():
    sharers = [
        pod(name, on="a", queue="x", **more, **using(claims=["c"]))
        for name, more in (("r0", LOW), ("r1", {}))
    ]
    held = [sharers, allocated("c", "a", ["gpu-0"], ["r0", "r1"]), queue("x", capability={GPU: 1})]
    result = planned(host("a", 2), held, pod("p", queue="x", priority=9, **using("one")))
    assert (result.evicted, result.waiting) == ({}, {"p": "QueueLimit"})


def test_nobody_is_evicted_for_a_device_that_an_unseen_consumer_keeps():
    held = [pod("x", on="a", **LOW, **using(claims=["c"])), allocated("c", "a", ["gpu-0"], ["x", "unseen"])]
    assert not planned(host("a", 1), held, pod("p", priority=9, **using("one"))).evicted


def test_the_holder_of_a_network_device_is_evicted_from_another_node():
    fabric = pool("fabric", [device("n")], NIC, allNodes=True)
    held = allocated("c", None, ["n"], ["x"], driver=NIC, pool_name="fabric")
    others = [pod("x", on="a", **LOW, **using(claims=["c"])), pod("bystander", on="b", **LOW)]
    wanted = pod("p", priority=9, nodeSelector={"kubernetes.io/hostname": "b"}, **using("nic"))
    result = planned(node("a"), node("b"), fabric, held, others, wanted)
    assert (set(result.evicted), result.placed) == ({"x"}, {"p": "b"})


def test_a_pod_waits_for_a_terminating_holder_and_evicts_nobody():
    held = [running("x", "a", "gpu-0", terminating=True), running("y", "a", "gpu-1", **LOW)]
    result = planned(host("a", 2), held, pod("p", priority=9, **using("one")))
    assert (result.evicted, devices_of(result)) == ({}, {"p": ["a/gpu-0"]})


@pytest.mark.parametrize("options", [using("large"), using(claims=["c"])])
def test_a_queue_reclaims_the_matching_card(options):
    held = [running(f"x{index}", "a", f"gpu-{index}", queue="x", preemptible=True) for index in (0, 2)]
    cluster = [
        host("a", ["40Gi", "40Gi", "80Gi"]),
        queue("x"),
        queue("y", weight=2),
        claim("c", ask(where=LARGE)),
    ]
    work = [pod("p", queue="y", **options), pod("more", queue="y", cpu=1000, **using("one"))]
    assert planned(cluster, held, work).evicted == {"x2": "Reclaimed"}


def test_the_estimate_is_the_end_of_the_pod_with_the_matching_card():
    held = [running("x", "a", "gpu-1", runtime="40m"), running("y", "a", "gpu-2", runtime="90m")]
    result = planned(host("a", ["40Gi", "40Gi", "80Gi"]), held, pod("p", **using("large")))
    assert result.by_name("pending")["p"]["estimatedStart"] == minutes(60)


def test_a_hold_keeps_the_matching_cards_and_lends_the_others():
    cluster = [host("a", ["80Gi", "80Gi", "141Gi"]), running("x", "a", "gpu-0", runtime="90m")]
    pair = claim_template(
        "pair", ask(count=2, where=f"device.capacity['{NVIDIA}'].memory == quantity('80Gi')")
    )
    result = planned(cluster, pair, pod("old", age=60, **using("pair")), pods("p", 2, **using("one")))
    assert devices_of(result) == {"p-0": ["a/gpu-2"]}
    assert result.waiting == {"old": "InsufficientResources", "p-1": "Reserved"}
    short = pods("p", 2, runtime="10m", **using("one"))
    assert len(planned(cluster, pair, pod("old", age=60, **using("pair")), short).placed) == 2


def test_a_hold_for_a_whole_card_keeps_partitions_off_it():
    cluster = [mig_host("a"), running("x", "a", "gpu-0-mig-2g-0", runtime="90m")]
    result = planned(cluster, pod("old", age=60, **using("one")), pod("p", **using("half")))
    assert result.waiting == {"old": "InsufficientResources", "p": "Reserved"}
    assert result.by_name("pending")["old"]["estimatedStart"] == minutes(60)


def test_a_reservation_keeps_a_matching_card_for_its_owner():
    tasks = [{"name": "w", "replicas": 1, "template": template(**using("large"))}]
    owners = [{"labelSelector": {"matchLabels": {"owner": "yes"}}}]
    kept = [
        host("a", ["40Gi", "80Gi"]),
        obj(VOLCANO, "Reservation", "r", age=9, spec={"tasks": tasks, "owners": owners}),
    ]
    result = planned(kept, pod("p", **using("large")), pod("q", **using("one")))
    assert (devices_of(result), result.waiting) == ({"q": ["a/gpu-0"]}, {"p": "Reserved"})
    target = {"annotations": {"scheduling.volcano.sh/target-reservation": "r"}, "labels": {"owner": "yes"}}
    owner = gang("g", 1, **using("large"))
    owner[0]["metadata"] |= target
    assert devices_of(planned(kept, owner)) == {"g-0": ["a/gpu-1"]}


def clique(name, size):
    names = [f"{name}{index}" for index in range(size)]
    return [
        [host(each, 1, labels={"nvidia.com/gpu.clique": name}), pool(each, [device("channel-0")], DOMAIN)]
        for each in names
    ]


def test_a_compute_domain_goes_in_one_clique_and_its_other_pods_anywhere():
    launcher = pod("launcher", group="g", nodeSelector={"kubernetes.io/hostname": "cpu"})
    work = [gang("g", 3, minimum=4, **using("imex")), launcher]
    result = planned(clique("a", 2), clique("b", 3), clique("c", 2), node("cpu"), work)
    assert sorted(result.placed.values()) == ["b0", "b1", "b2", "cpu"]


def test_a_compute_domain_that_fits_no_clique_waits():
    waiting = planned(clique("a", 2), clique("b", 2), gang("g", 3, **using("imex"))).by_name("pending")["g-0"]
    assert waiting["reason"] == "TopologyUnsatisfied"
    assert "nvidia.com/gpu.clique" in waiting["message"]


def test_a_compute_domain_evicts_and_waits_within_one_clique():
    ends = {"a0": "40m", "a1": "200m", "b0": "60m", "b1": "90m"}
    cluster, work = [clique("a", 2), clique("b", 2)], gang("g", 2, priority=9, **using("imex", "one"))
    held = [running(f"x-{on}", on, "gpu-0", runtime=end) for on, end in ends.items()]
    assert planned(cluster, held, work).by_name("pending")["g-0"]["estimatedStart"] == minutes(60)
    held = [
        running(f"x-{on}", on, "gpu-0", ran=1 + 9 * (on != "a0"), **({} if on == "a1" else LOW))
        for on in ends
    ]
    assert set(planned(cluster, held, work).evicted) == {"x-b0", "x-b1"}
