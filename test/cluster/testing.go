package cluster

import "testing"

// New starts a cluster that ends with the test. If the test fails, it shows the end of the servers' logs.
func New(tb testing.TB, options Options) *Cluster {
	tb.Helper()
	c, err := Start(tb.Context(), options)
	if err != nil {
		tb.Fatalf("start a cluster: %v", err)
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Log("the cluster's logs end with:\n" + c.Logs(8))
		}
		if err := c.Close(); err != nil {
			tb.Errorf("close the cluster: %v", err)
		}
	})
	return c
}
