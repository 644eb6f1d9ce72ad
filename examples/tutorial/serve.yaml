apiVersion: v1
kind: Pod
metadata:
  name: serve
  annotations: {scheduling.volcano.sh/queue-name: product}
spec:
  schedulerName: moorage
  containers:
    - name: server
      image: vllm/vllm-openai
      resources:
        limits: {nvidia.com/gpu: 4}
