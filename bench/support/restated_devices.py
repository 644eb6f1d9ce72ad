"""Restates a random pod as several plainer ones, of which one fits a node exactly if the pod itself does.

They have no `firstAvailable`, no constraint, and no `nvidia.com/gpu` that a device plugin meets. Those are
the features in which kube-scheduler 1.34.3 has the bugs that docs/benchmarks.md lists.
"""

import json
from collections.abc import Iterator
from itertools import permutations, product
from typing import NamedTuple

from bench.support.random_devices import DRA, EXTENDED
from bench.support.random_storage import Json, manifest


class Restated(NamedTuple):
    pod: Json
    claims: list[Json]


def restated(pod: Json, claims: list[Json], node: Json, slices: list[Json]) -> Iterator[Restated]:
    """`claims` are the pod's own. It keeps those that are allocated already."""
    name, namespace, node_name = (
        pod["metadata"]["name"],
        pod["metadata"]["namespace"],
        node["metadata"]["name"],
    )
    (container,) = pod["spec"]["containers"]
    asked = int(container["resources"].get("limits", {}).get(EXTENDED, 0))
    if asked <= int(node["status"]["capacity"].get(EXTENDED, 0)):
        container = container | {"resources": {}}
    own = {each["metadata"]["name"] for each in claims}
    kept = [each["name"] for each in pod["spec"]["resourceClaims"] if each["name"] not in own]
    near = [each["spec"] for each in slices if each["spec"].get("nodeName", node_name) == node_name]
    ways = (_plain_requests(each["spec"]["devices"], near) for each in claims)
    for number, chosen in enumerate(product(*ways)):
        prefix = f"{name}-{node_name}-{number}"
        made = [
            manifest(
                DRA, "ResourceClaim", f"{prefix}-{index}", namespace, spec={"devices": {"requests": some}}
            )
            for index, some in enumerate(chosen)
        ]
        names = [*kept, *(each["metadata"]["name"] for each in made)]
        entries = [{"name": each, "resourceClaimName": each} for each in names]
        spec = {"containers": [container], "resourceClaims": entries}
        yield Restated(manifest("v1", "Pod", prefix, namespace, spec=spec), made)


def _plain_requests(devices: Json, slices: list[Json]) -> Iterator[list[Json]]:
    """Yield the claim's requests for each choice of alternatives, and of values that meet its constraint."""
    for chosen in product(*map(_alternatives, devices["requests"])):
        asks = dict(chosen)
        for pins in _pins(devices["constraints"], list(asks), slices) if "constraints" in devices else [{}]:
            yield [
                {
                    "name": name.partition("/")[0],
                    "exactly": ask | {"selectors": [*ask.get("selectors", ()), *pins.get(name, ())]},
                }
                for name, ask in asks.items()
            ]


def _alternatives(request: Json) -> list[tuple[str, Json]]:
    if "exactly" in request:
        return [(request["name"], request["exactly"])]
    return [
        (f"{request['name']}/{each['name']}", {key: each[key] for key in each.keys() - {"name"}})
        for each in request["firstAvailable"]
    ]


def _pins(constraints: list[Json], names: list[str], slices: list[Json]) -> Iterator[dict[str, list[Json]]]:
    """Yield selectors that fix the attribute for each request. Under `distinctAttribute` all counts are 1."""
    (constraint,) = constraints
    attribute = constraint.get("matchAttribute") or constraint["distinctAttribute"]
    listed = set(constraint.get("requests") or names)
    covered = [name for name in names if listed & {name, name.partition("/")[0]}]
    stated = (
        device["attributes"].get(attribute.removeprefix(f"{spec['driver']}/"), {})
        for spec in slices
        for device in spec["devices"]
    )
    values = sorted({json.dumps(value) for each in stated for value in each.values()})
    field = "device.attributes['{}'].{}".format(*attribute.split("/"))
    pinned = [[{"cel": {"expression": f"has({field}) && {field} == {value}"}}] for value in values]
    if "matchAttribute" in constraint and covered:
        yield from (dict.fromkeys(covered, each) for each in pinned)
    else:
        yield from (dict(zip(covered, some, strict=True)) for some in permutations(pinned, len(covered)))
