# Rack a has one node and rack b two, so a job of two whole nodes goes to b.
apiVersion: v1
kind: Node
metadata: {name: a-1}
status: {capacity: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b-1}
status: {capacity: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b-2}
status: {capacity: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: rack-a}
spec:
  tier: 1
  members: [{type: Node, selector: {regexMatch: {pattern: "^a-"}}}]
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: rack-b}
spec:
  tier: 1
  members: [{type: Node, selector: {regexMatch: {pattern: "^b-"}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train}
spec:
  networkTopology: {mode: hard, highestTierAllowed: 1}
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
