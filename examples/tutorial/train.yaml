apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: train
  annotations: {moorage.dev/expected-runtime: 2h}
spec: {queue: research, minMember: 2}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 2
  template:
    metadata:
      annotations: {scheduling.k8s.io/group-name: train}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers:
        - name: worker
          image: pytorch/pytorch
          resources:
            limits: {nvidia.com/gpu: 8}
