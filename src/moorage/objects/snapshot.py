"""An object as a snapshot holds it: what Moorage reads, and nothing that could be a secret."""

from typing import Any

import msgspec

from moorage.objects.keys import EXPAND, UNREADABLE, is_read_annotation
from moorage.objects.kinds import Kind
from moorage.objects.wire.meta import Object, Unreadable


def snapshot_manifest(kind: Kind, wire: Object | Unreadable) -> dict[str, Any]:
    marks = {EXPAND: "false"} if kind.owner else {}
    if isinstance(wire, Unreadable):
        marks, wire = marks | {UNREADABLE: wire.cause}, wire.partial
    manifest = {"apiVersion": kind.api_version, "kind": kind.kind, **_scrubbed(msgspec.to_builtins(wire))}
    if marks:
        manifest["metadata"].setdefault("annotations", {}).update(marks)
    return manifest


def _scrubbed(value: Any) -> Any:
    """Without unread annotations, also those of templates."""
    if isinstance(value, list | tuple):
        return [_scrubbed(item) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {key: _scrubbed(item) for key, item in value.items()}
    if isinstance(annotations := copy.get("annotations"), dict):
        copy["annotations"] = {key: text for key, text in annotations.items() if is_read_annotation(key)}
        if not copy["annotations"]:
            del copy["annotations"]
    return copy
