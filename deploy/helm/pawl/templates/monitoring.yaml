{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "pawl.metadata" (list . "") }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # Makes job="pawl", which the alerts and the dashboard expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "pawl.labels" . | nindent 6 }}
      pawl: replicas
  endpoints:
    - {port: pawl-metrics, path: /metrics, interval: 15s}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "pawl.metadata" (list . "") }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "pawl.metadata" (list . "-dashboard") }}
    grafana_dashboard: "1"
data:
  pawl.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
