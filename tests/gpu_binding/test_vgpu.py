"""The order in which pods reach Volcano's vGPU device plugin. The test plays the plugin and the kubelet."""

from moorage.live.gpu_binding import vgpu
from moorage.objects import keys
from tests.support.cluster import bound, node, pod
from tests.support.in_process import leading
from tests.support.live import gang
from tests.support.vgpu import ask, offer, serve_next
from tests.support.waiting import eventually


def vgpu_node(name):
    resources, annotations = offer(prefix=name)
    return node(name, 0, resources=resources, annotations=annotations)


def left_to_allocate(api, name):
    return api.get("pods", name)["metadata"]["annotations"][keys.VGPU_TO_ALLOCATE]


def test_a_node_gets_one_pod_at_a_time_across_gangs_restarts_and_refusals(api, start_scheduler):
    on_a = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
    copied = {keys.VGPU_NODE: "a", keys.VGPU_TO_ALLOCATE: "a-1,NVIDIA,999,0:", keys.VGPU_TIME: "1"}
    api.create_all(
        [
            *map(vgpu_node, "ab"),
            pod("copy", annotations=copied, schedulerName="another"),
            *gang("g", 2, gpus=0, resources=ask(300, cores=20), **on_a),
        ]
    )
    first = start_scheduler()
    (head,) = eventually(lambda: bound(api))
    assert (left_to_allocate(api, "copy"), left_to_allocate(api, head)) == ("", "a-0,NVIDIA,300,20:")

    api.create_all(
        [pod("elsewhere", resources=ask(), nodeSelector={"kubernetes.io/hostname": "b"}), pod("plain")]
    )
    eventually(lambda: len(bound(api)) >= 3)
    assert bound(api).keys() == {head, "elsewhere", "plain"}
    serve_next(api, "a", 1)
    eventually(lambda: len(bound(api)) == 4)
    (refused,) = {"g-0", "g-1"} - {head}

    first.kill()
    api.create_all([pod("next", resources=ask(percent=10), **on_a), pod("then-plain")])
    start_scheduler()
    eventually(lambda: "then-plain" in bound(api))
    assert "next" not in bound(api)
    api.patch("pods", f"{refused}/status", {"status": {"phase": "Failed"}})
    eventually(lambda: "next" in bound(api))
    assert left_to_allocate(api, refused) == ""
    assert serve_next(api, "a", 1)["CUDA_DEVICE_MEMORY_LIMIT_0"] == "100m"


def test_the_pods_behind_one_that_is_never_served_go_elsewhere(plane, api, monkeypatch):
    monkeypatch.setattr(vgpu, "TURN_TIMEOUT", 1.0)
    record = dict.fromkeys((keys.VGPU_IDS, keys.VGPU_TO_ALLOCATE), "a-0,NVIDIA,100,0:")
    stuck = pod("stuck", resources=ask(100), annotations={keys.VGPU_NODE: "a", **record}, nodeName="a")
    api.create_all([*map(vgpu_node, "ab"), stuck, *gang("g", 2, gpus=0, resources=ask(100))])
    with leading(plane.kubeconfig):
        eventually(lambda: len(bound(api)) == 2)
        serve_next(api, "b", 1)
        eventually(lambda: bound(api) == {"stuck": "a", "g-0": "b", "g-1": "b"})
        assert "has not yet served default/stuck" in str(api.items("events"))
    assert left_to_allocate(api, "stuck") == record[keys.VGPU_IDS]
