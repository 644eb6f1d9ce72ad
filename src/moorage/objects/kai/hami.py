"""HAMi-core, a library that is preloaded into a container and refuses GPU allocations above a limit.

An init container copies it into the pod, since Pod Security would forbid mounting it from the node.
"""

from moorage.objects.writes.patches import Json
from moorage.resources.names import CPU, MEMORY

MEMORY_LIMIT, CORES_LIMIT = "CUDA_DEVICE_MEMORY_LIMIT", "CUDA_DEVICE_SM_LIMIT"

_NAME = "moorage-hami-core"
_IN_IMAGE = "/k8s-vgpu/lib/nvidia/libvgpu.so"
_FOLDER, _PRELOAD, _STATE = "/usr/local/vgpu", "/etc/ld.so.preload", "/tmp/vgpulock"
_SHARED_CACHE = "CUDA_DEVICE_MEMORY_SHARED_CACHE"
_INSTALL = f"cp -f {_IN_IMAGE} {_FOLDER}/ && echo {_FOLDER}/libvgpu.so > {_FOLDER}/ld.so.preload"
_NOT_ROOT = 65532


def is_limit_variable(name: str) -> bool:
    """True for the limit, and for those of single cards, which would win over it."""
    return name == MEMORY_LIMIT or name.startswith(f"{MEMORY_LIMIT}_")


def preloads_library(container: Json) -> bool:
    """True if the library is mounted, by `inject_library` or by HAMi's own webhook for KAI."""
    paths = _mount_paths(container)
    return _PRELOAD in paths and any(path.startswith(_FOLDER) for path in paths)


def inject_library(spec: Json, container: Json, image: str) -> None:
    """Add what preloads the library into one container, unless that mounts something in its place."""
    if _mount_paths(container) & {_FOLDER, _PRELOAD, _STATE}:
        return
    spec["initContainers"] = [_installer(spec, container, image), *spec.get("initContainers", ())]
    volumes = ({"name": name, "emptyDir": {}} for name in (_NAME, f"{_NAME}-state"))
    spec["volumes"] = [*spec.get("volumes", ()), *volumes]
    container["volumeMounts"] = [
        *container.get("volumeMounts", ()),
        {"name": _NAME, "mountPath": _FOLDER, "readOnly": True},
        {"name": _NAME, "mountPath": _PRELOAD, "subPath": "ld.so.preload", "readOnly": True},
        {"name": f"{_NAME}-state", "mountPath": _STATE},
    ]
    # The container's processes add up their usage in this file, and its own /tmp may be read-only.
    own = (entry for entry in container.get("env", ()) if entry["name"] != _SHARED_CACHE)
    container["env"] = [*own, {"name": _SHARED_CACHE, "value": f"{_STATE}/usage.cache"}]


def _installer(spec: Json, container: Json, image: str) -> Json:
    """It has the container's CPU and memory, so that the pod's request and QoS class stay as they are."""
    stated = container.get("resources", {})
    resources = {
        bound: {name: amount for name, amount in stated.get(bound, {}).items() if name in (CPU, MEMORY)}
        for bound in ("requests", "limits")
    }
    security = spec.get("securityContext", {}) | container.get("securityContext", {})
    return {
        "name": _NAME,
        "image": image,
        "command": ["/bin/sh", "-c", _INSTALL],
        "resources": resources,
        "volumeMounts": [{"name": _NAME, "mountPath": _FOLDER}],
        "securityContext": {
            "runAsUser": security.get("runAsUser") or _NOT_ROOT,
            "runAsNonRoot": True,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _mount_paths(container: Json) -> set[str]:
    return {mount["mountPath"] for mount in container.get("volumeMounts", ())}
