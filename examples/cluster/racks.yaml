# Four racks in two halls.
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: rack-a1}
spec:
  tier: 1
  members: [{type: Node, selector: {regexMatch: {pattern: "^h100-"}}}]
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: rack-a2}
spec:
  tier: 1
  members: [{type: Node, selector: {regexMatch: {pattern: "^(a100|l4|cpu)-"}}}]
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: rack-b1}
spec:
  tier: 1
  members: [{type: Node, selector: {regexMatch: {pattern: "^h200-[1-6]$"}}}]
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: rack-b2}
spec:
  tier: 1
  members: [{type: Node, selector: {regexMatch: {pattern: "^h200-([7-9]|1[0-2])$"}}}]
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: hall-a}
spec:
  tier: 2
  members: [{type: HyperNode, selector: {regexMatch: {pattern: "^rack-a"}}}]
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: hall-b}
spec:
  tier: 2
  members: [{type: HyperNode, selector: {regexMatch: {pattern: "^rack-b"}}}]
