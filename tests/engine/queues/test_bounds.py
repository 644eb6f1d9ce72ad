"""Quotas for work that is not preemptible, shrinking guarantees, `minResources`, and admission."""

import pytest
from msgspec.structs import replace

from moorage.model.events import Gone
from moorage.model.tasks import Task
from moorage.resources import NANO
from tests.support import gpus as model
from tests.support.catalogs import owned_by
from tests.support.evictions import CLASSES, Play, gpus, pod_group
from tests.support.manifests import GPU, group, kai_queue, node, obj, plan, pod, pods, queue
from tests.support.operators import spark, spark_labels

A8 = node("a", gpu=8)
X2 = queue("x", deserved=gpus(2))
CORDONED = node("b", gpu=8, unschedulable=True)


def guaranteed(name, count):
    return queue(name, guarantee={"resource": gpus(count)})


def phase(*objects, **options):
    return plan(objects, **options).by_name("groups")["g"]["phase"]


BORROWING = {
    "another queue has a quota": ([X2, queue("y", deserved=gpus(1))], 2),
    "or a guarantee": ([X2, guaranteed("y", 1)], 2),
    "or is KAI's": ([X2, kai_queue("y", gpus=1)], 2),
    "no other has one": ([X2, queue("y"), queue("z", deserved=gpus(0))], 8),
    "an ancestor is no other": (
        [queue("top", deserved=gpus(4)), queue("x", parent="top", deserved=gpus(2))],
        8,
    ),
    "a parent's quota binds": (
        [queue("top", deserved=gpus(3)), queue("x", parent="top"), queue("y", deserved=gpus(1))],
        3,
    ),
    "it states none": ([queue("x"), queue("y", deserved=gpus(1))], 8),
    "it names another resource": ([queue("x", deserved={"cpu": 1}), queue("y", deserved=gpus(1))], 8),
}


@pytest.mark.parametrize("queues, placed", BORROWING.values(), ids=BORROWING)
def test_work_that_cannot_be_evicted_stays_within_its_quota(queues, placed):
    wanted = pods("x", 8, gpu=1, queue="x")
    assert len(plan(A8, queues, wanted).placed) == placed
    assert len(plan(A8, queues, wanted, settings={"borrowing": "anyone"}).placed) >= 7


def test_the_remedies_for_a_job_at_its_quota():
    result = plan(A8, X2, queue("y", deserved=gpus(1)), pod("p", gpu=4, queue="x"))
    assert result.planner.engine.explain("default/p").remedies == (
        "it would start now if it were preemptible",
        f"it would start now with 2 {GPU} instead of 4",
        f"it would start now if the quota of queue x were 4 {GPU}",
        "it would start now with the setting borrowing: anyone",
    )


@pytest.mark.parametrize("amounts, placed", [((8, 8), 0), ((8, 4), 2), ((2, 2), 6), ((9, 8), 8)])
def test_guarantees_shrink_with_a_cordon(amounts, placed):
    result = plan(A8, CORDONED, map(guaranteed, "xy", amounts), pods("p", 8, gpu=1))
    assert len(result.placed) == placed
    assert ("none is withheld" in result.warnings) == (sum(amounts) > 16)


def test_guarantees_grow_back():
    play = Play(A8, CORDONED, guaranteed("x", 8))
    cluster = play.engine.cluster
    assert cluster.queues.queues["x"].guarantee == {GPU: 4 * 10**9}
    play.step(replace(cluster.node_table.nodes[cluster.node_table.rows["b"]], cordoned=False))
    assert cluster.queues.queues["x"].guarantee == {GPU: 8 * 10**9}


def test_a_shrunken_guarantee_is_reclaimed():
    lent = pods("x", 8, gpu=1, on="a", queue="x", preemptible=True)
    result = plan(A8, CORDONED, map(guaranteed, "xy", (8, 8)), lent, pods("y", 8, gpu=1, queue="y"))
    assert (len(result.placed), len(result.evicted)) == (4, 4)


LIMIT = [A8, queue("x", capability=gpus(4))]
KAI_TEN_CPUS = {"cpu": {"quota": 10_000, "limit": 10_000}, "memory": {"quota": -1, "limit": -1}}
SPARK = [group("g", 1, queue="x", minResources=gpus(3)), pod("driver", cpu=1, group="g", on="a")]
MINIMUMS = {
    "one driver starts": (
        [[group(name, 1, queue="x", minResources=gpus(3)), pod(name, cpu=1, group=name)] for name in "gh"],
        ["g"],
    ),
    "others get the rest": ([SPARK, pods("p", 2, gpu=1, queue="x")], ["p-0"]),
    "its own pods are not counted twice": (
        [SPARK, pod("other", gpu=1, queue="x", on="a"), pods("w", 4, gpu=1, group="g")],
        ["w-0", "w-1", "w-2"],
    ),
    "its pods may be more": ([SPARK, pods("w", 5, gpu=1, group="g")], ["w-0", "w-1", "w-2", "w-3"]),
    "its pods never pass the limit": (
        [SPARK, pod("other", gpu=3, queue="x", on="a"), pods("w", 3, gpu=1, group="g")],
        ["w-0"],
    ),
    "not once it has ended": (
        [SPARK[0], pod("driver", group="g", on="a", phase="Succeeded"), pod("p", gpu=4, queue="x")],
        ["p"],
    ),
    "not if they exceed the limit": (
        [group("g", 1, queue="x", minResources=gpus(5)), pod("p", group="g")],
        [],
    ),
}


