"""What becomes of the room that is kept for a moved pod, and of the hour's limits, as time passes."""

import random

import pytest
from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.engine.eviction.tracker import STUCK_AFTER
from moorage.engine.loop.replacements import KEPT_FOR
from moorage.model.decisions import Evict, Start
from moorage.model.events import EvictionRefused, Gone
from moorage.model.groups import Dialect, Group
from moorage.model.moves import Move, RecentMoves
from moorage.model.nodes import MaintenanceWindow
from moorage.model.queues import Queue
from moorage.model.reasons import PendingStatus, Reason
from moorage.model.settings import Settings
from moorage.model.tasks import Lifecycle, Phase, Task
from moorage.resources import Resources
from moorage.simulate.replay import replay
from moorage.simulate.trace import Trace, TraceNode, TracePod

HOUR = 3600


class Cluster:
    """Nodes of 8 GPUs around an engine. Starts are bound at once, and victims terminate until `gone`."""

    def __init__(self, *objects, nodes="ab", gpus=8, most=10):
        self.now, self.settings = (
            10.0 * HOUR,
            Settings(max_moves_per_hour=most, holds=False, usage_half_life=0),
        )
        self.objects, self.moves = {}, []
        self.engine = Engine(self.settings)
        self.put(*(TraceNode(name, 10**6, 10**6, gpus).as_node() for name in nodes), *objects)

    def put(self, *events):
        events = [replace(each, created=self.now) if _is_new(each) else each for each in events]
        while True:
            self.objects |= {
                each.key: each for each in events if not isinstance(each, Gone | EvictionRefused)
            }
            decisions, events = self.engine.step(events, self.now), []
            self.engine.validate()
            self.engine.changes()
            for each in decisions:
                if isinstance(each, Start):
                    for one in each.placements:
                        events.append(replace(one.task, node=one.node, cards=one.cards, started=self.now))
                elif isinstance(each, Evict) and each.to:
                    self.moves.append(Move.of(each.task, each.to, self.now))
            if not (events or self.engine.busy):
                return

    def terminate(self):
        self.put(*(replace(self.objects[move.pod], deleted=self.now + 30) for move in self.moves))

    def gone(self, *names):
        self.put(*(Gone(Task, self.objects.pop(f"ns/{name}").key) for name in names))

    def wait(self, seconds):
        end = self.now + seconds
        while (wake_at := self.engine.wake_at) is not None and wake_at <= end:
            self.now = wake_at
            self.put()
        self.now = end

    def restart(self):
        self.engine = Engine(self.settings)
        self.put(RecentMoves(tuple(self.moves)), *self.objects.values())

    def node_of(self, name):
        return self.objects[f"ns/{name}"].node

    @property
    def moved(self):
        return [(move.pod.removeprefix("ns/"), move.to) for move in self.moves]


def _is_new(event):
    return isinstance(event, Task) and not event.created


def pod(name, gpus, on=None, controller="", milli=1000, uid=None, **fields):
    """A pod with a controller is preemptible. A running one started in the first second."""
    running = {"node": on, "phase": Phase.RUNNING, "started": 1.0, "created": 1.0} if on else {}
    requirements = TracePod(name, 1000, 1, gpus, milli).requirements
    lifecycle = Lifecycle(preemptible=bool(controller))
    return Task(
        f"ns/{name}",
        uid or name,
        "ns",
        requirements,
        controller=controller,
        lifecycle=lifecycle,
        **running | fields,
    )


def after_a_move(*objects, **options):
    """y is moving from b to a, for big."""
    cluster = Cluster(pod("x", 4, "a"), pod("y", 4, "b", "rs"), *objects, **options)
    cluster.put(pod("big", 8))
    assert cluster.moved == [("y", "a")]
    return cluster


