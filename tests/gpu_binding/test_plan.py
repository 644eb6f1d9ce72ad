import pytest

from moorage.objects import keys
from tests.support.cluster import node, pod
from tests.support.manifests import plan
from tests.support.sharing import HOLDERS, sharer


@pytest.mark.parametrize("namespace, victims", [(HOLDERS, 0), ("default", 1)])
def test_only_a_holder_in_the_holder_namespace_is_safe_from_eviction(namespace, victims):
    card = {keys.GPU_GROUP: "a"}
    result = plan(
        node("n", 2, resources={"pods": "2"}),
        pod(
            "holder",
            1,
            labels={keys.HOLDER_LABEL: keys.HOLDER_APP, **card},
            namespace=namespace,
            nodeName="n",
        ),
        sharer("stays", annotations={keys.PREEMPTABLE: "false"}, labels=card, nodeName="n"),
        pod("urgent", priority=9),
        settings={"preemptibleByDefault": True},
    )
    assert len(result.evicted) == victims


@pytest.mark.parametrize("replicas, waiting", [("1", {}), ("many", {}), ("4", {"half": "Unsupported"})])
def test_a_time_sliced_node_takes_whole_gpu_pods_and_no_sharers(replicas, waiting):
    sliced = node("n", 8)
    sliced["metadata"].setdefault("labels", {})[keys.NVIDIA_REPLICAS] = replicas
    assert plan(sliced, sharer("half"), pod("whole", 1)).waiting == waiting


@pytest.mark.parametrize(("version", "waiting"), [("", {}), ("7", {"p": "Unsupported"})])
def test_a_snapshots_amd_nodes_take_no_sharer_as_in_the_cluster(version, waiting):
    amd = node("n", 0, resources={"amd.com/gpu": "1"})
    amd["metadata"]["resourceVersion"] = version
    assert plan(amd, sharer("p", "0.5")).waiting == waiting
