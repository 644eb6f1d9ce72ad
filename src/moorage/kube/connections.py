"""Kept-alive connections for small writes, of which a scheduler sends two or more for every pod.

A general HTTP client spends more CPU on each than the engine spends on placing the pod.
"""

import asyncio
from typing import NamedTuple, cast

import httptools
from yarl import URL

from moorage.errors import cause_of
from moorage.kube.config import ClusterConfig
from moorage.kube.errors import NoResponse, NotSent

CONNECT_TIMEOUT = 5.0
# A load balancer may silently drop an idle connection.
MAX_IDLE = 60.0


class Response(NamedTuple):
    status: int
    retry_after: str
    body: bytes


class Connection(asyncio.Protocol):
    """An HTTP/1.1 connection with one request at a time. The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self.idle_since = 0.0
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)  # type: ignore[arg-type, unused-ignore]
        self._response: asyncio.Future[Response] | None = None
        self._retry_after = ""
        self._body = b""

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def close(self) -> None:
        self._transport.abort()

    async def exchange(self, request: bytes, timeout: float) -> Response:
        self._response = self._loop.create_future()
        self._retry_after, self._body = "", b""
        self._transport.write(request)
        timer = self._loop.call_later(timeout, self._fail, "it timed out")
        try:
            return await self._response
        except asyncio.CancelledError:
            self.close()  # or the next request would get this one's response
            raise
        finally:
            timer.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(str(error or "the connection was closed"))
        del self._parser  # it refers back to us, and that cycle would keep the TLS buffers

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(f"it is not HTTP: {error}")

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after":
            self._retry_after = value.decode(errors="replace")

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if self._response is None or self._response.done():
            self.close()
        elif (status := self._parser.get_status_code()) >= 200:
            self._response.set_result(Response(status, self._retry_after, self._body))
            if not self._parser.should_keep_alive():
                self.close()

    def _fail(self, cause: str) -> None:
        self.close()
        if self._response is not None and not self._response.done():
            self._response.set_exception(NoResponse(f"no answer from the API server: {cause}"))


class Connections:
    def __init__(self, config: ClusterConfig) -> None:
        self._config = config
        self._url = URL(config.server)
        self._prefix = self._url.raw_path.rstrip("/")
        self._idle: list[Connection] = []
        self._closed = False

    def request(self, method: str, path: str, headers: str, body: bytes) -> bytes:
        """Encode a request. `path` is already quoted, and each line of `headers` ends in CRLF."""
        host = self._url.host_port_subcomponent
        head = f"{method} {self._prefix}{path} HTTP/1.1\r\nHost: {host}\r\n{headers}"
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

    async def acquire(self) -> Connection:
        loop, url, config = asyncio.get_running_loop(), self._url, self._config
        while self._idle:
            connection = self._idle.pop()
            if connection.is_open and loop.time() - connection.idle_since < MAX_IDLE:
                return connection
            connection.close()
        tls, name = (config.tls, config.server_name or url.host) if url.scheme == "https" else (None, None)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                _, connection = await loop.create_connection(
                    Connection, url.host or "", url.port or 0, ssl=tls, server_hostname=name
                )
        except OSError as error:
            raise NotSent(
                f"cannot connect to {config.server}: {cause_of(error) or 'it timed out'}"
            ) from error
        return connection

    def release(self, connection: Connection) -> None:
        connection.idle_since = asyncio.get_running_loop().time()
        self._idle.append(connection)
        if self._closed:
            self.close()

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()
