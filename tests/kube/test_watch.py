import asyncio
from contextlib import asynccontextmanager
from typing import Literal

import msgspec

from moorage.kube import listing, watch
from moorage.kube.client import Client
from moorage.kube.config import load_config
from moorage.kube.errors import ApiError
from moorage.kube.resource import Resource
from moorage.kube.watch import Watcher
from tests.support.cycles import uncollected
from tests.support.proxy import first
from tests.support.waiting import eventually

MAPS = Resource("v1", "configmaps")


class Data(msgspec.Struct):
    colour: Literal["red", "blue"]


class ConfigMap(msgspec.Struct):
    data: Data


def config_map(name, colour="red", **more):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"colour": colour, **more},
    }


@asynccontextmanager
async def watching(kubeconfig, resource=MAPS, wire=ConfigMap, **options):
    """Yields the watcher and its changes: "+name", "-name", or "!name" for one that cannot be decoded."""
    delivered = []

    def deliver(changes):
        delivered.extend(("!" if c.error else "-" if c.deleted else "+") + c.identity.name for c in changes)

    async with Client(load_config(kubeconfig)) as client:
        watcher = Watcher(client, resource, wire, deliver, namespace="default", **options)
        task = asyncio.create_task(watcher.run())
        try:
            await watcher.synced.wait()
            yield watcher, delivered
        finally:
            task.cancel()


async def until(check):
    await asyncio.to_thread(eventually, check)


async def test_a_malformed_object_affects_nothing_else(plane, api):
    api.create_all([config_map("a"), config_map("b", "plaid")])
    async with watching(plane.kubeconfig) as (_, delivered):
        assert delivered == ["+a", "!b"]
        api.create(config_map("c", "plaid"))
        api.patch("configmaps", "b", {"data": {"colour": "blue"}})
        api.delete("configmaps", "a")
        await until(lambda: delivered[2:] == ["!c", "+b", "-a"])


async def test_a_burst_is_batched_for_longer_while_the_consumer_is_busy(plane, api, monkeypatch):
    monkeypatch.setattr(watch, "BURST", 1)
    monkeypatch.setattr(watch, "BUSY_PAUSE", 3600)
    async with watching(plane.kubeconfig) as (watcher, delivered):
        for name in "abc":
            watcher.is_consumer_busy = lambda: "+c" in delivered
            api.create(config_map(name))
            await until(lambda name=name: f"+{name}" in delivered)
        api.create(config_map("d"))
        await asyncio.sleep(0.3)
        assert delivered == ["+a", "+b", "+c"]


async def test_a_watch_that_is_behind_does_not_pause(plane, api, monkeypatch):
    monkeypatch.setattr(watch, "BURST", 1)
    monkeypatch.setattr(watch, "BURST_PAUSE", 3600)
    monkeypatch.setattr(watch, "READ_AHEAD", 1)
    async with watching(plane.kubeconfig) as (_, delivered):
        for name in "ab":
            api.create(config_map(name))
            await until(lambda name=name: f"+{name}" in delivered)
        assert delivered == ["+a", "+b"]


async def test_pages_shrink_for_large_objects(proxy, api, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_BYTES", 150_000)
    api.create_all(config_map(f"m{i:02}", padding="x" * 10_000) for i in range(50))
    async with watching(proxy.kubeconfig) as (_, delivered):
        assert delivered == [f"+m{i:02}" for i in range(50)]
    assert len(proxy.requests("GET", "limit=")) == 4


async def test_a_cut_watch_resumes_without_listing(proxy, api):
    async with watching(proxy.kubeconfig) as (_, delivered):
        api.create(config_map("a"))
        await until(lambda: delivered)
        proxy.cut_watches()
        api.create(config_map("b"))
        await until(lambda: delivered == ["+a", "+b"])
    assert len(proxy.requests("GET", "limit=")) == 1


async def test_a_relist_after_410_delivers_the_missed_changes(proxy, api):
    api.create_all(map(config_map, ["kept", "deleted", "replaced", "changed"]))
    proxy.fault = lambda seen: 503 if "watch=true" in seen.path else None
    async with watching(proxy.kubeconfig) as (_, delivered):
        delivered.clear()
        api.delete("configmaps", "deleted")
        api.delete("configmaps", "replaced")
        api.create(config_map("replaced"))
        api.patch("configmaps", "changed", {"data": {"colour": "blue"}})
        proxy.fault = first(1, 410, "GET", "watch=true")
        await until(lambda: delivered == ["+changed", "-replaced", "+replaced", "-deleted"])


async def test_a_silent_watch_times_out_and_restarts(proxy, api):
    proxy.fault = first(1, "stall", "GET", "watch=true")
    async with watching(proxy.kubeconfig, silence=1.5) as (_, delivered):
        api.create(config_map("a"))
        await until(lambda: delivered == ["+a"])


async def test_refresh_returns_though_the_watch_ends_at_that_moment(proxy, monkeypatch):
    async with asyncio.timeout(60), watching(proxy.kubeconfig) as (watcher, _):
        await until(lambda: proxy.requests("GET", "watch=true"))
        monkeypatch.setattr(watcher, "_relist", proxy.cut_watches)  # the interruption is missed
        await asyncio.sleep(0.3)
        await watcher.refresh()
    assert len(proxy.requests("GET", "limit=")) == 2


async def test_refresh_catches_up_though_the_watch_is_stuck(proxy, api):
    proxy.fault = lambda seen: "stall" if "watch=true" in seen.path else None
    async with watching(proxy.kubeconfig) as (watcher, delivered):
        api.create(config_map("a"))
        await watcher.refresh()
        assert delivered == ["+a"]


async def test_the_poll_for_an_absent_kind_leaves_nothing_to_the_cycle_collector(plane):
    absent = Resource("no.such/v1", "things")
    with uncollected(ApiError) as errors:
        async with watching(plane.kubeconfig, absent, optional=True) as (watcher, _):
            for _ in range(5):
                await watcher.refresh()
            assert errors() == 0
