# Eight GPUs are free, four on each node, and a pod waits for a whole node.
apiVersion: v1
kind: Node
metadata: {name: a}
status:
  capacity: {cpu: "96", memory: 1Ti, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata: {name: b}
status:
  capacity: {cpu: "96", memory: 1Ti, nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-0
  annotations: {volcano.sh/preemptable: "true"}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: embed, uid: embed, controller: true}]
spec:
  nodeName: a
  containers: [{name: main, image: example, resources: {limits: {nvidia.com/gpu: 4}}}]
status: {phase: Running, startTime: "2026-01-01T08:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook-0
  annotations: {volcano.sh/preemptable: "true"}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: notebook, uid: notebook, controller: true}]
spec:
  nodeName: b
  containers: [{name: main, image: example, resources: {limits: {nvidia.com/gpu: 4}}}]
status: {phase: Running, startTime: "2026-01-01T11:30:00Z"}
---
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  containers: [{name: main, image: example, resources: {limits: {nvidia.com/gpu: 8}}}]
