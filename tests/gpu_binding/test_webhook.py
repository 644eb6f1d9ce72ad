"""The webhook, as the API server calls it."""

import re
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest

from moorage.objects import keys
from moorage.objects.kai.environment import gpu_env_refs
from moorage.objects.kai.mutation import mutation
from moorage.sandbox.api import Refused
from moorage.sandbox.processes import LOOPBACK
from moorage.sandbox.scheduler import MOORAGE
from tests.support.cluster import pod
from tests.support.sharing import sharer
from tests.support.vgpu import ask

OWN_MEMORY = "nvidia.com/container.{}.gpu-memory.request".format
NO_GPUS = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}


def with_containers(manifest):
    own = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}, {"name": "KEPT", "value": "1"}]
    manifest["spec"]["containers"].append({"name": "second", "image": "example", "env": own})
    manifest["spec"]["initContainers"] = [{"name": "setup", "image": "example"}]
    return manifest


def test_the_chosen_container_is_wired_to_its_config_maps(api, webhook):
    owner = {"apiVersion": "v1", "kind": "Thing", "name": "Own:er." + 25 * "x" + ".cut", "uid": "1"}
    for annotations, metadata, name, pattern in [
        ({keys.GPU_FRACTION: "0.5"}, {"name": "a.b"}, "main", r"a\.b-\w{7}-shared-gpu-0"),
        ({keys.GPU_MEMORY: "9", keys.GPU_CONTAINER: "setup"}, {}, "setup", r"p-\w{7}-shared-gpu-i0"),
        (
            {OWN_MEMORY("second"): "1Gi"},
            {"name": "", "generateName": "g-"},
            "second",
            r"g-\w{7}-shared-gpu-1",
        ),
        (
            {keys.GPU_FRACTION: ".1"},
            {"ownerReferences": [owner]},
            "main",
            r"own-er\.x{25}-\w{7}-shared-gpu-0",
        ),
        ({keys.GPU_FRACTION: "0.5", keys.SHARED_GPU_CONFIGMAP: 70 * "c"}, {}, "main", "c{70}-0"),
    ]:
        asked = with_containers(pod("p", annotations=annotations))
        asked["metadata"] |= metadata
        admitted = api.request("POST", api.path("pods", namespace="default") + "?dryRun=All", asked)
        env_refs, spec = gpu_env_refs(admitted), admitted["spec"]
        assert env_refs.container["name"] == name and re.fullmatch(pattern, env_refs.config_map)
        kept = [{"name": "KEPT", "value": "1"}] if name == "second" else []
        assert env_refs.container["env"] == [*env_refs.variables, *kept]
        assert env_refs.container["envFrom"] == [{"configMapRef": {"name": f"{env_refs.config_map}-evar"}}]
        assert [volume["configMap"]["name"] for volume in spec["volumes"]] == [env_refs.config_map]
        assert spec["runtimeClassName"] == "nvidia"
        others = [each for each in spec["containers"] + spec["initContainers"] if each["name"] != name]
        assert [[e for e in each["env"] if e["name"] != "KEPT"] for each in others] == [[NO_GPUS]] * 2
        assert mutation(admitted, "another", "another") == []


def test_no_sharer_chooses_its_own_gpus_whatever_its_protocol(api, webhook):
    kept, limit = {"name": "KEPT", "value": "1"}, {"name": "CUDA_DEVICE_MEMORY_LIMIT_0", "value": "0"}
    nri = {"nvidia.cdi.k8s.io/container.setup": "k8s.device-plugin.nvidia.com/gpu=GPU-another"}
    for annotations, limits, expected in [
        ({}, ask(100), [kept]),
        ({}, {keys.VOLCANO_GPU_MEMORY: "100"}, [kept, limit]),
        ({keys.GPU_FRACTION: "0.5"}, {"nvidia.com/mig-1g.10gb": "1"}, [kept, limit]),
        ({keys.GPU_FRACTION: "0.5"}, {"nvidia.com/gpu": "0"}, [NO_GPUS, kept, limit]),
    ]:
        asked = with_containers(pod("p", annotations=annotations | nri))
        asked["spec"]["containers"][1]["resources"] = {"limits": limits}
        asked["spec"]["containers"][1]["env"].append(limit)
        admitted = api.request("POST", api.path("pods", namespace="default") + "?dryRun=All", asked)
        assert admitted["spec"]["containers"][1]["env"] == expected
        assert admitted["spec"]["initContainers"][0]["env"] == [NO_GPUS]
        assert nri.keys().isdisjoint(admitted["metadata"].get("annotations", ()))


def test_a_debugging_container_gets_no_gpu(api, webhook):
    api.create(sharer("p"))
    for name in ("first", "second"):
        debugged = api.get("pods", "p")
        added = {"name": name, "image": "example", "env": [NO_GPUS | {"value": "all"}]}
        debugged["spec"].setdefault("ephemeralContainers", []).append(added)
        api.request("PUT", api.path("pods", "p/ephemeralcontainers", "default"), debugged)
    assert [each["env"] for each in api.get("pods", "p")["spec"]["ephemeralContainers"]] == [[NO_GPUS]] * 2


def test_an_invalid_request_is_refused_with_its_cause(api, webhook):
    for manifest, cause in [
        (sharer("p", "1.5"), "above 0 and below 1"),
        (sharer("p", annotations={keys.GPU_MEMORY: "100"}), "exclude each other"),
        (sharer("p", gpus=1), "whole GPUs too"),
        (sharer("p", annotations={keys.GPU_CONTAINER: "absent"}), "no container"),
        (pod("p", annotations={keys.GPU_DEVICES: "2"}), "needs gpu-fraction"),
        (pod("p", annotations={OWN_MEMORY("main"): "lots"}), "gpu-memory.request"),
        (sharer("p", containers=[]), "spec.containers: Required"),
    ]:
        with pytest.raises(Refused, match=cause):
            api.create(manifest)
    api.create_all([sharer("p"), pod("left-to-the-scheduler", resources=ask(100, number=None))])
    with pytest.raises(Refused, match="above 0 and below 1"):
        api.patch("pods", "p", {"metadata": {"annotations": {keys.GPU_FRACTION: "2"}}})
    assert gpu_env_refs(api.create(sharer("placed", nodeName="n"))) is None


def test_a_webhook_outage_blocks_only_our_new_sharers(api, webhook):
    api.create(sharer("earlier"))
    assert webhook.terminate() == 0
    with pytest.raises(Refused, match="failed calling webhook"):
        api.create(sharer("ours"))
    api.create_all([sharer("theirs", schedulerName="another"), sharer("empty", ""), pod("whole", 1)])
    api.patch("pods", "earlier", {"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}})
    assert len(api.items("pods")) == 4


def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(plane, api, webhook):
    (configuration,) = api.items("mutatingwebhookconfigurations")
    port = urlsplit(configuration["webhooks"][0]["clientConfig"]["url"]).port

    def served():
        trusting = ssl.create_default_context(cafile=plane.ca_file)
        raw = socket.create_connection((LOOPBACK, port))
        with trusting.wrap_socket(raw, server_hostname=LOOPBACK) as connection:
            return connection.getpeercert()["serialNumber"]

    before = served()
    pair = plane.issue_certificate("webhook")
    renewed = served()
    pair.key.write_text("half written")
    assert before != renewed == served()

    files = ["--tls-cert-file", pair.certificate, "--tls-private-key-file", pair.key]
    ended = subprocess.run([*MOORAGE, "webhook", *files], capture_output=True, text=True)
    assert ended.returncode == 2 and "not a certificate and its key" in ended.stderr
