"""A live cluster, where an export trails the pods. The node has two zones of eight CPUs."""

import json

import pytest

from moorage.engine.devices.numa.late_exports.history import History
from moorage.engine.devices.numa.late_exports.matching import EXPORT_LAG
from moorage.engine.devices.numa.ledger import CALM_AFTER, PATIENCE
from moorage.engine.engine import Engine
from moorage.engine.state.changes import Changes
from moorage.model.events import BindFailed
from moorage.model.format import format_time
from moorage.model.gpus import GPU
from moorage.model.nodes import Node
from moorage.model.numa import NodeZones, Zone
from moorage.model.reasons import Reason
from moorage.model.settings import Settings
from moorage.resources import Resources
from moorage.sandbox.kubelet.exporter import fingerprint
from tests.support.manifests import VOLCANO, group, node, obj, pod, template
from tests.support.numa import SINGLE, LiveEngine, container, cpus, zones

UNMATCHED = ["a-pod-that-only-the-exporter-sees"]


def export(*free, showing=None, **attributes):
    if showing is not None:
        attributes["nodeTopologyPodsFingerprint"] = fingerprint(f"default/{name}" for name in showing)
    return zones("a", SINGLE, *cpus(*free), size={"cpu": 8}, **attributes)


def pinned(name, cpu, **options):
    return pod(name, cpu=cpu, memory="1Gi", **options)


def running(name, cpu, zone=None, ran=0, on="a", **options):
    decision = {"volcano.sh/topology-decision": json.dumps({"numa": {str(zone): {"cpu": str(cpu)}}})}
    return pinned(name, cpu, on=on, ran=ran, annotations=None if zone is None else decision, **options)


def test_a_placement_is_charged_until_the_fingerprint_shows_it_and_then_only_once():
    cluster = LiveEngine(node("a"), export(8, 8, showing=[]), pinned("p", 5))
    assert cluster.placed() == {"p": [0]}
    assert cluster.put(running("p", 5, 0), pinned("q", 5)).placed() == {"q": [1]}
    assert cluster.put(running("q", 5, 1), export(3, 8, showing=["p"]), pinned("r", 4)).placed() == {}
    assert cluster.put(pinned("s", 3)).placed() == {"s": [0]}


@pytest.mark.parametrize("showing", [["old"], None, UNMATCHED], ids=["fingerprint", "none", "a wrong one"])
def test_a_restart_still_charges_what_the_export_does_not_show(showing):
    bound = running("new", 4, 1), running("old", 6, 0, ran=30)
    cluster = LiveEngine(node("a"), export(2, 8, showing=showing), bound, pinned("p", 5), pinned("q", 4))
    assert cluster.placed() == {"q": [1]}


@pytest.mark.parametrize(
    "showing", [["old", "new"], None, UNMATCHED], ids=["fingerprint", "none", "a wrong one"]
)
def test_a_restart_does_not_charge_again_what_the_export_shows(showing):
    bound = running("new", 4, 1), running("old", 6, 0, ran=30)
    assert LiveEngine(bound, node("a"), export(2, 4, showing=showing), pinned("p", 4)).placed() == {"p": [1]}


@pytest.mark.parametrize("showing", [["left"], None], ids=["fingerprint", "none"])
def test_a_restart_does_not_mistake_a_new_pod_for_one_as_large_that_left_another_zone(showing):
    cluster = LiveEngine(node("a"), export(4, 8, showing=showing), running("new", 4, 1), pinned("p", 8))
    assert cluster.placed() == {}


def test_a_fingerprint_of_exclusive_pods_leaves_the_others_out():
    method = {"nodeTopologyPodsFingerprintMethod": "with-exclusive-resources"}
    bound = running("x", 4, 0), pod("shared", on="a", ran=30)
    # One more CPU is in use than the pods explain, so only the fingerprint can tell that x is shown.
    cluster = LiveEngine(node("a"), export(3, 0, showing=["x"], **method), bound, pinned("p", 3))
    assert cluster.placed() == {"p": [0]}


