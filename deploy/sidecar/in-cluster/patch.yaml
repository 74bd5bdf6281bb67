apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: pawl
          env:
            - {name: PAWL_TLS_CERT_FILE, value: /etc/pawl/tls/tls.crt}
            - {name: PAWL_TLS_PRIVATE_KEY_FILE, value: /etc/pawl/tls/tls.key}
          volumeMounts:
            - {name: pawl-tls, mountPath: /etc/pawl/tls, readOnly: true}
      containers:
        - name: pawl-client
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
            - {name: KUBERNETES_SERVICE_PORT, value: "6444"}
          volumeMounts:
            - {name: pawl-service-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: pawl-service-account, subPath: ca.crt, mountPath: /var/run/pawl/ca.crt, readOnly: true}
      volumes:
        - name: pawl-tls
          secret: {secretName: pawl-sidecar-tls}
        # What Kubernetes would mount there, but with pawl's CA.
        - name: pawl-service-account
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3607}
              - downwardAPI:
                  items:
                    - path: namespace
                      fieldRef: {fieldPath: metadata.namespace}
              - secret:
                  name: pawl-sidecar-tls
                  items:
                    - {key: ca.crt, path: ca.crt}
