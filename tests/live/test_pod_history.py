"""What `moorage record` makes of pods' changes, with no API server."""

import pytest
from msgspec.structs import replace

from moorage.live.pod_history import PodHistory
from moorage.model.events import Gone
from moorage.model.groups import Dialect, Group
from moorage.model.nodes import Node
from moorage.model.requirements import PodRequirements
from moorage.model.tasks import Phase, Task
from moorage.objects.autoscaling.pod_sets import PodSet
from moorage.objects.autoscaling.requests import stand_in_pods
from moorage.objects.catalog import Catalog
from moorage.objects.kinds import POD, kind_of
from moorage.resources import Resources
from moorage.simulate.trace import TracePod
from tests.support.claims import NVIDIA, device_class, host, running
from tests.support.manifests import flat

BEGAN = 1000.0
MIG = "nvidia.com/mig-1g.10gb"
ASKS = TracePod("", 1000, 1024, 1, models=("H100",)).requirements


def task(name, created, **fields):
    return Task(f"ns/{name}", name, "ns", ASKS, created, **{"node": "a", "scheduled": created, **fields})


def times(runs):
    return [(run.pod, run.submitted, run.start, run.end, run.outcome) for run in runs]


@pytest.fixture
def history():
    history = PodHistory(BEGAN)
    history.observe([Node("a", Resources({"cpu": 8, "memory": "8Gi", MIG: 14}))], BEGAN)
    return history


def test_nothing_from_before_the_recording_counts(history):
    done = task("done", 10, phase=Phase.SUCCEEDED, ended=900)
    assert history.observe([task("old", 10), done], BEGAN) == []
    history.informed_at = 1500
    assert times(runs := history.unfinished()) == [("ns/old", 1000, 1000, 1500, "running")]
    assert (runs[0].cpu_milli, runs[0].memory_mib, runs[0].models) == (1000, 1024, ("H100",))


def test_a_stand_in_is_not_recorded_as_a_job(history):
    (manifest,) = stand_in_pods(PodSet({"spec": {"containers": [{"name": "main"}]}}, 1), "stand-ins", "m/0")
    history.observe([*Catalog(live=True).put(POD, POD.convert(manifest)), task("a", 1100)], 1100)
    assert [run.pod for run in history.unfinished()] == ["ns/a"]


def test_a_pod_that_has_finished_is_written_once(history):
    done = task("a", 1100, phase=Phase.SUCCEEDED, ended=1200)
    assert times(history.observe([done], 1300)) == [("ns/a", 1100, 1100, 1200, "finished")]
    assert history.observe([replace(done, deleted=1400), Gone(Task, "ns/a")], 1400) == []


def test_a_pod_that_vanished_while_the_watch_was_cut_ends_where_the_cut_began(history):
    history.observe([task("a", 1100)], 1100)
    history.informed_at = 1200
    assert times(history.observe([Gone(Task, "ns/a")], 9000)) == [("ns/a", 1100, 1100, 1200, "finished")]


@pytest.mark.parametrize(
    "reason, outcome, successor",
    [("Reclaimed", "evicted", "ns/a"), ("EvictionByEvictionAPI", "finished", "ns/b")],
)
def test_only_a_schedulers_eviction_is_lost_work(history, reason, outcome, successor):
    first = task("a", 1100, controller="ns/Job/j")
    history.observe([first, replace(first, eviction=reason, deleted=1230)], 1200)
    history.observe(
        [task("other", 1201, controller="ns/Job/k"), task("b", 1201, controller="ns/Job/j")], 1201
    )
    assert times(history.observe([Gone(Task, "ns/a")], 1210)) == [("ns/a", 1100, 1100, 1210, outcome)]
    assert [run.pod for run in history.unfinished()] == ["ns/other", successor]


def test_a_group_counts_if_it_is_seen_late_or_deleted_early_and_a_rerun_is_a_new_gang(history):
    group = Group("ns/g", "ns", Dialect.VOLCANO, queue="research", min_member=2, priority=7)
    history.observe([task("a", 1100, group="ns/g")], 1100)
    history.observe([group], 1101)
    history.observe([Gone(Group, "ns/g")], 1200)
    [first] = history.observe([Gone(Task, "ns/a")], 1200)
    assert (first.queue, first.min_member, first.priority) == ("research", 2, 7)
    history.observe([group, task("b", 1300, group="ns/g")], 1300)
    assert [first.group, history.unfinished()[0].group] == ["ns/g@1100", "ns/g@1300"]


def test_mig_slices_are_sevenths_of_a_gpu(history):
    history.observe([replace(task("a", 1100), requirements=PodRequirements(Resources({MIG: 1})))], 1100)
    [run], [node] = history.unfinished(), history.nodes()
    assert (run.num_gpu, run.gpu_milli, node.gpus) == (1, 142, 2)


@pytest.mark.parametrize("order", [1, -1], ids=["pod first", "claim first"])
def test_gpus_that_come_through_claims_are_counted(order):
    catalog, history = Catalog(), PodHistory(BEGAN)
    for each in flat([device_class(NVIDIA), host("a", 4), running("p", "a", "gpu-0", "gpu-1")[::order]]):
        kind = kind_of(each["apiVersion"], each["kind"])
        history.observe(catalog.put(kind, kind.convert(each)), BEGAN)
    [run], [node] = history.unfinished(), history.nodes()
    assert (run.num_gpu, run.gpu_milli, node.gpus) == (2, 1000, 4)