def test_an_unmatched_pod_counts_as_exported_after_the_export_lag():
    cluster = LiveEngine(node("a"), export(3, 0), running("x", 2, 0), pinned("p", 3))
    assert cluster.placed() == {}
    assert cluster.engine.wake_at <= cluster.now + EXPORT_LAG
    cluster.now += EXPORT_LAG
    assert cluster.placed() == {"p": [0]}


def test_an_export_that_is_ahead_of_the_pods_is_matched_when_they_catch_up():
    cluster = LiveEngine(node("a"), export(4, 0, showing=["x", "y"]), running("x", 4, 0), pinned("p", 4))
    assert cluster.put(running("y", 8, 1)).placed() == {"p": [0]}


def test_pods_that_are_listed_after_an_export_with_no_fingerprint_are_not_charged_again():
    cluster = LiveEngine(node("a"), export(0, 6))
    cluster.step()
    assert cluster.put(running("x", 8), running("y", 2, 1), pinned("p", 6)).placed() == {"p": [1]}


def test_another_schedulers_pod_is_charged_where_the_kubelet_will_put_it():
    cluster = LiveEngine(node("a"), export(8, 8, showing=[]))
    cluster.step()
    assert cluster.put(running("theirs", 6), pinned("p", 6), pinned("q", 6)).placed() == {"p": [1]}


def test_a_zone_annotation_that_exceeds_the_zones_free_amount_is_ignored():
    bound = running("old", 6, 0, ran=30), running("new", 4, 0)
    cluster = LiveEngine(node("a"), export(2, 8, showing=["old"]), bound, pinned("p", 2), pinned("q", 5))
    assert cluster.placed() == {"p": [0]}


def test_an_export_that_comes_after_the_start_is_used():
    cluster = LiveEngine(node("a"), pinned("p", 6))
    assert cluster.placed() == {"p": []}
    assert cluster.put(export(8, 8, showing=[]), pinned("q", 10), pinned("r", 6)).placed() == {"r": [1]}


def test_a_pod_that_is_gone_frees_its_zones_before_the_next_export():
    bound = running("x", 8, 0), running("y", 8, 1)
    cluster = LiveEngine(node("a"), export(0, 0, showing=["x", "y"]), bound, pinned("p", 8))
    assert cluster.placed() == {}
    assert cluster.delete("y").placed() == {"p": [1]}


def test_a_pod_that_may_have_taken_a_departed_pods_zone_is_charged_to_both_zones():
    cluster = LiveEngine(node("a"), export(0, 4, showing=["x", "y"]), running("x", 8, 0), running("y", 4, 1))
    assert cluster.put(pinned("p", 4)).placed() == {"p": [1]}
    assert cluster.delete("x").put(running("p", 4, 1), pinned("q", 8)).placed() == {}
    assert cluster.put(export(8, 0, showing=["y", "p"])).placed() == {"q": [0]}


def test_a_pod_that_came_and_went_between_exports_leaves_no_doubt_about_where_it_was():
    cluster = LiveEngine(node("a"), export(6, 8, showing=["x"]), running("x", 2, 0))
    cluster.put(running("brief", 4, 1)).step()
    cluster.delete("brief").step()
    cluster.now += 2 * EXPORT_LAG  # no export follows, since nothing in it has changed
    assert cluster.put(pinned("p", 8), pinned("q", 6)).placed() == {"p": [1], "q": [0]}


def test_a_failed_bind_gives_its_zones_back():
    cluster = LiveEngine(node("a"), export(8, 0, showing=[]), pinned("p", 8))
    assert cluster.placed() == {"p": [0]}
    cluster.send(BindFailed("default/p", "p")).delete("p")
    assert cluster.put(pinned("q", 8)).placed() == {"q": [0]}


def test_pods_with_zones_are_bound_in_order():
    placements = LiveEngine(node("a"), export(8, 8, showing=[]), pinned("p", 2), pod("shared")).step()
    assert {placement.task.name: placement.ordered for placement in placements} == {
        "p": True,
        "shared": False,
    }


