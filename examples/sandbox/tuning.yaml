# A second gang, which has to wait on four nodes until the first has ended.
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
  annotations:
    kai.scheduler/batch-min-member: "2"
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    metadata:
      annotations:
        moorage.dev/expected-runtime: 2m
        sandbox.moorage.dev/run-for: 2m
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers:
        - name: pytorch
          image: pytorch/pytorch
          resources:
            limits: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
