"""Pods."""

from msgspec.structs import replace

from moorage.model.gpus import VGPU_NUMBER, SharingProtocol
from moorage.model.groups import Group
from moorage.model.queues import KAI_DEFAULT_QUEUE
from moorage.model.reasons import PendingStatus, Reason
from moorage.model.requirements import PodRequirements
from moorage.model.storage import Mount
from moorage.model.tasks import DEFAULT_GRACE_PERIOD, Lifecycle, Phase, Task
from moorage.objects import keys
from moorage.objects.bound_as import as_bound, parse_bound_as
from moorage.objects.context import ParseContext
from moorage.objects.core.claims import with_claims
from moorage.objects.core.priorities import is_critical, labelled_priority, pod_priority
from moorage.objects.core.requirements import pod_requirements
from moorage.objects.ignored import has_ignored_key, ignored_in
from moorage.objects.kai.shares import WHOLE_CARD, held_card, labelled_cards, share_annotations
from moorage.objects.kinds import KAI_QUEUE, RAY_CLUSTER, RUNTIME_CLASS
from moorage.objects.lifecycle import inherit, read_lifecycle
from moorage.objects.native.members import with_native_group
from moorage.objects.owners.inheritance import NO_INHERITANCE, Inheritance, inheritance
from moorage.objects.owners.queue import owners_queue
from moorage.objects.owners.replacing import replacing_controller, retries_left
from moorage.objects.scalars import parse_bool, parse_int, parse_time, quoted
from moorage.objects.topology.numa import parse_decision
from moorage.objects.volcano.shares import parse_card_indices
from moorage.objects.volcano.vgpu import as_recorded, parse_record
from moorage.objects.wire.meta import TRUE, Metadata, Named
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.eviction_reasons import DISRUPTION, eviction_reason

_PHASES = {"": Phase.PENDING, "Unknown": Phase.RUNNING} | {phase.value: phase for phase in Phase}
_PERMANENT_OWNERS = {"DaemonSet", "Deployment", "LeaderWorkerSet", "Node", "ReplicaSet", "StatefulSet"}
_LEADER_LABELS = {
    (keys.SPARK_ROLE, "driver"),
    (keys.RAY_NODE_TYPE, "head"),
    (keys.LWS_WORKER_INDEX, "0"),
    *((key, role) for key in (keys.REPLICA_TYPE, keys.JOB_ROLE) for role in ("master", "launcher", "chief")),
}
_ABOVE_ANY_PRIORITY = 2**33
# How the kubelet's reasons for refusing a pod begin. Those that blame the pod's own spec are left out.
_NODE_AT_FAULT = (
    "UnexpectedAdmissionError", "OutOf", "TopologyAffinityError", "SMTAlignmentError", "NodeAffinity",
    "NodeShutdown", "InvalidNodeInfo", "VolumeAttachmentLimitExceeded",
)  # fmt: skip
_KAI_SCHEDULER = "kai-scheduler"
_QUEUE_GATE_ALONE = (Named(keys.QUEUE_GATE),)


