# The model of every pod: with its defaults and managed fields, about 4 KB as JSON.
metadata:
  name: model
  namespace: default
  annotations:
    prometheus.io/port: "9090"
    prometheus.io/scrape: "true"
  labels:
    app: model
    pod-template-hash: model
    tier: backend
  ownerReferences:
    - {apiVersion: apps/v1, kind: ReplicaSet, name: model, uid: model, controller: true, blockOwnerDeletion: true}
spec:
  nodeName: model
  containers:
    - name: server
      image: registry.example.com/shop/server:1.42.7
      args: [--listen=:8080, --metrics=:9090, --config=/etc/server/config.yaml]
      env:
        - {name: LOG_LEVEL, value: info}
        - {name: DATABASE_URL, value: "postgres://database.shop.svc.cluster.local:5432/shop"}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      ports:
        - {name: http, containerPort: 8080}
        - {name: metrics, containerPort: 9090}
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {memory: 256Mi}
      readinessProbe: {httpGet: {path: /readyz, port: http}}
      volumeMounts:
        - {name: config, mountPath: /etc/server}
  volumes:
    - {name: config, configMap: {name: server}}
