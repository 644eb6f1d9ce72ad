"""The bill on a real API server, read with `moorage usage`."""

import asyncio
import csv
import json
import time

import pytest

from moorage.cli.app import run_command
from moorage.kube.client import Client
from moorage.kube.config import load_config
from moorage.live.bill import keeper
from moorage.live.bill.records import BillRecords
from moorage.live.ring import Ring, Shard
from moorage.model.bill import DAY, Account, Bill
from moorage.model.format import format_time
from moorage.objects.bill import bill_manifest, month_key, month_manifest, month_of, parse_bill
from moorage.objects.scalars import parse_time
from moorage.resources import NANO
from tests.support.cluster import bound, namespace, node, pod
from tests.support.in_process import leading
from tests.support.live import HIGH, terminating
from tests.support.manual import ROOT, blocks
from tests.support.replicas import samples
from tests.support.waiting import eventually

BILL = "default/moorage-bill"
HOUR = 3600 * NANO
H100 = {"nvidia.com/gpu.product": "H100"}
TEAM = Account("team", "ml", "H100")


@pytest.fixture
def usage(plane, capsys):
    """Runs the command, and returns its `.out` and `.err`."""

    def run(*arguments, status=0, kubeconfig=plane.kubeconfig):
        capsys.readouterr()
        assert run_command(["usage", f"--kubeconfig={kubeconfig}", *arguments]) == status
        return capsys.readouterr()

    return run


def seconds(usage, *arguments):
    """The GPU-seconds used in all, and those lost by reason."""
    total = json.loads(usage("-o", "json", *arguments).out)["total"]
    return round(total["gpuHours"] * 3600, 6), {k: round(v * 3600, 6) for k, v in total["lostTo"].items()}


def bound_at(api, name):
    conditions = api.get("pods", name)["status"]["conditions"]
    return parse_time(
        next(each for each in conditions if each["type"] == "PodScheduled")["lastTransitionTime"]
    )


def finish(api, name):
    """Ends the pod in this second, as its kubelet would, and returns the seconds that it lived."""
    now = int(time.time())
    container = {"name": "main", "image": "example", "imageID": "", "ready": False, "restartCount": 0}
    container["state"] = {"terminated": {"exitCode": 0, "finishedAt": format_time(now)}}
    api.patch("pods", f"{name}/status", {"status": {"phase": "Succeeded", "containerStatuses": [container]}})
    return now - bound_at(api, name)


def test_pods_that_end_while_no_scheduler_runs_are_billed_to_the_second(api, start_scheduler, usage):
    victim = pod("victim", 4, annotations={"volcano.sh/preemptable": "true"})
    api.create_all([HIGH, node("n", 7, labels=H100), victim, pod("stays", 1), pod("goes", 2)])
    scheduler = start_scheduler()
    eventually(lambda: len(bound(api)) == 3 and api.find("configmaps", "moorage-bill"))
    api.create(pod("urgent", 4, priorityClassName="high"))
    eventually(lambda: terminating(api))
    scheduler.kill()
    time.sleep(1)
    lost, used = 4 * finish(api, "victim"), finish(api, "stays") + 2 * finish(api, "goes")
    for name in ("victim", "goes", "urgent"):
        api.delete("pods", name, grace=0)
    before, _ = seconds(usage)
    time.sleep(1)
    scheduler = start_scheduler()
    eventually(lambda: seconds(usage) == (used + lost, {"Preempted": lost}))
    served = samples(scheduler)
    assert served["moorage_gpu_seconds_total", "H100", "default", "default"] == used + lost - before
    assert served["moorage_gpu_lost_seconds_total", "H100", "default", "default", "Preempted"] == lost
    assert scheduler.terminate() == 0 and seconds(usage) == (used + lost, {"Preempted": lost})


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(keeper, "SHORTEST_PERIOD", 0.05)
    monkeypatch.setattr("moorage.live.driver._load_kernels", lambda: None)


def test_two_leaders_and_lost_answers_count_nothing_twice(api, plane, proxy, usage, quick):
    faults = iter([None, "mute", 500, 0.3, "drop"] * 1000)
    proxy.fault = lambda seen: next(faults) if seen.method != "GET" and "bill" in str(seen) else None
    api.create_all([node("n"), pod("p", 3, nodeName="n")])
    scheduled = {
        "type": "PodScheduled",
        "status": "True",
        "lastTransitionTime": format_time(time.time() - 99),
    }
    api.patch("pods", "p/status", {"status": {"conditions": [scheduled]}})
    with leading(proxy.kubeconfig, bill_record=BILL), leading(proxy.kubeconfig, bill_record=BILL):
        eventually(lambda: len(proxy.requests("PATCH", "moorage-bill")) > 10 and seconds(usage)[0])
        lived = finish(api, "p")
        eventually(lambda: parse_bill(api.get("configmaps", "moorage-bill")).ended)
        time.sleep(0.5)
    assert seconds(usage) == (3 * lived, {})


