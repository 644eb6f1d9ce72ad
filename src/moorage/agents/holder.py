"""The agent in a holder pod: it records which GPU the device plugin gave the pod, and then idles."""

import logging
from contextlib import suppress

import pynvml

from moorage.errors import Failure
from moorage.kube.client import Client
from moorage.kube.config import ClusterConfig
from moorage.kube.resource import PODS
from moorage.objects.writes.cards import device_patch
from moorage.serving import stop_signal

log = logging.getLogger(__name__)


def visible_device() -> tuple[str, int | None]:
    """The UUID of the one GPU that this container sees, and its MiB if it has memory of its own."""
    try:
        pynvml.nvmlInit()
        try:
            return _only_device()
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise Failure(
            f"cannot query NVML: {error}. If NVIDIA's runtime is not the node's default, "
            "give `moorage run` --holder-runtime-class"
        ) from error


def _only_device() -> tuple[str, int | None]:
    if (count := pynvml.nvmlDeviceGetCount()) != 1:
        raise Failure(f"a holder must see exactly one GPU, and this one sees {count}")
    device = pynvml.nvmlDeviceGetHandleByIndex(0)
    with suppress(pynvml.NVMLError_NotSupported):
        if pynvml.nvmlDeviceGetMigMode(device)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            raise Failure("this GPU is divided by MIG, and a slice of it cannot be shared")
    mebibytes = None
    with suppress(pynvml.NVMLError_NotSupported):
        mebibytes = pynvml.nvmlDeviceGetMemoryInfo(device).total // 2**20
    return str(pynvml.nvmlDeviceGetUUID(device)), mebibytes


async def hold(config: ClusterConfig, namespace: str, name: str) -> None:
    """Annotate the pod with its GPU, then wait for SIGTERM or SIGINT. The kubelet retries on failure."""
    stop = stop_signal()
    device, mebibytes = visible_device()
    async with Client(config) as client:
        await client.patch(PODS.path(namespace, name), device_patch(device, mebibytes))
    log.info("holding %s", device)
    await stop.wait()
