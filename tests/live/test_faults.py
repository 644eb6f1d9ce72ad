import json
from collections import Counter

import pytest

from tests.support.cluster import bound, node, pod
from tests.support.live import condition, events, gang, gpus_in_use
from tests.support.waiting import eventually


def target(seen):
    return json.loads(seen.body)["target"]["name"] if seen.path.endswith("/binding") else None


def test_a_bind_with_an_unknown_outcome_is_read_back(api, proxy, start_scheduler):
    faults = {
        "muted": ["mute"],
        "dropped": ["drop"],
        "stalled": ["stall"],
        "erred": [500, 504],
        "slowed": [429],
    }
    api.create_all([*(node(f"n{index}") for index in range(5)), *(pod(name, 8) for name in faults)])

    def fault(seen):
        left = target(seen) and faults[seen.path.split("/")[-2]]
        return left.pop() if left else None

    proxy.fault = fault
    start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: len(events(api, "Scheduled")) == 5)
    sent = Counter((seen.path.split("/")[-2], target(seen)) for seen in proxy.requests("POST", "/binding"))
    assert dict(sent.keys()) == bound(api) and len(sent) == 5
    tries = {name: count for (name, _), count in sent.items()}
    assert tries == {"muted": 1, "dropped": 2, "stalled": 2, "erred": 3, "slowed": 2}
    assert set(gpus_in_use(api).values()) == {8}


def test_a_gang_refused_on_one_node_is_completed_on_another(api, proxy, start_scheduler):
    api.create_all([node("a-refusing"), node("b"), node("c"), *gang("g", 2, gpus=8)])
    proxy.fault = lambda seen: 403 if target(seen) == "a-refusing" else None
    start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: sorted(bound(api).values()) == ["b", "c"])
    assert "a-refusing" in map(target, proxy.writes())


@pytest.mark.parametrize("unbound_is_deleted", [False, True])
def test_a_restart_releases_a_partly_bound_gang_but_not_one_that_lost_a_pod(
    api, kubelets, proxy, start_scheduler, unbound_is_deleted
):
    api.create_all([node("n"), *gang("bereaved", 2)])
    proxy.fault = lambda seen: "stall" if seen.path.endswith("broken-1/binding") else None
    first = start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: len(bound(api)) == 2 and not marked(api))
    api.create_all(gang("broken", 3))
    eventually(lambda: len(bound(api)) == 4)
    first.kill()
    api.delete("pods", "bereaved-1", grace=0)
    api.create(gang("bereaved", 2)[-1])
    if unbound_is_deleted:
        api.delete("pods", "broken-1", grace=0)
    api.patch("nodes", "n", {"spec": {"unschedulable": True}})

    start_scheduler("--gang-timeout=1s")
    eventually(lambda: events(api, "GangReleased").keys() == {"broken-0", "broken-2"})
    eventually(lambda: bound(api).keys() == {"bereaved-0"})
    assert "deletionTimestamp" not in api.get("pods", "bereaved-0")["metadata"]


def marked(api):
    pods = (each["metadata"] for each in api.items("pods"))
    return {each["name"] for each in pods if "moorage.dev/binding-gang" in each.get("annotations", {})}


def test_a_new_leader_erases_the_marks_of_a_gang_that_was_bound_whole(api, proxy, start_scheduler):
    api.create_all([node("n"), *gang("g", 3)])
    proxy.fault = lambda seen: "stall" if seen.method == "PATCH" and "/pods/" in seen.path else None
    first = start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: len(bound(api)) == 3)
    first.kill()
    assert marked(api) == {"g-0", "g-1"}
    start_scheduler()
    eventually(lambda: not marked(api))
    assert events(api, "GangReleased") == {}


def test_a_gang_whose_bind_is_always_refused_frees_its_capacity(api, kubelets, proxy, start_scheduler):
    api.create_all([node("n"), *gang("g", 2, gpus=4)])
    proxy.fault = lambda seen: 403 if seen.path.endswith("g-1/binding") else None
    start_scheduler("--gang-timeout=1s", kubeconfig=proxy.kubeconfig)
    eventually(lambda: "injected fault" in events(api, "FailedScheduling").get("g-1", "") or bound(api))
    api.create(pod("whole", 8))
    eventually(lambda: bound(api) == {"whole": "n"})


def test_a_pod_recreated_during_its_bind_is_placed_by_its_new_spec(api, proxy, start_scheduler):
    api.create_all([node("a", labels={"for": "old"}), node("b", labels={"for": "new"})])
    api.create(pod("p", 8, nodeSelector={"for": "old"}))
    replaced = []

    def replace_then_pass_on(seen):
        if target(seen) and not replaced:
            api.delete("pods", "p", grace=0)
            replaced.append(api.create(pod("p", 8, nodeSelector={"for": "new"})))

    proxy.fault = replace_then_pass_on
    start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: bound(api) == {"p": "b"})
    api.create(pod("next", 8))
    eventually(lambda: bound(api) == {"p": "b", "next": "a"})


def test_changes_missed_while_the_api_server_restarted_are_caught_up(plane, api, proxy, start_scheduler):
    api.create_all([node("n"), node("leaves", unschedulable=True), pod("first", 8)])
    start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: bound(api))
    api.create(pod("second", 8))
    eventually(lambda: condition(api, "second"))

    proxy.fault = lambda seen: "drop"
    proxy.cut_watches()
    api.delete("pods", "first", grace=0)
    api.delete("nodes", "leaves")
    plane.restart_api_server()
    proxy.fault = lambda seen: None
    eventually(lambda: bound(api) == {"second": "n"})
    api.create_all([node("leaves"), pod("third", 8)])
    eventually(lambda: bound(api) == {"second": "n", "third": "leaves"})
