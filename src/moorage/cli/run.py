"""`moorage run`."""

from typing import Annotated

import typer

from moorage.cli.options import Config, Context, Kubeconfig, SchedulerNames
from moorage.cli.serving import listen_address, log_to_standard_error
from moorage.errors import InputError
from moorage.objects.keys import HOLDER_APP
from moorage.objects.scalars import parse_duration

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
    holder_image: Annotated[
        str,
        typer.Option(
            metavar="IMAGE",
            help="Moorage's image, for the pods that hold shared GPUs. Default: moorage:VERSION.",
        ),
    ] = "",
    holder_service_account: Annotated[
        str, typer.Option(metavar="NAME", help="Theirs, in the namespace kai-resource-reservation.")
    ] = HOLDER_APP,
    holder_runtime_class: Annotated[
        str, typer.Option(metavar="NAME", help="Theirs, where NVIDIA's runtime is not the default.")
    ] = "",
    holder_priority_class: Annotated[str, typer.Option(metavar="NAME", help="Theirs.")] = "",
    holder_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a new holder has to report its GPU.")
    ] = "40s",
    cdi: Annotated[bool, typer.Option("--cdi", help="Name a sharer's GPUs as CDI devices.")] = False,
) -> None:
    """Schedule the pods of a cluster that name this scheduler, by default `moorage`.

    Example:
      moorage run --kubeconfig ~/.kube/config --dry-run
    """
    from importlib.metadata import version

    import uvloop

    from moorage.kube.config import load_access
    from moorage.live.driver import Options
    from moorage.live.handover.kai import Sharing
    from moorage.live.service import serve
    from moorage.live.settings_file import SettingsFile
    from moorage.objects.writes.cards import HolderDesign

    log_to_standard_error()
    host, port = listen_address(listen)
    image = holder_image or f"moorage:{version('moorage')}"
    holder = HolderDesign(image, holder_service_account, holder_runtime_class, holder_priority_class)
    options = Options(
        scheduler_names=frozenset(scheduler_names or [DEFAULT_NAME]),
        settings_file=SettingsFile(config) if config else None,
        dry_run=dry_run,
        sharing=Sharing(holder, _positive_duration(holder_timeout, "--holder-timeout"), cdi),
        gang_patience=_positive_duration(gang_timeout, "--gang-timeout"),
    )
    uvloop.run(serve(load_access(kubeconfig, context), options, host, port))


def _positive_duration(text: str, flag: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
    if seconds <= 0:
        raise InputError(f"{flag}: {text!r} is not above zero")
    return seconds
