package guard

import (
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// maxIdentity bounds the bytes of an object's namespace, name and UID in the inventory. A check puts the name in a URL,
// at up to three times its length, and balancers refuse URLs from 8 KiB on.
const maxIdentity = 2048

// A Source says what an observation is worth. No revision that a client chose, or that a dry run echoes, may be observed.
type Source int

const (
	// Committed state was in storage at some time: an event, a write's result, or a cache's answer.
	Committed Source = iota
	// Current state was in storage after the request arrived: the answer to a quorum read.
	Current
	// Created is the result of a create.
	Created
	// deleted is the object of a DELETED event.
	deleted
)

// Gave records that the client is given a revision that says nothing of storage, such as that of a list at an exact revision.
func (p *Pass) Gave(revision consistency.Revision) {
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	if s := p.g.scope(p.resource()); !s.renewedAfter(p.arrived) {
		p.give(s, revision)
	}
}

// SawRevision records a revision that the client is given: that of a list, or of an object on its own.
func (p *Pass) SawRevision(revision consistency.Revision, source Source) {
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	p.show(revision, source)
}

// show needs the guard's lock.
func (p *Pass) show(revision consistency.Revision, source Source) {
	if revision == p.from {
		return // A bookmark may repeat the client's own revision.
	}
	home := p.recording(revision)
	if s := p.g.scope(p.resource()); s.home != nil && !s.renewedAfter(p.arrived) {
		s.home.shown = max(s.home.shown, revision)
		p.give(s, revision)
	}
	switch {
	case home == nil:
	case source == Current && revision < p.highWater:
		p.suspect(home, ledger.Key{Resource: p.resource()})
	default:
		p.g.records.raise(p.ref, revision, time.Now())
	}
}

// SawObject records an object of a get, a list or a write.
func (p *Pass) SawObject(meta wire.Meta, source Source) {
	revision, _ := consistency.ParseRevision(meta.ResourceVersion)
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	if home := p.recording(revision); home != nil {
		home.shown = max(home.shown, revision)
		p.take(home, meta, revision, source)
	}
}

// SawEvent records the object of a watch event.
func (p *Pass) SawEvent(event wire.Event) {
	switch event.Type {
	case watch.Added, watch.Modified:
		p.SawObject(event.Meta, Committed)
	case watch.Deleted:
		p.SawObject(event.Meta, deleted)
	case watch.Bookmark, watch.Error:
	}
}

func (p *Pass) take(home *domain, meta wire.Meta, revision consistency.Revision, source Source) {
	records := &p.g.records
	object := ledger.Object{Ref: p.ref, Sighting: consistency.Sighting{UID: meta.UID, Revision: revision}}
	object.Namespace, object.Name = meta.Namespace, meta.Name
	if source == deleted {
		object.State = ledger.Deleted
	}
	if source == Created && revision <= p.highWater {
		home.doubted = time.Now()
		p.suspect(home, ledger.Key{Resource: p.resource()})
		return
	}
	if home == p.g.events || !addressable(meta) || p.g.isSentinel(object.Key) {
		records.raise(p.ref, revision, time.Now())
		if home != p.g.events && len(meta.Namespace)+len(meta.Name)+len(meta.UID) > maxIdentity {
			p.g.noteUnrecorded(home, p.resource())
		}
		return
	}
	known, _ := records.find(object.Key)
	overtakes := source == Current && known.seen.Before(p.arrived)
	switch {
	case revision > known.Revision,
		revision == known.Revision && known.State != ledger.Live && overtakes:
		records.put(object, time.Now())
	case revision < known.Revision && overtakes:
		p.suspect(home, object.Key)
	}
}

// addressable reports whether a check can get the object again. An aggregated API could send a name that leads a
// check, with pawl's credential, to another path.
func addressable(meta wire.Meta) bool {
	return meta.Name != "" && meta.UID != "" && len(meta.Namespace)+len(meta.Name)+len(meta.UID) <= maxIdentity &&
		len(content.IsPathSegmentName(meta.Name))+len(content.IsPathSegmentName(meta.Namespace)) == 0
}

// SawAbsent records that a quorum get did not find the object that the request names.
func (p *Pass) SawAbsent() {
	p.withLive(func(home *domain, known record) { p.suspect(home, known.Key) })
}

// SawDelete records that a delete of the object that the request names was accepted.
func (p *Pass) SawDelete() {
	p.withLive(func(_ *domain, known record) {
		known.State = ledger.Deleting
		p.g.records.put(known.Object, time.Now())
	})
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	// A restore may bring back an object that pawl never saw, and no survey would find it.
	if known, ok := p.g.records.find(p.ref.Key); (!ok || known.State == ledger.Missing) && !passesFences(p.resource()) {
		if home := p.recording(1); home != nil {
			p.g.noteUnrecorded(home, p.resource())
		}
	}
}

// withLive calls do if the named object was recorded as live before the request arrived.
func (p *Pass) withLive(do func(home *domain, known record)) {
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	if known, ok := p.g.records.find(p.ref.Key); ok && known.State == ledger.Live && known.seen.Before(p.arrived) {
		if home := p.recording(known.Revision); home != nil {
			do(home, known)
		}
	}
}

// SawTrouble records an upstream 410 or a storage timeout. The domain is checked before it is served again.
func (p *Pass) SawTrouble() {
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	if home := p.g.scope(p.resource()).home; home != nil {
		home.doubted = time.Now()
	}
}

// recording returns the domain whose records may take a revision from this request, if any. Behind a fence the
// records stand still: they are what the survey compares with.
func (p *Pass) recording(revision consistency.Revision) *domain {
	s := p.g.scope(p.resource())
	if revision == 0 || s.renewedAfter(p.arrived) {
		return nil
	}
	if s.home == nil {
		s.home = p.g.domain(domainName(p.resource().Group))
	}
	if p.tainted || s.home.unprotected != "" || s.home.open != 0 || s.fence() != 0 && s.home != p.g.events {
		return nil
	}
	return s.home
}

// suspect has an object, or without a name its resource, checked before the answer goes out.
func (p *Pass) suspect(home *domain, key ledger.Key) {
	check := p.g.request(home, brief{thorough: true, suspects: []ledger.Key{key}, link: p.link})
	if p.resource() != leases && !p.request.Observe {
		p.await(check)
	}
}
