{{- define "pawl.args" -}}
- serve
- --listen=:6444
- --grpc-listen=:6445
- --metrics-listen=:6446
- --state-dir=/var/lib/pawl
- --tls-cert-file=/etc/pawl/tls/tls.crt
- --tls-private-key-file=/etc/pawl/tls/tls.key
- --log-format=json
- --mode={{ .Values.mode }}
- --reads={{ .Values.reads }}
- --drain-period={{ .Values.shutdown.drainSeconds }}s
- --cache={{ join "," .Values.cache.resources | default "none" }}
{{- with .Values.cache.memory }}
- --cache-memory={{ . }}
{{- end }}
{{- if .Values.heartbeat }}
- --heartbeat={{ if include "pawl.beatsConfigMap" . }}configmaps/{{ end }}{{ .Release.Namespace }}/$(POD_NAME)
{{- end }}
{{- if (.Values.rescue).secrets }}
- --rescue-secrets
{{- end }}
{{- with .Values.ledger }}
{{- if .url }}
- "--ledger={{ .url }}{{ if .tlsSecret }}?cafile=/etc/pawl/ledger/ca.crt&certfile=/etc/pawl/ledger/tls.crt&keyfile=/etc/pawl/ledger/tls.key{{ end }}"
{{- end }}
{{- end }}
{{- if .Values.clientCertificates.caConfigMap }}
- --client-ca-file=/etc/pawl/client-ca/ca.crt
{{- end }}
{{- range $flag, $values := dict "upstream" .Values.upstreams "on-rollback" .Values.onRollback
  "enforce-user" .Values.enforceUsers "observe-user" .Values.observeUsers
  "leader-lease" .Values.leaderLeases "events-first" .Values.eventsFirst }}
{{- range $values }}
{{- /* These flags split their value at commas outside double quotes. */}}
- {{ printf "--%s=%s" $flag (ternary (quote .) . (contains "," .)) | quote }}
{{- end }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
