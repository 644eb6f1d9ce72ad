"""How waiting shares become whole cards for an autoscaler."""

import re
from fractions import Fraction

import pytest
from msgspec.structs import replace

from moorage.objects.autoscaling.pod_sets import pod_sets
from moorage.objects.autoscaling.requests import provisioning_request
from moorage.objects.catalog import Catalog
from moorage.objects.kinds import POD
from tests.support.manifests import GPU, flat, pod, pods


def read(*manifests):
    wires = [POD.convert(each) for each in flat(manifests)]
    return [(Catalog().put(POD, wire)[0], wire) for wire in wires]


def cards(*manifests, sizes=()):
    """The requests of each set, with its count."""
    found = pod_sets(read(*manifests), [Fraction(size) for size in sizes], "image")
    return [(each.template["spec"]["containers"][0]["resources"]["requests"], each.count) for each in found]


@pytest.mark.parametrize(
    "fractions, count",
    [("0.5 0.5", 1), ("0.6 0.6", 2), ("0.3 0.7 0.3 0.7", 2), ("0.1 " * 1001, 101), ("1e-9", 1)],
)
def test_shares_are_packed_into_cards(fractions, count):
    sharers = [pod(f"s{index}", fraction=each) for index, each in enumerate(fractions.split())]
    assert cards(sharers) == [({GPU: "1"}, count)]


@pytest.mark.parametrize("sizes, count", [((), 4), ((4000,), 4), ((4000, 16000, 80000), 2)])
def test_a_share_of_memory_assumes_the_smallest_card_that_would_do(sizes, count):
    assert cards(pods("s", 4, annotations={"gpu-memory": "8000"}), sizes=sizes) == [({GPU: "1"}, count)]


def test_a_card_asks_for_what_its_largest_sharer_does():
    assert cards(pod("a", fraction="0.5", cpu=60), pod("b", fraction="0.5", cpu=50)) == [
        ({"cpu": "60", GPU: "1"}, 1)
    ]


def test_shares_of_several_cards_or_of_other_nodes_are_kept_apart():
    double = pod("double", fraction="0.2", annotations={"gpu-fraction-num-devices": "2"})
    found = cards(double, pod("a", fraction="0.2"), pod("b", fraction="0.2", nodeSelector={"pool": "x"}))
    assert sorted((requests[GPU], count) for requests, count in found) == [("1", 1), ("1", 1), ("2", 1)]


def test_a_node_pool_becomes_a_node_selector():
    ((task, wire),) = read(pod("p", gpu=1))
    (found,) = pod_sets([(replace(task, node_pool="prod"), wire)], [], "image")
    assert found.template["spec"]["nodeSelector"] == {"kai.scheduler/node-pool": "prod"}


@pytest.mark.parametrize("gang", ["train", "train:workers:0", "Spark_1"])
def test_a_request_and_its_templates_have_valid_names(gang):
    members = read(pods("w", 2))
    request, templates = provisioning_request(
        f"ns/{gang}", members[0][0], pod_sets(members, [], "image"), "m/0"
    )
    for each in (request, *templates):
        assert re.fullmatch(r"[a-z0-9][-a-z0-9]*[a-z0-9]", each["metadata"]["name"])
