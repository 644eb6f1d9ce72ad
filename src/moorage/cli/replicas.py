"""The flags that make one `moorage run` a replica or a shard among others."""

import os
import re
from typing import Annotated

import typer

from moorage.errors import InputError
from moorage.live.ring import MOST_SHARDS, Shard
from moorage.objects.scalars import parse_int, quoted

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")
_LABEL_KEY = re.compile(r"([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)

LeaderElect = Annotated[
    bool, typer.Option("--leader-elect", help="Stand by until this process holds a Lease. Shards always do.")
]
LeaseName = Annotated[
    str,
    typer.Option("--leader-elect-resource-name", metavar="NAME", help="Default: the first scheduler name."),
]
LeaseNamespace = Annotated[
    str,
    typer.Option(
        "--leader-elect-resource-namespace",
        "--lock-object-namespace",
        metavar="NAME",
        help="Default: that of the pod, or of the kubeconfig's context.",
    ),
]
LeaseDuration = Annotated[
    str,
    typer.Option(
        "--leader-elect-lease-duration", metavar="DURATION", help="How long a standby waits for a renewal."
    ),
]
RenewDeadline = Annotated[
    str,
    typer.Option(
        "--leader-elect-renew-deadline", metavar="DURATION", help="How long a leader writes without one."
    ),
]
RetryPeriod = Annotated[
    str, typer.Option("--leader-elect-retry-period", metavar="DURATION", help="How often a leader renews.")
]
ShardCount = Annotated[
    str | None,
    typer.Option("--shards", metavar="N", help="Default: $SCHEDULER_NUM if $MULTI_SCHEDULER_ENABLE is true."),
]
ShardName = Annotated[
    str | None,
    typer.Option("--shard-name", metavar="NAME-I", help="This shard, from 0. Default: $SCHEDULER_POD_NAME."),
]
ShardBy = Annotated[
    str, typer.Option("--shard-by", metavar="LABEL", help="Nodes with one value of it stay in one shard.")
]


def chosen_shard(count: str | None, name: str | None, label: str) -> Shard | None:
    """None for a scheduler that has the whole cluster."""
    if label:
        check_label_key(label, "--shard-by")
    if count is None and name is None and os.environ.get("MULTI_SCHEDULER_ENABLE") != "true":
        return None
    count_source, count = _setting("--shards", count, "SCHEDULER_NUM")
    name_source, name = _setting("--shard-name", name, "SCHEDULER_POD_NAME")
    try:
        shards = parse_int(count, 1, MOST_SHARDS)
    except ValueError:
        raise InputError(f"{count_source}: {quoted(count)} is not a number from 1 to {MOST_SHARDS}") from None
    try:
        shard = Shard.named(name, shards, label)
    except ValueError as error:
        raise InputError(f"{name_source}: {error}") from None
    return shard if shards > 1 else None


def check_label_key(key: str, flag: str) -> None:
    if not _LABEL_KEY.fullmatch(key):
        raise InputError(f"{flag}: {quoted(key)} is not a label key")


def check_name(name: str, flag: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"{flag}: {quoted(name)} is not up to 63 lower-case letters, digits, '-' and '.'")


def _setting(flag: str, given: str | None, variable: str) -> tuple[str, str]:
    """Where it comes from, and its value."""
    if given is not None:
        return flag, given
    if variable not in os.environ:
        raise InputError(f"a shard needs {flag} or {variable}")
    return variable, os.environ[variable]
