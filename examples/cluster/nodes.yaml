# Three kinds of GPU node and one without GPUs. Anchors keep the file short.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-1
      labels:
        kubernetes.io/hostname: h100-1
        pool: h100
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
        nvidia.com/gpu.memory: "81559"
    status: &h100
      capacity: {cpu: 192, memory: 2000Gi, nvidia.com/gpu: 8, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-2
      labels:
        kubernetes.io/hostname: h100-2
        pool: h100
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
        nvidia.com/gpu.memory: "81559"
    status: *h100
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-3
      labels:
        kubernetes.io/hostname: h100-3
        pool: h100
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
        nvidia.com/gpu.memory: "81559"
    status: *h100
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-4
      labels:
        kubernetes.io/hostname: h100-4
        pool: h100
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
        nvidia.com/gpu.memory: "81559"
    status: *h100
  - apiVersion: v1
    kind: Node
    metadata:
      name: a100-1
      labels:
        kubernetes.io/hostname: a100-1
        pool: a100
        nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB
        nvidia.com/gpu.memory: "40960"
    status: &a100
      capacity: {cpu: 96, memory: 1100Gi, nvidia.com/gpu: 8, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: a100-2
      labels:
        kubernetes.io/hostname: a100-2
        pool: a100
        nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB
        nvidia.com/gpu.memory: "40960"
    status: *a100
  - apiVersion: v1
    kind: Node
    metadata:
      name: l4-1
      labels:
        kubernetes.io/hostname: l4-1
        pool: l4
        nvidia.com/gpu.product: NVIDIA-L4
        nvidia.com/gpu.memory: "23034"
    status: &l4
      capacity: {cpu: 48, memory: 192Gi, nvidia.com/gpu: 2, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: l4-2
      labels:
        kubernetes.io/hostname: l4-2
        pool: l4
        nvidia.com/gpu.product: NVIDIA-L4
        nvidia.com/gpu.memory: "23034"
    status: *l4
  - apiVersion: v1
    kind: Node
    metadata:
      name: cpu-1
      labels:
        kubernetes.io/hostname: cpu-1
        pool: cpu
    status:
      capacity: {cpu: 64, memory: 256Gi, pods: 110}
