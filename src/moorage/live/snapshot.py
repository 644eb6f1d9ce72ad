"""One reading of everything in a cluster that a plan needs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from moorage.kube.client import Client
from moorage.kube.config import Access
from moorage.kube.errors import ApiError
from moorage.kube.listing import pages
from moorage.kube.nesting import pruned
from moorage.live.paths import resource_of
from moorage.objects import kinds
from moorage.objects.kinds import KINDS, Kind
from moorage.objects.snapshot import snapshot_manifest

_FORBIDDEN, _NOT_FOUND = 403, 404
_PATIENCE_SECONDS = 2.0
_PODS_AND_GROUPS = (kinds.VOLCANO_GROUP, kinds.KAI_GROUP, kinds.COSCHEDULING_GROUP, kinds.POD)


@dataclass
class Snapshot:
    manifests: list[dict[str, Any]] = field(default_factory=list)
    forbidden: dict[Kind, ApiError] = field(default_factory=dict)  # kinds that exist and may not be listed

    def gaps(self) -> list[str]:
        """What is missing. Raises the API server's refusal if that is pods or nodes."""
        for kind in (kinds.POD, kinds.NODE):
            if kind in self.forbidden:
                raise self.forbidden[kind]
        return [f"left out {resource_of(kind)}: you may not list them" for kind in self.forbidden]


def take_snapshot(access: Access) -> Snapshot:
    return asyncio.run(_read(access, KINDS, ""))


def namespace_snapshot(access: Access, namespace: str) -> Snapshot:
    """Only the pods and groups of one namespace."""
    return asyncio.run(_read(access, _PODS_AND_GROUPS, namespace))


async def _read(access: Access, wanted: Sequence[Kind], namespace: str) -> Snapshot:
    snapshot = Snapshot()
    listed: dict[Kind, list[dict[str, Any]]] = {}
    async with Client(access, patience=_PATIENCE_SECONDS) as client:
        # Pods are read first, so that whatever a pod refers to is at least as new as the pod.
        for kind in reversed(wanted):
            try:
                listed[kind] = [
                    snapshot_manifest(kind, kind.decode(pruned(raw)))
                    async for page in pages(client, resource_of(kind).path(namespace), {})
                    for raw in page.items or ()
                ]
            except ApiError as error:
                if error.status not in (_FORBIDDEN, _NOT_FOUND):
                    raise
                if error.status == _FORBIDDEN and await _is_served(client, kind):
                    snapshot.forbidden[kind] = error
    snapshot.manifests = [manifest for kind in wanted for manifest in listed.get(kind, ())]
    return snapshot


async def _is_served(client: Client, kind: Kind) -> bool:
    """Permission is checked before existence, so a refusal alone does not tell."""
    if not kind.optional:
        return True
    try:
        served = await client.get(f"/apis/{kind.api_version}")
    except ApiError as error:
        return error.status != _NOT_FOUND
    return any(resource["name"] == kind.plural for resource in served.get("resources") or ())
