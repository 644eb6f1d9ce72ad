"""JSON too deep to decode: the API server stores 10,000 levels, and Python's stack has 1,000."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")
Document = bytes | bytearray | msgspec.Raw

DEEPEST = 100
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}]')


def at_any_depth(decode: Callable[[Document], T], document: Document) -> T:
    """Even a field that is skipped can overflow the stack. Only then is the document pruned."""
    try:
        return decode(document)
    except RecursionError:
        return decode(pruned(document))


def pruned(document: Document) -> bytes:
    """With null for each object or array that is more than `DEEPEST` levels down."""
    text = bytes(document)
    if text.count(b"{") + text.count(b"[") <= DEEPEST:
        return text
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in (b"{", b"["):
            depth += 1
            if depth == DEEPEST + 1:
                kept.append(text[start : token.start()])
        elif token[0] in (b"}", b"]"):
            depth -= 1
            if depth == DEEPEST:
                start = token.end()
    return b"null".join([*kept, text[start:] if depth <= DEEPEST else b""])
