"""`moorage ui`."""

from typing import Annotated

from typer import Option

from moorage.cli.options import Config, Context, Kubeconfig, SchedulerNames

Port = Annotated[
    int, Option(min=0, max=65_535, metavar="N", help="The port on 127.0.0.1; 0 picks a free one.")
]
Interval = Annotated[
    float, Option(min=0.1, max=3600, metavar="SECONDS", help="The shortest pause between readings.")
]


def ui(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: Config = None,
    scheduler_names: SchedulerNames = None,
    port: Port = 8070,
    interval: Interval = 3.0,
) -> None:
    """Serve a live, read-only page of the cluster, until Ctrl-C.

    It listens only on this machine, and reads the cluster with your own credentials while a page is open.
    It uses the running scheduler's settings and names, unless you give others.

    Examples:
      moorage ui
      moorage ui --context production --port 9000
    """
    from dataclasses import replace

    from moorage.cli.cluster_input import inventory_of
    from moorage.cli.flag_values import parse_now
    from moorage.cli.inputs import load_settings
    from moorage.cli.running_scheduler import RunningScheduler
    from moorage.kube.config import load_config
    from moorage.live.snapshot import take_snapshot
    from moorage.model.plan import PlanPreview
    from moorage.model.reasons import ObjectWarning
    from moorage.offline.selections import active_scheduler_names
    from moorage.views.html.poller import SnapshotPoller
    from moorage.views.html.server import serve
    from moorage.views.text import notice

    load_settings(config)  # a bad file is refused before the page is served
    access = load_config(kubeconfig, context)

    def read() -> PlanPreview:
        snapshot = take_snapshot(access)
        gaps, inventory = snapshot.gaps(), inventory_of(snapshot)
        scheduler = RunningScheduler.find(access, scheduler_names)
        if not (scheduler.record or scheduler_names):
            scheduler = replace(scheduler, scheduler_names=sorted(active_scheduler_names(inventory)))
        warnings = [ObjectWarning("This page", gap) for gap in (*gaps, *scheduler.gaps(config))]
        return scheduler.planner(inventory, config, parse_now(None), warnings=warnings).preview()

    def announce(url: str) -> None:
        notice("serving until Ctrl-C; open the address below in a browser")
        print(url, flush=True)

    serve(SnapshotPoller(read, access.server, interval), port, announce)
