{{- $name := include "pawl.name" . -}}
{{- if eq .Values.tls.source "chart" -}}
# The certificates Job fills it, once. What the chart renders never changes, so no upgrade or sync replaces the key.
apiVersion: v1
kind: Secret
{{ include "pawl.metadata" (list . "-tls") }}
type: Opaque
{{- else if eq .Values.tls.source "cert-manager" -}}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "pawl.metadata" (list . "") }}
spec:
  secretName: {{ $name }}-tls
  dnsNames:
    {{- include "pawl.dnsNames" . | nindent 4 }}
  usages: [digital signature, key encipherment, server auth]
  issuerRef: {{ .Values.tls.issuerRef | default (dict "kind" "Issuer" "name" (print $name "-ca")) | toJson }}
{{- if not .Values.tls.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "pawl.metadata" (list . "-ca") }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "pawl.metadata" (list . "-ca") }}
spec:
  isCA: true
  commonName: pawl-ca
  secretName: {{ $name }}-ca
  # 30 years, and the same key after a renewal: a client reads its CA only when it starts.
  duration: 262800h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "pawl.metadata" (list . "-self-signed") }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
