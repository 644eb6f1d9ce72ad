"""Which pods a plan moves, and where to."""

import pytest

from moorage.model.gpus import GPU
from moorage.model.moves import Move
from moorage.objects.moves import moves_manifest
from moorage.objects.scalars import parse_time
from moorage.offline.answers import planned_answer
from moorage.offline.inventory import Inventory
from moorage.offline.targets import TargetName, find_target
from tests.support import usage
from tests.support.claims import CLASSES, allocated, ask, claim_template, host, running, using
from tests.support.gpu_models import of
from tests.support.manifests import gang, group, minutes, node, nodes, obj, plan, planner, pod, queue
from tests.support.moves import MOVES, TWO, movable, moves_of, owned
from tests.support.numa import cpus, zones

OLD, BIG = movable("old", "a", gpu=4, ran=240), pod("big", gpu=8, age=2)
NEW = movable("new", "b", gpu=4)
ONE_PER_NODE = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
        ]
    }
}
PINNED = pod("pinned", on="a", gpu=4, labels={"app": "x"})


def record(*moves):
    made = [
        Move(f"default/{name}", name, owner, job, "a", parse_time(minutes(-age)))
        for name, owner, job, age in moves
    ]
    return moves_manifest("moorage/moorage-moves", made)


def test_the_pod_that_loses_least_moves_and_its_room_is_kept():
    result = plan(TWO, OLD, NEW, BIG, pod("late", gpu=4, age=1), settings=MOVES)
    assert (moves_of(result), result.placed) == ({"new": "a"}, {"big": "b"})
    assert result.by_name("evictions")["new"]["for"] == "default/big"
    assert result.waiting == {"late": "Reserved"}


@pytest.mark.parametrize(
    "others",
    [
        [pod("new", on="b", gpu=4, preemptible=True)],
        [owned(pod("new", on="b", gpu=4))],
        [movable("new", "b", gpu=4, kind="DaemonSet")],
        [movable("new", "b", gpu=4, kind="Workflow")],
        [movable("new", "b", gpu=4, priority=1)],
        [movable("new", "b", gpu=4, nodeSelector={"kubernetes.io/hostname": "b"})],
        [movable("new", "b", gpu=4, affinity=ONE_PER_NODE)],
        [movable("new", "b", gpu=4, annotations={"volcano.sh/cooldown-time": "1h"})],
        [movable("new", "b", gpu=4, queue="q"), queue("q", capability={GPU: 2}, reclaimable=False)],
        [
            movable("new", "b", gpu=4, labels={"app": "y"}),
            obj("policy/v1", "PodDisruptionBudget", "y", spec={"selector": {"matchLabels": {"app": "y"}}},
                status={"disruptionsAllowed": 0}),
        ],
    ],
    ids=["bare", "opt-in", "daemon", "argo", "priority", "selector", "affinity", "cool", "limit", "pdb"],
)  # fmt: skip
def test_a_pod_stays_if_a_rule_keeps_it(others):
    result = plan(TWO, PINNED, others, BIG, settings=MOVES)
    assert (result.evicted, result.placed) == ({}, {})


@pytest.mark.parametrize(
    "job",
    [
        [pod("big", gpu=8, preemptionPolicy="Never")],
        [pod("big", gpu=8, queue="q"), queue("q", capability={GPU: 4})],
    ],
)
def test_a_job_that_may_not_evict_or_start_moves_nobody(job):
    assert plan(TWO, OLD, NEW, job, settings=MOVES).evicted == {}


def test_dearer_pods_move_when_the_cheapest_do_not_all_fit():
    cheap = [movable(f"b-{index}", "b", gpu=3, ran=1) for index in range(2)]
    dear = [movable(f"c-{index}", "c", gpu=2) for index in range(2)]
    result = plan(TWO, node("c", gpu=8), pod("x", on="a", gpu=6), cheap, dear, BIG, settings=MOVES)
    assert (sorted(moves_of(result).values()), result.placed) == (["a", "b"], {"big": "c"})


def test_the_budget_prefers_one_dear_pod_to_two_cheap_ones():
    cheap = [movable(f"b-{index}", "b", gpu=2, ran=1) for index in range(2)]
    assert set(moves_of(plan(TWO, OLD, cheap, BIG, settings=MOVES))) == {"b-0", "b-1"}
    assert moves_of(plan(TWO, OLD, cheap, BIG, settings={"maxMovesPerHour": 1})) == {"old": "b"}


