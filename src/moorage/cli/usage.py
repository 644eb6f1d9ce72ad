"""`moorage usage`."""

import math
import re
import time
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

from typer import Option

from moorage.cli.options import Context, Kubeconfig
from moorage.errors import InputError
from moorage.model.bill import DAY
from moorage.model.format import format_time
from moorage.objects.scalars import parse_duration, parse_time, quoted
from moorage.views.text import json_text, notice

DEFAULT_DAYS = 30
_LAST_DAY = 2_932_895  # in the year 9999
_KEY = re.compile(r"[a-z0-9][-a-z0-9]{0,62}/[a-z0-9][-a-z0-9.]{0,249}")


class Field(StrEnum):
    QUEUE = "queue"
    NAMESPACE = "namespace"
    MODEL = "model"


class BillFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def usage(
    since: Annotated[
        str | None,
        Option(
            metavar="T", help="The first day: 2026-01-01, a time, or an age such as 7d. Default: 30 days."
        ),
    ] = None,
    until: Annotated[
        str | None, Option(metavar="T", help="The end, in the same forms. A date is itself left out.")
    ] = None,
    by: Annotated[
        list[Field] | None,
        Option(case_sensitive=False, help="What the rows are divided by. Repeatable. Default: queue."),
    ] = None,
    output: Annotated[
        BillFormat, Option("-o", "--output", case_sensitive=False, help="The form of the result.")
    ] = BillFormat.TABLE,
    bill: Annotated[
        list[str] | None,
        Option(metavar="NAMESPACE/NAME", help="The bill's ConfigMap, if there are several. Repeatable."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the GPU-hours used, and those lost to eviction.

    The scheduler keeps the bill in the cluster for a year, by whole days in UTC.

    Examples:
      moorage usage --since 7d --by queue --by model
      moorage usage --since 2026-01-01 --until 2026-02-01 --by namespace -o csv
    """
    from moorage.kube.config import load_config
    from moorage.live.bill.counting import KEPT_DAYS
    from moorage.live.bill.reader import read_statement
    from moorage.views.bill import bill_csv, bill_document, bill_table

    now = time.time()
    days = days_between(since, until, now)
    fields = list(dict.fromkeys(each.value for each in by or [Field.QUEUE]))
    for key in bill or ():
        if not _KEY.fullmatch(key):
            raise InputError(f"--bill: {quoted(key)} is not NAMESPACE/NAME")
    rows, counted_to = read_statement(load_config(kubeconfig, context), bill or (), days, fields)
    if counted_to is None and not rows:
        notice("there is no bill yet: `moorage run` begins one once a pod of its own has had a GPU")
    elif days.start < now // DAY - KEPT_DAYS:
        notice("the bill is kept for a year, so earlier days may be missing")
    if output is BillFormat.JSON:
        print(json_text(bill_document(rows, fields, days, counted_to)))
    elif output is BillFormat.CSV:
        print(bill_csv(rows, fields), end="")
    else:
        end = min(days.stop * DAY, counted_to or math.inf)
        end = end if end > days.start * DAY else days.stop * DAY
        span = f"from {format_time(days.start * DAY)} to {format_time(end)}"
        print(
            f"{bill_table(rows, fields)}\n\nCounted {span}" if rows else f"No GPU time is on record {span}."
        )


def days_between(since: str | None, until: str | None, now: float) -> range:
    """Return the days that the two flags touch. A time within a day stands for all of that day."""
    end = now // DAY * DAY + DAY if until is None else _moment(until, "--until", now)
    stop = math.ceil(end / DAY)
    begin = max(stop - DEFAULT_DAYS, 0) * DAY if since is None else _moment(since, "--since", now)
    if begin >= end:
        raise InputError(
            f"--since ({format_time(begin)}) is not before --until ({format_time(end)}); "
            "a date stands for the start of its day, in UTC"
        )
    days = range(int(begin // DAY), stop)
    if begin % DAY or end % DAY:
        span = f"from {format_time(days.start * DAY)} to {format_time(days.stop * DAY)}"
        notice(f"the bill has whole days in UTC, so this is {span}")
    return days


def _moment(text: str, flag: str, now: float) -> float:
    with suppress(ValueError):
        if age := re.fullmatch(r"([0-9]{1,9})d", text):
            moment = now // DAY * DAY - int(age[1]) * DAY
        elif text[4:5] == "-":
            moment = parse_time(text if len(text) > len("2026-01-01") else f"{text}T00:00:00Z")
        else:
            moment = now - parse_duration(text.removeprefix("-"))
        return min(max(moment, 0), _LAST_DAY * DAY)
    forms = "a date such as 2026-01-01, a time such as 2026-01-01T00:00:00Z, or an age such as 7d"
    raise InputError(f"{flag}: {quoted(text)} is not {forms}")
