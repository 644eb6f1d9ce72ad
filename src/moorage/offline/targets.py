"""Resolves the name given to `moorage why` to pods and groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from moorage.errors import InputError
from moorage.model.tasks import Task
from moorage.objects import kinds
from moorage.objects.catalog import Catalog
from moorage.objects.core.pods import group_name
from moorage.objects.keys import WHY
from moorage.objects.native.members import native_group_name
from moorage.objects.wire.meta import Metadata, Object
from moorage.objects.wire.pod import Pod
from moorage.offline.inventory import Inventory

_SHORT_KINDS = {"po": "pod", "pg": "podgroup", "group": "podgroup", "vcjob": "job", "deploy": "deployment"}
_KIND_WORDS = _SHORT_KINDS | {
    word: kind.kind.lower() for kind in kinds.KINDS for word in (kind.kind.lower(), kind.plural)
}


@dataclass(frozen=True)
class TargetName:
    namespace: str
    name: str
    kind: str = ""  # in lower case; empty for any
    fallback: "TargetName | None" = None  # the prefix as a namespace, which may be called `jobs`

    @classmethod
    def parse(cls, text: str, namespace: str) -> "TargetName":
        """Parse NAME, KIND/NAME as kubectl prints it, or NAMESPACE/NAME as a plan does."""
        prefix, _, name = text.rpartition("/")
        if kind := _KIND_WORDS.get(prefix.partition(".")[0].lower()):
            return cls(namespace, name, kind, fallback=cls(prefix, name))
        return cls(prefix or namespace, name)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def may_be(self, kind: str) -> bool:
        return self.kind in ("", kind.lower())


@dataclass(frozen=True)
class Target:
    key: str
    pods: list[Pod]  # sorted by name
    groups: list[Object]  # the PodGroups of those pods, or the one that was named
    reservation: Object | None = None
    others: Sequence[Pod] = ()  # the pods of a named pod's gang, one of which has the scheduler's answer


def find_target(inventory: Inventory, name: TargetName) -> Target:
    """Look up the name, then its fallback. Raises InputError, with a suggestion, if neither exists."""
    if target := _lookup(inventory, name) or (name.fallback and _lookup(inventory, name.fallback)):
        return target
    raise InputError(_not_found(inventory, name))


def scheduler_names_of(inventory: Inventory, name: TargetName) -> set[str]:
    """Return the schedulers that the target's pods name. A workload may have no pods before a plan."""
    target = _lookup(inventory, name) or (name.fallback and _lookup(inventory, name.fallback))
    return {pod.spec.scheduler_name for pod in target.pods} if target else set()


def _lookup(inventory: Inventory, name: TargetName) -> Target | None:
    """Find a pod by this name, else a group, else a workload, else a reservation."""
    pods = [pod for pod in inventory.each(kinds.POD, Pod) if pod.metadata.namespace == name.namespace]
    pods.sort(key=lambda pod: pod.metadata.name)
    all_groups = (group for kind in kinds.POD_GROUPS for group in inventory.each(kind, Object))
    groups = {each.metadata.name: each for each in all_groups if each.metadata.namespace == name.namespace}
    chosen = [pod for pod in pods if pod.metadata.name == name.name and name.may_be("Pod")]
    if not chosen and name.may_be("PodGroup"):
        chosen = [pod for pod in pods if name.name in _groups_named(pod)]
        if name.name in groups:
            return Target(name.key, chosen, [groups[name.name]])
    chosen = chosen or [pod for pod in pods if _is_owned_by(inventory, pod.metadata, name)]
    if not chosen and (
        owned := [each for each in groups.values() if _is_owned_by(inventory, each.metadata, name)]
    ):
        members = {each.metadata.name for each in owned}
        return Target(name.key, [pod for pod in pods if members.intersection(_groups_named(pod))], owned)
    if not chosen and name.may_be("Workload"):
        chosen = [pod for pod in pods if pod.spec.workload_ref and pod.spec.workload_ref.name == name.name]
    if not chosen and name.may_be("PodGroup"):
        chosen = _pods_of_implied_group(inventory, pods, name.key)
    if not chosen and name.may_be("Reservation") and name.key in inventory.objects[kinds.RESERVATION]:
        stored = (each for each in inventory.each(kinds.RESERVATION, Object) if each.metadata.key == name.key)
        return Target(name.key, [], [], next(stored))
    if chosen:
        named = {group for pod in chosen for group in _groups_named(pod)}
        own_groups = [group for key, group in groups.items() if key in named]
        return Target(name.key, chosen, own_groups, others=_gang_mates(inventory, pods, chosen))
    return None


