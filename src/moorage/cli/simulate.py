"""`moorage simulate`."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from moorage.cli.options import Format, Html, Output
from moorage.errors import InputError
from moorage.model.format import counted
from moorage.model.settings import Policy
from moorage.views.text import json_text, notice

if TYPE_CHECKING:
    from moorage.model.queues import Queue
    from moorage.simulate.comparison import Candidate
    from moorage.simulate.trace import Trace

Nodes = Annotated[
    str,
    Option(
        "--nodes",
        metavar="FILE|NxG",
        help="N nodes of G GPUs, as in 64x8 or 8x8,model=H100,cpu=96,memory=1Ti+4x0. "
        "Or CSV with sn, cpu_milli, memory_mib, gpu and model.",
    ),
]
Pods = Annotated[
    str,
    Option(
        "--pods",
        metavar="FILE",
        help="The output of moorage record or sacct --parsable2; an Acme, Philly or Alibaba trace; "
        "or CSV with name, cpu_milli, memory_mib, num_gpu and more.",
    ),
]
QueueBy = Annotated[
    str | None, Option(metavar="COLUMN", help="The column that names a job's queue, such as Partition.")
]
Configs = Annotated[
    list[Path] | None,
    Option("--config", metavar="FILE", help="Moorage's settings. Repeat it to compare several."),
]
Policies = Annotated[
    list[Policy] | None,
    Option("--policy", case_sensitive=False, help="The packing policy. Repeat it to compare several."),
]
NoDepartures = Annotated[
    bool,
    Option("--no-departures", help="Pods arrive in file order and stay; those that do not fit are dropped."),
]
Until = Annotated[
    str | None,
    Option(metavar="T", help="Stop at this time on the trace's clock: seconds, or such as 168h or 7d."),
]
Inflate = Annotated[
    float | None,
    Option(metavar="R", help="Shuffle the pods, and copy them until they ask for R times the GPUs."),
]
Seed = Annotated[int, Option(metavar="N", help="The seed for --inflate.")]
Queues = Annotated[
    str | None,
    Option("--queues", metavar="PATH", help="Queue manifests. Without them, queues have equal weights."),
]
Placements = Annotated[
    Path | None, Option(metavar="FILE", help="Write name,node,gpus for each pod that was placed.")
]
Runs = Annotated[
    Path | None, Option(metavar="FILE", help="Write name,queue,node,start,end,outcome for each run of a pod.")
]


def simulate(
    nodes: Nodes,
    pods: Pods,
    policy: Policies = None,
    no_departures: NoDepartures = False,
    until: Until = None,
    inflate: Inflate = None,
    seed: Seed = 0,
    queues: Queues = None,
    queue_by: QueueBy = None,
    config: Configs = None,
    placements: Placements = None,
    runs: Runs = None,
    output: Output = Format.TABLE,
    html: Html = None,
) -> None:
    """Replay a trace through the scheduler.

    It reports useful work and waits for each policy and queue, beside what happened if the trace says so.

    Examples:
      moorage simulate --nodes examples/trace/nodes.csv --pods examples/trace/pods.csv
      moorage simulate --nodes 64x8 --pods sacct.txt --config today.yaml --config proposed.yaml
      moorage simulate --nodes n.csv --pods p.csv --queues queues.yaml --until 7d --runs runs.csv
      moorage simulate --nodes n.csv --pods p.csv --no-departures --inflate 1.3 --policy default --policy fgd
    """
    from moorage.simulate.comparison import compare
    from moorage.simulate.files import placements_csv, runs_csv
    from moorage.simulate.replay import queue_warnings
    from moorage.views.progress import progress_bar
    from moorage.views.replay import replay_document, replay_labels, replay_table

    candidates = _candidates(config or [], policy or [])
    trace = _read_trace(nodes, pods, queues, queue_by, inflate, seed)
    for warning in queue_warnings(trace, candidates[0].settings) if trace.queues else ():
        notice(f"{warning.object}: {warning.message}")
    departures = not no_departures and any(pod.arrival or pod.duration is not None for pod in trace.pods)
    stop = None if until is None else _stop_time(until, trace, departures)
    if trace.pods and not departures and not no_departures:
        notice(f"{pods} has no times, so it is replayed as with --no-departures")
    outputs = {"--placements": placements, "--runs": runs, "--html": html}
    _check_outputs(outputs, nodes, pods, queues, *config or ())
    replays = compare(trace, candidates, departures, stop, progress_bar)
    if replays[0].policy is None and (peak := replays[0].peak_allocation) > 1.001:
        in_use = counted(round(peak * trace.gpus), "GPU")
        notice(f"the traced cluster had {in_use} in use at once, and --nodes has only {trace.gpus:,}")
    first, label = replays[-len(candidates)], replay_labels(replays)[-len(candidates)]
    for path, content in ((placements, "placements"), (runs, "runs")):
        if path and len(candidates) > 1:
            notice(f"{path} gets the {content} of the first policy, {label}")
    if placements:
        placements.write_text(placements_csv(first.outcomes), "utf-8")
    if runs:
        runs.write_text(runs_csv(first.runs), "utf-8")
    if html:
        from moorage.views.html.pages import replay_page

        html.write_text(replay_page(replays), "utf-8")
    print(json_text(replay_document(replays)) if output is Format.JSON else replay_table(replays))


def _candidates(configs: list[Path], policies: list[Policy]) -> list["Candidate"]:
    """Return each settings file with each policy."""
    from msgspec.structs import replace

    from moorage.cli.inputs import load_settings
    from moorage.simulate.comparison import Candidate

    candidates = []
    paths: list[Path | None] = [*dict.fromkeys(configs)]
    for path in paths or [None]:
        settings, warnings = load_settings(path)
        for warning in warnings:
            notice(f"{warning.object}: {warning.message}")
        for policy in dict.fromkeys(policies or [settings.policy]):
            candidates.append(Candidate(replace(settings, policy=policy), str(path) if path else None))
    return candidates


def _stop_time(text: str, trace: "Trace", departures: bool) -> float:
    from moorage.cli.flag_values import trace_time

    time = trace_time(text, "--until")
    if not departures:
        raise InputError("--until needs pods that have times, and cannot be used with --no-departures")
    if time <= (first := min(pod.arrival for pod in trace.pods)):
        raise InputError(
            f"--until: {text} is not after the first arrival, at {first:.15g} on the trace's clock"
        )
    return time


def _check_outputs(outputs: dict[str, Path | None], *inputs: str | Path | None) -> None:
    from moorage.cli.inputs import check_output

    flags: dict[Path, str] = {}
    for flag, path in outputs.items():
        if path:
            check_output(flag, path, inputs)
            if (first := flags.setdefault(path.resolve(), flag)) != flag:
                raise InputError(f"{flag} and {first} both name {path}")


def _read_trace(
    nodes: str, pods: str, queues: str | None, queue_by: str | None, ratio: float | None, seed: int
) -> "Trace":
    from moorage.offline.sources import read_bytes
    from moorage.simulate.files import read_nodes, read_pods
    from moorage.simulate.fit import unfit_warning, with_models_of
    from moorage.simulate.trace import Trace, inflate
    from moorage.simulate.uniform_nodes import is_short_form, uniform_nodes

    if ratio is not None and not (math.isfinite(ratio) and 0 < ratio <= 1000):
        raise InputError(f"--inflate: {ratio:g} is not a ratio above 0 and up to 1000, such as 1.3")
    is_short = is_short_form(nodes) and not os.path.isfile(nodes)
    node_list, node_warnings = (
        (uniform_nodes(nodes), []) if is_short else read_nodes(read_bytes(nodes), nodes)
    )
    pod_list, pod_warnings = read_pods(read_bytes(pods), pods, queue_by)
    pod_list = with_models_of(node_list, pod_list, optional=is_short)
    for warning in filter(None, (*node_warnings, *pod_warnings, unfit_warning(node_list, pod_list))):
        notice(warning)
    trace = Trace(node_list, pod_list, _read_queues(queues) if queues else ())
    return trace if ratio is None else inflate(trace, ratio, seed)


def _read_queues(path: str) -> list["Queue"]:
    from moorage.cli.inputs import read_files
    from moorage.offline.selections import queues_of

    queues, warnings = queues_of(read_files([path]))
    for warning in warnings:
        notice(f"{warning.object}: {warning.message}")
    if not queues:
        raise InputError(f"{path}: there is no Queue in it")
    return queues
