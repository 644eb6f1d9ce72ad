"""Every timer, with nothing else happening: the engine is stepped only when `wake_at` asks for it."""

import pytest
from msgspec.structs import replace

from moorage.model.decisions import Evict, Start
from moorage.model.events import BindFailed
from moorage.model.statuses import GroupStatus, PendingPod, ReservationStatus
from tests.engine.reservations.test_reservations import reservation
from tests.support.evictions import CLASSES, Play, high, low
from tests.support.manifests import GPU, group, kai_queue, node, obj, pod, pods, queue
from tests.support.world import World

HOUR = 3600


class Idle(Play):
    """Notes at which second each thing was first decided or published, such as "start p" or "r Failed"."""

    def __init__(self, *objects, **options):
        super().__init__(*objects, **options)
        self.began, self.first, self.latest, self.steps = self.now, {}, {}, 0
        self.serve()

    def serve(self, *events, limit=None):
        self.steps += 1
        words = []
        for decision in self.engine.step(events, self.now, limit):
            if isinstance(decision, Evict):
                words.append(f"evict {decision.task.name}")
            elif isinstance(decision, Start):
                words += (f"start {each.task.name}" for each in decision.placements)
        while self.engine.has_changes:
            words += map(self._describe, self.engine.changes(40))
        self.first = dict.fromkeys(words, round(self.now - self.began)) | self.first
        if self.engine.busy and limit is None:
            self.serve()

    def idle(self, seconds):
        end = self.now + seconds
        while (wake := self.engine.wake_at) is not None and wake <= end:
            assert wake > self.now, "a timer that has been served would spin the live loop"
            self.now = wake
            self.serve()
        self.now = end
        return self.first

    def _describe(self, status):
        match status:
            case ReservationStatus():
                return f"{status.reservation.key.partition('/')[2]} {status.phase}"
            case GroupStatus():
                return f"{status.group.key.partition('/')[2]} {status.phase}"
            case PendingPod(task, why):
                self.latest[task.name] = why
                return f"{task.name} {why.reason}"
        return ""


A1, A4 = node("a", gpu=1), node("a", gpu=4)
SHARED_NODE = node("a", gpu=1, labels={"volcano.sh/revocable-zone": "day"})
REVOCABLE = {"volcano.sh/revocable-zone": "*"}
IN_KAI_QUEUE = {"kai.scheduler/queue": "k"}
COOLING = {"volcano.sh/cooldown-time": "20m"}
NO_HOLDS = {"holdAfter": "100h"}


def kai_group(**spec):
    return obj("scheduling.run.ai/v2alpha2", "PodGroup", "g", age=0, spec={"queue": "k", **spec})


def kai_pod(name, **options):
    return pod(name, gpu=1, annotations={"pod-group-name": "g"}, **options)


TIMERS = {
    "an available reservation expires": ([A4, reservation("r", 1, ttl="10s", age=0)], {}, {"r Failed": 10}),
    "a pending reservation expires": ([A1, reservation("r", 1, ttl="10s", age=0)], {}, {"r Failed": 10}),
    "its room goes to a pod": (
        [A4, reservation("r", 1, ttl="10s", age=0), pod("p", gpu=1, age=-1)], {}, {"start p": 10},
    ),
    "a booking evicts": ([A4, reservation("r", 1, start=10), low("x")], {}, {"evict x": 600}),
    "a cool-down ends": ([A1, low("x", ran=5, annotations=COOLING), high()], {}, {"evict x": 900}),
    "a minimum run time ends": (
        [A1, kai_queue("k", gpus=1, preemptMinRuntime="20m"), low("x", ran=5, labels=IN_KAI_QUEUE),
         high(labels=IN_KAI_QUEUE)],
        {},
        {"evict x": 900},
    ),
    "a protection ends for a group with no pods": (
        [CLASSES, A1, queue("q", capability={GPU: 1}), low("x", ran=5, queue="q", annotations=COOLING),
         group("g", 1, queue="q", priorityClassName="p9", minResources={GPU: 1}, age=0)],
        NO_HOLDS,
        {"g Inqueue": 900},
    ),
    "a gang goes stale": (
        [A1, kai_queue("k", gpus=1), kai_group(minMember=2, stalenessGracePeriod="90s"),
         kai_pod("x", on="a", ran=0)],
        {},
        {"evict x": 90},
    ),
    "a terminating pod is stuck": (
        [node("a", gpu=2), low("t", terminating=True), low("y"), high()], {}, {"evict y": 150},
    ),
    "a zone opens": (
        [SHARED_NODE, pod("p", gpu=1, annotations=REVOCABLE)],
        {"revocableZones": {"day": "09:30-18:00"}},
        {"start p": 1800},
    ),
    "a zone closes": (
        [SHARED_NODE, low("x", annotations=REVOCABLE)],
        {"revocableZones": {"day": "06:00-09:30"}},
        {"evict x": 1801},
    ),
}  # fmt: skip


