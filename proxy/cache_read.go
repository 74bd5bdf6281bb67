package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// This file is where a request meets the cache.

var errCacheExpired = apierrors.NewResourceExpired("pawl: " + cache.ErrExpired.Error() + "; list again")

// mayAnswer reports whether pawl may answer a read in the apiserver's place. Without an allow the
// read is forwarded, so that a refusal is the apiserver's own.
func (p *Proxy) mayAnswer(x *exchange) bool {
	// Only an apiserver's audit log can name both sides of an impersonation.
	if x.session == nil || p.caching.audit != nil && x.r.Header.Get("Impersonate-User") != "" {
		return false
	}
	allowed, err := p.identities.Allowed(x.ctx, x.caller.Credential, x.info)
	return allowed && err == nil
}

// audit records a read that no apiserver will see. If it cannot, the read must be forwarded.
func (p *Proxy) audit(x *exchange, source string, header http.Header) bool {
	if p.caching.audit == nil {
		return true
	}
	id, err := p.caching.audit.Record(cache.Audited{Request: x.r, Info: x.info, Arrived: x.arrived, User: x.caller.User, Source: source})
	if err != nil {
		p.caching.auditFailure.Do(func() { p.log.Error("forwarding reads because the audit log cannot be written", "cause", err) })
		return false
	}
	header.Set("Audit-Id", string(id))
	return true
}

// collectionFor returns the cached collection that the caller may read from, or nil.
func (p *Proxy) collectionFor(x *exchange) (*cache.Collection, *cache.Request) {
	if p.caching.cache == nil || x.query == nil {
		return nil, nil
	}
	req, ok := p.caching.cache.Parse(x.r, x.info, x.query)
	if !ok {
		return nil, nil
	}
	return p.caching.cache.Find(req, func() bool { return p.mayAnswer(x) }), req
}

// readThroughCache serves an enforced get or list whose plan is Quorum or Recent.
func (p *Proxy) readThroughCache(x *exchange, r reading) error {
	collection, req := p.collectionFor(x)
	if collection == nil {
		return p.readQuorum(x, r)
	}
	if answer := collection.Read(x.ctx, req, cache.Need{Requirement: r.need, Arrived: x.arrived}); answer != nil {
		if err := p.mayShow(x, answer.Revision); err != nil {
			return err
		}
		if p.audit(x, servedCache, x.w.Header()) {
			if x.view.Raise(answer.Revision); r.need.Source == consistency.Quorum {
				x.view.Settle(answer.Proof.Revision, answer.Proof.Begun)
			}
			x.served = servedCache
			x.w.Header()["Pawl-Read"] = []string{servedCache}
			return answer.Send(&x.w)
		}
	}
	defer collection.Forwarding()()
	if proof, ok := collection.Proof(); ok && x.kind == kindGet && r.need.Source == consistency.Quorum {
		// No forwarded get ends a connection's first reads, but a proof made meanwhile does.
		x.view.Settle(proof.Revision, proof.Begun)
	}
	return p.readQuorum(x, r)
}

// watchThroughCache serves an enforced watch. Its plan is AsAsked if it starts at r.asked().
func (p *Proxy) watchThroughCache(x *exchange, r reading) error {
	if p.caching.cache != nil && !r.opensWithState() && p.caching.cache.Misleads(x.resource, r.asked()) {
		return p.refuseInStream(x, r, errCacheExpired)
	}
	collection, req := p.collectionFor(x)
	if collection == nil {
		return p.relayWatch(x, r)
	}
	watch := collection.Watch(x.ctx, req, cache.Need{Requirement: r.need, Arrived: x.arrived})
	if watch == nil {
		collection.Forwarding()()
		return p.relayWatch(x, r)
	}
	defer watch.Close()
	if r.opensWithState() {
		if err := p.mayShow(x, watch.Revision); err != nil {
			return err
		}
		x.view.Settle(watch.Revision, watch.Proof.Begun)
	}
	header := watch.Header()
	if !p.audit(x, servedCache, header) {
		watch.Close()
		return p.relayWatch(x, r)
	}
	x.served = servedCache
	return p.stream(x, r.options, header, req.Encoding(), func(w *watcher) error {
		switch err := watch.Run(x.ctx, cacheSink{w, cmp.Or(watch.Revision, r.asked())}); {
		case errors.Is(err, cache.ErrExpired):
			return errCacheExpired
		case errors.Is(err, cache.ErrUnserved):
			watch.Close()
			return p.takeOver(w, r, watch)
		default:
			return err
		}
	})
}

// takeOver relays the rest of a watch that the cache had to give up.
func (p *Proxy) takeOver(w *watcher, r reading, watch *cache.Watch) error {
	if err := w.flush(); err != nil {
		return err
	}
	w.opened(watch.Position())
	if r.opensWithState() && !r.AllowWatchBookmarks {
		return p.follow(w, watch.Position())
	}
	// The client knows where to resume, so if no apiserver takes the watch it may simply end.
	f, err := p.feeds.Open(w.x.ctx, p.feedSpec(w.x), watch.Position())
	if refusal := (*feed.Refusal)(nil); errors.As(err, &refusal) {
		return refusal.Body.Close()
	} else if err != nil {
		return nil //nolint:nilerr // See above.
	}
	defer f.Close()
	if f.Encoding != w.encoding {
		return nil
	}
	return p.deliver(w, f)
}

type cacheSink struct {
	*watcher
	from consistency.Revision
}

func (s cacheSink) Send(event wire.Event) error { return s.send(event) }

// Flush is first called after the opening state.
func (s cacheSink) Flush() error {
	defer s.opened(s.from)
	return s.flush()
}

// shareList gets the answer to a quorum list. The answer's Sent is after x arrived.
func (p *Proxy) shareList(x *exchange, req *upstream.Request, fetch func(context.Context) (*upstream.Response, error)) (*upstream.Response, error) {
	// A watch's opening list is not what its caller is reviewed for.
	if p.caching.cache == nil || x.kind != kindList || x.info.Subresource != "" || !p.caching.cache.Shareable(x.scope().Resource) {
		return fetch(x.ctx)
	}
	list := strings.Join([]string{
		req.URL.RequestURI(), req.Header.Get("Accept"), req.Header.Get("Accept-Encoding"), strconv.FormatBool(cache.Indented(x.r)),
	}, "\n")
	resp, borrowed, err := p.caching.cache.Share(x.ctx, list, func() bool { return p.mayAnswer(x) }, fetch)
	if borrowed && (req.Vet != nil && req.Vet(x.ctx, resp.Link) != nil || !p.audit(x, "shared", resp.Header)) {
		_ = resp.Body.Close()
		resp = nil
	}
	if resp == nil && err == nil {
		return fetch(x.ctx)
	}
	return resp, err
}
