{{- define "pawl.certificatesJob" -}}
{{- $name := include "pawl.name" . -}}
backoffLimit: 20
template:
  metadata:
    labels:
      {{- include "pawl.labels" . | nindent 6 }}
  spec:
    serviceAccountName: {{ $name }}-certificates
    restartPolicy: OnFailure
    {{- include "pawl.pod" . | nindent 4 }}
    containers:
      - name: certificates
        {{- include "pawl.container" . | nindent 8 }}
        args:
          - chart-certificates
          - --secret={{ include "pawl.tlsSecret" . }}
          - --issue={{ eq .Values.tls.source "chart" }}
          - --tls-san={{ include "pawl.dnsNames" . | fromYamlArray | join "," }}
          - --configmap={{ $name }}-kubeconfig
          - --publish-to={{ include "pawl.clientNamespaces" . | fromYamlArray | join "," }}
        resources:
          requests: {cpu: 10m, memory: 32Mi}
          limits: {memory: 128Mi}
{{- end }}

{{- $name := printf "%s-certificates" (include "pawl.name" .) -}}
{{- $spec := include "pawl.certificatesJob" . -}}
# No hook: "helm install --wait" would run it only after the replicas, which wait for it. A Job cannot change, so its
# name follows its content, and the revision, which makes each "helm upgrade" run it again.
apiVersion: batch/v1
kind: Job
{{ include "pawl.metadata" (list . (print "-certificates-" (print $spec .Release.Revision | sha256sum | trunc 8))) }}
spec:
  {{- $spec | nindent 2 }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "pawl.metadata" (list . "-certificates") }}
{{- range include "pawl.clientNamespaces" . | fromYamlArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "pawl.metadata" (list $ "-certificates" .) }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "pawl.name" $ }}-kubeconfig], verbs: [patch]}
  {{- if eq . $.Release.Namespace }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "pawl.tlsSecret" $ | quote }}]
    verbs: [get{{ if eq $.Values.tls.source "chart" }}, update{{ end }}]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "pawl.metadata" (list $ "-certificates" .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