@pytest.mark.parametrize("objects, settings, expected", TIMERS.values(), ids=TIMERS)
def test_time_alone_has_its_effect(objects, settings, expected):
    first = Idle(objects, settings=settings).idle(HOUR)
    assert {name: first.get(name) for name in expected} == expected, first


def test_an_estimated_start_is_withdrawn_once_it_has_passed():
    play = Idle(A1, pod("x", gpu=1, on="a", ran=5, runtime="15m"), pod("p", gpu=1, age=0), settings=NO_HOLDS)
    play.idle(599)
    assert play.latest["p"].estimated_start == play.began + 600
    play.idle(2)
    assert play.latest["p"].estimated_start is None


def test_a_hold_begins_and_loses_its_start_once_that_has_passed():
    play = Idle(A4, pod("x", gpu=2, on="a", ran=0, runtime="20m"), pod("big", gpu=4, age=0))
    play.idle(299)
    assert play.engine.held_from() == {}
    play.idle(2)
    assert play.engine.held_from() == {"default/big": play.began + 1200}
    play.idle(HOUR)
    assert play.engine.held_from() == {} and play.latest["big"].estimated_start is None


def test_a_failed_bind_is_retried_after_its_backoff_and_on_the_same_node_after_a_minute():
    for node_at_fault, expected in ((False, 7), (True, 60)):
        play = Idle(A1, pod("p", gpu=1))
        play.first.clear()
        play.serve(BindFailed("default/p", play.tasks["p"].uid, node_at_fault, retry_after=7))
        assert play.idle(HOUR)["start p"] == expected


def test_a_timer_that_passes_on_a_standby_has_its_effect_in_the_first_step_as_leader():
    play = Idle(A4, reservation("r", 1, ttl="10s", age=0))
    play.now += 20
    play.serve(limit=0)
    play.serve()
    assert play.first["r Failed"] == 20


def test_a_large_backlog_gets_its_new_message():
    play = Idle(A1, pod("x", gpu=1, on="a"), pods("p", 30, gpu=1, age=0), settings=NO_HOLDS)
    before = play.latest["p-29"].message
    play.serve(replace(play.engine.cluster.node_table.nodes[0], key="b", cordoned=True))
    play.idle(61)
    assert play.latest["p-29"].message != before


def test_an_engine_with_nothing_to_wait_for_sets_no_timer():
    play = Idle(A4, reservation("r", 1, ttl="10s", age=0), pod("p", gpu=9))
    play.idle(HOUR)
    assert play.engine.wake_at is None and play.steps < 10


def test_a_pod_whose_optional_sub_gang_lacks_pods_does_not_keep_the_engine_busy():
    parts = [{"name": "a", "minMember": 1}, {"name": "b", "minMember": 2}]
    label = "kai.scheduler/subgroup-name"
    members = kai_pod("x", on="a", labels={label: "a"}), kai_pod("p", labels={label: "b"})
    play = Idle(A4, kai_queue("k", gpus=4), kai_group(minSubGroup=1, subGroups=parts), members)
    assert play.idle(HOUR)["p GangIncomplete"] == 0
    assert play.steps < 10


# In the last, pods terminate on a cordoned node.
@pytest.mark.parametrize("seed", [*range(12, 16), 17, 20, 21, 82, 103, 138, 139, 159, 217])
def test_after_a_random_history_and_an_idle_hour_a_fresh_look_changes_nothing(seed):
    world, published = World(seed), {}

    def step():
        decisions = world.step()
        note()
        return decisions

    def note():
        for status in world.statuses:
            if isinstance(status, ReservationStatus):
                published[status.reservation.key] = status.phase
            elif isinstance(status, PendingPod):
                published[status.task.key] = status.pending_status.reason

    for _ in world.play(40):
        note()
    end = world.now + HOUR
    for _ in range(500):
        while world.binding or world.evicting:
            world.answer_bind()
            world.answer_eviction()
        if not (world.events or world.engine.busy):
            if (wake := world.engine.wake_at) is None or wake > end:
                break
            assert wake > world.now
            world.now = wake
        step()
    else:
        pytest.fail(f"it does not come to rest: {[step() for _ in range(4)]}")
    world.now, seen = end, dict(published)
    world.engine.reconsider()
    assert step() == []
    assert published == seen
