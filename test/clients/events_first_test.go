//go:build clients

package clients

import (
	"encoding/json"
	"strconv"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

const parents = 6

// testEventsFirst runs a Python controller through a pawl whose only apiserver sends its events late.
func (s *stage) testEventsFirst(t *testing.T) {
	var running sync.WaitGroup
	for name, flags := range map[string][]string{"without": nil, "with": {"--events-first=" + cluster.Admin.User}} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				faults, guarded := s.reconcile(t, s.newNamespace(t, name+"-events-first"), flags), flags != nil
				t.Logf("faults for %d parents: %v", parents, faults)
				for _, fault := range []string{"duplicate", "create", "update", "patch", "status", "delete"} {
					if count, counted := faults[fault]; !counted || (count == 0) != guarded {
						t.Errorf("%s: got %d faults, want none: %t", fault, count, guarded)
					}
				}
			})
		})
	}
	running.Wait()
}

// reconcile counts the duplicate children, and for each kind of write those that the controller's cache lacked.
func (s *stage) reconcile(t *testing.T, namespace string, flags []string) (faults map[string]int) {
	t.Helper()
	pawl := pawltest.New(t, pawltest.Options{Upstreams: []cluster.Endpoint{s.lagging.Endpoint}, Flags: flags})
	missed := runner(t, pawl.Endpoint, "python3", "-B")("python/reconcile.py", namespace, strconv.Itoa(parents))
	must(t, json.Unmarshal([]byte(missed), &faults))
	// The controller has deleted each parent's first child.
	left, err := s.admin.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	faults["duplicate"] = len(left.Items)
	return faults
}
