"""What the scheduler writes for autoscalers. The tests play the autoscaler's part."""

import json
from pathlib import Path

import pytest
import yaml

from moorage.live.autoscaling import controller, provisioning
from moorage.model.settings import Settings
from moorage.objects import keys
from tests.support import manifests
from tests.support.chart import Shell, shell_blocks
from tests.support.cluster import GPU, bound, namespace, node, pod
from tests.support.in_process import leading
from tests.support.live import VOLCANO, condition, gang, gang_pod, manifest
from tests.support.waiting import eventually

REQUESTS = "provisioningrequests.autoscaling.x-k8s.io"
STAND_INS = "moorage-stand-ins"
MARKS = {keys.SCALE_DOWN_DISABLED: "true", keys.DO_NOT_DISRUPT: "true"}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(controller, "PERIOD", 0.1)
    monkeypatch.setattr(controller, "PAUSE_FACTOR", 0)
    monkeypatch.setattr(provisioning, "SHORTEST_LIFE", 0)


@pytest.fixture
def with_requests(plane):
    plane.install_crds([yaml.safe_load(Path(__file__).with_name("provisioningrequests.yaml").read_text())])


def reasons(api, *names):
    return [condition(api, name).get("reason") for name in names]


def uids(api, resource, where=None):
    return {each["metadata"]["uid"] for each in api.items(resource, where)}


def answer(api, request, kind):
    status = {"conditions": [{"type": kind, "status": "True"}]}
    api.patch(REQUESTS, f"{request['metadata']['name']}/status", {"status": status})


def sharer(name, fraction, **spec):
    """A sharer in the queue `q`, with the webhook's annotation."""
    stated = {keys.GPU_FRACTION: fraction, keys.VOLCANO_QUEUE: "q", keys.SHARED_GPU_CONFIGMAP: name}
    return pod(name, resources={"cpu": "2"}, annotations=stated, **spec)