def test_the_first_shard_bills_what_another_runs_and_evicts(api, plane, usage, quick):
    there, victim, urgent, *_ = (name for i in range(99) if Ring("s", 2).owner(name := f"x{i}") == 1)
    api.create_all([HIGH, node(there, 4, labels=H100)])
    api.create(pod(victim, 4, annotations={"volcano.sh/preemptable": "true"}))
    first = leading(plane.kubeconfig, shard=Shard("s", 0, 2, ""), bill_record=BILL)
    with first, leading(plane.kubeconfig, shard=Shard("s", 1, 2, "")):
        eventually(lambda: bound(api) and time.time() > bound_at(api, victim) + 1)
        api.create(pod(urgent, 4, priorityClassName="high"))
        eventually(lambda: terminating(api))
        lost = 4 * finish(api, victim)
        api.delete("pods", urgent, grace=0)
        eventually(lambda: seconds(usage)[1] == {"Preempted": lost})
    rows = json.loads(usage("-ojson", "--by=model").out)["usage"]
    assert [row["model"] for row in rows] == ["H100"] and seconds(usage)[0] >= lost > 0


def test_closed_days_move_to_their_month_and_replace_the_year_before(api, plane, usage, quick):
    now = int(time.time())
    day = now // DAY - 2
    oldest = next(each for each in range(day - 430, day) if month_of(each) == month_of(day) - 13)
    api.create(month_manifest(month_key(BILL, month_of(day)), {TEAM: {oldest: HOUR}}))
    api.create(bill_manifest(BILL, Bill(now, now, {TEAM: {day - 40: 2 * HOUR, day: 4 * HOUR}})))
    assert seconds(usage, "--since=500d")[0] == 7 * 3600
    with leading(plane.kubeconfig, bill_record=BILL):
        eventually(lambda: not parse_bill(api.get("configmaps", "moorage-bill")).amounts)
    assert seconds(usage, "--since=500d")[0] == 6 * 3600
    assert seconds(usage)[0] == seconds(usage, "--since=2d", "--until=1d")[0] == 4 * 3600
    assert seconds(usage, "--since=100d", "--until=2d")[0] == 2 * 3600


def test_the_bill_goes_on_when_the_history_of_pods_is_gone(api, proxy, usage, quick, caplog):
    caplog.set_level("INFO", "moorage")
    now = int(time.time())
    api.create_all([node("n"), pod("p", 1, nodeName="n")])
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(now - 9000)}
    api.patch("pods", "p/status", {"status": {"conditions": [scheduled]}})
    api.create(bill_manifest(BILL, Bill(now - 1000, now - 1600, pods_version="1")))
    lived = finish(api, "p")
    proxy.fault = lambda seen: 410 if "resourceVersion=1&" in seen.path else None
    with leading(proxy.kubeconfig, bill_record=BILL):
        eventually(lambda: seconds(usage) == (lived - 8000, {}))
    assert f"billed only up to {format_time(now - 1000)}" in caplog.text


@pytest.mark.parametrize("is_evicted_first", [True, False])
def test_an_eviction_that_the_watch_misses_is_a_loss_if_the_pod_ran(
    api, proxy, usage, quick, is_evicted_first
):
    def evict():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "drained"}}
        api.request("POST", "/api/v1/namespaces/default/pods/drained/eviction", eviction)

    api.create_all([node("n"), pod("drained", 2)])
    with leading(proxy.kubeconfig, bill_record=BILL):
        eventually(lambda: bound(api) and api.find("configmaps", "moorage-bill"))
        eventually(lambda: time.time() > bound_at(api, "drained") + 1)
        refused = []
        proxy.fault = lambda seen: refused.append(seen) or 410 if "/v1/pods?" in seen.path else None
        proxy.cut_watches()
        eventually(lambda: refused)
        if is_evicted_first:
            evict()
        used = 2 * finish(api, "drained")
        if is_evicted_first:
            api.delete("pods", "drained", grace=0)
        else:
            evict()  # a finished pod is deleted at once
        assert not api.find("pods", "drained")
        proxy.fault = lambda seen: None
        eventually(lambda: parse_bill(api.get("configmaps", "moorage-bill")).ended)
    assert seconds(usage) == (used, {"EvictionByEvictionAPI": used} if is_evicted_first else {})


