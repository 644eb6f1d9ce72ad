"""Translate a Volcano scheduler configuration into Moorage's settings."""

from collections.abc import Iterator
from typing import Any

import msgspec

from moorage.objects.text.coerce import coerce, scalar_text

_KEYS = ("actions", "tiers", "configurations", "metrics")
_ALWAYS_ON_ACTIONS = ("enqueue", "allocate", "backfill", "reserve")
_SWITCHED_ACTIONS = {
    "preempt": "preempt",
    "gangpreempt": "preempt",
    "reclaim": "reclaim",
    "gangreclaim": "reclaim",
    "shuffle": "emptyClosedZones",
}

# Moorage always behaves as if these plugins were enabled.
_BUILT_IN_PLUGINS = (
    "binpack",
    "capacity",
    "cdp",
    "conformance",
    "deviceshare",
    "drf",
    "gang",
    "network-topology-aware",
    "nodegroup",
    "nodeorder",
    "numa-aware",
    "pdb",
    "predicates",
    "priority",
    "proportion",
    "reservation",
    "resourcequota",
    "sla",
    "tdm",
)
_ARGUMENTS = {("sla", "sla-waiting-time"): "holdAfter", ("tdm", "tdm.evict.period"): "zoneEvictionPeriod"}
_RESCHEDULING_MOVES = 16  # an hour; enough to empty two nodes of eight GPUs
_ZONE_PREFIX = "tdm.revocable-zone."
_UNSUPPORTED = ("Ascend", "NodeLock", "CacheEnable", "Proportional")


class _Tier(msgspec.Struct):
    plugins: list[dict[str, Any]] = []


class _Entry(msgspec.Struct):
    name: str
    arguments: dict[str, Any] = {}


class _Configuration(msgspec.Struct):
    actions: str
    tiers: list[_Tier]
    configurations: list[_Entry] = []
    metrics: Any = None


def translate(keys: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    """Return Moorage's keys. Any that the file itself sets override translated ones. Raises ValueError."""
    settings: dict[str, Any] = {**dict.fromkeys(_SWITCHED_ACTIONS.values(), False), "revocableZones": {}}
    try:
        configuration = coerce(keys, _Configuration, warnings)
        actions = [name.strip() for name in configuration.actions.split(",") if name.strip()]
        warnings += _read_actions(actions, settings)
        for tier in configuration.tiers:
            for plugin in tier.plugins:
                warnings += _read_plugin(plugin, settings)
    except msgspec.ValidationError as error:
        raise ValueError(f"not a usable Volcano configuration: {error}") from None
    for action in configuration.configurations:
        for key in action.arguments:
            warnings.append(f"the argument {key} of the action {action.name} has no effect")
    if configuration.metrics:
        warnings.append("metrics has no effect: Moorage places by requests, not by measured load")
    return settings | {key: value for key, value in keys.items() if key not in _KEYS}


def _read_actions(actions: list[str], settings: dict[str, Any]) -> Iterator[str]:
    for action in actions:
        if action in _SWITCHED_ACTIONS:
            settings[_SWITCHED_ACTIONS[action]] = True
        elif action == "elect":
            yield "the action elect has no effect: a job that has waited gets a hold without it"
        elif action not in _ALWAYS_ON_ACTIONS:
            raise ValueError(f"actions: Volcano has no action {action!r:.80}")
    if "allocate" not in actions:
        yield "leaving out the action allocate has no effect: Moorage always places pods"


def _read_plugin(keys: dict[str, Any], settings: dict[str, Any]) -> Iterator[str]:
    plugin = coerce(keys, _Entry, [])
    if plugin.name == "rescheduling":
        yield _read_rescheduling(settings)
        return
    if plugin.name not in _BUILT_IN_PLUGINS:
        yield f"the plugin {plugin.name} has no effect: Moorage has no counterpart"
        return
    if plugin.name == "nodegroup":
        settings["exclusiveNodeGroups"] = True
    for key, value in keys.items():
        if key not in ("name", "arguments") and not _enables_built_in(key, value):
            yield f"the switch {key} of the plugin {plugin.name} has no effect"
    for key, value in plugin.arguments.items():
        if (plugin.name, key) in _ARGUMENTS:
            settings[_ARGUMENTS[plugin.name, key]] = value
        elif plugin.name == "tdm" and key.startswith(_ZONE_PREFIX):
            settings["revocableZones"][key.removeprefix(_ZONE_PREFIX)] = value
        elif not _enables_built_in(key, value):
            yield f"the argument {key} of the plugin {plugin.name} has no effect"


def _read_rescheduling(settings: dict[str, Any]) -> str:
    if not settings[_SWITCHED_ACTIONS["shuffle"]]:
        return "the plugin rescheduling has no effect without the action shuffle"
    settings["maxMovesPerHour"] = _RESCHEDULING_MOVES
    return (
        f"the plugin rescheduling makes maxMovesPerHour {_RESCHEDULING_MOVES} by default, and its arguments "
        "have no effect: Moorage moves pods to start a waiting job, not by measured load"
    )


def _enables_built_in(key: str, value: Any) -> bool:
    is_switch = key.startswith("enable") or key.endswith("Enable")
    is_on = is_switch and str(scalar_text(value)).lower() == "true"
    return is_on and not any(word in key for word in _UNSUPPORTED)
