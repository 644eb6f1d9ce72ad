"""Who may be a victim inside a queue, and which set is taken."""

import pytest

from tests.support.evictions import CLASSES, budget, gpus, high, kai, low, team
from tests.support.manifests import gang, kai_queue, node, nodes, obj, plan, pod, queue

A1, A2, A4, A8 = (node("a", gpu=count) for count in (1, 2, 4, 8))
B1, B4 = node("b", gpu=1), node("b", gpu=4)
OPT_IN = "volcano.sh/preemptable"
APP = {"app": "x"}


def cooling(duration):
    return {"volcano.sh/cooldown-time": duration}


def members(count, **options):
    return [low(f"g{i}", group="g", ran=60 - i, **options) for i in range(count)]


def in_kai(name, **options):
    return low(name, preemptible=None, labels=kai("q") | options.pop("labels", {}), **options)


KAI_HIGH = high(labels=kai("q"), priority=200)
KAI_GROUP = obj("scheduling.run.ai/v2alpha2", "PodGroup", "job", age=5, spec={"minMember": 1, "queue": "q"})

OPTING_IN = {
    "unmarked": ([A1, low("x", preemptible=None), high()], ""),
    "by the group": (
        [A1, team("g", 1, annotations={OPT_IN: "true"}), low("x", preemptible=None, group="g"), high()],
        "x",
    ),
    "the pod overrules its group": (
        [A1, team("g", 1, annotations={OPT_IN: "true"}), low("x", preemptible=False, group="g"), high()],
        "",
    ),
    "KAI below 100": ([A1, kai_queue("q", gpus=1), in_kai("x", priority=99), KAI_HIGH], "x"),
    "KAI from 100": ([A2, kai_queue("q", gpus=4), in_kai("x", gpu=2, priority=100), KAI_HIGH], ""),
    "KAI's label": (
        [
            A1,
            kai_queue("q", gpus=1),
            KAI_HIGH,
            in_kai("x", priority=150, labels={"kai.scheduler/preemptibility": "preemptible"}),
        ],
        "x",
    ),
    "KAI's label only in a KAI queue": (
        [A1, high(), low("x", preemptible=None, labels={"kai.scheduler/preemptibility": "preemptible"})],
        "",
    ),
}
PROTECTIONS = {
    "Never": ([A1, low("x"), high(preemptionPolicy="Never")], ""),
    "kube-system": ([A1, low("kube-system/x"), high()], ""),
    "system class": ([A1, low("x", priorityClassName="system-node-critical"), high()], ""),
    "a label grants no system class": (
        [A1, low("x", labels={"priorityClassName": "system-node-critical"}), high(priority=2**31 - 1)],
        "x",
    ),
    "cooling": ([A1, low("x", ran=5, annotations=cooling("10m")), high()], ""),
    "cooled": ([A1, low("x", ran=10, annotations=cooling("10m")), high()], "x"),
    "cool-down is capped": ([A1, low("x", ran=24 * 60, annotations=cooling("9999h")), high()], "x"),
    "the group's cool-down": ([A1, team("g", 1, annotations=cooling("1h")), low("x", group="g"), high()], ""),
    "too young": ([A1, kai_queue("q", gpus=1, preemptMinRuntime="1h"), in_kai("x"), KAI_HIGH], ""),
    "old enough": ([A1, kai_queue("q", gpus=1, preemptMinRuntime="30m"), in_kai("x"), KAI_HIGH], "x"),
    "the parent's run time": (
        [
            A1,
            kai_queue("top", gpus=1, preemptMinRuntime="1h"),
            kai_queue("q", gpus=1, parentQueue="top"),
            in_kai("x"),
            KAI_HIGH,
        ],
        "",
    ),
    "reclaim's run time is not preemption's": (
        [A1, kai_queue("q", gpus=1, reclaimMinRuntime="1h"), in_kai("x"), KAI_HIGH],
        "x",
    ),
    "a young job may shrink": (
        [A2, kai_queue("q", gpus=2, preemptMinRuntime="2h"), team("g", 1, queue="q"), members(2), KAI_HIGH],
        "g1",
    ),
    "but not vanish": (
        [
            A2,
            kai_queue("q", gpus=2, preemptMinRuntime="2h"),
            team("g", 1, queue="q"),
            members(2),
            high(gpu=2, labels=kai("q"), priority=200),
        ],
        "",
    ),
    "budget with room": (
        [A2, budget("b", 2, APP), low("x", labels=APP), low("y", labels=APP), high(gpu=2)],
        "x y",
    ),
    "budget for half the set": (
        [A2, budget("b", 1, APP), low("x", labels=APP), low("y", labels=APP), high(gpu=2)],
        "",
    ),
    "budget steers to another": (
        [A2, budget("b", 0, APP), low("x", labels=APP), low("y", priority=5), high()],
        "y",
    ),
    "two budgets": ([A1, budget("b", 5, APP), budget("c", 5, APP), low("x", labels=APP), high()], ""),
    "stale budget": ([A1, budget("b", 5, APP, stale=True), low("x", labels=APP), high()], ""),
    "another namespace's budget": ([A1, budget("other/b", 0, APP), low("x", labels=APP), high()], "x"),
    "a pod that has not started": (
        [A1, budget("b", 0, APP), low("x", labels=APP, phase="Pending"), high()],
        "x",
    ),
    "unready and always allowed": (
        [A1, budget("b", 0, APP, unhealthyPodEvictionPolicy="AlwaysAllow"), low("x", labels=APP), high()],
        "x",
    ),
}
CHOICE = {
    "lower priority before fewer pods": (
        [A4, B4, low("big", 4, priority=2), high(gpu=4), [low(f"s{i}", on="b") for i in range(4)]],
        "s0 s1 s2 s3",
    ),
    "fewer pods before a later start": (
        [A4, B4, low("big", 4, ran=90), low("s0", 2, "b"), low("s1", 2, "b"), high(gpu=4)],
        "big",
    ),
    "only the top priority counts": (
        [A4, low("x", 2, priority=5), low("y", 1, priority=5), low("z", 1), high(gpu=2, priority=9)],
        "x",
    ),
    "latest start": ([A1, B1, low("old", ran=90), low("new", on="b", ran=5), high()], "new"),
    "latest start of a set": (
        [A4, low("w", ran=9), low("x", ran=90), low("y", ran=5), low("z", ran=50), high(gpu=2)],
        "w y",
    ),
    "two resources": (
        [node("a", gpu=2, cpu=8), low("g", 2, cpu=1), low("c", None, cpu=6), low("idle", None), high(cpu=4)],
        "c g",
    ),
    "one victim for a whole gang": (
        [
            A4,
            B4,
            low("big", 4, ran=90),
            [low(f"s{i}", on="b") for i in range(4)],
            gang("p", 4, gpu=1, priority=9),
        ],
        "big",
    ),
    "a gang counts all its pods": (
        [
            nodes("n", 3, gpu=2),
            team("g", 2),
            low("g0", 2, "n-0", group="g", ran=1),
            low("g1", 2, "n-1", group="g", ran=1),
            low("x", 2, "n-2"),
            high(gpu=2),
        ],
        "x",
    ),
    "one gang for two pods": (
        [
            nodes("n", 3, gpu=2),
            team("g", 2),
            low("g0", 2, "n-0", group="g"),
            low("g1", 2, "n-1", group="g"),
            low("x", 2, "n-2", ran=1),
            gang("p", 2, gpu=2, priority=9),
        ],
        "g0 g1",
    ),
    "a terminating pod is a free victim": (
        [A2, low("t", terminating=True, priority=9), low("x"), high(gpu=2)],
        "x",
    ),
    "many small pods": (
        [
            node("a", cpu=100),
            [low(f"s{i:02}", None, cpu=1, ran=99 - i) for i in range(100)],
            high(gpu=None, cpu=40),
        ],
        " ".join(f"s{i}" for i in range(60, 100)),
    ),
}
GANGS = {
    "elastic pods, the latest first": ([A4, team("g", 2), members(4), high(gpu=2)], "g2 g3"),
    "past its elastic pods it goes whole": ([A4, team("g", 2), members(4), high(gpu=3)], "g0 g1 g2 g3"),
    "one protected member keeps it": (
        [A2, team("g", 2), members(1), low("firm", group="g", preemptible=False), high()],
        "",
    ),
    "succeeded pods count": (
        [A2, team("g", 2), members(2), low("done", group="g", phase="Succeeded"), high()],
        "g1",
    ),
    "terminating pods do not": (
        [
            A2,
            B1,
            team("g", 2),
            members(2),
            low("t", on="b", group="g", terminating=True),
            high(nodeSelector={"kubernetes.io/hostname": "a"}),
        ],
        "g0 g1",
    ),
    "a role keeps its minimum": (
        [
            node("a", gpu=3),
            team("g", 2, minTaskMember={"boss": 1}),
            members(2),
            low("boss", group="g", ran=1, annotations={"volcano.sh/task-spec": "boss"}),
            high(),
        ],
        "g1",
    ),
    "stale at equal priority": ([A2, team("g", 3), members(2), high(priority=1)], "g0 g1"),
    "not stale yet": ([A2, team("g", 3), low("x", 2, group="g", ran=4), high(priority=1)], ""),
    "its replacement only just came": (
        [A2, team("g", 3), members(2), pod("new", gpu=9, group="g", age=1), high(priority=1)],
        "",
    ),
    "a succeeded pod keeps it fresh": (
        [A2, team("g", 4), members(2), low("done", group="g", phase="Succeeded"), high(priority=1)],
        "",
    ),
    "stale but of higher priority": ([A2, team("g", 3, 2), members(2), high(priority=1)], ""),
    "never its own pods": ([A2, team("g", 3, 9), members(2), pod("p", gpu=1, group="g", priority=9)], ""),
}
LIMITS = {
    "room under the limit": (
        [
            A8,
            queue("q", capability=gpus(2)),
            low("x", queue="q", ran=9),
            low("y", queue="q"),
            high(queue="q"),
        ],
        "x",
    ),
    "on another node": (
        [A1, B4, queue("q", capability=gpus(2)), low("x", queue="q"), high(gpu=2, queue="q")],
        "x",
    ),
    "one victim for both": (
        [
            A2,
            B4,
            queue("q", capability=gpus(3)),
            low("x", queue="q", ran=1),
            low("y", 2, "b", queue="q"),
            low("z", 2, "b", preemptible=False),
            high(gpu=2, queue="q"),
        ],
        "y",
    ),
    "larger than the limit": (
        [A8, queue("q", capability=gpus(2)), low("x", queue="q"), high(gpu=3, queue="q")],
        "",
    ),
    "outside a guarantee": (
        [
            A4,
            queue("q"),
            queue("idle", guarantee={"resource": gpus(3)}),
            low("x", queue="q"),
            high(queue="q"),
        ],
        "x",
    ),
    "quota is not cured by eviction": (
        [A2, kai_queue("q", gpus=1), in_kai("firm", priority=100), in_kai("x"), KAI_HIGH],
        "",
    ),
}
CASES = OPTING_IN | PROTECTIONS | CHOICE | GANGS | LIMITS


