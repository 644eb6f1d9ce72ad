"""Reads how pods ended while this scheduler did not watch, from the API server's recent history."""

from collections.abc import AsyncIterator
from typing import Any

from moorage.kube.client import Client
from moorage.kube.resource import PODS
from moorage.kube.watch import past_changes
from moorage.model.tasks import Task
from moorage.objects.catalog import Catalog
from moorage.objects.kinds import POD
from moorage.objects.wire.meta import Unreadable


async def ended_pods(client: Client, catalog: Catalog, since: str, until: str) -> AsyncIterator[Task]:
    """Yield, in order, each state between two resourceVersions in which a bound pod is finished or gone."""
    async for raw, is_deleted in past_changes(client, PODS, since, until):
        wire = POD.decode(raw)
        pod: Any = wire.partial if isinstance(wire, Unreadable) else wire
        if (is_deleted or pod.status.has_ended) and (task := catalog.read_ended_pod(pod)):
            yield task
