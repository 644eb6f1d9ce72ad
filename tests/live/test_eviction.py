import asyncio

import pytest

from moorage.kube.client import Client
from moorage.kube.config import load_config
from moorage.live import pod_writes
from moorage.model.requirements import PodRequirements
from moorage.model.tasks import Task
from moorage.resources import Resources
from tests.support.cluster import bound, node, pod
from tests.support.live import HIGH, events, manifest, status, terminating, victim
from tests.support.waiting import eventually


def test_freed_capacity_is_kept_for_the_preemptor_across_a_restart(api, start_scheduler):
    api.create_all([HIGH, node("n"), victim("low-0", 4, "n"), victim("low-1", 4, "n")])
    first = start_scheduler()
    api.create(pod("urgent", 8, priorityClassName="high"))
    eventually(
        lambda: len(events(api, "Preempted")) == 2 and status(api, "pods", "urgent").get("nominatedNodeName")
    )
    assert events(api, "Preempted")["low-0"] == "Evicted from n to make room for default/urgent"
    reasons = {each["type"]: each["reason"] for each in status(api, "pods", "low-0")["conditions"]}
    assert reasons == {
        "DisruptionTarget": "EvictionByEvictionAPI",
        "moorage.dev/EvictionRequested": "Preempted",
    }
    first.kill()

    api.delete("pods", "low-0", grace=0)
    api.create(pod("small", 1))
    start_scheduler()
    eventually(lambda: status(api, "pods", "small").get("conditions"))
    assert bound(api) == {"low-1": "n"}
    api.delete("pods", "low-1", grace=0)
    eventually(lambda: bound(api) == {"urgent": "n"})


@pytest.mark.parametrize(
    "refusal", [403, (429, 'admission webhook "guard.example.com" denied the request: no')]
)
def test_a_refused_eviction_spares_all_victims_and_causes_a_new_plan(api, proxy, start_scheduler, refusal):
    on_b = [victim(f"b-{index}", 2, "b") for index in range(4)]
    api.create_all([HIGH, node("a"), node("b"), victim("guarded", 4, "a"), victim("innocent", 4, "a"), *on_b])
    proxy.fault = lambda seen: refusal if "guarded/eviction" in seen.path else None
    start_scheduler(kubeconfig=proxy.kubeconfig)
    api.create(pod("urgent", 8, priorityClassName="high"))
    eventually(
        lambda: status(api, "pods", "urgent").get("nominatedNodeName") == "b" and len(terminating(api)) >= 4
    )
    assert terminating(api) == {"b-0", "b-1", "b-2", "b-3"}
    assert len(proxy.requests("POST", "guarded/eviction")) == 1


def test_admission_sees_a_dry_run_eviction_as_one(plane, api):
    async def evict(dry_run):
        async with Client(load_config(plane.kubeconfig)) as client:
            refused = await pod_writes.evict(client, task, dry_run=dry_run)
            return refused.cause if refused else ""

    uid = api.create(victim("low", 1, "n"))["metadata"]["uid"]
    task = Task("default/low", uid, "default", PodRequirements(Resources()))
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/eviction"],
    }
    tells = {"expression": "false", "messageExpression": "request.dryRun ? 'seen as dry' : 'seen as real'"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [tells]}
    kind = "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"
    api.create(manifest(*kind, "tells", **policy))
    api.create(
        manifest(kind[0], f"{kind[1]}Binding", "tells", policyName="tells", validationActions=["Deny"])
    )
    try:
        assert "seen as dry" in eventually(lambda: asyncio.run(evict(dry_run=True)))
        assert "seen as real" in asyncio.run(evict(dry_run=False))
    finally:
        api.delete("validatingadmissionpolicybindings", "tells")
        eventually(lambda: not asyncio.run(evict(dry_run=True)))
    assert terminating(api) == set()
