"""Checks a pod's ResourceClaims as a kubelet and a DRA driver do before the pod's containers start."""

from collections.abc import Iterator, Mapping

from moorage.sandbox.api import Json
from moorage.sandbox.kubelet.pods import key_of

Claims = Mapping[str, Json]  # by namespace/name


class NotPrepared(Exception):
    """The pod stays in ContainerCreating, and the kubelet tries again."""


class Driver:
    """One node's DRA driver. Like NVIDIA's, it does not prepare a device for two claims at once."""

    def __init__(self, node: str) -> None:
        self._node = node
        # By pod: the claim's UID for each device that it takes.
        self._prepared: dict[str, dict[str, str]] = {}

    def prepare(self, pod: Json, claims: Claims) -> list[str]:
        """Returns the devices of the pod's claims as `driver/pool/device`, or raises NotPrepared."""
        devices, taken = [], {}
        for name in _claim_names(pod):
            claim = claims.get(f"{pod['metadata']['namespace']}/{name}")
            if claim is None:
                raise NotPrepared(f"the claim {name} does not exist")
            for result in self._results(pod, claim):
                devices.append("{driver}/{pool}/{device}".format_map(result))
                if not (result.get("adminAccess") or result.get("shareID")):
                    taken[devices[-1]] = claim["metadata"]["uid"]
        for other, prepared in self._prepared.items():
            for device in prepared.keys() & taken.keys():
                if prepared[device] != taken[device]:
                    raise NotPrepared(f"the device {device} is in use by {other}")
        self._prepared[key_of(pod)] = taken
        return sorted(devices)

    def unprepare(self, key: str) -> None:
        self._prepared.pop(key, None)

    def _results(self, pod: Json, claim: Json) -> list[Json]:
        name, status = claim["metadata"]["name"], claim.get("status", {})
        if all(each["uid"] != pod["metadata"]["uid"] for each in status.get("reservedFor", ())):
            raise NotPrepared(f"the claim {name} is not reserved for the pod")
        for term in status["allocation"].get("nodeSelector", {}).get("nodeSelectorTerms", ()):
            if any(self._node not in field["values"] for field in term.get("matchFields", ())):
                raise NotPrepared(f"the claim {name} is allocated on another node")
        return list(status["allocation"].get("devices", {}).get("results", ()))


def has_claims(pod: Json) -> bool:
    return "resourceClaims" in pod["spec"] or "extendedResourceClaimStatus" in pod["status"]


def _claim_names(pod: Json) -> Iterator[str]:
    generated = {each["name"]: each for each in pod["status"].get("resourceClaimStatuses", ())}
    for entry in pod["spec"].get("resourceClaims", ()):
        source = entry if "resourceClaimName" in entry else generated.get(entry["name"])
        if source is None:
            raise NotPrepared(f"no claim has been created for {entry['name']}")
        if "resourceClaimName" in source:
            yield source["resourceClaimName"]
    if extended := pod["status"].get("extendedResourceClaimStatus"):
        yield extended["resourceClaimName"]
