"""`why` and `queues` beside a running scheduler, for an operator and for a user of one namespace."""

import json
import os
import subprocess
import sysconfig

import pytest

from moorage.kube.config import load_config
from moorage.live import answer_writer, status_record
from moorage.live.settings_file import SettingsFile
from moorage.model.settings import Settings
from moorage.objects.status_record import StatusRecord, status_manifest
from moorage.sandbox.programs import program
from tests.support import manifests
from tests.support.cluster import GPU, bound, namespace, node, pod
from tests.support.in_process import leading
from tests.support.live import HIGH, VOLCANO_GROUPS, events
from tests.support.manifests import VOLCANO, obj
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"
WHY = "moorage.dev/why"
OWN_KINDS = ("pods", "events", VOLCANO_GROUPS, "reservations.scheduling.volcano.sh")
IN_SHARED = {"scheduling.volcano.sh/queue-name": "shared"}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    for name in ("FIRST_AFTER", "REFRESH_AFTER", "POLL", "PAUSE_FACTOR"):
        monkeypatch.setattr(answer_writer, name, 0.05)
    monkeypatch.setattr(status_record, "PERIOD", 0.05)


def grant(api, where, resources, **rule):
    groups = ["", "scheduling.volcano.sh", "batch.volcano.sh"]
    role, user = ({"apiGroup": RBAC, "kind": kind, "name": "alice"} for kind in ("Role", "User"))
    rules = [{"apiGroups": groups, "resources": resources, "verbs": ["list"], **rule}]
    api.create(obj(f"{RBAC}/v1", "Role", f"{where}/alice", rules=rules))
    api.create(obj(f"{RBAC}/v1", "RoleBinding", f"{where}/alice", roleRef=role, subjects=[user]))


@pytest.fixture
def alice(plane, api):
    """The kubeconfig of a user who may read only the namespace `team`."""
    api.create_all([namespace("team"), namespace("secret"), manifests.queue("shared")])
    grant(api, "team", ["pods", "events", "podgroups", "reservations", "jobs"])
    certificate, key = plane.issue_certificate("alice", "team")
    return plane.write_kubeconfig("alice", {"client-certificate": str(certificate), "client-key": str(key)})


def settings(tmp_path, text):
    (tmp_path / "settings.yaml").write_text(text)
    return SettingsFile(tmp_path / "settings.yaml")


def annotations(api, resource, name):
    return api.get(resource, name, "team")["metadata"].get("annotations", {})


def readable_in_team(api):
    return json.dumps(
        [api.items(resource, "team") for resource in OWN_KINDS] + api.items("events", "default")
    )


def test_a_tenant_gets_the_whole_answer_and_no_name_of_another(moorage, plane, api, alice, tmp_path):
    theirs = {"namespace": "secret", "annotations": IN_SHARED | {"moorage.dev/expected-runtime": "1h"}}
    in_gang = {"namespace": "team", "annotations": {"scheduling.k8s.io/group-name": "train"}}
    api.create_all([node("a"), HIGH, pod("hush-running", 4, nodeName="a", **theirs)])
    api.create(pod("hush-big", 8, priorityClassName="high", **theirs))
    api.create(obj(VOLCANO, "PodGroup", "team/train", spec={"minMember": 2, "queue": "shared"}))
    api.create_all([pod(f"train-{index}", 1, **in_gang) for index in range(2)])
    tasks = [{"name": "w", "replicas": 1, "template": {"spec": pod("", 1)["spec"]}}]
    booking = {"owners": [{"labelSelector": {}}], "tasks": tasks, "queue": "shared"}
    api.create(obj(VOLCANO, "Reservation", "team/booked", spec=booking))

    def why(name):
        return moorage("why", name, "-n", "team", "--kubeconfig", alice).out

    with leading(plane.kubeconfig, settings_file=settings(tmp_path, "holdAfter: 0s")):
        eventually(lambda: "behind" in annotations(api, "pods", "train-0").get(WHY, ""))
        printed = eventually(lambda: "Expected to start at" in (text := why("train-1")) and text)
        assert "it would fit, but the room is held for a job of another namespace" in printed
        assert "queue shared uses 4 GPUs, and its fair share is 8" in printed
        assert "it is behind" in printed and "it would start now if it stated a run time of" in printed
        eventually(lambda: "held for a job of another namespace" in why("booked"))
        eventually(lambda: "train-1" in events(api, "FailedScheduling") and events(api, "Unschedulable"))
        assert "hush" not in printed + readable_in_team(api) and "secret" not in readable_in_team(api)
        operators = moorage("why", "train", "-n", "team", "--kubeconfig", plane.kubeconfig).out
        assert "held for secret/hush-big" in operators  # by the scheduler's holdAfter

        assert "ConfigMaps in kube-public" in moorage("queues", "--kubeconfig", alice, status=1).err
        grant(api, "kube-public", ["configmaps"])
        eventually(
            lambda: '"shared"' in plane.kubectl("get", "cm", "-n", "kube-public", "-ojsonpath={..data.*}")
        )
        command = [program("kubectl"), "moorage", "queues", "-o", "json", "--kubeconfig", alice]
        env = os.environ | {"PATH": sysconfig.get_path("scripts")}
        shown = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
        (shared,) = (each for each in json.loads(shown)["queues"] if each["queue"] == "shared")
        assert (shared["allocated"][GPU], shared["fairShare"][GPU]) == ("4", "8")
        stated = json.dumps(api.items("configmaps", "kube-public"))
        assert "hush" not in stated and "secret" not in stated

        api.delete("pods", "hush-big", "secret")
        eventually(lambda: len(bound(api, "team")) == 2 and WHY not in annotations(api, "pods", "train-0"))


