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
          # Go clients follow tokenFile. The JavaScript client takes exec, and for the empty token so does Python's.
          token: ""
          tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
          exec:
            apiVersion: client.authentication.k8s.io/v1beta1
            interactiveMode: Never
            command: sh
            args:
              - -c
              - >-
                read -r token <"$0";
                printf '{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential",
                "status": {"token": "%s", "expirationTimestamp": "2000-01-01T00:00:00Z"}}' "$token"
              - /var/run/secrets/kubernetes.io/serviceaccount/token
    contexts:
      - name: pawl
        context:
          cluster: pawl
          user: pawl
          namespace: {{ quote . }}
    current-context: pawl
{{- end }}
