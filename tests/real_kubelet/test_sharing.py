"""What a real kubelet asks the runtime to create for a pod that shares a GPU, by each protocol."""

import os
import sys

import pytest

from moorage.model.gpus import VGPU_CORES, VGPU_MEMORY, VGPU_NUMBER
from moorage.objects import keys
from moorage.sandbox.scheduler import MOORAGE
from moorage.sandbox.webhook import start_webhook
from tests.support.cluster import namespace, phases, pod
from tests.support.real_kubelet.device_plugin import DevicePlugin
from tests.support.sharing import FAKE_NVML, HOLDERS, install_gpu_operator, sharer
from tests.support.vgpu import ask, offer, serve_next
from tests.support.waiting import eventually

DEVICES, LIMIT = "NVIDIA_VISIBLE_DEVICES", "CUDA_DEVICE_MEMORY_LIMIT"


def wait_until_running(api, count):
    eventually(lambda: list(phases(api).values()) == ["Running"] * count)


def marks(api, name):
    return api.get("pods", name)["metadata"]["annotations"]


def plugin(resource, count, allocate=lambda ids: {}):
    return DevicePlugin(resource, dict.fromkeys(map(str, range(count))), allocate)


@pytest.fixture
def kai_node(plane, start_real_kubelet, tmp_path):
    """Starts a node on which holders run the real agent, against a stand-in for NVML."""
    (tmp_path / "pynvml.py").write_text(FAKE_NVML)
    outside = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "KUBECONFIG": str(plane.kubeconfig)}

    def run_holder(container):
        if container.namespace == HOLDERS:
            plane.workspace.spawn("holder", [*MOORAGE, *container.config.args], container.env | outside)

    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "gpu"}}
    plane.api.create_all([namespace(HOLDERS), runtime | {"handler": "nvidia"}])
    install_gpu_operator(plane, "v25.10.0", operator={"runtimeClass": "gpu"}, cdi={"enabled": True})

    def start(*webhook_flags, **options):
        start_webhook(
            plane, ["moorage"], "--runtime-class=auto", f"--kubeconfig={plane.kubeconfig}", *webhook_flags
        )
        return start_real_kubelet("n", on_start=run_holder, **options)

    return start


def held_card(node):
    (holder,) = (each for each in node.runtime.created if each.namespace == HOLDERS)
    assert holder.sandbox.runtime_handler == "nvidia"
    return f"k8s.device-plugin.nvidia.com/gpu={holder.env[DEVICES]}"


def test_kai_sharers_on_a_default_gpu_operator_get_their_card_and_caps(api, kai_node, start_scheduler):
    node = kai_node()  # it has no size label, so the holder's word counts
    greedy = sharer("greedy", "0.25")
    own = [{"name": DEVICES, "value": "all"}, {"name": f"{LIMIT}_0", "value": "0"}]
    greedy["spec"]["containers"][0]["env"] = own
    greedy["spec"]["containers"].append({"name": "side", "image": "example", "env": own})
    tuned = sharer("tuned", "0.5")
    tuned["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "own"}}]
    settings = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.1"}
    api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}, "data": settings})
    api.create_all([greedy, tuned])
    start_scheduler("--holder-runtime-class=auto")
    wait_until_running(api, 2)

    main, side = node.containers("greedy")["main"], node.containers("greedy")["side"]
    assert {name: value for name, value in main.env.items() if not name.startswith("KUBERNETES")} == {
        DEVICES: held_card(node),
        LIMIT: "4096m",
        "GPU_PORTION": "0.25",
        "RUNAI_NUM_OF_GPUS": "0.25",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.21875",
        "XLA_CLIENT_MEM_FRACTION": "",
        "PYTORCH_ALLOC_CONF": "per_process_memory_fraction:0.21875",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "TF_PER_DEVICE_MEMORY_LIMIT_MB": "4096",
    }
    assert (side.env[DEVICES], main.sandbox.runtime_handler) == ("void", "nvidia")
    expected = {DEVICES: held_card(node), LIMIT: "8192m", **settings}
    assert expected.items() <= node.containers("tuned")["main"].env.items()
    assert marks(api, "greedy")[keys.SHARE_ENFORCED] == "false"


