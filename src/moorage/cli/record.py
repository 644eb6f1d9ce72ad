"""`moorage record`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moorage.cli.options import Context, Kubeconfig

Folder = Annotated[
    Path,
    Argument(metavar="FOLDER", help="Where to write pods.csv and nodes.csv. A recording there is continued."),
]
Duration = Annotated[str | None, Option(metavar="T", help="Stop after this long, such as 90m or 7d.")]


def record(
    folder: Folder, duration: Duration = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Write a live cluster's jobs as a trace for simulate.

    It runs until Ctrl-C, only reads, and works whichever scheduler runs the pods.

    Examples:
      moorage record march --duration 7d
      moorage simulate --nodes march/nodes.csv --pods march/pods.csv
    """
    import asyncio
    import shlex

    from moorage.cli.flag_values import trace_time
    from moorage.kube.config import load_config
    from moorage.live.recording import record_cluster
    from moorage.model.format import counted
    from moorage.simulate.recording_folder import NODES_FILE, PODS_FILE, open_recording
    from moorage.views.text import notice

    seconds = None if duration is None else trace_time(duration, "--duration")
    access = load_config(kubeconfig, context)
    with open_recording(folder) as recording:
        asyncio.run(record_cluster(access, recording, seconds, notice))
    files = shlex.join(("--nodes", str(folder / NODES_FILE), "--pods", str(folder / PODS_FILE)))
    notice(f"wrote {counted(recording.written, 'pod')}; replay them with: moorage simulate {files}")