def test_an_export_with_equal_amounts_wakes_nothing():
    def exported(cpu, mark):
        return NodeZones("a", (Zone(0, *[Resources(cpu=8)] * 2, Resources(cpu=cpu)),), fingerprint=mark)

    engine, changed = Engine(Settings()), []
    engine.step([Node("a", Resources(cpu=8))], 0.0)
    for cpu, mark in (("4", "x"), ("4000m", "x"), ("4", "y"), ("5", "y")):
        engine.cluster.numa.put(NodeZones, "a", exported(cpu, mark), changes := Changes())
        changed.append(bool(changes))
    assert changed == [True, False, False, True]


def zone_sensitive(name, **options):
    """Build a pod whose init container takes any free CPU in zone 0, forcing the main container there too."""
    return pinned(name, 4, initContainers=[container("prepare", 1)], **options)


def just_left_by_a_pod(*staying, free):
    shown = [each["metadata"]["name"] for each in staying]
    cluster = LiveEngine(node("a"), export(*free, showing=shown), staying, running("gone", 1, 1))
    cluster.step()
    return cluster.delete("gone")


FULL_ZONE = running("small", 2, 0, ran=30), running("large", 6, 0, ran=30)


def test_on_a_calm_node_the_other_pods_are_assumed_to_stay():
    cluster = LiveEngine(node("a"), export(0, 8, showing=["small", "large"]), FULL_ZONE, zone_sensitive("p"))
    assert cluster.placed() == {"p": [1]}


def test_a_pod_at_risk_of_refusal_keeps_its_room_until_the_node_is_calm():
    cluster = just_left_by_a_pod(*FULL_ZONE, free=(0, 8))
    assert cluster.put(zone_sensitive("p", priority=1), pinned("q", 6)).placed() == {}
    pending_status = next(
        pending.pending_status for pending in cluster.engine.report().pending if pending.task.name == "p"
    )
    assert pending_status.reason is Reason.NUMA_MISALIGNED
    assert "its room on node a is kept for it until the node is calm" in pending_status.message
    assert cluster.engine.wake_at <= cluster.now + CALM_AFTER
    cluster.now += CALM_AFTER
    assert cluster.placed() == {"p": [1]}


def test_a_node_with_a_newly_bound_pod_is_not_calm_even_after_a_restart():
    bound = running("small", 2, 0), running("large", 6, 0, ran=30)
    cluster = LiveEngine(node("a"), export(0, 8, showing=["small", "large"]), bound, zone_sensitive("p"))
    assert cluster.placed() == {}
    cluster.now += CALM_AFTER
    assert cluster.placed() == {"p": [1]}


def test_a_pod_at_risk_of_refusal_evicts_no_pod():
    victims = [running(name, 4, 0, priority=-1) for name in ("x", "y")]
    cluster = just_left_by_a_pod(*victims, free=(0, 8)).put(zone_sensitive("p", priority=1))
    assert (cluster.placed(), cluster.engine.terminating()) == ({}, [])


def test_a_pod_at_risk_of_refusal_takes_another_node_if_there_is_one():
    cluster = just_left_by_a_pod(*FULL_ZONE, free=(0, 8))
    cluster.put(node("b"), zones("b", SINGLE, *cpus(8, 8)), zone_sensitive("p"))
    assert [placement.node for placement in cluster.step()] == ["b"]


def test_a_pod_of_one_container_is_not_held_up_by_departures():
    assert just_left_by_a_pod(*FULL_ZONE, free=(0, 8)).put(pinned("p", 8)).placed() == {"p": [1]}