def test_an_enforced_kai_sharer_preloads_hami_core(api, kai_node, start_scheduler):
    node = kai_node("--hami-core-image=hami", labels={keys.NVIDIA_MEMORY: "15360"})
    api.create(pod("p", annotations={keys.GPU_MEMORY: "4096"}))
    start_scheduler("--holder-runtime-class=auto")
    wait_until_running(api, 1)

    installer, main = node.containers("p").values()
    assert (installer.config.image.user_specified_image, installer.env[DEVICES]) == ("hami", "void")
    written, read = (each.mounts["/usr/local/vgpu"] for each in (installer, main))
    assert (written.host_path, written.readonly, read.readonly) == (read.host_path, False, True)
    assert main.mounts["/etc/ld.so.preload"].readonly and not main.mounts["/tmp/vgpulock"].readonly
    assert (main.env[DEVICES], main.env[LIMIT]) == (held_card(node), "4096m")
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" not in main.env
    assert marks(api, "p")[keys.SHARE_ENFORCED] == "true"


def test_volcanos_plugins_give_each_pod_its_own_cards(api, start_real_kubelet, start_scheduler):
    def oldest_unserved(_):
        pods = [each["metadata"] for each in api.items("pods", fieldSelector="spec.nodeName=index")]
        waiting = (each for each in pods if keys.GPU_ASSIGNED not in each["annotations"])
        oldest = min(waiting, key=lambda each: int(each["annotations"][keys.PREDICATE_TIME]))
        api.patch("pods", oldest["name"], {"metadata": {"annotations": {keys.GPU_ASSIGNED: "true"}}})
        return {"envs": {DEVICES: oldest["annotations"][keys.GPU_INDEX]}}

    by_index = [plugin(keys.VOLCANO_GPU_NUMBER, 2), plugin(keys.VOLCANO_GPU_MEMORY, 20, oldest_unserved)]
    slots = plugin(VGPU_NUMBER, 20, lambda ids: {"envs": serve_next(api, "vgpu", len(ids))})
    indexed = start_real_kubelet("index", plugins=by_index)
    virtual = start_real_kubelet("vgpu", plugins=[slots, plugin(VGPU_MEMORY, 202), plugin(VGPU_CORES, 200)])
    api.patch("nodes", "vgpu", {"metadata": {"annotations": offer(size=101)[1]}})

    asks = {
        "a": ask(30, cores=10),
        "b": ask(percent=25, cores=20),
        "c": ask(10),
        "d": ask(5, cores=5, number=2),
    }
    manifests = {name: pod(name, resources=limits) for name, limits in asks.items()}
    manifests["b"]["spec"]["containers"].insert(0, {"name": "side", "image": "example"})
    manifests["c"]["spec"]["containers"][0]["env"] = [{"name": "CUDA_DISABLE_CONTROL", "value": "true"}]
    halves = [pod(f"half-{index}", resources={keys.VOLCANO_GPU_MEMORY: "5"}) for index in range(4)]
    api.create_all([*reversed(manifests.values()), *halves])
    start_scheduler()
    wait_until_running(api, 8)

    given = {name: indexed.containers(name)["main"].env[DEVICES] for name in (f"half-{i}" for i in range(4))}
    assert given == {name: marks(api, name)[keys.GPU_INDEX] for name in given}
    assert sorted(given.values()) == list("0011")
    envs = {name: virtual.containers(name)["main"].env for name in asks}
    limits = {name: (env[f"{LIMIT}_0"], env["CUDA_DEVICE_SM_LIMIT"]) for name, env in envs.items()}
    assert limits == {"a": ("30m", "10"), "b": ("25m", "20"), "c": ("10m", "0"), "d": ("5m", "5")}
    assert (envs["d"][DEVICES], envs["d"][f"{LIMIT}_1"]) == ("GPU-0,GPU-1", "5m")
    assert marks(api, "b")[keys.VGPU_IDS] == f";{envs['b'][DEVICES]},NVIDIA,25,20:"
    assert DEVICES not in virtual.containers("b")["side"].env
    enforced = {name for name in phases(api) if marks(api, name)[keys.SHARE_ENFORCED] == "true"}
    assert enforced == {"a", "b", "d"}
