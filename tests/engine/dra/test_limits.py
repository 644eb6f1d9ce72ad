"""Evictions for a limit, a quota or a share, where pods share a claim that only one of them pays for."""

import pytest

from tests.support.claims import (
    CLASSES,
    allocated,
    claim_template,
    host,
    mig_host,
    profile,
    running,
    using,
)
from tests.support.manifests import GPU, group, minutes, node, plan, pod, pods, queue

LOW = {"preemptible": True, "priority": 1}
URGENT = pod("p", queue="x", priority=9, **using("one"))


def planned(*objects):
    return plan(CLASSES, claim_template("one"), *objects)


def sharers(*options):
    """The pods r0, r1 and so on, which share gpu-0 of the node a. The first pays."""
    names = [f"r{index}" for index in range(len(options))]
    made = [
        pod(name, on="a", **more, **using(claims=["c"])) for name, more in zip(names, options, strict=True)
    ]
    return [made, allocated("c", "a", ["gpu-0"], names)]


def family(limit):
    """A parent with a limit, and its children x, which has a quota of all of it, and y."""
    most = {GPU: limit}
    parent = queue("parent", capability=most, deserved=most)
    return [parent, queue("x", parent="parent", deserved=most), queue("y", parent="parent")]


@pytest.mark.parametrize(
    ("second", "evicted"),
    [
        ({"queue": "y"}, set()),
        ({"queue": "x"}, set()),
        ({"queue": "y", **LOW}, {"r0", "r1"}),
        ({"queue": "y", "terminating": True}, {"r0"}),
        ({"queue": "outside"}, {"r0"}),
    ],
)
def test_a_siblings_payer_goes_only_if_the_charge_leaves_the_parent(second, evicted):
    held = sharers({"queue": "y", **LOW}, second)
    result = planned(host("a", 4), family(1), queue("outside"), held, URGENT)
    assert (set(result.evicted), bool(result.placed)) == (evicted, bool(evicted))


def test_a_siblings_payer_is_not_evicted_for_its_cpus_while_the_limit_would_still_forbid_the_job():
    held = [sharers({"queue": "y", "cpu": 90, **LOW}, {"queue": "y"}), family(1)]
    result = planned(host("a", 4), held, pod("p", queue="x", cpu=90, **using("one")))
    assert (result.evicted, result.placed) == ({}, {})


@pytest.mark.parametrize("bystanders", [0, 100])
@pytest.mark.parametrize("count", [1, 2, 12])
def test_all_the_sharers_are_preempted_to_get_under_a_limit(count, bystanders):
    others = pods("cpu", bystanders, on="a", queue="x", cpu="100m", ran=1, **LOW)
    held = sharers(*[{"queue": "x", **LOW}] * count)
    result = planned(host("a", 1), host("b", 1), queue("x", capability={GPU: 1}), held, others, URGENT)
    assert (set(result.evicted), set(result.placed)) == ({f"r{i}" for i in range(count)}, {"p"})


def test_partitions_are_preempted_to_get_under_a_limit():
    held = [running(f"x{i}", "a", f"gpu-0-mig-2g-{i}", queue="x", ran=9 - i, **LOW) for i in (0, 2)]
    work = [claim_template("half", profile(2)), pod("p", queue="x", priority=9, **using("half"))]
    assert set(planned(mig_host("a", 2), queue("x", capability={GPU: 1}), held, work).evicted) == {"x2"}


@pytest.mark.parametrize(("second", "evicted"), [({}, set()), (LOW, {"r1"})])
def test_a_terminating_payer_frees_nothing_while_a_sharer_stays(second, evicted):
    held = sharers({"queue": "x", "terminating": True}, {"queue": "x", **second})
    other = running("other", "a", "gpu-1", queue="x", **LOW)
    work = pod(
        "p",
        queue="x",
        priority=9,
        resourceClaims=[{"name": name, "resourceClaimTemplateName": "one"} for name in "ab"],
    )
    result = planned(host("a", 4), queue("x", capability={GPU: 2}), held, other, work)
    assert set(result.evicted) == (evicted and evicted | {"other"})


