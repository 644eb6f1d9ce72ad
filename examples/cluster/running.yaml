# What runs at 2026-01-01T12:00:00Z.
#
# A gang of two that expects to end at 13:00.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: finetune
  namespace: research
  annotations:
    moorage.dev/expected-runtime: 4h
spec: {minMember: 2, queue: research, priorityClassName: training}
---
apiVersion: v1
kind: Pod
metadata:
  name: finetune-0
  namespace: research
  annotations:
    scheduling.k8s.io/group-name: finetune
spec:
  schedulerName: moorage
  nodeName: h100-1
  priorityClassName: training
  containers:
    - name: main
      image: registry.example/trainer:1
      resources:
        limits: {cpu: 96, memory: 900Gi, nvidia.com/gpu: 8}
status: {phase: Running, startTime: "2026-01-01T09:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  name: finetune-1
  namespace: research
  annotations:
    scheduling.k8s.io/group-name: finetune
spec:
  schedulerName: moorage
  nodeName: h100-2
  priorityClassName: training
  containers:
    - name: main
      image: registry.example/trainer:1
      resources:
        limits: {cpu: 96, memory: 900Gi, nvidia.com/gpu: 8}
status: {phase: Running, startTime: "2026-01-01T09:00:00Z"}
---
# Two sweeps that run on borrowed GPUs, and have agreed to give them back.
apiVersion: v1
kind: Pod
metadata:
  name: sweep-0
  namespace: research
  annotations:
    scheduling.volcano.sh/queue-name: sweeps
    volcano.sh/preemptable: "true"
spec:
  schedulerName: moorage
  nodeName: a100-1
  priorityClassName: background
  containers:
    - name: main
      image: registry.example/trainer:1
      resources:
        limits: {cpu: 48, memory: 400Gi, nvidia.com/gpu: 8}
status: {phase: Running, startTime: "2026-01-01T10:30:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  name: sweep-1
  namespace: research
  annotations:
    scheduling.volcano.sh/queue-name: sweeps
    volcano.sh/preemptable: "true"
spec:
  schedulerName: moorage
  nodeName: a100-2
  priorityClassName: background
  containers:
    - name: main
      image: registry.example/trainer:1
      resources:
        limits: {cpu: 48, memory: 400Gi, nvidia.com/gpu: 8}
status: {phase: Running, startTime: "2026-01-01T11:30:00Z"}
