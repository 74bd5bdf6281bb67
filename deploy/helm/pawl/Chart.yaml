apiVersion: v2
name: pawl
description: A proxy that stops Kubernetes controllers from seeing the cluster go back in time
type: application
version: 0.1.0
appVersion: dev
# The first version whose kubelet can sleep before it stops a container that has no shell.
kubeVersion: ">=1.30.0-0"
