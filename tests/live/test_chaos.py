"""The short form of `make chaos`, and checks that its audit detects each kind of fault."""

import pytest

from bench.lifetimes import lifetimes
from bench.support.chaos.arena import Arena
from bench.support.chaos.audit import DEVICES, HOLDERS, Audit, Fault, Snapshot, findings
from bench.support.chaos.storm import audit_figures, storm
from tests.support.cluster import node, pod
from tests.support.live import gang, gang_pod
from tests.support.sharing import sharer


def test_the_audit_finds_nothing_after_a_short_storm(plane):
    with Arena.on(plane, seed=2) as arena:
        figures = [*storm(arena, kills=1, restarts=1, replicas=2, lease=4), *audit_figures(arena)]
    assert [str(figure) for figure in figures if figure.missed] == []
    assert arena.tenants.completed.total() > 0 and arena.writes[True] > 0


def test_a_wave_of_the_memory_run_binds_and_evicts(plane):
    memory, evicted, _ = lifetimes(plane, waves=1)
    assert memory.value > 0 and evicted.value > 0


def test_a_finding_lasts_from_the_end_of_an_outage():
    audit, stranded = Audit(45, counts_from=40), Snapshot([node("n")], [pod("a", 1) | {"status": {}}], [], [])
    for now, lasting in ((0, 0), (85, 0), (86, 1)):
        audit.record(stranded, now)
        assert len(audit.lasting) == lasting


def allocated(name, device, user):
    allocation = {"devices": {"results": [{"pool": "n", "device": device}]}}
    return {"metadata": {"name": name}, "status": {"allocation": allocation, "reservedFor": [{"uid": user}]}}


@pytest.mark.parametrize(
    "claims, expected",
    [
        ([allocated("x", "0", "a"), allocated("y", "1", "b")], []),
        ([allocated("x", "0", "a"), allocated("y", "0", "b")], [Fault.DEVICE]),
        ([allocated("x", "0", "a"), allocated("y", "1", "gone")], [Fault.ALLOCATION, Fault.UNALLOCATED]),
    ],
)
def test_the_audit_detects_each_fault_of_claims(claims, expected):
    pods = [pod(name, annotations={DEVICES: "1"}, nodeName="n") | {"status": {}} for name in "ab"]
    for each in pods:
        each["metadata"]["uid"] = each["metadata"]["name"]
    assert [finding.fault for finding in findings(Snapshot([node("n", 0)], pods, [], [], claims))] == expected


def on_card(name, fraction):
    return sharer(name, fraction, labels={"runai-gpu-group": "c"}, nodeName="n")


HOLDER = pod("holder", 1, labels={"runai-gpu-group": "c"}, namespace=HOLDERS, nodeName="n")


@pytest.mark.parametrize(
    "pods, expected",
    [
        ([pod("a", 1, nodeName="n"), HOLDER, on_card("b", "0.5"), sharer("waits", "0.6")], []),
        ([pod("a", 2, nodeName="n"), pod("b", 1, nodeName="n")], [Fault.NODE]),
        ([HOLDER, on_card("a", "0.5"), on_card("b", "0.51")], [Fault.CARD]),
        ([HOLDER], [Fault.HOLDER]),
        ([on_card("a", "0.5")], [Fault.UNHELD]),
        ([gang_pod("g", "g-0", 2, nodeName="n"), gang_pod("g", "g-1", 2)], [Fault.GANG]),
        ([gang_pod("g", "g-0"), gang_pod("g", "g-1")], [Fault.STRANDED]),
        ([pod("a", 1, nodeName="n"), HOLDER, on_card("b", "0.5"), sharer("fits")], [Fault.STRANDED]),
    ],
)
def test_the_audit_detects_each_fault(pods, expected):
    snapshot = Snapshot([node("n", 2)], [each | {"status": {}} for each in pods], gang("g", 2)[:1], [])
    assert [finding.fault for finding in findings(snapshot)] == expected