def test_the_budget_is_for_all_jobs_together():
    halves = [movable(f"p-{index}", f"n-{index}", gpu=4) for index in range(4)]
    objects = nodes("n", 4, gpu=8), halves, BIG, pod("second", gpu=8)
    assert len(plan(objects, settings=MOVES).placed) == 2
    assert list(plan(objects, settings={"maxMovesPerHour": 1}).placed) == ["big"]


def test_a_large_gang_keeps_to_the_budget_by_moving_few_pods():
    many = [movable(f"s-{n}-{i}", f"n-{n}", gpu=1, ran=1) for n in range(20) for i in range(4)]
    few = [movable(f"l-{n}", f"n-{n}", gpu=4) for n in range(20, 40)]
    result = plan(nodes("n", 40, gpu=8), many, few, gang("train", 10, gpu=8), settings=MOVES)
    assert (len(result.placed), len(moves_of(result))) == (10, 10)


def test_a_gang_moves_whole_and_an_elastic_pod_alone():
    def members(minimum):
        return (
            group("g", minimum),
            movable("g-0", "b", gpu=4, group="g"),
            movable("g-1", "c", gpu=5, group="g"),
        )

    objects = TWO, node("c", gpu=5), PINNED, BIG
    assert moves_of(plan(objects, members(2), settings=MOVES)) == {"g-0": "a", "g-1": "c"}
    assert moves_of(plan(objects, members(1), settings=MOVES)) == {"g-0": "a"}


def test_a_gang_keeps_its_network_limit():
    def racked(*racks):
        made = [node(name, gpu=8, labels={"rack": rack}) for name, rack in zip("abc", racks, strict=True)]
        levels = obj("kai.scheduler/v1alpha1", "Topology", "t", spec={"levels": [{"nodeLabel": "rack"}]})
        spec = {"minMember": 1, "topologyConstraint": {"topology": "t", "requiredTopologyLevel": "rack"}}
        marks = {"annotations": {"pod-group-name": "g"}}
        members = movable("g-0", "b", gpu=4, **marks), movable("g-1", "c", gpu=8, **marks)
        return made, levels, obj("scheduling.run.ai/v2alpha2", "PodGroup", "g", spec=spec), members

    assert moves_of(plan(racked("1", "1", "1"), PINNED, BIG, settings=MOVES)) == {"g-0": "a"}
    assert moves_of(plan(racked("2", "1", "1"), PINNED, BIG, settings=MOVES)) == {}


def test_a_job_moves_another_queues_pod_before_it_preempts():
    objects = TWO, node("c", gpu=8), queue("q"), pod("z", on="c", gpu=8, preemptible=True, ran=1), PINNED
    result = plan(
        objects, movable("new", "b", gpu=4, queue="q"), pod("big", gpu=8, priority=9), settings=MOVES
    )
    assert moves_of(result) == {"new": "a"}


def test_a_pod_that_only_has_to_wait_for_a_terminating_one_moves_nobody():
    leaving = pod("leaving", on="c", gpu=8, terminating=True)
    result = plan(TWO, node("c", gpu=8), OLD, NEW, leaving, BIG, settings=MOVES)
    assert (result.evicted, result.placed) == ({}, {"big": "c"})


def test_no_pod_moves_into_the_room_of_a_terminating_one():
    leaving = pod("leaving", on="a", gpu=4, terminating=True)
    ready = planner(TWO, PINNED, leaving, NEW, BIG, settings=MOVES)
    assert ready.engine.step([], ready.now) == []


def test_a_pod_that_the_plan_has_placed_in_the_way_is_placed_elsewhere_and_is_no_move():
    roomy = node("a", gpu=16), pod("fixed", on="a", gpu=9)
    objects = roomy, node("b", gpu=8), NEW, pod("small", gpu=1, age=9, preemptible=True), BIG
    assert plan(objects, settings={"policy": "best-fit"}).placed == {"small": "b"}
    result = plan(objects, settings={"policy": "best-fit", "maxMovesPerHour": 1})
    assert (moves_of(result), result.placed) == ({"new": "a"}, {"small": "a", "big": "b"})


