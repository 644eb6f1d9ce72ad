"""Compiles device selectors with the CEL library, to which it adds Kubernetes' own functions.

The library has no opaque types, so quantities and semvers are tagged bytes, equal where the values are.

Beyond those in docs/devices.md, these differ from Kubernetes: a format's `validate` gives one message, in our
own words; `*` is not a URL, and the year 0 is not a date; and `==` between a version attribute and a string
fails only if the string is written out, while a computed one is merely unequal.
"""

import re
from collections.abc import Callable, Container, Iterable
from functools import cache, partial
from typing import Any

import re2
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from moorage.engine.devices.dra import cel_addresses as net
from moorage.engine.devices.dra.cel_formats import FORMATS
from moorage.model.dra import Device, Version
from moorage.resources import NANO, Quantity

_QUANTITY, _SEMVER = b"q", b"v"
_NUMBER, _WORD = r"(?:0|[1-9][0-9]*)", r"[0-9A-Za-z-]+"
_VERSION = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_WORD}(?:\.{_WORD})*))?(?:\+{_WORD}(?:\.{_WORD})*)?"
)
_LITERAL = re.compile(r"""["']([^"'\\]+)["']|\.\??\s*(\w+)""")

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""  # matched only to skip its contents

# An attribute on the left of `== 'text'`.
_EQUALS_TEXT = re.compile(rf"""(?:\.\s*(\w+)|\[\s*["'](\w+)["']\s*\])(?=\s*==\s*["'])|{_STRING}""")
_TOKEN = re.compile(
    r"(?P<whole>(?:\bin\s+|\bsize\(\s*)device\.(?=(?:attributes|capacity)\b\s*(?![\s.\[]))"
    r"|\bdevice\.(?=(?:attributes|capacity)\s*\.\s*\w+\s*\())"
    r"|(?P<exists_one>\bexists_one(?=\s*\(\s*\w+\s*,\s*\w+\s*,))"
    r"|(?P<optional>(?:\.\s*validate|\bformat\.named)\s*\()"
    rf"|[()]|{_STRING}"
)


class Program:
    """One expression. Raises ValueError if it does not compile."""

    def __init__(self, expression: str) -> None:
        self._expression = _adapted(expression)
        # Keyed by the device's version attributes that the expression compares with a string.
        self._compiled = {frozenset[str](): _compile(self._expression, ())}
        self._compared = {dotted or quoted for dotted, quoted in _EQUALS_TEXT.findall(expression)}
        # An unknown domain is an empty map, so each word of the expression that could name one gets one.
        self._domains = {quoted or bare for quoted, bare in _LITERAL.findall(expression)}

    def run(self, driver: str, device: Device) -> bool:
        """Raises ValueError if the expression fails, or gives no boolean."""
        attributes: dict[str, dict[str, object]] = {domain: {} for domain in self._domains}
        capacity: dict[str, dict[str, object]] = {domain: {} for domain in self._domains}
        versions: frozenset[str] = frozenset()
        for qualified, value in device.attributes.items():
            domain, _, name = qualified.partition("/")
            if name in self._compared and isinstance(value, Version):
                versions |= {name}
            typed = _SEMVER + value.text.partition("+")[0].encode() if isinstance(value, Version) else value
            attributes.setdefault(domain, {})[name] = typed
        for qualified, amount in device.capacity.items():
            domain, _, name = qualified.partition("/")
            capacity.setdefault(domain, {})[name] = _from_nanos(amount.value)
        fields: dict[str, object] = {
            "attributes": attributes,
            "capacity": capacity,
            "allowMultipleAllocations": device.shareable,
        }
        if "device.stated." in self._expression:
            maps = ("attributes", attributes), ("capacity", capacity)
            fields["stated"] = {
                name: {key: some for key, some in each.items() if some} for name, each in maps
            }
        if versions not in self._compiled:
            self._compiled[versions] = _compile(self._expression, versions)
        try:
            result = self._compiled[versions].eval(data={"device": {"driver": driver, **fields}})
        except RuntimeError as error:
            raise ValueError(_cause(str(error))) from None
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        failed = result.type() == cel.Type.ERROR
        raise ValueError(_cause(str(result.value())) if failed else "its value is not a boolean")


