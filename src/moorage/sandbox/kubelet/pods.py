"""Reads the pod fields and annotations that a simulated kubelet acts on."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from moorage.objects.scalars import parse_duration, parse_int
from moorage.resources import Resources
from moorage.sandbox.api import Json
from moorage.sandbox.kubelet.refusal import Refusal

RUN_FOR = "sandbox.moorage.dev/run-for"
EXIT_CODE = "sandbox.moorage.dev/exit-code"
START_AFTER = "sandbox.moorage.dev/start-after"
STOP_AFTER = "sandbox.moorage.dev/stop-after"
DEVICES = "sandbox.moorage.dev/devices"
CLAIMED = "sandbox.moorage.dev/claimed"
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"

ConfigMaps = Mapping[str, Json]  # by namespace/name


class PodBehaviour(NamedTuple):
    """When a simulated pod starts and ends, and with what exit code. Times are in seconds."""

    start_after: float = 0
    run_for: float = math.inf
    exit_code: int = 0
    stop_after: float = 0


def key_of(manifest: Json) -> str:
    return f"{manifest['metadata']['namespace']}/{manifest['metadata']['name']}"


def annotations(manifest: Json) -> dict[str, str]:
    return dict(manifest["metadata"].get("annotations", {}))


def containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def container_limits(pod: Json, resource: str) -> list[int]:
    """Returns each container's limit of one resource, leaving out zeros."""
    limits = (Resources(container.get("resources", {}).get("limits")) for container in containers(pod))
    return [amount for limit in limits if (amount := limit.amount(resource).units)]


def has_finished(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def behaviour_of(pod: Json) -> PodBehaviour:
    annotated = annotations(pod)
    try:
        return PodBehaviour(
            parse_duration(annotated.get(START_AFTER, "0")),
            parse_duration(annotated[RUN_FOR]) if RUN_FOR in annotated else math.inf,
            parse_int(annotated.get(EXIT_CODE, "0"), 0, 255),
            parse_duration(annotated.get(STOP_AFTER, "0")),
        )
    except ValueError as error:
        raise Refusal("InvalidSandboxAnnotation", str(error)) from None


def missing_config(pod: Json, config_maps: ConfigMaps) -> str | None:
    """Returns a message about the first required ConfigMap or key that is missing, or None."""
    for reference in _config_references(pod):
        config_map = config_maps.get(f"{pod['metadata']['namespace']}/{reference['name']}")
        if reference.get("optional"):
            continue
        if config_map is None:
            return f"the ConfigMap {reference['name']} does not exist"
        if "key" in reference and reference["key"] not in config_map.get("data", {}):
            return f"the ConfigMap {reference['name']} has no key {reference['key']}"
    return None


def visible_devices(pod: Json, config_maps: ConfigMaps) -> str | None:
    """Returns the NVIDIA_VISIBLE_DEVICES that a GPU sharer gets from a ConfigMap, or None."""
    for reference in _config_references(pod):
        data = config_maps.get(f"{pod['metadata']['namespace']}/{reference['name']}", {}).get("data", {})
        if VISIBLE_DEVICES in data and reference.get("key", VISIBLE_DEVICES) == VISIBLE_DEVICES:
            return str(data[VISIBLE_DEVICES])
    return None


def _config_references(pod: Json) -> Iterator[Json]:
    references = []
    for container in containers(pod):
        references += [each.get("valueFrom", {}).get("configMapKeyRef") for each in container.get("env", ())]
        references += [entry.get("configMapRef") for entry in container.get("envFrom", ())]
    references += [volume.get("configMap") for volume in pod["spec"].get("volumes", ())]
    return (reference for reference in references if reference and "name" in reference)
