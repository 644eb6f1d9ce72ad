"""The engine's invariants, after every step of seeded random histories."""

import math
from collections import Counter
from functools import cache

import pytest

from moorage.engine.engine import Engine
from moorage.engine.placement.placer import Placer
from moorage.model.decisions import Evict, Nominate, Start
from moorage.model.gpus import GPU, SharingProtocol
from moorage.model.groups import Dialect, Group
from moorage.model.nodes import Node
from moorage.model.numa import NodeZones, NumaPolicy
from moorage.model.queues import Queue
from moorage.model.reasons import EvictionReason
from moorage.model.reservations import Reservation
from moorage.model.storage import AttachLimits, Claim, Volume
from moorage.model.tasks import Phase, Task
from moorage.resources import NANO
from tests.support import manifests
from tests.support.world import World
from tests.support.world.budgets import budget_of, is_healthy
from tests.support.world.jobs import REPLICA
from tests.support.world.nodes import DAY
from tests.support.world.pods import ONE_PER_NODE
from tests.support.world.queues import KAI_QUOTA, LIMITS, min_runtime_of
from tests.support.world.volumes import DISK, DRIVER, node_of

SEEDS = [
    *range(1, 24, 4), 12, 14, 15,
    73, 114,  # a time-shared node closes on running pods
    27, 50, 82, 103, 104, 138, 139, 144, 151, 159, 167,  # quick histories with moves, which are rare
    245,  # a gang fits its NUMA zones only if bound in the order of its placing
]  # fmt: skip
STEPS = 100


def check_node(world, placement):
    node, task = world.objects[Node, placement.node], placement.task
    used, cards, one_per_node = Counter(), Counter(), 0
    for other, _, held in (each for each in world.taken() if each[1] == node.key):
        used.update(other.requirements.request.nanos)
        one_per_node += ONE_PER_NODE.matches(other.labels)
        for card in held:
            cards[card] += (
                other.requirements.share.fraction or other.requirements.share.memory / node.cards.memory
            )
    used[node.cards.resource] += len(cards) * NANO
    assert all(
        used[name] <= node.allocatable.nanos.get(name, 0) for name in ("cpu", GPU, node.cards.resource)
    )
    assert all(share <= 1 for share in cards.values())
    assert not node.cordoned and task.requirements.node.selector.matches(node.labels)
    assert one_per_node <= 1
    if node.revocable_zone:
        assert world.job_of(task).lifecycle.revocable and not is_closed(world, node)


def check_cards(world, placement):
    cards, share = world.objects[Node, placement.node].cards, placement.task.requirements.share
    assert len(set(placement.cards)) == (share.devices if share else 0)
    assert share is None or share.protocol is cards.protocol
    if placement.task.shares_by(SharingProtocol.VOLCANO):
        assert placement.ordered and set(placement.cards) <= set(cards.healthy)
    if placement.task.shares_by(SharingProtocol.VGPU):
        assert set(placement.cards) <= set(cards.healthy)
        for card in placement.cards:
            sharers = [task for task, node, held in world.taken() if node == placement.node and card in held]
            assert (
                len(sharers) <= cards.slots and sum(task.requirements.share.cores for task in sharers) <= 100
            )


def check_zones(world, placement):
    """The kubelet, which never overcommits a NUMA zone, admits the pod after those placed before it."""
    export, requirements = world.objects.get((NodeZones, placement.node)), placement.task.requirements
    assert requirements.numa_policy in (None, export and export.policy)
    if export is None or export.policy is NumaPolicy.NONE:
        assert not placement.zones
    if export is not None:
        in_flight = world.in_flight()
        assert world.kubelets.predict(placement, in_flight[: in_flight.index(placement)]) is not None
        for zone, taken in (placement.zones or {}).items():
            has = export.zones[zone].allocatable.nanos
            assert placement.ordered and all(amount <= has[name] for name, amount in taken.nanos.items())


def check_volumes(world, placement):
    """Each claim of the pod has a volume of its own that the node can use, within the attach limit."""
    choices = {choice for each in world.in_flight() for choice in each.volumes}
    for claim in (world.objects[Claim, mount.claim] for mount in placement.task.mounts):
        if claim.bound:
            assert node_of(world.objects[Volume, claim.volume]) in (None, placement.node)
            continue
        (choice,) = (each for each in choices if each.claim == claim.key)
        assert choice in placement.volumes and choice.node == placement.node
        if choice.volume is None:
            assert claim.storage_class == DISK
            continue
        volume = world.objects[Volume, choice.volume]
        assert volume.claim is None and [each for each in choices if each.volume == volume.key] == [choice]
        assert volume.storage_class == claim.storage_class and volume.size >= claim.size
        assert node_of(volume) == placement.node
    mounted = {mount.claim for task, on, _ in world.taken() if on == placement.node for mount in task.mounts}
    if disks := sum(world.objects[Claim, key].storage_class == DISK for key in mounted):
        assert disks <= world.objects[AttachLimits, placement.node].limits[DRIVER]