def _adapted(expression: str) -> str:
    """Return the expression in the terms that the library has.

    A Python function cannot give an optional, so it gives a list, whose first item is taken if it has one.
    What tests, counts or loops over a device's domains reads `device.stated`, which has no empty ones.
    """
    closers: list[str] = []

    def adapted(token: re.Match[str]) -> str:
        if token["optional"] or token[0] == "(" or "(" in (token["whole"] or ""):
            closers.append(")[?0]" if token["optional"] else ")")
        if token["whole"]:
            return token[0] + "stated."
        if token[0] == ")" and closers:
            return closers.pop()
        return "existsOne" if token["exists_one"] else token[0]

    return _TOKEN.sub(adapted, expression)


def _compile(expression: str, versions: Container[str]) -> cel.Expression:
    """Make `==` between one of these attributes and a string fail, as in Kubernetes, if it is a version."""

    def checked(found: re.Match[str]) -> str:
        return found[0] + ".unlessVersion()" * ((found[1] or found[2]) in versions)

    try:
        compiler, runtime = _environments()
        return runtime.deserialize(compiler.compile(_EQUALS_TEXT.sub(checked, expression)).serialize())
    except RuntimeError as error:
        raise ValueError(_cause(str(error))) from None


def _unless_version(value: object) -> object:
    if isinstance(value, bytes):
        raise ValueError("a version cannot be compared with a string; write semver('1.2.3')")
    return value


def _cause(message: str) -> str:
    """The first line of the library's message, without its status codes."""
    return re.sub(r"^(?:[A-Z_]+: |<input>:\S+ )+| \[[A-Z_]+\]$", "", message.partition("\n")[0])[:160]


def _from_nanos(nanos: int) -> bytes:
    return b"%s%d" % (_QUANTITY, nanos)


def _nanos(value: bytes | int) -> int:
    if isinstance(value, int):
        return value * NANO
    if value[:1] != _QUANTITY:
        raise ValueError("a quantity is needed")
    return int(value[1:])


def _quantity(text: str) -> bytes:
    return _from_nanos(Quantity.parse(text).nanos)


def _is_integer(value: bytes) -> bool:
    return _nanos(value) % NANO == 0 and abs(_nanos(value)) < 2**63 * NANO


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not a 64-bit integer")
    return _nanos(value) // NANO


def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (parts := re.fullmatch(r"v?([0-9]+(?:\.[0-9]+){0,2})([-+].*)?", text)):
        numbers = [*parts[1].split("."), "0", "0"][:3]
        text = ".".join(str(int(number)) for number in numbers) + (parts[2] or "")
    value = _SEMVER + text.encode()
    _precedence(value)
    return value.partition(b"+")[0]


def _precedence(value: bytes) -> tuple[Any, ...]:
    """A sort key for a semver: major, minor and patch, and then a release after its pre-releases."""
    parts = _VERSION.fullmatch(value[1:].decode()) if value[:1] == _SEMVER else None
    if parts is None:
        raise ValueError("a semantic version such as 1.2.3 is needed")
    words = parts[4].split(".") if parts[4] else []
    early = [(0, int(word), "") if word.isdigit() else (1, 0, word) for word in words]
    return int(parts[1]), int(parts[2]), int(parts[3]), not early, early


def _compare(one: bytes, other: bytes) -> int:
    key: Callable[[bytes], Any] = _nanos if one[:1] == _QUANTITY else _precedence
    return int(key(one) > key(other)) - int(key(one) < key(other))


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    return [found.group() for found in re2.finditer(pattern, text)][: most if most >= 0 else None]


def _index_of(items: list[object], wanted: object, step: int) -> int:
    return next((index for index in range(len(items))[::step] if items[index] == wanted), -1)


def _validate(name: bytes, text: str) -> list[list[str]]:
    return [] if _accepts(FORMATS[name.decode()])(text) else [[f"must be a valid {name.decode()}"]]


def _merged(one: dict[object, object], other: dict[object, object]) -> dict[object, object]:
    if not one.keys().isdisjoint(other):
        raise ValueError("a key is in the map already")
    return one | other


