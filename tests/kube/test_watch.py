import asyncio
from contextlib import asynccontextmanager
from typing import Literal

import msgspec

from moorage.kube import listing, watch
from moorage.kube.client import Client
from moorage.kube.config import load_access
from moorage.kube.resource import Resource
from moorage.kube.watch import Watcher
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
    """Yields the watcher and its news: "+name", "-name", or "!name" for one that cannot be decoded."""
    news = []

    def deliver(changes):
        news.extend(("!" if c.error else "-" if c.deleted else "+") + c.identity.name for c in changes)

    async with Client(load_access(kubeconfig)) as client:
        watcher = Watcher(client, resource, wire, deliver, namespace="default", **options)
        task = asyncio.create_task(watcher.run())
        try:
            await watcher.synced.wait()
            yield watcher, news
        finally:
            task.cancel()


async def until(check):
    await asyncio.to_thread(eventually, check)


async def test_a_malformed_object_affects_nothing_else(plane, api):
    api.create_all([config_map("a"), config_map("b", "plaid")])
    async with watching(plane.kubeconfig) as (_, news):
        assert news == ["+a", "!b"]
        api.create(config_map("c", "plaid"))
        api.patch("configmaps", "b", {"data": {"colour": "blue"}})
        api.delete("configmaps", "a")
        await until(lambda: news[2:] == ["!c", "+b", "-a"])


async def test_a_burst_gathers_for_longer_while_nobody_is_in_a_hurry(plane, api, monkeypatch):
    monkeypatch.setattr(watch, "BURST", 1)
    monkeypatch.setattr(watch, "UNHURRIED_PAUSE", 3600)
    async with watching(plane.kubeconfig) as (watcher, news):
        for name in "abc":
            watcher.is_unhurried = lambda: "+c" in news
            api.create(config_map(name))
            await until(lambda name=name: f"+{name}" in news)
        api.create(config_map("d"))
        await asyncio.sleep(0.3)
        assert news == ["+a", "+b", "+c"]


async def test_a_watch_that_is_behind_does_not_pause(plane, api, monkeypatch):
    monkeypatch.setattr(watch, "BURST", 1)
    monkeypatch.setattr(watch, "BURST_PAUSE", 3600)
    monkeypatch.setattr(watch, "READ_AHEAD", 1)
    async with watching(plane.kubeconfig) as (_, news):
        for name in "ab":
            api.create(config_map(name))
            await until(lambda name=name: f"+{name}" in news)
        assert news == ["+a", "+b"]


async def test_pages_shrink_for_fat_objects(proxy, api, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_BYTES", 150_000)
    api.create_all(config_map(f"m{i:02}", padding="x" * 10_000) for i in range(50))
    async with watching(proxy.kubeconfig) as (_, news):
        assert news == [f"+m{i:02}" for i in range(50)]
    assert len(proxy.requests("GET", "limit=")) == 4


async def test_a_cut_watch_resumes_without_listing(proxy, api):
    async with watching(proxy.kubeconfig) as (_, news):
        api.create(config_map("a"))
        await until(lambda: news)
        proxy.cut_watches()
        api.create(config_map("b"))
        await until(lambda: news == ["+a", "+b"])
    assert len(proxy.requests("GET", "limit=")) == 1


async def test_what_happened_in_lost_history_is_worked_out(proxy, api):
    api.create_all(map(config_map, ["kept", "deleted", "replaced", "changed"]))
    proxy.fault = lambda seen: 503 if "watch=true" in seen.path else None
    async with watching(proxy.kubeconfig) as (_, news):
        news.clear()
        api.delete("configmaps", "deleted")
        api.delete("configmaps", "replaced")
        api.create(config_map("replaced"))
        api.patch("configmaps", "changed", {"data": {"colour": "blue"}})
        proxy.fault = first(1, 410, "GET", "watch=true")
        await until(lambda: news == ["+changed", "-replaced", "+replaced", "-deleted"])


async def test_a_silent_watch_is_given_up(proxy, api):
    proxy.fault = first(1, "stall", "GET", "watch=true")
    async with watching(proxy.kubeconfig, silence=1.5) as (_, news):
        api.create(config_map("a"))
        await until(lambda: news == ["+a"])


async def test_refresh_returns_though_the_watch_ends_at_that_moment(proxy, monkeypatch):
    async with asyncio.timeout(60), watching(proxy.kubeconfig) as (watcher, _):
        await until(lambda: proxy.requests("GET", "watch=true"))
        monkeypatch.setattr(watcher, "_list_again", proxy.cut_watches)  # the interruption is not felt
        await asyncio.sleep(0.3)
        await watcher.refresh()
    assert len(proxy.requests("GET", "limit=")) == 2


async def test_refresh_catches_up_though_the_watch_is_stuck(proxy, api):
    proxy.fault = lambda seen: "stall" if "watch=true" in seen.path else None
    async with watching(proxy.kubeconfig) as (watcher, news):
        api.create(config_map("a"))
        await watcher.refresh()
        assert news == ["+a"]