def check_gang(world, start):
    """The gang has its minimum, and so has each sub-gang of which a pod was placed."""
    if group := world.objects.get((Group, start.job)):
        pods = counted_pods(world, group)
        assert meets_minimum(group, pods)
        minimums, counts = sub_gang_minimums(group), Counter(map(sub_gang_of, pods))
        for name in (sub_gang_of(each.task) for each in start.placements):
            assert counts[name] >= minimums.get(name, 0)


def counted_pods(world, group):
    """The pods that count towards the group's minimum."""
    staying = [task for task, *_ in world.taken() if task.deleted is None]
    succeeded = [task for task in world.all(Task) if task.phase is Phase.SUCCEEDED]
    return [task for task in staying + succeeded if task.group == group.key]


def sub_gang_of(task):
    return task.sub_gang or task.labels.get(REPLICA)


def sub_gang_minimums(group):
    if group.sub_gang_policies:
        return dict.fromkeys("01", group.sub_gang_policies[0].size)
    return {sub_gang.name: sub_gang.min_member for sub_gang in group.sub_gangs if sub_gang.min_member}


def meets_minimum(group, pods):
    """In these histories at most one level of a gang says how many of its sub-gangs are needed."""
    minimums, counts = sub_gang_minimums(group), Counter(map(sub_gang_of, pods))
    stated = (
        each.min_sub_gangs
        for each in (group, *group.sub_gangs, *group.sub_gang_policies)
        if each.min_sub_gangs
    )
    met = sum(counts[name] >= least for name, least in minimums.items())
    return len(pods) >= group.min_member and met >= next(stated, len(minimums))


def check_limits(world):
    gpus, non_preemptible = Counter(), Counter()
    for task, *_ in world.taken():
        job, whole = world.job_of(task), task.requirements.request.nanos.get(GPU, 0) // NANO
        amount = task.requirements.share.fraction if task.shares_by(SharingProtocol.KAI) else whole
        gpus[job.queue] += amount
        non_preemptible[job.queue] += 0 if job.lifecycle.preemptible else amount
    assert gpus["left"] <= LIMITS["left"] and gpus["left"] + gpus["right"] <= LIMITS["team"]
    assert non_preemptible["kai"] <= KAI_QUOTA


def check_model_limits(world, placement):
    """An edit may leave a queue above a bound on a model, but no pod starts on that model while it is."""
    model = world.objects[Node, placement.node].gpu_model
    if not (model and gpus_of(world, placement.task, placement.node)):
        return
    nodes = {node.key for node in world.all(Node) if node.gpu_model == model}
    evicted = {task.uid for task in world.evicting}
    for queue in queues_of(world, placement.task):
        used = [
            (task, gpus_of(world, task, node) * NANO)
            for task, node, _ in world.taken()
            if node in nodes and queue in queues_of(world, task)
        ]
        assert sum(gpus for _, gpus in used) <= queue.limit.nanos.get(model, math.inf)
        if queue.dialect is Dialect.KAI and not is_preemptible(world, placement.task):
            staying = [
                (task, gpus) for task, gpus in used if task.deleted is None and task.uid not in evicted
            ]
            kept = sum(gpus for task, gpus in staying if not is_preemptible(world, task))
            assert kept <= queue.quota.nanos.get(model, math.inf)


def gpus_of(world, task, node):
    if share := task.requirements.share:
        return share.devices * (share.fraction or share.memory / world.objects[Node, node].cards.memory)
    return task.requirements.request.nanos.get(GPU, 0) // NANO


def queues_of(world, task):
    """The pod's queue and that queue's parent, as far as they are defined."""
    queue = world.objects.get((Queue, world.job_of(task).queue))
    return [each for each in (queue, queue and world.objects.get((Queue, queue.parent))) if each]


def is_preemptible(world, task):
    return world.job_of(task).lifecycle.preemptible


def window_ahead(world, node):
    window = world.objects[Node, node].maintenance
    return window if window and world.now < window.end else None


