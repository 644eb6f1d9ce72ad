"""`moorage queues`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from moorage.cli.options import Config, Context, Files, Format, Kubeconfig, Now, Output, SchedulerNames

if TYPE_CHECKING:
    from moorage.model.statuses import QueueStatus


def queues(
    files: Files = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: Config = None,
    now: Now = None,
    scheduler_names: SchedulerNames = None,
    output: Output = Format.TABLE,
) -> None:
    """Show the queue tree: usage, share, demand and past usage.

    It reads the live cluster unless files are given. If you may not read every pod, it shows what the
    scheduler last stated.

    Examples:
      moorage queues
      moorage queues -f examples/cluster -o json
    """
    from moorage.cli.flag_values import parse_now
    from moorage.cli.inputs import load_settings, note_unread_cluster, read_files
    from moorage.offline.planner import Planner
    from moorage.views.text import notice

    settings, _ = load_settings(config)
    timestamp = parse_now(now)
    if files:
        note_unread_cluster(kubeconfig, context)
        planner = Planner(read_files(files), settings, timestamp, scheduler_names=scheduler_names or ())
    else:
        from moorage.cli.cluster_input import read_cluster
        from moorage.cli.running_scheduler import RunningScheduler
        from moorage.kube.config import load_config

        access = load_config(kubeconfig, context)
        inventory, scheduler = read_cluster(access), RunningScheduler.find(access, scheduler_names)
        if inventory is None:
            record = scheduler.stated()
            notice(f"you may not read the whole cluster, so this is what the scheduler stated at {record.at}")
            _show([row.status() for row in record.queues], output)
            return
        for gap in scheduler.gaps(config):
            notice(gap)
        planner = scheduler.planner(inventory, config, timestamp)
    report = planner.report()
    for warning in report.warnings:
        if warning.object.startswith(("Queue/", "ConfigMap/")):
            notice(f"{warning.object}: {warning.message}")
    _show(report.queues, output)


def _show(statuses: Sequence["QueueStatus"], output: Format) -> None:
    from moorage.views.queues import queue_table, queues_document
    from moorage.views.text import json_text

    if output is Format.JSON:
        print(json_text({"queues": queues_document(statuses)}))
    else:
        print(queue_table(statuses) or "There are no queues.")
