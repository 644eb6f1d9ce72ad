"""Quotas and limits by GPU model."""

from collections import Counter

import pytest

from moorage.model.groups import Dialect
from moorage.objects.writes.queues import queue_patch
from moorage.views.queues import queue_table
from tests.support import claims
from tests.support.gpu_models import of, resource, team, with_models
from tests.support.manifests import GPU, gang, kai_queue, minutes, node, plan, pod, pods, queue
from tests.support.timeline import Timeline

H100, L4 = resource("H100"), resource("L4")
FAST, SLOW = node("fast", gpu=4, labels=of("H100")), node("slow", gpu=4, labels=of("L4"))
NODES = [FAST, SLOW]
ON_H100 = {"nodeSelector": of("H100")}


def counts(result):
    return dict(Counter(result.placed.values()))


def message(result, name):
    return result.by_name("pending")[name]["message"]


def lent(prefix, count, on, queue_name, **options):
    return pods(prefix, count, gpu=1, on=on, queue=queue_name, preemptible=True, **options)


@pytest.mark.parametrize("asked", [{"gpu": 1}, {"fraction": "0.6"}])
def test_a_limit_steers_pods_to_another_model(asked):
    result = plan(NODES, team("t", H100={"limit": 1}), pods("p", 6, queue="t", **asked))
    assert counts(result) == {"fast": 1, "slow": 4}
    assert result.waiting == {"p-5": "QueueLimit"}
    assert f"{H100}, and" in message(result, "p-5") and "other GPU models" in message(result, "p-5")


def test_a_gang_is_divided_among_models_by_their_limits():
    limits = team("t", H100={"limit": 1}, L4={"limit": 3})
    assert counts(plan(NODES, limits, gang("g", 4, gpu=1, queue="t"))) == {"fast": 1, "slow": 3}
    assert set(plan(NODES, limits, gang("g", 5, gpu=1, queue="t")).waiting.values()) == {"QueueLimit"}


def test_a_parents_limit_binds_its_children():
    tree = team("org", H100={"limit": 3}), queue("a", parent="org"), queue("b", parent="org")
    result = plan(NODES, tree, [pods(name, 2, gpu=1, queue=name, **ON_H100) for name in "ab"])
    assert counts(result) == {"fast": 3}
    assert result.by_name("queues")["org"]["allocated"][H100] == "3"


def test_a_share_of_memory_costs_its_part_of_the_models_card():
    sized = [
        node(name, gpu=1, labels=of(model) | {"nvidia.com/gpu.memory": str(size)})
        for name, model, size in (("fast", "H100", 80_000), ("slow", "L4", 20_000))
    ]
    limits = team("t", H100={"limit": "0.25"}, L4={"limit": "0.5"})
    result = plan(sized, limits, pods("p", 4, queue="t", annotations={"gpu-memory": "10000"}))
    assert counts(result) == {"fast": 2, "slow": 1}


def test_devices_and_partitions_count_against_their_nodes_model():
    hosts = claims.host("fast", 2, labels=of("H100")), claims.host("slow", 2, labels=of("L4"))
    setup = hosts, claims.CLASSES, claims.claim_template("one")
    result = plan(setup, team("t", H100={"limit": 1}), pods("p", 4, queue="t", **claims.using("one")))
    assert (counts(result), result.waiting) == ({"fast": 1, "slow": 2}, {"p-3": "QueueLimit"})

    parted = claims.mig_host("fast")
    parted[0]["metadata"]["labels"] |= of("H100")
    setup = parted, claims.CLASSES, claims.claim_template("part", claims.profile(1))
    result = plan(setup, team("t", H100={"limit": "0.5"}), pods("p", 3, queue="t", **claims.using("part")))
    assert (len(result.placed), result.by_name("queues")["t"]["allocated"][H100]) == (2, "500m")


def test_an_owner_reclaims_a_device():
    setup = claims.host("fast", 1, labels=of("H100")), claims.CLASSES, claims.claim_template("one"), SLOW
    borrower = claims.running("x", "fast", "gpu-0", queue="b", preemptible=True)
    owner = pod("p", queue="a", **claims.using("one"))
    assert plan(setup, team("a", H100={"quota": 1}), queue("b"), borrower, owner).evicted == {
        "x": "Reclaimed"
    }


