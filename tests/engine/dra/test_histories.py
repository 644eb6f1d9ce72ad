"""Random histories of pods, claims and slices, whose writes and deallocations arrive late."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.model.decisions import Evict, Start
from moorage.model.dra import ResourceClaim
from moorage.model.events import BindFailed, Gone
from moorage.model.settings import Settings
from moorage.model.tasks import Task
from moorage.objects.scalars import parse_time
from tests.support.catalogs import Model
from tests.support.claims import (
    CLASSES,
    DOMAIN,
    LARGE,
    NIC,
    NVIDIA,
    ask,
    card,
    claim,
    claim_template,
    device,
    device_class,
    first_of,
    host,
    mig_host,
    pool,
    profile,
    running,
    using,
)
from tests.support.manifests import GPU, NOW, flat, gang, node, pod, queue
from tests.support.timeline import Timeline

ASKS = {
    "one": ask(),
    "two": ask(count=2),
    "large": ask(where=LARGE),
    "all": ask(allocationMode="All"),
    "quarter": profile(1),
    "half": profile(2),
    "part": ask(capacity={"requests": {"memory": "30Gi"}}),
    "either": first_of("gpu", ask("large", where=LARGE), ask("any", count=2)),
    "fewer": first_of("gpu", ask("three", count=3), ask("one")),
    "nic": ask(of="nic"),
    "imex": ask(of="channel"),
}
HARDWARE = [
    *host("a", 2, labels={"nvidia.com/gpu.clique": "1"}),
    *host("b", ["40Gi", "40Gi", "80Gi"], labels={"nvidia.com/gpu.clique": "2"}),
    *mig_host("c"),
    node("d"),
    pool("d", [card(0, allowMultipleAllocations=True)]),
    node("e", gpu=2),
    node("f"),
    pool(
        "f", [card(0, {"value": "80Gi", "requestPolicy": {"default": "20Gi"}}, allowMultipleAllocations=True)]
    ),
    pool("fabric", [device("n0"), device("n1")], NIC, allNodes=True),
    *(pool(name, [device("channel-0")], DOMAIN) for name in "abcd"),
]
COUNTERS = {
    each["name"]: set(each["consumesCounters"][0]["counters"]) for each in mig_host("c")[1]["spec"]["devices"]
}


class History:
    """Plays the API server, the binder, the kubelets and the claim controller."""

    def __init__(self, seed):
        self.rng, self.model, self.engine = random.Random(seed), Model(), Engine(Settings())
        self.now, self.events, self.later = parse_time(NOW), [], []
        self.tasks, self.claims, self.removed = {}, {}, []
        self.counts = Counter()
        templates = [claim_template(name, each) for name, each in ASKS.items()]
        classes = [*CLASSES, device_class(NVIDIA, kind="gpu", extendedResourceName=GPU)]
        queues = [queue("x", capability={GPU: 5}), queue("y", deserved={GPU: 3})]
        self.put(classes, HARDWARE, templates, queues, claim("c0"), claim("c1", ask(count=2)))

    def put(self, *manifests):
        for event in [event for each in flat(manifests) for event in self.model.put(each)]:
            if isinstance(event, Task):  # as if the controller had made its claims
                keys = tuple(key or f"{event.key}-{index}" for index, key in enumerate(event.claims))
                self.set_task(replace(event, claims=keys))
            else:
                self.events.append(event)

    def set_task(self, task):
        self.tasks[task.key] = task
        self.events.append(task)

    def set_claim(self, stored):
        self.claims[stored.key] = stored
        self.events.append(stored)

    def submit(self, name):
        rng = self.rng
        named = [rng.choice(["c0", "c1"])] if rng.random() < 0.2 else []
        wants = using(*rng.sample(sorted(ASKS), rng.choice([1, 1, 1, 2]) - len(named)), claims=named)
        options = {"gpu": rng.randint(1, 2)} if rng.random() < 0.15 else wants
        options |= {
            "queue": rng.choice("xy"),
            "priority": rng.randint(0, 2),
            "preemptible": rng.random() < 0.7,
        }
        options |= {"runtime": rng.choice([None, "10m", "60m"]), "age": rng.choice([0, 30])}
        self.put(gang(name, 2, **options) if rng.random() < 0.25 else pod(name, **options))

    def bind(self, start):
        if self.rng.random() < 0.1 or any(each.task.key not in self.tasks for each in start.placements):
            self.events += (BindFailed(each.task.key, each.task.uid) for each in start.placements)
            return
        for placement in start.placements:
            task = replace(placement.task, node=placement.node, started=self.now)
            for choice in placement.claims:
                key = choice.claim or f"{task.key}-extended"
                task = replace(task, extended_claim=key) if choice.extended else task
                before = self.claims.get(key, ResourceClaim(key))
                assert before.allocation in (None, choice.allocation)
                self.set_claim(ResourceClaim(key, choice.allocation, (*before.reserved_for, task.key)))
            self.set_task(task)
        self.counts["binds"] += 1

    def end(self, key):
        if self.tasks.pop(key, None):
            self.events.append(Gone(Task, key))
            self.later.append(self.release)

    def release(self):
        for key, stored in self.claims.items():
            left = tuple(each for each in stored.reserved_for if each in self.tasks)
            if left != stored.reserved_for:
                self.set_claim(ResourceClaim(key, stored.allocation if left else None, left))

    def change_hardware(self):
        if self.removed:
            self.put(self.removed.pop())
        else:
            self.removed.append(self.rng.choice(HARDWARE))
            self.events += self.model.remove(self.removed[0])

    def step(self, number):
        rng = self.rng
        if rng.random() < 0.6:
            self.submit(f"p{number}")
        if self.tasks and rng.random() < 0.35:
            self.end(rng.choice(sorted(self.tasks)))
        if rng.random() < 0.1:
            self.change_hardware()
        while self.later and rng.random() < 0.7:
            self.later.pop(0)()
        events, self.events, self.now = self.events, [], self.now + 20
        for decision in self.engine.step(events, self.now):
            if isinstance(decision, Start):
                self.later.append(lambda start=decision: self.bind(start))
            elif isinstance(decision, Evict):
                self.counts["evictions"] += 1
                self.later.append(lambda key=decision.task.key: self.end(key))
        if number % 10 == 0:
            self.engine.report()
            self.engine.explain(rng.choice(sorted(self.tasks) or [""]))
        self.engine.validate()
        self.check()

    def check(self):
        results = [
            each for stored in self.claims.values() if stored.allocation for each in stored.allocation.results
        ]
        taken = Counter()
        for each in results:
            parts = COUNTERS[each.device[2]] if each.device[:2] == (NVIDIA, "c") else [each.device]
            taken.update(
                dict.fromkeys(parts, dict(each.consumed)["memory"] / (80e9 * 2**30) if each.consumed else 1)
            )
        assert max(taken.values(), default=0) <= 1


@pytest.mark.parametrize("batch", range(3))
def test_no_device_is_held_twice_and_the_state_equals_a_recount(batch):
    counts = Counter()
    for seed in range(4 * batch, 4 * batch + 4):
        history = History(seed)
        for number in range(60):
            history.step(number)
        counts += history.counts
    assert counts["binds"] > 30
    assert counts["evictions"] > 0


def test_a_pod_starts_on_a_victims_device_only_once_its_claim_is_deallocated():
    victim, held = running("x", "a", "gpu-0", preemptible=True)
    timeline = Timeline(CLASSES, host("a", 1), claim_template("one"), victim, held)
    assert timeline.put(pod("p", priority=9, **using("one"))).evicted == {"x": "Preempted"}
    assert timeline.remove(victim) == ({}, {})
    assert timeline.put(pod("q", **using("one"))) == ({}, {})
    assert "deallocated" in timeline.engine.explain("default/p").pending_status.message
    assert timeline.put(claim("x")).placed == {"p": "a"}


def test_a_pod_that_shares_a_nominated_pods_claim_waits_for_the_victim_too():
    victim, held = running("x", "a", "gpu-0", preemptible=True)
    timeline = Timeline(CLASSES, host("a", 1), claim("c"), victim, held)
    assert timeline.put(pod("p", priority=9, **using(claims=["c"]))).evicted == {"x": "Preempted"}
    assert timeline.put(pod("q", **using(claims=["c"]))) == ({}, {})
    assert timeline.remove(victim) == ({}, {})
    assert timeline.remove(held).placed == {"p": "a", "q": "a"}


def test_a_shared_claim_is_in_its_queues_demand_once_as_its_pods_come_and_go():
    first, second = (pod(name, cpu=1000, **using(claims=["c"])) for name in "pq")
    timeline = Timeline(CLASSES, host("a", 4), claim("c", ask(count=2)), first, second)
    for change in (
        lambda: timeline.put(pod("p", cpu=999, **using(claims=["c"]))),
        lambda: timeline.remove(first),
    ):
        change()
        assert {each.demand[GPU].units for each in timeline.engine.queues()} == {2}


def test_a_waiting_pod_starts_when_its_class_template_and_slice_have_come():
    timeline = Timeline(node("a"), pod("p", **using("one")))
    for each in (claim_template("one"), CLASSES):
        assert not timeline.put(each).placed
    assert timeline.put(pool("a", [card(0)])).placed == {"p": "a"}
