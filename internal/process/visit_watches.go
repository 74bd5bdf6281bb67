package process

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// Delivers gives an accepted watch the record of what it has been sent.
func (v *Visit) Delivers(sent *delivery.Watch) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	v.watch.sent = sent
}

// CutOff says, before End, that pawl or an apiserver ended the watch. Its informer is waited for until some time has passed.
func (v *Visit) CutOff(failed bool) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	v.p.view.cutOff(v.read.Collection, failed, time.Now())
}

// owns reports whether the watches of a collection are the caller's. At an address, other users are other processes.
func (v *Visit) owns(key ledger.Collection) bool { return v.p.exact || key.User == v.user }

// Watches returns the caller's open watches of a resource.
func (v *Visit) Watches(resource schema.GroupResource) (open []*delivery.Watch) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	for key, c := range v.p.view.collections {
		if groupResource(key.Resource) == resource && v.owns(key) {
			open = c.appendSent(open)
		}
	}
	return open
}

// View returns the caller's open watches, and names the collections whose informers have yet to come back.
func (v *Visit) View() (open []*delivery.Watch, down []string) {
	v.t.mu.Lock()
	defer v.t.mu.Unlock()
	now := time.Now()
	var awaited []ledger.OldWatch
	for key, c := range v.p.view.collections {
		if !v.owns(key) {
			continue
		}
		if open = c.appendSent(open); c.down > 0 && now.Before(c.downUntil) {
			awaited = append(awaited, ledger.OldWatch{Collection: key})
		}
	}
	return open, describeAll(awaited)
}
