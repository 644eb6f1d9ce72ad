"""`moorage ui` against a real API server, in real Chromium."""

import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from tests.support.cluster import node, pod

expect.set_options(timeout=60_000)


@pytest.fixture
def ui(proxy):
    command = [sys.executable, "-m", "moorage", "ui", "--kubeconfig", proxy.kubeconfig, "--interval", "0.1"]
    with subprocess.Popen(
        [*command, "--port", "0"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.url = process.stdout.readline().strip()
        yield process
        process.kill()


def test_the_page_refreshes_and_keeps_the_selection_and_scroll_position(
    api, proxy, ui, page, start_scheduler
):
    stray = pod("stray")
    stray["spec"]["schedulerName"] = "nobody"
    api.create_all([node("a"), pod("train", gpus=8), pod("huge", gpus=9), stray])
    page.set_viewport_size({"width": 1200, "height": 400})
    page.goto(ui.url)
    expect(page.locator("#plan")).to_contain_text("default/trainstarton a")
    expect(page.locator("#waiting tr", has_text="default/train")).to_contain_text("scheduler moorage")
    expect(page.locator("#waiting")).to_contain_text(
        "it is for the scheduler nobody, which has not looked at it"
    )
    expect(page.locator("h1")).to_have_text("Moorage Live")
    expect(page.locator("#totals")).to_contain_text("0 of 8")

    page.locator("#map").press("Home")
    chosen = page.locator("#waiting").get_by_role("button", name="default/huge")
    chosen.focus()
    page.evaluate("scrollTo(0, 60)")
    start_scheduler()
    expect(page.locator("#details")).to_contain_text("default/train")
    expect(page.locator("#totals")).to_contain_text("8 of 8")
    expect(page.locator("#plan")).to_have_text("No change.")
    expect(chosen).to_be_focused()
    assert page.evaluate("scrollY") == 60

    proxy.fault = lambda seen: 403
    expect(page.get_by_role("alert")).to_contain_text(
        "The cluster cannot be read: the API server answered 403"
    )
    expect(page.locator("#totals")).to_contain_text("8 of 8")
    proxy.fault = lambda seen: None
    expect(page.get_by_role("alert")).to_be_hidden()

    proxy.fault = lambda seen: "stall"
    expect(page.get_by_role("alert")).to_contain_text("Waiting for a new reading")
    expect(page.locator("h1")).to_have_text("Moorage Not live")

    ui.terminate()
    assert ui.wait(30) == 0
    notices = ui.stderr.read()
    assert "the cluster cannot be read: the API server answered 403" in notices
    assert proxy.url not in notices
    expect(page.get_by_role("alert")).to_contain_text("moorage ui does not answer")
    assert {seen.method for seen in proxy.seen} == {"GET"}
    assert all(url.startswith(ui.url) for url in page.asked)


def test_the_server_answers_only_reads_addressed_to_localhost(ui):
    port = urlsplit(ui.url).port

    def status(host, method="GET", path="/state"):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request(method, path, headers={"Host": host})
        with connection.getresponse() as response:
            return response.status

    listening = [each.laddr for each in psutil.Process(ui.pid).net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", port)]
    assert [status(host) for host in (f"127.0.0.1:{port}", "localhost:9000")] == [200, 200]
    for host in (f"site.example:{port}", "localhost.site.example", "127.0.0.1@site.example", ""):
        assert (status(host), status(host, path="/")) == (403, 403)
    assert status("localhost", "POST") == 405

    second = subprocess.run([*ui.args[:-1], str(port)], capture_output=True, text=True)
    assert (second.returncode, second.stdout) == (1, "")
    assert "choose another --port" in second.stderr
