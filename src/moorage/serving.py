"""Signal handling and HTTP serving for the long-running commands."""

import asyncio
import signal
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from moorage.errors import Failure, cause_of


def stop_signal() -> asyncio.Event:
    """Return an event that SIGTERM or SIGINT sets."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


@asynccontextmanager
async def listening(
    app: web.Application, host: str, port: int, *, tls: ssl.SSLContext | None = None, grace: float = 0.1
) -> AsyncIterator[int]:
    """Serve `app` and yield its port (0 picks a free one). On exit, open requests get `grace` seconds."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=grace)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            raise Failure(f"cannot listen on {host}:{port}: {cause_of(error)}") from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
