import re
from fractions import Fraction

import pytest
from msgspec.structs import replace

from moorage.model.events import Gone
from moorage.model.gpus import AMD_GPU, GPU
from moorage.model.nodes import Node
from moorage.model.tasks import Task
from moorage.resources import Quantity
from tests.support.gpus import GpuCluster, node, pod, pods

AMD_16GI = Fraction(2**34, 10**6)


def sharer(name, share, *cards, **options):
    return pod(name, share, on="a", cards=cards, **options)


def holder(card, **fields):
    return pod(f"holder-{card}", 1, on="a", holds_card=card, ours=False, foreign=True, **fields)


# fmt: off
CASES = {
    "tenths": (10, node("a", 1), pods(11, "0.1")),
    "a billionth too much": (2, node("a", 1), pods(3, "0.333333334")),
    "twelve digits": (3, node("a", 1, card=81559), pods(4, "0.333333333333")),
    "thirds by memory": (3, node("a", 1, card=3000), pods(4, mib=1000)),
    "memory and fraction fill a card":
        (2, node("a", 1, card=46068), pod("p", mib=11517), pod("q", "0.75"), pod("r", mib=1)),
    "a size that is no whole MiB": (17, node("a", 1, card=AMD_16GI, resource=AMD_GPU), pods(18, mib=1000)),
    "more memory than a card has": (0, node("a", 8, card=16000), pod("p", mib=16001)),
    "no known size": (0, node("a", 8), pod("p", mib=1)),
    "absurd sizes": (1, node("a", 1, card=10**30), pod("p", mib=10**30), pod("q", mib=10**40)),
    "absurdly many devices": (0, node("a", 8), pod("p", "0.1", devices=10**30)),
    "one share on each device": (2, node("a", 3), pods(3, "0.5", devices=3)),
    "a device twice is not two": (0, node("a", 1), pod("p", "0.1", devices=2)),
    "used and fresh devices": (1, node("a", 2), sharer("x", "0.5", "c"), pod("p", "0.5", devices=2)),
    "many cards in use": (40, node("a", 40), pods(41, "0.6")),
    "a shared card is not whole": (1, node("a", 2), sharer("x", "0.01", "c"), pods(2, 1)),
    "a whole card is not shared": (0, node("a", 1), pod("x", 1, on="a"), pod("p", "0.01")),
    "an overfull card": (0, node("a", 1), sharer("x", "0.7", "c"), sharer("y", "0.7", "c"), pod("p", "0.1")),
    "a shared card may have failed": (0, node("a", 1), sharer("x", "0.5", "c"), sharer("y", "0.5", "d"),
                                      pod("p", "0.1")),
    "it or a whole card has failed":
        (0, node("a", 1), holder("c"), sharer("x", "0.5", "c"), pod("y", 1, on="a"), pod("p", "0.1")),
    "every card has failed": (0, node("a", 0), holder("c"), pod("p", "0.1")),
    "an unknown card is no sign of a failure":
        (1, node("a", 1), sharer("x", "0.5", "c"), sharer("y", "0.1"), pod("p", "0.1")),
    "a holder counts once": (1, node("a", 2), holder("c"), sharer("x", "0.5", "c"), pods(2, 1)),
    "an idle holder keeps its card": (0, node("a", 1), holder("c"), pod("p", 1)),
    "an idle holder's card is shared": (2, node("a", 1), holder("c"), pods(3, "0.5")),
    "an unknown card is set aside": (1, node("a", 2), sharer("x", "0.1"), pods(2, "0.6")),
    "one of two cards is unknown": (1, node("a", 3), sharer("x", "0.1", "c", devices=2), pods(2, 1)),
    "a KAI share does not fit Volcano's cards": (0, node("a", 2, 100, healthy=[0, 1]), pod("p", "0.5")),
    "a Volcano share does not fit KAI's cards": (0, node("a", 2, 100), pod("p", mib=10, volcano=True)),
    "unhealthy cards": (2, node("a", 4, 100, healthy=[1, 3]), pods(4, mib=60, volcano=True)),
    "a sharer on an unhealthy card":
        (1, node("a", 2, 100, healthy=[1]), sharer("x", 0, "0", mib=10, volcano=True),
         pods(2, mib=60, volcano=True)),
    "gpu-number takes unused cards":
        (1, node("a", 4, 100, healthy=range(4)), sharer("x", 0, "2", mib=1, volcano=True),
         pods(2, "1", devices=2, volcano=True)),
}
# fmt: on


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("case", CASES)
def test_how_many_fit(case, order):
    placed, *events = CASES[case]
    assert len(GpuCluster(*events[::order]).placed) == placed


