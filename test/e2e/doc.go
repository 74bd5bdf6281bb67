// Package e2e tests the pawl command against real etcd and kube-apiservers.
//
// Tests named TestGuarantee* show a fault without pawl and then its absence through pawl. They must pass on every
// supported Kubernetes version; "make test-versions" runs them on the old ones.
package e2e
