import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from moorage.kube.client import Client
from moorage.kube.config import load_config
from moorage.live import usage_store
from moorage.live.driver import Options
from moorage.live.gpu_binding.kai import GpuBindingConfig
from moorage.live.term import LeaderTerm
from moorage.model.format import format_time
from moorage.model.settings import Settings
from moorage.objects.writes.cards import HolderSpec
from tests.support.cluster import bound, node, pod
from tests.support.live import gang
from tests.support.manifests import queue
from tests.support.replicas import leads, lease_flags
from tests.support.usage import RECORD, record, stored_seconds
from tests.support.waiting import eventually

PERIOD = 0.2


def submit(api, name):
    """Creates a gang that takes the whole cluster, in the queue that its name begins with."""
    api.create_all(gang(name, 2, gpus=8, group={"queue": name[0]}))


def end(api, name):
    for index in range(2):
        api.delete("pods", f"{name}-{index}", grace=0)


def running(api):
    pods = bound(api)
    return {name.partition("-")[0] for name in pods} if len(pods) == 2 else set()


@pytest.fixture
def rivals(api):
    """Two equal queues. Name and age favour both jobs of `a` over that of `b`."""
    api.create_all([node("n0"), node("n1"), queue("a"), queue("b")])
    for name in ("a1", "a2", "b1"):
        submit(api, name)


def a_ahead():
    return record(at=format_time(time.time()), a=(16, 8), b=(0, 8))


def test_queues_take_turns_across_a_restart(api, rivals, start_scheduler):
    scheduler = start_scheduler()
    assert eventually(lambda: running(api)) == {"a1"}
    first_write = eventually(lambda: stored_seconds(api, "a"))
    time.sleep(1.1)
    assert scheduler.terminate() == 0
    assert stored_seconds(api, "a") > first_write + 16
    end(api, "a1")
    start_scheduler()
    assert eventually(lambda: running(api)) == {"b1"}


def test_queues_take_turns_across_a_failover(api, rivals, proxy, start_scheduler):
    leader = start_scheduler(*lease_flags(3))
    eventually(lambda: stored_seconds(api, "a"))
    standby = start_scheduler(*lease_flags(3), kubeconfig=proxy.kubeconfig)
    assert running(api) == {"a1"} and not leads(standby) and not proxy.writes()
    leader.kill()
    end(api, "a1")
    assert eventually(lambda: running(api)) == {"b1"}
    eventually(lambda: stored_seconds(api, "b"))
    assert stored_seconds(api, "a") > 16


def test_a_turn_that_a_pod_claims_does_not_survive_its_bind(api, start_scheduler):
    api.create_all([node("n"), pod("p", 1, annotations={"moorage.dev/in-turn": "true"})])
    start_scheduler()
    eventually(lambda: bound(api))
    assert api.get("pods", "p")["metadata"]["annotations"]["moorage.dev/in-turn"] == ""


@pytest.fixture
def scheduling(proxy, monkeypatch):
    """Runs a scheduler in this process, through the proxy and with a short period. Yields its driver."""
    monkeypatch.setattr(usage_store, "FIRST_WRITE", PERIOD)
    monkeypatch.setattr(usage_store, "WRITE_PERIOD", PERIOD)
    monkeypatch.setattr(usage_store, "READ_TIMEOUT", 2.0)
    monkeypatch.setattr("moorage.live.driver._load_kernels", lambda: None)
    monkeypatch.setattr("moorage.live.driver.collect_briefly", lambda: asyncio.sleep(0))

    @asynccontextmanager
    async def run(namespace="default", **flags):
        gpu_binding = GpuBindingConfig(HolderSpec("moorage", "", "", ""))
        options = Options(frozenset({"moorage"}), gpu_binding, f"{namespace}/{RECORD}", **flags)
        async with Client(load_config(proxy.kubeconfig)) as client:
            term, stop = LeaderTerm(client, options, None), asyncio.Event()
            task = asyncio.create_task(term.run(stop))
            try:
                yield term.driver
            finally:
                stop.set()
                await task

    return run


async def until(check):
    return await asyncio.to_thread(eventually, check, 20)


