"""The record of the last hour's moves: JSON in a labelled ConfigMap."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from moorage.model.format import format_time
from moorage.model.moves import Move, RecentMoves
from moorage.objects.config_maps import config_map_manifest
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


def moves_manifest(key: str, moves: Iterable[Move]) -> Json:
    entries = [_Move(m.pod, m.uid, m.controller, m.to, format_time(m.at), m.group) for m in moves]
    text = msgspec.json.encode(_Document(1, entries)).decode()
    return config_map_manifest(key, {MOVES_RECORD: "true"}, data={_ENTRY: text})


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