@pytest.mark.parametrize("restarts", [False, True])
def test_the_replacement_gets_the_room_ahead_of_an_older_pod(restarts):
    cluster = after_a_move()
    cluster.put(pod("rival", 4, priority=0))
    cluster.terminate()
    if restarts:
        cluster.put(replace(cluster.objects["ns/big"], nominated_node="b"))
        cluster.restart()
    cluster.wait(5)
    cluster.put(pod("y-2", 4, controller="rs"))
    assert (cluster.node_of("y-2"), cluster.node_of("big")) == ("a", None)
    cluster.gone("y")
    assert (cluster.node_of("big"), cluster.node_of("rival")) == ("b", None)


def test_a_replacement_that_came_while_no_scheduler_ran_goes_first():
    cluster = after_a_move()
    cluster.put(pod("rival", 4))
    cluster.gone("y")
    cluster.objects["ns/y-2"] = pod("y-2", 4, controller="rs", created=cluster.now + 1)
    cluster.restart()
    assert (cluster.node_of("y-2"), cluster.node_of("rival")) == ("a", None)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("names", "chosen"), [("pq", "p"), ("qp", "p"), ("py", "y"), ("yp", "y")])
def test_of_new_pods_seen_together_the_namesake_or_the_first_gets_the_room(names, chosen, restarts):
    cluster = after_a_move()
    cluster.gone("y")
    new = [pod(name, 4, controller="rs", uid=f"new-{name}", created=cluster.now) for name in names]
    if restarts:
        cluster.objects |= {each.key: each for each in new}
        cluster.restart()
    else:
        cluster.put(*new)
    assert {name: cluster.node_of(name) for name in names} == dict.fromkeys(names) | {chosen: "a"}


def test_after_a_restart_an_earlier_replacement_does_not_use_up_a_later_moves_room():
    cluster = after_a_move()
    cluster.terminate()
    cluster.moves.insert(0, Move("ns/w", "w", "rs", None, "c", cluster.now - 100))
    cluster.put(replace(cluster.objects["ns/big"], nominated_node="b"), pod("rival", 4))
    cluster.objects["c"] = TraceNode("c", 10**6, 10**6, 4).as_node()
    cluster.objects["ns/w-2"] = pod("w-2", 4, "c", "rs", created=cluster.now - 90)
    cluster.restart()
    cluster.put(pod("y-2", 4, controller="rs"))
    assert (cluster.node_of("y-2"), cluster.node_of("rival")) == ("a", None)


def test_the_room_is_given_up_if_the_moved_pod_never_goes():
    cluster = after_a_move()
    cluster.terminate()
    cluster.put(pod("rival", 6), pod("z", 4, "b"))
    cluster.gone("big", "x")
    assert cluster.node_of("rival") is None
    cluster.wait(30 + STUCK_AFTER + KEPT_FOR)
    assert cluster.node_of("rival") == "a"


def test_a_refused_move_does_not_count_even_if_its_room_was_used_meanwhile():
    cluster = after_a_move(most=1)
    cluster.put(pod("y-2", 4, controller="rs"))
    cluster.put(EvictionRefused("ns/y", "y", at_fault=False))
    cluster.gone("y-2")
    cluster.wait(2)
    assert cluster.moved == [("y", "a"), ("y", "a")]


@pytest.mark.parametrize(("nodes", "moved"), [("ab", []), ("abc", [("y", "c")])])
def test_no_room_is_kept_on_a_node_that_would_refuse_the_replacement_a_minute_later(nodes, moved):
    timed = replace(pod("y", 4, "b", "rs"), lifecycle=Lifecycle(preemptible=True, run_time=HOUR))
    cluster = Cluster(pod("x", 4, "a"), timed, *[pod("z", 1, "c")] * ("c" in nodes), nodes=nodes)
    start = cluster.now + HOUR + 10
    cluster.put(replace(cluster.objects["a"], maintenance=MaintenanceWindow(start, start + HOUR)))
    cluster.put(pod("big", 8))
    assert cluster.moved == moved


