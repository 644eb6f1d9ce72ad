from fractions import Fraction

import pytest

from moorage import Resources
from moorage.model.gpus import Share, SharingProtocol
from moorage.model.numa import ContainerKind
from moorage.model.requirements import HostPort, Toleration
from moorage.model.storage import Mount
from moorage.model.tasks import Lifecycle, Task
from tests.support.catalogs import Model, bare_pod, manifest, priority_class

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
PREEMPTABLE = "volcano.sh/preemptable"
PER_CONTAINER = "nvidia.com/container.main.gpu-memory."


def task(*others, **pod):
    return Model(*others, bare_pod(**pod)).task()


def on_nodes(**requirement):
    terms = [{"matchExpressions": [{"key": "k", **requirement}]}]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


def near(**term):
    return {"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": "zone", **term}]}}}


def spread(**fields):
    constraint = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", **fields}
    return {"topologySpreadConstraints": [constraint]}


def container(name, limits=None, requests=None, **fields):
    return {"name": name, "resources": {"requests": requests, "limits": limits}, **fields}


@pytest.mark.parametrize(
    ("pod", "reason", "cause"),
    [
        (on_nodes(operator="Like", values=["a"]), "InvalidRequest", "operator 'Like'"),
        (on_nodes(operator="In"), "InvalidRequest", "at least one value"),
        (on_nodes(operator="Exists", values=["a"]), "InvalidRequest", "takes no values"),
        (on_nodes(operator="Gt", values=["1.5"]), "InvalidRequest", "one whole number"),
        (on_nodes(operator="Exists", key="a b"), "InvalidRequest", "label key"),
        ({"nodeSelector": {"k": "a b"}}, "InvalidRequest", "label value"),
        (near(topologyKey=""), "InvalidRequest", "topologyKey is missing"),
        (
            near(namespaceSelector={"matchExpressions": [{"key": "k", "operator": "Gt"}]}),
            "InvalidRequest",
            "'Gt'",
        ),
        ({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 101}]}}}, "InvalidRequest", "weight"),
        (spread(maxSkew=0), "InvalidRequest", "maxSkew"),
        (spread(whenUnsatisfiable="ScheduleAnyway", minDomains=2), "InvalidRequest", "minDomains"),
        ({"tolerations": [{"value": "v"}]}, "InvalidRequest", "no key"),
        ({"limits": {"cpu": "-1"}}, "InvalidRequest", "cpu: '-1' is negative"),
        ({"limits": {"nvidia.com/gpu": "0.5"}}, "InvalidRequest", "whole units"),
        ({"limits": {"gpu": "1"}}, "InvalidRequest", "full name"),
        ({"containers": [container("c", {"cpu": 1}, {"cpu": 2})]}, "InvalidRequest", "above its limit"),
        ({"tolerations": "all"}, "InvalidRequest", "spec.tolerations: expected array, got str"),
        ({"annotations": {"volcano.sh/numa-topology-policy": "tight"}}, "InvalidRequest", "'tight'"),
        ({"annotations": {"gpu-fraction": "500m"}}, "InvalidRequest", "above 0 and below 1"),
        ({"annotations": {"gpu-fraction": "1"}}, "InvalidRequest", "above 0 and below 1"),
        ({"annotations": {"gpu-memory": "8Gi"}}, "InvalidRequest", "whole number"),
        ({"annotations": {"gpu-fraction-num-devices": "2"}}, "InvalidRequest", "needs gpu-fraction"),
        ({"annotations": {"mps": "true"}}, "InvalidRequest", "mps needs gpu-fraction"),
        (
            {"annotations": {"gpu-memory": "1", "gpu-fraction-container-name": "x"}},
            "InvalidRequest",
            "no container",
        ),
        ({"annotations": {PER_CONTAINER + "limit": "1Gi", "gpu-memory": "1"}}, "InvalidRequest", "differs"),
        (
            {"annotations": {PER_CONTAINER + "limit": "1Gi", PER_CONTAINER + "request": "2Gi"}},
            "InvalidRequest",
            "limit",
        ),
        ({"annotations": {"gpu-memory": "1"}, "limits": {"amd.com/gpu": 1}}, "InvalidRequest", "whole GPUs"),
        ({"limits": {"volcano.sh/gpu-memory": 1, "volcano.sh/gpu-number": 1}}, "InvalidRequest", "exclude"),
        ({"resourceClaims": [{"name": "c"}], "limits": {"cpu": "x"}}, "InvalidRequest", "not a quantity"),
        (
            {"resourceClaims": [{"name": "c"}], "schedulingGates": [{"name": "g"}]},
            "InvalidRequest",
            "resourceClaims",
        ),
        ({"limits": {"volcano.sh/vgpu-memory": 1}}, "InvalidRequest", "no card"),
        ({"tolerations": [{"key": "k", "operator": "Gt", "value": "1"}]}, "Unsupported", "Gt"),
        ({"volumes": [{"name": "v", "iscsi": {"lun": 0}}]}, "Unsupported", "inline disk"),
        ({"schedulingGates": [{"name": "example.com/wait"}]}, "Gated", "example.com/wait"),
    ],
)
def test_an_invalid_unsupported_or_gated_pod_is_blocked(pod, reason, cause):
    model = Model(bare_pod(**pod))
    obstacle = model.task().obstacle
    assert obstacle.reason == reason
    assert cause in obstacle.message
    assert model.warnings.startswith("Pod/p: ") == (reason != "Gated")


