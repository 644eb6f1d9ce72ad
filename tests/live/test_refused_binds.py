"""No victim is lost for a job whose binds a policy refuses."""

import time

import pytest

from moorage.sandbox.api import Refused
from tests.support.cluster import bound, node, pod
from tests.support.live import HIGH, condition, events, gang, manifest, terminating, victim
from tests.support.waiting import eventually

ADMISSION = "admissionregistration.k8s.io/v1"
DRY_RUN = "/binding?dryRun=All"
CANARY = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "canary"}, "target": {"name": "a"}}


@pytest.fixture
def deny_binds(api):
    """Returns a function that denies the Bindings for which an expression holds, once that is in force."""

    def is_denied():
        try:
            api.request("POST", f"/api/v1/namespaces/default/pods/canary{DRY_RUN}", CANARY)
        except Refused as error:
            return "binds are closed" in str(error)

    def deny(expression):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        matched = {"resourceRules": [rule | {"resources": ["pods/binding"]}]}
        allowed = f"object.metadata.name != 'canary' && !({expression})"
        checks = [{"expression": allowed, "message": "binds are closed"}]
        api.create(
            manifest(
                ADMISSION, "ValidatingAdmissionPolicy", "closed", matchConstraints=matched, validations=checks
            )
        )
        api.create(
            manifest(
                ADMISSION,
                "ValidatingAdmissionPolicyBinding",
                "closed",
                policyName="closed",
                validationActions=["Deny"],
            )
        )
        eventually(is_denied)

    yield deny
    if api.find("validatingadmissionpolicybindings", "closed"):
        api.delete("validatingadmissionpolicybindings", "closed")
    eventually(lambda: not is_denied())


def test_nobody_is_evicted_until_the_policy_is_lifted(api, proxy, deny_binds, start_scheduler):
    api.create_all([HIGH, node("a"), node("b"), victim("low-a", 8, "a"), victim("low-b", 8, "b")])
    deny_binds("true")
    first = start_scheduler(kubeconfig=proxy.kubeconfig)
    api.create(pod("urgent", 8, priorityClassName="high"))
    eventually(lambda: "binds are closed" in condition(api, "urgent").get("message", ""))
    assert "binds are closed" in eventually(lambda: events(api, "BindRefused"))["urgent"]
    assert len(proxy.requests("POST", DRY_RUN)) <= 11  # the check, and two in each of the first rounds

    first.kill()
    api.delete("pods", "urgent", grace=0)
    api.create(pod("again", 8, priorityClassName="high"))
    start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: "again" in events(api, "BindRefused"))
    assert proxy.requests("POST", "/eviction") == []

    api.delete("validatingadmissionpolicybindings", "closed")
    (lost,) = eventually(lambda: terminating(api))
    api.delete("pods", lost, grace=0)
    eventually(lambda: bound(api).get("again") == lost[-1])
    assert len(proxy.requests("POST", "/eviction")) == 1


def test_a_job_refused_on_one_node_evicts_on_another(api, deny_binds, start_scheduler):
    on_b = [victim(f"b-{index}", 4, "b") for index in range(2)]
    api.create_all([HIGH, node("a"), node("b"), victim("cheapest", 8, "a"), *on_b])
    deny_binds("object.target.name == 'a'")
    start_scheduler()
    api.create(pod("urgent", 8, priorityClassName="high"))
    eventually(lambda: len(terminating(api)) >= 2)
    assert terminating(api) == {"b-0", "b-1"}


def test_one_refused_member_spares_all_of_a_gangs_victims(api, deny_binds, start_scheduler):
    api.create_all([HIGH, node("a"), node("b"), victim("low-a", 8, "a"), victim("low-b", 8, "b")])
    deny_binds("object.metadata.name == 'g-1'")
    start_scheduler()
    api.create_all(gang("g", 2, 8, group={"priorityClassName": "high"}))
    eventually(lambda: "binds are closed" in condition(api, "g-0").get("message", ""))
    assert terminating(api) == set()


def test_dry_runs_that_pass_are_not_believed_after_a_real_refusal(api, proxy, start_scheduler):
    api.create_all([HIGH, node("a"), node("b"), victim("low", 8, "b")])
    proxy.fault = lambda seen: 403 if seen.path.endswith("/binding") else None
    start_scheduler(kubeconfig=proxy.kubeconfig)
    api.create(pod("urgent", 8, priorityClassName="high"))
    eventually(lambda: len(proxy.requests("POST", DRY_RUN)) >= 2)
    time.sleep(0.5)
    assert terminating(api) == set()


def test_a_policy_that_lets_dry_runs_pass_costs_victims_once(api, proxy, deny_binds, start_scheduler):
    api.create_all([HIGH, node("a"), node("b"), victim("low-a", 8, "a"), victim("low-b", 8, "b")])
    deny_binds("!request.dryRun")
    start_scheduler(kubeconfig=proxy.kubeconfig)
    api.create(pod("urgent", 8, priorityClassName="high"))
    (lost,) = eventually(lambda: terminating(api))
    api.delete("pods", lost, grace=0)
    eventually(lambda: "urgent" in events(api, "BindRefused"))

    api.delete("pods", "urgent", grace=0)
    api.create_all([victim("back", 8, lost[-1])])
    api.create(pod("again", 8, priorityClassName="high"))
    eventually(lambda: "again" in events(api, "BindRefused"))
    assert len(proxy.requests("POST", "/eviction")) == 1

    api.delete("validatingadmissionpolicybindings", "closed")
    (lost,) = eventually(lambda: terminating(api))
    assert "again" not in bound(api)  # the checks were admitted, and bound nothing
    api.delete("pods", lost, grace=0)
    eventually(lambda: "again" in bound(api))


@pytest.mark.parametrize("fault", [409, 503, "drop"])
def test_a_dry_run_with_no_verdict_stops_no_eviction(api, proxy, start_scheduler, fault):
    api.create_all([HIGH, node("a"), victim("low", 8, "a")])
    proxy.fault = lambda seen: fault if seen.path.endswith(DRY_RUN) else None
    start_scheduler(kubeconfig=proxy.kubeconfig)
    api.create(pod("urgent", 8, priorityClassName="high"))
    assert eventually(lambda: terminating(api)) == {"low"}
    assert events(api, "BindRefused") == {}
