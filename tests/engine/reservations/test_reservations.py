"""Reservations and bookings."""

from pathlib import Path

import pytest

from tests.support.manifests import (
    GPU,
    VOLCANO,
    gang,
    group,
    kai_queue,
    minutes,
    node,
    nodes,
    obj,
    plan,
    plan_files,
    pod,
    pods,
    priority_class,
    queue,
    template,
)


def reservation(name, replicas, *, start=None, status=None, task=None, age=60, ask=None, **spec):
    tasks = [{"name": "t", "replicas": replicas, "template": template(**(ask or {"gpu": 4}))} | (task or {})]
    spec = {"tasks": tasks, "owners": [{"labelSelector": {"matchLabels": {"team": "x"}}}]} | spec
    annotations = None if start is None else {"moorage.dev/start-time": minutes(start)}
    return obj(VOLCANO, "Reservation", name, annotations=annotations, age=age, spec=spec, status=status or {})


def owner(size, team="x", priority=None, **ask):
    claim = {"scheduling.volcano.sh/target-reservation": "r"}
    claimant = group("g", size, labels={"team": team}, annotations=claim, priorityClassName=priority)
    return [claimant, pods("g", size, group="g", **ask)]


def stored(**nodes_by_index):
    placements = [{"name": f"r-t-{index[1:]}", "node": name} for index, name in nodes_by_index.items()]
    return {"state": {"phase": "Available"}, "placements": placements}


def state(result, name="r"):
    row = result.by_name("reservations")[name]
    return row["phase"], row["nodes"]


@pytest.mark.parametrize(
    "objects, expected",
    [
        ([reservation("r", 2)], ("Available", ["n-0", "n-0"])),
        ([reservation("r", 5)], ("Pending", [])),
        ([reservation("r", 5, minAvailable=3)], ("Waiting", ["n-0", "n-0", "n-1", "n-1"])),
        ([reservation("r", 1, task={"reservationNodeNames": ["n-1"]})], ("Available", ["n-1"])),
        ([reservation("r", 2, status=stored(t0="n-1", t1="n-0"))], ("Available", ["n-0", "n-1"])),
        ([reservation("r", 2, status=stored(t0="n-1", t1="lost"))], ("Available", ["n-1", "n-1"])),
        ([reservation("r", 1, ttl="59m")], ("Failed", [])),
        ([reservation("r", 1, expires=minutes(1))], ("Available", ["n-0"])),
        ([reservation("r", 1, queue="missing")], ("Pending", [])),
        ([reservation("r", 2, queue="q"), queue("q", capability={GPU: 7})], ("Pending", [])),
        ([reservation("r", 1), gang("older", 2, gpu=8, age=90)], ("Pending", [])),
        (
            [reservation("r", 1, status=stored(t0="n-1")), gang("older", 2, gpu=8, age=90)],
            ("Available", ["n-1"]),
        ),
    ],
)
def test_the_phase_and_nodes_of_a_reservation(objects, expected):
    assert state(plan(nodes("n", 2, gpu=8), objects)) == expected


@pytest.mark.parametrize(
    "claimant, placed, phase",
    [
        (owner(2, gpu=4), 2, "Succeeded"),
        (owner(1, gpu=4), 1, "Available"),
        (owner(2, gpu=2, cpu=1), 2, "Succeeded"),
        (owner(4, gpu=2), 4, "Succeeded"),
        (owner(1, gpu=8), 1, "Succeeded"),
        (owner(3, gpu=4), 0, "Available"),
        (owner(2, team="y", gpu=4), 0, "Available"),
    ],
)
def test_an_owner_takes_the_placeholders_that_cover_its_pods(claimant, placed, phase):
    result = plan(node("a", gpu=8), reservation("r", 2), claimant)
    assert (len(result.placed), state(result)[0]) == (placed, phase)


def test_an_owner_goes_to_the_reserved_nodes_within_a_full_queue():
    result = plan(
        nodes("n", 3, gpu=8),
        queue("default", capability={GPU: 8}),
        reservation("r", 2, status=stored(t0="n-1", t1="n-2")),
        owner(2, gpu=4),
    )
    assert sorted(result.placed.values()) == ["n-1", "n-2"]


def test_a_claim_by_a_job_that_is_not_an_owner_gives_a_warning():
    assert (
        "does not name it as an owner"
        in plan(node("a", gpu=8), reservation("r", 2), owner(2, "y", gpu=4)).warnings
    )


def test_capacity_that_an_owner_took_before_a_restart_is_not_reserved_again():
    result = plan(
        nodes("n", 2, gpu=4), reservation("r", 1, status=stored(t0="n-1")), owner(1, gpu=4, on="n-1")
    )
    assert state(result) == ("Succeeded", [])


@pytest.mark.parametrize("second_start, phase", [(120, "Available"), (119, "Pending")])
def test_bookings_share_nodes_unless_they_overlap(second_start, phase):
    first = reservation("first", 2, start=60, expires=minutes(120), age=90)
    result = plan(node("a", gpu=8), first, reservation("r", 2, start=second_start))
    assert (state(result, "first"), state(result)[0]) == (("Available", ["a", "a"]), phase)


@pytest.mark.parametrize(
    "running, phase",
    [
        ({"runtime": "80m"}, "Available"),
        ({"runtime": "2h"}, "Pending"),
        ({}, "Pending"),
        ({"preemptible": True}, "Available"),
    ],
)
def test_a_booking_counts_only_on_capacity_that_is_free_by_its_start(running, phase):
    result = plan(node("a", gpu=8), pod("x", gpu=8, on="a", ran=30, **running), reservation("r", 2, start=60))
    assert (state(result)[0], result.evicted) == (phase, {})


