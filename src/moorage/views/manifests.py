"""Manifests as text that kubectl and `plan` read."""

import json
from collections.abc import Sequence

import yaml


def manifests_json(manifests: Sequence[object]) -> str:
    """A List with one object on each line, for `grep` and `diff`."""
    items = ",\n".join(json.dumps(manifest, separators=(",", ":")) for manifest in manifests)
    return f'{{"apiVersion":"v1","kind":"List","items":[\n{items}\n]}}\n'


def manifests_yaml(manifests: Sequence[object]) -> str:
    return yaml.safe_dump_all(manifests, sort_keys=False)
