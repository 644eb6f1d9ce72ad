# The minimum is the chief and two workers. A third worker fits as well, and the fourth waits.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status: {capacity: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train}
spec:
  minAvailable: 3
  tasks:
    - name: chief
      replicas: 1
      template:
        spec:
          containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 1}}}]
    - name: worker
      replicas: 4
      minAvailable: 2
      template:
        spec:
          containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 2}}}]
