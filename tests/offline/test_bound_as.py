"""What counted at a pod's bind goes on counting."""

import json

import pytest

from moorage.objects.bound_as import format_bound_as
from tests.engine.placement.test_followers import Running
from tests.support.catalogs import owned_by
from tests.support.manifests import GPU, group, kai_queue, node, obj, plan, pod, priority_class, queue
from tests.support.operators import spark, spark_labels

QUEUES = queue("small", capability={GPU: 4}), queue("large")
SUBGROUP = "kai.scheduler/subgroup-name"
KAI_QUEUE, PREEMPTIBILITY = "kai.scheduler/queue", "kai.scheduler/preemptibility"


def running(name="p", owner=None, group=None, **record):
    made = pod(name, on="n", gpu=4, group=group, annotations={"moorage.dev/bound-as": json.dumps(record)})
    made["metadata"] |= owned_by(owner) if owner else {}
    return made


def job(labels=None, annotations=None):
    return obj("batch/v1", "Job", "j", labels=labels, annotations=annotations)


def gpus(result):
    queues = result.by_name("queues").items()
    return {name: row["allocated"][GPU] for name, row in queues if GPU in row["allocated"] and name != "root"}


MOVED_JOB = job({KAI_QUEUE: "large"})


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([group("g", 1, queue="large"), running(group="g", queue="small")], id="group edited"),
        pytest.param([running(group="g", queue="small")], id="group deleted"),
        pytest.param([MOVED_JOB, running(owner=MOVED_JOB, queue="small")], id="owner edited"),
        pytest.param([running(owner=MOVED_JOB, queue="small")], id="owner deleted"),
        pytest.param([running(queue="small")], id="reference removed"),
    ],
)
def test_a_running_pod_stays_under_its_queues_limit(objects):
    result = plan(node("n", gpu=8), QUEUES, objects, pod("next", gpu=4, queue="small"))
    assert (result.waiting, gpus(result)) == ({"next": "QueueLimit"}, {"small": "4"})


def test_new_pods_of_a_running_gang_join_its_queue_until_it_has_ended():
    first, rest = (
        running(group="g", queue="small"),
        [group("g", 1, queue="large"), pod("q", gpu=4, group="g")],
    )
    result = plan(node("n", gpu=8), QUEUES, first, rest)
    assert result.waiting == {"q": "QueueLimit"}
    assert "PodGroup/g: it stays in queue small" in result.warnings
    first["status"]["phase"] = "Failed"
    result = plan(node("n", gpu=8), QUEUES, first, rest)
    assert (gpus(result), result.warnings) == ({"large": "4"}, "")


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_pod_cannot_move_by_joining_a_gang_of_another_queue(names):
    pods = [
        running(name, MOVED_JOB, queue=each) for name, each in zip(names, ["small", "large"], strict=True)
    ]
    assert gpus(plan(node("n", gpu=8), QUEUES, MOVED_JOB, pods)) == {"small": "4", "large": "4"}


SHIELDS = [
    {"annotations": {"volcano.sh/preemptable": "false"}},
    {"annotations": {"volcano.sh/cooldown-time": "10h"}},
    {"labels": {PREEMPTIBILITY: "non-preemptible"}},
    {"labels": {"priorityClassName": "top"}, "priorityClassName": "top"},
]


@pytest.mark.parametrize("shield", SHIELDS)
@pytest.mark.parametrize("edited", ["group", "owner", "deleted group"])
def test_a_preemptible_pod_stays_preemptible(shield, edited):
    owner = job(shield.get("labels"), shield.get("annotations"))
    objects = {
        "group": [group("g", 1, queue="q", **shield), running(group="g", queue="q")],
        "owner": [owner, running(owner=owner, queue="q")],
        "deleted group": [running(group="g", queue="q")],
    }[edited]
    cluster = node("n", gpu=4), kai_queue("q", gpus=4), priority_class("top", 1000)
    assert plan(cluster, objects, pod("urgent", gpu=4, queue="q", priority=9)).evicted == {"p": "Preempted"}


def test_a_group_that_is_made_invalid_shields_nothing():
    objects = group("g", -1), running(group="g", queue="default", preemptible=True)
    assert plan(node("n", gpu=4), objects, pod("urgent", gpu=4, priority=9)).evicted == {"p": "Preempted"}


