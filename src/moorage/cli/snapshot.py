"""`moorage snapshot`."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from moorage.cli.options import Context, Kubeconfig


class Syntax(StrEnum):
    JSON = "json"
    YAML = "yaml"


def snapshot(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Annotated[Syntax, typer.Option("-o", "--output", help="JSON is much the faster.")] = Syntax.JSON,
) -> None:
    """Write the live cluster as input for plan.

    Environment, commands, images and the annotations that Moorage does not read are left out.

    Example:
      moorage snapshot > cluster.json
      moorage plan -f cluster.json --without-node gpu-07
    """
    import yaml

    from moorage.cli.cluster_input import checked
    from moorage.kube.config import load_access
    from moorage.live.snapshot import take_snapshot

    manifests = checked(take_snapshot(load_access(kubeconfig, context))).manifests
    if output is Syntax.YAML:
        print(yaml.safe_dump_all(manifests, sort_keys=False), end="")
    else:
        items = ",\n".join(json.dumps(manifest, separators=(",", ":")) for manifest in manifests)
        print(f'{{"apiVersion":"v1","kind":"List","items":[\n{items}\n]}}')
