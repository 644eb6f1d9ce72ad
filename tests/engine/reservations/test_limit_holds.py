"""Holds under queue limits."""

import pytest
from msgspec.structs import replace

from moorage.engine.reservations.limit_grants import LimitGrants
from moorage.model.decisions import Start
from moorage.model.events import Gone
from moorage.model.groups import Dialect, Group
from moorage.model.queues import Queue
from moorage.model.settings import Settings
from moorage.resources import Resources
from moorage.simulate.replay import replay
from moorage.simulate.trace import Trace, TraceNode, TracePod
from tests.support.evictions import Play, gpus
from tests.support.manifests import gang, group, minutes, node, plan, pod, pods, queue

A16 = node("a", gpu=16)
BUSY = pod("busy", gpu=4, on="a", queue="x", ran=60, runtime="2h")
LIMITED = [A16, queue("x", capability=gpus(8)), BUSY]
SHARED = [A16, queue("org", capability=gpus(8)), queue("x", parent="org"), BUSY]
BIG = pod("big", gpu=8, queue="x", age=30)
EMPTY_BIG = group("big", 1, queue="x", minResources=gpus(8), age=30)


def small(name="small", **options):
    return pod(name, **{"gpu": 2, "queue": "x"} | options)


def phases(result):
    return {name: row["phase"] for name, row in result.by_name("groups").items()}


def played_phases(play):
    return {each.group.key.removeprefix("default/"): each.phase for each in play.engine.report().groups}


def test_a_later_job_waits_and_the_holder_has_an_estimate():
    result = plan(LIMITED, BIG, small())
    pending = result.by_name("pending")
    assert result.waiting == {"big": "QueueLimit", "small": "Reserved"}
    assert pending["big"]["estimatedStart"] == minutes(60)
    assert pending["small"]["message"] == (
        "it would fit, but the room under the limit of queue x is held for default/big"
    )
    assert not any(each.pending_status.more_nodes_help for each in result.planner.engine.report().pending)


@pytest.mark.parametrize("holder", [BIG, EMPTY_BIG], ids=["pod", "empty group"])
@pytest.mark.parametrize(
    "options, starts",
    [
        ({}, False),
        ({"runtime": "1h"}, True),
        ({"runtime": "61m"}, False),
        ({"preemptible": True}, True),
        ({"preemptible": True, "runtime": "3h"}, False),
        ({"priority": 1}, True),
        ({"gpu": None, "cpu": 1}, True),
    ],
)
def test_who_may_use_the_room(holder, options, starts):
    assert ("small" in plan(LIMITED, holder, small(**options)).placed) == starts


def test_with_an_unknown_start_only_evictable_jobs_use_the_room():
    endless = pod("busy", gpu=4, on="a", queue="x")
    later = small("short", runtime="1m"), small("spot", preemptible=True, runtime="9h")
    assert list(plan(LIMITED[:2], endless, BIG, later).placed) == ["spot"]


def test_what_the_holder_will_not_need_is_free():
    result = plan(LIMITED, pod("big", gpu=5, queue="x", age=30), pods("small", 4, gpu=1, queue="x"))
    assert len(result.placed) == 3


def test_a_gang_is_judged_as_a_whole():
    assert plan(LIMITED, pod("big", gpu=5, queue="x", age=30), gang("g", 4, gpu=1, queue="x")).placed == {}


@pytest.mark.parametrize(
    "holder",
    [
        pod("big", gpu=9, queue="x", age=30),
        pod("big", gpu=8, queue="x", age=4),
        pod("big", gpu=8, queue="x", age=30, nodeSelector={"pool": "none"}),
        group("big", 1, queue="x", minResources=gpus(9), age=30),
    ],
    ids=["above the limit", "too young", "no node", "group above the limit"],
)
def test_no_hold(holder):
    assert list(plan(LIMITED, holder, small()).placed) == ["small"]


def test_no_hold_on_what_a_sibling_is_guaranteed():
    sibling = queue("y", parent="org", guarantee={"resource": gpus(1)})
    assert list(plan(SHARED, sibling, BIG, small()).placed) == ["small"]


def test_room_is_held_under_the_quota_for_work_that_is_not_preemptible():
    quotas = [queue(name, deserved=gpus(8)) for name in "xy"]
    result = plan(A16, quotas, BUSY, BIG, small(), small("spot", preemptible=True, runtime="9h"))
    assert result.waiting == {"big": "QueueLimit", "small": "Reserved"}