def test_the_room_kept_for_a_leaders_followers_is_as_preemptible_as_the_leader():
    application = spark(executors=1, executor={"gpu": {"name": GPU, "quantity": 4}})
    application["metadata"]["annotations"] = {"volcano.sh/preemptable": "false"}
    driver = running(owner=application, queue="default", preemptible=True)
    driver["metadata"]["labels"] = spark_labels("driver")
    result = plan(node("n", gpu=8), application, driver, pod("urgent", gpu=8, priority=9))
    assert (result.evicted, result.placed) == ({"p": "Preempted"}, {"urgent": "n"})


def test_a_pod_that_was_not_preemptible_does_not_become_so():
    opted_in = group("g", 1, annotations={"volcano.sh/preemptable": "true"})
    urgent = pod("urgent", gpu=4, priority=9)
    assert not plan(node("n", gpu=4), opted_in, running(group="g", queue="default"), urgent).evicted


def test_a_record_grants_no_higher_priority_than_a_class():
    forged = running(queue="default", priority=10**9, preemptible=True)
    objects = node("n", gpu=4), priority_class("top", 8), forged
    assert plan(objects, pod("urgent", gpu=4, priority=9)).evicted == {"p": "Preempted"}
    assert not plan(objects, pod("urgent", gpu=4, priority=8)).evicted


def test_the_record_of_a_pending_pod_is_ignored():
    forged = pod("p", gpu=8, queue="small", annotations={"moorage.dev/bound-as": '{"queue": "large"}'})
    assert plan(node("n", gpu=8), QUEUES, forged).waiting == {"p": "QueueLimit"}


@pytest.mark.parametrize("text", ["large", "{}", '{"queue": ""}', '{"queue": "large", "priority": "high"}'])
def test_a_malformed_record_is_ignored_with_a_warning(text):
    damaged = pod("p", on="n", gpu=4, queue="small", annotations={"moorage.dev/bound-as": text})
    result = plan(node("n", gpu=8), QUEUES, damaged)
    assert gpus(result) == {"small": "4"} and "Pod/p: moorage.dev/bound-as" in result.warnings


def elastic_gang(minimums, **spec):
    """A protected pod and three preemptible ones, bound under these minimums, in a group that now needs 4."""
    records = [{"minimum": each, "preemptible": index > 0} for index, each in enumerate(minimums)]
    members = [running(f"p{i}", group="g", queue="default", **each) for i, each in enumerate(records)]
    for member in members:
        member["metadata"]["labels"] = {"volcano.sh/task-spec": "worker"}
    return node("n", gpu=16), group("g", **{"minimum": 4} | spec), members


@pytest.mark.parametrize("edit", [{}, {"minimum": 100}, {"minTaskMember": {"worker": 4}}])
@pytest.mark.parametrize(("gpus", "lost"), [(4, 1), (8, 2), (12, 0)])
def test_raising_the_minimum_shields_no_pod_that_was_elastic(edit, gpus, lost):
    result = plan(elastic_gang([2, 2, 2, 2], **edit), pod("urgent", gpu=gpus, priority=9))
    assert (len(result.evicted), "urgent" in result.placed) == (lost, bool(lost))


def test_a_raised_minimum_counts_once_a_pod_is_bound_under_it():
    assert not plan(elastic_gang([2, 2, 2, 4]), pod("urgent", gpu=4, priority=9)).evicted


def evicted_after(before, after, gpus=1, edit=lambda pods: ()):
    """Bind parts x and y, of two pods each, under one group. Return the victims under another."""
    members = [
        pod(name, gpu=1, group="g", preemptible=True, labels={"part": name[0], SUBGROUP: name[0]})
        for name in ("x0", "x1", "y0", "y1")
    ]
    for member in members:
        member["metadata"]["labels"]["volcano.sh/task-spec"] = member["metadata"]["name"][0]
    cluster = node("n", gpu=4)
    starts = Running(cluster, before, members).decisions
    records = {each.task.name: each.bound_as for start in starts for each in start.placements}
    for member in members:
        member["spec"]["nodeName"] = "n"
        record = format_bound_as(records[member["metadata"]["name"]])
        member["metadata"].setdefault("annotations", {})["moorage.dev/bound-as"] = record
    added = edit(members)
    result = plan(cluster, after, members, added, pod("urgent", gpu=gpus, priority=9))
    return "".join(sorted(name[0] for name in result.evicted))