def test_a_pod_waits_until_one_that_might_take_its_zone_has_started():
    # Were `small` to go, `first` would take zone 0 and its CPUs, and `second` fits only there.
    free = {"cpu": 6, GPU: 0}, {"cpu": 4, GPU: 1}
    exported = zones("a", SINGLE, *free, size={"cpu": 8, GPU: 1})
    bound = running("small", 2, 0, gpu=1, ran=600), running("x", 4, 1, ran=600)
    cluster = LiveEngine(node("a", gpu=2), exported, bound)
    cluster.put(running("gone", 1, 1)).step()
    cluster.delete("gone").put(pinned("first", 4, gpu=1), pinned("second", 6))
    assert cluster.placed() == {"first": [1]}
    assert cluster.put(running("first", 4, 1, gpu=1)).placed() == {"second": [0]}


def test_a_pod_does_not_count_on_another_that_may_be_deleted_before_it_is_admitted():
    cluster = just_left_by_a_pod(running("large", 6, 0), free=(2, 8))
    assert cluster.put(pinned("first", 2), zone_sensitive("second")).placed() == {"first": [0]}


def test_a_departure_between_placement_and_bind_is_reported_as_a_refusal_risk():
    cluster = LiveEngine(node("a"), export(0, 8, showing=["small", "large"]), FULL_ZONE, zone_sensitive("p"))
    assert cluster.placed() == {"p": [1]}
    assert not cluster.engine.risks_refusal("default/p")
    cluster.delete("small").step()
    assert cluster.engine.risks_refusal("default/p")


def test_a_pod_takes_the_risk_on_a_node_that_is_never_calm():
    cluster = just_left_by_a_pod(*FULL_ZONE, free=(0, 8)).put(zone_sensitive("p"))
    since, placed = cluster.now, cluster.placed()
    while not placed and cluster.now < since + 2 * PATIENCE:
        cluster.now += CALM_AFTER / 2
        brief = f"brief-{cluster.now:.0f}"
        placed = cluster.put(running(brief, 1, 1)).delete(brief).placed()
    assert (placed, cluster.now) == ({"p": [1]}, since + PATIENCE)
    assert not cluster.engine.risks_refusal("default/p")


def test_a_calm_node_is_found_without_checking_every_busy_node(monkeypatch):
    names = [f"n{index}" for index in range(20)]
    exports = [zones(name, SINGLE, *cpus(0, 7), size={"cpu": 8}) for name in (*names, "z")]
    cluster = LiveEngine(map(node, (*names, "z")), exports)
    for name in names:
        cluster.put(running(f"stays-{name}", 8, 0, on=name), running(name, 1, 1, on=name))
    cluster.step()
    judged, is_admission_certain = [], History.is_admission_certain
    monkeypatch.setattr(
        History,
        "is_admission_certain",
        lambda self, allocation: judged.append(allocation) or is_admission_certain(self, allocation),
    )
    assert [placement.node for placement in cluster.delete(*names).put(zone_sensitive("p")).step()] == ["z"]
    assert 0 < len(judged) < 10


def test_a_claimant_keeps_its_reserved_room_while_it_waits_for_calm():
    tasks = [{"name": "t", "replicas": 2, "template": template(cpu=4, memory="1Gi")}]
    owners = [{"labelSelector": {"matchLabels": {"team": "x"}}}]
    cluster = just_left_by_a_pod(*FULL_ZONE, free=(0, 8))
    cluster.put(obj(VOLCANO, "Reservation", "r", spec={"tasks": tasks, "owners": owners})).step()
    claim = {"scheduling.volcano.sh/target-reservation": "r"}
    claimant = group("g", 1, labels={"team": "x"}, annotations=claim), zone_sensitive("p", group="g")
    assert cluster.put(claimant, pinned("q", 4)).placed() == {}
    cluster.now += CALM_AFTER
    assert cluster.placed() == {"p": [1]}
    assert cluster.put(running("p", 4, 1, group="g"), pinned("p2", 4, group="g")).placed() == {"p2": [1]}


