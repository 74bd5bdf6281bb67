// Package report says what pawl does. A Reporter is told what happens, and turns it into counts, findings, metrics and events.
// A Backend answers the gRPC server from the present state. Neither makes a request wait.
package report

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/session"
	"github.com/pawl-proxy/pawl/internal/telemetry"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// The ways in which a read is served, as the Pawl-Read header and the metrics name them.
const (
	Forwarded = "forwarded"
	Upgraded  = "upgraded"
	Cached    = "cache"
)

// A Reporter needs its Telemetry, Findings and Modes before it is told anything.
type Reporter struct {
	Telemetry *telemetry.Telemetry
	Findings  *findings.Log
	Modes     *session.Modes
	Events    admin.Events

	log   *slog.Logger
	began time.Time
	// keptOfWrites bounds the faults of each kind that reach the log and the recent events.
	keptOfWrites [session.Faults]*rate.Limiter
	// These do the same for the log, and watches that stalled or reads that were stale.
	loggedStalls, loggedStale *rate.Limiter
	// used is set by the first request.
	used atomic.Bool

	// These are totals since pawl started. Unlike a session's, they are never forgotten.
	reads       session.Counts
	writes      session.WriteCounts
	refused     atomic.Uint64
	mu          sync.Mutex
	unprotected map[unprotectedKey]uint64
	moves       map[string]uint64
}

// New returns a Reporter that has counted nothing.
func New(log *slog.Logger) *Reporter {
	r := &Reporter{log: log, began: time.Now(), unprotected: map[unprotectedKey]uint64{}, moves: map[string]uint64{}}
	few := func() *rate.Limiter { return rate.NewLimiter(rate.Every(time.Minute), 3) }
	r.loggedStalls, r.loggedStale = few(), few()
	for fault := range r.keptOfWrites {
		r.keptOfWrites[fault] = few()
	}
	return r
}

// An Outcome is what pawl has made of one request so far.
type Outcome struct {
	Verb, User string
	Resource   schema.GroupResource
	// Served is set for a get, a list or a watch.
	Served string
	// In observe mode: the read would not have been forwarded as it was; it was a list below the floor.
	WouldUpgrade, Stale bool
	// Session, if set, counts the read too.
	Session *session.Session

	counted, unprotected bool // so that nothing is said twice
}

// resource is cut short, since the client chose its name.
func (o *Outcome) resource() string { return fmt.Sprintf("%.320s", o.Resource) }

// sentence says what happened to the request.
func (o *Outcome) sentence(happened string) string {
	article := "a"
	if o.Verb == "update" {
		article = "an"
	}
	return fmt.Sprintf("%s %s of %s by %s %s", article, o.Verb, o.resource(), cmp.Or(o.User, "an unknown user"), happened)
}

func (o *Outcome) event(kind, happened string) *pawlv1.Event {
	return &pawlv1.Event{Type: kind, User: o.User, Resource: o.resource(), Message: o.sentence(happened)}
}

// Finished counts a request at its end. A stream has no duration.
func (r *Reporter) Finished(ctx context.Context, o *Outcome, code int, duration time.Duration) {
	if r.Read(o); o.Served == Upgraded && duration > 0 {
		r.addCost(o.User, &pawlv1.Cost{Kind: findings.QuorumRead, Enforced: true}, duration)
	}
	r.Telemetry.Record(ctx, telemetry.Request{Verb: o.Verb, Resource: o.Resource, Served: cmp.Or(o.Served, Forwarded), Code: code, Duration: duration})
}

// Read counts a read before its end, which for a watch may be an hour away.
func (r *Reporter) Read(o *Outcome) {
	if !r.used.Load() { // Requests must not all write to one word.
		r.used.Store(true)
	}
	if o.Served == "" || o.counted {
		return
	}
	o.counted = true
	if o.addTo(&r.reads); o.Session != nil {
		o.addTo(&o.Session.Counts)
	}
	if o.Served == Upgraded || o.WouldUpgrade {
		r.addCost(o.User, &pawlv1.Cost{Kind: findings.QuorumRead, Enforced: o.Served == Upgraded, Requests: 1, AtRisk: 1}, 0)
	}
	switch {
	case !r.Events.Watched():
	case o.Served == Upgraded:
		r.Events.PublishPassing(o.event("ReadUpgraded", "became a quorum read"))
	case o.WouldUpgrade:
		r.Events.PublishPassing(o.event("WouldUpgrade", "would have become a quorum read"))
	}
	if o.Stale {
		r.Events.Publish(o.event("StaleRead", "was older than what that user had already seen"))
	}
}

// Unprotected counts a request whose answer has no revision that pawl can learn. It may be called again.
func (r *Reporter) Unprotected(o *Outcome, reason string) {
	if o.unprotected {
		return
	}
	o.unprotected = true
	if first := r.addUnprotected(o.Resource.String(), reason); first {
		r.log.Warn("a request passed unprotected; \"pawl status\" counts further ones", "resource", o.Resource.String(), "reason", reason, "user", o.User)
		r.Events.Publish(o.event("Unprotected", "passed unprotected ("+reason+")"))
	}
}

// Failover tells of a request that left an upstream.
func (r *Reporter) Failover(from *upstream.Upstream, resource schema.GroupResource, reason upstream.Reason) {
	r.Telemetry.RecordFailover(from.URL(), string(reason))
	if r.Events.Watched() {
		r.Events.PublishPassing(&pawlv1.Event{
			Type: "Failover", Upstream: from.URL(), Resource: resource.String(),
			Message: fmt.Sprintf("a request left %s (%s)", from.URL(), reason),
		})
	}
}

// FeedMoved tells of a feed that left an upstream.
func (r *Reporter) FeedMoved(resource schema.GroupResource, from, to *upstream.Upstream, reason feed.Reason) {
	r.mu.Lock()
	r.moves[string(reason)]++
	r.mu.Unlock()
	if r.Events.Watched() {
		r.Events.PublishPassing(&pawlv1.Event{
			Type: "FeedMoved", Upstream: from.URL(), Resource: resource.String(),
			Message: fmt.Sprintf("a watch of %s moved from %s (%s) to %s", resource, from.URL(), reason, to.URL()),
		})
	}
}

// HealthChanged tells of an upstream that has become healthy or unhealthy.
func (r *Reporter) HealthChanged(u upstream.Status) {
	event := &pawlv1.Event{Type: "UpstreamHealthy", Upstream: u.URL, Message: u.URL + " is healthy"}
	if !u.Healthy {
		event.Type, event.Message = "UpstreamUnhealthy", u.URL+" is unhealthy: "+u.Problem
	}
	r.Events.Publish(event)
}