@pytest.mark.parametrize("objects, placed", MINIMUMS.values(), ids=MINIMUMS)
def test_a_started_group_counts_as_its_minimum_resources(objects, placed):
    assert list(plan(LIMIT, objects).placed) == placed


@pytest.mark.parametrize(
    "limited",
    [
        queue("x", capability={"cpu": "10"}),
        obj("scheduling.run.ai/v2", "Queue", "x", spec={"resources": KAI_TEN_CPUS}),
    ],
)
@pytest.mark.parametrize("described_by", ["PodGroup", "SparkApplication"])
def test_spark_drivers_leave_room_for_executors(limited, described_by):
    def job(name):
        """A driver of 1 CPU, as it is submitted, for two executors of 4."""
        labels = {"spark-app-selector": f"spark-{name}", "spark-role": "driver"}
        if described_by == "PodGroup":
            stated = group(name, 1, queue="x", minResources={"cpu": "9", "memory": "4224Mi"})
            return stated, pod(name, cpu=1, memory="1408Mi", group=name, labels=labels)
        application = spark(name, batchSchedulerOptions={"queue": "x"})
        driver = pod(name, cpu=1, memory="1408Mi", labels=labels | spark_labels("driver", name))
        driver["metadata"] |= owned_by(application)
        return application, driver

    result = plan(node("a"), limited, map(job, "ghi"))
    assert (list(result.placed), result.waiting) == (["g"], {"h": "QueueLimit", "i": "QueueLimit"})


def test_minimum_resources_count_against_the_quota():
    quotas = queue("x", deserved=gpus(4)), queue("y", deserved=gpus(4))
    assert list(plan(A8, quotas, SPARK, pods("p", 2, gpu=1, queue="x")).placed) == ["p-0"]


def test_a_started_group_is_counted_once_in_admission():
    started = group("started", 1, queue="x", minResources=gpus(3)), pod("driver", group="started", on="a")
    assert phase(LIMIT, started, group("g", 1, queue="x", minResources=gpus(1))) == "Inqueue"
    assert phase(LIMIT, started, group("g", 1, queue="x", minResources=gpus(2))) == "Pending"


def test_preempting_a_group_frees_its_minimum_resources():
    low = (
        pod_group("g", 1, queue="x", minResources=gpus(3)),
        pod("driver", group="g", on="a", preemptible=True),
    )
    result = plan(CLASSES, LIMIT, low, pod("p", gpu=4, queue="x", priority=9))
    assert (result.evicted, list(result.placed)) == ({"driver": "Preempted"}, ["p"])


def lent(owner=None, guest=None, **options):
    return [
        A8,
        queue("org", capability=gpus(8)),
        queue("owner", parent="org", **(owner or {})),
        queue("guest", parent="org", **(guest or {})),
        pods("x", 8, **{"gpu": 1, "on": "a", "queue": "guest", "preemptible": True} | options),
    ]


COOLING = {"volcano.sh/cooldown-time": "1h"}
RECLAIMS = {
    "by quota": (lent({"deserved": gpus(6)}, {"weight": 99}), 6, "Inqueue"),
    "by share": (lent(), 4, "Inqueue"),
    "above its share": (lent(), 5, "Pending"),
    "within the guest's quota": (lent({"deserved": gpus(4)}, {"deserved": gpus(6)}), 4, "Pending"),
    "not reclaimable": (lent(guest={"reclaimable": False}), 4, "Pending"),
    "not preemptible": (lent(preemptible=False), 4, "Pending"),
    "protected": (lent(annotations=COOLING), 4, "Pending"),
}


@pytest.mark.parametrize("objects, needed, expected", RECLAIMS.values(), ids=RECLAIMS)
def test_an_empty_group_is_admitted_if_it_could_reclaim(objects, needed, expected):
    assert phase(objects, group("g", 1, queue="owner", minResources=gpus(needed))) == expected


@pytest.mark.parametrize("owner, warned", [({"deserved": gpus(6)}, True), ({"capability": gpus(2)}, False)])
def test_a_borrower_that_keeps_an_empty_group_pending_is_named(owner, warned):
    result = plan(lent(owner, preemptible=False), group("g", 1, queue="owner", minResources=gpus(4)))
    cause = (
        "queue owner cannot take back the nvidia.com/gpu lent to queue guest: "
        "the running pods are not preemptible"
    )
    assert (cause in [each["message"] for each in result.document["warnings"]]) == warned


@pytest.mark.parametrize(("cpu_limit", "warned"), [(2, True), (1, False)])
def test_a_borrower_is_not_blamed_for_a_pod_that_its_own_queues_limit_stops(cpu_limit, warned):
    owner = {"deserved": gpus(6), "capability": {"cpu": cpu_limit}}
    result = plan(lent(owner, preemptible=False), pod("p", gpu=4, cpu=2, queue="owner"))
    assert ("cannot take back" in result.warnings) == warned


