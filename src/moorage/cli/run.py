"""`moorage run`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from moorage.cli import replicas
from moorage.cli.flag_values import listen_address, node_label, positive_duration
from moorage.cli.options import Context, Kubeconfig, SchedulerNames
from moorage.objects.keys import HOLDER_APP
from moorage.views.logs import LogFormat, LogLevel, log_to_standard_error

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
    event_ttl: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="The API server's --event-ttl. Events of waiting pods outlive it."
        ),
    ] = "1h",
    holder_image: Annotated[
        str,
        typer.Option(
            metavar="IMAGE",
            help="Moorage's image, for the pods that hold shared GPUs. Default: moorage:VERSION.",
        ),
    ] = "",
    holder_service_account: Annotated[
        str, typer.Option(metavar="NAME", help="For holder pods, in kai-resource-reservation.")
    ] = HOLDER_APP,
    holder_runtime_class: Annotated[
        str, typer.Option(metavar="NAME", help="For holder pods. auto: the GPU Operator's, or else nvidia.")
    ] = "",
    holder_priority_class: Annotated[str, typer.Option(metavar="NAME", help="For holder pods.")] = "",
    holder_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a holder has to report its GPU, its pull aside.")
    ] = "40s",
    cdi: Annotated[
        bool | None,
        typer.Option(
            "--cdi/--no-cdi", help="Name a sharer's GPUs as CDI devices. Default: as the GPU Operator does."
        ),
    ] = None,
    stand_in_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="For the pods that show waiting shares to autoscalers.")
    ] = "moorage-stand-ins",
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
    leader_elect: replicas.LeaderElect = True,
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
    """Run the scheduler on a cluster.

    It places the pods whose schedulerName is `moorage`, or one of the names given.

    Examples:
      moorage run --kubeconfig ~/.kube/config --dry-run
      moorage run --shards 3 --shard-name moorage-0 --shard-by rack
    """
    from importlib.metadata import version

    import uvloop

    from moorage.kube.config import load_config
    from moorage.live.driver import Options
    from moorage.live.gpu_binding.kai import GpuBindingConfig
    from moorage.live.service import ServiceConfig, serve
    from moorage.live.settings_file import SettingsFile
    from moorage.objects.bill import bill_name
    from moorage.objects.usage import record_name
    from moorage.objects.writes.cards import HolderSpec

    log_to_standard_error(log_format, log_level)
    names = scheduler_names or [DEFAULT_NAME]
    shard = replicas.chosen_shard(shards, shard_name, shard_by)
    timing = replicas.lease_timing(lease_duration, renew_deadline, retry_period)
    stuck_seconds = positive_duration(stuck_after, "--stuck-after")
    host, port = listen_address(listen)
    image = holder_image or f"moorage:{version('moorage')}"
    holder = HolderSpec(image, holder_service_account, holder_runtime_class, holder_priority_class)
    settings_file = SettingsFile(config) if config else None
    binding = GpuBindingConfig(holder, positive_duration(holder_timeout, "--holder-timeout"), cdi)
    gang_seconds = positive_duration(gang_timeout, "--gang-timeout")
    event_seconds = positive_duration(event_ttl, "--event-ttl")
    node_labels = tuple(node_label(pair) for text in node_selector or () for pair in text.split(","))
    cluster = load_config(kubeconfig, context)
    lease, namespace = lease_name or names[0], lease_namespace or cluster.namespace
    options = Options(
        scheduler_names=frozenset(names),
        usage_record=f"{namespace}/{record_name(lease, shard.index if shard else None)}",
        settings_file=settings_file,
        dry_run=dry_run,
        gpu_binding=binding,
        gang_timeout=gang_seconds,
        event_ttl=event_seconds,
        default_queue=default_queue,
        node_labels=node_labels,
        shard=shard,
        lease=lease,
        stand_in_namespace=stand_in_namespace,
        # Every shard sees every pod, so the first keeps the whole bill.
        bill_record=None if dry_run or (shard and shard.index) else f"{namespace}/{bill_name(lease)}",
    )
    election = None
    if (leader_elect or shard) and not dry_run:
        election = replicas.election_config(lease, namespace, options, timing)
        if not leader_elect:
            logging.getLogger(__name__).warning(
                "--leader-elect=false has no effect: a shard always holds a Lease"
            )
    service = ServiceConfig(host, port, election, kube_api_qps or None, kube_api_burst, stuck_seconds)
    uvloop.run(serve(cluster, options, service))
