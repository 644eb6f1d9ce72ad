# A second hall: twelve busy nodes, the three teams that deserve them, and two reservations.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: h200-1, labels: &h200 {pool: h200, nvidia.com/gpu.product: NVIDIA-H200}}
    status: &room {capacity: {cpu: 192, memory: 2000Gi, nvidia.com/gpu: 8, pods: 110}}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-2, labels: *h200}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-3, labels: *h200}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-4, labels: *h200}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-5, labels: *h200}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-6, labels: *h200}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-7, labels: *h200}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-8, labels: *h200}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-9, labels: *h200}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-10, labels: *h200}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-11, labels: *h200}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: h200-12, labels: *h200}, status: *room}

  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Queue
    metadata: {name: vision}
    spec: {deserved: {nvidia.com/gpu: 36}}
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Queue
    metadata: {name: speech}
    spec: {deserved: {nvidia.com/gpu: 28}}
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Queue
    metadata: {name: robotics}
    spec: {deserved: {nvidia.com/gpu: 32}}

  - apiVersion: v1
    kind: Pod
    metadata:
      name: detector-0
      namespace: vision
      annotations: &vision {scheduling.volcano.sh/queue-name: vision}
    spec:
      schedulerName: moorage
      nodeName: h200-1
      containers: &eight [{name: main, image: registry.example/trainer:1, resources: {limits: {nvidia.com/gpu: 8}}}]
    status: &running {phase: Running, startTime: "2026-01-01T08:00:00Z"}
  - apiVersion: v1
    kind: Pod
    metadata: {name: detector-1, namespace: vision, annotations: *vision}
    spec: {schedulerName: moorage, nodeName: h200-2, containers: *eight}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: detector-2, namespace: vision, annotations: *vision}
    spec: {schedulerName: moorage, nodeName: h200-3, containers: *eight}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: detector-3, namespace: vision, annotations: *vision}
    spec: {schedulerName: moorage, nodeName: h200-4, containers: *eight}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: labeller, namespace: vision, annotations: *vision}
    spec:
      schedulerName: moorage
      nodeName: h200-5
      containers: &four [{name: main, image: registry.example/trainer:1, resources: {limits: {nvidia.com/gpu: 4}}}]
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata:
      name: aligner
      namespace: speech
      annotations: &speech {scheduling.volcano.sh/queue-name: speech, moorage.dev/expected-runtime: 6h}
    spec:
      schedulerName: moorage
      nodeName: h200-5
      containers: &two [{name: main, image: registry.example/trainer:1, resources: {limits: {nvidia.com/gpu: 2}}}]
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata:
      name: grasp
      namespace: robotics
      annotations: &robotics {scheduling.volcano.sh/queue-name: robotics}
    spec: {schedulerName: moorage, nodeName: h200-5, containers: *two}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: vocoder, namespace: speech, annotations: *speech}
    spec: {schedulerName: moorage, nodeName: h200-6, containers: *four}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: replay, namespace: robotics, annotations: *robotics}
    spec: {schedulerName: moorage, nodeName: h200-6, containers: *two}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: scorer, namespace: speech, annotations: *speech}
    spec:
      schedulerName: moorage
      nodeName: h200-6
      containers: &one [{name: main, image: registry.example/trainer:1, resources: {limits: {nvidia.com/gpu: 1}}}]
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: transcribe-0, namespace: speech, annotations: *speech}
    spec: {schedulerName: moorage, nodeName: h200-7, containers: *eight}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: transcribe-1, namespace: speech, annotations: *speech}
    spec: {schedulerName: moorage, nodeName: h200-8, containers: *eight}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: walker, namespace: robotics, annotations: *robotics}
    spec: {schedulerName: moorage, nodeName: h200-9, containers: *eight}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: diarize, namespace: speech, annotations: *speech}
    spec: {schedulerName: moorage, nodeName: h200-10, containers: *four}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: lidar, namespace: robotics, annotations: *robotics}
    spec: {schedulerName: moorage, nodeName: h200-10, containers: *two}
    status: *running

  # This one has its room now, and keeps it empty for its owner.
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Reservation
    metadata: {name: demo, namespace: robotics, creationTimestamp: "2026-01-01T11:45:00Z"}
    spec:
      queue: robotics
      expires: "2026-01-01T14:30:00Z"
      owners: [{labelSelector: {matchLabels: {app: demo}}}]
      tasks:
        - {name: worker, replicas: 2, template: &worker {spec: {nodeSelector: {pool: h200}, containers: *eight}}}
  # This one is booked for 14:00, when the speech team's jobs will have ended.
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Reservation
    metadata:
      name: release
      namespace: speech
      creationTimestamp: "2026-01-01T11:50:00Z"
      annotations: {moorage.dev/start-time: "2026-01-01T14:00:00Z"}
    spec:
      queue: speech
      expires: "2026-01-01T18:00:00Z"
      owners: [{labelSelector: {matchLabels: {app: release}}}]
      tasks: [{name: worker, replicas: 2, template: *worker, reservationNodeNames: [h200-7, h200-8]}]
