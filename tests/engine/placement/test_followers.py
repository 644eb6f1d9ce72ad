"""Leaders whose other pods are created later, and `exclusive-topology`."""

import random

import pytest

from moorage.engine.engine import Engine
from moorage.model.decisions import Evict, Nominate, Start
from moorage.model.events import BindFailed
from moorage.model.settings import Settings
from moorage.model.statuses import PendingPod
from tests.support.catalogs import Model
from tests.support.leaders import (
    JOBSET_EXCLUSIVE,
    LWS,
    LWS_EXCLUSIVE,
    RACK,
    job_set,
    job_set_pod,
    racks,
    replicated,
    serving,
    serving_pod,
)
from tests.support.manifests import flat, group, kai_queue, node, plan, pod, queue, template

IN_ORDER = {"startupPolicy": {"startupPolicyOrder": "InOrder"}}
PREEMPTIBLE = {"volcano.sh/preemptable": "true"}
DELAYED = [
    (lws := serving(1, 3), serving_pod(lws, 0)),
    (lws := serving(1, 3, LWS_EXCLUSIVE, policy="LeaderCreated"), serving_pod(lws, 0)),
    (
        lws := serving(1, 3, worker=template(gpu=8, annotations={"kai.scheduler/segment-size": "1"})),
        serving_pod(lws, 0),
    ),
    (lws := serving(1, 3), [group("g", 1), serving_pod(lws, 0, group="g")]),
    (lws := serving(1, 3, LWS_EXCLUSIVE), [group("g", 3), serving_pod(lws, 0, group="g")]),
    (js := job_set(replicated("w", pods=3), annotations=JOBSET_EXCLUSIVE), job_set_pod(js, "w")),
    (js := job_set(replicated("d"), replicated("w", 2), **IN_ORDER), job_set_pod(js, "d")),
    (
        js := job_set(
            replicated("d"), replicated("w", after={"d": "Ready"}), replicated("x", after={"w": "Ready"})
        ),
        job_set_pod(js, "d"),
    ),
]


@pytest.mark.parametrize("workload", DELAYED)
def test_a_leader_starts_alone_if_its_followers_would_fit_and_their_room_is_kept(workload):
    roomy = plan(racks("a1", "a2", "a3"), workload, pod("later", gpu=1, priority=-1))
    assert (len(roomy.placed), roomy.waiting) == (1, {"later": "Reserved"})
    tight = plan(racks("a1", "a2"), workload)
    assert (tight.placed, list(tight.waiting.values())) == ({}, ["InsufficientResources"])


@pytest.mark.parametrize(
    "limited", [queue("q", capability={"nvidia.com/gpu": 24}), kai_queue("q", gpus=24, limit=24)]
)
def test_followers_count_against_the_queue(limited):
    lws = serving(2, 2, {"scheduling.volcano.sh/queue-name": "q"})
    result = plan(racks("a1", "a2", "a3", "a4"), limited, lws, serving_pod(lws, 0), serving_pod(lws, 1))
    assert (list(result.placed), result.waiting) == (["llm-0"], {"llm-1": "QueueLimit"})


def test_followers_are_as_their_own_template_describes_them():
    lws = serving(1, 2, worker=template(gpu=8, nodeSelector={RACK: "b"}))
    result = plan(racks("a1", "b1"), lws, serving_pod(lws, 0, gpu=1), pod("later", gpu=7, priority=-1))
    assert result.placed == {"llm-0": "a1", "later": "a1"}


def test_a_running_leader_keeps_the_room_of_the_followers_that_it_lacks_from_a_higher_priority():
    lws = serving(1, 3)
    running = serving_pod(lws, 0, on="a1"), serving_pod(lws, 0, 1, on="a2")
    assert plan(racks("a1", "a2", "a3"), lws, running, pod("p", gpu=8, priority=9)).waiting == {
        "p": "Reserved"
    }


@pytest.mark.parametrize(
    "state", [{"terminating": True}, {"phase": "Failed"}, {"annotations": {LWS + "size": "1"}}]
)
def test_no_room_is_kept_for_followers_that_will_not_come(state):
    lws = serving(1, 2)
    other = pod("p", gpu=8, nodeSelector={RACK: "b"})
    assert plan(racks("a1", "b1"), lws, serving_pod(lws, 0, on="a1", **state), other).placed == {"p": "b1"}


@pytest.mark.parametrize(
    "later",
    [replicated("w", after={"d": "Complete"}), replicated("w", after={"d": "Ready"}, schedulerName="other")],
)
def test_a_job_that_runs_afterwards_or_under_another_scheduler_needs_no_room(later):
    js = job_set(replicated("d"), later)
    assert list(plan(racks("a1"), js, job_set_pod(js, "d")).placed) == ["set-d-0-0"]


