"""Spark drivers that have no SparkApplication leave room for an executor."""

import pytest

from tests.engine.placement.test_followers import Running
from tests.support.manifests import group, node, plan, pod, queue

REQUESTS = "moorage.dev/executor-requests"
LIMITED = node("a", cpu=100), queue("default", capability={"cpu": 10})
SMALL = node("a", cpu=10)


def spark(app, role="driver", stated=None, **options):
    labels = {"spark-app-selector": app, "spark-role": role}
    annotations = {} if stated is None else {REQUESTS: stated}
    return pod(f"{app}-{role}", labels=labels, annotations=annotations, **{"cpu": 1} | options)


@pytest.mark.parametrize("cluster", [LIMITED, SMALL])
@pytest.mark.parametrize("has_group", [False, True])
@pytest.mark.parametrize(("stated", "started"), [(None, 5), ("cpu=4", 2), (" cpu = 9 ", 1), ("none", 10)])
def test_a_driver_starts_only_with_room_for_one_executor(cluster, has_group, stated, started):
    drivers = [spark(app, stated=stated, group=app if has_group else None) for app in "abcdefghijkl"]
    result = plan(cluster, [group(app, 1) for app in "abcdefghijkl"] if has_group else [], drivers)
    assert (len(result.placed), result.warnings) == (started, "")


@pytest.mark.parametrize("stated", ["4", "cpus=4", "cpu=-1", "cpu=4,memory=8GB", "nvidia.com/gpu=0.5"])
def test_malformed_requests_raise_a_warning_and_the_size_is_assumed(stated):
    result = plan(SMALL, spark("a", cpu=3, stated=stated), spark("b", cpu=3))
    assert list(result.placed) == ["a-driver"] and f"Pod/a-driver: {REQUESTS}" in result.warnings


def test_a_large_driver_is_no_sign_of_large_executors():
    assert [len(plan(node("a", cpu=cpu), spark("a", cpu=16)).placed) for cpu in (19, 20)] == [0, 1]


def test_a_waiting_driver_is_told_of_the_assumption():
    (waiting,) = plan(node("a", cpu=1), spark("a")).by_name("pending").values()
    assert "one Spark executor, whose size is assumed" in waiting["message"]


def test_an_executor_is_expected_on_the_drivers_nodes_unless_it_needs_devices():
    nodes = node("cpu", cpu=1, labels={"pool": "cpu"}), node("gpu", gpu=1)
    pinned = {"nodeSelector": {"pool": "cpu"}}
    assert not plan(nodes, spark("a", **pinned)).placed
    drivers = [spark(app, stated="nvidia.com/gpu=1", cpu="100m", **pinned) for app in "ab"]
    assert plan(nodes, drivers).placed == {"a-driver": "cpu"}


def test_drivers_with_minimum_resources_leave_room_on_nodes_too():
    jobs = [(group(app, 1, minResources={"cpu": 5}), spark(app, group=app)) for app in "abcdefghijkl"]
    assert len(plan(SMALL, jobs).placed) == 5


def test_smaller_minimum_resources_replace_the_assumption():
    stated = group("g", 1, minResources={"cpu": 5})
    assert plan(node("a", cpu=5), stated, spark("a", cpu=4, group="g")).placed == {"a-driver": "a"}


@pytest.mark.parametrize("cluster", [LIMITED, SMALL])
@pytest.mark.parametrize("executor_cpu", [1, 2, 4, 5])
def test_every_job_of_a_burst_gets_an_executor_even_one_larger_than_assumed(cluster, executor_cpu):
    left = list("abcdefghijkl")
    run = Running(cluster, [spark(app, age=100 - index) for index, app in enumerate(left)])

    def runs(name):
        while run.started:
            run.bind()
        return name in run.pods and "nodeName" in run.pods[name]["spec"]

    while left:
        while app := next((x for x in left if runs(f"{x}-driver") and f"{x}-executor" not in run.pods), None):
            run.put(spark(app, "executor", cpu=executor_cpu))
        working = [app for app in left if runs(f"{app}-executor")]
        assert working, f"deadlock with {left} left"
        run.delete(f"{working[0]}-driver", f"{working[0]}-executor")
        left.remove(working[0])
