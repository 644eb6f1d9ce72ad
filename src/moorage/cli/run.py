"""`moorage run`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moorage.cli import replicas
from moorage.cli.options import Context, Kubeconfig, SchedulerNames
from moorage.cli.serving import LogFormat, LogLevel, listen_address, log_to_standard_error
from moorage.errors import InputError
from moorage.live.ring import Shard
from moorage.objects.keys import HOLDER_APP
from moorage.objects.scalars import parse_duration, quoted

if TYPE_CHECKING:
    from moorage.live.election import Candidacy

DEFAULT_NAME = "moorage"


def run(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_names: SchedulerNames = None,
    config: Annotated[
        Path | None,
        typer.Option(
            "--config", "--scheduler-conf", metavar="FILE", help="Moorage's settings, or Volcano's."
        ),
    ] = None,
    listen: Annotated[
        str,
        typer.Option(
            "--listen", "--listen-address", metavar="HOST:PORT", help="For /healthz, /readyz and /metrics."
        ),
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
    default_queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="For pods that name none. Wins over the settings.")
    ] = None,
    node_selector: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY:VALUE", help="Use only nodes that have one of these labels. Repeatable."),
    ] = None,
    kube_api_qps: Annotated[
        float, typer.Option(metavar="N", min=0, help="Requests a second; 0 is no limit.")
    ] = 0,
    kube_api_burst: Annotated[int, typer.Option(metavar="N", min=0, help="Requests above that rate.")] = 2000,
    leader_elect: replicas.LeaderElect = False,
    lease_name: replicas.LeaseName = "",
    lease_namespace: replicas.LeaseNamespace = "",
    lease_duration: replicas.LeaseDuration = "15s",
    renew_deadline: replicas.RenewDeadline = "10s",
    retry_period: replicas.RetryPeriod = "2s",
    shards: replicas.ShardCount = None,
    shard_name: replicas.ShardName = None,
    shard_by: replicas.ShardBy = "",
    stuck_after: Annotated[
        str,
        typer.Option(metavar="DURATION", help="/healthz fails once the loop or a watch is stuck so long."),
    ] = "2m",
    log_format: Annotated[
        LogFormat, typer.Option(help="One line, or one object, an entry.")
    ] = LogFormat.TEXT,
    log_level: Annotated[LogLevel, typer.Option(help="debug adds each bind and wait.")] = LogLevel.INFO,
) -> None:
    """Schedule the pods of a cluster that name this scheduler, by default `moorage`.

    Example:
      moorage run --kubeconfig ~/.kube/config --dry-run
      moorage run --leader-elect --shards 3 --shard-name moorage-0 --shard-by rack
    """
    from importlib.metadata import version

    import uvloop

    from moorage.kube.config import load_access
    from moorage.live.driver import Options
    from moorage.live.handover.kai import Sharing
    from moorage.live.service import Hosting, serve
    from moorage.live.settings_file import SettingsFile
    from moorage.objects.writes.cards import HolderDesign

    log_to_standard_error(log_format, log_level)
    names = scheduler_names or [DEFAULT_NAME]
    shard = replicas.chosen_shard(shards, shard_name, shard_by)
    timing = _lease_timing(lease_duration, renew_deadline, retry_period)
    stuck_seconds = _positive_duration(stuck_after, "--stuck-after")
    host, port = listen_address(listen)
    image = holder_image or f"moorage:{version('moorage')}"
    holder = HolderDesign(image, holder_service_account, holder_runtime_class, holder_priority_class)
    options = Options(
        scheduler_names=frozenset(names),
        settings_file=SettingsFile(config) if config else None,
        dry_run=dry_run,
        sharing=Sharing(holder, _positive_duration(holder_timeout, "--holder-timeout"), cdi),
        gang_patience=_positive_duration(gang_timeout, "--gang-timeout"),
        default_queue=default_queue,
        node_labels=tuple(_label(pair) for text in node_selector or () for pair in text.split(",")),
        shard=shard,
    )
    access = load_access(kubeconfig, context)
    candidacy = None
    if (leader_elect or shard) and not dry_run:
        candidacy = _candidacy(lease_name or names[0], lease_namespace or access.namespace, shard, timing)
    hosting = Hosting(host, port, candidacy, kube_api_qps or None, kube_api_burst, stuck_seconds)
    uvloop.run(serve(access, options, hosting))


def _label(text: str) -> tuple[str, str]:
    key, separator, value = text.replace("=", ":").partition(":")
    if not separator:
        raise InputError(f"--node-selector: {quoted(text)} is not KEY:VALUE")
    replicas.check_label_key(key.strip(), "--node-selector")
    return key.strip(), value.strip()


def _lease_timing(duration: str, deadline: str, period: str) -> tuple[int, float, float]:
    lease = _positive_duration(duration, "--leader-elect-lease-duration")
    renew = _positive_duration(deadline, "--leader-elect-renew-deadline")
    retry = _positive_duration(period, "--leader-elect-retry-period")
    if not retry < renew < lease < 2**31 - 1:
        raise InputError(
            f"the retry period ({period}) must be shorter than the renew deadline ({deadline}), "
            f"and that shorter than the lease duration ({duration})"
        )
    return math.ceil(lease), renew, retry  # a Lease counts whole seconds


def _candidacy(
    name: str, namespace: str, shard: Shard | None, timing: tuple[int, float, float]
) -> "Candidacy":
    from moorage.live.election import Candidacy

    replicas.check_name(name, "--leader-elect-resource-name")
    replicas.check_name(namespace, "--leader-elect-resource-namespace")
    if shard is None:
        return Candidacy(name, name, namespace, "", *timing)
    return Candidacy(name, f"{name}-{shard.index}", namespace, shard.layout, *timing)


def _positive_duration(text: str, flag: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
    if seconds <= 0:
        raise InputError(f"{flag}: {text!r} is not above zero")
    return seconds
