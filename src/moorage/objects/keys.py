"""The annotations, labels and resource names that Moorage reads or writes on the objects of `kinds`."""

import re

from moorage.objects.ignored import is_ignored_key

# Moorage's own annotations.
EXPECTED_RUNTIME = "moorage.dev/expected-runtime"
EXECUTOR_REQUESTS = "moorage.dev/executor-requests"
START_TIME = "moorage.dev/start-time"
QUEUE_NAMESPACES = "moorage.dev/namespaces"
SHARE_BY = "moorage.dev/share-by"
GPU_MODELS = "moorage.dev/gpu-models"
MAINTENANCE = "moorage.dev/maintenance"
PROMISED_END = "moorage.dev/promised-end"
IN_TURN = "moorage.dev/in-turn"
BIND_MARK = "moorage.dev/binding-gang"
BOUND_AS = "moorage.dev/bound-as"
BOUND_WITH = "moorage.dev/bound-with"
CARDS_HANDED = "moorage.dev/cards-handed"
SHARE_ENFORCED = "moorage.dev/share-enforced"
CARD_MEMORY = "moorage.dev/card-memory"  # on a holder: the MiB of its GPU
REQUESTED_BY = "moorage.dev/requested-by"  # on a stand-in pod or ProvisioningRequest: its scheduler and shard
KEPT_BY = "moorage.dev/kept-by"  # on a node: who has set the autoscalers' annotations, and their old values
WHY = "moorage.dev/why"  # on a waiting pod or PodGroup: the scheduler's answer, for its owner
EXPAND = "moorage.dev/expand"  # "false" on a workload in a snapshot, which already has its pods
NOT_LISTED = "moorage.dev/not-listed"  # on an owner in a snapshot: why only its name is known
UNREADABLE = "moorage.dev/unreadable"  # on an object in a snapshot: why the original was read only in part

# Moorage's own labels.
SHARE_CONFIG = "moorage.dev/gpu-share"  # on a sharer's ConfigMaps, which the chart's policy guards
MOVES_RECORD = "moorage.dev/recent-moves"  # on the ConfigMap that holds the last hour's moves
BILL_RECORD = "moorage.dev/bill"  # on a ConfigMap of the bill: `latest` or `month`
USAGE_RECORD = "moorage.dev/past-usage"  # on a ConfigMap that holds a record of past usage
STATUS_RECORD = "moorage.dev/status"  # on the ConfigMap that has a scheduler's settings and queues
USAGE_RECORD_NAME = "moorage.dev/past-usage-in"  # on the chart's scheduler pods: the name of that ConfigMap

# Kubernetes.
MADE_BY_US = {"app.kubernetes.io/managed-by": "moorage"}  # on holder pods and requests for nodes
NAMESPACE_NAME = "kubernetes.io/metadata.name"
MIRROR_POD = "kubernetes.io/config.mirror"
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
BETA_STORAGE_CLASS = "volume.beta.kubernetes.io/storage-class"
DEFAULT_STORAGE_CLASS = "storageclass.kubernetes.io/is-default-class"
COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
FINGERPRINT = "topology.node.k8s.io/fingerprint"

# Volcano.
VOLCANO_GROUP = "scheduling.k8s.io/group-name"
VOLCANO_OWN_GROUP = "podgroup-"  # begins the name of the group that its controller makes for an ungrouped pod
VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
VOLCANO_QUEUE_LABEL = "volcano.sh/queue-name"
GROUP_MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
QUEUE_GATE = "scheduling.volcano.sh/queue-allocation-gate"  # the name of a scheduling gate
TARGET_RESERVATION = "scheduling.volcano.sh/target-reservation"
TASK_SPEC = "volcano.sh/task-spec"
TASK_PRIORITY = "volcano.sh/task-priority"
PARTITION_ID = "volcano.sh/partition-id"
PREEMPTABLE = "volcano.sh/preemptable"
REVOCABLE_ZONE = "volcano.sh/revocable-zone"
JDB_MIN_AVAILABLE = "volcano.sh/jdb-min-available"
JDB_MAX_UNAVAILABLE = "volcano.sh/jdb-max-unavailable"
COOLDOWN_TIME = "volcano.sh/cooldown-time"
NUMA_POLICY = "volcano.sh/numa-topology-policy"
TOPOLOGY_DECISION = "volcano.sh/topology-decision"
NETWORK_MODE = "volcano.sh/network-topology-mode"
NETWORK_HIGHEST_TIER = "volcano.sh/network-topology-highest-tier"
NODE_GROUP = "volcano.sh/nodegroup-name"
HIERARCHY = "volcano.sh/hierarchy"
HIERARCHY_WEIGHTS = "volcano.sh/hierarchy-weights"
GPU_INDEX = "volcano.sh/gpu-index"
PREDICATE_TIME = "volcano.sh/predicate-time"
GPU_ASSIGNED = "volcano.sh/gpu-assigned"
UNHEALTHY_GPUS = "volcano.sh/gpu-unhealthy-ids"
VOLCANO_GPU_MEMORY = "volcano.sh/gpu-memory"
VOLCANO_GPU_NUMBER = "volcano.sh/gpu-number"
VGPU_PERCENTAGE = "volcano.sh/vgpu-memory-percentage"
VGPU_REGISTER = "volcano.sh/node-vgpu-register"
VGPU_MODE = "volcano.sh/vgpu-mode"
VGPU_UUIDS, VGPU_NOT_UUIDS = "volcano.sh/vgpu-use-gpuuuid", "volcano.sh/vgpu-nouse-gpuuuid"
VGPU_TYPES, VGPU_NOT_TYPES = "nvidia.com/use-gputype", "nvidia.com/nouse-gputype"
VGPU_SELECTORS = (VGPU_UUIDS, VGPU_NOT_UUIDS, VGPU_TYPES, VGPU_NOT_TYPES)
VGPU_NODE = "volcano.sh/vgpu-node"
VGPU_IDS = "volcano.sh/vgpu-ids-new"
VGPU_TO_ALLOCATE = "volcano.sh/devices-to-allocate"
VGPU_TIME = "volcano.sh/vgpu-time"
BIND_TIME = "volcano.sh/bind-time"
BIND_PHASE = "volcano.sh/bind-phase"

