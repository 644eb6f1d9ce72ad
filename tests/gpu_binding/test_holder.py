"""The holder's agent, with a stand-in for NVML."""

import os
import sys

import pynvml
import pytest

from moorage.agents.holder import visible_device
from moorage.errors import Failure
from moorage.objects import keys
from moorage.objects.writes.cards import HolderSpec, holder_pod
from moorage.sandbox.scheduler import MOORAGE
from tests.support.cluster import namespace
from tests.support.sharing import FAKE_NVML, HOLDERS, holders
from tests.support.waiting import eventually


def test_the_agent_records_its_gpu_on_its_pod_and_keeps_running(plane, api, tmp_path):
    api.create(namespace(HOLDERS, {"pod-security.kubernetes.io/enforce": "restricted"}))
    created = api.create(holder_pod("n", "n-0", HolderSpec("moorage")))
    (tmp_path / "pynvml.py").write_text(FAKE_NVML)
    container = created["spec"]["containers"][0]
    fields = {each["name"]: each["valueFrom"]["fieldRef"] for each in container["env"] if "valueFrom" in each}
    env = {
        name: created["metadata"][field["fieldPath"].removeprefix("metadata.")]
        for name, field in fields.items()
    }
    search_path = os.pathsep.join([str(tmp_path), *sys.path])
    env |= {"PYTHONPATH": search_path, "KUBECONFIG": str(plane.kubeconfig)}
    env["NVIDIA_VISIBLE_DEVICES"] = "GPU-fake-0"
    agent = plane.workspace.spawn("holder", [*MOORAGE, *container["args"]], env)
    eventually(lambda: holders(api)["n-0"]["annotations"].get(keys.HOLDER_DEVICE) == "GPU-fake-0")
    assert holders(api)["n-0"]["annotations"][keys.CARD_MEMORY] == "16384"
    assert created["status"]["qosClass"] == "Burstable"
    assert agent.running and agent.terminate() == 0


def no_library():
    raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)


@pytest.mark.parametrize(
    "function, answer, cause",
    [
        ("nvmlInit", no_library, "--holder-runtime-class"),
        ("nvmlDeviceGetCount", lambda: 0, "sees 0"),
        ("nvmlDeviceGetCount", lambda: 8, "sees 8"),
        ("nvmlDeviceGetMigMode", lambda _: [pynvml.NVML_DEVICE_MIG_ENABLE] * 2, "MIG"),
    ],
)
def test_the_agent_fails_unless_it_sees_exactly_one_whole_gpu(monkeypatch, function, answer, cause):
    sound = dict.fromkeys(("nvmlInit", "nvmlShutdown", "nvmlDeviceGetHandleByIndex"), lambda *_: None)
    for name, stand_in in (sound | {"nvmlDeviceGetCount": lambda: 1, function: answer}).items():
        monkeypatch.setattr(pynvml, name, stand_in)
    with pytest.raises(Failure, match=cause):
        visible_device()