def test_the_record_of_a_release_of_any_name_is_read_with_a_right_to_that_name_alone(api, alice):
    for name in ("gpus-moorage", "other-moorage"):
        api.create(status_manifest(f"{name}-status", StatusRecord(frozenset({name}), Settings())))
    assert status_record.read_status_records(load_config(alice)) is None
    grant(api, "kube-public", ["configmaps"], resourceNames=["gpus-moorage-status"])
    (record,) = eventually(lambda: status_record.read_status_records(load_config(alice)))
    assert record.scheduler_names == {"gpus-moorage"}


def test_a_booking_does_not_tell_where_others_pods_run_or_until_when(plane, api, alice):
    theirs = pod("hush", 4, namespace="secret", nodeName="a")
    api.create_all([node("a"), theirs, pod("own", 4, namespace="team", nodeName="a")])
    tasks = [{"name": "w", "replicas": 1, "template": {"spec": pod("", 8)["spec"]}}]
    later = {"moorage.dev/start-time": "2099-01-01T00:00:00Z"}
    spec = {"owners": [{"labelSelector": {}}], "tasks": tasks}
    api.create(obj(VOLCANO, "Reservation", "team/booked", annotations=later, spec=spec))
    with leading(plane.kubeconfig):
        stated = eventually(lambda: "team/own" in (text := readable_in_team(api)) and text)
    assert "evicted: a job of another namespace, team/own (on a with no known end)" in stated
    assert "hush" not in stated


def test_a_victim_is_not_told_whom_it_made_room_for(plane, api, alice):
    in_gang = {"scheduling.k8s.io/group-name": "g", "volcano.sh/preemptable": "true"}
    api.create_all([node("a"), HIGH, obj(VOLCANO, "PodGroup", "team/g", spec={"minMember": 2})])
    api.create_all([pod(f"g-{i}", 4, namespace="team", annotations=in_gang, nodeName="a") for i in range(2)])
    api.create(pod("hush", 8, namespace="secret", priorityClassName="high"))
    with leading(plane.kubeconfig):
        eventually(lambda: len(events(api, "Preempted")) == 2)
    assert set(events(api, "Preempted").values()) == {
        "Evicted from a to make room for a job of another namespace"
    }
    assert "GangEviction" in readable_in_team(api) and "hush" not in readable_in_team(api)


def test_a_volcano_job_with_no_pods_has_an_answer_for_both(moorage, plane, api, alice):
    tasks = [{"name": "w", "replicas": 3, "template": {"spec": pod("", 2)["spec"]}}]
    spec = {"schedulerName": "moorage", "queue": "small", "minAvailable": 3, "tasks": tasks}
    api.create_all([node("a"), manifests.queue("small", capability={GPU: 4})])
    job = api.create(obj("batch.volcano.sh/v1alpha1", "Job", "team/big", spec=spec))
    assert (
        "no scheduler has stated any"
        in moorage("why", "big", "-n", "team", "--kubeconfig", plane.kubeconfig).err
    )
    uid = job["metadata"]["uid"]
    group = obj(
        VOLCANO,
        "PodGroup",
        f"team/big-{uid}",
        spec={"minMember": 3, "queue": "small", "minResources": {GPU: 6}},
    )
    owner = {"apiVersion": job["apiVersion"], "kind": "Job", "name": "big", "uid": uid, "controller": True}
    group["metadata"]["ownerReferences"] = [owner]
    api.create(group)
    with leading(plane.kubeconfig):
        eventually(lambda: WHY in annotations(api, VOLCANO_GROUPS, f"big-{uid}"))
        eventually(lambda: api.get(VOLCANO_GROUPS, f"big-{uid}", "team").get("status", {}).get("conditions"))
        for kubeconfig in (alice, plane.kubeconfig):
            printed = moorage("why", "vcjob/big", "-n", "team", "--kubeconfig", kubeconfig).out
            assert "team/big waits: QueueLimit" in printed and "it has no pods yet" in printed
            assert f"if the limit of queue small were 6 {GPU}" in printed
        api.patch("queues.scheduling.volcano.sh", "small", {"spec": {"capability": {GPU: 6}}})
        eventually(lambda: WHY not in annotations(api, VOLCANO_GROUPS, f"big-{uid}"))


@pytest.mark.parametrize("command", [["queues"], ["why", "p"]])
def test_the_default_settings_stand_in_for_a_record_that_cannot_be_read(moorage, api, proxy, command):
    api.create_all([node("a"), pod("p", 1)])
    proxy.fault = lambda seen: 400 if "configmaps" in seen.path else None
    printed = moorage(*command, "--kubeconfig", proxy.kubeconfig)
    assert "default" in printed.out
    assert "default settings: the scheduler's status record could not be read (the API server" in printed.err
