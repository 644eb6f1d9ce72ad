"""What the cluster page is given to draw, and where it may be written."""

import pytest

from moorage.cli.app import run_command
from moorage.views.html.document import cluster_document
from tests.support.claims import NVIDIA, ask, claim_template, device_class, host, using
from tests.support.manifests import VOLCANO, node, nodes, obj, planner, pod, queue, template, write

ZONE, RACK = "topology.kubernetes.io/zone", "topology.kubernetes.io/rack"


def document(*objects, live=False):
    return cluster_document(planner(*objects).preview(), live=live)


def pod_states(drawn):
    pods = (pod for rack in drawn["racks"] for node in rack["nodes"] for pod in node["pods"])
    return {pod[0].removeprefix("default/"): pod[2] for pod in pods}


def hypernode(name, tier, kind, member):
    members = [{"type": kind, "selector": {"exactMatch": {"name": member}}}]
    return obj("topology.volcano.sh/v1alpha1", "HyperNode", name, spec={"tier": tier, "members": members})


def levels(*labels):
    return obj("kai.scheduler/v1alpha1", "Topology", "t", spec={"levels": [{"nodeLabel": x} for x in labels]})


@pytest.mark.parametrize(
    "labels, network, path",
    [
        ({RACK: "r"}, [hypernode("low", 1, "Node", "n"), hypernode("top", 2, "HyperNode", "low")], "top low"),
        ({RACK: "r"}, [hypernode("leaf", 1, "Node", "another")], "r"),
        ({"hall": "h", "row": "w", RACK: "r"}, [levels("hall", "row", "kubernetes.io/hostname")], "h w"),
        ({ZONE: "z", RACK: "r"}, [], "z r"),
        ({"nvidia.com/gpu.product": "L4"}, [], "L4"),
        ({}, [], "GPU nodes"),
    ],
)  # fmt: skip
def test_the_rack_path_comes_from_topology_or_labels(labels, network, path):
    [rack] = document(node("n", gpu=1, labels=labels), network)["racks"]
    assert " ".join(rack["path"]) == path


def test_devices_are_drawn_as_cards_and_named():
    devices = device_class(NVIDIA), host("a", 3), claim_template("two", ask(count=2))
    drawn = document(*devices, pod("p", **using("two")), pod("q", **using("two")))
    ((drawn_node,),) = (rack["nodes"] for rack in drawn["racks"])
    (placed,) = drawn_node["pods"]
    assert (drawn_node["gpus"], drawn_node["free"], placed[3], placed[-1]) == (3, 1, 2, ("gpu-0", "gpu-1"))
    assert drawn["waiting"][0]["requests"].startswith(f"{NVIDIA} 2")


def test_nodes_are_in_natural_order():
    [rack] = document(nodes("n", 11))["racks"]
    assert [each["name"] for each in rack["nodes"]] == [f"n-{index}" for index in range(11)]


@pytest.mark.parametrize(
    "live, expected, used, waiting",
    [
        (False, {"high": "new", "low": "evicted", "other": "placed"}, 3, []),
        (True, {"low": "placed", "going": "leaving", "other": "placed"}, 4, ["default/high"]),
    ],
)
def test_a_live_page_draws_the_current_state_and_only_lists_the_plan(live, expected, used, waiting):
    drawn = document(
        [node("n", gpu=2), node("m", gpu=2)],
        pod("low", gpu=2, on="n", preemptible=True),
        pod("going", gpu=1, on="m", terminating=True),
        pod("other", gpu=1, on="m", schedulerName="another"),
        pod("high", gpu=2, priority=9),
        live=live,
    )
    assert (pod_states(drawn), drawn["totals"]["used"]) == (expected, used)
    assert [row["name"] for row in drawn["waiting"]] == waiting
    assert [(row["kind"], row["nodes"]) for row in drawn["plan"]] == [("evict", ["n"]), ("start", ["n"])]


@pytest.mark.parametrize("recorded", [False, True])
def test_a_live_page_draws_a_reservation_once_its_status_has_nodes(recorded):
    spec = {"queue": "leaf", "tasks": [{"name": "w", "replicas": 1, "template": template(gpu=4)}]}
    status = {"state": {"phase": "Available"}, "placements": [{"name": "r-w-0", "node": "n"}]}
    reservation = obj(VOLCANO, "Reservation", "r", spec=spec, status=status if recorded else {})
    drawn = document(node("n", gpu=8), queue("top"), queue("leaf", parent="top"), reservation, live=True)
    assert pod_states(drawn) == ({"r-w-0": "reserved"} if recorded else {})
    assert drawn["totals"]["free"] == (4 if recorded else 8)
    assert drawn["calendar"][0]["phase"] == ("Available" if recorded else "Pending")
    [top] = (each for each in drawn["queues"] if each["name"] == "top")
    assert top["resources"]["gpu"].get("used", [0])[0] == (4 if recorded else 0)


@pytest.mark.parametrize(
    "source, page, message",
    [
        ("in.yaml", "in.yaml", "is one of the input files"),
        (".", "in.yaml", "is one of the input files"),
        ("in.yaml", "absent/page.html", "cannot be written"),
        ("in.yaml", ".", "cannot be written"),
    ],
)
def test_a_page_is_never_written_over_the_input(tmp_path, capsys, source, page, message):
    before = write(tmp_path / "in.yaml", node("n")).read_text()
    assert run_command(["plan", "-f", str(tmp_path / source), "--html", str(tmp_path / page)]) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "in.yaml").read_text() == before
