"""What the live page says, in real Chromium. The tests answer its requests, so they need no cluster."""

import json
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from moorage.model.moves import Move
from moorage.model.usage import PastUsage, QueueUsage
from moorage.objects.moves import moves_manifest
from moorage.objects.scalars import parse_time
from moorage.objects.usage import format_record, record_manifest
from moorage.views.html.document import cluster_document
from moorage.views.html.pages import cluster_page, data_text
from tests.support import claims
from tests.support.browser import DRAWN, HOSTILE, SHOWN, card, colour
from tests.support.manifests import (
    GPU,
    NOW,
    VOLCANO,
    gang,
    group,
    minutes,
    node,
    nodes,
    obj,
    planner,
    pod,
    queue,
    template,
)  # fmt: skip

URL = "http://127.0.0.1:8070/"  # never reached: `Live` answers in the browser
MIG, MODEL = "nvidia.com/mig-1g.10gb", "nvidia.com/gpu.product"


class Live:
    """Stands in for the server. Calling it with objects makes them the cluster that the page shows."""

    def __init__(self, page):
        self.page, self.state, self.is_silent = (
            page,
            {"source": "https://api", "error": None, "serial": ""},
            False,
        )
        page.route(f"{URL}**", self._answer)

    def __call__(self, *objects, **options):
        self.update(cluster=cluster_document(planner(*objects, **options).preview(), live=True))
        self.page.wait_for_selector(DRAWN, state="attached")
        return self.page

    def update(self, **fields):
        self.state |= fields | {"serial": self.state["serial"] + "1"}
        self.page.evaluate("refresh()") if self.page.url == URL else self.page.goto(URL)

    def _answer(self, route):
        if route.request.url == URL:
            route.fulfill(body=cluster_page(self.state, live=True), content_type="text/html")
        elif route.request.url.endswith(f"after={self.state['serial']}") and not self.is_silent:
            route.fulfill(status=204)
        elif not self.is_silent:
            route.fulfill(body=data_text(self.state), content_type="application/json")


@pytest.fixture
def live(page):
    yield Live(page)
    page.unroute_all(behavior="ignoreErrors")


def stored(made, said=None):
    made["metadata"]["resourceVersion"] = "1"
    if said:
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": said}
        made["status"] = {"conditions": [condition]}
    return made


def owned(made):
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "set", "uid": "set", "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    return made


def reservation(name, gpu, start=None, **spec):
    tasks = [{"name": "w", "replicas": 1, "template": template(gpu=gpu)}]
    annotations = start and {"moorage.dev/start-time": start}
    return obj(VOLCANO, "Reservation", name, annotations=annotations, spec={"tasks": tasks, **spec})


def window(start, end):
    return {"moorage.dev/maintenance": f"{minutes(start)}/{minutes(end)}"}


def test_all_that_waits_is_listed_with_its_scheduler(live):
    page = live(
        node("n", gpu=8),
        queue("small", capability={GPU: 1}),
        stored(pod("theirs", gpu=9, age=50), said=f"0/1 nodes are available {HOSTILE}"),
        stored(pod("stray", gpu=1, age=40, schedulerName="nobody")),
        stored(pod("unseen", gpu=1, age=30, schedulerName="moorage")),
        group("podless", 1, age=20, queue="small", minResources={GPU: 2}),
        stored(pod("fresh", gpu=1, age=0, schedulerName="moorage")),
        stored(pod("deleted", gpu=1, terminating=True)),
        scheduler_names=["moorage"],
    )
    expect(page.locator("#waiting tbody tr")).to_contain_text(
        [
            f"the scheduler default-scheduler, which says: 0/1 nodes are available {SHOWN}",
            "Other schedulerit is for the scheduler nobody, which has not looked at it",
            "no scheduler has looked at it; is one named moorage running?30 minunknown",
            "default/podlessno pods yet · gpu 2QueueLimit",
            "scheduler moorageWould start",
        ]
    )
    expect(page.locator("#totals")).to_contain_text("Jobs waiting54 pods")


