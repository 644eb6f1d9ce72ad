"""Every kind of object that Moorage reads."""

from dataclasses import dataclass

import msgspec

from moorage.objects.wire import (
    cluster,
    dra,
    grove,
    kai,
    native,
    plugins,
    pod,
    spark,
    storage,
    tolerant,
    volcano,
    waiting,
    workloads,
)
from moorage.objects.wire.meta import Object, Unreadable


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    """An API kind. `optional`: a CRD that a cluster may lack. `owner`: read only for the pods it owns."""

    api_version: str
    kind: str
    plural: str
    wire: type[Object]
    namespaced: bool = True
    optional: bool = False
    owner: bool = False
    older_versions: tuple[str, ...] = ()  # in which earlier Kubernetes releases serve it

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def is_operator_owner(self) -> bool:
        """Whether this is an operator's workload CRD. Only its own pods wait for such a kind, since it can
        be unreadable for a long time, as when its conversion webhook is down."""
        return self.owner and self.optional

    def convert(self, document: object) -> Object | Unreadable:
        """Convert a parsed manifest to the wire type. Wrongly typed fields give an `Unreadable`."""
        return tolerant.convert(document, self.wire)

    def decode(self, data: bytes | msgspec.Raw) -> Object | Unreadable:
        """Decode well-formed JSON to the wire type. Wrongly typed fields give an `Unreadable`."""
        try:
            return msgspec.json.decode(data, type=self.wire)
        except msgspec.ValidationError:
            return self.convert(_ANY_JSON.decode(data))


_ANY_JSON = msgspec.json.Decoder(float_hook=float)


def _cluster(api_version: str, kind: str, plural: str, wire: type[Object], optional: bool = False) -> Kind:
    return Kind(api_version, kind, plural, wire, namespaced=False, optional=optional)


def _owner(api_version: str, kind: str, wire: type[Object] = workloads.Workload) -> Kind:
    built_in = api_version in ("apps/v1", "batch/v1")
    return Kind(api_version, kind, f"{kind.lower()}s", wire, optional=not built_in, owner=True)


_VOLCANO = "scheduling.volcano.sh/v1beta1"
_VOLCANO_TOPOLOGY = "topology.volcano.sh/v1alpha1"
_NODE_INFO = "nodeinfo.volcano.sh/v1alpha1"
_COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"
_STORAGE = "storage.k8s.io/v1"
_DRA = "resource.k8s.io/v1"

POD = Kind("v1", "Pod", "pods", pod.Pod)
NODE = _cluster("v1", "Node", "nodes", cluster.Node)
NAMESPACE = _cluster("v1", "Namespace", "namespaces", cluster.Namespace)
PRIORITY_CLASS = _cluster("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", cluster.PriorityClass)
RUNTIME_CLASS = _cluster("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", cluster.RuntimeClass)
CLUSTER_POLICY = _cluster(
    "nvidia.com/v1", "ClusterPolicy", "clusterpolicies", cluster.ClusterPolicy, optional=True
)
PDB = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", cluster.DisruptionBudget)
RESOURCE_QUOTA = Kind("v1", "ResourceQuota", "resourcequotas", cluster.ResourceQuota)

VOLUME = _cluster("v1", "PersistentVolume", "persistentvolumes", storage.PersistentVolume)
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", storage.PersistentVolumeClaim)
STORAGE_CLASS = _cluster(_STORAGE, "StorageClass", "storageclasses", storage.StorageClass)
CSI_NODE = _cluster(_STORAGE, "CSINode", "csinodes", storage.CsiNode)
CSI_DRIVER = _cluster(_STORAGE, "CSIDriver", "csidrivers", storage.CsiDriver)
ATTACHMENT = _cluster(_STORAGE, "VolumeAttachment", "volumeattachments", storage.VolumeAttachment)
STORAGE_CAPACITY = Kind(_STORAGE, "CSIStorageCapacity", "csistoragecapacities", storage.StorageCapacity)

DEVICE_CLASS = _cluster(_DRA, "DeviceClass", "deviceclasses", dra.DeviceClass, optional=True)
RESOURCE_SLICE = _cluster(_DRA, "ResourceSlice", "resourceslices", dra.ResourceSlice, optional=True)
DEVICE_TAINT_RULE = Kind(
    _DRA,
    "DeviceTaintRule",
    "devicetaintrules",
    dra.DeviceTaintRule,
    namespaced=False,
    optional=True,
    older_versions=("v1beta2", "v1alpha3"),
)
RESOURCE_CLAIM = Kind(_DRA, "ResourceClaim", "resourceclaims", dra.ResourceClaim, optional=True)
CLAIM_TEMPLATE = Kind(
    _DRA, "ResourceClaimTemplate", "resourceclaimtemplates", dra.ResourceClaimTemplate, optional=True
)

