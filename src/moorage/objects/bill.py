"""The bill's ConfigMaps: one for the latest days, and one for each of 13 months. They hold gzipped JSON."""

import base64
import gzip
import zlib
from datetime import date, timedelta
from typing import Annotated, TypeVar

import msgspec

from moorage.model.bill import OTHER, Account, Amounts, Bill, add_amount
from moorage.objects.config_maps import config_map_manifest
from moorage.objects.keys import BILL_RECORD
from moorage.objects.writes.patches import Json

VERSION = 1
MONTHS = 13  # a whole year, and the month that has begun
MOST_BYTES = 768 * 1024  # three quarters of what a ConfigMap may hold
_MOST_UNPACKED = 128 * 1024 * 1024
_ENTRY = "bill.json.gz"
_EPOCH = date(1970, 1, 1)

_Day = Annotated[int, msgspec.Meta(ge=0, le=(date.max - _EPOCH).days)]
_Time = Annotated[int, msgspec.Meta(ge=0, le=2**37)]
_Row = tuple[str, str, str, str, dict[_Day, Annotated[int, msgspec.Meta(ge=0)]]]


class _Versioned(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)]


class _Month(_Versioned):
    accounts: list[_Row]


class _Latest(_Month, rename="camel"):
    at: _Time
    since: _Time
    running: dict[str, _Time]
    ended: dict[str, _Time]
    pods_version: str


_Document = TypeVar("_Document", bound=_Month)


def bill_name(lease: str) -> str:
    return f"{lease}-bill"


def month_of(day: int) -> int:
    """Return the number of the day's month since the year 0."""
    found = _EPOCH + timedelta(day)
    return 12 * found.year + found.month - 1


def month_key(bill_key: str, month: int) -> str:
    """Return the ConfigMap of that month, which it takes over from the month 13 before it."""
    return f"{bill_key}-{month % MONTHS}"


def parse_bill(config_map: Json) -> Bill:
    """Raises ValueError if the record is damaged, or in a newer format."""
    found = _parse(config_map, _Latest)
    return Bill(found.at, found.since, _amounts(found), found.running, found.ended, found.pods_version)


def parse_month(config_map: Json) -> Amounts:
    """Raises ValueError if the record is damaged, or in a newer format."""
    return _amounts(_parse(config_map, _Month))


def bill_manifest(key: str, bill: Bill) -> Json:
    document = _Latest(
        VERSION, [], bill.at, bill.since, dict(bill.running), dict(bill.ended), bill.pods_version
    )
    return _manifest(key, "latest", document, bill.amounts)


def month_manifest(key: str, amounts: Amounts) -> Json:
    return _manifest(key, "month", _Month(VERSION, []), amounts)


def _parse(config_map: Json, kind: type[_Document]) -> _Document:
    if _ENTRY not in (entries := config_map.get("binaryData") or {}):
        raise ValueError(f"it has no entry {_ENTRY}")
    try:
        unpacker = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
        text = unpacker.decompress(base64.b64decode(entries[_ENTRY]), _MOST_UNPACKED)
        if (version := msgspec.json.decode(text, type=_Versioned).version) == VERSION:
            return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError, zlib.error) as error:
        raise ValueError(f"it is damaged ({error!s:.200})") from None
    raise ValueError(f"it has the format {version} of a newer Moorage, and this one reads {VERSION}")


def _amounts(document: _Month) -> Amounts:
    return {Account(*row[:4]): row[4] for row in document.accounts}


def _manifest(key: str, part: str, document: _Month, amounts: Amounts) -> Json:
    """Return the ConfigMap. If it would be too large, small accounts are merged, so no hour is dropped."""
    most = len(amounts)
    while True:
        document.accounts = [(*account, amounts[account]) for account in sorted(amounts)]
        packed = gzip.compress(msgspec.json.encode(document), compresslevel=4, mtime=0)
        if len(packed) <= MOST_BYTES or not most:
            break
        most = most * 3 // 4
        amounts = _merge_smallest(amounts, most)
    return config_map_manifest(
        key, {BILL_RECORD: part}, binaryData={_ENTRY: base64.b64encode(packed).decode()}
    )


def _merge_smallest(amounts: Amounts, most: int) -> Amounts:
    """Keep the largest accounts. The rest lose their namespace or, if they had none, their other names."""
    ranked = sorted(amounts, key=lambda each: (each.namespace != OTHER, -sum(amounts[each].values()), each))
    merged = {account: dict(amounts[account]) for account in ranked[:most]}
    for account in ranked[most:]:
        names = (OTHER, OTHER, OTHER) if account.namespace == OTHER else (account.queue, OTHER, account.model)
        for day, amount in amounts[account].items():
            add_amount(merged, Account(*names, account.reason), day, amount)
    return merged