def test_room_that_was_kept_until_calm_is_offered_once_its_pod_starts_elsewhere():
    cluster = just_left_by_a_pod(*FULL_ZONE, free=(0, 8))
    only_here = pinned("q", 6, nodeSelector={"kubernetes.io/hostname": "a"})
    cluster.put(node("b", cpu=5), pinned("busy", 5, on="b"))
    assert cluster.put(zone_sensitive("p", priority=1), only_here).placed() == {}
    assert cluster.delete("busy").placed() == {"p": [], "q": [1]}


@pytest.mark.parametrize(("free", "showing"), [(8, ["x"]), (6, ["x"]), (6, None)])
def test_an_export_that_was_made_during_an_admission_hides_none_of_the_pod(free, showing):
    two = {"containers": [container("first", 2), container("second", 4)]}
    cluster = LiveEngine(node("a"), export(8, showing=[]), pod("x", **two))
    assert cluster.placed() == {"x": [0]}
    cluster.put(running("x", 6, 0, **two), export(free, showing=showing)).step()
    assert cluster.put(pinned("p", 3)).placed() == {}
    assert cluster.put(export(2, showing=showing), pinned("q", 2)).placed() == {"q": [0]}


@pytest.mark.parametrize("showing", [["x"], None], ids=["fingerprint", "none"])
@pytest.mark.parametrize("free", [7, 2], ids=["left out", "counted"])
def test_cpus_that_a_finished_init_container_holds_stay_taken_until_its_pod_ends(free, showing):
    record = {"volcano.sh/topology-decision": json.dumps({"numa": {"0": {"cpu": "6"}}})}
    x = pinned("x", 1, on="a", ran=30, annotations=record, initContainers=[container("prepare", 6)])
    cluster = LiveEngine(node("a"), export(free, showing=showing), x, pinned("p", 6), pinned("q", 2))
    assert cluster.placed() == {"q": [0]}
    cluster.put(running("q", 2, 0)).step()
    assert cluster.delete("x").placed() == {"p": [0]}


def test_what_an_init_container_holds_is_traced_to_its_zone_where_its_pod_has_no_record():
    theirs = pinned("x", 1, on="a", ran=30, initContainers=[container("prepare", 6)])
    cluster = LiveEngine(node("a"), export(7, 8, showing=["x"]), theirs, pinned("p", 8), pinned("q", 3))
    assert cluster.placed() == {"p": [1]}


def test_an_init_containers_memory_is_free_once_its_pod_runs():
    def exported(gibibytes, showing):
        marked = {"nodeTopologyPodsFingerprint": fingerprint(f"default/{name}" for name in showing)}
        free = {"cpu": 8, "memory": f"{gibibytes}Gi"}
        return zones("a", SINGLE, free, size={"cpu": 8, "memory": "32Gi"}, **marked)

    x = {"cpu": "500m", "memory": "1Gi", "initContainers": [container("prepare", "500m", "20Gi")]}
    cluster = LiveEngine(node("a"), exported(32, []), pod("x", **x))
    assert cluster.placed() == {"x": [0]}
    initializing = pod("x", on="a", **x) | {"status": {"phase": "Pending"}}
    cluster.put(initializing, exported(31, ["x"]), pod("p", cpu="500m", memory="30Gi"))
    assert cluster.placed() == {}
    assert cluster.put(pod("x", on="a", **x)).placed() == {"p": [0]}


def test_any_devices_of_its_zones_may_go_to_a_wide_pod_until_an_export_says_which():
    def exported(*gpus, showing):
        marked = {"nodeTopologyPodsFingerprint": fingerprint(f"default/{name}" for name in showing)}
        return zones("a", "restricted", *({GPU: free} for free in gpus), size={GPU: 4}, **marked)

    cluster = LiveEngine(node("a", gpu=8), exported(4, 4, showing=[]), pod("wide", gpu=5))
    assert cluster.placed() == {"wide": [0, 1]}
    assert cluster.put(pod("p", gpu=3)).placed() == {}
    assert cluster.put(pod("wide", gpu=5, on="a"), exported(3, 0, showing=["wide"])).placed() == {"p": [0]}


