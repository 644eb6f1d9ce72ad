"""How `why` resolves a name, and how it reads the conditions that a scheduler last wrote."""

import pytest

from moorage.errors import InputError
from moorage.model.reasons import PendingStatus, Reason
from moorage.model.settings import Settings
from moorage.objects.writes.pods import condition_reason, describe
from moorage.offline.answers import planned_answer, recorded_answer
from moorage.offline.inventory import Inventory
from moorage.offline.planner import Planner
from moorage.offline.targets import TargetName, find_target
from moorage.views.answer import answer_text
from tests.support.manifests import GPU, NOW, VOLCANO, flat, group, node, obj, pod, queue, template


def why(name, *objects):
    inventory = Inventory.of(flat(objects), "test")
    planner = Planner(inventory, Settings(), 0.0)
    return planned_answer(planner, find_target(inventory, TargetName.parse(name, "default")))


def test_an_implied_group_is_found_by_its_name_in_the_plan():
    job = obj("batch/v1", "Job", "j", spec={"template": template(gpu=2)})
    assert why("default/pg-j-job", node("n", gpu=1), job).reason == "InsufficientResources"


def reservation(gpus, **spec):
    tasks = [{"name": "worker", "replicas": 1, "template": template(gpu=gpus)}]
    return obj(VOLCANO, "Reservation", "x", spec={"owners": [{"labelSelector": {}}], "tasks": tasks, **spec})


def terminating(name):
    running = pod(name, gpu=1, on="n")
    running["metadata"]["deletionTimestamp"] = NOW
    return running


@pytest.mark.parametrize(
    "objects, state, phrase",
    [
        ([reservation(1)], "placed", "on n"),
        ([reservation(2)], "waiting", "too little free"),
        ([reservation(1, expires="1969-01-01T00:00:00Z")], "ended", "expired"),
        ([terminating("old"), pod("x", gpu=1)], "starting", "terminating there: default/old"),
        (
            [pod("x", gpu=1, on="n", preemptible=True), pod("high", gpu=1, priority=9)],
            "placed",
            "evict default/x: Preempted for default/high",
        ),
        ([group("x", 2)], "waiting", "its queue admits it"),
    ],
)
def test_the_answer_says_what_the_plan_does_to_the_target(objects, state, phrase):
    answer = why("x", node("n", gpu=1), objects)
    assert answer.state == state
    assert phrase in "\n".join([answer.message, *answer.facts])


def test_a_workload_with_no_pods_is_not_reported_as_missing():
    with pytest.raises(InputError, match="the Job default/j has no pods"):
        why("j", obj("batch/v1", "Job", "j", spec={"suspend": True, "template": template()}))


def test_a_warning_does_not_repeat_the_reason():
    assert why("p", node("n", gpu=1), pod("p", fraction="half")).facts == ()


def test_warnings_on_the_same_name_in_another_namespace_are_left_out():
    pods = (pod(f"{namespace}/p", gpu=2, memory="1m") for namespace in ("default", "other"))
    warnings = [fact for fact in why("p", node("n", gpu=1), *pods).facts if fact.startswith("warning")]
    assert len(warnings) == 1 and "default/p" in warnings[0]


@pytest.mark.parametrize(
    "pending_status, message",
    [
        (
            PendingStatus(Reason.INSUFFICIENT_RESOURCES, "asks for 0.5: no", estimated_start=3600),
            "asks for 0.5: no",
        ),
        (PendingStatus(Reason.RESERVED, "held"), "held"),
        (PendingStatus(Reason.QUEUE_LIMIT, "over 4 GPUs"), "over 4 GPUs"),
        (PendingStatus(Reason.NO_MATCHING_NODE, "no", never_fits=True), "no. It never fits this cluster"),
    ],
)
def test_a_condition_gives_back_the_reason_and_the_estimate(pending_status, message):
    written = {"reason": condition_reason(pending_status), "message": describe(pending_status)}
    waiting = pod("p") | {"status": {"conditions": [{"type": "PodScheduled", "status": "False", **written}]}}
    answer = recorded_answer(find_target(Inventory.of([waiting], "test"), TargetName("default", "p")))
    assert (answer.reason, answer.message) == (pending_status.reason, message)
    assert answer.estimated_start == pending_status.estimated_start


def test_what_the_plan_has_yet_to_do_is_not_stated_as_the_present():
    running, first = pod("run", gpu=4, on="n", queue="small"), pod("first", gpu=4, queue="small", priority=1)
    answer = why("p", node("n", gpu=8), queue("small"), running, first, pod("p", gpu=8, queue="small"))
    present, planned = answer_text(answer, 0.0).split(
        "Once the scheduler has started 1 pod, which is not so yet:"
    )
    assert "queue small uses 4 GPUs" in present and "behind 1 waiting job" in present
    assert "uses" not in planned and "start now" not in planned


def test_an_answer_that_the_plan_does_not_change_is_in_the_present():
    limited = queue("q", capability={GPU: 1}), pod("p", gpu=2, queue="q")
    answer = why("p", node("n", gpu=8), limited, pod("other", gpu=1))
    assert answer.after == "" and "start now" in answer.remedies[0]


@pytest.mark.parametrize(
    "written", ["", "{", "[]", '{"reason": 3}', '{"reason": "Reserved", "facts": ["old"]}']
)
def test_a_damaged_or_outdated_answer_on_a_pod_is_left_out(written):
    condition = {"type": "PodScheduled", "status": "False", "message": "QueueLimit: over."}
    waiting = pod("p", annotations={"moorage.dev/why": written}) | {"status": {"conditions": [condition]}}
    answer = recorded_answer(find_target(Inventory.of([waiting], "test"), TargetName("default", "p")))
    assert (answer.reason, answer.facts) == ("QueueLimit", ())
