{{- if include "moorage.shares" . }}
{{- $name := printf "%s-webhook" (include "moorage.name" .) }}
{{- $webhook := .Values.sharing.webhook }}
{{- $selector := printf "%s\napp.kubernetes.io/component: webhook" (include "moorage.selector" .) }}
{{- $caBundle := b64enc $webhook.caCertificate }}
{{- if not $webhook.existingSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $authority := genCA (printf "%s-authority" $name) 3650 }}
{{- $pair := genSignedCert $name nil (list $host) 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- $caBundle = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
spec:
  replicas: {{ $webhook.replicas }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "moorage.pod" (dict "root" . "selector" $selector) | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: webhook
          {{- include "moorage.container" . | nindent 10 }}
          args:
            - webhook
            - --listen=:8443
            - --tls-cert-file=/etc/moorage/tls.crt
            - --tls-private-key-file=/etc/moorage/tls.key
            - {{ printf "--runtime-class=%s" .Values.sharing.runtimeClass | quote }}
            {{- if .Values.sharing.enforce }}
            - {{ printf "--hami-core-image=%s" .Values.sharing.hamiCoreImage | quote }}
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          lifecycle:
            # Keeps answering until the Service has stopped sending it requests.
            preStop: {sleep: {seconds: 5}}
          resources: {{ toJson $webhook.resources }}
          volumeMounts:
            - {name: certificate, mountPath: /etc/moorage, readOnly: true}
      volumes:
        - name: certificate
          secret: {secretName: {{ $webhook.existingSecret | default $name | quote }}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
automountServiceAccountToken: {{ eq .Values.sharing.runtimeClass "auto" }}
{{- if eq .Values.sharing.runtimeClass "auto" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
rules:
  - apiGroups: [nvidia.com]
    resources: [clusterpolicies]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- /* `moorage sandbox` serves the webhook itself. The pods above run no code there, and would refuse every sharer. */}}
{{- if not (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "moorage-sandbox") }}
{{- range $kind, $route := dict "Mutating" "/mutate" "Validating" "/validate" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "moorage.labels" $ | nindent 4 }}
  annotations: {{ toJson $webhook.annotations }}
webhooks:
  - name: gpu-sharing.moorage.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    {{- if eq $kind "Mutating" }}
    reinvocationPolicy: IfNeeded
    {{- end }}
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ $.Release.Namespace }}, path: {{ $route }}}
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: {{ ternary "[CREATE]" "[CREATE, UPDATE]" (eq $kind "Mutating") }}
      {{- if eq $kind "Mutating" }}
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/ephemeralcontainers]
        operations: [UPDATE]
      {{- end }}
    matchConditions:
      - name: ours
        expression: {{ printf "object.spec.schedulerName in %s" (toJson $.Values.schedulerNames) | quote }}
      - name: shares-a-gpu
        expression: {{ $.Files.Get "files/shares-a-gpu.cel" | trim | quote }}
{{- end }}
{{- end }}
{{- end }}
