{{- /* pawl reads a Lease before it refuses a deposed leader, with its own account if the writer's may not. */ -}}
{{- $name := printf "%s-leases" (include "pawl.clusterName" .) -}}
{{- $leases := .Values.leaderLeases | default list -}}
{{- /* The names in each namespace. The empty namespace stands for the cluster, and no names for all. */ -}}
{{- $namesIn := dict -}}
{{- if has "*" $leases }}
{{- $namesIn = dict "" list }}
{{- else }}
{{- range uniq $leases }}
{{- $_ := set $namesIn (dir .) (append (get $namesIn (dir .) | default list) (base .)) }}
{{- end }}
{{- end }}
{{- range $namespace, $names := $namesIn }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "pawl.labels" $ | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
    {{- with $names }}
    resourceNames: {{ toJson . }}
    {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "pawl.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "pawl.name" $ }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