def test_a_pod_that_only_the_kept_room_stops_is_reserved():
    cluster = after_a_move()
    cluster.put(pod("rival", 4))
    status = cluster.engine.explain("ns/rival").pending_status
    assert status.reason is Reason.RESERVED and "held for the replacement of ns/y" in status.message


def test_the_kept_room_follows_a_change_of_the_ignored_resources():
    cluster = after_a_move()
    cluster.engine.step(
        [replace(cluster.settings, ignored_resources=frozenset({"nvidia.com/gpu"}))], cluster.now
    )
    (queue,) = (each for each in cluster.engine.report().queues if each.queue.key == "default")
    assert "nvidia.com/gpu" not in queue.allocated


def test_the_room_is_kept_for_a_while_after_the_pod_has_gone():
    cluster = after_a_move()
    cluster.put(pod("rival", 4))
    cluster.gone("y")
    cluster.wait(KEPT_FOR - 1)
    assert cluster.node_of("rival") is None
    cluster.wait(2)
    assert cluster.node_of("rival") == "a"


def test_at_its_queues_limit_the_replacement_waits_in_its_room_for_the_moved_pod_to_go():
    limited = Queue("q", Dialect.VOLCANO, limit=Resources({"nvidia.com/gpu": 4}))
    cluster = Cluster(limited, pod("x", 4, "a"), pod("y", 4, "b", "rs", queue="q"), pod("big", 8))
    cluster.terminate()
    cluster.put(pod("rival", 4), pod("y-2", 4, controller="rs", queue="q"))
    assert cluster.node_of("y-2") is None
    cluster.gone("y")
    assert [cluster.node_of(name) for name in ("y-2", "big", "rival")] == ["a", "b", None]


def test_a_gangs_room_is_kept_until_all_of_its_pods_are_back():
    def member(name, on=None, **fields):
        return pod(name, 2, on, "job", group="ns/g", **fields)

    gang = Group("ns/g", "ns", Dialect.VOLCANO, min_member=2)
    cluster = Cluster(gang, pod("x", 4, "a"), member("g-0", "b"), member("g-1", "b"), pod("big", 8))
    cluster.put(pod("rival", 1))
    cluster.gone("g-0", "g-1")
    cluster.put(member("g-0", uid="second"))
    cluster.wait(60)
    cluster.put(member("g-1", uid="second"))
    assert [cluster.node_of(name) for name in ("g-0", "g-1", "big", "rival")] == ["a", "a", "b", None]


@pytest.mark.parametrize("ending", ["gone", "gone in the same step", "same name", "terminating", "failed"])
def test_a_replacement_that_ends_before_it_starts_passes_the_room_on(ending):
    cluster = after_a_move()
    cluster.put(pod("rival", 4))
    cluster.gone("y")
    cluster.put(pod("y-2", 4, controller="rs", obstacle=PendingStatus(Reason.GATED, "it has a gate")))
    first, name = cluster.objects["ns/y-2"], "y-2" if ending == "same name" else "y-3"
    earlier = {
        "gone": Gone(Task, first.key),
        "terminating": replace(first, deleted=cluster.now),
        "failed": replace(first, phase=Phase.FAILED),
    }
    if ending in earlier:
        cluster.put(earlier[ending])
    together = [Gone(Task, first.key)] * (ending == "gone in the same step")
    cluster.put(*together, pod(name, 4, controller="rs", uid="third"))
    assert [cluster.node_of(each) for each in (name, "big", "rival")] == ["a", "b", None]


def test_a_sharers_replacement_stays_off_the_card_that_is_being_emptied():
    stays = pod("x", 1, "a", milli=400, cards=("c2",))
    cluster = Cluster(stays, pod("y", 1, "a", "rs", 500, cards=("c1",)), pod("whole", 1), nodes="a", gpus=2)
    cluster.terminate()
    cluster.put(pod("y-2", 1, controller="rs", milli=500))
    cluster.gone("y")
    assert (cluster.objects["ns/y-2"].cards, cluster.node_of("whole")) == (("c2",), "a")


