// Package clients runs real Kubernetes clients through pawl. Run it with "make test-clients".
package clients
