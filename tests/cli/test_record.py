"""`moorage record` against a real API server. The tests bind and end the pods, as any scheduler might."""

import csv
import json
import signal
import time

import pytest

from moorage.model.format import format_time
from moorage.sandbox.scheduler import MOORAGE
from tests.support.cluster import node, pod
from tests.support.live import gang
from tests.support.waiting import eventually

FOREIGN = {"schedulerName": "volcano"}


def owned(manifest, kind, name):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest


def bind(api, name):
    binding = {"metadata": {"name": name}, "target": {"name": "a"}}
    api.request("POST", api.path("pods", name, "default") + "/binding", binding)


def set_status(plane, name, **status):
    plane.kubectl("patch", "pod", name, "--subresource=status", "-p", json.dumps({"status": status}))


def rows(folder):
    return list(csv.DictReader((folder / "pods.csv").read_text().splitlines()))


@pytest.fixture
def start(plane, proxy, tmp_path):
    def started():
        process = plane.workspace.spawn(
            "record", [*MOORAGE, "record", tmp_path, "--kubeconfig", proxy.kubeconfig]
        )
        process.wait_until(lambda: "recording https://" in process.log())
        return process

    return started


def test_a_recording_outlasts_a_cut_watch_and_is_replayed(moorage, plane, api, proxy, start, tmp_path):
    api.create(node("a", gpus=8, cpu=64, labels={"nvidia.com/gpu.product": "H100"}))
    api.create(owned(pod("agent", resources={"cpu": "2"}, nodeName="a"), "DaemonSet", "agent"))
    api.create(owned(pod("web-1", gpus=1, nodeName="a", **FOREIGN), "ReplicaSet", "web"))
    recorder = start()

    api.create_all(gang("train", 2, gpus=2, group={"queue": "research"}, **FOREIGN))
    api.create(pod("share", annotations={"gpu-fraction": "0.25"}, nodeName="a", **FOREIGN))
    api.create(pod("stuck", gpus=64, schedulerName="default-scheduler"))
    for name in ("train-0", "train-1"):
        bind(api, name)
    preempted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    set_status(plane, "web-1", conditions=[preempted])
    api.delete("pods", "web-1", grace=0)
    api.create(owned(pod("web-2", gpus=1, nodeName="a", **FOREIGN), "ReplicaSet", "web"))
    eventually(lambda: rows(tmp_path))  # a pod is on disk as soon as it has ended

    proxy.fault = lambda seen: "drop"
    proxy.cut_watches()
    recorder.wait_until(lambda: "cannot follow pods" in recorder.log())
    api.create(pod("brief", gpus=1, nodeName="a", **FOREIGN))
    api.delete("pods", "brief", grace=0)
    ended = format_time(time.time())
    container = {"name": "main", "state": {"terminated": {"exitCode": 0, "finishedAt": ended}}}
    set_status(plane, "train-0", phase="Succeeded", containerStatuses=[container])
    proxy.fault = lambda seen: None
    recorder.popen.send_signal(signal.SIGINT)  # before the watch has resumed
    assert recorder.popen.wait(60) == 0

    found = rows(tmp_path)
    columns = ("pod", "outcome", "num_gpu", "gpu_milli", "queue", "min_member")
    assert sorted(tuple(map(row.get, columns)) for row in found) == [
        ("default/brief", "finished", "1", "1000", "default", ""),
        ("default/share", "running", "1", "250", "default", ""),
        ("default/stuck", "pending", "64", "1000", "default", ""),
        ("default/train-0", "finished", "2", "1000", "research", "2"),
        ("default/train-1", "running", "2", "1000", "research", "2"),
        ("default/web-1", "evicted", "1", "1000", "default", ""),
        ("default/web-1", "running", "1", "1000", "default", ""),
    ]
    assert [row["end_time"] for row in found if row["pod"] == "default/train-0"] == [ended]
    assert len({row["group"] for row in found if row["queue"] == "research"}) == 1
    assert (tmp_path / "nodes.csv").read_text().splitlines()[1:] == ["a,62000,524288,8,H100"]
    assert proxy.writes() == []

    files = "--nodes", tmp_path / "nodes.csv", "--pods", tmp_path / "pods.csv"
    result = json.loads(moorage("simulate", *files, "-o", "json").out)
    assert (result["pods"], result["actual"]["evictions"], result["policies"][0]["placed"]) == (5, 1, 5)
    assert [each["queue"] for each in result["actual"]["queues"]] == ["default", "research"]


def test_a_recording_is_kept_on_sigterm_and_continued_by_one_process_at_a_time(
    moorage, plane, api, start, tmp_path
):
    api.create_all([node("a"), pod("first", gpus=1, nodeName="a")])
    recorder, again = start(), ("record", tmp_path, "--kubeconfig", plane.kubeconfig, "--duration", "0.1")
    assert "another moorage record is writing" in moorage(*again, status=2).err
    recorder.popen.terminate()
    assert recorder.popen.wait(60) == 0
    api.delete("pods", "first", grace=0)
    api.create(pod("second", gpus=1, nodeName="a"))
    with (tmp_path / "pods.csv").open("a") as file:
        file.write("default/cut,2026-")
    assert "wrote 1 pod;" in moorage(*again).err
    assert [row["pod"] for row in rows(tmp_path)] == ["default/first", "default/second"]


def test_a_missing_right_fails_at_once(moorage, proxy, tmp_path):
    proxy.fault = lambda seen: (403, "nodes is forbidden") if "/nodes" in seen.path else None
    assert "nodes is forbidden" in moorage("record", tmp_path, "--kubeconfig", proxy.kubeconfig, status=1).err


@pytest.mark.parametrize("name", ["pods.csv", "nodes.csv"])
def test_other_files_are_left_alone(moorage, plane, tmp_path, name):
    (tmp_path / name).write_text("mine\n")
    printed = moorage("record", tmp_path, "--kubeconfig", plane.kubeconfig, status=2)
    assert f"{name} is not from moorage record" in printed.err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine\n")]
