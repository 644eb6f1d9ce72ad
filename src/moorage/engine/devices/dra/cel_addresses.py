"""The values of Kubernetes' CEL functions for IP addresses, CIDRs and URLs.

Each is passed as the bytes of its text, canonical for the first two, so `==` and `string` work on them.
"""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import SplitResult, parse_qs, quote, unquote_to_bytes, urlsplit

_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_HOST = re.compile(r"(?:\[([^\]]*)\]|([^\x00-\x20\\^`{|}\[]*?))(?::([0-9]*))?")
_PATH_CHARACTERS = "/$&+,:;=@"


def address(value: str | bytes) -> IPv4Address | IPv6Address:
    """Raises ValueError also for a zone or an IPv4-mapped address, which Kubernetes refuses."""
    found = ip_address(value if isinstance(value, str) else value.decode())
    if isinstance(found, IPv6Address) and (found.scope_id or found.ipv4_mapped):
        raise ValueError(f"the address {value!r} has a zone or is IPv4-mapped")
    return found


def ip(text: str) -> bytes:
    return str(address(text)).encode()


def is_link_local_multicast(value: bytes) -> bool:
    found = address(value)
    first, second, third = found.packed[:3]
    return (first, second, third) == (224, 0, 0) if found.version == 4 else (first, second % 16) == (255, 2)


def is_global_unicast(value: bytes) -> bool:
    """Private ranges count, unlike in Python's `is_global`."""
    found = address(value)
    is_special = found.is_unspecified or found.is_loopback or found.is_multicast or found.is_link_local
    return not is_special and value != b"255.255.255.255"


def cidr(text: str) -> bytes:
    """Keeps the address's bits beyond the prefix, until `masked` clears them."""
    start, _, bits = text.partition("/")
    if not re.fullmatch(r"0|[1-9][0-9]{0,2}", bits) or int(bits) > address(start).max_prefixlen:
        raise ValueError(f"{text!r} is not a CIDR such as 10.0.0.0/8")
    return ip(start) + f"/{bits}".encode()


def network(value: str | bytes) -> IPv4Network | IPv6Network:
    return ip_network((cidr(value) if isinstance(value, str) else value).decode(), strict=False)


def contains_cidr(outer: bytes, inner: str | bytes) -> bool:
    whole, part = network(outer), network(inner)
    return whole.prefixlen <= part.prefixlen and part.network_address in whole


def url(text: str) -> bytes:
    """Accepts an absolute URL or an absolute path."""
    parts = urlsplit(text)
    is_absolute = parts.scheme or text.startswith("/")
    is_garbled = re.search(r"^ |[\x00-\x1f\x7f]|^[^/]+//[^/?]*#", text) or _BAD_ESCAPE.search(
        parts.netloc + parts.path
    )
    if not is_absolute or is_garbled:
        raise ValueError(f"{text!r} is not an absolute URL or path")
    host_and_port(text.encode())
    return text.encode()


def url_parts(value: bytes) -> SplitResult:
    return urlsplit(value.decode())


def host(value: bytes) -> str:
    return url_parts(value).netloc.rpartition("@")[2]


def host_and_port(value: bytes) -> tuple[str, str]:
    """Python's own `hostname` and `port` change the case and refuse large numbers."""
    found = _HOST.fullmatch(host(value))
    if found is None or (":" in (found[2] or "") and found[3] is None):
        raise ValueError(f"{value.decode()!r} has an invalid host or port")
    return found[1] or found[2] or "", found[3] or ""


def escaped_path(value: bytes) -> str:
    """Returns the path as it was written if that needs no escaping, and otherwise escapes it anew."""
    path = url_parts(value).path
    if not path.startswith("/"):
        return ""
    is_escaped = quote(path, _PATH_CHARACTERS + "!'()*[]%") == path
    return path if is_escaped else quote(unquote_to_bytes(path), _PATH_CHARACTERS)


def query(value: bytes) -> dict[str, list[str]]:
    pairs = url_parts(value).query.split("&")
    valid = (pair for pair in pairs if ";" not in pair and not _BAD_ESCAPE.search(pair))
    return parse_qs("&".join(valid), keep_blank_values=True)