@pytest.mark.parametrize(
    ("pod", "share"),
    [
        ({"annotations": {"gpu-fraction": "", "gpu-memory": ""}}, None),
        ({"annotations": {"gpu-fraction": "0.1"}}, Share(SharingProtocol.KAI, Fraction(1, 10))),
        (
            {"annotations": {"gpu-memory": "9", "gpu-fraction-num-devices": "2"}},
            Share(SharingProtocol.KAI, None, 9, 2),
        ),
        ({"annotations": {PER_CONTAINER + "limit": "8Gi"}}, Share(SharingProtocol.KAI, memory=8192)),
        (
            {"annotations": {PER_CONTAINER + "request": "1G", "gpu-memory": "953"}},
            Share(SharingProtocol.KAI, memory=953),
        ),
        ({"limits": {"volcano.sh/gpu-memory": "6k"}}, Share(SharingProtocol.VOLCANO, memory=6000)),
        ({"limits": {"volcano.sh/gpu-number": 2}}, Share(SharingProtocol.VOLCANO, 1, devices=2)),
    ],
)
def test_a_share_is_parsed_and_left_out_of_the_request(pod, share):
    read = task(**pod)
    assert (read.requirements.share, read.requirements.request, read.obstacle) == (
        share,
        Resources(pods=1),
        None,
    )


def test_bind_annotations_are_read_only_from_a_bound_pod():
    pod = {
        "labels": {"runai-gpu-group/b": "b", "runai-gpu-group/a": "a"},
        "annotations": {
            "gpu-fraction": "0.5",
            "volcano.sh/topology-decision": '{"numa":{"1":{"cpu":"2"}}}',
            "moorage.dev/promised-end": "1970-01-01T00:01:00Z",
            "moorage.dev/in-turn": "true",
        },
    }
    bound, pending = task(**pod, nodeName="n"), task(**pod)
    assert (bound.cards, bound.zones, bound.promised_end) == (("a", "b"), {1: Resources(cpu=2)}, 60)
    assert (pending.cards, pending.zones, pending.promised_end) == ((), None, None)
    cleared = task(annotations={"moorage.dev/in-turn": ""}, nodeName="n")
    assert (bound.in_turn, pending.in_turn, cleared.in_turn) == (True, False, False)


@pytest.mark.parametrize(("index", "cards"), [("1", ("1",)), ("2, 0", ("0", "2")), ("-1", ()), ("x", ())])
def test_volcano_card_indices(index, cards):
    pod = {"annotations": {"volcano.sh/gpu-index": index}, "limits": {"volcano.sh/gpu-memory": 1}}
    assert task(**pod, nodeName="n").cards == cards


def test_a_malformed_bound_pod_is_still_charged():
    annotations = {"gpu-fraction": "half", "volcano.sh/topology-decision": "{"}
    labels, limits = {"runai-gpu-group": "c"}, {"cpu": 2, "memory": "x"}
    model = Model(bare_pod("p", labels, annotations, limits=limits, nodeName="n", tolerations=7))
    read = model.task()
    assert (read.node, read.obstacle, read.requirements.request) == ("n", None, Resources(cpu=2, pods=1))
    assert (read.cards, read.requirements.share.fraction) == (("c",), 1)
    assert "volcano.sh/topology-decision" in model.warnings


