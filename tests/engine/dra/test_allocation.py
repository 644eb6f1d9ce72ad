"""Which devices a claim gets, and what a pod is told when it gets none."""

import subprocess
import sys

import pytest

from tests.support.claims import (
    CLASSES,
    DRA,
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
    first_of,
    host,
    mig_host,
    pool,
    profile,
    running,
    using,
)
from tests.support.manifests import GPU, gang, node, obj, plan, planner, pod, pods, template, write

ONE = claim_template("one")
ROOT = "resource.kubernetes.io/pcieRoot"
XID = {"key": "xid", "value": "79", "effect": "NoSchedule"}
EXTENDED = device_class(NVIDIA, kind="gpu", extendedResourceName=GPU)
ATTRIBUTES = f"device.attributes['{NVIDIA}']"


def asking(*asks, **more):
    return [claim_template("t", *asks, **more), pod("p", **using("t"))]


def choices(*objects):
    return {each.task.name: each.claims for each in planner(CLASSES, *objects).plan().placements}


@pytest.mark.parametrize(
    ("objects", "reason", "words"),
    [
        (
            [host("a", ["40Gi"]), asking(ask(where=LARGE))],
            "NoMatchingNode",
            f"request gpu: selector `{LARGE}`",
        ),
        (
            [node("a"), asking(ask())],
            "NoMatchingNode",
            "no matching device (request gpu: class gpu.nvidia.com)",
        ),
        ([node("a"), pool("a", [card(0, taints=[XID])]), asking(ask())], "NoMatchingNode", "taint xid"),
        ([node("a"), pool("a", [card(0)], of=2), asking(ask())], "NoMatchingNode", "has 1 of its 2 slices"),
        ([node("a"), pool("a", [card(0), card(0)]), asking(ask())], "NoMatchingNode", "repeats a name"),
        (
            [host("a", 1), pool("a", [device("n")], NIC, of=2), asking(ask(allocationMode="All"))],
            "NoMatchingNode",
            "is for all: pool nic.example.com/a",
        ),
        (
            [host("a", 1), asking(ask(capacity={"requests": {"memory": "81Gi"}}))],
            "NoMatchingNode",
            "capacity memory",
        ),
        (
            [node("a"), pool("a", [card(0, nodeAllocatableResources={"cpu": {}})]), asking(ask())],
            "NoMatchingNode",
            "nodeAllocatableResources is not supported",
        ),
        ([host("a", 1), asking(ask(where=f"{ATTRIBUTES}.nope == 1"))], "NoMatchingNode", "selector fails"),
        ([host("a", 1), asking(ask(where="device.driver =="))], "NoMatchingNode", "Syntax error"),
        ([host("a", 2), asking(ask(count=3))], "InsufficientResources", "request gpu is for 3"),
        ([host("a", 40), asking(ask(count=33))], "InsufficientResources", "at most 32"),
        (
            [host("a", 1), running("x", "a", "gpu-0"), asking(ask())],
            "InsufficientResources",
            "1 device of class gpu.nvidia.com; of 1 node: 1 too few devices free (request gpu)",
        ),
        (
            [host("a", 2), asking(ask(count=2), constraints=[{"matchAttribute": ROOT}])],
            "InsufficientResources",
            f"constraint (matchAttribute {ROOT})",
        ),
        (
            [host("a", 1), pod("p", gpu=1)],
            "InsufficientResources",
            "no DeviceClass has the extendedResourceName",
        ),
        ([host("a", 1), pod("p", fraction=0.5)], "InsufficientResources", "no GPU can be shared in this way"),
        ([host("a", 1), asking(ask(allocationMode="Most"))], "Unsupported", "allocationMode 'Most'"),
        ([host("a", 1), asking(ask(selectors=[{"sql": {}}]))], "Unsupported", "only `cel`"),
        ([host("a", 1), asking(ask(), constraints=[{"near": ROOT}])], "Unsupported", "only matchAttribute"),
        ([host("a", 1), asking({"name": "old", "deviceClassName": NVIDIA})], "Unsupported", "only `exactly`"),
        ([host("a", 1), asking(ask(count="many"))], "InvalidRequest", "count"),
        ([host("a", 1), asking(ask(), ask())], "InvalidRequest", "the same name"),
        (
            [host("a", 1), asking(first_of("g", ask("a"), ask("b", "typo")))],
            "ClaimMissing",
            "DeviceClass 'typo'",
        ),
    ],
)
def test_a_waiting_pod_is_told_what_fails(objects, reason, words):
    waiting = plan(CLASSES, objects).by_name("pending")["p"]
    assert waiting["reason"] == reason
    assert words in waiting["message"]