def test_why_names_the_moves_that_the_plan_makes():
    ready = planner(TWO, OLD, NEW, BIG, settings=MOVES)
    target = find_target(Inventory.of([BIG], "test"), TargetName.parse("big", "default"))
    assert planned_answer(ready, target).facts == ("first it moves default/new to a",)


@pytest.mark.parametrize("is_own, moved", [(True, {"y": "a"}), (False, {})])
def test_a_pod_gets_new_devices_unless_it_names_a_claim_that_outlives_it(is_own, moved):
    y = movable("y", "b", **(using("one") if is_own else using(claims=["y"])))
    y["status"]["resourceClaimStatuses"] = [{"name": "one", "resourceClaimName": "y"}]
    templates = claim_template("one"), claim_template("two", ask(count=2))
    held = running("x", "a", "gpu-0"), y, allocated("y", "b", ["gpu-0"], ["y"])
    waiting = pod("big", age=2, **using("two")), pod("late", age=1, **using("one"))
    result = plan(CLASSES, host("a", 2), host("b", 2), templates, held, waiting, settings=MOVES)
    assert (moves_of(result), list(result.placed)) == (moved, ["big" if is_own else "late"])


@pytest.mark.parametrize("free, moved", [((4, 0), {"y": "a"}), ((2, 2), {})])
def test_a_pod_moves_only_where_the_kubelet_would_admit_it(free, moved):
    aligned = {"cpu": 4, "memory": "1Gi"}
    export = zones("a", "single-numa-node", *cpus(*free), size={"cpu": 4})
    objects = node("a", cpu=8), node("b", cpu=8), export, pod("x", on="a", **aligned)
    assert moves_of(plan(objects, movable("y", "b", **aligned), pod("big", cpu=8), settings=MOVES)) == moved


@pytest.mark.parametrize("limit, moved", [(4, {"new": "a"}), (0, {})])
def test_a_pod_moves_to_another_model_only_within_its_queues_limit(limit, moved):
    cards = [node(name, gpu=8, labels={"nvidia.com/gpu.product": name.upper()}) for name in "ab"]
    team = queue("q", annotations={"moorage.dev/gpu-models": f"A: {{limit: {limit}}}"})
    result = plan(cards, team, PINNED, movable("new", "b", gpu=4, queue="q"), BIG, settings=MOVES)
    assert moves_of(result) == moved


def test_no_pod_moves_to_a_node_that_is_emptied_for_maintenance():
    closed = node("a", gpu=8, annotations={"moorage.dev/maintenance": f"{minutes(-5)}/{minutes(60)}"})
    assert plan(closed, node("b", gpu=8), NEW, BIG, settings=MOVES).evicted == {}


def serviced(name, start):
    window = {"moorage.dev/maintenance": f"{minutes(start)}/{minutes(start + 60)}"}
    return node(name, gpu=8, annotations=window)


@pytest.mark.parametrize(
    ("start", "options", "moved"),
    [
        (2, {}, {}),
        (24 * 60, {}, {}),
        (24 * 60 + 1, {}, {"new": "a"}),
        (130, {"runtime": "2h"}, {"new": "a"}),
        (130, {"runtime": "2h", "terminationGracePeriodSeconds": 600}, {}),
    ],
)
def test_a_pod_moves_only_where_no_window_will_soon_end_it(start, options, moved):
    running = PINNED, movable("new", "b", gpu=4, **options)
    assert moves_of(plan(serviced("a", start), node("b", gpu=8), running, BIG, settings=MOVES)) == moved


@pytest.mark.parametrize(("own", "moved"), [(300, {"new": "a"}), (301, {})])
def test_a_pod_moves_to_a_window_that_is_no_sooner_than_its_own(own, moved):
    short = pod("big", gpu=8, runtime="1h")
    assert moves_of(plan(serviced("a", 300), serviced("b", own), PINNED, NEW, short, settings=MOVES)) == moved


def test_shares_move_together_to_free_a_card():
    halves = [movable(card, "a", fraction=0.5, labels={"runai-gpu-group": card}) for card in ("c1", "c2")]
    result = plan(node("a", gpu=2), halves, pod("p", gpu=1), settings=MOVES)
    assert (list(moves_of(result).values()), result.placed) == (["a"], {"p": "a"})