@pytest.mark.parametrize(("namespace", "card"), [("kai-resource-reservation", "c"), ("tenant", None)])
def test_a_holder_counts_only_in_its_namespace(namespace, card):
    labels = {"app": "kai-resource-reservation", "runai-gpu-group": "c"}
    model = Model(bare_pod("h", labels, metadata={"namespace": namespace}, nodeName="n"))
    assert model.only(Task).holds_card == card


@pytest.mark.parametrize(
    ("asked", "running", "granted", "state", "charged"),
    [(4, 2, 2, "Deferred", 4), (1, 2, 1, "", 2), (1, 1, 3, "", 3), (99, 2, 2, "Infeasible", 2)],
)
def test_resize_in_place(asked, running, granted, state, charged):
    status = {
        "containerStatuses": [
            container("main", requests={"cpu": running}, allocatedResources={"cpu": granted})
        ],
        "conditions": [{"type": "PodResizePending", "reason": state}] if state else [],
    }
    assert task(limits={"cpu": asked}, nodeName="n", status=status).requirements.request == Resources(
        cpu=charged, pods=1
    )


@pytest.mark.parametrize(
    ("asked", "running", "granted", "state", "charged"),
    [
        (2, 7, 2, "", 7),
        (2, 2, 2, "", 2),
        (1, 1, 3, "", 3),
        (9, 2, 2, "Deferred", 9),
        (9, 2, 2, "Infeasible", 2),
    ],
)
def test_resize_in_place_at_pod_level(asked, running, granted, state, charged):
    status = {
        "resources": {"requests": {"cpu": running, "memory": "2Gi"}},
        "allocatedResources": {"cpu": granted, "memory": "2Gi"},
        "conditions": [{"type": "PodResizePending", "reason": state}] if state else [],
    }
    resized = task(
        limits={"memory": "1Gi"}, resources={"requests": {"cpu": asked}}, nodeName="n", status=status
    )
    assert resized.requirements.request == Resources(cpu=charged, memory="1Gi", pods=1)


def test_host_ports_come_from_main_containers_and_sidecars():
    def listens(port, **fields):
        return {"ports": [{"containerPort": port, "hostIP": "0.0.0.0"}], **fields}

    pod = {"containers": [listens(1)], "initContainers": [listens(2), listens(3, restartPolicy="Always")]}
    assert task(**pod).requirements.peers is None
    assert task(**pod, hostNetwork=True).requirements.peers.ports == (HostPort(3), HostPort(1))


def test_label_keys_and_namespace_are_filled_in_for_each_pod():
    rule = near(labelSelector={}, matchLabelKeys=["run"], mismatchLabelKeys=["team", "unset"])
    model = Model(*(bare_pod(run, {"run": run, "team": "x"}, **rule) for run in "ab"))
    for run in "ab":
        (term,) = model.task(run).requirements.peers.affinity
        assert term.namespaces == ("default",)
        others = [{"run": other, "team": team} for other in "ab" for team in "xy"]
        assert list(filter(term.selector.matches, others)) == [{"run": run, "team": "y"}]


def test_numa_aligned_resources_follow_the_kubelets_rules():
    fixed = {"cpu": 2, "memory": "1Gi", "ephemeral-storage": "1Gi", "nvidia.com/gpu": 1}
    sidecar = container("s", {"cpu": "100m", "memory": "1Mi"}, restartPolicy="Always")
    guaranteed = task(limits=fixed, initContainers=[sidecar]).requirements.numa.containers
    assert [(each.stage, list(each.aligned)) for each in guaranteed] == [
        (ContainerKind.SIDECAR, ["memory"]),
        (ContainerKind.MAIN, ["cpu", "memory", "nvidia.com/gpu"]),
    ]
    pod_level = task(limits=fixed, resources={"limits": {"cpu": 2, "memory": "1Gi"}})
    assert list(pod_level.requirements.numa.containers[0].aligned) == ["nvidia.com/gpu"]
    assert task(limits={"cpu": 2}).requirements.numa is None


def test_mounts():
    volumes = [{"name": "a", "persistentVolumeClaim": {"claimName": "c"}}, {"name": "b", "ephemeral": {}}]
    assert task(volumes=[*volumes, {"name": "d"}]).mounts == (Mount("default/c"), Mount("default/p-b", True))


