"""Pass a sharer its cards: its environment refers to ConfigMaps, which are written before it is bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from moorage.objects import keys
from moorage.objects.kai.hami import MEMORY_LIMIT, preloads_library
from moorage.objects.writes.patches import Json

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
PORTIONS = ("GPU_PORTION", "RUNAI_NUM_OF_GPUS")
VARIABLES = (VISIBLE_DEVICES, *PORTIONS)

# Service meshes put these in front of a pod's own containers.
_MESH_PROXIES = ("istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane")
_CUDA_CONTEXT = 512  # the MiB that a process is assumed to use outside its framework's allocator


@dataclass(frozen=True, slots=True)
class GpuEnvRefs:
    """The container of a pod that gets the cards, and the ConfigMaps that it reads."""

    container: Json
    config_map: str

    @property
    def extra_config_map(self) -> str:
        return f"{self.config_map}-evar"

    @property
    def variables(self) -> list[Json]:
        """The limit is optional, as a card's size may be unknown and KAI may be the one to bind the pod."""
        keyed: list[Json] = [*({"key": name} for name in VARIABLES), {"key": MEMORY_LIMIT, "optional": True}]
        return [
            {"name": each["key"], "valueFrom": {"configMapKeyRef": {"name": self.config_map, **each}}}
            for each in keyed
        ]

    def refers_to(self, name: str) -> bool:
        """Whether the container takes this variable from the main ConfigMap."""
        return any(
            entry["name"] == name
            and entry.get("valueFrom", {}).get("configMapKeyRef", {}).get("name") == self.config_map
            for entry in self.container.get("env", ())
        )

    @property
    def reads_extra(self) -> bool:
        sources = self.container.get("envFrom", ())
        return any(source.get("configMapRef", {}).get("name") == self.extra_config_map for source in sources)


@dataclass(frozen=True, slots=True)
class Grant:
    """What a sharer gets: a `fraction` of each of the `devices`, which have `card_memory` MiB if known."""

    devices: Sequence[str]
    fraction: Fraction
    card_memory: Fraction | None

    @property
    def memory(self) -> int | None:
        """Its whole MiB of each card. Never 0, which HAMi-core reads as no limit."""
        return max(int(self.fraction * self.card_memory), 1) if self.card_memory else None


def gpu_env_refs(pod: Json) -> GpuEnvRefs | None:
    """Return the pod's ConfigMap references, or None if neither our webhook nor KAI's has mutated it."""
    prefix = pod["metadata"].get("annotations", {}).get(keys.SHARED_GPU_CONFIGMAP)
    refs = env_refs(pod, prefix) if prefix else None
    return refs if refs and (refs.refers_to(VISIBLE_DEVICES) or refs.reads_extra) else None


def env_refs(pod: Json, prefix: str) -> GpuEnvRefs:
    """Return the references that the pod should have, if its ConfigMaps' names begin with `prefix`."""
    annotations = pod["metadata"]["annotations"]
    asking = (keys.CONTAINER_GPU_MEMORY.fullmatch(key) for key, text in annotations.items() if text)
    wanted = annotations.get(keys.GPU_CONTAINER) or next((match[1] for match in asking if match), None)
    wanted = wanted or _default_container(pod["spec"]["containers"], prefix)
    for field, mark in (("initContainers", "i"), ("containers", "")):
        for index, container in enumerate(pod["spec"].get(field, ())):
            if container["name"] == wanted:
                return GpuEnvRefs(container, f"{prefix}-{mark}{index}")
    return GpuEnvRefs(pod["spec"]["containers"][0], f"{prefix}-0")


def _default_container(containers: list[Json], prefix: str) -> str:
    """Return the name of the pod's own first container, even if other webhooks have put theirs before it."""

    def is_wired(container: Json) -> bool:
        sources = (source.get("configMapRef", {}) for source in container.get("envFrom", ()))
        return any(source.get("name", "").startswith(f"{prefix}-") for source in sources)

    chosen = min(containers, key=lambda each: (not is_wired(each), each["name"] in _MESH_PROXIES))
    return str(chosen["name"])


def is_enforced(refs: GpuEnvRefs, grant: Grant) -> bool:
    return grant.memory is not None and preloads_library(refs.container)


def config_maps(pod: Json, refs: GpuEnvRefs, grant: Grant) -> list[Json]:
    """Return both ConfigMaps. The pod owns them, so the garbage collector deletes them with it."""
    bounds = {VISIBLE_DEVICES: ",".join(grant.devices)}
    if grant.memory:
        bounds[MEMORY_LIMIT] = f"{grant.memory}m"
    unreferenced = {name: value for name, value in bounds.items() if not refs.refers_to(name)}
    # HAMi-core reports the limit as the card's size, so a framework would take a share of its share.
    caps = {} if is_enforced(refs, grant) else _framework_caps(refs.container, grant)
    contents = {
        refs.config_map: dict.fromkeys(PORTIONS, _decimal(grant.fraction)) | bounds,
        refs.extra_config_map: caps | unreferenced,
    }
    owner = {"apiVersion": "v1", "kind": "Pod"} | {key: pod["metadata"][key] for key in ("name", "uid")}
    marks = {"ownerReferences": [owner], "labels": {keys.SHARE_CONFIG: "true"}}
    return [
        {"metadata": {"name": name, **marks}, "immutable": True, "data": data}
        for name, data in contents.items()
    ]


def _framework_caps(container: Json, grant: Grant) -> dict[str, str]:
    """Return the variables by which frameworks keep to the share, except where the container sets its own."""
    context = _CUDA_CONTEXT / grant.card_memory if grant.card_memory else 0
    pool = _decimal(max(grant.fraction - context, grant.fraction / 2))
    by_framework = (
        # Every JAX reads the first name. It fails if both have a value, and an image may set the second.
        {"XLA_PYTHON_CLIENT_MEM_FRACTION": pool, "XLA_CLIENT_MEM_FRACTION": ""},
        {"TF_FORCE_GPU_ALLOW_GROWTH": "true"},
        {"TF_PER_DEVICE_MEMORY_LIMIT_MB": str(grant.memory)} if grant.memory else {},
        # Not PYTORCH_CUDA_ALLOC_CONF: PyTorch before 2.10 reads that one, and fails on this option.
        {"PYTORCH_ALLOC_CONF": f"per_process_memory_fraction:{pool}"},
    )
    own = {entry["name"] for entry in container.get("env", ())}
    return {name: value for caps in by_framework if own.isdisjoint(caps) for name, value in caps.items()}


def _decimal(fraction: Fraction) -> str:
    """Format with two to nine decimals. Rounds down, because programs cap their usage at this value."""
    whole, billionths = divmod(int(fraction * 10**9), 10**9)
    return f"{whole}.{f'{billionths:09}'.rstrip('0'):0<2}"