def test_a_booking_is_charged_only_from_its_start():
    result = plan(
        nodes("n", 2, gpu=8),
        queue("default", capability={GPU: 8}),
        reservation("r", 2, start=60),
        pod("p", gpu=8),
    )
    assert result.placed == {"p": "n-1"}


def test_at_its_start_a_booking_evicts_as_few_as_it_must_from_its_own_nodes():
    backfilled = [
        pod(name, gpu=gpus, on=on, preemptible=True)
        for name, gpus, on in [("a", 8, "n-0"), ("b", 2, "n-1"), ("c", 3, "n-1"), ("d", 2, "n-1")]
    ]
    result = plan(nodes("n", 2, gpu=8), backfilled, reservation("r", 1, start=0, status=stored(t0="n-1")))
    assert (result.evicted, state(result)) == ({"c": "Reserved"}, ("Available", ["n-1"]))


def test_at_its_start_a_booking_evicts_a_job_past_its_promised_end():
    late = pod("late", gpu=8, on="a", annotations={"moorage.dev/promised-end": minutes(-5)})
    assert plan(node("a", gpu=8), late, reservation("r", 2, start=0)).evicted == {"late": "Reserved"}


def test_the_reservation_example_does_what_it_says():
    result = plan_files(Path("examples/calendar/reservation.yaml"), now="2026-01-01T12:00:00Z")
    assert (sorted(result.placed), list(result.waiting)) == (["keynote-0", "keynote-1"], ["sweep"])
    assert state(result, "demo") == ("Succeeded", [])


def test_an_owner_with_no_pods_is_admitted_against_its_reservation():
    claimant = owner(1)[0]
    claimant["spec"]["minResources"] = {GPU: 4}
    result = plan(node("a", gpu=8), queue("default", capability={GPU: 4}), reservation("r", 1), claimant)
    assert result.by_name("groups")["g"]["phase"] == "Inqueue"


def test_an_owner_evicts_only_for_what_is_not_reserved():
    spot = pod("spot", gpu=4, on="a", preemptible=True, priority=-1)
    result = plan(node("a", gpu=8), reservation("r", 1, status=stored(t0="a")), spot, owner(2, gpu=4))
    assert (result.placed, result.evicted) == ({"g-0": "a", "g-1": "a"}, {"spot": "Preempted"})
    assert state(result) == ("Succeeded", [])


def test_an_available_reservation_keeps_its_capacity_though_it_stored_no_nodes():
    held = reservation("r", 2, status={"state": {"phase": "Available"}})
    assert plan(node("a", gpu=8), held, pod("p", gpu=1, priority=9)).waiting == {"p": "Reserved"}


def test_a_late_booking_holds_the_capacity_that_it_waits_for():
    busy = pod("busy", gpu=4, on="a", runtime="2h")
    result = plan(node("a", gpu=8), busy, reservation("r", 2, start=-10), pod("p", gpu=1))
    assert result.waiting == {"p": "Reserved"}


@pytest.mark.parametrize(
    "limit, spec",
    [
        (queue("other", guarantee={"resource": {GPU: 4}}), {}),
        (kai_queue("small", gpus=2), {"queue": "small"}),
        ([], {"ttl": "90m"}),
    ],
    ids=["another queue's guarantee", "its quota", "it expires first"],
)
def test_a_booking_that_could_never_start_holds_nothing(limit, spec):
    result = plan(node("a", gpu=8), limit, reservation("r", 2, start=120, **spec), pod("p", gpu=1))
    assert (state(result), result.placed) == (("Pending", []), {"p": "a"})


def test_an_invalid_reservation_states_its_own_error_and_names_no_pod():
    result = plan(node("a", gpu=8), reservation("r", 2, start=120, ttl="90m"))
    (status,) = result.planner.engine.report().reservations
    assert status.message.startswith("0 of 2 tasks have room: it expires before its start time")


@pytest.mark.parametrize("priority", [None, "high"], ids=["after its reservation", "before it"])
@pytest.mark.parametrize("replicas, expected", [(1, ("Succeeded", [])), (2, ("Available", ["a"]))])
def test_an_owner_and_its_reservation_do_not_both_evict_for_one_pod(priority, replicas, expected):
    result = plan(
        node("a", gpu=12),
        pods("x", 3, gpu=4, on="a", preemptible=True, priority=-1),
        priority_class("high", 9),
        reservation("r", replicas),
        owner(1, priority=priority, gpu=4),
    )
    assert (len(result.placed), len(result.evicted), state(result)) == (1, replicas, expected)


@pytest.mark.parametrize("ran, evicted", [(50, {"x": "Reserved"}), (70, {})])
def test_a_booking_does_not_evict_an_overdue_pod_that_was_there_before_it(ran, evicted):
    overdue = pod("x", gpu=4, on="a", ran=ran, runtime="30m")
    assert plan(node("a", gpu=4), overdue, reservation("r", 1, start=0, age=60)).evicted == evicted


def test_a_booking_is_made_without_working_out_what_the_others_leave_spare(monkeypatch):
    asked = []
    monkeypatch.setattr(
        "moorage.engine.reservations.holds.Holds._others", lambda *each: asked.append(each) or []
    )
    bookings = [reservation(f"b{i}", 2, start=60 * i, expires=minutes(60 * i + 60)) for i in range(1, 21)]
    result = plan(node("a", gpu=8), bookings)
    assert [state(result, f"b{i}") for i in range(1, 21)] == [("Available", ["a", "a"])] * 20
    assert len(asked) <= 3 * len(bookings)
