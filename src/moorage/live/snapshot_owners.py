"""The part of a snapshot that follows from its pods: their owners of kinds that Moorage does not know."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from moorage.kube.client import METADATA_LIST, Client
from moorage.kube.discovery import NO_SUCH_KIND, discover
from moorage.kube.errors import KubeError
from moorage.kube.listing import pages
from moorage.kube.nesting import pruned
from moorage.kube.resource import Resource
from moorage.objects.kinds import OTHER_OWNER, Kind, kind_of
from moorage.objects.owners.others import controllers_of, group_kind, is_other, key_of_owner, possible_keys
from moorage.objects.snapshot import not_listed_manifest, snapshot_manifest
from moorage.objects.wire.meta import Metadata, Object, OwnerReference
from moorage.objects.wire.workloads import OtherOwner


class OwnerReader:
    """Lists each kind once, as metadata. `failed` has the resources that could not be listed."""

    def __init__(self, client: Client, not_listed: Mapping[Kind, KubeError]) -> None:
        self.failed: dict[Resource, KubeError] = {}
        self._client = client
        self._not_listed = not_listed
        self._causes: dict[str, str] = {}  # by `Kind.group`; empty for a kind that was listed
        self._owners: dict[str, OtherOwner] = {}

    async def owners_of(self, objects: Iterable[Metadata]) -> list[dict[str, Any]]:
        """Return the objects' direct and indirect owners. One that cannot be listed has only its name."""
        manifests: dict[str, dict[str, Any]] = {}
        references = list(controllers_of(objects))
        while references:
            await self._list({group_kind(each) for each, _ in references if is_other(each)})
            found = []
            for reference, namespace in references:
                keys = possible_keys(reference, namespace)
                key = next((key for key in keys if key in self._owners), keys[0])
                if key in manifests:
                    continue
                if owner := self._owners.get(key):
                    manifests[key] = snapshot_manifest(OTHER_OWNER, owner)
                    found.append(owner.metadata)
                elif cause := self._cause(reference):
                    manifests[key] = not_listed_manifest(reference, namespace, cause)
            references = list(controllers_of(found))
        return [manifests[key] for key in sorted(manifests)]

    def _cause(self, reference: OwnerReference) -> str:
        kind = kind_of(reference.api_version, reference.kind)
        if kind is None:
            return self._causes.get(group_kind(reference), "")
        return _describe(self._not_listed[kind]) if kind.owner and kind in self._not_listed else ""

    async def _list(self, kinds: set[str]) -> None:
        new = kinds - self._causes.keys()
        self._causes |= dict.fromkeys(new, NO_SUCH_KIND)
        for kind, resource in (await discover(self._client, new) if new else {}).items():
            try:
                async for page in pages(self._client, resource.path(), {}, METADATA_LIST):
                    for raw in page.items or ():
                        metadata = msgspec.json.decode(pruned(raw), type=Object).metadata
                        owner = OtherOwner(metadata, resource.api_version, kind.partition(".")[0])
                        self._owners[key_of_owner(owner)] = owner
                self._causes[kind] = ""
            except KubeError as error:
                self.failed[resource], self._causes[kind] = error, _describe(error)


def _describe(error: KubeError) -> str:
    return f"the snapshot could not list its kind: {error}"
