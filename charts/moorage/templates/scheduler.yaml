{{- $name := include "moorage.name" . }}
{{- $shards := int .Values.scheduler.shards }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
data:
  settings.yaml: |
    {{- include "moorage.settings" . | nindent 4 }}
{{- range $shard := until $shards }}
{{- $selector := printf "%s\napp.kubernetes.io/component: scheduler\nmoorage.dev/shard: \"%d\"" (include "moorage.selector" $) $shard }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-scheduler-{{ $shard }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "moorage.labels" $ | nindent 4 }}
spec:
  replicas: {{ $.Values.scheduler.replicas }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
        moorage.dev/past-usage-in: {{ include "moorage.usageRecord" (dict "root" $ "shard" $shard) }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      {{- include "moorage.pod" (dict "root" $ "selector" $selector) | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: scheduler
          {{- include "moorage.container" $ | nindent 10 }}
          args:
            - run
            - --config=/etc/moorage/settings.yaml
            - --listen=:8080
            {{- range $.Values.schedulerNames }}
            - {{ printf "--scheduler-name=%s" . | quote }}
            {{- end }}
            {{- if $.Values.dryRun }}
            - --dry-run
            {{- else }}
            {{- /* Even one replica needs the Lease: two run at once during an upgrade. */}}
            - --leader-elect
            {{- end }}
            {{- /* These also name the record of past usage, which a dry run reads. */}}
            - --leader-elect-resource-name={{ $name }}
            - --leader-elect-resource-namespace={{ $.Release.Namespace }}
            {{- if include "moorage.shares" $ }}
            - {{ printf "--holder-image=%s" ($.Values.sharing.holderImage | default (include "moorage.image" $)) | quote }}
            - --stand-in-namespace={{ $name }}-stand-ins
            - --holder-service-account={{ $name }}-holder
            - --holder-priority-class={{ include "moorage.priorityClass" $ }}
            - {{ printf "--holder-runtime-class=%s" $.Values.sharing.runtimeClass | quote }}
            {{- if kindIs "bool" $.Values.sharing.cdi }}
            - {{ ternary "--cdi" "--no-cdi" $.Values.sharing.cdi }}
            {{- end }}
            {{- end }}
            {{- with $.Values.scheduler.shardBy }}
            - {{ printf "--shard-by=%s" . | quote }}
            {{- end }}
            {{- range $.Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if gt $shards 1 }}
          env:
            - {name: MULTI_SCHEDULER_ENABLE, value: "true"}
            - {name: SCHEDULER_NUM, value: "{{ $shards }}"}
            - {name: SCHEDULER_POD_NAME, value: {{ $name }}-scheduler-{{ $shard }}}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson $.Values.scheduler.resources }}
          volumeMounts:
            - {name: settings, mountPath: /etc/moorage, readOnly: true}
            - {name: kernels, mountPath: /var/cache/moorage}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}}
        - name: kernels
          emptyDir: {sizeLimit: 256Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-scheduler-{{ $shard }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "moorage.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- if .Values.metrics.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "moorage.selector" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
  podMetricsEndpoints:
    - port: metrics
{{- end }}
