"""ResourceClaims, and what a pod asks for through its claims and their templates."""

from functools import lru_cache

import msgspec
from msgspec.structs import replace

from moorage.model import dra
from moorage.model.reasons import PendingStatus, Reason
from moorage.model.requirements import PodRequirements
from moorage.model.selectors import NodeTerm
from moorage.objects.amounts import parse_amounts, valid_amounts
from moorage.objects.context import ParseContext, ParseIssues, UnsupportedError
from moorage.objects.core.devices import NO_DEVICE, configs, expressions, parse_class, refuse_unsupported
from moorage.objects.core.selectors import node_terms
from moorage.objects.kinds import CLAIM_TEMPLATE, DEVICE_CLASS, RESOURCE_CLAIM
from moorage.objects.scalars import quoted
from moorage.objects.wire import dra as wire
from moorage.objects.wire.pod import Pod, PodResourceClaim, Toleration

_UNKNOWN = dra.ClaimSpec()
_NO_NODE = (NodeTerm(),)
_encode = msgspec.json.Encoder().encode
_Source = tuple[wire.DeviceClaim, dict[str, wire.ClassSpec | None], bool]


def read_resource_claim(claim: wire.ResourceClaim, context: ParseContext) -> tuple[dra.ResourceClaim]:
    namespace, stored = claim.metadata.namespace, claim.status.allocation
    if stored is None:
        return (dra.ResourceClaim(claim.metadata.key),)
    nodes = None
    if stored.node_selector is not None:
        nodes = context.optional("nodeSelector", node_terms, stored.node_selector) or _NO_NODE
    consumers = (
        f"{namespace}/{each.name}" if each.resource == "pods" and not each.api_group else each.uid
        for each in claim.status.reserved_for
    )
    allocation = dra.ClaimAllocation(tuple(map(_result, stored.devices.results)), nodes)
    return (dra.ResourceClaim(claim.metadata.key, allocation, tuple(consumers)),)


def _result(result: wire.Result) -> dra.DeviceResult:
    consumed = None
    if result.share_id is not None or result.consumed_capacity is not None:
        consumed = tuple(valid_amounts(result.consumed_capacity or {}, []).nanos.items())
    device = result.driver, result.pool, result.device
    return dra.DeviceResult(result.request, device, result.admin_access, consumed)


def read_by_pods(claim: wire.ResourceClaim) -> object:
    """The part of a claim that its pods' reader uses. A change to the rest must not have them read again."""
    return claim.metadata.uid, claim.metadata.deletion_timestamp, claim.metadata.owner_references, claim.spec


def with_claims(
    pod: Pod, requirements: PodRequirements, context: ParseContext
) -> tuple[PodRequirements, tuple[str, ...]]:
    """Return the requirements with the specs of the pod's claims, and the key of each claim."""
    issues = context.child() if pod.spec.node_name else context  # a bound pod waits for nothing
    found = [each for entry in pod.spec.resource_claims if (each := _claim_of(pod, entry, issues))]
    found = [each for i, each in enumerate(found) if not each[0] or each[0] not in dict(found[:i])]
    return _with_specs(requirements, tuple(spec for _, spec in found)), tuple(key for key, _ in found)


@lru_cache(maxsize=4096)
def _with_specs(requirements: PodRequirements, specs: tuple[dra.ClaimSpec, ...]) -> PodRequirements:
    return replace(requirements, claims=specs)


def _claim_of(pod: Pod, entry: PodResourceClaim, context: ParseContext) -> tuple[str, dra.ClaimSpec] | None:
    """Return the key and spec of one entry's claim, or None if it needs none or has none yet."""
    namespace, name, shared = pod.metadata.namespace, entry.resource_claim_name, True
    if bool(name) == bool(entry.resource_claim_template_name):
        context.reject(f"resourceClaims: {quoted(entry.name)} must name either a claim or a template")
        return None
    if not name:
        made = next((each for each in pod.status.resource_claim_statuses if each.name == entry.name), None)
        if made is None:
            return _from_template(pod, entry.resource_claim_template_name, context)
        if not made.resource_claim_name:
            return None
        name, shared = made.resource_claim_name, False
    key = f"{namespace}/{name}"
    claim: wire.ResourceClaim | None = context.lookup(RESOURCE_CLAIM, key)
    if claim is None and not shared and pod.status.has_ended:
        asked = _from_template(pod, entry.resource_claim_template_name, context)  # it may be yet to be billed
        return key, asked[1] if asked else _UNKNOWN
    if claim is None:
        _wait(context, f"its ResourceClaim {name} does not exist")
        return key, _UNKNOWN
    if claim.metadata.deletion_timestamp:
        _wait(context, f"its ResourceClaim {name} is being deleted")
    owners = [owner.uid for owner in claim.metadata.owner_references if owner.controller]
    if not shared and pod.metadata.uid and pod.metadata.uid not in owners:
        _wait(context, f"the ResourceClaim {name} was not made for this pod")
    if error := context.decode_error(RESOURCE_CLAIM, key):
        context.reject(f"ResourceClaim {name}: {error}")
    issues = context.child() if claim.status.allocation else context  # an allocation needs no class
    return key, _spec_of(claim.spec.devices, f"ResourceClaim {name}", shared, issues)


def _from_template(pod: Pod, name: str, context: ParseContext) -> tuple[str, dra.ClaimSpec] | None:
    key = f"{pod.metadata.namespace}/{name}"
    template: wire.ResourceClaimTemplate | None = context.lookup(CLAIM_TEMPLATE, key)
    if template is None:
        _wait(context, f"its ResourceClaimTemplate {name} does not exist")
        return None
    if context.live and pod.metadata.resource_version:
        _wait(context, f"the controller manager has yet to make its claim from the template {name}")
    if error := context.decode_error(CLAIM_TEMPLATE, key):
        context.reject(f"ResourceClaimTemplate {name}: {error}")
    return "", _spec_of(template.spec.spec.devices, f"ResourceClaimTemplate {name}", False, context)


