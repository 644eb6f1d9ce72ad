"""Which controller would make a pod again if it were evicted."""

import sys

from moorage.objects import keys
from moorage.objects.context import ParseContext
from moorage.objects.kinds import BATCH_JOB
from moorage.objects.scalars import parse_int
from moorage.objects.wire.meta import TRUE, Metadata
from moorage.objects.wire.workloads import FailurePolicy, Job
from moorage.objects.writes.eviction_reasons import DISRUPTION

# The first two tie a pod to its node. The others take the loss of a pod as the failure of its work.
_NOT_REPLACING = frozenset(
    {"DaemonSet", "Node", "SparkApplication", "TaskRun", "VirtualMachineInstance", "Workflow"}
)
_KILLED = (137, 143)  # the exit codes after SIGKILL and SIGTERM
_UNSEEN_JOB = Job()


def replacing_controller(metadata: Metadata) -> str:
    """Return namespace/kind/name, or "" if there is none. A name outlasts a UID when a job is restarted."""
    for owner in metadata.owner_references:
        if owner.controller and owner.kind not in _NOT_REPLACING:
            return sys.intern(f"{metadata.namespace}/{owner.kind}/{owner.name}")
    return ""


def retries_left(metadata: Metadata, context: ParseContext) -> int | None:
    """Return how many pods the pod's Job can lose to eviction without failing. None for any number."""
    for owner in metadata.owner_references:
        if owner.controller and owner.kind == BATCH_JOB.kind and owner.api_version == BATCH_JOB.api_version:
            job = context.lookup(BATCH_JOB, f"{metadata.namespace}/{owner.name}")
            return _retries_of(job or _UNSEEN_JOB, metadata, context)
    return None


def _retries_of(job: Job, pod: Metadata, context: ParseContext) -> int | None:
    policy, per_index = job.spec.pod_failure_policy, job.spec.backoff_limit_per_index
    actions = _possible_actions(policy) if policy else {"Count"}
    if actions == {"Ignore"}:
        return None
    if not actions <= {"Ignore", "Count"}:
        return 0
    if per_index is not None:
        failures = context.value(pod.annotations, keys.INDEX_FAILURES, lambda text: parse_int(text, 0, 2**31))
        if (failures or 0) >= per_index:
            return 0
    return job.retries


def _possible_actions(policy: FailurePolicy) -> set[str]:
    """Return what the Job may do about an evicted pod. The first rule that matches decides."""
    actions, codes = set[str](), set(_KILLED)
    for rule in policy.rules:
        conditions = rule.on_pod_conditions or ()
        if any(each.type == DISRUPTION and each.status in ("", *TRUE) for each in conditions):
            return actions | {rule.action}
        if stated := rule.on_exit_codes:
            matched = {code for code in codes if (code in stated.values) == (stated.operator == "In")}
            if matched:
                actions.add(rule.action)
                codes -= matched
    return actions | {"Count"}
