package proxy

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

// keepLostObjects freezes the cache's copies when an incident opens, and saves those that the survey finds lost.
func (p *Proxy) keepLostObjects(change guard.Change, incident ledger.Incident) {
	if p.caching.cache == nil {
		return
	}
	// A domain has one incident in each epoch. Its id and time may yet change to another replica's.
	type key struct {
		domain string
		epoch  uint64
	}
	switch change {
	case guard.Opened:
		p.caching.copies.Store(key{incident.Domain, incident.Epoch}, p.caching.cache.Copies())
	case guard.Surveyed:
		held, _ := p.caching.copies.LoadAndDelete(key{incident.Domain, incident.Epoch})
		copies, _ := held.(cache.Copies)
		if objects := lostObjects(copies, incident.Lost); len(objects) > 0 {
			if err := manifests.In(p.dir.Path()).Save(manifests.Incident{Domain: incident.Domain, Opened: incident.Opened}, objects); err != nil {
				p.log.Error("the copies of lost objects were not kept", "incident", incident.ID, "cause", err)
			}
		}
	case guard.Acknowledged:
	}
}

func lostObjects(copies cache.Copies, lost []ledger.Loss) (objects []manifests.Object) {
	vanished := map[string]bool{}
	for _, loss := range lost {
		vanished[loss.Recorded.UID] = loss.Fate == ledger.Vanished
	}
	size := 0
	for _, loss := range lost {
		// What a resurrected object lost is its deletion.
		if loss.Fate == ledger.Resurrected || size > manifests.MaxBytes {
			continue
		}
		o := loss.Object
		resource := schema.GroupResource{Group: o.Resource.Group, Resource: o.Resource.Name}
		if manifest, ok := copies.Manifest(resource, o.Namespace, o.Name, loss.Recorded.UID, func(uid string) bool { return vanished[uid] }); ok {
			size += len(manifest)
			objects = append(objects, manifests.Object{
				Group: resource.Group, Version: o.Version, Resource: resource.Resource, Namespace: o.Namespace, Name: o.Name, Manifest: manifest,
			})
		}
	}
	return objects
}
