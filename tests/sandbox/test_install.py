"""The chart installed by Helm in a cluster of its own. The tests run in order, and the last uninstalls it."""

import base64
import itertools
import re
import ssl
import time
from fractions import Fraction

import httpx2
import psutil
import pytest
import yaml

from moorage.kube.config import load_config
from moorage.live.bill.reader import read_statement
from moorage.live.snapshot import take_snapshot
from moorage.live.status_record import read_status_records
from moorage.objects import keys
from moorage.objects.kai.environment import Grant, config_maps, gpu_env_refs
from moorage.sandbox.api import Api, Refused
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.errors import SandboxError
from moorage.sandbox.kubelet.background import Kubelets
from moorage.sandbox.processes import free_port
from moorage.sandbox.scheduler import MOORAGE, Scheduler
from moorage.sandbox.webhook import mutates_sharers
from tests.support.chart import CHART, ROOT, shell_blocks
from tests.support.cluster import namespace, node, phases, pod
from tests.support.live import VOLCANO, VOLCANO_GROUPS, VOLCANO_QUEUES, events, gang, manifest, status
from tests.support.live_claims import claim, dra_object, using
from tests.support.sharing import install_gpu_operator, sharer
from tests.support.usage import stored_seconds
from tests.support.waiting import eventually

NAMESPACE = "moorage-system"
WEBHOOK = "moorage-webhook"
WEBHOOK_RESOURCES = ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")
numbers = itertools.count()


def service_account(name, namespace_name="default"):
    return {
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": {"name": name, "namespace": namespace_name},
    }


def token_of(plane, name, namespace_name):
    return plane.kubectl("create", "token", name, "-n", namespace_name).strip()


