"""The record of the last hour's moves: JSON in a labelled ConfigMap."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from moorage.model.format import format_time
from moorage.model.moves import Move, RecentMoves
from moorage.objects.keys import MOVES_RECORD
from moorage.objects.scalars import parse_time
from moorage.objects.writes.patches import Json

_ENTRY = "moves.json"


class _Move(msgspec.Struct, omit_defaults=True):
    pod: str
    uid: str
    controller: str
    to: str
    at: str
    group: str | None = None


class _Document(msgspec.Struct):
    version: Literal[1]
    moves: list[_Move]


def moves_record_beside(usage_record: str) -> str:
    """Return LEASE-moves for LEASE-usage, and for that of any shard. A namespace before it is kept."""
    return f"{usage_record.rpartition('-usage')[0]}-moves"


def is_moves_record(manifest: Json) -> bool:
    match manifest:
        case {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"labels": dict(labels)}}:
            return MOVES_RECORD in labels
    return False


def moves_manifest(key: str, moves: Iterable[Move]) -> Json:
    namespace, _, name = key.partition("/")
    entries = [_Move(m.pod, m.uid, m.controller, m.to, format_time(m.at), m.group) for m in moves]
    metadata = {"name": name, "namespace": namespace, "labels": {MOVES_RECORD: "true"}}
    text = msgspec.json.encode(_Document(1, entries)).decode()
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {_ENTRY: text}}


def parse_moves(config_map: Json) -> RecentMoves:
    """Raises ValueError if the record is damaged, or in another format."""
    try:
        entries = msgspec.json.decode(config_map["data"][_ENTRY], type=_Document).moves
        return RecentMoves(
            tuple(Move(m.pod, m.uid, m.controller, m.group, m.to, parse_time(m.at)) for m in entries)
        )
    except (KeyError, TypeError):
        raise ValueError(f"it has no entry {_ENTRY}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ValueError(f"it is damaged ({error!s:.200})") from None
