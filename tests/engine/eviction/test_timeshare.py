"""Time-shared nodes."""

import pytest

from tests.support.evictions import CLASSES, Play, gang_pods, high, low, pdb, pod_group
from tests.support.manifests import node, plan, pod

ZONED = node("a", gpu=8, labels={"volcano.sh/revocable-zone": "night"})
REVOCABLE = pod("p", gpu=1, annotations={"volcano.sh/revocable-zone": "*"})
NIGHT = {"revocableZones": {"night": "22:00-06:00"}}
APP = {"app": "x"}


def at(clock):
    return f"2026-03-02T{clock}Z"


@pytest.mark.parametrize(
    "window, zone, clock, is_open",
    [
        ("22:00-06:00", "UTC", "21:59:59", False),
        ("22:00-06:00", "UTC", "22:00:00", True),
        ("22:00-06:00", "UTC", "00:00:00", True),
        ("22:00-06:00", "UTC", "06:00:00", True),
        ("22:00-06:00", "UTC", "06:00:01", False),
        ("10:00-21:00", "UTC", "12:00:00", True),
        ("10:00-21:00", "UTC", "22:00:00", False),
        ("10:00-10:00", "UTC", "03:00:00", True),
        ("22:00-06:00", "Asia/Tokyo", "14:00:00", True),
        ("22:00-06:00", "Asia/Tokyo", "23:00:00", False),
    ],
)
def test_windows(window, zone, clock, is_open):
    result = plan(
        ZONED, REVOCABLE, settings={"revocableZones": {"night": window}, "timeZone": zone}, now=at(clock)
    )
    assert result.waiting == ({} if is_open else {"p": "NoMatchingNode"})


def test_a_zone_with_no_window_takes_no_pods_evicts_none_and_is_warned_of():
    result = plan(CLASSES, ZONED, low("x"), REVOCABLE, now=at("23:00:00"))
    assert result.waiting == {"p": "NoMatchingNode"}
    assert not result.evicted
    (warning,) = result.planner.engine.report().warnings
    assert warning.object == "Node/a"
    assert "no window for its zone night" in warning.message
    assert not plan(ZONED, settings=NIGHT).planner.engine.report().warnings


def test_nobody_is_evicted_for_a_pod_that_may_not_use_the_zone():
    assert not plan(ZONED, low("x", 8), high(), settings=NIGHT, now=at("23:00:00")).evicted


def job(annotations=None, minimum=1):
    return [pod_group("g", minimum, annotations=annotations), gang_pods(4)]


CLOSING = {
    "every lone pod": ([low("x"), low("y")], "x y"),
    "only who opted in": ([low("x", preemptible=None)], ""),
    "one pod of a job": (job(), "g3"),
    "a gang at its minimum goes whole": (job(minimum=4), "g0 g1 g2 g3"),
    "from other nodes too": (
        [node("b", gpu=1), job(minimum=5), low("y", on="b", group="g")],
        "g0 g1 g2 g3 y",
    ),
    "unless one of its pods is protected": ([job(minimum=5), low("y", group="g", preemptible=False)], ""),
    "or the whole gang exceeds a PDB": (
        [pdb("b", 1, APP), pod_group("g", 2), gang_pods(2, labels=APP)],
        "",
    ),
    "its own budget replaces that rule": (job({"volcano.sh/jdb-max-unavailable": "1"}, minimum=4), "g3"),
    "max-unavailable": (job({"volcano.sh/jdb-max-unavailable": "2"}), "g2 g3"),
    "a percentage rounds up": (job({"volcano.sh/jdb-max-unavailable": "60%"}), "g1 g2 g3"),
    "pods not running use it up": (
        [job({"volcano.sh/jdb-max-unavailable": "2"}), pod("w", gpu=1, group="g")],
        "g3",
    ),
    "min-available": (job({"volcano.sh/jdb-min-available": "1"}), "g1 g2 g3"),
    "already below it": (job({"volcano.sh/jdb-min-available": "5"}), ""),
    "cool-down": ([low("x", annotations={"volcano.sh/cooldown-time": "1h"})], ""),
    "PDB": ([pdb("b", 1, APP), low("x", labels=APP), low("y", labels=APP)], "y"),
    "kube-system": ([low("kube-system/x")], ""),
}


@pytest.mark.parametrize("objects, victims", CLOSING.values(), ids=CLOSING)
def test_closing(objects, victims):
    assert plan(CLASSES, ZONED, objects, settings=NIGHT).evicted == dict.fromkeys(
        victims.split(), "ZoneClosed"
    )


def test_the_engine_wakes_when_a_zone_opens_and_closes():
    play = Play(ZONED, low("p", on=None), settings=NIGHT, now=at("12:00:00"))
    assert play.step() == play.wait(10 * 3600 - 1) == ""
    assert play.wait(1) == "start p"
    assert play.step(play.bound("p", "a")) == play.wait(8 * 3600) == ""
    assert play.wait(2) == "evict p"


def test_a_job_loses_a_pod_each_period():
    play = Play(CLASSES, ZONED, job(), settings=NIGHT)
    assert play.step() == "evict g3"
    assert play.step(play.gone("g3")) == play.wait(59) == ""
    assert play.wait(2) == "evict g2"


@pytest.mark.parametrize("actions, victims", [("allocate", []), ("allocate, shuffle", ["x"])])
def test_a_volcano_file_without_shuffle_leaves_a_closed_zone_alone(actions, victims):
    tdm = {"name": "tdm", "arguments": {"tdm.revocable-zone.night": "22:00-06:00"}}
    assert (
        list(plan(ZONED, low("x"), settings={"actions": actions, "tiers": [{"plugins": [tdm]}]}).evicted)
        == victims
    )