VOLCANO_GROUP = Kind(_VOLCANO, "PodGroup", "podgroups", volcano.PodGroup, optional=True)
KAI_GROUP = Kind("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups", kai.PodGroup, optional=True)
COSCHEDULING_GROUP = Kind(_COSCHEDULING, "PodGroup", "podgroups", plugins.PodGroup, optional=True)
NATIVE_GROUP = Kind(
    "scheduling.k8s.io/v1beta1",
    "PodGroup",
    "podgroups",
    native.PodGroup,
    optional=True,
    older_versions=("v1alpha3", "v1alpha2"),
)
POD_GROUPS = (VOLCANO_GROUP, KAI_GROUP, COSCHEDULING_GROUP, NATIVE_GROUP)
WORKLOAD = Kind("scheduling.k8s.io/v1alpha1", "Workload", "workloads", native.Workload, optional=True)
VOLCANO_QUEUE = _cluster(_VOLCANO, "Queue", "queues", volcano.Queue, optional=True)
KAI_QUEUE = _cluster("scheduling.run.ai/v2", "Queue", "queues", kai.Queue, optional=True)
RESERVATION = Kind(_VOLCANO, "Reservation", "reservations", volcano.Reservation, optional=True)

RESOURCE_TOPOLOGY = _cluster(
    "topology.node.k8s.io/v1alpha2",
    "NodeResourceTopology",
    "noderesourcetopologies",
    plugins.NodeResourceTopology,
    optional=True,
)
NUMATOPOLOGY = _cluster(_NODE_INFO, "Numatopology", "numatopologies", volcano.Numatopology, optional=True)
HYPERNODE = _cluster(_VOLCANO_TOPOLOGY, "HyperNode", "hypernodes", volcano.HyperNode, optional=True)
KAI_TOPOLOGY = _cluster("kai.scheduler/v1alpha1", "Topology", "topologies", kai.Topology, optional=True)

JOB_SET = _owner("jobset.x-k8s.io/v1alpha2", "JobSet", workloads.JobSet)
LEADER_WORKER_SET = _owner("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", workloads.LeaderWorkerSet)
KUBEFLOW_JOBS = ("PyTorchJob", "TFJob", "XGBoostJob", "JAXJob", "PaddleJob", "MXJob", "MPIJob")

BATCH_JOB = _owner("batch/v1", "Job", workloads.Job)
TRAIN_JOB = _owner("trainer.kubeflow.org/v1alpha1", "TrainJob")
RAY_CLUSTER = _owner("ray.io/v1", "RayCluster", workloads.RayCluster)
SPARK_APPLICATION = _owner("sparkoperator.k8s.io/v1beta2", "SparkApplication", spark.Application)

OWNER_KINDS = (
    TRAIN_JOB,
    SPARK_APPLICATION,
    _owner("grove.io/v1alpha1", "PodCliqueSet", grove.PodCliqueSet),
    _owner("batch/v1", "CronJob"),
    _owner("apps/v1", "Deployment"),
    JOB_SET,
    LEADER_WORKER_SET,
    *(_owner("kubeflow.org/v1", kind, workloads.TrainingJob) for kind in KUBEFLOW_JOBS),
    _owner("kubeflow.org/v2beta1", "MPIJob", workloads.TrainingJob),
    _owner("ray.io/v1", "RayJob"),
    _owner("ray.io/v1", "RayService"),
    RAY_CLUSTER,
    BATCH_JOB,
    _owner("apps/v1", "ReplicaSet"),
    _owner("apps/v1", "StatefulSet"),
)

# Only a snapshot lists it. The scheduler needs just its PodGroup.
VOLCANO_JOB = _owner("batch.volcano.sh/v1alpha1", "Job", waiting.VolcanoJob)

# Stands for every kind that is not listed here, and is itself in no list. See `owners.others`.
OTHER_OWNER = Kind("", "Owner", "", workloads.OtherOwner, owner=True)

# Dependencies come first, so that loading in this order parses each object only once.
KINDS = (
    *(PRIORITY_CLASS, RUNTIME_CLASS, CLUSTER_POLICY, NAMESPACE, NODE),
    *(RESOURCE_TOPOLOGY, NUMATOPOLOGY, HYPERNODE, KAI_TOPOLOGY),
    *(STORAGE_CLASS, CSI_DRIVER, CSI_NODE, STORAGE_CAPACITY, VOLUME, CLAIM, ATTACHMENT),
    *(DEVICE_CLASS, RESOURCE_SLICE, DEVICE_TAINT_RULE, CLAIM_TEMPLATE, RESOURCE_CLAIM),
    *(VOLCANO_QUEUE, KAI_QUEUE, RESOURCE_QUOTA, PDB),
    *OWNER_KINDS,
    *(*POD_GROUPS, WORKLOAD, RESERVATION, POD),
)

_BY_VERSION = {(kind.api_version, kind.kind): kind for kind in KINDS}
_BY_GROUP = {(kind.group, kind.kind): kind for kind in KINDS}
_BY_GROUP["batch.volcano.sh", "Reservation"] = RESERVATION


def kind_of(api_version: str, kind: str) -> Kind | None:
    """The kind of a manifest, in any version of its API group; None if Moorage does not read it."""
    return _BY_VERSION.get((api_version, kind)) or _BY_GROUP.get((api_version.rpartition("/")[0], kind))
