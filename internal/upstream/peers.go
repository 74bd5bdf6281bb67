package upstream

import (
	"context"
	"sync"
	"time"
)

const (
	// scoutCount new connections in a row reach two apiservers behind a round-robin balancer.
	scoutCount = 2
	// scoutLife is how long all callers of Peers share one set of new connections.
	// It is under the time between two probes of a resource, so that each meets a new set.
	scoutLife = 4 * time.Second
)

// scouts are the links that were lately dialed to see what else is behind a single address.
type scouts struct {
	mu    sync.Mutex
	lanes map[lane]*scoutSet
}

type scoutSet struct {
	made  time.Time
	once  sync.Once
	links []*Link
}

// Peers returns links, fit for req, that between them reach as many different
// apiservers as the pool can find: one for each ready upstream or, behind a
// single address, a few that were dialed within the last seconds.
func (p *Pool) Peers(ctx context.Context, req *Request) []*Link {
	if p.shared {
		return p.scout(req)
	}
	var links []*Link
	for _, u := range p.upstreams {
		if !u.ready() {
			continue
		}
		if link, err := u.reserve(ctx, req, nil); err == nil {
			link.used.Store(time.Now().Unix())
			link.conn.Release()
			links = append(links, link)
		}
	}
	return links
}

func (p *Pool) scout(req *Request) []*Link {
	want := laneOf(req)
	p.scouts.mu.Lock()
	set := p.scouts.lanes[want]
	if set == nil || time.Since(set.made) > scoutLife {
		set = &scoutSet{made: time.Now()}
		if p.scouts.lanes == nil {
			p.scouts.lanes = map[lane]*scoutSet{}
		}
		p.scouts.lanes[want] = set
	}
	p.scouts.mu.Unlock()

	set.once.Do(func() { set.links = p.dialScouts(want) })
	return set.links
}

// dialScouts does not wait long for the rest once it has one: a frozen apiserver accepts a connection and never
// finishes the handshake. How long is long follows from the first, so that a slow network still has scouts.
func (p *Pool) dialScouts(want lane) (links []*Link) {
	ctx, cancel := context.WithTimeout(p.ctx, scoutLife)
	defer cancel()
	began, dialed := time.Now(), make(chan *Link)
	for range scoutCount {
		go func() {
			link, _ := p.upstreams[0].connect(ctx, want) // The health check reports failures.
			dialed <- link
		}()
	}
	for range scoutCount {
		if link := <-dialed; link != nil {
			link.scout.Store(true)
			p.upstreams[0].adopt(link)
			links = append(links, link)
			took := time.Since(began)
			defer time.AfterFunc(max(time.Second-took, took), cancel).Stop()
		}
	}
	return links
}

// Enlist lets a link from Peers take work. One that was found good spares that work a dial and its checks.
func (l *Link) Enlist() { l.scout.Store(false) }
