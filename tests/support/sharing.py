"""Builds pods that share GPUs, and reads their devices, holders and ConfigMaps."""

from moorage.objects import keys
from moorage.sandbox.kubelet.pods import DEVICES
from tests.support.cluster import crd, pod

HOLDERS = keys.HOLDER_NAMESPACE
FAKE_NVML = """
import os
class NVMLError(Exception): ...
class NVMLError_NotSupported(NVMLError): ...
def nvmlInit(): ...
def nvmlShutdown(): ...
def nvmlDeviceGetCount(): return 1
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetMigMode(device): raise NVMLError_NotSupported
def nvmlDeviceGetMemoryInfo(device): return type("Memory", (), {"total": 2**34})
def nvmlDeviceGetUUID(device): return os.environ["NVIDIA_VISIBLE_DEVICES"]
"""


def sharer(name, fraction="0.5", annotations=None, **options):
    return pod(name, annotations={keys.GPU_FRACTION: fraction, **(annotations or {})}, **options)


def devices(api):
    """The UUIDs that each started pod sees, by its name."""
    marks = {
        each["metadata"]["name"]: each["metadata"].get("annotations", {})
        for each in api.items("pods", "default")
    }
    return {name: mark[DEVICES].split(",") for name, mark in marks.items() if DEVICES in mark}


def holders(api):
    """The metadata of each holder pod, by its card."""
    return {
        each["metadata"]["labels"][keys.GPU_GROUP]: each["metadata"] for each in api.items("pods", HOLDERS)
    }


def labels(api, name):
    return api.get("pods", name)["metadata"].get("labels", {})


def config_maps(api):
    found = api.items("configmaps", "default", labelSelector="!moorage.dev/past-usage,!moorage.dev/bill")
    return {each["metadata"]["name"]: each.get("data", {}) for each in found}


def cluster_policy(version, **spec):
    """The configuration of NVIDIA's GPU Operator."""
    metadata = {"name": "cluster-policy", "labels": {"app.kubernetes.io/version": version}}
    return {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": metadata, "spec": spec}


def install_gpu_operator(plane, version, **spec):
    definition = crd("nvidia.com", "v1", "ClusterPolicy", "clusterpolicies")
    definition["spec"]["scope"] = "Cluster"
    plane.install_crds([definition])
    plane.api.create(cluster_policy(version, **spec))
