"""Nodes and pods of Volcano's vGPU scheme, and a stand-in for its device plugin."""

from moorage.model.gpus import VGPU_CORES, VGPU_MEMORY, VGPU_NUMBER
from moorage.objects import keys


def offer(cards=2, size=1000, slots=10, prefix="GPU"):
    """Returns a node's resources, and the annotation that registers the cards `PREFIX-0` and so on."""
    amounts = {VGPU_NUMBER: cards * slots, VGPU_MEMORY: cards * size, VGPU_CORES: cards * 100}
    register = "".join(
        f"{prefix}-{i},{slots},{size},NVIDIA-NVIDIA H100,true,hami-core:" for i in range(cards)
    )
    return {key: str(amount) for key, amount in amounts.items()}, {keys.VGPU_REGISTER: register}


def ask(memory=None, percent=None, cores=None, number=1):
    stated = {VGPU_NUMBER: number, VGPU_MEMORY: memory, keys.VGPU_PERCENTAGE: percent, VGPU_CORES: cores}
    return {name: str(amount) for name, amount in stated.items() if amount is not None}


def serve_next(api, node, count):
    """Does what the plugin does for a container that asks for `count` cards, and returns its variables.

    The plugin is not told the pod, so it takes the oldest that names its node and has as many cards left.
    """
    marks = {each["metadata"]["name"]: each["metadata"].get("annotations", {}) for each in api.items("pods")}
    left = {
        name: [
            entry.split(",") for entry in mark.get(keys.VGPU_TO_ALLOCATE, "").strip(";:").split(":") if entry
        ]
        for name, mark in marks.items()
        if mark.get(keys.VGPU_NODE) == node
    }
    name = min(
        (name for name in left if len(left[name]) == count), key=lambda n: int(marks[n][keys.VGPU_TIME])
    )
    served = {keys.VGPU_TO_ALLOCATE: ";", keys.BIND_PHASE: "success", keys.VGPU_TIME: str(2**64 - 1)}
    api.patch("pods", name, {"metadata": {"annotations": served}})
    uuids, _, memories, cores = zip(*left[name], strict=True)
    limits = {f"CUDA_DEVICE_MEMORY_LIMIT_{index}": f"{memory}m" for index, memory in enumerate(memories)}
    return {"NVIDIA_VISIBLE_DEVICES": ",".join(uuids), "CUDA_DEVICE_SM_LIMIT": cores[0], **limits}
