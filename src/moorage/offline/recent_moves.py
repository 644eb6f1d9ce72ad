"""Makes one record of recent moves from those in the input."""

from collections.abc import Mapping
from typing import Any

from moorage.model.moves import Move, RecentMoves
from moorage.model.reasons import ObjectWarning
from moorage.objects.moves import parse_moves


def recent_moves(config_maps: Mapping[str, dict[str, Any]]) -> tuple[RecentMoves, list[ObjectWarning]]:
    moves: list[Move] = []
    warnings = []
    for key, config_map in sorted(config_maps.items()):
        try:
            moves += parse_moves(config_map).moves
        except ValueError as error:
            warnings.append(ObjectWarning.about("ConfigMap", key, f"its moves are left out: {error}"))
    return RecentMoves(tuple(moves)), warnings
