"""The labelled ConfigMaps in which the scheduler keeps its records."""

from moorage.objects.writes.patches import Json


def config_map_manifest(key: str, labels: dict[str, str], **content: dict[str, str]) -> Json:
    """`content` is `data` or `binaryData`."""
    namespace, _, name = key.partition("/")
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **content}


def is_config_map_with(label: str, manifest: Json) -> bool:
    match manifest:
        case {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"labels": dict(labels)}}:
            return label in labels
    return False
