"""`moorage run`."""

import logging
from typing import Annotated

import typer

from moorage.cli.options import Config, Context, Kubeconfig, SchedulerNames
from moorage.errors import InputError
from moorage.objects.scalars import parse_duration
from moorage.views.text import printable

DEFAULT_NAME = "moorage"


def run(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_names: SchedulerNames = None,
    config: Config = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve /healthz, /readyz and /metrics.")
    ] = "127.0.0.1:8080",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Write nothing, and log what would be done.")
    ] = False,
    gang_timeout: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How long a partly bound gang has to be completed before it is released."
        ),
    ] = "1m",
) -> None:
    """Schedule the pods of a cluster that name this scheduler, by default `moorage`.

    Example:
      moorage run --kubeconfig ~/.kube/config --dry-run
    """
    import uvloop

    from moorage.kube.config import load_access
    from moorage.live.driver import Options
    from moorage.live.service import serve
    from moorage.live.settings_file import SettingsFile

    _log_to_standard_error()
    host, port = _address(listen)
    options = Options(
        scheduler_names=frozenset(scheduler_names or [DEFAULT_NAME]),
        settings_file=SettingsFile(config) if config else None,
        dry_run=dry_run,
        gang_patience=_positive_duration(gang_timeout, "--gang-timeout"),
    )
    uvloop.run(serve(load_access(kubeconfig, context), options, host, port))


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) < 65536):
        raise InputError(f"--listen: {text!r} is not HOST:PORT")
    return host.strip("[]"), int(port)


def _positive_duration(text: str, flag: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
    if seconds <= 0:
        raise InputError(f"{flag}: {text!r} is not above zero")
    return seconds


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def _log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
