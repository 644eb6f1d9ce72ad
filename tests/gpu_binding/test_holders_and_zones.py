"""Holders on nodes with NUMA zones, and cards that have lost theirs."""

import asyncio
from unittest.mock import Mock

import pytest

from moorage.live.binder import INITIAL_BACKOFF, Binder
from moorage.model.decisions import Placement, Start
from moorage.objects import keys
from moorage.resources import Resources
from moorage.sandbox.kubelet.layout import Layout, Zone
from tests.support.cluster import GPU, bound, node, phases, pod
from tests.support.live import VOLCANO, condition, events, gang_pod, manifest
from tests.support.sharing import holders, sharer
from tests.support.waiting import eventually


def zoned(name, *gpus):
    layout = Layout(tuple(Zone(zone, {GPU: count}) for zone, count in enumerate(gpus)))
    return node(name, sum(gpus), annotations=layout.annotation())


def test_a_gang_makes_its_holder_only_where_that_leaves_a_zone_for_the_rest(
    api, kubelets, webhook, start_scheduler
):
    members = gang_pod("g", "part", 0, {keys.GPU_FRACTION: "0.5"}), gang_pod("g", "whole", 2)
    api.create_all(
        [zoned("a", 2, 1), zoned("b", 1, 2), manifest(VOLCANO, "PodGroup", "g", minMember=2), *members]
    )
    api.patch("nodes", "b", {"spec": {"unschedulable": True}})
    eventually(lambda: len(api.items("noderesourcetopologies")) == 2)
    start_scheduler()
    eventually(lambda: "NumaMisaligned" in condition(api, "whole").get("message", ""))
    assert not holders(api)

    api.patch("nodes", "b", {"spec": {"unschedulable": False}})
    eventually(lambda: phases(api) == {"part": "Running", "whole": "Running"})
    assert "b" in bound(api).values() and kubelets.refusals == []


@pytest.mark.parametrize(("cards", "delays"), [(("card",), [1, 2, 4]), ((), [0, 0, 0])])
async def test_only_a_gang_with_holders_backs_off_while_its_zones_are_at_risk(cards, delays):
    informers = Mock(**{"current.return_value.deleted": None, "all.return_value": {"a"}})
    engine = Mock(**{"is_misaligned.return_value": False, "risks_refusal.return_value": True})
    failures = asyncio.Queue()
    binder = Binder(Mock(), informers, engine, Mock(), [], failures.put_nowait)
    start = Start("g", (Placement(Mock(), "a", cards), Placement(Mock(), "a", zones={0: Resources(cpu=4)})))

    async def serve():
        async with binder.running():
            pass

    async with asyncio.TaskGroup() as tasks:
        serving = tasks.create_task(serve())
        for delay in delays:
            binder.submit(start)
            assert [each.retry_after for each in await failures.get()] == [delay * INITIAL_BACKOFF] * 2
        serving.cancel()


def test_a_sharer_that_loses_several_cards_is_evicted_and_told_once(api, proxy, start_scheduler):
    marks = {
        keys.RECEIVED_RESOURCE_TYPE: "Fraction",
        keys.CARDS_HANDED: "true",
        "gpu-fraction-num-devices": "3",
    }
    cards = {keys.GPU_GROUP_PREFIX + card: card for card in "abc"}
    api.create_all([node("n", 3), sharer("s", "0.5", marks, labels=cards, nodeName="n")])
    start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: events(api, "CardLost"))
    assert len(proxy.requests("POST", "/eviction")) == 1


def test_no_pod_counts_on_the_zones_of_a_gang_that_is_being_rolled_back(
    api, kubelets, webhook, proxy, start_scheduler
):
    def refuse_the_gang_and_stall_its_roll_back(seen):
        if seen.path.endswith(("part/binding", "whole/binding")):
            return 403
        is_undo = seen.method == "PATCH" and seen.path.partition("?")[0].endswith("/pods/part")
        return "stall" if is_undo and proxy.requests("POST", "/binding") else None

    proxy.fault = refuse_the_gang_and_stall_its_roll_back
    members = gang_pod("g", "part", 0, {keys.GPU_FRACTION: "0.5"}), gang_pod("g", "whole", 1)
    api.create_all([zoned("a", 2, 2), manifest(VOLCANO, "PodGroup", "g", minMember=2), *members])
    eventually(lambda: api.items("noderesourcetopologies"))
    start_scheduler(kubeconfig=proxy.kubeconfig)
    eventually(lambda: proxy.requests("POST", "/binding"))
    api.create(pod("late", 1))
    eventually(lambda: "was to reach a first did not" in condition(api, "late").get("message", ""))
    assert not bound(api)
