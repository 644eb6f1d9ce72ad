"""One real kubelet with its stubs."""

import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Self

from moorage.sandbox.api import Refused
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.kubelet.layout import Layout, Zone
from moorage.sandbox.kubelet.machine import GPU
from moorage.sandbox.processes import Workspace
from tests.support.real_kubelet import exporter, launcher
from tests.support.real_kubelet.device_plugin import DevicePlugin, plugins_for
from tests.support.real_kubelet.hardware import Hardware
from tests.support.real_kubelet.protocols import IMAGES, RUNTIME, kubelet_program, serve
from tests.support.real_kubelet.relay import Relay
from tests.support.real_kubelet.runtime import Container, Hook, Runtime

TWO_ZONES = (Zone(0, {"cpu": 8, GPU: 2}, {"cpu": 1}), Zone(1, {"cpu": 8, GPU: 2}))
UNALIGNED = Layout(TWO_ZONES, "none")
UNPRIVILEGED = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    # A kubelet that finds a pod to resize crashes if the pod has no cgroup.
    "featureGates": {"KubeletInUserNamespace": True, "InPlacePodVerticalScaling": False},
    "containerLogMonitorInterval": "1h",  # there are no logs
    "enableServer": False,
    "healthzPort": 0,
    "readOnlyPort": 0,
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "failCgroupV1": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "resolvConf": "",
    "evictionHard": {"memory.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "volumePluginDir": "/var/lib/volume-plugins",
    "nodeStatusUpdateFrequency": "2s",  # so that the Node soon lists a new plugin's devices
}


class RealNode:
    """Runs a kubelet for the length of a `with` block. Call `wait_until_ready` before using it.

    The memory manager is static if the layout's zones list memory, and the CPU manager if they reserve a CPU.
    `plugins` replace those for the layout's devices, and `settings` go into the KubeletConfiguration.
    Init containers exit as soon as `on_start` returns. Other containers run until they are stopped.
    """

    def __init__(
        self,
        plane: ControlPlane,
        name: str,
        layout: Layout = UNALIGNED,
        *,
        plugins: Sequence[DevicePlugin] | None = None,
        labels: dict[str, str] | None = None,
        settings: dict | None = None,
        threads_per_core: int = 1,
        on_start: Hook | None = None,
        on_stop: Hook | None = None,
    ) -> None:
        self.plane, self.name, self.layout = plane, name, layout
        self.plugins = plugins_for(name, layout) if plugins is None else plugins
        self.hardware = Hardware(layout, threads_per_core)
        self.runtime = Runtime(self._container_started, on_stop)
        self.torn_exports = 0  # how many of those from `make_next_export` were published
        self._next_export: dict | None = None
        self._exporting = Lock()
        self._labels, self._settings, self._on_start = labels or {}, settings or {}, on_start

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            workspace = Workspace()
            stack.callback(workspace.close)
            self.folder = workspace.folder
            self._write_files()
            stack.callback(serve(self.folder / "runtime.sock", self.runtime, RUNTIME, IMAGES).stop, None)
            stack.callback(Relay(self.folder / launcher.RELAY_SOCKET, self.plane.port).close)
            flags = [f"--{name}={self.folder / name}" for name in ("config", "kubeconfig")]
            flags += [f"--hostname-override={self.name}", f"--node-ip={launcher.NODE_IP}", "-v=2"]
            launch = [sys.executable, "-I", "-S", launcher.__file__, str(self.plane.port)]
            self.kubelet = workspace.spawn("kubelet", [*launch, kubelet_program(), *flags])
            stack.callback(self.kubelet.kill)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait_until_ready(self) -> None:
        """Registers the device plugins, and waits until the Node is ready and lists their devices."""
        sockets = self.host_path("/var/lib/kubelet/device-plugins")
        self.kubelet.wait_until((sockets / "kubelet.sock").exists)
        for plugin in self.plugins:
            plugin.register(sockets)
            self._cleanup.callback(plugin.close)
        self.kubelet.wait_until(self._ready)
        self.plane.api.patch("nodes", self.name, {"metadata": {"labels": self._labels}})

    def containers(self, pod: str, namespace: str = "default") -> dict[str, Container]:
        """Returns the newest container of each name that the runtime was asked to create for the pod."""
        return {c.name: c for c in self.runtime.created if (c.namespace, c.pod) == (namespace, pod)}

    def host_path(self, path: str) -> Path:
        """Returns where a path under the node's /var/lib or /var/log lies, such as a mount's `host_path`."""
        return self.folder / Path(path).relative_to("/var")

    def export(self) -> dict:
        """Returns the NodeResourceTopology that an exporter would make at this moment."""
        socket = self.host_path("/var/lib/kubelet/pod-resources/kubelet.sock")
        return exporter.export(self.name, self.hardware, socket)

    def publish(self, export: dict) -> None:
        try:
            self.plane.api.patch("noderesourcetopologies", self.name, export)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            self.plane.api.create(export)

    def keep_exporting(self) -> None:
        """Publishes an export now, and each later one the layout's `export_delay` after it was made."""
        stopped = Event()

        def run() -> None:
            last = first
            while True:
                with self._exporting:
                    early, self._next_export = self._next_export, None
                    export = early or self.export()
                if stopped.wait(self.layout.export_delay):
                    return
                if export != last:
                    self.publish(last := export)
                    self.torn_exports += early is not None

        self.publish(first := self.export())
        thread = Thread(target=run, daemon=True)
        thread.start()
        self._cleanup.callback(thread.join)
        self._cleanup.callback(stopped.set)

    def make_next_export(self) -> None:
        """Makes now what `keep_exporting` takes next. In a plugin's `allocate`, it has part of a pod."""
        with self._exporting:
            self._next_export = self.export()

    def refusals(self) -> list[tuple[str, str]]:
        """Returns the name of each pod that the kubelet has refused, and the reason."""
        return re.findall(r'"Pod admission denied".* pod="[^/]*/(.*?)" reason="(.*?)"', self.kubelet.log())

    def admitted(self) -> set[str]:
        """Returns the names of the pods that the kubelet has admitted, deleted ones included."""
        added = re.findall(r'"SyncLoop ADD".* pods=(\[.*\])', self.kubelet.log())
        names = {key.partition("/")[2] for keys in added for key in json.loads(keys)}
        return names - dict(self.refusals()).keys()

    def _write_files(self) -> None:
        for name in ("lib", "log", "scratch"):
            (self.folder / name).mkdir()
        self.hardware.write(self.folder)
        runtime = {"containerRuntimeEndpoint": f"unix://{self.folder / 'runtime.sock'}"}
        settings = UNPRIVILEGED | runtime | self.hardware.settings() | self._settings
        (self.folder / "config").write_text(json.dumps(settings))
        (self.folder / "kubeconfig").write_text(self.plane.kubeconfig.read_text())
        if os.getuid() == 0:
            for path in (self.folder, *self.folder.rglob("*")):
                os.chown(path, launcher.NOBODY, launcher.NOBODY)

    def _ready(self) -> bool:
        status = (self.plane.api.find("nodes", self.name) or {}).get("status", {})
        conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", ())}
        return conditions.get("Ready") == "True" and all(
            status["allocatable"].get(plugin.resource, "0") != "0" for plugin in self.plugins
        )

    def _container_started(self, container: Container) -> None:
        if self._on_start:
            self._on_start(container)
        pod = self.plane.api.find("pods", container.pod, container.namespace)
        for init in pod["spec"].get("initContainers", ()) if pod else ():
            if init["name"] == container.name and init.get("restartPolicy") != "Always":
                container.exit()
