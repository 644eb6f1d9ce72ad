image:
  # Build it from the Dockerfile and push it to a registry of yours.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Moorage places the pods whose spec.schedulerName is one of these.
schedulerNames: [moorage]
# The content of the file given to --config. A change reaches the scheduler without a restart.
# For example, `borrowing: anyone` lets work that cannot be evicted go above its queue's quota.
settings: {}
# Volcano's scheduler configuration, or its ConfigMap, as text: --set-file volcanoConfig=FILE. `settings` win over it.
volcanoConfig: ""
# Log decisions and write nothing. The account is then read-only, and no webhook or policy is installed.
dryRun: false
# Kinds that own your pods and are not in files/owners.yaml, by API group: {example.com: [experiments]}.
# The scheduler may then list and watch them, to read the queue in their metadata.
extraOwners: {}

# The chart creates the CRDs that the cluster lacks, and never changes or deletes one.
crds:
  enabled: true
  # API groups to leave out, such as KAI's scheduling.run.ai.
  skipGroups: []
  # Whether to add KAI's Queue and PodGroup where only Volcano's exist. `kubectl get queues` then lists KAI's.
  kaiBesideVolcano: false

scheduler:
  # For each shard: one leader, and the rest standing by.
  replicas: 2
  shards: 1
  # A node label whose values are never split between shards.
  shardBy: ""
  extraArgs: []
  resources:
    requests: {cpu: "1", memory: 512Mi}
    limits: {memory: 2Gi}

# Fractions of a GPU by KAI's protocol: an admission webhook, and a holder pod for each shared card.
sharing:
  enabled: true
  # Preload HAMi-core into sharers, so that they cannot allocate more GPU memory than their share.
  enforce: false
  # Where the library is copied from. It needs /bin/sh and /k8s-vgpu/lib/nvidia/libvgpu.so.
  hamiCoreImage: projecthami/volcano-vgpu-device-plugin:v1.12.0
  # The Dockerfile's small target `holder`, with its tag. Default: the scheduler's image.
  holderImage: ""
  # For sharers that name none, and for holders. `auto` is the GPU Operator's, or else `nvidia`. Empty for none.
  runtimeClass: auto
  # Whether cards go by their Container Device Interface names. `auto` follows the GPU Operator.
  cdi: auto
  # Whether a waiting share gets a stand-in pod, for which an autoscaler adds a node. `auto` is true where Helm finds
  # Karpenter, or cluster-autoscaler's status in kube-system.
  standIns: auto
  webhook:
    replicas: 2
    # A kubernetes.io/tls Secret of yours. By default Helm makes a certificate and keeps it across upgrades.
    existingSecret: ""
    # With existingSecret: the authority's certificate in PEM, or annotations that have it injected.
    caCertificate: ""
    annotations: {}
    resources:
      requests: {cpu: 50m, memory: 96Mi}
      limits: {memory: 256Mi}

# Stops tenants from editing, on a bound pod, the labels and annotations that its charge rests on,
# and from replacing the ConfigMaps that hold its share of a GPU.
policy:
  enabled: true
  # Whoever may bind pods in all namespaces is exempt too. These two put pods into groups.
  exemptUsers:
    - system:serviceaccount:volcano-system:volcano-controllers
    - system:serviceaccount:kai-scheduler:pod-grouper

metrics:
  # Needs the Prometheus operator.
  podMonitor: false
  # A ConfigMap for the sidecar that loads dashboards into Grafana.
  dashboard: false

# For all of Moorage's pods. By default the chart makes a class above any workload's.
priorityClassName: ""
# For the scheduler's and the webhook's pods.
nodeSelector: {}
tolerations: []
podAnnotations: {}
# Whether those pods ask for user and group 65532. With `auto`, they do except on OpenShift.
fixedUserIDs: auto
