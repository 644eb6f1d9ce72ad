{{- if not .Values.dryRun }}
{{- $name := include "moorage.name" . }}
# The scheduler fills it with its settings and its queues' shares, for `moorage why` and `moorage queues`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-status
  namespace: kube-public
  labels: {{- include "moorage.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-write-status
  namespace: kube-public
  labels: {{- include "moorage.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-status]
    verbs: [patch]
---
{{ include "moorage.binding" (dict "root" . "role" (printf "%s-write-status" $name) "namespace" "kube-public") }}
---
# Bind it to the teams that may see every queue's usage and share.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-read-status
  namespace: kube-public
  labels: {{- include "moorage.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list]
{{- end }}
