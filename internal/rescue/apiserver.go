package rescue

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// blindDials is how many connections to a single address are tried for one that leads to a poisoned apiserver.
const blindDials = 3

// An apiserver is a source that may be poisoned. It is read over one link, since a balancer may hide several.
type apiserver struct {
	*pass
	source
	upstream *upstream.Upstream
	link     *upstream.Link
	hangUp   func() // nil if the link is the pool's
	send     sender
	// poisoned is set if the guard says so, or it has shown a lost object; held only for the latter.
	poisoned, held bool
	// reached is set once it has answered, and gone once nothing listens at its address.
	reached, gone bool
	known         map[schema.GroupResource]bool
}

func (p *pass) newAPIServer(u *upstream.Upstream, link *upstream.Link, poisoned bool) *apiserver {
	a := &apiserver{pass: p, upstream: u, link: link, poisoned: poisoned, known: map[schema.GroupResource]bool{}}
	a.source = source{todo: []task{{}}, do: a.do}
	a.send = func(ctx context.Context, request *upstream.Request) (*upstream.Response, error) {
		response, err := a.link.Ask(ctx, request)
		a.reached = a.reached || err == nil
		return response, err
	}
	return a
}

// visit works on what is left to do, on a new link if need be.
func (a *apiserver) visit(ctx context.Context) (err error) {
	if a.link == nil || !a.link.Usable() {
		if a.close(); a.link != nil {
			a.poisoned = false // The next link may lead to another process.
		}
		if a.link, a.hangUp, err = a.upstream.DialPrivate(ctx, newRequest(nil, "")); err != nil {
			// A process that does not listen has no watch cache.
			a.gone = errors.Is(err, syscall.ECONNREFUSED)
			a.failAll(errors.New("the apiserver cannot be reached"))
			return nil
		}
		a.gone = false
	}
	return a.work(ctx)
}

func (a *apiserver) close() {
	if a.hangUp != nil {
		a.hangUp()
	}
}

// chooseServers takes every apiserver, since the guard can test for poison only with objects that it has seen. Those
// that it has found poisoned come first.
func (p *pass) chooseServers() {
	links := p.Guard.PoisonedLinks(p.first.Domain)
	if p.Pool.Shared() {
		u := p.Pool.All()[0]
		if i := slices.IndexFunc(links, func(l *upstream.Link) bool { return l.Usable() && l.CanAsk(identity.Own()) }); i >= 0 {
			p.servers = append(p.servers, p.newAPIServer(u, links[i], true))
		}
		for range blindDials {
			p.servers = append(p.servers, p.newAPIServer(u, nil, false))
		}
		return
	}
	for _, u := range p.Pool.All() {
		if slices.ContainsFunc(links, func(l *upstream.Link) bool { return l.Upstream() == u }) {
			p.servers = slices.Insert(p.servers, 0, p.newAPIServer(u, nil, true))
		} else {
			p.servers = append(p.servers, p.newAPIServer(u, nil, false))
		}
	}
}
