# Six of the node's eight GPUs are reserved. The owner's gang gets them, though a larger job is older.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  capacity: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Reservation
metadata: {name: demo, creationTimestamp: "2026-01-01T11:00:00Z"}
spec:
  ttl: 4h
  owners:
    - labelSelector: {matchLabels: {event: demo}}
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          containers:
            - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 3}}}
---
apiVersion: v1
kind: Pod
metadata: {name: sweep, creationTimestamp: "2026-01-01T11:30:00Z"}
spec:
  containers:
    - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 4}}}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: keynote
  labels: {event: demo}
  annotations: {scheduling.volcano.sh/target-reservation: demo}
spec: {minMember: 2}
---
apiVersion: batch/v1
kind: Job
metadata: {name: keynote}
spec:
  parallelism: 2
  template:
    metadata:
      annotations: {scheduling.k8s.io/group-name: keynote}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 3}}}