@pytest.mark.parametrize(("minimum", "evicted"), [(1, 2), (3, 4), (4, 4)])
def test_sharers_in_a_gang_go_as_its_minimum_allows(minimum, evicted):
    member = {"group": "g", **LOW}
    held = [sharers(member, member), pods("z", 2, on="a", ran=60, **member), group("g", minimum, queue="x")]
    others = pods("cpu", 100, on="a", queue="x", cpu="100m", ran=1, **LOW)
    result = planned(host("a", 4), queue("x", capability={GPU: 1}), held, others, URGENT)
    assert (set(result.evicted), set(result.placed)) == ({*["r0", "r1", "z-0", "z-1"][:evicted]}, {"p"})


def test_a_later_plan_does_not_spare_one_of_the_sharers():
    held = [sharers(*[{"queue": "x", **LOW}] * 2), pod("busy", on="b", cpu=96, **LOW)]
    later = pod("later", priority=5, cpu=96, nodeSelector={"kubernetes.io/hostname": "b"})
    result = planned(host("a", 2), host("b", 0), queue("x", capability={GPU: 1}), held, URGENT, later)
    assert (set(result.evicted), set(result.placed)) == ({"r0", "r1", "busy"}, {"p", "later"})


@pytest.mark.parametrize(
    ("ends", "start"), [(("40m", "90m"), 60), (("90m", "40m"), 60), (("40m", None), None)]
)
def test_the_estimate_under_a_limit_is_the_end_of_the_last_sharer(ends, start):
    held = sharers(*({"queue": "x", "runtime": end} for end in ends))
    work = pod("p", queue="x", age=60, **using("one"))
    waiting = planned(host("a", 2), queue("x", capability={GPU: 1}), held, work).by_name("pending")["p"]
    assert waiting.get("estimatedStart") == (start and minutes(start))


@pytest.mark.parametrize("bystanders", [0, 100])
@pytest.mark.parametrize(
    ("third", "second", "evicted"),
    [
        ({}, LOW, {"r0", "r1"}),
        ({}, {}, set()),
        ({"deserved": {GPU: 1}}, LOW, set()),
        ({"guarantee": {"resource": {GPU: 1}}}, LOW, set()),
        ({"reclaimable": False}, LOW, set()),
    ],
)
def test_a_third_queues_sharer_is_reclaimed_if_paying_would_put_it_above_its_quota(
    third, second, evicted, bystanders
):
    queues = [queue("x", deserved={GPU: 1}), queue("y"), queue("z", **third)]
    others = pods("cpu", bystanders, on="a", queue="z", cpu="100m", ran=1, **LOW)
    held = sharers({"queue": "y", **LOW}, {"queue": "z", **second})
    result = planned(host("a", 1), host("b", 1, unschedulable=True), queues, held, others, URGENT)
    assert result.evicted == dict.fromkeys(evicted, "Reclaimed")
    assert bool(result.placed) == bool(evicted)


def test_sharers_in_several_queues_are_reclaimed_for_a_share():
    queues = [queue("x", weight=9), *map(queue, "wyz")]
    held = [sharers(*({"queue": name, **LOW} for name in "ywz")), running("kept", "a", "gpu-1", queue="y")]
    result = planned(host("a", 2), queues, held, URGENT)
    assert (set(result.evicted), set(result.placed)) == ({"r0", "r1", "r2"}, {"p"})


def test_a_sharer_is_not_reclaimed_for_its_cpus_while_the_claim_stays():
    queues = [queue("x", deserved={GPU: 1, "cpu": 90}), queue("y"), queue("z", deserved={GPU: 0, "cpu": 90})]
    held = sharers({"queue": "y"}, {"queue": "z", "cpu": 90, **LOW})
    result = planned(host("a", 2), node("b"), queues, held, pod("p", queue="x", cpu=90, **using("one")))
    assert (result.evicted, result.placed) == ({}, {})
