"""What `why` makes of a name, and of what a scheduler last wrote."""

import pytest

from moorage.model.reasons import Reason, Verdict
from moorage.model.settings import Settings
from moorage.objects.writes.pods import describe, waiting_reason
from moorage.offline.answers import planned_answer, recorded_answer
from moorage.offline.inventory import Inventory
from moorage.offline.planner import Planner
from moorage.offline.subjects import Name, find_subject
from tests.support.manifests import node, obj, pod, template


def why(name, *objects):
    inventory = Inventory.of(objects, "test")
    planner = Planner(inventory, Settings(), 0.0)
    return planned_answer(planner, find_subject(inventory, Name.parse(name, "default")))


def test_a_group_that_an_owner_implies_goes_by_its_name_in_the_plan():
    job = obj("batch/v1", "Job", "j", spec={"template": template(gpu=2)})
    assert why("default/pg-j-job", node("n", gpu=1), job).reason == "InsufficientResources"


def test_warnings_about_a_namesake_elsewhere_are_left_out():
    pods = (pod(f"{namespace}/p", gpu=2, memory="1m") for namespace in ("default", "other"))
    warnings = [fact for fact in why("p", node("n", gpu=1), *pods).facts if fact.startswith("warning")]
    assert len(warnings) == 1 and "default/p" in warnings[0]


@pytest.mark.parametrize(
    "verdict, message",
    [
        (
            Verdict(Reason.INSUFFICIENT_RESOURCES, "asks for 0.5: no", estimated_start=3600),
            "asks for 0.5: no",
        ),
        (Verdict(Reason.RESERVED, "held"), "held"),
        (Verdict(Reason.QUEUE_LIMIT, "over 4 GPUs"), "over 4 GPUs"),
        (Verdict(Reason.NO_MATCHING_NODE, "no", never_fits=True), "no. It never fits this cluster"),
    ],
)
def test_a_condition_gives_back_the_reason_and_the_estimate(verdict, message):
    written = {"reason": waiting_reason(verdict), "message": describe(verdict)}
    waiting = pod("p") | {"status": {"conditions": [{"type": "PodScheduled", "status": "False", **written}]}}
    answer = recorded_answer(find_subject(Inventory.of([waiting], "test"), Name("default", "p")))
    assert (answer.reason, answer.message) == (verdict.reason, message)
    assert answer.estimated_start == verdict.estimated_start
