"""The objects of the input, as an API server would hold them."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.model.reasons import ObjectWarning
from moorage.objects import ignored
from moorage.objects.config_maps import is_config_map_with
from moorage.objects.expand.ephemeral import ephemeral_claims
from moorage.objects.expand.table import WORKLOADS
from moorage.objects.expand.trainer import RUNTIME_KINDS
from moorage.objects.keys import MOVES_RECORD, STAND_IN_SCHEDULER, UNREADABLE, USAGE_RECORD
from moorage.objects.kinds import CLAIM, KINDS, OTHER_OWNER, OWNER_KINDS, POD, Kind, kind_of
from moorage.objects.owners.others import controllers_of, is_other
from moorage.objects.text.coerce import BadQuantity, coerced, scalar_text
from moorage.objects.text.spelling import intended
from moorage.objects.usage import record_text
from moorage.objects.wire.meta import Object, OwnerReference, Unreadable
from moorage.objects.wire.pod import Pod
from moorage.objects.wire.workloads import OtherOwner
from moorage.offline.checks import check_amounts, likely_mistakes
from moorage.offline.manifests import LocatedManifest, manifests_in, misspelt_header
from moorage.offline.sources import read_sources

W = TypeVar("W", bound=Object)
Identity = tuple[str, str, str]  # API group, kind, and namespace/name


class Inventory:
    """The input's objects by kind and key, with warnings. A later object replaces one with the same key."""

    def __init__(self) -> None:
        self.objects: dict[Kind, dict[str, Object | Unreadable]] = {kind: {} for kind in KINDS}
        self.workloads: dict[Identity, LocatedManifest] = {}
        self.unexpanded: dict[Identity, LocatedManifest] = {}  # other owners, and all of unknown kinds
        self.usage_records: dict[str, str] = {}  # the text of each, by its ConfigMap's key
        self.move_records: dict[str, dict[str, Any]] = {}  # the ConfigMaps of recent moves, by key
        self.created_after: dict[str, str] = {}  # expanded pods that exist only once another pod runs
        self._skipped: Counter[str] = Counter()  # by kind
        self.empty_files: list[str] = []  # those with no Kubernetes object
        self._notes: dict[Identity, list[str]] = {}
        self._unscoped: set[Identity] = set()  # those of `unexpanded` that state no namespace
        self._seen_in_file: set[Identity] = set()

    @classmethod
    def of(cls, manifests: Iterable[dict[str, Any]], location: str) -> "Inventory":
        inventory = cls()
        for manifest in manifests:
            inventory.add(LocatedManifest(manifest, location))
        return inventory

    def read(self, paths: Iterable[str | Path]) -> None:
        """Adds the objects of files, folders and standard input. Raises InputError."""
        for source in read_sources(paths):
            self._seen_in_file.clear()
            is_empty = True
            try:
                for found in manifests_in(source):
                    is_empty = False
                    self.add(found)
            except RecursionError:
                raise InputError(f"{source.name}: nested deeper than the limit for JSON") from None
            if is_empty:
                self.empty_files.append(source.name)

    def add(self, found: LocatedManifest) -> None:
        manifest = found.manifest
        api_version, kind_name = str(manifest.get("apiVersion") or ""), manifest["kind"]
        group, kind = api_version.rpartition("/")[0], kind_of(api_version, kind_name)
        is_workload = (group, kind_name) in WORKLOADS
        if is_config_map_with(MOVES_RECORD, manifest):
            key = key_of({"metadata": _named_metadata(found, api_version, namespaced=True)})
            self.move_records[key] = manifest
            return
        if is_config_map_with(USAGE_RECORD, manifest):
            key = key_of({"metadata": _named_metadata(found, api_version, namespaced=True)})
            self.usage_records[key] = record_text(manifest)
            return
        if kind is None and not is_workload:
            self._skip(found, api_version)
            return
        metadata = _named_metadata(found, api_version, namespaced=kind is None or kind.namespaced)
        found = LocatedManifest(manifest | {"metadata": metadata}, found.location, found.repeated_keys)
        identity = (group, kind_name, key_of(found.manifest))
        notes = [f"{each}; the last one counts" for each in found.repeated_keys]
        if identity in self._seen_in_file:
            notes.append(f"{found.location}: it is in this file twice; the last one counts")
        self._seen_in_file.add(identity)
        if is_workload:
            self.workloads[identity] = found
        elif kind is not None and kind.owner:
            self.unexpanded[identity] = found
        if kind is not None:
            self.put(kind, found, notes)
        self._notes.pop(identity, None)
        self.note(identity, notes)

    def put(self, kind: Kind, found: LocatedManifest, notes: list[str]) -> None:
        """Decode and store a manifest that has a name and a namespace. Warnings are appended to `notes`."""
        stored = _decode(kind, found, notes)
        if isinstance(stored, Pod) and stored.spec.scheduler_name == STAND_IN_SCHEDULER:
            return  # the sharers that it stands for are the work
        self.objects[kind][stored.metadata.key] = stored
        volumes = stored.spec.volumes if isinstance(stored, Pod) and not stored.spec.node_name else ()
        if any(volume.ephemeral for volume in volumes):
            for claim in ephemeral_claims(found.manifest, notes):
                if key_of(claim) not in self.objects[CLAIM]:
                    self.put(CLAIM, LocatedManifest(claim, found.location), notes)

    def note(self, identity: Identity, messages: Iterable[str]) -> None:
        for message in messages:
            self._notes.setdefault(identity, []).append(message)

    def warnings(self) -> list[ObjectWarning]:
        return [
            ObjectWarning.about(kind, key, message)
            for (_, kind, key), messages in self._notes.items()
            for message in dict.fromkeys(messages)
        ]

    def each(self, kind: Kind, wire: type[W]) -> Iterator[W]:
        """Yield the objects of a kind; for an unreadable object, the part that could be read."""
        for stored in self.objects[kind].values():
            readable = stored.partial if isinstance(stored, Unreadable) else stored
            assert isinstance(readable, wire)
            yield readable

    def other_owners(self) -> list[OtherOwner]:
        """Return the objects of unknown kinds that own a pod, directly or not, with only their metadata."""
        owners: dict[Identity, OtherOwner] = {}
        owned = [each.metadata for kind in (POD, *OWNER_KINDS) for each in self.objects[kind].values()]
        while owned and (self.unexpanded or self.workloads):
            references, owned = list(controllers_of(owned)), []
            for reference, namespace in references:
                identity = self._other_owner(reference, namespace) if is_other(reference) else None
                if identity and identity not in owners:
                    manifest = (self.unexpanded.get(identity) or self.workloads[identity]).manifest
                    stored = OTHER_OWNER.convert(coerced(manifest, OtherOwner, []))
                    owner = stored.partial if isinstance(stored, Unreadable) else stored
                    assert isinstance(owner, OtherOwner)
                    if identity in self._unscoped:
                        owner.metadata.namespace = ""
                    owners[identity] = owner
                    owned.append(replace(owner.metadata, namespace=namespace))
        return [owners[identity] for identity in sorted(owners)]

    def find_unexpanded(self, identity: Identity) -> dict[str, Any] | None:
        return found.manifest if (found := self.unexpanded.get(identity)) else None

    def skipped(self) -> Counter[str]:
        """Count, by kind, the objects that play no part."""
        runtimes = {kind: self._skipped[kind] for kind in RUNTIME_KINDS}
        return self._skipped - Counter(owner.kind for owner in self.other_owners()) - Counter(runtimes)

    def _other_owner(self, reference: OwnerReference, namespace: str) -> Identity | None:
        """An object with no namespace is stored under `default`, and may be of a kind that has none."""
        group = reference.api_version.rpartition("/")[0]
        local, unscoped = (
            (group, reference.kind, f"{each}/{reference.name}") for each in (namespace, "default")
        )
        if local in self.unexpanded or local in self.workloads:
            return local
        return unscoped if unscoped in self._unscoped else None

    def _skip(self, found: LocatedManifest, api_version: str) -> None:
        kind_name, metadata = found.manifest["kind"], found.manifest.get("metadata")
        name = str(metadata.get("name", "")) if isinstance(metadata, dict) else ""
        if instead := ignored.KINDS.get(api_version.rpartition("/")[0], {}).get(kind_name):
            self.note((api_version, kind_name, name), [ignored.no_effect(f"a {kind_name}", instead)])
        self._skipped[kind_name] += 1
        with suppress(InputError):  # with no name, it owns nothing
            named = found.manifest | {"metadata": _named_metadata(found, api_version, namespaced=True)}
            identity = api_version.rpartition("/")[0], kind_name, key_of(named)
            self.unexpanded[identity] = LocatedManifest(named, found.location)
            if not found.manifest["metadata"].get("namespace"):
                self._unscoped.add(identity)
        meant = _kind_meant(kind_name)
        if meant is None:
            return
        if not api_version:
            hint = misspelt_header(found.manifest)
            raise InputError(f"{found.location}: the {kind_name} has no apiVersion{hint}")
        versions = " or ".join(kind.api_version for kind in KINDS if kind.kind == meant)
        # Another project's kind of the same name, such as Kueue's Topology, is no mistake.
        if meant != kind_name or "." not in api_version or intended(api_version, versions.split(" or ")):
            message = f"skipped: {api_version} has no {kind_name}; did you mean the {meant} of {versions}?"
            self.note((api_version, kind_name, name), [message])


