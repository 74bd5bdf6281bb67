{{- range include "pawl.clientNamespaces" . | fromYamlArray }}
---
apiVersion: v1
kind: ConfigMap
{{ include "pawl.metadata" (list $ "-kubeconfig" .) }}
# The certificates Job adds ca.crt.
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    clusters:
      - name: pawl
        cluster:
          server: https://{{ include "pawl.host" $ }}:6444
          certificate-authority: ca.crt
    users:
      - name: pawl
        user:
          tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    contexts:
      - name: pawl
        context:
          cluster: pawl
          user: pawl
          namespace: {{ quote . }}
    current-context: pawl
{{- end }}
