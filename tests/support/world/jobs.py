"""Random lone pods, gangs with and without sub-gangs, and reservations."""

from msgspec.structs import replace

from moorage.model.groups import Dialect, Group, JobDisruptionBudget, SubGangPolicy, SubGangSpec
from moorage.model.reservations import Reservation
from moorage.model.selectors import Selector
from moorage.model.tasks import Lifecycle
from tests.support.world.budgets import random_budget_labels
from tests.support.world.moves import random_controller
from tests.support.world.pods import new_pod, random_needs
from tests.support.world.queues import LEAVES
from tests.support.world.volumes import random_mounts

REPLICA = "replica"  # the label whose value names a pod's Volcano sub-gang


def add_job(store):
    pick, key, requirements = store.chance.choice, store.name("ns/job"), random_needs(store)
    labels, controller = random_budget_labels(store), random_controller(store, key)
    terms = {"queue": pick(LEAVES), "priority": pick([0, 0, 1, 2]), "lifecycle": _random_lifecycle(store)}
    if store.chance.random() < 0.5:
        mounts = random_mounts(store)
        store.put(new_pod(store, key, requirements, labels, mounts=mounts, controller=controller, **terms))
        return
    size, claimed = pick([2, 3, 4]), pick([None, None, *(each.key for each in store.all(Reservation))])
    group = Group(
        key,
        "ns",
        Dialect.VOLCANO,
        created=store.now,
        labels={"owner": "yes"},
        min_member=store.chance.randint(1, size),
        reservation=claimed,
        disruption=JobDisruptionBudget(1) if store.uses("time-sharing", 0.2) else None,
        **terms,
    )
    split = pick([_with_kai_parts, _with_volcano_policy]) if store.uses("sub-gangs", 0.5) else None
    if store.serial % 2:  # drawing no random number keeps the histories of the seeds that once found bugs
        group = replace(group, stale_after=1.0)
    pods = [
        new_pod(
            store,
            f"{key}-{i}",
            pick([requirements, requirements, random_needs(store)]),
            labels,
            group=key,
            controller=controller,
            mounts=random_mounts(store),
        )
        for i in range(pick([4, 5]) if split else size)
    ]
    things = split(store, group, pods) if split else [group, *pods]
    for thing in store.chance.sample(things, len(things)):
        store.put(thing)


def add_reservation(store):
    pick, key, requirements = store.chance.choice, store.name("ns/room"), random_needs(store)
    tasks = tuple(new_pod(store, f"{key}-t-{i}", requirements, role="t") for i in range(pick([1, 2])))
    store.put(
        Reservation(key, "ns", store.name("uid"), tasks, len(tasks), store.now, queue=pick(["left", None]),
                    owner_selectors=(Selector.of({"owner": "yes"}),),
                    start=pick([None, store.now + 200]), expires=store.now + pick([300, 900]))
    )  # fmt: skip


def _random_lifecycle(store):
    pick = store.chance.choice
    return Lifecycle(
        preemptible=pick([True, True, False]),
        revocable=store.uses("time-sharing", 0.6),
        cooldown=pick([15.0, 150.0]) if store.uses("protections", 0.3) else None,
        run_time=pick([None, 100, 400]),
    )


def _with_kai_parts(store, group, pods):
    """Two leaves, which are either the top sub-gangs or the children of the only top one."""
    pick = store.chance.choice
    parent, needed = pick([None, "both"]), pick([None, 1])
    leaves = SubGangSpec("a", parent, pick([1, 2])), SubGangSpec("b", parent, 2)
    sub_gangs = (SubGangSpec(parent, min_sub_gangs=needed), *leaves) if parent else leaves
    group = replace(group, dialect=Dialect.KAI, min_member=0, min_sub_gangs=None if parent else needed)
    return [
        replace(group, sub_gangs=sub_gangs),
        *(replace(pod, sub_gang="ab"[i % 2]) for i, pod in enumerate(pods)),
    ]


def _with_volcano_policy(store, group, pods):
    """Two sub-gangs of at least two pods, of which one or both are needed."""
    needed = store.chance.choice([1, 1, 2])
    policy = SubGangPolicy("replicas", (REPLICA,), size=2, min_sub_gangs=needed)
    return [
        replace(group, min_member=2 * needed, sub_gang_policies=(policy,)),
        *(replace(pod, labels={**pod.labels, REPLICA: str(i % 2)}) for i, pod in enumerate(pods)),
    ]
