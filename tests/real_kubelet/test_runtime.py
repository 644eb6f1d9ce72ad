"""What a real kubelet asks the runtime to create, which the other tests here rely on."""

from moorage.sandbox.kubelet.layout import Layout
from tests.support.cluster import GPU, phases, pod
from tests.support.real_kubelet.device_plugin import DevicePlugin
from tests.support.real_kubelet.node import TWO_ZONES
from tests.support.waiting import eventually


def test_the_runtime_records_what_a_plugin_gives_a_container(api, start_real_kubelet):
    def allocate(ids):
        return {
            "envs": {"CARDS": ",".join(ids)},
            "mounts": [{"container_path": "/driver", "host_path": "/var/lib/driver", "read_only": True}],
            "devices": [{"container_path": "/dev/card", "host_path": "/dev/card1", "permissions": "rw"}],
            "cdi_devices": [{"name": f"example.com/gpu={name}"} for name in ids],
            "annotations": {"example.com/card": ids[0]},
        }

    started = []
    plugins = [DevicePlugin(GPU, {"far": 1}, allocate)]
    node = start_real_kubelet("n", Layout(TWO_ZONES), plugins=plugins, on_start=started.append)
    api.create(
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "c"}, "handler": "h"}
    )
    api.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}, "data": {"key": "value"}}
    )
    size = {"cpu": "2", "memory": "1Gi"}
    init = {"name": "init", "image": "example", "resources": {"limits": size | {"cpu": "500m"}}}
    volumes = [{"name": "map", "configMap": {"name": "map"}}]
    manifest = pod("a", 1, size, nodeName="n", runtimeClassName="c", initContainers=[init], volumes=volumes)
    manifest["spec"]["containers"][0]["volumeMounts"] = [{"name": "map", "mountPath": "/map"}]
    eventually(lambda: api.items("runtimeclasses", resourceVersion="0"))
    api.create(manifest)
    eventually(lambda: phases(api) == {"a": "Running"})

    main = node.containers("a")["main"]
    assert [container.name for container in started] == ["init", "main"]
    assert (main.env["CARDS"], main.annotations["example.com/card"]) == ("far", "far")
    assert (main.devices, main.cdi_devices) == (["/dev/card1"], ["example.com/gpu=far"])
    assert main.mounts["/driver"].readonly and main.sandbox.runtime_handler == "h"
    assert (node.host_path(main.mounts["/map"].host_path) / "key").read_text() == "value"
    free = [
        {each["name"]: each["available"] for each in zone["resources"]} for zone in node.export()["zones"]
    ]
    assert free == [{"cpu": "7"}, {"cpu": "6", GPU: "0"}]
