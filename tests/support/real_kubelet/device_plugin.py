"""A device plugin that serves whatever devices a test gives it."""

from collections.abc import Callable
from pathlib import Path
from threading import Event

from moorage.sandbox.kubelet.layout import Layout
from moorage.sandbox.kubelet.machine import GPU, card_uuid
from tests.support.real_kubelet.protocols import DEVICE_PLUGIN, REGISTRATION, call, serve


def visible_devices(ids: list[str]) -> dict:
    return {"envs": {"NVIDIA_VISIBLE_DEVICES": ",".join(ids)}}


class DevicePlugin:
    """`devices` gives each device's NUMA zone, or None, by its id.

    `allocate` gets the ids for one container, and returns the fields of a ContainerAllocateResponse: `envs`,
    `mounts`, `devices`, `cdi_devices` and `annotations`. If it raises, the kubelet refuses the pod.
    """

    def __init__(
        self,
        resource: str,
        devices: dict[str, int | None],
        allocate: Callable[[list[str]], dict] = lambda ids: {},
    ) -> None:
        self.resource, self.devices, self.allocate = resource, devices, allocate
        self._closed = Event()

    def register(self, folder: Path) -> None:
        endpoint = f"{self.resource.rpartition('/')[2]}.sock"
        self._server = serve(folder / endpoint, self, DEVICE_PLUGIN)
        fields = {"version": "v1beta1", "endpoint": endpoint, "resource_name": self.resource}
        call(folder / "kubelet.sock", REGISTRATION, "Register", **fields)

    def close(self) -> None:
        self._closed.set()
        self._server.stop(None)

    def ListAndWatch(self, _):
        yield {
            "devices": [
                {"ID": name, "health": "Healthy"}
                | ({} if zone is None else {"topology": {"nodes": [{"ID": zone}]}})
                for name, zone in self.devices.items()
            ]
        }
        self._closed.wait()

    def Allocate(self, request):
        answers = [self.allocate(list(container.devices_ids)) for container in request.container_requests]
        return {"container_responses": answers}


def plugins_for(node: str, layout: Layout) -> list[DevicePlugin]:
    """Returns a plugin for each kind of device in the zones. That of GPUs answers as NVIDIA's does."""
    plugins = []
    for resource in sorted({name for zone in layout.zones for name in zone.capacity if "/" in name}):
        zones = [zone.id for zone in layout.zones for _ in range(int(zone.capacity.get(resource, 0)))]
        if resource == GPU:
            cards = {card_uuid(node, index): zone for index, zone in enumerate(zones)}
            plugins.append(DevicePlugin(GPU, cards, visible_devices))
        else:
            plugins.append(DevicePlugin(resource, {f"device-{i}": zone for i, zone in enumerate(zones)}))
    return [plugin for plugin in plugins if plugin.devices]