@pytest.mark.parametrize("holder", [BIG, EMPTY_BIG], ids=["pod", "empty group"])
@pytest.mark.parametrize("quota, weight, placed", [(None, 7, 1), (None, 3, 2), (3, 7, 3)])
def test_another_queue_is_stopped_only_above_its_share_and_quota(holder, quota, weight, placed):
    ours = queue("x", parent="org", weight=weight, **({"deserved": gpus(5)} if quota else {}))
    theirs = queue("y", parent="org", **({"deserved": gpus(quota)} if quota else {}))
    assert len(plan(SHARED[:2], ours, theirs, BUSY, holder, pods("y", 4, gpu=1, queue="y")).placed) == placed


def test_two_holds_under_one_limit_start_in_turn():
    play = Play(SHARED, queue("y", parent="org"), BIG, pod("other", gpu=8, queue="y", age=20))
    assert play.step() == ""
    assert play.step(play.gone("busy"), after=3600) == "start big"
    assert play.step(play.bound("big", "a")) == ""
    assert play.step(play.gone("big"), after=60) == "start other"


def test_a_job_that_the_hold_stops_holds_no_nodes():
    cluster = [node("a", gpu=8), node("b", gpu=8), queue("x", capability=gpus(12)), queue("y")]
    running = pod("busy", gpu=6, on="a", queue="x"), pod("theirs", gpu=4, on="b", queue="y")
    result = plan(cluster, running, BIG, pod("later", gpu=6, queue="x", age=20), small(gpu=4, queue="y"))
    assert (result.placed, result.planner.engine.report().holds) == ({"small": "b"}, ())


def test_the_limit_is_held_while_the_job_holds_nodes():
    cluster = [node("a", gpu=8), node("b", gpu=4), queue("x", capability=gpus(8)), queue("y")]
    theirs = pod("theirs", gpu=4, on="a", queue="y", ran=60, runtime="2h")
    result = plan(cluster, theirs, BIG, small(), small("short", runtime="30m"))
    assert (list(result.placed), result.waiting["small"]) == (["short"], "Reserved")
    assert [hold.owner for hold in result.planner.engine.report().holds] == ["default/big"]


def test_the_holder_evicts_what_was_let_in():
    play = Play(LIMITED, BIG, small(preemptible=True))
    assert play.step() == "start small"
    assert play.step(play.bound("small", "a")) == ""
    assert play.step(play.gone("busy"), after=3600) == "evict small; nominate big"


def test_the_holder_evicts_a_job_that_outruns_the_end_that_let_it_in():
    play = Play(LIMITED, BIG, small(runtime="30m"))
    (start,) = (each for each in play.engine.step([], play.now) if isinstance(each, Start))
    assert start.placements[0].promised_end == play.now + 1800
    assert play.step(replace(play.bound("small", "a"), promised_end=play.now + 1800)) == ""
    assert play.step(play.gone("busy"), after=3600) == "evict small; nominate big"


def test_stopped_jobs_start_when_the_holder_is_deleted():
    play = Play(LIMITED, BIG, small())
    assert play.step() == ""
    assert play.step(play.gone("big"), after=1) == "start small"


@pytest.mark.parametrize(
    "holder",
    [pod("big", gpu=8, queue="x", age=1), group("big", 1, queue="x", minResources=gpus(8), age=1)],
    ids=["pod", "empty group"],
)
def test_a_timer_grants_the_hold(holder):
    play = Play(LIMITED, holder, small(gpu=2))
    assert play.step(play.gone("small")) == ""
    assert play.wait(241) == ""
    assert play.engine.explain("default/big").pending_status.estimated_start == play.now - 241 + 3600
    assert play.step(play.like("small", "late")) == ""


def test_later_groups_stay_pending_unless_they_end_in_time():
    later = group("later", 1, queue="x", minResources=gpus(2))
    short = group(
        "short", 1, queue="x", minResources=gpus(2), annotations={"moorage.dev/expected-runtime": "1h"}
    )
    assert phases(plan(LIMITED, EMPTY_BIG, later, short)) == {
        "big": "Pending",
        "later": "Pending",
        "short": "Inqueue",
    }


def test_an_admitted_holder_is_counted_once():
    groups = [group(name, 1, queue="x", minResources=gpus(4), age=30) for name in "fgh"]
    assert phases(plan(LIMITED[:2], groups)) == {"f": "Inqueue", "g": "Inqueue", "h": "Pending"}


