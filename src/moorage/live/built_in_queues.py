"""Creates the queues that Volcano's webhook and controllers expect its scheduler to have made."""

import asyncio
import logging
from collections.abc import Callable

from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.rate_limit import Backoff
from moorage.live.informers import Informers
from moorage.live.paths import resource_of
from moorage.model.queues import DEFAULT_QUEUE, ROOT_QUEUE
from moorage.model.settings import Settings
from moorage.objects.kinds import KAI_QUEUE, VOLCANO_QUEUE
from moorage.objects.writes.queues import built_in_queue

log = logging.getLogger(__name__)


async def create_built_in_queues(
    client: Client, informers: Informers, settings: Callable[[], Settings]
) -> None:
    """Create the queues only when the Queue CRD appears, so that an operator can still delete them."""

    def should_create() -> bool:
        return informers.watchers[VOLCANO_QUEUE].served and not settings().coexist

    while True:
        await informers.until(should_create)
        for name in (ROOT_QUEUE, DEFAULT_QUEUE):
            backoff = Backoff(first=1.0, longest=60.0)
            while should_create() and not await _ensure_queue(client, informers, name):
                await asyncio.sleep(backoff.delay())
        await informers.until(lambda: not should_create())


async def _ensure_queue(client: Client, informers: Informers, name: str) -> bool:
    if informers.catalog.get(VOLCANO_QUEUE, name) or informers.catalog.get(KAI_QUEUE, name):
        return True
    try:
        await client.create(resource_of(VOLCANO_QUEUE).path(), built_in_queue(name))
    except KubeError as error:
        if error.status == 409:
            return True
        log.warning("cannot create the queue %s: %s", name, error)
        return False
    log.info("created the queue %s", name)
    return True
