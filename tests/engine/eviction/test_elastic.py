"""Which pods a gang can lose: never its leader, and no part of a sub-gang's minimum."""

import pytest

from tests.support.catalogs import owned_by
from tests.support.manifests import GPU, group, node, obj, plan, planner, pod, pods, queue, template

LOW = {"group": "g", "on": "a", "preemptible": True}
PARTS = {"name": "s", "subGroupSize": 2, "minSubGroups": 1, "matchLabelKeys": ["part"]}


def owned(made, owner):
    for each in made:
        each["metadata"] |= owned_by(owner)
    return made


def led(labels=None, **options):
    """A leader of 4 CPUs that started last, and two pods of 2 CPUs that it owns unless it has labels."""
    leader = pod("leader", cpu=4, ran=1, labels=labels, **LOW | options)
    others = pods("x", 2, cpu=2, **LOW | options)
    return group("g", 1), leader, others if labels else owned(others, leader)


@pytest.mark.parametrize(
    "labels",
    [
        None,
        {"spark-role": "driver"},
        {"ray.io/node-type": "head"},
        {"leaderworkerset.sigs.k8s.io/worker-index": "0"},
        {"training.kubeflow.org/job-role": "launcher"},
    ],
)
def test_a_leader_goes_last_and_only_with_its_gang(labels):
    def victims(cpu):
        return sorted(plan(node("a", cpu=8), led(labels), pod("p", cpu=cpu, priority=9)).evicted)

    assert (victims(4), victims(5)) == (["x-0", "x-1"], ["leader", "x-0", "x-1"])


def test_the_pods_of_a_plain_spark_submit_are_a_gang_as_old_as_its_driver():
    def spark(name, role, **options):
        return pod(name, cpu=2, labels={"spark-app-selector": "spark-1", "spark-role": role}, **options)

    running = {"on": "a", "preemptible": True}
    job = spark("driver", "driver", ran=1, **running), spark("exec", "executor", **running)
    assert list(plan(node("a", cpu=4), job, pod("p", cpu=2, priority=9)).evicted) == ["exec"]
    waiting = spark("driver", "driver", age=2), pod("older", cpu=2, age=3), pod("a-newer", cpu=2, age=1)
    assert [sorted(plan(node("a", cpu=cpu), waiting).placed) for cpu in (2, 6)] == [
        ["older"],
        ["driver", "older"],
    ]


def test_a_leader_stays_if_a_pod_of_its_gang_cannot_be_evicted():
    kept = pod("kept", cpu=1, group="g", on="a")
    result = plan(node("a", cpu=9), led(), kept, pod("p", cpu=5, priority=9))
    assert (result.evicted, list(result.waiting)) == ({}, ["p"])


def test_several_plans_together_leave_no_gang_without_its_leader():
    result = plan(node("a", cpu=8), led(), pod("p", cpu=2, priority=9), pod("q", cpu=3, priority=8))
    assert (sorted(result.placed), len(result.evicted)) == (["p", "q"], 3)


def test_the_minimum_starts_with_the_leader_however_small():
    head = {"labels": {"ray.io/node-type": "head"}, "group": "g"}
    workers = group("g", 2), pods("w", 2, cpu=2, group="g")
    assert plan(node("a", cpu=4), workers, pod("head", cpu=1, **head)).placed.keys() == {"head", "w-0"}
    assert plan(node("a", cpu=4), workers, pod("head", gpu=1, **head)).placed == {}


def test_a_gang_that_lost_its_leader_gets_a_new_one_before_any_elastic_pod():
    head = {"labels": {"ray.io/node-type": "head"}, "cpu": 1, "group": "g"}
    workers = node("a", cpu=4), group("g", 1), pod("w-0", cpu=2, **LOW), pod("w-1", cpu=2, group="g")
    assert list(plan(workers, pod("head", **head)).placed) == ["head"]
    assert planner(workers, pod("head", on="a", terminating=True, **head)).engine.is_below_minimum(
        "default/w-0"
    )
    assert not planner(workers, pod("head", on="a", **head)).engine.is_below_minimum("default/w-0")


@pytest.mark.parametrize(("least", "gpus", "lost"), [(0, 3, 3), (1, 2, 2), (2, 2, 4)])
def test_an_autoscaled_ray_cluster_loses_workers_down_to_its_minimum(least, gpus, lost):
    workers = [{"groupName": "w", "replicas": 3, "minReplicas": least, "template": template(gpu=1)}]
    ray = obj(
        "ray.io/v1", "RayCluster", "r", spec={"enableInTreeAutoscaling": True, "workerGroupSpecs": workers}
    )
    head = pod("head", cpu=1, on="a", preemptible=True, labels={"ray.io/node-type": "head"})
    running = owned([head, *pods("w", 3, gpu=1, on="a", preemptible=True, labels={"ray.io/group": "w"})], ray)
    evicted = plan(node("a", gpu=3), ray, running, pod("p", gpu=gpus, priority=9)).evicted
    assert (len(evicted), "head" in evicted) == (lost, lost == 4)