def test_volcano_cards_are_named_by_their_healthy_indices():
    cluster = GpuCluster(node("a", 12, 100, healthy=[2, 9, 10, 11]), pod("p", "1", devices=3, volcano=True))
    assert cluster.placed["p"].cards == ("2", "9", "10")


def test_a_card_whose_holder_is_terminating_takes_no_sharer():
    assert GpuCluster(node("a", 2), holder("c", deleted=30.0), pod("p", "0.5")).placed["p"].cards == ("a-0",)


def test_new_card_names_are_unique_and_valid_in_labels():
    names = ["a", "a-1", "x" * 200 + "1", "x" * 200 + "2", "ö/ö"]
    cluster = GpuCluster([node(name, 2) for name in names], sharer("x", "0.6", "a-0"), pods(9, "0.6"))
    cards = ["a-0", *(card for placement in cluster.placed.values() for card in placement.cards)]
    assert len(set(cards)) == 10
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,61}[a-z0-9]", card) for card in cards)


def test_a_card_is_whole_again_when_its_last_sharer_goes():
    cluster = GpuCluster(node("a", 1), sharer("x", "0.2", "c"), sharer("y", "0.2", "c"), pod("p", 1))
    assert not cluster.send(Gone(Task, "ml/x")).placed
    assert cluster.send(Gone(Task, "ml/y")).nodes == {"p": "a"}


def test_shares_follow_the_size_of_the_card():
    cluster = GpuCluster(sharer("x", 0, "c", mib=8000), pod("p", "0.7"), node("a", 1, card=16000))
    assert not cluster.placed
    assert cluster.send(Gone(Node, "a")).send(node("a", 1, card=32000)).placed["p"].cards == ("c",)
    assert cluster.engine.gpu_totals().free == Fraction(1, 20)


def test_a_queue_is_charged_for_the_share_on_each_device():
    report = GpuCluster(node("a", 2, card=3000), pods(3, mib=1000, devices=2)).engine.report()
    assert next(each for each in report.queues if each.queue.key == "default").allocated[GPU] == Quantity(2)


def test_sharers_that_cannot_be_accounted_exactly_are_warned_of():
    warnings = GpuCluster(
        node("a", 4), sharer("x", "0.5"), sharer("y", 0, "c", mib=1), sharer("z", "0.5", "d")
    ).warnings
    assert warnings.keys() == {"Pod/x", "Pod/y"}
    assert "does not say which" in warnings["Pod/x"]
    assert "size is unknown" in warnings["Pod/y"]


def test_a_new_cards_holder_has_its_memory_kept_until_it_exists():
    plain = node("a", 2, memory="1000Mi")
    live = replace(plain, cards=replace(plain.cards, holder_memory=100 * 2**20))
    cluster = GpuCluster(live, pod("large", "0.5", memory="950Mi"), pod("opens", "0.5", memory="400Mi"))
    (waits,) = cluster.engine.report().pending
    assert cluster.nodes.keys() == {"opens"} and waits.task.name == "large"
    cluster.send(pod("too-much", memory="501Mi"), pod("second-card", "0.75", memory="401Mi"))
    assert cluster.nodes.keys() == {"opens"}
    assert "memory for a holder" in str(cluster.engine.report().pending)
    (card,) = cluster.placed["opens"].cards
    cluster.send(
        pod("holder", 1, memory="100Mi", on="a", holds_card=card), pod("joins", "0.5", memory="500Mi")
    )
    assert cluster.nodes.keys() == {"opens", "joins"}