def refused(manifest):
    return manifest | {"status": {"phase": "Failed", "reason": "TopologyAffinityError"}}


@pytest.mark.parametrize("reopened_by", ["time", "new amounts"])
def test_the_first_refusal_stops_further_binds_to_the_node(reopened_by):
    cluster = LiveEngine(node("a"), export(8, 8, showing=[]), pinned("p", 6), pinned("unsent", 1))
    assert cluster.placed().keys() == {"p", "unsent"}
    assert cluster.put(refused(running("p", 6, 0)), pinned("q", 6), pod("shared")).placed() == {"shared": []}
    assert cluster.engine.risks_refusal("default/unsent")
    assert cluster.delete("unsent").put(export(8, 8, showing=["shared"])).placed() == {}
    if reopened_by == "time":
        assert cluster.engine.wake_at <= cluster.now + EXPORT_LAG
        cluster.now += EXPORT_LAG
    else:
        cluster.put(export(2, 8))
    assert cluster.placed().keys() == {"q"}


def test_the_refusal_of_a_pod_that_was_placed_by_hand_stops_nothing():
    cluster = LiveEngine(node("a"), export(8, 8, showing=[]), running("theirs", 10, 0))
    cluster.step()
    assert cluster.put(refused(running("theirs", 10, 0)), pinned("p", 6)).placed() == {"p": [0]}


def test_a_pod_that_seemed_not_to_fit_does_not_hide_what_an_init_container_holds():
    x = pinned("x", 1, on="a", ran=30, initContainers=[container("prepare", 6)])
    cluster = LiveEngine(node("a"), export(5, showing=["x", "old"]), x, running("old", 2, 0, ran=30))
    cluster.step()
    cluster.put(running("theirs", 2)).step()
    cluster.delete("old").put(export(5, showing=["x", "theirs"]))
    assert cluster.put(pinned("p", 2)).placed() == {}


def test_a_pod_that_follows_a_torn_export_may_be_in_either_zone():
    # The export lacks the CPU of x. If that is in zone 1, y takes the last CPUs beside the only GPU.
    marked = {"nodeTopologyPodsFingerprint": fingerprint(["default/w", "default/x"])}
    exported = zones("a", SINGLE, {"cpu": 4, GPU: 1}, {"cpu": 8}, size={"cpu": 8, GPU: 1}, **marked)
    cluster = LiveEngine(node("a", gpu=1), exported, running("w", 4, 0, ran=30), running("x", 1, ran=30))
    cluster.step()
    cluster.put(running("y", 4)).step()
    assert cluster.put(pinned("p", 3, gpu=1)).placed() == {}


def test_containers_that_may_be_in_different_zones_are_not_traced_to_one():
    # Its init container holds the GPU of zone 1, and its main container the CPUs of zone 0.
    exported = zones("a", SINGLE, {"cpu": 6, GPU: 1}, {"cpu": 8, GPU: 1}, size={"cpu": 8, GPU: 1})
    theirs = pinned("x", 2, on="a", ran=600, initContainers=[container("prepare", "500m", gpu=1)])
    cluster = LiveEngine(node("a", gpu=2), exported, theirs, pinned("p", 8, gpu=1))
    assert cluster.placed() == {}


def test_a_pod_that_arrived_beside_an_init_container_may_have_lost_a_zone_to_its_memory():
    def exported(gibibytes, showing):
        marked = {"nodeTopologyPodsFingerprint": fingerprint(f"default/{name}" for name in showing)}
        free = {"cpu": 8, "memory": f"{gibibytes}Gi"}, {"cpu": 8, GPU: 1, "memory": "32Gi"}
        return zones("a", SINGLE, *free, size={"cpu": 8, GPU: 1, "memory": "32Gi"}, **marked)

    x = {"cpu": "500m", "memory": "1Gi", "initContainers": [container("prepare", "500m", "20Gi")]}
    cluster = LiveEngine(node("a", gpu=1), exported(32, []), pod("x", **x))
    assert cluster.placed() == {"x": [0]}
    cluster.put(pod("x", on="a", **x) | {"status": {"phase": "Pending"}}, exported(31, ["x"])).step()
    cluster.put(pod("y", on="a", cpu=8, memory="20Gi")).step()
    assert cluster.put(pod("x", on="a", **x), pinned("p", 8, gpu=1)).placed() == {}


