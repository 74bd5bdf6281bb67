package upstream

import (
	"context"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/internal/identity"
)

// This file is for callers that choose an upstream or a link themselves.

// All returns the upstreams, ready or not.
func (p *Pool) All() []*Upstream { return slices.Clone(p.upstreams) }

// Ready returns the upstreams that passed their latest /readyz. If none did, it returns those that serve all the same
// and are not starting.
func (p *Pool) Ready() []*Upstream {
	if ready := slices.DeleteFunc(p.All(), func(u *Upstream) bool { return !u.latestHealth().ready }); len(ready) > 0 {
		return ready
	}
	return slices.DeleteFunc(p.All(), func(u *Upstream) bool { return !u.latestHealth().started })
}

// Link returns a link to the upstream that carries req, for Ask. It dials if there is none.
func (u *Upstream) Link(ctx context.Context, req *Request) (*Link, error) {
	link, err := u.reserve(ctx, req, nil)
	if err != nil {
		return nil, err
	}
	link.Keep()
	link.conn.Release()
	return link, nil
}

// Ask sends a request to this upstream and no other, once, without Vet.
func (u *Upstream) Ask(ctx context.Context, req *Request) (*Response, error) {
	link, err := u.reserve(ctx, req, nil)
	if err != nil {
		return nil, err
	}
	return link.send(ctx, req)
}

// HTTP1 reports whether the latest link is a bundle, on which each open request takes a connection.
func (u *Upstream) HTTP1() bool { return u.http1.Load() }

// RejectsOwn reports whether pawl's credential got a 401 when it was last sent. Each one ends a link's use.
func (u *Upstream) RejectsOwn() bool { return u.rejectsOwn.Load() }

// DialPrivate makes a link, fit for req, that the pool gives to nobody else. The caller must call done.
func (u *Upstream) DialPrivate(ctx context.Context, req *Request) (link *Link, done func(), err error) {
	if link, err = u.connect(ctx, classOf(req)); err != nil {
		return nil, nil, err
	}
	return link, func() { _ = link.conn.Close() }, nil
}

// Keep counts as a use of the link, so that the pool does not close it as idle.
func (l *Link) Keep() { l.used.Store(time.Now().Unix()) }

// CanAsk reports whether a credential may travel on the link. pawl's own links take only its own credential, and a link
// for proven credentials takes no unproven one. pawl's own token may go with other proven ones: unlike a certificate it
// belongs to one request, and lends nothing to the others on the connection. But not while it is rejected.
func (l *Link) CanAsk(credential identity.Credential) bool {
	if credential.IsOwn() == l.class.own {
		return credential.Proven() || !l.class.proven
	}
	config := &l.upstream.pool.dialer.config
	return credential.IsOwn() && l.class.proven && !config.HasCertAuth() && !config.HasCertCallback() && !l.upstream.RejectsOwn()
}

// Ask sends a request over this link and no other, once, without Vet. It fails at once if the link is closed
// or full, or may not take the credential.
func (l *Link) Ask(ctx context.Context, req *Request) (*Response, error) {
	if !l.CanAsk(req.Credential) || l.conn.Reserve() != nil {
		return nil, ErrTryAnotherLink
	}
	return l.send(ctx, req)
}

// Usable reports whether the link can take a request now.
func (l *Link) Usable() bool { return !l.Closed() && l.conn.Available() > 0 }
