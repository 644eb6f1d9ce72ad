"""Reads and writes the ConfigMaps in which the scheduler keeps its own records."""

from collections.abc import Callable

import msgspec

from moorage.kube.client import MERGE_PATCH, METADATA_ONLY, Client
from moorage.kube.errors import KubeError
from moorage.kube.listing import Change, identify
from moorage.kube.resource import CONFIG_MAPS
from moorage.kube.watch import Watcher
from moorage.objects.writes.patches import Json


async def read_record(client: Client, key: str) -> Json | None:
    """Return the ConfigMap, or None. It is listed by its name, which needs no right beyond a watch's."""
    namespace, _, name = key.partition("/")
    found = await client.get(CONFIG_MAPS.path(namespace), {"fieldSelector": f"metadata.name={name}"})
    return next(iter(found.get("items") or ()), None)


def record_watcher(client: Client, key: str, deliver: Callable[[list[Change[Json]]], None]) -> Watcher[Json]:
    namespace, _, name = key.partition("/")
    by_name = {"fieldSelector": f"metadata.name={name}"}
    return Watcher(client, CONFIG_MAPS, dict, deliver, namespace=namespace, selectors=by_name, optional=True)


def is_outdated(error: KubeError, version: str | None) -> bool:
    """True if `write_record` failed only because that version is no longer the stored one."""
    return error.status == 409 or (error.status == 404 and version is not None)


def version_of(config_map: Json | None) -> str | None:
    return config_map["metadata"]["resourceVersion"] if config_map else None


async def write_record(client: Client, manifest: Json, version: str | None) -> str:
    """Replace that version of the ConfigMap, or create it if there is none. Return the new version.

    The API server refuses the write if another has come between, so no writer undoes what it has not read.
    """
    metadata = manifest["metadata"]
    if version is None:
        path = CONFIG_MAPS.path(metadata["namespace"])
        answer = await client.request("POST", path, manifest, accept=METADATA_ONLY)
    else:
        path = CONFIG_MAPS.path(metadata["namespace"], metadata["name"])
        patch = manifest | {"metadata": metadata | {"resourceVersion": version}}
        answer = await client.request("PATCH", path, patch, content_type=MERGE_PATCH, accept=METADATA_ONLY)
    return identify(msgspec.Raw(answer)).resource_version
