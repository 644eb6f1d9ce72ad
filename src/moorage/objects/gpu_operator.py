"""How GPUs reach a container, as the ClusterPolicy of NVIDIA's GPU Operator states it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from moorage.objects.wire.cluster import ClusterPolicy

AUTO = "auto"  # in place of a RuntimeClass's name: the one that the operator has made
NRI_PREFIX = "nvidia.cdi.k8s.io/"

_CDI_KIND = "k8s.device-plugin.nvidia.com/gpu"
_VERSION_LABEL = "app.kubernetes.io/version"
_CDI_WITHOUT_DEFAULT = (25, 10)  # from this version on, `cdi.default` has no effect


@dataclass(frozen=True, slots=True)
class GpuRuntime:
    runtime_class: str = "nvidia"
    cdi: bool = False  # a GPU goes by its Container Device Interface name, and a bare UUID does not resolve
    nri: bool = False  # an NRI plugin injects the GPUs that a pod annotation names

    def class_for(self, chosen: str) -> str:
        """Return the RuntimeClass that a flag's value stands for; empty for none."""
        return self.runtime_class if chosen == AUTO else chosen


def gpu_runtime(policies: Iterable[ClusterPolicy]) -> GpuRuntime:
    """Read the oldest policy, as the operator ignores any other."""
    policy = min(policies, key=lambda each: each.metadata.creation_timestamp or "", default=None)
    if policy is None:
        return GpuRuntime()
    cdi = policy.spec.cdi
    if cdi.enabled and cdi.nri_plugin_enabled:
        return GpuRuntime("", cdi=True, nri=True)  # the operator makes no RuntimeClass then
    version = re.match(r"v?(\d{1,9})\.(\d{1,9})", policy.metadata.labels.get(_VERSION_LABEL, ""))
    is_old = version is not None and (int(version[1]), int(version[2])) < _CDI_WITHOUT_DEFAULT
    enabled = (version is not None and not is_old) if cdi.enabled is None else cdi.enabled
    return GpuRuntime(policy.spec.operator.runtime_class or "nvidia", enabled and (cdi.default or not is_old))


def cdi_name(uuid: str) -> str:
    return f"{_CDI_KIND}={uuid}"


def nri_annotation(container: str, devices: Iterable[str]) -> dict[str, str]:
    return {f"{NRI_PREFIX}container.{container}": ",".join(devices)}
