"""Pods that request `nvidia.com/gpu` where the class gives them only a part of a card."""

import pytest

from moorage.resources import Quantity
from tests.support.claims import (
    MIG,
    NVIDIA,
    allocated,
    ask,
    card,
    claim_template,
    device_class,
    devices_of,
    mig_host,
    pool,
    using,
)
from tests.support.manifests import GPU, gang, minutes, node, plan, pod, pods, queue
from tests.support.timeline import Timeline

EXTENDED = device_class(NVIDIA, extendedResourceName=GPU)
LOW = {"preemptible": True, "priority": 1}


def shareable(name, cards=1, default="20Gi"):
    memory = {"value": "80Gi"} | ({"requestPolicy": {"default": default}} if default else {})
    return [node(name), pool(name, [card(i, memory, allowMultipleAllocations=True) for i in range(cards)])]


def holding(name, memory, on="a", **options):
    """A pod that runs with this much of gpu-0."""
    held = allocated(name, on, ["gpu-0"], [name])
    (result,) = held["status"]["allocation"]["devices"]["results"]
    result |= {"shareID": name, "consumedCapacity": {"memory": memory}}
    return [pod(name, on=on, **using(claims=[name]), **options), held]


def gpus_of(result, name="default"):
    return float(Quantity(result.by_name("queues")[name]["allocated"].get(GPU, 0)))


@pytest.mark.parametrize(
    ("default", "cards", "gpus"), [(None, {"a/gpu-0", "a/gpu-1"}, 2), ("20Gi", {"a/gpu-0"}, 0.5)]
)
def test_a_pod_takes_the_cards_default_capacity(default, cards, gpus):
    result = plan(EXTENDED, shareable("a", 2, default), pods("p", 2, gpu=1))
    assert ({each for (each,) in devices_of(result).values()}, gpus_of(result)) == (cards, gpus)


@pytest.mark.parametrize(("used", "placed"), [("10Gi", 3), ("60Gi", 1), ("61Gi", 0)])
def test_pods_fill_a_card_in_use_and_never_overcommit_it(used, placed):
    result = plan(EXTENDED, shareable("a"), holding("x", used), pods("p", 5, gpu=1))
    assert (len(result.placed), set(result.waiting.values())) == (placed, {"InsufficientResources"})


def test_two_gpus_are_parts_of_two_cards():
    result = plan(EXTENDED, shareable("a"), shareable("b", 2), pods("p", 5, gpu=2))
    assert list(devices_of(result).values()) == [["b/gpu-0", "b/gpu-1"]] * 4


def test_a_card_in_use_is_filled_before_another_nodes_is_opened():
    cluster = [EXTENDED, shareable("a"), shareable("b"), shareable("c"), holding("x", "20Gi", on="b")]
    assert set(plan(cluster, pods("p", 3, gpu=1)).placed.values()) == {"b"}


def test_a_claim_for_a_whole_card_does_not_get_one_that_has_room_only_for_a_part():
    whole = claim_template("whole", ask(capacity={"requests": {"memory": "80Gi"}}))
    result = plan(
        EXTENDED, whole, shareable("a"), pod("old", gpu=1, age=1), pod("p", age=0, **using("whole"))
    )
    assert (result.placed, result.waiting) == ({"old": "a"}, {"p": "InsufficientResources"})


@pytest.mark.parametrize(("default", "size", "placed"), [("20Gi", 8, 8), ("20Gi", 9, 0), ("0", 20, 20)])
def test_a_gang_is_counted_in_parts(default, size, placed):
    assert len(plan(EXTENDED, shareable("a", 2, default), gang("g", size, gpu=1)).placed) == placed


def test_a_limit_is_counted_in_parts():
    result = plan(
        EXTENDED, shareable("a", 4), queue("x", capability={GPU: 1}), pods("p", 5, gpu=1, queue="x")
    )
    assert (gpus_of(result, "x"), result.waiting) == (1, {"p-4": "QueueLimit"})


def test_a_device_plugins_gpus_still_cost_one_each():
    cluster = [EXTENDED, shareable("a"), node("b", gpu=2), queue("x", capability={GPU: 4})]
    result = plan(cluster, pods("p", 12, gpu=1, queue="x"))
    assert (sorted(result.placed.values()), gpus_of(result, "x")) == ([*"aaaabb"], 3)
    limited = [*cluster[:2], node("b", gpu=8), queue("x", capability={GPU: 3})]
    assert gpus_of(plan(limited, pods("p", 12, gpu=1, queue="x")), "x") == 3


@pytest.mark.parametrize(("size", "evicted"), [(1, {"x3"}), (2, {"x2", "x3"})])
def test_only_as_many_parts_are_preempted_as_are_needed(size, evicted):
    held = [holding(f"x{index}", "20Gi", ran=9 - index, **LOW) for index in range(4)]
    result = plan(EXTENDED, shareable("a"), held, gang("g", size, gpu=1, priority=9))
    assert (set(result.evicted), len(result.placed)) == (evicted, size)


def test_the_estimate_is_the_end_of_the_first_part():
    held = [holding("x", "20Gi", runtime="40m"), holding("y", "60Gi", runtime="90m")]
    waiting = plan(EXTENDED, shareable("a"), held, pod("p", gpu=1)).by_name("pending")["p"]
    assert waiting["estimatedStart"] == minutes(10)


def test_a_hold_keeps_only_the_parts_that_it_needs():
    cluster = [EXTENDED, shareable("a"), pod("x", on="a", cpu=90, runtime="90m")]
    result = plan(cluster, gang("old", 2, gpu=1, cpu=10, age=60), pods("p", 3, gpu=1))
    assert (set(result.placed), result.waiting["p-2"]) == ({"p-0", "p-1"}, "Reserved")


def test_a_class_of_partitions_serves_several_pods_from_one_card():
    result = plan(device_class(MIG, kind="mig", extendedResourceName=GPU), mig_host("a"), pods("p", 5, gpu=1))
    assert (len(result.placed), gpus_of(result)) == (4, 1)


def test_waiting_pods_follow_the_cost_of_a_part_as_nodes_and_slices_change():
    timeline = Timeline(EXTENDED, shareable("a"), pod("p", gpu=1, cpu=1000))
    plugin = node("b", gpu=1)
    for change, demand in (
        (lambda: None, 0.25),
        (lambda: timeline.put(plugin), 1),
        (lambda: timeline.remove(plugin), 0.25),
        (lambda: timeline.put(shareable("a", default="40Gi")), 0.5),
    ):
        change()
        assert {float(each.demand[GPU]) for each in timeline.engine.queues()} == {demand}
