{{- if (.Values.flowSchema).enabled }}
{{- /* These names take no colon, and a namespace has no dot. */}}
{{- $name := printf "%s.%s" .Release.Namespace (include "pawl.name" .) -}}
# Forwarded requests carry their client's credential, and keep their client's level.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "pawl.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: {{ .Values.flowSchema.priorityLevel | default $name | quote }}
  matchingPrecedence: {{ .Values.flowSchema.matchingPrecedence | default 850 }}
  # The checks and the heartbeat then do not queue behind the cache's lists of all namespaces.
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "pawl.name" . }}, namespace: {{ quote .Release.Namespace }}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
{{- if not .Values.flowSchema.priorityLevel }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "pawl.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowSchema.shares | default 20 }}
    # Lent seats come back only after 10 s, and a check cannot wait that long.
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 50}
{{- end }}
{{- end }}