def test_a_later_stage_of_a_job_set_has_followers_of_its_own():
    js = job_set(
        replicated("init"), replicated("w", after={"init": "Complete"}), replicated("l", after={"w": "Ready"})
    )
    pods = job_set_pod(js, "init", on="a1", phase="Succeeded"), job_set_pod(js, "w")
    assert [len(plan(racks(*names), js, pods).placed) for names in (["a1"], ["a1", "a2"])] == [0, 1]


def test_a_leader_preempts_for_its_followers():
    lws = serving(1, 2)
    low = [pod(f"low-{on}", gpu=8, on=on, preemptible=True) for on in ("a1", "a2")]
    result = plan(racks("a1", "a2"), lws, low, serving_pod(lws, 0, priority=9))
    assert (list(result.placed), sorted(result.evicted)) == (["llm-0"], ["low-a1", "low-a2"])


def test_the_room_of_a_preemptible_leaders_followers_goes_with_the_leader():
    lws = serving(1, 2, PREEMPTIBLE)
    urgent = pod("urgent", gpu=8, priority=9, nodeSelector={RACK: "b"})
    result = plan(racks("a1", "b1"), lws, serving_pod(lws, 0, on="a1"), urgent)
    assert (result.placed, list(result.evicted), result.waiting) == ({"urgent": "b1"}, ["llm-0"], {})


def test_a_group_is_running_while_its_followers_have_room():
    lws = serving(1, 2)
    objects = lws, group("g", 2), serving_pod(lws, 0, on="a1", group="g")
    found = [plan(racks(*names), objects).by_name("groups")["g"] for names in (["a1", "a2"], ["a1"])]
    assert [(each["phase"], each["allocated"]["pods"]) for each in found] == [
        ("Running", "1"),
        ("Unknown", "1"),
    ]


def test_a_workload_with_too_many_followers_is_refused():
    lws = serving(1000, 10**6)
    assert plan(racks("a1"), lws, serving_pod(lws, 0)).waiting == {"llm-0": "Unsupported"}


def domains(result):
    """The racks of each job or replica."""
    found = {}
    for name, on in result.placed.items():
        found.setdefault(name[:7] if name.startswith("set") else name[:5], set()).add(on[0])
    return sorted("".join(each) for each in found.values())


@pytest.mark.parametrize(
    "workload",
    [
        lambda count: serving(count, 2, LWS_EXCLUSIVE, template(gpu=5)),
        lambda count: job_set(replicated("w", count, 2, gpu=5), annotations=JOBSET_EXCLUSIVE),
    ],
)
def test_exclusive_topology_gives_each_job_a_domain_that_holds_it(workload):
    cluster = racks("a1", "b1", "b2", "b3", "b4", "c1", "c2"), node("x1", gpu=8), node("x2", gpu=8)
    assert domains(plan(cluster, workload(2))) == ["b", "c"]
    assert set(plan(racks("a1", "b1"), workload(1)).waiting.values()) == {"TopologyUnsatisfied"}
    assert plan(cluster, workload(3)).waiting


@pytest.mark.parametrize("jobs, gpus, cluster", [(2, 1, ["a1"]), (1, 5, ["a1", "b1"])])
def test_exclusive_topology_is_explained_by_its_own_name(jobs, gpus, cluster):
    result = plan(racks(*cluster), job_set(replicated("w", jobs, 2, gpu=gpus), annotations=JOBSET_EXCLUSIVE))
    explanation = result.planner.engine.explain(f"default/{min(result.waiting)}")
    assert "it would start now without its exclusive-topology" in explanation.remedies
    assert not any("affinity" in each or "network" in each for each in explanation.remedies)


def test_a_domain_is_exclusive_among_workloads_and_open_to_other_pods():
    first, second = (serving(1, 2, LWS_EXCLUSIVE, template(gpu=1), name=name) for name in ("one", "ns/two"))
    result = plan(racks("a1"), first, second, pod("plain", gpu=1))
    assert (result.placed.keys(), len(result.waiting)) == ({"one-0", "one-0-1", "plain"}, 2)


def test_each_sub_group_of_a_leader_worker_set_can_have_a_domain():
    annotations = {LWS + "subgroup-exclusive-topology": RACK}
    lws = serving(1, 4, annotations, template(gpu=1), subGroupPolicy={"subGroupSize": 2})
    on = plan(racks("a1", "b1"), lws).placed
    assert on["llm-0"] == on["llm-0-1"] != on["llm-0-2"] == on["llm-0-3"]