@pytest.mark.parametrize(("model", "chosen"), [("H100", "fast"), ("L4", "slow")])
def test_a_pod_goes_where_its_queue_has_quota_unless_it_prefers_otherwise(model, chosen):
    owner = team("t", **{model: {"quota": 2}})
    assert plan(NODES, owner, pod("p", gpu=2, queue="t")).placed == {"p": chosen}
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [chosen]}]}
    rules = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    assert (
        plan(NODES, owner, pod("p", gpu=2, queue="t", affinity={"nodeAffinity": rules})).placed["p"] != chosen
    )


def test_a_borrower_takes_a_model_that_nobody_owns_first():
    for model, chosen in (("H100", "slow"), ("L4", "fast")):
        result = plan(NODES, team("a", **{model: {"quota": 4}}), queue("b"), pod("p", gpu=1, queue="b"))
        assert result.placed == {"p": chosen}


def test_work_that_cannot_be_evicted_keeps_to_the_quota_of_each_model():
    teams = team("a", H100={"quota": 1}, L4={"quota": 2}), team("b", H100={"quota": 3})
    assert counts(plan(NODES, teams, pods("p", 8, gpu=1, queue="a"))) == {"fast": 1, "slow": 2}
    assert len(plan(NODES, teams, pods("p", 8, gpu=1, queue="a", preemptible=True)).placed) == 8
    kai = with_models(kai_queue("a", gpus=8), H100={"quota": 1})
    assert counts(plan(NODES, kai, pods("p", 8, gpu=1, queue="a", priority=100))) == {"fast": 1, "slow": 4}


def test_each_model_is_divided_into_shares():
    work = [pods(name, 4, gpu=1, queue=name, preemptible=True, **ON_H100) for name in "ab"]
    result = plan(NODES, team("a", H100={"quota": 2}), queue("b"), work)
    shares = {name: row["fairShare"][H100] for name, row in result.by_name("queues").items()}
    assert shares == {"a": "3", "b": "1"}
    assert Counter(name[0] for name in result.placed) == {"a": 3, "b": 1}


def test_an_owner_whose_pod_may_use_any_model_reclaims_its_own():
    running = lent("x", 4, "fast", "b", ran=600), lent("y", 4, "slow", "b", ran=1)
    teams = team("a", H100={"quota": 2}), team("b", L4={"quota": 4})
    result = plan(NODES, teams, running, pod("p", gpu=2, queue="a"))
    assert result.placed == {"p": "fast"} and set(result.evicted.values()) == {"Reclaimed"}


def test_an_owner_of_two_models_takes_the_one_that_loses_less_or_both():
    setup = NODES, team("a", H100={"quota": 2}, L4={"quota": 3}), queue("b")
    running = lent("x", 4, "fast", "b", ran=600), lent("y", 4, "slow", "b", ran=1)
    assert plan(setup, running, pod("p", gpu=2, queue="a")).placed == {"p": "slow"}
    result = plan(setup, running, gang("g", 5, gpu=1, queue="a"))
    assert (counts(result), len(result.evicted)) == ({"fast": 2, "slow": 3}, 5)


def test_a_gang_uses_the_free_gpus_of_both_its_models_before_it_reclaims():
    setup = NODES, team("a", H100={"quota": 4}, L4={"quota": 3}), queue("b")
    result = plan(setup, lent("x", 3, "fast", "b"), lent("y", 1, "slow", "b"), gang("g", 5, gpu=1, queue="a"))
    assert (counts(result), len(result.evicted)) == ({"fast": 2, "slow": 3}, 1)


def test_a_gang_within_its_quotas_of_two_models_passes_another_queues_hold():
    setup = NODES, team("a", H100={"quota": 2}, L4={"quota": 2}), queue("b")
    running = [pod(name, gpu=2, on=name, queue="b", runtime="90m") for name in ("fast", "slow")]
    result = plan(setup, running, gang("big", 2, gpu=4, queue="b", age=30), gang("g", 4, gpu=1, queue="a"))
    assert counts(result) == {"fast": 2, "slow": 2}


def test_a_queue_keeps_its_quota_of_one_model_while_it_borrows_another():
    teams = team("a", H100={"quota": 2}), team("b", {"deserved": {GPU: 2}}, H100={"quota": 2}), queue("c")
    running = (
        lent("own", 2, "fast", "b", ran=1),
        lent("y", 4, "slow", "b"),
        lent("x", 2, "fast", "c", ran=600),
    )
    result = plan(NODES, teams, running, pod("p", gpu=2, queue="a", **ON_H100))
    assert set(result.evicted) == {"x-0", "x-1"}


