"""The record of past usage: versioned JSON in a labelled ConfigMap."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from moorage.model.format import format_time
from moorage.model.usage import PastUsage, QueueUsage
from moorage.objects.config_maps import config_map_manifest
from moorage.objects.keys import USAGE_RECORD
from moorage.objects.scalars import parse_time
from moorage.objects.writes.patches import Json

VERSION = 1
MOST_BYTES = 512 * 1024  # half of what a ConfigMap may hold
_ENTRY = "usage.json"

_Amounts = Mapping[str, Annotated[float, msgspec.Meta(ge=0, le=1e30)]]


class _Queue(msgspec.Struct, rename="camel", omit_defaults=True):
    used: _Amounts = {}
    entitled: _Amounts = {}
    by_user: dict[str, _Amounts] = {}


class _Versioned(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)]


class _Document(_Versioned, rename="camel"):
    at: str
    queues: dict[str, _Queue]
    scheduler_names: list[str] = []


class UsageRecord(NamedTuple):
    usage: PastUsage
    scheduler_names: frozenset[str]  # those of the scheduler that wrote it


def record_name(lease: str, shard: int | None) -> str:
    return f"{lease}-usage" if shard is None else f"{lease}-usage-{shard}"


def record_text(config_map: Json) -> str:
    """Return the ConfigMap's JSON, or "" if it has none."""
    data = config_map.get("data")
    text = data.get(_ENTRY) if isinstance(data, dict) else None
    return text if isinstance(text, str) else ""


def record_manifest(key: str, text: str) -> Json:
    return config_map_manifest(key, {USAGE_RECORD: "true"}, data={_ENTRY: text})


def parse_record(text: str) -> UsageRecord:
    """Raises ValueError if the record is damaged, or in a newer format."""
    if not text:
        raise ValueError(f"it has no entry {_ENTRY}")
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version == VERSION:
            document = msgspec.json.decode(text, type=_Document)
            queues = {name: QueueUsage(q.used, q.entitled, q.by_user) for name, q in document.queues.items()}
            return UsageRecord(
                PastUsage(parse_time(document.at), queues), frozenset(document.scheduler_names)
            )
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ValueError(f"it is damaged ({error!s:.200})") from None
    raise ValueError(f"it has the format {version} of a newer Moorage, and this one reads {VERSION}")


def format_record(usage: PastUsage, scheduler_names: Collection[str]) -> str:
    """Return the JSON, in at most MOST_BYTES. The queues and users that used least go if it is longer."""
    queues = {
        name: _Queue(_rounded(q.used), _rounded(q.entitled), {u: _rounded(a) for u, a in q.by_user.items()})
        for name, q in usage.queues.items()
    }
    document = _Document(VERSION, format_time(usage.at), queues, sorted(scheduler_names))
    if (excess := _size(document) - MOST_BYTES) > 0:
        _drop_smallest(queues, excess)
    return msgspec.json.encode(document).decode()


def _drop_smallest(queues: dict[str, _Queue], excess: int) -> None:
    """Remove `excess` bytes or more. An entry's rank is its largest part of any resource's total."""
    totals: dict[str, float] = defaultdict(float)
    for queue in queues.values():
        for resource, amount in (*queue.used.items(), *queue.entitled.items()):
            totals[resource] += amount

    def part(amounts: _Amounts) -> float:
        return max((amount / (totals[resource] or 1) for resource, amount in amounts.items()), default=0)

    ranked: list[tuple[float, bool, str, str]] = []
    for name, queue in queues.items():
        own = max(part(queue.used), part(queue.entitled))
        ranked.append((own, True, name, ""))
        ranked += ((min(part(amounts), own), False, name, user) for user, amounts in queue.by_user.items())
    for _, is_queue, name, user in sorted(ranked):  # a queue comes after all of its users
        if excess <= 0:
            return
        key, value = (name, queues.pop(name)) if is_queue else (user, queues[name].by_user.pop(user))
        excess -= _size(key) + _size(value) + len(":,")


def _rounded(amounts: Mapping[str, float]) -> dict[str, float]:
    return {resource: float(f"{amount:.9g}") for resource, amount in amounts.items()}


def _size(value: Any) -> int:
    return len(msgspec.json.encode(value))
