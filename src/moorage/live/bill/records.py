"""The bill's ConfigMaps in the API server."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TypeVar

from moorage.errors import Failure
from moorage.kube.client import Client
from moorage.live.records import read_record, version_of, write_record
from moorage.model.bill import Amounts, Bill, days_in, only_days, with_days
from moorage.objects import bill as stored
from moorage.objects.writes.patches import Json

T = TypeVar("T")


class Unusable(Failure):
    """A ConfigMap of the bill is damaged, or in a newer format."""


class BillRecords:
    """A day is in the ConfigMap `key` until it is closed, and is then copied to its month's."""

    def __init__(self, client: Client, key: str) -> None:
        self.key = key
        self._client = client

    async def read_latest(self) -> tuple[Bill | None, str | None]:
        """Return the latest days, and the version that a write must name."""
        return await self._read(self.key, stored.parse_bill)

    async def write_latest(self, bill: Bill, version: str | None) -> str:
        manifest = await asyncio.to_thread(stored.bill_manifest, self.key, bill)
        return await write_record(self._client, manifest, version)

    async def read_months(self, months: Iterable[int] = range(stored.MONTHS)) -> Amounts:
        amounts: Amounts = {}
        for key in {stored.month_key(self.key, month) for month in months}:
            found, _ = await self._read(key, stored.parse_month)
            for account, days in (found or {}).items():
                amounts.setdefault(account, {}).update(days)
        return amounts

    async def archive(self, closed: Amounts) -> None:
        """Copy closed days to their months. That may be done twice, or by two leaders."""
        days = days_in(closed)
        for month in sorted(set(map(stored.month_of, days))):
            key = stored.month_key(self.key, month)
            found, version = await self._read(key, stored.parse_month)
            amounts = with_days(found or {}, only_days(closed, _days_of(month, days)))
            present = days_in(amounts)
            amounts = only_days(amounts, _days_of(stored.month_of(max(present)), present))
            manifest = await asyncio.to_thread(stored.month_manifest, key, amounts)
            await write_record(self._client, manifest, version)

    async def _read(self, key: str, parse: Callable[[Json], T]) -> tuple[T | None, str | None]:
        config_map = await read_record(self._client, key)
        try:
            return await asyncio.to_thread(parse, config_map) if config_map else None, version_of(config_map)
        except ValueError as error:
            raise Unusable(f"cannot use the ConfigMap {key}: {error}") from None


def _days_of(month: int, days: set[int]) -> set[int]:
    return {day for day in days if stored.month_of(day) == month}