def test_waiting_shares_get_one_stand_in_for_each_card_within_the_limit(plane, api):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.create_all([namespace(STAND_INS, restricted), manifests.queue("q", capability={GPU: 2})])
    rules = {"nodeSelector": {"pool": "gpu"}, "tolerations": [{"key": "gpu", "operator": "Exists"}]}
    for index in range(5):
        api.create(sharer(f"s-{index}", "0.5", **rules))

    def stand_ins():
        return [each for each in api.items("pods", STAND_INS) if each["status"].get("conditions")]

    with leading(plane.kubeconfig):
        eventually(lambda: len(stand_ins()) == 2 and all(reasons(api, "s-0", "s-4")))
        for each in stand_ins():
            assert each["status"]["conditions"][0]["reason"] == "Unschedulable"
            assert each["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "2", GPU: "1"}
            assert each["spec"]["nodeSelector"] == {"pool": "gpu"}
            assert rules["tolerations"][0] in each["spec"]["tolerations"]
        assert "Unschedulable" not in reasons(api, "s-0", "s-4")
        eventually(lambda: "asks for no nodes" in condition(api, "s-4")["message"])
    before = uids(api, "pods", STAND_INS)
    for index in range(3):
        api.delete("pods", f"s-{index}")
    with leading(plane.kubeconfig):
        eventually(lambda: len(uids(api, "pods", STAND_INS)) == 1)
        assert uids(api, "pods", STAND_INS) < before


def test_a_gang_asks_for_all_its_nodes_in_one_request(plane, api, with_requests):
    apart = {"labelSelector": {}, "matchLabelKeys": ["app"], "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    workers = [
        gang_pod("g", f"g-{i}", 8, labels={"app": "g", "i": str(i)}, affinity=affinity) for i in range(2)
    ]
    api.create_all([manifest(VOLCANO, "PodGroup", "g", minMember=3), *workers, gang_pod("g", "lead", 0)])
    api.create_all([manifests.queue("q", capability={GPU: 1}), *gang("over", 2, group={"queue": "q"})])
    api.create(pod("lone", 8))
    with leading(plane.kubeconfig):
        (request,) = eventually(lambda: api.items(REQUESTS))
        assert request["spec"]["provisioningClassName"] == "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
        sets = {each["count"]: each["podTemplateRef"]["name"] for each in request["spec"]["podSets"]}
        template = api.get("podtemplates", sets[2])["template"]
        assert sets.keys() == {1, 2} and template["metadata"]["labels"] == {"app": "g"}
        assert template["spec"]["containers"][0]["resources"]["limits"] == {GPU: "8"}
        assert "podAntiAffinity" in template["spec"]["affinity"]
        eventually(lambda: all(reasons(api, "g-0", "over-0", "lone")))
        assert reasons(api, "g-0", "over-0", "lone") == ["NoMatchingNode", "QueueLimit", "Unschedulable"]
        answer(api, request, "BookingExpired")
        eventually(lambda: uids(api, REQUESTS) - {request["metadata"]["uid"]})
        api.delete("pods", "lone")
        api.create_all([node("a"), node("b")])
        eventually(lambda: len(bound(api)) == 3 and not api.items(REQUESTS) and not api.items("podtemplates"))


def test_pods_ask_for_themselves_while_no_autoscaler_answers(plane, api, with_requests, monkeypatch):
    monkeypatch.setattr(provisioning, "ANSWER_WITHIN", 0)
    api.create_all([node("a"), *gang("g", 2, gpus=8)])
    with leading(plane.kubeconfig):
        eventually(lambda: reasons(api, "g-0", "g-1") == ["Unschedulable"] * 2)
        answer(api, api.items(REQUESTS)[0], "Accepted")
        eventually(lambda: reasons(api, "g-0", "g-1") == ["InsufficientResources"] * 2)


def test_pods_ask_for_themselves_if_their_request_is_refused(api, proxy, with_requests):
    proxy.fault = lambda seen: 403 if seen.method == "POST" and "podtemplates" in seen.path else None
    api.create_all([node("a"), *gang("g", 2, gpus=8)])
    with leading(proxy.kubeconfig):
        eventually(lambda: reasons(api, "g-0", "g-1") == ["Unschedulable"] * 2)


def test_the_marks_on_reserved_nodes_come_off_again(plane, api):
    own = {keys.SCALE_DOWN_DISABLED: "true", keys.DO_NOT_DISRUPT: "false"}
    of_others = MARKS | {keys.KEPT_BY: '{"by": "another/0"}'}
    of_removed_shard = MARKS | {keys.KEPT_BY: json.dumps({"by": "moorage/3", "was": dict.fromkeys(MARKS)})}
    api.create_all([node("a"), node("b", annotations=own), node("c", 0, annotations=of_others)])
    api.create(node("d", 0, annotations=of_removed_shard))
    tasks = [{"name": "w", "replicas": 2, "template": {"spec": pod("", 8)["spec"]}}]
    api.create(manifest(VOLCANO, "Reservation", "r", owners=[{"labelSelector": {}}], tasks=tasks))

    def annotations():
        return [each["metadata"].get("annotations", {}) for each in api.items("nodes")]

    def are_marked():
        return all(MARKS.items() <= each.items() for each in annotations()[:2])

    with leading(plane.kubeconfig) as driver:
        eventually(are_marked)
        driver.configure(Settings(autoscaling=False))
        eventually(lambda: annotations() == [{}, own, of_others, {}])
        driver.configure(Settings())
        eventually(are_marked)
    api.delete("reservations.scheduling.volcano.sh", "r")
    with leading(plane.kubeconfig):
        eventually(lambda: annotations() == [{}, own, of_others, {}])


def test_the_manuals_command_frees_the_nodes_after_an_uninstall(plane, api, tmp_path):
    kept = MARKS | {keys.KEPT_BY: '{"by": "moorage/0"}'}
    api.create_all([node("a", annotations=kept), node("b", annotations=kept), node("c", annotations=MARKS)])
    Shell(plane, tmp_path, 4).run(shell_blocks("autoscaling.md", "Held and reserved nodes")[-1])
    assert [each["metadata"].get("annotations", {}) for each in api.items("nodes")] == [{}, {}, MARKS]
