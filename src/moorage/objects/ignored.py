"""What Volcano, KAI or Kueue would act on and Moorage does not. Each entry raises a warning that names it.

An entry's text says what happens instead. To honour a key, read it and remove its entry.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from moorage.objects.wire import kai, plugins, volcano, workloads
from moorage.objects.wire.meta import Object

_BY_HOLDS = "the first job of each queue has room held for it after holdAfter"
_BY_AFFINITY = "state preferred pod affinity or anti-affinity instead"
_BY_POLICY = "the setting policy decides how pods are packed"
_BY_REQUESTS = "only a node's allocatable resources are handed out"
_NO_TIMEOUT = "a gang is placed whole or not at all, and waits without a time limit"
_KUEUE_TOPOLOGY = "only Kueue reads it; state kai.scheduler/topology and its placement keys instead"
_KUEUE_GANG = "only Kueue reads it; a PodGroup or the pods' owner makes a gang"

# Labels and annotations, on any object.
KEYS = {
    "sla-waiting-time": _BY_HOLDS,
    "volcano.sh/sla-waiting-time": _BY_HOLDS,
    "volcano.sh/task-topology-affinity": _BY_AFFINITY,
    "volcano.sh/task-topology-anti-affinity": _BY_AFFINITY,
    "volcano.sh/task-topology-task-order": "state volcano.sh/task-priority instead",
    "volcano.sh/resource-strategy-scoring-type": _BY_POLICY,
    "volcano.sh/resource-strategy-weight": _BY_POLICY,
    "volcano.sh/nodegroup-resource-limits": "a queue's capability limits it over all of its node groups",
    "volcano.sh/oversubscription": _BY_REQUESTS,
    "volcano.sh/oversubscription-cpu": _BY_REQUESTS,
    "volcano.sh/oversubscription-memory": _BY_REQUESTS,
    "volcano.sh/offline-job-evicting": "taint or cordon a node to keep pods off it",
    "scheduling.volcano.sh/group-min-resources": "state minResources in a PodGroup instead",
    "volcano.sh/vgpu-podgroup-policy": "the members of a group may share a card",
    "node-role.kubernetes.io/mig-enabled": "a node takes the requests for the resources that it offers",
    "kueue.x-k8s.io/queue-name": (
        "only Kueue applies that queue's limits; scheduling.volcano.sh/queue-name or kai.scheduler/queue "
        "names a queue of Moorage's"
    ),
    "kueue.x-k8s.io/priority-class": "only Kueue orders by it; state a priorityClassName too",
    "kueue.x-k8s.io/max-exec-time-seconds": "only Kueue reads it; state moorage.dev/expected-runtime too",
    "kueue.x-k8s.io/pod-group-name": _KUEUE_GANG,
    "kueue.x-k8s.io/pod-group-total-count": _KUEUE_GANG,
    "kueue.x-k8s.io/job-min-parallelism": _KUEUE_GANG,
    "kueue.x-k8s.io/podset-group-name": _KUEUE_TOPOLOGY,
    "kueue.x-k8s.io/podset-required-topology": _KUEUE_TOPOLOGY,
    "kueue.x-k8s.io/podset-preferred-topology": _KUEUE_TOPOLOGY,
    "kueue.x-k8s.io/podset-unconstrained-topology": _KUEUE_TOPOLOGY,
    "kueue.x-k8s.io/podset-slice-required-topology": _KUEUE_TOPOLOGY,
    "kueue.x-k8s.io/podset-slice-size": _KUEUE_TOPOLOGY,
}
_KEY_SET = frozenset(KEYS)
_KUEUE_KEYS = frozenset(key for key in KEYS if key.startswith("kueue."))

# How KAI's annotation nvidia.com/container.NAME.gpu-compute.mode ends.
COMPUTE_MODE = ".gpu-compute.mode"


class Field(NamedTuple):
    name: str
    is_stated: Callable[[Any], object]  # of the spec; false for a value that asks for what Moorage does
    instead: str


FIELDS: dict[type[Object], tuple[Field, ...]] = {
    volcano.Queue: (
        Field("dequeueStrategy", lambda spec: spec.dequeue_strategy == "fifo", "see the setting strictOrder"),
        Field("extendClusters", lambda spec: spec.extend_clusters, "work is placed in this cluster only"),
    ),
    kai.PodGroup: (
        Field("markUnschedulable", lambda spec: spec.mark_unschedulable is False, "its pods are marked"),
        Field("schedulingBackoff", lambda spec: spec.scheduling_backoff > 0, "it waits in its node pool"),
    ),
    plugins.PodGroup: (
        Field("scheduleTimeoutSeconds", lambda spec: spec.schedule_timeout_seconds, _NO_TIMEOUT),
    ),
    workloads.TrainingJob: (
        Field(
            "runPolicy.schedulingPolicy.scheduleTimeoutSeconds",
            lambda spec: spec.run_policy.scheduling_policy.schedule_timeout_seconds,
            _NO_TIMEOUT,
        ),
        Field(
            "runPolicy.schedulingPolicy.minResources",
            lambda spec: spec.run_policy.scheduling_policy.min_resources,
            "it counts only in a PodGroup that the operator makes",
        ),
    ),
}

# Kinds, by API group, that a file may hold. In a cluster they are not watched.
KINDS = {
    "kueue.x-k8s.io": dict.fromkeys(
        ("ClusterQueue", "LocalQueue", "Cohort", "ResourceFlavor", "WorkloadPriorityClass"),
        "Kueue's admission is not modelled",
    ),
    "shard.volcano.sh": {"NodeShard": "every node counts"},
    "kai.scheduler": {"SchedulingShard": "one scheduler serves all node pools, with one set of settings"},
}


def is_ignored_key(key: str) -> bool:
    return key in KEYS or key.endswith(COMPUTE_MODE)


def has_ignored_key(wire: Object) -> bool:
    """A quick test for pods, which have no ignored field."""
    metadata = wire.metadata
    return not _KEY_SET.isdisjoint(metadata.labels) or any(map(is_ignored_key, metadata.annotations))


def has_kueue_key(wire: Object) -> bool:
    metadata = wire.metadata
    return not (_KUEUE_KEYS.isdisjoint(metadata.labels) and _KUEUE_KEYS.isdisjoint(metadata.annotations))


def ignored_in(wire: Any, *, with_kueue: bool = True) -> Iterator[str]:
    """Yield a warning for each label, annotation and field of the object that has no effect."""
    metadata = wire.metadata
    found = {*_KEY_SET.intersection(metadata.labels), *filter(is_ignored_key, metadata.annotations)}
    for key in sorted(found if with_kueue else found - _KUEUE_KEYS):
        yield no_effect(key, KEYS.get(key, "sharers of a card take turns on it"))
    for field in FIELDS.get(type(wire), ()):
        if field.is_stated(wire.spec):
            yield no_effect(field.name, field.instead)


def no_effect(name: str, instead: str) -> str:
    return f"{name} has no effect in Moorage: {instead}"
