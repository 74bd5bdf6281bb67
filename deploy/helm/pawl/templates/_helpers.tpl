{{/* The longest suffix, and the hashes that controllers add, must still fit in a label. */}}
{{- define "pawl.name" -}}
{{- ternary .Release.Name (printf "%s-pawl" .Release.Name) (contains "pawl" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* For objects without a namespace, which releases of one name must not share. */}}
{{- define "pawl.clusterName" -}}
{{ .Release.Namespace }}:{{ include "pawl.name" . }}
{{- end }}

{{- define "pawl.host" -}}
{{ include "pawl.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "pawl.dnsNames" -}}
- {{ include "pawl.host" . }}
- "*.{{ include "pawl.name" . }}-replicas.{{ .Release.Namespace }}.svc"
- localhost
{{- end }}

{{- define "pawl.tlsSecret" -}}
{{ ternary .Values.tls.secretName (printf "%s-tls" (include "pawl.name" .)) (eq .Values.tls.source "secret") }}
{{- end }}

{{- define "pawl.clientNamespaces" -}}
{{ append .Values.clientNamespaces .Release.Namespace | uniq | sortAlpha | toYaml }}
{{- end }}

{{/* Empty for false. A release that reuses older values has no heartbeatResource. */}}
{{- define "pawl.beatsConfigMap" -}}
{{- if eq (.Values.heartbeatResource | default "leases") "configmaps" }}true{{ end -}}
{{- end }}

{{- define "pawl.labels" -}}
app.kubernetes.io/name: pawl
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "pawl.selector" -}}
{{ include "pawl.labels" . }}
pawl: replica
{{- end }}

{{/* Takes a list: the root context, a suffix for the name, and optionally another namespace. */}}
{{- define "pawl.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ include "pawl.name" $root }}{{ index . 1 }}
  namespace: {{ slice . 2 | first | default $root.Release.Namespace | quote }}
  labels:
    {{- include "pawl.labels" $root | nindent 4 }}
{{- end }}

{{/* What the replicas' pods and the Job's have in common. */}}
{{- define "pawl.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  fsGroupChangePolicy: OnRootMismatch
  {{- with .Values.podSecurityContext }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "pawl.container" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
