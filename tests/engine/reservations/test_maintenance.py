"""Maintenance windows on nodes, and bookings that cannot be made."""

import pytest

from tests.support.manifests import GPU, VOLCANO, gang, minutes, node, obj, plan, pod, pods, queue, template
from tests.support.timeline import Timeline

DAY = 24 * 60


def serviced(name, start, end):
    """A node whose window starts and ends so many minutes from now."""
    return node(name, gpu=4, annotations={"moorage.dev/maintenance": f"{minutes(start)}/{minutes(end)}"})


def booking(name, start, end, replicas=1, **spec):
    tasks = [{"name": "t", "replicas": replicas, "template": template(gpu=4)}]
    annotations = None if start is None else {"moorage.dev/start-time": minutes(start)}
    spec = {"tasks": tasks, "owners": [{"labelSelector": {}}], "expires": minutes(end)} | spec
    return obj(VOLCANO, "Reservation", name, annotations=annotations, age=60, spec=spec)


def reserved(engine):
    return {each.reservation.key.partition("/")[2]: each for each in engine.report().reservations}


def estimate(result, name):
    return result.by_name("pending")[name]["estimatedStart"]


@pytest.mark.parametrize(
    ("start", "options", "is_taken"),
    [
        (120, {"runtime": "2h"}, True),
        (120, {"runtime": "121m"}, False),
        (120, {"runtime": "121m", "preemptible": True}, False),
        (120, {"preemptible": True}, True),
        (120, {}, False),
        (DAY, {}, False),
        (DAY + 1, {}, True),
        (2 * DAY, {"runtime": "49h"}, False),
        (0, {"preemptible": True}, False),
        (-59, {"runtime": "1s"}, False),
        (-60, {}, True),
    ],
)
def test_what_a_node_takes_around_its_window(start, options, is_taken):
    result = plan(serviced("a", start, start + 60), pod("p", gpu=1, **options))
    assert result.waiting == ({} if is_taken else {"p": "Reserved"})
    assert is_taken or estimate(result, "p") == minutes(start + 60)


def test_a_short_job_passes_a_longer_one_that_is_otherwise_alike():
    waiting = pod("long", gpu=2, runtime="3h", age=2), pod("short", gpu=2, runtime="1h", age=1)
    assert plan(serviced("a", 120, 180), waiting).placed == {"short": "a"}


def test_why_names_the_window_and_the_run_time_that_would_fit():
    result = plan(serviced("a", 120, 180), pod("p", gpu=1, runtime="3h"))
    answer = result.planner.engine.explain("default/p")
    assert f"maintenance of a from {minutes(120)} to {minutes(180)}" in answer.pending_status.message
    assert "it would start now if it stated a run time of 2h or less" in answer.remedies


def test_a_pod_with_no_known_end_takes_a_node_with_a_window_last():
    busier = serviced("a", 120, 180), pod("x", gpu=2, on="a"), node("b", gpu=4)
    assert plan(busier, pod("p", gpu=1, preemptible=True)).placed == {"p": "b"}
    assert plan(busier, pod("p", gpu=1, runtime="1h")).placed == {"p": "a"}


def test_nobody_is_evicted_for_a_window_or_for_a_job_that_it_refuses():
    running = pod("x", gpu=4, on="a", preemptible=True)
    assert plan(serviced("a", -10, 60), running).evicted == {}
    for runtime, evicted in (("3h", {}), ("7190s", {}), ("1h", {"x": "Preempted"})):
        assert (
            plan(serviced("a", 120, 180), running, pod("p", gpu=4, priority=9, runtime=runtime)).evicted
            == evicted
        )


def victim(name, on, grace, gpu=4, **options):
    return pod(name, gpu=gpu, on=on, preemptible=True, terminationGracePeriodSeconds=grace, **options)


@pytest.mark.parametrize(("grace", "evicted"), [(0, {"x"}), (570, {"x"}), (571, set()), (3000, set())])
def test_nobody_is_evicted_whose_grace_period_would_push_the_job_into_a_window(grace, evicted):
    result = plan(serviced("a", 70, 180), victim("x", "a", grace), pod("p", gpu=4, priority=9, runtime="1h"))
    assert set(result.evicted) == evicted


