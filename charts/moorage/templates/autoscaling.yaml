{{- if not .Values.dryRun }}
{{- $name := include "moorage.name" . }}
# The rights stay with `settings.autoscaling: false`, so that the scheduler can remove what it has written.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-autoscale
  labels: {{- include "moorage.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    # For annotations. Unlike `nodes`, it does not allow a taint or a cordon.
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [create, delete]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch, create, delete]
---
{{ include "moorage.binding" (dict "root" . "role" (printf "%s-autoscale" $name)) }}
{{- /* Without an autoscaler, stand-in pods would only stay pending. The scheduler makes none without their namespace. */}}
{{- $standIns := dig "sharing" "standIns" "auto" .Values.AsMap }}
{{- if eq (toString $standIns) "auto" }}
{{- $apis := .Capabilities.APIVersions }}
{{- $karpenter := or ($apis.Has "karpenter.sh/v1") ($apis.Has "karpenter.sh/v1beta1") }}
{{- $standIns = or $karpenter (lookup "v1" "ConfigMap" "kube-system" "cluster-autoscaler-status") }}
{{- end }}
{{- if and $standIns (include "moorage.shares" .) }}
{{- $namespace := printf "%s-stand-ins" $name }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-manage-stand-ins
  namespace: {{ $namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
---
{{ include "moorage.binding" (dict "root" . "role" (printf "%s-manage-stand-ins" $name) "namespace" $namespace) }}
{{- end }}
{{- end }}
