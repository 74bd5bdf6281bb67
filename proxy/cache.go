package proxy

import (
	"context"

	"github.com/pawl-proxy/pawl/internal/upstream"
)

// This file is where a request meets the cache.

// caching is the proxy's part of the cache.
type caching struct{}

func (p *Proxy) wireCache() error { return nil }

// readThroughCache serves an enforced get or list whose plan is Quorum or Recent.
func (p *Proxy) readThroughCache(x *exchange, r reading) error { return p.readQuorum(x, r) }

// watchThroughCache serves an enforced watch. Its plan is AsAsked if it starts at r.asked().
func (p *Proxy) watchThroughCache(x *exchange, r reading) error { return p.relayWatch(x, r) }

// shareList gets the answer to a quorum list. The answer's Sent must be after x arrived.
func (p *Proxy) shareList(x *exchange, _ *upstream.Request, fetch func(context.Context) (*upstream.Response, error)) (*upstream.Response, error) {
	return fetch(x.ctx)
}
