"""From admission to a running sharer, and back to a free card."""

import pytest

from moorage.model.nodes import HOSTNAME
from moorage.objects import keys
from moorage.objects.writes.cards import device_patch
from moorage.sandbox.kubelet.background import Kubelets
from moorage.sandbox.kubelet.machine import card_uuid
from tests.support.cluster import GPU, bound, node, phases, pod
from tests.support.live import condition, events, gang, manifest, status
from tests.support.sharing import HOLDERS, config_maps, devices, holders, install_gpu_operator, labels, sharer
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("webhook")

SIZED = {keys.NVIDIA_MEMORY: "8000"}
PREEMPTIBLE = {keys.PREEMPTABLE: "true"}


def message(api, name):
    return condition(api, name).get("message", "")


def test_sharers_get_their_cards_keep_them_across_a_restart_and_give_them_back(
    api, kubelets, start_scheduler
):
    unlimited = {name: {"quota": -1, "limit": -1} for name in ("gpu", "cpu", "memory")}
    in_group = {keys.KAI_GROUP: "g"}
    api.create_all(
        [
            node("n", 3, labels=SIZED),
            manifest("scheduling.run.ai/v2", "Queue", "q", resources=unlimited),
            manifest(
                "scheduling.run.ai/v2alpha2",
                "PodGroup",
                "g",
                minMember=2,
                queue="q",
                preemptibility="non-preemptible",
            ),
            sharer("wide", "0.875", {keys.GPU_DEVICES: "2", **in_group}, labels={keys.GPU_GROUP: "forged"}),
            pod("sized", annotations={keys.GPU_MEMORY: "4000", **in_group}),
        ]
    )
    first = start_scheduler()
    eventually(lambda: len(devices(api)) == 2)
    held = {card: holder["annotations"][keys.HOLDER_DEVICE] for card, holder in holders(api).items()}
    assert sorted(held.values()) == sorted(card_uuid("n", index) for index in range(3))
    own = labels(api, "sized")[keys.GPU_GROUP]
    others = sorted(held.keys() - {own})
    assert labels(api, "wide") == {keys.GPU_GROUP_PREFIX + card: card for card in others}
    assert devices(api) == {"sized": [held[own]], "wide": [held[card] for card in others]}
    assert sorted(data.get("GPU_PORTION", "") for data in config_maps(api).values()) == [
        "",
        "",
        "0.50",
        "0.875",
    ]
    assert api.get("pods", "sized")["metadata"]["annotations"][keys.RECEIVED_RESOURCE_TYPE] == "Fraction"
    total = {GPU: "2250m"}
    expected = {"requested": total, "allocated": total, "allocatedNonPreemptible": total}
    eventually(lambda: status(api, "podgroups.scheduling.run.ai", "g").get("resourcesStatus") == expected)

    first.kill()
    before = holders(api)
    api.create_all([sharer("joins"), pod("whole", 2)])
    start_scheduler()
    eventually(lambda: devices(api).get("joins") == [held[own]])
    assert holders(api) == before and "whole" not in bound(api)

    api.patch("pods", "wide/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: sorted(devices(api).get("whole", ())) == sorted(held[card] for card in others))
    assert holders(api).keys() == {own}
    api.delete("pods", "sized")
    api.delete("pods", "joins")
    eventually(lambda: not holders(api))
    assert kubelets.refusals == []


def test_no_pod_of_a_gang_binds_until_every_holder_reports_its_gpu(api, start_scheduler):
    api.create_all([node("n", 2), *gang("g", 2, gpus=0, annotations={keys.GPU_FRACTION: "0.75"})])
    start_scheduler("--cdi")
    eventually(lambda: len(holders(api)) == 2)
    quick, slow = holders(api).values()
    api.patch("pods", quick["name"], {"metadata": {"annotations": {keys.HOLDER_DEVICE: "GPU-a"}}}, HOLDERS)
    eventually(lambda: len(config_maps(api)) == 2)
    api.create(pod("bystander"))
    eventually(lambda: bound(api))
    assert bound(api).keys() == {"bystander"}
    api.patch("pods", slow["name"], {"metadata": {"annotations": {keys.HOLDER_DEVICE: "GPU-b"}}}, HOLDERS)
    eventually(lambda: len(bound(api)) == 3)
    listed = {data["NVIDIA_VISIBLE_DEVICES"] for data in config_maps(api).values() if "GPU_PORTION" in data}
    assert listed == {f"k8s.device-plugin.nvidia.com/gpu=GPU-{letter}" for letter in "ab"}


def test_the_pull_of_a_holders_image_does_not_count_against_its_timeout(plane, api, start_scheduler):
    def report(reason):
        state = {"name": "resource-reservation", "state": {"waiting": {"reason": reason}}}
        api.patch("pods", f"{holder['name']}/status", {"status": {"containerStatuses": [state]}}, HOLDERS)

    install_gpu_operator(plane, "v26.3.0", cdi={"enabled": True, "nriPluginEnabled": True})
    api.create_all([node("n", 2), sharer("patient", "0.75")])
    start_scheduler("--holder-timeout=2s", "--holder-runtime-class=auto")
    holder = eventually(lambda: holders(api).get("n-0"))
    report("ContainerCreating")
    api.create(sharer("unlucky", "0.75"))
    pulling, holder = holder, eventually(lambda: holders(api).get("n-1"))
    report("ErrImagePull")
    eventually(lambda: "did not report its GPU within 2 s (ErrImagePull)" in message(api, "unlucky"))

    api.patch("pods", pulling["name"], device_patch("GPU-a", 8000), HOLDERS)
    eventually(lambda: bound(api) == {"patient": "n"})
    held = api.get("pods", pulling["name"], HOLDERS)
    assert held["metadata"]["uid"] == pulling["uid"] and "runtimeClassName" not in held["spec"]
    marks = api.get("pods", "patient")["metadata"]["annotations"]
    assert marks["nvidia.cdi.k8s.io/container.main"] == "k8s.device-plugin.nvidia.com/gpu=GPU-a"
    assert config_maps(api)[f"{marks[keys.SHARED_GPU_CONFIGMAP]}-0"]["CUDA_DEVICE_MEMORY_LIMIT"] == "6000m"


def test_a_failed_bind_leaves_nothing_behind(plane, api, proxy, start_scheduler):
    api.create_all(
        [node("silent", 1, labels={"for": "waits"}), sharer("waits", nodeSelector={"for": "waits"})]
    )
    start_scheduler("--holder-timeout=3s", kubeconfig=proxy.kubeconfig)
    eventually(lambda: "its last bind failed" in message(api, "waits"))
    assert "did not report its GPU" in message(api, "waits")
    eventually(lambda: not holders(api) and not labels(api, "waits"))
    api.delete("pods", "waits")

    proxy.fault = lambda seen: 403 if seen.path.endswith("/binding") else None
    with Kubelets(plane.kubeconfig) as kubelets:
        api.create(sharer("refused"))
        eventually(lambda: proxy.requests("POST", "refused/binding"))
        eventually(lambda: not (holders(api) or labels(api, "refused") or config_maps(api)))

        proxy.fault = lambda seen: None
        api.create(node("crowded", 1, labels={"for": "last"}, resources={"pods": "1"}))
        api.create(sharer("last", nodeSelector={"for": "last"}))
        eventually(lambda: any("crowded-0" in seen.body.decode() for seen in proxy.requests("POST", HOLDERS)))
        eventually(lambda: "crowded-0" not in holders(api) and not labels(api, "last"))
        assert "last" not in bound(api) and kubelets.refusals == []


def test_what_a_crash_left_half_done_is_undone(api, kubelets, proxy, start_scheduler):
    api.create_all([node("n", 2), sharer("stays", "0.75"), sharer("leaves", "0.75")])
    proxy.fault = lambda seen: "stall" if seen.path.endswith("/binding") else None
    first = start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: len({seen.path for seen in proxy.requests("POST", "/binding")}) == 2)
    first.kill()
    orphaned = {name for name in config_maps(api) if name.startswith("leaves")}
    assert (len(holders(api)), len(config_maps(api)), len(orphaned)) == (2, 4, 2)
    api.delete("pods", "leaves")
    api.patch("nodes", "n", {"spec": {"unschedulable": True}})

    start_scheduler()
    eventually(lambda: not holders(api) and not labels(api, "stays"))
    assert config_maps(api).keys() == orphaned  # which are the garbage collector's
    api.patch("nodes", "n", {"spec": {"unschedulable": False}})
    eventually(lambda: devices(api) == {"stays": [card_uuid("n", 0)]})


