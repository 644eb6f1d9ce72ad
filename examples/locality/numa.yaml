# Each node has 6 CPUs and 2 GPUs free, but only `whole` has them in one zone.
apiVersion: v1
kind: Node
metadata: {name: split}
status: {capacity: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4}}
---
apiVersion: v1
kind: Node
metadata: {name: whole}
status: {capacity: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4}}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: split}
attributes: [{name: topologyManagerPolicy, value: single-numa-node}]
zones:
  - name: node-0
    type: Node
    resources:
      - {name: cpu, capacity: 8, allocatable: 8, available: 6}
      - {name: nvidia.com/gpu, capacity: 2, allocatable: 2, available: 0}
  - name: node-1
    type: Node
    resources:
      - {name: cpu, capacity: 8, allocatable: 8, available: 0}
      - {name: nvidia.com/gpu, capacity: 2, allocatable: 2, available: 2}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: whole}
attributes: [{name: topologyManagerPolicy, value: single-numa-node}]
zones:
  - name: node-0
    type: Node
    resources:
      - {name: cpu, capacity: 8, allocatable: 8, available: 0}
      - {name: nvidia.com/gpu, capacity: 2, allocatable: 2, available: 0}
  - name: node-1
    type: Node
    resources:
      - {name: cpu, capacity: 8, allocatable: 8, available: 6}
      - {name: nvidia.com/gpu, capacity: 2, allocatable: 2, available: 2}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: serve}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  template:
    spec:
      containers:
        - name: main
          image: server
          resources: {limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 2}}
