"""Holds, backfill and start estimates. `busy` has half of node a for another hour."""

import pytest

from tests.support.manifests import GPU, gang, group, minutes, node, nodes, plan, pod, queue
from tests.support.network import hard, hypernode

FULL, HELD = "InsufficientResources", "Reserved"
HALF_BUSY = [node("a", gpu=8), pod("busy", gpu=4, on="a", ran=60, runtime="2h")]
BIG = pod("big", gpu=8, age=30)
DAEMON = {"ownerReferences": [{"kind": "DaemonSet", "name": "d", "uid": "1", "controller": True}]}


def start_of(result, name):
    return result.by_name("pending")[name]["estimatedStart"]


def with_metadata(manifest, **fields):
    return manifest | {"metadata": manifest["metadata"] | fields}


@pytest.mark.parametrize(
    "small, placed",
    [
        ({"runtime": "59m"}, True),
        ({"runtime": "60m"}, True),
        ({"runtime": "61m"}, False),
        ({"activeDeadlineSeconds": 600}, True),
        ({}, False),
        ({"preemptible": True}, True),
        ({"preemptible": True, "annotations": {"volcano.sh/cooldown-time": "2h"}}, False),
        ({"preemptible": True, "annotations": {"volcano.sh/cooldown-time": "10m"}}, True),
        ({"priority": 5}, True),
        ({"age": 40}, True),
    ],
)
def test_which_pods_may_backfill_into_a_hold(small, placed):
    result = plan(HALF_BUSY, BIG, pod("small", gpu=2, **small))
    assert result.waiting.get("small") == (None if placed else HELD)


def test_gpu_shares_respect_a_hold_card_by_card():
    result = plan(HALF_BUSY, pod("big", gpu=7, age=30), [pod(f"s{i}", fraction="0.5") for i in range(3)])
    assert result.waiting == {"big": FULL, "s2": HELD}


def test_capacity_that_a_hold_does_not_need_stays_usable():
    result = plan(HALF_BUSY, pod("big", gpu=6, age=30), pod("p", gpu=2), pod("q", gpu=1), pod("r", cpu=1))
    assert result.waiting == {"big": FULL, "q": HELD}


def test_a_hold_with_no_known_start_awaits_only_as_many_pods_as_it_needs():
    running = [pod(f"x{i}", gpu=1, on="a") for i in range(4)]
    result = plan(node("a", gpu=8), running, pod("big", gpu=6, age=30), pod("p", gpu=1, runtime="1m"))
    assert result.waiting == {"big": FULL, "p": HELD}
    assert start_of(result, "big") is None


@pytest.mark.parametrize(
    "blocker",
    [
        [with_metadata(pod("busy", gpu=4, on="a"), **DAEMON)],
        [pod("busy", gpu=4, on="a"), queue("default", capability={GPU: 7})],
        [pod("busy", gpu=4, on="a"), queue("other", guarantee={"resource": {GPU: 1}})],
    ],
    ids=["never ends", "limit", "guarantee"],
)
def test_no_hold_for_a_job_that_could_not_use_it(blocker):
    assert plan(node("a", gpu=8), blocker, BIG, pod("p", gpu=1)).placed == {"p": "a"}


@pytest.mark.parametrize("settings", [{"holds": False}, {"holdAfter": "1h"}])
def test_settings_disable_or_delay_holds(settings):
    assert plan(HALF_BUSY, BIG, pod("p", gpu=1), settings=settings).placed == {"p": "a"}


def test_strict_order_blocks_even_a_short_job():
    result = plan(
        HALF_BUSY, pod("big", gpu=8, age=1), pod("p", gpu=1, runtime="1m"), settings={"strictOrder": True}
    )
    assert result.waiting == {"big": FULL, "p": HELD}


@pytest.mark.parametrize("quota, waiting", [(0, {"big": FULL, "p": HELD}), (2, {"big": FULL})])
def test_a_hold_blocks_another_queue_only_above_that_queues_share(quota, waiting):
    queues = [queue("default", deserved={GPU: 8 - quota}), queue("a-team", deserved={GPU: quota})]
    objects = HALF_BUSY, queues, BIG, pod("p", gpu=2, queue="a-team")
    assert plan(objects, settings={"borrowing": "anyone"}).waiting == waiting


