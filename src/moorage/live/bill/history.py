"""Reads which pods were deleted while no scheduler ran, from the API server's recent history."""

from collections.abc import AsyncIterator

from moorage.kube.client import Client
from moorage.kube.resource import PODS
from moorage.kube.watch import past_deletions
from moorage.model.tasks import Task
from moorage.objects.catalog import Catalog
from moorage.objects.kinds import POD
from moorage.objects.wire.meta import Unreadable


async def deleted_pods(client: Client, catalog: Catalog, since: str, until: str) -> AsyncIterator[Task]:
    """Yield the last state of each bound pod that was deleted between two resourceVersions."""
    async for raw in past_deletions(client, PODS, since, until):
        wire = POD.decode(raw)
        if task := catalog.read_deleted_pod(wire.partial if isinstance(wire, Unreadable) else wire):
            yield task
