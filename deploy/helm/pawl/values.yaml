# docs/deploying.md explains the choices.

image:
  # No image is published. "make image" builds pawl:dev; push it to your registry and name it here.
  repository: pawl
  # The default is the chart's appVersion. A digest outranks the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# Each of these namespaces gets the ConfigMap NAME-kubeconfig, as does the release's own. They must exist.
clientNamespaces: []

# enforce or observe, and the users that are exceptions.
mode: enforce
enforceUsers: []
observeUsers: []
# session or linearizable.
reads: session
# As --on-rollback takes them: fence, resync, or GROUP=either.
onRollback: []
# The apiservers' URLs. The default is the Service "kubernetes".
upstreams: []
# Each replica updates an object every second, which shows any restore that loses more than that.
heartbeat: true
# leases or configmaps. Take configmaps where Leases have an etcd of their own: a Lease then shows no restore of the rest.
heartbeatResource: leases

# Leases, as NAMESPACE/NAME or "*", whose holder may write only during its term, and takes them only with current watches.
# pawl gets the right to get each, so their namespaces must exist. With "*" it may get every Lease.
leaderLeases: []
# Users, or "*", whose writes are answered only after their own watches were sent the event.
eventsFirst: []

# Gives pawl's own requests a priority level of their own, so that other service accounts cannot starve its checks.
flowSchema:
  enabled: false
  # An existing level to use. By default the chart makes one with these shares; the apiserver's own levels have 245 in all.
  priorityLevel: ""
  shares: 20
  # The lowest wins. The apiserver's schemas for service accounts have 900 and 9000.
  matchingPrecedence: 850

cache:
  # Plural names with their group, such as pods or deployments.apps. pawl gets the right to read all of each.
  resources: []
  # The default is a quarter of resources.limits.memory, or 512Mi without one. What the cache gets, clients do not.
  memory: ""

# After a rollback pawl saves the lost objects that its own account may read. See docs/rescue.md.
rescue:
  # pawl gets the right to get and list every built-in resource but Secrets, in all namespaces. Whoever controls pawl can then read
  # every ConfigMap and pod spec. Without it pawl saves only cache.resources.
  enabled: false
  # The same for these groups of custom resources. "*" needs secrets, and is as good as cluster-admin: RBAC cannot keep Secrets
  # or nodes/proxy out of it.
  apiGroups: []
  # pawl gets the right to read every Secret, and writes the lost ones to its volume, unencrypted.
  secrets: false

# pawl gets the right to get pods, and so to read their specs, in clientNamespaces and its own. It then sees that a controller's
# container has restarted after a rollback, and stops refusing its deletes. rescue.enabled includes this right.
getPods: false

# For clients that present a certificate. pawl gets the right to impersonate exactly these users and groups.
clientCertificates:
  # A ConfigMap in the release's namespace whose ca.crt verifies them, such as kube-root-ca.crt.
  caConfigMap: ""
  users: []
  groups: []

tls:
  # chart, cert-manager or secret.
  source: chart
  # For cert-manager: {name, kind, group}. The default is a CA made for this release.
  issuerRef: {}
  # For secret: one in the release's namespace with tls.crt for NAME.NAMESPACE.svc, tls.key and ca.crt.
  secretName: ""

ledger:
  # Without a volume, a replica forgets its records and its fence when its pod is replaced.
  persistent: true
  # Kubernetes lets neither of these change after the installation.
  storageClassName: ""
  size: 1Gi
  # Shares incidents among the replicas, as etcd://HOST:PORT[,HOST:PORT][/PREFIX]. It must not be the cluster's own etcd.
  url: ""
  # A Secret in the release's namespace with ca.crt, tls.crt and tls.key for that etcd.
  tlsSecret: ""

shutdown:
  # How long a replica goes on as usual while the nodes take it out of the Service.
  delaySeconds: 10
  # The time over which it then ends its watches.
  drainSeconds: 5

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  prometheusRule: false
  # Labels by which your Prometheus selects them.
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

# pawl stays within the memory limit, and refuses what would not fit. 1Gi carries 5,000 watches of one user; see docs/limits.md.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

# On OpenShift, set the three IDs to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
