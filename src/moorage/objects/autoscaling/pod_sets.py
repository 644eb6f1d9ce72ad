"""Describes waiting pods as an autoscaler can simulate them: in sets of like pods, with whole GPUs."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from operator import attrgetter
from typing import NamedTuple

import msgspec

from moorage.model.gpus import GPU, SharingProtocol
from moorage.model.tasks import Task
from moorage.objects import keys
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.patches import Json
from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from moorage.resources.pods import pod_request

_COPIED = ("nodeSelector", "tolerations", "affinity", "priorityClassName")
_COPIED_BESIDE_PODS = ("topologySpreadConstraints", "resourceClaims")  # these need the pod's namespace
_MERGED_INTO_SELECTOR = ("matchLabelKeys", "mismatchLabelKeys")  # by the API server, in affinity terms
_MAY_HAVE_NO_LIMIT = (CPU, MEMORY, EPHEMERAL_STORAGE)


class PodSet(msgspec.Struct, frozen=True):
    template: Json  # `metadata` and `spec`
    count: int


class _Part(NamedTuple):
    """What one sharer takes of each of its cards, and of its node."""

    nanos: int
    request: Resources


_NANOS = attrgetter("nanos")


def pod_sets(pods: Iterable[tuple[Task, Pod]], card_sizes: Sequence[Fraction], image: str) -> list[PodSet]:
    """Shares by KAI's protocol become whole cards. `card_sizes` are the cluster's, in MiB."""
    alike: dict[Hashable, list[tuple[Task, Pod]]] = {}
    for task, pod in pods:
        claims = tuple(
            (each.resource_claim_name, each.resource_claim_template_name) for each in pod.spec.resource_claims
        )
        key = (
            task.requirements,
            task.node_pool,
            pod.spec.priority_class_name,
            tuple(_volume_claims(pod)),
            claims,
        )
        alike.setdefault(key, []).append((task, pod))
    found: list[PodSet] = []
    sharers: dict[tuple[bytes, int], list[_Part]] = {}  # by placement rules, and cards for each pod
    for members in alike.values():
        task, pod = members[0]
        manifest = msgspec.json.decode(msgspec.json.encode(pod))
        spec, request = _placement_rules(task, manifest["spec"]), pod_request(manifest)
        share = task.requirements.share
        if share is None or share.protocol is not SharingProtocol.KAI:
            found.append(PodSet(_template(members, manifest["spec"], spec, request, image), len(members)))
            continue
        spec["affinity"] = {
            name: rule for name, rule in spec.get("affinity", {}).items() if name == "nodeAffinity"
        }
        fraction = share.fraction or _fraction_of_card(share.memory or Fraction(0), card_sizes)
        rules = msgspec.json.encode(spec, order="sorted")
        sharers.setdefault((rules, share.devices), []).extend(
            [_Part(int(fraction * NANO), request)] * len(members)
        )
    for (rules, devices), parts in sorted(sharers.items()):
        for request, count in _cards(parts).items():
            container = _container(request.replace(GPU, devices), image)
            found.append(
                PodSet(
                    {"metadata": {}, "spec": msgspec.json.decode(rules) | {"containers": [container]}}, count
                )
            )
    return found


def _fraction_of_card(mebibytes: Fraction, card_sizes: Sequence[Fraction]) -> Fraction:
    """Assume that a new card is the smallest that would do. With none known, the share takes a whole one."""
    return max((mebibytes / size for size in card_sizes if size >= mebibytes), default=Fraction(1))


def _cards(parts: list[_Part]) -> Counter[Resources]:
    """Fill cards, largest share first. Count them by the most that one of a card's sharers asks of its node.

    The sum could be more than any node has, and then no node would be added at all.
    """
    left = sorted(parts, key=_NANOS)
    cards = Counter[Resources]()
    while left:
        nanos, request = left.pop()
        while fitting := bisect_right(left, NANO - nanos, key=_NANOS):
            part = left.pop(fitting - 1)
            nanos, request = nanos + part.nanos, request.maximum(part.request)
        cards[request] += 1
    return cards


def _placement_rules(task: Task, stated: Json) -> Json:
    spec = {field: stated[field] for field in _COPIED if field in stated}
    if task.node_pool:
        spec["nodeSelector"] = spec.get("nodeSelector", {}) | {keys.NODE_POOL: task.node_pool}
    return spec


def _template(
    members: list[tuple[Task, Pod]], stated: Json, rules: Json, request: Resources, image: str
) -> Json:
    """Return the template of pods that are alike. It has the labels that all of them have."""
    pod = members[0][1]
    labels = set(pod.metadata.labels.items()).intersection(
        *(each.metadata.labels.items() for _, each in members)
    )
    spec = rules | {field: stated[field] for field in _COPIED_BESIDE_PODS if field in stated}
    for kind in ("podAffinity", "podAntiAffinity"):
        for terms in spec.get("affinity", {}).get(kind, {}).values():
            for term in terms:
                _drop_merged_keys(term.get("podAffinityTerm", term))
    for constraint in spec.get("topologySpreadConstraints", ()):
        if any(
            each["key"] in constraint.get("matchLabelKeys", ())
            for each in constraint.get("labelSelector", {}).get("matchExpressions", ())
        ):
            _drop_merged_keys(constraint)
    ports = [port for each in stated["containers"] for port in each.get("ports", ()) if port.get("hostPort")]
    spec["containers"] = [_container(request, image) | {"ports": ports}]
    claims = enumerate(_volume_claims(pod))
    spec["volumes"] = [
        {"name": f"claim-{i}", "persistentVolumeClaim": {"claimName": name}} for i, name in claims
    ]
    return {"metadata": {"labels": dict(sorted(labels))}, "spec": spec}


def _drop_merged_keys(term: Json) -> None:
    for field in _MERGED_INTO_SELECTOR:
        term.pop(field, None)


def _volume_claims(pod: Pod) -> Iterator[str]:
    return (
        each.persistent_volume_claim.claim_name for each in pod.spec.volumes if each.persistent_volume_claim
    )


def _container(request: Resources, image: str) -> Json:
    requests = request.without({PODS}).nonzero()
    limits = requests.without(_MAY_HAVE_NO_LIMIT)
    return {
        "name": "main",
        "image": image,
        "resources": {"requests": requests.to_dict(), "limits": limits.to_dict()},
    }
