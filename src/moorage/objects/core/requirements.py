"""Build a pod's `PodRequirements`. Most pods are replicas, so the result is cached for each distinct spec."""

from typing import NamedTuple

import msgspec

from moorage.model.gpus import AMD_GPU, GPU, Share, SharingProtocol
from moorage.model.numa import NumaPolicy
from moorage.model.requirements import PodRequirements
from moorage.objects import keys
from moorage.objects.context import ParseContext, ParseIssues
from moorage.objects.core import constraints, requests
from moorage.objects.core.admission import admit
from moorage.objects.kai.shares import kai_share, share_annotations
from moorage.objects.scalars import one_of
from moorage.objects.volcano.shares import SHARE_RESOURCES, volcano_share
from moorage.objects.volcano.vgpu import vgpu_request, vgpu_share
from moorage.objects.wire.cluster import RuntimeClass
from moorage.objects.wire.pod import Pod
from moorage.resources import NANO, Resources
from moorage.resources.names import PODS, is_schedulable

_CACHE_SIZE = 1024  # an entry keeps a whole pod, of 5 KiB or more, long after that has gone
_MAX_KEY_BYTES = 16 * 1024
_READ_ANNOTATIONS = (keys.NUMA_POLICY, keys.VGPU_MODE, *keys.VGPU_SELECTORS)


class _Parsed(NamedTuple):
    requirements: PodRequirements
    issues: ParseIssues
    first: Pod


_encode = msgspec.json.Encoder().encode
_by_spec: dict[bytes, _Parsed] = {}
_by_value: dict[PodRequirements, PodRequirements] = {}


def pod_requirements(
    pod: Pod, admitted: bool, runtime: RuntimeClass | None, context: ParseContext
) -> PodRequirements:
    """Return the pod's requirements. Unless `admitted`, apply the API server's admission defaults first."""
    spec, status, metadata = pod.spec, pod.status, pod.metadata
    annotations = metadata.annotations
    has_rules = spec.affinity or spec.topology_spread_constraints
    key = _encode(
        (
            (spec.containers, spec.init_containers, spec.resources, spec.overhead),
            spec.host_network and (spec.host_users,),
            (spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints),
            has_rules and (metadata.namespace, [*map(metadata.labels.get, constraints.own_label_keys(spec))]),
            # Each pod that has ended has statuses of its own, and they no longer count for anything.
            status.has_ended or (status.container_statuses, status.init_container_statuses),
            spec.resources and (status.resources, status.allocated_resources),
            (status.container_statuses or spec.resources) and requests.is_resize_infeasible(status),
            annotations and (share_annotations(annotations), *map(annotations.get, _READ_ANNOTATIONS)),
            (admitted, runtime, context.ignored),
        )
    )
    parsed = _by_spec.get(key)
    if parsed is None:
        parsed = _parse(pod, admitted, runtime, context.ignored)
        if len(key) <= _MAX_KEY_BYTES:
            parsed = _cache(key, parsed)
    else:
        _share_fields(pod, parsed.first)
    if parsed.issues.warnings:
        context.merge(parsed.issues)
    return parsed.requirements


def _cache(key: bytes, parsed: _Parsed) -> _Parsed:
    if len(_by_spec) >= _CACHE_SIZE:
        _by_spec.clear()
        _by_value.clear()
    interned = _by_value.setdefault(parsed.requirements, parsed.requirements)
    _by_spec[key] = parsed = parsed._replace(requirements=interned)
    return parsed


def _share_fields(pod: Pod, equal_pod: Pod) -> None:
    """Point the pod's fields at those of an equal pod. Saves memory, since the catalog keeps every pod."""
    spec, same = pod.spec, equal_pod.spec
    spec.containers, spec.init_containers = same.containers, same.init_containers
    spec.affinity, spec.topology_spread_constraints = same.affinity, same.topology_spread_constraints
    spec.tolerations, spec.node_selector = same.tolerations, same.node_selector
    if not pod.status.has_ended:
        pod.status.container_statuses = equal_pod.status.container_statuses
    if spec.resources is None:
        pod.status.resources = pod.status.allocated_resources = None  # read only beside pod-level resources


def _parse(pod: Pod, admitted: bool, runtime: RuntimeClass | None, ignored: frozenset[str]) -> _Parsed:
    issues, metadata = ParseIssues(), pod.metadata
    spec = pod.spec if admitted else admit(pod.spec, runtime, issues)
    demand = requests.pod_demand(spec, pod.status, issues)
    asked = demand.request()
    request = {
        name: nanos
        for name, nanos in asked.nanos.items()
        if nanos and is_schedulable(name) and name not in SHARE_RESOURCES
    }
    policy = metadata.annotations.get(keys.NUMA_POLICY, "")
    share = pod_share(pod, asked.without(ignored), issues)
    counted = Resources.from_nanos(request | {PODS: NANO})
    requirements = PodRequirements(
        vgpu_request(counted, share) if share and share.protocol is SharingProtocol.VGPU else counted,
        share,
        constraints.node_requirements(spec, issues),
        constraints.peer_requirements(spec, metadata.namespace, metadata.labels, issues),
        requests.numa_requirements(demand, SHARE_RESOURCES),
        issues.required(keys.NUMA_POLICY, _numa_policy, policy),
    )
    return _Parsed(requirements, issues, pod)


def pod_share(pod: Pod, request: Resources, issues: ParseIssues) -> Share | None:
    containers = [container.name for container in (*pod.spec.init_containers, *pod.spec.containers)]
    kai = issues.required("GPU share", kai_share, pod.metadata.annotations, containers)
    volcano = issues.required("GPU share", volcano_share, request)
    vgpu = issues.required("GPU share", vgpu_share, pod, request)
    if kai and (volcano or vgpu):
        issues.reject("GPU share: it is asked for both in KAI's annotations and in Volcano's resources")
    if volcano and vgpu:
        issues.reject("GPU share: it is asked of both of Volcano's device plugins")
    if (kai or vgpu) and not (request.is_zero(GPU) and request.is_zero(AMD_GPU)):
        issues.reject("GPU share: a pod cannot ask for a share and for whole GPUs too")
    return vgpu or volcano or kai


def _numa_policy(text: str) -> NumaPolicy | None:
    policy = one_of("policy", text or "none", tuple(NumaPolicy))
    return None if policy is NumaPolicy.NONE else policy
