"""CSV as spreadsheets save it: any usual separator, a title above the header, blank rows, local numbers."""

import csv
import difflib
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from itertools import islice

from moorage.errors import InputError
from moorage.objects.text.encoding import to_utf8

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_LARGEST = 10**15
_EMPTY_MARKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})
_NO_TIME = _EMPTY_MARKS | {"unknown", "nat"}
# In a column of names only the exporters' own spellings count: `na` or `none` could be a queue.
_EMPTY_NAME_MARKS = frozenset({"-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N"})
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TOTAL = re.compile(r"(Grand [Tt]otal|Totals?|TOTALS?|Sum|SUM):?")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([., '\u00a0\u202f\u2019])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", re.ASCII)
_UNIX_TIME = re.compile(r"[1-9]\d{8,9}(\.\d+)?", re.ASCII)
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d", re.ASCII)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True, slots=True)
class Layout:
    """The columns of one kind of file. The first names the row."""

    required: Sequence[str]
    optional: Sequence[str]
    may_be_empty: Sequence[str] = ()  # of the required ones
    aliases: Mapping[str, str] = field(default_factory=dict)  # each stands in for a column that is absent
    advice: str = ""  # how to get a file with the required columns

    def names(self, cells: Sequence[str]) -> list[str]:
        """Normalise column names: `CPU milli`, `cpuMilli` and `cpu-milli` are all `cpu_milli`."""
        letters = [_letters(cell) for cell in cells]
        spellings = {_letters(name): name for name in (*self.required, *self.optional)}
        spellings |= {
            _letters(each): name for each, name in self.aliases.items() if _letters(name) not in letters
        }
        return [spellings.get(key, cell.lower()) for key, cell in zip(letters, cells, strict=True)]


def parse_moment(text: str) -> tuple[float, bool]:
    """Return the Unix time, and whether the text states its zone. If not, it counts as UTC."""
    if _UNIX_TIME.fullmatch(text):
        return float(text), True
    plain = text.upper().replace("/", "-").replace(" UTC", "Z")
    with suppress(ValueError, OverflowError):
        if _DATE_AND_TIME.match(plain):
            moment = datetime.fromisoformat(plain)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp(), bool(moment.tzinfo)
    raise ValueError(f"{text[:40]!r} is not a time such as 2026-03-01T14:30:00, with the year first")


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Write rows. A text that starts like a formula, which a spreadsheet would run, is escaped."""
    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")
    quoting = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)  # `plain` lets a lone CR through
    for row in rows:
        cells = [f"'{c}" if isinstance(c, str) and c.startswith(_FORMULA_STARTS) else c for c in row]
        (quoting if any("\r" in cell for cell in cells if isinstance(cell, str)) else plain).writerow(cells)
    return text.getvalue()


class Row:
    """One data row. The getters return None for an empty cell, and for a column that the file lacks."""

    def __init__(self, file: "CsvFile", line: int, cells: list[str]) -> None:
        self.line = line
        self._file = file
        self._cells = cells

    def error(self, column: str, cause: str) -> InputError:
        index = self._file.columns[column] + 1
        return InputError(f"{self._file.source}:{self.line}: column {index} ({column}): {cause}")

    def has(self, column: str) -> bool:
        return column in self._file.columns

    def text(self, column: str) -> str | None:
        index = self._file.columns.get(column)
        text = self._cells[index] if index is not None and index < len(self._cells) else ""
        if not text and column in self._file.never_empty:
            raise self.error(column, "a value is missing")
        return text or None

    def name(self, column: str) -> str | None:
        text = self.text(column)
        return None if text in _EMPTY_NAME_MARKS else text

    def names(self, column: str) -> tuple[str, ...]:
        """Return the sorted names in a cell that joins them by bars."""
        return tuple(sorted({name.strip() for name in (self.name(column) or "").split("|")} - {""}))

    def queue(self, usual_column: str) -> str | None:
        return self.name(self._file.queue_column or usual_column)

    def time(self, column: str) -> float | None:
        """Return a date and time as a Unix time."""
        text = self.text(column) or ""
        if text.lower() in _NO_TIME and column not in self._file.never_empty:
            return None
        try:
            time, has_zone = parse_moment(text)
        except ValueError as error:
            raise self.error(column, str(error)) from None
        self._file.zone_lines.setdefault(has_zone, self.line)
        if len(self._file.zone_lines) > 1:
            other = self._file.zone_lines[not has_zone]
            raise self.error(column, f"{text!r} and line {other} differ in whether they state a time zone")
        return time

    def scaled(self, column: str, factor: int) -> int:
        """Return an amount that may be fractional in a smaller unit, or 0 if it is not given."""
        return round((self._number(column, 0, _LARGEST // factor, whole=False) or 0) * factor)

    def integer(self, column: str, minimum: int = 0, maximum: int = _LARGEST) -> int | None:
        number = self._number(column, minimum, maximum, whole=True)
        if number is not None and number % 1:
            raise self.error(column, f"{self.text(column)!r} is not a whole number")
        return None if number is None else int(number)

    def seconds(self, column: str) -> float | None:
        number = self._number(column, 0, _LARGEST, whole=False)
        return None if number is None else float(number)

    def boolean(self, column: str) -> bool | None:
        text = (self.text(column) or "").lower()
        if text not in _BOOLEANS and text not in _EMPTY_MARKS:
            raise self.error(column, f"{self.text(column)!r} is neither true nor false")
        return _BOOLEANS.get(text)

    def _number(self, column: str, minimum: int, maximum: int, *, whole: bool) -> int | Decimal | None:
        text = self.text(column) or ""
        if text.isascii() and text.isdigit() and len(text) < 20:
            number: int | Decimal = int(text)
        elif text.lower() in _EMPTY_MARKS and column not in self._file.never_empty:
            return None
        else:
            number = self._local_number(column, text, whole)
        if not minimum <= number <= maximum:
            bound = f"at least {minimum:,}" if number < minimum else f"at most {maximum:,}"
            raise self.error(column, f"{text[:40]!r} is out of range: it must be {bound}")
        return number

    def _local_number(self, column: str, text: str, whole: bool) -> Decimal:
        """Parse a localised number. A lone comma may be a decimal mark."""
        plain = text.replace("\u2212", "-")
        if grouped := _GROUPED.fullmatch(plain):
            mark, certain = grouped[1], grouped[1] not in ".," or grouped[2] or grouped[3]
            decimal_mark = "" if certain else self._file.decimal_mark(mark, whole=whole)
            if decimal_mark is None:
                advice = "write it with no thousands separator, or with another number of decimals"
                raise self.error(column, f"{text!r} is ambiguous: {advice}")
            if mark != decimal_mark:
                plain = plain.replace(mark, "")
        if not _NUMBER.fullmatch(plain := plain.replace(",", ".")):
            raise self.error(column, f"{text[:40]!r} is not a number")
        return Decimal(plain)


class CsvFile:
    """A file in whichever of `layouts` its header has. `queue_column` replaces the layout's own."""

    def __init__(self, data: bytes, source: str, *layouts: Layout, queue_column: str | None = None) -> None:
        self.source = source
        self.zone_lines: dict[bool, int] = {}  # the first line with a time that has a zone, or has none
        self._text = to_utf8(data, source).decode()
        self.layout, self.separator, self._header_line, self._header = self._find_header(layouts)
        self.required, optional = self.layout.required, self.layout.optional
        self.never_empty = frozenset(self.required).difference(self.layout.may_be_empty)
        self.queue_column = queue_column and self._column_called(queue_column)
        known = (*self.required, *optional, self.queue_column)
        self.columns = {name: index for index, name in enumerate(self._header) if name in known}
        for name in self.columns:
            if self._header.count(name) > 1:
                raise Row(self, self._header_line, []).error(name, "the header has this name twice")
        absent = [name for name in optional if name not in self.columns]
        self.warnings = [
            f"{source}:{self._header_line}: the column {name!r} is not read; did you mean {close[0]}?"
            for name in self._header
            if name not in known and (close := difflib.get_close_matches(name, absent, 1, 0.85))
        ]

    def rows(self) -> Iterator[Row]:
        width = max(index for index, name in enumerate(self._header) if name) + 1
        first = self.required[0]
        titles = {_letters(name) for name in (first, *self.layout.aliases)}
        for line, cells in self._records(self.separator):
            if line <= self._header_line or not any(cells) or (cells[0][:1] == "#" and not any(cells[1:])):
                continue
            if any(cells[len(self._header) :]):
                raise InputError(
                    f"{self.source}:{line}: column {len(self._header) + 1}: "
                    f"the row has {len(cells)} cells, and the header only {width}"
                )
            row = Row(self, line, cells)
            name = row.text(first) or ""
            if _TOTAL.fullmatch(name):
                raise row.error(first, f"{name!r} looks like a row of totals: remove it")
            # Files joined with `cat` repeat their header.
            if _letters(name) not in titles or self.layout.names(cells) != self._header:
                yield row

    def decimal_mark(self, mark: str, *, whole: bool) -> str | None:
        """Return the decimal mark by which to read `1.000` or `1,000`, which has `mark`. None if unknown.

        The file's other numbers decide. Failing those, a point in a column of fractions is a decimal point,
        except between semicolons, which spreadsheets write where the decimal mark is a comma.
        """
        if self.separator == ",":
            return "."
        if shown := self._decimal_marks_shown:
            # Nobody writes a whole number with three decimals, so there the mark may be a stray separator.
            return next(iter(shown)) if len(shown) == 1 and not (whole and mark in shown) else None
        return "." if mark == "." and not whole and self.separator != ";" else None

    @cached_property
    def _decimal_marks_shown(self) -> set[str]:
        """The decimal marks that unambiguous numbers have or imply. The column of names does not count."""
        indices = [index for name, index in self.columns.items() if name != self.required[0]]
        rows = (cells for line, cells in self._records(self.separator) if line > self._header_line)
        texts = (cells[index] for cells in rows for index in indices if index < len(cells))
        return {mark for text in texts if not text.isdigit() and (mark := _decimal_mark_of(text))}

    def _find_header(self, layouts: Sequence[Layout]) -> tuple[Layout, str, int, list[str]]:
        """Return the first row that has the columns of a layout: that, its separator, line and names."""
        most, nearest = 0, (1, layouts[0], list(layouts[0].required))
        for separator in _SEPARATORS:
            for line, cells in islice(self._records(separator, strict=False), _TITLE_ROWS):
                for layout in layouts:
                    header = layout.names(cells)
                    missing = [name for name in layout.required if name not in header]
                    if not missing:
                        return layout, separator, line, header
                    if (found := len({*layout.required, *layout.optional}.intersection(header))) > most:
                        most, nearest = found, (line, layout, missing)
        line, layout, missing = nearest
        cause = (
            f"the header has no column {', '.join(missing)}" if self._text.strip() else "the file is empty"
        )
        advice = layout.advice or f"it needs {', '.join(layout.required)}"
        raise InputError(f"{self.source}:{line}: {cause}; {advice}")

    def _column_called(self, wanted: str) -> str:
        for name in filter(None, self._header):
            if _letters(name) == _letters(wanted):
                return name
        raise InputError(f"--queue-by: {self.source} has no column {wanted!r}")

    def _records(self, separator: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self._text, newline=""), delimiter=separator, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if strict and reader.line_num > line > self._header_line and cells[-1].endswith(("\n", "\r")):
                    raise csv.Error(f"column {len(cells)}: a quote is never closed")
                yield line, [cell.strip() for cell in cells]
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise InputError(f"{self.source}:{line}: {error}") from None


def _decimal_mark_of(text: str) -> str | None:
    """Return the decimal mark that a number has, as `1,5` does, or implies, as `1.000.000` does."""
    if grouped := _GROUPED.fullmatch(text):
        if grouped[3]:
            return grouped[3][0]
        return {".": ",", ",": "."}.get(grouped[1]) if grouped[2] else None
    is_number = _NUMBER.fullmatch(text.replace(",", "."))
    return next((mark for mark in ".," if mark in text), None) if is_number else None


def _letters(name: str) -> str:
    return re.sub(r"[\s#_-]+", "", name).lower()