def test_a_quota_of_any_gpus_does_not_take_an_owners_model():
    teams = queue("a", deserved={GPU: 4}), team("b", H100={"quota": 4})
    running = lent("own", 4, "fast", "b", ran=1), lent("y", 4, "slow", "b", ran=600)
    assert plan(NODES, teams, running, pod("p", gpu=1, queue="a")).placed == {"p": "slow"}
    result = plan(NODES, teams, running, pod("p", gpu=1, queue="a", **ON_H100))
    assert (result.evicted, result.warnings) == ({}, "")


@pytest.mark.parametrize("parent", [queue("org", deserved={"cpu": 50}), team("org", L4={"quota": 1})])
def test_a_parent_has_its_childrens_quota_of_a_model_that_it_does_not_name(parent):
    tree = parent, team("a", {"parent": "org"}, H100={"quota": 4}), queue("b")
    result = plan(NODES, tree, lent("x", 4, "fast", "b"), pod("p", gpu=4, queue="a", **ON_H100))
    assert len(result.evicted) == 4


def test_a_job_preempts_under_the_limit_of_a_model():
    full = pod("other", gpu=4, on="slow")
    setup = NODES, node("idle", gpu=4, labels=of("H100")), team("t", H100={"limit": 2}), full
    result = plan(setup, lent("x", 2, "fast", "t"), pod("p", gpu=1, queue="t", priority=5))
    assert list(result.evicted.values()) == ["Preempted"] and "p" in result.placed


def test_a_gang_preempts_under_the_limits_of_two_models():
    setup = NODES, team("t", H100={"limit": 2}, L4={"limit": 2}), lent("x", 2, "fast", "t")
    result = plan(setup, lent("y", 2, "slow", "t"), gang("g", 4, gpu=1, queue="t", priority=5))
    assert (counts(result), len(result.evicted)) == ({"fast": 2, "slow": 2}, 4)


@pytest.mark.parametrize("selector", [{}, ON_H100])
def test_room_under_a_models_limit_is_held_for_a_large_job(selector):
    setup = NODES, team("t", H100={"limit": 3}, L4={"limit": 1})
    running = pod("x", gpu=1, on="fast", queue="t", runtime="90m"), pod("y", gpu=3, on="slow")
    small = pods("small", 2, gpu=1, queue="t", age=1)
    result = plan(setup, running, pod("big", gpu=3, queue="t", age=30, **selector), small)
    assert result.placed == {"small-0": "slow"}
    assert result.waiting == {"big": "QueueLimit", "small-1": "Reserved"}
    assert result.by_name("pending")["big"]["estimatedStart"] == minutes(60)
    assert "big" in message(result, "small-1")


def test_a_job_that_waits_for_one_model_starts_on_another():
    blocker = pod("y", gpu=4, on="slow", queue="t")
    setup = (
        NODES,
        team("t", H100={"limit": 3}, L4={"limit": 4}),
        pod("x", gpu=1, on="fast", queue="t"),
        blocker,
    )
    timeline = Timeline(setup, pod("big", gpu=3, queue="t", age=30))
    assert timeline.first.placed == {}
    assert timeline.remove(blocker).placed == {"big": "slow"}


def test_a_job_holds_nodes_of_a_model_that_its_queue_may_use():
    running = pod("x", gpu=2, on="slow", runtime="90m")
    waiting = pod("big", gpu=4, queue="t", age=30), pod("small", gpu=1, queue="t")
    result = plan(NODES, team("t", H100={"limit": 0}), running, waiting)
    assert result.placed == {} and result.by_name("pending")["big"]["estimatedStart"] == minutes(60)


def test_a_job_that_a_limit_keeps_off_one_model_has_an_estimate_on_another():
    running = pod("x", gpu=2, on="slow", runtime="90m")
    result = plan(NODES, team("t", H100={"limit": 1}), running, pod("p", gpu=4, queue="t"))
    assert (result.waiting, result.by_name("pending")["p"]["estimatedStart"]) == (
        {"p": "QueueLimit"},
        minutes(60),
    )


