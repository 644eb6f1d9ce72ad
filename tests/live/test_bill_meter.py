"""What each kind of pod is billed, from its manifests and with no API server."""

import copy

import pytest

from moorage.engine.engine import Engine
from moorage.live.bill.counting import LAG, count, new_bill
from moorage.live.bill.meter import Meter
from moorage.live.bill.reader import summed
from moorage.model.settings import Settings
from moorage.objects.scalars import parse_time
from moorage.resources import NANO
from tests.support import claims
from tests.support.catalogs import Model
from tests.support.manifests import NOW, flat, minutes, node, pod

H100 = {"nvidia.com/gpu.product": "H100"}
NODE = node("n", gpu=8, labels=H100 | {"nvidia.com/gpu.memory": "80000"})
DRA_NODE = [claims.CLASSES, claims.host("n", 4, labels=H100)]


class Cluster:
    def __init__(self, *manifests, **options):
        self.model, self.engine = Model(names=frozenset({"default-scheduler"})), Engine(Settings())
        self.meter, self.now = Meter(self.engine, **options), parse_time(NOW)
        self.put(*manifests)

    def put(self, *manifests, removed=()):
        for each in flat(manifests):
            each["metadata"].setdefault("uid", each["metadata"]["name"])
        events = [event for each in flat(manifests) for event in self.model.put(each)]
        events += [event for each in removed for event in self.model.remove(each)]
        self.engine.step(events, self.now, 0)
        self.meter.note_informed(self.now)
        self.meter.observe(events, self.now)

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.meter.note_informed(self.now)

    def billed(self, by="model"):
        """GPU-seconds used and lost, with running pods counted up to now."""
        now = int(self.now) + LAG
        rows = summed([count(new_bill(now), self.meter.lives(), now, "")[0].amounts], [by])
        return {row.names[0]: (row.used / NANO, {k: v / NANO for k, v in row.lost.items()}) for row in rows}


def finished(manifest, at, phase="Succeeded"):
    state = {"terminated": {"finishedAt": minutes(at)}}
    manifest = copy.deepcopy(manifest)
    manifest["status"] |= {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}
    return manifest


def marked(manifest, *conditions):
    manifest = copy.deepcopy(manifest)
    for kind, reason, at in conditions:
        condition = {"type": kind, "status": "True", "reason": reason, "lastTransitionTime": minutes(at)}
        manifest["status"]["conditions"].append(condition)
    return manifest


@pytest.mark.parametrize("has_finished", [False, True])
@pytest.mark.parametrize(
    "options, gpus",
    [
        ({"gpu": 8}, 8),
        ({"fraction": "0.1"}, 0.1),
        ({"annotations": {"gpu-memory": "20000"}}, 0.25),
        ({"other": {"amd.com/gpu": 2}}, 2),
        ({"other": {"nvidia.com/mig-7g.80gb": 1}}, 1),
        ({"cpu": 1}, 0),
        ({"gpu": 1, "queue": "team", "schedulerName": "another"}, 0),
    ],
)
def test_a_pod_is_billed_for_its_part_of_the_cards(options, gpus, has_finished):
    manifest = pod("p", on="n", ran=10, **options)
    cluster = Cluster(NODE, finished(manifest, 0) if has_finished else manifest)
    assert cluster.billed() == ({"H100": (600 * gpus, {})} if gpus else {})


def test_a_partition_is_billed_as_its_fraction():
    cluster = Cluster(claims.CLASSES, claims.mig_host("n"), claims.running("p", "n", "gpu-0-mig-1g-0", ran=1))
    assert cluster.billed() == {"": (15, {})}


def test_a_finished_pod_whose_claim_is_gone_is_billed_by_its_template():
    manifest = finished(pod("p", on="n", ran=2, **claims.using("two")), -1)
    manifest["status"]["resourceClaimStatuses"] = [{"name": "two", "resourceClaimName": "p-two"}]
    cluster = Cluster(DRA_NODE, claims.claim_template("two", claims.ask(count=2)), manifest)
    assert cluster.billed() == {"H100": (120, {})}


def test_a_shared_claim_is_billed_once_while_its_pods_come_and_go():
    users = [pod(name, on="n", ran=1, queue=name, **claims.using(claims=["c"])) for name in "ab"]
    cluster = Cluster(DRA_NODE, claims.allocated("c", "n", ["gpu-0"], "ab"), users)
    ((payer, _),) = cluster.billed("queue").items()
    cluster.put(removed=[users["ab".index(payer)]])
    cluster.wait(30)
    assert cluster.billed() == {"H100": (90, {})} and cluster.billed("queue")[payer] == (60, {})


def test_a_pod_keeps_its_model_and_share_when_its_node_goes():
    cluster = Cluster(NODE, manifest := pod("p", on="n", ran=1, annotations={"gpu-memory": "20000"}))
    cluster.put(marked(manifest, ("Ready", "", 0)), removed=[NODE])
    cluster.wait(60)
    assert cluster.billed() == {"H100": (30, {})}


def test_a_label_that_comes_after_the_pod_names_its_model():
    cluster = Cluster(node("n", gpu=8), pod("p", on="n", ran=1, gpu=1))
    cluster.put(NODE)
    cluster.meter.refresh(cluster.now)
    assert cluster.billed() == {"H100": (60, {})}


def test_a_scheduler_with_a_node_selector_bills_only_its_nodes():
    running = [pod(name, on=name, ran=1, gpu=1) for name in "nm"]
    cluster = Cluster(NODE, node("m", gpu=1), running, node_labels=list(H100.items()))
    assert cluster.billed() == {"H100": (60, {})}


def test_a_pod_that_is_made_again_under_its_name_is_another_life():
    cluster = Cluster(NODE, pod("p", on="n", ran=1, gpu=1))
    again = pod("p", on="n", ran=0, gpu=2)
    again["metadata"]["uid"] = "second"
    cluster.put(again)
    cluster.wait(1)
    assert cluster.billed() == {"H100": (62, {})}


def test_a_pod_that_went_during_a_pause_is_billed_only_while_it_was_known_to_run():
    cluster = Cluster(NODE, manifest := pod("p", on="n", ran=1, gpu=1))
    cluster.now += 3600
    cluster.put(removed=[manifest])
    assert cluster.billed() == {"H100": (60, {})} and cluster.meter.is_catching_up(cluster.now)


EVICTED = ("DisruptionTarget", "EvictionByEvictionAPI", 0)


@pytest.mark.parametrize(
    "conditions, reason",
    [
        ([EVICTED, ("moorage.dev/EvictionRequested", "Reclaimed", 0)], "Reclaimed"),
        ([EVICTED, ("moorage.dev/EvictionRequested", "Reclaimed", -9)], "EvictionByEvictionAPI"),
        ([("DisruptionTarget", "DeletionByTaintManager", 0)], "DeletionByTaintManager"),
        ([("moorage.dev/EvictionRequested", "Reclaimed", 0)], None),
    ],
)
def test_time_is_lost_only_to_an_eviction_that_was_carried_out(conditions, reason):
    cluster = Cluster(NODE, manifest := pod("p", on="n", ran=10, gpu=1))
    cluster.put(marked(manifest, *conditions), removed=[manifest])
    assert cluster.billed() == {"H100": (600, {reason: 600} if reason else {})}


def test_draining_a_pod_that_had_finished_loses_nothing():
    done = finished(pod("p", on="n", ran=10, gpu=1, terminating=True), -5)
    assert Cluster(NODE, marked(done, EVICTED)).billed() == {"H100": (300, {})}