def helm(plane, verb):
    plane.run("helm", verb, "moorage", CHART, "-n", NAMESPACE, "--set=image.repository=moorage")


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane(crds=False, service_accounts=True) as plane:
        plane.api.create(namespace(NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"}))
        plane.api.create(service_account("default"))
        plane.kubectl("create", "configmap", "cluster-autoscaler-status", "-n", "kube-system")
        helm(plane, "install")
        # Nothing routes to a Service's own address here.
        local = {"type": "ExternalName", "externalName": "localhost", "clusterIP": "", "clusterIPs": None}
        plane.api.patch("services", WEBHOOK, {"spec": local}, NAMESPACE)
        install_gpu_operator(plane, "v25.10.0", operator={"runtimeClass": "operators"})
        webhook = serve_webhook(plane)
        plane.api.create(
            {
                "apiVersion": "node.k8s.io/v1",
                "kind": "RuntimeClass",
                "metadata": {"name": "operators"},
                "handler": "nvidia",
            }
        )
        webhook.wait_until(lambda: mutates_sharers(plane.api, "moorage"))
        yield plane


@pytest.fixture(scope="module")
def tenant(cluster):
    cluster.kubectl("create", "role", "tenant", "--verb=*", "--resource=pods,pods/status,configmaps")
    cluster.kubectl("create", "rolebinding", "tenant", "--role=tenant", "--serviceaccount=default:default")
    api = Api(cluster.port, cluster.ca_file, token_of(cluster, "default", "default"))
    eventually(lambda: "cannot be changed" in edit(cluster, api, {"labels": {keys.KAI_QUEUE: "x"}}))
    return api


def edit(cluster, editor, metadata, subresource="", **spec):
    name = f"edited-{next(numbers)}"
    preemptable = {keys.PREEMPTABLE: "true"}
    cluster.api.create(
        pod(name, labels=preemptable, annotations=preemptable, **{"nodeName": "absent"} | spec)
    )
    try:
        editor.patch("pods", name + subresource, {"metadata": metadata})
    except Refused as refusal:
        return str(refusal)
    finally:
        cluster.api.delete("pods", name, grace=0)
    return "allowed"


def test_the_charts_pods_meet_the_restricted_pod_security_standard(cluster):
    deployments = cluster.api.items("deployments", NAMESPACE)
    assert deployments
    for deployment in deployments:
        template = deployment["spec"]["template"]
        template["metadata"]["name"] = "probe"
        made = cluster.api.request("POST", f"/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All", template)
        assert made["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


@pytest.mark.parametrize(
    "where, key, value",
    [
        ("annotations", keys.GPU_FRACTION, "0.01"),
        ("annotations", "nvidia.com/container.main.gpu-memory.request", "1Mi"),
        ("annotations", keys.GPU_INDEX, "1"),
        ("labels", keys.GPU_GROUP, "other"),
        ("labels", f"{keys.GPU_GROUP_PREFIX}other", "other"),
        ("annotations", keys.CARDS_HANDED, "false"),
        ("labels", keys.KAI_PROJECT, "other"),
        ("annotations", keys.VOLCANO_QUEUE, "other"),
        ("annotations", keys.VOLCANO_GROUP, "other"),
        ("annotations", keys.PREEMPTABLE, "false"),
        ("labels", keys.PREEMPTABLE, None),
        ("labels", keys.KAI_PREEMPTIBILITY, "non-preemptible"),
        ("annotations", keys.EXPECTED_RUNTIME, "1000h"),
        ("annotations", keys.PROMISED_END, "2999-01-01T00:00:00Z"),
        ("annotations", keys.IN_TURN, "true"),
        ("labels", keys.SPARK_ROLE, "driver"),
        ("labels", keys.RAY_REPLICA, "all"),
    ],
)
def test_a_tenant_cannot_edit_a_bound_pods_accounting_metadata(cluster, tenant, where, key, value):
    for subresource in ("", "/status"):
        assert f"{key} cannot be changed" in edit(cluster, tenant, {where: {key: value}}, subresource)


def test_a_tenant_cannot_add_a_turn_to_a_waiting_pod(cluster, tenant):
    turn = {"annotations": {keys.IN_TURN: "true"}}
    assert f"{keys.IN_TURN} cannot be changed" in edit(cluster, tenant, turn, nodeName="")


def test_a_tenant_can_neither_edit_nor_replace_the_config_maps_of_a_share(cluster, tenant):
    created = tenant.create(sharer("guarded"))
    assert created["spec"]["runtimeClassName"] == "operators"
    collection = cluster.api.path("configmaps", namespace="default")
    for config_map in config_maps(created, gpu_env_refs(created), Grant(["GPU-a"], Fraction(1, 2), None)):
        name = cluster.api.request("POST", collection, config_map)["metadata"]["name"]
        with pytest.raises(Refused, match="immutable"):
            tenant.patch("configmaps", name, {"data": {"NVIDIA_VISIBLE_DEVICES": "all"}})
        with pytest.raises(Refused, match="share of a GPU"):
            tenant.patch("configmaps", name, {"metadata": {"labels": None}})
        for path in (f"{collection}/{name}", collection):
            with pytest.raises(Refused, match="share of a GPU"):
                tenant.request("DELETE", path)
        cluster.api.delete("configmaps", name)
    tenant.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}})
    tenant.delete("configmaps", "own")
    tenant.delete("pods", "guarded")


def test_other_edits_are_allowed(cluster, tenant):
    guarded = {"labels": {keys.KAI_QUEUE: "other"}}
    assert edit(cluster, tenant, {"labels": {"team": "a"}, "annotations": {"note": "b"}}) == "allowed"
    assert edit(cluster, tenant, guarded, nodeName="") == "allowed"
    assert edit(cluster, tenant, guarded, schedulerName="default-scheduler") == "allowed"
    assert edit(cluster, cluster.api, guarded) == "allowed"
    assert "cannot be changed" in edit(cluster, tenant, {"labels": None, "annotations": None})


