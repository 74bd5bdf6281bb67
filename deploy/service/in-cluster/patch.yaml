apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: pawl-client
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: pawl.pawl-system.svc}
            - {name: KUBERNETES_SERVICE_PORT, value: "6444"}
          volumeMounts:
            - {name: pawl-service-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        # What Kubernetes would mount there, but with pawl's CA.
        - name: pawl-service-account
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3607}
              - downwardAPI:
                  items:
                    - path: namespace
                      fieldRef: {fieldPath: metadata.namespace}
              - configMap:
                  name: pawl-kubeconfig
                  items:
                    - {key: ca.crt, path: ca.crt}
