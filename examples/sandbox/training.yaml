# A gang of three workers with eight GPUs each: all start, or none. Each ends after two minutes.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    kai.scheduler/batch-min-member: "3"
spec:
  parallelism: 3
  completions: 3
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
