"""Lists the records of recent moves for a snapshot, so that a plan keeps to the limits that `run` does."""

from collections.abc import Sequence
from contextlib import suppress

from moorage.kube.client import Client, Params
from moorage.kube.errors import ApiError
from moorage.kube.resource import CONFIG_MAPS
from moorage.objects.keys import MOVES_RECORD, USAGE_RECORD_NAME
from moorage.objects.moves import moves_manifest, moves_record_beside, parse_moves
from moorage.objects.writes.patches import Json

_FORBIDDEN = 403


async def move_records(client: Client, pods: Sequence[Json]) -> list[Json]:
    """A user who may not list all ConfigMaps gets the records of the schedulers among these pods."""
    found = await _list(client, "", {})
    if found is None:
        found = []
        named = ((pod["metadata"], pod["metadata"].get("labels", {}).get(USAGE_RECORD_NAME)) for pod in pods)
        keys = {(metadata["namespace"], moves_record_beside(usage)) for metadata, usage in named if usage}
        for namespace, name in sorted(keys):
            found += await _list(client, namespace, {"fieldSelector": f"metadata.name={name}"}) or ()
    records = []
    for each in found:
        with suppress(ValueError):  # `run` leaves a damaged record out too
            key = "{namespace}/{name}".format_map(each["metadata"])
            records.append(moves_manifest(key, parse_moves(each).moves))
    return records


async def _list(client: Client, namespace: str, selectors: Params) -> list[Json] | None:
    """Return None if listing is forbidden."""
    try:
        found = await client.get(CONFIG_MAPS.path(namespace), {"labelSelector": MOVES_RECORD, **selectors})
    except ApiError as error:
        if error.status == _FORBIDDEN:
            return None
        raise
    return found.get("items") or []
