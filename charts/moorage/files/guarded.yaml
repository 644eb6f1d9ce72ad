# Labels and annotations that tenants cannot add, change or remove once their pod is bound.
prefixes:
  - moorage.dev/           # queue and preemptibility at the bind, run time, promised end, turn, who handed over its cards
  - nvidia.com/container.  # a container's share
  - nvidia.cdi.k8s.io/     # the cards that NVIDIA's NRI plugin injects
  - runai-gpu-group        # its cards
keys:
  # Share
  - gpu-fraction
  - gpu-memory
  - gpu-fraction-num-devices
  - gpu-fraction-container-name
  - received-resource-type
  # Card and zones
  - runai/shared-gpu-configmap
  - volcano.sh/gpu-index
  - volcano.sh/predicate-time
  - volcano.sh/vgpu-ids-new
  - volcano.sh/vgpu-node
  - volcano.sh/topology-decision
  # Queue, directly or through a group
  - kai.scheduler/queue
  - project
  - scheduling.volcano.sh/queue-name
  - volcano.sh/queue-name
  - pod-group-name
  - scheduling.k8s.io/group-name
  - scheduling.x-k8s.io/pod-group
  - kai.scheduler/subgroup-name
  - kai.scheduler/skip-podgrouper
  - volcano.sh/task-spec
  # Preemptibility
  - priorityClassName
  - kai.scheduler/preemptibility
  - kai.scheduler/task-priority
  - volcano.sh/preemptable
  - volcano.sh/task-priority
  - volcano.sh/revocable-zone
  - volcano.sh/cooldown-time
  # Whether it is elastic: the marks of a gang's leader, and of a Ray replica
  - spark-role
  - ray.io/node-type
  - leaderworkerset.sigs.k8s.io/worker-index
  - training.kubeflow.org/replica-type
  - training.kubeflow.org/job-role
  - ray.io/group
  - ray.io/worker-group-replica-name
  - replicaIndex