def check_window(world, task, node):
    """The node's maintenance window lets the pod start there now."""
    if window := window_ahead(world, node):
        assert world.now < window.start
        if (run_time := world.job_of(task).lifecycle.run_time) is not None:
            assert world.now + run_time <= window.start
        else:
            assert is_preemptible(world, task) or world.now < window.start - DAY


def check_move(world, eviction):
    """The pod may be moved for this job, its replacement's node suits it, and the hour's limits hold."""
    task, node, recent = eviction.task, world.objects[Node, eviction.to], world.moves.in_last_hour()
    (job,) = filter(
        None, (world.objects.get((kind, eviction.beneficiary)) for kind in (Group, Task, Reservation))
    )
    assert task.controller and world.job_of(task).priority <= (job.priority or 0)
    assert not node.cordoned and task.requirements.node.selector.matches(node.labels)
    check_window(world, task, node.key)
    assert len(recent) <= world.settings.max_moves_per_hour
    job_of = world.controllers.job_of
    of_job = [each for each in recent if job_of(each.eviction.task) == job_of(task)]
    assert all(each.step == world.steps for each in of_job)
    assert all(each.eviction.beneficiary == eviction.beneficiary for each in of_job)


def check_evictions(world, decisions):
    nominated = {
        each.task.group or each.task.key for each in decisions if isinstance(each, Nominate) and each.node
    }
    for eviction in (each for each in decisions if isinstance(each, Evict)):
        task = eviction.task
        preemptible = world.job_of(task).lifecycle.preemptible
        assert preemptible or eviction.reason in (EvictionReason.RESERVED, EvictionReason.STALE)
        if eviction.reason is EvictionReason.STALE:
            check_stale(world, eviction, decisions)
        elif eviction.reason is EvictionReason.ZONE_CLOSED:
            job = [each for each in world.all(Task) if (each.group or each.key) == (task.group or task.key)]
            nodes = (world.objects.get((Node, each.node)) for each in job)
            assert eviction.beneficiary is None and any(node and is_closed(world, node) for node in nodes)
        else:
            assert eviction.beneficiary in nominated or eviction.beneficiary.startswith("ns/room")
        assert bool(eviction.to) == (eviction.reason is EvictionReason.MOVED)
        if eviction.to:
            check_move(world, eviction)
        check_protections(world, task)
        check_budget(world, task)


def check_stale(world, eviction, decisions):
    """The gang states a grace period, has run that long, is below its minimum, and goes whole."""
    group = world.job_of(eviction.task)
    now_evicted = {each.task.key for each in decisions if isinstance(each, Evict)}
    earlier = {task.key for task in world.evicting} - now_evicted
    pods = [task for task in counted_pods(world, group) if task.key not in earlier]
    assert eviction.beneficiary is None and not meets_minimum(group, pods)
    assert world.now - group.created >= group.stale_after
    assert {task.key for task in pods} <= now_evicted


def check_protections(world, victim):
    """A victim is past its cool-down. Before its queue's minimum run time, only elastic pods may go."""
    job, age = world.job_of(victim), world.now - victim.started
    assert age >= (job.lifecycle.cooldown or 0)
    runtime = min_runtime_of(world, victim)
    if victim.group is None:
        assert age >= runtime
    elif all(world.now - (task.started or world.now) < runtime for task in pods_of(world, job)):
        evicted = {task.key for task in world.evicting}
        assert meets_minimum(job, [task for task in counted_pods(world, job) if task.key not in evicted])


def pods_of(world, group):
    return [task for task in world.all(Task) if task.group == group.key]


def check_budget(world, victim):
    """The victim's budget allows this eviction together with all that are not answered yet."""
    if budget := budget_of(world, victim):
        victims = filter(None, map(world.stored, world.evicting))
        assert (
            sum(is_healthy(task) and budget_of(world, task) == budget for task in victims) <= budget.allowed
        )


def is_closed(world, node):
    if node.revocable_zone is None:
        return False
    window, minute = world.settings.revocable_zones[node.revocable_zone], world.now / 60
    if window.opens < window.closes:
        return not window.opens <= minute <= window.closes
    return window.closes < minute < window.opens


def check_every_pending_pod_has_a_reason(world):
    world.step()
    taken = {task.key for task, *_ in world.taken()}
    pending = world.engine.report().pending
    assert {wait.task.key for wait in pending} == {t.key for t in world.all(Task) if t.node is None} - taken
    assert not [wait for wait in pending if "waits for its turn" in wait.pending_status.message]


def check_order_does_not_matter(world):
    def outcome():
        engine = Engine(world.settings)
        return engine.step(world.shuffled(), world.now), engine.report()

    assert outcome() == outcome()