def test_a_sharer_never_takes_its_card_from_a_holder_that_is_being_removed(
    api, kubelets, proxy, start_scheduler
):
    api.create_all([node("n", 1), sharer("old")])
    start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: devices(api))
    (doomed,) = holders(api).values()
    proxy.fault = lambda seen: 500 if seen.method == "DELETE" else None
    api.delete("pods", "old")
    eventually(lambda: proxy.requests("DELETE", HOLDERS))
    api.create(sharer("new"))
    eventually(lambda: labels(api, "new"))
    assert not bound(api)

    api.delete("pods", doomed["name"], HOLDERS, grace=0)  # the deletion that was in doubt lands
    eventually(lambda: devices(api).keys() == {"new"})
    (holder,) = holders(api).values()
    assert holder["uid"] != doomed["uid"]

    api.delete("pods", holder["name"], HOLDERS)
    eventually(lambda: "new" in events(api, "CardLost") and not phases(api))


def test_evicting_the_last_sharers_frees_their_whole_card(api, kubelets, start_scheduler):
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}}
    api.create_all([high | {"value": 9}, node("n", 1), *(sharer(name, "0.5", PREEMPTIBLE) for name in "ab")])
    start_scheduler()
    eventually(lambda: len(devices(api)) == 2)
    api.create(sharer("larger", "0.75", PREEMPTIBLE, priorityClassName="high"))
    eventually(lambda: phases(api) == {"larger": "Running"})
    api.create(high | {"value": 99, "metadata": {"name": "higher"}})
    api.create(pod("whole", 1, priorityClassName="higher"))
    eventually(lambda: phases(api) == {"whole": "Running"})
    assert not holders(api) and kubelets.refusals == []


