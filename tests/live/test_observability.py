import asyncio
import json
import re
import time
from pathlib import Path
from types import SimpleNamespace

from moorage.live.probes import Probes
from tests.support.cluster import GPU, bound, node, pod
from tests.support.live import VOLCANO, manifest
from tests.support.replicas import samples
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
METRIC = re.compile(r"\b(?:volcano|moorage|process)_[a-z0-9_]+")


def test_a_command_line_for_volcano_works_and_its_metrics_are_served(api, start_scheduler):
    high = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "high"},
        "value": 9,
    }
    victim = pod("victim", 4, annotations={"volcano.sh/preemptable": "true"}, nodeName="b")
    nodes = [node(name, gpus, labels={"pool": name}) for name, gpus in (("a", 3), ("b", 4), ("c", 8))]
    api.create_all(
        [high, *nodes, victim, manifest(VOLCANO, "Queue", "team", weight=2, capability={GPU: "64"})]
    )
    scheduler = start_scheduler(
        *("--logtostderr", "--enable-metrics=true", "--leader-elect=false", "-v=3", "2>&1"),
        *("--node-selector=pool:a", "--node-selector=pool:b", "--default-queue=team", "--kube-api-qps=500"),
        f"--scheduler-conf={ROOT / 'examples/settings/defaults.yaml'}",
    )
    odd = pod("odd", resources={"example.com/made-up": "1"})
    api.create_all([pod("small", 1), pod("urgent", 4, priorityClassName="high"), odd])
    eventually(lambda: samples(scheduler)["moorage_evictions_total", "Preempted"] == 1)
    api.delete("pods", "victim", grace=0)
    eventually(lambda: bound(api) == {"small": "a", "urgent": "b"})

    expected = {
        ("moorage_leader",): 1,
        ("moorage_gpus",): 7,
        ("moorage_gpus_free",): 2,
        ("moorage_gpus_fragmented",): 2,
        ("moorage_pending_pods", "InsufficientResources"): 1,
        ("volcano_unschedule_job_count",): 1,
        ("volcano_schedule_attempts_total", "scheduled"): 2,
        ("volcano_task_scheduling_latency_milliseconds_count", "Bound"): 2,
        ("volcano_total_preemption_attempts",): 1,
        ("volcano_queue_allocated_scalar_resources", "team", GPU): 5000,
        ("volcano_queue_capacity_scalar_resources", "team", GPU): 64000,
        ("volcano_queue_weight", "team"): 2,
        ("volcano_queue_share", "team"): 1,
    }

    def agrees():
        served = samples(scheduler)
        assert {key: served.get(key) for key in expected} == expected
        return served

    served = eventually(agrees)
    assert not [key for key in served if "example.com/made-up" in key]
    names = {key[0] for key in served} | set(re.findall(r"# TYPE (\S+)", scheduler.get("/metrics")[1]))
    dashboard = json.loads((ROOT / "charts/moorage/files/dashboard.json").read_text())
    queries = " ".join(target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
    assert set(METRIC.findall(queries)) - names == set()

    api.delete("pods", "odd", grace=0)
    eventually(lambda: samples(scheduler)["volcano_unschedule_job_count",] == 0)


def test_the_probes_fail_while_a_watch_is_stuck(proxy, start_scheduler):
    scheduler = start_scheduler("--stuck-after=1s", kubeconfig=proxy.kubeconfig)
    assert scheduler.get("/healthz") == (200, "ok\n")
    proxy.fault = lambda seen: 500 if seen.path.startswith("/api/v1/pods") else None
    proxy.cut_watches()
    eventually(lambda: "no news of pods" in scheduler.get("/healthz")[1])
    assert scheduler.get("/healthz")[0] == scheduler.get("/readyz")[0] == 503
    proxy.fault = lambda seen: None
    eventually(lambda: scheduler.ready() and scheduler.get("/healthz")[0] == 200)


def test_the_probes_fail_while_the_loop_leaves_events_unread():
    synced = asyncio.Event()
    synced.set()
    driver = SimpleNamespace(informers=SimpleNamespace(watchers={}, synced=synced), oldest_event_age=119)
    probes = Probes(driver, None, stuck_after=120)
    assert probes.unhealthy() == probes.unready() == []
    driver.oldest_event_age = 121
    assert probes.unhealthy() == probes.unready() == ["the scheduling loop has left news unread for 121 s"]


def test_the_probes_fail_if_a_replica_that_lost_the_lease_never_stands_by():
    synced = asyncio.Event()
    synced.set()
    driver = SimpleNamespace(informers=SimpleNamespace(watchers={}, synced=synced), oldest_event_age=0)
    watcher = SimpleNamespace(served=False, last_response_at=0)
    election = SimpleNamespace(watcher=watcher, lost_at=time.monotonic())
    probes = Probes(driver, election, stuck_after=120)
    assert probes.unhealthy() == []
    election.lost_at -= 121
    (failure,) = probes.unhealthy()
    assert "is still no standby" in failure
