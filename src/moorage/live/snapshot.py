"""Lists, once, everything in a cluster that a plan needs."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from moorage.kube.client import Client
from moorage.kube.config import ClusterConfig
from moorage.kube.errors import ApiError, KubeError
from moorage.kube.listing import Page, pages
from moorage.kube.nesting import pruned
from moorage.kube.resource import CONFIG_MAPS, Resource
from moorage.live.paths import resource_of
from moorage.live.snapshot_owners import OwnerReader
from moorage.live.snapshot_records import move_records, usage_records
from moorage.objects import kinds
from moorage.objects.kinds import KINDS, Kind
from moorage.objects.owners.queue import has_volcano_queue
from moorage.objects.snapshot import snapshot_manifest
from moorage.objects.wire import waiting
from moorage.objects.wire.meta import Metadata

_RETRY_SECONDS = 2.0
_ESSENTIAL = (kinds.POD, kinds.NODE)
_JOB_KINDS = (
    kinds.VOLCANO_JOB,
    *kinds.OWNER_KINDS,
    *kinds.POD_GROUPS,
    kinds.WORKLOAD,
    kinds.RESERVATION,
    kinds.POD,
)


@dataclass
class Snapshot:
    manifests: list[dict[str, Any]] = field(default_factory=list)
    forbidden: dict[Kind, KubeError] = field(default_factory=dict)  # kinds that exist and may not be listed
    failed: dict[Resource, KubeError] = field(default_factory=dict)  # lists that a plan can do without

    def gaps(self) -> list[str]:
        """Describe each kind that was left out. Raise the API server's 403 if that is pods or nodes."""
        for kind in _ESSENTIAL:
            if kind in self.forbidden:
                raise self.forbidden[kind]
        causes = dict.fromkeys(map(resource_of, self.forbidden), "you may not list them") | self.failed
        return [f"left out {resource}: {cause}" for resource, cause in causes.items()]


class _ManifestWriter:
    """Makes manifests of listed objects. Give it the pods first, then the PodGroups, then the workloads."""

    def __init__(self) -> None:
        self.owned: list[Metadata] = []  # the pods and owners whose own owners may name a queue
        self._with_pods: set[str] = set()  # UIDs of owners
        self._with_group: set[str] = set()

    def manifest(self, kind: Kind, data: bytes) -> dict[str, Any] | None:
        """A workload that waits for its PodGroup to be admitted keeps its templates, as it is demand."""
        wire = kind.decode(data)
        metadata = wire.metadata
        owners = [each.uid for each in metadata.owner_references]
        if kind is kinds.VOLCANO_JOB:
            return None if metadata.uid in self._with_pods else snapshot_manifest(kind, wire, expand=True)
        if kind is kinds.VOLCANO_GROUP:
            self._with_group.update(owners)
        elif kind is kinds.POD:
            self._with_pods.update(owners)
        if owners and (kind.owner or (kind is kinds.POD and not has_volcano_queue(metadata))):
            self.owned.append(metadata)
        waits = metadata.uid in self._with_group and metadata.uid not in self._with_pods
        if waits and kind.kind in kinds.KUBEFLOW_JOBS:
            return snapshot_manifest(kind, replace(kind, wire=waiting.TrainingJob).decode(data), expand=True)
        return snapshot_manifest(kind, wire)


def take_snapshot(config: ClusterConfig) -> Snapshot:
    return asyncio.run(_read(config, (kinds.VOLCANO_JOB, *KINDS), ""))


def namespace_snapshot(config: ClusterConfig, namespace: str) -> Snapshot:
    """List only the pods, groups, workloads and reservations of one namespace."""
    return asyncio.run(_read(config, _JOB_KINDS, namespace))


async def _read(config: ClusterConfig, wanted: Sequence[Kind], namespace: str) -> Snapshot:
    snapshot, writer = Snapshot(), _ManifestWriter()
    listed: dict[Kind, list[dict[str, Any]]] = {}
    async with Client(config, retry_for=_RETRY_SECONDS) as client:
        # Pods are read first, so that whatever a pod refers to is at least as new as the pod.
        for kind in reversed(wanted):
            try:
                listed[kind] = [
                    manifest
                    async for page in _pages_of(client, kind, namespace)
                    for raw in page.items or ()
                    if (manifest := writer.manifest(kind, pruned(raw)))
                ]
            except KubeError as error:
                await _record_failure(snapshot, client, kind, error)
        snapshot.manifests = [manifest for kind in wanted for manifest in listed.get(kind, ())]
        if not namespace:
            failed = {
                kind: snapshot.failed[each]
                for kind in wanted
                if (each := resource_of(kind)) in snapshot.failed
            }
            owners = OwnerReader(client, {**snapshot.forbidden, **failed})
            snapshot.manifests += await owners.owners_of(writer.owned)
            snapshot.failed |= owners.failed
            try:
                snapshot.manifests += await usage_records(client, listed.get(kinds.POD, ()))
                snapshot.manifests += await move_records(client, listed.get(kinds.POD, ()))
            except KubeError as error:
                snapshot.failed[CONFIG_MAPS] = error
    return snapshot


async def _pages_of(client: Client, kind: Kind, namespace: str) -> AsyncIterator[Page]:
    """List the kind in the newest version that the API server has."""
    *newer, oldest = resource_of(kind).in_each_version()
    for resource in (*newer, oldest):
        try:
            async for page in pages(client, resource.path(namespace), {}):
                yield page
            return
        except ApiError as error:
            if error.status != 404 or resource is oldest:
                raise


async def _record_failure(snapshot: Snapshot, client: Client, kind: Kind, error: KubeError) -> None:
    """Record that a kind could not be listed, or raise if a snapshot without it would mislead."""
    if error.status == 403:
        if await _is_served(client, kind):
            snapshot.forbidden[kind] = error
    elif error.status == 404:
        if kind in _ESSENTIAL:
            raise KubeError(f"{client.config.server} has no {kind.plural}: is it an API server's address?")
    elif kind.is_operator_owner:
        snapshot.failed[resource_of(kind)] = error
    else:
        raise error


async def _is_served(client: Client, kind: Kind) -> bool:
    """Ask discovery whether the kind exists. A 403 does not say, since authorization is checked first."""
    if not kind.optional:
        return True
    for each in resource_of(kind).in_each_version():
        try:
            served = await client.get(f"/apis/{each.api_version}")
        except ApiError as error:
            if error.status != 404:
                return True
        else:
            if any(resource["name"] == kind.plural for resource in served.get("resources") or ()):
                return True
    return False