def admitted_after_a_wait(*others):
    play = Play(LIMITED, EMPTY_BIG, pod("member", gpu=8, group="big"), others)
    decided = play.step(play.gone("member"))
    if decided:
        play.step(play.bound("small", "a"))
    assert play.step(play.gone("busy"), after=3600) == ""
    assert played_phases(play)["big"] == "Inqueue"
    return play


def test_the_hold_lasts_from_admission_until_the_pods_come():
    play = admitted_after_a_wait(small())
    assert play.wait(200) == ""
    assert play.step(play.like("member", "worker")) == "start worker"


def test_the_hold_lapses_if_the_pods_do_not_come():
    play = admitted_after_a_wait(small())
    assert play.wait(299) == ""
    assert play.wait(2) == "start small"


def test_the_pods_of_an_admitted_holder_evict_what_was_let_in():
    play = admitted_after_a_wait(small(preemptible=True))
    assert play.step(play.like("member", "worker"), after=5) == "evict small; nominate worker"


def test_a_group_whose_pods_the_hold_stops_does_not_keep_the_holder_out():
    later = group("later", 1, queue="x", minResources=gpus(2)) | {"status": {"phase": "Inqueue"}}
    admitted_after_a_wait(later, pod("p", gpu=2, group="later"))


def test_stopped_jobs_start_when_the_holding_group_is_deleted():
    play = Play(LIMITED, EMPTY_BIG, small())
    assert play.step() == ""
    assert play.step(Gone(Group, "default/big"), after=1) == "start small"


@pytest.mark.parametrize("stated", [1000, None], ids=["stated ends", "unknown ends"])
@pytest.mark.parametrize("holds, started", [(True, 1800), (False, 20_600)])
def test_a_stream_of_small_jobs_does_not_starve_a_large_one(stated, holds, started):
    stream = [
        TracePod(f"s{i}", 0, 0, 2, arrival=400 * i, duration=1000, expected_runtime=stated, queue="x")
        for i in range(50)
    ]
    big = TracePod("big", 0, 0, 8, arrival=600, duration=100, queue="x")
    limited = Queue("x", Dialect.VOLCANO, limit=Resources(gpus(8)))
    result = replay(Trace([TraceNode("a", 1000, 1000, 16)], [*stream, big], [limited]), Settings(holds=holds))
    assert {each.name: each.started for each in result.outcomes}["big"] == started


def volcano(name, **spec):
    return Queue(name, Dialect.VOLCANO, **spec)


def start_of_big(ours, queues, others="y"):
    """Return when a whole-node job of queue x starts on two nodes, where small jobs keep coming."""
    stream = [
        TracePod(f"s{i}", 0, 0, 1, arrival=1 + 100 * i, duration=3000, expected_runtime=3000, queue=others)
        for i in range(100)
    ]
    big = TracePod("big", 0, 0, 8, arrival=600, duration=100, queue="x", priority=5)
    arrivals = sorted([*ours, *stream, big], key=lambda each: each.arrival)
    two = [TraceNode(name, 1000, 1000, 8) for name in "ab"]
    result = replay(Trace(two, arrivals, queues), Settings())
    return {each.name: each.started for each in result.outcomes}["big"]


@pytest.mark.parametrize(
    "options, started",
    [({"duration": 9000, "expected_runtime": 9000}, 9000), ({"duration": 90_000, "preemptible": True}, 3301)],
    ids=["the limit clears at a known time", "the limit is full of victims"],
)
def test_a_job_at_its_limit_holds_nodes_too(options, started):
    busy = TracePod("busy", 0, 0, 4, arrival=0, queue="x", **options)
    assert start_of_big([busy], [volcano("x", limit=Resources(gpus(8))), volcano("y")]) == started


@pytest.mark.parametrize("others", "xy")
def test_a_job_that_fits_beside_an_idle_guarantee_does_not_starve(others):
    queues = [volcano("x"), volcano("y"), volcano("owner", guarantee=Resources(gpus(4)))]
    assert start_of_big([], queues, others) < 7000


def test_a_job_larger_than_its_share_of_a_parent_s_limit_gets_a_turn():
    org = volcano("org", limit=Resources(gpus(8)))
    assert start_of_big([], [org, volcano("x", parent="org"), volcano("y", parent="org")]) < 7000