def test_a_selector_that_fails_on_one_node_stops_its_pod_on_all_but_not_once_that_device_is_taken():
    cluster = [CLASSES, host("a", 1), node("b"), pool("b", [card(0, attributes={"fast": True})])]
    careless = asking(ask(where=f"{ATTRIBUTES}.fast"))
    assert plan(cluster, careless).waiting == {"p": "NoMatchingNode"}
    assert plan(cluster, careless, running("x", "a", "gpu-0")).placed == {"p": "b"}


def test_a_later_request_makes_an_earlier_one_take_another_device():
    small = f"!({LARGE})"
    result = plan(CLASSES, host("a", ["40Gi", "80Gi"]), asking(ask("any"), ask("small", where=small)))
    assert devices_of(result) == {"p": ["a/gpu-0", "a/gpu-1"]}


def test_many_requests_for_too_few_devices_fail_without_trying_every_order():
    asks = [*(ask(f"r{index}", where=LARGE) for index in range(13)), ask("any", count=2)]
    waiting = plan(CLASSES, host("a", ["80Gi"] * 12 + ["40Gi"] * 8), asking(*asks)).by_name("pending")["p"]
    assert "too few matching devices (for its requests together)" in waiting["message"]


def test_the_first_alternative_is_preferred_across_nodes():
    either = first_of("gpu", ask("large", where=LARGE), ask("any"))
    assert plan(CLASSES, host("a", ["40Gi"]), host("b", 8), asking(either)).placed == {"p": "b"}


def test_a_taint_rule_taints_the_devices_that_it_names():
    rule = obj(DRA, "DeviceTaintRule", "r", spec={"deviceSelector": {"device": "gpu-0"}, "taint": XID})
    assert devices_of(plan(CLASSES, host("a", 2), rule, asking(ask()))) == {"p": ["a/gpu-1"]}


def test_a_device_that_many_nodes_reach_is_handed_out_once():
    rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]}
    fabric = pool("fabric", [device("n0"), device("n1")], NIC, nodeSelector=rack)
    cluster = [node("a"), *(node(name, cpu=1, labels={"rack": "1"}) for name in "bcd"), fabric]
    result = plan(CLASSES, cluster, claim_template("t", ask(of="nic")), pods("p", 3, cpu=1, **using("t")))
    assert devices_of(result) == {"p-0": ["fabric/n0"], "p-1": ["fabric/n1"]}
    assert (result.placed, result.waiting) == ({"p-0": "b", "p-1": "c"}, {"p-2": "InsufficientResources"})


def test_a_placement_has_what_the_allocation_must_state():
    def opaque(text, **more):
        return {"opaque": {"driver": NIC, "parameters": {"from": text}}, **more}

    policy = {"default": "1", "validRange": {"min": "2", "step": "4"}}
    capacity = {"rate": {"value": "100", "requestPolicy": policy}, "queues": "8"}
    nic = device("n", None, capacity, allowMultipleAllocations=True, bindingConditions=["Up"], taints=[XID])
    fast = ask("fast", "nic", capacity={"requests": {"rate": "7"}}, tolerations=[{"operator": "Exists"}])
    config = [opaque("unused", requests=["net/none"]), opaque("claim", requests=["net"])]
    (choice,) = choices(
        device_class("nic", NIC, config=[opaque("class")]),
        node("a"),
        pool("fabric", [nic], NIC, allNodes=True),
        asking(first_of("net", ask("none"), fast), config=config),
    )["p"]
    (result,) = choice.allocation.results
    assert (result.request, result.device) == ("net/fast", (NIC, "fabric", "n"))
    assert dict(result.consumed) == {"rate": 10 * 10**9, "queues": 8 * 10**9}
    assert (result.binding_conditions, result.tolerations[0].operator) == (("Up",), "Exists")
    assert choice.allocation.nodes is None
    assert [(c.parameters, c.requests, c.from_class) for c in choice.spec.config_for(choice.allocation)] == [
        ('{"from":"class"}', ("net/fast",), True),
        ('{"from":"claim"}', ("net",), False),
    ]