def test_a_departure_after_an_export_does_not_make_it_add_up():
    # The export has `old` and half of `torn`. Those four CPUs are also all of `torn` without `old`.
    cluster = LiveEngine(node("a"), export(6), running("old", 2, 0, ran=600))
    cluster.step()
    cluster.put(running("torn", 4, 0), export(4)).step()
    assert cluster.delete("old").put(pinned("p", 4)).placed() == {}
    cluster.now += EXPORT_LAG
    assert cluster.placed() == {"p": [0]}


def test_a_pod_does_not_count_on_a_terminating_one_to_keep_its_init_container_out_of_a_zone():
    cluster = LiveEngine(node("a"), export(0, 8, showing=["small", "large"]), FULL_ZONE)
    cluster.step()
    leaving = running("small", 2, 0, ran=30)
    leaving["metadata"]["deletionTimestamp"] = format_time(cluster.now + 30)
    assert cluster.put(leaving, zone_sensitive("p")).placed() == {}


def test_a_pod_that_is_bound_first_takes_its_zone_before_one_that_was_placed_first():
    cluster = LiveEngine(node("a"), export(8, 6, showing=[]), pinned("p", 4))
    assert cluster.placed() == {"p": [0]}
    assert cluster.put(running("theirs", 6), pinned("q", 4), pinned("r", 2)).placed() == {"r": [0]}


def test_a_pod_does_not_free_a_recorded_zone_that_the_export_contradicts():
    # x is in zone 1, beside w.
    bound = running("x", 4, 0, ran=30), running("y", 1, 0, ran=30), running("w", 2, 1, ran=30)
    cluster = LiveEngine(node("a"), export(7, 2, showing=["x", "y", "w"]), bound)
    cluster.step()
    assert cluster.delete("x").put(pinned("p", 8), pinned("q", 7)).placed() == {"q": [0]}


def test_a_zone_that_only_an_init_container_had_memory_in_can_join_a_set_once_its_pod_runs():
    def exported(gpus, gibibytes, showing):
        marked = {"nodeTopologyPodsFingerprint": fingerprint(f"default/{name}" for name in showing)}
        free = {"memory": "32Gi"}, {GPU: gpus, "memory": f"{gibibytes}Gi"}, {"memory": "32Gi"}
        return zones("a", "restricted", *free, size={GPU: 1, "memory": "32Gi"}, **marked)

    x = {"gpu": 1, "cpu": "500m", "memory": "1Gi", "initContainers": [container("prepare", "500m", "20Gi")]}
    cluster = LiveEngine(node("a", gpu=1), exported(1, 32, []), pod("x", **x))
    assert cluster.placed() == {"x": [0, 1]}
    cluster.put(pod("x", on="a", **x), exported(0, 31, ["x"]), pod("p", cpu="500m", memory="36Gi"))
    assert cluster.placed() == {"p": [0, 2]}


def test_what_a_departed_pod_left_in_an_export_does_not_hide_an_init_containers_gpu_in_another_zone():
    # The export has the GPU of a pod that is gone from zone 0, and lacks the one that x holds in zone 1.
    exported = zones("a", SINGLE, {"cpu": 8, GPU: 0}, {"cpu": 6, GPU: 1}, size={"cpu": 8, GPU: 1})
    record = {"volcano.sh/topology-decision": json.dumps({"numa": {"1": {"cpu": "2", GPU: "1"}}})}
    x = pinned("x", 2, on="a", ran=600, annotations=record, initContainers=[container("prepare", 1, gpu=1)])
    assert LiveEngine(node("a", gpu=2), exported, x, pinned("p", 1, gpu=1)).placed() == {}
