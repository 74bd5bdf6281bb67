package report

import (
	"fmt"
	"testing"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

func TestUnprotectedResourcesAreBoundedAndAllCounted(t *testing.T) {
	const resources = 2 * maxUnprotected
	reporter := New(nil)
	firsts := 0
	for i := range 2 * resources {
		if reporter.addUnprotected(fmt.Sprint("resource-", i%resources), "opaque-revision") {
			firsts++
		}
	}
	var described pawlv1.GetStatusResponse
	reporter.describeCounts(&described)
	var requests uint64
	for _, r := range described.GetUnprotectedResources() {
		requests += r.GetRequests()
	}
	if rows := len(described.GetUnprotectedResources()); rows != maxUnprotected+1 || firsts != rows || requests != 2*resources {
		t.Errorf("%d rows, %d firsts and %d requests; want %d, the same, and %d", rows, firsts, requests, maxUnprotected+1, 2*resources)
	}
}