def test_a_day_that_is_being_moved_counts_once(api, plane, usage):
    amounts = {TEAM: {int(time.time()) // DAY - 1: HOUR}}
    api.create(bill_manifest(BILL, Bill(0, 0, amounts)))

    async def archive_twice():
        async with Client(load_config(plane.kubeconfig)) as client:
            for _ in range(2):
                await BillRecords(client, BILL).archive(amounts)

    asyncio.run(archive_twice())
    assert seconds(usage)[0] == 3600


def test_a_damaged_bill_is_left_alone_and_is_an_error(api, plane, usage, quick, caplog):
    blank = bill_manifest(BILL, Bill(0, 0))
    damaged = api.create(blank | {"binaryData": {}})
    api.create_all([node("n"), pod("p", 1)])
    with leading(plane.kubeconfig, bill_record=BILL):
        eventually(lambda: bound(api) and "cannot save the bill" in caplog.text)
        assert api.get("configmaps", "moorage-bill") == damaged
        assert f"cannot use the ConfigMap {BILL}" in usage(status=1).err
        api.delete("configmaps", "moorage-bill")
        eventually(lambda: parse_bill(api.find("configmaps", "moorage-bill") or blank).running)
    assert caplog.text.count("cannot save the bill") == 1


def test_the_command_divides_the_bill_and_keeps_cells_text(api, usage):
    assert "there is no bill yet" in usage().err
    day = int(parse_time("2026-03-02T00:00:00Z")) // DAY
    amounts = {
        TEAM: {day: 3 * HOUR, day + 1: HOUR},
        TEAM._replace(reason="Reclaimed"): {day: HOUR // 2},
        Account("=1+1\r", "007", ""): {day: NANO},
    }
    api.create(bill_manifest(BILL, Bill((day + 2) * DAY, 0, amounts)))
    flags = "--since=2026-03-02", "--until=2026-03-03", "--by=queue", "--by=namespace"
    assert [line.split() for line in usage(*flags).out.splitlines()[:4]] == [
        ["QUEUE", "NAMESPACE", "GPU-HOURS", "LOST", "LOST-TO"],
        ["=1+1\\r", "007", "0.00028", "0.00", "-"],
        ["team", "ml", "3.00", "0.50", "Reclaimed", "0.50"],
        ["TOTAL", "3.00", "0.50", "Reclaimed", "0.50"],
    ]
    assert list(csv.reader(usage(*flags, "-ocsv").out.splitlines(), quoting=csv.QUOTE_NONNUMERIC)) == [
        ["queue", "namespace", "gpuHours", "lostGpuHours", "lostToReclaimed"],
        ["'=1+1\\r", "007", 1 / 3600, 0, 0],
        ["team", "ml", 3, 0.5, 0.5],
    ]
    printed = usage("--since=2026-03-03T11:00:00Z", "--until=2026-03-03T12:00:00Z", "--by=model", "-ojson")
    assert json.loads(printed.out)["usage"] == [
        {"model": "H100", "gpuHours": 1, "lostGpuHours": 0, "lostTo": {}}
    ]
    assert "whole days" in printed.err


def test_the_manuals_bill_is_what_the_command_prints(api, usage):
    counted_to = int(parse_time("2026-02-01T09:14:07Z"))
    day, research = counted_to // DAY, Account("research", "ml", "H100")
    amounts = {
        research: {day: 2210 * HOUR + HOUR // 2},
        research._replace(reason="Preempted"): {day: 32 * HOUR},
        research._replace(reason="Reclaimed"): {day: 64 * HOUR},
        Account("vision", "ml", "A100"): {day: 415 * HOUR + HOUR // 4},
    }
    api.create(bill_manifest(BILL, Bill(counted_to, 0, amounts)))
    page = ROOT / "docs/bill.md"
    arguments = blocks(page, "sh")[0].removeprefix("moorage usage").split()
    assert usage(*arguments).out == blocks(page, "text")[0]


def test_a_tenants_bill_is_never_taken_for_the_schedulers(api, usage):
    amounts = {TEAM: {int(time.time()) // DAY: HOUR}}
    api.create(namespace("ml"))
    api.create_all(bill_manifest(key, Bill(0, 0, amounts)) for key in (BILL, "ml/moorage-bill"))
    assert "several bills" in usage(status=2).err
    assert seconds(usage, "--bill", BILL, "--bill", BILL)[0] == 3600
    assert "no ConfigMap ml/other" in usage("--bill=ml/other", status=2).err


def test_a_user_without_the_right_is_told_which(usage, proxy):
    proxy.fault = lambda seen: 403
    assert "moorage-read-usage" in usage(status=1, kubeconfig=proxy.kubeconfig).err


@pytest.mark.parametrize(
    "flag", ["--since=soon", "--since=2026-02-30", "--since=9999-12-31", "--until=1970-01-01", "--bill=a"]
)
def test_an_unusable_flag_is_named(flag, capsys):
    assert run_command(["usage", flag]) == 2 and flag.partition("=")[0] in capsys.readouterr().err
