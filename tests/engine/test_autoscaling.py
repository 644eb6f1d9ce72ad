"""Which waiting pods autoscalers get to see, and which nodes they must leave."""

import pytest

from moorage.engine.status import publisher
from moorage.model.events import Gone
from moorage.model.statuses import PendingPod
from moorage.model.tasks import Task
from tests.support.manifests import (
    GPU,
    VOLCANO,
    gang,
    minutes,
    node,
    obj,
    plan,
    planner,
    pod,
    pods,
    queue,
    template,
)

LIMITED = queue("q", capability={GPU: 4})


def asking(*objects):
    report = plan(node("n"), objects).planner.engine.report()
    return {each.task.name for each in report.pending if each.pending_status.more_nodes_help}


@pytest.mark.parametrize(
    "objects, expected",
    [
        (pods("p", 5, gpu=2, queue="q"), {"p-0", "p-1"}),
        (pods("p", 3, gpu=2), {"p-0", "p-1", "p-2"}),
        ([pod("old", gpu=3, queue="q", age=1), pod("urgent", gpu=2, queue="q", priority=1)], {"urgent"}),
        (
            [gang("a", 3, gpu=1, queue="q", age=2), gang("b", 2, gpu=1, queue="q", age=1)],
            {"a-0", "a-1", "a-2"},
        ),
        (gang("g", 3, minimum=1, gpu=2, queue="q"), {"g-0", "g-1"}),
        (pods("s", 9, fraction="0.5", queue="q"), {f"s-{index}" for index in range(8)}),
        (pod("p", gpu=5, queue="q"), set()),
    ],
)
def test_pods_ask_for_nodes_only_up_to_their_queues_limit(objects, expected):
    assert asking(LIMITED, objects) == expected


def test_a_backlog_is_reviewed_in_slices_while_pods_come_and_go(monkeypatch):
    monkeypatch.setattr(publisher, "_JOBS_PER_GATE_SLICE", 3)
    waiting = [pod(f"p-{index}", gpu=1 + index % 2, queue="q", age=99 - index) for index in range(40)]
    ready = planner(node("n"), queue("q", capability={GPU: 30}), waiting)
    engine, asks = ready.engine, {}
    engine.step([], ready.now)
    for turn in range(200):
        for each in engine.changes(5):
            if isinstance(each, PendingPod):
                asks[each.task.name] = each.pending_status.more_nodes_help
        gone = [Gone(Task, f"default/p-{turn}")] if turn < 10 else []
        engine.step(gone, ready.now + turn)
    assert {name for name in asks if asks[name] and f"default/{name}" in engine.jobs.pods} == {
        f"p-{index}" for index in range(10, 30)
    }


def reservation(**annotations):
    tasks = [{"name": "w", "replicas": 1, "template": template(gpu=8)}]
    spec = {"owners": [{"labelSelector": {}}], "tasks": tasks}
    return obj(VOLCANO, "Reservation", "r", annotations=annotations, spec=spec)


@pytest.mark.parametrize(
    "objects, kept",
    [
        ([pod("busy", gpu=4, on="a", ran=30, runtime="2h"), pod("big", gpu=8, age=30)], {"a"}),
        ([pod("busy", gpu=4, on="a"), pod("big", gpu=8)], set()),
        ([reservation()], {"a"}),
        ([reservation(**{"moorage.dev/start-time": minutes(600)})], {"a"}),
    ],
    ids=["held", "not held yet", "reserved", "booked"],
)
def test_promised_nodes_are_kept(objects, kept):
    assert plan(node("a", gpu=8), node("idle"), objects).planner.engine.node_needs.kept_nodes() == kept


def test_a_node_is_kept_while_victims_leave_it():
    ready = planner(
        node("a", gpu=1), pod("low", gpu=1, on="a", preemptible=True), pod("p", gpu=1, priority=9)
    )
    ready.engine.step([], ready.now)
    assert ready.engine.node_needs.kept_nodes() == {"a"}


def test_a_stand_in_pod_is_not_planned():
    result = plan(node("a", gpu=1), pod("stand-in", gpu=1, schedulerName="moorage-stand-in"))
    assert (result.placed, result.waiting) == ({}, {})
