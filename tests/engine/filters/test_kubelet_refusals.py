"""A node whose kubelet keeps refusing pods is the last choice for pods like them."""

import pytest
from msgspec.structs import replace

from moorage.model.events import Gone
from moorage.model.tasks import Phase, Task
from moorage.objects.scalars import parse_time
from tests.engine.placement.test_followers import Running
from tests.support import gpus as model
from tests.support.manifests import NOW, gang, node, obj, plan, pod, pods

NODES = node("a", gpu=8), node("b", gpu=8)


def refused(count=3, reason="UnexpectedAdmissionError", ran=5, gpu=1):
    failed = pods("x", count, on="a", phase="Failed", ran=ran, cpu=1, gpu=gpu)
    return [each | {"status": each["status"] | {"reason": reason}} for each in failed]


PREFERS_A = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {
                "weight": 100,
                "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]},
            }
        ]
    }
}
CASES = {
    "several refusals": (refused(), {"gpu": 2}, "b", True),
    "even against a preference": (refused(), {"gpu": 1, "affinity": PREFERS_A}, "b", True),
    "a sharer is a GPU pod": (refused(), {"fraction": 0.5}, "b", True),
    "a pod with no GPU is not like them": (refused(), {"cpu": 1}, "a", True),
    "plain pods speak for all": (refused(reason="OutOfcpu", gpu=None), {"gpu": 1}, "b", True),
    "too few": (refused(2), {"gpu": 1}, "a", False),
    "long ago": (refused(ran=31), {"gpu": 1}, "a", False),
    "their own failures": (refused(reason=""), {"gpu": 1}, "a", False),
    "their own deadline": (refused(reason="DeadlineExceeded"), {"gpu": 1}, "a", False),
}


@pytest.mark.parametrize("case", CASES)
def test_which_refusals_count_and_for_which_pods(case):
    failed, asks, expected, warns = CASES[case]
    result = plan(NODES, failed, pod("p", **asks))
    assert result.placed == {"p": expected}
    assert ("Node/a: its kubelet has refused several pods" in result.warnings) == warns


def test_the_node_is_still_used_where_nothing_else_fits():
    assert plan(NODES, refused(), pods("p", 2, gpu=8)).placed == {"p-0": "b", "p-1": "a"}
    assert plan(NODES, refused(), gang("g", 2, gpu=8)).placed == {"g-0": "b", "g-1": "a"}


def test_a_gang_passes_over_the_nodes_domain():
    def rack(name):
        member = {"type": "Node", "selector": {"exactMatch": {"name": name}}}
        return obj("topology.volcano.sh/v1alpha1", "HyperNode", name, spec={"tier": 1, "members": [member]})

    limited = gang("g", 2, gpu=4, group_spec={"networkTopology": {"highestTierAllowed": 1}})
    assert plan(NODES, rack("a"), rack("b"), refused(), limited).placed == {"g-0": "b", "g-1": "b"}


def test_victims_are_sought_on_other_nodes_first():
    running = [pod(f"on-{on}", on=on, ran=ran, gpu=8, preemptible=True) for on, ran in (("a", 1), ("b", 60))]
    assert list(plan(NODES, refused(), running, pod("p", gpu=8, priority=1)).evicted) == ["on-b"]


def test_refusals_outlive_their_pods_for_half_an_hour():
    cluster = model.GpuCluster(model.node("a", 8), model.node("b", 8))
    for task in model.pods(3, 1, on="a"):
        failed = replace(task, phase=Phase.FAILED, kubelet_refusal="UnexpectedAdmissionError")
        assert not cluster.warnings
        cluster.send(task).send(failed).send(replace(failed, deleted=0.0)).send(Gone(Task, task.key))
    assert cluster.send(model.pod("p", 8)).nodes == {"p": "b"}
    assert list(cluster.warnings) == ["Node/a"]
    (start,) = cluster.engine.step([Gone(Task, "ml/p"), model.pod("q", 8)], 1800.0)
    assert (start.placements[0].node, cluster.warnings) == ("a", {})


def test_a_hold_leaves_the_node_and_stays_off_it_however_soon_it_is_free():
    def busy(on, minutes):
        return pod(f"on-{on}", on=on, gpu=4, ran=0, activeDeadlineSeconds=60 * minutes)

    def held():
        (hold,) = run.engine._manager.holds.by_job.values()
        return [run.engine.cluster.node_table.names[row] for row in hold.allocations]

    run = Running(NODES)
    run.now = parse_time(NOW)
    run.put(busy("a", 10), busy("b", 20), pod("big", gpu=8, age=10))
    assert held() == ["a"]
    run.put(refused())
    assert held() == ["b"]
    run.put(node("a", gpu=8, labels={"changed": "yes"}))
    assert held() == ["b"]
    run.put(node("b", gpu=4))
    assert held() == ["a"]