def _accepts(parse: Callable[..., object]) -> Callable[..., bool]:
    def accepts(*arguments: object) -> bool:
        try:
            return bool(parse(*arguments))
        except ValueError:
            return False

    return accepts


# A name, its result, its parameter lists and its code. A leading dot makes it a method.
Function = tuple[str, str, list[str], Callable[..., object]]
_FUNCTIONS: list[Function] = [
    ("quantity", "BYTES", ["STRING"], _quantity),
    ("isQuantity", "BOOL", ["STRING"], _accepts(_quantity)),
    ("semver", "BYTES", ["STRING", "STRING BOOL"], _semver),
    ("isSemver", "BOOL", ["STRING", "STRING BOOL"], _accepts(_semver)),
    (".compareTo", "INT", ["BYTES BYTES"], _compare),
    (".isGreaterThan", "BOOL", ["BYTES BYTES"], lambda one, other: _compare(one, other) > 0),
    (".isLessThan", "BOOL", ["BYTES BYTES"], lambda one, other: _compare(one, other) < 0),
    (".add", "BYTES", ["BYTES BYTES", "BYTES INT"], lambda a, b: _from_nanos(_nanos(a) + _nanos(b))),
    (".sub", "BYTES", ["BYTES BYTES", "BYTES INT"], lambda a, b: _from_nanos(_nanos(a) - _nanos(b))),
    (".sign", "INT", ["BYTES"], lambda value: _compare(value, _from_nanos(0))),
    ("sign", "INT", ["BYTES"], lambda value: _compare(value, _from_nanos(0))),
    (".isInteger", "BOOL", ["BYTES"], _is_integer),
    (".asInteger", "INT", ["BYTES"], _as_integer),
    (".asApproximateFloat", "DYN", ["BYTES"], lambda value: _nanos(value) / NANO),
    (".major", "INT", ["BYTES"], lambda value: _precedence(value)[0]),
    (".minor", "INT", ["BYTES"], lambda value: _precedence(value)[1]),
    (".patch", "INT", ["BYTES"], lambda value: _precedence(value)[2]),
    (".unlessVersion", "DYN", ["BYTES", "STRING", "INT", "BOOL"], _unless_version),
    ("sets.contains", "BOOL", ["LIST LIST"], lambda one, other: all(each in one for each in other)),
    ("sets.intersects", "BOOL", ["LIST LIST"], lambda one, other: any(each in one for each in other)),
    ("sets.equivalent", "BOOL", ["LIST LIST"], lambda a, b: all(each in a and each in b for each in a + b)),
    (".find", "STRING", ["STRING STRING"], lambda text, pattern: "".join(_find_all(text, pattern, 1))),
    (".findAll", "LIST", ["STRING STRING", "STRING STRING INT"], _find_all),
    (".sum", "DYN", ["LIST"], sum),
    (".min", "DYN", ["LIST"], min),
    (".max", "DYN", ["LIST"], max),
    (".isSorted", "BOOL", ["LIST"], lambda items: items == sorted(items)),
    ("ip", "BYTES", ["STRING"], net.ip),
    ("isIP", "BOOL", ["STRING"], _accepts(net.ip)),
    ("ip.isCanonical", "BOOL", ["STRING"], lambda text: net.ip(text).decode() == text),
    (".family", "INT", ["BYTES"], lambda value: net.address(value).version),
    (".isUnspecified", "BOOL", ["BYTES"], lambda value: net.address(value).is_unspecified),
    (".isLoopback", "BOOL", ["BYTES"], lambda value: net.address(value).is_loopback),
    (".isLinkLocalUnicast", "BOOL", ["BYTES"], lambda value: net.address(value).is_link_local),
    (".isLinkLocalMulticast", "BOOL", ["BYTES"], net.is_link_local_multicast),
    (".isGlobalUnicast", "BOOL", ["BYTES"], net.is_global_unicast),
    ("cidr", "BYTES", ["STRING"], net.cidr),
    ("isCIDR", "BOOL", ["STRING"], _accepts(net.cidr)),
    (".containsIP", "BOOL", ["BYTES BYTES", "BYTES STRING"], lambda a, b: net.address(b) in net.network(a)),
    (".containsCIDR", "BOOL", ["BYTES BYTES", "BYTES STRING"], net.contains_cidr),
    (".ip", "BYTES", ["BYTES"], lambda value: value.partition(b"/")[0]),
    (".masked", "BYTES", ["BYTES"], lambda value: str(net.network(value)).encode()),
    (".prefixLength", "INT", ["BYTES"], lambda value: net.network(value).prefixlen),
    ("url", "BYTES", ["STRING"], net.url),
    ("isURL", "BOOL", ["STRING"], _accepts(net.url)),
    (".getScheme", "STRING", ["BYTES"], lambda value: net.url_parts(value).scheme),
    (".getHost", "STRING", ["BYTES"], net.host),
    (".getHostname", "STRING", ["BYTES"], lambda value: net.host_and_port(value)[0]),
    (".getPort", "STRING", ["BYTES"], lambda value: net.host_and_port(value)[1]),
    (".getEscapedPath", "STRING", ["BYTES"], net.escaped_path),
    (".getQuery", "MAP", ["BYTES"], net.query),
    *((f"format.{name}", "BYTES", [""], name.encode) for name in FORMATS),
    ("format.named", "LIST", ["STRING"], lambda name: [name.encode()] * (name in FORMATS)),
    (".validate", "LIST", ["BYTES STRING"], _validate),
]
# These two lists go in an extension. Only there can a parameter be `DYN`, or a name be the library's too.
_LIST_FUNCTIONS: list[Function] = [
    (".indexOf", "INT", ["LIST DYN"], partial(_index_of, step=1)),
    (".lastIndexOf", "INT", ["LIST DYN"], partial(_index_of, step=-1)),
]
_MAP_INSERT: list[Function] = [
    ("cel.@mapInsert", "MAP", ["MAP MAP"], _merged),
    ("cel.@mapInsert", "MAP", ["MAP DYN DYN"], lambda one, key, value: _merged(one, {key: value})),
]