@pytest.mark.parametrize("label", ["ray.io/worker-group-replica-name", "replicaIndex"])
@pytest.mark.parametrize("pod_group", [None, "g"])
@pytest.mark.parametrize(("gpus", "lost"), [(1, "zz"), (2, "zz"), (3, "yyzz"), (5, "hxxyyzz")])
def test_a_ray_replica_loses_all_of_its_hosts_or_none(label, pod_group, gpus, lost):
    workers = [{"groupName": "w", "replicas": 3, "minReplicas": 1, "numOfHosts": 2}]
    ray = obj("ray.io/v1", "RayCluster", "r", spec={"workerGroupSpecs": workers})
    shared = LOW | {"group": pod_group}
    running = [pod("head", cpu=1, labels={"ray.io/node-type": "head"}, **shared)]
    for index, name in enumerate("xyz"):
        running += pods(name, 2, gpu=1, ran=30 - index, labels={"ray.io/group": "w", label: name}, **shared)
    objects = node("a", gpu=6), ray, group("g", 3), owned(running, ray)
    evicted = plan(objects, pod("p", gpu=gpus, priority=9)).evicted
    assert "".join(sorted(name[0] for name in evicted)) == lost


def parts(sizes, **options):
    """Sub-gangs x, y and z of one-GPU pods, each started after the one before."""
    return [
        pods(name, size, gpu=1, ran=30 - index, labels={"part": name}, **LOW | options)
        for index, (name, size) in enumerate(zip("xyz", sizes, strict=False))
    ]


@pytest.mark.parametrize(
    ("sizes", "gpus", "lost"),
    [((2, 2), 1, "yy"), ((3, 2), 1, "x"), ((3, 2), 2, "yy"), ((2, 2, 2), 3, "yyzz"), ((2, 2), 3, "xxyy")],
)
def test_a_sub_gang_loses_its_elastic_pods_or_goes_whole(sizes, gpus, lost):
    gang = group("g", 2, subGroupPolicy=[PARTS]), parts(sizes)
    result = plan(node("a", gpu=sum(sizes)), gang, pod("p", gpu=gpus, priority=9))
    assert "".join(sorted(name[0] for name in result.evicted)) == lost


def test_a_sub_gang_goes_from_other_nodes_too_unless_one_of_its_pods_is_protected():
    def victims(preemptible):
        spread = [pod(f"y-{on}", gpu=1, labels={"part": "y"}, **LOW | {"on": on}) for on in "ab"]
        spread[1]["metadata"]["annotations"]["volcano.sh/preemptable"] = preemptible
        urgent = pod("p", gpu=1, priority=9, nodeSelector={"kubernetes.io/hostname": "a"})
        gang = group("g", 2, subGroupPolicy=[PARTS]), parts([2], on="b"), spread
        return sorted(plan(node("a", gpu=1), node("b", gpu=3), gang, urgent).evicted)

    assert (victims("true"), victims("false")) == (["y-a", "y-b"], [])


def test_a_parent_sub_gang_goes_with_a_child_that_it_needs():
    leaves = [{"name": parent + leaf, "parent": parent, "minMember": 1} for parent in "xy" for leaf in "12"]
    spec = {"minSubGroup": 1, "subGroups": [{"name": "x"}, {"name": "y"}, *leaves]}
    running = [
        pod(leaf["name"], gpu=1, labels={"kai.scheduler/subgroup-name": leaf["name"]}, **LOW)
        for leaf in leaves
    ]
    gang = obj("scheduling.run.ai/v2alpha2", "PodGroup", "g", spec=spec)
    evicted = plan(node("a", gpu=4), gang, running, pod("p", gpu=1, priority=9)).evicted
    assert sorted(evicted) in (["x1", "x2"], ["y1", "y2"])


def test_a_whole_sub_gang_is_reclaimed_though_one_of_its_pods_would_restore_the_share():
    queues = queue("owner", deserved={GPU: 1}), queue("guest", deserved={GPU: 3})
    gang = group("g", 2, queue="guest", subGroupPolicy=[PARTS]), parts((2, 2))
    result = plan(node("a", gpu=4), queues, gang, pod("p", gpu=1, queue="owner"))
    assert result.evicted == {"y-0": "Reclaimed", "y-1": "Reclaimed"}


@pytest.mark.parametrize(
    ("gang", "lost"),
    [(led(), ["x-1"]), ((group("g", 2, subGroupPolicy=[PARTS]), parts((2, 2))), ["y-0", "y-1"])],
)
def test_a_closed_zone_takes_what_a_gang_can_spare_first(gang, lost):
    night = node("a", gpu=4, labels={"volcano.sh/revocable-zone": "night"})
    assert sorted(plan(night, gang, settings={"revocableZones": {"night": "22:00-06:00"}}).evicted) == lost