def test_the_tenants_role_grants_groups_and_reservations_in_one_namespace(cluster):
    cluster.api.create(namespace("team"))
    (command,) = shell_blocks("security.md", "Roles for people")
    cluster.kubectl(*command.replace("TEAM", "team").split()[1:])

    def may(verb, resource, subresource="", where="team"):
        plural, _, group = resource.partition(".")
        asked = {"verb": verb, "group": group, "resource": plural, "subresource": subresource}
        spec = {"groups": ["team"], "resourceAttributes": asked | {"namespace": where}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return cluster.api.request("POST", path, {"spec": spec})["status"]["allowed"]

    for resource in (
        VOLCANO_GROUPS,
        "podgroups.scheduling.run.ai",
        "podgroups.scheduling.x-k8s.io",
        "reservations.scheduling.volcano.sh",
    ):
        eventually(lambda: all(may(verb, resource) for verb in ("create", "list", "patch", "delete")))  # noqa: B023
        assert not may("patch", resource, "status")
        assert not may("create", resource, where="default")
    assert not may("patch", VOLCANO_QUEUES)


def test_the_lease_has_another_priority_level_than_binds(cluster):
    levels = {
        level["metadata"]["uid"]: level["metadata"]["name"]
        for level in cluster.api.items("prioritylevelconfigurations")
    }
    headers = {"Authorization": f"Bearer {token_of(cluster, 'moorage', NAMESPACE)}"}
    verify = ssl.create_default_context(cafile=cluster.ca_file)
    with httpx2.Client(base_url=cluster.url, headers=headers, verify=verify, trust_env=False) as client:
        renewal = client.put(cluster.api.path("leases", "moorage", NAMESPACE), json={})
        bind = client.post(cluster.api.path("pods", "absent/binding", "default"), json={})
    assert [levels[one.headers["X-Kubernetes-PF-PriorityLevel-UID"]] for one in (renewal, bind)] == [
        "leader-election",
        "workload-low",
    ]


def container_flags(cluster, deployment):
    """Returns the Deployment's flags, except those for its port and mounted files."""
    (container,) = cluster.api.get("deployments", deployment, NAMESPACE)["spec"]["template"]["spec"][
        "containers"
    ]
    return [flag for flag in container["args"][1:] if not re.match("--listen|.*=/etc/", flag)]


def serve_webhook(cluster):
    """Runs the webhook with the chart's certificate, and points the chart's Service at it."""
    secret = cluster.api.get("secrets", WEBHOOK, NAMESPACE)["data"]
    for name in ("tls.crt", "tls.key"):
        (cluster.folder / name).write_bytes(base64.b64decode(secret[name]))
    port = free_port()
    files = ["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]
    account = cluster.write_kubeconfig("webhook-account", {"token": token_of(cluster, WEBHOOK, NAMESPACE)})
    files.append(f"--kubeconfig={account}")
    command = [*MOORAGE, "webhook", f"--listen=127.0.0.1:{port}", *files, *container_flags(cluster, WEBHOOK)]
    webhook = cluster.workspace.spawn("webhook", command)
    for resource in WEBHOOK_RESOURCES:
        (hook,) = cluster.api.get(resource, WEBHOOK)["webhooks"]
        hook["clientConfig"]["service"]["port"] = port
        cluster.api.patch(resource, WEBHOOK, {"webhooks": [hook]})
    webhook.wait_until(
        lambda: port in (each.laddr.port for each in psutil.Process(webhook.pid).net_connections())
    )
    return webhook


def denials(cluster):
    metrics = cluster.api.send("GET", "/metrics").decode()
    return re.findall(r'authorization_attempts_total{result="(?:no-opinion|denied)"} \d+', metrics)


def objects_needing_every_permission():
    kai, coscheduling = "scheduling.run.ai", "scheduling.x-k8s.io"
    unlimited = {resource: {"quota": -1, "limit": -1} for resource in ("gpu", "cpu", "memory")}
    tasks = [{"name": "worker", "replicas": 1, "template": {"spec": pod("", 1)["spec"]}}]
    disk = {"storageClassName": "late", "accessModes": ["ReadWriteOnce"]}
    classes = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    mounts = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in ("small", "large")]
    pool, nics = {"name": "n", "generation": 1, "resourceSliceCount": 1}, [{"name": "a"}, {"name": "b"}]
    return [
        node("n", gpus=9, labels={keys.NVIDIA_MEMORY: "81920"}),
        pod("sharer", annotations={keys.GPU_FRACTION: "0.5"}),
        *gang("volcano", 2),
        manifest(f"{kai}/v2", "Queue", "team", resources=unlimited),
        manifest(f"{kai}/v2alpha2", "PodGroup", "kai", minMember=1, queue="team"),
        pod("kai-0", 1, annotations={keys.KAI_GROUP: "kai"}),
        manifest(f"{coscheduling}/v1alpha1", "PodGroup", "co", minMember=1),
        pod("co-0", 1, labels={keys.COSCHEDULING_GROUP: "co"}),
        manifest(VOLCANO, "Reservation", "held", schedulerName="moorage", tasks=tasks),
        classes | {"metadata": {"name": "late"}, "provisioner": "example.com/late"},
        manifest(
            "v1", "PersistentVolume", "disk", capacity={"storage": "1Gi"}, hostPath={"path": "/data"}, **disk
        ),
        manifest("v1", "PersistentVolumeClaim", "small", resources={"requests": {"storage": "1Gi"}}, **disk),
        manifest("v1", "PersistentVolumeClaim", "large", resources={"requests": {"storage": "9Gi"}}, **disk),
        pod("mounts", volumes=mounts),
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 9,
        },
        pod("victim", 2, annotations={keys.PREEMPTABLE: "true"}),
        dra_object("DeviceClass", "nics", extendedResourceName="example.com/nic"),
        dra_object("ResourceSlice", "nics", driver="example.com", nodeName="n", pool=pool, devices=nics),
        claim("nic", deviceClassName="nics"),
        pod("claims", resources={"example.com/nic": "1"}, **using("nic")),
    ]


