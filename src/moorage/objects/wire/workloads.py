"""The owners of pods, cut down to what decides a gang."""

from msgspec import field

from moorage.objects.wire.meta import Condition, Metadata, Object, ResourceList, Wire
from moorage.objects.wire.pod import PodTemplate

MOST_RETRIES = 32  # a Job that has more left counts as having this many


class Workload(Object):
    """An owner of which only the labels and annotations are read."""


class OtherOwner(Object):
    """An owner of a kind that is not in `kinds`."""

    api_version: str = ""
    kind: str = ""


class SchedulingPolicy(Wire):
    min_available: int | None = None
    queue: str = ""
    priority_class: str = ""
    min_resources: ResourceList = {}
    schedule_timeout_seconds: int = 0


class RunPolicy(Wire):
    scheduling_policy: SchedulingPolicy = field(default_factory=SchedulingPolicy)


class Replicas(Wire):
    replicas: int = 1


class ElasticPolicy(Wire):
    min_replicas: int | None = None


class TrainingSpec(Wire):
    run_policy: RunPolicy = field(default_factory=RunPolicy)
    elastic_policy: ElasticPolicy | None = None
    launcher_creation_policy: str = ""
    pytorch_replica_specs: dict[str, Replicas] = {}
    tf_replica_specs: dict[str, Replicas] = {}
    xgb_replica_specs: dict[str, Replicas] = {}
    jax_replica_specs: dict[str, Replicas] = {}
    paddle_replica_specs: dict[str, Replicas] = {}
    mx_replica_specs: dict[str, Replicas] = {}
    mpi_replica_specs: dict[str, Replicas] = {}

    @property
    def replica_specs(self) -> dict[str, Replicas]:
        return (
            self.pytorch_replica_specs
            or self.tf_replica_specs
            or self.xgb_replica_specs
            or self.jax_replica_specs
            or self.paddle_replica_specs
            or self.mx_replica_specs
            or self.mpi_replica_specs
        )


class TrainingJob(Object):
    """Any of Kubeflow's jobs, which differ in the name of one field."""

    spec: TrainingSpec = field(default_factory=TrainingSpec)


class JobSpec(Wire):
    parallelism: int = 1
    completions: int | None = None
    template: PodTemplate = field(default_factory=PodTemplate)


class ExitCodes(Wire):
    operator: str = ""
    values: tuple[int, ...] = ()


class FailureRule(Wire):
    action: str = ""
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: tuple[Condition, ...] | None = None


class FailurePolicy(Wire):
    rules: tuple[FailureRule, ...] = ()


class RetrySpec(Wire):
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: FailurePolicy | None = None


class JobStatus(Wire):
    failed: int = 0


class Job(Object):
    spec: RetrySpec = field(default_factory=RetrySpec)
    status: JobStatus = field(default_factory=JobStatus)

    def __post_init__(self) -> None:
        """Drop a count that changes nothing, since each change has all of the Job's pods read again."""
        if self.retries == MOST_RETRIES:
            self.status.failed = 0

    @property
    def retries(self) -> int:
        """How many more failed pods `backoffLimit` allows."""
        limit = self.spec.backoff_limit
        if limit is None:
            limit = 6 if self.spec.backoff_limit_per_index is None else 2**31 - 1
        return min(max(limit - self.status.failed, 0), MOST_RETRIES)


class JobTemplate(Wire):
    metadata: Metadata = field(default_factory=Metadata)
    spec: JobSpec = field(default_factory=JobSpec)


class Dependency(Wire):
    name: str = ""
    status: str = ""


class ReplicatedJob(Wire):
    name: str = ""
    replicas: int = 1
    template: JobTemplate = field(default_factory=JobTemplate)
    depends_on: tuple[Dependency, ...] = ()


class StartupPolicy(Wire):
    startup_policy_order: str = ""


class JobSetSpec(Wire):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: StartupPolicy = field(default_factory=StartupPolicy)


class JobSet(Object):
    spec: JobSetSpec = field(default_factory=JobSetSpec)


class WorkerGroup(Wire):
    group_name: str = ""
    replicas: int | None = None
    min_replicas: int = 0
    num_of_hosts: int = 1
    suspend: bool = False


class RayClusterSpec(Wire):
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False


class RayCluster(Object):
    spec: RayClusterSpec = field(default_factory=RayClusterSpec)


class SubGroupPolicy(Wire):
    sub_group_size: int = 0
    sub_group_policy_type: str = ""


class LeaderWorkerTemplate(Wire):
    size: int = 1
    worker_template: PodTemplate = field(default_factory=PodTemplate)
    sub_group_policy: SubGroupPolicy = field(default_factory=SubGroupPolicy)


class LeaderWorkerSpec(Wire):
    leader_worker_template: LeaderWorkerTemplate = field(default_factory=LeaderWorkerTemplate)
    replicas: int = 1
    startup_policy: str = ""


class LeaderWorkerSet(Object):
    spec: LeaderWorkerSpec = field(default_factory=LeaderWorkerSpec)
