"""Explanations: the facts behind a pod's wait, and remedies that a trial has shown to work."""

import pytest

from moorage.model.statuses import PendingPod
from moorage.objects.scalars import parse_time
from tests.support.manifests import GPU, gang, group, kai_queue, minutes, node, nodes, plan, pod, pods, queue

TAINT = [{"key": "team", "value": "x", "effect": "NoSchedule"}]
HELD = [node("a", gpu=8), pod("busy", gpu=4, on="a", ran=30, runtime="2h"), pod("big", gpu=8, age=30)]
IN_PAIRS = [
    group(
        "p", 6, subGroupPolicy=[{"name": "s", "subGroupSize": 2, "minSubGroups": 3, "matchLabelKeys": ["k"]}]
    ),
    [pod(f"w{i}", gpu=1, group="p", labels={"k": str(i // 2)}) for i in range(6)],
]
COOLING = {"volcano.sh/cooldown-time": "1h"}


def explain(*objects, **options):
    engine = plan(objects, **options).planner.engine
    before = engine.report()
    explanation = engine.explain("default/p")
    engine.validate()
    assert engine.step([], before.now) == []
    assert engine.report().pending == before.pending
    return explanation


def test_scattered_gpus_are_counted():
    running = [pod(f"x{i}", gpu=1, on=f"n-{i}") for i in range(3)]
    explanation = explain(nodes("n", 6, gpu=8), running, gang("p", 4, gpu=8))
    assert explanation.facts[0] == (
        "it needs 8 GPUs for each of 4 pods; 3 nodes have that free; 21 more GPUs are free but scattered"
    )
    assert explanation.remedies == (
        "it would start now with 7 nvidia.com/gpu each instead of 8",
        "it would start now with 3 pods instead of 4",
    )


@pytest.mark.parametrize(
    "objects, remedy",
    [
        ([node("a", cpu=8), pod("p", cpu=9)], "with 8 cpu instead of 9"),
        ([node("a", memory="10Gi"), pod("p", memory="16Gi")], "with 10Gi memory instead of 16Gi"),
        ([node("a", gpu=1), pod("a", fraction="0.6"), pod("p", fraction="0.5")], "with 0.4 of a GPU"),
        ([node("a"), pod("p", nodeSelector={"pool": "x"})], "without pool in its node selector"),
        ([node("a", taints=TAINT), pod("p")], "if it tolerated the taint team=x:NoSchedule"),
        (
            [node("a", taints=[*TAINT, {"key": "gpu", "effect": "NoExecute"}]), pod("p")],
            "if it tolerated the taints gpu:NoExecute, team=x:NoSchedule",
        ),
        (
            [
                node("a", gpu=1, labels={"nvidia.com/gpu.memory": "16000"}),
                pod("a", fraction="0.5"),
                pod("p", annotations={"gpu-memory": "12000"}),
            ],
            "with 8000 MiB of a GPU",
        ),
        ([nodes("n", 4, gpu=1), IN_PAIRS], "with 4 pods instead of 6"),
        (
            [
                node("a", gpu=2),
                pod("x", gpu=1, on="a", runtime="9h"),
                pod("y", gpu=1, on="a", runtime="1h"),
                pod("p", gpu=1),
            ],
            "if default/y ended",
        ),
        ([node("a", unschedulable=True), pod("p")], "if nodes were not cordoned"),
        ([node("a"), pod("p", schedulingGates=[{"name": "wait"}])], "without its scheduling gates"),
        ([node("a"), group("p", 3), pods("w", 2, group="p")], "with a minimum of 2 pods"),
        ([node("a"), pod("p", queue="typo")], "in queue default"),
        ([HELD, pod("p", gpu=1)], "if it stated a run time of 1h30m or less"),
        (
            [node("a", gpu=8), queue("default", capability={GPU: 0}), pod("p", gpu=1)],
            "if the limit of queue default were 1 nvidia.com/gpu",
        ),
        (
            [node("a", gpu=8), kai_queue("k"), pod("p", gpu=1, queue="k", priority=100)],
            "if it were preemptible",
        ),
        (
            [node("a", gpu=1), pod("x", gpu=1, on="a", preemptible=True, priority=3), pod("p", gpu=1)],
            "at priority 4, by evicting 1 pod",
        ),
    ],
)
def test_the_smallest_remedy_comes_first(objects, remedy):
    assert explain(objects).remedies[0] == f"it would start now {remedy}"


def test_a_limit_and_a_quota_that_both_stop_a_job_are_raised_together():
    queues = [queue("x", deserved={GPU: 1}, capability={GPU: 1}), queue("y", deserved={GPU: 1})]
    remedies = explain(node("a", gpu=8), queues, pod("p", gpu=2, queue="x")).remedies
    raised = f"the limit of queue x were 2 {GPU} and the quota of queue x were 2 {GPU}"
    assert f"it would start now if {raised}" in remedies


@pytest.mark.parametrize(
    "objects, fact",
    [
        (
            [node("a", gpu=8, cpu=8), pod("x", cpu=6, on="a"), pod("p", gpu=1, cpu=4)],
            "it needs 4 cpu on one node; no node has that free; 2 cpu is free on one node",
        ),
        (
            [node("a", gpu=1), pod("p", annotations={"gpu-memory": "8000"})],
            "it asks for GPU memory, and no node that matches states the size of its cards",
        ),
        (
            [
                node("a", gpu=1, labels={"nvidia.com/gpu.memory": "16000"}),
                pod("p", annotations={"gpu-memory": "20000"}),
            ],
            "it needs more memory than the largest card that matches has: 16,000 MiB",
        ),
        (
            [node("a"), pod("p", fraction="0.5")],
            "no node that matches has cards that can be shared in the way that it asks",
        ),
        (
            [
                node("a", gpu=1),
                pod("x", gpu=1, on="a", preemptible=True, annotations=COOLING),
                pod("p", gpu=1, priority=5),
            ],
            "it cannot preempt in queue default: the running pods are in their cool-down",
        ),
        (
            [node("a", gpu=2), queue("guest"), pod("x", gpu=2, on="a", queue="guest"), pod("p", gpu=1)],
            "queue default cannot take back the nvidia.com/gpu lent to queue guest: "
            "the running pods are not preemptible",
        ),
    ],
)
def test_the_facts_name_the_limiting_constraint(objects, fact):
    assert fact in explain(objects).facts


def test_a_sharers_message_tells_full_cards_from_those_that_could_never_take_it():
    def sized(name, mib, **labels):
        return node(name, gpu=1, labels={"nvidia.com/gpu.memory": mib, **labels})

    objects = (
        [sized("full", "40000"), pod("x", gpu=1, on="full"), sized("small", "16000"), node("unsized", gpu=1)],
        [sized("sliced", "40000", **{"nvidia.com/gpu.replicas": "4"}), node("cpu")],
        pod("p", annotations={"gpu-memory": "20000"}),
    )
    assert explain(*objects).pending_status.message.partition("of 5 nodes: ")[2].split(", ") == [
        "1 too few matching devices (its GPUs are smaller than the share)",
        "2 too few matching devices (no GPU can be shared in this way)",
        "1 too few matching devices (the size of its GPUs is unknown)",
        "1 too little free (share of a GPU)",
    ]


def test_a_sharer_blocked_by_a_hold_names_the_holds_owner():
    pending_status = explain(HELD, pod("p", fraction="0.5")).pending_status
    assert pending_status.message == "it would fit, but the room is held for default/big"


def test_a_change_that_would_not_be_enough_is_not_offered():
    assert explain(node("a", gpu=0, taints=TAINT), pod("p", gpu=1)).remedies == ()


def test_the_facts_say_when_a_job_can_never_fit():
    assert (
        "it would not fit even if every other pod were gone"
        in explain(node("a", gpu=8), pod("p", gpu=9)).facts
    )


def test_the_facts_say_when_an_extra_pod_is_blocked_by_its_own_gang():
    engine = plan(node("a", gpu=8), gang("g", 3, minimum=2, gpu=4)).planner.engine
    assert "beside its gang's running pods" in engine.explain("default/g-2").facts[-1]


def test_statuses_taken_in_slices_match_those_taken_at_once():
    def published(limit):
        engine, last = plan(HELD, pods("p", 5, gpu=9), gang("g", 2, gpu=8)).planner.engine, {}
        while engine.has_changes:
            for status in engine.changes(limit):
                last[type(status), status.task.key if isinstance(status, PendingPod) else None] = status
        return last

    assert published(1) == published(None)
    assert published(1)[PendingPod, "default/big"].pending_status.estimated_start is not None


def test_a_blocking_job_is_named_after_its_workload():
    made, running = group("pg-train-1f3a", 1), pod("x", gpu=1, on="a", group="pg-train-1f3a")
    made["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "train", "uid": "1f3a"}]
    remedies = explain(node("a", gpu=1), made, running, pod("p", gpu=1)).remedies
    assert remedies == ("it would start now if default/train ended",)


@pytest.mark.parametrize(
    "other, contested",
    [({"queue": "q", "age": 1}, True), ({"queue": "q", "age": -1}, False), ({"age": -1}, True)],
    ids=["ahead", "behind", "in another queue"],
)
def test_a_remedy_warns_if_another_job_might_take_the_capacity_first(other, contested):
    full = [node("a", gpu=1), queue("q"), pod("x", gpu=1, on="a")]
    (remedy,) = explain(full, pod("p", gpu=1, queue="q"), pod("rival", gpu=1, **other)).remedies
    assert ("unless another waiting job" in remedy) == contested


@pytest.mark.parametrize("queue_name, contested", [("q", True), (None, False)])
def test_only_jobs_under_a_limit_compete_for_a_higher_one(queue_name, contested):
    full = [node("a", gpu=4), queue("q", capability={GPU: 1}), pod("x", gpu=1, on="a", queue="q")]
    (remedy,) = explain(
        full, pod("p", gpu=1, queue="q"), pod("rival", gpu=9, queue=queue_name, age=1)
    ).remedies
    assert ("unless another waiting job" in remedy) == contested


@pytest.mark.parametrize("age, place", [(9, "the first waiting job"), (0, "behind 1 waiting job")])
def test_the_standing_is_the_queues_share_and_the_place_in_it(age, place):
    jobs = pod("x", gpu=1, on="a"), pod("p", gpu=1, age=age), pod("rival", gpu=1, age=5)
    assert explain(node("a", gpu=1), jobs).standing == (
        "queue default uses 1 GPU, and its fair share is 1",
        f"it is {place} in that queue",
    )


@pytest.mark.parametrize("preemptible", [True, False])
def test_a_preemption_delay_is_named(preemptible):
    delayed = group("p", 1, age=4, annotations={"kai.scheduler/preemption-delay": "10m"})
    running = pod("x", gpu=1, on="a", preemptible=preemptible, priority=-1)
    explanation = explain(node("a", gpu=1), running, delayed, pod("w", gpu=1, group="p"))
    then = "; then it can start by evicting 1 pod" * preemptible
    assert f"it evicts nobody until its preemption delay ends, at {minutes(6)}{then}" in explanation.facts
    assert explanation.pending_status.estimated_start == (parse_time(minutes(6)) if preemptible else None)


def cooling(name, ran, **options):
    return pod(name, gpu=1, on="a", ran=ran, preemptible=True, annotations=COOLING, **options)


def delayed(delay):
    annotations = {"kai.scheduler/preemption-delay": delay}
    return group("p", 1, age=0, annotations=annotations), pod("w", gpu=1, group="p")


IN_KAI = {"labels": {"kai.scheduler/queue": "q"}, "gpu": 1}
ONE, LOW = node("a", gpu=1), {"priority": -1}
PROTECTED = {
    "a cool-down": ([ONE, cooling("x", 20, **LOW), pod("p", gpu=1)], 40),
    "a minimum run time": (
        [ONE, kai_queue("q", gpus=1, preemptMinRuntime="1h"), pod("x", on="a", ran=45, **IN_KAI, **LOW),
         pod("p", **IN_KAI)], 15),
    "a borrower's cool-down": (
        [ONE, queue("q", deserved={GPU: 1}), cooling("x", 20), pod("p", gpu=1, queue="q")], 40),
    "the fifth of twelve": (
        [node("a", gpu=12), [cooling(f"x{i}", 4 * i, **LOW) for i in range(12)], pod("p", gpu=5)], 32),
    "a shorter delay": ([ONE, cooling("x", 20, **LOW), delayed("10m")], 40),
    "a longer delay": ([ONE, cooling("x", 20, **LOW), delayed("50m")], 50),
    "the victim ends first": ([ONE, cooling("x", 20, runtime="30m", **LOW), pod("p", gpu=1)], 10),
    "too few victims": (
        [node("a", gpu=2), cooling("x", 20, **LOW), pod("y", gpu=1, on="a"), pod("p", gpu=2)], None),
    "a job is ahead": ([ONE, cooling("x", 20, **LOW), pod("first", gpu=1, age=1), pod("p", gpu=1)], None),
}  # fmt: skip


@pytest.mark.parametrize("objects, wait", PROTECTED.values(), ids=PROTECTED)
def test_a_job_starts_when_its_victims_protections_end(objects, wait):
    assert explain(objects).pending_status.estimated_start == (wait and parse_time(minutes(wait)))
    if wait and "expected-runtime" not in str(objects):
        assert plan(objects, now=minutes(wait)).evicted


@pytest.mark.parametrize(
    "window, zone, gpus, wait",
    [
        ("22:00-06:00", "UTC", 8, 13 * 60),
        ("01:30-06:00", "UTC", 8, 16.5 * 60),
        ("22:00-06:00", "Asia/Tokyo", 8, 4 * 60),
        ("22:00-06:00", "UTC", 9, None),
    ],
)
def test_a_pod_starts_when_its_time_shared_nodes_open(window, zone, gpus, wait):
    explanation = explain(
        node("a", gpu=8, labels={"volcano.sh/revocable-zone": "night"}),
        pod("p", gpu=gpus, annotations={"volcano.sh/revocable-zone": "*"}),
        settings={"revocableZones": {"night": window}, "timeZone": zone},
    )
    assert explanation.pending_status.estimated_start == (wait and parse_time(minutes(wait)))


def test_a_sharer_is_told_that_a_card_may_have_failed_and_evicts_nobody():
    sharers = [
        pod(card, fraction="0.5", on="a", labels={"runai-gpu-group": card}, preemptible=True, priority=-1)
        for card in "cd"
    ]
    explanation = explain(ONE, sharers, pod("p", fraction="0.1"))
    assert "a shared GPU may have failed" in explanation.pending_status.message
    assert explanation.facts[0].startswith("no node can take such a share")


def test_a_group_with_no_pods_is_told_which_limit_would_admit_it():
    waiting = group("p", 2, queue="q", minResources={GPU: 6})
    explanation = explain(node("a", gpu=8), queue("q", capability={GPU: 4}), waiting)
    assert explanation.remedies == (f"it would be admitted if the limit of queue q were 6 {GPU}",)
    assert explanation.standing[1] == "it is the first waiting job in that queue"


def test_explaining_between_steps_leaves_the_published_statuses_alone():
    engine = plan(HELD, pod("p", gpu=7, cpu=3), gang("g", 2, gpu=5)).planner.engine
    engine.changes()
    for job in list(engine.jobs.jobs()):
        before = {pod: pod.shape for pod in job.pods.values()}
        assert engine.explain_published(job).pending_status or not job.pending
        assert all(pod.shape is shape for pod, shape in before.items())
    assert not engine.has_changes
    engine.validate()
