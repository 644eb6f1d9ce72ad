"""The scheduler and the sandbox's kubelet against real kubelets. A zone has 8 CPUs and 2 GPUs."""

from bench.support.numa_churn import churn
from moorage.resources import Resources
from moorage.sandbox.kubelet.exporter import export
from moorage.sandbox.kubelet.layout import Layout, Zone
from moorage.sandbox.kubelet.numa import NumaNode
from tests.support.cluster import GPU, pod
from tests.support.numa import container
from tests.support.waiting import eventually


def free(exported):
    return [
        Resources({each["name"]: each["available"] for each in zone["resources"]})
        for zone in exported["zones"]
    ]


def test_the_sandboxes_kubelet_admits_and_exports_as_a_real_one(api, start_real_kubelet):
    size = {"cpu": 8, GPU: 2, "memory": "32Gi"}
    layout = Layout((Zone(0, size, {"cpu": 1}), Zone(1, size)), "best-effort")
    real, simulated = start_real_kubelet("n", layout), NumaNode(layout)
    steps = [
        ("wide", {"containers": [container("main", 9, "36Gi")]}, True),  # takes all of zone 1 first
        ("wide", None, None),
        ("init", {"initContainers": [container("i", 6, "20Gi")], "containers": [container("main", 1)]}, True),
        ("memory", {"containers": [container("main", 1, "30Gi")]}, True),  # the init container's is free
        ("cpus", {"containers": [container("main", 2)]}, True),  # its CPUs are not
        ("memory", None, None),
        ("locked", {"containers": [container("main", 1, "36Gi")]}, False),
    ]
    for name, spec, is_admitted in steps:
        if spec is None:
            api.delete("pods", name, grace=0)
            simulated.release(f"default/{name}")
            continue
        manifest = api.create(pod(name, nodeName="n", **spec))
        phase = "Running" if is_admitted else "Failed"
        eventually(lambda: api.get("pods", name)["status"]["phase"] == phase)  # noqa: B023
        assert simulated.would_admit(manifest) == is_admitted
        if is_admitted:
            simulated.admit(f"default/{name}", manifest)
        assert free(real.export()) == free(export("n", simulated)), name


def test_no_pod_is_refused_and_none_waits_needlessly_under_churn(plane, user_namespaces):
    outcome = churn(plane, nodes=2, pods=12, seed=4, quiet=12)
    assert (outcome.refusals, outcome.needlessly_waiting) == ([], [])
    assert outcome.admitted["in all"] >= 12
