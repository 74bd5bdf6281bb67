{{- $name := include "pawl.name" . -}}
{{- $clusterName := include "pawl.clusterName" . -}}
apiVersion: v1
kind: ServiceAccount
{{ include "pawl.metadata" (list . "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "pawl.labels" . | nindent 4 }}
rules:
  # Its UID shows a wipe.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get, list]}
  # They say which groups share storage.
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get]}
  {{- range .Values.cache.resources }}
  {{- $parts := splitn "." 2 . }}
  - {apiGroups: [{{ $parts._1 | default "" | quote }}], resources: [{{ quote $parts._0 }}], verbs: [get, list, watch]}
  {{- if contains "." ($parts._1 | default "") }}
  # If it is a custom resource, a new default changes its objects without an event.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [{{ quote . }}], verbs: [get]}
  {{- end }}
  {{- end }}
  {{- with .Values.clientCertificates }}
  {{- if .users }}
  - {apiGroups: [""], resources: [users], resourceNames: {{ toJson .users }}, verbs: [impersonate]}
  - {apiGroups: [""], resources: [groups], resourceNames: {{ append .groups "system:authenticated" | uniq | toJson }}, verbs: [impersonate]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "pawl.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- if .Values.heartbeat }}
{{- $group := include "pawl.beatsConfigMap" . | empty | ternary "coordination.k8s.io" "" }}
{{- $resource := .Values.heartbeatResource | default "leases" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "pawl.metadata" (list . "") }}
rules:
  # RBAC cannot limit a create to a name.
  - {apiGroups: [{{ quote $group }}], resources: [{{ $resource }}], verbs: [create]}
  - apiGroups: [{{ quote $group }}]
    resources: [{{ $resource }}]
    verbs: [get, list, update]
    resourceNames:
      {{- /* Never empty, which would mean every name. */}}
      {{- range until (max .Values.replicas 1 | int) }}
      - {{ $name }}-{{ . }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "pawl.metadata" (list . "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- range $role, $mayAct := dict "viewer" false "admin" true }}
---
# For people. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-{{ $role }}
  labels:
    {{- include "pawl.labels" $ | nindent 4 }}
rules:
  - {nonResourceURLs: [/pawl/status], verbs: [get]}
  {{- if $mayAct }}
  - {nonResourceURLs: [/pawl/admin], verbs: [post]}
  {{- end }}
{{- end }}
---
# Lets commands reach the replicas. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "pawl.metadata" (list . "-port-forward") }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