def test_the_page_says_live_only_while_it_is(live, page):
    live.update(cluster=None)
    expect(page).to_have_title("Moorage · Connecting")
    live(node("n", gpu=8))
    expect(page.locator("h1")).to_have_text("Moorage Live")
    live.update(overdue=True)
    expect(page.locator("h1")).to_have_text("Moorage Not live")
    expect(page.get_by_role("alert")).to_contain_text("What you see is from Mar 2, 2026, 09:00:00")
    live.update(overdue=False)
    expect(page).to_have_title("Moorage · Live")
    live.is_silent = True
    expect(page.get_by_role("alert")).to_contain_text("moorage ui does not answer", timeout=25_000)
    expect(page).to_have_title("Moorage · Not live")


@pytest.mark.parametrize(
    "wanted, row",
    [
        (1, r"default/wide-\d\s*evict1 of 4 pods of default/wide · from n · Reclaimed for default/owner"),
        (2, r"default/wide\s*evict2 of 4 pods \(default/wide-\d, default/wide-\d\) · from n"),
        (4, r"default/wide\s*evict4 pods · from n"),
    ],
)
def test_an_eviction_names_its_pods_and_stays_listed_for_the_queue_that_gains(live, wanted, row):
    page = live(
        [node("n", gpu=4), queue("lender", deserved={GPU: 4}), queue("borrower")],
        gang("wide", 4, minimum=2, gpu=1, on="n", queue="borrower", preemptible=True),
        pod("owner", gpu=wanted, queue="lender"),
    )
    page.locator("#queues").get_by_role("button", name="lender").click()
    expect(page.locator("#plan li").first).to_contain_text(re.compile(row))
    expect(page.locator("#found")).to_have_text("1 of 1 match")


def test_a_pending_reservation_shows_its_cause(live):
    page = live(node("n", gpu=8), reservation("large", 9))
    expect(page.locator("#calendar").get_by_text("0 of 1 tasks have room: it asks for 9")).to_be_visible()


def test_a_distant_booking_leaves_room_for_what_comes_soon(live):
    soon, distant = (
        reservation("soon", 1, minutes(60), expires=minutes(180)),
        reservation("far", 1, minutes(90 * 1440)),
    )
    page = live(node("n", gpu=8), soon, distant)
    track, span = page.locator("li.lane .track").first, page.locator("#calendar .span").first
    assert span.bounding_box()["width"] > track.bounding_box()["width"] / 3
    expect(page.locator("#calendar .later")).to_have_text("May 31, 09:00 →")
    page.get_by_label("How far the timeline looks ahead").select_option("all")
    expect(page.locator("#calendar .span")).to_have_count(2)


def test_ticks_keep_to_the_calendar_across_a_change_of_clocks(browser):
    zone = ZoneInfo("America/New_York")
    with browser.new_context(timezone_id=zone.key) as context:
        live = Live(context.new_page())
        for now in (datetime(2026, 10, 30, 9, tzinfo=zone), datetime(2026, 3, 6, 9, tzinfo=zone)):
            midnight = now.replace(hour=0) + timedelta(days=4)
            page = live(node("n", gpu=8), reservation("r", 1, midnight.isoformat()), now=now.isoformat())
            tick = page.locator(".tick", has_text=f"{midnight:%b} {midnight.day}")
            start = page.locator("#calendar .span").bounding_box()["x"]
            assert tick.bounding_box()["x"] == pytest.approx(start, abs=1)