@pytest.mark.parametrize("objects, victims", CASES.values(), ids=CASES)
def test_victims(objects, victims):
    result = plan(CLASSES, objects)
    assert result.evicted == dict.fromkeys(victims.split(), "Preempted")
    assert bool(result.placed) == bool(victims)


def test_a_budget_is_charged_across_jobs():
    result = plan(A2, budget("b", 1, APP), low("x", labels=APP), low("y", labels=APP), high("p"), high("q"))
    assert (len(result.evicted), list(result.placed)) == (1, ["p"])


def test_a_pod_that_may_not_evict_still_waits_for_a_terminating_one():
    result = plan(A2, low("t", terminating=True), low("x"), high(preemptionPolicy="Never"))
    assert (result.placed, result.evicted) == ({"p": "a"}, {})


def test_a_terminating_pod_makes_room_under_the_limit():
    limited = queue("q", capability=gpus(2))
    result = plan(A8, limited, low("t", queue="q", terminating=True), low("x", queue="q"), high(queue="q"))
    assert (result.placed, result.evicted) == ({"p": "a"}, {})


def test_two_pods_do_not_count_on_one_terminating_pod():
    result = plan(A2, low("t", terminating=True), low("x"), high("p"), high("q"))
    assert (len(result.placed), list(result.evicted)) == (2, ["x"])