class Running:
    """An engine that is fed manifests, and whose binds and evictions are carried out on request."""

    def __init__(self, *objects):
        self.pods, self.now = {}, 0.0
        self.model = Model(live=True)
        self.engine = Engine(Settings())
        self.put(*objects)

    def put(self, *objects):
        objects = list(flat(objects))
        self.pods |= {each["metadata"]["name"]: each for each in objects if each["kind"] == "Pod"}
        return self.step([event for each in objects for event in self.model.put(each)])

    def delete(self, *names):
        return self.step([event for name in names for event in self.model.remove(self.pods.pop(name))])

    def restart(self):
        self.engine = Engine(Settings())
        return self.step([each for kind in self.model.objects.values() for each in kind.values()])

    def step(self, events):
        self.now += 1
        self.decisions = self.engine.step(events, self.now)
        self.engine.validate()
        starts = (each for each in self.decisions if isinstance(each, Start))
        self.started = {each.task.name: each.node for start in starts for each in start.placements}
        named = {each.task.name for each in self.decisions if isinstance(each, Evict | Nominate)}
        named |= {each.task.name for each in self.engine.changes() if isinstance(each, PendingPod)}
        assert named | self.started.keys() <= self.pods.keys()
        return self.started

    def bind(self):
        for name, on in self.started.items():
            self.pods[name]["spec"]["nodeName"] = on
        return self.put([self.pods[name] for name in self.started])


@pytest.mark.parametrize("own_group", [None, "workers"])
def test_followers_get_their_room_as_they_come_whoever_else_waits(own_group):
    lws = serving(1, 3)
    leader = serving_pod(lws, 0, group=own_group and "leaders")
    run = Running(racks("a1", "a2", "a3"), group("leaders", 1), group("workers", 1), lws, leader)
    assert list(run.started) == ["llm-0"]
    run.bind()
    assert run.put(pod("rival", gpu=8, priority=9)) == run.restart() == {}
    gated = serving_pod(lws, 0, 1, group=own_group, schedulingGates=[{"name": "wait"}])
    assert run.put(gated) == {}
    for index in (1, 2):
        assert list(run.put(serving_pod(lws, 0, index, group=own_group))) == [f"llm-0-{index}"]
        assert run.bind() == {}
    assert run.delete("llm-0-2") == {}
    assert list(run.delete("llm-0")) == ["rival"]


def test_the_room_is_given_up_if_the_leaders_bind_fails():
    lws = serving(1, 2)
    run = Running(racks("a1", "a2"), lws, serving_pod(lws, 0))
    run.put(pod("x", gpu=8), pod("y", gpu=8))
    assert run.step([BindFailed("default/llm-0", "", retry_after=30.0)]).keys() == {"x", "y"}


def test_a_nominated_leader_keeps_its_followers_room_across_a_restart():
    lws = serving(1, 2)
    leader = serving_pod(lws, 0) | {"status": {"nominatedNodeName": "a1"}}
    victim = pod("victim", gpu=8, on="a1", terminating=True)
    run = Running(racks("a1", "a2"), lws, victim, leader, pod("rival", gpu=8, priority=9))
    assert (run.decisions, list(run.delete("victim"))) == ([], ["llm-0"])


@pytest.mark.parametrize("seed", range(6))
def test_in_a_random_history_a_follower_of_a_running_leader_never_waits(seed):
    chance = random.Random(seed)
    lws = serving(3, 3, PREEMPTIBLE | (LWS_EXCLUSIVE if seed % 2 else {}), template(gpu=4))
    run = Running(racks("a1", "a2", "b1", "b2"), lws)
    for turn in range(150):
        replica, index = chance.randrange(3), chance.randrange(3)
        made, leader = serving_pod(lws, replica, index, gpu=4), run.pods.get(f"llm-{replica}")
        name = made["metadata"]["name"]
        if chance.random() < 0.2:
            run.put(pod(f"p{turn}", gpu=chance.choice([1, 4, 8]), priority=chance.choice([-1, 9])))
        elif chance.random() < 0.3 and run.pods:
            gone = chance.choice(sorted(run.pods))
            run.delete(*(each for each in list(run.pods) if f"{each}-".startswith(f"{gone}-")))
        elif name not in run.pods and not index:
            run.put(made)
        elif name not in run.pods and leader and "nodeName" in leader["spec"]:
            assert name in run.put(made)
        while True:
            evicted = [each.task.name for each in run.decisions if isinstance(each, Evict)]
            if not (evicted or run.started):
                break
            for each, on in run.started.items():
                run.pods[each]["spec"]["nodeName"] = on
            events = [event for each in run.started for event in run.model.put(run.pods[each])]
            run.step(events + [event for each in evicted for event in run.model.remove(run.pods.pop(each))])
