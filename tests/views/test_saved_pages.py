"""The pages of `plan` and `simulate`, in real Chromium."""

from itertools import pairwise
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import HOSTILE, SHOWN, card, colour
from tests.support.manifests import NOW, gang, node, nodes, pod, pods, queue, write

EXAMPLES = Path(__file__).parents[2] / "examples"
CLUSTER = ("plan", "-f", EXAMPLES / "cluster", "--now", "2026-01-01T12:00:00Z")
TRACE = ("simulate", "--nodes", EXAMPLES / "trace/nodes.csv", "--pods", EXAMPLES / "trace/pods.csv")
ENDS_SCRIPT = "</script><script>alert(1)</script>"


def test_the_example_shows_every_part(saved):
    page = saved(*CLUSTER)
    expect(page.locator(".rack h3 span:first-child")).to_have_text(
        ["rack-a1", "rack-a2", "rack-b1", "rack-b2"]
    )
    expect(page.locator("#totals")).to_contain_text("117 of 148 · 16 more reserved")
    expect(page.locator("#waiting tbody tr").first).to_contain_text("research/pretrain4 pods")
    expect(page.locator("#waiting tbody tr").first).to_contain_text("13:00in 60 min")
    expect(page.locator("#waiting tbody tr").last).to_contain_text("shared gpu 0.5, cpu 4")
    expect(page.locator("#queues li", has_text="serving")).to_contain_text("6 / 6")
    expect(page.locator("#plan li").first).to_contain_text("research/sweep-1evictfrom a100-2 · Reclaimed")
    expect(page.locator("#calendar li")).to_contain_text(
        ["until 14:30", "Hold · 32 GPUs · from 13:00", "18:00"]
    )
    booked, tick = page.locator("#calendar .span").last, page.locator(".tick", has_text="14:00")
    assert booked.bounding_box()["x"] == pytest.approx(tick.bounding_box()["x"], abs=1)


def test_cards_have_their_queues_colours_and_shares_are_fractions(saved, tmp_path):
    objects = [node("n", gpu=4), queue("a"), queue("b"), pod("whole", gpu=2, on="n", queue="a")]
    page = saved("plan", "-f", write(tmp_path / "in.yaml", objects, pod("half", fraction=0.5, queue="b")))
    a, b, empty = page.evaluate("[colourOf('a'), colourOf('b'), themeColour('empty')]")
    assert len({a, b, empty}) == 3
    assert [colour(page, 0, card(0, column)) for column in range(4)] == [a, a, empty, empty]
    assert colour(page, 0, card(0, 3, down=22)) == b
    page.get_by_label("Switch between light and dark").click()
    assert colour(page, 0, card(0, 2)) == page.evaluate("themeColour('empty')") != empty


def test_hovering_over_a_card_shows_its_pods(saved):
    page = saved(*CLUSTER)
    for rack, row, phrases in (
        (0, 3, ["h100-4", "research/pretrain", "held", "from 13:00"]),
        (1, 1, ["serving/chat-0new", "research/sweep-1evicted"]),
        (1, 3, ["notebooks/notebook-2", "notebooks/notebook-3", "0.5 GPUs (card l4-1-1)"]),
        (3, 4, ["robotics/demo-worker", "reserved"]),
    ):
        page.locator("#map canvas").nth(rack).click(position=card(row, 0))
        for shown in page.locator("#tip, #details").all_text_contents():
            assert [phrase for phrase in phrases if phrase not in shown] == []


def test_the_keyboard_reaches_nodes_search_and_queues(saved):
    page = saved(*CLUSTER)
    page.locator("#map").focus()
    for key, name in (("ArrowDown", "h100-1"), ("ArrowDown", "h100-2"), ("ArrowRight", "a100-2")):
        page.keyboard.press(key)
        expect(page.locator("#details h2")).to_have_text(name)
    page.keyboard.press("/")
    page.keyboard.type("Notebook-")
    page.keyboard.press("Enter")
    expect(page.locator("#found")).to_have_text("1 of 21 match")
    expect(page.locator("#details h2")).to_have_text("l4-1")
    expect(page.locator("#waiting tbody tr")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.locator("#details")).to_be_hidden()
    product = page.get_by_role("button", name="product")
    product.press("Enter")
    expect(page.locator("#found")).to_have_text("2 of 21 match")
    expect(product).to_be_focused()


