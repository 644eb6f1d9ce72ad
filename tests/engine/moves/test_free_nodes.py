"""`plan --free-nodes`."""

from tests.support.manifests import group, node, nodes, obj, plan, pod
from tests.support.moves import TWO, movable, moves_of, owned

HALVES = movable("old", "a", gpu=4, ran=240), movable("new", "b", gpu=4)


def freed(result):
    return [row["node"] for row in result.document["freedNodes"]]


def test_the_node_that_loses_least_is_emptied_and_stays_empty():
    daemon = owned(pod("agent", on="b", cpu=1), kind="DaemonSet")
    result = plan(TWO, HALVES, daemon, pod("late", gpu=1), free_nodes=1)
    assert result.document["freedNodes"] == [{"node": "b", "pods": 1, "lostGpuHours": 2.0}]
    assert (moves_of(result), result.placed, result.warnings) == ({"new": "a"}, {}, "")


def test_an_empty_node_counts_and_takes_no_moved_pod():
    result = plan(TWO, node("c", gpu=8), node("cpus"), HALVES, free_nodes=2)
    assert (freed(result), moves_of(result)) == (["c", "b"], {"new": "a"})


def test_the_cheapest_node_is_passed_over_if_it_spoils_the_set():
    sizes = [pod("fixed", on="n-0", gpu=4), movable("wide", "n-1", gpu=4, ran=1)]
    narrow = [movable(f"p-{index}", f"n-{index}", gpu=3, cpu=1) for index in (2, 3)]
    cluster = node("n-0", gpu=10), node("n-1", gpu=4), node("n-2", gpu=3), node("n-3", gpu=3)
    assert freed(plan(cluster, sizes, narrow, free_nodes=2)) == ["n-2", "n-3"]


def test_a_gang_goes_whole():
    members = group("g", 2), movable("g-0", "b", gpu=4, group="g"), movable("g-1", "c", gpu=8, group="g")
    result = plan(TWO, node("c", gpu=8), pod("fixed", on="a", gpu=4), members, free_nodes=1)
    assert (freed(result), moves_of(result)) == (["b"], {"g-0": "a", "g-1": "c"})


def test_a_budget_counts_for_all_the_nodes_together():
    spec = {"selector": {"matchLabels": {"app": "x"}}}
    budget = obj("policy/v1", "PodDisruptionBudget", "x", spec=spec, status={"disruptionsAllowed": 1})
    ones = [movable(f"p-{index}", f"n-{index}", gpu=1, labels={"app": "x"}) for index in range(4)]
    assert len(freed(plan(nodes("n", 4, gpu=8), ones, budget, free_nodes=3))) == 1


def test_a_warning_says_what_keeps_the_other_nodes():
    stuck = pod("fixed", on="n-0", gpu=7), pod("bare", on="n-1", gpu=7, preemptible=True)
    result = plan(
        nodes("n", 4, gpu=8), stuck, movable("x", "n-2", gpu=8), movable("y", "n-3", gpu=1), free_nodes=3
    )
    assert freed(result) == ["n-3"]
    assert result.warnings == (
        "--free-nodes: only 1 of 3 GPU nodes can be emptied at once; "
        "1 node: its pods do not fit elsewhere; 1 node: no controller would replace one of its pods; "
        "1 node: the running pods are not preemptible"
    )
