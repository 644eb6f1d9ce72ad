"""Finds the resource that serves a kind."""

import asyncio
from collections.abc import Collection
from typing import Any

import msgspec

from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.resource import Resource

TIMEOUT = 5.0
NO_SUCH_KIND = "the API server has no such kind"  # for a kind that `discover` leaves out


async def discover(client: Client, kinds: Collection[str]) -> dict[str, Resource]:
    """Return the resource of each `Kind.group` that can be watched, in its group's best version.

    A group whose server is down counts as absent. Raises KubeError if the groups cannot be listed.
    """
    wanted = {kind.partition(".")[2] for kind in kinds}
    groups = (await client.get("/apis")).get("groups") or ()
    # The API server lists a group's versions with the preferred one first.
    versions = [
        each["groupVersion"] for group in groups if group["name"] in wanted for each in group["versions"]
    ]
    versions += ["v1"] if "" in wanted else []
    found: dict[str, Resource] = {}
    served = await asyncio.gather(*(_resources(client, version) for version in versions))
    for version, resources in zip(versions, served, strict=True):
        for each in resources:
            kind = f"{each['kind']}.{version.rpartition('/')[0]}"
            if kind in kinds and "/" not in each["name"] and "watch" in each["verbs"]:
                found.setdefault(kind, Resource(version, each["name"]))
    return found


async def _resources(client: Client, version: str) -> list[dict[str, Any]]:
    path = f"/apis/{version}" if "/" in version else f"/api/{version}"
    try:
        answer = await client.request("GET", path, timeout=TIMEOUT, retry_for=0)
        return list(msgspec.json.decode(answer).get("resources") or ())
    except (KubeError, msgspec.DecodeError):
        return []
