"""What past usage changes: the order of queues, their turns, and what is reclaimed for a share."""

from collections import Counter
from fractions import Fraction

import pytest

from moorage.model.groups import Dialect
from moorage.model.queues import Queue
from moorage.model.replay import RunOutcome
from moorage.model.settings import Settings
from moorage.simulate.replay import replay
from moorage.simulate.trace import Trace, TraceNode, TracePod
from tests.support.evictions import gpus, low
from tests.support.manifests import node, plan, pod, queue
from tests.support.usage import record

HOUR = 3600
A8, QUEUES = node("a", gpu=8), [queue("x"), queue("y")]
EVEN = record(x=(10, 10), y=(10, 10))


def parts_of(days, settings, states_end=True, **teams):
    """Replay queues that always have work on one node. A team is a weight, and its jobs' GPUs and hours."""
    jobs = [
        TracePod(f"{name}{index}", 1, 1, size, duration=hours * HOUR, queue=name, preemptible=True,
                 expected_runtime=hours * HOUR if states_end else None)
        for name, (_, size, hours) in teams.items()
        for index in range(days * 24 * 8 // (size * hours))
    ]  # fmt: skip
    queues = [Queue(name, Dialect.VOLCANO, weight=Fraction(team[0])) for name, team in teams.items()]
    trace = Trace([TraceNode("a", 96_000, 800_000, 8)], jobs, queues)
    useful = Counter()
    for run in replay(trace, settings, until=days * 24 * HOUR).runs:
        if run.outcome is not RunOutcome.EVICTED:
            useful[run.queue] += run.gpus * (run.end - run.start) / (days * 24 * HOUR * 8)
    return useful


@pytest.mark.parametrize(
    "x, y, part",
    [
        ((1, 8, 3), (1, 8, 1), 0.5),
        ((1, 8, 2), (3, 8, 1), 0.25),
        ((1, 8, 2), (1, 2, 3), 0.5),
        ((3, 8, 1), (1, 1, 4), 0.75),
    ],
    ids=["long and short jobs", "weights", "large and small jobs", "all at once"],
)
@pytest.mark.parametrize("states_end", [True, False])
def test_queues_get_their_shares_whatever_their_jobs(x, y, part, states_end):
    useful = parts_of(4, Settings(), states_end, x=x, y=y)
    assert useful.total() > 0.9
    assert useful["x"] / useful.total() == pytest.approx(part, abs=0.05)


def test_with_no_half_life_the_past_does_not_count():
    assert parts_of(1, Settings(usage_half_life=0), x=(1, 8, 1), y=(1, 8, 1))["x"] == pytest.approx(1)


@pytest.mark.parametrize("x, y, placed", [((9, 1), (1, 9), {}), ((1, 9), (9, 1), {"small": "a"})])
def test_a_job_above_its_share_holds_only_in_its_queues_turn(x, y, placed):
    """`y` is the holder's queue, and each pair is what a queue used and was entitled to."""
    busy, small = pod("busy", gpu=1, on="a", queue="x", runtime="1h"), pod("small", gpu=1, queue="x")
    assert (
        plan(A8, QUEUES, record(x=x, y=y), busy, small, pod("big", gpu=8, queue="y", age=30)).placed == placed
    )


def told(result):
    return "\n".join(result.planner.engine.explain("default/p").facts)


@pytest.mark.parametrize(
    "borrower, cause",
    [
        ({"ran": 10, "runtime": "2h"}, None),
        ({"ran": 50, "runtime": "2h"}, "would lose too much GPU time"),
        ({"ran": 2, "runtime": "2h"}, "lent until the running pods' stated end"),
        ({"ran": 2, "runtime": "48h"}, None),
        ({"ran": 50}, None),
        ({"ran": 50, "annotations": {"moorage.dev/in-turn": "true"}}, "that queue's turn"),
    ],
)
def test_a_share_is_not_reclaimed_where_waiting_is_better(borrower, cause):
    objects = A8, EVEN, queue("x"), low("big", 8, queue="x", **borrower), pod("p", gpu=4, queue="y", age=3)
    result = plan(objects, queue("y"))
    assert bool(result.evicted) == (cause is None)
    assert cause is None or cause in told(result)
    assert ("cannot take back" in result.warnings) == (cause not in (None, "that queue's turn"))
    assert plan(objects, queue("y", deserved=gpus(4))).evicted == {"big": "Reclaimed"}


def test_a_queue_that_is_far_ahead_reclaims_its_quota_but_no_share():
    objects = (
        A8,
        record(x=(0, 10), y=(20, 10)),
        queue("x"),
        low("big", 8, queue="x"),
        pod("p", gpu=1, queue="y"),
    )
    result = plan(objects, queue("y"))
    assert not result.evicted
    assert "queue y is far ahead of its share" in told(result)
    assert not result.warnings
    assert plan(objects, queue("y", deserved=gpus(4))).evicted == {"big": "Reclaimed"}


@pytest.mark.parametrize("quota, placed", [(1, {}), (6, {"small": "b"})])
def test_a_turn_waits_for_another_if_together_they_would_be_reclaimed(quota, placed):
    """`big` could have node b in an hour. With `running`, that leaves 4 GPUs for the quota of `owner`."""
    turn = {"moorage.dev/in-turn": "true"}
    result = plan(
        A8, node("b", gpu=8), node("c", gpu=4), QUEUES, queue("owner", deserved=gpus(quota)),
        record(x=(9, 5), y=(0, 5), owner=(6, 5)),
        pod("running", gpu=8, on="a", queue="x", runtime="9h", annotations=turn),
        pod("owned", gpu=4, on="c", queue="owner"),
        pod("short", gpu=1, on="b", queue="x", runtime="90m"),
        pod("big", gpu=8, queue="y", age=30),
        pod("more", gpu=8, queue="owner", preemptible=True, nodeSelector={"no": "where"}),
        pod("small", gpu=3, queue="owner", preemptible=True, runtime="5h"),
    )  # fmt: skip
    assert result.placed == placed


@pytest.mark.parametrize(
    "teams",
    [
        {"x": (1, 8, 4), "y": (1, 2, 4), "z": (1, 2, 5)},
        {"x": (1, 2, 2), "y": (3, 1, 5), "z": (1, 8, 5)},
        {"x": (1, 1, 5), "y": (1, 1, 5), "z": (2, 6, 6)},
    ],
)
def test_three_queues_get_their_shares(teams):
    useful, weights = parts_of(7, Settings(), **teams), sum(team[0] for team in teams.values())
    parts = {name: useful[name] / useful.total() for name in teams}
    assert parts == pytest.approx({name: team[0] / weights for name, team in teams.items()}, abs=0.05)