# KAI Scheduler.
KAI_GROUP = "pod-group-name"
KAI_QUEUE = "kai.scheduler/queue"
KAI_PROJECT = "project"
NODE_POOL = "kai.scheduler/node-pool"
KAI_SUBGROUP = "kai.scheduler/subgroup-name"
KAI_PRIORITY_CLASS = "priorityClassName"
KAI_PREEMPTIBILITY = "kai.scheduler/preemptibility"
KAI_TASK_PRIORITY = "kai.scheduler/task-priority"
SKIP_POD_GROUPER = "kai.scheduler/skip-podgrouper"
BATCH_MIN_MEMBER = "kai.scheduler/batch-min-member"
PREEMPTION_DELAY = "kai.scheduler/preemption-delay"
STALENESS_GRACE_PERIOD = "kai.scheduler/staleness-grace-period"
STALE_SINCE = "kai.scheduler/stale-podgroup-timestamp"
KAI_TOPOLOGY = "kai.scheduler/topology"
REQUIRED_PLACEMENT = "kai.scheduler/topology-required-placement"
PREFERRED_PLACEMENT = "kai.scheduler/topology-preferred-placement"
SEGMENT_SIZE = "kai.scheduler/segment-size"
SEGMENT_REQUIRED_PLACEMENT = "kai.scheduler/segment-topology-required-placement"
SEGMENT_PREFERRED_PLACEMENT = "kai.scheduler/segment-topology-preferred-placement"
GPU_FRACTION = "gpu-fraction"
GPU_MEMORY = "gpu-memory"
GPU_DEVICES = "gpu-fraction-num-devices"
GPU_CONTAINER = "gpu-fraction-container-name"
MPS = "mps"
CONTAINER_GPU_MEMORY = re.compile(r"nvidia\.com/container\.(.+)\.gpu-memory\.(request|limit)")
SHARED_GPU_CONFIGMAP = "runai/shared-gpu-configmap"
RECEIVED_RESOURCE_TYPE = "received-resource-type"
GPU_GROUP = "runai-gpu-group"
GPU_GROUP_PREFIX = "runai-gpu-group/"
HOLDER_DEVICE = "run.ai/reserve_for_gpu_index"
HOLDER_NAMESPACE = "kai-resource-reservation"
HOLDER_LABEL = "app"
HOLDER_APP = "kai-resource-reservation"

# Autoscalers.
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
STAND_IN_SCHEDULER = "moorage-stand-in"  # no scheduler has this name, so a stand-in pod never runs

# GPU vendors.
NVIDIA_MEMORY = "nvidia.com/gpu.memory"
NVIDIA_REPLICAS = "nvidia.com/gpu.replicas"  # how many times the device plugin offers each card
AMD_MEMORY_PREFIX = "beta.amd.com/gpu.vram"

# Labels that operators put on their pods.
JOB_NAME = "batch.kubernetes.io/job-name"
VOLCANO_JOB_NAME = "volcano.sh/job-name"
TRAINING_JOB_NAME = "training.kubeflow.org/job-name"
REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"
JOB_ROLE = "training.kubeflow.org/job-role"
JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
JOBSET_REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
JOBSET_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
JOBSET_JOB_KEY = "jobset.sigs.k8s.io/job-key"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
SPARK_ROLE = "spark-role"
SPARK_APP_ID = "spark-app-selector"
SPARK_APP_NAME = "sparkoperator.k8s.io/app-name"
PART_OF = "app.kubernetes.io/part-of"  # on Grove's pods: their PodCliqueSet
GROVE_CLIQUE = "grove.io/podclique"
GROVE_SCALING_GROUP = "grove.io/podcliquescalinggroup"
GROVE_SCALING_INDEX = "grove.io/podcliquescalinggroup-replica-index"
RAY_CLUSTER = "ray.io/cluster"
RAY_GROUP = "ray.io/group"
RAY_NODE_TYPE = "ray.io/node-type"
RAY_REPLICA = "ray.io/worker-group-replica-name"
GKE_RAY_REPLICA = "replicaIndex"  # the same from the TPU webhook of GKE, for an older KubeRay
RAY_HEAD_GROUP = "headgroup"  # the head's value of RAY_GROUP
RAY_PRIORITY_CLASS = "ray.io/priority-class-name"
LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
LWS_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
LWS_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
LWS_GROUP_KEY = "leaderworkerset.sigs.k8s.io/group-key"
LWS_SUBGROUP_KEY = "leaderworkerset.sigs.k8s.io/subgroup-key"

