"""The pods of a LeaderWorkerSet, a JobSet or Spark: their domains, and who follows a leader.

These controllers create some pods only once a leader is placed or ready. The leader's Task describes those
followers from its owner's templates, so that the engine can keep room for them.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from moorage.model.groups import Group
from moorage.model.reasons import Reason
from moorage.model.requirements import PeerRequirements, PodTerm
from moorage.model.selectors import Labels, Operator, Requirement, Selector, whole_number
from moorage.model.tasks import Followers, Task
from moorage.objects import keys
from moorage.objects.bound_as import as_bound
from moorage.objects.context import ParseContext, ParseIssues
from moorage.objects.core.pods import read_pod
from moorage.objects.kinds import JOB_SET, LEADER_WORKER_SET, SPARK_APPLICATION
from moorage.objects.owners import spark, spark_submit
from moorage.objects.owners.startup import StartupOrder, controller_key, exclusive_label, one_domain
from moorage.objects.owners.table import job_size
from moorage.objects.wire.meta import Metadata
from moorage.objects.wire.pod import Pod, PodTemplate, Toleration
from moorage.objects.wire.spark import Application
from moorage.objects.wire.workloads import JobSet, LeaderWorkerSet

MAX_FOLLOWERS = 20_000  # of one workload
_PLACEHOLDER_ERRORS = (Reason.INVALID_REQUEST, Reason.UNSUPPORTED)


class _Exclusive(NamedTuple):
    """The pods with one value of `pod_label` have a domain of `node_label` to themselves."""

    node_label: str
    pod_label: str
    default: str  # the value that the controller gives


class _Expected(NamedTuple):
    template: PodTemplate
    labels: Labels  # that the controller adds to the first of them
    pods: int


class _JobSetPod:
    """What a JobSet says about one of its pods."""

    def __init__(self, job_set: JobSet, metadata: Metadata) -> None:
        self._owner, self._labels = job_set, metadata.labels
        self._name = metadata.labels.get(keys.JOBSET_REPLICATED_JOB, "")
        self._job = next((job for job in job_set.spec.replicated_jobs if job.name == self._name), None)
        self._index = metadata.labels.get(keys.JOBSET_JOB_INDEX, "0")
        self.follows = f"{job_set.metadata.key}-{self._name}-{self._index}"
        label = exclusive_label(job_set, self._job) if self._job else ""
        self.exclusive = (
            [_Exclusive(label, keys.JOBSET_JOB_KEY, controller_key(self.follows))] if label else []
        )

    def expected(self) -> Iterator[_Expected]:
        if self._job is None or self._labels.get(keys.COMPLETION_INDEX, "0") != "0":
            return
        stated = (self._owner.metadata.annotations, self._job.template.metadata.annotations)
        if self.exclusive and not any(keys.JOBSET_NODE_SELECTOR in each for each in stated):
            size, labels = job_size(self._job.template, ParseIssues()), {keys.COMPLETION_INDEX: "1"}
            yield _Expected(self._job.template.spec.template, {**self._labels, **labels}, size)
        if self._index == "0":
            order = StartupOrder(self._owner)
            for job in map(order.jobs.__getitem__, order.following([self._name])):
                size = job_size(job.template, ParseIssues())
                labels = {keys.JOBSET_NAME: self._owner.metadata.name, keys.JOBSET_REPLICATED_JOB: job.name}
                for index in range(job.replicas if size else 0):
                    own = {**labels, keys.JOBSET_JOB_INDEX: str(index)}
                    yield _Expected(job.template.spec.template, own, size)

    def workload_size(self) -> int:
        jobs = self._owner.spec.replicated_jobs
        return sum(max(job.replicas, 0) * job_size(job.template, ParseIssues()) for job in jobs)


class _LeaderWorkerPod:
    """What a LeaderWorkerSet says about one of its pods."""

    def __init__(self, owner: LeaderWorkerSet, metadata: Metadata) -> None:
        self._owner, self._labels = owner, metadata.labels
        self._template = template = owner.spec.leader_worker_template
        annotations = owner.metadata.annotations
        # During a rolling update, an old replica keeps its size.
        self._size = whole_number(metadata.annotations.get(keys.LWS_SIZE)) or template.size
        stated = template.worker_template.metadata.annotations | annotations
        self._segment = whole_number(stated.get(keys.SEGMENT_SIZE)) or 0
        self._index = whole_number(metadata.labels.get(keys.LWS_WORKER_INDEX))
        leader = f"{owner.metadata.key}-{metadata.labels.get(keys.LWS_GROUP_INDEX, '0')}"
        self.follows = f"{leader}-workers{self._part(self._index)}" if self._index else ""
        self.exclusive = []
        if label := annotations.get(keys.LWS_EXCLUSIVE_TOPOLOGY):
            self.exclusive.append(_Exclusive(label, keys.LWS_GROUP_KEY, controller_key(leader)))
        sub_group = self._sub_group(self._index or 0)
        if sub_group is not None and (label := annotations.get(keys.LWS_SUBGROUP_EXCLUSIVE_TOPOLOGY)):
            name = f"{leader.partition('/')[2]}/{sub_group}"
            self.exclusive.append(_Exclusive(label, keys.LWS_SUBGROUP_KEY, controller_key(name)))

    def expected(self) -> Iterator[_Expected]:
        spec, annotations = self._owner.spec, self._owner.metadata.annotations
        is_delayed = spec.startup_policy == "LeaderReady" or annotations.get(keys.LWS_EXCLUSIVE_TOPOLOGY)
        if self._index == 0 and is_delayed:
            shared = (keys.LWS_NAME, keys.LWS_GROUP_INDEX, keys.LWS_GROUP_KEY)
            labels = {key: self._labels[key] for key in shared if key in self._labels}
            for _, run in groupby(range(1, self._size), self._part):
                indices = list(run)
                own = {**labels, keys.LWS_WORKER_INDEX: str(indices[0])}
                yield _Expected(self._template.worker_template, own, len(indices))

    def workload_size(self) -> int:
        return max(self._owner.spec.replicas, 1) * self._size

    def _part(self, index: int) -> str:
        """Return a suffix that is the same for workers of one segment and one sub-group."""
        segment = (index - 1) // self._segment if self._segment > 0 else None
        return "".join(f"-{each}" for each in (segment, self._sub_group(index)) if each is not None)

    def _sub_group(self, index: int) -> int | None:
        policy = self._template.sub_group_policy
        size = policy.sub_group_size
        if size < 1 or (index == 0 and policy.sub_group_policy_type == "LeaderExcluded"):
            return None
        leader_is_extra = (self._size - 1) % size == 0 and self._size % size != 0
        return max(index - leader_is_extra, 0) // size


class _SparkPod:
    """What a SparkApplication says about one of its pods."""

    exclusive: tuple[_Exclusive, ...] = ()

    def __init__(self, owner: Application, metadata: Metadata) -> None:
        self._owner, self._role = owner, metadata.labels.get(keys.SPARK_ROLE)
        self.follows = f"{owner.metadata.key}-executors" if self._role == spark.EXECUTOR else ""

    def expected(self) -> Iterator[_Expected]:
        if self._role != spark.DRIVER or not (count := self.workload_size()):
            return
        if template := ParseIssues().optional("", spark.pod_template, self._owner, spark.EXECUTOR):
            tolerations = (*template.spec.tolerations, *self._unstated_tolerations())
            template = replace(template, spec=replace(template.spec, tolerations=tolerations))
            yield _Expected(template, {}, count)

    def _unstated_tolerations(self) -> Iterator[Toleration]:
        """Yield what the executors may tolerate besides, so that the driver never waits for want of it."""
        spec = self._owner.spec
        if spec.spark_conf.template_file:
            yield Toleration(operator="Exists")
        elif spec.executor.gpu and spec.executor.gpu.name:  # from the admission plugin for extended resources
            yield Toleration(spec.executor.gpu.name, "Exists", effect="NoSchedule")

    def workload_size(self) -> int:
        """A malformed size is reported on the owner."""
        return ParseIssues().optional("", spark.needed_executors, self._owner.spec) or 0


_Member = _JobSetPod | _LeaderWorkerPod | _SparkPod


def read_workload_pod(pod: Pod, context: ParseContext) -> tuple[Group | Task, ...]:
    """Like `read_pod`, with what a LeaderWorkerSet, a JobSet or Spark adds to its pods."""
    outputs, labels = read_pod(pod, context), pod.metadata.labels
    if keys.LWS_NAME not in labels and keys.JOBSET_NAME not in labels and keys.SPARK_ROLE not in labels:
        return outputs
    member = _member(pod.metadata, context)
    if member is None:
        return _with_spark_submit(outputs, pod, context)
    groups, task = _as_member(outputs, member)
    if not (task.ours and task.group) or task.finished or task.deleted is not None:
        return (*groups, task)
    if member.workload_size() > MAX_FOLLOWERS:
        if not task.node and next(member.expected(), None):
            message = f"a workload whose pods follow a leader may have at most {MAX_FOLLOWERS} pods"
            context.reject(message, Reason.UNSUPPORTED)
            task = replace(task, obstacle=context.obstacle)
        return (*groups, task)
    followers = []
    for expected in member.expected():
        implied, placeholder = _placeholder(expected, pod, task, context)
        followers.append(Followers(placeholder, expected.pods))
        # The followers' template may state more about the gang, such as its segments.
        groups += [each for each in implied if groups and each.key == task.group and each not in groups]
    return (*groups, replace(task, followers=tuple(followers)))


def _with_spark_submit(
    outputs: tuple[Group | Task, ...], pod: Pod, context: ParseContext
) -> tuple[Group | Task, ...]:
    """Have one executor follow a Spark driver that has no SparkApplication."""
    *groups, task = outputs
    assert isinstance(task, Task)
    role, app_id = task.labels.get(keys.SPARK_ROLE), task.labels.get(keys.SPARK_APP_ID)
    if not (application := f"{task.namespace}/{app_id}" if app_id else task.group):
        return outputs
    follows = f"{application}-executors"
    if role == spark.EXECUTOR:
        return (*groups, replace(task, follows=follows))
    if role != spark.DRIVER or not (task.ours and task.group) or task.finished or task.deleted is not None:
        return outputs
    stated = context.value(pod.metadata.annotations, keys.EXECUTOR_REQUESTS, spark_submit.parse_requests)
    if not (requests := spark_submit.assumed_requests(pod) if stated is None else stated):
        return outputs
    executor = Pod(Metadata(task.name, task.namespace), spark_submit.executor_spec(pod.spec, requests))
    read = read_pod(executor, context.child())[-1]
    assert isinstance(read, Task)
    template = Task(
        follows,
        "",
        task.namespace,
        read.requirements,
        task.created,
        priority=task.priority,
        queue=task.queue,
        default_queue=task.default_queue,
        node_pool=task.node_pool,
        group=task.group,
        follows=follows,
        is_placeholder=True,
        lifecycle=task.lifecycle,
        scheduled=task.scheduled if task.started is None else task.started,
        bound_as=task.bound_as,
    )
    followers = Followers(template, 1, spark_submit.STATED if stated else spark_submit.ASSUMED)
    return (*groups, replace(task, followers=(followers,)))


def _member(metadata: Metadata, context: ParseContext) -> _Member | None:
    if name := metadata.labels.get(keys.LWS_NAME):
        owner = context.lookup(LEADER_WORKER_SET, f"{metadata.namespace}/{name}")
        return _LeaderWorkerPod(owner, metadata) if owner else None
    if name := metadata.labels.get(keys.SPARK_APP_NAME):
        owner = context.lookup(SPARK_APPLICATION, f"{metadata.namespace}/{name}")
        return _SparkPod(owner, metadata) if owner else None
    owner = context.lookup(JOB_SET, f"{metadata.namespace}/{metadata.labels.get(keys.JOBSET_NAME)}")
    return _JobSetPod(owner, metadata) if owner else None


def _as_member(outputs: tuple[Group | Task, ...], member: _Member) -> tuple[list[Group], Task]:
    groups, task = [each for each in outputs if isinstance(each, Group)], outputs[-1]
    assert isinstance(task, Task)
    for exclusive in member.exclusive:
        if isinstance(member, _JobSetPod):
            confined = bool(groups and groups[0].sub_gangs and task.sub_gang)
        else:
            confined = bool(groups) and groups[0].network == one_domain(exclusive.node_label)
        task = _with_exclusive(task, exclusive, confined=confined)
    return groups, replace(task, follows=member.follows)


def _with_exclusive(task: Task, exclusive: _Exclusive, *, confined: bool) -> Task:
    """Keep other sets of pods out of the pod's domain, and its own set in, unless its gang's limit does."""
    node_label, key, default = exclusive
    value = task.labels.get(key, default)
    own = Selector((Requirement(key, Operator.IN, (value,)),))
    others = Selector((Requirement(key, Operator.EXISTS), Requirement(key, Operator.NOT_IN, (value,))))
    peers = task.requirements.peers or PeerRequirements()
    apart = PodTerm(node_label, others, namespace_selector=Selector())
    together = () if confined else (PodTerm(node_label, own, namespace_selector=Selector()),)
    # The controller's webhook writes such terms into the pods that it makes.
    written = [term for term in (*peers.affinity, *peers.anti_affinity) if term.selector in (own, others)]
    peers = replace(
        peers,
        exclusive=tuple(dict.fromkeys((*peers.exclusive, *written, apart, *together))),
        affinity=tuple(dict.fromkeys((*peers.affinity, *together))),
        anti_affinity=tuple(dict.fromkeys((*peers.anti_affinity, apart))),
    )
    requirements = replace(task.requirements, peers=peers)
    return replace(task, labels={**task.labels, key: value}, requirements=requirements)


def _placeholder(
    expected: _Expected, pod: Pod, leader: Task, context: ParseContext
) -> tuple[list[Group], Task]:
    """Read the followers' template as a pod with the leader's owners, and put it in the leader's gang."""
    own, template = pod.metadata, expected.template
    size = {keys.LWS_SIZE: own.annotations[keys.LWS_SIZE]} if keys.LWS_SIZE in own.annotations else {}
    metadata = Metadata(
        own.name,
        own.namespace,
        labels={**template.metadata.labels, **expected.labels},
        annotations=template.metadata.annotations | size,
        owner_references=own.owner_references,
    )
    spec = replace(template.spec, scheduler_name=pod.spec.scheduler_name, node_name="", scheduling_gates=())
    member = _member(metadata, context.child())
    assert member is not None
    groups, task = _as_member(read_pod(Pod(metadata, spec), context.child()), member)
    if any(each.key != leader.group for each in groups):  # the leader names a PodGroup, which has no limit
        for exclusive in member.exclusive:
            task = _with_exclusive(task, exclusive, confined=False)
    if leader.bound_as:  # or an edit to the owner would shield the running leader's gang
        task = as_bound(task, leader.bound_as, context)
    error = task.obstacle
    return groups, replace(
        task,
        key=task.follows,
        created=leader.created,
        priority=leader.priority,
        queue=leader.queue,
        group=leader.group,
        mounts=tuple(mount for mount in task.mounts if not mount.ephemeral),
        obstacle=error if error and error.reason in _PLACEHOLDER_ERRORS else None,
        scheduled=leader.scheduled if leader.started is None else leader.started,
        is_placeholder=True,
    )
