"""Text as editors and shells save it."""

import codecs

from moorage.errors import InputError

# UTF-32 comes first because its little-endian mark begins like UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ARCHIVES = ((b"\x1f\x8b", "gzip"), (b"PK\x03\x04", "zip"), (b"\x28\xb5\x2f\xfd", "zstd"))


def to_utf8(data: bytes, source: str) -> bytes:
    """Valid UTF-8 with no byte-order mark, from UTF-8, UTF-16 or UTF-32."""
    for magic, archive in _ARCHIVES:
        if data.startswith(magic):
            raise InputError(f"{source}: this is a {archive} archive; unpack it first")
    encoding = _encoding_of(data)
    if encoding == "utf-8" and data.isascii():
        return data
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{source}:{line}: not valid {encoding.upper()} text ({error.reason}); save the file as UTF-8"
        ) from None
    # Files joined with `cat` each bring their own mark.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").encode()


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    match [byte == 0 for byte in data[:4]]:
        case [False, True, False, True]:
            return "utf-16-le"
        case [True, False, True, False]:
            return "utf-16-be"
        case [False, True, True, True]:
            return "utf-32-le"
        case [True, True, True, False]:
            return "utf-32-be"
    return "utf-8"