def with_sub_groups(least=None, **minimums):
    spec = {"queue": "default", "subGroups": [{"name": name, "minMember": n} for name, n in minimums.items()]}
    spec |= {} if least is None else {"minSubGroup": least}
    return obj("scheduling.run.ai/v2alpha2", "PodGroup", "g", spec=spec)


def with_policy(size, least=0):
    policy = {"name": "p", "matchLabelKeys": ["part"], "subGroupSize": size, "minSubGroups": least}
    return group("g", 2, subGroupPolicy=[policy])


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        pytest.param(with_sub_groups(x=1, y=1), with_sub_groups(x=2, y=2), 1, id="sub-groups raised"),
        pytest.param(with_sub_groups(1, x=2, y=2), with_sub_groups(x=2, y=2), 2, id="both now needed"),
        pytest.param(with_sub_groups(x=1, y=1), with_sub_groups(x=1, y=1, z=1), 1, id="sub-group added"),
        pytest.param(group("g", 2), with_sub_groups(x=2, y=2), 1, id="other dialect"),
        pytest.param(group("g", 2), with_policy(2, 2), 1, id="policy added"),
        pytest.param(with_policy(1), with_policy(2), 1, id="policy's size raised"),
        pytest.param(with_policy(2), with_policy(2, 2), 2, id="policy's count raised"),
        pytest.param(group("g", 2), group("g", 4, minTaskMember={"x": 2, "y": 2}), 1, id="roles added"),
        pytest.param(with_sub_groups(x=2, y=2), with_sub_groups(x=2, y=2, z=0), 4, id="still whole"),
        pytest.param(with_sub_groups(x=2, y=2), with_sub_groups(x=3, y=3), 4, id="old sizes stand"),
        pytest.param(with_policy(2), with_policy(3), 2, id="old size stands"),
        pytest.param(with_policy(2), with_policy(1), 1, id="lowered"),
    ],
)
def test_eviction_goes_by_the_sub_gangs_and_roles_of_the_bind(before, after, lost):
    evicted = evicted_after(before, after)
    assert len(evicted) == lost and (lost != 2 or evicted in ("xx", "yy"))


def test_a_role_keeps_its_old_minimum_when_the_gangs_is_raised():
    before, after = (group("g", least, minTaskMember={"y": 2}) for least in (2, 4))
    assert evicted_after(before, after, gpus=2) == "xx"


@pytest.mark.parametrize("owned", ["running", "pending"])
def test_owner_references_after_the_bind_make_no_leader(owned):
    def own_all(members):
        others = members[1:] + members[:1]
        if owned == "pending":
            others = [pod(f"new{index}", gpu=99, group="g") for index in range(4)]
        for owner, each in zip(members, others, strict=True):
            each["metadata"] |= owned_by(owner)
        return others if owned == "pending" else ()

    assert len(evicted_after(group("g", 2), group("g", 2), edit=own_all)) == 1


def test_single_pods_that_are_given_an_owner_do_not_become_a_gang():
    owner = job(annotations={"kai.scheduler/batch-min-member": "2"})
    pods = running("a", owner, queue="default", preemptible=True), running("b", owner, queue="default")
    assert list(plan(node("n", gpu=8), owner, pods, pod("urgent", gpu=4, priority=9)).evicted) == ["a"]


@pytest.mark.parametrize(("was_whole", "lost"), [(False, 1), (True, 2)])
def test_a_disruption_mode_counts_as_at_the_bind(was_whole, lost):
    spec = {"schedulingPolicy": {"gang": {"minCount": 1}}, "disruptionMode": {"all": {}}}
    native = obj("scheduling.k8s.io/v1beta1", "PodGroup", "g", spec=spec)
    pods = [running(name, queue="default", preemptible=True, evictedWhole=was_whole) for name in "ab"]
    for each in pods:
        each["spec"]["schedulingGroup"] = {"podGroupName": "g"}
    assert len(plan(node("n", gpu=8), native, pods, pod("urgent", gpu=4, priority=9)).evicted) == lost
