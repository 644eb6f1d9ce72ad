"""`moorage queues`."""

from moorage.cli.options import Config, Context, Files, Format, Kubeconfig, Now, Output, SchedulerNames


def queues(
    files: Files = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: Config = None,
    now: Now = None,
    scheduler_names: SchedulerNames = None,
    output: Output = Format.TABLE,
) -> None:
    """Show the queue tree with each queue's present usage, share and demand.

    It reads the live cluster unless files are given.

    Examples:
      moorage queues
      moorage queues -f examples/cluster -o json
    """
    from moorage.cli.inputs import load_settings, notice, present_time, read_files
    from moorage.offline.planner import Planner
    from moorage.views.plan_json import json_text
    from moorage.views.queues import queue_table, queues_document

    settings, _ = load_settings(config)
    moment = present_time(now)
    if files:
        inventory = read_files(files)
    else:
        from moorage.cli.cluster_input import likely_scheduler_names, read_cluster
        from moorage.kube.config import load_access

        inventory = read_cluster(load_access(kubeconfig, context))
        scheduler_names = scheduler_names or [*likely_scheduler_names(inventory)]
    report = Planner(inventory, settings, moment, scheduler_names=scheduler_names or ()).report()
    for problem in report.problems:
        if problem.object.startswith("Queue/"):
            notice(f"{problem.object}: {problem.message}")
    if output is Format.JSON:
        print(json_text({"queues": queues_document(report.queues)}))
    else:
        print(queue_table(report.queues) or "There are no queues.")