def read_pod(pod: Pod, context: ParseContext) -> tuple[Task] | tuple[Group, Task]:
    """Return the pod's Task, preceded by the Group that its owner implies, if any."""
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    labels, annotations, namespace = metadata.labels, metadata.annotations, metadata.namespace
    ours = context.is_ours(spec.scheduler_name)
    requirements = _requirements(pod, context)
    claims: tuple[str, ...] = ()
    if spec.resource_claims:
        requirements, claims = with_claims(pod, requirements, context)
    group = group_name(metadata)
    if spec.scheduling_group or spec.workload_ref:
        group, inherited = with_native_group(pod, group, context)
    else:
        inherited = inheritance(pod, context) if ours and not group else NO_INHERITANCE
    priority, preempts = pod_priority(spec, context)
    if class_name := inherited.priority_class or labels.get(keys.KAI_PRIORITY_CLASS):
        priority, preempts = _with_label(class_name, priority, preempts, context)
    mounts = _mounts(pod, context) if spec.volumes else ()
    if not spec.node_name:
        _check_pending(pod, context)
    started = context.time("startTime", status.start_time)
    node_pool = inherited.node_pool or labels.get(keys.NODE_POOL) or None
    queue = inherited.queue or _queue(metadata, inherited.project, node_pool, context)
    has_unread_owner = False
    if ours and not queue and metadata.owner_references and not inherited.has_top_owner:
        queue, has_unread_owner = owners_queue(pod, group, context)
    # A running pod that Moorage could not place again must not be moved.
    is_replaced = ours and metadata.owner_references and not (spec.node_name and context.obstacle)
    task = Task(
        metadata.key,
        metadata.uid,
        namespace,
        requirements,
        context.created(pod) or started or 0.0,
        labels,
        ours=ours,
        foreign=not ours,
        priority=priority,
        queue=queue,
        default_queue=_default_queue(pod, context) if ours and not queue else None,
        node_pool=node_pool,
        group=f"{namespace}/{group}" if group else inherited.group.key if inherited.group else None,
        role=annotations.get(keys.TASK_SPEC) or labels.get(keys.TASK_SPEC, ""),
        sub_gang=inherited.sub_gang or labels.get(keys.KAI_SUBGROUP, ""),
        rank=_rank(metadata, priority + inherited.is_leader, context),
        controller=replacing_controller(metadata) if is_replaced else "",
        retries=retries_left(metadata, context) if is_replaced else None,
        lifecycle=_lifecycle(pod, preempts, inherited, context),
        grace_period=_grace_period(spec.termination_grace_period_seconds),
        mounts=mounts,
        claims=claims,
        obstacle=None if spec.node_name else context.obstacle,
        queue_gated=spec.scheduling_gates == _QUEUE_GATE_ALONE,
        has_unread_owner=has_unread_owner,
        nominated_node=status.nominated_node_name or None,
        phase=_PHASES.get(status.phase, Phase.PENDING),
        started=started,
        deleted=context.time("deletionTimestamp", metadata.deletion_timestamp),
    )
    if task.group:
        task = _in_gang(task, metadata, inherited, context)
    if spec.node_name:
        task = _bound(task, pod, context)
    if ours and has_ignored_key(pod) and not task.finished:
        context.warnings += ignored_in(pod)
    if not ours and not spec.node_name:
        context.warnings.clear()  # it uses no resources yet; its own scheduler reports its errors
    return (inherited.group, task) if inherited.group else (task,)


def group_name(metadata: Metadata) -> str | None:
    """The PodGroup that a pod names in an annotation or a label."""
    annotated = metadata.annotations.get(keys.VOLCANO_GROUP) or metadata.annotations.get(keys.KAI_GROUP)
    return annotated or metadata.labels.get(keys.COSCHEDULING_GROUP)


def _in_gang(task: Task, metadata: Metadata, inherited: Inheritance, context: ParseContext) -> Task:
    """Add whether the pod leads its gang, or is owned by a pod that may, and its Ray replica."""
    labels = metadata.labels
    if keys.RAY_GROUP in labels and (
        name := labels.get(keys.RAY_REPLICA) or labels.get(keys.GKE_RAY_REPLICA)
    ):
        task = replace(task, replica=f"{labels[keys.RAY_GROUP]}/{name}", hosts=_ray_hosts(metadata, context))
    leads = inherited.is_leader or not _LEADER_LABELS.isdisjoint(labels.items())
    owner = next((each.name for each in metadata.owner_references if each.kind == "Pod"), "")
    return replace(task, leads=leads, owner_pod=owner) if leads or owner else task


def _ray_hosts(metadata: Metadata, context: ParseContext) -> int:
    """Return the size of the pod's Ray replica, whose pods the operator creates one at a time; or 0."""
    owner = next((each for each in metadata.owner_references if each.kind == RAY_CLUSTER.kind), None)
    cluster = owner and context.lookup(RAY_CLUSTER, f"{metadata.namespace}/{owner.name}")
    groups, name = cluster.spec.worker_group_specs if cluster else (), metadata.labels[keys.RAY_GROUP]
    return next((group.num_of_hosts for group in groups if group.group_name == name), 0)