def test_the_charts_service_account_has_every_permission_that_the_scheduler_needs(cluster):
    api = cluster.api
    api.create_all(objects_needing_every_permission())
    api.patch("persistentvolumes", "disk/status", {"status": {"phase": "Available"}})
    kubeconfig = cluster.write_kubeconfig("account", {"token": token_of(cluster, "moorage", NAMESPACE)})
    denied_before = denials(cluster)
    scheduler = Scheduler(cluster, *container_flags(cluster, "moorage-scheduler-0"), kubeconfig=kubeconfig)
    scheduler.wait_until(scheduler.ready)

    def waiting():
        scheduler.check_running()
        assert denials(cluster) == denied_before, scheduler.log()
        return {name for name, phase in phases(api).items() if phase != "Running"}

    with Kubelets(cluster.kubeconfig) as kubelets:
        eventually(lambda: waiting() == {"mounts"})
        api.create(pod("urgent", 2, priorityClassName="high"))
        eventually(lambda: waiting() == {"mounts"} and "victim" not in phases(api))
        for resource, name in [
            (VOLCANO_GROUPS, "volcano"),
            (VOLCANO_QUEUES, "default"),
            ("podgroups.scheduling.run.ai", "kai"),
            ("queues.scheduling.run.ai", "team"),
            ("podgroups.scheduling.x-k8s.io", "co"),
            ("reservations", "held"),
        ]:
            eventually(lambda: status(api, resource, name))  # noqa: B023
        eventually(lambda: api.get("persistentvolumes", "disk")["spec"].get("claimRef"))
        eventually(lambda: keys.SELECTED_NODE in str(api.get("persistentvolumeclaims", "large")))
        eventually(lambda: "urgent" in events(api, "Scheduled"))
        (holder,) = api.items("pods", keys.HOLDER_NAMESPACE)
        token = token_of(cluster, holder["spec"]["serviceAccountName"], keys.HOLDER_NAMESPACE)
        agent = Api(cluster.port, cluster.ca_file, token)
        agent.patch(
            "pods",
            holder["metadata"]["name"],
            {"metadata": {"annotations": {keys.HOLDER_DEVICE: "GPU-0"}}},
            keys.HOLDER_NAMESPACE,
        )
        first_write = eventually(lambda: stored_seconds(api, "default", namespace=NAMESPACE))
        api.delete("pods", "sharer")
        eventually(lambda: not api.items("pods", keys.HOLDER_NAMESPACE))
        time.sleep(1)  # the shortest time that the engine counts
        assert scheduler.terminate() == 0
    assert stored_seconds(api, "default", namespace=NAMESPACE) > first_write
    assert kubelets.refusals == []
    assert denials(cluster) == denied_before, scheduler.log()
    with pytest.raises(SandboxError, match="forbidden"):
        cluster.kubectl("get", "secrets", f"--kubeconfig={kubeconfig}")
    assert denials(cluster) != denied_before


