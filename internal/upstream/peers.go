package upstream

import (
	"context"
	"sync"
	"time"
)

const (
	// peerDials new connections in a row reach two apiservers behind a round-robin balancer.
	peerDials = 2
	// peerLinkLife is how long all callers of Peers share one set of new connections.
	// It is under the time between two probes of a resource, so that each meets a new set.
	peerLinkLife = 4 * time.Second
)

// peerLinks are the links that were lately dialed to see what else is behind a single address.
type peerLinks struct {
	mu      sync.Mutex
	classes map[class]*peerLinkSet
}

type peerLinkSet struct {
	made  time.Time
	links func() []*Link // dials at its first call
}

// Peers returns links, fit for req, that between them reach as many different
// apiservers as the pool can find: one for each ready upstream or, behind a
// single address, a few that were dialed within the last seconds.
func (p *Pool) Peers(ctx context.Context, req *Request) []*Link {
	if p.shared {
		return p.newPeers(req)
	}
	var links []*Link
	for _, u := range p.Ready() {
		if link, err := u.Link(ctx, req); err == nil {
			links = append(links, link)
		}
	}
	return links
}

func (p *Pool) newPeers(req *Request) []*Link {
	want := classOf(req)
	p.peerLinks.mu.Lock()
	set := p.peerLinks.classes[want]
	if set == nil || time.Since(set.made) > peerLinkLife {
		set = &peerLinkSet{made: time.Now(), links: sync.OnceValue(func() []*Link { return p.dialPeers(want) })}
		p.peerLinks.classes[want] = set
	}
	p.peerLinks.mu.Unlock()
	return set.links()
}

// dialPeers does not wait long for the rest once it has one: a frozen apiserver accepts a connection and never
// finishes the handshake. How long is long follows from the first, so that a slow network still has them.
func (p *Pool) dialPeers(want class) (links []*Link) {
	ctx, cancel := context.WithTimeout(p.ctx, peerLinkLife)
	defer cancel()
	began, dialed := time.Now(), make(chan *Link)
	for range peerDials {
		go func() {
			link, _ := p.upstreams[0].connect(ctx, want) // The health check reports failures.
			dialed <- link
		}()
	}
	for range peerDials {
		if link := <-dialed; link != nil {
			link.probesOnly.Store(true)
			p.upstreams[0].add(link)
			links = append(links, link)
			took := time.Since(began)
			defer time.AfterFunc(max(time.Second-took, took), cancel).Stop()
		}
	}
	return links
}

// AllowWork lets a link from Peers take work. One that was found good spares that work a dial and its Vet.
func (l *Link) AllowWork() { l.probesOnly.Store(false) }
