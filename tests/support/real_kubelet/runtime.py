"""A container runtime that records what the kubelet asks for, and runs nothing."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

CREATED, RUNNING, EXITED = "CONTAINER_CREATED", "CONTAINER_RUNNING", "CONTAINER_EXITED"
READY, NOT_READY = "SANDBOX_READY", "SANDBOX_NOTREADY"


@dataclass
class Sandbox:
    config: Any
    """The CRI's PodSandboxConfig."""
    runtime_handler: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created_at: int = field(default_factory=time.time_ns)
    state: str = READY


@dataclass
class Container:
    config: Any
    """The CRI's ContainerConfig."""
    sandbox: Sandbox
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created_at: int = field(default_factory=time.time_ns)
    state: str = CREATED
    started_at: int = 0
    finished_at: int = 0
    exit_code: int = 0

    @property
    def name(self) -> str:
        return self.config.metadata.name

    @property
    def pod(self) -> str:
        return self.sandbox.config.metadata.name

    @property
    def namespace(self) -> str:
        return self.sandbox.config.metadata.namespace

    @property
    def env(self) -> dict[str, str]:
        """Where a name comes twice the last one counts, as in containerd."""
        return {entry.key: entry.value for entry in self.config.envs}

    @property
    def mounts(self) -> dict[str, Any]:
        """The CRI's Mounts, by their path in the container."""
        return {mount.container_path: mount for mount in self.config.mounts}

    @property
    def devices(self) -> list[str]:
        return [device.host_path for device in self.config.devices]

    @property
    def cdi_devices(self) -> list[str]:
        return [device.name for device in self.config.CDI_devices]

    @property
    def annotations(self) -> dict[str, str]:
        return dict(self.config.annotations)

    def exit(self, code: int = 0) -> None:
        """Ends the container. The kubelet notices within a second."""
        if self.state != EXITED:
            self.finished_at, self.exit_code, self.state = time.time_ns(), code, EXITED


Hook = Callable[[Container], None]


class Runtime:
    """The CRI's runtime and image services. A hook that raises fails the kubelet's call."""

    def __init__(self, on_start: Hook, on_stop: Hook | None) -> None:
        self.created: list[Container] = []
        """Every container that was asked for, oldest first, removed ones included."""
        self._on_start, self._on_stop = on_start, on_stop
        self._sandboxes: dict[str, Sandbox] = {}
        self._containers: dict[str, Container] = {}

    def Version(self, _):
        return {
            "version": "0.1.0",
            "runtime_name": "stub",
            "runtime_version": "1.0.0",
            "runtime_api_version": "v1",
        }

    def Status(self, _):
        conditions = [{"type": name, "status": True} for name in ("RuntimeReady", "NetworkReady")]
        return {"status": {"conditions": conditions}}

    def RuntimeConfig(self, _):
        return {"linux": {"cgroup_driver": "CGROUPFS"}}

    def ImageStatus(self, request):
        """Every image names a user other than root, as a holder's must."""
        return {"image": {"id": request.image.image, "size": 1, "uid": {"value": 65532}}}

    def PullImage(self, request):
        return {"image_ref": request.image.image}

    def ImageFsInfo(self, _):
        usage = {"timestamp": time.time_ns(), "fs_id": {"mountpoint": "/var/lib"}, "used_bytes": {"value": 1}}
        return {"image_filesystems": [usage]}

    def RunPodSandbox(self, request):
        sandbox = Sandbox(request.config, request.runtime_handler)
        self._sandboxes[sandbox.id] = sandbox
        return {"pod_sandbox_id": sandbox.id}

    def StopPodSandbox(self, request):
        for container in list(self._containers.values()):
            if container.sandbox.id == request.pod_sandbox_id:
                self._stop(container)
        if sandbox := self._sandboxes.get(request.pod_sandbox_id):
            sandbox.state = NOT_READY

    def RemovePodSandbox(self, request):
        self._sandboxes.pop(request.pod_sandbox_id, None)

    def PodSandboxStatus(self, request):
        sandbox = self._sandboxes[request.pod_sandbox_id]
        namespaces = {"options": sandbox.config.linux.security_context.namespace_options}
        network = {"network": {"ip": "127.0.0.2"}, "linux": {"namespaces": namespaces}}
        return {"status": _summary(sandbox) | network}

    def ListPodSandbox(self, request):
        return {"items": [_summary(each) for each in _matching(self._sandboxes, request.filter)]}

    def CreateContainer(self, request):
        container = Container(request.config, self._sandboxes[request.pod_sandbox_id])
        self._containers[container.id] = container
        self.created.append(container)
        return {"container_id": container.id}

    def StartContainer(self, request):
        container = self._containers[request.container_id]
        container.started_at, container.state = time.time_ns(), RUNNING
        try:
            self._on_start(container)
        except Exception:
            container.exit(128)
            raise

    def StopContainer(self, request):
        self._stop(self._containers[request.container_id])

    def RemoveContainer(self, request):
        self._containers.pop(request.container_id, None)

    def ContainerStatus(self, request):
        container = self._containers[request.container_id]
        status = {name: getattr(container, name) for name in ("started_at", "finished_at", "exit_code")}
        # The kubelet deletes every file whose name starts with this path, so it must not be empty.
        status["log_path"] = f"{container.sandbox.config.log_directory}/{container.config.log_path}"
        return {"status": _container_summary(container) | status}

    def ListContainers(self, request):
        return {
            "containers": [
                _container_summary(container) | {"pod_sandbox_id": container.sandbox.id}
                for container in _matching(self._containers, request.filter)
                if request.filter.pod_sandbox_id in ("", container.sandbox.id)
            ]
        }

    def _stop(self, container: Container) -> None:
        if container.state == RUNNING and self._on_stop:
            self._on_stop(container)
        container.exit()


def _summary(item: Sandbox | Container) -> dict:
    described = {name: getattr(item.config, name) for name in ("metadata", "labels", "annotations")}
    return {"id": item.id, "state": item.state, "created_at": item.created_at, **described}


def _container_summary(container: Container) -> dict:
    return _summary(container) | {"image": container.config.image, "image_ref": container.config.image.image}


def _matching(items: dict, wanted) -> list:
    states = wanted.state.DESCRIPTOR.fields_by_name["state"].enum_type.values_by_number
    return [
        item
        for item in list(items.values())
        if wanted.id in ("", item.id)
        and (not wanted.HasField("state") or states[wanted.state.state].name == item.state)
        and all(item.config.labels.get(key) == value for key, value in wanted.label_selector.items())
    ]
