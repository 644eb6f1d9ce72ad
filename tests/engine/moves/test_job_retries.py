"""A move never makes a Kubernetes Job fail."""

import pytest

from moorage.objects.catalog import Catalog
from moorage.objects.kinds import BATCH_JOB, POD
from tests.support.manifests import obj, plan, pod
from tests.support.moves import MOVES, TWO, movable, moves_of

DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget"}]}
IGNORE = {"action": "Ignore"} | DISRUPTED
INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"


def job(failed=0, rules=None, **spec):
    policy = {"podFailurePolicy": {"rules": rules}} if rules else {}
    return obj("batch/v1", "Job", "j", spec=spec | policy, status={"failed": failed})


def fail_on(operator, *values):
    return {"action": "FailJob", "onExitCodes": {"operator": operator, "values": list(values)}}


def worker(name, gpu, on="b", **options):
    made = movable(name, on, owner="j", kind="Job", gpu=gpu, **options)
    made["metadata"]["ownerReferences"][0]["apiVersion"] = "batch/v1"
    return made


@pytest.mark.parametrize(
    "owner, moves",
    [
        (job(), True),
        (job(failed=4), True),
        (job(failed=5), False),
        (job(backoffLimit=0), False),
        (job(backoffLimit=1), False),
        (job(backoffLimit=900, failed=800), True),
        (job(backoffLimit=900, failed=899), False),
        (job(backoffLimit=0, rules=[IGNORE]), True),
        (job(backoffLimit=0, rules=[fail_on("In", 42), IGNORE]), True),
        (job(rules=[fail_on("NotIn", 42), IGNORE]), False),
        (job(rules=[IGNORE, fail_on("NotIn", 42)]), True),
        (job(rules=[{"action": "FailJob"} | DISRUPTED]), False),
        (job(backoffLimitPerIndex=2, failed=50), True),
        (job(backoffLimitPerIndex=1), False),
    ],
)
def test_two_pods_move_only_if_their_job_outlives_that(owner, moves):
    workers = worker("x", 2), worker("y", 2, annotations={INDEX_FAILURES: "1"})
    objects = TWO, pod("pinned", on="a", gpu=4), owner, workers
    expected = {"x": "a", "y": "a"} if moves else {}
    assert moves_of(plan(objects, pod("big", gpu=8), settings=MOVES)) == expected
    assert moves_of(plan(objects, free_nodes=1)) == expected


def test_a_dearer_pod_moves_in_place_of_a_jobs_last_try():
    running = job(backoffLimit=0), worker("x", 4), movable("old", "a", gpu=4, ran=240)
    assert moves_of(plan(TWO, running, pod("big", gpu=8), settings=MOVES)) == {"old": "b"}


def test_pods_are_read_again_only_for_failures_that_matter():
    catalog = Catalog()

    def retries_after(failed):
        events = catalog.put(BATCH_JOB, BATCH_JOB.convert(job(backoffLimit=100, failed=failed)))
        return [task.retries for task in events]

    retries_after(0)
    catalog.put(POD, POD.convert(worker("x", 1)))
    assert (retries_after(7), retries_after(99)) == ([], [1])
