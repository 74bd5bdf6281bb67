package handler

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
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/delivery"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/watchsource"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// maxWatch is the shortest life that an apiserver gives, by default, to a watch without a timeout.
	maxWatch = 30 * time.Minute
	// quietOpening is the pause that ends the opening events of a watch that marks no end to them.
	quietOpening = time.Second
)

// watch serves a watch.
func (x *exchange) watch() error {
	o := &x.options
	if !x.observe {
		var cancel context.CancelFunc
		x.ctx, cancel = context.WithTimeout(x.ctx, o.lifetime())
		defer cancel()
	}
	x.meter()
	defer x.openStream()()

	// A watch from a revision is not a read: it starts exactly there, or it would skip events.
	if x.outcome.Served = report.Forwarded; o.opensWithState() || o.asked == 0 {
		x.plan()
	}
	switch {
	case x.observe, o.invalid, o.Continue != "":
		return x.relayStream(x.watchRequest())
	case x.need.Source == consistency.AsAsked && o.asked == 0:
		return x.watchUnprotected(opaqueRevision)
	}
	err := x.startWatch()
	if x.w.code == 0 && x.ctx.Err() != nil && !errors.As(err, new(*apierrors.StatusError)) {
		return wire.Retryable("no apiserver started the watch in time")
	}
	return err
}

func (o *options) lifetime() time.Duration {
	if o.TimeoutSeconds != nil && *o.TimeoutSeconds != 0 {
		return time.Duration(min(*o.TimeoutSeconds, 1<<31)) * time.Second
	}
	return maxWatch - rand.N(maxWatch/10) //nolint:gosec // Jitter.
}

// startWatch serves an enforced watch: from the cache, from a quorum list, or from the revision that the client named.
func (x *exchange) startWatch() error {
	if from := x.options.asked; !x.options.opensWithState() {
		if err := x.admission.WatchFrom(x.ctx, from); err != nil {
			return x.refuseInStream(err)
		}
		if x.h.Cache != nil && x.h.Cache.MayLackEvent(x.resource, from) {
			return x.refuseInStream(errCacheExpired)
		}
	}
	if collection, req := x.cached(); collection != nil {
		if answered, err := x.watchCached(collection, req); answered {
			return err
		}
	}
	if x.need.Source != consistency.AsAsked {
		return x.watchFromQuorum()
	}
	return x.watchFrom(x.options.asked)
}

func (x *exchange) watchFrom(from consistency.Revision) error {
	f, err := x.h.Feeds.Open(x.ctx, x.feedSpec(), from)
	if refusal, ok := errors.AsType[*feed.Refusal](err); ok {
		if refusal.StatusCode != http.StatusOK {
			return x.relay(refusal.Response)
		}
		_ = refusal.Body.Close()
		return x.relayStream(x.watchRequest())
	} else if err != nil {
		return err
	}
	defer f.Close()
	return x.stream(f.Header, f.Encoding, func(w *watcher) error {
		w.opened(from)
		return w.deliver(f)
	})
}

// watchRequest returns the client's watch as a plain, uncompressed HTTP request.
func (x *exchange) watchRequest() *upstream.Request {
	req := x.request()
	req.LongLived, req.Peek = true, listPeek
	for name := range req.Header {
		if name == "Accept-Encoding" || strings.HasPrefix(name, "Sec-Websocket-") {
			delete(req.Header, name)
		}
	}
	return req
}

func (x *exchange) feedSpec() feed.Spec {
	req := x.watchRequest()
	return feed.Spec{
		Scope: x.scope(), Query: x.r.URL.Query(), Header: req.Header, Credential: req.Credential, Vet: req.Vet,
		OnStall: func(stall feed.Stall) { x.h.Report.Stalled(x.caller.User, stall) },
	}
}

// newDelivery returns the record of what an accepted watch is sent.
func (x *exchange) newDelivery() *delivery.Watch {
	o, scope := &x.options, x.scope()
	return &delivery.Watch{
		Selection: delivery.Selection{
			Resource: x.resource, Part: delivery.Part{Namespace: scope.Namespace, Name: scope.Name}, Labels: o.LabelSelector, Fields: o.FieldSelector,
		},
		Source: x.source(x.ctx),
	}
}

