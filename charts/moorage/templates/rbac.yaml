{{- $name := include "moorage.name" . }}
{{- $records := list (printf "%s-moves" $name) }}
{{- range $shard := until (int .Values.scheduler.shards) }}
{{- $records = append $records (include "moorage.usageRecord" (dict "root" $ "shard" $shard)) }}
{{- end }}
{{- $records = append $records (printf "%s-bill" $name) }}
{{- range $month := until 13 }}
{{- $records = append $records (printf "%s-bill-%d" $name $month) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
---
# Also all that `moorage why`, `queues` and `snapshot` need: bind it to the people who may see every pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-read
  labels: {{- include "moorage.labels" . | nindent 4 }}
rules:
  {{- $watched := .Files.Get "files/watched.yaml" | fromYaml }}
  {{- range list $watched (.Files.Get "files/owners.yaml" | fromYaml) (.Values.extraOwners | default dict) }}
  {{- range $group, $resources := . }}
  - apiGroups: [{{ quote $group }}]
    resources: {{ toJson $resources }}
    verbs: [list, watch]
  {{- end }}
  {{- end }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-status]
    verbs: [list]
---
{{ include "moorage.binding" (dict "root" . "role" (printf "%s-read" $name)) }}
---
# Bind it to the same people, so that those commands take past usage into account, and `moorage usage` works.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-read-usage
  namespace: {{ .Release.Namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ toJson $records }}
    verbs: [list, watch]
---
{{ include "moorage.binding" (dict "root" . "role" (printf "%s-read-usage" $name) "namespace" .Release.Namespace) }}
{{- if not .Values.dryRun }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-schedule
  labels: {{- include "moorage.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    # `patch` lifts Volcano's queue allocation gate.
    verbs: [get, patch]
  # These two find and name another scheduler that takes the same pods.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status, persistentvolumes, persistentvolumeclaims]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    # `create` and `delete` are for the claims that stand for a pod's extended resources.
    verbs: [get, patch, create, delete]
  - apiGroups: [resource.k8s.io]
    # From Kubernetes 1.36, changing an allocation needs the second too.
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  - apiGroups: [scheduling.volcano.sh]
    # Volcano's PodGroup has no status subresource.
    resources: [podgroups, queues/status, reservations/status]
    verbs: [patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [create]
  - apiGroups: [scheduling.run.ai]
    resources: [podgroups/status, queues/status]
    verbs: [patch]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
---
{{ include "moorage.binding" (dict "root" . "role" (printf "%s-schedule" $name)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lead
  namespace: {{ .Release.Namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, update]
  - apiGroups: [""]
    resources: [configmaps]
    # Kubernetes cannot limit this verb to a name.
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ toJson $records }}
    verbs: [patch]
---
{{ include "moorage.binding" (dict "root" . "role" (printf "%s-lead" $name) "namespace" .Release.Namespace) }}
{{- end }}
