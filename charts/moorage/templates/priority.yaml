{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "moorage.priorityClass" . }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
description: Moorage's own pods, which no workload should displace.
value: 1000000000
{{- end }}
