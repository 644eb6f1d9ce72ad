"""Finds the bill in a cluster, and sums a range of its days."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from moorage.errors import Failure, InputError
from moorage.kube.client import METADATA_LIST, Client
from moorage.kube.config import ClusterConfig
from moorage.kube.errors import ApiError
from moorage.kube.listing import identify, pages
from moorage.kube.resource import CONFIG_MAPS
from moorage.live.bill.records import BillRecords
from moorage.model.bill import Amounts, BillRow, days_in, only_days, with_days
from moorage.model.format import some_of
from moorage.objects.bill import MONTHS, month_of
from moorage.objects.keys import BILL_RECORD

CHARTS_BILL = "moorage-system/moorage-bill"  # where the manual's `helm install` puts it
_RETRY_SECONDS = 2.0


class Statement(NamedTuple):
    rows: list[BillRow]
    counted_to: int | None  # None if there is no bill


def read_statement(config: ClusterConfig, keys: Sequence[str], days: range, by: Sequence[str]) -> Statement:
    """Sum these bills, or else the cluster's only one, by those fields of `Account`."""
    return asyncio.run(_read(config, keys, days, by))


def summed(bills: Sequence[Amounts], by: Sequence[str]) -> list[BillRow]:
    totals: dict[tuple[str, ...], dict[str, int]] = {}
    for amounts in bills:
        for account, days in amounts.items():
            reasons = totals.setdefault(tuple(getattr(account, field) for field in by), {})
            reasons[account.reason] = reasons.get(account.reason, 0) + sum(days.values())
    return [
        BillRow(names, each.pop("", 0), dict(sorted(each.items()))) for names, each in sorted(totals.items())
    ]


async def _read(config: ClusterConfig, keys: Sequence[str], days: range, by: Sequence[str]) -> Statement:
    first, last = month_of(days[0]), month_of(days[-1])
    bills, times = [], []
    async with Client(config, retry_for=_RETRY_SECONDS) as client:
        for key in dict.fromkeys(keys or await _find(client)):
            records = BillRecords(client, key)
            try:
                # The latest days are read first, as a day leaves them only once its month has it.
                latest, _ = await records.read_latest()
                amounts = await records.read_months(range(first, last + 1)[-MONTHS:])
            except ApiError as error:
                if error.status != 403:
                    raise
                raise Failure(
                    f"you may not read the bill {key}. It takes `list` on that ConfigMap and its months, as "
                    "the Role moorage-read-usage gives. If the bill is elsewhere, name it with --bill"
                ) from None
            if latest:
                amounts = with_days(amounts, latest.amounts)
                times.append(latest.at)
            elif keys and not amounts:
                raise InputError(f"--bill: there is no ConfigMap {key}")
            bills.append(only_days(amounts, {day for day in days_in(amounts) if day in days}))
    return Statement(summed(bills, by), min(times, default=None))


async def _find(client: Client) -> list[str]:
    """Return the key of the only bill. Several are never summed unasked, since anyone can make one."""
    selectors = {"labelSelector": f"{BILL_RECORD}=latest"}
    try:
        listed = pages(client, CONFIG_MAPS.path(), selectors, METADATA_LIST)
        found = [identify(raw) async for page in listed for raw in page.items or ()]
    except ApiError as error:
        if error.status != 403:
            raise
        return [CHARTS_BILL]
    keys = [f"{each.namespace}/{each.name}" for each in found]
    if len(keys) > 1:
        raise InputError(f"there are several bills, so name yours with --bill: {some_of(keys)}")
    return keys
