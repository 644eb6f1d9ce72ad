"""Lists and watches one kind of object, like client-go's Reflector."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

import msgspec

from moorage.kube.client import JSON, METADATA_LIST, METADATA_ONLY, READ_AHEAD, Client, Params
from moorage.kube.errors import ApiError, KubeError, NoResponse
from moorage.kube.listing import Change, Identity, decode, identify, pages
from moorage.kube.nesting import decode_deep
from moorage.kube.rate_limit import Backoff
from moorage.kube.resource import Resource

T = TypeVar("T")
log = logging.getLogger(__name__)

ABSENT_POLL = 30.0
HISTORY_SILENCE = 10.0
# During a burst, pause between reads: fewer and larger batches cost less.
BURST, BURST_PAUSE, BUSY_PAUSE = 4, 0.01, 0.06
# A starting API server answers 403 to everyone until it has loaded its RBAC roles.
MAX_FORBIDDEN = 3


class _WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 500
    message: str = ""


_decode_event = msgspec.json.Decoder(_WatchEvent).decode


def _identity_in(event: _WatchEvent) -> Identity:
    """Raises the error, if the event is one."""
    if event.type == "ERROR":
        status = msgspec.json.decode(event.object, type=_Status)
        raise ApiError(status.code, status.message)
    return identify(event.object)


async def past_changes(
    client: Client, resource: Resource, since: str, until: str
) -> AsyncIterator[tuple[msgspec.Raw, bool]]:
    """Yield each state of an object between two resourceVersions, and whether it was deleted in that state.

    Raises a 410 if the API server's history, which is that of its watch cache, no longer goes back so far.
    """
    asked = None
    while since != asked and since.isdecimal() and until.isdecimal() and int(since) < int(until):
        asked, unfinished = since, b""
        params: Params = {"watch": "true", "resourceVersion": since, "timeoutSeconds": 1}
        async with client.stream(resource.path(), params, silence=HISTORY_SILENCE) as chunks:
            async for chunk in chunks:
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in filter(None, lines):
                    event = _event_in(line)
                    since = _identity_in(event).resource_version
                    if int(since) > int(until):
                        return
                    yield event.object, event.type == "DELETED"
                await asyncio.sleep(0)


def _event_in(line: bytes) -> _WatchEvent:
    try:
        return decode_deep(_decode_event, line)
    except msgspec.DecodeError as error:
        raise NoResponse(f"the watch sent something that is not an event: {error}") from error


class Watcher(Generic[T]):
    """Calls `deliver` with each batch of changes while `run` runs.

    An object recreated under the same name is delivered as a deletion and then an addition. An `optional`
    kind that is not installed or is forbidden counts as empty, and is polled for. `fallback_decode` decodes
    what it can of an object that does not match `wire`.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        wire: type[T],
        deliver: Callable[[list[Change[T]]], None],
        *,
        namespace: str = "",
        selectors: Params | None = None,
        optional: bool = False,
        metadata_only: bool = False,
        fallback_decode: Callable[[msgspec.Raw], T] | None = None,
        silence: float = 45.0,
    ) -> None:
        self.resource = resource  # in the version that the API server serves, once that is known
        self.synced = asyncio.Event()  # set once the first list has been delivered
        self.served = False  # the API server has this kind and lets us read it
        self.current = False
        """False from an error or a relist until the list is complete or the watch has resumed."""
        self.last_response_at = time.monotonic()
        self.error: KubeError | None = None
        self.on_served: Callable[[bool], None] | None = None
        """Called when `served` is first known, and when it changes."""
        self.on_relisted: Callable[[str, str], None] | None = None
        """Called with the two resourceVersions between which a list has skipped the events."""
        self.report_error: Callable[[KubeError], None] | None = None
        """If set, it is called with errors, and they are not logged."""
        self.is_consumer_busy: Callable[[], bool] = lambda: False
        """True while the consumer is busy anyway, so that a burst may be batched for longer."""
        self._client = client
        self._namespace = namespace
        self._api_versions = resource.in_each_version()
        self._decoder = msgspec.json.Decoder(wire)
        self._fallback_decode = fallback_decode
        self._deliver = deliver
        self._selectors = selectors or {}
        self._optional = optional
        self._accept_list, self._accept = (METADATA_LIST, METADATA_ONLY) if metadata_only else (JSON, JSON)
        self._silence = silence
        self._known: dict[tuple[str, str], Identity] = {}
        self._version = ""  # to watch from, or "" if a list is due
        self._delivered_version = ""
        self._forbidden = 0
        self._backoff = Backoff(longest=2.0)
        self._absent_backoff = Backoff(first=ABSENT_POLL, longest=ABSENT_POLL)
        self._interrupt: asyncio.Timeout | None = None
        self._awaiting_list: list[asyncio.Event] = []

    async def run(self) -> None:
        while True:
            try:
                async with asyncio.timeout(None) as self._interrupt:
                    await asyncio.sleep(await self._attempt())
            except TimeoutError:
                self._version = ""
            finally:
                self._interrupt = None

    async def refresh(self) -> None:
        """Returns once everything written before the call has been delivered."""
        listed = asyncio.Event()
        self._awaiting_list.append(listed)
        self._relist()
        await listed.wait()

    def poll_soon(self) -> None:
        """Poll an absent kind now, and then often for a while, because its CRD has just changed."""
        if self.synced.is_set() and not self.served:
            self._absent_backoff = Backoff(first=0.2, longest=ABSENT_POLL)
            self._relist()

    @property
    def version(self) -> str:
        """The resourceVersion up to which changes have been delivered, or "" before a list."""
        return self._delivered_version

    @property
    def _path(self) -> str:
        return self.resource.path(self._namespace)

    def _relist(self) -> None:
        if self._interrupt is not None and not self._interrupt.expired():
            self._interrupt.reschedule(0)

    async def _attempt(self) -> float:
        """Lists if need be and watches until that ends. Returns the seconds to wait before the next try."""
        began = time.monotonic()
        try:
            if not self._version or self._awaiting_list:  # `_relist` can come too late to interrupt
                await self._list()
            await self._watch()
        except KubeError as error:
            self.current = False
            return self._on_error(error)
        return 0.0 if time.monotonic() - began > 1 else self._backoff.delay()

    def _on_error(self, error: KubeError) -> float:
        status = error.status
        self._forbidden = self._forbidden + 1 if status == 403 else 0
        if status == 404 and len(self._api_versions) > 1:
            # After a version has worked, all are tried again, as an upgrade may have replaced it.
            following = 0 if self._version else self._api_versions.index(self.resource) + 1
            self.resource, self._version = self._api_versions[following % len(self._api_versions)], ""
            if following < len(self._api_versions):
                return 0.0
        if self._optional and (status == 404 or (self._forbidden >= MAX_FORBIDDEN and not self.served)):
            if self._forbidden == MAX_FORBIDDEN:
                self._report("going on without %s: %s", error)
            self._finish_list(set(), "", self._awaiting_list[:])
            return self._absent_backoff.delay()
        if status in (410, 504):  # our resourceVersion is too old or too new for the server
            self._version = ""
        elif str(error) != str(self.error):
            self._report("cannot follow %s, will try again: %s", error)
        self.error = error
        return self._backoff.delay(error.retry_after)

    def _report(self, message: str, error: KubeError) -> None:
        if self.report_error:
            self.report_error(error)
        else:
            log.warning(message, self.resource, error)

    async def _list(self) -> None:
        waiting = self._awaiting_list[:]
        self.current = False
        present: set[tuple[str, str]] = set()
        async for page in pages(self._client, self._path, self._selectors, self._accept_list):
            changes: list[Change[T]] = []
            for raw in page.items or ():
                identity = identify(raw)
                present.add((identity.namespace, identity.name))
                self._store(identity, raw, changes)
            self._flush(changes)
        self._finish_list(present, page.metadata.version, waiting)

    def _finish_list(self, present: set[tuple[str, str]], version: str, waiting: list[asyncio.Event]) -> None:
        if self._delivered_version and version and self.on_relisted:
            self.on_relisted(self._delivered_version, version)
        self._version = self._delivered_version = version
        served_changed = not self.synced.is_set() or self.served != bool(version)
        self.served = bool(version)
        self.current = True
        self.error = None
        self._flush([Change(self._known.pop(key)) for key in sorted(self._known.keys() - present)])
        if served_changed and self.on_served:
            self.on_served(self.served)
        self.synced.set()
        for listed in waiting:
            self._awaiting_list.remove(listed)
            listed.set()

    async def _watch(self) -> None:
        # The server ends a healthy watch before our limit, so silence always means a dead connection.
        params = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": max(1, int(self._silence * random.uniform(0.6, 0.8))),
        }
        stream = self._client.stream(self._path, params, silence=self._silence, accept=self._accept)
        async with stream as chunks:
            self.current = True
            self.error = None
            self._flush([])
            unfinished = b""
            async for chunk in chunks:
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                self._on_lines(lines)
                if len(lines) >= BURST and len(chunk) < READ_AHEAD:  # after a full buffer, a pause would lag
                    await asyncio.sleep(BUSY_PAUSE if self.is_consumer_busy() else BURST_PAUSE)

    def _on_lines(self, lines: list[bytes]) -> None:
        changes: list[Change[T]] = []
        try:
            for line in filter(None, lines):
                self._on_event(decode_deep(_decode_event, line), changes)
            self._backoff.reset()
        except msgspec.DecodeError as error:
            self._version = ""
            raise NoResponse(f"the watch sent something that is not an event: {error}") from error
        finally:
            self._flush(changes)

    def _on_event(self, event: _WatchEvent, changes: list[Change[T]]) -> None:
        identity = _identity_in(event)
        if event.type == "DELETED":
            if last := self._known.pop((identity.namespace, identity.name), None):
                changes.append(Change(last))
        elif event.type != "BOOKMARK":
            self._store(identity, event.object, changes)
        self._version = self._delivered_version = identity.resource_version

    def _store(self, identity: Identity, raw: msgspec.Raw, changes: list[Change[T]]) -> None:
        key = (identity.namespace, identity.name)
        last = self._known.get(key)
        if last == identity:
            return
        if last is not None and last.uid != identity.uid:
            changes.append(Change(last))
        self._known[key] = identity
        changes.append(decode(identity, raw, self._decoder, self._fallback_decode))

    def _flush(self, changes: list[Change[T]]) -> None:
        self.last_response_at = time.monotonic()
        if changes:
            self._deliver(changes)
