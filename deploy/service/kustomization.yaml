# Sets KUBECONFIG to the one that the Helm release "pawl" ships to the operator's namespace. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

# A merge finds a container by its name, so the first one is called pawl-client while the patch is applied.
patches:
  - target: &workloads {group: apps, kind: Deployment|StatefulSet, labelSelector: pawl!=skip}
    patch: |
      - {op: move, from: /spec/template/spec/containers/0/name, path: /spec/template/spec/containers/0/ownName}
      - {op: add, path: /spec/template/spec/containers/0/name, value: pawl-client}
  - target: *workloads
    path: patch.yaml
  - target: *workloads
    patch: |
      - {op: move, from: /spec/template/spec/containers/0/ownName, path: /spec/template/spec/containers/0/name}
