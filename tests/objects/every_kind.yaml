# One or more objects of each kind, with most of the fields that are read. The fuzz test damages them.
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 9, globalDefault: true, preemptionPolicy: Never}
- apiVersion: node.k8s.io/v1
  kind: RuntimeClass
  metadata: {name: vm}
  overhead: {podFixed: {cpu: 250m}}
  scheduling: {nodeSelector: {vm: "yes"}, tolerations: [{key: vm, operator: Exists}]}
- apiVersion: nvidia.com/v1
  kind: ClusterPolicy
  metadata: {name: cluster-policy}
  spec: {operator: {runtimeClass: nvidia}, cdi: {enabled: true, default: true, nriPluginEnabled: true}}
- {apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {team: a}}}
- apiVersion: v1
  kind: Node
  metadata: {name: a, labels: {vm: "yes", rack: r1, nvidia.com/gpu.memory: "16000", volcano.sh/revocable-zone: night}}
  spec: {unschedulable: false, taints: [{key: vm, value: v, effect: NoSchedule}]}
  status: {allocatable: {cpu: 8, memory: 32Gi, pods: 10, nvidia.com/gpu: 2}, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Node
  metadata: {name: b, labels: {rack: r1}, annotations: {volcano.sh/gpu-unhealthy-ids: "1"}}
  status: {capacity: {cpu: 8, memory: 32Gi, volcano.sh/gpu-number: 4, volcano.sh/gpu-memory: 40000}}
- apiVersion: topology.node.k8s.io/v1alpha2
  kind: NodeResourceTopology
  metadata: {name: a}
  topologyPolicies: [RestrictedPodLevel]
  attributes: [{name: topologyManagerMaxNUMANodes, value: "4"}, {name: topologyManagerScope, value: pod}]
  zones: [{name: node-0, type: Node, costs: [{name: node-0, value: 10}], resources: [{name: cpu, capacity: 8, allocatable: 8, available: 6}]}]
- apiVersion: nodeinfo.volcano.sh/v1alpha1
  kind: Numatopology
  metadata: {name: b}
  spec: {policies: {CPUManagerPolicy: static, TopologyManagerPolicy: best-effort}, resReserved: {cpu: "1"}, numares: {cpu: {allocatable: "0-1"}}, cpuDetail: {"0": {core: 0}, "1": {numa: 1}}}
- apiVersion: topology.volcano.sh/v1alpha1
  kind: HyperNode
  metadata: {name: rack}
  spec:
    tier: 1
    members:
    - {type: Node, selector: {exactMatch: {name: a}}}
    - {type: Node, selector: {regexMatch: {pattern: ^b}}}
    - {type: Node, selector: {labelMatch: {matchLabels: {rack: r2}}}}
- {apiVersion: kai.scheduler/v1alpha1, kind: Topology, metadata: {name: net}, spec: {levels: [{nodeLabel: rack, alias: r}]}}
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: fast}
  provisioner: example.com
  volumeBindingMode: WaitForFirstConsumer
  allowedTopologies: [{matchLabelExpressions: [{key: rack, values: [r1]}]}]
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: va}, spec: {attacher: example.com, nodeName: a, source: {persistentVolumeName: disk}}}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: example.com}, spec: {storageCapacity: true}}
- {apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: a}, spec: {drivers: [{name: example.com, allocatable: {count: 2}}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: c}, storageClassName: fast, capacity: 1Ti, nodeTopology: {matchLabels: {rack: r1}}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: disk}
  spec:
    capacity: {storage: 1Gi}
    storageClassName: fast
    csi: {driver: example.com, volumeHandle: h}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: fast, selector: {}, resources: {requests: {storage: 1Gi}}}}
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata: {name: research, annotations: {moorage.dev/namespaces: default}}
  spec: {weight: 2, priority: 1, capability: {cpu: 16}, deserved: {nvidia.com/gpu: 1}, guarantee: {resource: {cpu: 1}}}
  status: {state: Open}
- apiVersion: scheduling.run.ai/v2
  kind: Queue
  metadata: {name: team}
  spec: {priority: 1, reclaimMinRuntime: 1m, resources: {gpu: {quota: 0.5, limit: -1, overQuotaWeight: 1}, cpu: {limit: -1}, memory: {limit: -1}}}