def test_a_search_marks_a_pod_and_finds_the_nodes_below_a_parent_queue(live):
    page = live(
        [nodes("n", 3, gpu=2), queue("science"), queue("leaf", parent="science")],
        [pod("large", gpu=2, on="n-1", queue="leaf"), pod("helper", cpu=1, on="n-1")],
        gang("late", 3, gpu=3),
    )
    edge, accent = {"x": 0, "y": 45}, page.evaluate("themeColour('accent')")
    assert colour(page, 0, edge) != accent
    page.get_by_label("Search").fill("helper")
    assert colour(page, 0, edge) == accent != colour(page, 0, {"x": 0, "y": 14})
    page.keyboard.press("Enter")
    expect(page.locator("#details li").first.locator("mark")).to_have_text("default/helper")
    page.get_by_label("Search").fill("late-1")
    expect(page.locator("#waiting mark")).to_have_text("default/late-1")
    page.get_by_label("Search").fill("science")
    expect(page.locator("#found")).to_have_text("1 of 3 match")
    expect(page.locator("#queues li")).to_contain_text(["science", "leaf"])


@pytest.mark.parametrize("width", [380, 1000, 1001])
def test_queue_names_and_a_nodes_details_are_in_sight(live, page, width):
    page.set_viewport_size({"width": width, "height": 700})
    name = "department-of-long-names-" * 2 + "vision"
    live(nodes("n", 60, gpu=8), queue(name), pod("p", gpu=1, on="n-0", queue=name))
    hidden = "(parts) => Math.max(...parts.map((part) => part.scrollWidth - part.clientWidth))"
    assert page.locator("html, #queues, #queues .name, #queues .name span").evaluate_all(hidden) <= 0
    page.locator("#map").press("End")
    expect(page.locator("#details")).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".rack").last).to_be_in_viewport()


def test_a_tooltip_follows_its_card(live):
    page = live(node("n", gpu=1), pod("first", gpu=1, on="n"))
    page.locator("#map canvas").hover(position=card(0, 0))
    expect(page.locator("#tip")).to_contain_text("default/first")
    live(node("n", gpu=1), pod("second", gpu=1, on="n"))
    expect(page.locator("#tip")).to_contain_text("default/second")
    live()
    expect(page.locator("#tip")).to_be_hidden()


def test_mig_instances_and_devices_are_drawn_and_counted(live):
    tainted = claims.card(2, taints=[{"key": "broken", "effect": "NoSchedule"}])
    page = live(
        [node("sliced", other={MIG: 7}), queue("a"), pod("small", on="sliced", queue="a", other={MIG: 2})],
        [node("dra"), claims.pool("dra", [claims.card(0), claims.card(1), tainted]), claims.CLASSES],
        [claims.running("claimed", "dra", "gpu-0"), node("tpu", other={"google.com/tpu": 4}), node("plain")],
    )
    racks = ["GPU nodes", "MIG nodes", "google.com/tpu", "No GPUs"]
    expect(page.locator(".rack h3 span:first-child")).to_have_text(racks)
    taken, empty = page.evaluate("[colourOf('a'), themeColour('empty')]")
    points = (card(0, column) | {"x": 80 + 19 * column} for column in range(3))
    assert [colour(page, 1, point) for point in points] == [taken, taken, empty]
    expect(page.locator("#devices li")).to_contain_text(
        ["0 of 4 in use", "1 of 3 in use, 1 free · 1 node · some unusable on dra", "2 of 7 in use, 5 free"]
    )
    page.locator("#map").press("Home")
    expect(page.locator("#details")).to_contain_text("tainted: gpu-2")
    page.locator("#map").press("ArrowDown")
    expect(page.locator("#details li")).to_contain_text(f"2 {MIG}")


def test_shares_over_time_come_from_the_record_and_from_each_reading(live):
    hours = {HOSTILE: (30, 20), "b": (10, 20)}
    past = {name: QueueUsage({GPU: 3600 * used}, {GPU: 3600 * due}) for name, (used, due) in hours.items()}
    record = record_manifest("system/usage", format_record(PastUsage(parse_time(NOW), past), []))
    cluster = [node("n", gpu=8), queue(HOSTILE), queue("b"), record]
    page = live(cluster, pod("p", gpu=8, on="n", queue="b"))
    ahead, behind = (page.locator("#shares tr", has_text=each) for each in ("ahead", "behind"))
    expect(ahead).to_contain_text(f"{SHOWN}30 / 2010 ahead")
    expect(behind).to_contain_text("b10 / 2010 behind")
    for minute in (1, 2, 20):
        live(cluster, pod("p", gpu=4, on="n", queue="b"), now=minutes(minute))
    halved_and_broken = "M0.00 20V1.00H5.00V10.50H10.00V10.50V20ZM100.00 20V10.50V20Z"
    expect(behind.locator("path.used")).to_have_attribute("d", halved_and_broken)