def is_about_the_record(seen):
    return "configmaps" in seen.path and "kube-public" not in seen.path


def writes(proxy):
    return list(filter(is_about_the_record, proxy.writes()))


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]


async def test_the_record_is_written_while_anything_runs_and_only_then(api, proxy, scheduling):
    api.create(node("n"))
    async with scheduling() as driver:
        await until(lambda: driver.deciding)
        await asyncio.sleep(3 * PERIOD)
        assert not writes(proxy)
        api.create(pod("p", 8))
        await until(lambda: stored_seconds(api, "default") > 16)
        api.delete("pods", "p", grace=0)
        await until(lambda: time.monotonic() - writes(proxy)[-1].at > 4 * PERIOD)
        written = len(writes(proxy))
    assert len(writes(proxy)) == written


async def test_deleting_the_record_resets_the_past(api, rivals, scheduling):
    api.create(a_ahead())
    async with scheduling():
        assert await until(lambda: running(api)) == {"b1"}
        api.delete("configmaps", RECORD)
        await until(lambda: stored_seconds(api, "b"))
        assert stored_seconds(api, "a") == 0


async def test_a_dry_run_reads_the_record_and_writes_nothing(api, rivals, proxy, scheduling, caplog):
    api.create(a_ahead())
    caplog.set_level("INFO", "moorage")
    async with scheduling(dry_run=True):
        await until(lambda: "would bind default/b1-0" in caplog.text)
        await asyncio.sleep(1 + 2 * PERIOD)
    assert "would bind default/a" not in caplog.text and not proxy.writes()


async def test_the_record_outlasts_a_time_without_past_usage(api, rivals, proxy, scheduling):
    api.create(a_ahead())
    async with scheduling() as driver:
        await until(lambda: stored_seconds(api, "b"))
        driver.configure(Settings(usage_half_life=0))
        await until(lambda: time.monotonic() - writes(proxy)[-1].at > 4 * PERIOD)
        before = stored_seconds(api, "b")
        driver.configure(Settings())
        await until(lambda: stored_seconds(api, "b") > before)
    assert stored_seconds(api, "a") == pytest.approx(16 * 3600, rel=1e-3)


@pytest.mark.parametrize("text, cause", [("{", "it is damaged"), ('{"version": 2}', "a newer Moorage")])
async def test_an_unusable_record_is_left_until_it_is_deleted(
    api, rivals, proxy, scheduling, caplog, text, cause
):
    api.create(record(text=text))
    async with scheduling():
        await until(lambda: running(api))
        await asyncio.sleep(1 + 2 * PERIOD)
        assert not writes(proxy)
        api.delete("configmaps", RECORD)
        await until(lambda: stored_seconds(api, "a"))
    (warning,) = warnings(caplog)
    assert "cannot use the ConfigMap default/moorage-usage" in warning and cause in warning


@pytest.mark.parametrize(
    "namespace, method, verb",
    [("absent", "", "write"), ("default", "POST", "write"), ("default", "GET", "read")],
)
async def test_a_missing_namespace_or_right_gives_one_warning(
    api, rivals, proxy, scheduling, caplog, namespace, method, verb
):
    proxy.fault = lambda seen: 403 if is_about_the_record(seen) and seen.method == method else None
    async with scheduling(namespace):
        await until(
            lambda: running(api) and len(proxy.requests(method or "POST", f"{namespace}/configmaps")) > 2
        )
    (warning,) = warnings(caplog)
    assert f"cannot {verb} the ConfigMap {namespace}/moorage-usage" in warning


async def test_a_record_that_is_read_late_is_not_replaced_with_less(api, rivals, proxy, scheduling):
    api.create(a_ahead())
    proxy.fault = lambda seen: 400 if "configmaps" in seen.path and seen.method == "GET" else None
    async with scheduling() as driver:
        assert await until(lambda: running(api)) == {"a1"}
        await until(driver.engine.past_usage)
        assert not writes(proxy)
        proxy.fault = lambda seen: None
        await until(lambda: stored_seconds(api, "a") > 16 * 3600)
