{{- if .Values.metrics.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "moorage.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "moorage.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  moorage.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
