"""The chart installed by Helm in a cluster of its own. The tests run in order, and the last uninstalls it."""

import itertools

import pytest

from moorage.objects import keys
from moorage.sandbox.api import Api, Refused
from moorage.sandbox.control_plane import ControlPlane, crd_manifests
from tests.sandbox.test_chart import CHART
from tests.support.cluster import namespace, pod
from tests.support.waiting import eventually

HOME = "moorage-system"
QUEUE_CRD = "queues.scheduling.volcano.sh"
numbers = itertools.count()


def account(name, space="default"):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": space}}


def token_of(plane, name, space):
    return plane.kubectl("create", "token", name, "-n", space).strip()


def helm(plane, verb):
    # With server-side apply, Helm 4 would write the chart's CRDs over those that exist.
    plane.run(
        "helm", verb, "moorage", CHART, "-n", HOME, "--server-side=false", "--set=image.repository=moorage"
    )


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane(crds=False, service_accounts=True) as plane:
        theirs = next(crd for crd in crd_manifests() if crd["metadata"]["name"] == QUEUE_CRD)
        theirs["spec"]["names"]["shortNames"] = ["theirs"]
        plane.install_crds([theirs])
        plane.api.create(namespace(HOME, {"pod-security.kubernetes.io/enforce": "restricted"}))
        plane.api.create(account("default"))
        helm(plane, "install")
        yield plane


@pytest.fixture(scope="module")
def tenant(cluster):
    cluster.kubectl("create", "role", "tenant", "--verb=*", "--resource=pods,pods/status")
    cluster.kubectl("create", "rolebinding", "tenant", "--role=tenant", "--serviceaccount=default:default")
    api = Api(cluster.port, cluster.authority.certificate, token_of(cluster, "default", "default"))
    eventually(lambda: "cannot be changed" in edit(cluster, api, {"labels": {keys.KAI_QUEUE: "x"}}))
    return api


def edit(cluster, editor, metadata, subresource="", **spec):
    name = f"edited-{next(numbers)}"
    marks = {keys.PREEMPTABLE: "true"}
    cluster.api.create(pod(name, labels=marks, annotations=marks, **{"nodeName": "absent"} | spec))
    try:
        editor.patch("pods", name + subresource, {"metadata": metadata})
    except Refused as refusal:
        return str(refusal)
    finally:
        cluster.api.delete("pods", name, grace=0)
    return "allowed"


def test_its_pods_meet_the_restricted_standard(cluster):
    deployments = cluster.api.items("deployments", HOME)
    assert deployments
    for deployment in deployments:
        template = deployment["spec"]["template"]
        template["metadata"]["name"] = "probe"
        made = cluster.api.request("POST", f"/api/v1/namespaces/{HOME}/pods?dryRun=All", template)
        assert made["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


@pytest.mark.parametrize(
    "where, key, value",
    [
        ("annotations", keys.GPU_FRACTION, "0.01"),
        ("annotations", "nvidia.com/container.main.gpu-memory.request", "1Mi"),
        ("annotations", keys.GPU_INDEX, "1"),
        ("labels", keys.GPU_GROUP, "other"),
        ("labels", f"{keys.GPU_GROUP_PREFIX}other", "other"),
        ("annotations", keys.VOLCANO_QUEUE, "other"),
        ("annotations", keys.VOLCANO_GROUP, "other"),
        ("annotations", keys.PREEMPTABLE, "false"),
        ("labels", keys.PREEMPTABLE, None),
        ("labels", keys.KAI_PREEMPTIBILITY, "non-preemptible"),
        ("annotations", keys.EXPECTED_RUNTIME, "1000h"),
        ("annotations", keys.PROMISED_END, "2999-01-01T00:00:00Z"),
    ],
)
def test_a_tenant_cannot_edit_what_a_bound_pod_is_charged_by(cluster, tenant, where, key, value):
    for subresource in ("", "/status"):
        assert f"{key} cannot be changed" in edit(cluster, tenant, {where: {key: value}}, subresource)


def test_other_edits_pass(cluster, tenant):
    guarded = {"labels": {keys.KAI_QUEUE: "other"}}
    assert edit(cluster, tenant, {"labels": {"team": "a"}, "annotations": {"note": "b"}}) == "allowed"
    assert edit(cluster, tenant, guarded, nodeName="") == "allowed"
    assert edit(cluster, tenant, guarded, schedulerName="default-scheduler") == "allowed"
    assert edit(cluster, cluster.api, guarded) == "allowed"
    assert "cannot be changed" in edit(cluster, tenant, {"labels": None, "annotations": None})


def test_uninstalling_keeps_crds_and_users_objects(cluster):
    cluster.api.create(
        {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "kept"}}
    )
    cluster.run("helm", "uninstall", "moorage", "-n", HOME)
    assert cluster.api.items("deployments", HOME) == []
    assert len(cluster.api.items("customresourcedefinitions")) == len(crd_manifests())
    assert cluster.api.get("customresourcedefinitions", QUEUE_CRD)["spec"]["names"]["shortNames"] == [
        "theirs"
    ]
    assert cluster.api.find(QUEUE_CRD, "kept")
