"""Fits what people write to a typed struct: unquoted numbers, `yes`, empty fields, misspelt keys."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from moorage.objects.text.spelling import intended

T = TypeVar("T")
_Fit = Callable[[Any, list[str]], Any]

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(("false", "no", "n", "off"), False)
# Fields of Kubernetes that Moorage does not read, and that look like ones it does.
_LOOK_ALIKES = frozenset({"hostIPs", "podIPs"})


def conform(value: Any, wanted: type[T], notes: list[str]) -> T:
    """Raises msgspec.ValidationError. Adds to `notes` a message for each key that looks misspelt."""
    return msgspec.convert(_fit_for(wanted)(value, notes), wanted, strict=False)


def scalar_text(value: Any) -> Any:
    """A number or boolean as it was written; anything else as it is."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int | float) else value


@cache
def _fit_for(wanted: type) -> _Fit:
    return _compile(inspect.type_info(wanted))


def _compile(info: inspect.Type) -> _Fit:
    match info:
        case inspect.Metadata():
            return _compile(info.type)
        case inspect.StructType():
            return _struct(info)
        case inspect.DictType():
            return _mapping(info)
        case inspect.CollectionType():
            fit = _compile(info.item_type)
            return lambda value, notes: (
                [fit(item, notes) for item in value if item is not None] if type(value) is list else value
            )
        case inspect.UnionType():
            return _union(info)
        case inspect.StrType():
            return lambda value, _: value if type(value) is str else scalar_text(value)
        case inspect.BoolType():
            return lambda value, _: _BOOLEANS.get(value.lower(), value) if type(value) is str else value
    return _unchanged


def _unchanged(value: Any, notes: list[str]) -> Any:
    return value


def _union(info: inspect.UnionType) -> _Fit:
    members = [member for member in info.types if not isinstance(member, inspect.NoneType)]
    return _compile(members[0]) if len(members) == 1 else _unchanged


def _mapping(info: inspect.DictType) -> _Fit:
    fit_value = _compile(info.value_type)
    keeps_empty = isinstance(info.value_type, inspect.StrType)  # the label `gpu:` is present, and empty

    def fit(value: Any, notes: list[str]) -> Any:
        if type(value) is not dict:
            return value
        return {
            key: "" if item is None else fit_value(item, notes)
            for key, item in value.items()
            if item is not None or keeps_empty
        }

    return fit


def _struct(info: inspect.StructType) -> _Fit:
    fields = {field.encode_name: _compile(field.type) for field in info.fields}

    @lru_cache(maxsize=512)
    def meant_for(key: str) -> str | None:
        return None if key in _LOOK_ALIKES else intended(key, fields)

    def fit(value: Any, notes: list[str]) -> Any:
        if type(value) is not dict:
            return value
        fitted = {}
        for key, item in value.items():
            if (fit_field := fields.get(key)) is not None:
                if item is not None:
                    fitted[key] = fit_field(item, notes)
            elif (meant := meant_for(key)) is not None and meant not in value:
                notes.append(f"the field {key!r} is unknown and has no effect; did you mean {meant!r}?")
        return fitted

    return fit