@pytest.mark.parametrize("delay, victims", [("10m", []), ("5m", ["x"])])
def test_preemption_delay(delay, victims):
    job = KAI_GROUP | {"spec": KAI_GROUP["spec"] | {"preemptionDelay": delay, "priorityClassName": "p9"}}
    member = pod("p", gpu=1, annotations={"pod-group-name": "job"})
    assert list(plan(CLASSES, A1, kai_queue("q", gpus=1), in_kai("x"), job, member).evicted) == victims


@pytest.mark.parametrize(
    "settings, victims",
    [({"preempt": False}, []), ({"maxProtection": "1h"}, []), ({"maxProtection": "10m"}, ["x"])],
)
def test_settings(settings, victims):
    cooldown = cooling("2h") if "maxProtection" in settings else {}
    assert list(plan(A1, low("x", annotations=cooldown), high(), settings=settings).evicted) == victims


def test_an_eviction_names_its_beneficiary():
    result = plan(A2, low("x", 2), gang("train", 2, gpu=1, priority=9))
    assert result.by_name("evictions")["x"] == {
        "pod": "default/x",
        "node": "a",
        "reason": "Preempted",
        "for": "default/train",
    }


def test_a_large_gang_takes_few_large_victims():
    large = [low(f"large-{i}", 8, f"n-{i}", ran=90) for i in range(4)]
    small = [low(f"small-{i}", 1, f"n-{4 + i // 8}") for i in range(64)]
    result = plan(nodes("n", 12, gpu=8), large, small, gang("p", 17, gpu=1, priority=9))
    assert (len(result.placed), len(result.evicted)) == (17, 3)


def test_a_large_gang_climbs_no_higher_than_it_must():
    running = [low(f"x{i}", on=f"n-{i // 8}", priority=i % 8) for i in range(64)]
    result = plan(nodes("n", 8, gpu=8), running, gang("p", 20, gpu=1, priority=9))
    assert len(result.evicted) == 20
    assert max(int(name[1:]) % 8 for name in result.evicted) == 2