@pytest.mark.parametrize("max_held, placed", [(0.1, {"p": "b"}), (0.25, {})])
def test_younger_holds_idle_at_most_max_held(max_held, placed):
    result = plan(
        HALF_BUSY,
        BIG,
        node("b", gpu=8),
        queue("other"),
        pod("busy-too", gpu=4, on="b", queue="other", runtime="9h"),
        pod("big-too", gpu=8, age=20, queue="other"),
        pod("p", gpu=4, queue="other", nodeSelector={"kubernetes.io/hostname": "b"}),
        settings={"maxHeld": max_held},
    )
    assert result.placed == placed


@pytest.mark.parametrize(
    "options, evicted",
    [
        ({"age": 20, "ran": 20, "preemptible": True}, True),
        ({"age": 20, "ran": 20, "annotations": {"moorage.dev/promised-end": minutes(-1)}}, True),
        ({"age": 20, "ran": 20, "annotations": {"moorage.dev/promised-end": minutes(1)}}, False),
        ({"age": 28, "ran": 28, "preemptible": True}, False),
        ({"age": 40, "ran": 20, "preemptible": True}, False),
        ({"age": 20, "ran": 20, "preemptible": True, "priority": 5}, False),
    ],
)
def test_which_backfilled_pods_a_hold_evicts(options, evicted):
    result = plan(node("a", gpu=8), BIG, pod("filler", gpu=1, on="a", **options))
    assert (result.evicted, result.placed) == (
        ({"filler": "Reserved"}, {"big": "a"}) if evicted else ({}, {})
    )


def test_a_gang_holds_the_nodes_that_come_free_first():
    running = [
        pod(f"x{i}", gpu=4, on=f"n-{i}", ran=0, runtime=f"{hours}h") for i, hours in enumerate((3, 1, 2))
    ]
    result = plan(
        nodes("n", 3, gpu=8), running, gang("g", 2, gpu=8, age=30), pod("p", gpu=4), pod("q", gpu=4)
    )
    assert result.placed == {"p": "n-0"}
    assert start_of(result, "g-0") == start_of(result, "g-1") == minutes(120)


@pytest.mark.parametrize("tier", [1, 2], ids=["a rack", "a rack that is in no block"])
def test_a_hold_keeps_to_one_network_domain(tier):
    network = [
        hypernode("rack", 1, "n-0", "n-2"),
        hypernode("small", 1, "n-1"),
        hypernode("block", 2, "small"),
    ]
    running = [
        pod(f"x{i}", gpu=8, on=f"n-{i}", ran=0, runtime=f"{hours}h") for i, hours in enumerate((3, 1, 2))
    ]
    waiting = gang("g", 2, gpu=8, age=30, group_spec={"networkTopology": hard(tier)})
    result = plan(nodes("n", 3, gpu=8), network, running, waiting)
    assert start_of(result, "g-0") == minutes(180)


def test_estimates_go_down_the_queue_while_run_times_are_known():
    waiting = [
        pod(name, gpu=8, age=age, runtime=run)
        for name, age, run in [("p", 30, "1h"), ("q", 20, None), ("r", 10, "1h")]
    ]
    result = plan(HALF_BUSY, waiting)
    assert [start_of(result, name) for name in "pqr"] == [minutes(60), minutes(120), None]


def test_a_pod_past_its_stated_time_has_no_known_end():
    assert (
        start_of(plan(node("a", gpu=8), pod("busy", gpu=4, on="a", ran=60, runtime="59m"), BIG), "big")
        is None
    )


def test_never_fitting_is_distinguished_from_an_unknown_start():
    report = plan(node("a", gpu=8), pod("busy", gpu=4, on="a"), BIG, pod("huge", gpu=9)).planner.report()
    assert {each.task.name: each.pending_status.never_fits for each in report.pending} == {
        "big": False,
        "huge": True,
    }


def test_a_hold_blocks_the_extra_pods_of_an_older_gang():
    older = [group("g", 1, age=90), pod("g-0", gpu=4, on="a", group="g"), pod("g-1", gpu=1, group="g")]
    assert plan(node("a", gpu=8), older, BIG).waiting == {"big": FULL, "g-1": HELD}


def test_a_hold_does_not_block_a_younger_gang_that_runs_below_its_minimum():
    broken = [group("g", 2, age=20), pod("g-0", cpu=1, on="a", group="g"), pod("g-1", gpu=1, group="g")]
    assert plan(HALF_BUSY, BIG, broken).placed == {"g-1": "a"}


