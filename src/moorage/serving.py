"""What the commands that run until stopped have in common."""

import asyncio
import os
import signal
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from moorage.errors import Failure


def stop_signal() -> asyncio.Event:
    """Is set by SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


@asynccontextmanager
async def listening(
    app: web.Application, host: str, port: int, *, tls: ssl.SSLContext | None = None, grace: float = 0.1
) -> AsyncIterator[int]:
    """Gives the port, which the system chooses for 0. Open requests get `grace` seconds at the end."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=grace)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            # asyncio's own text repeats the address. A failed look-up of the host has a negative number.
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
            raise Failure(f"cannot listen on {host}:{port}: {cause}") from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
