package proxy

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// maxWatch is the shortest life that an apiserver gives, by default, to a watch without a timeout.
const maxWatch = 30 * time.Minute

// watch serves a watch.
func (p *Proxy) watch(x *exchange) error {
	o := x.options()
	if !x.observe {
		var cancel context.CancelFunc
		x.ctx, cancel = context.WithTimeout(x.ctx, lifetime(o))
		defer cancel()
	}
	defer p.streams.add(x)()

	// A watch from a revision is not a read: it starts exactly there, or it would skip events.
	r := reading{options: o}
	x.served = servedForwarded
	if o.opensWithState() || o.asked() == 0 {
		r = p.plan(x, o)
	}
	switch {
	case x.observe, !o.valid, o.Continue != "":
		return p.watchAsAsked(x, r)
	case r.need.Source == consistency.AsAsked && o.asked() == 0:
		p.unprotected(x, opaqueRevision)
		return p.watchAsAsked(x, r)
	}
	err := p.startWatch(x, r)
	if x.w.code == 0 && x.ctx.Err() != nil && !errors.As(err, new(*apierrors.StatusError)) {
		return wire.Retryable("no apiserver started the watch in time")
	}
	return err
}

func (p *Proxy) startWatch(x *exchange, r reading) error {
	if err := p.mayWatch(x, r); err != nil {
		return p.refuseInStream(x, r, err)
	}
	return p.watchThroughCache(x, r)
}

func lifetime(o options) time.Duration {
	if o.TimeoutSeconds != nil && *o.TimeoutSeconds != 0 {
		return time.Duration(min(*o.TimeoutSeconds, 1<<31)) * time.Second
	}
	return maxWatch - rand.N(maxWatch/10) //nolint:gosec // Jitter.
}

// relayWatch serves a watch from an apiserver, through a feed.
func (p *Proxy) relayWatch(x *exchange, r reading) error {
	if r.need.Source != consistency.AsAsked {
		return p.watchFromQuorum(x, r)
	}
	f, err := p.feeds.Open(x.ctx, p.feedSpec(x), r.asked())
	if refusal := (*feed.Refusal)(nil); errors.As(err, &refusal) {
		if refusal.StatusCode != http.StatusOK {
			return x.relay(refusal.Response)
		}
		_ = refusal.Body.Close()
		return p.watchAsAsked(x, r)
	} else if err != nil {
		return err
	}
	defer f.Close()
	return p.stream(x, r.options, f.Header, f.Encoding, func(w *watcher) error {
		w.opened(r.asked())
		return p.deliver(w, f)
	})
}

// watchRequest returns the client's watch as a plain, uncompressed HTTP request.
func (p *Proxy) watchRequest(x *exchange) *upstream.Request {
	req := p.request(x)
	req.LongLived = true
	for name := range req.Header {
		if name == "Accept-Encoding" || strings.HasPrefix(name, "Sec-Websocket-") {
			delete(req.Header, name)
		}
	}
	return req
}

func (p *Proxy) feedSpec(x *exchange) feed.Spec {
	req := p.watchRequest(x)
	return feed.Spec{Scope: x.scope(), Query: x.r.URL.Query(), Header: req.Header, Credential: req.Credential, Vet: req.Vet}
}

// follow goes on with a started watch from a revision up to which the client has everything.
func (p *Proxy) follow(w *watcher, from consistency.Revision) error {
	f, err := p.feeds.Open(w.x.ctx, p.feedSpec(w.x), from)
	if refusal := (*feed.Refusal)(nil); errors.As(err, &refusal) {
		_ = refusal.Body.Close()
	}
	if err == nil {
		defer f.Close()
		if f.Encoding == w.encoding {
			return p.deliver(w, f)
		}
	}
	// The last event that the client has may be an opening one, which is no place to resume from.
	return apierrors.NewResourceExpired("pawl: the watch could not be continued; list again")
}

// deliver sends a feed's events to a watcher until either ends.
func (p *Proxy) deliver(w *watcher, f *feed.Feed) error {
	for {
		event, err := f.Next()
		if err != nil {
			return err
		}
		p.sawEvent(w.x, f.Link(), event)
		if err := errors.Join(w.send(event), w.flush()); err != nil {
			return err
		}
	}
}

// refuseInStream answers a watch with an ERROR event, the only form of 410 on which every client lists again.
func (p *Proxy) refuseInStream(x *exchange, r reading, refusal error) error {
	accepted, err := p.tryWatch(x, r)
	if accepted == nil {
		return err
	}
	return p.stream(x, r.options, accepted.Header, accepted.Encoding(), func(*watcher) error { return refusal })
}

// watchAsAsked relays one upstream watch, unchanged, for as long as it lasts.
func (p *Proxy) watchAsAsked(x *exchange, r reading) error {
	x.served = servedForwarded
	return p.relayStream(x, r, p.watchRequest(x))
}

func (p *Proxy) relayStream(x *exchange, r reading, req *upstream.Request) error {
	resp, err := p.upstreams.Read(x.ctx, req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode != http.StatusOK:
		return x.relay(resp)
	case resp.Encoding() == wire.Unknown:
		return p.relayUnreadable(x, resp)
	}
	return p.stream(x, r.options, resp.Header, resp.Encoding(), func(w *watcher) error {
		sent, stop := w.relayedOpening(r.options)
		defer stop()
		for events := wire.NewEventReader(resp.Body, w.encoding); ; {
			event, err := events.Next()
			switch {
			case errors.Is(err, io.EOF), x.ctx.Err() != nil:
				return nil
			case err != nil:
				w.broken = err // the client sees the cut, as it would without pawl
				return err
			case event.Type == watch.Error:
				w.add(event.Type, event.Object)
			default:
				p.sawEvent(x, resp.Link, event)
				err = w.send(event)
			}
			if err := errors.Join(err, w.flush()); err != nil {
				return err
			}
			sent(event.Meta.InitialEventsEnd)
		}
	})
}

func (p *Proxy) relayUnreadable(x *exchange, resp *upstream.Response) error {
	p.unprotected(x, unreadableMediaType)
	x.visit.Begin()
	x.visit.Opened(0)
	if wsstream.IsWebSocketRequest(x.r) {
		_ = resp.Body.Close()
		return p.tunnel(x)
	}
	x.writeHeader(resp.StatusCode, resp.Header)
	if err := x.copyBody(resp, x.view.Blur); x.ctx.Err() == nil {
		return err
	}
	return nil
}