def test_a_job_within_its_quota_of_a_model_passes_another_queues_hold():
    running = pod("x", gpu=2, on="fast", queue="b", runtime="90m"), pod("y", gpu=4, on="slow", queue="a")
    waiting = pod("big", gpu=4, queue="b", age=30, **ON_H100), pod("p", gpu=2, queue="a")
    assert plan(NODES, team("a", H100={"quota": 2}), queue("b"), running, waiting).placed == {"p": "fast"}


def test_charges_follow_a_new_annotation_and_a_relabelled_node():
    timeline = Timeline(FAST, queue("t"), pod("x", gpu=2, on="fast", queue="t"))
    timeline.put(team("t", H100={"limit": 2}))
    assert timeline.put(pod("p", gpu=1, queue="t")).placed == {}
    assert timeline.put(node("fast", gpu=4, labels=of("H200"))).placed == {"p": "fast"}
    timeline.put(FAST)
    assert timeline.put(pod("q", gpu=1, queue="t")).placed == {}
    assert timeline.put(SLOW).placed == {"q": "slow"}


def test_a_limit_holds_before_any_node_has_the_model():
    result = plan(SLOW, team("t", H100={"limit": 1}), pod("p", gpu=2, queue="t", **ON_H100))
    assert result.waiting == {"p": "QueueLimit"}


def test_why_names_the_limit_to_raise():
    result = plan(NODES, team("t", H100={"limit": 1}), pod("x", gpu=4, on="slow"), pod("p", gpu=2, queue="t"))
    answer = result.planner.engine.explain("default/p")
    assert f"it would start now if the limit of queue t were 2 {H100}" in answer.remedies
    assert any(f"queue t uses 0 {H100}" in fact for fact in answer.standing)


def test_a_model_that_cannot_be_taken_back_raises_a_warning():
    running = pod("x", gpu=4, on="fast", queue="b"), pod("y", gpu=4, on="slow", queue="b")
    result = plan(NODES, team("a", H100={"quota": 2}), queue("b"), running, pod("p", gpu=1, queue="a"))
    assert "queue a cannot take back" in result.warnings


def test_the_table_has_a_row_for_a_model_and_the_written_status_has_none():
    result = plan(NODES, team("t", H100={"quota": 2, "limit": 3}), pod("p", gpu=1, queue="t"))
    (status,) = result.planner.engine.queues()
    assert ["gpu:H100", "1", "1", "1", "2", "3"] in [
        row.split() for row in queue_table([status]).splitlines()
    ]
    assert status.queue.dialect is Dialect.VOLCANO and H100 not in queue_patch({}, status)["allocated"]


def test_what_no_node_offers_raises_a_warning():
    result = plan(
        NODES, team("a", h100={"quota": 1}), queue("b", capability={"example.com/fpga": 4, "cpu": 4})
    )
    assert result.warnings.splitlines() == [
        "Queue/a: no node has GPUs whose nvidia.com/gpu.product is h100; the nodes have H100, L4",
        "Queue/b: it has a limit on example.com/fpga, which no node offers",
    ]
    assert plan(node("amd", other={"amd.com/gpu": 4}), kai_queue("k", limit=2)).warnings == ""


@pytest.mark.parametrize(
    ("text", "warning", "placed"),
    [
        ("H100: {quota: 1, limit: 2}", "", 2),
        ("H100:\n  limit: '1'\nL4: {limit: -1}", "", 1),
        ("H100: {limit: 1, qouta: 1}", "'qouta': it is neither quota nor limit", 1),
        ("H100: {limit: 1}\nL4: 4", "'L4': it needs a quota or a limit", 1),
        ("H100: {limit: 1}\nNVIDIA L4: {limit: 1}", "no node can have that value", 1),
        ("H100: {limit: -2}", "is negative", 4),
        ("H100: {limit: [1]}", "is not a number of GPUs", 4),
        ("H100: {limit: 1}\nH100: {limit: 2}", "line 2", 4),
        ("H100: {limit", "moorage.dev/gpu-models: line", 4),
        ("H100=8", "it must map each model", 4),
    ],
)
def test_a_bad_part_of_the_annotation_raises_a_warning(text, warning, placed):
    stated = queue("t", annotations={"moorage.dev/gpu-models": text})
    result = plan(NODES, stated, pods("p", 4, gpu=1, queue="t", **ON_H100))
    assert warning in result.warnings and bool(result.warnings) == bool(warning)
    assert len(result.placed) == placed
