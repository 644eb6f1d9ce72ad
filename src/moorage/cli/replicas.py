"""The flags of `moorage run` for leader election and sharding."""

import math
import os
from typing import TYPE_CHECKING, Annotated

from typer import Option

from moorage.cli.flag_values import check_label_key, check_name, positive_duration
from moorage.errors import InputError
from moorage.live.ring import MOST_SHARDS, Shard
from moorage.objects.scalars import parse_int, quoted

if TYPE_CHECKING:
    from moorage.live.driver import Options
    from moorage.live.election import ElectionConfig


LeaderElect = Annotated[
    bool,
    Option(
        "--leader-elect/--no-leader-elect",
        help="Stand by until this process holds a Lease. --leader-elect=false turns it off, but for shards.",
    ),
]
LeaseName = Annotated[
    str,
    Option(
        "--leader-elect-resource-name",
        metavar="NAME",
        help="The Lease, and the ConfigMaps NAME-usage and NAME-bill. Default: the first scheduler name.",
    ),
]
LeaseNamespace = Annotated[
    str,
    Option(
        "--leader-elect-resource-namespace",
        "--lock-object-namespace",
        metavar="NAME",
        help="For both. Default: that of the pod, or of the kubeconfig's context.",
    ),
]
LeaseDuration = Annotated[
    str,
    Option(
        "--leader-elect-lease-duration", metavar="DURATION", help="How long a standby waits for a renewal."
    ),
]
RenewDeadline = Annotated[
    str,
    Option("--leader-elect-renew-deadline", metavar="DURATION", help="How long a leader writes without one."),
]
RetryPeriod = Annotated[
    str, Option("--leader-elect-retry-period", metavar="DURATION", help="How often a leader renews.")
]
ShardCount = Annotated[
    str | None,
    Option("--shards", metavar="N", help="Default: $SCHEDULER_NUM if $MULTI_SCHEDULER_ENABLE is true."),
]
ShardName = Annotated[
    str | None,
    Option("--shard-name", metavar="NAME-I", help="This shard, from 0. Default: $SCHEDULER_POD_NAME."),
]
ShardBy = Annotated[
    str, Option("--shard-by", metavar="LABEL", help="Nodes with one value of it stay in one shard.")
]


def chosen_shard(count: str | None, name: str | None, label: str) -> Shard | None:
    """Return this process's shard from the flags or the environment, or None if it has the whole cluster."""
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


def lease_timing(duration: str, deadline: str, period: str) -> tuple[int, float, float]:
    lease = positive_duration(duration, "--leader-elect-lease-duration")
    renew = positive_duration(deadline, "--leader-elect-renew-deadline")
    retry = positive_duration(period, "--leader-elect-retry-period")
    if not retry < renew < lease < 2**31 - 1:
        raise InputError(
            f"the retry period ({period}) must be shorter than the renew deadline ({deadline}), "
            f"and that shorter than the lease duration ({duration})"
        )
    return math.ceil(lease), renew, retry  # a Lease counts whole seconds


def election_config(
    name: str, namespace: str, options: "Options", timing: tuple[int, float, float]
) -> "ElectionConfig":
    from moorage.live.election import ElectionConfig
    from moorage.objects.writes.leases import LeaseScope

    check_name(name, "--leader-elect-resource-name")
    check_name(namespace, "--leader-elect-resource-namespace")
    shard, nodes = options.shard, frozenset(map(":".join, options.node_labels))
    scope = LeaseScope(name, shard.layout if shard else "", options.scheduler_names, nodes)
    return ElectionConfig(scope, f"{name}-{shard.index}" if shard else name, namespace, *timing)


def _setting(flag: str, given: str | None, variable: str) -> tuple[str, str]:
    """Return the source (flag or environment variable) of a setting, and its value."""
    if given is not None:
        return flag, given
    if variable not in os.environ:
        raise InputError(f"a shard needs {flag} or {variable}")
    return variable, os.environ[variable]
