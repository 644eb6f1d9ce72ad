"""Requests to the API server, on kept-alive connections."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, Self
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from moorage.errors import cause_of
from moorage.kube.config import ClusterConfig
from moorage.kube.connections import CONNECT_TIMEOUT, Connections
from moorage.kube.errors import ApiError, KubeError, NoResponse, NotSent
from moorage.kube.nesting import decode_deep
from moorage.kube.rate_limit import Backoff, RateLimit

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
# Asks for a response without spec and status, which spares the server encoding them.
METADATA_ONLY = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"

Params = Mapping[str, str | int]

# How long a replaced session stays open: longer than any watch or request lasts.
OLD_SESSION_LIFETIME = 120.0
# At least this many bytes of a response are buffered while its reader is busy.
READ_AHEAD = 1 << 18
LARGE_BODY = 1 << 14


class Client:
    """The API client. Use as `async with Client(load_config(path)) as client`.

    A request is retried for up to `retry_for` seconds while that is safe: a read after any transient error,
    a write only if it cannot have been applied. `before_write` is called just before each attempt at a
    write, and refuses it by raising `NotSent`.
    """

    def __init__(
        self,
        config: ClusterConfig,
        *,
        qps: float | None = None,
        burst: int = 1,
        timeout: float = 15.0,
        retry_for: float = 10.0,
    ) -> None:
        self.config = config
        self.before_write: Callable[[], None] | None = None
        self._limit = RateLimit(qps, burst) if qps else None
        self._timeout = timeout
        self._retry_for = retry_for
        self._connections = Connections(config)
        self._sessions: dict[str, aiohttp.ClientSession] = defaultdict(partial(_new_session, config))
        self._certificate = config.credentials.certificate
        self._retired: dict[aiohttp.ClientSession, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._connections.close()
        for closing in self._retired.values():
            closing.cancel()
        for session in (*self._sessions.values(), *self._retired):
            await session.close()

    async def get(self, path: str, params: Params | None = None) -> Any:
        return _decode(await self.request("GET", path, params=params))

    async def find(self, path: str) -> Any:
        """Return the object, or None if there is none."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def create(self, path: str, body: object) -> Any:
        return _decode(await self.request("POST", path, body))

    async def replace(self, path: str, body: object) -> Any:
        return _decode(await self.request("PUT", path, body))

    async def patch(self, path: str, body: object, content_type: str = MERGE_PATCH) -> Any:
        return _decode(await self.request("PATCH", path, body, content_type=content_type))

    async def delete(self, path: str, *, uid: str | None = None, grace: int | None = None) -> None:
        """Deletes the object if it is there and, where a UID is given, is still that one."""
        options = {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace}
        try:
            await self.request("DELETE", path, options, accept=METADATA_ONLY)
        except ApiError as error:
            if error.status != 404 and not (uid and error.status == 409):
                raise

    async def post_once(self, path: str, body: object, timeout: float) -> None:
        await self.write_once("POST", path, body, JSON, timeout)

    async def write_once(
        self, method: str, path: str, body: object, content_type: str, timeout: float
    ) -> bytes | bytearray:
        """Send a small body once, at a fraction of the CPU cost of `request`. Only metadata comes back."""
        if self.config.proxy:
            return await self.request(
                method,
                path,
                body,
                content_type=content_type,
                accept=METADATA_ONLY,
                timeout=timeout,
                retry_for=0,
            )
        if self._limit:
            await self._limit.acquire()
        token = await self._token()
        connections = self._connections
        request = connections.request(
            method, path, _write_headers(token, content_type), msgspec.json.encode(body)
        )
        connection = await connections.acquire()
        try:
            if self.before_write:
                self.before_write()
            response = await connection.exchange(request, timeout)
        finally:
            connections.release(connection)
        if response.status == 401:
            self.config.credentials.invalidate(token)
        if response.status >= 300:
            raise _api_error(*response)
        return response.body

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Params | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float | None = None,
        retry_for: float | None = None,
    ) -> bytearray:
        """Return the raw response body. `body` is bytes or anything that msgspec can encode."""
        url = self._url(path, params)
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        timeouts = _timeouts(timeout or self._timeout)
        deadline = time.monotonic() + (self._retry_for if retry_for is None else retry_for)
        backoff = Backoff()
        while True:
            try:
                with self._translated_errors():
                    response = await self._send(method, url, data, content_type, accept, timeouts)
                    return await _read(response)
            except KubeError as error:
                delay = backoff.delay(error.retry_after)
                if not _worth_retrying(error, method) or time.monotonic() + delay > deadline:
                    raise
            await asyncio.sleep(delay)

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params, *, silence: float, accept: str = JSON
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Stream a GET in chunks, with no retry. Raises `NoResponse` after `silence` seconds with no data."""
        timeouts = _timeouts(silence)
        with self._translated_errors():
            url = self._url(path, params)
            async with await self._send("GET", url, None, JSON, accept, timeouts) as response:
                yield response.content.iter_any()

    async def _token(self) -> str | None:
        """Return the token. If the client certificate changed, reconnect: connections keep their old one."""
        credentials = self.config.credentials
        token = await credentials.token()
        if credentials.certificate != self._certificate:
            self._certificate = credentials.certificate
            self._connections.close()
            self._connections = Connections(self.config)
            for session in self._sessions.values():
                self._retired[session] = asyncio.create_task(self._close_later(session))
            self._sessions.clear()
        return token

    async def _close_later(self, session: aiohttp.ClientSession) -> None:
        await asyncio.sleep(OLD_SESSION_LIFETIME)
        await session.close()
        del self._retired[session]

    def _url(self, path: str, params: Params | None) -> URL:
        query = f"?{urlencode(params)}" if params else ""
        return URL(f"{self.config.server}{path}{query}", encoded=True)

    async def _send(
        self,
        method: str,
        url: URL,
        data: bytes | None,
        content_type: str,
        accept: str,
        timeouts: aiohttp.ClientTimeout,
        token_is_fresh: bool = False,
    ) -> aiohttp.ClientResponse:
        if self._limit:
            await self._limit.acquire()
        # Compression costs the API server more CPU than it saves on a cluster's network.
        headers = {
            "Accept": accept,
            "Accept-Encoding": "identity",
            "Content-Type": content_type,
            "User-Agent": "moorage",
        }
        if token := await self._token():
            headers["Authorization"] = f"Bearer {token}"
        guard = None if method == "GET" else self.before_write
        if guard:
            guard()
        response = await self._sessions[_pool_of(method, url, data)].request(
            method,
            url,
            data=data,
            headers=headers,
            timeout=timeouts,
            allow_redirects=False,
            server_hostname=self.config.server_name,
            trace_request_ctx={"guard": guard},
        )
        if response.status < 300:
            return response
        body = await _read(response)
        if response.status != 401 or token_is_fresh:
            # In a variable, the error would form a cycle with this frame, and keep the connection's buffers.
            raise _api_error(response.status, response.headers.get("Retry-After", ""), body)
        self.config.credentials.invalidate(token)
        return await self._send(method, url, data, content_type, accept, timeouts, token_is_fresh=True)

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        server = self.config.server
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            raise NotSent(f"the certificate of {server} is not trusted: {error.certificate_error}") from error
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            cause = cause_of(error.__cause__ or error) or "it timed out"
            raise _NoConnection(f"cannot connect to {server}: {cause}") from error
        # The text of these two holds the proxy's address, with its password.
        except aiohttp.ClientHttpProxyError as error:
            raise _NoConnection(f"cannot connect to {server}: the proxy answered {error.status}") from None
        except aiohttp.ClientResponseError as error:
            raise NoResponse(f"no answer from {server}: {error.message}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise NoResponse(f"no answer from {server}: {cause_of(error) or type(error).__name__}") from error


class _NoConnection(NotSent):
    """The connection failed. This is the only transient `NotSent`, so the only one that is retried."""


def _pool_of(method: str, url: URL, data: bytes | None) -> str:
    """Name the request's pool of connections. Each resource's lists and watches have one, as do large writes.

    A connection's TLS buffers never shrink, and a pool uses its connections in turn. In a single pool, all of
    them would grow to the size of the busiest watch and of the largest write.
    """
    if method == "GET" and url.raw_query_string:
        return url.raw_name
    return "large writes" if len(data or b"") > LARGE_BODY else "other requests"


def _timeouts(silence: float) -> aiohttp.ClientTimeout:
    """Return aiohttp's timeouts. `connect` is set too, as only it covers the wait for a proxy's tunnel."""
    return aiohttp.ClientTimeout(connect=2 * CONNECT_TIMEOUT, sock_connect=CONNECT_TIMEOUT, sock_read=silence)


async def _guard_again(session: object, context: SimpleNamespace, params: object) -> None:
    """Ask `before_write` again on a new connection, since the Lease may have run out during the handshake."""
    if guard := context.trace_request_ctx["guard"]:
        guard()


def _new_session(config: ClusterConfig) -> aiohttp.ClientSession:
    hooks = aiohttp.TraceConfig()
    hooks.on_connection_create_end.append(_guard_again)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=config.tls, keepalive_timeout=60),
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=config.proxy,
        read_bufsize=READ_AHEAD,
        trace_configs=[hooks],
    )


@lru_cache(maxsize=8)
def _write_headers(token: str | None, content_type: str) -> str:
    if token and not token.isprintable():
        raise NotSent("the token holds a control character")
    credentials = f"Authorization: Bearer {token}\r\n" if token else ""
    return f"User-Agent: moorage\r\nContent-Type: {content_type}\r\nAccept: {METADATA_ONLY}\r\n{credentials}"


def _decode(body: bytearray) -> Any:
    return decode_deep(msgspec.json.decode, body)


async def _read(response: aiohttp.ClientResponse) -> bytearray:
    # One growing buffer, since joining the chunks of a large list would hold it twice.
    body = bytearray()
    async with response:
        while chunk := await response.content.readany():
            body += chunk
    return body


class _Status(msgspec.Struct):
    message: str


def _api_error(status: int, retry_after: str, body: bytes | bytearray) -> ApiError:
    try:
        message = msgspec.json.decode(body, type=_Status).message
    except msgspec.DecodeError:
        message = body[:500].decode(errors="replace").strip() or "no reason given"
    return ApiError(status, message, float(retry_after) if retry_after.isdecimal() else None)


def _worth_retrying(error: KubeError, method: str) -> bool:
    return (
        error.status == 429
        or isinstance(error, _NoConnection)
        or (method == "GET" and error.may_have_applied)
    )
