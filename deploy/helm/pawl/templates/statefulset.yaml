{{- $name := include "pawl.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
{{ include "pawl.metadata" (list . "") }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-replicas
  # No replica waits for another to start. Updates still go one at a time.
  podManagementPolicy: Parallel
  # Nodes learn of a new replica before the next old one leaves.
  minReadySeconds: {{ .Values.shutdown.delaySeconds }}
  selector:
    matchLabels:
      {{- include "pawl.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "pawl.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "pawl.pod" . | nindent 6 }}
      # After the drain, pawl gives open requests 20 s.
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.drainSeconds 25 }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "pawl.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: pawl
          {{- include "pawl.container" . | nindent 10 }}
          args:
            {{- include "pawl.args" . | nindent 12 }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if dig "limits" "memory" "" (.Values.resources | default dict) }}
            - name: GOMEMLIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: pawl-api, containerPort: 6444}
            - {name: pawl-grpc, containerPort: 6445}
            - {name: pawl-metrics, containerPort: 6446}
          # No exec probe: a fault in the container runtime can time those out.
          startupProbe:
            httpGet: {path: /livez, port: pawl-metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            grpc: {port: 6445}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: pawl-metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: {{ .Values.shutdown.delaySeconds }}}
          resources: {{ .Values.resources | default dict | toJson }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/pawl}
            - {name: tls, mountPath: /etc/pawl/tls, readOnly: true}
            {{- if .Values.clientCertificates.caConfigMap }}
            - {name: client-ca, mountPath: /etc/pawl/client-ca, readOnly: true}
            {{- end }}
            {{- if .Values.ledger.tlsSecret }}
            - {name: ledger-tls, mountPath: /etc/pawl/ledger, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: tls
          secret:
            secretName: {{ include "pawl.tlsSecret" . | quote }}
            # Named keys make the kubelet wait until the Secret has them.
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
        {{- with .Values.clientCertificates.caConfigMap }}
        - name: client-ca
          configMap: {name: {{ quote . }}}
        {{- end }}
        {{- with .Values.ledger.tlsSecret }}
        - name: ledger-tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if not .Values.ledger.persistent }}
        - name: state
          emptyDir: {}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if .Values.ledger.persistent }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.ledger.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.ledger.size }}}
  {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "pawl.metadata" (list . "") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "pawl.selector" . | nindent 6 }}
