"""What a sharer's ConfigMaps hold, and what the GPU Operator's ClusterPolicy means for them."""

import subprocess
from fractions import Fraction

import pytest

from moorage import pod_request, qos_class
from moorage.objects import keys
from moorage.objects.gpu_operator import GpuRuntime, gpu_runtime
from moorage.objects.kai.environment import Grant, config_maps, gpu_env_refs, is_enforced
from moorage.objects.kai.mutation import mutation
from moorage.objects.kinds import CLUSTER_POLICY
from tests.support.cluster import namespace
from tests.support.sharing import cluster_policy, sharer

LIMIT, JAX, TORCH = "CUDA_DEVICE_MEMORY_LIMIT", "XLA_PYTHON_CLIENT_MEM_FRACTION", "PYTORCH_ALLOC_CONF"
QUARTER = Grant(["GPU-a"], Fraction(1, 4), Fraction(16384))


def mutated(pod, hami_image=""):
    pod["metadata"]["uid"] = "uid"
    for step in mutation(pod, "unique", "nvidia", hami_image):
        _, section, field = step["path"].split("/")
        pod[section][field] = step["value"]
    return pod


def contents(pod, grant=QUARTER):
    return [each["data"] for each in config_maps(pod, gpu_env_refs(pod), grant)]


@pytest.mark.parametrize(
    "fraction, card, limit, pool",
    [
        (Fraction(4096, 15360), 15360, "4096m", "0.233333333"),
        (Fraction("0.3"), 81559, "24467m", "0.293722335"),
        (Fraction("0.01"), 16384, "163m", "0.005"),
        (Fraction("0.000001"), 16384, "1m", "0.0000005"),
        (Fraction("0.5"), None, None, "0.50"),
    ],
)
def test_the_limit_is_the_share_and_frameworks_leave_room_for_their_context(fraction, card, limit, pool):
    main, extra = contents(mutated(sharer("p")), Grant(["GPU-a"], fraction, card and Fraction(card)))
    assert (main.get(LIMIT), extra[JAX], extra[TORCH]) == (limit, pool, f"per_process_memory_fraction:{pool}")


@pytest.mark.parametrize("own", [JAX, "XLA_CLIENT_MEM_FRACTION"])
def test_a_pod_that_sets_either_of_jaxs_variables_gets_neither(own):
    pod = sharer("p")
    pod["spec"]["containers"][0]["env"] = [{"name": own, "value": "0.1"}]
    _, extra = contents(mutated(pod))
    assert TORCH in extra and not any(name.startswith("XLA") for name in extra)


def test_a_pod_that_an_earlier_webhook_prepared_gets_its_limit_too():
    pod = mutated(sharer("p"))
    del pod["spec"]["containers"][0]["env"][-1]
    assert contents(pod)[1][LIMIT] == "4096m"


@pytest.mark.parametrize("resources", [{}, {"cpu": "2", "memory": "1Gi"}, {"memory": "1Gi", "a.io/nic": "1"}])
def test_the_library_changes_neither_the_request_nor_the_qos_class(resources):
    plain, pod = sharer("p", resources=resources), mutated(sharer("p", resources=resources), "hami")
    assert (pod_request(pod), qos_class(pod)) == (pod_request(plain), qos_class(plain))
    assert mutation(pod, "again", "nvidia", "hami") == []
    assert is_enforced(gpu_env_refs(pod), QUARTER) and contents(pod)[1] == {}
    assert not is_enforced(gpu_env_refs(pod), Grant(["GPU-a"], Fraction(1, 4), None))


def test_a_restricted_pod_stays_so_and_its_init_container_installs_the_library(api, tmp_path):
    api.create(namespace("strict", {"pod-security.kubernetes.io/enforce": "restricted"}))
    context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    pod = sharer("p", namespace="strict", securityContext=context)
    dropped = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    pod["spec"]["containers"][0]["securityContext"] = dropped
    del mutated(pod, "hami")["spec"]["runtimeClassName"]
    (installer,) = api.create(pod)["spec"]["initContainers"]

    for folder in ("k8s-vgpu/lib/nvidia", "usr/local/vgpu"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "k8s-vgpu/lib/nvidia/libvgpu.so").write_text("library")
    *shell, script = installer["command"]
    subprocess.run([*shell, script.replace(" /", " ")], cwd=tmp_path, check=True)
    preloaded = (tmp_path / "usr/local/vgpu/ld.so.preload").read_text().strip()
    assert (tmp_path / preloaded).read_text() == "library"


def test_a_service_meshs_proxy_is_not_the_first_container():
    pod = sharer("p")
    pod["spec"]["containers"].insert(0, {"name": "linkerd-proxy", "image": "example"})
    assert gpu_env_refs(mutated(pod)).container["name"] == "main"


@pytest.mark.parametrize("annotations", [{keys.GPU_CONTAINER: "main"}, {}])
def test_references_follow_a_container_that_another_webhook_has_moved(annotations):
    pod = mutated(sharer("p", annotations=annotations))
    pod["spec"]["containers"].insert(0, {"name": "proxy", "image": "example"})
    proxy, main = mutated(pod)["spec"]["containers"]
    assert proxy["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    assert main["envFrom"] == [{"configMapRef": {"name": "p-unique-shared-gpu-1-evar"}}]
    assert [volume["configMap"]["name"] for volume in pod["spec"]["volumes"]] == ["p-unique-shared-gpu-1"]


@pytest.mark.parametrize(
    "version, spec, expected",
    [
        ("v25.10.0", {"cdi": {"enabled": True, "default": False}}, GpuRuntime(cdi=True)),
        ("v26.3.1", {"operator": {"runtimeClass": "gpu"}}, GpuRuntime("gpu", cdi=True)),
        ("v25.10.0", {"cdi": {"enabled": False}}, GpuRuntime()),
        ("v25.3.4", {"cdi": {"enabled": True}}, GpuRuntime()),
        ("v25.3.4", {"cdi": {"enabled": True, "default": True}}, GpuRuntime(cdi=True)),
        ("v25.3.4", {}, GpuRuntime()),
        ("", {"cdi": {"enabled": True}}, GpuRuntime(cdi=True)),
        ("devel", {}, GpuRuntime()),
        ("v26.3.0", {"cdi": {"enabled": True, "nriPluginEnabled": True}}, GpuRuntime("", True, True)),
    ],
)
def test_the_cluster_policy_says_how_gpus_reach_a_container(version, spec, expected):
    assert gpu_runtime([CLUSTER_POLICY.convert(cluster_policy(version, **spec))]) == expected
