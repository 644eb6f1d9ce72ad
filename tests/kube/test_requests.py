import asyncio

import pytest

from moorage.kube.client import LARGE_BODY, Client
from moorage.kube.config import load_config
from moorage.kube.connections import Connection
from moorage.kube.errors import ApiError, NoResponse, NotSent
from moorage.kube.resource import Resource
from tests.support.cycles import uncollected
from tests.support.proxy import first

MAPS = Resource("v1", "configmaps")
BODY = {"metadata": {"name": "a"}}


@pytest.fixture
async def client(proxy):
    async with Client(load_config(proxy.kubeconfig)) as client:
        yield client


async def test_a_throttled_write_waits_for_retry_after(proxy, client):
    proxy.fault = first(1, (429, {"Retry-After": "1"}), "POST", "configmaps")
    await client.create(MAPS.path("default"), BODY)
    refused, accepted = proxy.writes()
    assert accepted.at - refused.at >= 1


@pytest.mark.parametrize("fault, error", [("mute", NoResponse), (500, ApiError)])
async def test_a_write_that_may_have_applied_is_not_repeated_but_a_read_is(proxy, client, fault, error):
    proxy.fault = first(1, fault, "POST", "configmaps")
    with pytest.raises(error):
        await client.create(MAPS.path("default"), BODY)
    assert len(proxy.writes()) == 1
    proxy.fault = first(2, fault, "GET", "configmaps")
    assert (await client.get(MAPS.path("default")))["kind"] == "ConfigMapList"


async def test_the_guard_is_asked_before_every_attempt_at_a_write(proxy, client):
    def only_while_nothing_is_written():
        if proxy.writes():
            raise NotSent("no longer the leader")

    client.before_write = only_while_nothing_is_written
    proxy.fault = first(1, 429, "POST", "configmaps")
    with pytest.raises(NotSent, match="no longer the leader"):
        await client.create(MAPS.path("default"), BODY)
    assert (await client.get(MAPS.path("default")))["items"] == []


async def test_the_guard_is_asked_again_once_a_connection_is_made(proxy, client):
    def refuse():
        raise NotSent("no longer the leader")

    answers = iter([lambda: None, refuse])
    client.before_write = lambda: next(answers)()
    with pytest.raises(NotSent, match="no longer the leader"):
        await client.create(MAPS.path("default"), BODY)
    assert not proxy.writes()


async def test_a_deletion_by_uid_spares_a_new_object_of_the_same_name(client):
    uid = (await client.create(MAPS.path("default"), BODY))["metadata"]["uid"]
    for given, left in (("an earlier one", 1), (uid, 0), (uid, 0)):
        await client.delete(MAPS.path("default", "a"), uid=given)
        assert len((await client.get(MAPS.path("default")))["items"]) == left


async def test_requests_beyond_the_burst_are_rate_limited(proxy):
    loop = asyncio.get_running_loop()
    async with Client(load_config(proxy.kubeconfig), qps=20, burst=2) as client:
        began = loop.time()
        await asyncio.gather(*(client.get("/version") for _ in range(8)))
        assert loop.time() - began >= 6 / 20


async def test_post_once_reports_each_error_and_recovers_from_it(proxy, client):
    outcomes = [
        ("drop", NoResponse, "closed"),
        ("stall", NoResponse, "timed out"),
        ((429, {"Retry-After": "7"}), ApiError, "injected fault"),
        ("mute", NoResponse, "closed"),
        (None, ApiError, "already exists"),
    ]
    for fault, error, cause in outcomes:
        proxy.fault = first(1, fault, "POST", "configmaps")
        with pytest.raises(error, match=cause) as raised:
            await client.post_once(MAPS.path("default"), BODY, timeout=0.5 if fault == "stall" else 60)
        assert getattr(raised.value, "retry_after", None) == (7 if isinstance(fault, tuple) else None)
    await client.post_once(MAPS.path("default"), {"metadata": {"name": "b"}}, timeout=60)
    assert len((await client.get(MAPS.path("default")))["items"]) == 2


async def test_post_once_obeys_the_write_guard(proxy, client):
    def refuse():
        raise NotSent("no longer the leader")

    client.before_write = refuse
    with pytest.raises(NotSent):
        await client.post_once(MAPS.path("default"), BODY, timeout=60)
    assert not proxy.writes()


async def test_a_closed_connection_is_freed_without_the_cycle_collector(proxy):
    with uncollected(Connection) as connections:
        async with Client(load_config(proxy.kubeconfig)) as client:
            await client.post_once(MAPS.path("default"), BODY, timeout=60)
            assert connections() == 1
        async with asyncio.timeout(30):
            while connections() > 0:
                await asyncio.sleep(0.1)


async def test_watches_and_large_writes_each_keep_to_a_connection_of_their_own(proxy, client):
    await client.create(MAPS.path("default"), BODY)
    for _ in range(2):
        await asyncio.gather(*(client.get(MAPS.path("default", "a")) for _ in range(3)))
        await client.patch(MAPS.path("default", "a"), {"data": {"text": "x" * LARGE_BODY}})
        async with client.stream(MAPS.path(), {"watch": "true", "timeoutSeconds": 1}, silence=30) as chunks:
            assert [chunk async for chunk in chunks]
    for twice in (proxy.requests("GET", "watch=true"), proxy.requests("PATCH", "configmaps")):
        assert [seen for seen in proxy.seen if seen.port == twice[0].port] == twice