def test_hostile_names_stay_text(saved, tmp_path):
    page = saved(
        "plan", "--now", NOW, "-f",
        write(
            tmp_path / "in.yaml",
            node(HOSTILE, gpu=2, labels={"rack": HOSTILE, "nvidia.com/gpu.product": ENDS_SCRIPT}),
            queue(HOSTILE),
            queue("__proto__"),
            pod(f"{HOSTILE}/{HOSTILE}", gpu=1, queue=HOSTILE, age=20),
            gang(HOSTILE + "g", 2, gpu=1, queue=HOSTILE, age=10),
            pod(HOSTILE + "p", fraction=ENDS_SCRIPT),
        ),
    )  # fmt: skip
    page.locator("#map canvas").click(position=card(0, 0))
    for part in ("map", "tip", "details", "queues", "waiting", "plan", "calendar", "warnings"):
        expect(page.locator(f"#{part}")).to_contain_text(SHOWN)
    expect(page.locator("#details")).to_contain_text(ENDS_SCRIPT)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_narrow_window_cuts_off_no_reason_and_no_time(saved, page):
    page.set_viewport_size({"width": 380, "height": 700})
    saved(*CLUSTER)
    for part in ("html", "#waiting"):
        assert page.locator(part).evaluate("(part) => part.scrollWidth - part.clientWidth") == 0
    labels = [tick.bounding_box() for tick in page.locator("#calendar > .lane .tick").all()]
    assert len(labels) >= 2
    assert all(left["x"] + left["width"] <= right["x"] for left, right in pairwise(labels))


def test_the_timeline_shows_maintenance(saved, tmp_path):
    window = {"moorage.dev/maintenance": "2026-03-02T08:00:00Z/2026-03-02T11:00:00Z"}
    serviced = [node(name, gpu=4, annotations=window) for name in "ab"]
    page = saved("plan", "--now", NOW, "-f", write(tmp_path / "in.yaml", serviced, node("c", gpu=4)))
    expect(page.locator("#calendar li.lane")).to_contain_text("Maintenance of 2 nodes · 8 GPUs · until")
    expect(page.locator("#calendar .span.maintenance")).to_be_visible()
    expect(page.locator("body")).to_contain_text("2 unavailable")


def test_odd_clusters_draw(saved, tmp_path):
    page = saved("plan", "-f", write(tmp_path / "in.yaml", pods("p", 30, gpu=1)))
    expect(page.locator("#map")).to_have_text("There are no nodes.")
    page.get_by_role("button", name="Show more (20 left)").click()
    expect(page.locator("#waiting tbody tr")).to_have_count(30)
    objects = [nodes("n", 90, gpu=8), node("sliced", gpu=100_000, unschedulable=True)]
    page = saved("plan", "-f", write(tmp_path / "in.yaml", objects, pod("p", gpu=50_000, on="sliced")))
    page.locator("#map").press("End")
    expect(page.locator("#details")).to_contain_text("cordoned50,000 of 100,000 GPUs free")
    expect(page.locator("#zoom")).to_have_value("medium")


def test_a_simulation_has_a_line_for_each_policy(saved):
    page = saved(*TRACE, "--policy", "default", "--policy", "spread")
    expect(page.locator("#charts h2")).to_contain_text(["GPUs in useful work", "Pods waiting", "Mean wait"])
    expect(page.locator(".chart").first.locator(".legendtext")).to_have_text(["default", "spread"])
    expect(page.locator(".chart").first.locator(".scatterlayer .trace")).to_have_count(2)
    drawn = page.locator(".chart").first.evaluate("(chart) => chart.data[0].y")
    stated = page.locator("tbody td").nth(1).inner_text()
    assert sum(drawn) / len(drawn) == pytest.approx(float(stated.rstrip("%")), abs=0.01)


def test_a_simulation_that_was_stopped_shows_waiting_pods_and_useful_work(saved):
    page = saved(*TRACE, "--until", "2h")
    expect(page.locator("header")).to_contain_text("until 2h")
    expect(page.locator("table").nth(1).locator("th")).to_contain_text(
        ["QUEUE", "USEFUL GPU-HOURS", "WAITING"]
    )


def test_a_simulation_shows_what_happened_and_explains_each_column(saved):
    page = saved("simulate", "--nodes", "2x8", "--pods", EXAMPLES.parent / "tests/simulate/samples/sacct.txt")
    expect(page.locator(".chart").first.locator(".legendtext")).to_have_text(["actual", "default"])
    expect(page.locator("#legend dt")).to_have_text(
        page.locator("table").first.locator("th").all_text_contents()
    )
    drawn = page.locator(".chart").first.evaluate("(chart) => chart.data[0].y")  # without the evicted run
    stated = page.locator("tbody td").nth(1).inner_text()
    assert sum(drawn) / len(drawn) == pytest.approx(float(stated.rstrip("%")), abs=0.01)


def test_a_simulation_with_no_departures_keeps_queue_names_as_text(saved, tmp_path):
    quoted = (HOSTILE + ENDS_SCRIPT).replace('"', '""')
    trace = tmp_path / "pods.csv"
    trace.write_text(f'name,cpu_milli,memory_mib,num_gpu,queue\na,1,1,1,"{quoted}"\nb,1,1,1,other\n', "utf-8")
    page = saved(*TRACE[:-1], trace, "--no-departures")
    expect(page.locator("#charts h2")).to_contain_text(["GPUs allocated", "Pods refused"])
    expect(page.locator("table").nth(1)).to_contain_text(HOSTILE[:-2] + "\\u202e\\x1b" + ENDS_SCRIPT)
    assert page.locator("img").count() == 0