def _requirements(pod: Pod, context: ParseContext) -> PodRequirements:
    admitted = bool(pod.metadata.resource_version)
    runtime, name = None, pod.spec.runtime_class_name
    if name and not admitted:
        runtime = context.lookup(RUNTIME_CLASS, name)
        if runtime is None and not pod.spec.overhead:
            context.warn(f"there is no RuntimeClass {quoted(name)}, so no overhead is counted")
    return pod_requirements(pod, admitted, runtime, context)


def _with_label(class_name: str, priority: int, preempts: bool, context: ParseContext) -> tuple[int, bool]:
    labelled = labelled_priority(class_name, context)
    return (labelled[0], preempts and labelled[1]) if labelled else (priority, preempts)


def _queue(
    metadata: Metadata, project: str | None, node_pool: str | None, context: ParseContext
) -> str | None:
    if named := metadata.annotations.get(keys.VOLCANO_QUEUE) or metadata.labels.get(keys.KAI_QUEUE):
        return named
    # `project` is a common label, so it names a queue only where KAI has such a queue.
    project = project or metadata.labels.get(keys.KAI_PROJECT)
    if not project:
        return None
    names = (f"{project}-{node_pool}", project) if node_pool else (project,)
    return next((name for name in names if context.lookup(KAI_QUEUE, name)), None)


def _default_queue(pod: Pod, context: ParseContext) -> str | None:
    """The queue that the pod's Namespace names, or else KAI's default if the pod was written for KAI."""
    if named := context.namespace_queue(pod.metadata.namespace):
        return named
    for_kai = pod.spec.scheduler_name == _KAI_SCHEDULER or keys.KAI_GROUP in pod.metadata.annotations
    return KAI_DEFAULT_QUEUE if for_kai and context.lookup(KAI_QUEUE, KAI_DEFAULT_QUEUE) else None


def _rank(metadata: Metadata, default: int, context: ParseContext) -> int:
    if keys.TASK_PRIORITY in metadata.annotations or keys.KAI_TASK_PRIORITY in metadata.labels:
        if (rank := context.value(metadata.annotations, keys.TASK_PRIORITY, _parse_rank)) is not None:
            return rank
        if (rank := context.value(metadata.labels, keys.KAI_TASK_PRIORITY, _parse_rank)) is not None:
            return _ABOVE_ANY_PRIORITY + rank
    return default


def _parse_rank(text: str) -> int:
    return parse_int(text, -(2**31), 2**31 - 1)


def _lifecycle(pod: Pod, preempts: bool, inherited: Inheritance, context: ParseContext) -> Lifecycle:
    metadata, deadline = pod.metadata, pod.spec.active_deadline_seconds
    lifecycle = inherit(read_lifecycle(metadata, context), inherited.lifecycle)
    permanent = static = keys.MIRROR_POD in metadata.annotations  # evicting does not stop a static pod
    critical = static or metadata.namespace == "kube-system" or is_critical(pod.spec)
    for owner in metadata.owner_references:
        permanent |= owner.kind in _PERMANENT_OWNERS
    if deadline is not None and 0 < deadline < 2**63:
        lifecycle = replace(lifecycle, run_time=float(deadline))
    elif deadline is not None:
        context.warn("activeDeadlineSeconds must be a positive 64-bit integer; it is ignored")
    if critical or permanent or not preempts:
        per_node = static or any(owner.kind == "DaemonSet" for owner in metadata.owner_references)
        return replace(
            lifecycle, preempts=preempts, critical=critical, permanent=permanent, per_node=per_node
        )
    return lifecycle


def _grace_period(stated: int | None) -> int:
    return DEFAULT_GRACE_PERIOD if stated is None else min(max(stated, 0), 2**63 - 1)