def has_model_limit(world, placement):
    task, model = placement.task, world.objects[Node, placement.node].gpu_model
    return gpus_of(world, task, placement.node) and any(
        model in each.limit for each in queues_of(world, task)
    )


def features_of(world, decision):
    """The names of the features that a decision exercises."""
    found = {}
    if isinstance(decision, Evict):
        task, job, recent = decision.task, world.job_of(decision.task), world.moves.in_last_hour()
        found = {
            f"eviction: {decision.reason}": True,
            "victim under a budget": budget_of(world, task),
            "victim in a sub-gang": sub_gang_of(task),
            "victim with zones": task.zones,
            "victim after its cool-down": job.lifecycle.cooldown,
            "victim with a minimum run time": min_runtime_of(world, task),
            "move of a gang": decision.to and task.group,
            "last move of the hour": decision.to and len(recent) == world.settings.max_moves_per_hour,
            "move in a later hour": decision.to and world.moves.made != recent,
        }
    yield from (name for name, present in found.items() if present)
    for each in decision.placements if isinstance(decision, Start) else ():
        claims = [world.objects[Claim, mount.claim] for mount in each.task.mounts]
        found = {
            "placement": True,
            "replacement in its room": each.node == world.room_kept_for(each.task),
            "model with a limit": has_model_limit(world, each),
            "start before a window": window_ahead(world, each.node),
            "zones": each.zones,
            "bound volume": any(claim.bound for claim in claims),
            "chosen volume": any(choice.volume for choice in each.volumes),
            "provisioned volume": any(choice.volume is None for choice in each.volumes),
            "Volcano card": each.task.shares_by(SharingProtocol.VOLCANO),
            "vGPU card": each.task.shares_by(SharingProtocol.VGPU),
            "KAI card": each.task.shares_by(SharingProtocol.KAI),
            "KAI sub-gang": each.task.sub_gang,
            "Volcano sub-gang": REPLICA in each.task.labels,
            "time-shared node": world.objects[Node, each.node].revocable_zone,
        }
        yield from (name for name, present in found.items() if present)


@cache
def checked_history(seed, steps=STEPS):
    """Plays one history with every check. Returns how often it exercised each feature."""
    world, exercised = World(seed), Counter()
    for decisions in world.play(steps):
        world.engine.validate()
        for start in (each for each in decisions if isinstance(each, Start)):
            for placement in start.placements:
                for check in (check_node, check_cards, check_zones, check_volumes, check_model_limits):
                    check(world, placement)
                check_window(world, placement.task, placement.node)
            check_gang(world, start)
        for nomination in (each for each in decisions if isinstance(each, Nominate) and each.node):
            check_window(world, nomination.task, nomination.node)
        check_limits(world)
        check_evictions(world, decisions)
        exercised.update(name for decision in decisions for name in features_of(world, decision))
    check_every_pending_pod_has_a_reason(world)
    check_order_does_not_matter(world)
    return exercised


@pytest.mark.parametrize("seed", SEEDS)
def test_invariants(seed):
    assert checked_history(seed)["placement"]


def test_the_seeds_exercise_every_feature():
    exercised = sum(map(checked_history, SEEDS), Counter())
    placements = [
        "zones", "bound volume", "chosen volume", "provisioned volume", "Volcano card", "KAI card",
        "KAI sub-gang", "Volcano sub-gang", "time-shared node", "vGPU card", "replacement in its room",
        "model with a limit", "start before a window",
    ]  # fmt: skip
    victims = [
        "victim under a budget", "victim in a sub-gang", "victim with zones", "victim after its cool-down",
        "victim with a minimum run time", "move of a gang", "last move of the hour", "move in a later hour",
    ]  # fmt: skip
    reasons = [f"eviction: {reason}" for reason in EvictionReason]
    assert [name for name in placements if exercised[name] < 5] == []
    assert [name for name in victims + reasons if not exercised[name]] == []


def test_a_bug_that_one_job_sets_off_stops_no_other(monkeypatch):
    place = Placer.place

    def faulty(placer, member, within=None):
        return 1 / 0 if member.task.name == "g-1" else place(placer, member, within)

    monkeypatch.setattr(Placer, "place", faulty)
    plan = manifests.planner(
        manifests.node("a", gpu=2), manifests.gang("g", 2, gpu=1), manifests.pod("p", gpu=2)
    ).plan()
    assert [each.task.name for each in plan.placements] == ["p"]
    assert [wait.pending_status.reason for wait in plan.report.pending] == ["Unsupported"] * 2
    assert "ZeroDivisionError" in plan.report.warnings[0].message
