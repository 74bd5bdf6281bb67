# Every write but those of Leases and Events, which a process may make without leading.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    resources:
      - {group: coordination.k8s.io}
      - {group: events.k8s.io}
      - {group: "", resources: [events]}
      - {group: authentication.k8s.io}
      - {group: authorization.k8s.io}
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
