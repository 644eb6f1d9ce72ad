"""Lists the records of past usage and recent moves for a snapshot, so that a plan decides as `run` does.

A user who may not list all ConfigMaps gets the records of the schedulers that are among the given pods.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from moorage.kube.client import Client
from moorage.kube.errors import ApiError
from moorage.kube.resource import CONFIG_MAPS
from moorage.objects.keys import MOVES_RECORD, USAGE_RECORD, USAGE_RECORD_NAME
from moorage.objects.moves import moves_manifest, moves_record_beside, parse_moves
from moorage.objects.usage import record_manifest, record_text
from moorage.objects.writes.patches import Json


async def usage_records(client: Client, pods: Sequence[Json]) -> list[Json]:
    """Return the records without anything else that their ConfigMaps hold."""
    found = await _labelled(client, USAGE_RECORD, _usage_keys(pods))
    return [record_manifest(_key(each), record_text(each)) for each in found]


async def move_records(client: Client, pods: Sequence[Json]) -> list[Json]:
    records = []
    for each in await _labelled(client, MOVES_RECORD, map(moves_record_beside, _usage_keys(pods))):
        with suppress(ValueError):  # `run` leaves a damaged record out too
            records.append(moves_manifest(_key(each), parse_moves(each).moves))
    return records


def _usage_keys(pods: Sequence[Json]) -> Iterable[str]:
    for pod in pods:
        if name := pod["metadata"].get("labels", {}).get(USAGE_RECORD_NAME):
            yield f"{pod['metadata']['namespace']}/{name}"


async def _labelled(client: Client, label: str, keys: Iterable[str]) -> list[Json]:
    """List the ConfigMaps with this label: in all namespaces or, if that is forbidden, those with `keys`."""
    found = await list_config_maps(client, "", labelSelector=label)
    if found is None:
        found = []
        for key in sorted(set(keys)):
            namespace, _, name = key.partition("/")
            by_name = f"metadata.name={name}"
            found += (
                await list_config_maps(client, namespace, labelSelector=label, fieldSelector=by_name) or ()
            )
    return found


async def list_config_maps(client: Client, namespace: str, **selectors: str) -> list[Json] | None:
    """Return None if listing is forbidden."""
    try:
        found = await client.get(CONFIG_MAPS.path(namespace), selectors)
    except ApiError as error:
        if error.status == 403:
            return None
        raise
    return found.get("items") or []


def _key(config_map: Json) -> str:
    return "{namespace}/{name}".format_map(config_map["metadata"])
