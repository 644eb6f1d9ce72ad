"""Patches that hold only what changed."""

from collections.abc import Mapping
from typing import Any

from moorage.model.gpus import is_model
from moorage.resources import Resources

Json = dict[str, Any]

# The API server rejects an Event with a longer note.
MAX_MESSAGE_BYTES = 1024


def changed_fields(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> Json:
    """The merge patch that gives each wanted field its value, and leaves the stored object's others alone.

    An absent field equals an empty or zero one, since Go programs that share the object omit those.
    """
    return {
        name: _replacement(stored.get(name), value)
        for name, value in wanted.items()
        if _without_empties(stored.get(name)) != _without_empties(value)
    }


def _replacement(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return dict.fromkeys(old) | {name: _replacement(old.get(name), value) for name, value in new.items()}
    return new


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        value = {name: kept for name, part in value.items() if (kept := _without_empties(part))}
    return value or None


def at_version(version: str, patch: Json) -> Json:
    """Add a resourceVersion precondition, so that the patch fails with 409 if the object has changed."""
    return patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": version}}


def amounts(resources: Resources) -> dict[str, str]:
    """Leaves out GPU models, which the components that read a status would take for more GPUs."""
    return resources.nonzero().without(set(filter(is_model, resources))).to_dict()


def entries(stored: Any) -> list[Json]:
    """Return the objects in a stored list. Some CRD schemas validate nothing, so `stored` can be anything."""
    return [entry for entry in stored if isinstance(entry, dict)] if isinstance(stored, list) else []


def shortened(message: str) -> str:
    encoded = message.encode(errors="replace")
    if len(encoded) <= MAX_MESSAGE_BYTES:
        return encoded.decode()
    return encoded[: MAX_MESSAGE_BYTES - 3].decode(errors="ignore") + "..."
