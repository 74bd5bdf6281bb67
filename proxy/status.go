package proxy

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/telemetry"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// This file is where the proxy says what it does.

// status is the proxy's part of metrics, traces and the gRPC API.
type status struct {
	telemetry *telemetry.Telemetry
	events    admin.Events
	counts    counts
}

// A report is what has been said of one request, so that nothing is said twice.
type report struct {
	read, unprotected bool
}

func (p *Proxy) reportStart(x *exchange) {
	if x.kind == kindWatch {
		// Its end may be an hour away.
		x.w.ResponseWriter = &startNotifier{ResponseWriter: x.w.ResponseWriter, started: func() { p.reportRead(x) }}
	}
}

func (p *Proxy) reportEnd(x *exchange) {
	p.reportRead(x)
	request := telemetry.Request{Verb: x.info.Verb, Resource: x.resource, Served: cmp.Or(x.served, servedForwarded), Code: x.w.code}
	if x.kind != kindWatch && x.end == nil {
		request.Duration = time.Since(x.arrived)
	}
	p.status.telemetry.Record(x.ctx, request)
}

// reportRead counts what pawl made of a read.
func (p *Proxy) reportRead(x *exchange) {
	if x.served == "" || x.report.read {
		return
	}
	x.report.read = true
	counts, events := &p.status.counts, &p.status.events
	counts.reads.Add(1)
	switch {
	case x.served == servedUpgraded:
		if counts.upgraded.Add(1); events.Watched() {
			events.PublishPassing(x.event("ReadUpgraded", "became a quorum read"))
		}
	case x.wouldUpgrade:
		if counts.wouldUpgrade.Add(1); events.Watched() {
			events.PublishPassing(x.event("WouldUpgrade", "would have become a quorum read"))
		}
	}
	if x.stale {
		counts.stale.Add(1)
		events.Publish(x.event("StaleRead", "was older than what that user had already seen"))
	}
}

// reportUnprotected may be called more than once for a request.
func (p *Proxy) reportUnprotected(x *exchange, reason string) {
	if x.report.unprotected {
		return
	}
	x.report.unprotected = true
	if first := p.status.counts.addUnprotected(x.resource.String(), reason); first {
		p.log.Warn("a request passed unprotected; \"pawl status\" counts further ones", "resource", x.resource.String(), "reason", reason, "user", x.caller.User)
		p.status.events.Publish(x.event("Unprotected", "passed unprotected ("+reason+")"))
	}
}

func (p *Proxy) reportFailover(from *upstream.Upstream, resource schema.GroupResource, reason upstream.Reason) {
	p.status.telemetry.RecordFailover(from.URL(), string(reason))
	if p.status.events.Watched() {
		p.status.events.PublishPassing(&pawlv1.Event{
			Type: "Failover", Upstream: from.URL(), Resource: resource.String(),
			Message: fmt.Sprintf("a request left %s (%s)", from.URL(), reason),
		})
	}
}

func (p *Proxy) reportMove(move feed.Move) {
	p.status.counts.addMove(string(move.Reason))
	if p.status.events.Watched() {
		p.status.events.PublishPassing(&pawlv1.Event{
			Type: "FeedMoved", Upstream: move.From.URL(), Resource: move.Resource.String(),
			Message: fmt.Sprintf("a watch of %s moved from %s (%s) to %s", move.Resource, move.From.URL(), move.Reason, move.To.URL()),
		})
	}
}

// event says what happened to the request.
func (x *exchange) event(kind, happened string) *pawlv1.Event {
	// The client chose the resource's name, and its length.
	user, resource := cmp.Or(x.caller.User, "an unknown user"), fmt.Sprintf("%.320s", x.resource)
	return &pawlv1.Event{
		Type: kind, User: x.caller.User, Resource: resource,
		Message: fmt.Sprintf("a %s of %s by %s %s", x.info.Verb, resource, user, happened),
	}
}

// A startNotifier tells when an answer begins.
type startNotifier struct {
	http.ResponseWriter
	started func()
}

func (s *startNotifier) WriteHeader(code int) {
	s.started()
	s.ResponseWriter.WriteHeader(code)
}

func (s *startNotifier) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	s.started()
	return http.NewResponseController(s.ResponseWriter).Hijack()
}

// Unwrap is for http.ResponseController.
func (s *startNotifier) Unwrap() http.ResponseWriter { return s.ResponseWriter }
