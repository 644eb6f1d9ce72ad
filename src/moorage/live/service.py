"""The scheduler as a process: its three routes, its signals and its end."""

import asyncio
import signal
from contextlib import suppress

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from moorage.errors import Failure
from moorage.kube.client import Client
from moorage.kube.config import Access
from moorage.live.driver import Driver, Options

DRAIN_PATIENCE = 20.0
FLUSH_PATIENCE = 1.0


async def serve(access: Access, options: Options, host: str, port: int) -> None:
    """Schedules until SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with Client(access) as client:
        driver = Driver(client, options)
        routes = await _listen(driver, host, port)
        try:
            await _run_until(stop, driver)
        finally:
            await routes.cleanup()


async def _run_until(stop: asyncio.Event, driver: Driver) -> None:
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(driver.follow()), tasks.create_task(driver.lead())]
        await stop.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(driver.drain(), DRAIN_PATIENCE)
            await asyncio.wait_for(driver.flush(), FLUSH_PATIENCE)
        for task in running:
            task.cancel()


async def _listen(driver: Driver, host: str, port: int) -> web.AppRunner:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        ready = driver.mirror.synced.is_set()
        return web.Response(text="ok\n" if ready else "not synced\n", status=200 if ready else 503)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        await runner.cleanup()
        raise Failure(f"cannot listen on {host}:{port}: {error.strerror}") from error
    return runner
