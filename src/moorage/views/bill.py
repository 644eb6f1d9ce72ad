"""The bill as a table, JSON or CSV."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from moorage.model.bill import DAY, BillRow
from moorage.model.format import format_time
from moorage.resources import NANO
from moorage.views.amounts import optional_time
from moorage.views.text import printable, table

_FORMULA_STARTS = ("=", "+", "-", "@")


def bill_table(rows: Sequence[BillRow], by: Sequence[str]) -> str:
    if len(rows) > 1:
        rows = [*rows, _total(rows, ("TOTAL", *[" "] * (len(by) - 1)))]
    return table(
        [*(field.upper() for field in by), "GPU-HOURS", "LOST", "LOST-TO"],
        (
            [
                *row.names,
                _shown(row.used),
                _shown(sum(row.lost.values())),
                ", ".join(f"{reason} {_shown(amount)}" for reason, amount in row.lost.items()),
            ]
            for row in rows
        ),
    )


def bill_document(
    rows: Sequence[BillRow], by: Sequence[str], days: range, counted_to: int | None
) -> dict[str, Any]:
    return {
        "since": format_time(days.start * DAY),
        "until": format_time(days.stop * DAY),
        "countedTo": optional_time(counted_to),
        "usage": [dict(zip(by, row.names, strict=True)) | _figures(row) for row in rows],
        "total": _figures(_total(rows, ())),
    }


def bill_csv(rows: Sequence[BillRow], by: Sequence[str]) -> str:
    """Return one column for each reason that occurs. No name can be taken for a formula."""
    reasons = list(_total(rows, ()).lost)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([*by, "gpuHours", "lostGpuHours", *(printable(f"lostTo{each}") for each in reasons)])
    for row in rows:
        amounts = row.used, sum(row.lost.values()), *(row.lost.get(each, 0) for each in reasons)
        writer.writerow([*map(_as_text, row.names), *map(_hours, amounts)])
    return text.getvalue()


def _total(rows: Sequence[BillRow], names: tuple[str, ...]) -> BillRow:
    reasons = sorted({reason for row in rows for reason in row.lost})
    lost = {reason: sum(row.lost.get(reason, 0) for row in rows) for reason in reasons}
    return BillRow(names, sum(row.used for row in rows), lost)


def _figures(row: BillRow) -> dict[str, Any]:
    return {
        "gpuHours": _hours(row.used),
        "lostGpuHours": _hours(sum(row.lost.values())),
        "lostTo": {reason: _hours(amount) for reason, amount in row.lost.items()},
    }


def _hours(amount: int) -> float:
    return amount / (3600 * NANO)


def _shown(amount: int) -> str:
    """Two decimals, or two digits of a figure that would otherwise look like nothing."""
    hours = _hours(amount)
    return f"{hours:,.2f}" if hours >= 0.1 or not amount else f"{float(f'{hours:.2g}'):.15f}".rstrip("0")


def _as_text(name: str) -> str:
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(_FORMULA_STARTS) else name