# Annotations of JobSet and LeaderWorkerSet.
JOBSET_EXCLUSIVE_TOPOLOGY = "alpha.jobset.sigs.k8s.io/exclusive-topology"
JOBSET_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
LWS_EXCLUSIVE_TOPOLOGY = "leaderworkerset.sigs.k8s.io/exclusive-topology"
LWS_SUBGROUP_EXCLUSIVE_TOPOLOGY = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"
LWS_SIZE = "leaderworkerset.sigs.k8s.io/size"

READ_ANNOTATIONS = frozenset(
    {
        *(EXPECTED_RUNTIME, START_TIME, QUEUE_NAMESPACES, PROMISED_END, BOUND_WITH, CARDS_HANDED),
        *(SHARE_BY, IN_TURN, EXPAND, UNREADABLE, PREDICATE_TIME, GPU_ASSIGNED, RECEIVED_RESOURCE_TYPE),
        *(MIRROR_POD, SELECTED_NODE, BIND_COMPLETED, BETA_STORAGE_CLASS, DEFAULT_STORAGE_CLASS, FINGERPRINT),
        *(VOLCANO_GROUP, VOLCANO_QUEUE, GROUP_MIN_MEMBER, TARGET_RESERVATION, TASK_SPEC, TASK_PRIORITY),
        *(PREEMPTABLE, REVOCABLE_ZONE, JDB_MIN_AVAILABLE, JDB_MAX_UNAVAILABLE, COOLDOWN_TIME),
        *(EXECUTOR_REQUESTS, BIND_MARK, BOUND_AS, WHY, CARD_MEMORY, NOT_LISTED),
        EXTENDED_RESOURCE_CLAIM,
        *(GPU_MODELS, MAINTENANCE, INDEX_FAILURES),
        *(KEPT_BY, SCALE_DOWN_DISABLED, DO_NOT_DISRUPT),
        *(NUMA_POLICY, TOPOLOGY_DECISION, NETWORK_MODE, NETWORK_HIGHEST_TIER, GPU_INDEX, UNHEALTHY_GPUS),
        *(VGPU_REGISTER, VGPU_MODE, VGPU_NODE, VGPU_IDS, VGPU_TO_ALLOCATE, VGPU_TIME, *VGPU_SELECTORS),
        *(HIERARCHY, HIERARCHY_WEIGHTS, STALENESS_GRACE_PERIOD, STALE_SINCE),
        *(KAI_GROUP, SKIP_POD_GROUPER, BATCH_MIN_MEMBER, PREEMPTION_DELAY),
        *(KAI_TOPOLOGY, REQUIRED_PLACEMENT, PREFERRED_PLACEMENT),
        *(JOBSET_EXCLUSIVE_TOPOLOGY, JOBSET_NODE_SELECTOR),
        *(LWS_EXCLUSIVE_TOPOLOGY, LWS_SUBGROUP_EXCLUSIVE_TOPOLOGY, LWS_SIZE),
        *(SEGMENT_SIZE, SEGMENT_REQUIRED_PLACEMENT, SEGMENT_PREFERRED_PLACEMENT),
        *(GPU_FRACTION, GPU_MEMORY, GPU_DEVICES, GPU_CONTAINER, MPS, SHARED_GPU_CONFIGMAP, HOLDER_DEVICE),
    }
)

READ_LABELS = frozenset(
    {
        *(COSCHEDULING_GROUP, VOLCANO_QUEUE_LABEL, TASK_SPEC, PREEMPTABLE, REVOCABLE_ZONE, COOLDOWN_TIME),
        *(KAI_QUEUE, KAI_SUBGROUP, KAI_PRIORITY_CLASS, KAI_PREEMPTIBILITY, KAI_TASK_PRIORITY, GPU_GROUP),
        *(NODE_POOL, NODE_GROUP),
        *(NVIDIA_MEMORY, NVIDIA_REPLICAS, RAY_PRIORITY_CLASS),
    }
)


def is_read_annotation(key: str) -> bool:
    """Whether Moorage reads this annotation on any kind of object, if only to warn of it."""
    return key in READ_ANNOTATIONS or is_ignored_key(key) or CONTAINER_GPU_MEMORY.fullmatch(key) is not None
