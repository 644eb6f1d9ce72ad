"""`moorage sandbox`."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from moorage.cli.options import Config, SchedulerNames
from moorage.sandbox.kubelet.layout import Policy

# Manifests written for any of these run unchanged.
USUAL_NAMES = ("moorage", "volcano", "kai-scheduler", "default-scheduler")


def sandbox(
    nodes: Annotated[int, typer.Option(min=0, max=10_000, metavar="N", help="How many GPU nodes.")] = 4,
    gpus: Annotated[int, typer.Option(min=0, max=64, metavar="N", help="GPUs on each node.")] = 8,
    numa: Annotated[
        Policy | None, typer.Option(help="Give each node two NUMA zones, and its kubelet this policy.")
    ] = None,
    dra: Annotated[
        bool, typer.Option("--dra", help="Publish the GPUs in ResourceSlices, as NVIDIA's DRA driver does.")
    ] = False,
    scheduler_names: SchedulerNames = None,
    config: Config = None,
    scheduler: Annotated[bool, typer.Option(help="Whether to run the scheduler too.")] = True,
) -> None:
    """Start a local cluster to try Moorage on, until Ctrl-C.

    It is a real Kubernetes control plane with simulated GPU nodes, and needs no containers. The first start
    downloads Kubernetes from conda-forge, unless MOORAGE_BIN names a folder that has its programs.

    Examples:
      moorage sandbox
      moorage sandbox --nodes 16 --numa single-numa-node
      moorage sandbox --dra
    """
    from moorage.cli.inputs import load_settings
    from moorage.sandbox.cluster import SandboxConfig, start_sandbox
    from moorage.views.text import notice

    load_settings(config)  # bad settings are refused before anything starts
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:  # nohup is honoured
            signal.signal(ending, signal.default_int_handler)
    notice("starting a local cluster")
    sandbox_config = SandboxConfig(nodes, gpus, numa, scheduler_names or USUAL_NAMES, config, scheduler, dra)
    with suppress(KeyboardInterrupt), start_sandbox(sandbox_config) as cluster:
        print(cluster.instructions(), flush=True)
        cluster.supervise()
