"""Convert Kubernetes objects, arriving in any order, into the engine's events."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.model import events
from moorage.model.events import Event, Gone
from moorage.model.reasons import ObjectWarning
from moorage.model.tasks import Phase, Task
from moorage.objects import kinds, queues
from moorage.objects.conflicts import MAY_CONFLICT, NameConflicts
from moorage.objects.context import ObjectStore, ParseContext, Source
from moorage.objects.core import claims, devices, limits, nodes, storage
from moorage.objects.core.pods import read_pod
from moorage.objects.groups import read_coscheduling_group
from moorage.objects.ignored import ignored_in
from moorage.objects.kai import groups as kai_groups
from moorage.objects.keys import VOLCANO_QUEUE, is_read_annotation
from moorage.objects.kinds import Kind
from moorage.objects.native import groups as native_groups
from moorage.objects.owners.followers import read_workload_pod
from moorage.objects.owners.inheritance import check_owner
from moorage.objects.owners.kueue import KueueOwners
from moorage.objects.owners.others import key_of_owner
from moorage.objects.topology import network, numa
from moorage.objects.volcano import groups as volcano_groups
from moorage.objects.volcano.reservations import read_reservation
from moorage.objects.wire.dra import ResourceClaim
from moorage.objects.wire.meta import Object, Unreadable
from moorage.objects.wire.native import PodGroup as NativeGroup
from moorage.objects.wire.workloads import OtherOwner

_READERS: dict[Kind, Callable[[Any, ParseContext], Sequence[events.Object]]] = {
    kinds.POD: read_workload_pod,
    kinds.NODE: nodes.read_node,
    kinds.NAMESPACE: nodes.read_namespace,
    kinds.PDB: limits.read_pdb,
    kinds.RESOURCE_QUOTA: limits.read_quota,
    kinds.VOLUME: storage.read_volume,
    kinds.CLAIM: storage.read_claim,
    kinds.STORAGE_CLASS: storage.read_storage_class,
    kinds.CSI_NODE: storage.read_attach_limits,
    kinds.ATTACHMENT: storage.read_attachment,
    kinds.CSI_DRIVER: storage.read_driver,
    kinds.STORAGE_CAPACITY: storage.read_capacity,
    kinds.DEVICE_CLASS: devices.read_class,
    kinds.RESOURCE_SLICE: devices.read_slice,
    kinds.DEVICE_TAINT_RULE: devices.read_taint_rule,
    kinds.RESOURCE_CLAIM: claims.read_resource_claim,
    kinds.VOLCANO_GROUP: volcano_groups.read_group,
    kinds.KAI_GROUP: kai_groups.read_group,
    kinds.COSCHEDULING_GROUP: read_coscheduling_group,
    kinds.NATIVE_GROUP: native_groups.read_group,
    kinds.WORKLOAD: native_groups.check_workload,
    kinds.VOLCANO_QUEUE: queues.read_volcano_queue,
    kinds.KAI_QUEUE: queues.read_kai_queue,
    kinds.RESERVATION: read_reservation,
    kinds.RESOURCE_TOPOLOGY: numa.read_resource_topology,
    kinds.NUMATOPOLOGY: numa.read_numatopology,
    kinds.HYPERNODE: network.read_hypernode,
    kinds.KAI_TOPOLOGY: network.read_topology,
    **{kind: partial(check_owner, kind) for kind in (*kinds.OWNER_KINDS, kinds.OTHER_OWNER)},
}

# Readers use the content of looked-up objects of these kinds; for other kinds, only whether they exist.
_CONTENT_MATTERS = frozenset(
    {
        kinds.PRIORITY_CLASS,
        kinds.RUNTIME_CLASS,
        kinds.DEVICE_CLASS,
        kinds.CLAIM_TEMPLATE,
        kinds.WORKLOAD,
        *kinds.OWNER_KINDS,
        kinds.OTHER_OWNER,
    }
)

READER_ERROR = "Moorage failed to read it"


class _Result(NamedTuple):
    """The model objects that one object was parsed into, and the other objects that its reader looked up."""

    outputs: Sequence[events.Object] = ()
    sources: Sequence[Source] = ()


_NO_RESULT = _Result()


class Catalog:
    """Stores the latest version of each object, and parses it again when an object it refers to changes.

    With no `scheduler_names`, every pod is ours. If `live`, a pod waits until its owner has been seen, and a
    NUMA export may be older than the pods. The catalog owns the objects put into it, and drops from them
    the annotations that Moorage does not read.
    """

    def __init__(self, scheduler_names: frozenset[str] | None = None, *, live: bool = False) -> None:
        self._store = ObjectStore(scheduler_names, live)
        self._results: dict[Kind, dict[str, _Result]] = {kind: {} for kind in self._store.objects}
        self._decode_errors = self._store.decode_errors
        self._dependents: dict[Source, dict[tuple[Kind, str], None]] = {}
        self._conflicts = NameConflicts()
        self._kueue = KueueOwners()
        self._warnings: dict[Source, list[ObjectWarning]] = {}
        self._unreported: dict[Source, list[ObjectWarning]] = {}

    def put(self, kind: Kind, wire: Object | Unreadable) -> list[Event]:
        """Add or update an object, and return the events for the resulting changes in the model."""
        decode_error = None
        if isinstance(wire, Unreadable):
            decode_error, wire = wire.cause, wire.partial
        key = _trim(kind, wire)
        objects = self._store.objects[kind]
        previous = objects.get(key)
        affects_others = previous is None or (
            kind in _CONTENT_MATTERS
            and (wire, decode_error) != (previous, self._decode_errors.get((kind, key)))
        )
        if previous is not None and isinstance(wire, ResourceClaim):
            affects_others = claims.read_by_pods(wire) != claims.read_by_pods(previous)
        elif previous is not None and isinstance(wire, NativeGroup):
            affects_others = native_groups.read_by_pods(wire) != native_groups.read_by_pods(previous)
        if affects_others or not kind.owner:
            objects[key] = wire
        if decode_error:
            self._decode_errors[kind, key] = decode_error
        elif self._decode_errors:
            self._decode_errors.pop((kind, key), None)
        changes = self._read(kind, key)
        if affects_others and (kind is not kinds.POD or (kind, key) in self._dependents):
            changes += self._read_dependents([(kind, key), (kind, None)])
        if kind is kinds.NAMESPACE:
            changes += self._set_namespace_queue(key, wire.metadata.annotations.get(VOLCANO_QUEUE) or None)
        return changes

    def remove(self, kind: Kind, key: str) -> list[Event]:
        """Delete the object with this name or namespace/name, and return the resulting events."""
        if self._store.objects[kind].pop(key, None) is None:
            return []
        self._decode_errors.pop((kind, key), None)
        changes = self._read(kind, key) + self._read_dependents([(kind, key), (kind, None)])
        return changes + self._set_namespace_queue(key, None) if kind is kinds.NAMESPACE else changes

    def set_served(self, kind: Kind, served: bool) -> list[Event]:
        """Record whether the API server lets us read a kind. No pod waits to see an owner that it hides."""
        unserved = self._store.unserved
        if served == (kind not in unserved):
            return []
        unserved ^= {kind}
        return self._read_dependents([source for source in self._dependents if source[0] is kind])

    @property
    def awaits_owner_kinds(self) -> bool:
        """True if an owner's kind has been asked about, and `set_owner_access` has not answered."""
        return None in self._store.owner_access.values()

    def missing_owner_kinds(self) -> set[str]:
        """Return the `Kind.group` of each owner that a pod lacks, if Moorage does not know that kind."""
        access = self._store.owner_access
        for kind in [kind for kind in access if (kinds.OTHER_OWNER, kind) not in self._dependents]:
            del access[kind]
        return set(access)

    def set_owner_access(self, kind: str, cause: str) -> list[Event]:
        """Record why owners of a `Kind.group` cannot be read, or "" once they have been listed."""
        if self._store.owner_access.get(kind) == cause:
            return []
        self._store.owner_access[kind] = cause
        return self._read_dependents([(kinds.OTHER_OWNER, kind)])

    def ignore(self, resources: frozenset[str]) -> list[Event]:
        """Set the resources that the engine ignores. They no longer count as GPU shares or unsupported."""
        if resources == self._store.ignored:
            return []
        self._store.ignored = resources
        affected = [(kind, key) for kind in (kinds.RESERVATION, kinds.POD) for key in self._results[kind]]
        return [change for kind, key in affected for change in self._read(kind, key)]

    def read_ended_pod(self, pod: Any) -> Task | None:
        """Return the Task of a finished or deleted pod, if it was bound and can be read. It is not stored."""
        if not pod.spec.node_name:
            return None
        _trim(kinds.POD, pod)
        was_running = not pod.status.has_ended
        if was_running:
            pod.status.phase = "Failed"  # so that its templates stand for the claims that went with it
        try:
            task = read_pod(pod, ParseContext(self._store))[-1]
        except Exception:  # as in `_read`
            return None
        return replace(task, phase=Phase.RUNNING, ended=None) if was_running else task

    def get(self, kind: Kind, key: str) -> Any:
        """The wire object as last put, or None."""
        return self._store.objects[kind].get(key)

    def objects(self, kind: Kind) -> Mapping[str, Any]:
        """The wire objects of one kind, by key."""
        return self._store.objects[kind]

    def warnings(self) -> list[ObjectWarning]:
        """Return all current warnings, sorted."""
        found = {warning for warnings in self._warnings.values() for warning in warnings}
        return sorted(found.union(self._conflicts.warnings()), key=lambda each: (each.object, each.message))

    def new_warnings(self) -> list[ObjectWarning]:
        """Return the current warnings that have appeared since the last call."""
        fresh = [warning for warnings in self._unreported.values() for warning in warnings]
        self._unreported.clear()
        return fresh + self._conflicts.new_warnings()

    def _set_namespace_queue(self, namespace: str, queue: str | None) -> list[Event]:
        """Record the queue that a Namespace names and, if that is news, read the work in it again."""
        known = self._store.namespace_queues
        before = known.pop(namespace, None)
        if queue:
            known[namespace] = queue
        if queue == before:
            return []
        work, prefix = (kinds.VOLCANO_GROUP, kinds.RESERVATION, kinds.POD), f"{namespace}/"
        affected = [(kind, key) for kind in work for key in self._results[kind] if key.startswith(prefix)]
        return [change for kind, key in affected for change in self._read(kind, key)]

    def _read_dependents(self, sources: Iterable[Source]) -> list[Event]:
        dependents = {each: None for source in sources for each in self._dependents.get(source, ())}
        return [change for kind, key in dependents for change in self._read(kind, key)]

    def _read(self, kind: Kind, key: str) -> list[Event]:
        results, wire = self._results[kind], self._store.objects[kind].get(key)
        old, new = results.get(key, _NO_RESULT), _NO_RESULT
        context = ParseContext(self._store)
        with_kueue = not (kind.owner and self._store.live) or self._kueue.update((kind, key), wire)
        if wire is None:
            del results[key]
        else:
            if self._decode_errors and (decode_error := self._decode_errors.get((kind, key))):
                context.reject(decode_error)
            if kind is not kinds.POD:  # a pod's reader does this, only for the pods that are ours
                context.warnings += ignored_in(wire, with_kueue=with_kueue)
            elif self._kueue.is_ours and context.is_ours(wire.spec.scheduler_name):
                for owner in self._kueue.claim(wire, context.child()):
                    self._read(*owner)  # for its warnings; an owner has no outputs
            try:
                outputs = _READERS[kind](wire, context) if kind in _READERS else ()
            except Exception as error:  # a bug in a reader must not stop all other scheduling
                cause = f"{type(error).__name__}: {error}"
                context.warn(f"{READER_ERROR} ({cause}); its last readable version counts")
                outputs = old.outputs
            results[key] = new = _Result(outputs, tuple(context.sources))
        if old.sources != new.sources:
            self._link((kind, key), old.sources, new.sources)
        if context.warnings or self._warnings:
            self._set_warnings(kind, key, context.warnings)
        return self._changes(kind, old.outputs, new.outputs)

    def _link(self, reader: tuple[Kind, str], old: Sequence[Source], new: Sequence[Source]) -> None:
        for source in set(old) if old else ():
            dependents = self._dependents[source]
            del dependents[reader]
            if not dependents:
                del self._dependents[source]
        for source in new:
            self._dependents.setdefault(source, {})[reader] = None

    def _set_warnings(self, kind: Kind, key: str, messages: list[str]) -> None:
        source = (kind, key)
        reported = set(self._warnings.pop(source, ())).difference(self._unreported.pop(source, ()))
        if messages:
            other = self.get(kind, key) if kind is kinds.OTHER_OWNER else None
            kind_name, name = (other.kind, other.metadata.key) if other else (kind.kind, key)
            warnings = [ObjectWarning.about(kind_name, name, text) for text in messages]
            self._warnings[source] = warnings
            self._unreported[source] = [warning for warning in warnings if warning not in reported]

    def _changes(self, kind: Kind, old: Sequence[events.Object], new: Sequence[events.Object]) -> list[Event]:
        """Diff an object's outputs. Only a pod's implied group can be replaced by one with another key."""
        changes: list[Event] = []
        for output in new:
            if type(output) in MAY_CONFLICT:
                changes += self._conflicts.add(kind, output)
            elif output not in old:
                changes.append(output)
        for output in old:
            if type(output) in MAY_CONFLICT:
                changes += self._conflicts.remove(kind, output)
            elif not new:
                changes.append(Gone(type(output), output.key))
        return changes


def _trim(kind: Kind, wire: Object) -> str:
    """Normalize the metadata in place, drop its unused fields, and return the object's key."""
    metadata = wire.metadata
    if kind is not kinds.OTHER_OWNER:
        metadata.namespace = (metadata.namespace or "default") if kind.namespaced else ""
    if stated := metadata.annotations:
        metadata.annotations = {key: text for key, text in stated.items() if is_read_annotation(key)}
    if kind.owner:
        # An owner's version changes with each pod's status; that must not cause all its pods to be re-read.
        metadata.resource_version, metadata.generation = "", 0
        if isinstance(wire, OtherOwner):
            return key_of_owner(wire)
    return metadata.key
