"""`firstAvailable` falls back for a queue's limit and for the rest of a gang."""

import pytest

from tests.support.claims import (
    CLASSES,
    LARGE,
    ask,
    claim_template,
    devices_of,
    first_of,
    host,
    running,
    using,
)
from tests.support.manifests import GPU, gang, group, minutes, plan, pod, queue
from tests.support.timeline import Timeline

LOW = {"preemptible": True, "priority": 1}


def counts(name, *numbers):
    return first_of(name, *(ask(f"of-{count}", count=count) for count in numbers))


def planned(*objects):
    return plan(CLASSES, claim_template("t", counts("gpu", 4, 2, 1)), *objects)


def sizes(result):
    return sorted(map(len, devices_of(result).values()))


@pytest.mark.parametrize(("limit", "expected"), [(4, [4]), (3, [2]), (1, [1]), (0, [])])
def test_a_pod_gets_the_first_alternative_within_its_limit(limit, expected):
    result = planned(host("a", 8), queue("x", capability={GPU: limit}), pod("p", queue="x", **using("t")))
    assert (sizes(result), set(result.waiting.values())) == (expected, set() if expected else {"QueueLimit"})


@pytest.mark.parametrize(
    ("cards", "limit", "expected"),
    [(12, 99, [4] * 3), (8, 99, [2] * 3), (3, 99, [1] * 3), (2, 99, []), (12, 7, [2] * 3), (8, 5, [1] * 3)],
)
def test_a_gang_gets_the_first_alternative_that_lets_all_of_it_start(cards, limit, expected):
    work = gang("g", 3, queue="x", **using("t"))
    assert sizes(planned(host("a", cards), queue("x", capability={GPU: limit}), work)) == expected


def test_the_message_counts_the_pods_that_fit_with_later_alternatives():
    waiting = planned(host("a", 4), gang("g", 5, **using("t"))).by_name("pending")["g-0"]
    assert "only 4 fit" in waiting["message"]


def test_a_skipped_alternative_is_still_a_last_resort():
    small = ask("small", where=f"!({LARGE})")
    templates = [
        claim_template("either", first_of("gpu", ask("large", where=LARGE), small)),
        claim_template("large", ask(where=LARGE)),
    ]
    members = [pod(f"e{i}", group="g", cpu=2, **using("either")) for i in range(2)]
    work = [group("g", 3), members, pod("l", group="g", **using("large"))]
    assert len(planned(templates, host("a", ["40Gi", "80Gi", "80Gi"]), work).placed) == 3


def test_many_requests_all_fall_back_to_their_cheapest():
    many = claim_template("many", *(counts(f"r{index}", 3, 2, 1) for index in range(4)))
    work = pod("p", queue="x", **using("many"))
    assert sizes(planned(many, host("a", 16), queue("x", capability={GPU: 4}), work)) == [4]


@pytest.mark.parametrize("limit", [2, 4])
def test_a_pod_at_its_limit_evicts_only_for_the_alternative_that_loses_least(limit):
    held = [running(f"x{i}", "a", f"gpu-{i}", queue="x", ran=9 - i, **LOW) for i in range(limit)]
    work = pod("p", queue="x", priority=9, **using("t"))
    result = planned(host("a", 8), queue("x", capability={GPU: limit}), held, work)
    assert (set(result.evicted), sizes(result)) == ({f"x{limit - 1}"}, [1])


def test_a_gang_evicts_only_what_its_last_alternatives_need():
    held = [running("x", "a", "gpu-0", **LOW), running("y", "a", "gpu-1", ran=99, **LOW)]
    result = planned(host("a", 4), held, gang("g", 3, priority=9, **using("t")))
    assert (set(result.evicted), sizes(result)) == ({"x"}, [1, 1, 1])


def test_a_gangs_estimate_counts_on_later_alternatives():
    held = running("x", "a", "gpu-0", "gpu-1", runtime="90m")
    waiting = planned(host("a", 3), held, gang("g", 3, **using("t"))).by_name("pending")["g-0"]
    assert waiting["estimatedStart"] == minutes(60)


@pytest.mark.parametrize(("cards", "limit", "size"), [(8, 1, 1), (3, 99, 3)])
def test_a_nominated_job_starts_with_its_later_alternatives(cards, limit, size):
    victim, held = running("x", "a", "gpu-0", queue="x", **LOW)
    cluster = [CLASSES, claim_template("t", counts("gpu", 2, 1)), host("a", cards), victim, held]
    timeline = Timeline(cluster, queue("x", capability={GPU: limit}))
    assert timeline.put(gang("g", size, queue="x", priority=9, **using("t"))).evicted == {"x": "Preempted"}
    assert timeline.put(pod("unrelated")).evicted == {}
    assert len(timeline.remove(victim, held).placed) == size