def test_the_holders_that_kai_left_are_adopted(api, kubelets, start_scheduler, tmp_path):
    def kais(card):
        marks = {keys.HOLDER_LABEL: keys.HOLDER_APP, keys.GPU_GROUP: card}
        device = {keys.HOLDER_DEVICE: f"GPU-{card}"}
        return pod(card, 1, None, marks, device, HOLDERS, nodeName="n", schedulerName="default-scheduler")

    theirs = {"nodeName": "n", "schedulerName": "kai-scheduler", "labels": {keys.GPU_GROUP: "used"}}
    received = {keys.RECEIVED_RESOURCE_TYPE: "Fraction"}
    api.create_all([node("n", 2), kais("used"), kais("idle"), sharer("old", "0.75", received, **theirs)])
    api.create_all([node("ours", 1), sharer("brief", nodeSelector={HOSTNAME: "ours"})])
    api.create(sharer("new", "0.25", nodeSelector={HOSTNAME: "n"}))
    settings = tmp_path / "settings.yaml"
    settings.write_text("coexist: true\npolicy: best-fit\n")
    start_scheduler("--config", settings)
    eventually(lambda: devices(api).get("new") == ["GPU-used"] and "brief" in devices(api))
    api.delete("pods", "brief")
    eventually(lambda: "ours-0" not in holders(api))
    assert holders(api).keys() == {"used", "idle"}

    settings.write_text("coexist: false\n")
    eventually(lambda: holders(api).keys() == {"used"})
    assert phases(api) == {"old": "Running", "new": "Running"}


def test_a_sharer_that_could_get_no_card_says_why(api, kubelets, start_scheduler):
    amd = {HOSTNAME: "amd"}
    api.create_all([node("amd", 0, resources={"amd.com/gpu": "8"}), node("cpu", 0), sharer("anywhere")])
    api.create(sharer("unseen", schedulerName="unhooked"))
    api.create(sharer("pretends", annotations={keys.SHARED_GPU_CONFIGMAP: "x"}, schedulerName="unhooked"))
    api.create(sharer("greedy", annotations={keys.SHARED_GPU_CONFIGMAP: "settings"}))
    api.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings-0"}, "data": {"a": "b"}}
    )
    api.create(sharer("pinned", nodeSelector=amd))
    start_scheduler("--scheduler-name=moorage", "--scheduler-name=unhooked")
    eventually(lambda: condition(api, "anywhere").get("reason") == "Unsupported")

    api.create(node("nvidia"))
    eventually(lambda: bound(api) == {"anywhere": "nvidia"})
    expected = {"unseen": "InvalidRequest", "pretends": "InvalidRequest", "pinned": "Unsupported"}
    eventually(lambda: {name: condition(api, name).get("reason") for name in expected} == expected)
    eventually(lambda: "settings-0 is not this pod's" in message(api, "greedy"))
    assert config_maps(api)["settings-0"] == {"a": "b"} and bound(api).keys() == {"anywhere"}


def test_an_adopted_sharer_whose_holder_is_elsewhere_is_left_running(api, start_scheduler):
    def running(name, marks):
        marks = {keys.RECEIVED_RESOURCE_TYPE: "Fraction", **marks}
        return sharer(name, "0.5", marks, labels={keys.GPU_GROUP: "card"}, nodeName="n")

    api.create_all([node("n", 1), running("adopted", {}), running("ours", {keys.CARDS_HANDED: "true"})])
    scheduler = start_scheduler()
    eventually(lambda: "default/adopted, which was adopted" in scheduler.log())
    assert eventually(lambda: events(api, "CardLost")).keys() == {"ours"}
    assert "deletionTimestamp" not in api.get("pods", "adopted")["metadata"]