def _wait(issues: ParseIssues, message: str) -> None:
    issues.block(PendingStatus(Reason.CLAIM_MISSING, message))


def _spec_of(claim: wire.DeviceClaim, title: str, shared: bool, context: ParseContext) -> dra.ClaimSpec:
    classes: dict[str, wire.ClassSpec | None] = {}
    for request in claim.requests:
        for each in (request.exactly,) if request.exactly else request.first_available:
            name = each.device_class_name
            found = context.lookup(DEVICE_CLASS, name)
            classes[name] = found and found.spec
            if error := context.decode_error(DEVICE_CLASS, name):
                context.reject(f"DeviceClass {name}: {error}")
    spec, issues = _parse(_encode((claim, classes, shared)))
    if obstacle := issues.obstacle:
        context.block(PendingStatus(obstacle.reason, f"{title}: {obstacle.message}"))
        for message in issues.warnings:
            context.warn(f"{title}: {message}")
    return spec


@lru_cache(maxsize=1024)
def _parse(source: bytes) -> tuple[dra.ClaimSpec, ParseIssues]:
    """Takes JSON, so that the equal claims of a workload's pods are parsed once and share one spec."""
    claim, class_specs, shared = msgspec.json.decode(source, type=_Source)
    issues = ParseIssues()
    classes = {name: _class_of(name, spec, issues) for name, spec in class_specs.items()}
    requests = [
        issues.required(f"request {quoted(r.name)}", _alternatives, r, classes) for r in claim.requests
    ]
    names = {name for some in requests for r in some or () for name in (r.name, r.name.partition("/")[0])}
    if len({request.name for request in claim.requests}) < len(claim.requests):
        issues.reject("two requests have the same name")
    known = names if all(requests) else None
    constraints = [issues.required("constraints", _constraint, each, known) for each in claim.constraints]
    config = issues.required("config", configs, claim.config)
    if issues.obstacle:
        # Such a spec is tried only if its claim was allocated when it was read, and has lost that since.
        return dra.ClaimSpec(
            ((dra.DeviceRequest("", dra.DeviceClass("", NO_DEVICE)),),), shared=shared
        ), issues
    return dra.ClaimSpec(
        tuple(filter(None, requests)), tuple(filter(None, constraints)), config or (), shared
    ), issues


def _class_of(name: str, spec: wire.ClassSpec | None, issues: ParseIssues) -> dra.DeviceClass:
    if spec is None:
        _wait(issues, f"the DeviceClass {quoted(name)} does not exist")
        return dra.DeviceClass(name, NO_DEVICE)
    own = ParseIssues()
    parsed = parse_class(wire.DeviceClass(spec=spec), 0.0, own)
    if own.obstacle:
        issues.reject(f"DeviceClass {name}: {own.obstacle.message}", own.obstacle.reason)
    return replace(parsed, key=name)


def _alternatives(
    request: wire.Request, classes: dict[str, dra.DeviceClass]
) -> tuple[dra.DeviceRequest, ...]:
    if request.exactly and request.first_available:
        raise ValueError("it has both exactly and firstAvailable")
    if request.exactly:
        return (_request(request.name, request.exactly, classes),)
    if not request.first_available:
        raise UnsupportedError("only `exactly` and `firstAvailable` are supported")
    return tuple(_request(f"{request.name}/{each.name}", each, classes) for each in request.first_available)


def _request(name: str, exact: wire.ExactRequest, classes: dict[str, dra.DeviceClass]) -> dra.DeviceRequest:
    refuse_unsupported(exact, "derived_attributes")
    if exact.allocation_mode not in ("", "ExactCount", "All"):
        raise UnsupportedError(f"allocationMode {quoted(exact.allocation_mode)} is not supported")
    if exact.allocation_mode == "All" and exact.count:
        raise ValueError("allocationMode All takes no count")
    if (exact.count or 0) < 0:
        raise ValueError("count must be positive")
    return dra.DeviceRequest(
        name,
        classes[exact.device_class_name],
        expressions(exact.selectors),
        None if exact.allocation_mode == "All" else exact.count or 1,
        exact.admin_access,
        tuple(map(_toleration, exact.tolerations)),
        tuple(sorted(parse_amounts(exact.capacity.requests).nanos.items())) if exact.capacity else (),
    )


def _toleration(stated: Toleration) -> dra.DeviceToleration:
    if stated.operator not in ("", "Equal", "Exists"):
        raise UnsupportedError(f"the toleration operator {quoted(stated.operator)} is not supported")
    operator = stated.operator or "Equal"
    return dra.DeviceToleration(stated.key, operator, stated.value, stated.effect, stated.toleration_seconds)


def _constraint(constraint: wire.Constraint, requests: set[str] | None) -> dra.DeviceConstraint:
    match, distinct = constraint.match_attribute, constraint.distinct_attribute
    if not (match or distinct):
        raise UnsupportedError("only matchAttribute and distinctAttribute are supported")
    if match and distinct:
        raise ValueError("one has both matchAttribute and distinctAttribute")
    if "/" not in (match or distinct):
        raise ValueError(f"{quoted(match or distinct)} needs its domain, as in gpu.nvidia.com/productName")
    if requests is not None and (unknown := sorted(set(constraint.requests) - requests)):
        raise ValueError(f"there is no request {quoted(unknown[0])}")
    return dra.DeviceConstraint(match or distinct, bool(distinct), constraint.requests)