def test_a_job_that_could_preempt_the_pod_takes_its_room_and_evicts_nobody():
    cluster = after_a_move()
    cluster.put(pod("urgent", 4, priority=5))
    assert (cluster.node_of("urgent"), cluster.engine.terminating()) == ("a", ["ns/y"])


def test_a_refused_move_gives_back_its_room_and_its_part_of_the_budget():
    cluster = after_a_move(most=1)
    cluster.put(EvictionRefused("ns/y", "y"))
    assert sum(len(node.pods) for node in cluster.engine.nodes()) == 2
    cluster.wait(61)
    assert cluster.moved == [("y", "a")] * 2


def test_the_replacement_goes_elsewhere_if_its_node_is_gone():
    cluster = after_a_move()
    cluster.put(Gone(type(cluster.objects["a"]), "a"), TraceNode("c", 10**6, 10**6, 4).as_node())
    cluster.put(pod("y-2", 4, controller="rs"))
    assert cluster.node_of("y-2") == "c"


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("most, controller", [(10, "rs"), (1, "another")], ids=["same job", "budget"])
def test_the_next_move_waits_for_the_hour_to_pass(most, controller, restarts):
    cluster = after_a_move(most=most)
    cluster.gone("y")
    cluster.put(pod("y-2", 4, controller="rs"))
    cluster.wait(600)
    cluster.gone("x", "big", *(["y-2"] if controller != "rs" else []))
    cluster.put(pod("z", 4, "b"), *([pod("w", 4, "a", controller)] if controller != "rs" else []))
    if restarts:
        cluster.restart()
    cluster.put(pod("second", 8))
    cluster.wait(HOUR - 601)
    assert len(cluster.moves) == 1
    cluster.wait(2)
    assert cluster.moved[1][1] == "b"


def test_a_replay_counts_the_work_that_a_move_loses():
    def half(name, duration):
        return TracePod(name, 1000, 1, 4, duration=duration, preemptible=True)

    pods = [half("p", 9 * HOUR), half("q", HOUR), half("r", 9 * HOUR)]
    pods = [replace(each, arrival=index) for index, each in enumerate(pods)]
    pods.append(TracePod("big", 1000, 1, 8, arrival=2 * HOUR + 2, duration=HOUR))
    trace = Trace([TraceNode(name, 10**6, 10**6, 8) for name in "ab"], pods)
    result = replay(trace, Settings(max_moves_per_hour=1))
    wait = result.sizes["8"].p95_wait
    assert 3840 <= wait <= 3900  # until 8 * (wait + 300) = 0.75 * 4 * (7200 + wait)
    assert (result.total.moves, result.total.moved_gpu_hours) == (1, pytest.approx(4 * (2 + wait / HOUR)))


@pytest.mark.parametrize("seed", range(4))
def test_with_unchanged_input_moves_stop(seed):
    """Short pods scatter the endless ones, and then large ones arrive. After that nothing changes."""
    chance = random.Random(seed)

    def trace_pod(name, gpus, **fields):
        queue, priority = chance.choice("pq"), chance.choice([0, 0, 1])
        return TracePod(name, 1000, 1, gpus, queue=queue, priority=priority, preemptible=True, **fields)

    small = [
        trace_pod(f"s{i}", chance.choice([1, 1, 2]), duration=chance.choice([None, 60])) for i in range(48)
    ]
    large = [trace_pod(f"l{i}", chance.choice([4, 8, 8]), arrival=120) for i in range(8)]
    trace = Trace([TraceNode(f"n{i}", 10**6, 10**6, 8) for i in range(8)], [*small, *large])
    settings = Settings(max_moves_per_hour=1000, usage_half_life=0)
    first, much_later = (replay(trace, settings, until=hours * HOUR) for hours in (3, 48))
    assert 0 < first.total.moves == much_later.total.moves
    assert first.total.evictions == much_later.total.evictions
