"""Paged lists, and the decoding of single objects."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from moorage.kube.client import JSON, Client, Params
from moorage.kube.errors import NoResponse
from moorage.kube.nesting import decode_deep

T = TypeVar("T")

FIRST_PAGE = 10
LARGEST_PAGE = 500
PAGE_BYTES = 1 << 20
LIST_TIMEOUT = 60.0


class Identity(msgspec.Struct, rename="camel", frozen=True, gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(slots=True)
class Change(Generic[T]):
    """A change to one object. `value` is None if it was deleted, or could not be decoded (see `error`)."""

    identity: Identity
    value: T | None = None
    error: str | None = None

    @property
    def deleted(self) -> bool:
        return self.value is None and self.error is None


class _Identified(msgspec.Struct, gc=False):
    metadata: Identity


class _Position(msgspec.Struct, rename={"version": "resourceVersion", "rest": "continue"}):
    version: str = ""
    rest: str = ""


class Page(msgspec.Struct):
    metadata: _Position
    items: list[msgspec.Raw] | None = None


_decode_identified = msgspec.json.Decoder(_Identified).decode
_decode_page = msgspec.json.Decoder(Page).decode


def identify(raw: msgspec.Raw) -> Identity:
    return decode_deep(_decode_identified, raw).metadata


def decode(
    identity: Identity,
    raw: msgspec.Raw,
    decoder: msgspec.json.Decoder[T],
    fallback_decode: Callable[[msgspec.Raw], T] | None = None,
) -> Change[T]:
    try:
        try:
            return Change(identity, decode_deep(decoder.decode, raw))
        except msgspec.ValidationError:
            if fallback_decode is None:
                raise
            return Change(identity, fallback_decode(raw))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        return Change(identity, error=str(error))


async def pages(client: Client, path: str, selectors: Params, accept: str = JSON) -> AsyncIterator[Page]:
    """Yield one consistent list. Pages are sized in bytes, so that large objects need no extra memory.

    The next page is asked for first, so that the API server encodes it while the caller decodes this one.
    """

    def ask(params: Params) -> asyncio.Task[bytearray]:
        request = client.request(
            "GET", path, params={**selectors, **params}, accept=accept, timeout=LIST_TIMEOUT
        )
        return asyncio.create_task(request)

    answer = ask({"limit": FIRST_PAGE})
    try:
        while True:
            body = await answer
            try:
                page = decode_deep(_decode_page, body)
            except msgspec.DecodeError as error:
                raise NoResponse(f"the answer for {path} is not a list: {error}") from error
            if not page.metadata.rest:
                yield page
                return
            fitting = PAGE_BYTES * len(page.items or ()) // len(body)
            answer = ask(
                {"continue": page.metadata.rest, "limit": min(max(fitting, FIRST_PAGE), LARGEST_PAGE)}
            )
            await asyncio.sleep(0)  # the request is sent
            yield page
    finally:
        answer.cancel()
        del answer  # its error refers to this frame, and absent kinds are polled for ever