def _with_plain_values(code: Callable[..., object]) -> Callable[..., object]:
    def plain(value: object) -> object:
        if isinstance(value, list):
            return list(map(plain, value))
        if isinstance(value, dict):
            return {plain(key): plain(each) for key, each in value.items()}
        if isinstance(value, cel.Value):
            return plain(value.plain_value())
        return bytes(value) if isinstance(value, bytearray) else value

    return lambda *arguments: code(*map(plain, arguments))


def _declared(functions: Iterable[Function]) -> list[cel.FunctionDecl]:
    overloads: dict[str, list[cel.Overload]] = {}
    for name, result, signatures, code in functions:
        for signature in signatures:
            overloads.setdefault(name.removeprefix("."), []).append(
                cel.Overload(
                    f"{name}({signature})",
                    getattr(cel.Type, result),
                    [getattr(cel.Type, parameter) for parameter in signature.split()],
                    is_member=name.startswith("."),
                    impl=_with_plain_values(code),
                )
            )
    return [cel.FunctionDecl(name, some) for name, some in overloads.items()]


@cache
def _environments() -> tuple[cel.Env, cel.Env]:
    """Return one to compile in and one to run in.

    The library's two-variable comprehensions declare `cel.@mapInsert` without code, and forbid adding any.
    """

    def environment(config: str, generic: list[Function]) -> cel.Env:
        return cel.NewEnv(
            config=cel.NewEnvConfigFromYaml(config),
            variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
            extensions=[
                ext_bindings.ExtBindings(),
                ext_lists.ExtLists(),
                ext_math.ExtMath(),
                ext_optional.ExtOptional(),
                ext_strings.ExtStrings(),
                cel.CelExtension("kubernetes", _declared(generic)),
            ],
            functions=_declared(_FUNCTIONS),
        )

    compiler = environment("extensions: [{name: two-var-comprehensions}]", _LIST_FUNCTIONS)
    return compiler, environment("extensions: []", _LIST_FUNCTIONS + _MAP_INSERT)
