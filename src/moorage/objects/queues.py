"""Convert Volcano's and KAI's Queues to one model, in Kubernetes' units."""

import math
from collections.abc import Sequence
from fractions import Fraction

from moorage.model.gpus import GPU
from moorage.model.groups import Dialect
from moorage.model.node_access import NodeGroupAffinity
from moorage.model.queues import ROOT_QUEUE, Queue, ShareBy
from moorage.objects import keys
from moorage.objects.amounts import NOTHING, parse_amounts
from moorage.objects.context import ParseContext, ParseIssues
from moorage.objects.core.priorities import int32
from moorage.objects.core.selectors import label_key
from moorage.objects.gpu_models import with_gpu_models
from moorage.objects.scalars import parse_delay, quoted
from moorage.objects.volcano.hierarchy import with_hierarchy
from moorage.objects.volcano.shares import SHARE_RESOURCES
from moorage.objects.wire import kai, volcano
from moorage.objects.wire.meta import Metadata, ResourceList
from moorage.resources import Quantity, Resources
from moorage.resources.names import CPU, MEMORY

_UNLIMITED = -1
_KAI_UNITS = (("gpu", GPU, Quantity(1)), ("cpu", CPU, Quantity("1m")), ("memory", MEMORY, Quantity("1M")))


def read_volcano_queue(wire: volcano.Queue, context: ParseContext) -> Sequence[Queue]:
    spec = wire.spec
    guarantee = _volcano_amounts("guarantee", spec.guarantee.resource, context)
    quota = _volcano_amounts("deserved", spec.deserved, context).maximum(guarantee)
    capability = _volcano_amounts("capability", spec.capability, context)
    weight = min(max(spec.weight, 1), 65535)
    if weight != spec.weight:
        context.warn(f"its weight must be from 1 to 65535; it counts as {weight}")
    queue = Queue(
        wire.metadata.name,
        Dialect.VOLCANO,
        None if spec.parent in ("", ROOT_QUEUE) else spec.parent,
        quota,
        limit=capability.without([name for name in (CPU, MEMORY) if capability.is_zero(name)]),
        guarantee=guarantee,
        weight=Fraction(weight),
        priority=int32(spec.priority),
        reclaimable=spec.reclaimable,
        open=wire.status.get("state") in (None, "", "Open"),
        namespaces=_namespaces(wire.metadata, context),
        share_by=context.value(wire.metadata.annotations, keys.SHARE_BY, _parse_share_by),
        node_pool=wire.metadata.labels.get(keys.NODE_POOL) or None,
        node_groups=_node_groups(spec.affinity) if spec.affinity else None,
        error=context.obstacle.message if context.obstacle else None,
    )
    queue = with_gpu_models(queue, wire.metadata.annotations, context)
    return with_hierarchy(queue, wire.metadata.annotations, context)


def read_kai_queue(wire: kai.Queue, context: ParseContext) -> tuple[Queue]:
    spec = wire.spec
    quotas, limits, weights = {}, {}, {}
    for field, name, unit in _KAI_UNITS:
        allowance: kai.Allowance = getattr(spec.resources, field)
        if allowance.quota != _UNLIMITED:
            quotas[name] = unit * _kai_number(f"{field}.quota", allowance.quota, context)
        if allowance.limit != _UNLIMITED:
            limits[name] = unit * _kai_number(f"{field}.limit", allowance.limit, context)
        weights[name] = _kai_number(f"{field}.overQuotaWeight", allowance.over_quota_weight, context)
    runtimes = {"preemptMinRuntime": spec.preempt_min_runtime, "reclaimMinRuntime": spec.reclaim_min_runtime}
    queue = Queue(
        wire.metadata.name,
        Dialect.KAI,
        None if spec.parent_queue in ("", ROOT_QUEUE) else spec.parent_queue,
        Resources(quotas),
        frozenset(weights.keys() - quotas.keys()),
        Resources(limits),
        weights=weights,
        priority=int32(spec.priority),
        namespaces=_namespaces(wire.metadata, context),
        share_by=context.value(wire.metadata.annotations, keys.SHARE_BY, _parse_share_by),
        node_pool=wire.metadata.labels.get(keys.NODE_POOL) or None,
        preempt_min_runtime=context.value(runtimes, "preemptMinRuntime", parse_delay),
        reclaim_min_runtime=context.value(runtimes, "reclaimMinRuntime", parse_delay),
        error=context.obstacle.message if context.obstacle else None,
    )
    return (with_gpu_models(queue, wire.metadata.annotations, context),)


def _volcano_amounts(where: str, stated: ResourceList, issues: ParseIssues) -> Resources:
    """Parse a queue's amounts. Volcano's `gpu-number` counts as `nvidia.com/gpu`, as pods are charged so."""
    amounts = issues.required(where, parse_amounts, stated) or NOTHING
    if keys.VOLCANO_GPU_NUMBER in amounts:
        amounts += Resources({GPU: amounts[keys.VOLCANO_GPU_NUMBER]})
    by_class = (name for name in amounts if name.partition("/")[0].rpartition(".")[2] == "deviceclass")
    kept = amounts.schedulable(ignored=(*SHARE_RESOURCES, *by_class))
    for name in sorted(amounts.keys() - kept.keys() - {keys.VOLCANO_GPU_NUMBER}):
        issues.warn(f"{where}: {name} is not a resource that queues are charged for; it is ignored")
    return kept


def _node_groups(affinity: volcano.QueueAffinity) -> NodeGroupAffinity | None:
    wanted, unwanted = affinity.node_group_affinity, affinity.node_group_anti_affinity
    named = wanted.required, wanted.preferred, unwanted.required, unwanted.preferred
    required, preferred, forbidden, avoided = map(frozenset, named)
    return NodeGroupAffinity(required, preferred, forbidden, avoided) if any(named) else None


def _kai_number(where: str, number: int | float, issues: ParseIssues) -> Fraction:
    if not 0 <= number < math.inf:
        issues.reject(
            f"resources.{where} must be a number that is not negative, or -1 for an unlimited amount"
        )
        return Fraction(0)
    return Quantity.parse(number).fraction


def _namespaces(metadata: Metadata, issues: ParseIssues) -> frozenset[str] | None:
    listed = metadata.annotations.get(keys.QUEUE_NAMESPACES)
    if listed is None:
        return None
    namespaces = frozenset(name.strip() for name in listed.split(",")) - {""}
    if not namespaces:
        issues.warn(f"{keys.QUEUE_NAMESPACES} lists no namespace, so nobody can use the queue")
    return namespaces


def _parse_share_by(text: str) -> ShareBy:
    if text == "namespace":
        return ShareBy()
    if not text.startswith("label:"):
        raise ValueError(f"{quoted(text)} is neither namespace nor label:KEY")
    return ShareBy(label_key(text.removeprefix("label:")))