def test_the_charts_roles_are_enough_for_autoscalers_and_answers(cluster):
    api, requests, stand_ins = cluster.api, "provisioningrequests.autoscaling.x-k8s.io", "moorage-stand-ins"
    cluster.install_crds([yaml.safe_load((ROOT / "tests/live/provisioningrequests.yaml").read_text())])
    elsewhere = {"nodeSelector": {"pool": "new"}}
    api.create(service_account("default", stand_ins))
    api.create_all(
        [pod("share", annotations={keys.GPU_FRACTION: "0.5"}, **elsewhere), *gang("wide", 2, **elsewhere)]
    )
    kubeconfig = cluster.write_kubeconfig("account", {"token": token_of(cluster, "moorage", NAMESPACE)})
    denied_before = denials(cluster)
    scheduler = Scheduler(cluster, *container_flags(cluster, "moorage-scheduler-0"), kubeconfig=kubeconfig)
    scheduler.wait_until(scheduler.ready)
    eventually(lambda: api.items(requests) and "Unschedulable" in str(api.items("pods", stand_ins)))
    eventually(lambda: keys.KEPT_BY in str(api.get("nodes", "n")))
    for name in ("share", "wide-0", "wide-1"):
        api.delete("pods", name)
    eventually(lambda: not api.items(requests) and not api.items("pods", stand_ins))
    assert scheduler.terminate() == 0
    assert denials(cluster) == denied_before, scheduler.log()
    (record,) = read_status_records(load_config(kubeconfig))
    assert record.scheduler_names == {"moorage"}


def test_the_charts_roles_are_enough_for_a_snapshot_to_carry_past_usage(cluster):
    template = cluster.api.get("deployments", "moorage-scheduler-0", NAMESPACE)["spec"]["template"]
    template["metadata"]["name"] = "scheduler"
    cluster.api.request("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", template)
    kubeconfig = cluster.write_kubeconfig("account", {"token": token_of(cluster, "moorage", NAMESPACE)})
    manifests = take_snapshot(load_config(kubeconfig)).manifests
    assert [one["metadata"]["name"] for one in manifests if one["kind"] == "ConfigMap"] == ["moorage-usage"]


def test_the_charts_roles_are_enough_to_read_the_bill(cluster):
    kubeconfig = cluster.write_kubeconfig("account", {"token": token_of(cluster, "moorage", NAMESPACE)})
    assert read_statement(load_config(kubeconfig), (), range(100_000), ["queue"]).counted_to


def test_upgrading_keeps_the_certificate_and_uninstalling_keeps_users_objects(cluster):
    cluster.api.create(
        {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "kept"}}
    )
    certificate = cluster.api.get("secrets", WEBHOOK, NAMESPACE)["data"]
    for resource in WEBHOOK_RESOURCES:  # Helm 4 refuses to overwrite the fixture's edits
        cluster.api.delete(resource, WEBHOOK)
    cluster.api.delete("services", WEBHOOK, NAMESPACE)
    helm(cluster, "upgrade")
    assert cluster.api.get("secrets", WEBHOOK, NAMESPACE)["data"] == certificate
    cluster.run("helm", "uninstall", "moorage", "-n", NAMESPACE)
    assert cluster.api.items("deployments", NAMESPACE) == []
    assert cluster.api.find(VOLCANO_QUEUES, "kept")
    assert cluster.api.get("namespaces", keys.HOLDER_NAMESPACE)["status"]["phase"] == "Active"