def test_an_allocated_claim_is_used_as_it_is():
    found = choices(
        host("a", 1), host("b", 2), allocated("c", "b", ["gpu-1"]), pod("p", **using(claims=["c"]))
    )
    (choice,) = found["p"]
    assert (choice.is_new, choice.allocation.results[0].device) == (False, (NVIDIA, "b", "gpu-1"))


@pytest.mark.parametrize(
    ("finalizers", "placed"), [(["resource.kubernetes.io/delete-protection"], {"p": "b"}), ([], {})]
)
def test_an_unused_allocation_that_a_scheduler_made_is_given_up_if_its_pod_fits_nowhere(finalizers, placed):
    left = allocated("c", "a", ["gpu-0"])
    left["metadata"]["finalizers"] = finalizers
    assert (
        plan(CLASSES, host("a", 1, cpu=1), host("b", 1), left, pod("p", cpu=2, **using(claims=["c"]))).placed
        == placed
    )


def test_the_pods_of_a_node_that_is_taken_out_get_other_devices():
    result = plan(CLASSES, host("a", 1), host("b", 1), running("x", "a", "gpu-0"), without_nodes=["a"])
    assert devices_of(result) == {"x": ["b/gpu-0"]}


def test_a_pod_starts_on_the_last_card_of_a_node_if_its_generated_claim_has_that_already():
    waiting = pod("p", **using("one")) | {
        "status": {"resourceClaimStatuses": [{"name": "one", "resourceClaimName": "c"}]}
    }
    result = plan(CLASSES, host("a", 1), host("b", 1), ONE, allocated("c", "b", ["gpu-0"], ["p"]), waiting)
    assert devices_of(result) == {"p": ["b/gpu-0"]}


def test_a_claim_has_at_most_256_consumers():
    full = allocated("c", "a", ["gpu-0"], [f"other-{index}" for index in range(255)])
    assert len(plan(CLASSES, host("a", 1), full, pods("p", 2, **using(claims=["c"]))).placed) == 1


def test_the_devices_of_a_pod_that_has_ended_are_free_and_those_of_an_unseen_pod_are_not():
    held = [running("done", "a", "gpu-0", phase="Succeeded"), allocated("c", "a", ["gpu-1"], ["unseen"])]
    assert devices_of(plan(CLASSES, host("a", 2), held, ONE, pods("p", 2, **using("one")))) == {
        "p-0": ["a/gpu-0"]
    }


def test_a_running_pod_whose_claim_is_not_in_the_input_still_takes_a_card():
    result = plan(CLASSES, host("a", 2), ONE, pod("x", on="a", **using("one")), pods("p", 2, **using("one")))
    assert len(result.placed) == 1


@pytest.mark.parametrize("resource", ["example.com/nic", "deviceclass.resource.kubernetes.io/nic"])
def test_a_class_meets_an_extended_resource_that_claims_take_too(resource):
    nics = [device_class("nic", NIC, extendedResourceName="example.com/nic"), node("a")]
    nics.append(pool("a", [device(f"n{index}") for index in range(3)], NIC))
    result = plan(nics, asking(ask(of="nic")), pods("q", 2, other={resource: 2}))
    assert devices_of(result) == {"p": ["a/n0"], "q-0": ["a/n1", "a/n2"]}


def test_of_two_classes_for_a_resource_the_newer_counts():
    large = obj(
        DRA, "DeviceClass", "z", age=1, spec=ask(where=LARGE)["exactly"] | {"extendedResourceName": GPU}
    )
    older = EXTENDED | {"metadata": obj(DRA, "DeviceClass", NVIDIA, age=2)["metadata"]}
    assert devices_of(plan(older, large, host("a", ["40Gi", "80Gi"]), pods("p", 2, gpu=1))) == {
        "p-0": ["a/gpu-1"]
    }


