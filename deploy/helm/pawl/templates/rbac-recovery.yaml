{{- $name := include "pawl.name" . -}}
{{- $clusterName := include "pawl.clusterName" . -}}
{{- if (.Values.rescue).enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-rescue
  labels:
    {{- include "pawl.labels" . | nindent 4 }}
rules:
  # By name, since "*" would take in Secrets, and subresources that run commands.
  - apiGroups: [""]
    verbs: [get, list]
    resources:
      - configmaps
      - endpoints
      - limitranges
      - namespaces
      - nodes
      - persistentvolumeclaims
      - persistentvolumes
      - pods
      - podtemplates
      - replicationcontrollers
      - resourcequotas
      - serviceaccounts
      - services
      {{- if .Values.rescue.secrets }}
      - secrets
      {{- end }}
  - resources: ["*"]
    verbs: [get, list]
    apiGroups:
      - admissionregistration.k8s.io
      - apiextensions.k8s.io
      - apiregistration.k8s.io
      - apps
      - autoscaling
      - batch
      - certificates.k8s.io
      - discovery.k8s.io
      - flowcontrol.apiserver.k8s.io
      - networking.k8s.io
      - node.k8s.io
      - policy
      - rbac.authorization.k8s.io
      - resource.k8s.io
      - scheduling.k8s.io
      - storage.k8s.io
      - storagemigration.k8s.io
      {{- range .Values.rescue.apiGroups }}
      - {{ quote . }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}-rescue
  labels:
    {{- include "pawl.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $clusterName }}-rescue"}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- if .Values.getPods }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-get-pods
  labels:
    {{- include "pawl.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
{{- range include "pawl.clientNamespaces" . | fromYamlArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $clusterName }}-get-pods
  namespace: {{ quote . }}
  labels:
    {{- include "pawl.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $clusterName }}-get-pods"}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
