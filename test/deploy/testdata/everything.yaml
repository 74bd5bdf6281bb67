image: {pullSecrets: [registry]}
replicas: 1
mode: observe
enforceUsers: [admin, "CN=a,O=b"]
observeUsers: [system:serviceaccount:databases:operator]
onRollback: [fence, metrics.k8s.io=resync]
heartbeat: false
cache: {resources: [pods, statefulsets.apps, prometheusrules.monitoring.coreos.com], memory: 64Mi}
clientCertificates: {caConfigMap: client-ca, users: [alice], groups: [developers]}
ledger: {persistent: false, tlsSecret: etcd-client}
shutdown: {delaySeconds: 3, drainSeconds: 1}
monitoring: {serviceMonitor: true, prometheusRule: true, dashboard: true, labels: {release: prometheus}}
resources: null
podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: null}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {pawl: replica}}}
podLabels: {team: platform}
podAnnotations: {note: "yes"}
extraArgs: [--audit-log-path=/var/log/pawl/audit.log]
extraEnv: [{name: PAWL_LOG_LEVEL, value: debug}]
extraVolumes: [{name: logs, emptyDir: {}}]
extraVolumeMounts: [{name: logs, mountPath: /var/log/pawl}]
