"""A job that cannot start does not keep a later one waiting that looks like it and can."""

import gc

import pytest
from msgspec.structs import replace

from moorage.engine.loop.scheduling_queue import EquivalenceClass
from moorage.model.events import Gone
from moorage.model.queues import Pdb
from moorage.model.selectors import Selector
from moorage.model.statuses import PendingPod
from tests.support.evictions import Play, pdb
from tests.support.manifests import GPU, flat, group, minutes, node, plan, pod, queue
from tests.support.timeline import Timeline

DB, WEB = {"app": "db"}, {"app": "web"}
HELD = [node("a", gpu=8), pod("x", gpu=4, on="a"), pod("big", gpu=8, age=30)]


def spot(name, labels, age):
    return pod(name, gpu=1, preemptible=True, labels=labels, age=age)


def test_a_pod_under_a_pdb_stays_out_of_held_room_and_its_twin_does_not():
    assert list(plan(HELD, pdb("b", 0, DB), spot("db", DB, 2), spot("web", WEB, 1)).placed) == ["web"]


def test_a_gang_under_a_pdb_stays_out_of_held_room_and_its_twin_does_not():
    gangs = [
        [group(name, 1, age=age), pod(name, gpu=1, preemptible=True, labels=labels, group=name, age=age)]
        for name, labels, age in (("db", DB, 2), ("web", WEB, 1))
    ]
    assert list(plan(HELD, pdb("b", 0, DB), gangs).placed) == ["web"]


def test_a_pdb_that_comes_later_parts_the_twins():
    play = Play(HELD, spot("db", DB, 2), spot("web", WEB, 1))
    assert play.step(Pdb("default/b", "default", Selector.of(DB), 0)) == "start web"


def test_a_pod_borrows_held_room_once_its_own_pdb_is_gone():
    play = Play(HELD, pdb("b", 0, DB), pdb("c", 0, WEB), spot("db", DB, 2), spot("web", WEB, 1))
    assert play.step() == ""
    assert (play.step(Gone(Pdb, "default/c")) or play.wait(2)) == "start web"


def test_a_group_whose_min_resources_pass_a_limit_does_not_block_a_smaller_one():
    groups = [
        [group(name, 1, queue="q", minResources={GPU: gpus}, age=age), pod(name, gpu=1, group=name, age=age)]
        for name, gpus, age in (("large", 8, 2), ("small", 2, 1))
    ]
    assert list(plan(node("a", gpu=8), queue("q", capability={GPU: 4}), groups).placed) == ["small"]


ENDS_IN_AN_HOUR = [node("a", gpu=8), pod("x", gpu=4, on="a", ran=60, runtime="2h"), pod("big", gpu=8, age=30)]


def test_the_first_jobs_that_are_short_enough_backfill_past_their_longer_twins():
    times = ["3h", "2h", "50m", "4h", "10m", "20m"]
    twins = [pod(f"p{i}", gpu=2, runtime=time, age=4 - i / 2) for i, time in enumerate(times)]
    assert plan(ENDS_IN_AN_HOUR, twins).placed == {"p2": "a", "p4": "a"}


def test_a_short_job_backfills_when_it_comes_after_its_longer_twin():
    play = Play(ENDS_IN_AN_HOUR, pod("long", gpu=2, runtime="3h", age=1))
    assert play.step() == ""
    short = play.like("long", "short")
    assert play.step(replace(short, lifecycle=replace(short.lifecycle, run_time=600.0))) == "start short"


def test_a_job_borrows_held_room_though_its_twin_is_too_old_to_be_evicted_for_the_hold():
    queues = [queue("x", deserved={GPU: 8}), queue("y")]
    holder = pod("big", gpu=8, age=30, queue="x")
    twins = [
        pod(name, gpu=1, preemptible=True, queue="y", age=age) for name, age in (("old", 40), ("new", 1))
    ]
    settings = {"maxHeld": 1}
    elsewhere = [node("b", cpu=500), pod("cpus", cpu=500, on="b"), pod("first", cpu=500, queue="y", age=50)]
    result = plan(
        node("a", gpu=8),
        queues,
        pod("busy", gpu=4, on="a", queue="y"),
        holder,
        twins,
        elsewhere,
        settings=settings,
    )
    assert result.placed == {"new": "a"}


def published(timeline):
    statuses = timeline.engine.changes()
    return {each.task.name: each.pending_status.message for each in statuses if isinstance(each, PendingPod)}


@pytest.mark.parametrize(("runtime", "age"), [("1h", 0), ("4h", 0), ("3h", 2)])
def test_a_pod_that_joins_a_sleeping_class_is_told_why_it_waits(runtime, age):
    timeline = Timeline(node("a", gpu=8), pod("x", gpu=8, on="a"), pod("first", gpu=2, runtime="3h", age=1))
    before = published(timeline)
    timeline.put(pod("second", gpu=2, runtime=runtime, age=age))
    assert published(timeline) == {"second": before["first"]}


def test_a_job_that_would_end_before_a_window_is_not_told_that_the_window_stops_it():
    serviced = node("a", gpu=8, annotations={"moorage.dev/maintenance": f"{minutes(150)}/{minutes(200)}"})
    running, holder = pod("x", gpu=4, on="a", ran=60, runtime="2h"), pod("big", gpu=8, age=30, runtime="1h")
    times = {"long": "3h", "short": "2h", "shorter": "90m", "longer": "4h"}
    twins = [pod(name, gpu=2, runtime=time, age=4 - i) for i, (name, time) in enumerate(times.items())]
    timeline = Timeline(serviced, running, holder, twins)
    messages = published(timeline)
    assert "maintenance of a" in messages["long"] and "maintenance of a" in messages["longer"]
    assert "held for" in messages["short"] and "held for" in messages["shorter"]
    assert timeline.engine.explain("default/short").pending_status.message == messages["short"]


@pytest.mark.parametrize("steps", [1, 2])
def test_a_job_that_becomes_the_head_while_it_is_taken_out_to_backfill_gets_the_hold(steps):
    serviced = node("a", gpu=8, annotations={"moorage.dev/maintenance": f"{minutes(150)}/{minutes(200)}"})
    other = node("b", gpu=8), pod("y", gpu=8, on="b"), pod("x", gpu=8, on="a")
    long, short = pod("long", gpu=8, runtime="3h", age=20), pod("short", gpu=8, runtime="1h", age=10)
    timeline = Timeline(serviced, other)
    engine, model = timeline.engine, timeline.model
    events = [event for each in flat([long, short]) for event in model.put(each)]
    for _ in range(steps):
        engine.step(events, timeline.now, limit=1)
        events = []
    timeline.remove(long)
    assert [hold.owner for hold in engine.report().holds] == ["default/short"]


def test_a_class_whose_jobs_have_started_is_freed_without_the_cycle_collector():
    def classes():
        return sum(isinstance(each, EquivalenceClass) for each in gc.get_objects())

    gc.disable()
    try:
        before = classes()
        play = Play(node("a", gpu=8), pod("x", gpu=1), pod("y", gpu=2))
        assert "start" in play.step()
        assert classes() == before
    finally:
        gc.enable()
