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
            - {name: KUBECONFIG, value: /etc/pawl/kubeconfig}
          volumeMounts:
            - {name: pawl-kubeconfig, mountPath: /etc/pawl, readOnly: true}
      volumes:
        - name: pawl-kubeconfig
          configMap:
            name: pawl-kubeconfig
            # Named keys make the kubelet wait until the ConfigMap has them.
            items:
              - {key: kubeconfig, path: kubeconfig}
              - {key: ca.crt, path: ca.crt}