def _mounts(pod: Pod, context: ParseContext) -> tuple[Mount, ...]:
    mounts = []
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim:
            mounts.append(Mount(f"{pod.metadata.namespace}/{volume.persistent_volume_claim.claim_name}"))
        elif volume.ephemeral:
            mounts.append(Mount(f"{pod.metadata.key}-{volume.name}", ephemeral=True))
        elif not pod.spec.node_name and volume.is_inline_disk:
            name = quoted(volume.name)
            message = f"volume {name}: an inline disk is not supported; use a PersistentVolumeClaim"
            context.reject(message, Reason.UNSUPPORTED)
    return tuple(dict.fromkeys(mounts)) if mounts else ()


def _check_pending(pod: Pod, context: ParseContext) -> None:
    if (gates := pod.spec.scheduling_gates) and gates != _QUEUE_GATE_ALONE:
        names = ", ".join(gate.name for gate in gates)
        context.block(PendingStatus(Reason.GATED, f"waits for its scheduling gates to be lifted: {names}"))


def _finished_at(pod: Pod, context: ParseContext) -> float | None:
    """Return when the last container ended, or None if one has no end, as on a node that was lost."""
    ends = [each.state.terminated for each in pod.status.container_statuses if each.state]
    times = [context.time("finishedAt", end.finished_at) if end else None for end in ends]
    return max(filter(None, times)) if times and all(times) else None


def _bound(task: Task, pod: Pod, context: ParseContext) -> Task:
    """Add the node, cards and zones. Annotations written at bind time are trusted only on a bound pod."""
    metadata, annotations, requirements = pod.metadata, pod.metadata.annotations, task.requirements
    if task.ours and (bound_as := context.value(annotations, keys.BOUND_AS, parse_bound_as)):
        task = as_bound(task, bound_as, context)
        if (task.leads, task.owner_pod) != (bound_as.leads, bound_as.owner_pod):
            task = replace(task, leads=bound_as.leads, owner_pod=bound_as.owner_pod)
    ready, scheduled, is_disrupted = None, None, False
    for condition in pod.status.conditions:
        if condition.type == "Ready":
            ready = condition.status in TRUE
        elif condition.type == "PodScheduled" and condition.status in TRUE:
            scheduled = context.time("PodScheduled", condition.last_transition_time)
        elif condition.type == DISRUPTION:
            is_disrupted = True
    ended = _finished_at(pod, context) if task.finished else None
    refused = task.phase is Phase.FAILED and pod.status.reason.startswith(_NODE_AT_FAULT)
    extended = pod.status.extended_resource_claim_status
    cards: tuple[str, ...] = ()
    if requirements.share and requirements.share.protocol is SharingProtocol.VOLCANO:
        cards = context.value(annotations, keys.GPU_INDEX, parse_card_indices) or ()
    elif VGPU_NUMBER in requirements.request and VGPU_NUMBER not in context.ignored:
        if record := context.value(annotations, keys.VGPU_IDS, parse_record):
            requirements, cards = as_recorded(requirements, record)
    elif requirements.share:
        cards = labelled_cards(metadata.labels)
    elif context.obstacle and share_annotations(annotations) and (cards := labelled_cards(metadata.labels)):
        context.warn("its GPU share cannot be read, so it is charged the whole of each card that it uses")
        requirements = replace(requirements, share=replace(WHOLE_CARD, devices=len(cards)))
    return replace(
        task,
        requirements=requirements,
        node=pod.spec.node_name,
        kubelet_refusal=pod.status.reason if refused else None,
        ready=ready,
        scheduled=scheduled,
        bind_mark=annotations.get(keys.BIND_MARK) == "true",
        ended=ended,
        eviction=eviction_reason(pod, ended, context) if is_disrupted else None,
        cards=cards,
        zones=context.value(annotations, keys.TOPOLOGY_DECISION, parse_decision),
        extended_claim=f"{task.namespace}/{extended.resource_claim_name}" if extended else None,
        promised_end=context.value(annotations, keys.PROMISED_END, parse_time),
        in_turn=context.value(annotations, keys.IN_TURN, parse_bool) or False,
        from_manifest=not metadata.resource_version,
        holds_card=held_card(metadata),
    )
