"""`moorage plan`."""

from typing import Annotated

import typer

from moorage.cli.options import Config, Files, Format, Html, Now, Output, SchedulerNames

WithoutNodes = Annotated[
    list[str] | None,
    typer.Option(
        "--without-node",
        metavar="NODE",
        help="Plan as if this node were gone and its pods waited. Repeatable.",
    ),
]
FreeNodes = Annotated[
    int,
    typer.Option(
        metavar="N",
        min=0,
        show_default=False,
        help="First empty N GPU nodes, by the moves that lose least work.",
    ),
]


def plan(
    files: Files,
    config: Config = None,
    now: Now = None,
    scheduler_names: SchedulerNames = None,
    without_nodes: WithoutNodes = None,
    free_nodes: FreeNodes = 0,
    output: Output = Format.TABLE,
    html: Html = None,
) -> None:
    """Say what the scheduler would do with these objects. Nothing is changed.

    Every pending pod counts, unless scheduler names are given. Evicted pods are taken as gone.

    Examples:
      moorage plan -f examples/cluster --html cluster.html
      moorage snapshot | moorage plan -f - -f new-job.yaml
    """
    from moorage.cli.flag_values import parse_now
    from moorage.cli.inputs import check_output, load_settings, read_files
    from moorage.offline.planner import Planner
    from moorage.views.plan_json import plan_document
    from moorage.views.plan_table import plan_table
    from moorage.views.text import json_text

    settings, warnings = load_settings(config)
    timestamp = parse_now(now)
    if html:
        check_output("--html", html, [*(files or ()), config])
    planner = Planner(
        read_files(files or ()),
        settings,
        timestamp,
        scheduler_names=scheduler_names or (),
        without_nodes=without_nodes or (),
        free_nodes=free_nodes,
        warnings=warnings,
    )
    if html:
        from moorage.views.html.pages import plan_page

        preview = planner.preview()
        html.write_text(plan_page(preview), "utf-8")
    result = preview.plan if html else planner.plan()
    print(json_text(plan_document(result)) if output is Format.JSON else plan_table(result))
