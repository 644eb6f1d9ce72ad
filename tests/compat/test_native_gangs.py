"""Kubernetes' own PodGroup and Workload, on files."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from moorage.live.gang_peers import inseparable_peers, peers_to_release
from moorage.model.groups import Group
from moorage.model.tasks import Task
from moorage.objects.kinds import kind_of
from moorage.objects.snapshot import snapshot_manifest
from moorage.offline.inventory import Inventory
from moorage.offline.targets import TargetName, find_target
from tests.support.catalogs import owned_by
from tests.support.manifests import (
    GPU,
    flat,
    group,
    node,
    nodes,
    obj,
    plan,
    pod,
    pods,
    priority_class,
    queue,
    template,
)
from tests.support.timeline import Timeline

FULL = "InsufficientResources"
CLASSES = priority_class("low", 1), priority_class("high", 9)
IN_RACK = {"schedulingConstraints": {"topology": [{"key": "rack"}]}}
ALL = [{"disruptionMode": {"all": {}}}, {"disruptionMode": "PodGroup", "version": "v1alpha2"}]
SINGLE = [{}, {"disruptionMode": {"single": {}}}, {"disruptionMode": "Pod", "version": "v1alpha2"}]


def policy(minimum):
    return {"basic": {}} if minimum is None else {"gang": {"minCount": minimum}}


def native(minimum, version="v1beta1", labels=None, annotations=None, **spec):
    spec = {"schedulingPolicy": policy(minimum)} | spec
    return obj(
        f"scheduling.k8s.io/{version}", "PodGroup", "g", labels=labels, annotations=annotations, spec=spec
    )


def members(count, prefix="g", **options):
    return pods(prefix, count, gpu=1, schedulingGroup={"podGroupName": "g"}, **options)


def workload(name="w", labels=None, **minimums):
    entries = [{"name": entry, "policy": policy(minimum)} for entry, minimum in minimums.items()]
    return obj("scheduling.k8s.io/v1alpha1", "Workload", name, labels=labels, spec={"podGroups": entries})


def replica(prefix, count, entry="workers", key="", name="w", **options):
    reference = {"name": name, "podGroup": entry, "podGroupReplicaKey": key}
    return pods(prefix, count, gpu=1, workloadRef=reference, **options)


def under(owner, children):
    return [child | {"metadata": child["metadata"] | owned_by(owner)} for child in children]


def stored(manifest):
    return manifest | {"metadata": manifest["metadata"] | {"resourceVersion": "7"}}


@pytest.mark.parametrize("version", ["v1alpha2", "v1alpha3", "v1beta1"])
@pytest.mark.parametrize("minimum, placed", [(4, 0), (3, 3), (2, 3), (None, 3)])
def test_a_gang_is_placed_to_its_minimum_or_not_at_all(version, minimum, placed):
    result = plan(node("a", gpu=3), native(minimum, version), members(4))
    assert (len(result.placed), set(result.waiting.values()), result.warnings) == (placed, {FULL}, "")


def test_pods_wait_for_their_group_and_follow_an_edit_of_its_minimum():
    assert plan(node("a", gpu=2), members(1)).waiting == {"g-0": "GroupMissing"}
    assert plan(node("a", gpu=2), native(2), members(1)).waiting == {"g-0": "GangIncomplete"}
    cluster = Timeline(node("a", gpu=2), members(3))
    assert not cluster.first.placed and not cluster.put(native(3)).placed
    assert len(cluster.put(native(2)).placed) == 2


def test_the_topology_key_binds_elastic_pods_and_running_ones_fix_its_value():
    racks = [node("a", gpu=2, labels={"rack": "1"}), node("b", gpu=8, labels={"rack": "2"}), node("c", gpu=8)]
    result = plan(racks, native(1, **IN_RACK), members(1, "old", on="a"), members(2))
    assert (result.placed, result.waiting) == ({"g-0": "a"}, {"g-1": "TopologyUnsatisfied"})
    assert not plan(racks[2], native(None, **IN_RACK), members(1)).placed


def urgent(gpus=1):
    return pod("urgent", gpu=gpus, priority=9)


@pytest.mark.parametrize("mode", ALL)
@pytest.mark.parametrize("minimum", [None, 2])
def test_disruption_mode_all_takes_every_pod_or_none(mode, minimum):
    cluster = [nodes("n", 3, gpu=1), native(minimum, **mode), urgent()]
    running = [members(1, f"g{i}", on=f"n-{i}", preemptible=True) for i in range(3)]
    assert len(plan(cluster, running).evicted) == 3
    assert not plan(cluster, running[:2], members(1, on="n-2", preemptible=False)).evicted


def test_a_group_that_goes_whole_costs_all_of_its_pods():
    lone = pod("lone", gpu=1, on="a", ran=40, preemptible=True)
    result = plan(node("a", gpu=4), native(1, **ALL[0]), members(3, on="a", preemptible=True), lone, urgent())
    assert result.evicted == {"lone": "Preempted"}


def test_a_closing_zone_takes_such_a_group_whole_despite_its_budget():
    zoned = node("a", gpu=1, labels={"volcano.sh/revocable-zone": "night"})
    whole = native(1, annotations={"volcano.sh/jdb-max-unavailable": "1"}, **ALL[0])
    running = [members(1, name, on=name, preemptible=True) for name in "ab"]
    result = plan(
        zoned, node("b", gpu=1), whole, running, settings={"revocableZones": {"night": "22:00-06:00"}}
    )
    assert result.evicted == {"a-0": "ZoneClosed", "b-0": "ZoneClosed"}
    assert "budget is ignored" in result.warnings


@pytest.mark.parametrize("mode", SINGLE)
@pytest.mark.parametrize("wanted, evicted", [(1, 1), (2, 3)])
def test_disruption_mode_single_never_leaves_a_gang_below_its_minimum(mode, wanted, evicted):
    result = plan(node("a", gpu=3), native(2, **mode), members(3, on="a", preemptible=True), urgent(wanted))
    assert len(result.evicted) == evicted


@pytest.mark.parametrize(
    "gang, own, preempts",
    [
        (native(1, priorityClassName="high"), 0, True),
        (native(1, priority=9, priorityClassName="deleted"), 0, True),
        (native(1, priorityClassName="low"), 9, False),
        (native(1, priority=9, preemptionPolicy="Never"), 9, False),
        (native(1, priority=2_000_000_000), 0, False),
        (native(1), 9, False),
        (stored(native(1, "v1alpha2")), 9, True),
    ],
)
def test_the_groups_priority_counts(gang, own, preempts):
    victim = pod("victim", gpu=1, on="a", priority=5, preemptible=True)
    result = plan(CLASSES, node("a", gpu=1), victim, gang, members(1, priority=own))
    assert (bool(result.evicted), result.warnings) == (preempts, "")


@pytest.mark.parametrize(
    "spec, reason, named",
    [
        ({"schedulingPolicy": {}}, "InvalidRequest", "exactly one"),
        ({"schedulingPolicy": policy(1) | policy(None)}, "InvalidRequest", "exactly one"),
        ({"schedulingPolicy": policy(0)}, "InvalidRequest", "minCount"),
        ({"schedulingPolicy": policy("many")}, "InvalidRequest", "minCount"),
        ({"disruptionMode": {"some": {}}}, "InvalidRequest", "disruptionMode"),
        ({"schedulingConstraints": {"topology": [{"key": "a"}, {"key": "b"}]}}, "InvalidRequest", "one key"),
        ({"schedulingConstraints": {"topology": [{}]}}, "InvalidRequest", "label key"),
        ({"parentCompositePodGroupName": "top"}, "Unsupported", "CompositePodGroup"),
        ({"resourceClaims": [{"name": "c", "resourceClaimTemplateName": "t"}]}, "Unsupported", "template"),
    ],
)
def test_an_unusable_group_keeps_only_its_own_pods_pending(spec, reason, named):
    result = plan(node("a", gpu=2), native(1, **spec), members(1), pod("other", gpu=1))
    assert (list(result.placed), result.waiting) == (["other"], {"g-0": reason})
    assert "PodGroup/g: " in result.warnings and named in result.warnings


def test_each_replica_key_of_a_workload_is_a_gang():
    launcher = replica("l", 1, "launcher")
    objects = workload(workers=2, launcher=None), replica("a", 2, key="a"), replica("b", 2, key="b"), launcher
    result = plan(node("n", gpu=4), objects, replica("c", 1, key="c"))
    assert result.placed.keys() == {"a-0", "a-1", "l-0"}
    assert result.waiting == {"b-0": FULL, "b-1": FULL, "c-0": "GangIncomplete"}
    assert result.by_name("groups")["w:workers:a"]["phase"] == "Running"


def test_pods_wait_for_their_workload_and_its_entry():
    result = plan(
        node("n", gpu=4), workload(bad=0), replica("a", 1), replica("b", 1, name="x"), replica("c", 1, "bad")
    )
    assert result.waiting == {"a-0": "GroupMissing", "b-0": "GroupMissing", "c-0": "InvalidRequest"}
    assert "Workload w has no pod group 'workers'" in result.by_name("pending")["a-0"]["message"]
    assert result.warnings.startswith("Workload/w: ") and "\n" not in result.warnings
    cluster = Timeline(node("n", gpu=2), replica("a", 2), workload(other=1))
    assert not cluster.first.placed and len(cluster.put(workload(workers=2)).placed) == 2


def test_the_queue_is_named_by_the_group_the_workload_or_an_owner():
    in_team, cluster = {"kai.scheduler/queue": "team"}, [node("n", gpu=8), queue("team", capability={GPU: 1})]
    job = obj("batch/v1", "Job", "j", labels=in_team)
    for objects in (
        [native(2, labels=in_team), members(2)],
        [workload(labels=in_team, workers=2), replica("a", 2)],
        [native(2), job, under(job, members(2))],
    ):
        assert list(plan(cluster, objects).waiting.values()) == ["QueueLimit"] * 2


def test_an_owner_opts_in_to_eviction_but_need_not_be_in_the_file():
    job = obj("batch/v1", "Job", "j", annotations={"volcano.sh/preemptable": "true"})
    assert len(plan(node("a", gpu=2), native(2), job, under(job, members(2, on="a")), urgent()).evicted) == 2
    result = plan(node("a", gpu=2), native(2), under(obj("kubeflow.org/v1", "TFJob", "t"), members(2)))
    assert (len(result.placed), result.warnings) == (2, "")


def test_a_basic_group_does_not_split_the_gang_of_an_owner():
    job = obj("batch/v1", "Job", "j", annotations={"kai.scheduler/batch-min-member": "3"})
    objects = node("a", gpu=2), job, under(job, members(3))
    assert not plan(objects, native(None)).placed
    assert len(plan(objects, native(2)).placed) == 2


@pytest.mark.parametrize("name, placed, warns", [("mine", 2, True), ("podgroup-1234", 0, False)])
def test_another_dialects_group_goes_first_unless_a_controller_made_it(name, placed, warns):
    result = plan(node("a", gpu=2), native(3), group(name, 1), members(3, group=name))
    assert (len(result.placed), "has no effect" in result.warnings) == (placed, warns)


@pytest.mark.parametrize(
    "scheduling, placed",
    [
        ({"schedulingPolicy": {"gang": {}}}, 0),
        ({"schedulingPolicy": policy(2)}, 3),
        ({"schedulingPolicy": policy(2)} | IN_RACK, 2),
        ({}, 3),
    ],
)
def test_a_job_is_expanded_to_the_group_that_it_asks_for(scheduling, placed):
    spec = {"parallelism": 4, "scheduling": scheduling, "template": template(gpu=1, priorityClassName="high")}
    cluster = node("a", gpu=2, labels={"rack": "1"}), node("b", gpu=1), pod("old", gpu=2, age=9, priority=1)
    result = plan(CLASSES, cluster, obj("batch/v1", "Job", "j", spec=spec))
    assert (len(result.placed.keys() - {"old"}), result.warnings) == (placed, "")


@pytest.mark.parametrize("mode", ALL)
def test_a_snapshot_plans_as_its_cluster_does(mode):
    running = [native(None, priority=1, **mode), members(2, on="a", preemptible=True)]
    objects = list(
        flat([node("a", gpu=2), running, workload(workers=2), replica("w", 3, key="k", priority=9)])
    )
    kinds = (kind_of(each["apiVersion"], each["kind"]) for each in objects)
    result = plan(
        snapshot_manifest(kind, kind.convert(each)) for kind, each in zip(kinds, objects, strict=True)
    )
    assert (len(result.evicted), len(result.placed)) == (2, 2)
    assert result.document == plan(objects).document


@pytest.mark.parametrize("name, count", [("podgroup/g", 2), ("workload/w", 3), ("w:workers:b", 1)])
def test_why_finds_the_pods_of_a_group_or_workload(name, count):
    objects = [native(2), members(2, "m"), workload(workers=2), replica("a", 2), replica("b", 1, key="b")]
    target = find_target(Inventory.of(flat(objects), "test"), TargetName.parse(name, "default"))
    assert len(target.pods) == count


@pytest.mark.parametrize(("mode", "goes_whole"), [(ALL[0], True), (SINGLE[1], False)])
def test_a_repair_takes_no_pod_alone_from_a_group_that_goes_whole(mode, goes_whole):
    objects = [native(1, **mode), members(1, "old", on="n", ran=60), members(2, on="n"), pod("other", on="n")]
    engine = plan(node("n", gpu=8), objects).planner.engine
    tasks = {key: replace(each.task, uid=key) for key, each in engine.jobs.pods.items()}
    groups = {key: job.group for key, job in engine.jobs.gangs.items()}
    informers = SimpleNamespace(all={Task: tasks, Group: groups}.get)
    bound_with, running_with = (
        {task.key for task in peers(informers, tasks["default/g-0"])}
        for peers in (peers_to_release, inseparable_peers)
    )
    assert bound_with == ({"default/g-1"} if goes_whole else set())
    assert running_with == ({"default/g-1", "default/old-0"} if goes_whole else set())