@pytest.mark.parametrize(
    ("pod", "lifecycle"),
    [
        ({"annotations": {PREEMPTABLE: "true"}}, Lifecycle(preemptible=True, revocable=True)),
        ({"labels": {PREEMPTABLE: "T"}}, Lifecycle(preemptible=True)),
        (
            {"annotations": {PREEMPTABLE: "yes"}, "labels": {PREEMPTABLE: "true"}},
            Lifecycle(preemptible=False),
        ),
        ({"annotations": {"volcano.sh/revocable-zone": "*"}}, Lifecycle(revocable=True)),
        (
            {"annotations": {PREEMPTABLE: "1", "volcano.sh/revocable-zone": "z"}},
            Lifecycle(True, revocable=False),
        ),
        ({"labels": {"kai.scheduler/preemptibility": "non-preemptible"}}, Lifecycle(kai_preemptible=False)),
        (
            {"labels": {"volcano.sh/cooldown-time": "1m"}, "annotations": {"volcano.sh/cooldown-time": "1h"}},
            Lifecycle(cooldown=60),
        ),
        ({"annotations": {"moorage.dev/expected-runtime": "90m"}}, Lifecycle(run_time=5400)),
        ({"annotations": {"moorage.dev/expected-runtime": "-1h"}}, Lifecycle()),
        (
            {"annotations": {"moorage.dev/expected-runtime": "1s"}, "activeDeadlineSeconds": 9},
            Lifecycle(run_time=9),
        ),
        ({"preemptionPolicy": "Never"}, Lifecycle(preempts=False)),
        ({"priorityClassName": "system-node-critical"}, Lifecycle(critical=True)),
        ({"labels": {"priorityClassName": "system-node-critical"}}, Lifecycle()),
        (
            {"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}},
            Lifecycle(permanent=True, per_node=True),
        ),
        (
            {"annotations": {"kubernetes.io/config.mirror": "x"}},
            Lifecycle(critical=True, permanent=True, per_node=True),
        ),
    ],
)
def test_lifecycle(pod, lifecycle):
    assert task(**pod).lifecycle == lifecycle


@pytest.mark.parametrize(
    ("pod", "priority", "preempts"),
    [
        ({}, 3, True),
        ({"priorityClassName": "missing"}, 3, True),
        ({"priorityClassName": "meek"}, 7, False),
        ({"priorityClassName": "meek", "priority": 5}, 5, False),
        ({"labels": {"priorityClassName": "meek"}, "priority": 5}, 7, False),
        ({"labels": {"priorityClassName": "missing"}, "priority": 5}, 5, True),
        ({"labels": {"priorityClassName": "system-cluster-critical"}}, 3, True),
    ],
)
def test_priority(pod, priority, preempts):
    defaults = [priority_class(f"default-{value}", value, globalDefault=True) for value in (4, 3)]
    read = task(*defaults, priority_class("meek", 7, preemptionPolicy="Never"), **pod)
    assert (read.priority, read.lifecycle.preempts) == (priority, preempts)


def test_a_pod_in_a_file_gets_its_runtime_class_and_an_admitted_one_is_left_alone():
    scheduling = {"nodeSelector": {"vm": "yes"}, "tolerations": [{"key": "vm", "operator": "Exists"}]}
    runtime = manifest(
        "node.k8s.io/v1", "RuntimeClass", overhead={"podFixed": {"cpu": 1}}, scheduling=scheduling
    )
    requirements = task(runtime, runtimeClassName="x").requirements
    assert requirements.request == Resources(cpu=1, pods=1)
    assert Toleration("vm") in requirements.node.tolerations
    assert not requirements.node.selector.matches({})
    assert task(runtime, runtimeClassName="x", nodeSelector={"vm": "no"}).obstacle.reason == "InvalidRequest"
    assert task(
        runtime, runtimeClassName="x", metadata={"resourceVersion": "7"}
    ).requirements.request == Resources(pods=1)


def test_a_project_label_names_only_a_queue_that_exists():
    assert task(labels={"project": "x"}).queue is None
    assert task(manifest("scheduling.run.ai/v2", "Queue"), labels={"project": "x"}).queue == "x"


def test_task_priority_outranks_pod_priority_within_a_group():
    labelled = task(labels={"kai.scheduler/task-priority": "-5"})
    annotated = task(annotations={"volcano.sh/task-priority": "9"}, priority=1)
    assert labelled.rank > annotated.rank > task(priority=8).rank