def test_a_gang_gets_a_hold_though_an_equivalent_gang_ahead_of_it_has_not_waited():
    fresh = [group("g", 1, age=60), pod("g-0", gpu=8, group="g")]
    assert plan(HALF_BUSY, fresh, gang("h", 1, gpu=8, age=50), pod("p", gpu=1)).waiting["p"] == HELD


@pytest.mark.parametrize("size, held", [(4, True), (5, False)])
def test_a_hold_must_fit_beside_guarantees_and_permanent_pods_together(size, held):
    result = plan(
        nodes("n", 2, gpu=8),
        queue("owed", guarantee={"resource": {GPU: 4}}),
        with_metadata(pod("daemon", gpu=4, on="n-0"), **DAEMON),
        pod("busy", gpu=5, on="n-1", ran=60, runtime="2h"),
        gang("g", size, gpu=2, age=30),
    )
    assert bool(result.planner.engine.held_from()) == held


@pytest.mark.parametrize("metadata, evicted", [({}, {"late": HELD}), ({"resourceVersion": "7"}, {})])
def test_a_stated_run_time_counts_as_a_promised_end_only_for_pods_from_manifests(metadata, evicted):
    late = with_metadata(pod("late", gpu=1, on="a", age=20, ran=20, runtime="10m"), **metadata)
    assert plan(node("a", gpu=8), BIG, late).evicted == evicted


def test_a_job_that_gains_nothing_by_evicting_is_not_estimated_to_start_now():
    owed = queue("owed", guarantee={"resource": {GPU: 2}})
    spot = pod("filler", gpu=4, on="a", queue="owed", preemptible=True, age=20, ran=20)
    result = plan(node("a", gpu=8), owed, spot, pod("own", gpu=4, on="a"), pod("p", gpu=4, age=30))
    assert result.waiting == {"p": FULL}
    assert start_of(result, "p") is None


def test_a_gang_past_its_promised_end_is_evicted_whole_though_only_part_is_in_the_hold():
    promise = {"moorage.dev/promised-end": minutes(-1)}
    backfilled = [
        group("g", 2, age=20),
        pod("g-0", gpu=1, on="a", group="g", age=20, ran=20, annotations=promise),
        pod("g-1", gpu=1, on="b", group="g", age=20, ran=20),
    ]
    result = plan(node("a", gpu=8), node("b", gpu=1), BIG, backfilled)
    assert (result.evicted, result.placed) == ({"g-0": HELD, "g-1": HELD}, {"big": "a"})


def test_a_pod_before_its_promised_end_is_not_evicted_for_a_late_pod_of_its_gang():
    def promised(name, on, end):
        promise = {"moorage.dev/promised-end": minutes(end)}
        return pod(name, gpu=1, on=on, group="g", age=20, ran=20, annotations=promise)

    backfilled = [group("g", 1, age=20), promised("g-0", "a", 60), promised("g-1", "b", -1)]
    result = plan(node("a", gpu=8), node("b", gpu=1), BIG, backfilled)
    assert (result.evicted, result.waiting) == ({}, {"big": FULL})


@pytest.mark.parametrize("sizes, evicted", [((6,), 1), ((3, 3), 0)])
def test_a_hold_above_its_share_evicts_only_pods_that_could_not_reclaim_the_capacity(sizes, evicted):
    backfilled = [
        pod(f"filler-{i}", gpu=size, on="a", queue="other", preemptible=True, age=20, ran=20)
        for i, size in enumerate(sizes)
    ]
    result = plan(node("a", gpu=8), queue("other"), backfilled, pod("big", gpu=8, age=30, preemptible=True))
    assert len(result.evicted) == evicted


def test_a_hold_leaves_an_idle_node_usable_if_enough_others_come_free_together():
    running = [pod(f"x{i}", gpu=8, on=f"n-{i}", ran=0, runtime="1h") for i in (1, 2)]
    result = plan(nodes("n", 3, gpu=8), running, gang("g", 2, gpu=8, age=30), pod("long", gpu=8))
    assert result.placed == {"long": "n-0"}
    assert start_of(result, "g-0") == minutes(60)


def test_a_pod_that_may_borrow_held_room_takes_other_room_first():
    other = [node("b", gpu=8), pod("lasting", gpu=1, on="b", ran=0, runtime="9h")]
    assert plan(HALF_BUSY, other, BIG, pod("spot", gpu=2, preemptible=True)).placed == {"spot": "b"}