// source reads what the request selects, until open ends.
func (x *exchange) source(open context.Context) watchsource.Source {
	query := x.options.query
	return watchsource.Source{
		Client: x.client(), Open: open, Scope: x.scope(), LabelSelector: query.Get("labelSelector"), FieldSelector: query.Get("fieldSelector"),
	}
}

// client makes pawl's own reads with the caller's credential, which it may only while the request is open.
func (x *exchange) client() apiclient.Client {
	return apiclient.Client{Pool: x.h.Upstreams, Credential: x.caller.Credential, Vet: x.admission.Vet}
}

// refuseInStream answers a watch with an ERROR event, the only form of 410 on which every client lists again.
func (x *exchange) refuseInStream(refusal error) error {
	trial, err := x.sendTrial()
	if err != nil {
		return err
	}
	header := acceptedWith(trial)
	if header == nil {
		return x.afterRefusedTrial(trial)
	}
	return x.stream(header, wire.EncodingOf(header.Get("Content-Type")), func(*watcher) error { return refusal })
}

// watchUnprotected relays a watch that pawl cannot open from a quorum list.
func (x *exchange) watchUnprotected(reason string) error {
	x.note(fact{kind: unprotected, reason: reason})
	x.outcome.Served = report.Forwarded
	return x.relayStream(x.watchRequest())
}

// relayStream relays one upstream watch, unchanged, for as long as it lasts.
func (x *exchange) relayStream(req *upstream.Request) error {
	resp, err := x.h.Upstreams.Read(x.ctx, req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode != http.StatusOK:
		return x.relay(resp)
	case resp.Encoding() == wire.Unknown:
		return x.relayUnreadable(resp)
	}
	return x.stream(resp.Header, resp.Encoding(), func(w *watcher) error { return w.relayEvents(resp) })
}

func (w *watcher) relayEvents(resp *upstream.Response) error {
	x, o, started := w.x, &w.x.options, time.Now()
	var quiet *time.Timer
	switch {
	case !o.opensWithState() && !x.resumesLost:
		w.opened(o.asked)
	case o.opensWithState() && (o.SendInitialEvents == nil || !o.AllowWatchBookmarks):
		quiet = time.AfterFunc(quietOpening, func() { w.opening.Do(func() { x.note(fact{kind: watchOpened}) }) })
		defer quiet.Stop()
	}
	next := wire.NewEventReader(resp.Body, w.encoding).Next
	if follower := x.followWatch(resp); follower != nil {
		defer follower.Close()
		next = follower.Through(next)
	}
	for {
		event, err := next()
		switch {
		case errors.Is(err, io.EOF), x.ctx.Err() != nil:
			return nil
		case err != nil:
			w.broken = err // the client sees the cut, as it would without pawl
			return err
		case event.Type == watch.Error:
			w.add(event.Type, event.Object)
		default:
			err = w.send(eventRelayed, event)
		}
		switch err := errors.Join(err, w.flush()); {
		case err != nil:
			return err
		case event.Meta.InitialEventsEnd && o.opensWithState():
			w.opened(0)
		case quiet != nil && time.Since(started) < limits.Timeout && quiet.Stop():
			// A busy collection never pauses, and no apiserver takes longer than that to send a list.
			quiet.Reset(quietOpening)
		}
	}
}

func (x *exchange) relayUnreadable(resp *upstream.Response) error {
	unreadable := func() { x.note(fact{kind: unprotected, reason: unreadableMediaType}) }
	unreadable()
	x.note(fact{kind: watchAccepted})
	x.note(fact{kind: watchOpened})
	if wsstream.IsWebSocketRequest(x.r) {
		_ = resp.Body.Close()
		return x.tunnel()
	}
	if err := x.relayPieces(resp, unreadable); x.ctx.Err() == nil {
		return err
	}
	return nil
}