def test_each_model_has_its_queues_quotas(live):
    models = {"moorage.dev/gpu-models": json.dumps({"H100": {"quota": 4, "limit": 6}, "L4": {"limit": 0}})}
    kept = reservation("r", 1, queue="a")
    kept["status"] = {"state": {"phase": "Available"}, "placements": [{"name": "r-w-0", "node": "n"}]}
    cluster = node("n", gpu=8, labels={MODEL: "H100"}), queue("a", annotations=models)
    page = live(cluster, pod("p", gpu=2, on="n", queue="a"), kept)
    model = page.locator("#models tbody", has_text="H100 5 of 8 GPUs free")
    used, _, quota, limit = model.locator("tr").last.locator(".number").all_text_contents()
    assert (used, quota, limit) == ("3", "4", "6")
    expect(page.locator("#models")).to_contain_text("L4 no node has it")


def test_moves_are_told_from_evictions_and_counted(live):
    past = [Move(f"default/{HOSTILE}", "", "c", None, "a", parse_time(minutes(age))) for age in (-10, -70)]
    page = live(
        [node("a", gpu=8), node("b", gpu=8), moves_manifest("system/moves", past)],
        [pod("fixed", gpu=4, on="a"), owned(pod("small", gpu=4, on="b", preemptible=True))],
        pod("train", gpu=8),
        settings={"maxMovesPerHour": 4},
    )
    expect(page.locator("#plan li").first).to_contain_text("smallmovefrom b to a · Moved for default/train")
    expect(page.locator("#totals")).to_contain_text("0 would be evicted · 1 moved")
    expect(page.locator("#moves-left")).to_have_text("1 of 4 allowed")
    expect(page.locator("#moved li")).to_have_text([f"default/{SHOWN}to a at 08:50"])


def test_the_room_of_a_move_under_way_is_reserved(live):
    leaving = owned(pod("small", gpu=4, on="b", preemptible=True, terminating=True))
    task = planner(leaving).tasks["default/small"]
    record = moves_manifest("system/moves", [Move.of(task, "a", parse_time(NOW))])
    page = live(node("a", gpu=8), node("b", gpu=8), leaving, record)
    page.locator("#map").press("Home")
    expect(page.locator("#details li")).to_contain_text("room for the replacement of default/smallreserved")


def test_coming_maintenance_is_on_the_map_with_the_pods_in_its_way(live):
    page = live(
        [nodes("n", 2, gpu=2, annotations=window(60, 180)), node("other", gpu=2)],
        [pod("short", gpu=1, on="n-0", runtime="45m"), pod("endless", gpu=1, on="n-0")],
    )
    expect(page.locator("#calendar li > .note")).to_have_text(
        "1 pod may still run at its start: default/endless"
    )
    assert colour(page, 0, {"x": 70, "y": 45}) != colour(page, 0, {"x": 70, "y": 76})
    page.locator("#calendar").get_by_role("button").click()
    expect(page.locator("#found")).to_have_text("2 of 3 match")
    page.locator("#map").press("Home")
    expect(page.locator("#details")).to_contain_text("Maintenance 10:00\u201312:00")


def test_sections_of_features_that_are_not_in_use_are_hidden(live):
    page = live(node("n", gpu=8))
    for part in ("shares", "models", "moved", "devices"):
        expect(page.locator(f"section:has(#{part})")).to_be_hidden()