- {apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.cpu: 9}}, status: {used: {requests.cpu: 1}}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {selector: {matchLabels: {app: w}}}, status: {disruptionsAllowed: 1}}
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata: {name: gang, annotations: {volcano.sh/jdb-min-available: 50%, moorage.dev/expected-runtime: 1h}}
  spec:
    minMember: 1
    queue: research
    priorityClassName: high
    minTaskMember: {worker: 1}
    minResources: {cpu: 1}
    networkTopology: {mode: hard, highestTierAllowed: 1}
    subGroupPolicy: [{name: s, subGroupSize: 1, minSubGroups: 1, matchLabelKeys: [app], labelSelector: {}}]
  status: {phase: Inqueue}
- apiVersion: scheduling.run.ai/v2alpha2
  kind: PodGroup
  metadata: {name: tree}
  spec:
    minSubGroup: 1
    preemptibility: preemptible
    preemptionDelay: 1s
    subGroups: [{name: top, minSubGroup: 1}, {name: leaf, parent: top, minMember: 1, topologyConstraint: {topology: net, requiredTopologyLevel: r}}]
- apiVersion: scheduling.k8s.io/v1beta1
  kind: PodGroup
  metadata: {name: own}
  spec:
    schedulingPolicy: {gang: {minCount: 2}}
    schedulingConstraints: {topology: [{key: rack}]}
    disruptionMode: {all: {}}
    priorityClassName: high
    priority: 9
- {apiVersion: v1, kind: Pod, metadata: {name: in-own}, spec: {schedulingGroup: {podGroupName: own}}}
- {apiVersion: scheduling.k8s.io/v1alpha1, kind: Workload, metadata: {name: w}, spec: {podGroups: [{name: a, policy: {gang: {minCount: 2}}}]}}
- {apiVersion: v1, kind: Pod, metadata: {name: in-w}, spec: {workloadRef: {name: w, podGroup: a, podGroupReplicaKey: r}}}
- {apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: gang}, spec: {minMember: 2, minResources: {cpu: 1}}}
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Reservation
  metadata: {name: r, uid: u, creationTimestamp: "2026-01-01T11:00:00Z", annotations: {moorage.dev/start-time: "2026-01-01T14:00:00Z"}}
  spec:
    minAvailable: 2
    ttl: 9h
    expires: "2026-01-02T00:00:00Z"
    owners: [{labelSelector: {matchLabels: {app: w}}}, {object: {kind: Job, name: j}}]
    tasks: [{name: t, replicas: 2, reservationNodeNames: [b], template: {spec: {containers: [{name: c, resources: {limits: {cpu: 1}}}]}}}]
  status: {state: {phase: Available}, currentOwner: {name: gang}, placements: [{name: r-t-0, node: b}, {name: r-t-1, handedOver: true}]}
- apiVersion: jobset.x-k8s.io/v1alpha2
  kind: JobSet
  metadata: {name: set, labels: {kai.scheduler/queue: team}, annotations: {kai.scheduler/batch-min-member: "1"}}
  spec: {replicatedJobs: [{name: w, replicas: 1, template: {spec: {parallelism: 1, completions: 1}}}]}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: j, ownerReferences: [{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, name: set}]}
- apiVersion: kubeflow.org/v1
  kind: PyTorchJob
  metadata: {name: torch, annotations: {kai.scheduler/segment-size: "2"}}
  spec: {pytorchReplicaSpecs: {Worker: {replicas: 3}}, elasticPolicy: {minReplicas: 1}, runPolicy: {schedulingPolicy: {priorityClass: high}}}