@pytest.mark.parametrize("age, moved", [(59, {}), (61, {"new": "a"})])
def test_a_recorded_move_counts_for_an_hour(age, moved):
    result = plan(TWO, OLD, NEW, BIG, record(("gone", "other", None, age)), settings={"maxMovesPerHour": 1})
    assert (moves_of(result), result.warnings) == (moved, "")


def test_a_gang_that_was_moved_stays():
    member = group("g", 1), movable("new", "b", gpu=4, group="g")
    result = plan(TWO, OLD, member, BIG, record(("gone", "other", "default/g", 30)), settings=MOVES)
    assert moves_of(result) == {"old": "b"}


@pytest.mark.parametrize(
    "data", [None, {}, {"moves.json": "{"}, {"moves.json": 1}, {"moves.json": '{"version": 2}'}]
)
def test_an_unusable_record_is_left_out_with_a_warning(data):
    result = plan(TWO, OLD, NEW, BIG, record() | {"data": data}, settings=MOVES)
    assert moves_of(result) == {"new": "a"}
    assert "ConfigMap/moorage-moves: its moves are left out" in result.warnings


def test_why_names_the_moves_that_the_setting_forbids():
    result = plan(TWO, OLD, NEW, BIG)
    assert result.planner.engine.explain("default/big").remedies[0] == (
        "it would start now with the setting maxMovesPerHour: 1, "
        "by moving 1 pod (default/new) to a, which loses 2.0 GPU-hours of work"
    )
    result.planner.engine.validate()


def test_volcanos_rescheduling_turns_moves_on_only_with_shuffle():
    def planned(actions, **own):
        tiers = [{"plugins": [{"name": "rescheduling", "arguments": {"interval": "5m"}}]}]
        return plan(TWO, OLD, NEW, BIG, settings={"actions": actions, "tiers": tiers, **own})

    assert moves_of(planned("allocate, shuffle")) == {"new": "a"}
    assert "rescheduling makes maxMovesPerHour 16" in planned("allocate, shuffle").warnings
    assert planned("allocate").evicted == planned("allocate, shuffle", maxMovesPerHour=0).evicted == {}


@pytest.mark.parametrize("age, moved", [(2, {}), (30, {}), (45, {"old": "b"})])
def test_with_past_usage_a_job_waits_in_proportion_to_what_its_moves_lose(age, moved):
    pods = movable("old", "a", gpu=4, ran=120), pod("fixed", on="b", gpu=4), pod("big", gpu=8, age=age)
    assert moves_of(plan(TWO, pods, usage.record(default=(1, 1)), settings=MOVES)) == moved


@pytest.mark.parametrize("runtime, moved", [("125m", {}), ("10h", {"old": "b"}), ("1h", {"old": "b"})])
def test_with_past_usage_a_pod_that_is_about_to_end_is_left_to_finish(runtime, moved):
    old = movable("old", "a", gpu=4, ran=120, runtime=runtime)
    pods = old, pod("fixed", on="b", gpu=4), pod("big", gpu=8, age=90)
    assert moves_of(plan(TWO, pods, usage.record(default=(1, 1)), settings=MOVES)) == moved


@pytest.mark.parametrize(
    "quotas, moved",
    [
        ("H100: {quota: 8}", {}),
        ("{H100: {quota: 8}, A100: {quota: 4}}", {"x": "a"}),
        ("H100: {quota: 2}", {"x": "a"}),
    ],
    ids=["to a borrowed model", "to its other quota", "already borrowing"],
)
def test_a_move_takes_no_pod_out_of_its_quota_by_model(quotas, moved):
    cluster = node("a", gpu=8, labels=of("A100")), node("b", gpu=8, labels=of("H100"))
    queues = [
        queue(name, annotations={"moorage.dev/gpu-models": text})
        for name, text in (("q", quotas), ("r", "A100: {quota: 4}"))
    ]
    running = pod("fixed", on="a", gpu=4, queue="r"), movable("x", "b", gpu=4, queue="q")
    assert moves_of(plan(cluster, queues, running, BIG, settings=MOVES)) == moved


def test_a_job_that_would_otherwise_preempt_moves_pods_at_once():
    pods = OLD, pod("fixed", on="b", gpu=4), pod("big", gpu=8, age=1, priority=5)
    assert moves_of(plan(TWO, pods, usage.record(default=(1, 1)), settings=MOVES)) == {"old": "b"}