def test_a_dearer_victim_goes_if_only_it_stops_in_time():
    running = victim("slow", "a", 900, gpu=2, ran=1), victim("quick", "a", 300, gpu=2, ran=50)
    waiting = pod("p", gpu=2, priority=9, runtime="1h")
    assert set(plan(serviced("a", 70, 180), running, waiting).evicted) == {"quick"}
    assert set(plan(serviced("a", 80, 180), running, waiting).evicted) == {"slow"}


def test_a_slow_victim_goes_on_a_node_that_stays_open():
    running = victim("cheap", "a", 900, ran=1), victim("dear", "b", 900, ran=50)
    result = plan(
        serviced("a", 70, 180), node("b", gpu=4), running, pod("p", gpu=4, priority=9, runtime="1h")
    )
    assert set(result.evicted) == {"dear"}


def test_a_gang_waits_for_its_slowest_victim_on_any_node():
    setup = serviced("a", 70, 180), node("b", gpu=4), victim("x", "a", 30)
    waiting = gang("g", 2, gpu=4, priority=9, runtime="1h")
    assert set(plan(setup, victim("y", "b", 300), waiting).evicted) == {"x", "y"}
    assert plan(setup, victim("y", "b", 900), waiting).evicted == {}


@pytest.mark.parametrize(("left", "evicted"), [(5, {"x"}), (15, set())])
def test_nobody_is_evicted_beside_a_terminating_pod_that_stays_too_long(left, evicted):
    leaving = victim("leaving", "a", 3000, gpu=2)
    leaving["metadata"]["deletionTimestamp"] = minutes(left)
    running = leaving, victim("x", "a", 30, gpu=2)
    result = plan(serviced("a", 70, 180), running, pod("p", gpu=4, priority=9, runtime="1h"))
    assert set(result.evicted) == evicted


def test_an_estimate_skips_a_window_that_the_job_would_run_into():
    setup = serviced("a", 120, 180), pod("x", gpu=4, on="a", runtime="90m")
    assert estimate(plan(setup, pod("p", gpu=4, runtime="1h")), "p") == minutes(60)
    assert estimate(plan(setup, pod("p", gpu=4, runtime="61m")), "p") == minutes(180)


@pytest.mark.parametrize("age", [0, 30])
def test_a_gang_waits_until_all_its_nodes_take_it_at_once(age):
    """`a` is free now, but closed by the time that `b` is. When `a` opens again, `b` is closed."""
    setup = serviced("a", 100, 150), serviced("b", 200, 260), pod("x", gpu=4, on="b", runtime="90m")
    assert estimate(plan(setup, gang("g", 2, gpu=4, runtime="1h", age=age)), "g-0") == minutes(260)


def test_a_hold_is_on_nodes_that_will_take_its_job():
    running = pod("x", gpu=2, on="a", runtime="40m"), pod("y", gpu=2, on="b", runtime="90m")
    waiting = pod("big", gpu=4, runtime="3h", age=30), pods("small", 2, gpu=2, runtime="100m")
    result = plan(serviced("a", 120, 600), node("b", gpu=4), running, waiting)
    assert (result.placed, estimate(result, "big")) == ({"small-0": "a"}, minutes(60))


def test_a_hold_moves_when_its_node_gets_a_window():
    running = pod("x", gpu=2, on="a", runtime="40m"), pod("y", gpu=2, on="b", runtime="90m")
    timeline = Timeline(node("a", gpu=4), node("b", gpu=4), running, pod("big", gpu=4, runtime="3h", age=30))
    assert [each.nodes for each in timeline.engine.report().holds] == [("a",)]
    timeline.put(serviced("a", 120, 600))
    assert [each.nodes for each in timeline.engine.report().holds] == [("b",)]


@pytest.mark.parametrize("settle", [0, 600])
def test_the_end_of_a_window_wakes_the_engine(settle):
    timeline = Timeline(serviced("a", 10, 60), pod("p", gpu=1, age=settle))
    assert timeline.wait(3599).placed == {}
    assert timeline.wait(1).placed == {"p": "a"}


