"""A loopback proxy in front of the real API server that can refuse, stall or lose chosen requests."""

import asyncio
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from moorage.sandbox.processes import LOOPBACK, free_port

PASSED_ON = ("Accept", "Authorization", "Content-Type")


@dataclass
class Seen:
    method: str
    path: str  # with its query
    body: bytes
    at: float
    port: int  # the client's, which tells its connections apart


class Proxy:
    """`fault(seen)` returns None to pass a request on, or one of:

    - a status, (status, headers) or (status, message), to answer it without passing it on;
    - "drop" to hang up without passing it on, "mute" to pass it on and then hang up;
    - "stall" to neither pass it on nor ever answer;
    - seconds, as a float, to hang up and pass it on that much later.
    """

    def __init__(self, plane):
        self.plane = plane
        self.fault = lambda seen: None
        self.seen = []
        self._watches = set()
        self._late = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._port = free_port()
        self.url = f"https://{LOOPBACK}:{self._port}"
        self.kubeconfig = plane.write_kubeconfig(f"proxy-{self._port}", {"token": plane.token}, self.url)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def requests(self, method, part):
        return [seen for seen in self.seen if seen.method == method and part in seen.path]

    def writes(self):
        return [seen for seen in self.seen if seen.method != "GET"]

    def cut_watches(self):
        for transport in list(self._watches):
            self._loop.call_soon_threadsafe(transport.abort)

    async def _start(self):
        serving = self.plane.issue_certificate(f"proxy-{self._port}")
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(serving.certificate, serving.key)
        trusted = ssl.create_default_context(cafile=self.plane.ca_file)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trusted, limit=0), timeout=aiohttp.ClientTimeout()
        )
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self._port, ssl_context=tls).start()

    async def _stop(self):
        for late in self._late:
            late.cancel()
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        port = request.get_extra_info("peername", (None, 0))[1]
        seen = Seen(request.method, request.raw_path, await request.read(), time.monotonic(), port)
        self.seen.append(seen)
        transport = request.transport
        match fault := self.fault(seen):
            case int():
                return web.json_response({"message": "injected fault"}, status=fault)
            case (status, str(message)):
                return web.json_response({"message": message}, status=status)
            case (status, headers):
                return web.json_response({"message": "injected fault"}, status=status, headers=headers)
            case float():
                late = asyncio.create_task(self._pass_on_late(request, seen, fault))
                self._late.add(late)
                late.add_done_callback(self._late.discard)
            case "stall":
                await asyncio.Future()
            case None | "mute":
                try:
                    return await self._pass_on(request, seen, answer=fault is None)
                except (aiohttp.ClientError, ConnectionError):
                    pass
                finally:
                    self._watches.discard(transport)
        transport.abort()
        return web.Response()

    async def _pass_on_late(self, request, seen, seconds):
        await asyncio.sleep(seconds)
        with suppress(aiohttp.ClientError, ConnectionError):
            await self._pass_on(request, seen, answer=False)

    async def _pass_on(self, request, seen, answer):
        headers = {name: request.headers[name] for name in PASSED_ON if name in request.headers}
        url = self.plane.url + seen.path
        async with self._session.request(seen.method, url, data=seen.body, headers=headers) as upstream:
            if not answer:
                raise ConnectionAbortedError
            if "watch=true" in seen.path:
                self._watches.add(request.transport)
            kept = {
                name: upstream.headers[name]
                for name in ("Content-Type", "Retry-After")
                if name in upstream.headers
            }
            response = web.StreamResponse(status=upstream.status, headers=kept)
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                await response.write(chunk)
            return response


def first(times, fault, method, part):
    """Returns a `Proxy.fault` that injects `fault` into the first `times` matching requests."""
    left = [times]

    def choose(seen):
        if seen.method == method and part in seen.path and left[0] > 0:
            left[0] -= 1
            return fault
        return None

    return choose
