"""The string formats of Kubernetes' CEL function `format.named`. A format is passed as its name in bytes."""

import re
from collections.abc import Callable
from datetime import date

from moorage.engine.devices.dra.cel_addresses import url

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"(?=.{{1,253}}(?:/|\Z)){_LABEL}(?:\.{_LABEL})*"
_NAME = r"(?=.{1,63}\Z)[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?"
_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?(?:[Zz]|[-+]\d\d:\d\d)"

Test = Callable[[str], object]  # gives something false, or raises ValueError, for an invalid string


def _pattern(text: str) -> Test:
    return re.compile(text, re.ASCII).fullmatch


def _dated(pattern: str) -> Test:
    return lambda text: _pattern(pattern)(text) and date.fromisoformat(text[:10])


def _prefix(test: Test) -> Test:
    """A `generateName` may end in a dash, since more will follow."""
    return lambda text: test(text[:-2] + "a" if len(text) > 1 and text.endswith("-") else text)


_NAMES = {
    "dns1123Label": _pattern(rf"(?=.{{1,63}}\Z){_LABEL}"),
    "dns1123Subdomain": _pattern(_SUBDOMAIN),
    "dns1035Label": _pattern(rf"(?=[a-z].{{0,62}}\Z){_LABEL}"),
}
FORMATS: dict[str, Test] = {
    **_NAMES,
    **{f"{name}Prefix": _prefix(test) for name, test in _NAMES.items()},
    "qualifiedName": _pattern(rf"(?:{_SUBDOMAIN}/)?{_NAME}"),
    "labelValue": _pattern(rf"(?:{_NAME})?"),
    "uri": url,
    "uuid": _pattern(r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"),
    "byte": _pattern(r"(?=.)(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"),
    "date": _dated(_DAY),
    "datetime": _dated(rf"{_DAY}[Tt]{_TIME}"),
}