@lru_cache(maxsize=256)
def _kind_meant(name: str) -> str | None:
    return intended(name, sorted({kind.kind for kind in KINDS}))


def key_of(manifest: dict[str, Any]) -> str:
    return f"{manifest['metadata']['namespace']}/{manifest['metadata']['name']}".removeprefix("/")


def _decode(kind: Kind, found: LocatedManifest, notes: list[str]) -> Object | Unreadable:
    """Raises InputError for a quantity that the API server would refuse."""
    metadata = found.manifest["metadata"]
    try:
        stored = kind.convert(coerced(found.manifest, kind.wire, notes))
        readable = stored.partial if isinstance(stored, Unreadable) else stored
        check_amounts(readable)
    except BadQuantity as error:
        if kind.optional and metadata.get("resourceVersion"):
            return kind.convert(found.manifest)  # an API server did store it, under a lenient definition
        raise InputError(f"{found.location}: {kind.kind}/{metadata['name']}: {error}") from None
    notes += likely_mistakes(readable)
    cause = readable.metadata.annotations.get(UNREADABLE)
    return Unreadable(readable, cause) if cause else stored


def _named_metadata(found: LocatedManifest, api_version: str, namespaced: bool) -> dict[str, Any]:
    """Return the metadata with a valid name, and the namespace that the API server would default."""
    kind, metadata = found.manifest["kind"], found.manifest.get("metadata")
    if not api_version:
        raise InputError(f"{found.location}: the {kind} has no apiVersion{misspelt_header(found.manifest)}")
    if not isinstance(metadata, dict):
        raise InputError(f"{found.location}: the {kind} has no metadata{misspelt_header(found.manifest)}")
    name = scalar_text(metadata.get("name"))
    if not name and (prefix := metadata.get("generateName")):
        name = f"{prefix}{zlib.crc32(found.location.encode(errors='replace')) % 16**5:05x}"
    namespace = (scalar_text(metadata.get("namespace")) or "default") if namespaced else ""
    if not name:
        raise InputError(f"{found.location}: the {kind} has no metadata.name")
    for field, text in (("name", name), ("namespace", namespace)):
        if not isinstance(text, str) or "/" in text:
            message = f"the {kind}'s {field} must be text with no slash, not {text!r:.80}"
            raise InputError(f"{found.location}: {message}")
    return metadata | {"name": name, "namespace": namespace}
