"""What the webhook changes in a pod that asks for a share of a GPU."""

import copy
import re

from moorage.model.gpus import VGPU_NUMBER
from moorage.objects import keys
from moorage.objects.amounts import valid_amounts
from moorage.objects.gpu_operator import NRI_PREFIX
from moorage.objects.kai.environment import VARIABLES, VISIBLE_DEVICES, GpuEnvRefs, env_refs
from moorage.objects.kai.hami import CORES_LIMIT, inject_library, is_limit_variable
from moorage.objects.writes.patches import Json

_MAX_BASE_LENGTH = 33
_MAX_LABEL_LENGTH = 63
_PLUGIN_RESOURCES = (VGPU_NUMBER, keys.VOLCANO_GPU_MEMORY, keys.VOLCANO_GPU_NUMBER, "nvidia.com/")


def mutation(pod: Json, unique: str, runtime_class: str, hami_image: str = "") -> list[Json]:
    """Return the JSON Patch for a new sharer by KAI's annotations. It is empty if it has been patched."""
    wanted = copy.deepcopy(pod)
    annotations, spec = wanted["metadata"]["annotations"], wanted["spec"]
    prefix = annotations.get(keys.SHARED_GPU_CONFIGMAP) or f"{_base(pod['metadata'])}-{unique}-shared-gpu"
    annotations[keys.SHARED_GPU_CONFIGMAP] = prefix
    if hami_image:
        inject_library(spec, env_refs(wanted, prefix).container, hami_image)
    refs = env_refs(wanted, prefix)
    _refer_to_config_maps(spec, refs, prefix)
    _confine(wanted, refs.container)
    if runtime_class and not spec.get("runtimeClassName"):
        spec["runtimeClassName"] = runtime_class
    return _patch(pod, wanted)


def plugin_mutation(pod: Json) -> list[Json]:
    """Return the JSON Patch for a new sharer that gets its cards from one of Volcano's device plugins."""
    wanted = copy.deepcopy(pod)
    _confine(wanted, None)
    return _patch(pod, wanted)


def _confine(pod: Json, wired: Json | None) -> None:
    """Remove what would show the pod other GPUs than its own, except from the container that is `wired`."""
    annotations = pod["metadata"].get("annotations", {})
    for key in [key for key in annotations if key.startswith(NRI_PREFIX)]:
        del annotations[key]
    for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
        if container is wired:
            continue
        asked = valid_amounts(container.get("resources", {}).get("limits", {}), []).nonzero().nanos
        if not any(name.startswith(_PLUGIN_RESOURCES) for name in asked):
            container["env"] = _without_gpus(container)
        elif own := container.get("env"):  # they would win over the device plugin's
            container["env"] = [
                each for each in own if not _is_from_plugin(each["name"], VGPU_NUMBER in asked)
            ]


def _is_from_plugin(variable: str, is_vgpu: bool) -> bool:
    return variable == VISIBLE_DEVICES or (
        is_vgpu and (is_limit_variable(variable) or variable == CORES_LIMIT)
    )


def _patch(pod: Json, wanted: Json) -> list[Json]:
    return [
        {"op": "add", "path": f"/{section}/{field}", "value": value}
        for section in ("metadata", "spec")
        for field, value in wanted[section].items()
        if value != pod[section].get(field)
    ]


def debug_mutation(pod: Json, before: Json) -> list[Json]:
    """Return the JSON Patch for a sharer's new ephemeral containers, which `kubectl debug` adds."""
    known = {container["name"] for container in before["spec"].get("ephemeralContainers", ())}
    return [
        {"op": "add", "path": f"/spec/ephemeralContainers/{index}/env", "value": _without_gpus(container)}
        for index, container in enumerate(pod["spec"].get("ephemeralContainers", ()))
        if container["name"] not in known
    ]


def _without_gpus(container: Json) -> list[Json]:
    """Return an environment that shows no GPU. CUDA images ask for all, and NVIDIA's runtime obeys."""
    own = (entry for entry in container.get("env", ()) if entry["name"] != VISIBLE_DEVICES)
    return [{"name": VISIBLE_DEVICES, "value": "void"}, *own]


def _refer_to_config_maps(spec: Json, refs: GpuEnvRefs, prefix: str) -> None:
    """Earlier references go: the names change if another webhook puts a container in front of this one."""
    is_ours = re.compile(rf"{re.escape(prefix)}-i?\d+(-evar)?").fullmatch

    def others(entries: list[Json], field: str) -> list[Json]:
        return [entry for entry in entries if not is_ours(entry.get(field, {}).get("name", ""))]

    container = refs.container
    named = ((entry["name"], entry) for entry in container.get("env", ()))
    own = [entry for name, entry in named if name not in VARIABLES and not is_limit_variable(name)]
    # Ours come first, so that the pod's own can refer to them as $(NAME), and win over the extra ones.
    container["env"] = [*refs.variables, *own]
    extra = {"configMapRef": {"name": refs.extra_config_map}}
    container["envFrom"] = [extra, *others(container.get("envFrom", []), "configMapRef")]
    volumes = spec.get("volumes", [])
    if not any(volume.get("configMap", {}).get("name") == refs.config_map for volume in volumes):
        name = f"{refs.config_map}-vol".replace(".", "-")[-_MAX_LABEL_LENGTH:].lstrip("-")
        spec["volumes"] = [
            *others(volumes, "configMap"),
            {"name": name, "configMap": {"name": refs.config_map}},
        ]


def _base(metadata: Json) -> str:
    owners = metadata.get("ownerReferences")
    name = owners[0]["name"] if owners else metadata.get("name") or metadata.get("generateName", "")
    return re.sub(r"[^a-z0-9.-]", "-", name.lower())[:_MAX_BASE_LENGTH].strip(".-") or "pod"
