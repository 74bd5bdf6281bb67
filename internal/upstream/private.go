package upstream

import (
	"context"
	"slices"
	"time"
)

// All returns the upstreams, ready or not.
func (p *Pool) All() []*Upstream { return slices.Clone(p.upstreams) }

// DialPrivate makes a link, fit for req, that the pool gives to nobody else. The caller must call done.
func (u *Upstream) DialPrivate(ctx context.Context, req *Request) (link *Link, done func(), err error) {
	if link, err = u.connect(ctx, classOf(req)); err != nil {
		return nil, nil, err
	}
	return link, func() { _ = link.conn.Close() }, nil
}

// Keep counts as a use of the link, so that the pool does not close it as idle.
func (l *Link) Keep() { l.used.Store(time.Now().Unix()) }