def test_an_empty_group_that_never_fits_beside_guarantees_is_not_admitted_to_a_busy_cluster():
    cluster = A8, queue("x"), queue("y", guarantee={"resource": gpus(4)}), pod("p", gpu=4, on="a", queue="x")
    assert phase(cluster, group("g", 1, queue="x", minResources=gpus(6))) == "Pending"


HALVES = A8, guaranteed("x", 4), guaranteed("y", 4), pod("foreign", gpu=1, on="a", schedulerName="other")
ONLY_OURS = {"scheduler_names": ["default-scheduler"]}


def test_an_empty_group_within_its_guarantee_is_admitted_though_pods_in_no_queue_take_room():
    assert plan(HALVES, pod("p", gpu=4, queue="x"), **ONLY_OURS).placed == {"p": "a"}
    assert phase(HALVES, group("g", 1, queue="x", minResources=gpus(4)), **ONLY_OURS) == "Inqueue"


def test_a_job_within_its_guarantee_gets_a_hold_though_pods_in_no_queue_take_room():
    running = pod("o", gpu=4, on="a", queue="y", runtime="1h")
    result = plan(HALVES, running, pod("p", gpu=4, queue="x", age=10), **ONLY_OURS)
    assert [hold.owner for hold in result.planner.engine.report().holds] == ["default/p"]


def test_an_empty_group_is_not_admitted_to_reclaim_when_that_is_off():
    empty = group("g", 1, queue="owner", minResources=gpus(4))
    assert phase(lent(), empty, settings={"reclaim": False}) == "Pending"


def test_an_empty_group_is_admitted_when_a_protection_ends():
    play = Play(lent(annotations=COOLING), group("g", 1, queue="owner", minResources=gpus(4)))
    play.step()
    for seconds, expected in ((1799, "Pending"), (2, "Inqueue")):
        play.wait(seconds)
        assert play.engine.report().groups[0].phase == expected


def test_admitted_groups_count_against_the_quota():
    quotas = queue("x", deserved=gpus(4)), queue("y", deserved=gpus(4))
    assert phase(A8, quotas, [group(name, 1, queue="x", minResources=gpus(3)) for name in "fg"]) == "Pending"


@pytest.mark.parametrize("holder", [{"queue": "x"}, {"schedulerName": "another"}])
@pytest.mark.parametrize("left", [7, 0])
def test_a_failed_card_is_not_taken_from_the_room_on_other_nodes(holder, left):
    nodes = node("a", gpu=left), node("b", gpu=8), node("c", gpu=8)
    running, waiting = pod("r", gpu=8, on="a", **holder), pods("p", 9, gpu=1, queue="x")
    result = plan(
        nodes, queue("x"), guaranteed("y", 8), running, waiting, scheduler_names=["default-scheduler"]
    )
    assert (len(result.placed), list(result.waiting.values())) == (8, ["QueueLimit"])


def test_the_pool_follows_a_card_that_fails_and_the_pod_that_then_ends():
    sharers = [model.pod(f"s{i}", "1", on="a", cards=(str(i),)) for i in range(2)]
    cluster = model.GpuCluster(model.node("a", 2), model.node("b", 2), sharers)
    pool = cluster.engine.cluster.queues.pool
    for event, size in [
        (model.node("a", 1), 4),
        (Gone(Task, "ml/s0"), 3),
        (sharers[0], 4),
        (model.node("a", 3), 5),
    ]:
        cluster.send(event)
        assert pool[GPU] == size * NANO


def ray_host(name, workers):
    return pod(name, gpu=4, group="g", labels={"ray.io/group": workers, "replicaIndex": name[0]})


RAY_HEAD = group("g", 1, queue="x"), pod("head", cpu=1, on="a", group="g")


def test_the_hosts_of_a_ray_replica_are_told_what_the_replica_needs():
    hosts = ray_host("x0", "large"), ray_host("x1", "large"), ray_host("y0", "small")
    waiting = plan(A8, queue("x", capability=gpus(2)), RAY_HEAD, hosts).by_name("pending")
    assert {name: each["message"].split()[2] for name, each in waiting.items()} == {
        "x0": "8",
        "x1": "8",
        "y0": "4",
    }


def test_the_first_host_of_a_ray_replica_waits_for_the_others_to_exist():
    ray = obj(
        "ray.io/v1", "RayCluster", "r", spec={"workerGroupSpecs": [{"groupName": "w", "numOfHosts": 2}]}
    )
    hosts = [ray_host(name, "w") for name in ("x0", "x1")]
    for each in hosts:
        each["metadata"] |= owned_by(ray)
    assert plan(A8, queue("x"), RAY_HEAD, ray, hosts[0]).waiting == {"x0": "GangIncomplete"}
    assert plan(A8, queue("x"), RAY_HEAD, ray, hosts).placed.keys() == {"x0", "x1"}