def _groups_named(pod: Pod) -> list[str]:
    return [name for name in (group_name(pod.metadata), native_group_name(pod.spec)) if name]


def _pods_of_implied_group(inventory: Inventory, pods: list[Pod], key: str) -> list[Pod]:
    """Return the pods of a group that has no PodGroup object, because the pods' owner implies the group."""
    return [pod for pod, group in _with_groups(inventory, pods) if group == key]


def _gang_mates(inventory: Inventory, pods: list[Pod], chosen: list[Pod]) -> list[Pod]:
    """Return those of `pods` that have an answer from the scheduler, and share a gang with `chosen`."""
    answered = [pod for pod in pods if WHY in pod.metadata.annotations]
    groups = {group for _, group in _with_groups(inventory, chosen)} - {None} if answered else ()
    return [pod for pod, group in _with_groups(inventory, answered) if group in groups] if groups else []


def _with_groups(inventory: Inventory, pods: list[Pod]) -> Iterator[tuple[Pod, str | None]]:
    """Yield each pod with the key of its group, named or implied."""
    catalog = Catalog()
    for other in inventory.other_owners():
        catalog.put(kinds.OTHER_OWNER, other)
    for kind in kinds.OWNER_KINDS:
        for owner in inventory.objects[kind].values():
            catalog.put(kind, owner)
    for pod in pods:
        yield from ((pod, event.group) for event in catalog.put(kinds.POD, pod) if isinstance(event, Task))


def _is_owned_by(inventory: Inventory, metadata: Metadata, name: TargetName) -> bool:
    return any(owner == name.name and name.may_be(kind) for kind, owner in _owners(inventory, metadata))


def _owners(inventory: Inventory, metadata: Metadata) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each direct and indirect owner."""
    seen = set()
    references = list(metadata.owner_references)
    while references:
        reference = references.pop()
        if (owner := (reference.kind, reference.name)) not in seen:
            seen.add(owner)
            yield owner
            kind = kinds.kind_of(reference.api_version, reference.kind)
            if kind and (stored := inventory.objects[kind].get(f"{metadata.namespace}/{reference.name}")):
                references += stored.metadata.owner_references


def _not_found(inventory: Inventory, name: TargetName) -> str:
    workloads = [kind.kind for kind in kinds.OWNER_KINDS if name.key in inventory.objects[kind]]
    workloads += (kind for _, kind, key in inventory.workloads if key == name.key)
    for workload in filter(name.may_be, workloads):
        return f"the {workload} {name.key} has no pods: it is suspended or over, or they are not made yet"
    message = f"the namespace {name.namespace} has no pod, group or workload with pods named {name.name!r}"
    searched = (*kinds.POD_GROUPS, *kinds.OWNER_KINDS, kinds.POD)
    known = [stored.metadata for kind in searched for stored in inventory.objects[kind].values()]
    if elsewhere := {each.namespace for each in known if each.name == name.name} - {name.namespace}:
        return f"{message}; try -n {min(elsewhere)}"
    nearby = [each.name for each in known if each.namespace == name.namespace and each.name != name.name]
    close = get_close_matches(name.name, nearby[:5000], n=1)
    return f"{message}; did you mean {close[0]!r}?" if close else message