def test_a_node_with_a_device_plugin_gives_a_plain_pod_only_its_allocatable_gpus():
    result = plan(EXTENDED, host("a", 2, gpu=1), ONE, pods("plain", 2, gpu=1), pods("q", 3, **using("one")))
    assert devices_of(result) == {"plain-0": [], "q-0": ["a/gpu-0"], "q-1": ["a/gpu-1"]}


def test_the_pods_of_a_workload_get_claims_of_their_own():
    job = obj("batch/v1", "Job", "j", spec={"parallelism": 3, "template": template(**using("one"))})
    assert sorted(devices_of(plan(CLASSES, host("a", 2), ONE, job)).values()) == [["a/gpu-0"], ["a/gpu-1"]]


@pytest.mark.parametrize("options", [using("one"), using(claims=["c"]), {"gpu": 1}])
def test_a_small_pod_joins_the_node_that_is_in_use(options):
    cluster = [
        EXTENDED,
        ONE,
        claim("c"),
        host("a", 4),
        host("b", 4),
        host("c", 4),
        running("x", "b", "gpu-2"),
    ]
    assert plan(cluster, pod("p", **options)).placed == {"p": "b"}


def test_a_pod_with_no_claim_stays_off_nodes_with_cards():
    assert plan(CLASSES, host("a", 4), node("b"), host("c", 4), pod("p", cpu=1)).placed == {"p": "b"}


def test_the_nodes_of_another_vendors_driver_are_kept_whole_too():
    amd, cards = "gpu.amd.com", [device(f"gpu-{index}") for index in range(4)]
    cluster = [device_class("amd", amd), [[node(name), pool(name, cards, amd)] for name in "abc"], node("d")]
    taken = allocated("x", "b", ["gpu-0"], driver=amd)
    assert plan(cluster, taken, asking(ask(of="amd")), pod("q", cpu=1)).placed == {"p": "b", "q": "d"}


def test_why_suggests_fewer_devices():
    ready = planner(CLASSES, host("a", 4), running("x", "a", "gpu-0"), asking(ask(count=4)))
    assert "with 3 devices instead of 4" in " ".join(ready.engine.explain("default/p").remedies)


def test_partitions_keep_cards_and_halves_whole():
    cluster = [CLASSES, mig_host("a", 2), mig_host("b", 2), running("x", "b", "gpu-1-mig-1g-3")]
    result = plan(cluster, claim_template("t", profile(1)), pods("p", 4, **using("t")))
    parts = ["b/gpu-1-mig-1g-2", "b/gpu-1-mig-1g-0", "b/gpu-1-mig-1g-1", "b/gpu-0-mig-1g-0"]
    assert [each for (each,) in devices_of(result).values()] == parts


def test_parts_of_capacity_fill_the_fullest_card():
    cards = pool("a", [card(index, allowMultipleAllocations=True) for index in range(2)])
    sizes = {"p-0": "50Gi", "p-1": "60Gi", "p-2": "20Gi", "p-3": "30Gi"}
    work = [
        [claim_template(name, ask(capacity={"requests": {"memory": size}})), pod(name, **using(name))]
        for name, size in sizes.items()
    ]
    assert [each for (each,) in devices_of(plan(CLASSES, node("a"), cards, work)).values()] == [
        f"a/gpu-{index}" for index in (0, 1, 1, 0)
    ]


def test_a_gang_that_shares_a_claim_goes_where_all_of_it_fits():
    cluster = [CLASSES, host("a", 1, cpu=4), host("b", 8, cpu=8), claim("c")]
    assert set(plan(cluster, gang("g", 3, cpu=2, **using(claims=["c"]))).placed.values()) == {"b"}


def test_a_cluster_without_claims_does_not_load_the_cel_library(tmp_path):
    path = write(tmp_path / "cluster.json", CLASSES, host("a", 2), node("b", gpu=1), pod("p", gpu=1))
    code = (
        "import sys; from tests.support.manifests import plan_files; "
        f"print(plan_files({str(path)!r}).placed, 'cel_expr_python' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output == "{'p': 'b'} False\n"
