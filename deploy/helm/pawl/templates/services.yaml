apiVersion: v1
kind: Service
{{ include "pawl.metadata" (list . "") }}
spec:
  selector:
    {{- include "pawl.selector" . | nindent 4 }}
  # A session's floor is one replica's, so all of a client's connections should reach the same one.
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP: {timeoutSeconds: 86400}
  ports:
    - {name: pawl-api, port: 6444, targetPort: pawl-api, appProtocol: tcp}
---
# Reaches each replica, ready or not, for commands and metrics.
apiVersion: v1
kind: Service
{{ include "pawl.metadata" (list . "-replicas") }}
    pawl: replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "pawl.selector" . | nindent 4 }}
  ports:
    - {name: pawl-grpc, port: 6445, targetPort: pawl-grpc, appProtocol: tcp}
    - {name: pawl-metrics, port: 6446, targetPort: pawl-metrics, appProtocol: http}