def test_room_beside_guarantees_is_held_but_not_from_their_owner():
    queues = queue("x"), queue("owner", guarantee={"resource": gpus(6)})
    later = small("long", gpu=4), small("short", runtime="1h"), small("theirs", gpu=6, queue="owner")
    result = plan(A16, queues, BUSY, BIG, later[:2])
    assert result.waiting == {"big": "QueueLimit", "long": "Reserved"}
    assert result.by_name("pending")["big"]["estimatedStart"] == minutes(60)
    assert list(plan(A16, queues, BUSY, BIG, later[2]).placed) == ["theirs"]


def test_pods_that_end_within_their_guarantee_free_nothing_for_a_hold():
    queues = queue("x"), queue("owner", guarantee={"resource": gpus(6)})
    theirs = pod("theirs", gpu=4, on="a", queue="owner", ran=60, runtime="70m")
    result = plan(A16, queues, BUSY, theirs, BIG)
    assert result.by_name("pending")["big"]["estimatedStart"] == minutes(60)


def test_nodes_are_held_from_when_the_limit_has_room_and_lent_until_then():
    cluster = [node("a", gpu=8), node("b", gpu=8), queue("x", capability=gpus(8), weight=9), queue("y")]
    running = pod("busy", gpu=4, on="b", queue="x", ran=60, runtime="2h"), pod("z", gpu=8, on="a", queue="y")
    theirs = small("long", queue="y", runtime="61m"), small("short", queue="y", runtime="1h")
    result = plan(cluster, running, BIG, theirs)
    assert (result.placed, result.waiting["long"]) == ({"short": "b"}, "Reserved")
    assert result.by_name("pending")["big"]["estimatedStart"] == minutes(60)


def test_a_job_at_its_limit_holds_no_empty_node_if_another_is_free_in_time():
    cluster = [node("a", gpu=8), node("b", gpu=8), queue("x", capability=gpus(8)), queue("y")]
    play = Play(cluster, pod("busy", gpu=4, on="b", queue="x", ran=60, runtime="2h"), BIG)
    assert play.step() == ""
    assert [list(hold.nodes) for hold in play.engine.report().holds] == [["b"]]


@pytest.mark.parametrize("limit, node_count", [({}, 1), (gpus(8), 4)], ids=["on nodes", "under a limit"])
def test_a_job_that_starts_in_its_turn_is_not_evicted_for_another_queue_s_hold(limit, node_count):
    stream = [
        TracePod(f"s{i}", 0, 0, 1, arrival=100 * i, duration=3000, queue="y", preemptible=True)
        for i in range(41)
    ]
    big = TracePod("big", 0, 0, 8, arrival=4000, duration=1000, queue="x", preemptible=True)
    queues = [volcano("org", limit=Resources(limit)), volcano("x", parent="org"), volcano("y", parent="org")]
    cluster = [TraceNode(f"n{i}", 1000, 1000, 8) for i in range(node_count)]
    result = replay(Trace(cluster, [*stream, big], queues), Settings())
    assert {each.name: each.evictions for each in result.outcomes}["big"] == 0


@pytest.mark.parametrize("cluster", [LIMITED[:2], [node("a", gpu=8), queue("x")]], ids=["limit", "nodes"])
@pytest.mark.parametrize("left, starts", [(59, False), (60, True)])
def test_room_is_not_lent_for_its_last_minute(cluster, left, starts):
    busy = pod("busy", gpu=4, on="a", queue="x", ran=60, runtime=f"{3600 + left}s")
    assert ("small" in plan(cluster, busy, BIG, small(preemptible=True)).placed) == starts


def test_holds_under_one_large_limit_are_forecast_anew_in_turn(monkeypatch):
    leaves = [f"q{index}" for index in range(5)]
    play = Play(
        node("a", gpu=400),
        queue("org", capability=gpus(300)),
        [queue(name, parent="org") for name in leaves],
        pods("busy", 300, gpu=1, on="a", queue="q0", runtime="9h"),
        [pod(name, gpu=8, queue=name, age=30) for name in leaves],
    )
    play.step()
    play.wait(10)
    renewed, renew = [], LimitGrants._renew
    monkeypatch.setattr(LimitGrants, "_renew", lambda self, hold: renewed.append(hold) or renew(self, hold))
    play.step(play.gone("busy-0"), after=10)
    assert len(renewed) == 1
    play.wait(10)
    assert {hold.queue.name for hold in renewed} == set(leaves)