def test_a_cancelled_window_opens_the_node():
    timeline = Timeline(serviced("a", -10, 60), pod("p", gpu=1))
    assert timeline.put(node("a", gpu=4)).placed == {"p": "a"}


def test_a_node_is_out_of_the_shares_during_its_window():
    lent = pods("x", 4, gpu=1, on="b", queue="x", preemptible=True)
    setup = serviced("a", 10, 60), node("b", gpu=4), queue("x"), queue("y"), lent
    timeline = Timeline(setup, pods("y", 4, gpu=1, queue="y", runtime="2h"))
    assert timeline.first.evicted == timeline.wait(599).evicted == {}
    assert list(timeline.wait(1).evicted.values()) == ["Reclaimed"] * 2


@pytest.mark.parametrize(
    ("start", "end", "chosen"), [(60, 120, "a"), (60, 121, "b"), (150, 300, "b"), (180, 300, "a")]
)
def test_a_booking_avoids_a_window(start, end, chosen):
    result = plan(serviced("a", 120, 180), node("b", gpu=8), booking("r", start, end))
    assert result.by_name("reservations")["r"]["nodes"] == [chosen]


@pytest.mark.parametrize("start", [None, 60])
def test_a_reservation_leaves_a_node_that_gets_a_window(start):
    timeline = Timeline(node("a", gpu=4), booking("r", start, 300))
    timeline.put(serviced("a", 120, 180))
    status = reserved(timeline.engine)["r"]
    assert status.phase == "Pending" and "maintenance of a" in status.message
    timeline.put(node("b", gpu=4))
    assert list(reserved(timeline.engine)["r"].nodes.values()) == ["b"]


def test_a_booking_names_the_pods_that_block_it():
    running = [
        pod("ml/endless", gpu=1, on="a"),
        pod("ml/agent", cpu=1, on="a"),
        pod("ml/lent", gpu=1, on="a", preemptible=True),
        pod("ml/late", gpu=1, on="b", runtime="150m"),
        pod("ml/early", gpu=1, on="b", runtime="1h"),
        pod("ml/elsewhere", gpu=4, on="c"),
    ]
    result = plan([node(name, gpu=4) for name in "abc"], running, booking("r", 60, 300, replicas=2))
    assert reserved(result.planner.engine)["r"].message == (
        "0 of 2 tasks have room: these pods may still run at its start time, and cannot be evicted: "
        f"ml/endless (on a with no known end), ml/late (on b until {minutes(120)})"
    )


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([booking("earlier", 30, 90), booking("r", 60, 120)], "booked at that time by default/earlier"),
        ([booking("r", 60, 120, replicas=2)], "too few nodes can take 4 nvidia.com/gpu"),
        ([queue("q", capability={GPU: 2}), booking("r", 60, 120, queue="q")], "limit or quota"),
    ],
)
def test_a_booking_says_what_else_stops_it(objects, cause):
    assert cause in reserved(plan(node("a", gpu=4), objects).planner.engine)["r"].message


@pytest.mark.parametrize(
    "text", ["tonight", f"{minutes(-5)}/", f"{minutes(60)}/{minutes(-5)}", f"{minutes(-5)}/2h"]
)
def test_a_window_that_cannot_be_read_raises_a_warning(text):
    result = plan(node("a", gpu=4, annotations={"moorage.dev/maintenance": text}), pod("p", gpu=1))
    assert result.placed == {"p": "a"} and "Node/a: moorage.dev/maintenance" in result.warnings


def test_the_room_that_a_booking_leaves_is_used_at_once():
    timeline = Timeline(node("a", gpu=4, labels={"n": "a"}), booking("r", 60, 120))
    assert timeline.put(node("b", gpu=4), pod("p", gpu=1, nodeSelector={"n": "a"})).placed == {}
    assert timeline.put(pod("pinned", gpu=1, on="a", ran=0)).placed == {"p": "a"}
