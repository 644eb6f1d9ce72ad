# Half of one GPU.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  annotations:
    gpu-fraction: "0.5"
spec:
  schedulerName: moorage
  containers:
    - name: jupyter
      image: jupyter/pytorch-notebook
      resources:
        limits: {cpu: 4, memory: 16Gi}
