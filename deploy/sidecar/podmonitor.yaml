# For the Prometheus Operator: scrapes the sidecars of every namespace. It is no part of the component; apply it once.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: pawl-sidecars
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {pawl: sidecar}
  podMetricsEndpoints:
    - port: pawl-metrics
      interval: 15s
      relabelings:
        - {targetLabel: job, replacement: pawl}