- {apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: ray}, spec: {workerGroupSpecs: [{groupName: g, replicas: 1, minReplicas: 0, numOfHosts: 2}]}}
- {apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: serve}, spec: {leaderWorkerTemplate: {size: 2}}}
- apiVersion: v1
  kind: Pod
  metadata:
    name: in-set
    labels: {jobset.sigs.k8s.io/replicatedjob-name: w, jobset.sigs.k8s.io/job-index: "0"}
    annotations: {gpu-memory: "1024", nvidia.com/container.c.gpu-memory.limit: 1Gi, gpu-fraction-num-devices: "1"}
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, controller: true}]
  spec: {runtimeClassName: vm, containers: [{name: c}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: in-torch
    labels: {training.kubeflow.org/replica-type: worker, training.kubeflow.org/replica-index: "0", project: team}
    ownerReferences: [{apiVersion: kubeflow.org/v1, kind: PyTorchJob, name: torch}]
  spec: {containers: [{name: c, resources: {limits: {volcano.sh/gpu-memory: 100}}}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: ruled
    labels: {app: w, volcano.sh/cooldown-time: 1m}
    annotations: {scheduling.k8s.io/group-name: gang, volcano.sh/task-spec: worker, volcano.sh/task-priority: "3", volcano.sh/preemptable: "true"}
  spec:
    activeDeadlineSeconds: 60
    resources: {limits: {cpu: 2}}
    initContainers: [{name: s, restartPolicy: Always, resources: {requests: {cpu: 100m}}}]
    containers: [{name: c, ports: [{hostPort: 80, protocol: TCP}], resources: {limits: {cpu: 1, memory: 1Gi}}}]
    volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]
    tolerations: [{key: vm, value: v, effect: NoSchedule}]
    topologySpreadConstraints: [{maxSkew: 1, minDomains: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule, labelSelector: {}, matchLabelKeys: [app]}]
    affinity:
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: n, operator: Gt, values: ["1"]}]}}]
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack, labelSelector: {matchLabels: {app: x}}, namespaceSelector: {}}]
- apiVersion: v1
  kind: Pod
  metadata:
    name: running
    deletionTimestamp: "2026-01-01T12:01:00Z"
    labels: {runai-gpu-group: c1, kai.scheduler/subgroup-name: leaf}
    annotations: {pod-group-name: tree, gpu-fraction: "0.5", volcano.sh/topology-decision: '{"numa":{"0":{"cpu":"2"}}}', moorage.dev/promised-end: "2026-01-01T13:00:00Z"}
  spec: {nodeName: a, priority: 1, containers: [{name: c, resources: {limits: {cpu: 2, memory: 1Gi}}}]}
  status:
    phase: Running
    startTime: "2026-01-01T11:00:00Z"
    conditions: [{type: PodScheduled, status: "True", lastTransitionTime: "2026-01-01T11:00:00Z"}]
    containerStatuses: [{name: c, allocatedResources: {cpu: 2}, resources: {requests: {cpu: 3}}}]
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: cards}
  spec:
    extendedResourceName: example.com/card
    selectors: [{cel: {expression: "device.driver == 'gpu.nvidia.com'"}}]
    config: [{opaque: {driver: gpu.nvidia.com, parameters: {sharing: none}}}]
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: cards}
  spec:
    driver: gpu.nvidia.com
    nodeName: a
    pool: {name: a, generation: 1, resourceSliceCount: 1}
    sharedCounters: [{name: set, counters: {memory: {value: 80Gi}}}]
    devices:
      - name: gpu-0
        allowMultipleAllocations: true
        attributes: {type: {string: gpu}, index: {int: 0}, ok: {bool: true}, cuda: {version: 9.0.0}}
        capacity: {memory: {value: 80Gi, requestPolicy: {default: 1Gi, validRange: {min: 1Gi, step: 1Gi}}}}
        consumesCounters: [{counterSet: set, counters: {memory: {value: 80Gi}}}]
        taints: [{key: xid, effect: NoSchedule}]
- apiVersion: resource.k8s.io/v1
  kind: DeviceTaintRule
  metadata: {name: cards}
  spec: {deviceSelector: {pool: b}, taint: {key: drain, effect: NoExecute}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaimTemplate
  metadata: {name: cards}
  spec:
    spec:
      devices:
        requests:
          - name: gpu
            firstAvailable:
              - {name: part, deviceClassName: cards, capacity: {requests: {memory: 8Gi}}, tolerations: [{key: xid}]}
              - {name: all, deviceClassName: cards, allocationMode: All}
        constraints: [{matchAttribute: gpu.nvidia.com/type, requests: [gpu]}]
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: cards}
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: cards, count: 1}}]}}
  status:
    allocation:
      devices: {results: [{request: gpu, driver: gpu.nvidia.com, pool: a, device: gpu-0, consumedCapacity: {memory: 1Gi}}]}
      nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}
    reservedFor: [{resource: pods, name: other, uid: other}]
- apiVersion: v1
  kind: Pod
  metadata: {name: with-claims}
  spec:
    containers: [{name: c}]
    resourceClaims: [{name: own, resourceClaimTemplateName: cards}, {name: shared, resourceClaimName: cards}]
