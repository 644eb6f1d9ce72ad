"""`moorage why`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from moorage.cli.options import Config, Context, Files, Format, Kubeconfig, Now, Output, SchedulerNames

if TYPE_CHECKING:
    from moorage.kube.config import ClusterConfig
    from moorage.model.plan import Answer
    from moorage.offline.targets import TargetName


def why(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A pod, a group, or a workload that has pods.")],
    namespace: Annotated[
        str | None,
        typer.Option(
            "-n", "--namespace", metavar="NS", help="Default: the kubeconfig's; for files, default."
        ),
    ] = None,
    files: Files = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: Config = None,
    now: Now = None,
    scheduler_names: SchedulerNames = None,
    output: Output = Format.TABLE,
) -> None:
    """Say why a pod or group waits, what would let it start, and when.

    It reads the live cluster, with the running scheduler's settings, unless files are given. If you may
    read only your own namespace, it shows the answer that the scheduler has left on the job.

    Examples:
      kubectl moorage why train-worker-0 -n research
      moorage why pretrain -n research -f examples/cluster
    """
    from moorage.cli.flag_values import parse_now
    from moorage.cli.inputs import load_settings, note_unread_cluster, read_files
    from moorage.offline.answers import planned_answer
    from moorage.offline.planner import Planner
    from moorage.offline.targets import TargetName, find_target
    from moorage.views.answer import answer_document, answer_text
    from moorage.views.text import json_text

    settings, _ = load_settings(config)
    timestamp = parse_now(now)
    if files:
        note_unread_cluster(kubeconfig, context)
        inventory = read_files(files)
        planner = Planner(inventory, settings, timestamp, scheduler_names=scheduler_names or ())
        answer = planned_answer(
            planner, find_target(inventory, TargetName.parse(name, namespace or "default"))
        )
    else:
        from moorage.kube.config import load_config

        access = load_config(kubeconfig, context)
        wanted = TargetName.parse(name, namespace or access.namespace)
        answer = _ask_cluster(access, wanted, config, timestamp, scheduler_names)
    print(json_text(answer_document(answer)) if output is Format.JSON else answer_text(answer, timestamp))


def _ask_cluster(
    access: "ClusterConfig",
    wanted: "TargetName",
    config: Path | None,
    now: float,
    scheduler_names: list[str] | None,
) -> "Answer":
    from moorage.cli.cluster_input import read_cluster_or_namespace
    from moorage.cli.running_scheduler import RunningScheduler
    from moorage.offline.answers import live_answer, recorded_answer
    from moorage.offline.targets import find_target, scheduler_names_of
    from moorage.views.text import notice

    inventory, is_whole = read_cluster_or_namespace(access, wanted.namespace)
    if not is_whole:
        return recorded_answer(find_target(inventory, wanted))
    own = scheduler_names_of(inventory, wanted)
    scheduler = RunningScheduler.find(access, scheduler_names, serving=own)
    for gap in scheduler.gaps(config):
        notice(gap)
    planner = scheduler.planner(inventory, config, now, likely_names=own or ["volcano"])
    return live_answer(planner, find_target(inventory, wanted))
