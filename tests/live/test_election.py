import asyncio

from moorage.kube.client import Client
from moorage.kube.config import load_config
from moorage.live.election import Election, ElectionConfig
from moorage.objects.writes.leases import LeaseScope
from tests.support.replicas import LEASES

SCOPE = LeaseScope("moorage", "", frozenset({"moorage"}), frozenset())
CONFIG = ElectionConfig(SCOPE, "moorage", "default", duration=3600, renew_deadline=600, retry_period=0.1)


async def test_a_lease_that_is_taken_while_the_rivals_are_listed_stays_with_its_holder(api, proxy, caplog):
    caplog.set_level("INFO")
    async with Client(load_config(proxy.kubeconfig)) as client, asyncio.TaskGroup() as tasks:
        quick, slow = Election(client, CONFIG), Election(client, CONFIG)

        async def be_overtaken():
            await quick.acquire()
            await slow.watcher.refresh()
            return []

        slow._rivals.holders = be_overtaken
        running = [
            tasks.create_task(each) for each in (quick.watcher.run(), slow.watcher.run(), slow.acquire())
        ]
        async with asyncio.timeout(60):
            while "standing by" not in caplog.text and not slow.holds_lease():
                await asyncio.sleep(0.05)
        for task in running:
            task.cancel()
        assert quick.holds_lease() and not slow.holds_lease()
        assert api.get(LEASES, "moorage")["spec"]["holderIdentity"] == quick.identity
